//! Verifiable Intent 0.1-draft. "Format" cites its credential-format.md, and "Constraints" its constraints.md.
//!
//! The functions at this level cover one pair of mandates. [`issue`] and [`verify`] cover the whole format.

mod constraint;
mod error;
pub mod issue;
mod line_items;
mod mandate;
mod single;
#[cfg(test)]
mod tests;
mod token;
pub mod verify;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use constraint::{AllowlistEntry, Constraint, RecurrenceFrequency, Schedule};
pub use error::{IntentError, LayerError, Violation};
pub use line_items::{AllowedLineItem, MatchMode, PurchasedItem};
pub use mandate::AgentKey;
pub use single::{
    Delegation, Fulfilment, autonomous, fulfil, immediate, layer1, verify_autonomous, verify_immediate,
};

use crate::Digest;

/// A merchant or a payee.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Party {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub name: String,
    pub website: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instrument {
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub currency: String,
    /// In minor units.
    pub amount: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IntentPayment {
    pub payment_instrument: Instrument,
    pub payment_amount: Amount,
    pub payee: Party,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub title: String,
}

/// What layer 1 says of its subject. `claims` are those that the profile named by `vct` defines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubjectProfile {
    pub iss: String,
    pub sub: String,
    pub vct: String,
    pub claims: Map<String, Value>,
}

/// What a pair of mandates has paid for before this payment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub spent: i64,
    pub uses: u32,
}

/// A payment that its chain allows. The caller still compares it, and the checkout, with what it will perform.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifiedIntent {
    pub checkout_hash: Digest,
    pub payment: IntentPayment,
    pub profile: SubjectProfile,
    /// Of layer 2's payment mandate. No choice of disclosures and no encoding of a signature changes it.
    pub mandate: Digest,
}

impl Party {
    /// Constraints, sections 4.1 and 4.3.
    fn matches(&self, other: &Self) -> bool {
        match (&self.id, &other.id) {
            (Some(own), Some(other)) if !own.is_empty() && !other.is_empty() => own == other,
            _ => self.name == other.name && self.website == other.website,
        }
    }
}

impl IntentPayment {
    /// Format, section 4.4.2.
    fn check(&self) -> Result<(), LayerError> {
        let Self { payment_instrument: instrument, payment_amount: amount, payee } = self;
        let texts = [&instrument.kind, &instrument.id, &amount.currency, &payee.name, &payee.website];
        let complete = amount.amount >= 0 && texts.iter().all(|text| !text.trim().is_empty());
        require(complete, LayerError::Payment)
    }
}

fn require<E>(holds: bool, otherwise: E) -> Result<(), E> {
    if holds { Ok(()) } else { Err(otherwise) }
}
