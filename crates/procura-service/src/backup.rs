//! Work on the whole store: migrating it, copying it to a backup, and loading a backup into an empty store.

use std::io::{BufRead, Write};

use procura_store::Database;
pub use procura_store::FORMAT;
pub use procura_store::backup::BackupError;

use crate::config::Config;
use crate::error::StartError;

/// Brings the store that the configuration names up to this version's format, and returns the format that it had.
/// `progress` is told how many records have been converted, and of how many.
pub async fn migrate(config: &Config, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<usize, StartError> {
    let format = config.database()?.format().await?;
    if format < FORMAT {
        config.existing_database().await?.migrate(progress).await?;
    }
    Ok(format)
}

/// Writes backups of a store. It needs no keys, and does not migrate the store.
pub struct BackupWriter {
    database: Database,
}

impl BackupWriter {
    /// Fails if the configuration names a store that does not exist.
    pub async fn open(config: &Config) -> Result<Self, StartError> {
        Ok(Self { database: config.existing_database().await? })
    }

    /// Writes the store as it is at one moment, while nodes go on serving. Returns the number of rows.
    pub async fn write(&self, out: &mut (impl Write + Send)) -> Result<u64, BackupError> {
        self.database.back_up(out).await
    }
}

/// Loads a backup into an empty store. No node starts on that store until
/// [`Restorer::finish_restore`](crate::restore::Restorer::finish_restore) has made it safe.
pub struct BackupLoader {
    database: Database,
}

/// What became of loading a backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadOutcome {
    /// The store now holds the backup's rows.
    Loaded,
    /// An interrupted restore had filled the store already, so the backup was not read.
    AlreadyLoaded,
}

impl BackupLoader {
    /// A loader for the store that the configuration names, which need not exist yet.
    pub fn new(config: &Config) -> Result<Self, StartError> {
        Ok(Self { database: config.database()? })
    }

    /// Loads all of the backup, or none of it.
    pub async fn load(&self, backup: impl BufRead) -> Result<LoadOutcome, BackupError> {
        let was_read = self.database.restore(backup).await?;
        Ok(if was_read { LoadOutcome::Loaded } else { LoadOutcome::AlreadyLoaded })
    }
}
