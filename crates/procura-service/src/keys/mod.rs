//! The gateway's own keys, one for each purpose, in a directory.
//!
//! `revision.pem` is the first key of its purpose, and `revision.20270301T120000Z.pem` takes over at that moment.
//! For a key in an HSM the file ends in `.hsm`, and holds only its id there and its public half.
//! A key that no longer signs is kept as its public half, `.jwk`, so that old evidence still verifies.

mod certificate;
mod directory;
mod hsm;
mod private_file;
mod signer;
mod workers;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{PoisonError, RwLock};

use jiff::Timestamp;
use procura_evidence::{BankKeys, KeyPurpose};
use procura_formats::jose::{JoseError, PublicKey, SigningKey};
use procura_formats::seal::SealKey;
use procura_store::Store;

pub(crate) use self::certificate::CertificateSubject;
pub use self::directory::{KeyDirectory, KeyListing};
pub use self::private_file::write_private;
pub(crate) use self::signer::KeySigner;
use crate::config::Config;
use crate::error::StartError;

const SEAL: &str = "seal.key";

/// The gateway's signing keys and its sealing key, as last read from their directory.
#[derive(Debug)]
pub struct Keys {
    directory: KeyDirectory,
    rings: RwLock<KeyRings>,
    /// Encrypts and authenticates what a browser or an agent carries for the gateway.
    pub seal: SealKey,
}

/// The keys of each purpose.
type KeyRings = BTreeMap<KeyPurpose, KeyRing>;
/// One purpose's keys, by the moment at which each starts to sign.
type KeyRing = BTreeMap<Timestamp, StoredKey>;

/// One signing key, whether past, present or to come.
#[derive(Debug)]
struct StoredKey {
    public: PublicKey,
    /// The private half, or `None` once the key is retired.
    private: Option<SigningKey>,
    /// Its id in the token, if that is where it is.
    hsm_id: Option<String>,
}

impl StoredKey {
    fn is_in_a_file(&self) -> bool {
        self.private.is_some() && self.hsm_id.is_none()
    }
}

impl Keys {
    /// Makes a new gateway's keys as files, with no HSM. See [`KeyDirectory::create`].
    pub fn create(directory: &Path) -> Result<(), StartError> {
        KeyDirectory::of_files(directory).create(false).map(drop)
    }

    /// Rotates keys that are files, with no HSM. See [`KeyDirectory::rotate`].
    pub fn rotate(
        directory: &Path,
        purposes: &[KeyPurpose],
        from: Timestamp,
        now: Timestamp,
    ) -> Result<(), StartError> {
        KeyDirectory::of_files(directory).rotate(purposes, from, now).map(drop)
    }

    /// Reads the keys that the configuration names. An HSM is not reached until something is signed.
    pub fn open(config: &Config, now: Timestamp) -> Result<Self, StartError> {
        Self::read(KeyDirectory::of(config), now)
    }

    /// Reads the keys in a directory, with no HSM.
    pub fn load(directory: &Path, now: Timestamp) -> Result<Self, StartError> {
        Self::read(KeyDirectory::of_files(directory), now)
    }

    fn read(directory: KeyDirectory, now: Timestamp) -> Result<Self, StartError> {
        let keys = Self { seal: Self::load_seal(&directory.path)?, directory, rings: RwLock::default() };
        keys.reload(now).map(|()| keys)
    }

    /// Reads only the sealing key in a directory.
    pub fn load_seal(directory: &Path) -> Result<SealKey, StartError> {
        let path = directory.join(SEAL);
        let text = std::fs::read_to_string(&path).map_err(|error| missing(&path, &error))?;
        SealKey::from_text(&text).map_err(|error| StartError::file(&path, error))
    }

    /// Reads the directory again. If anything is wrong there, the keys stay as they were.
    pub(crate) fn reload(&self, now: Timestamp) -> Result<(), StartError> {
        let rings = self.directory.read_whole(now)?;
        for (&purpose, ring) in rings.iter().filter(|_| self.directory.hsm.is_some()) {
            if let Some((&from, _)) = ring.last_key_value().filter(|(_, key)| key.is_in_a_file()) {
                return Err(StartError::file(
                    &self.directory.file(purpose, from, "pem"),
                    format!(
                        "the configuration has [hsm], but the newest {purpose} key is this file. \
                         `procura keys rotate --purpose {purpose}` moves it to the HSM, and `procura keys rotate` all of them"
                    ),
                ));
            }
        }
        *self.rings.write().unwrap_or_else(PoisonError::into_inner) = rings;
        Ok(())
    }

