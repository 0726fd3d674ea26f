//! Each case: which server it loads, with what, and what must be in the store afterwards.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procura_formats::jose::SigningKey;
use procura_harness::paths;
use tempfile::TempDir;

use crate::callers::{self, Get, Identity, Payer, Reader, Refresher};
use crate::deployment::{Bank, Customer, Kind, Setting};
use crate::load::{self, Caller, Callers};
use crate::peers;
use crate::server::{Processes, Server};

const WARM_UP: Duration = Duration::from_secs(2);
/// More than two cores can check.
const ASSERTIONS_A_SECOND: usize = 30_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Case {
    Nginx,
    Read,
    Session,
    FastMcp,
    OneGrant,
    Payment,
    Postgres,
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
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Peer {
    Upstream,
    Nginx,
    FastMcp,
    OidcProvider,
}

enum Served {
    Peer(Peer),
    Procura(Kind),
}

impl Case {
    /// Its name, its server and its number of connections.
    fn plan(self) -> (&'static str, Served, usize) {
        use Served::Procura;
        match self {
            Self::Nginx => ("nginx, a plain proxy", Served::Peer(Peer::Nginx), 64),
            Self::Read => ("Read", Procura(Kind::Reads), 64),
            Self::Session => ("Read, in a PAP session", Procura(Kind::Sessions), 64),
            // Four keep it busy, and with 64 it is a little slower.
            Self::FastMcp => ("FastMCP, with a JWT check", Served::Peer(Peer::FastMcp), 16),
            Self::OneGrant => ("Read, all on one grant", Procura(Kind::Reads), 64),
            Self::Payment => ("Mandate payment", Procura(Kind::Payments), 64),
            Self::Postgres => ("Read, on PostgreSQL", Procura(Kind::Postgres), 64),
            Self::Refresh => ("Refresh, with an assertion", Procura(Kind::Refreshes), 64),
            Self::OidcProvider => ("oidc-provider, with an assertion", Served::Peer(Peer::OidcProvider), 64),
            Self::SmallStore => ("Read, in the smaller store", Procura(Kind::Filled(100)), 64),
            Self::LargeStore => ("Read, in the larger store", Procura(Kind::Filled(1000)), 64),
            Self::SmallStorePage => ("Customer's page, in the smaller store", Procura(Kind::Filled(100)), 64),
            Self::LargeStorePage => ("Customer's page, in the larger store", Procura(Kind::Filled(1000)), 64),
            Self::ManyConnections => ("Read, 256 connections", Procura(Kind::ManyReads), 256),
            Self::SlowDisk => ("Read, 256 connections, 2 ms more a flush", Procura(Kind::SlowDisk), 256),
            Self::UpstreamAlone => ("The upstream, one connection", Served::Peer(Peer::Upstream), 1),
            Self::NginxAlone => ("nginx, one connection", Served::Peer(Peer::Nginx), 1),
            Self::ReadAlone => ("Read, one connection", Procura(Kind::Reads), 1),
        }
    }

    /// Counts what each call must have left in the store. `last` is the place of the last record before the load.
    fn count_sql(self, last: usize) -> Option<String> {
        let records =
            |kind: &str| format!("SELECT COUNT(*) FROM records WHERE place > {last} AND kind = '{kind}'");
        match self {
            Self::SmallStorePage | Self::LargeStorePage => None,
            Self::Refresh => Some("SELECT COUNT(*) FROM tokens WHERE kind = 'access'".to_owned()),
            Self::Payment => Some(records("receipt")),
            _ => Some(records("read")),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.plan().0)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Figures {
    pub(crate) calls_a_second: f64,
    pub(crate) p50_micros: f64,
    pub(crate) p99_micros: f64,
    pub(crate) cpu_micros: f64,
    pub(crate) megabytes: f64,
}

impl Figures {
    pub(crate) const HEADINGS: &str = " calls/s   p50 µs   p99 µs   CPU µs       MB";
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls_a_second, p50_micros, p99_micros, cpu_micros, megabytes } = self;
        write!(f, "{calls_a_second:8.0} {p50_micros:8.0} {p99_micros:8.0} {cpu_micros:8.1} {megabytes:8.1}")
    }
}

/// The servers that have been started so far.
pub(crate) struct Bench {
    banks: BTreeMap<Kind, Bank>,
    peers: BTreeMap<Peer, Server>,
    /// Signs whatever the peers check.
    key: SigningKey,
    setting: Setting,
    _directory: TempDir,
}

impl Bench {
    pub(crate) async fn start(binary: &Path, grants: u32) -> Result<Self> {
        let directory = TempDir::with_prefix_in("procura-bench-", paths::scratch_directory()?)?;
        let upstream = peers::upstream(directory.path()).await?;
        let setting = Setting {
            directory: directory.path().to_owned(),
            binary: binary.to_owned(),
            upstream: upstream.port,
            customers: (0..grants).map(|number| 100_000 + number).collect(),
        };
        let (peers, key) = ([(Peer::Upstream, upstream)].into(), SigningKey::generate()?);
        Ok(Self { banks: BTreeMap::new(), peers, key, setting, _directory: directory })
    }

    pub(crate) async fn warm_up(&mut self, case: Case) -> Result<()> {
        let Setting { directory, upstream, .. } = &self.setting;
        match case.plan().1 {
            Served::Procura(kind) if !self.banks.contains_key(&kind) => {
                self.banks.insert(kind, Bank::open(kind, &self.setting).await?);
            }
            Served::Peer(peer) if !self.peers.contains_key(&peer) => {
                let server = match peer {
                    Peer::Upstream => peers::upstream(directory).await,
                    Peer::Nginx => peers::proxy(directory, *upstream).await,
                    Peer::FastMcp => peers::fastmcp(directory, *upstream, self.key.public()).await,
                    Peer::OidcProvider => peers::oidc_provider(directory, self.key.public()).await,
                };
                self.peers.insert(peer, server?);
            }
            _ => {}
        }
        self.run(case, WARM_UP).await.map(drop)
    }

    pub(crate) async fn run(&self, case: Case, time: Duration) -> Result<Figures> {
        let (_, served, connections) = case.plan();
        let assertions = ASSERTIONS_A_SECOND * usize::try_from(time.as_secs())?;
        match served {
            Served::Peer(peer) => {
                let server = self.peers.get(&peer).context("it is not running")?;
                let callers = self.callers_of_peer(peer, server.port, assertions)?;
                let load = load::run(server.port, callers, connections, time);
                measure(&[server.processes], load, async { Ok(()) }).await.map(|(figures, _)| figures)
            }
            Served::Procura(kind) => {
                let bank = self.banks.get(&kind).context("it is not running")?;
                bank.wait_for_log().await?;
                let sql = case.count_sql(bank.number("SELECT MAX(place) FROM records").await?);
                let before = if let Some(sql) = &sql { bank.number(sql).await? } else { 0 };
                let load =
                    load::run(bank.server.port, callers_of_bank(case, bank, assertions)?, connections, time);
                let (figures, calls) = measure(&bank.processes()?, load, bank.wait_for_log()).await?;
                if let Some(sql) = &sql {
                    let stored = bank.number(sql).await? - before;
                    ensure!(stored == calls, "{calls} calls were answered, and {stored} were stored");
                }
                Ok(figures)
            }
        }
    }

    fn callers_of_peer(&self, peer: Peer, port: u16, assertions: usize) -> Result<Callers> {
        let ids: Vec<_> = self.setting.customers.iter().map(|number| format!("cust-{number}")).collect();
        match peer {
            Peer::Upstream | Peer::Nginx => each(&ids, |id| Ok(Get::account(id))),
            Peer::FastMcp => each(&ids, |id| Ok(Reader::new(id, &callers::jwt(&self.key, id)?, None))),
            Peer::OidcProvider => {
                let audience = format!("http://localhost:{port}");
                let agent = Identity { client_id: "agent".to_owned(), key: self.key.clone(), audience };
                let assertions = agent.assertions(assertions)?;
                each(&ids, |_| Ok(Refresher { assertions: assertions.clone(), refresh_token: None }))
            }
        }
    }

    /// The median time to write a page over an old one and flush it, as SQLite does with its log.
    pub(crate) fn flush_time(&self) -> Result<Duration> {
        let file = std::fs::File::create(self.setting.directory.join("flushed"))?;
        let flush = |_| {
            let start = Instant::now();
            file.write_all_at(&[1; 4096], 0).and_then(|()| file.sync_data()).map(|()| start.elapsed())
        };
        let mut times = (0..1001).map(flush).collect::<Result<Vec<_>, _>>()?;
        Ok(*times.select_nth_unstable(500).1)
    }
}

fn callers_of_bank(case: Case, bank: &Bank, assertions: usize) -> Result<Callers> {
    let (all, reader) =
        (&bank.customers, |one: &Customer, session| Reader::new(&one.id, &one.access_token, session));
    match case {
        Case::Session => each(all, |one| Ok(reader(one, Some(bank.agent.session(&one.id)?)))),
        Case::OneGrant => each(all, |one| Ok(reader(all.first().unwrap_or(one), None))),
        Case::Payment => {
            each(all, |one| Ok(Payer { customer: one.id.clone(), token: one.access_token.clone() }))
        }
        Case::SmallStorePage | Case::LargeStorePage => each(all, |one| Ok(Get::account_page(&one.cookie))),
        Case::Refresh => {
            let assertions = bank.agent.assertions(assertions)?;
            each(all, |one| {
                Ok(Refresher {
                    assertions: assertions.clone(),
                    refresh_token: Some(one.refresh_token.clone()),
                })
            })
        }
        _ => each(all, |one| Ok(reader(one, None))),
    }
}

fn each<T, C: Caller + 'static>(all: &[T], make: impl Fn(&T) -> Result<C>) -> Result<Callers> {
    all.iter().map(|one| Ok(Box::new(make(one)?) as Box<dyn Caller>)).collect()
}

