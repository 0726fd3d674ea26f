//! A revision: the exact terms that the bank offers and the customer signs.

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::mandated::Use;
use super::{Claims, Operation, State};
use crate::bank::{Quoted, Subject};
use crate::catalog::{AMOUNT, Approval, FEE, Owned, PAYEE_NAME, Values, scalar};
use crate::mandate::{Mandate, MandateTerms};
use crate::money::Money;
use crate::proof::Proving;
use crate::record::{Entry, Event, Step};
use crate::{AccountId, Name, OperationId, Refusal, intent, text};

const OPEN_FOR: SignedDuration = SignedDuration::from_mins(30);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Counts from 1.
    pub number: u32,
    pub terms: Terms,
    /// The lines of the revision before that no longer hold. `None` if the terms are as they were.
    pub replaced: Option<Vec<Line>>,
    pub expires_at: Timestamp,
    pub(crate) jws: String,
    /// SHA-256 of the bank's JWS: the passkey's challenge.
    pub hash: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The bank's words alone.
    pub summary: String,
    /// The arguments under their own names, and the quote's terms.
    pub values: Map<String, Value>,
    /// The same, as the approval page shows them.
    pub lines: Vec<Line>,
    pub payment: Option<Payment>,
    pub mandate: Option<Box<MandateTerms>>,
    /// Covers the quote as the bank wrote it, so that a change behind the last four digits counts.
    quote_hash: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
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

impl Revision {
    /// Whether it is the one whose JWS has this hash, term for term.
    pub fn is(&self, hash: Digest) -> bool {
        let Terms { summary, values, lines, payment, mandate, .. } = &self.terms;
        [self.hash, Digest::of(&self.jws)] == [hash; 2]
            && Claims::recorded(&self.jws).is_some_and(|signed| {
                (&signed.summary, &signed.terms, &signed.shown, &signed.payment, &signed.mandate, signed.exp)
                    == (summary, values, lines, payment, mandate, self.expires_at.as_second())
            })
    }

    /// What a line said in the revision before, if that was something else.
    pub fn was(&self, line: &Line) -> Option<&str> {
        self.replaced.as_ref()?.iter().find(|old| old.label == line.label).map(|old| old.text.as_str())
    }
}

impl Terms {
    pub(crate) fn new(subject: &Subject<'_>, quoted: &Quoted, id: &OperationId) -> Result<Self, Refusal> {
        quoted
            .mandate
            .clone()
            .or_else(|| Self::put_together(subject, quoted, id))
            .ok_or_else(Refusal::bank_unavailable)
    }

    pub(crate) fn of_mandate(
        summary: String,
        values: Map<String, Value>,
        lines: Vec<Line>,
        terms: MandateTerms,
    ) -> Self {
        Self {
            summary,
            values,
            lines,
            payment: None,
            mandate: Some(Box::new(terms)),
            quote_hash: Digest::ZERO,
        }
    }

