//! `procura backup` and `procura restore`: copying the store to a file, and filling an empty store from one.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use procura_service::backup::{BackupLoader, BackupWriter, LoadOutcome};
use procura_service::clock::Clock;
use procura_service::keys::Keys;
use tempfile::NamedTempFile;

use crate::cli_user::cli_user;
use crate::config_file::ConfigFile;
use crate::output::single_line;

#[derive(clap::Args)]
pub(crate) struct Backup {
    /// A new file, which only its owner can read
    file: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
}

impl Backup {
    pub(crate) async fn run(self, out: &mut impl Write) -> Result<()> {
        let backup = BackupWriter::open(&self.config.load()?).await?;
        let name = self.file.display();
        ensure!(!self.file.exists(), "{name} exists already. Name a new file");

        let written = async {
            let path = std::path::absolute(&self.file)?;
            let directory = path.parent().unwrap_or(&path);
            // It gets its name only once it is whole and on disk.
            let file = NamedTempFile::new_in(directory)?;
            let mut writer = BufWriter::new(file.as_file());
            let rows = backup.write(&mut writer).await?;
            writer.into_inner().map_err(|error| error.into_error())?.sync_all()?;
            file.persist_noclobber(&path)?;
            File::open(directory)?.sync_all()?;
            anyhow::Ok(rows)
        };
        let rows = written.await.with_context(|| format!("cannot write {name}"))?;
        Ok(writeln!(out, "Wrote {rows} rows to {name}. The keys and the configuration are not in it.")?)
    }
}

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// From `procura backup`, of SQLite or of PostgreSQL
    file: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
}

impl Restore {
    pub(crate) async fn run(self, out: &mut impl Write) -> Result<()> {
        let config = self.config.load()?;
        let name = self.file.display();
        Keys::open(&config, Clock::system().now())?;
        let file = File::open(&self.file).with_context(|| format!("cannot read {name}"))?;
        let restored = BackupLoader::new(&config)?.load(BufReader::new(file)).await;
        if restored.with_context(|| format!("cannot restore {name}"))? == LoadOutcome::AlreadyLoaded {
            writeln!(
                out,
                "Finishing an earlier restore that was interrupted. {name} is not read again: to restore another backup, name a new store."
            )?;
        }

        let services = self.config.services().await?;
        for operation in services.restorer.unfinished_operations().await? {
            let id = operation.id();
            let customer = operation.customer();
            let action = operation.action();
            let line = format!(
                "{id} ({action}, for {customer}) may have been performed since. It will not be sent."
            );
            writeln!(out, "{}", single_line(&line))?;
        }
        let ended = services.restorer.finish_restore(&cli_user()).await?;
        writeln!(
            out,
            "Restored the store, and ended {ended} grants. Customers must connect their agents again."
        )?;
        writeln!(
            out,
            "The gateway is read-only. Redo the blocks since the backup before you start a node, and the disputes, holds and passkey resets before you lift that."
        )?;
        services.auditor.audit(|_, _| {}).await.context("The restored store is NOT sound")?;
        Ok(writeln!(out, "The store is sound.")?)
    }
}
