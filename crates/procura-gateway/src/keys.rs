//! The gateway's own keys, one for each purpose, in a directory.

use std::io::Write;
use std::path::Path;

use procura_formats::KeyError;
use procura_formats::jose::{KeySet, SigningKey};
use procura_formats::seal::SealKey;

use crate::StartError;

const REVISION: &str = "revision.pem";
const STATEMENT: &str = "statement.pem";
const REQUEST: &str = "request.pem";
const INTENT: &str = "intent.pem";
const SEAL: &str = "seal.key";

#[derive(Debug)]
pub struct Keys {
    /// Signs the terms that a customer is offered, and receipts.
    pub(crate) revision: SigningKey,
    /// Signs the statement of who acts for whom.
    pub(crate) statement: SigningKey,
    /// Signs Verifiable Intent's layer 1.
    pub(crate) intent: SigningKey,
    /// Signs the requests that go to wallets.
    pub(crate) request: SigningKey,
    /// Seals what a browser or an agent carries for the gateway.
    pub(crate) seal: SealKey,
}

impl Keys {
    /// Makes whichever keys the directory lacks. It never replaces one.
    pub fn create(directory: &Path) -> Result<(), StartError> {
        let signing = || SigningKey::generate()?.to_pem();
        for (name, text) in [
            (REVISION, signing()),
            (STATEMENT, signing()),
            (REQUEST, signing()),
            (INTENT, signing()),
            (SEAL, Ok(SealKey::generate_text())),
        ] {
            let path = directory.join(name);
            if !path.exists() {
                let text = text.map_err(|error| StartError::file(&path, error))?;
                write_private(&path, &text).map_err(|error| StartError::file(&path, error))?;
            }
        }
        Ok(())
    }

    pub(crate) fn load(directory: &Path) -> Result<Self, StartError> {
        Ok(Self {
            revision: read(&directory.join(REVISION), SigningKey::from_pem)?,
            statement: read(&directory.join(STATEMENT), SigningKey::from_pem)?,
            intent: read(&directory.join(INTENT), SigningKey::from_pem)?,
            request: read(&directory.join(REQUEST), SigningKey::from_pem)?,
            seal: Self::load_seal(directory)?,
        })
    }

    pub fn load_seal(directory: &Path) -> Result<SealKey, StartError> {
        read(&directory.join(SEAL), SealKey::from_text)
    }

    pub(crate) fn public(&self) -> KeySet {
        KeySet::of(&[&self.revision, &self.statement, &self.intent])
    }
}

fn read<T>(path: &Path, parse: fn(&str) -> Result<T, KeyError>) -> Result<T, StartError> {
    let missing = |error| {
        StartError::file(path, format!("{error}. `procura keys create` makes the keys that are missing"))
    };
    parse(&std::fs::read_to_string(path).map_err(missing)?).map_err(|error| StartError::file(path, error))
}

/// Writes a file that only its owner can read, and the directories above it.
pub fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut options = std::fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create(true).truncate(true).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
