//! The report on an application.

use askama::Template;
use procura_rules::operation::{OperationState, SettlementState};
use procura_rules::record::{Event, RecordEntry};
use procura_rules::text::day;

use super::{EvidenceSummary, summary};
use crate::bank_time::BankTime;
use crate::examine::ExaminedPackage;
use crate::manifest::Manifest;
use crate::replay::ApplicationHistory;

#[derive(Template)]
#[template(path = "application.html")]
pub(super) struct ApplicationPage<'a> {
    manifest: &'a Manifest,
    made_at: String,
    time: &'a BankTime,
    application: &'a ApplicationHistory,
    finding: Vec<String>,
    /// When each step happened, and what it was.
    timeline: Vec<(String, String)>,
    summary: EvidenceSummary,
}

/// The title of every finding on an application. One that its applicant did not sign makes no sound package.
pub(crate) const FINDING: &str = "Signed by the applicant";

impl<'a> ApplicationPage<'a> {
    pub(super) fn of(package: &'a ExaminedPackage<'_>, application: &'a ApplicationHistory) -> Self {
        let time = &package.time;
        let entries = package.chains.iter().flat_map(|chain| &chain.disclosed).map(|record| &record.entry);
        let step = |entry: &RecordEntry| {
            Some((time.to_the_second(entry.at), super::describe_record(entry, None, &time.0)?))
        };
        Self {
            manifest: package.manifest,
            made_at: time.moment(package.made_at),
            time,
            application,
            finding: application.finding(time),
            timeline: entries.filter_map(step).collect(),
            summary: summarize(package, application),
        }
    }
}

impl ApplicationHistory {
    /// What was signed, by whom, and what became of it.
    pub(crate) fn finding(&self, time: &BankTime) -> Vec<String> {
        let person = &self.details.person;
        let sent = match self.attempts {
            1 => "It was sent to the bank's systems once.".to_owned(),
            count => format!(
                "It was sent to the bank's systems in {count} attempts, each marked as the same request."
            ),
        };
        let outcome =
            self.outcome.as_ref().map_or_else(|| "It has no outcome yet.".to_owned(), describe_outcome);
        vec![
            self.terms.summary.clone(),
            format!(
                "The holder of a credential for {} {}, born {}, signed this with a passkey on {}.",
                person.given_name,
                person.family_name,
                day(person.birth_date),
                time.moment(self.signed_at)
            ),
            sent,
            format!(
                "{outcome}{}",
                if self.is_settled_by_staff { " That is as the bank entered it by hand." } else { "" }
            ),
        ]
    }
}

/// The sentence for a step of an application, where it differs from that for a customer's operation.
pub(super) fn describe_step(event: &Event) -> Option<String> {
    Some(match event {
        Event::Proof { .. } => {
            "The applicant had shown a credential from their wallet, on the bank's page.".to_owned()
        }
        Event::Outcome { state, .. } => describe_outcome(state),
        _ => return None,
    })
}

fn describe_outcome(state: &OperationState) -> String {
    match state {
        OperationState::Performed(receipt) => {
            let reference = receipt
                .reference
                .as_ref()
                .map(|id| format!(", under the reference “{id}”"))
                .unwrap_or_default();
            match receipt.settlement {
                Some(SettlementState::Pending) => {
                    format!("The bank received it{reference}, and had not decided.")
                }
                _ => format!("The bank accepted it{reference}."),
            }
        }
        OperationState::Failed(why) => format!("It failed. {}", why.description),
        _ => "No clear answer came, so its outcome was unknown.".to_owned(),
    }
}

pub(super) fn summarize(package: &ExaminedPackage<'_>, application: &ApplicationHistory) -> EvidenceSummary {
    let mut proven = summary::continuity(package).to_vec();
    proven.extend([
        "The bank signed the terms, which name the credential and what the applicant typed.".to_owned(),
        "A passkey signed those exact terms on the bank's own page, before anything was sent.".to_owned(),
    ]);
    let mut on_the_banks_word = Vec::from_iter(
        [
            "That the passkey was made in the browser that showed the credential, and that the screen showed the terms which it signed.",
            "The credential's number, and that it had not been revoked.",
            "What the bank's own systems were sent, and what they answered.",
        ]
        .map(str::to_owned),
    );
    on_the_banks_word.push(summary::dates(package).to_owned());
    let missing = [
        Some(
            "Whether what the applicant typed is true. The credential vouches only for their name and date of birth.",
        ),
        application
            .terms
            .agent
            .is_none()
            .then_some("Which agent asked. It was signed out, and did not prove who it is."),
        matches!(application.outcome, None | Some(OperationState::Unknown)).then_some("The outcome."),
    ];
    EvidenceSummary {
        proven,
        on_the_banks_word,
        missing: missing.into_iter().flatten().map(str::to_owned).collect(),
    }
}
