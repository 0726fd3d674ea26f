//! The report. A verifier of the same [`EDITION`] writes it again and compares the bytes.

mod compare;
mod tally;
mod timeline;

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use askama::Template;
use procura_rules::dispute::Subject;
use procura_rules::operation::State;
use procura_rules::regulation_e::{self, Analysis, CAVEAT, Facts, Transfer};
use procura_rules::text::{day, moment};

use self::compare::{Permission, Row};
pub(crate) use self::tally::account;
pub use self::timeline::tell;
use crate::manifest::{FACTS, Manifest, REPORT};
use crate::verify::{Case, Identity, Story, Tally};
use crate::{Fault, Finding, Judgement};

/// Raise this in any release that gives other bytes for the same evidence: by a word here or in the rules, by a finding,
/// by the Regulation E analysis, or by a library. The packages that are out then still verify, all but their reports.
pub const EDITION: NonZeroU32 = NonZeroU32::new(1).unwrap();

#[derive(Template)]
#[template(path = "report.html")]
struct Report<'a> {
    manifest: &'a Manifest,
    about: String,
    made_at: String,
    operations: Vec<Section<'a>>,
    timeline: Vec<timeline::Moment>,
    permissions: Vec<Permission>,
    identities: &'a [Identity],
    /// The analysis, or why there is none.
    regulation_e: Result<Analysis, String>,
    counted: &'a [String],
    tally: Tally,
}

struct Section<'a> {
    judgement: &'a Judgement,
    tone: &'static str,
    rows: Vec<Row>,
}

/// The members that follow from the evidence alone, by name.
pub(crate) fn derive(case: &Case<'_>) -> Result<Vec<(&'static str, String)>, Fault> {
    let facts = facts(case);
    let analyse = |(facts, _): &(Facts, _)| {
        regulation_e::analyse(facts).map_err(|error| format!("There is no analysis: {error}"))
    };
    let section =
        |judgement| Some(Section { judgement, tone: tone(judgement), rows: compare::rows(case, judgement)? });
    let report = Report {
        manifest: case.manifest,
        about: match (&case.manifest.export.subject, case.judgements.len()) {
            (Subject::Operations(_), 1) => "One request by an AI agent".to_owned(),
            (Subject::Operations(_), count) => format!("{count} requests by AI agents"),
            (Subject::Session(_), _) => "One session of an AI agent".to_owned(),
            (Subject::Grant, _) => "All that one AI agent did".to_owned(),
        },
        made_at: moment(case.made_at),
        operations: case.judgements.iter().filter_map(section).collect(),
        timeline: timeline::of(case),
        permissions: compare::permissions(case),
        identities: &case.identities,
        regulation_e: facts.as_ref().map_err(Clone::clone).and_then(analyse),
        counted: facts.as_ref().map_or(&[], |(_, notes)| notes),
        tally: account(case),
    };
    let mut members = vec![(REPORT, report.render().map_err(|error| Fault::new(REPORT, error))?)];
    if let Ok((facts, _)) = &facts {
        members.push((FACTS, serde_json::to_string_pretty(facts).map_err(|error| Fault::new(FACTS, error))?));
    }
    Ok(members)
}

fn tone(judgement: &Judgement) -> &'static str {
    match judgement.finding {
        Finding::Signed | Finding::InsideMandate => "good",
        Finding::AgentsWord => "wait",
        Finding::BeyondAuthority | Finding::AfterNotice => "stop",
        Finding::NeverPerformed | Finding::Undecided => "plain",
    }
}

fn subjects<'a>(case: &'a Case<'_>) -> impl Iterator<Item = &'a Story> {
    case.histories.iter().flat_map(|history| history.stories.values()).filter(|story| story.is_subject)
}

/// Of the disputes over any of the package's payments. It counts every payment in them, since the limits on
/// liability are for a series of transfers and not for each (12 CFR 1005.6(b)). With it come notes on the count.
fn facts(case: &Case<'_>) -> Result<(Facts, Vec<String>), String> {
    let none = |why: &str| format!("There is no analysis, because {why}.");
    let paid: BTreeSet<_> = subjects(case)
        .filter(|story| transfer(story).is_some())
        .map(|story| &story.terms.operation_id)
        .collect();
    if paid.is_empty() {
        return Err(none("no money moved"));
    }
    let disputes = case.histories.iter().flat_map(|history| history.disputes.iter());
    let disputes: Vec<_> =
        disputes.filter(|dispute| dispute.operations.iter().any(|id| paid.contains(id))).collect();
    let (notified, latest) = (
        disputes.iter().map(|dispute| dispute.notified).min(),
        disputes.iter().max_by_key(|dispute| dispute.opened_at),
    );
    let (notified, latest) =
        notified.zip(latest).ok_or_else(|| none("the bank has recorded no dispute over this"))?;
    let calendar =
        case.manifest.regulation_e.as_ref().ok_or_else(|| none("the bank has not set its business days"))?;
    let disputed: BTreeSet<_> = disputes.iter().flat_map(|dispute| &dispute.operations).collect();
    let stories =
        disputed.into_iter().map(|id| case.story(id).map(|(_, story)| story)).collect::<Option<Vec<_>>>();
    let stories =
        stories.ok_or_else(|| none("the dispute also covers requests that this package does not hold"))?;
    let mut counted: Vec<(Transfer, &Story)> =
        stories.into_iter().filter_map(|story| Some((transfer(story)?, story))).collect();
    counted.sort_by_key(|(transfer, _)| transfer.at);
    let (notes, transfers): (Vec<_>, Vec<_>) =
        counted.into_iter().map(|(transfer, story)| (note(&transfer, story), transfer)).unzip();
    let facts = Facts::of(calendar, notified, &latest.circumstances, &transfers);
    Ok((facts.map_err(|error| format!("There is no analysis: {error}"))?, notes))
}

fn note(transfer: &Transfer, story: &Story) -> String {
    let is_plan = story.terms.payment.as_ref().is_some_and(|payment| payment.times > 1);
    let doubt = match &story.outcome {
        Some(State::Performed(receipt)) if receipt.bank_status != receipt.first_status => {
            format!(
                " Its status has since become “{}”. If the money came back, leave it out.",
                receipt.bank_status.as_deref().unwrap_or_default()
            )
        }
        Some(State::Performed(_)) => String::new(),
        _ => " It was never confirmed. If no money moved, leave it out.".to_owned(),
    };
    let plan = if is_plan {
        " That is the first payment of a plan. Add any later ones that the bank has made."
    } else {
        ""
    };
    format!("In dispute: ${}, paid on {}.{plan}{doubt}", transfer.amount.grouped(), moment(transfer.at))
}

fn transfer(story: &Story) -> Option<Transfer> {
    Some(story.terms.payment.as_ref()?.transfer(story.acted_at()?))
}
