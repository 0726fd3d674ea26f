//! `procura log watch`: an auditor keeps the log's latest checkpoint, and checks that each new one extends it.
//!
//! Whoever has the bank's key can sign any tree, but cannot prove that it extends a different one. A checkpoint that
//! was kept elsewhere therefore reveals a rewrite, whatever keys the gateway then publishes.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use procura_evidence::{BankKeys, KeyPurpose};
use procura_formats::log::{Checkpoint, ProofPath, TreeHead};
use procura_service::clock::Clock;
use procura_service::http_client;
use procura_service::keys::write_private;
use reqwest::{Certificate, Client};
use url::Url;

use crate::files::read_keys;
use crate::output::single_line;
use crate::signals::cancel_on_signal;

const MAX_REPLY_BYTES: usize = 1 << 20;

#[derive(Args)]
pub(crate) struct WatchArgs {
    /// The gateway's address
    url: Url,
    /// Where the latest checkpoint is kept. A package's log/checkpoint will do for a first one [default: HOST.checkpoint]
    #[arg(long, value_name = "FILE")]
    keep: Option<PathBuf>,
    /// The bank's keys file [default: the keys that the gateway publishes]
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// Look once, and exit 0 only if the log has merely grown
    #[arg(long)]
    once: bool,
    /// Seconds between looks
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    every: u64,
    /// Trust this root too for the gateway's HTTPS
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

/// How the gateway's log compares with the checkpoint that was kept.
enum LogChange {
    Same,
    Grown(Checkpoint),
    /// The new checkpoint does not extend the kept one. The text says how they conflict.
    Rewritten(Checkpoint, String),
}

impl WatchArgs {
    pub(super) async fn run(self, out: &mut impl Write) -> Result<()> {
        let file = self
            .keep
            .clone()
            .unwrap_or_else(|| format!("{}.checkpoint", self.url.authority().replace(':', "-")).into());
        let mut kept = match std::fs::read_to_string(&file) {
            Ok(note) => Some(TreeHead::claimed(&note).with_context(|| file.display().to_string())?),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            Err(error) => bail!("cannot read {}: {error}", file.display()),
        };
        let http = self.client()?;
        let keys = self.keys.as_deref().map(read_keys).transpose()?;
        let stop = cancel_on_signal()?;
        loop {
            let now = Clock::system().now();
            match self.poll(&http, keys.as_ref(), kept).await {
                Ok(LogChange::Same) if self.once => writeln!(out, "{now:.0} the log is as it was")?,
                Ok(LogChange::Same) => {}
                Ok(LogChange::Grown(latest)) => {
                    write_private(&file, latest.note().as_bytes())
                        .with_context(|| format!("cannot write {}", file.display()))?;
                    let since = if kept.is_some() { "and has only grown" } else { "at first sight" };
                    writeln!(
                        out,
                        "{now:.0} {} has {} records, {since}",
                        single_line(latest.origin()),
                        latest.head().size
                    )?;
                    kept = Some(*latest.head());
                }
                Ok(LogChange::Rewritten(latest, how)) => {
                    let other = file.with_added_extension("conflict");
                    write_private(&other, latest.note().as_bytes())
                        .with_context(|| format!("The log has been REWRITTEN: {how}"))?;
                    bail!(
                        "The log has been REWRITTEN: {how}. The two checkpoints are {} and {}.",
                        file.display(),
                        other.display()
                    );
                }
                Err(error) if self.once => return Err(error),
                Err(error) => writeln!(std::io::stderr(), "{now:.0} {}", single_line(&format!("{error:#}")))?,
            }
            if self.once
                || stop
                    .run_until_cancelled(tokio::time::sleep(Duration::from_secs(self.every)))
                    .await
                    .is_none()
            {
                return Ok(());
            }
        }
    }

    /// Fetches the gateway's checkpoint, and has the gateway prove that it extends `kept`.
    async fn poll(
        &self,
        http: &Client,
        keys: Option<&BankKeys>,
        kept: Option<TreeHead>,
    ) -> Result<LogChange> {
        let note = self.get(http, "/log/checkpoint").await?;
        let keys = match keys {
            Some(keys) => keys.clone(),
            None => BankKeys::parse(&self.get(http, "/.well-known/jwks.json").await?)
                .map_err(|problem| anyhow!(problem))?,
        };
        let latest = Checkpoint::open(&note, keys.of(KeyPurpose::Log))
            .context("the gateway's checkpoint is not sound")?;
        let head = *latest.head();
        Ok(match kept {
            Some(kept) if kept == head => LogChange::Same,
            None | Some(TreeHead { size: 0, .. }) => LogChange::Grown(latest),
            Some(kept) if head.size < kept.size => LogChange::Rewritten(
                latest,
                format!("it had {} records, and now has {}", kept.size, head.size),
            ),
            Some(kept) => {
                let proof =
                    self.get(http, &format!("/log/consistency?from={}&to={}", kept.size, head.size)).await?;
                match head.check_extends(
                    &kept,
                    &ProofPath::parse(&proof).context("the gateway's proof is not sound")?,
                ) {
                    Ok(()) => LogChange::Grown(latest),
                    Err(_) => LogChange::Rewritten(
                        latest,
                        format!("its first {} records are not the ones that it had", kept.size),
                    ),
                }
            }
        })
    }

    async fn get(&self, http: &Client, path: &str) -> Result<String> {
        let url = self.url.join(path)?;
        let reply = http.get(url.clone()).send().await.with_context(|| format!("cannot reach {url}"))?;
        ensure!(reply.status().is_success(), "{url} answered {}", reply.status());
        let body = http_client::body(reply, MAX_REPLY_BYTES)
            .await
            .with_context(|| format!("cannot read the reply from {url}"))?;
        Ok(String::from_utf8(body.into())?)
    }

    fn client(&self) -> Result<Client> {
        let read = |path: &PathBuf| {
            anyhow::Ok(Certificate::from_pem_bundle(
                &std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
            )?)
        };
        let roots = self.ca.as_ref().map(read).transpose()?.unwrap_or_default();
        Ok(Client::builder().timeout(Duration::from_secs(20)).tls_certs_merge(roots).build()?)
    }
}