    /// Checks that these are the keys that the store was used with. A node with other keys could not open what the
    /// others seal, and would sign what nobody can verify.
    pub(crate) async fn check_store(&self, store: &Store) -> Result<(), StartError> {
        self.check_fingerprint(&store.offer_seal_key_fingerprint(&self.fingerprint()).await?)
    }

    /// Lets the store take new keys, when the old ones are lost for good.
    pub async fn forget_in_store(config: &Config) -> Result<(), StartError> {
        let database = config.database()?;
        if database.has_store().await? {
            Store::open(&database).await?.forget_seal_key_fingerprint().await?;
        }
        Ok(())
    }

    fn fingerprint(&self) -> String {
        self.seal.derive(&["fingerprint"])
    }

    pub(crate) fn check_fingerprint(&self, known: &str) -> Result<(), StartError> {
        if known == self.fingerprint() {
            return Ok(());
        }
        Err(StartError::file(
            &self.directory.path,
            "these are not the keys that this store was used with. Copy those from another node, or from your backup. \
             If they are lost for good, run `procura keys create --replace-lost`",
        ))
    }

    /// Has the HSM sign with each of its keys that is in use or to come, so that a mistake shows before a call.
    pub fn check(&self, now: Timestamp) -> Result<(), StartError> {
        let rings = self.rings.read().unwrap_or_else(PoisonError::into_inner);
        for (&purpose, ring) in rings.iter() {
            for (&from, key) in usable(ring, now) {
                if let Some(id) = &key.hsm_id {
                    let signed = hsm::sign(self.directory.hsm.as_ref(), id, purpose.algorithm(), b"check");
                    let checked = signed.and_then(|signature| {
                        let verified = key.public.verify(purpose.algorithm(), b"check", &signature);
                        verified.map_err(|_| "the HSM has another key under this id".to_owned())
                    });
                    checked.map_err(|cause| {
                        StartError::file(&self.directory.file(purpose, from, "hsm"), cause)
                    })?;
                } else if self.directory.hsm.is_some() {
                    tracing::warn!(%purpose, "a key in a file signs until the HSM's takes over; see `procura keys list`");
                }
            }
        }
        Ok(())
    }

    pub(crate) fn has_hsm(&self) -> bool {
        self.directory.hsm.is_some()
    }

    /// The key that signs for this purpose at `now`.
    pub fn signing(&self, purpose: KeyPurpose, now: Timestamp) -> Result<SigningKey, JoseError> {
        let rings = self.rings.read().unwrap_or_else(PoisonError::into_inner);
        rings
            .get(&purpose)
            .and_then(|ring| usable(ring, now).next()?.1.private.clone())
            .ok_or(JoseError::Signing)
    }

    /// The key that signs for this purpose at `now`, and then those that are to follow it.
    pub(crate) fn usable(&self, purpose: KeyPurpose, now: Timestamp) -> Vec<SigningKey> {
        let rings = self.rings.read().unwrap_or_else(PoisonError::into_inner);
        let keys = rings.get(&purpose).into_iter().flat_map(|ring| usable(ring, now));
        keys.filter_map(|(_, key)| key.private.clone()).collect()
    }

    /// The public half of every key for these purposes: past, present and to come.
    pub fn public(&self, purposes: &[KeyPurpose]) -> BankKeys {
        let rings = self.rings.read().unwrap_or_else(PoisonError::into_inner);
        let rings = rings.iter().filter(|(purpose, _)| purposes.contains(purpose));
        let own = rings
            .map(|(purpose, ring)| (*purpose, ring.values().rev().map(|key| key.public.clone()).collect()));
        BankKeys { own: own.collect(), issuers: BTreeMap::new() }
    }
}

/// The key that signs at `now`, and those after it. A node whose clock lags a retirement uses the next key a little early.
fn usable(ring: &KeyRing, now: Timestamp) -> impl Iterator<Item = (&Timestamp, &StoredKey)> {
    let start = ring.range(..=now).next_back().map_or(Timestamp::MIN, |(start, _)| *start);
    ring.range(start..).filter(|(_, key)| key.private.is_some())
}

fn missing(path: &Path, cause: &dyn std::fmt::Display) -> StartError {
    StartError::file(
        path,
        format!(
            "{cause}. If this gateway has run before, restore its keys from your backup. If not, run `procura keys create`"
        ),
    )
}
