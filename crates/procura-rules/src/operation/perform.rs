//! Performing an operation at most once, through retries, races, time-outs and crashes.
//!
//! [`Operation::prepare`] clears the look-ups, and [`PreflightResults::start`] decides under the customer's lock
//! whether to send. [`Operation::apply_bank_update`] takes it from there.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;

use super::terms::request_for;
use super::{Operation, OperationStep, RevisionDraft, Submission, in_flight_for};
use crate::bank::{
    BankApi, BankQuote, BankWork, GrantedCall, ReplyFormat, ResultViewer, VerifiedOwnership, WriteAttempt,
};
use crate::catalog::{Action, BankRequest, ReplySubject, RequiredApproval};
use crate::customer::CustomerProfile;
use crate::grant::{Epoch, Grant};
use crate::limits::SpendingTotals;
use crate::outcome::{FailureReason, OperationState};
use crate::proof::ProofStatus;
use crate::record::{Event, RecordEntry};
use crate::terms::{RepeatCheck, Terms};
use crate::{Cleared, Code, Refusal, Rules};

const MAX_ATTEMPTS: u32 = 8;
/// With no approval to wait for, nothing else would stop a quote that differs each time.
const MAX_UNAPPROVED_REVISIONS: u32 = 4;
/// Look-ups that began no longer ago than this are as good as new ones, which take time too.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(1);

/// What a call's look-ups found. If that same call approves an operation, the bank need not be asked again.
#[derive(Clone, Debug)]
pub struct FreshLookups {
    /// The part of the grant that the caller's sign-in has, as it stood at `epoch`.
    pub(crate) grant: Arc<Grant>,
    pub(crate) epoch: Epoch,
    pub(crate) fingerprint: Digest,
    pub(crate) customer: Arc<CustomerProfile>,
    pub(crate) quoted: BankQuote,
    /// What the transaction that decided the call had read. It is good for that transaction alone.
    pub(crate) recent: RecentPayments,
}

/// The customer's other operations, as far as they bear on sending one. It is read under the customer's lock.
#[derive(Clone, Debug, Default)]
pub struct RecentPayments {
    /// What the customer has spent, through this agent and through all of them.
    pub totals: SpendingTotals,
    /// What the store holds under the operation's [`Operation::repeat_keys`].
    pub similar: Vec<Operation>,
}

/// What must happen before an operation can be sent.
#[derive(Debug)]
#[must_use]
pub enum AttemptPlan<'r> {
    /// The bank must be asked whether the customer, the accounts and the quote are still as they were.
    Recheck(Box<Cleared<PreflightLookups<'r>>>),
    /// The call's own look-ups are fresh, and the bank has no fraud system to ask.
    Ready(Box<PreflightResults<'r>>),
    /// The grant or the catalog no longer allows the operation. [`Operation::stop`] takes this refusal.
    NoLongerAllowed(Refusal),
    /// There is nothing to send.
    Idle,
}

/// The look-ups before an attempt: the customer's status, ownership, the quote and the fraud system.
#[derive(Clone, Debug)]
pub struct PreflightLookups<'r> {
    granted: GrantedCall<'r>,
    operation: Operation,
    epoch: Epoch,
    /// With this, only the fraud system is left to ask.
    fresh: Option<PreflightFindings>,
    now: Timestamp,
}

/// What the look-ups before an attempt found.
#[derive(Clone, Debug)]
struct PreflightFindings {
    customer: Arc<CustomerProfile>,
    quoted: BankQuote,
}

/// What the look-ups before an attempt found. Only this can start an attempt, so they cannot be skipped.
#[derive(Clone, Debug)]
pub struct PreflightResults<'r> {
    recheck: PreflightLookups<'r>,
    found: Result<PreflightFindings, Refusal>,
}

/// What to do with an operation, once its look-ups are done and its customer's lock is held.
#[derive(Debug)]
#[must_use]
pub enum AttemptDecision<'r> {
    /// Commit the attempt, and then send it.
    Send(Box<Launch<'r>>),
    /// The terms have changed, or the approval no longer suffices, so the bank offers a new revision.
    Revise(Box<RevisionDraft>),
    /// Commit this step, which fails the operation or rules out another attempt.
    Stop(Box<OperationStep>),
    /// Do nothing: another node has changed the operation, or the bank did not answer the look-ups.
    Leave,
}

/// An attempt, with the step and the record that must be committed before it. The store turns it into a permit.
#[derive(Debug)]
#[must_use]
pub struct Launch<'r> {
    step: OperationStep,
    /// The attempt's record. It and `attempt` are not held as a [`Cleared`], which would get a permit without the step.
    entry: RecordEntry,
    attempt: WriteAttempt<'r>,
}

