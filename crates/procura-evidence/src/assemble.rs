//! Making a package from its chains, and choosing what it discloses.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use procura_formats::Digest;
use procura_formats::jose::SigningKey;
use procura_formats::log::{Checkpoint, CheckpointWithProof, Inclusion};
use procura_formats::seal::SealKey;
use procura_rules::CustomerId;
use procura_rules::dispute::{Export, PackageSubject};
use procura_rules::record::{Chain, Event, Record, RecordClass, RecordEntry, RecordKind, escape_invisible};
use procura_rules::regulation_e::Calendar;

use crate::examine::ExaminedPackage;
use crate::manifest::{self, CHECKPOINT, DisclosedIdentity, FORMAT, Manifest, WITNESSED, is_about};
use crate::selection::Selection;
use crate::{BankKeys, MAX_BYTES, PackageFault, PackageFiles, report};

/// What a package says of the bank that made it.
#[derive(Clone, Debug)]
pub struct BankDetails {
    /// The bank's name.
    pub bank: String,
    /// The gateway's public address.
    pub origin: String,
    /// The bank's business days and time zone, for the Regulation E deadlines. `None` if it has set none.
    pub regulation_e: Option<Calendar>,
}

/// Makes a package in four steps:
///
/// 1. Show [`Self::survey`] the core records of each of [`Self::chains`], and all of its records if the package
///    [is about a session](Self::surveys_routine_records).
/// 2. Give [`Self::add`] the records of each chain that are [`Self::selected`].
/// 3. Give [`Self::prove`] a proof for each of [`Self::to_prove`], and [`Self::add_witnessed`] the earliest cosigned
///    checkpoints that have the records which [need a date](Self::needs_date).
/// 4. Call [`Self::finish`].
pub struct PackageBuilder {
    manifest: Manifest,
    seal: SealKey,
    /// The sessions that the operations were part of, and the identity proofs that they rest on.
    sessions: BTreeSet<Digest>,
    proofs: BTreeSet<Digest>,
    selections: HashMap<Chain, Selection>,
    /// The record that was added last.
    last: Option<AddedRecord>,
    to_prove: Vec<(Chain, i64)>,
    to_date: HashSet<(Chain, i64)>,
    members: PackageFiles,
    bytes: usize,
    names_staff: bool,
}

struct AddedRecord {
    chain: Chain,
    number: i64,
    is_core: bool,
}

impl PackageBuilder {
    /// Starts the package that `export` describes. `seal` opens the identity proofs that it must disclose.
    pub fn new(details: BankDetails, customer: Option<CustomerId>, export: Export, seal: SealKey) -> Self {
        let BankDetails { bank, origin, regulation_e } = details;
        let manifest = Manifest {
            format: FORMAT,
            edition: report::EDITION,
            bank,
            origin,
            customer,
            export,
            regulation_e,
            members: BTreeMap::new(),
        };
        Self {
            manifest,
            seal,
            sessions: BTreeSet::new(),
            proofs: BTreeSet::new(),
            selections: HashMap::new(),
            last: None,
            to_prove: Vec::new(),
            to_date: HashSet::new(),
            members: PackageFiles::default(),
            bytes: 0,
            names_staff: false,
        }
    }

    /// The chains that the package must hold: the customer's and then each grant's, or an application's alone.
    pub fn chains(&self) -> Vec<Chain> {
        self.manifest.chains().collect()
    }

    /// Whether [`Self::survey`] needs routine records too. Only a record's body says which session it is of.
    pub fn surveys_routine_records(&self) -> bool {
        matches!(self.manifest.export.subject, PackageSubject::Session(_))
    }

    /// Notes whether the package needs a record, and the session and identity proof of one that it is about, so that
    /// related records are disclosed too.
    pub fn survey(&mut self, chain: &Chain, record: &Record) -> Result<(), PackageFault> {
        let entry = record.entry().map_err(|error| record_fault(chain, record.number, &error))?;
        let subject = &self.manifest.export.subject;
        let entry = entry.filter(|entry| is_about(subject, entry));
        self.selections.entry(chain.clone()).or_default().add(subject, record, entry.is_some());
        if let Some(entry) = entry.filter(|entry| entry.event.kind().class() == RecordClass::Operation) {
            self.sessions.extend(entry.session.as_ref().map(|session| session.key()));
            if let Event::Attempt { proof, .. } = entry.event {
                self.proofs.extend(proof);
            }
        }
        Ok(())
    }

    /// The numbers of the records that the package needs from a surveyed chain, in order. Some may have been pruned.
    pub fn selected(&mut self, chain: &Chain) -> Vec<i64> {
        self.selections.remove(chain).unwrap_or_default().into_numbers(&self.manifest.export.subject)
    }

    fn is_relevant(&self, entry: &RecordEntry) -> bool {
        is_about(&self.manifest.export.subject, entry)
            || entry.session.as_ref().is_some_and(|session| self.sessions.contains(&session.key()))
    }

