//! Staff's deliberate correction of a dispute.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Deserialize;

use super::{Amendment, Dispute, DisputeError};
use crate::regulation_e::Circumstances;
use crate::{DisputeId, OperationId};

/// Whatever it leaves out stays as it is.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Correction {
    pub dispute: DisputeId,
    pub reason: String,
    pub notified: Option<Timestamp>,
    pub learned: Option<Timestamp>,
    pub statement_sent: Option<Date>,
    pub business_account: Option<bool>,
    pub new_account: Option<bool>,
    /// Dates that should never have been entered.
    #[serde(default)]
    pub clear: BTreeSet<DateFact>,
    /// Operations that should never have been added.
    #[serde(default)]
    pub remove: BTreeSet<OperationId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DateFact {
    Learned,
    StatementSent,
}

impl Correction {
    pub fn apply(&self, before: &Dispute, now: Timestamp) -> Result<Dispute, DisputeError> {
        if !self.remove.is_subset(&before.operations) {
            return Err(DisputeError::NotInDispute);
        }
        let known = &before.circumstances;
        let after = Dispute {
            operations: &before.operations - &self.remove,
            notified: self.notified.unwrap_or(before.notified),
            circumstances: Circumstances {
                learned: self.date(DateFact::Learned, self.learned, known.learned)?,
                statement_sent: self.date(
                    DateFact::StatementSent,
                    self.statement_sent,
                    known.statement_sent,
                )?,
                business_account: self.business_account.unwrap_or(known.business_account),
                new_account: self.new_account.unwrap_or(known.new_account),
            },
            ..before.clone()
        };
        if after == *before {
            return Err(DisputeError::NoChange);
        }
        if after.operations.is_empty() {
            return Err(DisputeError::NothingLeft);
        }
        after.check_times(now)?;
        Ok(Dispute { amendment: Some(Amendment::Corrected { notified_before: before.notified }), ..after })
    }

    fn date<T>(&self, fact: DateFact, given: Option<T>, known: Option<T>) -> Result<Option<T>, DisputeError> {
        match (given, self.clear.contains(&fact)) {
            (Some(_), true) => Err(DisputeError::GivenAndCleared),
            (None, true) => Ok(None),
            (given, false) => Ok(given.or(known)),
        }
    }
}
