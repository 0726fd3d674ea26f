//! Sending a write, and asking later what became of it.

use serde_json::Value;

use super::{Bank, BankReply, BankRequest, Work, busy, fetch, rooted};
use crate::catalog::{Action, Amounts, Values};
use crate::operation::{Reason, Receipt};
use crate::{Code, OperationId, text};

/// One sending of an operation's request.
#[derive(Debug)]
pub struct Attempt<'r> {
    pub(crate) operation: OperationId,
    pub(crate) action: &'r Action,
    pub(crate) amounts: Amounts,
    pub(crate) request: BankRequest,
}

/// A look-up of an operation that was sent.
#[derive(Debug)]
pub struct Enquiry<'r> {
    pub(crate) operation: OperationId,
    pub(crate) action: &'r Action,
    pub(crate) amounts: Amounts,
    pub(crate) reference: Option<String>,
    pub(crate) values: Values,
}

/// What the bank said about an operation. [`crate::operation::Operation::learn`] takes it.
#[derive(Clone, Debug)]
pub struct News {
    pub(crate) operation: OperationId,
    pub(crate) heard: Heard,
}

#[derive(Clone, Debug)]
pub(crate) enum Heard {
    Accepted(Receipt),
    /// The bank has the operation, and says that it did not carry it out.
    Rejected(Receipt),
    /// This attempt did nothing. That says nothing of an earlier one.
    Refused(Reason),
    /// This attempt may or may not have been carried out.
    Unclear,
    /// A look-up found nothing, which proves nothing: the request may still be on its way.
    Nothing,
}

impl Work for Attempt<'_> {
    type Output = News;

    async fn run(self, bank: &impl Bank) -> News {
        let refused = |code, text: &str| Heard::Refused(Reason { code, description: text.to_owned() });
        let heard = match bank.send(&self.request).await {
            BankReply::Answered { status: 200..=299, body, .. } => {
                let body = rooted(body).unwrap_or_default();
                let reference = self.action.outcome.as_ref().and_then(|outcome| outcome.reference.as_ref());
                match receipt(self.action, self.amounts, &body) {
                    // A proxy's maintenance page is a 200 too.
                    Heard::Accepted(Receipt { reference: None, .. }) if reference.is_some() => {
                        bank.misfit("a successful reply to a write lacks `outcome.reference`");
                        Heard::Unclear
                    }
                    heard => heard,
                }
            }
            BankReply::Answered { status: status @ 400..=499, body, .. } => {
                match (self.action.outcome.as_ref().and_then(|outcome| outcome.refusal(&body)), status) {
                    (Some(reason), _) => refused(Code::BankRefused, reason),
                    // A proxy gave up on a request that went on, or the key is in use (RFC 9110 section 15.5).
                    (None, 408 | 409 | 425 | 460 | 499) => Heard::Unclear,
                    (None, 401) => refused(Code::BankUnavailable, "The bank's systems could not be reached."),
                    (None, _) => refused(Code::BankRefused, "The bank did not accept it."),
                }
            }
            BankReply::Busy { wait_secs } => refused(Code::BankUnavailable, &busy(wait_secs)),
            BankReply::NotSent => refused(Code::BankUnavailable, "The bank's systems could not be reached."),
            BankReply::Answered { .. } | BankReply::Lost => Heard::Unclear,
        };
        News { operation: self.operation, heard }
    }
}

fn receipt(action: &Action, amounts: Amounts, body: &Value) -> Heard {
    let outcome = action.outcome.as_ref();
    let status =
        outcome.and_then(|outcome| outcome.status.as_ref()?.text(body)).map(|word| text::line(&word, 60));
    let receipt = Receipt {
        // The bank has acted, so a reply of the wrong shape costs the result and no more.
        result: match action.response.show(body, amounts) {
            Some(Value::Object(result)) => result,
            _ => Default::default(),
        },
        reference: outcome
            .and_then(|outcome| outcome.reference.as_ref()?.text(body))
            .map(|id| text::line(&id, 255)),
        first_status: status.clone(),
        bank_status: status,
    };
    if outcome.and_then(|outcome| outcome.rejected.as_ref()).is_some_and(|test| test.passes(body)) {
        Heard::Rejected(receipt)
    } else {
        Heard::Accepted(receipt)
    }
}

impl Work for Enquiry<'_> {
    type Output = News;

    async fn run(self, bank: &impl Bank) -> News {
        let heard = self.find(bank).await.unwrap_or(Heard::Nothing);
        News { operation: self.operation, heard }
    }
}

impl Enquiry<'_> {
    async fn find(&self, bank: &impl Bank) -> Option<Heard> {
        let outcome = self.action.outcome.as_ref()?;
        let find = outcome.find.as_ref()?;
        let reply = fetch(bank, &find.request, &self.values).await.ok()?;
        let is_ours = |row: &&Value| {
            let marks =
                [(&find.key, Some(self.operation.as_str())), (&outcome.reference, self.reference.as_deref())];
            marks.into_iter().any(|(field, ours)| {
                ours.is_some() && field.as_ref().and_then(|field| field.text(row)).as_deref() == ours
            })
        };
        let row = find
            .rows
            .as_ref()
            .map_or_else(|| vec![&reply], |rows| rows.all(&reply))
            .into_iter()
            .find(is_ours)?;
        Some(receipt(self.action, self.amounts, row))
    }
}
