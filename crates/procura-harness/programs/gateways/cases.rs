//! Each case: which server it loads, with what, and what must be in the store afterwards.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procura_formats::jose::SigningKey;
use procura_harness::paths;
use tempfile::TempDir;

use crate::callers::{self, AgentIdentity, Get, McpReader, Payer, Refresher};
use crate::deployment::{Deployment, DeploymentKind, SharedSetup, SignedInCustomer};
use crate::load::{self, LoadClient, LoadClients};
use crate::peers;
use crate::server::{Processes, ServerProcess};

const WARM_UP: Duration = Duration::from_secs(2);
/// More than two cores can check.
const ASSERTIONS_A_SECOND: u128 = 30_000;
/// More than two cores can check while they also run PostgreSQL and the relay.
const RELAYED_ASSERTIONS_A_SECOND: u128 = 12_000;
/// More than one connection can use, since each refresh waits for PostgreSQL three times.
const LONE_ASSERTIONS_A_SECOND: u128 = 4_000;
/// How far away a bank's database is.
pub(crate) const DISTANT: Duration = Duration::from_millis(2);
/// A delay so long that a call's time tells how often it waited for the database.
pub(crate) const VERY_DISTANT: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CallKind {
    Read,
    Refresh,
    Payment,
}

impl CallKind {
    pub(crate) const ALL: [Self; 3] = [Self::Read, Self::Refresh, Self::Payment];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Read => "Read",
            Self::Refresh => "Refresh",
            Self::Payment => "Mandate payment",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BenchCase {
    Nginx,
    Read,
    Session,
    FastMcp,
    OneGrant,
    Payment,
    Postgres,
    PostgresPayment,
    Refresh,
    OidcProvider,
    SmallStore,
    LargeStore,
    SmallStorePage,
    LargeStorePage,
    ManyConnections,
    SlowDisk,
    UpstreamAlone,
    NginxAlone,
    ReadAlone,
    /// 256 customers, and PostgreSQL behind a relay with this delay.
    Relayed(CallKind, Duration),
    /// The same with one customer.
    RelayedAlone(CallKind, Duration),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PeerKind {
    Upstream,
    Nginx,
    FastMcp,
    OidcProvider,
}

enum CaseServer {
    Peer(PeerKind),
    Procura(DeploymentKind),
}

/// How one case is run.
struct CasePlan {
    /// The case's label in the output.
    name: String,
    server: CaseServer,
    /// How many connections the load keeps busy.
    connections: usize,
}

impl BenchCase {
    fn plan(self) -> CasePlan {
        use CaseServer::Procura;
        let plan = |name: &str, server, connections| CasePlan { name: name.to_owned(), server, connections };
        match self {
            Self::Nginx => plan("nginx, a plain proxy", CaseServer::Peer(PeerKind::Nginx), 64),
            Self::Read => plan("Read", Procura(DeploymentKind::Reads), 64),
            Self::Session => plan("Read, in a PAP session", Procura(DeploymentKind::Sessions), 64),
            // Four keep it busy, and with 64 it is a little slower.
            Self::FastMcp => plan("FastMCP, with a JWT check", CaseServer::Peer(PeerKind::FastMcp), 16),
            Self::OneGrant => plan("Read, all on one grant", Procura(DeploymentKind::Reads), 64),
            Self::Payment => plan("Mandate payment", Procura(DeploymentKind::Payments), 64),
            Self::Postgres => plan("Read, on PostgreSQL", Procura(DeploymentKind::Postgres), 64),
            Self::PostgresPayment => {
                plan("Mandate payment, on PostgreSQL", Procura(DeploymentKind::Postgres), 64)
            }
            Self::Relayed(call, delay) => plan(
                &format!("{}, 256 at once, relay of {} ms", call.name(), delay.as_millis()),
                Procura(DeploymentKind::Relayed),
                256,
            ),
            Self::RelayedAlone(call, delay) => plan(
                &format!("{}, alone, relay of {} ms", call.name(), delay.as_millis()),
                Procura(DeploymentKind::Relayed),
                1,
            ),
            Self::Refresh => plan("Refresh, with an assertion", Procura(DeploymentKind::Refreshes), 64),
            Self::OidcProvider => {
                plan("oidc-provider, with an assertion", CaseServer::Peer(PeerKind::OidcProvider), 64)
            }
            Self::SmallStore => plan("Read, in the smaller store", Procura(DeploymentKind::Filled(100)), 64),
            Self::LargeStore => plan("Read, in the larger store", Procura(DeploymentKind::Filled(1000)), 64),
            Self::SmallStorePage => {
                plan("Customer's page, in the smaller store", Procura(DeploymentKind::Filled(100)), 64)
            }
            Self::LargeStorePage => {
                plan("Customer's page, in the larger store", Procura(DeploymentKind::Filled(1000)), 64)
            }
            Self::ManyConnections => plan("Read, 256 connections", Procura(DeploymentKind::ManyReads), 256),
            Self::SlowDisk => {
                plan("Read, 256 connections, 2 ms more a flush", Procura(DeploymentKind::SlowDisk), 256)
            }
            Self::UpstreamAlone => {
                plan("The upstream, one connection", CaseServer::Peer(PeerKind::Upstream), 1)
            }
            Self::NginxAlone => plan("nginx, one connection", CaseServer::Peer(PeerKind::Nginx), 1),
            Self::ReadAlone => plan("Read, one connection", Procura(DeploymentKind::Reads), 1),
        }
    }

    fn call(self) -> CallKind {
        match self {
            Self::Relayed(call, _) | Self::RelayedAlone(call, _) => call,
            Self::Refresh | Self::OidcProvider => CallKind::Refresh,
            Self::Payment | Self::PostgresPayment => CallKind::Payment,
            _ => CallKind::Read,
        }
    }

    fn delay(self) -> Option<Duration> {
        match self {
            Self::Relayed(_, delay) | Self::RelayedAlone(_, delay) => Some(delay),
            _ => None,
        }
    }

    /// Counts what each call must have left in the store. `last` is the place of the last record before the load.
    fn count_sql(self, last: usize) -> Option<String> {
        let records =
            |kind: &str| format!("SELECT COUNT(*) FROM records WHERE place > {last} AND kind = '{kind}'");
        match (self, self.call()) {
            (Self::SmallStorePage | Self::LargeStorePage, _) => None,
            (_, CallKind::Refresh) => Some("SELECT COUNT(*) FROM tokens WHERE kind = 'access'".to_owned()),
            (_, CallKind::Payment) => Some(records("receipt")),
            (_, CallKind::Read) => Some(records("read")),
        }
    }
}

impl fmt::Display for BenchCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.plan().name)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Measurements {
    pub(crate) calls_a_second: f64,
    pub(crate) fastest_micros: f64,
    pub(crate) p50_micros: f64,
    pub(crate) p99_micros: f64,
    pub(crate) p999_micros: f64,
    pub(crate) cpu_micros: f64,
    pub(crate) megabytes: f64,
}

impl Measurements {
    pub(crate) const HEADINGS: &str = " calls/s   p50 µs   p99 µs p99.9 µs   CPU µs       MB";
}

impl fmt::Display for Measurements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls_a_second, p50_micros, p99_micros, p999_micros, cpu_micros, megabytes, .. } = self;
        write!(
            f,
            "{calls_a_second:8.0} {p50_micros:8.0} {p99_micros:8.0} {p999_micros:8.0} {cpu_micros:8.1} {megabytes:8.1}"
        )
    }
}

