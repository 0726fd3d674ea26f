//! The report. A verifier of the same [`EDITION`] writes it again and compares the bytes.

mod compare;
mod describe;
mod loss;
mod summary;
mod timeline;

use std::num::NonZeroU32;

use askama::Template;
use procura_rules::dispute::PackageSubject;
use procura_rules::record::escape_deceptive;
use procura_rules::regulation_e::{self, Analysis, CAVEAT};
use procura_rules::text::{day, moment};

use self::compare::{Permission, Row};
pub use self::describe::tell;
use self::loss::Loss;
pub use self::summary::EvidenceSummary;
pub(crate) use self::summary::account;
use crate::examine::Case;
use crate::manifest::{FACTS, Manifest, REPORT};
use crate::replay::{Identity, Story};
use crate::{Finding, Judgement, PackageFault};

/// Raise this in any release that gives other bytes for the same evidence: by a word here or in the rules, by a finding,
/// by the Regulation E analysis, or by a library. The packages that are out then still verify, all but their reports.
pub const EDITION: NonZeroU32 = NonZeroU32::new(2).unwrap();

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
    tally: EvidenceSummary,
}

struct Section<'a> {
    judgement: &'a Judgement,
    tone: &'static str,
    rows: Vec<Row>,
}

/// The members that follow from the evidence alone, by name.
pub(crate) fn derive(case: &Case<'_>) -> Result<Vec<(&'static str, String)>, PackageFault> {
    let loss = Loss::of(case);
    let analyse = |loss: &Loss| {
        regulation_e::analyse(&loss.facts).map_err(|error| format!("There is no analysis: {error}"))
    };
    let section =
        |judgement| Some(Section { judgement, tone: tone(judgement), rows: compare::rows(case, judgement)? });
    let report = Report {
        manifest: case.manifest,
        about: match (&case.manifest.export.subject, case.judgements.len()) {
            (PackageSubject::Operations(_), 1) => "One request by an AI agent".to_owned(),
            (PackageSubject::Operations(_), count) => format!("{count} requests by AI agents"),
            (PackageSubject::Session(_), _) => "One session of an AI agent".to_owned(),
            (PackageSubject::Grant, _) => "What one AI agent did during one connection".to_owned(),
        },
        made_at: moment(case.made_at),
        operations: case.judgements.iter().filter_map(section).collect(),
        timeline: timeline::of(case),
        permissions: compare::permissions(case),
        identities: &case.identities,
        regulation_e: loss.as_ref().map_err(Clone::clone).and_then(analyse),
        counted: loss.as_ref().map_or(&[], |loss| &loss.notes),
        tally: account(case),
    };
    let page = report.render().map_err(|error| PackageFault::new(REPORT, error))?;
    let mut members = vec![(REPORT, escape_deceptive(&page))];
    if let Ok(Loss { facts, .. }) = &loss {
        members.push((
            FACTS,
            serde_json::to_string_pretty(facts).map_err(|error| PackageFault::new(FACTS, error))?,
        ));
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
