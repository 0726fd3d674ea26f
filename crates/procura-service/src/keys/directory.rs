//! The directory of keys: reading it, adding to it, and retiring what no longer signs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use procura_evidence::KeyPurpose;
use procura_formats::jose::{Algorithm, PublicKey, SigningKey};
use procura_formats::random;
use procura_formats::seal::SealKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::certificate::CertificateSubject;
use super::hsm::{self, Hsm};
use super::{KeyRings, SEAL, StoredKey, missing, usable, write_private};
use crate::config::Config;
use crate::error::StartError;

const STAMP: &str = "%Y%m%dT%H%M%SZ";
/// How long an HSM's key is kept after its successor starts. This is longer than a node takes to read the directory
/// again.
const HANDOVER: SignedDuration = SignedDuration::from_secs(15);

/// The directory that holds the gateway's keys. With an HSM, new keys are made inside that, and the directory only
/// names them.
#[derive(Debug)]
pub struct KeyDirectory {
    pub(super) path: PathBuf,
    pub(super) hsm: Option<Arc<Hsm>>,
    has_certificate: bool,
}

/// The contents of a `.hsm` file: a key's id in the HSM, and its public half.
#[derive(Serialize, Deserialize)]
struct HsmKeyFile {
    id: String,
    public: PublicKey,
}

/// One line of `procura keys list`.
#[derive(Debug)]
pub struct KeyListing {
    /// What the key signs.
    pub purpose: KeyPurpose,
    /// Its JWK thumbprint.
    pub kid: String,
    /// When it starts to sign. `None` for the first key of its purpose.
    pub from: Option<Timestamp>,
    /// `past`, `signing` or `next`.
    pub state: &'static str,
    /// Where its private half is: `file`, `hsm` or `destroyed`.
    pub location: &'static str,
}

impl KeyDirectory {
    /// The directory that the configuration names.
    pub fn of(config: &Config) -> Self {
        Self {
            path: config.keys_directory(),
            hsm: config.file.hsm.as_ref().map(|table| Arc::new(Hsm::new(config, table))),
            has_certificate: config.file.verifier.certificate.is_some(),
        }
    }

    pub(super) fn of_files(path: &Path) -> Self {
        Self { path: path.to_owned(), hsm: None, has_certificate: false }
    }

    /// Whether a new key for this purpose is of no use until somebody else has certified it.
    pub fn needs_certificate(&self, purpose: KeyPurpose) -> bool {
        purpose == KeyPurpose::Request && self.has_certificate
    }

    /// Makes the keys of a new gateway, and returns how many it made. It never overwrites one.
    pub fn create(&self, replace_lost: bool) -> Result<usize, StartError> {
        let seal = self.path.join(SEAL);
        let rings = if self.path.exists() { self.read()? } else { KeyRings::new() };
        let lacking: Vec<_> =
            KeyPurpose::ALL.into_iter().filter(|purpose| !rings.contains_key(purpose)).collect();
        let count = lacking.len() + usize::from(!seal.exists());
        if count > 0 && !rings.is_empty() && !replace_lost {
            return Err(StartError::file(
                &self.path,
                "some of its keys are missing, and nothing was changed. Restore them from your backup: with new ones, old \
                 evidence may not verify and customers may be unable to sign. If they are lost for good, add --replace-lost",
            ));
        }
        if !seal.exists() {
            save(&seal, &SealKey::generate_text())?;
        }
        lacking.into_iter().try_for_each(|purpose| self.generate(purpose, Timestamp::MIN)).map(|()| count)
    }

    /// Adds a key for each purpose, which signs from `from` on, and retires those that had stopped by `now`.
    /// A key that was to take over later is destroyed, since it may be what was stolen. Returns the files of those.
    pub fn rotate(
        &self,
        purposes: &[KeyPurpose],
        from: Timestamp,
        now: Timestamp,
    ) -> Result<Vec<PathBuf>, StartError> {
        let before = self.read_whole(now)?;
        let mut overtaken = Vec::new();
        for (&purpose, ring) in before.iter().filter(|(purpose, _)| purposes.contains(purpose)) {
            self.generate(purpose, from)?;
            for (&later, key) in ring.range(from.max(now)..).filter(|(_, key)| key.private.is_some()) {
                let file = self.destroy(purpose, later, key)?;
                remove(&file)?;
                overtaken.push(file);
            }
        }
        self.retire_among(&before, purposes, now).map(|_| overtaken)
    }

