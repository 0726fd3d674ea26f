//! The four mandates, and what each must hold by itself (Format, sections 4.4, 4.5, 5.5 and 5.6).

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Constraint, Instrument, IntentPayment, LayerError, PurchasedItem, require};
use crate::Digest;
use crate::jose::{Algorithm, PublicKey};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "vct")]
pub(super) enum IntentMandate {
    #[serde(rename = "mandate.checkout.1")]
    Checkout(FinalCheckout),
    #[serde(rename = "mandate.payment.1")]
    Payment(FinalPayment),
    #[serde(rename = "mandate.checkout.open.1")]
    OpenCheckout(OpenCheckout),
    #[serde(rename = "mandate.payment.open.1")]
    OpenPayment(OpenPayment),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FinalCheckout {
    pub(super) checkout_jwt: String,
    pub(super) checkout_hash: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) line_items: Vec<PurchasedItem>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FinalPayment {
    #[serde(flatten)]
    pub(super) payment: IntentPayment,
    pub(super) transaction_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct OpenCheckout {
    pub(super) cnf: KeyConfirmation<AgentKey>,
    pub(super) constraints: Vec<Constraint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) prompt_summary: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct OpenPayment {
    pub(super) cnf: KeyConfirmation<AgentKey>,
    pub(super) constraints: Vec<Constraint>,
    pub(super) payment_instrument: Instrument,
}

/// The `cnf` claim, which names the key that may sign the next layer (RFC 7800, section 3.2).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct KeyConfirmation<K> {
    pub(super) jwk: K,
}

/// The key with which an agent may sign layer 3.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentKey {
    /// The id that layer 3's header must give for the key.
    pub kid: String,
    /// The public key, which must be on P-256.
    #[serde(flatten)]
    pub key: PublicKey,
}

impl IntentMandate {
    pub(super) fn read(value: &Value) -> Result<Self, LayerError> {
        // serde would also read a struct from an array, which no other verifier does.
        let is_object = |name| value.get(name).is_none_or(Value::is_object);
        let objects = ["payee", "payment_amount", "payment_instrument", "cnf"].into_iter().all(is_object);
        require(value.is_object() && objects, LayerError::Mandate)?;
        let mandate = Self::deserialize(value).map_err(|_| LayerError::Mandate)?;
        if matches!(mandate, Self::Checkout(_) | Self::Payment(_)) {
            for name in ["cnf", "constraints"] {
                require(value.get(name).is_none(), LayerError::Forbidden(name))?;
            }
        }
        mandate.check()?;
        Ok(mandate)
    }

    pub(super) fn check(&self) -> Result<(), LayerError> {
        match self {
            Self::Checkout(checkout) => {
                require(!checkout.checkout_jwt.is_empty(), LayerError::Claim("checkout_jwt"))?;
                require(checkout.checkout_hash == checkout.hash().to_string(), LayerError::CheckoutHash)
            }
            Self::Payment(paid) => paid.payment.check(),
            Self::OpenCheckout(open) => open.check(),
            Self::OpenPayment(open) => open.check(),
        }
    }
}

impl FinalCheckout {
    pub(super) fn hash(&self) -> Digest {
        Digest::of(&self.checkout_jwt)
    }
}

impl OpenCheckout {
    fn check(&self) -> Result<(), LayerError> {
        self.cnf.jwk.check()?;
        require(self.constraints.iter().all(Constraint::is_for_checkout), LayerError::UnknownConstraint)?;
        let has_items = self.constraints.iter().any(|each| matches!(each, Constraint::LineItems { .. }));
        require(has_items, LayerError::MissingConstraint("line_items"))
    }
}

impl OpenPayment {
    fn check(&self) -> Result<(), LayerError> {
        self.cnf.jwk.check()?;
        let has = |is: fn(&Constraint) -> bool| self.constraints.iter().any(is);
        // Constraints, section 5.4: an unknown constraint might be a limit, so it cannot be ignored.
        require(
            !has(|each| *each == Constraint::Unknown || each.is_for_checkout()),
            LayerError::UnknownConstraint,
        )?;
        // Constraints, section 4.7: a mandate for many payments must cap each one and their sum.
        if self.recurs() {
            let range = has(|each| matches!(each, Constraint::AmountRange { .. }));
            require(range, LayerError::MissingConstraint("amount_range"))?;
            require(
                has(|each| matches!(each, Constraint::Budget { .. })),
                LayerError::MissingConstraint("budget"),
            )?;
        }
        self.reference().map(drop)
    }

    pub(super) fn recurs(&self) -> bool {
        self.constraints.iter().any(|each| matches!(each, Constraint::AgentRecurrence { .. }))
    }

    /// The digest of its checkout mandate (Format, section 4.5.3).
    pub(super) fn reference(&self) -> Result<Digest, LayerError> {
        let mut references = self.constraints.iter().filter_map(|each| match each {
            Constraint::Reference { conditional_transaction_id } => Some(conditional_transaction_id),
            _ => None,
        });
        let first = references.next().ok_or(LayerError::MissingConstraint("reference"))?;
        require(references.all(|other| other == first), LayerError::Pairing)?;
        first.parse().map_err(|_| LayerError::Pairing)
    }
}

impl AgentKey {
    fn check(&self) -> Result<(), LayerError> {
        require(!self.kid.is_empty() && self.key.fits(Algorithm::ES256), LayerError::AgentKey)
    }
}