    fn put_together(subject: &Subject<'_>, quoted: &Quoted, id: &OperationId) -> Option<Self> {
        let (mut values, mut lines, mut words) =
            (Map::clone(&subject.arguments.values), Vec::new(), Values::default());
        for (name, argument) in &subject.action.input {
            let Some(value) = values.get(name.as_str()) else { continue };
            let mut text = scalar(value).map_or_else(|| value.to_string(), Into::into);
            if argument.keyword("format") == Some("date-time") {
                text = text::time(&text);
            }
            if argument.ownership == Some(Owned::Account) {
                text = format!("{} ({text})", subject.grant.accounts.get(text.as_str())?);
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
            lines.extend((!is_named_payee).then(|| Line { label, text, by_agent: argument.is_free_text() }));
        }
        let mut quoted_terms: Vec<_> = quoted.terms.iter().collect();
        quoted_terms.sort_by_key(|(name, _)| (name.as_str() != PAYEE_NAME, name.as_str() == FEE));
        for (name, term) in quoted_terms {
            values.insert(name.to_string(), term.shown.clone());
            words.set(format!("quote.{name}"), term.text.as_str());
            lines.push(Line { label: text::label(name.as_str()), text: term.text.clone(), by_agent: false });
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
            lines.extend((debit != amount).then(|| Line {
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

        let summary = subject.action.summary.as_ref()?.text(&words, |text| Some(text.to_owned()))?;
        let raw: Value = quoted.terms.values().map(|term| term.raw.clone()).collect();
        let quote_hash = Digest::of_parts(&[id.as_str().as_bytes(), raw.to_string().as_bytes()]);
        Some(Self { summary, values, lines, payment, mandate: None, quote_hash })
    }
}

/// A revision that lacks only the bank's signature.
#[derive(Debug)]
#[must_use]
pub struct Draft {
    operation: Operation,
    claims: Claims,
    /// The record of the call or look-up that led to it.
    cause: Entry,
    under: Option<Use>,
}

impl Draft {
    pub const TYPE: &str = "procura-revision+jwt";

    pub(crate) fn first(
        subject: &Subject<'_>,
        id: OperationId,
        terms: Terms,
        quoted: &Quoted,
        proving: Proving,
        call: Entry,
    ) -> Result<Self, Refusal> {
        let Subject { grant, arguments, .. } = subject;
        let operation = Operation {
            id,
            grant: grant.id.clone(),
            grant_version: grant.version,
            customer: grant.customer.clone(),
            agent: grant.agent.clone(),
            session: None,
            files: arguments.files.clone(),
            approval: Approval::None,
            action: subject.name.clone(),
            arguments: Map::clone(&arguments.values),
            fingerprint: arguments.fingerprint,
            idempotency_key: arguments.idempotency_key,
            revision: Revision {
                number: 0,
                terms: terms.clone(),
                replaced: None,
                expires_at: call.at,
                jws: String::new(),
                hash: Digest::ZERO,
            },
            state: State::Proposed,
            proving: Proving::default(),
            app_key: None,
            is_for_agent: false,
            under: None,
            layers: None,
            signed_receipt: None,
            sent: None,
            settled_by_staff: false,
            told: false,
            created_at: call.at,
            changed_at: call.at,
            due_at: None,
        };
        Self::next(subject, operation, terms, quoted, proving, call)
    }

    /// A new revision needs a new signature, so the operation waits for the customer again.
    pub(crate) fn next(
        subject: &Subject<'_>,
        mut operation: Operation,
        terms: Terms,
        quoted: &Quoted,
        proving: Proving,
        cause: Entry,
    ) -> Result<Self, Refusal> {
        let now = cause.at;
        let until = (now + OPEN_FOR).min(subject.grant.expires_at).min(
            quoted.expires_at.or(terms.mandate.as_ref().map(|terms| terms.until)).unwrap_or(Timestamp::MAX),
        );
        // A JWT counts whole seconds, and the page must not promise more than the bank signed.
        let expires_at = Timestamp::from_second(until.as_second()).ok().filter(|at| *at > now);
        let expires_at = expires_at.ok_or_else(Refusal::bank_unavailable)?;
        let number = operation.revision.number.saturating_add(1);
        let claims = Claims {
            iss: subject.rules.origin.clone(),
            iat: now.as_second(),
            exp: expires_at.as_second(),
            operation_id: operation.id.clone(),
            revision: number,
            grant: operation.grant.clone(),
            customer: operation.customer.clone(),
            agent: operation.agent.clone(),
            action: operation.action.clone(),
            scope: subject.action.scope().cloned(),
            needs: subject.action.approval(),
            account: terms.payment.as_ref().map(|payment| payment.account.clone()),
            merchant: terms.payment.as_ref().map(|payment| intent::payee(&subject.rules.origin, payment)),
            summary: terms.summary.clone(),
            terms: terms.values.clone(),
            shown: terms.lines.clone(),
            payment: terms.payment.clone(),
            mandate: terms.mandate.clone(),
        };
        let before = operation.revision.terms;
        let replaced = (before != terms)
            .then(|| before.lines.into_iter().filter(|line| !terms.lines.contains(line)).collect());
        operation.revision =
            Revision { number, terms, replaced, expires_at, jws: String::new(), hash: Digest::ZERO };
        (operation.under, operation.layers, operation.app_key, operation.is_for_agent) =
            (None, None, None, false);
        (operation.approval, operation.session) = (Approval::None, cause.session.clone());
        operation.proving = proving;
        let needs_approval = subject.action.approval() != Approval::None;
        operation.enter(if needs_approval { State::Proposed } else { State::Approved }, now);
        Ok(Self { operation, claims, cause, under: None })
    }

    /// A mandate approves it as soon as the bank has signed it.
    pub(crate) fn under(self, mandate: &Mandate) -> Self {
        Self { under: Some(Use::of(mandate, self.cause.at)), ..self }
    }

    pub(crate) fn for_the_agent(mut self) -> Self {
        self.operation.is_for_agent = true;
        self
    }

    /// What the bank signs, as a JWS of [`Self::TYPE`].
    pub fn claims(&self) -> &Claims {
        &self.claims
    }

    pub fn signed(self, jws: String) -> Step {
        let Self { mut operation, cause, under, .. } = self;
        let waits = under.is_none() && operation.waits_for_customer(cause.at);
        (operation.revision.hash, operation.revision.jws) = (Digest::of(&jws), jws.clone());
        let revision = cause.then(Event::Revision { operation: operation.id.clone(), jws, waits });
        let mandated = under.map(|under| cause.then(operation.take(under)));
        Step { operation, entries: [cause, revision].into_iter().chain(mandated).collect() }
    }
}
