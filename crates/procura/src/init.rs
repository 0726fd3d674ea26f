//! `procura init`: a directory to start from.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use procura_gateway::keys::Keys;
use procura_sandbox::presets;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Preset {
    /// Accounts, payments, documents and disputes
    Banking,
    /// Applications, conditions and rate locks
    Mortgage,
}

pub(crate) fn write(directory: &Path, preset: Preset) -> Result<()> {
    let catalog = match preset {
        Preset::Banking => presets::BANKING,
        Preset::Mortgage => presets::MORTGAGE,
    };
    let files = [("procura.toml", include_str!("init.toml")), ("catalog.toml", catalog)];
    for path in files.map(|(name, _)| directory.join(name)) {
        ensure!(
            !path.exists(),
            "{} exists already, and nothing was written. Name a new directory",
            path.display()
        );
    }
    Keys::create(&directory.join("keys"))?;
    let ignore = (!directory.join(".gitignore").exists()).then_some((".gitignore", "/keys/\n/procura.db*\n"));
    for (name, text) in files.into_iter().chain(ignore) {
        let path = directory.join(name);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    println!("Wrote procura.toml, catalog.toml and keys/ in {}.", directory.display());
    println!(
        "Point the two files at your login and your API, then run `procura check` and `procura serve` there."
    );
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct Init {
    #[arg(value_name = "DIR")]
    directory: std::path::PathBuf,
    /// The catalog to start from
    #[arg(long, default_value = "banking")]
    preset: Preset,
}

impl Init {
    pub(crate) fn run(self) -> Result<()> {
        write(&self.directory, self.preset)
    }
}
