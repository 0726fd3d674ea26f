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

/// It stands alone, so that a stranger needs no catalog to read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionClaims {
    pub iss: String,
    pub iat: i64,
    pub exp: i64,
    pub operation_id: OperationId,
    pub revision: u32,
    pub grant: GrantId,
    pub customer: CustomerId,
    pub agent: Agent,
    pub action: Name,
    pub scope: Option<Scope>,
    /// The least approval that the action takes.
    pub needs: RequiredApproval,
    pub account: Option<AccountId>,
    /// Verifiable Intent holds this against a mandate's allowed merchants.
    pub merchant: Option<Party>,
    pub summary: String,
    pub terms: Map<String, Value>,
    pub shown: Vec<TermLine>,
    pub payment: Option<Payment>,
    pub mandate: Option<Box<MandateTerms>>,
    /// The payment that the customer was warned that this one repeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
}

impl RevisionClaims {
    /// Above any revision, since a call's body is bounded.
    const MAX_BYTES: usize = 512 << 10;

    /// Reads the gateway's own record. It checks no signature.
    pub fn recorded(jws: &str) -> Option<Self> {
        Jws::parse_within(jws, Self::MAX_BYTES).ok()?.unverified_claims().ok()
    }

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

    /// That the bank signed `jws` as the receipt for these terms, whose hash is `revision`.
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
