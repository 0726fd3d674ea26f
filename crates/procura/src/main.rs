//! The `procura` command.

mod agents;
mod backup;
mod check;
mod customer;
mod dispute;
mod init;
mod keys;
mod log;
mod logging;
mod reg_e;
mod sandbox;
mod serve;
mod staff;
mod verify;

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser};
use jiff::Timestamp;
use jiff::civil::Date;
use procura_rules::record::{Initiator, escape_invisible};
use procura_rules::text;
use procura_service::clock::Clock;
use procura_service::config::Config;
use procura_service::wiring::Services;
use tokio::runtime::{self, Runtime};

/// A gateway that lets a bank's customers' AI agents act without a shared password.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Play an agent and a customer against a sandbox, narrating each step
    Demo {
        /// Leave the bank's public keys, a dispute package and its report here
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Serve a gateway and a make-believe bank on loopback, until stopped
    Sandbox(sandbox::SandboxArgs),
    /// Write a commented configuration, its catalog, and new keys
    Init(init::Init),
    /// Check the configuration and its catalog; needs no secrets and no network
    Check(check::Check),
    /// Run the gateway
    Serve {
        #[command(flatten)]
        config: ConfigFile,
        /// Listen here and not where the configuration says, with no back office unless --back-office names one
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
        /// Open the back office here and not where the configuration says
        #[arg(long, value_name = "ADDR")]
        back_office: Option<SocketAddr>,
    },
    #[command(flatten)]
    Staff(staff::Command),
    /// Verify and block agents, and set what they may have
    Agents(WithConfig<agents::Command>),
    /// Open, add to or correct a dispute, and write its package
    Dispute(WithConfig<dispute::Command>),
    /// Check a dispute package, offline; exits 0 if it is sound and 1 if not
    Verify {
        package: PathBuf,
        /// The bank's public keys, from `procura keys export`. Nothing else is trusted
        #[arg(long, value_name = "FILE")]
        keys: PathBuf,
    },
    /// Work out liability and deadlines under Regulation E; an aid for staff, not legal advice
    RegE {
        /// The facts of the dispute, in JSON
        facts: PathBuf,
        /// Print the analysis as JSON
        #[arg(long)]
        json: bool,
    },
    /// Disconnect a customer's agents or reset their keys; report on their data, hold it or erase it
    Customer(WithConfig<customer::Command>),
    /// Read and check the records
    Log(WithConfig<log::Command>),
    /// Manage the gateway's own keys
    Keys(WithConfig<keys::Command>),
    /// Copy the store while the gateway runs
    Backup(backup::Backup),
    /// Fill an empty store from such a copy
    Restore(backup::Restore),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct WithConfig<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration
    #[arg(long = "config", value_name = "FILE", default_value = "procura.toml", global = true)]
    path: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> Result<Config> {
        let path = self.path.display();
        anyhow::ensure!(
            self.path.try_exists().unwrap_or(true),
            "There is no {path}. Name the configuration with --config, or write one with `procura init`."
        );
        Ok(Config::load(&self.path)?)
    }

    async fn services(&self) -> Result<Services> {
        Ok(Services::open(&self.load()?, Clock::system()).await?)
    }
}

/// Whoever runs this, as the records name them.
fn operator() -> Initiator {
    let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    Initiator::CommandLine(user.map(|user| text::line(&user, 64)))
}

/// An id on the command line.
fn id<T: TryFrom<String, Error = &'static str>>(text: &str) -> Result<T, &'static str> {
    text.trim().to_owned().try_into()
}

fn date(text: &str) -> Result<Date, &'static str> {
    text.trim().parse().map_err(|_| "write a date that exists, like 2027-03-01")
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.trim().parse().map_err(|_| "write the time with its offset from UTC, like 2027-03-01T14:30-05:00")
}

/// One of a few words on the command line.
fn word<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.into())
}

/// For a command whose result is its exit status, or its deed. A reader that has gone is no reason to stop.
fn say(line: std::fmt::Arguments<'_>) {
    drop(writeln!(Visible(std::io::stdout()), "{line}"));
}

/// Every command prints through this, so that no invisible character goes out raw. Each write is whole characters,
/// since it comes from formatting a `str`.
struct Visible<W>(W);

impl<W: Write> Write for Visible<W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write_all(escape_invisible(&String::from_utf8_lossy(bytes)).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

/// Some of what is printed is an agent's text, which must not start a line of its own.
fn plain(line: &str) -> String {
    line.replace(text::is_deceptive, " ")
}

/// With room made first, since a buffer that doubles as it fills asks for four times as much in all.
fn read_up_to(path: &Path, max_bytes: usize) -> std::io::Result<Vec<u8>> {
    let file = std::fs::File::open(path)?;
    let mut bytes = Vec::with_capacity(max_bytes.min(file.metadata()?.len().try_into().unwrap_or(max_bytes)));
    file.take(max_bytes as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A call makes hundreds of small allocations, and frees many of them on another thread, which jemalloc does well.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    let command = Command::parse();
    logging::start(matches!(command, Command::Serve { .. }));
    let done = runtime().and_then(|runtime| runtime.block_on(run(command)));
    logging::flush();
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // If this fails, there is nowhere to say so.
            drop(writeln!(Visible(std::io::stderr()), "{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn runtime() -> Result<Runtime> {
    let mut builder = runtime::Builder::new_multi_thread();
    // Each thread that may block keeps freed memory, so spare ones should end. Tokio rotates work among them, and none
    // would be idle for the usual ten seconds.
    builder.thread_keep_alive(Duration::from_millis(100));
    Ok(builder.on_thread_park(logging::flush).enable_all().build()?)
}

async fn run(command: Command) -> Result<()> {
    let out = &mut Visible(std::io::stdout());
    match command {
        Command::Demo { out } => sandbox::demo(out.as_deref()).await,
        Command::Sandbox(args) => sandbox::serve(args).await,
        Command::Init(init) => init.run(),
        Command::Check(check) => check.run().await,
        Command::Backup(backup) => backup.run(out).await,
        Command::Restore(restore) => restore.run(out).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "procura", &mut script);
            Ok(out.write_all(&script)?)
        }
        Command::Serve { config, listen, back_office } => {
            serve::serve(config.load()?, listen, back_office).await
        }
        Command::Dispute(WithConfig { command, config }) => command.run(&config.services().await?, out).await,
        Command::Staff(command) => command.run(out).await,
        Command::Agents(WithConfig { command, config }) => command.run(&config.services().await?, out).await,
        Command::Verify { package, keys } => verify::print(&package, &keys),
        Command::RegE { facts, json } => reg_e::print(&facts, json, out),
        Command::Customer(WithConfig { command, config }) => {
            command.run(&config.services().await?, out).await
        }
        Command::Log(WithConfig { command, config }) => command.run(&config, out).await,
        Command::Keys(WithConfig { command, config }) => command.run(&config.load()?, out).await,
    }
}
