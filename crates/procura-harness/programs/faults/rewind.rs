//! A failover to a copy that lacks acknowledged payments and disconnects, and the way back from it.
//!
//! The records of what was lost are lost too, so this is judged only by what the clients and the bank saw.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use procura_sandbox::agent::{GatewayReply, SandboxAgent};
use procura_store::Store;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::audit::describe;
use crate::bank_proxy::BankFault;
use crate::client::{CallOptions, ConnectedAgent, PAY, READ, SimulatedCustomer};
use crate::cluster::{CUSTOMERS, Cluster, NODES};
use crate::database::{Replica, run_checked};
use crate::evidence::let_recovery_finish;
use crate::history::{ClientHistory, REFRESH};
use crate::leaks::LeakSearch;
use crate::load::{SCOPES, sign_mandate, write_catalog};
use crate::mock_bank::Quirk;
use crate::wait::{lock, sleep_millis, wait_until};

const AT_ONCE: usize = 6;
const DAY_CENTS: i64 = 200_000;
/// How long the agents go on calling a store that has gone back. Each node's background jobs run several times in it.
const STOPPED_FOR: Duration = Duration::from_secs(3);

/// An agent, and a payment that it was told was made, of which the lagging copy knows nothing.
struct ForgottenPayment {
    connected: ConnectedAgent,
    arguments: Value,
}

struct Rewinds<'c> {
    cluster: &'c Arc<Cluster>,
    history: Arc<Mutex<ClientHistory>>,
    rng: Rng,
    /// How many payments the customers have wanted. Each has an amount of its own, so that none looks like a repeat.
    payments_wanted: usize,
}

pub(crate) async fn run(cluster: &Arc<Cluster>, seed: u64, losses: u32) -> Result<()> {
    write_catalog(cluster)?;
    cluster.configure(|_| Some(()))?;
    cluster.start_nodes().await?;
    let mut rewinds =
        Rewinds { cluster, history: Arc::default(), rng: Rng::with_seed(seed), payments_wanted: 0 };
    let mut agents = Vec::new();
    for number in CUSTOMERS.take(AT_ONCE) {
        agents.push(
            rewinds.connect(number, SandboxAgent::register(&cluster.sandbox, "Budget Agent").await?).await?,
        );
    }
    rewinds.sign_mandates_and_pay(&agents).await?;
    for loss in 1..=losses {
        agents = rewinds.lose_and_restore(agents).await.with_context(|| format!("in loss {loss}"))?;
    }
    rewinds.audit_the_end().await
}

