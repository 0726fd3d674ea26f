//! Performing an operation at most once, through retries, races, time-outs and crashes.
//!
//! [`Operation::prepare`] clears the look-ups, [`Rechecked::start`] decides under the customer's lock
//! whether to send, and [`Operation::learn`] takes what the bank said.

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;

use super::{Draft, HANDOVER, Operation, Reason, Sent, State, Terms};
use crate::bank::{Attempt, Bank, BankRequest, Enquiry, Heard, News, Quoted, Subject, Work};
use crate::decide::check_scope;
use crate::grant::{Epoch, Grant};
use crate::limits::{DAY, Totals};
use crate::proof::Proving;
use crate::record::{Entry, Event, Step};
use crate::{Cleared, Code, GrantId, Refusal, Rules};

const MAX_ATTEMPTS: u32 = 8;
/// Look-ups that began no longer ago than this are as good as new ones, which take time too.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(1);

/// What a call's look-ups found, for an operation that the same call approves.
#[derive(Debug)]
pub struct Fresh {
    pub(crate) grant: GrantId,
    pub(crate) fingerprint: Digest,
    pub(crate) quoted: Quoted,
    pub(crate) asked_at: Timestamp,
}

#[derive(Debug)]
#[must_use]
pub enum Prepared<'r> {
    Recheck(Box<Cleared<Recheck<'r>>>),
    /// Its look-ups are fresh, and the bank has no fraud system to ask.
    Ready(Box<Rechecked<'r>>),
    /// Its grant no longer allows it. [`Operation::stop`] takes this.
    Barred(Refusal),
    /// There is nothing to send.
    Idle,
}

/// The look-ups before an attempt: the customer's status, ownership, the quote and the fraud system.
#[derive(Debug)]
pub struct Recheck<'r> {
    subject: Subject<'r>,
    operation: Operation,
    epoch: Epoch,
    /// With this, only the fraud system is left to ask.
    fresh: Option<Quoted>,
    now: Timestamp,
}

#[derive(Debug)]
pub struct Rechecked<'r> {
    recheck: Recheck<'r>,
    quoted: Result<Quoted, Refusal>,
}

#[derive(Debug)]
#[must_use]
pub enum Start<'r> {
    Send(Box<Launch<'r>>),
    /// The terms moved.
    Revise(Box<Draft>),
    Stop(Box<Step>),
    /// Somebody else has moved it on, or it must wait for the bank.
    Leave,
}

/// An attempt, with the step and the record that must be committed before it. The store turns it into a permit.
#[derive(Debug)]
#[must_use]
pub struct Launch<'r> {
    step: Step,
    entry: Entry,
    attempt: Attempt<'r>,
}

impl<'r> Launch<'r> {
    pub fn into_parts(self) -> (Step, Entry, Attempt<'r>) {
        (self.step, self.entry, self.attempt)
    }
}

