//! Regulation E (12 CFR 1005, with its official commentary, as of 2018): who bears a disputed transfer,
//! and by when the bank must act.
//!
//! No regulator has said whether an agent is a person who was "furnished the access device"
//! (1005.2(m)(1)), so [`analyse`] gives both readings and decides neither.

mod calendar;
mod case;
mod deadlines;
mod facts;
mod liability;
mod payment;
#[cfg(test)]
mod tests;

use jiff::civil::Date;
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

pub use self::calendar::Calendar;
use self::case::CheckedFacts;
pub use self::facts::{Circumstances, DisputeFacts, FactsError, RecordedTransfer};
use crate::money::Money;

pub const CAVEAT: &str = "This is an aid for staff and not legal advice. No regulator has decided which of the \
                          two readings applies to an agent.";

#[derive(Clone, Debug)]
pub struct Analysis {
    /// `None`, as the other reading is, where the regulation covers none of the transfers.
    pub if_unauthorized: Option<LiabilityReading>,
    pub if_authority_exceeded: Option<LiabilityReading>,
    /// The earliest first.
    pub deadlines: Vec<Deadline>,
    /// What the regulation does not reach, with citations.
    pub outside: Vec<String>,
    /// What was taken to be so where the facts or the text are silent.
    pub assumptions: Vec<String>,
}

/// One way to read the law. The two amounts add up to the covered transfers.
#[derive(Clone, Debug, Serialize)]
pub struct LiabilityReading {
    pub title: &'static str,
    #[serde(serialize_with = "decimal")]
    pub consumer_liability: Money,
    #[serde(serialize_with = "decimal")]
    pub bank_liability: Money,
    pub citation: &'static str,
    pub working: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Deadline {
    /// Its key in the JSON.
    #[serde(skip)]
    pub name: &'static str,
    /// The last day, which ends at midnight where the bank is.
    pub date: Date,
    pub duty: String,
    pub citation: &'static str,
}

pub fn analyse(facts: &DisputeFacts) -> Result<Analysis, FactsError> {
    let mut notes = AnalysisNotes::default();
    let case = CheckedFacts::of(facts, &mut notes)?;
    let case = case.as_ref();
    let if_unauthorized = case.map(|case| liability::if_unauthorized(case, &mut notes));
    let if_authority_exceeded = case
        .zip(if_unauthorized.as_ref())
        .map(|(case, unauthorized)| liability::if_authority_exceeded(case, unauthorized));
    let deadlines = case.map(|case| deadlines::of(case, &mut notes)).unwrap_or_default();
    let AnalysisNotes { outside, assumptions } = notes;
    Ok(Analysis { if_unauthorized, if_authority_exceeded, deadlines, outside, assumptions })
}

#[derive(Default)]
struct AnalysisNotes {
    outside: Vec<String>,
    assumptions: Vec<String>,
}

impl AnalysisNotes {
    fn exclude(&mut self, sentence: impl Into<String>) {
        self.outside.push(sentence.into());
    }

    fn assume(&mut self, sentence: impl Into<String>) {
        self.assumptions.push(sentence.into());
    }
}

/// The caveat goes wherever the figures go.
impl Serialize for Analysis {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut members = serializer.serialize_struct("Analysis", 6)?;
        members.serialize_field("if_unauthorized", &self.if_unauthorized)?;
        members.serialize_field("if_authority_exceeded", &self.if_authority_exceeded)?;
        members.serialize_field("deadlines", &DeadlinesByName(&self.deadlines))?;
        members.serialize_field("outside", &self.outside)?;
        members.serialize_field("assumptions", &self.assumptions)?;
        members.serialize_field("caveat", CAVEAT)?;
        members.end()
    }
}

struct DeadlinesByName<'a>(&'a [Deadline]);

impl Serialize for DeadlinesByName<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|deadline| (deadline.name, deadline)))
    }
}

fn decimal<S: Serializer>(money: &Money, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&money.decimal())
}