    /// Destroys the private half of each key that has stopped signing. Returns how many there were.
    pub fn retire(&self, now: Timestamp) -> Result<usize, StartError> {
        self.retire_among(&self.read_whole(now)?, &KeyPurpose::ALL, now)
    }

    fn retire_among(
        &self,
        rings: &KeyRings,
        purposes: &[KeyPurpose],
        now: Timestamp,
    ) -> Result<usize, StartError> {
        let mut count = 0;
        for (&purpose, ring) in rings.iter().filter(|(purpose, _)| purposes.contains(purpose)) {
            let starts = || ring.range(..=now).rev();
            for ((&from, key), (&successor, _)) in starts().skip(1).zip(starts()) {
                // A node holds a file's key in memory, but needs the token's until it has read the directory again.
                // Without the token, the file is the only note of what is left to destroy there.
                let must_stay = key.hsm_id.is_some() && (self.hsm.is_none() || now < successor + HANDOVER);
                if key.private.is_some() && !must_stay {
                    let file = self.destroy(purpose, from, key)?;
                    save(&self.file(purpose, from, "jwk"), &json!(key.public).to_string())?;
                    remove(&file)?;
                    count += 1;
                }
            }
        }
        Ok(count)
    }

    /// Destroys the private key in the HSM, if it is held there. Returns the path of the key's file, which stays.
    fn destroy(&self, purpose: KeyPurpose, from: Timestamp, key: &StoredKey) -> Result<PathBuf, StartError> {
        let file = self.file(purpose, from, if key.is_in_a_file() { "pem" } else { "hsm" });
        if let (Some(id), Some(hsm)) = (&key.hsm_id, &self.hsm) {
            hsm.destroy(id).map_err(|cause| StartError::file(&file, cause))?;
        }
        Ok(file)
    }

    /// Every key, by purpose and then by age.
    pub fn list(&self, now: Timestamp) -> Result<Vec<KeyListing>, StartError> {
        let mut listed = Vec::new();
        for (&purpose, ring) in &self.read()? {
            let current = usable(ring, now).next().map(|(from, _)| *from);
            listed.extend(ring.iter().map(|(&from, key)| KeyListing {
                purpose,
                kid: key.public.thumbprint().to_string(),
                from: Some(from).filter(|from| *from != Timestamp::MIN),
                state: match current {
                    Some(current) if current == from => "signing",
                    Some(current) if current < from => "next",
                    _ => "past",
                },
                location: match key {
                    StoredKey { private: None, .. } => "destroyed",
                    StoredKey { hsm_id: None, .. } => "file",
                    _ => "hsm",
                },
            }));
        }
        Ok(listed)
    }

    /// A certificate signing request for the newest request key, in PEM.
    pub fn signing_request(&self, config: &Config) -> Result<String, StartError> {
        let newest =
            self.read()?.remove(&KeyPurpose::Request).and_then(|mut ring| ring.pop_last()?.1.private);
        CertificateSubject::of(config)
            .signing_request(&newest.ok_or_else(|| self.lacks(KeyPurpose::Request))?)
    }

    fn generate(&self, purpose: KeyPurpose, from: Timestamp) -> Result<(), StartError> {
        let [pem, in_token, retired] =
            ["pem", "hsm", "jwk"].map(|extension| self.file(purpose, from, extension));
        if let Some(path) = [&pem, &in_token, &retired].into_iter().find(|path| path.exists()) {
            return Err(StartError::file(path, "a key starts at that moment already. Try again in a second"));
        }
        if let Some(hsm) = &self.hsm {
            let id = random::text::<12>();
            let label = format!("procura {}", stem(purpose, from));
            let public = hsm.generate(&id, label, purpose.algorithm()).map_err(StartError::Setting)?;
            return save(&in_token, &json!(HsmKeyFile { id, public }).to_string());
        }
        let key = if purpose.algorithm() == Algorithm::EdDSA {
            SigningKey::generate_ed25519()
        } else {
            SigningKey::generate()
        };
        save(&pem, &key.and_then(|key| key.to_pem()).map_err(|error| StartError::file(&pem, error))?)
    }

