//! Operators: the companies that are accountable for the agents of a domain.

use std::collections::BTreeMap;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use procura_formats::jose::{Jws, KeySet, NumericDate};
use serde::{Deserialize, Serialize};

use super::Domain;
use crate::initiator::Initiator;
use crate::text;

const MAX_TEXT_CHARS: usize = 200;
/// The longest that a verification can last. Companies are sold and domains lapse, so none is permanent.
const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 366 * 5);

/// A company that the bank has verified as accountable for the agents of one domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operator {
    /// The company's legal name.
    pub name: String,
    /// The company's Legal Entity Identifier. Not every company has one.
    pub lei: Option<Lei>,
    /// How the bank can reach the company.
    pub contact: String,
    /// Who verified the company.
    pub verified_by: VerifiedBy,
    /// When the company was verified.
    pub verified_at: Timestamp,
    /// When the verification expires.
    pub until: Timestamp,
}

/// Who verified an operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VerifiedBy {
    /// The bank's own staff or systems.
    Staff(Initiator),
    /// A third party that the bank trusts, named by the `iss` of its [`OperatorStatement`].
    Issuer(String),
}

/// A Legal Entity Identifier (ISO 17442).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Lei(String);

impl TryFrom<String> for Lei {
    type Error = &'static str;

    /// Accepts spaces, hyphens and lower case, because people write an LEI in groups of four and in either
    /// case.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let code = text.replace(|c: char| c.is_whitespace() || c == '-', "").to_ascii_uppercase();
        let values = code.chars().map(|c| c.to_digit(36)).collect::<Option<Vec<_>>>();
        let values =
            values.filter(|values| values.len() == 20 && values.iter().skip(18).all(|value| *value < 10));
        let values =
            values.ok_or("this is not an LEI. It has 18 letters or digits, and then two check digits")?;
        // The check digits are right if the whole code, read as a number, leaves 1 modulo 97 (ISO 7064).
        let remainder =
            values.iter().fold(0, |sum, value| (sum * if *value < 10 { 10 } else { 100 } + value) % 97);
        (remainder == 1)
            .then_some(Self(code))
            .ok_or("this LEI's check digits do not fit. Look for a mistyped character")
    }
}

impl Operator {
    /// Cleans the name and the contact for display, and checks that the verification lasts five years at
    /// most. The error is a sentence for staff.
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

/// A verified JWT in which an issuer that the bank trusts says which company is accountable for a domain.
#[derive(Debug)]
pub struct OperatorStatement {
    /// The domain that the statement is about.
    pub domain: Domain,
    /// The company that the statement names.
    pub operator: Operator,
}

/// The JWT claims of an [`OperatorStatement`].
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
    /// The `typ` header that a statement must have.
    pub const TYPE: &str = "operator-statement+jwt";

    /// Checks a statement's signature and dates. `issuers` holds the keys of each trusted issuer, by its
    /// `iss`. The error is a sentence for staff.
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
