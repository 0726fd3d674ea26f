//! Three nodes of the built binary on one store, behind a load balancer that keeps no affinity.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use procura_sandbox::bank::Bank;
use procura_sandbox::{Sandbox, SandboxOptions};
use procura_service::clock::Clock;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use crate::bank_proxy::BankProxy;
use crate::database::{StoreKind, TestDatabase, run_checked};
use crate::node_clock::NodeClock;
use crate::wait::{lock, sleep_millis, wait_until};

pub(crate) const NODES: usize = 3;
/// The numbers of the customers that the bank is given.
pub(crate) const CUSTOMERS: std::ops::Range<u32> = 2001..2013;

/// How long a node waits for the bank.
pub(crate) const BANK_TIMEOUT: Duration = Duration::from_secs(2);

/// The configuration of every second node. It names no fraud system, so that the faults hit payments both with and
/// without a fraud check.
const UNSCREENED: &str = "unscreened.toml";

pub(crate) struct Cluster {
    pub(crate) sandbox: Sandbox,
    pub(crate) database: TestDatabase,
    pub(crate) bank_proxy: BankProxy,
    pub(crate) directory: PathBuf,
    binary: PathBuf,
    /// The nodes that are running.
    nodes: Arc<Mutex<Vec<NodeProcess>>>,
    starts: AtomicU32,
}

struct NodeProcess {
    process: Child,
    port: u16,
    back_office: u16,
    log: PathBuf,
    clock: NodeClock,
}

impl Cluster {
    /// Starts everything but the nodes.
    pub(crate) async fn prepare(
        kind: StoreKind,
        binary: &Path,
        has_small_disk: bool,
        database_delay: Duration,
    ) -> Result<Self> {
        let directory = tempfile::TempDir::with_prefix("procura-faults-")?.keep();
        NodeClock::compile_library(&directory).await?;
        let database = TestDatabase::create(kind, &directory, has_small_disk, database_delay).await?;
        let options = SandboxOptions {
            port: 0,
            data: directory.clone(),
            database: (kind == StoreKind::Postgres).then(|| database.postgres_url()).transpose()?,
            tls: false,
            trust_ca: None,
            clock: Clock::system(),
        };
        let mut sandbox = Sandbox::start_with(options, |api_key, clock| {
            let bank = Bank::new(api_key, clock);
            CUSTOMERS.into_iter().try_for_each(|number| bank.add_customer(number))?;
            Ok(bank)
        })
        .await?;

        sandbox.release_port();
        let public = url::Url::parse(&sandbox.url)?.port().context("the gateway has no port")?;
        let nodes = Arc::default();
        tokio::spawn(balance(TcpListener::bind(("127.0.0.1", public)).await?, Arc::clone(&nodes)));

        let bank_proxy = BankProxy::in_front_of(&sandbox.bank).await?;
        let binary = binary.to_owned();
        let cluster =
            Self { sandbox, database, bank_proxy, directory, binary, nodes, starts: AtomicU32::new(0) };
        cluster.configure(|config| {
            let bank = config.get_mut("services")?.get_mut("bank")?.as_table_mut()?;
            bank.insert("url".into(), cluster.bank_proxy.url.as_str().into());
            bank.insert("timeout".into(), format!("{}s", BANK_TIMEOUT.as_secs()).into());
            if let Some(file) = config.get_mut("store")?.get_mut("sqlite") {
                *file = cluster.database.sqlite_file().to_str()?.into();
            }
            Some(())
        })?;
        Ok(cluster)
    }

    pub(crate) fn configure(&self, edit: impl FnOnce(&mut toml::Table) -> Option<()>) -> Result<()> {
        let mut config: toml::Table = std::fs::read_to_string(self.sandbox.config_path())?.parse()?;
        edit(&mut config).context("the configuration is not as expected")?;
        std::fs::write(self.sandbox.config_path(), config.to_string())?;

        let mut catalog: toml::Table =
            std::fs::read_to_string(self.directory.join("catalog.toml"))?.parse()?;
        let screen =
            catalog.get_mut("customer").and_then(|customer| customer.as_table_mut()?.remove("screen"));
        screen.context("the catalog has no fraud system")?;
        std::fs::write(self.directory.join("unscreened-catalog.toml"), catalog.to_string())?;
        config.insert("catalog".to_owned(), "unscreened-catalog.toml".into());
        Ok(std::fs::write(self.directory.join(UNSCREENED), config.to_string())?)
    }

