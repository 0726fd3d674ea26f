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
    /// The party's id. Where both sides of a comparison have one, the id alone decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The party's name.
    pub name: String,
    /// The address of the party's website.
    pub website: String,
}

/// What a payment is made with, such as a card or an account.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instrument {
    /// The type of instrument.
    #[serde(rename = "type")]
    pub kind: String,
    /// The instrument's id at its issuer.
    pub id: String,
    /// A name for it that the customer knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

/// A sum of money, as Verifiable Intent writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    /// The ISO 4217 code.
    pub currency: String,
    /// The sum in minor units.
    pub amount: i64,
}

/// The final values of a payment mandate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IntentPayment {
    /// What is paid with.
    pub payment_instrument: Instrument,
    /// How much is paid.
    pub payment_amount: Amount,
    /// Who is paid.
    pub payee: Party,
}

/// Something that may be bought.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// The merchant's id for the item.
    pub id: String,
    /// The item's name.
    pub title: String,
}

/// What layer 1 says of the customer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubjectProfile {
    /// The issuer of layer 1.
    pub iss: String,
    /// The issuer's id for the customer.
    pub sub: String,
    /// The URL that names the credential's profile.
    pub vct: String,
    /// The further claims that this profile defines.
    pub claims: Map<String, Value>,
}

/// What a pair of mandates has paid for before this payment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The sum of the earlier payments, in minor units.
    pub spent: i64,
    /// The number of earlier payments.
    pub uses: u32,
}

/// A payment that its chain allows. The caller still compares it, and the checkout, with what it will perform.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifiedIntent {
    /// The hash of the checkout JWT that the payment is for.
    pub checkout_hash: Digest,
    /// The payment that was signed.
    pub payment: IntentPayment,
    /// What layer 1 says of the customer.
    pub profile: SubjectProfile,
    /// The digest of layer 2's payment mandate. No choice of disclosures and no encoding of a signature changes it.
    pub mandate: Digest,
}

impl Party {
    /// Compares by id where both have one, and otherwise by name and website (Constraints, sections 4.1 and 4.3).
    fn matches(&self, other: &Self) -> bool {
        match (&self.id, &other.id) {
            (Some(own), Some(other)) if !own.is_empty() && !other.is_empty() => own == other,
            _ => self.name == other.name && self.website == other.website,
        }
    }
}

impl IntentPayment {
    /// Refuses a payment that lacks a required detail (Format, section 4.4.2).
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