    /// Reads the keys, and fails unless every purpose has one to sign with.
    pub(super) fn read_whole(&self, now: Timestamp) -> Result<KeyRings, StartError> {
        let rings = self.read()?;
        let is_lacking =
            |purpose: &KeyPurpose| rings.get(purpose).is_none_or(|ring| usable(ring, now).next().is_none());
        match KeyPurpose::ALL.into_iter().find(is_lacking) {
            Some(purpose) => Err(self.lacks(purpose)),
            None => Ok(rings),
        }
    }

    fn lacks(&self, purpose: KeyPurpose) -> StartError {
        let extension = if self.hsm.is_some() { "hsm" } else { "pem" };
        missing(&self.file(purpose, Timestamp::MIN, extension), &"there is no such key")
    }

    fn read(&self) -> Result<KeyRings, StartError> {
        let files = std::fs::read_dir(&self.path)
            .and_then(|files| files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>, _>>());
        let mut rings = KeyRings::new();
        for path in files.map_err(|error| missing(&self.path, &error))? {
            let Some(KeyFileName { purpose, from, extension }) = parse_file_name(&path) else { continue };
            let key =
                self.read_key(&path, purpose, extension).map_err(|error| StartError::file(&path, error))?;
            if key.public.own_algorithm() != purpose.algorithm() {
                return Err(StartError::file(
                    &path,
                    format!("a {purpose} key must be for {}", purpose.algorithm()),
                ));
            }
            // A copy over an older directory leaves a private half beside its `.jwk`. It is still to be retired.
            let ring = rings.entry(purpose).or_default();
            match ring.get(&from) {
                Some(other) if other.public != key.public => {
                    return Err(StartError::file(
                        &path,
                        "another file names another key for the same moment",
                    ));
                }
                Some(other) if other.private.is_some() => {}
                _ => drop(ring.insert(from, key)),
            }
        }
        Ok(rings)
    }

    fn read_key(
        &self,
        path: &Path,
        purpose: KeyPurpose,
        extension: &str,
    ) -> Result<StoredKey, Box<dyn std::error::Error>> {
        let text = std::fs::read_to_string(path)?;
        Ok(match extension {
            "pem" => {
                let private = SigningKey::from_pem(&text)?;
                StoredKey { public: private.public().clone(), private: Some(private), hsm_id: None }
            }
            "hsm" => {
                let HsmKeyFile { id, public } = serde_json::from_str(&text)?;
                let hsm = self.hsm.clone();
                let hsm_id = Some(id.clone());
                let private = SigningKey::held_elsewhere(public.clone(), move |message| {
                    hsm::sign(hsm.as_ref(), &id, purpose.algorithm(), message)
                        .inspect_err(|cause| tracing::error!(%purpose, cause, "nothing was signed"))
                        .ok()
                });
                StoredKey { public, private: Some(private?), hsm_id }
            }
            _ => StoredKey { public: serde_json::from_str(&text)?, private: None, hsm_id: None },
        })
    }

    pub(super) fn file(&self, purpose: KeyPurpose, from: Timestamp, extension: &str) -> PathBuf {
        self.path.join(format!("{}.{extension}", stem(purpose, from)))
    }
}

fn stem(purpose: KeyPurpose, from: Timestamp) -> String {
    if from == Timestamp::MIN { purpose.to_string() } else { format!("{purpose}.{}", from.strftime(STAMP)) }
}

/// What the name of a key's file says.
struct KeyFileName<'a> {
    purpose: KeyPurpose,
    /// When the key starts to sign.
    from: Timestamp,
    extension: &'a str,
}

/// `None` for any file that is not a key's, which is left alone.
fn parse_file_name(path: &Path) -> Option<KeyFileName<'_>> {
    let extension =
        path.extension()?.to_str().filter(|extension| ["pem", "hsm", "jwk"].contains(extension))?;
    let stem = path.file_stem()?.to_str()?;
    let (name, from) = match stem.split_once('.') {
        Some((name, stamp)) => {
            (name, Offset::UTC.to_timestamp(jiff::civil::DateTime::strptime(STAMP, stamp).ok()?).ok()?)
        }
        None => (stem, Timestamp::MIN),
    };
    let purpose = KeyPurpose::ALL.into_iter().find(|purpose| purpose.as_str() == name)?;
    Some(KeyFileName { purpose, from, extension })
}

fn save(path: &Path, text: &str) -> Result<(), StartError> {
    write_private(path, text).map_err(|error| StartError::file(path, error))
}

fn remove(path: &Path) -> Result<(), StartError> {
    std::fs::remove_file(path).map_err(|error| StartError::file(path, error))
}
