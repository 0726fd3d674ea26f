//! An action, as the catalog declares it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::applicant::ApplicantForm;
use super::argument::{Argument, ArgumentOwnership};
use super::field::Field;
use super::outcome::OutcomeRule;
use super::ownership::Ownership;
use super::request::RequestTemplate;
use super::requirement::ProofRule;
use super::response::{ResponseShape, ShownField};
use super::template::Template;
use super::{Effect, FEE};
use crate::money::{AmountFormat, Frequency, Schedule};
use crate::source::Located;
use crate::{Name, Scope};

/// One thing that an agent can do, as an `[actions.NAME]` table of the catalog declares it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Action {
    pub(crate) title: String,
    pub(crate) description: String,
    /// The scope that allows the action. Only a public action, or one for applicants, has none.
    pub(super) scope: Option<Located<Scope>>,
    /// What the action does to the customer's affairs. [`Self::changes`] supplies the default.
    pub(super) changes: Option<Effect>,
    /// Who must agree to a write. [`Self::approval`] supplies the default.
    pub(super) approval: Option<Located<RequiredApproval>>,
    /// Whether a relayed approval must come from the agent's user, and not from the agent on its own.
    #[serde(default)]
    pub(crate) needs_user: bool,
    /// How often in 24 hours one agent may do this for one customer without their signature, or one person may
    /// apply.
    pub(crate) daily_limit: Option<NonZeroU32>,
    /// The arguments that an agent sends, by name.
    #[serde(default)]
    pub(crate) input: BTreeMap<Located<Name>, Argument>,
    /// The request to the bank's API that carries the action out.
    pub(crate) request: RequestTemplate,
    /// The fields of the bank's reply that the agent may see.
    pub(crate) response: Located<ResponseShape>,
    /// What ensures that the reply holds only the customer's own data. It is required, and is an `Option` so
    /// that its absence gets a more helpful message than "missing".
    pub(super) ownership: Option<Located<Ownership>>,
    /// With `false`, the catalog's author promises that the reply holds nothing about an account that the
    /// request does not name.
    pub(super) spans_accounts: Option<bool>,
    /// The sentence that the customer approves. Every write has one.
    pub(crate) summary: Option<Located<Template>>,
    /// How this endpoint writes amounts, if that differs from the rest of the catalog.
    pub(super) amount_format: Option<AmountFormat>,
    /// Present if the action is a payment.
    pub(crate) money: Option<MoneyRule>,
    /// A read that fetches terms, such as the fee, before the customer signs.
    pub(crate) quote: Option<QuoteRule>,
    /// The identity proof that the customer must show first.
    pub(crate) proof: Option<ProofRule>,
    /// Present if the action is for somebody who is not a customer yet.
    pub(crate) applicant: Option<ApplicantForm>,
    /// How to tell what became of a write.
    pub(crate) outcome: Option<OutcomeRule>,
    /// Whether the bank's endpoint takes an idempotency key.
    pub(super) idempotency: Option<Located<Idempotency>>,
}

/// The catalog author's answer on whether an endpoint takes an idempotency key. Loading the catalog checks
/// that the request agrees with the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Idempotency {
    /// The bank acts once for each `{operation.key}`.
    Key,
    /// The endpoint takes no key, so a repeated request could act twice.
    None,
}

/// Who must agree to a write, from the least assurance to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequiredApproval {
    /// Nobody is asked, because the grant is enough.
    None,
    /// The agent asks the customer and reports their answer. An agent that cannot do so sends them to the
    /// bank's page.
    Relayed,
    /// The customer signs at the bank, with a passkey or in the bank's app.
    Customer,
}

/// An action's `money` table, which marks it as a payment and says what its arguments mean.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MoneyRule {
    /// The argument that names the account to debit.
    pub(crate) source: Located<Name>,
    /// The argument that names who is paid.
    pub(crate) payee: Located<Name>,
    /// The argument that gives the number of instalments, if the payment is a plan.
    pub(crate) times: Option<Located<Name>>,
    /// The argument that gives the day of the first payment, if the bank makes it later.
    pub(crate) starts: Option<Located<Name>>,
    /// The argument that says how often a scheduled payment recurs.
    pub(crate) frequency: Option<Located<Name>>,
    /// Whether the payment is a wire, which Regulation E does not cover (12 CFR 1005.3(c)(3)).
    #[serde(default)]
    pub(crate) wire: bool,
    /// With `false`, no standing mandate can cover this payment.
    mandates: Option<bool>,
}

