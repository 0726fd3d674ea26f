//! Checking a package, trusting nothing in it.
//!
//! The manifest's signature shows that nobody else has changed the package. All the rest holds against the bank
//! too: [`chain`] ties each record to the log, [`customer`] and [`story`] check the signatures, and the report is
//! written again and compared.

mod chain;
mod customer;
mod identity;
mod sign_in;
mod story;

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use jiff::Timestamp;
use procura_formats::log::Checkpoint;
use procura_rules::OperationId;
use procura_rules::dispute::{CustomerDisputes, DisputeCase, PackageSubject};
use procura_rules::text::moment;

pub(crate) use self::chain::{Shown, SoundChain};
use self::customer::CustomerKeys;
pub(crate) use self::identity::Identity;
pub(crate) use self::sign_in::SignIn;
pub(crate) use self::story::{Authority, History, Story};
use crate::manifest::{CHECKPOINT, FACTS, MANIFEST, Manifest, REPORT};
use crate::report::{self, account};
use crate::{BankKeys, Judgement, KeyPurpose, PackageFault, PackageFiles, finding};

/// What a sound package shows.
#[derive(Clone, Debug)]
pub struct VerifiedPackage {
    pub bank: String,
    pub made_at: Timestamp,
    /// That of its report, if it is an earlier one and reads otherwise than this version would write it.
    pub unchecked_edition: Option<NonZeroU32>,
    pub judgements: Vec<Judgement>,
    pub tally: EvidenceSummary,
}

/// How far the evidence goes, in sentences.
#[derive(Clone, Debug, Default)]
pub struct EvidenceSummary {
    pub proven: Vec<String>,
    pub on_the_banks_word: Vec<String>,
    pub missing: Vec<String>,
}

impl VerifiedPackage {
    /// For a terminal.
    pub fn lines(&self) -> Vec<String> {
        let mut lines =
            vec![format!("The package is sound. {} made it on {}.", self.bank, moment(self.made_at))];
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
        for Judgement { operation, summary, finding, reasons, .. } in &self.judgements {
            section(
                format!("{operation}: {}", finding.title()),
                &[std::slice::from_ref(summary), reasons].concat(),
            );
        }
        section("Proven".to_owned(), &self.tally.proven);
        section("On the bank's word".to_owned(), &self.tally.on_the_banks_word);
        section("Missing".to_owned(), &self.tally.missing);
        lines
            .extend([String::new(), format!("Read the {REPORT} inside this zip. No copy of it is checked.")]);
        lines
    }
}

pub fn verify(members: &PackageFiles, keys: &BankKeys) -> Result<VerifiedPackage, PackageFault> {
    verify_as(report::EDITION, members, keys)
}

/// As a version whose reports are of this edition.
pub fn verify_as(
    edition: NonZeroU32,
    members: &PackageFiles,
    keys: &BankKeys,
) -> Result<VerifiedPackage, PackageFault> {
    let manifest = Manifest::open(members, keys)?;
    // Or a bank could have any report pass unread, by naming an edition that does not exist.
    if manifest.edition > edition {
        return Err(PackageFault::too_new("edition", manifest.edition, edition));
    }
    let case = Case::examine(&manifest, members, keys)?;
    let derived = report::derive(&case)?;
    let written = |name| derived.iter().find(|(own, _)| *own == name).map(|(_, text)| text.as_bytes());
    members.text(REPORT)?;
    let differing =
        [REPORT, FACTS].into_iter().find(|name| members.0.get(*name).map(Vec::as_slice) != written(*name));
    if let Some(name) = differing.filter(|_| manifest.edition == edition) {
        return Err(PackageFault::new(name, "it differs from what the evidence shows"));
    }
    // A member that nothing checks could say anything under the bank's signature.
    let has_place = |name: &str| case.read.contains(name) || [REPORT, FACTS].contains(&name);
    if let Some(name) = manifest.members.keys().find(|name| !has_place(name)) {
        return Err(PackageFault::new(name, "the records have no place for it"));
    }
    let mut tally = account(&case);
    case.identities.iter().for_each(|identity| identity.add_to(&mut tally));
    Ok(VerifiedPackage {
        bank: manifest.bank.clone(),
        made_at: case.made_at,
        unchecked_edition: differing.map(|_| manifest.edition),
        judgements: case.judgements,
        tally,
    })
}

