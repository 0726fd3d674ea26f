//! Verifiable Intent's three layers.

use anyhow::{Context, Result};
use procura_formats::intent::verify::{self, Expected, Intent, Presented};

use crate::fixtures::{BANK, NOW};
use crate::parser::{Parser, lines, round_trip};
use crate::recipe::KEYS;

pub(crate) const PARSERS: &[Parser] = &[("chain", chain)];

/// A line each: layers 1, 2, 3a and 3b, what was spent before, and the view that layer 3a is bound to.
fn chain(input: &[u8]) -> Result<()> {
    let [layer1, layer2, layer3a, layer3b, usage, view] = lines(input)?;
    let payments = match verify::intent(&KEYS, layer1, layer2, Expected::default(), NOW)? {
        Intent::Immediate(payments) => payments,
        Intent::Autonomous(pairs) => {
            let expected = Expected { audience: Some(BANK), nonce: None };
            let presented =
                |token, view| Some(Presented { token, view, expected }).filter(|_| !token.is_empty());
            let view = Some(view).filter(|view| !view.is_empty());
            let pair = pairs.first().context("no pair")?;
            let bound = pair.bind(presented(layer3a, view), presented(layer3b, None), NOW)?;
            vec![bound.authorize(serde_json::from_str(usage)?, NOW)?]
        }
    };
    for verified in payments {
        assert!(verified.payment.payment_amount.amount >= 0);
        round_trip(&verified);
    }
    Ok(())
}