    /// A command that runs the `procura` binary, under the `wrapper` command if that is not empty.
    pub(crate) fn procura(&self, wrapper: &[&str], args: &[&str]) -> Command {
        let mut command = Command::new("env");
        command.args(wrapper).arg(&self.binary).args(args);
        command.current_dir(&self.directory).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Starts nodes, all at the same moment, until there are [`NODES`] of them.
    pub(crate) async fn start_nodes(&self) -> Result<()> {
        let missing = NODES - lock(&self.nodes).len();
        try_join_all((0..missing).map(|_| self.start_node(&[]))).await.map(drop)
    }

    pub(crate) async fn start_node(&self, wrapper: &[&str]) -> Result<()> {
        let number = self.starts.fetch_add(1, Ordering::Relaxed);
        let log = self.directory.join(format!("node-{number}.log"));
        let mut command =
            self.procura(wrapper, &["serve", "--listen", "127.0.0.1:0", "--back-office", "127.0.0.1:0"]);
        if number % 2 == 1 {
            command.args(["--config", UNSCREENED]);
        }
        let clock = NodeClock::install(&mut command, &self.directory, number)?;
        let mut process = command.stderr(std::fs::File::create(&log)?).spawn()?;
        loop {
            let said = std::fs::read_to_string(&log)?;
            if let Some((port, back_office)) =
                port_in(&said, "serving").zip(port_in(&said, "opening the back office"))
            {
                lock(&self.nodes).push(NodeProcess { process, port, back_office, log, clock });
                return Ok(());
            }
            ensure!(
                process.try_wait()?.is_none(),
                "a node did not start: {}",
                std::fs::read_to_string(&log)?
            );
            sleep_millis(10).await;
        }
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        lock(&self.nodes).iter().filter_map(|node| node.process.id()).collect()
    }

    /// The origin of a node that is up. While none is, the load balancer's.
    pub(crate) fn node(&self, choice: usize) -> String {
        pick(&self.nodes, choice, |node| format!("http://localhost:{}", node.port))
            .unwrap_or_else(|| self.sandbox.url.clone())
    }

    pub(crate) fn back_office(&self, choice: usize) -> Option<String> {
        pick(&self.nodes, choice, |node| format!("http://localhost:{}", node.back_office))
    }

    /// How many of the running nodes answer `/readyz` with success.
    pub(crate) async fn count_ready(&self) -> Result<usize> {
        let http = self.sandbox.http()?.build()?;
        let asked = (0..self.pids().len()).map(|node| http.get(format!("{}/readyz", self.node(node))).send());
        Ok(try_join_all(asked).await?.iter().filter(|reply| reply.status().is_success()).count())
    }

    /// Sets a node's clock this far ahead of the true time. If that is wrong, waits until the node has warned of its
    /// clock at least once, which shows that the offset reaches it.
    pub(crate) async fn set_clock(&self, node: usize, offset_seconds: i8) -> Result<()> {
        let set = |node: &NodeProcess| node.clock.set_offset(offset_seconds).map(|()| node.log.clone());
        let log = pick(&self.nodes, node, set).context("no node is up")??;
        wait_until("a node warned of its clock", async || {
            Ok(offset_seconds == 0
                || std::fs::read_to_string(&log)?.contains("clock differs from the database's"))
        })
        .await
    }

    /// Kills the nodes whose process ids are chosen, with SIGKILL.
    pub(crate) async fn kill(&self, is_chosen: impl Fn(u32) -> bool) -> Result<()> {
        let mut chosen: Vec<_> =
            lock(&self.nodes).extract_if(.., |node| node.process.id().is_some_and(&is_chosen)).collect();
        for node in &mut chosen {
            ensure!(node.process.try_wait()?.is_none(), "a node had died by itself");
            node.process.start_kill()?;
        }
        try_join_all(chosen.iter_mut().map(|node| node.process.wait())).await?;
        Ok(())
    }

    /// Stops the nodes with SIGTERM, and fails unless each exits successfully.
    pub(crate) async fn stop_nodes(&self) -> Result<()> {
        try_join_all(self.pids().into_iter().map(|pid| signal(pid, "TERM"))).await?;
        let nodes = std::mem::take(&mut *lock(&self.nodes));
        for mut node in nodes {
            let status = node.process.wait().await?;
            ensure!(status.success(), "a node ended with {status}");
        }
        Ok(())
    }

    pub(crate) async fn close(&self, keep_files: bool) {
        let closed = [self.kill(|_| true).await, self.database.close().await];
        closed.into_iter().filter_map(Result::err).for_each(|error| eprintln!("{error:#}"));
        if keep_files || std::fs::remove_dir_all(&self.directory).is_err() {
            eprintln!("The logs and the store are in {}", self.directory.display());
        }
    }
}

pub(crate) async fn signal(pid: u32, name: &str) -> Result<()> {
    run_checked(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &pid.to_string()])).await
}

fn pick<T>(
    nodes: &Mutex<Vec<NodeProcess>>,
    choice: usize,
    read: impl FnOnce(&NodeProcess) -> T,
) -> Option<T> {
    let nodes = lock(nodes);
    nodes.get(choice.checked_rem(nodes.len())?).map(read)
}

fn port_in(log: &str, message: &str) -> Option<u16> {
    let mut lines = log.lines().filter_map(|line| line.parse::<Value>().ok());
    let line = lines.find(|line| line.get("message").is_some_and(|said| said == message))?;
    line.get("address")?.as_str()?.rsplit_once(':')?.1.parse().ok()
}

/// The load balancer, which passes each new connection to the next node.
async fn balance(listener: TcpListener, nodes: Arc<Mutex<Vec<NodeProcess>>>) -> Result<()> {
    for turn in 0.. {
        let (mut client, _) = listener.accept().await?;
        let port = pick(&nodes, turn, |node| node.port);
        tokio::spawn(async move {
            let mut node = TcpStream::connect(("127.0.0.1", port.context("no node is up")?)).await?;
            node.set_nodelay(true).and(client.set_nodelay(true))?;
            anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut node).await?)
        });
    }
    Ok(())
}
