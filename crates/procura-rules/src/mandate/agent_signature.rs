//! The agent's own signature on a payment under a mandate that names its key: Verifiable Intent's layer 3.

use jiff::Timestamp;
use procura_formats::intent::{self, Fulfilment};
use procura_formats::jose::KeySet;
use serde_json::{Value, json};

use super::Mandate;
use crate::intent::{IntentLayers, final_payment};
use crate::operation::Operation;
use crate::{Code, Refusal, Rules};

impl Mandate {
    /// All that an agent needs in order to make layer 3 for this revision.
    pub(crate) fn intent_request(&self, rules: &Rules, operation: &Operation) -> Value {
        let layers = self.layers.as_ref();
        let revision = operation.revision();
        json!({
            "operation_id": operation.id(),
            "mandate_id": self.id,
            "layer1": layers.map(|layers| &layers.layer1),
            "layer2": layers.map(|layers| &layers.layer2),
            "audience": rules.origin,
            "checkout_jwt": revision.jws,
            "item_id": operation.action(),
            "payment": revision.terms.payment.as_ref().map(|payment| final_payment(&rules.origin, payment)),
        })
    }

    /// Layer 3 must be under the mandate's own layer 2, and over this revision. A revision is performed at most
    /// once and the budget is the mandate's, so neither other disclosures nor a re-encoded signature gain anything.
    pub(crate) fn verify_intent(
        &self,
        rules: &Rules,
        issuer: &KeySet,
        operation: &Operation,
        signed: &Fulfilment,
        now: Timestamp,
    ) -> Result<IntentLayers, Refusal> {
        let refuse = |why: &dyn std::fmt::Display| {
            let text = format!(
                "The intent was refused: {why}. Nothing was done. Repeat the call without it, and sign what that answers."
            );
            Refusal::new(Code::InvalidIntent, text)
        };
        let layers = self.layers.as_ref().ok_or_else(Refusal::unavailable)?;
        let revision = operation.revision();
        let usage = intent::Usage { spent: self.usage.total, uses: self.usage.uses };
        let verified = intent::verify_autonomous(
            issuer,
            &layers.layer1,
            &layers.layer2,
            signed,
            &rules.origin,
            usage,
            now,
        );
        let verified = verified.map_err(|error| refuse(&error))?;
        if verified.checkout_hash != revision.hash {
            return Err(refuse(&"it is over another checkout"));
        }
        if revision.terms.payment.as_ref().map(|payment| final_payment(&rules.origin, payment))
            != Some(verified.payment)
        {
            return Err(refuse(&"its payment is not the checkout's"));
        }
        Ok(IntentLayers { layer3: Some(signed.clone()), ..layers.clone() })
    }
}