/// All the evidence in a package, once it has been checked.
pub(crate) struct Case<'m> {
    pub(crate) manifest: &'m Manifest,
    pub(crate) made_at: Timestamp,
    pub(crate) checkpoint: Checkpoint,
    /// The customer's, and then each grant's.
    pub(crate) chains: Vec<SoundChain>,
    pub(crate) histories: Vec<History>,
    pub(crate) disputes: CustomerDisputes,
    pub(crate) identities: Vec<Identity>,
    /// Of the operations that the package is about, oldest first.
    pub(crate) judgements: Vec<Judgement>,
    /// The members that it took.
    read: BTreeSet<String>,
}

/// Hands out members, and remembers which.
struct Reader<'a> {
    members: &'a PackageFiles,
    read: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    fn text(&mut self, name: &str) -> Result<&'a str, PackageFault> {
        self.read.insert(name.to_owned());
        self.members.text(name)
    }
}

impl<'m> Case<'m> {
    pub(crate) fn story(&self, id: &OperationId) -> Option<(&History, &Story)> {
        self.histories.iter().find_map(|history| Some((history, history.stories.get(id)?)))
    }

    pub(crate) fn examine(
        manifest: &'m Manifest,
        members: &PackageFiles,
        keys: &BankKeys,
    ) -> Result<Self, PackageFault> {
        let mut reader = Reader { members, read: BTreeSet::new() };
        let checkpoint = Checkpoint::open(reader.text(CHECKPOINT)?, keys.of(KeyPurpose::Log))
            .map_err(|error| PackageFault::new(CHECKPOINT, error))?;
        let chains =
            manifest.chains().map(|chain| SoundChain::read(chain, manifest, &checkpoint, &mut reader));
        let chains = chains.collect::<Result<Vec<_>, _>>()?;
        let Some((own, grants @ [_, ..])) = chains.split_first() else {
            return Err(PackageFault::new(MANIFEST, "it names no grant"));
        };

        let customer_keys = CustomerKeys::read(own)?;
        let export = &manifest.export;
        let mut histories = Vec::new();
        let mut identities = Vec::new();
        for chain in grants {
            let history = History::replay(chain, &export.subject, &customer_keys, keys)?;
            identities.extend(Identity::read_all(
                chain,
                &history,
                export.withholds_identity,
                keys,
                &mut reader,
            )?);
            histories.push(history);
        }
        let disputes = disputes_in(&histories);
        let mut judgements = Vec::new();
        for history in &histories {
            let notified = history.binding(&disputes).map(|case| case.dispute.notified);
            judgements.extend(finding::judge(history, notified, export));
        }
        judgements.sort_by_key(|judgement| judgement.asked_at);
        if let PackageSubject::Operations(ids) = &manifest.export.subject {
            let judged: BTreeSet<_> = judgements.iter().map(|judgement| &judgement.operation).collect();
            if let Some(id) = ids.iter().find(|id| !judged.contains(id)) {
                return Err(PackageFault::new(MANIFEST, format!("the records hold no terms for {id}")));
            }
        }
        Ok(Self {
            manifest,
            made_at: own.made_at,
            checkpoint,
            histories,
            disputes,
            identities,
            judgements,
            read: reader.read,
            chains,
        })
    }
}

/// A dispute is recorded in the chain of each grant that it concerns, and the log gives the order of them all.
fn disputes_in(histories: &[History]) -> CustomerDisputes {
    let mut notices: Vec<_> = histories.iter().flat_map(|history| &history.notices).collect();
    notices.sort_by_key(|(leaf, _)| *leaf);
    let grant_of = |id: &OperationId| {
        histories.iter().find_map(|history| Some(history.stories.get(id)?.grant.id.clone()))
    };
    CustomerDisputes::from_notices(notices.into_iter().map(|(_, dispute)| dispute.clone()), grant_of)
}

impl History {
    /// The dispute whose notice ended this grant's authority.
    pub(crate) fn binding<'d>(&self, disputes: &'d CustomerDisputes) -> Option<&'d DisputeCase> {
        let grant = self.grant.as_deref()?;
        disputes.binding(grant, |case| {
            self.notices.values().any(|notice| case.dispute.includes(&notice.id))
                && !case.dispute.released.contains(&grant.id)
        })
    }
}
