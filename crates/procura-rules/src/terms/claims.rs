//! A revision as the bank signs it, and as a stranger reads it.

use procura_formats::Digest;
use procura_formats::intent::Party;
use procura_formats::jose::{JoseError, Jws, KeySet};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{MandateTerms, Payment, Repeat, TermLine};
use crate::agent::Agent;
use crate::catalog::{AMOUNT, CURRENCY, RequiredApproval};
use crate::money::{Currency, Money};
use crate::{AccountId, CustomerId, GrantId, Name, OperationId, Scope};

/// The `typ` of the JWS in which the bank signs a revision.
pub(crate) const REVISION_TYPE: &str = "procura-revision+jwt";
/// The `typ` of the JWS in which the bank signs a receipt.
pub(crate) const RECEIPT_TYPE: &str = "procura-receipt+jwt";

/// The claims of the JWS in which the bank offers a revision. They stand alone, so that a stranger needs no catalog to
/// read them. The fields' names and order are part of the evidence format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionClaims {
    /// The gateway's public origin.
    pub iss: String,
    /// When the revision was offered, in seconds since 1970.
    pub iat: i64,
    /// When the offer runs out, in seconds since 1970.
    pub exp: i64,
    /// The operation that this is a revision of.
    pub operation_id: OperationId,
    /// The revision's number, counting from 1.
    pub revision: u32,
    /// The grant under which the operation was asked for.
    pub grant: GrantId,
    /// The customer who is asked to sign.
    pub customer: CustomerId,
    /// The agent that asked.
    pub agent: Agent,
    /// The name of the action in the bank's catalog.
    pub action: Name,
    /// The scope that the action needs.
    pub scope: Option<Scope>,
    /// The least approval that the action takes.
    pub needs: RequiredApproval,
    /// The account that a payment leaves. `None` for anything but a payment.
    pub account: Option<AccountId>,
    /// A payment's payee, in the form that Verifiable Intent compares with a mandate's allowed merchants.
    pub merchant: Option<Party>,
    /// The terms as one sentence.
    pub summary: String,
    /// The arguments under their own names, and the terms of the bank's quote.
    pub terms: Map<String, Value>,
    /// The terms as the approval page shows them.
    pub shown: Vec<TermLine>,
    /// The money that moves, if this is a payment.
    pub payment: Option<Payment>,
    /// The limits, if this proposes a mandate.
    pub mandate: Option<Box<MandateTerms>>,
    /// The payment that the customer was warned that this one repeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
}

impl RevisionClaims {
    /// The longest JWS that is read. No revision is this long, since a call's body is bounded.
    const MAX_BYTES: usize = 512 << 10;

    /// Reads the claims from a JWS that the gateway itself stored. This checks no signature.
    pub fn recorded(jws: &str) -> Option<Self> {
        Jws::parse_within(jws, Self::MAX_BYTES).ok()?.unverified_claims().ok()
    }

    /// Reads the claims from a JWS, if one of `keys` signed it as a revision.
    pub fn verify(jws: &str, keys: &KeySet) -> Result<Self, JoseError> {
        Jws::parse_within(jws, Self::MAX_BYTES)?.verify_typed(REVISION_TYPE, keys)
    }

    /// Whether the amount, account and payee are the same wherever it states them.
    pub fn agrees_with_itself(&self) -> bool {
        let Some(payment) = &self.payment else { return self.account.is_none() && self.merchant.is_none() };
        amount_in(&self.terms) == Some(payment.amount)
            && payment
                .amount
                .times(payment.times)
                .is_some_and(|whole| whole.minor_units() <= payment.debit.minor_units())
            && self.account.as_ref() == Some(&payment.account)
            && self.merchant.as_ref().is_some_and(|merchant| merchant.id.as_ref() == Some(&payment.payee))
    }

    /// Checks that the bank signed `jws` as the receipt for these terms, whose hash is `revision`. The error says why
    /// not.
    pub fn check_receipt(&self, revision: Digest, jws: &str, keys: &KeySet) -> Result<(), String> {
        let receipt = Jws::parse_within(jws, Self::MAX_BYTES)
            .and_then(|jws| jws.verify_typed::<Value>(RECEIPT_TYPE, keys));
        let receipt = receipt.map_err(|error| format!("the bank did not sign this receipt: {error}"))?;
        let expected = [
            ("operation_id", json!(self.operation_id)),
            ("revision", json!(revision)),
            ("agent", json!(self.agent.id)),
            ("terms", json!(self.terms)),
        ];
        match expected.iter().find(|(name, value)| receipt.get(name) != Some(value)) {
            Some((name, _)) => Err(format!("the receipt disagrees with the terms on `{name}`")),
            None => Ok(()),
        }
    }
}

/// The amount in a call's arguments, in its terms or in its result.
pub(crate) fn amount_in(members: &Map<String, Value>) -> Option<Money> {
    let member = |name: &str| members.get(name)?.as_str();
    Money::positive(member(AMOUNT)?, Currency::parse(member(CURRENCY)?)?).ok()
}
