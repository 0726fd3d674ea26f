//! Measures Procura beside other gateways, against one trivial upstream. `scripts/bench` runs it.
//!
//! Each of the [`targets`] is a ratio of two [`cases`]. A case is some [`callers`] and a server, which is a
//! [`deployment`] of Procura or one of its [`peers`]. The cases take turns under [`load`], so that changes in the
//! machine's speed affect all alike.
//!
//! The targets that are no such ratio have modules of their own, and run afterwards: [`contention`], [`disk`],
//! [`long_chain`] with its [`timings`], and [`migration`].

#![expect(clippy::float_arithmetic, reason = "these are measurements, and no money")]

mod callers;
mod cases;
mod chart;
mod contention;
mod deployment;
mod disk;
mod fill;
mod load;
mod long_chain;
mod migration;
mod newcomers;
mod peers;
mod postgres;
mod server;
mod shims;
mod targets;
mod timings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use procura_harness::paths;

use crate::cases::{Bench, BenchCase, Measurements};
use crate::deployment::{DeploymentKind, StoreKind};
use crate::long_chain::LongChain;
use crate::targets::{BenchTarget, Verdict};

#[derive(Parser)]
#[command(name = "scripts/bench")]
struct BenchArgs {
    /// All of them, unless some are named
    targets: Vec<BenchTarget>,
    /// Seconds of load on each case, in each round
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// A case's figures are those of its median round, and its memory the most of any
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How many grants are in use. `scale` has a thousand times as many in its larger store
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    grants: u32,
    /// How many calls the grant of `package` and `timings` has, and how many records `migration` converts. `disk` makes
    /// a tenth as many reads
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1000..))]
    records: u32,
    /// Runs `package` and `timings` on PostgreSQL, and not on SQLite
    #[arg(long)]
    on_postgres: bool,
    /// Minutes of load for `memory`. With fewer than 2, flatness is not judged
    #[arg(long, default_value_t = 10)]
    minutes: u32,
    /// Draws the README's chart there, from `read` and `session`
    #[arg(long)]
    chart: Option<PathBuf>,
    /// The gateway to run, if not the one that was built with this
    #[arg(long)]
    binary: Option<PathBuf>,
}

impl BenchArgs {
    fn wants(&self, target: BenchTarget) -> bool {
        self.targets.is_empty() || self.targets.contains(&target)
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// Runs on one thread, so that the load takes at most one core from the servers.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = BenchArgs::parse();
    let binary = paths::procura_binary(args.binary.as_deref())?;
    rlimit::increase_nofile_limit(u64::MAX)?;
    let mut bench = Bench::start(&binary, args.grants).await?;
    tokio::select! {
        measured = measure(&mut bench, &args) => measured,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("it was interrupted")),
    }
}

async fn measure(bench: &mut Bench, args: &BenchArgs) -> Result<()> {
    compare_cases(bench, args).await?;
    for (target, kind) in [
        (BenchTarget::Contention, DeploymentKind::Relayed),
        (BenchTarget::SlowSigner, DeploymentKind::SlowSigner),
    ] {
        if args.wants(target) {
            let deployment = bench.take(kind).await?;
            bench.stop_deployments();
            print(contention::measure(&deployment, kind, args.seconds, args.rounds).await?);
        }
    }
    bench.stop_deployments();
    let stores = [StoreKind::Sqlite, StoreKind::Postgres];
    for store in stores.into_iter().filter(|_| args.wants(BenchTarget::Disk)) {
        print(disk::measure(&bench.setup, store, args.records / 10).await?);
    }
    if args.wants(BenchTarget::Package) || args.wants(BenchTarget::Timings) {
        let store = if args.on_postgres { StoreKind::Postgres } else { StoreKind::Sqlite };
        let mut chain = LongChain::begin(&bench.setup, store).await?;
        print(chain.grow_and_export(args.records).await?);
        if args.wants(BenchTarget::Timings) {
            print(timings::of_requests(&mut chain).await?);
            print(timings::of_commands(&chain).await?);
        }
    }
    for store in stores.into_iter().filter(|_| args.wants(BenchTarget::Newcomers)) {
        print(newcomers::measure(&bench.setup, store, args.records).await?);
    }
    for store in stores.into_iter().filter(|_| args.wants(BenchTarget::Migration)) {
        print(migration::measure(&bench.setup, store, args.records).await?);
    }
    Ok(())
}

fn print(verdicts: impl IntoIterator<Item = Verdict>) {
    verdicts.into_iter().for_each(|verdict| println!("{verdict}"));
}

async fn compare_cases(bench: &mut Bench, args: &BenchArgs) -> Result<()> {
    let targets =
        Vec::from_iter(BenchTarget::value_variants().iter().copied().filter(|target| args.wants(*target)));
    let cases: BTreeSet<BenchCase> = targets.iter().flat_map(|target| target.cases()).collect();
    if cases.is_empty() && args.chart.is_none() {
        return Ok(());
    }
    for &case in &cases {
        eprintln!("Preparing: {case}");
        bench.warm_up(case, args.seconds).await.with_context(|| case.to_string())?;
    }
    let mut rounds = BTreeMap::<BenchCase, Vec<Measurements>>::new();
    for round in 1..=args.rounds {
        for &case in &cases {
            let figures = bench.run(case, args.seconds).await;
            let figures = figures.with_context(|| case.to_string())?;
            eprintln!("Round {round}: {case:<48}{figures}");
            rounds.entry(case).or_default().push(figures);
        }
    }
    let medians = rounds.into_iter().filter_map(|(case, mut rounds)| {
        rounds.sort_by(|one, other| one.calls_a_second.total_cmp(&other.calls_a_second));
        let megabytes = rounds.iter().map(|round| round.megabytes).reduce(f64::max)?;
        Some((case, Measurements { megabytes, ..*rounds.get(rounds.len() / 2)? }))
    });
    let figures = medians.collect::<BTreeMap<_, _>>();
    let flush = bench.flush_time()?;

    println!("\n{:<48}{}", "", Measurements::HEADINGS);
    figures.iter().for_each(|(case, figures)| println!("{case:<48}{figures}"));
    println!("\nA flush of this disk takes {flush:.0?}.\n");
    print(targets.iter().flat_map(|target| target.judge(&figures)));
    if let Some(path) = &args.chart {
        std::fs::write(path, chart::draw(&figures).context("the chart needs `read` and `session`")?)?;
    }
    if targets.contains(&BenchTarget::Memory) {
        let mut megabytes = Vec::new();
        for minute in 1..=args.minutes {
            let figures = bench.run(BenchCase::Read, Duration::from_secs(60)).await?;
            eprintln!("Minute {minute}: {figures}");
            megabytes.push(figures.megabytes);
        }
        print(targets::judge_flatness(&megabytes));
    }
    Ok(())
}
