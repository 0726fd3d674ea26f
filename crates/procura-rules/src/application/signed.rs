//! An application that has been signed: sending it at most once, and learning what became of it.

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use procura_formats::webauthn::Assertion;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApplicantStep, ApplicationDraft, ApplicationError, SignedApplication};
use crate::bank::{BankOutcome, BankUpdate, FindRequests, ReplyFormat, StatusLookup, Tracking, WriteAttempt};
use crate::catalog::{BankRequest, Field, SlotValues};
use crate::initiator::Initiator;
use crate::limits::DAY;
use crate::outcome::{BankReceipt, FailureReason, OperationState, SettlementState};
use crate::proof::Proof;
use crate::record::{Actors, Event, RecordEntry};
use crate::session::PapSession;
use crate::staff::SettledOutcome;
use crate::{Cleared, Code, CustomerId, Name, OperationId, Refusal, Rules};

/// How many applications of one action a person may send in 24 hours, unless its `daily_limit` says otherwise.
const DEFAULT_DAILY_LIMIT: u32 = 3;
const MAX_ATTEMPTS: u32 = 8;
/// How long beyond the bank's timeout a node has an application to itself.
const LEASE_MARGIN: SignedDuration = SignedDuration::from_secs(30);
const FIRST_PAUSE_SECS: i64 = 5;
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(6);
/// How long the bank is asked about one that it has not decided. A mortgage can take two months.
const FOLLOWED_FOR: SignedDuration = SignedDuration::from_hours(90 * 24);

/// A signed application, and how far it has got at the bank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Application {
    /// The application's id.
    pub id: OperationId,
    /// The name of its action.
    pub action: Name,
    /// What was applied for, in the sentence that was signed.
    pub summary: String,
    /// The PAP session in which the agent asked, if it had one.
    pub session: Option<PapSession>,
    /// When it was signed.
    pub signed_at: Timestamp,
    /// How far it has got.
    pub state: OperationState,
    /// The applicant's id as a customer, once the bank has given one.
    pub customer: Option<CustomerId>,
    /// The bank's own reference for it, once it has given one. It stays if the bank turns it down.
    pub reference: Option<String>,
    /// Whether its outcome is what staff entered.
    pub is_settled_by_staff: bool,
    /// When the gateway next sends it, or asks about it.
    pub due_at: Option<Timestamp>,
    /// A keyed hash of the applicant's name and date of birth, by which their other applications are found.
    pub person: Digest,
    /// The identity proof that it rests on.
    pub proof: Proof,
    /// The action's title, which is all that the agent is told of the terms.
    pub(super) title: String,
    /// The hash of the cookie of the browser in which it was signed.
    browser: Digest,
    fingerprint: Digest,
    /// The salted hash of its request.
    request: Digest,
    format: ReplyFormat,
    customer_field: Option<Field>,
    /// Until when the bank remembers its idempotency key.
    key_remembered_until: Option<Timestamp>,
    attempts: u32,
    /// How many of those may have reached the bank.
    arrivals: u32,
    /// Until when the latest attempt may still be answered.
    sending_until: Option<Timestamp>,
    /// How often it has come due, which sets the next pause.
    rounds: u32,
}

/// What is to be committed when an applicant signs.
#[derive(Debug)]
#[must_use]
pub struct Submission<'r> {
    /// The application.
    pub application: Application,
    /// The records of the proof and of the signature, which begin its chain.
    pub entries: [RecordEntry; 2],
    /// The request, to keep under seal for a further attempt.
    pub request: BankRequest,
    /// The first attempt.
    pub attempt: Cleared<WriteAttempt<'r>>,
}

/// Which of a person's applications count against their next: those of the last 24 hours, and older ones that are undecided.
#[derive(Clone, Copy, Debug)]
pub struct EarlierApplication {
    /// The keyed hash of the person.
    pub person: Digest,
    /// The earliest time of signing that counts.
    pub since: Timestamp,
}

impl ApplicationDraft {
    /// Which applications [`Self::sign`] must be given. `None` until a browser has shown a credential.
    pub fn earlier(&self, rules: &Rules, now: Timestamp) -> Option<EarlierApplication> {
        let person = self.visit.as_ref()?.proof.identification.person.folded();
        // The seal key's first version is used, so that the hash stays the same through a rotation.
        let person = Digest::of(rules.seal.derive(Timestamp::MIN, &["applicant", &person]));
        Some(EarlierApplication { person, since: now - FOLLOWED_FOR })
    }