impl Operation {
    /// `grant` is the operation's own, as it stood at `epoch`.
    pub fn prepare<'r>(
        &self,
        rules: &'r Rules,
        grant: &Grant,
        epoch: Epoch,
        fresh: Option<Fresh>,
        now: Timestamp,
    ) -> Prepared<'r> {
        if grant.id != self.grant || rules.register.read_only || !self.may_be_sent(now) {
            return Prepared::Idle;
        }
        let subject = match self.subject(rules, grant, now) {
            Ok(subject) => subject,
            Err(refusal) => return Prepared::Barred(refusal),
        };
        let fresh = fresh.filter(|fresh| {
            (&fresh.grant, fresh.fingerprint) == (&self.grant, self.fingerprint)
                && now < fresh.asked_at + FRESH_FOR
        });
        let recheck = Recheck { subject, operation: self.clone(), epoch, fresh: None, now };
        match fresh.map(|fresh| fresh.quoted) {
            Some(quoted) if rules.catalog.customer().screen.is_none() => {
                Prepared::Ready(Box::new(Rechecked { recheck, quoted: Ok(quoted) }))
            }
            fresh => {
                let entry = self.lookup_entry(rules, now).relying_on(Some(rules.seen(epoch)));
                Prepared::Recheck(Box::new(Cleared::new(entry, Recheck { fresh, ..recheck })))
            }
        }
    }

    fn may_be_sent(&self, now: Timestamp) -> bool {
        match (self.state(now), &self.sent) {
            (State::Approved, None) => true,
            (State::Unknown, Some(sent)) => {
                sent.attempts < MAX_ATTEMPTS && sent.resend_until.is_some_and(|end| now < end)
            }
            _ => false,
        }
    }

    /// The checks of its first call, against the grant and the catalog of today.
    fn subject<'r>(&self, rules: &'r Rules, grant: &Grant, now: Timestamp) -> Result<Subject<'r>, Refusal> {
        let gone = || Refusal::new(Code::UnknownAction, "The bank no longer offers this action.");
        grant.check_live(now)?;
        let (name, action) =
            rules.catalog.action(self.action.as_str()).filter(|(_, a)| a.writes()).ok_or_else(gone)?;
        check_scope(rules, grant, &grant.scopes, action.scope().ok_or_else(gone)?, now)?;
        let arguments = self.arguments(rules, name, action)?;
        if arguments.lacks_a_file(action) {
            return Err(Refusal::new(
                Code::OperationCancelled,
                "The upload was interrupted, and files are not kept.",
            ));
        }
        Subject::new(rules, (name, action), arguments, grant)
    }

    fn lookup_entry(&self, rules: &Rules, now: Timestamp) -> Entry {
        let event = Event::Lookup { action: Some(self.action.clone()), operation: Some(self.id.clone()) };
        self.entry(rules, event, now)
    }

    /// Fails an operation that was never sent. One that was stays unknown, and is not sent again.
    pub fn stop(mut self, rules: &Rules, refusal: &Refusal, now: Timestamp) -> Option<Step> {
        match (self.state(now).clone(), &mut self.sent) {
            (State::Approved, None) => {
                let reason = Reason { code: refusal.code(), description: refusal.description().to_owned() };
                Some(self.conclude(rules, State::Failed(reason), now))
            }
            (State::Unknown, Some(sent)) => {
                sent.resend_until = None;
                Some(self.step(rules, [], now))
            }
            _ => None,
        }
    }

    /// Takes an operation in hand for recovery, if it is due, and sets when to look again.
    pub fn take_over(mut self, rules: &Rules, now: Timestamp) -> Option<Step> {
        self.due_at.filter(|due_at| *due_at <= now)?;
        // The wait doubles, since it is as long as the operation has been in this state.
        let wait = now.duration_since(self.changed_at).clamp(SignedDuration::from_secs(1), DAY);
        match self.state(now) {
            State::Expired => return Some(self.conclude(rules, State::Expired, now)),
            // Whoever sent it has died or stalled, and nobody knows what the bank did.
            State::Performing => return Some(self.conclude(rules, State::Unknown, now)),
            // A mandate has run its time.
            State::Performed(_) => self.due_at = None,
            State::Approved => self.due_at = Some((now + wait).min(self.revision.expires_at)),
            // It stays due even when nothing more can be tried, so that it is never quietly forgotten.
            _ => self.due_at = Some(now + wait),
        }
        Some(self.step(rules, [], now))
    }

    /// A look-up of what became of it, where it was sent and the catalog has one. It needs no live
    /// grant: it sends nothing, and the customer is owed the answer.
    pub fn enquiry<'r>(&self, rules: &'r Rules, now: Timestamp) -> Option<Cleared<Enquiry<'r>>> {
        let reference = match &self.state {
            State::Unknown => None,
            State::Performed(receipt) => receipt.reference.clone(),
            _ => return None,
        };
        let (name, action) = rules.catalog.action(self.action.as_str())?;
        let find = action.outcome.as_ref()?.find.as_ref()?;
        if reference.is_none() && (find.key.is_none() || find.request.uses("operation.reference")) {
            return None;
        }
        let amounts = rules.catalog.amounts(action);
        let mut values = self.arguments(rules, name, action).ok()?.for_bank(amounts, None);
        values.set("customer.id", self.customer.as_str());
        values.set("agent.id", self.agent.id.as_str());
        values.set("grant.id", self.grant.as_str());
        values.set("operation.key", self.id.as_str());
        values.set("operation.reference", reference.clone());
        let enquiry = Enquiry { operation: self.id.clone(), action, amounts, reference, values };
        Some(Cleared::new(self.lookup_entry(rules, now), enquiry))
    }

    /// `None` where the news changes nothing.
    pub fn learn(mut self, rules: &Rules, news: News, now: Timestamp) -> Option<Step> {
        let attempts = self.sent.as_ref().filter(|_| news.operation == self.id)?.attempts;
        let state = match (&mut self.state, news.heard) {
            (State::Performing | State::Unknown, Heard::Accepted(receipt)) => State::Performed(receipt),
            (State::Performing | State::Unknown, Heard::Rejected(_)) => State::Failed(Reason {
                code: Code::BankRefused,
                description: "The bank rejected it.".to_owned(),
            }),
            // A refused second attempt proves nothing about the first.
            (State::Performing | State::Unknown, Heard::Refused(reason)) if attempts == 1 => {
                State::Failed(reason)
            }
            (State::Performing, Heard::Unclear) => State::Unknown,
            (State::Performed(known), Heard::Accepted(latest) | Heard::Rejected(latest))
                if latest.bank_status.is_some() && latest.bank_status != known.bank_status =>
            {
                known.bank_status = latest.bank_status;
                let event = Event::Outcome { operation: self.id.clone(), state: self.state.clone() };
                return Some(self.step(rules, [event], now));
            }
            _ => return None,
        };
        Some(self.conclude(rules, state, now))
    }
}

