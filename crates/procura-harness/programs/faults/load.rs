//! The mixed load. Each customer connects one agent after another. The agent reads and pays from several workers at
//! once, often reaching its limits, until the customer disconnects it with calls still under way.

mod payment;

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use procura_sandbox::agent::SandboxAgent;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::client::{
    CallOptions, ConnectedAgent, PAY, PAYMENT_LIMIT_CENTS, READ, SimulatedCustomer, dollars,
};
use crate::cluster::{CUSTOMERS, Cluster};
use crate::forgetfulness::Forgetfulness;
use crate::history::ClientHistory;
use crate::inject::{FaultPlan, InjectedFault};
use crate::wait::{lock, sleep_millis};

const WORKERS: usize = 3;
pub(crate) const SCOPES: &str = "accounts:read payments:write";
pub(crate) const MANDATED_CENTS: i64 = 10_000;
/// How many different amounts a customer pays, both within a mandate and above it.
const AMOUNTS: i64 = 9000;

/// Replaces the sandbox's catalog with the one whose payments the mock bank makes.
pub(crate) fn write_catalog(cluster: &Cluster) -> Result<()> {
    Ok(std::fs::write(cluster.directory.join("catalog.toml"), include_str!("catalog.toml"))?)
}

pub(crate) async fn run(cluster: &Arc<Cluster>, seed: u64, plan: FaultPlan<'_>) -> Result<ClientHistory> {
    write_catalog(cluster)?;
    // Grants and agents have their default limits. An address has none, since all the clients share one.
    cluster.configure(|config| {
        config
            .get_mut("rates")?
            .as_table_mut()?
            .retain(|key, _| !key.starts_with("grant") && !key.starts_with("agent"));
        // The cap across a customer's agents would end a long run.
        let cap = config.get_mut("limits")?.get_mut("customer")?.as_table_mut()?;
        cap.extend(["day", "month"].map(|period| (period.to_owned(), "100000000.00".into())));
        Some(())
    })?;
    cluster.start_nodes().await?;
    let history = Arc::<Mutex<ClientHistory>>::default();
    let stop = CancellationToken::new();
    let mut rng = Rng::with_seed(seed);
    let customers =
        try_join_all(CUSTOMERS.map(|number| SimulatedCustomer::enrol(cluster, &history, number))).await?;
    let forgetfulness = Arc::new(Forgetfulness::new(plan.kinds().contains(&InjectedFault::ForgetfulAgent)));
    let tasks = customers.into_iter().map(|customer| {
        tokio::spawn(run_customer(customer, Arc::clone(&forgetfulness), rng.fork(), stop.clone()))
    });
    let tasks: Vec<_> = tasks.collect();
    plan.carry_out(cluster, &history, &forgetfulness).await?;
    stop.cancel();
    try_join_all(tasks).await?;
    Ok(std::mem::take(&mut lock(&history)))
}

async fn run_customer(
    customer: SimulatedCustomer,
    forgetfulness: Arc<Forgetfulness>,
    mut rng: Rng,
    stop: CancellationToken,
) {
    let steps_taken = Arc::<AtomicI64>::default();
    while !stop.is_cancelled() {
        let day_cents = if rng.u8(..4) == 0 { 200_000 } else { 1_900_000 };
        let begun = async {
            customer
                .connect_with(
                    SandboxAgent::register(&customer.cluster.sandbox, "Budget Agent").await?,
                    SCOPES,
                    day_cents,
                )
                .await
        };
        let Ok(connected) = begun.await else {
            sleep_millis(100).await;
            continue;
        };
        let steps = rng.u32(5..60);
        let ended = CancellationToken::new();
        sign_mandate(&connected, &mut rng).await;
        let workers = (0..WORKERS).map(|number| {
            let mut worker = AgentWorker {
                connected: connected.clone(),
                forgetfulness: Arc::clone(&forgetfulness),
                steps_taken: Arc::clone(&steps_taken),
                rng: rng.fork(),
            };
            let ended = &ended;
            let stop = &stop;
            async move {
                if number == 0 {
                    for _ in (0..steps).take_while(|_| !stop.is_cancelled()) {
                        worker.step(true).await;
                    }
                    worker.connected.disconnect().await;
                    ended.cancel();
                }
                while !ended.is_cancelled() {
                    worker.step(false).await;
                }
                worker.step(number == 0).await;
            }
        });
        join_all(workers.collect::<Vec<_>>()).await;
    }
}

/// Has the customer sign a mandate. If a fault prevents that, the customer signs each payment instead.
pub(crate) async fn sign_mandate(connected: &ConnectedAgent, rng: &mut Rng) {
    let budget = if rng.u8(..4) == 0 { 60_000 } else { 1_500_000 };
    let number = connected.customer.number;
    let terms = json!({
        "action": PAY, "from_account": format!("chk-{number}"), "payees": [format!("payee-{number}")],
        "currency": "USD", "per_payment": dollars(MANDATED_CENTS), "budget": dollars(budget),
    });
    if let Some(asked) = connected
        .call(CallOptions { node: rng.usize(..), ..CallOptions::default() }, "propose_mandate", &terms)
        .await
        && asked.error() == "customer_approval_required"
    {
        connected.update_history(|grant| grant.budget_cents = Some(budget));
        drop(connected.customer.browser.approve(asked.at("/approval/url")).await);
    }
}

/// One of an agent's concurrent streams of calls.
struct AgentWorker {
    connected: ConnectedAgent,
    forgetfulness: Arc<Forgetfulness>,
    /// The number of steps that all of this customer's agents have taken.
    steps_taken: Arc<AtomicI64>,
    rng: Rng,
}

impl AgentWorker {
    fn options(&mut self) -> CallOptions {
        let hangs_up_after = (self.rng.u8(..40) == 0).then(|| Duration::from_millis(self.rng.u64(1..80)));
        CallOptions {
            node: self.rng.usize(..),
            by_mcp: self.rng.bool(),
            hangs_up_after,
            has_stale_proof: false,
        }
    }

    /// Makes one random call. Only one worker may refresh, since another's use of the old refresh token would end the
    /// sign-in.
    async fn step(&mut self, may_refresh: bool) {
        let options = self.options();
        // Each wanted payment has an amount of its own, so that only a true repeat looks like one. The prime scatters them.
        let small = 100 + self.steps_taken.fetch_add(1, Ordering::Relaxed) * 7919 % AMOUNTS;
        let large = MANDATED_CENTS + small;
        let reply = match self.rng.u8(..100) {
            0..10 if may_refresh => self.connected.refresh(options.node).await,
            0..25 => self.connected.call(options, READ, &json!({})).await,
            25..27 => self.make_payment(small, Some("chk-1001")).await,
            27 => self.make_payment(PAYMENT_LIMIT_CENTS + 1, None).await,
            28..42 => self.make_payment(large, None).await,
            _ => self.make_payment(small, None).await,
        };
        if reply.is_none_or(|reply| matches!(reply.status, 401 | 429 | 500..)) {
            sleep_millis(100).await;
        }
    }
}