    /// Adds a chain's next selected record, which must name the hash of the record before it. The body of a read is
    /// withheld, for privacy, unless it bears on the package's subject.
    pub fn add(&mut self, chain: &Chain, mut record: Record) -> Result<(), PackageFault> {
        let name = manifest::records_name(chain);
        let number = record.number;
        let fault = |problem: &dyn std::fmt::Display| record_fault(chain, number, problem);
        let added = AddedRecord { chain: chain.clone(), number, is_core: record.is_core() };
        let before = self.last.replace(added).filter(|before| before.chain == *chain);
        if before.as_ref().map_or(0, |before| before.number) == number - 1 {
            record.previous = None;
        } else if let Some(before) = before.filter(|before| !before.is_core) {
            self.to_prove.push((before.chain, before.number));
        }
        if let Some(entry) = record.entry().map_err(|error| fault(&error))? {
            let kind: RecordKind = entry.event.kind();
            if let Event::Applied { operation, signed } = &entry.event {
                let details = signed.details(operation, &self.seal);
                let details = details.ok_or_else(|| fault(&"seal.key is not the key that sealed it"))?;
                let text = serde_json::to_string_pretty(&details).map_err(|error| fault(&error))?;
                self.write(manifest::identity_name(chain, number), escape_invisible(&text).as_bytes())?;
            }
            match &entry.event {
                Event::Export(export) if *export == self.manifest.export => {
                    self.to_prove.push((chain.clone(), number));
                    self.to_date.insert((chain.clone(), number));
                }
                _ if kind.class() == RecordClass::Read && !self.is_relevant(&entry) => record.body = None,
                Event::Proof { proof, presentation, .. }
                    if !self.manifest.export.withholds_identity
                        && (self.proofs.contains(&proof.id) || self.is_relevant(&entry)) =>
                {
                    let opened =
                        proof.presentation(presentation, &self.seal).zip(proof.identification(&self.seal));
                    let (presentation, identification) =
                        opened.ok_or_else(|| fault(&"seal.key is not the key that sealed it"))?;
                    let unsealed =
                        serde_json::to_string_pretty(&DisclosedIdentity { presentation, identification });
                    self.write(
                        manifest::identity_name(chain, number),
                        escape_invisible(&unsealed.map_err(|error| fault(&error))?).as_bytes(),
                    )?;
                }
                _ if manifest::needs_inclusion(kind) => {
                    self.to_prove.push((chain.clone(), number));
                    if is_about(&self.manifest.export.subject, &entry) {
                        self.to_date.insert((chain.clone(), number));
                    }
                }
                _ => {}
            }
            self.names_staff |= record.body.is_some() && entry.clone().without_staff_names() != entry;
        }
        let line = serde_json::to_string(&record).map_err(|error| fault(&error))? + "\n";
        self.write(name, escape_invisible(&line).as_bytes())
    }

    /// Whether a disclosed record names a member of staff, as records of format 1 may.
    pub fn names_staff(&self) -> bool {
        self.names_staff
    }

    /// The chain and number of each record that needs a proof of its inclusion in the log.
    pub fn to_prove(&self) -> Vec<(Chain, i64)> {
        self.to_prove.clone()
    }

    /// Adds the proof that one record is in the log at `checkpoint`.
    pub fn prove(
        &mut self,
        chain: &Chain,
        number: i64,
        proof: &Inclusion,
        checkpoint: &Checkpoint,
    ) -> Result<(), PackageFault> {
        self.write(manifest::inclusion_name(chain, number), proof.text(checkpoint).as_bytes())
    }

    /// Whether it matters since when a record that is to be proven has existed: it is a step of what the package is
    /// about, or the record of the package itself.
    pub fn needs_date(&self, record: &(Chain, i64)) -> bool {
        self.to_date.contains(record)
    }

    /// Adds checkpoints that witnesses have cosigned, each with the proof that the package's own extends it.
    pub fn add_witnessed(&mut self, checkpoints: &[CheckpointWithProof]) -> Result<(), PackageFault> {
        (1..).zip(checkpoints).try_for_each(|(number, checkpoint): (u32, _)| {
            self.write(format!("{WITNESSED}{number}.cosigned"), checkpoint.text().as_bytes())
        })
    }

    /// Writes the report and signs the package. The evidence is first examined as a stranger would, so the bank never
    /// signs a package that would fail.
    pub fn finish(
        mut self,
        checkpoint: &Checkpoint,
        keys: &BankKeys,
        key: &SigningKey,
    ) -> Result<PackageFiles, PackageFault> {
        self.write(CHECKPOINT.to_owned(), checkpoint.note().as_bytes())?;
        let derived = report::derive(&ExaminedPackage::examine(&self.manifest, &self.members, keys)?)?;
        self.members.0.extend(derived.into_iter().map(|(name, text)| (name.to_owned(), text.into_bytes())));
        self.manifest.seal(&mut self.members, key).map(|()| self.members)
    }

    fn write(&mut self, name: String, bytes: &[u8]) -> Result<(), PackageFault> {
        self.bytes += bytes.len();
        if self.bytes > MAX_BYTES {
            return Err(PackageFault::new(&name, "the package would pass its limit of 256 MiB"));
        }
        self.members.0.entry(name).or_default().extend(bytes);
        Ok(())
    }
}

fn record_fault(chain: &Chain, number: i64, problem: &dyn std::fmt::Display) -> PackageFault {
    PackageFault::new(&manifest::records_name(chain), format!("record {number}: {problem}"))
}
