//! The look-ups behind one call or operation: whose things it names, and on what terms.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use procura_formats::Digest;
use serde_json::Value;

use super::sharing::Sharing;
use super::{BankApi, BankReply, Fault, fetch, gather, lacks, misfit, read_reply, require};
use crate::arguments::{Arguments, not_granted};
use crate::catalog::{
    Action, AmountReader, ArgumentOwnership, FEE, Field, FieldStyle, QuoteRule, ShownField, SlotValues,
    scalar,
};
use crate::customer::CustomerProfile;
use crate::grant::Grant;
use crate::money::Money;
use crate::terms::Terms;
use crate::{Code, GrantId, Name, OperationId, Refusal, Rules, text};

/// An action with arguments that fit it, under a grant that allows it.
#[derive(Debug)]
pub(crate) struct Subject<'r> {
    pub(crate) rules: &'r Rules,
    pub(crate) name: &'r Name,
    pub(crate) action: &'r Action,
    pub(crate) arguments: Arguments,
    pub(crate) grant: Arc<Grant>,
}

/// Proof that the customer is active, and owns all that a call's arguments name.
#[derive(Debug)]
pub(crate) struct Facts {
    pub(crate) customer: Arc<CustomerProfile>,
}

/// The bank's quote for a write: what it would cost, and who would be paid. It is empty if the action has no quote.
#[derive(Clone, Debug, Default)]
pub(crate) struct Quoted {
    pub(crate) terms: BTreeMap<Name, Term>,
    pub(crate) fee: Option<Money>,
    pub(crate) expires_at: Option<Timestamp>,
    /// For a mandate, whose terms come from a quote for each payee.
    pub(crate) mandate: Option<Terms>,
}

/// One term of a quote, in its three forms.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    /// As the bank wrote it.
    pub(crate) raw: Value,
    /// As the agent gets it.
    pub(crate) shown: Value,
    /// As the customer reads it.
    pub(crate) text: String,
}

impl<'r> Subject<'r> {
    /// Refuses an account outside the grant, before anything is asked of the bank.
    pub(crate) fn new(
        rules: &'r Rules,
        name: &'r Name,
        action: &'r Action,
        arguments: Arguments,
        grant: Arc<Grant>,
    ) -> Result<Self, Refusal> {
        arguments.check_accounts(action, &grant.accounts)?;
        Ok(Self { rules, name, action, arguments, grant })
    }

    pub(crate) fn values(&self) -> SlotValues {
        self.arguments.for_bank(self.rules.catalog.amounts(self.action), Some(&self.grant))
    }

    pub(crate) fn needs_lookups(&self) -> bool {
        self.arguments.owned(self.action).any(|(_, owned, _)| matches!(owned, ArgumentOwnership::Lookup(_)))
    }

    /// Checks every identifier in the arguments against the bank's view of the customer, since many APIs check nothing
    /// themselves. `known` stands in for reading that view again.
    pub(crate) async fn establish(
        &self,
        bank: &impl BankApi,
        known: Option<Arc<CustomerProfile>>,
        now: Timestamp,
    ) -> Result<Facts, Refusal> {
        let customer = match known {
            Some(customer) => customer,
            None => Arc::new(
                CustomerProfile::read(bank, self.rules.catalog.customer(), &self.grant.customer, now).await?,
            ),
        };
        let facts = self.check_accounts(customer)?;
        for (name, owned, id) in self.arguments.owned(self.action) {
            let ArgumentOwnership::Lookup(lookup) = owned else { continue };
            if !self.owns(bank, &facts, lookup, &id).await? {
                // One answer for "somebody else's" and "nobody's", so that ids cannot be probed.
                let text = format!(
                    "`{name}` names nothing of this customer's. Send an id, not a name: list what they have, and choose from it."
                );
                return Err(Refusal::new(Code::NotFound, text));
            }
        }
        Ok(facts)
    }

