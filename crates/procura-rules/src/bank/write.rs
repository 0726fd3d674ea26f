//! Sending a write, and asking later what became of it.

use serde_json::Value;

use super::{Bank, BankReply, BankRequest, Work, busy, fetch, rooted};
use crate::catalog::{Action, Amounts, Field, Values};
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

impl News {
    /// Whether the bank said what became of the operation. A look-up that failed or found nothing did not.
    pub fn is_answer(&self) -> bool {
        !matches!(self.heard, Heard::Unclear | Heard::Nothing)
    }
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
                hear(bank, self.action, self.amounts, &rooted(body).unwrap_or_default())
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

/// What a successful reply to a write says, or the row that a look-up found.
fn hear(bank: &impl Bank, action: &Action, amounts: Amounts, body: &Value) -> Heard {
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
        ..Receipt::default()
    };
    if outcome.and_then(|outcome| outcome.rejected.as_ref()).is_some_and(|test| test.passes(body)) {
        Heard::Rejected(receipt)
    } else if receipt.reference.is_none() && outcome.is_some_and(|outcome| outcome.reference.is_some()) {
        // A proxy's maintenance page is a 200 too.
        bank.misfit(
            "a successful reply to a write, or the row that `outcome.find` found, lacks `outcome.reference`",
        );
        Heard::Unclear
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
        // The outcome's fields are paths into the write's reply, which may have an envelope that a row lacks.
        let as_reply = |row: &Value| {
            let fields = outcome
                .reference
                .iter()
                .chain(&outcome.status)
                .chain(outcome.rejected.iter().map(|test| &test.field));
            fields.filter_map(|field| field.around(row)).next().unwrap_or_else(|| row.clone())
        };
        let has = |field: &Option<Field>, body: &Value, ours: &str| {
            field.as_ref().and_then(|field| field.text(body)).is_some_and(|theirs| theirs == ours)
        };
        let is_ours = |row: &&Value| {
            has(&find.key, row, self.operation.as_str())
                || self.reference.as_ref().is_some_and(|ours| has(&outcome.reference, &as_reply(row), ours))
        };
        let rows = find.rows.as_ref().map_or_else(|| vec![&reply], |rows| rows.all(&reply));
        let heard = hear(bank, self.action, self.amounts, &as_reply(rows.into_iter().find(is_ours)?));
        // An attempt may still be on its way, and a row that cannot be read says nothing of it.
        Some(heard).filter(|heard| !matches!(heard, Heard::Unclear))
    }
}