/// The servers that have been started so far.
pub(crate) struct Bench {
    deployments: BTreeMap<DeploymentKind, Deployment>,
    peers: BTreeMap<PeerKind, ServerProcess>,
    /// Signs whatever the peers check.
    key: SigningKey,
    pub(crate) setup: SharedSetup,
    _directory: TempDir,
}

impl Bench {
    pub(crate) async fn start(binary: &Path, grants: u32) -> Result<Self> {
        let directory = TempDir::with_prefix_in("procura-bench-", paths::scratch_directory()?)?;
        let upstream = peers::upstream(directory.path()).await?;
        let setup = SharedSetup {
            directory: directory.path().to_owned(),
            binary: binary.to_owned(),
            upstream: upstream.port,
            customers: (0..grants).map(|number| 100_000 + number).collect(),
            postgres: OnceCell::new(),
        };
        let peers = [(PeerKind::Upstream, upstream)].into();
        let key = SigningKey::generate()?;
        Ok(Self { deployments: BTreeMap::new(), peers, key, setup, _directory: directory })
    }

    /// A deployment that no case will use again: the one that is running, or else a new one.
    pub(crate) async fn take(&mut self, kind: DeploymentKind) -> Result<Deployment> {
        match self.deployments.remove(&kind) {
            Some(deployment) => Ok(deployment),
            None => Deployment::open(kind, &self.setup).await,
        }
    }