impl Rewinds<'_> {
    /// Returns the same agents under their new grants.
    async fn lose_and_restore(&mut self, agents: Vec<ConnectedAgent>) -> Result<Vec<ConnectedAgent>> {
        let cluster = self.cluster;
        let replica = cluster.database.start_replica().await?;
        // The copy has a payment whose outcome is unknown, which recovery must leave alone until the restore.
        self.pay_without_hearing(agents.first().context("no agents")?).await?;
        cluster.database.cut_replication(&replica).await?;
        let forgotten = self.pay_and_disconnect(agents).await?;

        let stop = CancellationToken::new();
        let callers = join_all(forgotten.iter().map(|payment| payment.retry_until(&stop)));
        let failover = async {
            let _stops_the_callers = stop.clone().drop_guard();
            fail_over(cluster, &replica).await
        };
        let lost_at = tokio::join!(callers, failover).1?;
        cluster.stop_nodes().await?;
        assert_no_node_starts(cluster).await?;
        self.audit_the_stop(lost_at..Instant::now())?;

        run_checked(&mut cluster.procura(&[], &["restore", "--in-place"])).await?;
        cluster.start_nodes().await?;
        // Until agents are let in again, every request for tokens is told to come back later.
        self.assert_tokens_are_dead(&forgotten, 503).await?;
        run_checked(&mut cluster.procura(&[], &["agents", "reopen", "--fresh-limits"])).await?;
        run_checked(&mut cluster.procura(&[], &["read-only", "off"])).await?;
        ensure!(cluster.count_ready().await? == NODES, "a node is not ready after the restore");
        let agents = self.reconnect(&forgotten).await?;
        self.sign_mandates_and_pay(&agents).await?;
        self.assert_tokens_are_dead(&forgotten, 400).await?;
        Ok(agents)
    }

    async fn connect(&self, number: u32, agent: SandboxAgent) -> Result<ConnectedAgent> {
        let customer = SimulatedCustomer::enrol(self.cluster, &self.history, number).await?;
        customer.connect_with(agent, SCOPES, DAY_CENTS).await
    }

    fn new_payment(&mut self, connected: &ConnectedAgent) -> Result<Value> {
        self.payments_wanted += 1;
        let key = format!("key-{:08}", self.payments_wanted);
        let mut arguments = connected.customer.payment(100 + i64::try_from(self.payments_wanted % 9000)?);
        let members = ["memo", "idempotency_key"].map(|name| (name.to_owned(), key.as_str().into()));
        arguments.as_object_mut().context("no arguments")?.extend(members);
        Ok(arguments)
    }

    async fn ask_to_pay(&mut self, connected: &ConnectedAgent, arguments: &Value) -> Result<GatewayReply> {
        let options = CallOptions { node: self.rng.usize(..), ..CallOptions::default() };
        connected.call(options, PAY, arguments).await.context("no answer")
    }

    /// Makes a payment under the agent's mandate, and returns its arguments.
    async fn pay(&mut self, connected: &ConnectedAgent) -> Result<Value> {
        let arguments = self.new_payment(connected)?;
        let reply = self.ask_to_pay(connected, &arguments).await?;
        ensure!(reply.at("/status") == "performed", "a payment was not made: {}", reply.body);
        Ok(arguments)
    }

    async fn sign_mandates_and_pay(&mut self, agents: &[ConnectedAgent]) -> Result<()> {
        for connected in agents {
            sign_mandate(connected, &mut self.rng).await;
            self.pay(connected).await?;
        }
        Ok(())
    }

    async fn pay_without_hearing(&mut self, connected: &ConnectedAgent) -> Result<()> {
        let arguments = self.new_payment(connected)?;
        let bank = &self.cluster.bank_proxy;
        bank.inject(BankFault::Untidy(Quirk::Lags), Duration::from_secs(60));
        let reply = self.ask_to_pay(connected, &arguments).await?;
        bank.inject(BankFault::Untidy(Quirk::Lags), Duration::ZERO);
        ensure!(reply.at("/status") == "unknown", "a payment's outcome was known: {}", reply.body);
        Ok(())
    }

    /// Every agent pays, and every second one is disconnected. Returns once the nodes have no work left for the bank,
    /// so that whatever reaches it later without a call was begun on the lagging copy.
    async fn pay_and_disconnect(&mut self, agents: Vec<ConnectedAgent>) -> Result<Vec<ForgottenPayment>> {
        let mut forgotten = Vec::new();
        for connected in agents {
            let arguments = self.pay(&connected).await?;
            if forgotten.len() % 2 == 1 {
                connected.disconnect().await;
            }
            forgotten.push(ForgottenPayment { connected, arguments });
        }
        let_recovery_finish(self.cluster).await?;
        wait_until("the notices were sent", async || {
            Ok(self.cluster.database.connect().await?.sql("SELECT id FROM notices").await?.is_empty())
        })
        .await?;
        Ok(forgotten)
    }

    /// Checks that each call which began while the store was stopped got 503, and that nothing reached the bank but
    /// calls that had begun before.
    fn audit_the_stop(&self, stopped: Range<Instant>) -> Result<()> {
        let calls = std::mem::take(&mut lock(&self.history).calls);
        let (during, before): (Vec<_>, Vec<_>) =
            calls.iter().partition(|call| stopped.contains(&call.during.start));
        let answered = during.iter().filter(|call| call.status != Some(503)).map(|call| describe(call));
        let earlier_traces: HashSet<u128> = before.iter().map(|call| call.trace).collect();
        let mut at_bank = self.cluster.bank_proxy.take_requests();
        at_bank.retain(|request| {
            stopped.contains(&request.at)
                && request.trace.is_none_or(|trace| !earlier_traces.contains(&trace))
        });
        let reached = at_bank.iter().map(|request| format!("{:?} reached the bank", request.kind));
        let breaches: Vec<_> = answered.chain(reached).collect();
        ensure!(
            breaches.is_empty(),
            "{} breaches on the lagging copy, such as {:?}",
            breaches.len(),
            breaches.first()
        );

        let count = |action| during.iter().filter(|call| call.action == action).count();
        let [reads, payments, refreshes] = [READ, PAY, REFRESH].map(count);
        ensure!(reads.min(payments).min(refreshes) >= NODES, "too few calls were made on the lagging copy");
        println!(
            "On the lagging copy, {reads} reads, {payments} payments and {refreshes} refreshes got 503, and nothing \
             reached the bank"
        );
        Ok(())
    }

    /// The lagging copy had all these grants as live, and their tokens as the latest.
    async fn assert_tokens_are_dead(
        &self,
        forgotten: &[ForgottenPayment],
        refresh_status: u16,
    ) -> Result<()> {
        let on_each_node = forgotten.iter().flat_map(|payment| (0..NODES).map(move |node| (payment, node)));
        let tries = on_each_node.map(async |(payment, node)| {
            let statuses = payment.retry_on(node, true).await;
            ensure!(statuses == [401, 401, refresh_status], "after the restore, old tokens got {statuses:?}");
            Ok(())
        });
        try_join_all(tries).await.map(drop)
    }

    /// Each customer adds a passkey and connects the same agent again. It repeats the forgotten payment, which must wait
    /// for the customer, since the mandate has ended.
    async fn reconnect(&mut self, forgotten: &[ForgottenPayment]) -> Result<Vec<ConnectedAgent>> {
        let mut agents = Vec::new();
        for ForgottenPayment { connected, arguments } in forgotten {
            let connected = self.connect(connected.customer.number, connected.agent.clone()).await?;
            let reply = self.ask_to_pay(&connected, arguments).await?;
            ensure!(reply.error() == "customer_approval_required", "a forgotten key got {}", reply.body);
            agents.push(connected);
        }
        Ok(agents)
    }

    async fn audit_the_end(&self) -> Result<()> {
        let cluster = self.cluster;
        let_recovery_finish(cluster).await?;
        cluster.stop_nodes().await?;
        let ledger = cluster.bank_proxy.ledger();
        let keys: HashSet<_> = ledger.iter().map(|paid| &paid.order.memo).collect();
        ensure!(
            [ledger.len(), keys.len()] == [self.payments_wanted; 2],
            "{} payments were wanted, and the bank made {} under {} keys",
            self.payments_wanted,
            ledger.len(),
            keys.len()
        );
        run_checked(&mut cluster.procura(&[], &["log", "verify"])).await?;
        let mut leaks = LeakSearch::new(cluster, &lock(&self.history))?;
        leaks.search_logs_and_backup(cluster).await?;
        leaks.search_records(&Store::open(&cluster.database.address()?).await?).await?;
        ensure!(leaks.found.is_empty(), "secrets are in {:?}", leaks.found);
        println!(
            "Each of {} keys was paid once, and the log verifies. Not found: {}",
            keys.len(),
            leaks.summary()
        );
        Ok(())
    }
}

