//! Examining all the evidence in a package. Making a package and verifying one both start here.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use procura_formats::log::{Checkpoint, CheckpointWithProof, TreeHead};
use procura_rules::OperationId;
use procura_rules::dispute::{CustomerDisputes, Export, PackageSubject};

use crate::bank_time::BankTime;
use crate::manifest::{CHECKPOINT, MANIFEST, Manifest, WITNESSED};
use crate::replay::{
    ApplicationHistory, CheckedIdentityProof, CustomerKeyHistory, GrantHistory, OperationHistory,
    PackageReader, VerifiedChain,
};
use crate::{BankKeys, Judgement, KeyPurpose, PackageFault, PackageFiles, finding};

/// All the evidence in a package, once it has been checked.
pub(crate) struct ExaminedPackage<'m> {
    pub(crate) manifest: &'m Manifest,
    pub(crate) made_at: Timestamp,
    pub(crate) time: BankTime,
    pub(crate) checkpoint: Checkpoint,
    /// Checkpoints of trees that `checkpoint` extends, by the name of the member. Their cosignatures are not checked yet,
    /// since only a resolver can say which witnesses count.
    pub(crate) witnessed: BTreeMap<String, String>,
    /// The customer's chain, and then each grant's.
    pub(crate) chains: Vec<VerifiedChain>,
    pub(crate) histories: Vec<GrantHistory>,
    /// Present in the package of an application, which has one chain and no grant.
    pub(crate) application: Option<ApplicationHistory>,
    pub(crate) disputes: CustomerDisputes,
    pub(crate) identities: Vec<CheckedIdentityProof>,
    /// The findings on the operations that the package is about, oldest first.
    pub(crate) judgements: Vec<Judgement>,
    /// The names of the files that the examination read.
    pub(crate) read: BTreeSet<String>,
}

impl<'m> ExaminedPackage<'m> {
    pub(crate) fn operation(&self, id: &OperationId) -> Option<(&GrantHistory, &OperationHistory)> {
        self.histories.iter().find_map(|history| Some((history, history.operations.get(id)?)))
    }

    pub(crate) fn examine(
        manifest: &'m Manifest,
        members: &PackageFiles,
        keys: &BankKeys,
    ) -> Result<Self, PackageFault> {
        let mut reader = PackageReader { members, read: BTreeSet::new() };
        let checkpoint = Checkpoint::open(reader.text(CHECKPOINT)?, &keys.of(KeyPurpose::Log))
            .map_err(|error| PackageFault::new(CHECKPOINT, error))?;
        let witnessed = read_witnessed(&checkpoint, &mut reader)?;
        let chains =
            manifest.chains().map(|chain| VerifiedChain::read(chain, manifest, &checkpoint, &mut reader));
        let chains = chains.collect::<Result<Vec<_>, _>>()?;
        let time = BankTime::of(manifest.regulation_e.as_ref());
        let mut application = None;
        let (own, grants) = match (&manifest.export.subject, chains.as_slice(), &manifest.customer) {
            (PackageSubject::Application(id), [own], None) => {
                application = Some(ApplicationHistory::replay(id, own, keys, &mut reader)?);
                (own, [].as_slice())
            }
            (PackageSubject::Application(_), ..) => {
                return Err(PackageFault::new(MANIFEST, "an application has no customer and no grant"));
            }
            (_, [own, grants @ ..], Some(_)) if !grants.is_empty() => (own, grants),
            _ => return Err(PackageFault::new(MANIFEST, "it names no grant")),
        };
        let customer_keys = CustomerKeyHistory::read(own, &time)?;
        let export = &manifest.export;
        let mut histories = Vec::new();
        let mut identities = Vec::new();
        for chain in grants {
            let history = GrantHistory::replay(chain, &export.subject, &customer_keys, keys)?;
            let subjects =
                history.operations.values().filter(|it| it.is_subject && !export.withholds_identity);
            let needed = subjects.filter_map(|recorded| recorded.proof).collect();
            identities.extend(CheckedIdentityProof::read_all(chain, &needed, keys, &mut reader)?);
            histories.push(history);
        }
        let disputes = disputes_in(&histories);
        let judgements = judge_all(&histories, &disputes, export, &time);
        if let PackageSubject::Operations(ids) = &manifest.export.subject {
            let judged: BTreeSet<_> = judgements.iter().map(|judgement| &judgement.operation).collect();
            if let Some(id) = ids.iter().find(|id| !judged.contains(id)) {
                return Err(PackageFault::new(MANIFEST, format!("the records hold no terms for {id}")));
            }
        }
        Ok(Self {
            manifest,
            made_at: own.made_at,
            time,
            checkpoint,
            witnessed,
            histories,
            application,
            disputes,
            identities,
            judgements,
            read: reader.read,
            chains,
        })
    }
}

fn read_witnessed(
    checkpoint: &Checkpoint,
    reader: &mut PackageReader<'_>,
) -> Result<BTreeMap<String, String>, PackageFault> {
    let mut witnessed = BTreeMap::new();
    for name in reader.members.0.keys().filter(|name| name.starts_with(WITNESSED)) {
        let note =
            CheckpointWithProof::parse(reader.text(name)?).and_then(|CheckpointWithProof { proof, note }| {
                checkpoint.head().check_extends(&TreeHead::claimed(&note)?, &proof).map(|()| note)
            });
        witnessed.insert(name.clone(), note.map_err(|error| PackageFault::new(name, error))?);
    }
    Ok(witnessed)
}

/// A dispute is recorded in the chain of each grant that it concerns, and the log gives the order of them all.
pub(crate) fn disputes_in(histories: &[GrantHistory]) -> CustomerDisputes {
    let mut notices: Vec<_> = histories.iter().flat_map(|history| &history.notices).collect();
    notices.sort_by_key(|(leaf, _)| *leaf);
    let grant_of = |id: &OperationId| {
        histories.iter().find_map(|history| Some(history.operations.get(id)?.grant.id.clone()))
    };
    CustomerDisputes::from_notices(notices.into_iter().map(|(_, dispute)| dispute.clone()), grant_of)
}

/// The findings on the operations that `export` is about, oldest first.
pub(crate) fn judge_all(
    histories: &[GrantHistory],
    disputes: &CustomerDisputes,
    export: &Export,
    time: &BankTime,
) -> Vec<Judgement> {
    let mut judgements = Vec::new();
    for history in histories {
        let notified = history.binding(disputes).map(|case| case.dispute.notified);
        judgements.extend(finding::judge(history, notified, export, time));
    }
    judgements.sort_by_key(|judgement| judgement.asked_at);
    judgements
}
