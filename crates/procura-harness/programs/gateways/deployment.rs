//! One `procura serve`, with its store and its customers. Each customer has signed in and consented as a real one does.

use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::try_join_all;
use procura_formats::jose::SigningKey;
use procura_gateway::http::{Tls, serve};
use procura_harness::{RawConnection, Relay};
use procura_sandbox::agent::{SandboxAgent, client_metadata};
use procura_sandbox::browser::Browser;
use procura_sandbox::{Sandbox, SandboxOptions};
use procura_service::clock::Clock;
use procura_store::Database;
use reqwest::cookie::{CookieStore, Jar};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::callers::{AgentIdentity, READS};
use crate::postgres::PostgresServer;
use crate::server::{Processes, ServerProcess};
use crate::{fill, shims};

const SIGN_INS_AT_ONCE: usize = 10;
const CUSTOMERS_BEHIND_RELAY: usize = 256;
const CUSTOMERS_ON_DISK: usize = 64;
/// Every limit is checked, as it is by default, and none is reached.
const OUT_OF_REACH: i64 = 100_000_000;

/// What a deployment is set up for. Each kind gets a process and a store of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DeploymentKind {
    Reads,
    /// Reads on many connections. This has its own process, since the allocator keeps the memory that they took.
    ManyReads,
    Sessions,
    Refreshes,
    Payments,
    Postgres,
    /// PostgreSQL, behind a relay that can hold its replies.
    Relayed,
    /// The same, with keys in an HSM that is slow to sign.
    SlowSigner,
    SlowDisk,
    /// A store whose growth is measured.
    Disk(StoreKind),
    /// A store with no customers yet, for one grant with very many records.
    LongChain(StoreKind),
    /// The sandbox as it comes, with its catalog and its bank. PostgreSQL is behind a relay.
    Presets(StoreKind),
    /// A large store, with this many grants for each that is in use, and ten records to a grant.
    Filled(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StoreKind {
    Sqlite,
    Postgres,
}

impl fmt::Display for StoreKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
        })
    }
}

impl DeploymentKind {
    fn store(self) -> StoreKind {
        match self {
            Self::Postgres | Self::Relayed | Self::SlowSigner => StoreKind::Postgres,
            Self::Disk(store) | Self::LongChain(store) | Self::Presets(store) => store,
            _ => StoreKind::Sqlite,
        }
    }

    fn is_relayed(self) -> bool {
        matches!(self, Self::Relayed | Self::SlowSigner | Self::Presets(StoreKind::Postgres))
    }

    fn has_mandates(self) -> bool {
        matches!(self, Self::Payments | Self::Postgres) || self.is_relayed()
    }

    fn most_customers(self) -> usize {
        match self {
            Self::Relayed | Self::SlowSigner => CUSTOMERS_BEHIND_RELAY,
            Self::Disk(_) => CUSTOMERS_ON_DISK,
            Self::LongChain(_) | Self::Presets(_) => 0,
            _ => usize::MAX,
        }
    }
}

/// What all the deployments share.
pub(crate) struct SharedSetup {
    pub(crate) directory: PathBuf,
    pub(crate) binary: PathBuf,
    pub(crate) upstream: u16,
    pub(crate) customers: Vec<u32>,
    /// One server for all, which starts when the first needs it.
    pub(crate) postgres: OnceCell<PostgresServer>,
}

impl SharedSetup {
    pub(crate) fn postgres(&self) -> Result<&PostgresServer> {
        if let Some(server) = self.postgres.get() {
            return Ok(server);
        }
        let server = PostgresServer::start()?;
        Ok(self.postgres.get_or_init(|| server))
    }

    /// An empty database. SQLite's is the file that a sandbox in `directory` would use.
    pub(crate) async fn new_database(&self, store: StoreKind, directory: &Path) -> Result<Database> {
        Ok(match store {
            StoreKind::Sqlite => Database::Sqlite(directory.join("procura.db")),
            StoreKind::Postgres => Database::Postgres(self.postgres()?.new_database().await?.into()),
        })
    }

    /// The `procura` command, at work in a deployment's directory.
    pub(crate) fn procura(&self, directory: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.current_dir(directory).args(args);
        command
    }
}

