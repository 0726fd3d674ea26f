//! Sending a write, and asking later what became of it.

mod figures;
mod found;
mod reply;

use std::sync::Arc;

use http::header::LOCATION;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::found::FindRequests;
pub(crate) use self::reply::ReplyFormat;
use super::fetch::{ReadFailure, busy};
use super::reply_rules::rooted;
use super::{BankApi, BankReply, BankWork, VerifiedOwnership};
use crate::catalog::{BankRequest, ReplySubject};
use crate::grant::Grant;
use crate::outcome::{BankReceipt, FailureReason, SettlementState};
use crate::{Code, Name, OperationId, Refusal, Rules};

/// How to read the bank's replies about one operation, and where to ask for it. An operation keeps this from the
/// moment that it is sent, so that no later change to the catalog can lose it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tracking {
    pub(crate) format: ReplyFormat,
    /// `None` where the catalog has no look-up, or that needs a reference which the bank has not given yet.
    pub(crate) find: Option<BankRequest>,
}

/// One sending of an operation's request.
#[derive(Debug)]
pub struct WriteAttempt<'r> {
    pub(crate) operation: OperationId,
    pub(crate) action: Name,
    pub(crate) format: ReplyFormat,
    pub(crate) request: BankRequest,
    /// `None` for an application, whose result no agent is shown.
    pub(crate) viewer: Option<ResultViewer<'r>>,
}

/// The sign-in that is shown a write's result, and what tells which accounts were kept back from it.
#[derive(Debug)]
pub(crate) struct ResultViewer<'r> {
    pub(crate) rules: &'r Rules,
    pub(crate) grant: Arc<Grant>,
    pub(crate) verified: VerifiedOwnership,
    /// What the catalog shows the reply to be about.
    pub(crate) reply_subject: ReplySubject,
}

impl ResultViewer<'_> {
    fn share(&self, reply: &Value) -> Value {
        let mut shared = reply.clone();
        let sharing = self.verified.sharing(self.rules, &self.grant);
        if sharing.prune_write(&self.reply_subject, &mut shared) { shared } else { Value::Null }
    }
}

/// A look-up of an operation that was sent.
#[derive(Debug)]
pub struct StatusLookup {
    pub(crate) operation: OperationId,
    pub(crate) action: Name,
    pub(crate) reference: Option<String>,
    /// What the `key` of its row may hold: the idempotency key, or an id that its quote gave.
    pub(crate) keys: Vec<String>,
    pub(crate) was_resent: bool,
    /// Whether the bank turned it away without ever making a record of it, so that finding none confirms that.
    pub(crate) expects_no_row: bool,
    /// An application's result is not, so nothing need be taken out of its row.
    pub(crate) is_shown_to_agent: bool,
    /// How to find it: as the catalog had that when the operation was sent and then, if it differs, as it has it today.
    pub(crate) trackings: Vec<Tracking>,
    /// How today's catalog builds the request, if it does.
    pub(crate) today: Option<FindRequests>,
}

/// What the bank said about an operation. [`crate::operation::Operation::apply_bank_update`] takes it.
#[derive(Clone, Debug)]
pub struct BankUpdate {
    pub(crate) operation: OperationId,
    pub(crate) outcome: BankOutcome,
    /// Whether the bank sent this by itself, and not in reply to a request.
    pub(crate) is_news: bool,
    is_answer: bool,
}

impl BankUpdate {
    pub(crate) fn news(operation: OperationId, outcome: BankOutcome) -> Self {
        Self { operation, outcome, is_news: true, is_answer: true }
    }

    /// Whether the bank said what became of the operation. A look-up that failed did not, nor did one that found
    /// nothing where there may be something.
    pub fn is_answer(&self) -> bool {
        self.is_answer
    }
}

/// What one reply from the bank's API means for an operation.
#[derive(Clone, Debug)]
pub(crate) enum BankOutcome {
    Accepted(BankReceipt),
    /// The bank has a record of the request, and says that it did not carry that out.
    Rejected(BankReceipt),
    /// This attempt did nothing. That says nothing of an earlier attempt.
    Refused(FailureReason),
    /// This attempt may or may not have been carried out.
    Unclear,
    /// A look-up found nothing, which proves nothing: the request may still be on its way.
    Nothing,
}

impl BankOutcome {
    fn is_answer(&self) -> bool {
        !matches!(self, Self::Unclear | Self::Nothing)
    }

    /// Gives a receipt that has no reference this one.
    fn or_reference(mut self, reference: Option<String>) -> Self {
        if let Self::Accepted(receipt) | Self::Rejected(receipt) = &mut self {
            receipt.reference = receipt.reference.take().or(reference);
        }
        self
    }

    fn refused(code: Code, description: &str) -> Self {
        Self::Refused(FailureReason::new(code, description))
    }
}