    /// Stops every deployment, so that none uses the machine during what follows.
    pub(crate) fn stop_deployments(&mut self) {
        self.deployments.clear();
    }

    pub(crate) async fn warm_up(&mut self, case: BenchCase, round: Duration) -> Result<()> {
        let SharedSetup { directory, upstream, .. } = &self.setup;
        match case.plan().server {
            CaseServer::Procura(kind) if !self.deployments.contains_key(&kind) => {
                self.deployments.insert(kind, Deployment::open(kind, &self.setup).await?);
            }
            CaseServer::Peer(peer) if !self.peers.contains_key(&peer) => {
                let server = match peer {
                    PeerKind::Upstream => peers::upstream(directory).await,
                    PeerKind::Nginx => peers::proxy(directory, *upstream).await,
                    PeerKind::FastMcp => peers::fastmcp(directory, *upstream, self.key.public()).await,
                    PeerKind::OidcProvider => peers::oidc_provider(directory, self.key.public()).await,
                };
                self.peers.insert(peer, server?);
            }
            _ => {}
        }
        self.run(case, WARM_UP.min(round / 2)).await.map(drop)
    }

    pub(crate) async fn run(&self, case: BenchCase, time: Duration) -> Result<Measurements> {
        let CasePlan { server, connections, .. } = case.plan();
        let rate = match case {
            BenchCase::Relayed(..) => RELAYED_ASSERTIONS_A_SECOND,
            BenchCase::RelayedAlone(..) => LONE_ASSERTIONS_A_SECOND,
            _ => ASSERTIONS_A_SECOND,
        };
        let assertions = connections + usize::try_from(rate * time.as_millis() / 1000)?;
        match server {
            CaseServer::Peer(peer) => {
                let server = self.peers.get(&peer).context("it is not running")?;
                let callers = self.callers_of_peer(peer, server.port, assertions)?;
                let load = load::run(server.port, callers, connections, time);
                measure(&[server.processes], load, async { Ok(()) }).await.map(|(figures, _)| figures)
            }
            CaseServer::Procura(kind) => {
                let deployment = self.deployments.get(&kind).context("it is not running")?;
                deployment.set_delay(case.delay().unwrap_or_default());
                deployment.wait_for_log().await?;
                let sql = case.count_sql(deployment.query_number("SELECT MAX(place) FROM records").await?);
                let before = if let Some(sql) = &sql { deployment.query_number(sql).await? } else { 0 };
                let load = load::run(
                    deployment.server.port,
                    callers_of_deployment(case, deployment, assertions)?,
                    connections,
                    time,
                );
                let (figures, calls) =
                    measure(&deployment.processes(), load, deployment.wait_for_log()).await?;
                if let Some(sql) = &sql {
                    let stored = deployment.query_number(sql).await? - before;
                    ensure!(stored == calls, "{calls} calls were answered, and {stored} were stored");
                }
                Ok(figures)
            }
        }
    }

    fn callers_of_peer(&self, peer: PeerKind, port: u16, assertions: usize) -> Result<LoadClients> {
        let ids: Vec<_> = self.setup.customers.iter().map(|number| format!("cust-{number}")).collect();
        match peer {
            PeerKind::Upstream | PeerKind::Nginx => each(&ids, |id| Ok(Get::account(id))),
            PeerKind::FastMcp => each(&ids, |id| Ok(McpReader::new(id, &callers::jwt(&self.key, id)?, None))),
            PeerKind::OidcProvider => {
                let audience = format!("http://localhost:{port}");
                let agent = AgentIdentity { client_id: "agent".to_owned(), key: self.key.clone(), audience };
                let assertions = agent.assertions(assertions)?;
                each(&ids, |_| Ok(Refresher { assertions: assertions.clone(), refresh_token: None }))
            }
        }
    }