/// The options of a sandbox in `directory`, whose gateway uses this database.
pub(crate) fn sandbox_options(directory: &Path, database: &Database) -> SandboxOptions {
    let database = match database {
        Database::Sqlite(_) => None,
        Database::Postgres(url) => Some(url.clone()),
    };
    SandboxOptions {
        port: 0,
        data: directory.to_owned(),
        database,
        tls: false,
        trust_ca: None,
        clock: Clock::system(),
    }
}

pub(crate) struct SignedInCustomer {
    pub(crate) id: String,
    pub(crate) access_token: String,
    pub(crate) refresh_token: Rc<RefCell<String>>,
    pub(crate) cookie: String,
}

/// One running gateway, with its store and its signed-in customers.
pub(crate) struct Deployment {
    pub(crate) server: ServerProcess,
    pub(crate) agent: AgentIdentity,
    pub(crate) customers: Vec<SignedInCustomer>,
    /// The database itself, with no relay before it.
    pub(crate) database: Database,
    pub(crate) directory: PathBuf,
    /// It serves the bank's login.
    pub(crate) sandbox: Sandbox,
    postgres: Option<Processes>,
    relay: Option<Relay>,
}

impl Deployment {
    pub(crate) async fn open(kind: DeploymentKind, setup: &SharedSetup) -> Result<Self> {
        let directory = tempfile::TempDir::new_in(&setup.directory)?.keep();
        let database = setup.new_database(kind.store(), &directory).await?;
        let postgres =
            (kind.store() == StoreKind::Postgres).then(|| setup.postgres()?.processes()).transpose()?;
        let numbers = Vec::from_iter(setup.customers.iter().copied().take(kind.most_customers()));
        let key = SigningKey::generate()?;
        let root = directory.join("agent.pem");
        let client_id = host_agent(&key, &root).await?;

        let mut options = SandboxOptions { trust_ca: Some(root), ..sandbox_options(&directory, &database) };
        let relay =
            options.database.as_mut().filter(|_| kind.is_relayed()).map(put_behind_relay).transpose()?;
        let mut sandbox = Sandbox::start_with(options, |api_key, clock| {
            let bank = procura_sandbox::bank::Bank::new(api_key, clock);
            numbers.iter().try_for_each(|number| bank.add_customer(*number))?;
            Ok(bank)
        })
        .await?;
        sandbox.release_port();
        if !matches!(kind, DeploymentKind::Presets(_)) {
            configure(&sandbox.config_path(), setup.upstream)?;
        }
        let port = url::Url::parse(&sandbox.url)?.port().context("the gateway has no port")?;
        let agent = AgentIdentity { client_id, key, audience: sandbox.url.clone() };

        let server = start(kind, setup, &directory, port).await?;
        let mut customers = Vec::new();
        for numbers in numbers.chunks(SIGN_INS_AT_ONCE) {
            let connect =
                |number: &u32| connect(&sandbox, &agent, format!("cust-{number}"), kind.has_mandates());
            customers.extend(try_join_all(numbers.iter().map(connect)).await?);
            // In between, so that the grants in use lie scattered among the others.
            if let (DeploymentKind::Filled(grants), Some(pattern)) = (kind, customers.last()) {
                fill::copy(
                    &database,
                    &sandbox,
                    &pattern.id,
                    &pattern.access_token,
                    numbers.len() * (grants - 1),
                )
                .await?;
            }
        }
        Ok(Self { server, agent, customers, database, directory, sandbox, postgres, relay })
    }

    /// The gateway's processes, and then the database's.
    pub(crate) fn processes(&self) -> Vec<Processes> {
        [self.server.processes].into_iter().chain(self.postgres).collect()
    }

    /// Sets how long the relay holds each of the database's replies, if there is a relay.
    pub(crate) fn set_delay(&self, delay: Duration) {
        self.relay.iter().for_each(|relay| relay.set_delay(delay));
    }

    pub(crate) async fn query_number(&self, sql: &str) -> Result<usize> {
        Ok(RawConnection::open(&self.database).await?.sql(sql).await?.concat().parse()?)
    }

