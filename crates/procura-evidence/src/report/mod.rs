//! The report. A verifier of the same [`EDITION`] writes it again and compares the bytes.

mod application;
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
use procura_rules::text::day;

use self::application::ApplicationPage;
pub(crate) use self::application::FINDING as APPLICATION_FINDING;
use self::compare::{ComparisonRow, ConsentSection};
pub use self::describe::describe_record;
use self::loss::DisputedLoss;
pub use self::summary::EvidenceSummary;
pub(crate) use self::summary::summarize;
use crate::bank_time::BankTime;
use crate::examine::ExaminedPackage;
use crate::manifest::{FACTS, Manifest, REPORT};
use crate::replay::{CheckedIdentityProof, OperationHistory};
use crate::{Judgement, PackageFault};

/// The version of the report's wording. Raise it in any release that writes other bytes for the same evidence, whether
/// through a word here or in the rules, a finding, the Regulation E analysis or a library. Earlier packages then still
/// verify, except that their reports are not compared.
pub const EDITION: NonZeroU32 = NonZeroU32::new(2).unwrap();

#[derive(Template)]
#[template(path = "report.html")]
struct ReportPage<'a> {
    manifest: &'a Manifest,
    about: String,
    made_at: String,
    time: &'a BankTime,
    operations: Vec<OperationSection<'a>>,
    timeline: Vec<timeline::TimelineEntry>,
    permissions: Vec<ConsentSection>,
    identities: &'a [CheckedIdentityProof],
    /// The analysis, or why there is none.
    regulation_e: Result<Analysis, String>,
    counted: &'a [String],
    summary: EvidenceSummary,
}

struct OperationSection<'a> {
    judgement: &'a Judgement,
    tone: &'static str,
    rows: Vec<ComparisonRow>,
}

/// The members that follow from the evidence alone, by name.
pub(crate) fn derive(package: &ExaminedPackage<'_>) -> Result<Vec<(&'static str, String)>, PackageFault> {
    if let Some(application) = &package.application {
        let page = ApplicationPage::of(package, application).render();
        return Ok(vec![(
            REPORT,
            escape_deceptive(&page.map_err(|error| PackageFault::new(REPORT, error))?),
        )]);
    }
    let loss = DisputedLoss::of(package);
    let analyse = |loss: &DisputedLoss| {
        regulation_e::analyse(&loss.facts).map_err(|error| format!("There is no analysis: {error}"))
    };
    let section = |judgement| {
        Some(OperationSection {
            judgement,
            tone: judgement.finding.tone(),
            rows: compare::rows(package, judgement)?,
        })
    };
    let report = ReportPage {
        manifest: package.manifest,
        about: match (&package.manifest.export.subject, package.judgements.len()) {
            (PackageSubject::Operations(_), 1) | (PackageSubject::Application(_), _) => {
                "One request by an AI agent".to_owned()
            }
            (PackageSubject::Operations(_), count) => format!("{count} requests by AI agents"),
            (PackageSubject::Session(_), _) => "One session of an AI agent".to_owned(),
            (PackageSubject::Grant, _) => "What one AI agent did during one connection".to_owned(),
        },
        made_at: package.time.moment(package.made_at),
        time: &package.time,
        operations: package.judgements.iter().filter_map(section).collect(),
        timeline: timeline::of(package),
        permissions: compare::permissions(package),
        identities: &package.identities,
        regulation_e: loss.as_ref().map_err(Clone::clone).and_then(analyse),
        counted: loss.as_ref().map_or(&[], |loss| &loss.notes),
        summary: summarize(package),
    };
    let page = report.render().map_err(|error| PackageFault::new(REPORT, error))?;
    let mut members = vec![(REPORT, escape_deceptive(&page))];
    if let Ok(DisputedLoss { facts, .. }) = &loss {
        members.push((
            FACTS,
            serde_json::to_string_pretty(facts).map_err(|error| PackageFault::new(FACTS, error))?,
        ));
    }
    Ok(members)
}

fn subjects<'a>(package: &'a ExaminedPackage<'_>) -> impl Iterator<Item = &'a OperationHistory> {
    package
        .histories
        .iter()
        .flat_map(|history| history.operations.values())
        .filter(|recorded| recorded.is_subject)
}