/// A [`Launch`] taken apart, for the store to commit.
#[derive(Debug)]
pub struct LaunchParts<'r> {
    /// The change to the operation, whose last record is that of the attempt.
    pub step: OperationStep,
    /// The attempt's record.
    pub entry: RecordEntry,
    /// The request to send once the step is committed.
    pub attempt: WriteAttempt<'r>,
}

impl<'r> Launch<'r> {
    /// Takes it apart, for the store to commit the step before it releases the attempt.
    pub fn into_parts(mut self) -> LaunchParts<'r> {
        self.step.entries.push(self.entry.clone());
        LaunchParts { step: self.step, entry: self.entry, attempt: self.attempt }
    }
}

impl OperationStep {
    /// Joins a step that approves an operation to its first attempt, so that one commit serves both. It makes every check
    /// that an attempt on its own would. `None` if the bank must be asked first, or if those checks lead anywhere else.
    ///
    /// The result must be committed in the transaction whose history `fresh` was made from.
    pub fn launch_at_once<'r>(
        &self,
        rules: &'r Rules,
        fresh: &FreshLookups,
        now: Timestamp,
    ) -> Option<Launch<'r>> {
        let plan = self.operation.prepare(rules, &fresh.grant, fresh.epoch, Some(fresh.clone()), now);
        let AttemptPlan::Ready(checked) = plan else { return None };
        let AttemptDecision::Send(mut launch) = checked.start(self.operation.clone(), &fresh.recent, now)
        else {
            return None;
        };
        launch.step.entries.splice(..0, self.entries.iter().cloned());
        Some(*launch)
    }
}

impl Operation {
    /// Plans an attempt to send the operation. `grant` is the part of the operation's grant that its sign-in has, as it
    /// stood at `epoch`.
    pub fn prepare<'r>(
        &self,
        rules: &'r Rules,
        grant: &Grant,
        epoch: Epoch,
        fresh: Option<FreshLookups>,
        now: Timestamp,
    ) -> AttemptPlan<'r> {
        if grant.id != self.grant || rules.registry.read_only || !self.may_be_sent(now) {
            return AttemptPlan::Idle;
        }
        let granted = match self.granted(rules, grant, now) {
            Ok(granted) => granted,
            Err(refusal) => return AttemptPlan::NoLongerAllowed(refusal),
        };
        let fresh = fresh.filter(|fresh| {
            fresh.grant.id == self.grant
                && fresh.fingerprint == self.fingerprint
                && now < fresh.customer.read_at() + FRESH_FOR
        });
        let recheck = PreflightLookups { granted, operation: self.clone(), epoch, fresh: None, now };
        match fresh.map(|FreshLookups { customer, quoted, .. }| PreflightFindings { customer, quoted }) {
            Some(found) if rules.catalog.customer().screen.is_none() => {
                AttemptPlan::Ready(Box::new(PreflightResults { recheck, found: Ok(found) }))
            }
            fresh => {
                let entry = self.lookup_entry(rules, now).relying_on(Some(rules.seen(epoch)));
                AttemptPlan::Recheck(Box::new(Cleared::new(entry, PreflightLookups { fresh, ..recheck })))
            }
        }
    }

    fn may_be_sent(&self, now: Timestamp) -> bool {
        match (self.state(now), &self.sent) {
            (OperationState::Approved, None) => true,
            (OperationState::Unknown, Some(sent)) => {
                sent.attempts < MAX_ATTEMPTS && sent.resend_until.is_some_and(|end| now < end)
            }
            _ => false,
        }
    }

    /// The checks of its first call, against the grant and the catalog of today.
    pub(super) fn granted<'r>(
        &self,
        rules: &'r Rules,
        grant: &Grant,
        now: Timestamp,
    ) -> Result<GrantedCall<'r>, Refusal> {
        let gone = || Refusal::new(Code::UnknownAction, "The bank no longer offers this action.");
        grant.check_live(now)?;
        let (name, action) =
            rules.catalog.action(self.action.as_str()).filter(|(_, a)| a.writes()).ok_or_else(gone)?;
        rules.check_scope(grant, &grant.scopes, action.scope().ok_or_else(gone)?, now)?;
        let arguments = self.arguments(rules, name, action)?;
        if arguments.lacks_a_file(action) {
            return Err(Refusal::new(
                Code::OperationCancelled,
                "The upload was interrupted, and files are not kept.",
            ));
        }
        GrantedCall::new(rules, name, action, arguments, grant.clone().into())
    }

    /// Fails an operation that was never sent. One that was stays unknown, and is not sent again.
    pub fn stop(mut self, rules: &Rules, refusal: &Refusal, now: Timestamp) -> Option<OperationStep> {
        match (self.state(now).clone(), &mut self.sent) {
            (OperationState::Approved, None) => {
                Some(self.conclude(rules, OperationState::Failed(FailureReason::of(refusal)), now))
            }
            (OperationState::Unknown, Some(sent)) => {
                sent.resend_until = None;
                Some(self.step(rules, [], now))
            }
            _ => None,
        }
    }
}