impl<'r> Work for Recheck<'r> {
    type Output = Rechecked<'r>;

    async fn run(mut self, bank: &impl Bank) -> Rechecked<'r> {
        let fresh = self.fresh.take();
        let quoted = async {
            if let Some(quoted) = fresh {
                return self.subject.screen(bank, &self.operation).await.map(|()| quoted);
            }
            let facts = self.subject.establish(bank, None, self.now).await?;
            self.subject.screen(bank, &self.operation).await?;
            // A second attempt has the same bytes whatever the quote says now.
            if self.operation.sent.is_some() {
                Ok(Quoted::default())
            } else {
                self.subject.quote(bank, &facts).await
            }
        };
        Rechecked { quoted: quoted.await, recheck: self }
    }
}

impl<'r> Rechecked<'r> {
    /// `operation` and `totals` are as read under the customer's lock.
    pub fn start(self, operation: Operation, totals: Totals, now: Timestamp) -> Start<'r> {
        let checked = &self.recheck.operation;
        let is_as_checked = operation.revision == checked.revision && operation.sent == checked.sent;
        if !is_as_checked || !operation.may_be_sent(now) {
            return Start::Leave;
        }
        match self.decide(operation.clone(), totals, now) {
            Ok(start) => start,
            Err(refusal) if refusal.code() == Code::BankUnavailable => Start::Leave,
            Err(refusal) => operation
                .stop(self.recheck.subject.rules, &refusal, now)
                .map_or(Start::Leave, |step| Start::Stop(Box::new(step))),
        }
    }

    fn decide(&self, mut operation: Operation, totals: Totals, now: Timestamp) -> Result<Start<'r>, Refusal> {
        let Recheck { subject, epoch, .. } = &self.recheck;
        let Subject { rules, action, grant, .. } = subject;
        grant.check_live(now)?;
        let quoted = self.quoted.as_ref().map_err(Clone::clone)?;
        operation.grant_version = grant.version;

        let (mut sent, request) = match operation.sent.take() {
            Some(sent) => {
                let request = sent.request.clone().ok_or_else(Refusal::bank_unavailable)?;
                (sent, request)
            }
            None => {
                let terms = Terms::new(subject, quoted, &operation.id)?;
                if let Some(payment) = &terms.payment {
                    rules.check_limits(grant, totals, payment.debit, now)?;
                }
                // The day's total may since have passed a threshold. A proof counts if it was fresh at the approval.
                let proving = Proving::new(action, &terms, totals, operation.proving.proof.clone());
                let is_unproven = proving.due(rules, operation.changed_at).is_some();
                // The catalog may since have come to ask for more than this approval.
                let has_lapsed = operation
                    .under
                    .as_ref()
                    .is_some_and(|under| under.until <= now || !action.takes_mandates());
                if terms != operation.revision.terms
                    || operation.approval < action.approval()
                    || is_unproven
                    || has_lapsed
                {
                    let cause = operation.lookup_entry(rules, now).relying_on(Some(rules.seen(*epoch)));
                    return Ok(Start::Revise(Box::new(Draft::next(
                        subject, operation, terms, quoted, proving, cause,
                    )?)));
                }
                operation.enter(State::Performing, now);
                first_sending(subject, &operation, quoted, now)?
            }
        };
        (sent.attempts, sent.last_at) = (sent.attempts.saturating_add(1), now);
        let bytes = [&request.method, &request.target, request.body.as_deref().unwrap_or_default()]
            .map(str::as_bytes);
        let event = Event::Attempt {
            operation: operation.id.clone(),
            number: sent.attempts,
            request: Digest::of_parts(&bytes),
            proof: operation.proving.proof.as_ref().map(|proof| proof.id),
        };
        let identified =
            operation.proving.proof.clone().filter(|proof| sent.attempts == 1 && proof.identifies(rules));
        let identified =
            identified.map(|proof| Event::Identification { operation: operation.id.clone(), proof });
        operation.sent = Some(sent);
        operation.due_at = Some(now + rules.bank_timeout + HANDOVER);

        let attempt = Attempt {
            operation: operation.id.clone(),
            action,
            amounts: rules.catalog.amounts(action),
            request,
        };
        let entry = operation.entry(rules, event, now).relying_on(Some(rules.seen(*epoch)));
        Ok(Start::Send(Box::new(Launch { step: operation.step(rules, identified, now), entry, attempt })))
    }
}

