//! An operation's terms: what the customer is shown, and the request that it stands for.

use procura_formats::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Repeat, set_apart};
use crate::bank::{BankRequest, Quoted, Subject};
use crate::catalog::{AMOUNT, FEE, Owned, PAYEE_NAME, Style, Values, scalar};
use crate::mandate::MandateTerms;
use crate::money::Money;
use crate::{AccountId, Code, Name, OperationId, Refusal, text};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The bank's words alone.
    pub summary: String,
    /// The arguments under their own names, and the quote's terms.
    pub values: Map<String, Value>,
    /// The same, as the approval page shows them.
    pub lines: Vec<TermLine>,
    pub payment: Option<Payment>,
    pub mandate: Option<Box<MandateTerms>>,
    /// The payment that this looks like a repeat of. The first of `lines` then says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
    /// Covers the quote as the bank wrote it, and the request down to its bytes. So a change behind the last four
    /// digits counts, and so does one in the catalog that no line shows, such as another rail.
    #[serde(rename = "quote_hash")]
    offer_hash: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TermLine {
    pub label: String,
    pub text: String,
    /// Whether these are the agent's own words, which the bank has not checked.
    pub by_agent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payment {
    pub amount: Money,
    /// How many times it is paid.
    pub times: u16,
    /// All that leaves the account: every instalment, and the fee.
    pub debit: Money,
    pub account: AccountId,
    pub payee: String,
    /// As the bank knows them.
    pub payee_name: Option<String>,
    pub wire: bool,
}

impl Terms {
    pub(crate) fn new(subject: &Subject<'_>, quoted: &Quoted, id: &OperationId) -> Result<Self, Refusal> {
        if let Some(terms) = &quoted.mandate {
            return Ok(terms.clone());
        }
        let request = request_for(subject, quoted, id)?;
        let raw: Value = quoted.terms.values().map(|term| term.raw.clone()).collect();
        let offer_hash = Digest::of_parts(&[
            id.as_str().as_bytes(),
            raw.to_string().as_bytes(),
            request.full_hash().as_bytes(),
        ]);
        Self::put_together(subject, quoted, offer_hash).ok_or_else(Refusal::bank_unavailable)
    }

    /// The same terms, with this warning in place of any that they had.
    pub(crate) fn warning_of(mut self, repeat: Option<Repeat>) -> Self {
        let had_warning = self.repeat.is_some();
        let rest = self.lines.into_iter().skip(had_warning.into());
        self.lines = repeat.iter().map(Repeat::line).chain(rest).collect();
        Self { repeat, ..self }
    }

    /// Whether both offer the same thing, whatever each warns of.
    pub(crate) fn offers_same_as(&self, other: &Self) -> bool {
        self.clone().warning_of(other.repeat.clone()) == *other
    }

    pub(crate) fn of_mandate(
        summary: String,
        values: Map<String, Value>,
        lines: Vec<TermLine>,
        terms: MandateTerms,
    ) -> Self {
        Self {
            summary,
            values,
            lines,
            payment: None,
            mandate: Some(Box::new(terms)),
            repeat: None,
            offer_hash: Digest::ZERO,
        }
    }

    fn put_together(subject: &Subject<'_>, quoted: &Quoted, offer_hash: Digest) -> Option<Self> {
        let sentence = subject.action.summary.as_ref()?;
        let blanks =
            sentence.slots().fold(Values::default(), |blanks, slot| blanks.with(slot.to_owned(), " "));
        let wording = sentence.text(&blanks, |blank| Some(blank.to_owned()))?;
        let (mut values, mut lines, mut words) =
            (Map::clone(&subject.arguments.values), Vec::new(), Values::default());
        for (name, argument) in &subject.action.input {
            let Some(value) = values.get(name.as_str()) else { continue };
            let mut text = scalar(value).map_or_else(|| value.to_string(), Into::into);
            if argument.keyword("format") == Some("date-time") {
                text = text::time(&text);
            }
            if argument.ownership == Some(Owned::Account) {
                text =
                    format!("{} ({text})", set_apart(subject.grant.accounts.get(text.as_str())?, &wording));
            }
            if let Some(amount) = subject.arguments.amounts.get(name.as_str()) {
                text = amount.to_string();
            }
            if let Some(size) = value.get("bytes").filter(|_| argument.upload().is_some()) {
                text = format!("A file of {size} bytes");
            }
            words.set(format!("args.{name}"), text.as_str());
            let label = argument.keyword("title").map_or_else(|| text::label(name.as_str()), str::to_owned);
            // The bank's name for the payee says more than its id does.
            let is_named_payee = subject.action.money.as_ref().is_some_and(|money| money.payee == *name)
                && quoted.terms.contains_key(PAYEE_NAME);
            lines.extend((!is_named_payee).then(|| TermLine {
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
            let is_banks_text = term.shown.as_str().is_some_and(|shown| {
                let declared = subject.action.quote.as_ref().and_then(|quote| quote.terms.get(name.as_str()));
                declared.is_some_and(|declared| declared.style == Style::AsIs) && text::time(shown) == shown
            });
            let in_sentence = if is_banks_text { set_apart(&term.text, &wording) } else { term.text.clone() };
            words.set(format!("quote.{name}"), in_sentence);
            lines.push(TermLine {
                label: text::label(name.as_str()),
                text: term.text.clone(),
                by_agent: false,
            });
        }

        let mut payment = None;
        if let (Some(money), Some(amount)) =
            (&subject.action.money, subject.arguments.amounts.get(AMOUNT).copied())
        {
            let argument = |name: &Name| scalar(subject.arguments.values.get(name.as_str())?);
            // A plan counts by its whole amount.
            let times = money.times.as_ref().map_or(Some(1), |times| argument(times)?.parse().ok())?;
            let whole = amount.times(times)?;
            let debit = quoted.fee.map_or(Some(whole), |fee| whole.plus(fee))?;
            let payee = argument(&money.payee)?;
            let own_account =
                subject.grant.accounts.get(payee.as_ref()).filter(|_| subject.action.pays_own_account());
            words.set("args.amount", amount.to_string());
            words.set("total", debit.to_string());
            words.set("args.currency", amount.currency().code());
            lines.extend((debit != amount).then(|| TermLine {
                label: "Total".to_owned(),
                text: debit.to_string(),
                by_agent: false,
            }));
            payment = Some(Payment {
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

/// The request that performs an operation, on these quoted terms.
pub(super) fn request_for(
    subject: &Subject<'_>,
    quoted: &Quoted,
    id: &OperationId,
) -> Result<BankRequest, Refusal> {
    let mut values = subject.values().with("operation.id", id.as_str()).with("operation.key", id.as_str());
    for (name, term) in &quoted.terms {
        values.set(format!("quote.{name}"), term.raw.clone());
    }
    let unfit = || Refusal::new(Code::InvalidArguments, "These arguments do not fit the bank's request.");
    subject.action.request.fill(&values).ok_or_else(unfit)
}
