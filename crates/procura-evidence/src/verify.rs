//! Checking a package, trusting nothing in it.
//!
//! The manifest's signature shows that nobody else has changed the package. The other checks hold against the bank
//! too: each record is tied to the log, each signature is verified, and the report is written again and compared.

use std::num::NonZeroU32;

use jiff::Timestamp;
use procura_formats::log::WitnessKey;
use procura_rules::OperationId;

use crate::bank_time::BankTime;
use crate::examine::ExaminedPackage;
use crate::manifest::{FACTS, MANIFEST, Manifest, REPORT};
use crate::report::{self, summarize};
use crate::witnessed::{Sighting, Sightings, first_proven_records};
use crate::{BankKeys, EvidenceSummary, Judgement, PackageFault, PackageFiles, key_periods};

/// What a sound package shows.
#[derive(Clone, Debug)]
pub struct VerifiedPackage {
    /// The name of the bank that made the package.
    pub bank: String,
    /// When the package was made, by the bank's clock.
    pub made_at: Timestamp,
    /// The edition of the package's report, if the report could not be checked because that earlier edition is worded
    /// differently.
    pub unchecked_edition: Option<NonZeroU32>,
    /// The findings on the operations that the package is about, oldest first.
    pub judgements: Vec<Judgement>,
    /// In the package of an application: its id, and what was signed, by whom, and what became of it.
    pub application: Option<(OperationId, Vec<String>)>,
    /// What is proven, what rests on the bank's word, and what is missing.
    pub summary: EvidenceSummary,
    /// What the keys' periods and the witnesses give a resolver cause to doubt.
    pub cautions: Vec<String>,
    /// Whether it was signed with a key that has been stolen, and no witness was named to show that this was before.
    pub may_be_forged: bool,
    time: BankTime,
}

impl VerifiedPackage {
    /// The result as lines of text for a terminal.
    pub fn lines(&self) -> Vec<String> {
        let Self { bank, made_at, .. } = self;
        let mut lines = vec![if self.may_be_forged {
            format!(
                "The package is sound ONLY IF {bank} really made it on {}, as it says. Its key has since been stolen.",
                self.time.moment(*made_at)
            )
        } else {
            format!("The package is sound. {bank} made it on {}.", self.time.moment(*made_at))
        }];
        lines.extend(self.unchecked_edition.map(|edition| {
            format!(
                "Its report and its Regulation E facts are NOT checked, and are only the bank's word: a version that \
                 writes edition {edition} can check them. What follows comes from the evidence itself."
            )
        }));
        let mut section = |heading: String, items: &[String]| {
            lines.extend([String::new(), heading]);
            lines.extend(items.iter().map(|item| format!("  - {item}")));
            lines.extend(items.is_empty().then(|| "  - Nothing.".to_owned()));
        };
        if !self.cautions.is_empty() {
            section("Caution".to_owned(), &self.cautions);
        }
        if let Some((id, finding)) = &self.application {
            section(format!("{id}: {}", report::APPLICATION_FINDING), finding);
        }
        for Judgement { operation, summary, finding, reasons, .. } in &self.judgements {
            section(
                format!("{operation}: {}", finding.title()),
                &[std::slice::from_ref(summary), reasons].concat(),
            );
        }
        section("Proven".to_owned(), &self.summary.proven);
        section("On the bank's word".to_owned(), &self.summary.on_the_banks_word);
        section("Missing".to_owned(), &self.summary.missing);
        lines.extend([
            String::new(),
            format!("Read the {REPORT} inside this zip, which has been checked. A copy outside it has not."),
        ]);
        lines
    }
}

/// Checks a package, trusting only `keys`, and works out its findings. The error names the first part that is not
/// sound.
pub fn verify(members: &PackageFiles, keys: &BankKeys) -> Result<VerifiedPackage, PackageFault> {
    verify_witnessed(members, keys, &[])
}

