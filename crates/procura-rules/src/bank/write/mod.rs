//! Sending a write, and asking later what became of it.

mod reply;

use procura_formats::Digest;
use serde::{Deserialize, Serialize};

pub(crate) use self::reply::ReplyFormat;
use super::{Bank, BankReply, BankRequest, Work, busy, read_reply, rooted};
use crate::operation::{Reason, Receipt, SettlementState};
use crate::{Code, Name, OperationId};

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
pub struct Attempt<'r> {
    pub(crate) operation: OperationId,
    pub(crate) action: &'r Name,
    pub(crate) format: ReplyFormat,
    pub(crate) request: BankRequest,
}

/// A look-up of an operation that was sent.
#[derive(Debug)]
pub struct Enquiry {
    pub(crate) operation: OperationId,
    pub(crate) action: Name,
    pub(crate) reference: Option<String>,
    /// As the catalog had it when the operation was sent and then, if that differs, as it has it today.
    pub(crate) ways: Vec<Tracking>,
}

/// What the bank said about an operation. [`crate::operation::Operation::learn`] takes it.
#[derive(Clone, Debug)]
pub struct News {
    pub(crate) operation: OperationId,
    pub(crate) heard: Heard,
}

impl News {
    /// Whether the bank said what became of the operation. A look-up that failed or found nothing did not.
    pub fn is_answer(&self) -> bool {
        !matches!(self.heard, Heard::Unclear | Heard::Nothing)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Heard {
    Accepted(Receipt),
    /// The bank has a record of the request, and says that it did not carry that out.
    Rejected(Receipt),
    /// This attempt did nothing. That says nothing of an earlier one.
    Refused(Reason),
    /// This attempt may or may not have been carried out.
    Unclear,
    /// A look-up found nothing, which proves nothing: the request may still be on its way.
    Nothing,
}

impl Heard {
    fn refused(code: Code, description: &str) -> Self {
        Self::Refused(Reason { code, description: description.to_owned() })
    }
}

impl Work for Attempt<'_> {
    type Output = News;

    async fn run(self, bank: &impl Bank) -> News {
        let unreachable =
            || Heard::refused(Code::BankUnavailable, "The bank's systems could not be reached.");
        let heard = match bank.send(&self.request).await {
            BankReply::Answered { status: 204, .. } if self.format.needs_no_body() => {
                Heard::Accepted(Receipt::default())
            }
            BankReply::Answered { status: 200..=299, body, .. } => {
                match self.format.read(bank, self.action, &rooted(body).unwrap_or_default()) {
                    // "Returned" in the very reply to a request is a no, unless the catalog says what it means.
                    Heard::Accepted(receipt)
                        if receipt.settlement == Some(SettlementState::Returned)
                            && !self.format.lists_status_of(&receipt) =>
                    {
                        Heard::Rejected(receipt)
                    }
                    heard => heard,
                }
            }
            BankReply::Answered { status: status @ 400..=499, body, .. } => {
                match (self.format.refusal(&body), status) {
                    (Some(reason), _) => Heard::refused(Code::BankRefused, reason),
                    // A proxy gave up on a request that went on, or the key is in use (RFC 9110 section 15.5).
                    (None, 408 | 409 | 425 | 460 | 499) => Heard::Unclear,
                    (None, 401) => unreachable(),
                    (None, _) => Heard::refused(Code::BankRefused, "The bank did not accept it."),
                }
            }
            BankReply::Busy { wait_secs } => Heard::refused(Code::BankUnavailable, &busy(wait_secs)),
            BankReply::NotSent => unreachable(),
            BankReply::Answered { .. } | BankReply::Lost => Heard::Unclear,
        };
        News { operation: self.operation, heard }
    }
}

impl Work for Enquiry {
    type Output = News;

    async fn run(self, bank: &impl Bank) -> News {
        for way in &self.ways {
            if let Some(heard) = self.find(bank, way).await {
                return News { operation: self.operation, heard };
            }
        }
        News { operation: self.operation, heard: Heard::Nothing }
    }
}

impl Enquiry {
    async fn find(&self, bank: &impl Bank, way: &Tracking) -> Option<Heard> {
        let reply = read_reply(bank, bank.send(way.find.as_ref()?).await).ok()?;
        let rows = way.format.rows_about(bank, &reply, &self.operation, self.reference.as_deref());
        // A bank may list a resend that it turned down beside the request that it paid, under the same key. So
        // a refusal counts only if every row is one, and a row that cannot be read may be the payment.
        let weight = |heard: &Heard| match heard {
            Heard::Accepted(_) => 2,
            Heard::Unclear | Heard::Nothing => 1,
            Heard::Rejected(_) | Heard::Refused(_) => 0,
        };
        let heard = rows.iter().map(|row| way.format.read(bank, &self.action, row)).max_by_key(weight)?;
        Some(heard).filter(|heard| !matches!(heard, Heard::Unclear))
    }
}

impl BankRequest {
    /// The hash of its method, target and body, as an attempt's record has it.
    pub(crate) fn hash(&self) -> Digest {
        let body = self.body.as_deref().unwrap_or_default();
        Digest::of_parts(&[&self.method, &self.target, body].map(str::as_bytes))
    }
}
