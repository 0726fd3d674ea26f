//! Putting an operation's terms together from its arguments and the bank's quote, and the request that they stand for.

use std::collections::BTreeMap;

use procura_formats::Digest;
use serde_json::{Map, Value};

use crate::arguments::{Arguments, invalid};
use crate::bank::{BankQuote, GrantedCall};
use crate::catalog::{
    AMOUNT, Action, ArgumentOwnership, BankRequest, FEE, FieldStyle, PAYEE_NAME, RequestStamp, SlotValues,
    is_chosen_by_customer, scalar,
};
use crate::money::Schedule;
use crate::terms::{Payment, TermLine, Terms, set_apart};
use crate::{AccountId, Code, Name, OperationId, Refusal, Rules, text};

/// An action with its arguments, and the names of the accounts that those can refer to.
pub(crate) struct AskedAction<'a> {
    pub(crate) rules: &'a Rules,
    pub(crate) action: &'a Action,
    pub(crate) arguments: &'a Arguments,
    pub(crate) accounts: &'a BTreeMap<AccountId, String>,
}

impl Terms {
    pub(crate) fn new(
        granted: &GrantedCall<'_>,
        quoted: &BankQuote,
        id: &OperationId,
    ) -> Result<Self, Refusal> {
        if let Some(terms) = &quoted.mandate {
            return Ok(terms.clone());
        }
        let schedule = granted.action.money.as_ref().map(|money| money.schedule(&granted.arguments.values));
        let schedule = schedule.transpose().map_err(invalid)?.flatten();
        // There is no request until the customer has chosen its files, and that makes a new revision.
        let request_hash = if granted.action.files_left_out(&granted.arguments.values).is_empty() {
            request_for(granted, &quoted.with_carried_blank(), id, &RequestStamp::blank())?.full_hash()
        } else {
            Digest::ZERO
        };
        let raw: Value =
            quoted.terms.values().map(|term| term.raw.clone()).chain(quoted.payee_version.clone()).collect();
        let offer_hash =
            Digest::of_parts(&[id.as_str().as_bytes(), raw.to_string().as_bytes(), request_hash.as_bytes()]);
        let GrantedCall { rules, action, arguments, grant, .. } = granted;
        let asked = AskedAction { rules, action, arguments, accounts: &grant.accounts };
        Self::from_quote(&asked, quoted, schedule, offer_hash).ok_or_else(Refusal::bank_unavailable)
    }

