//! The look-ups behind one call or operation: whose things it names, and on what terms.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use procura_formats::Digest;
use serde_json::Value;

use super::{Bank, BankReply, Customer, Fault, fetch, gather, misfit, read_reply};
use crate::catalog::{Action, Amounts, FEE, Lookup, Owned, Ownership, Quote, Style, Values, scalar};
use crate::decide::Arguments;
use crate::grant::Grant;
use crate::money::Money;
use crate::operation::{Operation, Terms};
use crate::{Code, GrantId, Name, Refusal, Rules, text};

/// An action with arguments that fit it, under a grant that allows it.
#[derive(Debug)]
pub(crate) struct Subject<'r> {
    pub(crate) rules: &'r Rules,
    pub(crate) name: &'r Name,
    pub(crate) action: &'r Action,
    pub(crate) arguments: Arguments,
    pub(crate) grant: Arc<Grant>,
}

/// Exists only where the customer is active, and owns all that the arguments name.
#[derive(Debug)]
pub(crate) struct Facts {
    pub(crate) customer: Arc<Customer>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Quoted {
    pub(crate) terms: BTreeMap<Name, Term>,
    pub(crate) fee: Option<Money>,
    pub(crate) expires_at: Option<Timestamp>,
    /// For a mandate, whose terms come from a quote for each payee.
    pub(crate) mandate: Option<Terms>,
}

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
        (name, action): (&'r Name, &'r Action),
        arguments: Arguments,
        grant: Arc<Grant>,
    ) -> Result<Self, Refusal> {
        arguments.check_accounts(action, &grant.accounts)?;
        Ok(Self { rules, name, action, arguments, grant })
    }

    pub(crate) fn values(&self) -> Values {
        self.arguments.for_bank(self.rules.catalog.amounts(self.action), Some(&self.grant))
    }

    pub(crate) fn needs_lookups(&self) -> bool {
        self.arguments.owned(self.action).any(|(_, owned, _)| matches!(owned, Owned::Lookup(_)))
    }

    /// Many APIs check nothing themselves, so every identifier is held against the bank's view of the
    /// customer. `known` stands in for reading that view again.
    pub(crate) async fn establish(
        &self,
        bank: &impl Bank,
        known: Option<Arc<Customer>>,
        now: Timestamp,
    ) -> Result<Facts, Refusal> {
        let customer = match known {
            Some(customer) => customer,
            None => Arc::new(
                Customer::read(bank, self.rules.catalog.customer(), &self.grant.customer, now).await?,
            ),
        };
        let facts = self.check_accounts(customer)?;
        for (name, owned, id) in self.arguments.owned(self.action) {
            let Owned::Lookup(lookup) = owned else { continue };
            let lookup = self.rules.catalog.lookup(lookup).ok_or(Fault::Unavailable)?;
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
    pub(crate) fn check_accounts(&self, customer: Arc<Customer>) -> Result<Facts, Refusal> {
        self.arguments.check_accounts(self.action, customer.accounts())?;
        Ok(Facts { customer })
    }

    async fn owns(&self, bank: &impl Bank, facts: &Facts, lookup: &Lookup, id: &str) -> Result<bool, Fault> {
        let values = Values::default().with("customer.id", self.grant.customer.as_str()).with("id", id);
        let mut pages = match gather(bank, &lookup.request, &values, facts.customer.owners()).await {
            Err(Fault::Missing | Fault::Forbidden | Fault::Rejected) => return Ok(false),
            other => other?,
        };
        pages.retain_mut(|page| facts.keep_own(bank, &self.grant, &lookup.ownership, page));
        Ok(pages.iter().flat_map(|page| lookup.id.all(page)).filter_map(scalar).any(|found| found == id))
    }

    /// Takes `Facts`, so that nobody is quoted for another customer's payee.
    pub(crate) async fn quote(&self, bank: &impl Bank, _: &Facts) -> Result<Quoted, Refusal> {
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
        let quoted = Quoted::read(quote, &reply, self.rules.catalog.amounts(self.action).within(&reply));
        Ok(quoted.ok_or_else(|| misfit(bank, &format!("the quote of {} lacks a term", self.name)))?)
    }

    /// Asks the bank's fraud system, if the catalog names one.
    pub(crate) async fn screen(&self, bank: &impl Bank, operation: &Operation) -> Result<(), Refusal> {
        let Some(screen) = &self.rules.catalog.customer().screen else { return Ok(()) };
        let mut values = self.values().with("operation.id", operation.id().as_str());
        values.set("operation.action", self.name.as_str());
        if let Some(payment) = &operation.revision().terms.payment {
            values.set("operation.amount", self.rules.catalog.default_amounts().format.write(payment.amount));
            values.set("operation.currency", payment.amount.currency().code());
            values.set("operation.account", payment.account.as_str());
            values.set("operation.payee", payment.payee.as_str());
        }
        match fetch(bank, &screen.request, &values).await {
            Ok(reply) if screen.allow.passes(&reply) => Ok(()),
            Ok(_) => Err(Refusal::new(
                Code::BankRefused,
                "The bank's own checks stopped it, and only the bank can say why.",
            )),
            Err(fault) => Err(fault.outage()),
        }
    }
}

impl Facts {
    /// Drops from a reply whatever is not the customer's, or not shared. False if that is all of it.
    pub(super) fn keep_own(
        &self,
        bank: &impl Bank,
        grant: &Grant,
        ownership: &Ownership,
        reply: &mut Value,
    ) -> bool {
        if let Ownership::Account(field) | Ownership::Owner(field) = ownership
            && field.is_absent(reply)
        {
            bank.misfit("a reply lacks the field that its `ownership` names, so none of it is shown");
        }
        let is_shared =
            |id: &str| grant.accounts.contains_key(id) && self.customer.accounts().contains_key(id);
        match ownership {
            Ownership::Account(field) => field.retain(reply, &is_shared),
            Ownership::Owner(field) => field.retain(reply, &|id: &str| self.customer.is_known_as(id)),
            Ownership::Public | Ownership::Request | Ownership::Bank => true,
        }
    }
}

impl Quoted {
    /// All that it says but the fee, as the bank wrote it. It is keyed, since an account number is easily guessed.
    pub(crate) fn details(&self, rules: &Rules, grant: &GrantId) -> Digest {
        let raw: Value = self
            .terms
            .iter()
            .filter(|(name, _)| name.as_str() != FEE)
            .map(|(_, term)| term.raw.clone())
            .collect();
        Digest::of(rules.seal.derive(&["payee details", grant.as_str(), &raw.to_string()]))
    }

    fn read(quote: &Quote, reply: &Value, amounts: Amounts) -> Option<Self> {
        let mut quoted = Self::default();
        for (name, term) in &quote.terms {
            let raw = term.field.get(reply)?;
            let shown = term.style.apply(raw, amounts)?;
            let text = match term.style {
                Style::Amount => amounts.read(raw)?.to_string(),
                Style::Last4 => format!("ending {}", text::line(&scalar(&shown)?, 4)),
                Style::AsIs => text::time(&text::line(&scalar(raw)?, 200)),
            };
            if name.as_str() == FEE && term.style == Style::Amount {
                quoted.fee = Some(amounts.read(raw).filter(|fee| fee.minor_units() >= 0)?);
            }
            quoted.terms.insert(name.get().clone(), Term { raw: raw.clone(), shown, text });
        }
        if let Some(field) = &quote.expires {
            quoted.expires_at = Some(field.text(reply)?.parse().ok()?);
        }
        Some(quoted)
    }
}