/// The CPU time runs until `settle` has ended too. Returns the number of calls beside the figures.
async fn measure(
    processes: &[Processes],
    load: impl Future<Output = Result<Vec<Duration>>>,
    settle: impl Future<Output = Result<()>>,
) -> Result<(Figures, usize)> {
    let cpu_time = || processes.iter().map(|each| each.cpu_time()).sum::<Duration>();
    // The first is the server's. PostgreSQL's processes would each count the memory that they share.
    let peak_kilobytes = || processes.first().map_or(0, |server| server.take_peak_kilobytes());
    peak_kilobytes();
    let (cpu_before, start) = (cpu_time(), Instant::now());
    let mut times = load.await?;
    let took = start.elapsed();
    settle.await?;

    times.sort_unstable();
    let percentile =
        |rank: usize| times.get(times.len() * rank / 100).map_or(0.0, |time| time.as_secs_f64() * 1e6);
    let figures = Figures {
        calls_a_second: times.len() as f64 / took.as_secs_f64(),
        p50_micros: percentile(50),
        p99_micros: percentile(99),
        cpu_micros: cpu_time().saturating_sub(cpu_before).as_secs_f64() * 1e6 / times.len() as f64,
        megabytes: f64::from(peak_kilobytes()) * 1024.0 / 1e6,
    };
    Ok((figures, times.len()))
}