    pub(crate) fn from_quote(
        asked: &AskedAction<'_>,
        quoted: &BankQuote,
        schedule: Option<Schedule>,
        offer_hash: Digest,
    ) -> Option<Self> {
        let sentence = asked.action.summary.as_ref()?;
        let blanks =
            sentence.slots().fold(SlotValues::default(), |blanks, slot| blanks.with(slot.to_owned(), " "));
        let wording = sentence.text(&blanks, |blank| Some(blank.to_owned()))?;
        let mut values = Map::clone(&asked.arguments.values);
        let mut lines = Vec::new();
        let mut words = SlotValues::default();
        for (name, _) in asked.action.files_left_out(&values) {
            words.set(format!("args.{name}"), "A file of your choice");
        }
        for (name, argument) in &asked.action.input {
            let Some(value) = values.get(name.as_str()) else { continue };
            let mut text = scalar(value).map_or_else(|| value.to_string(), Into::into);
            if matches!(argument.keyword("format"), Some("date" | "date-time")) {
                text = text::time_or_day(&text, &asked.rules.time_zone).unwrap_or(text);
            }
            if argument.ownership == Some(ArgumentOwnership::Account) {
                text = format!("{} ({text})", set_apart(asked.accounts.get(text.as_str())?, &wording));
            }
            if let Some(amount) = asked.arguments.amounts.get(name.as_str()) {
                text = amount.to_string();
            }
            if let Some(size) = value.get("bytes").filter(|_| argument.upload().is_some()) {
                let whose = if is_chosen_by_customer(value) { ", which you chose" } else { "" };
                text = format!("A file of {size} bytes{whose}");
            }
            words.set(format!("args.{name}"), text.as_str());
            let label = argument.keyword("title").map_or_else(|| text::label(name.as_str()), str::to_owned);
            // The bank's name for the payee says more than its id does.
            let is_named_payee = asked.action.money.as_ref().is_some_and(|money| money.payee == *name)
                && quoted.terms.contains_key(PAYEE_NAME);
            let is_in_schedule = asked
                .action
                .money
                .as_ref()
                .is_some_and(|money| money.schedule_arguments().any(|it| it == name));
            lines.extend((!is_named_payee && !is_in_schedule).then(|| TermLine {
                label,
                text,
                by_agent: argument.is_free_text(),
            }));
        }
        let mut quoted_terms: Vec<_> = quoted.terms.iter().collect();
        quoted_terms.sort_by_key(|(name, _)| (name.as_str() != PAYEE_NAME, name.as_str() == FEE));
        for (name, term) in quoted_terms {
            values.insert(name.to_string(), term.shown.clone());
            // An amount, a time or the last four digits is in the gateway's own words.
            let declared = asked.action.quote.as_ref().and_then(|quote| quote.terms.get(name.as_str()));
            let when = text::time_or_day(&term.text, &asked.rules.time_zone);
            let is_banks_text = term.shown.is_string()
                && when.is_none()
                && declared.is_some_and(|declared| declared.style == FieldStyle::AsIs);
            let text = when.unwrap_or_else(|| term.text.clone());
            words.set(
                format!("quote.{name}"),
                if is_banks_text { set_apart(&text, &wording) } else { text.clone() },
            );
            let label = asked.action.quote.as_ref().and_then(|quote| quote.labels.get(name.as_str()));
            let label = label.cloned().unwrap_or_else(|| text::label(name.as_str()));
            lines.push(TermLine { label, text, by_agent: false });
        }

        let mut payment = None;
        if let (Some(money), Some(amount)) =
            (&asked.action.money, asked.arguments.amounts.get(AMOUNT).copied())
        {
            let argument = |name: &Name| scalar(asked.arguments.values.get(name.as_str())?);
            // A plan counts by its whole amount.
            let times = money.times.as_ref().map_or(Some(1), |times| argument(times)?.parse().ok())?;
            let whole = amount.times(times)?;
            let debit = quoted.fee.map_or(Some(whole), |fee| whole.plus(fee))?;
            let payee = argument(&money.payee)?;
            let own_account = asked.accounts.get(payee.as_ref()).filter(|_| asked.action.pays_own_account());
            words.set("args.amount", amount.to_string());
            words.set("total", debit.to_string());
            words.set("args.currency", amount.currency().code());
            lines.extend((debit != amount).then(|| TermLine {
                label: "Total".to_owned(),
                text: debit.to_string(),
                by_agent: false,
            }));
            if let Some(schedule) = schedule {
                let in_all =
                    if times > 1 { format!(" ({times} payments, {debit} in all)") } else { String::new() };
                words.set("schedule", format!("{schedule}{in_all}"));
                lines.extend(schedule_lines(schedule, times));
            }
            payment = Some(Payment {
                schedule,
                amount,
                times,
                debit,
                account: AccountId::parse(&argument(&money.source)?)?,
                payee: payee.into(),
                wire: money.wire,
                payee_name: quoted.terms.get(PAYEE_NAME).map(|term| &term.text).or(own_account).cloned(),
            });
        }

        let summary = sentence.text(&words, |text| Some(text.to_owned()))?;
        Some(Self { summary, values, lines, payment, mandate: None, repeat: None, offer_hash })
    }
}

/// These are the gateway's own words, so that no catalog can leave them out of what the customer signs.
fn schedule_lines(schedule: Schedule, times: u16) -> impl Iterator<Item = TermLine> {
    let lines = [
        ("When", Some(text::label(&schedule.to_string()))),
        ("Payments", (times > 1).then(|| times.to_string())),
        ("If you disconnect the agent", Some("It stays scheduled until you cancel it".to_owned())),
    ];
    lines
        .into_iter()
        .filter_map(|(label, text)| Some(TermLine { label: label.to_owned(), text: text?, by_agent: false }))
}

/// The request that performs an operation, on these quoted terms.
pub(super) fn request_for(
    granted: &GrantedCall<'_>,
    quoted: &BankQuote,
    id: &OperationId,
    stamp: &RequestStamp,
) -> Result<BankRequest, Refusal> {
    let mut values = granted.values().with("operation.id", id.as_str()).with("operation.key", id.as_str());
    values.set("operation.uuid", id.uuid());
    quoted.add_to(&mut values);
    let unfit = || Refusal::new(Code::InvalidArguments, "These arguments do not fit the bank's request.");
    granted.action.request.fill(&values, stamp).ok_or_else(unfit)
}
