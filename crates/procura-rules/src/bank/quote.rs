//! The bank's quote for a write: what it would cost, and who would be paid.

use std::collections::BTreeMap;

use jiff::Timestamp;
use procura_formats::Digest;
use serde_json::Value;

use super::fetch::{read_reply, report_mismatch, require, reshape, send};
use super::reply_rules::ReplyRules;
use super::{BankApi, BankReply, GrantedCall, VerifiedOwnership};
use crate::catalog::{
    Action, AmountReader, FEE, Field, FieldStyle, QuoteRule, ShownField, SlotValues, is_stated, scalar,
};
use crate::grant::Grant;
use crate::money::Money;
use crate::terms::Terms;
use crate::{Code, Name, Refusal, Rules, text};

/// The bank's quote for a write: what it would cost, and who would be paid. It is empty if the action has no quote.
#[derive(Clone, Debug, Default)]
pub(crate) struct BankQuote {
    pub(crate) terms: BTreeMap<Name, QuotedTerm>,
    /// What the write takes from the quote without the customer signing it, as the bank wrote it.
    pub(crate) carried: BTreeMap<Name, Value>,
    /// What tells this payee from an earlier one with the same id and terms, if the bank gave anything.
    pub(crate) payee_version: Option<Value>,
    pub(crate) fee: Option<Money>,
    pub(crate) expires_at: Option<Timestamp>,
    /// For a mandate, whose terms come from a quote for each payee.
    pub(crate) mandate: Option<Terms>,
}

/// One term of a quote, in its three forms.
#[derive(Clone, Debug)]
pub(crate) struct QuotedTerm {
    /// As the bank wrote it.
    pub(crate) raw: Value,
    /// As the agent gets it.
    pub(crate) shown: Value,
    /// As the customer reads it.
    pub(crate) text: String,
}

impl GrantedCall<'_> {
    /// Asks the bank for the action's quote. It takes [`VerifiedOwnership`], so that nobody is quoted for another customer's payee.
    pub(crate) async fn quote(
        &self,
        bank: &impl BankApi,
        verified: &VerifiedOwnership,
    ) -> Result<BankQuote, Refusal> {
        let Some(quote) = &self.action.quote else { return Ok(BankQuote::default()) };
        let QuoteReply { what, sent, reply } =
            QuoteReply::fetch(bank, self.name, self.action, quote, &self.values()).await?;
        // The agent gets the terms too. Dropping a row would put another in its place, so none may be dropped.
        let reply_subject = self.rules.catalog.subject_of_quote(self.action, quote);
        let sharing = verified.sharing(self.rules, &self.grant);
        let mut shared =
            sharing.reshape(bank, &what, &quote.request, &reply_subject, sent).unwrap_or_default();
        if !sharing.prune_read(bank, &what, &reply_subject, 0, &mut shared)
            || quote.used_fields().any(|field| field.get(&shared) != field.get(&reply))
        {
            let text = "This concerns an account that the customer has not shared with this agent. \
                        Call request_access with another_account, and give them its link.";
            return Err(Refusal::new(Code::AccountNotGranted, text));
        }

        BankQuote::read(bank, &what, (self.rules, self.action), &reply, self.values())
    }
}

/// The bank's reply to the request for a quote, with every field that the catalog reads from it.
struct QuoteReply {
    /// What the node's log calls the request.
    what: String,
    sent: Value,
    /// `sent`, reshaped.
    reply: Value,
}

impl QuoteReply {
    async fn fetch(
        bank: &impl BankApi,
        name: &Name,
        action: &Action,
        quote: &QuoteRule,
        values: &SlotValues,
    ) -> Result<Self, Refusal> {
        let reply = send(bank, &quote.request, values).await?;
        let rules = ReplyRules::of(&quote.request);
        // What the bank would refuse anyway is better refused before the customer is asked to sign it.
        if let (BankReply::Answered { status, body, .. }, Some(outcome)) = (&reply, &action.outcome)
            && ((400..500).contains(status) || (200..300).contains(status) && rules.error_in(body).is_some())
            && let Some(reason) = outcome.refusal(body)
        {
            return Err(Refusal::new(Code::BankRefused, reason));
        }

        let what = format!("the quote of {name}");
        let sent = read_reply(bank, &what, &rules, reply)?;
        let reply = reshape(bank, &what, &rules, sent.clone())?;
        require(bank, &what, &reply, quote.used_fields().chain(&quote.expires))?;
        Ok(Self { what, sent, reply })
    }
}