    /// Verifies the applicant's signature over the terms, and clears the first attempt.
    pub fn sign<'r>(
        &self,
        rules: &'r Rules,
        browser: &Digest,
        assertion: &Assertion,
        earlier: &[Application],
        now: Timestamp,
    ) -> Result<Submission<'r>, ApplicationError> {
        let (action, form) = self.action(rules)?;
        let ApplicantStep::Sign { offer, passkey: Some(passkey) } = self.step(rules, Some(browser), now)?
        else {
            return Err(ApplicationError::WrongStep);
        };
        rules.relying_party.verify_assertion(assertion, passkey, &offer.challenge())?;
        let proof = &self.visit_of(rules, Some(browser), now)?.proof;
        let person = self.earlier(rules, now).ok_or(ApplicationError::WrongStep)?.person;

        rules.check_writable()?;
        if self.session.as_ref().is_some_and(|it| rules.blocks(&it.client, it.client.host().as_deref())) {
            return Err(Refusal::new(Code::AgentNotAllowed, "The bank has blocked this agent.").into());
        }
        // A link that is signed twice, or an agent that repeats or rewords its call, must not open two accounts.
        let earlier = earlier.iter().filter(|other| other.action == self.action);
        let recent = earlier.clone().filter(|other| other.signed_at > now - DAY);
        let is_same =
            |other: &Application| other.fingerprint == self.fingerprint && other.receipt().is_some();
        if earlier.clone().any(|other| !other.is_final()) || recent.clone().any(is_same) {
            return Err(ApplicationError::Duplicate);
        }
        // Failed ones count too, or a stolen credential could be tried with one tax number after another.
        let limit = action.daily_limit.map_or(DEFAULT_DAILY_LIMIT, Into::into);
        if recent.count() >= limit as usize {
            return Err(ApplicationError::TooMany);
        }

        let remembers_key = action.outcome.as_ref().and_then(|outcome| outcome.remembers_key.as_ref());
        let mut application = Application {
            id: self.id.clone(),
            action: self.action.clone(),
            summary: offer.claims.summary.clone(),
            session: self.session.clone(),
            signed_at: now,
            state: OperationState::Approved,
            customer: None,
            reference: None,
            is_settled_by_staff: false,
            due_at: None,
            person,
            proof: proof.proof.clone(),
            title: action.title.clone(),
            browser: *browser,
            fingerprint: self.fingerprint,
            request: offer.claims.request,
            format: ReplyFormat::of(action, rules.catalog.amounts(action)),
            customer_field: form.customer.as_deref().cloned(),
            key_remembered_until: remembers_key.map(|period| now + period.0.min(DAY) - rules.bank_timeout),
            attempts: 0,
            arrivals: 0,
            sending_until: None,
            rounds: 0,
        };
        let signed = SignedApplication {
            jws: offer.jws.clone(),
            passkey: passkey.clone(),
            assertion: assertion.clone(),
            details: offer.details.seal(&self.id, &rules.seal),
        };
        let events = [
            Event::Proof {
                proof: proof.proof.clone(),
                presentation: proof.presentation.clone(),
                asked: proof.asked.clone(),
            },
            Event::Applied { operation: self.id.clone(), signed: Box::new(signed) },
        ];
        Ok(Submission {
            entries: events.map(|event| application.entry(event, now)),
            attempt: application.attempt(rules, offer.request.clone(), now),
            request: offer.request.clone(),
            application,
        })
    }
}

impl Application {
    fn entry(&self, event: Event, now: Timestamp) -> RecordEntry {
        RecordEntry::new(Actors::Applicant(self.id.clone()), event, now).in_session(self.session.clone())
    }

    /// Until when its request is kept. After that it is never sent.
    pub fn request_kept_until(&self) -> Timestamp {
        self.signed_at + DAY
    }

    /// What the bank said when it accepted the application, if it did.
    pub fn receipt(&self) -> Option<&BankReceipt> {
        if let OperationState::Performed(receipt) = &self.state { Some(receipt) } else { None }
    }

    /// Whether the bank is known to have it or to have refused it, so that its request is no longer needed.
    pub fn is_answered(&self) -> bool {
        matches!(self.state, OperationState::Performed(_) | OperationState::Failed(_))
    }

    /// Whether the bank has said its last word.
    pub fn is_final(&self) -> bool {
        self.is_answered() && self.receipt().is_none_or(|it| it.settlement == Some(SettlementState::Settled))
    }

