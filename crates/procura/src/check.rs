//! `procura check`.

use anyhow::Result;

use crate::ConfigFile;

#[derive(clap::Args)]
pub(crate) struct Check {
    #[command(flatten)]
    config: ConfigFile,
}

impl Check {
    pub(crate) async fn run(self) -> Result<()> {
        let config = self.config.load()?;
        config.listen(None)?;
        config.back_office(None)?;
        let (actions, scopes) = (config.catalog().tools().len(), config.catalog().scopes().count());
        println!(
            "The configuration is sound: {actions} actions under {scopes} scopes, at {}",
            config.public_url()
        );
        Ok(())
    }
}
