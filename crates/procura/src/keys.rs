//! `procura keys`.

use std::io::Write;

use anyhow::Result;
use clap::Subcommand;
use jiff::SignedDuration;
use procura_evidence::Purpose;
use procura_gateway::Clock;
use procura_gateway::config::Config;
use procura_gateway::keys::Keys;
use procura_rules::text::moment;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make the keys that are missing; never replaces one
    Create,
    /// Print the keys file for `procura verify`: every public key, past and present, as a JWK Set
    Export,
    /// Add new signing keys. Running nodes pick them up, and old evidence still verifies
    Rotate {
        /// When they start to sign. Every node must have the new files by then
        #[arg(long, value_name = "PERIOD", default_value = "15m", value_parser = period)]
        after: SignedDuration,
    },
}

fn period(text: &str) -> Result<SignedDuration, &'static str> {
    let period = text.parse().ok().filter(|period: &SignedDuration| {
        (0..=24 * 366).contains(&period.as_hours()) && !period.is_negative()
    });
    period.ok_or("write it like 0s, 15m or 24h")
}

impl Command {
    pub(crate) fn run(self, config: &Config, out: &mut impl Write) -> Result<()> {
        let (directory, now) = (config.keys_directory(), Clock::system().now());
        match self {
            Self::Create => Keys::create(&directory)?,
            Self::Export => writeln!(out, "{:#}", config.keys_file(now)?.to_json())?,
            Self::Rotate { after } => {
                let purposes: Vec<_> =
                    Purpose::ALL.into_iter().filter(|purpose| *purpose != Purpose::Request).collect();
                Keys::rotate(&directory, &purposes, now + after, now)?;
                writeln!(
                    out,
                    "New keys in {} sign from {}. Copy that directory to every node before then.",
                    directory.display(),
                    moment(now + after)
                )?;
            }
        }
        Ok(())
    }
}