    /// Whether it was signed in the browser whose cookie has this hash. Only that browser is shown the bank's reply.
    pub fn was_signed_in(&self, browser: &Digest) -> bool {
        *browser == self.browser
    }

    fn attempt<'r>(
        &mut self,
        rules: &'r Rules,
        request: BankRequest,
        now: Timestamp,
    ) -> Cleared<WriteAttempt<'r>> {
        self.attempts += 1;
        self.arrivals += 1;
        if self.state == OperationState::Approved {
            self.state = OperationState::Performing;
        }
        self.due_at = Some(now + rules.bank_timeout + LEASE_MARGIN);
        self.sending_until = self.due_at;
        let template = rules.catalog.action(self.action.as_str()).map(|(_, action)| &action.request);
        let event = Event::Attempt {
            operation: self.id.clone(),
            number: self.attempts,
            request: self.request,
            proof: Some(self.proof.id),
            sign_in: None,
        };
        let work = WriteAttempt {
            operation: self.id.clone(),
            action: self.action.clone(),
            format: self.format.clone(),
            request: template.iter().fold(request, |request, it| it.restamp(request, &rules.stamp(now))),
            viewer: None,
        };
        Cleared::new(self.entry(event, now), work)
    }

    /// Takes an application that has come due for this node, and returns the record of any change. `None` if it is not
    /// due, as when another node has taken it.
    pub fn take_over(
        &mut self,
        rules: &Rules,
        has_request: bool,
        now: Timestamp,
    ) -> Option<Option<RecordEntry>> {
        self.due_at.filter(|due| *due <= now)?;
        self.rounds += 1;
        self.due_at = Some(now + rules.bank_timeout + LEASE_MARGIN);
        Some(match self.state {
            // The node that was sending it has died.
            OperationState::Performing => self.change_to(OperationState::Unknown, now),
            // A restore drops the request, and may have forgotten an attempt.
            OperationState::Approved if !has_request => self.change_to(OperationState::Unknown, now),
            _ => None,
        })
    }

    /// A look-up of what became of it, where it may have reached the bank and today's catalog has a way to find it.
    pub fn status_lookup(&self, rules: &Rules, now: Timestamp) -> Option<Cleared<StatusLookup>> {
        if self.state == OperationState::Approved || self.is_final() {
            return None;
        }
        let reference = self.reference.clone();
        let values = SlotValues::default();
        let today =
            FindRequests::of(rules, &self.action, &self.id, reference.as_deref(), values, self.signed_at)?;
        let (_, action) = rules.catalog.action(self.action.as_str())?;
        let format = ReplyFormat::of(action, rules.catalog.amounts(action));
        let lookup = StatusLookup {
            operation: self.id.clone(),
            action: self.action.clone(),
            reference,
            keys: vec![self.id.to_string()],
            was_resent: self.arrivals > 1,
            expects_no_row: false,
            is_shown_to_agent: false,
            trackings: vec![Tracking { format, find: Some(today.kept.clone()) }],
            today: Some(today),
        };
        let event = Event::Lookup { action: Some(self.action.clone()), operation: Some(self.id.clone()) };
        Some(Cleared::new(self.entry(event, now), lookup))
    }

    /// A further attempt, if one is safe: nothing has reached the bank, or the bank still remembers the key. Otherwise it
    /// only sets when the application is next due.
    pub fn send_again<'r>(
        &mut self,
        rules: &'r Rules,
        request: Option<BankRequest>,
        now: Timestamp,
    ) -> Option<Cleared<WriteAttempt<'r>>> {
        let is_safe = match self.state {
            OperationState::Approved => true,
            OperationState::Unknown => self.key_remembered_until.is_some_and(|until| now < until),
            _ => false,
        };
        let may_send = is_safe && self.attempts < MAX_ATTEMPTS && !rules.registry.read_only;
        self.schedule(now);
        request.filter(|_| may_send).map(|request| self.attempt(rules, request, now))
    }

    /// Takes in the bank's reply to an attempt, and returns the record of any change.
    pub fn take_reply(&mut self, update: BankUpdate, now: Timestamp) -> Option<RecordEntry> {
        self.sending_until = None;
        // What the bank has done counts for more than what staff could find.
        let overrules_staff =
            matches!((&self.state, &update.outcome), (OperationState::Failed(_), BankOutcome::Accepted(_)));
        self.is_settled_by_staff &= !overrules_staff;
        let state = match update.outcome {
            _ if self.is_answered() && !overrules_staff => return None,
            BankOutcome::Refused(why) if why.code == Code::BankUnavailable => {
                self.arrivals = self.arrivals.saturating_sub(1);
                match self.state {
                    OperationState::Performing if self.attempts < MAX_ATTEMPTS => OperationState::Approved,
                    OperationState::Performing => OperationState::Failed(why),
                    _ => OperationState::Unknown,
                }
            }
            outcome => self.state_after(outcome).unwrap_or(OperationState::Unknown),
        };
        let entry = self.change_to(state, now);
        self.schedule(now);
        entry
    }

    /// Takes in what a look-up found, and returns the record of any change.
    pub fn take_finding(&mut self, update: BankUpdate, now: Timestamp) -> Option<RecordEntry> {
        let state = self.state_after(update.outcome).filter(|_| !self.is_final())?;
        self.change_to(state, now)
    }

    fn state_after(&mut self, outcome: BankOutcome) -> Option<OperationState> {
        // A bank may turn a second attempt down because it has carried out the first.
        let can_fail = self.arrivals <= 1 || self.receipt().is_some();
        match &outcome {
            BankOutcome::Accepted(found) => {
                self.reference = found.reference.clone().or(self.reference.take())
            }
            BankOutcome::Rejected(found) if can_fail => {
                self.reference = self.reference.take().or(found.reference.clone())
            }
            _ => {}
        }
        match outcome {
            BankOutcome::Accepted(found) if found.is_returned() => Some(turned_down()),
            BankOutcome::Accepted(found) => Some(OperationState::Performed(match self.receipt() {
                // A look-up's row may have less than the reply had.
                Some(known) => {
                    let mut result = known.result.clone();
                    result.extend(found.result.into_iter().filter(|(_, value)| !value.is_null()));
                    BankReceipt { result, first_status: known.first_status.clone(), ..found }
                }
                None => found,
            })),
            BankOutcome::Rejected(_) if can_fail => Some(turned_down()),
            BankOutcome::Refused(why) if can_fail && self.receipt().is_none() => {
                Some(OperationState::Failed(why))
            }
            _ => None,
        }
    }

    /// Enters the outcome that staff have found, or that the bank's own systems report, and returns its records.
    pub fn settle(
        &mut self,
        by: &Initiator,
        outcome: SettledOutcome,
        customer: Option<CustomerId>,
        now: Timestamp,
    ) -> Result<Vec<RecordEntry>, &'static str> {
        let is_being_sent = self.sending_until.is_some_and(|until| now < until);
        if is_being_sent || matches!(self.state, OperationState::Approved | OperationState::Performing) {
            return Err("That application is on its way to the bank's API. Look again in a minute.");
        }
        let settled = Some(SettlementState::Settled);
        let state = match outcome {
            SettledOutcome::Performed => OperationState::Performed(BankReceipt {
                settlement: settled,
                ..self.receipt().cloned().unwrap_or_default()
            }),
            SettledOutcome::Failed => turned_down(),
        };
        self.is_settled_by_staff = true;
        self.due_at = None;
        let settlement = self.entry(Event::Settled { operation: self.id.clone(), by: by.clone() }, now);
        let entries = self.change_to(state, now).map(|outcome| vec![settlement, outcome]).unwrap_or_default();
        self.customer = customer.or(self.customer.take());
        Ok(entries)
    }

    fn change_to(&mut self, state: OperationState, now: Timestamp) -> Option<RecordEntry> {
        if state == self.state {
            return None;
        }
        self.state = state.clone();
        let result = self.receipt().map(|receipt| Value::from(receipt.result.clone()));
        let customer =
            self.customer_field.as_ref().zip(result.as_ref()).and_then(|(field, result)| field.text(result));
        self.customer = customer.and_then(|id| CustomerId::parse(&id)).or(self.customer.take());
        // An attempt that reached nobody is no outcome.
        (state != OperationState::Approved)
            .then(|| self.entry(Event::Outcome { operation: self.id.clone(), state }, now))
    }

    /// Each pause is twice the one before.
    fn schedule(&mut self, now: Timestamp) {
        let pause = SignedDuration::from_secs(FIRST_PAUSE_SECS << self.rounds.min(20)).min(LONGEST_PAUSE);
        self.due_at = (!self.is_final() && now < self.signed_at + FOLLOWED_FOR).then(|| now + pause);
    }
}

fn turned_down() -> OperationState {
    OperationState::Failed(FailureReason::new(Code::BankRefused, "The bank did not accept it."))
}
