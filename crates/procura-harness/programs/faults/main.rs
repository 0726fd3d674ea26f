//! The fault harness: real nodes, a real database, and an auditor. `scripts/faults` runs it.
//!
//! [`load`] and [`race`] play agents and customers, who keep their own [`history`]. Meanwhile [`inject`] breaks things.
//! [`bank_proxy`] notes every request that reaches the bank, and [`mock_bank`] makes the payments. Afterwards
//! [`evidence`] gathers what each side has recorded, and [`audit`] compares those accounts.
//! [`rewind`] has an audit of its own, since the records that it would be judged by are lost.

mod audit;
mod bank_proxy;
mod client;
mod cluster;
mod database;
mod evidence;
mod forgetfulness;
mod history;
mod inject;
mod leaks;
mod limits;
mod load;
mod mock_bank;
mod node_clock;
mod race;
mod rewind;
mod wait;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use procura_harness::paths;

use crate::cluster::Cluster;
use crate::database::StoreKind;
use crate::evidence::Evidence;
use crate::inject::InjectedFault;

#[derive(Parser)]
#[command(name = "scripts/faults")]
struct FaultsArgs {
    #[command(subcommand)]
    scenario: Scenario,
    #[arg(long, global = true, default_value = "sqlite")]
    store: StoreKind,
    /// How long each of PostgreSQL's replies takes to reach a node
    #[arg(long, global = true, default_value_t = 2)]
    delay_ms: u64,
    /// Fixes the faults and each client's choices. How they interleave is the machine's
    #[arg(long, global = true, default_value_t = 1)]
    seed: u64,
    /// Gives up after this long
    #[arg(long, global = true, default_value_t = 30)]
    minutes: u64,
    /// The gateway to run, if not the one that was built with this
    #[arg(long, global = true)]
    binary: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Scenario {
    /// Reads, payments and disconnects on three nodes, while things break
    Run {
        #[arg(long, default_value_t = 200)]
        faults: u32,
        /// How many the bank must have made
        #[arg(long, default_value_t = 20_000)]
        payments: u32,
        /// These faults alone. A full disk comes only when it is named, and needs root
        #[arg(long, value_delimiter = ',')]
        only: Vec<InjectedFault>,
    },
    /// Disconnects that race live calls on three nodes
    Race {
        #[arg(long, default_value_t = 10_000)]
        disconnects: u32,
    },
    /// Failovers to a copy that lacks acknowledged commits, each followed by a restore
    Rewind {
        #[arg(long, default_value_t = 10)]
        losses: u32,
    },
    /// Ten times each limit, against one node that may have 512 MB
    Limits {
        /// It fails if an answer takes longer
        #[arg(long, default_value_t = 1)]
        seconds: u64,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = FaultsArgs::parse();
    let binary = paths::procura_binary(args.binary.as_deref())?;
    rlimit::increase_nofile_limit(u64::MAX)?;
    let fills_disk =
        matches!(&args.scenario, Scenario::Run { only, .. } if only.contains(&InjectedFault::DiskFull));
    let delay = Duration::from_millis(args.delay_ms);
    let cluster = Arc::new(Cluster::prepare(args.store, &binary, fills_disk, delay).await?);
    let outcome = tokio::select! {
        played = tokio::time::timeout(Duration::from_secs(60 * args.minutes), run_scenario(&cluster, &args)) => {
            played.context("it did not end in time").flatten()
        }
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("it was interrupted")),
    };
    cluster.close(outcome.is_err()).await;
    outcome
}

async fn run_scenario(cluster: &Arc<Cluster>, args: &FaultsArgs) -> Result<()> {
    let start = Instant::now();
    let history = match &args.scenario {
        Scenario::Limits { seconds } => return limits::measure(cluster, Duration::from_secs(*seconds)).await,
        Scenario::Rewind { losses } => return rewind::run(cluster, args.seed, *losses).await,
        Scenario::Race { disconnects } => race::run(cluster, args.seed, *disconnects).await?,
        Scenario::Run { faults, payments, only } => {
            let plan = inject::FaultPlan {
                seed: args.seed,
                faults: *faults,
                payments: *payments,
                store: args.store,
                only,
            };
            load::run(cluster, args.seed, plan).await?
        }
    };
    println!("{:?}, seed {}, {:.0?} of load", args.store, args.seed, start.elapsed());
    let evidence = Evidence::gather(cluster, history).await?;
    audit::report(&evidence)?;
    if matches!(args.scenario, Scenario::Run { .. }) {
        audit::check_forgeries_are_caught(&evidence)
    } else {
        Ok(())
    }
}
