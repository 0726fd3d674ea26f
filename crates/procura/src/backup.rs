//! `procura backup` and `procura restore`.

use std::io::Write;

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub(crate) struct Backup {}

impl Backup {
    pub(crate) async fn run(self, _: &mut impl Write) -> Result<()> {
        bail!("not built yet")
    }
}

#[derive(clap::Args)]
pub(crate) struct Restore {}

impl Restore {
    pub(crate) async fn run(self, _: &mut impl Write) -> Result<()> {
        bail!("not built yet")
    }
}
