//! The `--config` option, which every command that needs a configuration shares.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use procura_service::clock::Clock;
use procura_service::config::Config;
use procura_service::wiring::Services;

#[derive(Args)]
pub(crate) struct ConfigFile {
    /// The configuration
    #[arg(long = "config", value_name = "FILE", default_value = "procura.toml", global = true)]
    path: PathBuf,
}

impl ConfigFile {
    /// Reads and checks the configuration and its catalog.
    pub(crate) fn load(&self) -> Result<Config> {
        let path = self.path.display();
        anyhow::ensure!(
            self.path.try_exists().unwrap_or(true),
            "There is no {path}. Name the configuration with --config, or write one with `procura init`."
        );
        Ok(Config::load(&self.path)?)
    }

    /// Opens the store and the keys, and builds the same services that a running gateway uses.
    pub(crate) async fn services(&self) -> Result<Services> {
        Ok(Services::open(&self.load()?, Clock::system()).await?)
    }
}
