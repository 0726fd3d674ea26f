//! The gateway's own keys, one for each purpose, in a directory.
//!
//! `revision.pem` is the first key of its purpose, and `revision.20270301T120000Z.pem` takes over at that moment.
//! A key that no longer signs is kept as its public half, `.jwk`, so that old evidence still verifies.

pub(crate) mod hsm;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use jiff::Timestamp;
use jiff::tz::Offset;
use procura_evidence::{BankKeys, Purpose};
use procura_formats::jose::{Algorithm, JoseError, PublicKey, SigningKey};
use procura_formats::seal::SealKey;

use crate::StartError;

const SEAL: &str = "seal.key";
const STAMP: &str = "%Y%m%dT%H%M%SZ";

#[derive(Debug)]
pub struct Keys {
    directory: PathBuf,
    rings: RwLock<Rings>,
    /// Seals what a browser or an agent carries for the gateway.
    pub(crate) seal: SealKey,
}

/// Each purpose's keys, by the moment at which they start to sign.
type Rings = BTreeMap<Purpose, BTreeMap<Timestamp, Key>>;

#[derive(Debug)]
struct Key {
    public: PublicKey,
    /// `None` once it is retired.
    private: Option<SigningKey>,
}

impl Keys {
    /// Makes whichever keys the directory lacks. It never replaces one.
    pub fn create(directory: &Path) -> Result<(), StartError> {
        let seal = directory.join(SEAL);
        if !seal.exists() {
            save(&seal, &SealKey::generate_text())?;
        }
        let rings = read_rings(directory)?;
        let mut missing = Purpose::ALL.into_iter().filter(|purpose| !rings.contains_key(purpose));
        missing.try_for_each(|purpose| generate(directory, purpose, Timestamp::MIN))
    }

    /// Adds a key for each purpose, which signs from `from` on. Keys that stopped signing by `now` lose their private halves.
    pub fn rotate(
        directory: &Path,
        purposes: &[Purpose],
        from: Timestamp,
        now: Timestamp,
    ) -> Result<(), StartError> {
        let rings = Self::load(directory, now)?.rings.into_inner().unwrap_or_else(PoisonError::into_inner);
        for (&purpose, ring) in rings.iter().filter(|(purpose, _)| purposes.contains(purpose)) {
            generate(directory, purpose, from)?;
            for (&start, key) in ring.range(..=now).rev().skip(1).filter(|(_, key)| key.private.is_some()) {
                save(&path(directory, purpose, start, "jwk"), &serde_json::json!(key.public).to_string())?;
                let private = path(directory, purpose, start, "pem");
                std::fs::remove_file(&private).map_err(|error| StartError::file(&private, error))?;
            }
        }
        Ok(())
    }

    /// As the configuration has them.
    pub fn open(config: &crate::config::Config, now: Timestamp) -> Result<Self, StartError> {
        Self::load(&config.keys_directory(), now)
    }

    pub fn load(directory: &Path, now: Timestamp) -> Result<Self, StartError> {
        let keys = Self {
            directory: directory.to_owned(),
            rings: RwLock::default(),
            seal: Self::load_seal(directory)?,
        };
        keys.reload(now).map(|()| keys)
    }

    pub fn load_seal(directory: &Path) -> Result<SealKey, StartError> {
        let path = directory.join(SEAL);
        let text = std::fs::read_to_string(&path).map_err(|error| missing(&path, &error))?;
        SealKey::from_text(&text).map_err(|error| StartError::file(&path, error))
    }

    /// Reads the directory again. If anything is wrong there, the keys stay as they were.
    pub(crate) fn reload(&self, now: Timestamp) -> Result<(), StartError> {
        let rings = read_rings(&self.directory)?;
        if let Some(purpose) =
            Purpose::ALL.into_iter().find(|purpose| current(&rings, *purpose, now).is_none())
        {
            return Err(missing(
                &path(&self.directory, purpose, Timestamp::MIN, "pem"),
                &"there is no such key",
            ));
        }
        *self.rings.write().unwrap_or_else(PoisonError::into_inner) = rings;
        Ok(())
    }

    /// The key that signs for this purpose at `now`.
    pub fn signing(&self, purpose: Purpose, now: Timestamp) -> Result<SigningKey, JoseError> {
        current(&self.rings.read().unwrap_or_else(PoisonError::into_inner), purpose, now)
            .cloned()
            .ok_or(JoseError::Signing)
    }

