//! The manifest: what a package is about, and the hash of every other member.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use procura_formats::Digest;
use procura_formats::jose::{Jws, SigningKey};
use procura_rules::CustomerId;
use procura_rules::dispute::{Export, PackageSubject};
use procura_rules::proof::Identification;
use procura_rules::record::{Chain, RecordClass, RecordEntry, RecordKind};
use procura_rules::regulation_e::Calendar;
use serde::{Deserialize, Serialize};

use crate::{BankKeys, KeyPurpose, PackageFault, PackageFiles};

/// Every format keeps the manifest's name, its `format` and its signature, so that any version can name a later one.
pub(crate) const FORMAT: NonZeroU32 = NonZeroU32::new(2).unwrap();
pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const SIGNATURE: &str = "manifest.jws";
const SIGNATURE_TYPE: &str = "procura-package+jwt";
/// The name of the report inside a package.
pub const REPORT: &str = "report.html";
pub(crate) const CHECKPOINT: &str = "log/checkpoint";
/// The folder of the checkpoints that witnesses have cosigned.
pub(crate) const WITNESSED: &str = "log/witnessed/";
pub(crate) const FACTS: &str = "regulation-e.json";

/// The file `manifest.json`, which the bank signs: what the package is about, and the hash of every other file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The version of the package's format.
    pub format: NonZeroU32,
    /// The version of the report's wording. See [`crate::EDITION`].
    #[serde(default = "first_edition")]
    pub edition: NonZeroU32,
    /// The bank's name.
    pub bank: String,
    /// The gateway's address.
    pub origin: String,
    /// The customer whose records these are. The package of an application has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub customer: Option<CustomerId>,
    /// What was asked for. Each chain in the package ends with a record of this same export.
    pub export: Export,
    /// The bank's business days and time zone, or `None` if it has set none.
    pub regulation_e: Option<Calendar>,
    /// The SHA-256 hash of each other file, by its name.
    pub members: BTreeMap<String, Digest>,
}

fn first_edition() -> NonZeroU32 {
    NonZeroU32::MIN
}

#[derive(Serialize, Deserialize)]
struct ManifestSignatureClaims {
    manifest: Digest,
}

/// A member of `identity/`: what a proof's record holds under seal.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DisclosedIdentity {
    pub(crate) presentation: String,
    pub(crate) identification: Identification,
}

/// A customer's id may hold anything, so it is in no name.
fn folder(chain: &Chain) -> &str {
    match chain {
        Chain::Grant(id) => id.as_str(),
        Chain::Application(id) => id.as_str(),
        _ => "customer",
    }
}

pub(crate) fn records_name(chain: &Chain) -> String {
    format!("records/{}.jsonl", folder(chain))
}

pub(crate) fn inclusion_name(chain: &Chain, number: i64) -> String {
    format!("log/{}/{number}.tlog-proof", folder(chain))
}

pub(crate) fn identity_name(chain: &Chain, number: i64) -> String {
    format!("identity/{}/{number}.json", folder(chain))
}

/// The records whose place in the log matters: it orders them across chains, and dates them for whoever kept a
/// checkpoint. The last record of each chain has a proof too, and so vouches for every core record. A routine record is
/// vouched for by the record after it, and has a proof of its own where the package skips that one.
pub(crate) fn needs_inclusion(kind: RecordKind) -> bool {
    kind.class() == RecordClass::Authority
        || matches!(
            kind,
            RecordKind::Approval | RecordKind::AppApproval | RecordKind::Applied | RecordKind::Attempt
        )
}

/// Whether a record is part of what was asked for.
pub(crate) fn is_about(subject: &PackageSubject, entry: &RecordEntry) -> bool {
    match subject {
        PackageSubject::Operations(ids) => entry.event.operation().is_some_and(|id| ids.contains(&id)),
        PackageSubject::Session(sid) => entry.session.as_ref().is_some_and(|session| session.sid == *sid),
        PackageSubject::Grant => matches!(entry.chain(), Chain::Grant(_)),
        PackageSubject::Application(_) => matches!(entry.chain(), Chain::Application(_)),
    }
}

impl Manifest {
    pub(crate) fn chains(&self) -> impl Iterator<Item = Chain> {
        let first = match &self.export.subject {
            PackageSubject::Application(id) => Some(Chain::Application(id.clone())),
            _ => self.customer.clone().map(Chain::Customer),
        };
        first.into_iter().chain(self.export.grants.iter().cloned().map(Chain::Grant))
    }

    /// Lists the members as they now are, and adds itself and its signature to them.
    pub fn seal(mut self, members: &mut PackageFiles, key: &SigningKey) -> Result<(), PackageFault> {
        self.members = members
            .0
            .iter()
            .filter(|(name, _)| is_listed(name))
            .map(|(name, bytes)| (name.clone(), Digest::of(bytes)))
            .collect();
        let text = serde_json::to_vec_pretty(&self).map_err(|error| PackageFault::new(MANIFEST, error))?;
        let jws = key
            .sign(SIGNATURE_TYPE, &ManifestSignatureClaims { manifest: Digest::of(&text) })
            .map_err(|error| PackageFault::new(SIGNATURE, error))?;
        members.0.extend([(MANIFEST.to_owned(), text), (SIGNATURE.to_owned(), jws.into_bytes())]);
        Ok(())
    }

    /// The manifest, if the bank signed it and the members are just those that it lists.
    pub(crate) fn open(members: &PackageFiles, keys: &BankKeys) -> Result<Self, PackageFault> {
        if !members.0.contains_key(SIGNATURE) && members.0.keys().any(|name| name.ends_with("/manifest.jws"))
        {
            let problem = "it is inside a folder, so this was unpacked and zipped again. Check the zip that the bank made";
            return Err(PackageFault::new(SIGNATURE, problem));
        }
        let signed = Jws::parse(members.text(SIGNATURE)?).and_then(|jws| {
            jws.verify_typed::<ManifestSignatureClaims>(SIGNATURE_TYPE, &keys.set(KeyPurpose::Package))
        });
        let signed = signed.map_err(|error| {
            PackageFault::new(SIGNATURE, format!("no package key in the keys file signed it ({error}). Either the keys are another bank's or out of \
                 date, or the package is forged. Get the latest keys from the bank"))
        })?;
        let text = members.text(MANIFEST)?;
        if Digest::of(text) != signed.manifest {
            return Err(PackageFault::new(MANIFEST, "it is not the one that the bank signed"));
        }
        #[derive(Deserialize)]
        struct FormatOnly {
            format: NonZeroU32,
        }
        let FormatOnly { format } =
            serde_json::from_str(text).map_err(|error| PackageFault::new(MANIFEST, error))?;
        if format > FORMAT {
            return Err(PackageFault::too_new(MANIFEST, "format", format, FORMAT));
        }
        let manifest: Self =
            serde_json::from_str(text).map_err(|error| PackageFault::new(MANIFEST, error))?;
        for (name, hash) in &manifest.members {
            let bytes = members.0.get(name).ok_or_else(|| PackageFault::new(name, "it is missing"))?;
            if Digest::of(bytes) != *hash {
                return Err(PackageFault::new(
                    name,
                    "it has been changed since the bank signed the manifest",
                ));
            }
        }
        match members.0.keys().find(|name| is_listed(name) && !manifest.members.contains_key(*name)) {
            Some(name) => Err(PackageFault::new(
                name,
                "the manifest does not list it, so it was added later. Check the zip that the bank made",
            )),
            None => Ok(manifest),
        }
    }
}

fn is_listed(name: &str) -> bool {
    name != MANIFEST && name != SIGNATURE
}