    /// Returns once every record is under a signed checkpoint.
    pub(crate) async fn wait_for_log(&self) -> Result<()> {
        let start = Instant::now();
        while self.query_number("SELECT COUNT(*) FROM batches WHERE first_leaf IS NULL").await? > 0 {
            ensure!(start.elapsed() < Duration::from_secs(300), "the log does not catch up");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

/// Starts a relay to the database at `url`, and changes `url` to lead through it.
fn put_behind_relay(url: &mut String) -> Result<Relay> {
    let mut parsed = url::Url::parse(url)?;
    let relay = Relay::start(parsed.port().context("the database has no port")?, Duration::ZERO)?;
    ensure!(parsed.set_port(Some(relay.port)).is_ok(), "the database has no host");
    *url = parsed.into();
    Ok(relay)
}

async fn start(
    kind: DeploymentKind,
    setup: &SharedSetup,
    directory: &Path,
    port: u16,
) -> Result<ServerProcess> {
    let mut command = setup.procura(directory, &["serve"]);
    match kind {
        DeploymentKind::SlowDisk => shims::slow_disk(&mut command, directory).await?,
        DeploymentKind::SlowSigner => shims::slow_signer(&mut command, directory).await?,
        _ => {}
    }
    ServerProcess::start(&mut command, port, &directory.join("procura.log")).await
}

fn configure(path: &Path, upstream: u16) -> Result<()> {
    let reads = (0..READS).map(|number| include_str!("read.toml").replace("NUMBER", &number.to_string()));
    let catalog = include_str!("catalog.toml").to_owned() + &reads.collect::<String>();
    std::fs::write(path.with_file_name("catalog.toml"), catalog)?;

    let mut config: toml::Table = std::fs::read_to_string(path)?.parse()?;
    let mut edit = || {
        *config.get_mut("services")?.get_mut("bank")?.get_mut("url")? =
            format!("http://127.0.0.1:{upstream}").into();
        config.get_mut("rates")?.as_table_mut()?.iter_mut().for_each(|(_, rate)| *rate = OUT_OF_REACH.into());
        Some(())
    };
    edit().context("the configuration is not as expected")?;
    Ok(std::fs::write(path, config.to_string())?)
}

/// Serves an agent's metadata under a new certificate, and returns its `client_id`.
async fn host_agent(key: &SigningKey, certificate: &Path) -> Result<String> {
    let made = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let private = certificate.with_extension("key");
    std::fs::write(certificate, made.cert.pem())?;
    std::fs::write(&private, made.signing_key.serialize_pem())?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let client_id = format!("https://localhost:{}/agent.json", listener.local_addr()?.port());
    let site =
        Router::new().route("/agent.json", get(Json(client_metadata(&client_id, "Budget Agent", key))));
    tokio::spawn(serve(listener, site, Some(Tls::load(certificate, &private)?), CancellationToken::new()));
    Ok(client_id)
}

async fn connect(
    sandbox: &Sandbox,
    identity: &AgentIdentity,
    id: String,
    signs_mandate: bool,
) -> Result<SignedInCustomer> {
    let cookies = Arc::new(Jar::default());
    let browser = Browser {
        http: sandbox.http()?.cookie_provider(Arc::clone(&cookies)).build()?,
        ..Browser::new(sandbox, &id)?
    };
    let mut agent = SandboxAgent::personal(sandbox, &identity.client_id, identity.key.clone())?;
    agent.personal.iter_mut().for_each(|personal| personal.session = None);
    let mut sign_in = agent.begin_sign_in("accounts:read payments:write")?;
    // In a PAP session, only a token that names the MCP server works there.
    let mcp = sign_in.url.join("/mcp")?;
    sign_in.url.query_pairs_mut().append_pair("resource", mcp.as_str());
    let allowed = browser.press(&browser.open(sign_in.url.as_str()).await?, "Allow").await?;
    let tokens = agent.finish_sign_in(&sign_in, &allowed).await?;
    ensure!(tokens.status == 200, "a sign-in failed: {}", tokens.body);
    if signs_mandate {
        let terms = json!({
            "action": "pay_payee", "from_account": format!("chk-{id}"), "payees": [format!("payee-{id}")],
            "currency": "USD", "per_payment": "10.00", "budget": "1000.00", "allow_repeats": true,
        });
        let asked = agent.mcp("propose_mandate", &terms).await?;
        browser.approve(asked.at("/approval/url")).await.with_context(|| asked.body.to_string())?;
    }
    Ok(SignedInCustomer {
        id,
        access_token: tokens.at("/access_token").to_owned(),
        refresh_token: Rc::new(tokens.at("/refresh_token").to_owned().into()),
        cookie: cookies.cookies(&sandbox.url.parse()?).context("no cookie was set")?.to_str()?.to_owned(),
    })
}