/// An action's `quote` table: a read that supplies terms which only the bank knows, such as the fee and the
/// payee's name.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct QuoteRule {
    pub(crate) request: RequestTemplate,
    /// Where each term is in the reply, by the term's name.
    #[serde(default)]
    pub(crate) terms: BTreeMap<Located<Name>, ShownField>,
    /// What the customer's page calls a term, where its name would not do.
    #[serde(default)]
    pub(crate) labels: BTreeMap<Located<Name>, String>,
    /// Where the reply has each value that the write needs and the customer does not sign, such as the id of a transfer
    /// that the quote has prepared. These may differ each time that the quote is read.
    #[serde(default)]
    pub(crate) carry: BTreeMap<Located<Name>, Field>,
    /// The field that tells this payee from an earlier one with the same id and terms. Nobody is shown it.
    pub(crate) payee_version: Option<Field>,
    /// The field that says when the quote expires, as an RFC 3339 time.
    pub(crate) expires: Option<Field>,
}

impl QuoteRule {
    /// The fields whose values reach the terms or the request.
    pub(crate) fn used_fields(&self) -> impl Iterator<Item = &Field> {
        self.terms.values().map(|term| &term.field).chain(self.carry.values()).chain(&self.payee_version)
    }
}

impl MoneyRule {
    /// The arguments that make up its schedule. There are none if it is paid at once.
    pub(crate) fn schedule_arguments(&self) -> impl Iterator<Item = &Located<Name>> {
        self.starts.iter().flat_map(|starts| [starts].into_iter().chain(&self.times).chain(&self.frequency))
    }

    /// The schedule that a call's arguments ask for, if the action has one. The error says what is wrong with them.
    pub(crate) fn schedule(&self, values: &Map<String, Value>) -> Result<Option<Schedule>, String> {
        let Some(starts) = &self.starts else { return Ok(None) };
        let argument = |name: &Option<Located<Name>>| values.get(name.as_ref()?.as_str());
        let first_on = argument(&self.starts).and_then(|day| day.as_str()?.parse().ok());
        let frequency =
            argument(&self.frequency).and_then(|frequency| Frequency::deserialize(frequency).ok());
        let times = argument(&self.times).and_then(|times| u16::deserialize(times).ok()).unwrap_or(1);
        match (self.times.as_ref().zip(self.frequency.as_ref()), frequency.is_some(), times > 1) {
            (Some((count, often)), true, false) => Err(format!(
                "`{count}` must be 2 or more with `{often}`, since the customer signs for a known total"
            )),
            (Some((count, often)), false, true) => {
                Err(format!("`{often}` is required if `{count}` is more than 1"))
            }
            _ => first_on
                .and_then(|first_on| Schedule::new(first_on, frequency, times))
                .map(Some)
                .ok_or_else(|| format!("`{starts}` is not a day on which payments can start")),
        }
    }
}

impl Action {
    pub(crate) fn scope(&self) -> Option<&Scope> {
        self.scope.as_deref()
    }

    pub(crate) fn ownership(&self) -> Option<&Ownership> {
        self.ownership.as_deref()
    }

    /// What the action changes. Anything but a GET counts as irreversible unless the catalog says otherwise.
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

    /// Every request that the action's arguments can fill: its own, its quote's and its status look-up's.
    pub(super) fn requests(&self) -> impl Iterator<Item = &RequestTemplate> {
        let quote = self.quote.as_ref().map(|quote| &quote.request);
        let find = self.outcome.as_ref().and_then(|outcome| Some(&outcome.find.as_ref()?.request));
        [&self.request].into_iter().chain(quote).chain(find)
    }

    /// The requests that tell the bank what to do: the action's own and, if that carries on from it, the quote's.
    pub(crate) fn instructions(&self) -> impl Iterator<Item = &RequestTemplate> {
        let is_carried_on =
            |quote: &&QuoteRule| quote.carry.keys().any(|name| self.request.uses(&format!("quote.{name}")));
        [&self.request]
            .into_iter()
            .chain(self.quote.as_ref().filter(is_carried_on).map(|quote| &quote.request))
    }

    /// Whether one of [`Self::instructions`] has `slot`.
    pub(super) fn sends(&self, slot: &str) -> bool {
        self.instructions().any(|request| request.uses(slot))
    }

    /// Whether the request has the idempotency key, in either of its forms.
    pub(super) fn sends_key(&self) -> bool {
        self.request.uses("operation.key") || self.request.uses("operation.uuid")
    }

    pub(crate) fn pays_own_account(&self) -> bool {
        let payee = self.money.as_ref().and_then(|money| self.input.get(money.payee.as_str()));
        payee.is_some_and(|payee| payee.ownership == Some(ArgumentOwnership::Account))
    }

    /// Whether a standing mandate can cover this payment. A mandate fixes only the source account, the payees
    /// and the amounts, so the only other argument allowed is an optional note. The payee must also be
    /// quoted, or be the customer's own account, so that a change to the payee's details is noticed.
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

    /// Whether the agent fetches the results page by page, with a cursor. When the request is made once for
    /// each of the customer's owner ids, the gateway fetches all pages itself instead.
    pub(crate) fn is_paged(&self) -> bool {
        self.request.next_page.is_some() && !self.request.is_for_each_owner()
    }
}