impl<'r> BankWork for PreflightLookups<'r> {
    type Output = PreflightResults<'r>;

    async fn run(mut self, bank: &impl BankApi) -> PreflightResults<'r> {
        let fresh = self.fresh.take();
        let found = async {
            if let Some(found) = fresh {
                return self
                    .granted
                    .screen(bank, &self.operation.id, &self.operation.revision.terms)
                    .await
                    .map(|()| found);
            }
            let verified = self.granted.verify_ownership(bank, None, self.now).await?;
            self.granted.screen(bank, &self.operation.id, &self.operation.revision.terms).await?;
            let quoted = self.granted.quote(bank, &verified).await?;
            Ok(PreflightFindings { customer: verified.customer, quoted })
        };
        PreflightResults { found: found.await, recheck: self }
    }
}

impl<'r> PreflightResults<'r> {
    /// Decides whether to send. `operation` and `recent` must have been read under the customer's lock, and the
    /// decision must be committed under it.
    pub fn start(self, operation: Operation, recent: &RecentPayments, now: Timestamp) -> AttemptDecision<'r> {
        let checked = &self.recheck.operation;
        let is_as_checked = operation.revision == checked.revision && operation.sent == checked.sent;
        if !is_as_checked || !operation.may_be_sent(now) {
            return AttemptDecision::Leave;
        }
        match self.decide(operation.clone(), recent, now) {
            Ok(start) => start,
            Err(refusal) => {
                let rules = self.recheck.granted.rules;
                let step = match refusal.code() {
                    Code::BankUnavailable => None,
                    Code::CustomerSignInRequired => operation.await_sign_in(rules, now),
                    _ => operation.stop(rules, &refusal, now),
                };
                step.map_or(AttemptDecision::Leave, |step| AttemptDecision::Stop(Box::new(step)))
            }
        }
    }

    fn decide(
        &self,
        mut operation: Operation,
        recent: &RecentPayments,
        now: Timestamp,
    ) -> Result<AttemptDecision<'r>, Refusal> {
        let PreflightLookups { granted, epoch, .. } = &self.recheck;
        let GrantedCall { rules, action, grant, .. } = granted;
        grant.check_live(now)?;
        let PreflightFindings { customer, quoted } = self.found.as_ref().map_err(Clone::clone)?;
        operation.grant_version = grant.version;
        let terms = Terms::new(granted, quoted, &operation.id)?;
        let is_as_signed = terms.offers_same_as(&operation.revision.terms);
        if let Some(sent) = operation.sent.take() {
            // The same bytes may name a payee whose account has changed, or a fee that has. And only today's catalog
            // says whether the bank still takes the same key as the same request.
            let is_remembered = remembered_until(rules, action, sent.first_at).is_some_and(|end| now < end);
            let request = sent.request.clone().filter(|_| is_as_signed && is_remembered);
            let request =
                request.ok_or_else(|| Refusal::new(Code::OperationCancelled, "Its terms have changed."))?;
            // It is in the totals already. But the customer may since have lowered a limit below the payment itself.
            if let Some(payment) = &terms.payment {
                rules.limits.check(grant.limits, None, SpendingTotals::default(), payment.demand())?;
            }
            let request = action.request.restamp(request, &rules.stamp(now));
            return Ok(self.launch(operation, sent, request, customer, now));
        }

        let totals = recent.totals;
        if let Some(payment) = &terms.payment {
            payment.check_start(&rules.time_zone, now)?;
            rules.check_limits(grant, totals, payment.demand(), now)?;
        }
        // The day's total may since have passed a threshold. A proof counts if it was fresh at the approval.
        let proof_status = ProofStatus::new(action, &terms, totals, operation.proof_status.proof.clone());
        let is_unproven = proof_status.due(rules, operation.changed_at).is_some();
        // The catalog may since have come to ask for more than this approval.
        let has_lapsed = operation.approval() < action.approval()
            || operation.mandate_use().is_some_and(|under| under.until <= now || !action.takes_mandates());
        // Another such payment may have been approved since the customer's page was drawn. A mandate weighed that
        // in the commit that approved this one.
        let repeat = RepeatCheck { rules, id: &operation.id, terms: &terms, now }.among(&recent.similar);
        let is_unwarned = operation.mandate_use().is_none()
            && repeat.as_ref().is_some_and(|repeat| {
                repeat.needs_new_warning_after(operation.revision.terms.repeat.as_ref())
            });
        if !is_as_signed || is_unproven || has_lapsed || is_unwarned {
            if action.approval() == RequiredApproval::None
                && operation.revision.number >= MAX_UNAPPROVED_REVISIONS
            {
                return Err(Refusal::new(
                    Code::BankRefused,
                    "Its terms changed each time the bank was asked.",
                ));
            }
            operation.proof_status = proof_status;
            let terms = terms.warning_of(rules, repeat);
            let draft = RevisionDraft::after_lookup(granted, operation, terms, quoted, *epoch, now)?;
            return Ok(AttemptDecision::Revise(Box::new(draft)));
        }
        operation.enter(OperationState::Performing, now);
        let (sent, request) = first_sending(granted, &operation, quoted, now)?;
        Ok(self.launch(operation, sent, request, customer, now))
    }

    /// Counts one more attempt, and makes its record.
    fn launch(
        &self,
        mut operation: Operation,
        mut sent: Submission,
        request: BankRequest,
        customer: &Arc<CustomerProfile>,
        now: Timestamp,
    ) -> AttemptDecision<'r> {
        let PreflightLookups { granted: GrantedCall { rules, name, action, grant, .. }, epoch, .. } =
            &self.recheck;
        sent.attempts = sent.attempts.saturating_add(1);
        sent.last_at = now;
        let event = Event::Attempt {
            operation: operation.id.clone(),
            number: sent.attempts,
            request: request.hash(),
            proof: operation.proof_status.proof.as_ref().map(|proof| proof.id),
            sign_in: operation.sign_in.clone(),
        };
        let identified = operation
            .proof_status
            .proof
            .clone()
            .filter(|proof| sent.attempts == 1 && proof.identifies(rules));
        let identified =
            identified.map(|proof| Event::Identification { operation: operation.id.clone(), proof });
        let today = ReplyFormat::of(action, rules.catalog.amounts(action));
        let format = match &sent.tracking {
            Some(kept) => kept.format.clone().completed_by(&today),
            None => today,
        };
        operation.sent = Some(sent);
        operation.due_at = Some(now + in_flight_for(rules));

        let viewer = ResultViewer {
            rules,
            grant: Arc::clone(grant),
            verified: VerifiedOwnership { customer: Arc::clone(customer) },
            reply_subject: if rules.catalog.is_confined(action, &action.request) {
                ReplySubject::GrantedAccounts
            } else {
                ReplySubject::Unknown
            },
        };
        let attempt = WriteAttempt {
            operation: operation.id.clone(),
            action: (*name).clone(),
            format,
            request,
            viewer: Some(viewer),
        };
        let entry = operation.entry(rules, event, now).relying_on(Some(rules.seen(*epoch)));
        AttemptDecision::Send(Box::new(Launch {
            step: operation.step(rules, identified, now),
            entry,
            attempt,
        }))
    }
}

