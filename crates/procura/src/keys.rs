//! `procura keys`: making, listing, rotating and retiring the gateway's own keys.

use std::io::Write;

use anyhow::Result;
use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::SignedDuration;
use procura_evidence::KeyPurpose;
use procura_rules::text::moment;
use procura_service::clock::Clock;
use procura_service::config::Config;
use procura_service::keys::{KeyDirectory, KeyListing, Keys};
use procura_service::packages::read_keys_file;

#[derive(Subcommand)]
pub(crate) enum KeysCommand {
    /// Make the keys of a new gateway; never overwrites one
    Create {
        /// Go on with new keys in place of those that are lost for good. The manual's page on keys says what that costs
        #[arg(long)]
        replace_lost: bool,
    },
    /// Print each key: its purpose, whether it signs, where its private half is, its id, and since when
    List,
    /// Print the keys file for `procura verify`: every public key, past and present, as a JWK Set
    Export,
    /// Add new signing keys. Running nodes pick them up, and old evidence still verifies
    Rotate {
        /// When they start to sign. Every node must have the new files by then
        #[arg(long, value_name = "PERIOD", default_value = "15m", value_parser = period)]
        after: SignedDuration,
        /// Rotate only this key; may be repeated [default: all, but for a request key with a certificate]
        #[arg(long = "purpose", value_name = "PURPOSE", value_parser = purpose())]
        purposes: Vec<KeyPurpose>,
    },
    /// Destroy the private half of each key that no longer signs. Old evidence still verifies
    Retire,
    /// Print a certificate signing request for the newest request key
    Csr,
}

fn purpose() -> impl TypedValueParser<Value = KeyPurpose> {
    PossibleValuesParser::new(KeyPurpose::ALL.map(KeyPurpose::as_str)).try_map(|name| {
        KeyPurpose::ALL.into_iter().find(|purpose| purpose.as_str() == name).ok_or("no such purpose")
    })
}

fn period(text: &str) -> Result<SignedDuration, &'static str> {
    let period = text.parse().ok().filter(|period: &SignedDuration| {
        (0..=24 * 366).contains(&period.as_hours()) && !period.is_negative()
    });
    period.ok_or("write it like 0s, 15m or 24h")
}

impl KeysCommand {
    pub(crate) async fn run(self, config: &Config, out: &mut impl Write) -> Result<()> {
        let directory = KeyDirectory::of(config);
        let now = Clock::system().now();
        match self {
            Self::Create { replace_lost } => {
                let made = directory.create(replace_lost)?;
                if replace_lost {
                    Keys::forget_in_store(config).await?;
                }
                writeln!(out, "Keys made in {}: {made}.", config.keys_directory().display())?;
            }
            Self::List => {
                for KeyListing { purpose, kid, from, state, location } in directory.list(now)? {
                    let from = from.map_or_else(|| "the start".to_owned(), |from| moment(from).to_string());
                    writeln!(out, "{:9}  {state:7}  {location:9}  {kid}  from {from}", purpose.as_str())?;
                }
            }
            Self::Export => writeln!(out, "{:#}", read_keys_file(config, now)?.to_json())?,
            Self::Rotate { after, mut purposes } => {
                if purposes.is_empty() {
                    purposes.extend(
                        KeyPurpose::ALL.into_iter().filter(|purpose| !directory.needs_certificate(*purpose)),
                    );
                }
                for file in directory.rotate(&purposes, now + after, now)? {
                    writeln!(
                        out,
                        "{} was to take over later, and is gone. Remove it from every node.",
                        file.display()
                    )?;
                }
                writeln!(
                    out,
                    "New keys in {} sign from {}. Copy that directory to every node before then.",
                    config.keys_directory().display(),
                    moment(now + after)
                )?;
                if directory.needs_certificate(KeyPurpose::Request) {
                    let advice = if purposes.contains(&KeyPurpose::Request) {
                        "By then, verifier.certificate must be for the new request key. `procura keys csr` asks for that."
                    } else {
                        "The request key has a certificate, so it stays until you name it with --purpose request."
                    };
                    writeln!(out, "{advice}")?;
                }
            }
            Self::Retire => {
                writeln!(out, "Destroyed {} private keys.", directory.retire(now)?)?;
                if directory.list(now)?.iter().any(|key| (key.state, key.location) == ("past", "hsm")) {
                    writeln!(
                        out,
                        "Some in the HSM stay, since a node may still use them. Run this again in a minute."
                    )?;
                }
            }
            Self::Csr => write!(out, "{}", directory.signing_request(config)?)?,
        }
        Ok(())
    }
}
