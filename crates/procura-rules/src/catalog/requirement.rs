//! What the catalog asks of an identity proof: which credentials count, and where their claims are.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use procura_formats::credential::Format;
use procura_formats::x509::Roots;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::field::scalar;
use crate::Name;
use crate::limits::SpendingTotals;
use crate::money::{Currency, Money};
use crate::person::PersonDetails;
use crate::source::{Located, Period};

const DEFAULT_FRESH_FOR: SignedDuration = SignedDuration::from_mins(30);

/// The identity assurance levels of NIST SP 800-63.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Assurance {
    Ial1,
    Ial2,
    Ial3,
}

/// Somebody whose credentials the bank trusts.
#[derive(Clone, Debug)]
pub struct CredentialIssuer {
    pub roots: Roots,
    /// The level of its credentials, and the most that a claim in one can state.
    pub assurance: Assurance,
    pub government: bool,
    /// Whether a credential that names no status list is refused.
    pub needs_status: bool,
}

/// `[proofs.NAME]`
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProofRequirement {
    pub(super) credentials: Located<Vec<Name>>,
    /// Without it, every issuer in the configuration.
    pub(super) issuers: Option<Vec<Located<Name>>>,
    pub(crate) assurance: Assurance,
    fresh_for: Option<Period>,
    /// Whether to keep the record that the CIP rule asks for.
    #[serde(default)]
    pub(crate) identification: bool,
    encrypted: Option<bool>,
}

/// `[credentials.NAME]`: a kind of credential, and where its claims are.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CredentialKind {
    pub(crate) format: Format,
    pub(crate) types: Located<Vec<String>>,
    /// Who may issue this kind. It may be left out only where a requirement takes one issuer at most.
    pub(super) issuers: Option<Vec<Located<Name>>>,
    /// The namespace or object that holds the claims.
    pub(super) under: Option<String>,
    pub(super) given_name: String,
    pub(super) family_name: String,
    /// Issuers differ on its name, so any of these will do.
    pub(super) birth_date: Located<Vec<String>>,
    pub(super) document_number: Option<String>,
    pub(super) assurance: Option<AssuranceClaim>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AssuranceClaim {
    pub(super) claim: String,
    pub(super) levels: BTreeMap<String, Assurance>,
}

/// An action's `proof`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProofRule {
    pub(crate) name: Located<Name>,
    pub(super) above: Option<Located<String>>,
}

impl ProofRule {
    pub(super) fn threshold(&self, currency: Currency) -> Option<Money> {
        Money::typed(self.above.as_ref()?, currency).ok()
    }

    /// The day's total counts too, through every agent, so that splitting a payment does not dodge it.
    pub(crate) fn applies(&self, debit: Option<Money>, totals: SpendingTotals) -> bool {
        let below = |debit: Money| {
            Some(
                debit.minor_units().saturating_add(totals.customer.day)
                    <= self.threshold(debit.currency())?.minor_units(),
            )
        };
        debit.and_then(below) != Some(true)
    }
}

impl ProofRequirement {
    pub fn fresh_for(&self) -> SignedDuration {
        self.fresh_for.map_or(DEFAULT_FRESH_FOR, |period| period.0)
    }

    pub fn asks_for_encryption(&self) -> bool {
        self.encrypted.unwrap_or(true)
    }

    /// SD-JWT VC, "Issuer Authorization": trust in an issuer for one type is none for another.
    pub(crate) fn issuers<'r>(
        &self,
        kind: &CredentialKind,
        trusted: &'r BTreeMap<Name, CredentialIssuer>,
    ) -> impl Iterator<Item = (&'r Name, &'r CredentialIssuer)> {
        trusted.iter().filter(|(name, _)| {
            let mut lists = [&self.issuers, &kind.issuers].into_iter().flatten();
            lists.all(|listed| listed.iter().any(|each| each.get() == *name))
        })
    }
}

impl CredentialKind {
    fn claim(&self, claims: &Value, name: &str) -> Option<String> {
        scalar(self.under.as_ref().map_or(Some(claims), |under| claims.get(under))?.get(name)?)
            .map(Into::into)
    }

    pub(crate) fn person(&self, claims: &Value) -> Option<PersonDetails> {
        let born = self.birth_date.iter().find_map(|name| self.claim(claims, name))?;
        PersonDetails::new(
            &self.claim(claims, &self.given_name)?,
            &self.claim(claims, &self.family_name)?,
            &born,
        )
    }

    pub(crate) fn document_number(&self, claims: &Value) -> Option<String> {
        self.claim(claims, self.document_number.as_ref()?)
    }

    /// The level that its claim states, if it has one, and never more than its issuer's.
    pub(crate) fn assurance(&self, claims: &Value, of_issuer: Assurance) -> Option<Assurance> {
        let Some(stated) = &self.assurance else { return Some(of_issuer) };
        Some(of_issuer.min(*stated.levels.get(&self.claim(claims, &stated.claim)?)?))
    }
}