fn first_sending(
    granted: &GrantedCall<'_>,
    operation: &Operation,
    quoted: &BankQuote,
    now: Timestamp,
) -> Result<(Submission, BankRequest), Refusal> {
    let request = request_for(granted, quoted, &operation.id, &granted.rules.stamp(now))?;
    let kept = granted.arguments.files.is_empty().then(|| request.clone());
    let remembered = remembered_until(granted.rules, granted.action, now).filter(|_| kept.is_some());
    let mandate_ends = operation.mandate_use().map_or(Timestamp::MAX, |under| under.until);
    let mut sent = Submission {
        request: kept,
        first_at: now,
        last_at: now,
        attempts: 0,
        resend_until: remembered.map(|end| end.min(mandate_ends)),
        tracking: None,
        last_word: None,
        carried: quoted.carried.clone(),
        poll_at: None,
        is_from_news: false,
        schedule_ended_at: None,
    };
    sent.tracking = operation.tracking_today(granted.rules, &sent, None).map(Box::new);
    Ok((sent, request))
}

/// The last moment for another attempt. It must arrive, not merely leave, while the bank still remembers the key.
fn remembered_until(rules: &Rules, action: &Action, first_at: Timestamp) -> Option<Timestamp> {
    let period = action.outcome.as_ref()?.remembers_key.as_ref()?;
    Some(first_at + period.0 - in_flight_for(rules))
}