fn first_sending(
    subject: &Subject<'_>,
    operation: &Operation,
    quoted: &Quoted,
    now: Timestamp,
) -> Result<(Sent, BankRequest), Refusal> {
    let id = operation.id.as_str();
    let mut values = subject.values().with("operation.id", id).with("operation.key", id);
    for (name, term) in &quoted.terms {
        values.set(format!("quote.{name}"), term.raw.clone());
    }
    let unfit = || Refusal::new(Code::InvalidArguments, "These arguments do not fit the bank's request.");
    let remembered = subject.action.outcome.as_ref().and_then(|outcome| outcome.remembers_key.as_ref());
    let request = subject.action.request.fill(&values).ok_or_else(unfit)?;
    let kept = subject.arguments.files.is_empty().then(|| request.clone());
    let remembered = remembered.filter(|_| kept.is_some());
    let mandate_ends = operation.under.as_ref().map_or(Timestamp::MAX, |under| under.until);
    let sent = Sent {
        request: kept,
        first_at: now,
        last_at: now,
        attempts: 0,
        // A later attempt must arrive, not merely leave, while the bank still remembers the key.
        resend_until: remembered
            .map(|period| (now + period.0 - subject.rules.bank_timeout - HANDOVER).min(mandate_ends)),
    };
    Ok((sent, request))
}