/// As [`verify()`], and dates the records by the cosignatures of these witnesses.
pub fn verify_witnessed(
    members: &PackageFiles,
    keys: &BankKeys,
    witnesses: &[WitnessKey],
) -> Result<VerifiedPackage, PackageFault> {
    verify_as(report::EDITION, members, keys, witnesses)
}

/// As [`verify_witnessed`], but as a release whose reports are of this edition would. Tests use it to stand in for other
/// releases.
pub fn verify_as(
    edition: NonZeroU32,
    members: &PackageFiles,
    keys: &BankKeys,
    witnesses: &[WitnessKey],
) -> Result<VerifiedPackage, PackageFault> {
    let manifest = Manifest::open(members, keys)?;
    // Or a bank could have any report pass unread, by naming an edition that does not exist.
    if manifest.edition > edition {
        return Err(PackageFault::too_new(MANIFEST, "edition", manifest.edition, edition));
    }
    let package = ExaminedPackage::examine(&manifest, members, keys)?;
    let derived = report::derive(&package)?;
    let written = |name| derived.iter().find(|(own, _)| *own == name).map(|(_, text)| text.as_bytes());
    members.text(REPORT)?;
    let differing =
        [REPORT, FACTS].into_iter().find(|name| members.0.get(*name).map(Vec::as_slice) != written(*name));
    if let Some(name) = differing.filter(|_| manifest.edition == edition) {
        return Err(PackageFault::new(name, "it differs from what the evidence shows"));
    }
    // A member that nothing checks could say anything under the bank's signature.
    let has_place = |name: &str| package.read.contains(name) || [REPORT, FACTS].contains(&name);
    if let Some(name) = manifest.members.keys().find(|name| !has_place(name)) {
        return Err(PackageFault::new(name, "the records have no place for it"));
    }
    let sightings = Sightings::of(&package, witnesses)?;
    let periods = key_periods::check(&package, members, keys, sightings.as_ref(), differing.is_none())?;
    let mut summary = summarize(&package);
    let applicant = package.application.iter().map(|application| &application.identity);
    package
        .identities
        .iter()
        .chain(applicant)
        .for_each(|identity| summary.add_identity(&package.time, identity));
    summary.proven.extend(periods.proven);
    let mut verified = VerifiedPackage {
        bank: manifest.bank.clone(),
        made_at: package.made_at,
        unchecked_edition: differing.map(|_| manifest.edition),
        application: package
            .application
            .as_ref()
            .map(|it| (it.terms.operation_id.clone(), it.finding(&package.time))),
        judgements: package.judgements.clone(),
        summary,
        cautions: periods.cautions,
        may_be_forged: periods.may_be_forged,
        time: package.time.clone(),
    };
    sightings.iter().for_each(|sightings| verified.add_dates(&package, sightings));
    Ok(verified)
}

impl VerifiedPackage {
    fn add_dates(&mut self, package: &ExaminedPackage<'_>, sightings: &Sightings<'_>) {
        match sightings.of_everything(package) {
            Some(Sighting { witness, at, .. }) => self.summary.proven.push(format!(
                "Every record here existed by {}, when the witness “{witness}” cosigned the log {}.",
                package.time.to_the_second(at),
                package.checkpoint.origin()
            )),
            None => self.cautions.push(
                "No witness that you named saw the latest records here, which may have been written at any time.".to_owned(),
            ),
        }
        let records = first_proven_records(package);
        let mut far = 0_usize;
        for judgement in &mut self.judgements {
            if let Some(dating) =
                records.get(&judgement.operation).and_then(|record| sightings.date(package, record))
            {
                judgement.reasons.push(dating.sentence);
                far += usize::from(!dating.is_close);
            }
        }
        if far > 0 {
            self.cautions.push(format!(
                "Requests that no witness saw within an hour of the time that the bank gives: {far}. Each says below by when \
                 it is proven to have existed."
            ));
        }
    }
}
