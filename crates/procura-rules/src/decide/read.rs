//! A read that a decision has allowed.

use super::{Answer, CallRecordBuilder, CallResult, Decision};
use crate::Cleared;
use crate::bank::{BankApi, BankWork, ReadQuery};

/// An agent's read from the bank's API, with what is needed to record a reply that must be withheld.
#[derive(Debug)]
pub struct BankRead<'r> {
    query: ReadQuery<'r>,
    recorder: CallRecordBuilder,
}

impl<'r> BankRead<'r> {
    /// The decision to make this read, once the call's record is committed.
    pub(super) fn clear(query: ReadQuery<'r>, recorder: &CallRecordBuilder) -> Decision<'r> {
        Decision::Read(Cleared::new(recorder.entry(), Self { query, recorder: recorder.clone() }))
    }
}

impl BankWork for BankRead<'_> {
    type Output = Result<CallResult, Box<Answer>>;

    async fn run(self, bank: &impl BankApi) -> Self::Output {
        self.query
            .read(bank)
            .await
            .map(CallResult::Read)
            .map_err(|refusal| Box::new(self.recorder.withheld(refusal)))
    }
}