    /// The public half of every key for these purposes: past, present and to come.
    pub fn public(&self, purposes: &[Purpose]) -> BankKeys {
        let rings = self.rings.read().unwrap_or_else(PoisonError::into_inner);
        let rings = rings.iter().filter(|(purpose, _)| purposes.contains(purpose));
        let own = rings
            .map(|(purpose, ring)| (*purpose, ring.values().rev().map(|key| key.public.clone()).collect()));
        BankKeys { own: own.collect(), issuers: BTreeMap::new() }
    }
}

/// A node whose clock lags a retirement uses the next key a little early.
fn current(rings: &Rings, purpose: Purpose, now: Timestamp) -> Option<&SigningKey> {
    let ring = rings.get(&purpose)?;
    let (start, _) = ring.range(..=now).next_back().or(ring.first_key_value())?;
    ring.range(start..).find_map(|(_, key)| key.private.as_ref())
}

fn path(directory: &Path, purpose: Purpose, from: Timestamp, extension: &str) -> PathBuf {
    let stamp = if from == Timestamp::MIN { String::new() } else { format!(".{}", from.strftime(STAMP)) };
    directory.join(format!("{purpose}{stamp}.{extension}"))
}

/// The purpose and the start of a key's file. Any other file is left alone.
fn name_of(path: &Path) -> Option<(Purpose, Timestamp)> {
    let stem = path
        .file_stem()?
        .to_str()
        .filter(|_| path.extension().is_some_and(|end| end == "pem" || end == "jwk"))?;
    let (name, from) = match stem.split_once('.') {
        Some((name, stamp)) => {
            (name, Offset::UTC.to_timestamp(jiff::civil::DateTime::strptime(STAMP, stamp).ok()?).ok()?)
        }
        None => (stem, Timestamp::MIN),
    };
    Some((Purpose::ALL.into_iter().find(|purpose| purpose.as_str() == name)?, from))
}

fn read_rings(directory: &Path) -> Result<Rings, StartError> {
    let files = std::fs::read_dir(directory)
        .and_then(|files| files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>, _>>());
    let mut rings = Rings::new();
    for path in files.map_err(|error| missing(directory, &error))? {
        let Some((purpose, from)) = name_of(&path) else { continue };
        let text = std::fs::read_to_string(&path).map_err(|error| StartError::file(&path, error))?;
        let key = if path.extension().is_some_and(|end| end == "pem") {
            let private = SigningKey::from_pem(&text).map_err(|error| StartError::file(&path, error))?;
            Key { public: private.public().clone(), private: Some(private) }
        } else {
            Key {
                public: serde_json::from_str(&text).map_err(|error| StartError::file(&path, error))?,
                private: None,
            }
        };
        if key.public.own_algorithm() != purpose.algorithm() {
            return Err(StartError::file(
                &path,
                format!("a {purpose} key must be for {}", purpose.algorithm()),
            ));
        }
        rings.entry(purpose).or_default().insert(from, key);
    }
    Ok(rings)
}

fn generate(directory: &Path, purpose: Purpose, from: Timestamp) -> Result<(), StartError> {
    let path = path(directory, purpose, from, "pem");
    if path.exists() {
        return Err(StartError::file(&path, "a key starts at that moment already. Try again in a second"));
    }
    let key = if purpose.algorithm() == Algorithm::EdDSA {
        SigningKey::generate_ed25519()
    } else {
        SigningKey::generate()
    };
    save(&path, &key.and_then(|key| key.to_pem()).map_err(|error| StartError::file(&path, error))?)
}

fn missing(path: &Path, cause: &dyn std::fmt::Display) -> StartError {
    StartError::file(path, format!("{cause}. `procura keys create` makes the keys that are missing"))
}

fn save(path: &Path, text: &str) -> Result<(), StartError> {
    write_private(path, text).map_err(|error| StartError::file(path, error))
}

/// Writes a file that only its owner can read, and the directories above it. Nobody sees it half written.
pub fn write_private(path: &Path, bytes: impl AsRef<[u8]>) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes.as_ref())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    std::fs::File::open(directory)?.sync_all()
}
