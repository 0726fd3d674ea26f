//! An action, as the catalog declares it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::argument::{Argument, ArgumentOwnership};
use super::field::Field;
use super::outcome::OutcomeRule;
use super::ownership::Ownership;
use super::request::RequestTemplate;
use super::requirement::ProofRule;
use super::response::{ResponseShape, ShownField};
use super::template::Template;
use super::{Effect, FEE};
use crate::money::AmountFormat;
use crate::source::Located;
use crate::{Name, Scope};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Action {
    pub(crate) title: String,
    pub(crate) description: String,
    /// Absent only where `ownership` is public.
    pub(super) scope: Option<Located<Scope>>,
    pub(super) changes: Option<Effect>,
    pub(super) approval: Option<Located<RequiredApproval>>,
    /// Declines a relayed approval that the agent says it gave itself.
    #[serde(default)]
    pub(crate) needs_user: bool,
    /// How often in 24 hours one agent may do this for one customer without their signature.
    pub(crate) daily_limit: Option<NonZeroU32>,
    #[serde(default)]
    pub(crate) input: BTreeMap<Located<Name>, Argument>,
    pub(crate) request: RequestTemplate,
    pub(crate) response: Located<ResponseShape>,
    /// Optional here so that its absence gets a better message than "missing".
    pub(super) ownership: Option<Located<Ownership>>,
    /// `false` is the catalog's word that the reply holds nothing of an account that the request does not name.
    pub(super) spans_accounts: Option<bool>,
    pub(crate) summary: Option<Located<Template>>,
    pub(super) amount_format: Option<AmountFormat>,
    pub(crate) money: Option<MoneyRule>,
    pub(crate) quote: Option<QuoteRule>,
    pub(crate) proof: Option<ProofRule>,
    pub(crate) outcome: Option<OutcomeRule>,
    pub(super) idempotency: Option<Located<Idempotency>>,
}

/// What the catalog's author found out about repeats. The review holds the request to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Idempotency {
    /// The bank acts once for each `{operation.key}`.
    Key,
    None,
}

/// Who must agree to a write, from the least assurance to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequiredApproval {
    /// The grant is enough.
    None,
    /// The agent may pass on the customer's answer. One that cannot sends them to the bank's page.
    Relayed,
    /// The customer signs at the bank.
    Customer,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MoneyRule {
    /// The argument that names the account to debit.
    pub(crate) source: Located<Name>,
    /// The argument that names who is paid.
    pub(crate) payee: Located<Name>,
    /// The argument that says how many times the amount is paid, for a plan.
    pub(crate) times: Option<Located<Name>>,
    /// Whether it goes by wire, which Regulation E does not cover (12 CFR 1005.3(c)(3)).
    #[serde(default)]
    pub(crate) wire: bool,
    /// `false` keeps it out of standing mandates.
    mandates: Option<bool>,
}

/// A read that supplies the terms which the bank knows and the agent does not.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Quote")]
pub(crate) struct QuoteRule {
    pub(crate) request: RequestTemplate,
    pub(crate) terms: BTreeMap<Located<Name>, ShownField>,
    /// When the quote lapses, as an RFC 3339 time.
    pub(crate) expires: Option<Field>,
}

impl Action {
    pub(crate) fn scope(&self) -> Option<&Scope> {
        self.scope.as_deref()
    }

    pub(crate) fn ownership(&self) -> Option<&Ownership> {
        self.ownership.as_deref()
    }

    /// Anything but a GET is taken to be irreversible until the catalog says otherwise.
    pub(crate) fn changes(&self) -> Effect {
        self.changes.unwrap_or(if self.request.is_get() { Effect::None } else { Effect::Irreversible })
    }

    pub(crate) fn writes(&self) -> bool {
        self.changes() != Effect::None
    }

    pub(crate) fn approval(&self) -> RequiredApproval {
        let default = if self.writes() { RequiredApproval::Customer } else { RequiredApproval::None };
        self.approval.as_deref().copied().unwrap_or(default)
    }

    pub(crate) fn pays_own_account(&self) -> bool {
        let payee = self.money.as_ref().and_then(|money| self.input.get(money.payee.as_str()));
        payee.is_some_and(|payee| payee.ownership == Some(ArgumentOwnership::Account))
    }

    /// A mandate names a source, payees and amounts. So nothing but a note may come beside them, and there must
    /// be a way to tell when a payee's details have changed.
    pub(crate) fn takes_mandates(&self) -> bool {
        let Some(money) =
            self.money.as_ref().filter(|money| money.times.is_none() && money.mandates != Some(false))
        else {
            return false;
        };
        let is_note = |argument: &Argument| {
            !argument.is_required()
                && argument.ownership == Some(ArgumentOwnership::None)
                && argument.is_free_text()
                && argument.keyword("type") == Some("string")
        };
        let quotes_payee =
            self.quote.as_ref().is_some_and(|quote| quote.terms.keys().any(|term| term.as_str() != FEE));
        (quotes_payee || self.pays_own_account())
            && self.input.iter().all(|(name, argument)| {
                [money.source.get(), money.payee.get()].contains(&name.get()) || is_note(argument)
            })
    }

    /// Whether the agent turns the pages. Across several owners, the gateway gathers them all instead.
    pub(crate) fn is_paged(&self) -> bool {
        self.request.next_page.is_some() && !self.request.is_for_each_owner()
    }
}
