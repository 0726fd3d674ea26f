//! `procura check`: checking the configuration and the catalog and, with `--live`, the systems that they name.

use anyhow::{Result, ensure};
use procura_service::clock::Clock;
use procura_service::config::Config;
use procura_service::live_check;

use crate::config_file::ConfigFile;
use crate::output::{print_line, single_line};

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
    #[command(flatten)]
    config: ConfigFile,
    /// Also try the login provider, the bank's API, the database and the keys. This needs the secrets
    #[arg(long)]
    live: bool,
}

impl CheckArgs {
    pub(crate) async fn run(self) -> Result<()> {
        let config = self.config.load()?;
        config.listen(None)?;
        config.back_office(None)?;
        let actions = config.catalog().tools().len();
        let scopes = config.catalog().scopes().count();
        print_line(format_args!(
            "The configuration is sound, for {}. Tools: {actions}. Scopes: {scopes}.",
            config.public_url()
        ));
        if let off @ 1.. = config.catalog().switched_off() {
            print_line(format_args!("Switched off, and not checked: {off} more."));
        }
        if self.live { try_live(&config).await } else { Ok(()) }
    }
}

async fn try_live(config: &Config) -> Result<()> {
    let mut failed = 0_usize;
    live_check::check(config, &Clock::system(), |what, outcome| {
        failed += usize::from(outcome.is_err());
        let (verdict, text) = outcome.map_or_else(|text| ("FAILED", text), |text| ("ok", text));
        print_line(format_args!("{verdict:<6} {what}: {}", single_line(&text)));
    })
    .await;
    ensure!(failed == 0, "{failed} of these failed. Fix what each line says, and run this again");
    Ok(())
}