impl BankQuote {
    /// Asks for the quote of an action for applicants. Its request names no customer, so nothing is filtered out.
    pub(crate) async fn for_applicant(
        bank: &impl BankApi,
        rules: &Rules,
        name: &Name,
        action: &Action,
        values: SlotValues,
    ) -> Result<Self, Refusal> {
        let Some(quote) = &action.quote else { return Ok(Self::default()) };
        let QuoteReply { what, reply, .. } = QuoteReply::fetch(bank, name, action, quote, &values).await?;
        Self::read(bank, &what, (rules, action), &reply, values)
    }

    fn read(
        bank: &impl BankApi,
        what: &str,
        (rules, action): (&Rules, &Action),
        reply: &Value,
        mut values: SlotValues,
    ) -> Result<Self, Refusal> {
        let quoted = Self::read_fields(rules, action, reply).map_err(|field| {
            report_mismatch(bank, &format!("in {what}, `{field}` is not what the catalog says it is"))
        })?;
        quoted.add_to(&mut values);
        if action.request.is_broken_by(&values) {
            let problem =
                format!("a value in {what} would end the quotation marks around it in the action's request");
            return Err(report_mismatch(bank, &problem).into());
        }
        Ok(quoted)
    }

    /// Fails with the field whose value cannot be used.
    fn read_fields<'q>(rules: &Rules, action: &'q Action, reply: &Value) -> Result<Self, &'q Field> {
        let mut quoted = Self::default();
        let Some(quote) = &action.quote else { return Ok(quoted) };
        for (name, declared) in &quote.terms {
            let amounts = rules.catalog.amounts(action).at(&declared.field, reply);
            let term = QuotedTerm::read(declared, reply, amounts).ok_or(&declared.field)?;
            if name.as_str() == FEE && declared.style == FieldStyle::Amount {
                let fee = amounts.read(&term.raw).filter(|fee| fee.minor_units() >= 0);
                quoted.fee = Some(fee.ok_or(&declared.field)?);
            }
            quoted.terms.insert(name.get().clone(), term);
        }
        for (name, field) in &quote.carry {
            // This is checked now, so that the customer does not sign for a request that cannot be built.
            let fits = |value: &&Value| {
                scalar(value).is_some() && action.request.takes(&format!("quote.{name}"), value)
            };
            let value = field.get(reply).filter(is_stated).filter(fits).ok_or(field)?;
            quoted.carried.insert(name.get().clone(), value.clone());
        }
        let version = quote.payee_version.as_ref().and_then(|field| field.get(reply));
        quoted.payee_version = version.filter(|version| !version.is_null()).cloned();
        if let Some(field) = &quote.expires {
            quoted.expires_at = Some(field.text(reply).and_then(|time| time.parse().ok()).ok_or(field)?);
        }
        Ok(quoted)
    }

    /// Gives each `{quote.NAME}` its value.
    pub(crate) fn add_to(&self, values: &mut SlotValues) {
        for (name, value) in self.terms.iter().map(|(name, term)| (name, &term.raw)).chain(&self.carried) {
            values.set(format!("quote.{name}"), value.clone());
        }
    }

    /// The same quote with a blank for each carried value, so that two readings of it can be compared.
    pub(crate) fn with_carried_blank(&self) -> Self {
        Self { carried: self.carried.keys().map(|name| (name.clone(), "-".into())).collect(), ..self.clone() }
    }

    /// The hash of all that the quote says but the fee. It is keyed, since an account number is easily guessed.
    pub(crate) fn details(&self, rules: &Rules, grant: &Grant) -> Digest {
        let raw: Value = self
            .terms
            .iter()
            .filter(|(name, _)| name.as_str() != FEE)
            .map(|(_, term)| term.raw.clone())
            .chain(self.payee_version.clone())
            .collect();
        Digest::of(
            rules.seal.derive(grant.connected_at, &["payee details", grant.id.as_str(), &raw.to_string()]),
        )
    }
}

impl QuotedTerm {
    fn read(declared: &ShownField, reply: &Value, amounts: AmountReader) -> Option<Self> {
        let raw = declared.field.get(reply)?;
        let shown = declared.style.apply(raw, amounts)?;
        let text = match declared.style {
            FieldStyle::Amount => amounts.read(raw)?.to_string(),
            FieldStyle::Last4 => format!("ending {}", text::line(&scalar(&shown)?, 4)),
            FieldStyle::Percent => format!("{}%", text::line(&scalar(&shown)?, 20)),
            FieldStyle::AsIs | FieldStyle::Single => text::line(&scalar(raw)?, 200),
        };
        Some(Self { raw: raw.clone(), shown, text })
    }
}