    /// An account in the grant may since have been closed, or passed to somebody else.
    pub(crate) fn check_accounts(&self, customer: Arc<CustomerProfile>) -> Result<Facts, Refusal> {
        self.arguments.check_accounts(self.action, customer.accounts())?;
        let facts = Facts { customer };
        // Whatever the catalog calls an argument, the bank's API may take it for an account, and is not told which
        // accounts the customer shared.
        let sharing = facts.sharing(self.rules, &self.grant);
        for (name, _) in self
            .action
            .input
            .iter()
            .filter(|(_, argument)| argument.ownership != Some(ArgumentOwnership::Account))
        {
            let Some(value) = self.arguments.values.get(name.as_str()) else { continue };
            if self.action.names_of_argument(name).iter().any(|called| sharing.holds_kept_back(called, value))
            {
                return Err(not_granted(name));
            }
        }
        Ok(facts)
    }

    async fn owns(&self, bank: &impl BankApi, facts: &Facts, name: &Name, id: &str) -> Result<bool, Fault> {
        let lookup = self.rules.catalog.lookup(name).ok_or(Fault::Unavailable)?;
        // The id is still only the agent's text, so it must add nothing to a filter that it is a part of.
        if lookup.request.joins("id") && !id.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) {
            return Ok(false);
        }
        let values = SlotValues::default().with("customer.id", self.grant.customer.as_str()).with("id", id);
        let sharing = facts.sharing(self.rules, &self.grant);
        let topic = self.rules.catalog.subject_of_lookup(lookup);
        let what = format!("lookups.{name}");
        // Each owner is asked alone, since one of them not having it says nothing of the others.
        let owners = facts.customer.owners();
        let turns =
            if lookup.request.is_for_each_owner() { owners.chunks(1).collect() } else { vec![owners] };
        for owners in turns {
            let pages = match gather(bank, &lookup.request, &values, owners).await {
                Err(Fault::Missing | Fault::Forbidden | Fault::Rejected) => continue,
                other => other?,
            };
            for mut page in pages {
                require(bank, &what, &page, [&lookup.id].into_iter().chain(lookup.ownership.field()))?;
                if sharing.keep_own(bank, &what, &lookup.ownership, &topic, &mut page)
                    && lookup.id.all(&page).into_iter().filter_map(scalar).any(|found| found == id)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Asks the bank for the action's quote. It takes [`Facts`], so that nobody is quoted for another customer's payee.
    pub(crate) async fn quote(&self, bank: &impl BankApi, facts: &Facts) -> Result<Quoted, Refusal> {
        let Some(quote) = &self.action.quote else { return Ok(Quoted::default()) };
        let reply = bank.send(&quote.request.fill(&self.values()).ok_or(Fault::Missing)?).await;
        // What the bank would refuse anyway is better refused before the customer is asked to sign it.
        if let (BankReply::Answered { status: 400..=499, body, .. }, Some(outcome)) =
            (&reply, &self.action.outcome)
            && let Some(reason) = outcome.refusal(body)
        {
            return Err(Refusal::new(Code::BankRefused, reason));
        }
        let reply = read_reply(bank, reply)?;
        let what = format!("the quote of {}", self.name);
        let terms = || quote.terms.values().map(|term| &term.field);
        require(bank, &what, &reply, terms().chain(&quote.expires))?;

        // The agent gets the terms too. Dropping a row would put another in its place, so none may be dropped.
        let topic = self.rules.catalog.subject_of_quote(self.action, quote);
        let mut shared = reply.clone();
        if !facts.sharing(self.rules, &self.grant).prune_read(bank, &what, &topic, 0, &mut shared)
            || terms().any(|field| field.get(&shared) != field.get(&reply))
        {
            let text = "This concerns an account that the customer has not shared with this agent. \
                        Ask them to connect again and share it.";
            return Err(Refusal::new(Code::AccountNotGranted, text));
        }

        let amounts = self.rules.catalog.amounts(self.action).within(&reply);
        let quoted = Quoted::read(quote, &reply, amounts).map_err(|field| {
            misfit(bank, &format!("in {what}, `{field}` is not what the catalog says it is"))
        })?;
        let mut values = self.values();
        for (name, term) in &quoted.terms {
            values.set(format!("quote.{name}"), term.raw.clone());
        }
        if self.action.request.is_broken_by(&values) {
            let problem =
                format!("a value would end the quotation marks around it in the request of {}", self.name);
            return Err(misfit(bank, &problem).into());
        }
        Ok(quoted)
    }

    /// Asks the bank's fraud system, if the catalog names one.
    pub(crate) async fn screen(
        &self,
        bank: &impl BankApi,
        id: &OperationId,
        terms: &Terms,
    ) -> Result<(), Refusal> {
        let Some(screen) = &self.rules.catalog.customer().screen else { return Ok(()) };
        let mut values = self.values().with("operation.id", id.as_str());
        values.set("operation.action", self.name.as_str());
        if let Some(payment) = &terms.payment {
            values.set("operation.amount", self.rules.catalog.default_amounts().format.write(payment.amount));
            values.set("operation.currency", payment.amount.currency().code());
            values.set("operation.account", payment.account.as_str());
            values.set("operation.payee", payment.payee.as_str());
        }
        let reply = fetch(bank, &screen.request, &values).await.map_err(Fault::outage)?;
        require(bank, "customer.screen", &reply, [&screen.allow.field])?;
        if screen.allow.result(&reply).ok_or_else(|| lacks(bank, "customer.screen", [&screen.allow.field]))? {
            return Ok(());
        }
        Err(Refusal::new(
            Code::BankRefused,
            "The bank's own checks stopped it, and only the bank can say why.",
        ))
    }
}

impl Facts {
    pub(super) fn sharing<'a>(&'a self, rules: &'a Rules, grant: &'a Grant) -> Sharing<'a> {
        Sharing::new(&self.customer, grant, &rules.catalog.customer().id_names)
    }
}

