//! The legal entity that answers for the agents of a domain.

use std::collections::BTreeMap;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use procura_formats::jose::{Jws, KeySet, NumericDate};
use serde::{Deserialize, Serialize};

use super::Domain;
use crate::initiator::Initiator;
use crate::text;

const MAX_TEXT_CHARS: usize = 200;
/// Companies are sold and domains lapse, so no verification is for good.
const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 366 * 5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operator {
    pub name: String,
    /// Not every company has one.
    pub lei: Option<Lei>,
    pub contact: String,
    pub verified_by: VerifiedBy,
    pub verified_at: Timestamp,
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VerifiedBy {
    Staff(Initiator),
    /// By the `iss` of its statement.
    Issuer(String),
}

/// A Legal Entity Identifier (ISO 17442).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Lei(String);

impl TryFrom<String> for Lei {
    type Error = &'static str;

    /// People write it in groups of four, and in either case.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let code = text.replace(|c: char| c.is_whitespace() || c == '-', "").to_ascii_uppercase();
        let values = code.chars().map(|c| c.to_digit(36)).collect::<Option<Vec<_>>>();
        let values =
            values.filter(|values| values.len() == 20 && values.iter().skip(18).all(|value| *value < 10));
        let values =
            values.ok_or("this is not an LEI. It has 18 letters or digits, and then two check digits")?;
        // ISO 7064, MOD 97-10.
        let remainder =
            values.iter().fold(0, |sum, value| (sum * if *value < 10 { 10 } else { 100 } + value) % 97);
        (remainder == 1)
            .then_some(Self(code))
            .ok_or("this LEI's check digits do not fit. Look for a mistyped character")
    }
}

impl Operator {
    pub fn new(
        name: &str,
        lei: Option<Lei>,
        contact: &str,
        verified_by: VerifiedBy,
        verified_at: Timestamp,
        until: Timestamp,
    ) -> Result<Self, &'static str> {
        let name = text::line(name, MAX_TEXT_CHARS);
        let contact = text::line(contact, MAX_TEXT_CHARS);
        if name.is_empty() || contact.is_empty() {
            return Err("Give the company's legal name, and how to reach it.");
        }
        if !(SignedDuration::ZERO..=LONGEST).contains(&until.duration_since(verified_at)) {
            return Err("A verification must end in the future, and within five years.");
        }
        Ok(Self { name, lei, contact, verified_by, verified_at, until })
    }
}

/// An issuer's signed word that a company answers for a domain.
#[derive(Debug)]
pub struct OperatorStatement {
    pub domain: Domain,
    pub operator: Operator,
}

#[derive(Deserialize)]
struct StatementClaims {
    iss: String,
    sub: Domain,
    name: String,
    lei: Option<Lei>,
    contact: String,
    iat: NumericDate,
    exp: NumericDate,
}

impl OperatorStatement {
    pub const TYPE: &str = "operator-statement+jwt";

    /// `issuers` are those that the bank trusts, by their `iss`.
    pub fn verify(jws: &str, issuers: &BTreeMap<String, KeySet>, now: Timestamp) -> Result<Self, String> {
        let unsound = |error| format!("The statement is not sound: {error}.");
        let jws = Jws::parse(jws.trim()).map_err(unsound)?;
        let named: StatementClaims = jws.unverified_claims().map_err(
            |_| "The statement needs iss, sub, name, contact, iat and exp, and any lei must be sound.",
        )?;
        let keys = issuers.get(&named.iss).ok_or("The statement is from no issuer in [operator_issuers].")?;
        let StatementClaims { iss, sub, name, lei, contact, iat, exp } =
            jws.verify_typed(Self::TYPE, keys).map_err(unsound)?;
        if exp.0 <= now || iat.0.duration_since(now) > SignedDuration::from_mins(1) {
            return Err("The statement has expired, or is dated in the future.".to_owned());
        }
        Ok(Self {
            domain: sub,
            operator: Operator::new(&name, lei, &contact, VerifiedBy::Issuer(iss), iat.0, exp.0)?,
        })
    }
}

impl fmt::Display for Lei {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for VerifiedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Staff(who) => who.fmt(f),
            Self::Issuer(issuer) => write!(f, "a signed statement from {issuer}"),
        }
    }
}
