//! The `procura` command.

mod init;
mod log;
mod reg_e;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use procura_gateway::config::Config;
use procura_gateway::keys::Keys;
use procura_gateway::{BackOffice, Clock, Gateway};
use procura_rules::record::Chain;
use procura_sandbox::{Options, Sandbox};
use procura_store::Store;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// A gateway that lets a bank's customers' AI agents act without a shared password.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Play an agent and a customer against a sandbox, narrating each step
    Demo {
        /// Leave the bank's public keys and the story's records here
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Serve a gateway and a make-believe bank on loopback, until stopped
    Sandbox(SandboxArgs),
    /// Write a commented configuration, its catalog, and new keys
    Init {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        /// The catalog to start from
        #[arg(long, default_value = "banking")]
        preset: init::Preset,
    },
    /// Check the configuration and its catalog; needs no secrets and no network
    Check(ConfigFile),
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
    /// Manage the gateway's own keys
    #[command(subcommand)]
    Keys(KeysCommand),
    /// Read the records
    #[command(subcommand)]
    Log(LogCommand),
    /// Work out liability and deadlines under Regulation E; an aid for staff, not legal advice
    RegE {
        /// The facts of the dispute, in JSON
        facts: PathBuf,
        /// Print the analysis as JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Subcommand)]
enum LogCommand {
    /// Print all that a customer and their agents did, checking each chain on the way
    Show {
        customer: String,
        #[command(flatten)]
        args: LogArgs,
    },
    /// Print the record of each time that a customer was identified for an account or a loan
    Identification {
        customer: String,
        #[command(flatten)]
        config: ConfigFile,
    },
    /// Print agents' reports of tasks that they could not do
    Feedback(LogArgs),
}

#[derive(Args)]
struct LogArgs {
    /// Print each record whole, as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(Subcommand)]
enum KeysCommand {
    /// Make the keys that are missing; never replaces one
    Create(ConfigFile),
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration
    #[arg(long = "config", value_name = "FILE", default_value = "procura.toml")]
    path: PathBuf,
}

#[derive(Args)]
struct SandboxArgs {
    /// The gateway's port; the bank and the back office take the next two
    #[arg(long, default_value_t = 8700)]
    port: u16,
    /// Keep everything here, so that it survives a restart [default: a temporary directory]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Use this PostgreSQL database and not SQLite
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Serve HTTPS, under a new CA written to DIR/ca.pem
    #[arg(long)]
    tls: bool,
    /// Trust this root too for the documents that agents host
    #[arg(long, value_name = "FILE")]
    trust_ca: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let command = Command::parse();
    // PostgreSQL's notices, such as that a table exists already, are no news.
    let levels = Targets::new().with_default(Level::INFO).with_target("sqlx", Level::WARN);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(levels).init();
    match run(command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo { out } => demo(out.as_deref()).await,
        Command::Sandbox(args) => sandbox(args).await,
        Command::Init { directory, preset } => init::write(&directory, preset),
        Command::Check(config) => check(&config.path),
        Command::Serve { config, listen, back_office } => serve(&config.path, listen, back_office).await,
        Command::Log(LogCommand::Show { customer, args }) => {
            log::show(&store(&args.config).await?, &customer, args.json, &mut std::io::stdout()).await
        }
        Command::Log(LogCommand::Identification { customer, config }) => {
            let seal = Keys::load_seal(&Config::load(&config.path)?.keys_directory())?;
            log::identification(&store(&config).await?, &seal, &customer, &mut std::io::stdout()).await
        }
        Command::Log(LogCommand::Feedback(args)) => {
            log::print(&store(&args.config).await?, &Chain::Feedback, args.json, &mut std::io::stdout())
                .await
                .map(drop)
        }
        Command::RegE { facts, json } => reg_e::print(&facts, json, &mut std::io::stdout()),
        Command::Keys(KeysCommand::Create(config)) => {
            Ok(Keys::create(&Config::load(&config.path)?.keys_directory())?)
        }
    }
}

async fn store(config: &ConfigFile) -> Result<Store> {
    Ok(Store::open(&Config::load(&config.path)?.database()?).await?)
}

fn check(path: &Path) -> Result<()> {
    let config = Config::load(path)?;
    config.listen(None)?;
    config.back_office(None)?;
    let (actions, scopes) = (config.catalog().tools().len(), config.catalog().scopes().count());
    println!(
        "The configuration is sound: {actions} actions under {scopes} scopes, at {}",
        config.public_url()
    );
    Ok(())
}

async fn serve(path: &Path, listen: Option<SocketAddr>, back_office: Option<SocketAddr>) -> Result<()> {
    let (config, stop) = (Config::load(path)?, on_signal()?);
    let (address, url) = (config.listen(listen)?, config.public_url().to_string());
    // A second node shares the first one's file, but cannot share its ports.
    let is_wanted = listen.is_none() || back_office.is_some();
    let back_office = match if is_wanted { config.back_office(back_office)? } else { None } {
        Some(address) => {
            let listener = bind(address).await?;
            tracing::info!(address = %listener.local_addr()?, "opening the back office");
            Some(BackOffice::new(&config, listener)?)
        }
        None => None,
    };
    let gateway = Gateway::start(config, Clock::system()).await?;
    let listener = bind(address).await?;
    tracing::info!(address = %listener.local_addr()?, url, "serving");
    gateway.serve(listener, back_office, stop).await;
    Ok(())
}

async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

async fn sandbox(args: SandboxArgs) -> Result<()> {
    let SandboxArgs { port, data, database, tls, trust_ca } = args;
    let (scratch, stop) = (scratch()?, on_signal()?);
    let data = data.unwrap_or_else(|| scratch.path().to_owned());
    let mut sandbox =
        Sandbox::start_bank(Options { port, data, database, tls, trust_ca, clock: Clock::system() }).await?;
    sandbox.start_gateway().await?;
    println!("Start here:     {}", sandbox.bank_url);
    println!("MCP server:     {}/mcp", sandbox.url);
    println!("Your agents:    {}/account", sandbox.url);
    println!("Back office:    {}", sandbox.back_office_url);
    println!("Configuration:  {}", sandbox.config_path().display());
    if let Some(path) = sandbox.ca_path() {
        println!("Root to trust:  {}", path.display());
    }
    stop.cancelled().await;
    sandbox.stop().await;
    Ok(())
}

async fn demo(out: Option<&Path>) -> Result<()> {
    let scratch = scratch()?;
    let options = Options {
        port: 0,
        data: scratch.path().to_owned(),
        database: None,
        tls: true,
        trust_ca: None,
        clock: Clock::system(),
    };
    let mut sandbox = Sandbox::start_bank(options).await?;
    let (gateway, _) = sandbox.start_gateway().await?;
    let played = procura_sandbox::demo::play(&sandbox, &gateway, out, std::io::stdout()).await;
    sandbox.stop().await;
    played
}

fn scratch() -> Result<tempfile::TempDir> {
    tempfile::TempDir::with_prefix("procura-").context("cannot create a temporary directory")
}

/// Is cancelled by Ctrl-C or SIGTERM.
fn on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