    /// The median time to write a page over an old one and flush it, as SQLite does with its log.
    pub(crate) fn flush_time(&self) -> Result<Duration> {
        let file = std::fs::File::create(self.setup.directory.join("flushed"))?;
        let flush = |_| {
            let start = Instant::now();
            file.write_all_at(&[1; 4096], 0).and_then(|()| file.sync_data()).map(|()| start.elapsed())
        };
        let mut times = (0..1001).map(flush).collect::<Result<Vec<_>, _>>()?;
        Ok(*times.select_nth_unstable(500).1)
    }
}

fn callers_of_deployment(case: BenchCase, deployment: &Deployment, assertions: usize) -> Result<LoadClients> {
    // A customer who calls alone stays in the gateway's caches, however slow the calls are.
    let count = if matches!(case, BenchCase::RelayedAlone(..)) { 1 } else { deployment.customers.len() };
    let all = deployment.customers.get(..count).context("there is no customer")?;
    let reader = |one: &SignedInCustomer, session| McpReader::new(&one.id, &one.access_token, session);
    match case {
        BenchCase::Session => each(all, |one| Ok(reader(one, Some(deployment.agent.session(&one.id)?)))),
        BenchCase::OneGrant => each(all, |one| Ok(reader(all.first().unwrap_or(one), None))),
        _ if case.call() == CallKind::Payment => payers(all),
        BenchCase::SmallStorePage | BenchCase::LargeStorePage => {
            each(all, |one| Ok(Get::account_page(&one.cookie)))
        }
        _ if case.call() == CallKind::Refresh => {
            let assertions = deployment.agent.assertions(assertions)?;
            each(all, |one| {
                Ok(Refresher {
                    assertions: assertions.clone(),
                    refresh_token: Some(one.refresh_token.clone()),
                })
            })
        }
        _ => readers(all),
    }
}

pub(crate) fn readers(customers: &[SignedInCustomer]) -> Result<LoadClients> {
    each(customers, |one| Ok(McpReader::new(&one.id, &one.access_token, None)))
}

pub(crate) fn payers(customers: &[SignedInCustomer]) -> Result<LoadClients> {
    each(customers, |one| Ok(Payer { customer: one.id.clone(), token: one.access_token.clone() }))
}

fn each<T, C: LoadClient + 'static>(all: &[T], make: impl Fn(&T) -> Result<C>) -> Result<LoadClients> {
    all.iter().map(|one| Ok(Box::new(make(one)?) as Box<dyn LoadClient>)).collect()
}

/// The CPU time runs until `settle` has ended too. Returns the number of calls beside the figures.
async fn measure(
    processes: &[Processes],
    load: impl Future<Output = Result<Vec<Duration>>>,
    settle: impl Future<Output = Result<()>>,
) -> Result<(Measurements, usize)> {
    let cpu_time = || processes.iter().map(|each| each.cpu_time()).sum::<Duration>();
    // The first is the server's. PostgreSQL's processes would each count the memory that they share.
    let peak_kilobytes = || processes.first().map_or(0, |server| server.take_peak_kilobytes());
    peak_kilobytes();
    let cpu_before = cpu_time();
    let start = Instant::now();
    let mut times = load.await?;
    let took = start.elapsed();
    settle.await?;

    let figures = Measurements {
        calls_a_second: times.len() as f64 / took.as_secs_f64(),
        fastest_micros: load::percentile_micros(&mut times, 0),
        p50_micros: load::percentile_micros(&mut times, 500),
        p99_micros: load::percentile_micros(&mut times, 990),
        p999_micros: load::percentile_micros(&mut times, 999),
        cpu_micros: cpu_time().saturating_sub(cpu_before).as_secs_f64() * 1e6 / times.len() as f64,
        megabytes: f64::from(peak_kilobytes()) * 1024.0 / 1e6,
    };
    Ok((figures, times.len()))
}