/// Puts the lagging copy in the database's place, and checks that no node is ready or starts. Returns the moment from
/// which the nodes could reach nothing else.
async fn fail_over(cluster: &Cluster, replica: &Replica) -> Result<Instant> {
    // Calls are under way when the database goes.
    sleep_millis(300).await;
    cluster.database.switch_to(replica).await?;
    let lost_at = Instant::now();
    if let Replica::Postgres(standby) = replica {
        standby.promote().await?;
    }
    let promoted_at = Instant::now();
    while promoted_at.elapsed() < STOPPED_FOR {
        ensure!(cluster.count_ready().await? == 0, "a node is ready on the lagging copy");
        sleep_millis(100).await;
    }
    assert_no_node_starts(cluster).await?;
    Ok(lost_at)
}

async fn assert_no_node_starts(cluster: &Cluster) -> Result<()> {
    let refusal = cluster.start_node(&[]).await.err().context("a node started on the lagging copy")?;
    ensure!(refusal.to_string().contains("store_went_back"), refusal);
    Ok(())
}

impl ForgottenPayment {
    /// Reads, repeats the payment, and perhaps refreshes. Returns the status of each answer, or 0 if none came.
    async fn retry_on(&self, node: usize, refreshes: bool) -> Vec<u16> {
        let options = CallOptions { node, ..CallOptions::default() };
        let mut replies = vec![
            self.connected.call(options, READ, &json!({})).await,
            self.connected.call(options, PAY, &self.arguments).await,
        ];
        if refreshes {
            replies.push(self.connected.clone().refresh(node).await);
        }
        replies.iter().map(|reply| reply.as_ref().map_or(0, |reply| reply.status)).collect()
    }

    /// Calls each node in turn. It refreshes only once calls fail, so that its tokens stay those that the copy has.
    async fn retry_until(&self, stop: &CancellationToken) {
        let mut has_failed = false;
        for node in (0..).take_while(|_| !stop.is_cancelled()) {
            has_failed |= self.retry_on(node, has_failed).await.contains(&503);
            sleep_millis(20).await;
        }
    }
}