impl BankWork for WriteAttempt<'_> {
    type Output = BankUpdate;

    async fn run(self, bank: &impl BankApi) -> BankUpdate {
        let unreachable =
            || BankOutcome::refused(Code::BankUnavailable, "The bank's systems could not be reached.");
        let outcome = match bank.send(&self.request).await {
            BankReply::Answered { status: 204, .. } if self.format.needs_no_body() => {
                BankOutcome::Accepted(BankReceipt::default())
            }
            BankReply::Answered { status: status @ 200..=299, headers, body } => {
                let location = headers.get(LOCATION).and_then(|location| location.to_str().ok());
                let location = location.filter(|_| matches!(status, 201 | 202));
                let sent = rooted(body).unwrap_or_default();
                let share =
                    |reply: &Value| self.viewer.as_ref().map_or_else(|| reply.clone(), |it| it.share(reply));
                match self.format.read_answer(bank, &self.action, &sent, location, &share) {
                    // "Returned" in the very reply to a request is a no, unless the catalog says what it means.
                    BankOutcome::Accepted(receipt)
                        if receipt.settlement == Some(SettlementState::Returned)
                            && !self.format.lists_status_of(&receipt) =>
                    {
                        BankOutcome::Rejected(receipt)
                    }
                    outcome => outcome,
                }
            }
            BankReply::Answered { status: status @ 400..=499, body, .. } => {
                match (self.format.refusal(&body), status) {
                    (Some(reason), _) => BankOutcome::refused(Code::BankRefused, reason),
                    // A proxy gave up on a request that went on, or the key is in use (RFC 9110 section 15.5).
                    (None, 408 | 409 | 425 | 460 | 499) => BankOutcome::Unclear,
                    (None, 401) => unreachable(),
                    (None, _) => BankOutcome::refused(Code::BankRefused, "The bank did not accept it."),
                }
            }
            BankReply::Busy { wait_secs } => BankOutcome::refused(Code::BankUnavailable, &busy(wait_secs)),
            BankReply::SignInNeeded => BankOutcome::refused(
                Code::CustomerSignInRequired,
                Refusal::customer_sign_in_required().description(),
            ),
            BankReply::NotSent => unreachable(),
            BankReply::Answered { .. } | BankReply::Lost => BankOutcome::Unclear,
        };
        BankUpdate { operation: self.operation, is_answer: outcome.is_answer(), is_news: false, outcome }
    }
}

impl BankWork for StatusLookup {
    type Output = BankUpdate;

    async fn run(self, bank: &impl BankApi) -> BankUpdate {
        let mut outcome = BankOutcome::Unclear;
        for tracking in &self.trackings {
            match self.find(bank, tracking).await {
                accepted @ BankOutcome::Accepted(_) => {
                    outcome = accepted;
                    break;
                }
                BankOutcome::Unclear => {}
                found if !outcome.is_answer() => outcome = found,
                _ => {}
            }
        }
        let is_answer = outcome.is_answer() || self.expects_no_row && matches!(outcome, BankOutcome::Nothing);
        BankUpdate { operation: self.operation, outcome, is_answer, is_news: false }
    }
}

impl StatusLookup {
    async fn find(&self, bank: &impl BankApi, tracking: &Tracking) -> BankOutcome {
        let Some(request) = &tracking.find else { return BankOutcome::Unclear };
        match self.read_rows(bank, &tracking.format, request).await {
            Ok(rows) => self.decisive_row(&rows).cloned().unwrap_or(BankOutcome::Nothing),
            Err(ReadFailure::Missing) => BankOutcome::Nothing,
            Err(_) => BankOutcome::Unclear,
        }
    }

    /// The row that says what became of the operation.
    fn decisive_row<'h>(&self, rows: &'h [BankOutcome]) -> Option<&'h BankOutcome> {
        // Rows with one reference are the history of one payment, in any order, and its furthest stage stands.
        let is_overtaken = |receipt: &BankReceipt| {
            rows.iter().any(|row| {
                matches!(row, BankOutcome::Accepted(other) if other.reference == receipt.reference && other.settlement > receipt.settlement)
            })
        };
        let is_ours = |receipt: &BankReceipt| receipt.reference == self.reference;
        // A bank may list a resend that it turned down or took back beside the request that it paid, under the same
        // key. So money that has left counts before all else, and a row that cannot be read may be the payment.
        let weight = |row: &&BankOutcome| match row {
            BankOutcome::Accepted(receipt) => match receipt.settlement {
                Some(SettlementState::Settled) => (4, is_ours(receipt)),
                Some(SettlementState::Pending) | None => (3, is_ours(receipt)),
                Some(SettlementState::Returned) => (2, is_ours(receipt)),
            },
            BankOutcome::Unclear | BankOutcome::Nothing => (1, false),
            BankOutcome::Rejected(receipt) => (0, is_ours(receipt)),
            BankOutcome::Refused(_) => (0, false),
        };
        rows.iter()
            .filter(|row| !matches!(row, BankOutcome::Accepted(receipt) if is_overtaken(receipt)))
            .max_by_key(weight)
    }
}
