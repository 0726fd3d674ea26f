//! A chain in plain words, newest first.

use jiff::Timestamp;
use procura_evidence::describe_record;
use procura_rules::OperationId;
use procura_rules::record::{Chain, RecordEntry, RecordKind};
use serde::Serialize;

use super::{ROWS, StaffViews};
use crate::error::StaffError;
use crate::records::{PAGE, read};

/// Bounds one request, where few of a long chain's records are wanted.
const MAX_PAGES: usize = 20;

#[derive(Debug, Serialize)]
pub struct Timeline {
    #[serde(rename = "moments")]
    pub entries: Vec<TimelineEntry>,
    /// The number to go on from, as `before`, if the chain goes further back.
    pub older: Option<i64>,
}

#[derive(Debug, Serialize)]
pub struct TimelineEntry {
    pub number: i64,
    pub at: Timestamp,
    pub what: String,
    pub operation: Option<OperationId>,
    pub session: Option<String>,
}

impl StaffViews {
    /// What staff have done.
    pub async fn journal(&self, before: Option<i64>) -> Result<Timeline, StaffError> {
        self.timeline(&Chain::Staff, before, |_| true).await
    }

    pub(super) async fn timeline(
        &self,
        chain: &Chain,
        before: Option<i64>,
        is_wanted: impl Fn(&RecordEntry) -> bool,
    ) -> Result<Timeline, StaffError> {
        let mut entries = Vec::new();
        let mut before = before.unwrap_or(i64::MAX);
        for _ in 0..MAX_PAGES {
            // One more than a page, since a record is told in the light of the one before it.
            let records = self.store.read().await?.records_before(chain, before, PAGE + 1).await?;
            for (index, record) in records.iter().enumerate().take(PAGE as usize) {
                let previous = records.get(index + 1).and_then(|earlier| RecordKind::parse(&earlier.kind));
                if entries.len() == ROWS as usize {
                    return Ok(Timeline { entries, older: Some(before) });
                }
                before = record.number;
                entries.extend(
                    read(chain, record)?
                        .filter(&is_wanted)
                        .and_then(|entry| TimelineEntry::of(record.number, entry, previous)),
                );
            }
            if records.len() <= PAGE as usize {
                return Ok(Timeline { entries, older: None });
            }
        }
        Ok(Timeline { entries, older: Some(before) })
    }
}

impl TimelineEntry {
    pub(super) fn of(number: i64, entry: RecordEntry, previous: Option<RecordKind>) -> Option<Self> {
        Some(Self {
            number,
            at: entry.at,
            what: describe_record(&entry, previous)?,
            operation: entry.event.operation(),
            session: entry.session.map(|session| session.sid),
        })
    }
}