impl Quoted {
    /// The hash of all that the quote says but the fee. It is keyed, since an account number is easily guessed.
    pub(crate) fn details(&self, rules: &Rules, grant: &GrantId) -> Digest {
        let raw: Value = self
            .terms
            .iter()
            .filter(|(name, _)| name.as_str() != FEE)
            .map(|(_, term)| term.raw.clone())
            .collect();
        Digest::of(rules.seal.derive(&["payee details", grant.as_str(), &raw.to_string()]))
    }

    /// Fails with the field whose value cannot be used.
    fn read<'q>(quote: &'q QuoteRule, reply: &Value, amounts: AmountReader) -> Result<Self, &'q Field> {
        let mut quoted = Self::default();
        for (name, declared) in &quote.terms {
            let term = Term::read(declared, reply, amounts).ok_or(&declared.field)?;
            if name.as_str() == FEE && declared.style == FieldStyle::Amount {
                let fee = amounts.read(&term.raw).filter(|fee| fee.minor_units() >= 0);
                quoted.fee = Some(fee.ok_or(&declared.field)?);
            }
            quoted.terms.insert(name.get().clone(), term);
        }
        if let Some(field) = &quote.expires {
            quoted.expires_at = Some(field.text(reply).and_then(|time| time.parse().ok()).ok_or(field)?);
        }
        Ok(quoted)
    }
}

impl Term {
    fn read(declared: &ShownField, reply: &Value, amounts: AmountReader) -> Option<Self> {
        let raw = declared.field.get(reply)?;
        let shown = declared.style.apply(raw, amounts)?;
        let text = match declared.style {
            FieldStyle::Amount => amounts.read(raw)?.to_string(),
            FieldStyle::Last4 => format!("ending {}", text::line(&scalar(&shown)?, 4)),
            FieldStyle::AsIs | FieldStyle::Single => text::time(&text::line(&scalar(raw)?, 200)),
        };
        Some(Self { raw: raw.clone(), shown, text })
    }
}
