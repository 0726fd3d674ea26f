//! What a call is made of: JSON, amounts, ids and text, then its arguments and the bank's replies.

mod path;

use std::fmt::Debug;

use anyhow::{Context, Result};
use procura_formats::{Digest, base64url, json};
use procura_rules::agent::{AgentName, Domain, GrantableScopes, Lei};
use procura_rules::money::{Currency, Money};
use procura_rules::record::Chain;
use procura_rules::source::Period;
use procura_rules::{AccountId, ClientId, Name, OperationId, Scope, text};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::parser::{Parser, lines, round_trip};

pub(crate) const PARSERS: &[Parser] = &[
    ("json", strict_json),
    ("amount", amount),
    ("word", word),
    ("call", path::call),
    ("proof", path::proof),
    ("application", path::application),
    ("reshape", path::reshape),
];

fn strict_json(input: &[u8]) -> Result<()> {
    let value = json::strict(input)?;
    assert_eq!(json::strict(value.to_string().as_bytes()).ok(), Some(value));
    Ok(())
}

fn amount(input: &[u8]) -> Result<()> {
    let [code, text] = lines(input)?;
    let currency = Currency::parse(code).context("no currency")?;
    let typed = Money::typed(text, currency);
    assert!(Money::positive(text, currency).ok().is_none_or(|sent| typed == Ok(sent)));

    let money = typed?;
    assert!(money.minor_units() > 0);
    assert_eq!(Money::positive(&money.decimal(), currency), Ok(money));
    assert_eq!(Money::typed(&money.grouped(), currency), Ok(money));
    let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "").trim_matches('0').to_owned();
    assert_eq!(digits(text), digits(&money.decimal()));
    Ok(())
}

/// Parses the input as each kind of id, and cleans it as text for a page.
fn word(input: &[u8]) -> Result<()> {
    fn read<T: Serialize + DeserializeOwned + PartialEq + Debug>(word: &str) {
        serde_json::from_value::<T>(Value::from(word)).inspect(round_trip).ok();
    }
    let word = str::from_utf8(input)?;
    let readers: [fn(&str); 10] = [
        read::<AccountId>,
        read::<AgentName>,
        read::<Chain>,
        read::<Digest>,
        read::<Domain>,
        read::<Lei>,
        read::<Name>,
        read::<GrantableScopes>,
        read::<OperationId>,
        read::<Scope>,
    ];
    readers.iter().for_each(|read| read(word));
    ClientId::parse(word).and_then(|id| id.host());
    assert!(Period::try_from(word.to_owned()).ok().is_none_or(|period| period.0.is_positive()));
    assert!(base64url::decode(word).is_none_or(|bytes| base64url::encode(bytes) == word));

    let line = text::line(word, 40);
    assert!(
        line.chars().count() <= 40
            && !line.contains(text::is_deceptive)
            && !line.contains(text::SECRET_PREFIX)
    );
    assert_eq!(text::line(&line, 40), line);
    Ok(())
}
