//! Disconnects that race live calls. On every node, each kind of token is in use until its grant ends, and is tried again after.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use procura_sandbox::agent::{GatewayReply, SandboxAgent};
use procura_sandbox::wallet::CredentialHolder;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::client::{CallOptions, ConnectedAgent, READ, SimulatedCustomer};
use crate::cluster::{CUSTOMERS, Cluster, NODES};
use crate::database::run_checked;
use crate::history::ClientHistory;
use crate::wait::lock;

const WIRE: &str = "send_wire";
const AT_ONCE: usize = 6;
/// An agent is connected this often, so that old tokens meet new grants of the same agent.
const GRANTS_AN_AGENT: u32 = 25;

pub(crate) async fn run(cluster: &Arc<Cluster>, seed: u64, disconnects: u32) -> Result<ClientHistory> {
    cluster.start_nodes().await?;
    let history = Arc::<Mutex<ClientHistory>>::default();
    let left = Arc::new(AtomicU32::new(disconnects));
    let mut rng = Rng::with_seed(seed);
    let customers = try_join_all(
        CUSTOMERS.take(AT_ONCE).map(|number| SimulatedCustomer::enrol(cluster, &history, number)),
    )
    .await?;
    let racers =
        customers.into_iter().map(|customer| tokio::spawn(repeat(customer, rng.fork(), Arc::clone(&left))));
    try_join_all(racers.map(async |racer| racer.await?)).await?;
    Ok(std::mem::take(&mut lock(&history)))
}

async fn repeat(customer: SimulatedCustomer, mut rng: Rng, left: Arc<AtomicU32>) -> Result<()> {
    loop {
        let mut agent = SandboxAgent::register(&customer.cluster.sandbox, "Budget Agent").await?;
        for _ in 0..GRANTS_AN_AGENT {
            if left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_err() {
                return Ok(());
            }
            let mut connected = customer.connect(agent, 200_000).await?;
            prove(&mut connected, &mut rng).await?;
            race(&connected, &mut rng).await?;
            agent = connected.agent;
        }
    }
}

/// Gets a verification token. The first call presents the previous grant's token, if there was one, which must be
/// refused.
async fn prove(connected: &mut ConnectedAgent, rng: &mut Rng) -> Result<()> {
    let options = CallOptions {
        node: rng.usize(..),
        has_stale_proof: connected.agent.proof.is_some(),
        ..CallOptions::default()
    };
    let asked = connected.call(options, WIRE, &connected.customer.payment(100)).await.context("no answer")?;
    // Then the old one was taken, which is for the auditor to say.
    let Some(requirements) = asked.proof_request.get("credential_requirements") else { return Ok(()) };
    let result = connected
        .customer
        .cluster
        .sandbox
        .wallet
        .present(requirements, &CredentialHolder::of("cust-1001").context("no person")?)?;
    let mut there = connected.at(rng.usize(..));
    let token = there.exchange(&result).await?;
    lock(&connected.customer.history).secrets.insert(token.at("/access_token").to_owned());
    connected.agent.proof = there.proof;
    Ok(())
}

async fn race(connected: &ConnectedAgent, rng: &mut Rng) -> Result<()> {
    // Each token must be seen to work, and every node has the access token in its cache.
    let first = rng.usize(..NODES);
    for node in 0..NODES {
        let reply = attempt(&mut connected.clone(), node, node + first).await.context("no answer")?;
        ensure!(
            matches!(reply.error(), "" | "customer_approval_required"),
            "a live token was refused: {}",
            reply.body
        );
        if (node + first) % 3 == 2 {
            attempt(&mut connected.clone(), node, 0).await;
        }
    }

    let ended = CancellationToken::new();
    let first = rng.usize(..3);
    let callers = (0..NODES).map(async |node| {
        let mut kinds = node + first..;
        while !ended.is_cancelled() {
            attempt(&mut connected.clone(), node, kinds.next().unwrap_or_default()).await;
        }
        for kind in kinds.take(3) {
            attempt(&mut connected.clone(), node, kind).await;
        }
    });
    let disconnect = async {
        let _ends_the_callers = ended.clone().drop_guard();
        disconnect(connected, rng).await.map(|()| connected.record_disconnect())
    };
    tokio::join!(join_all(callers), disconnect).1
}

/// Makes one request with the access token, the verification token or the refresh token, as `kind` chooses.
async fn attempt(connected: &mut ConnectedAgent, node: usize, kind: usize) -> Option<GatewayReply> {
    let options = CallOptions { node, ..CallOptions::default() };
    match kind % 3 {
        0 => {
            connected
                .call(CallOptions { by_mcp: true, ..options }, READ, &Value::Object(Default::default()))
                .await
        }
        1 => connected.call(options, WIRE, &connected.customer.payment(100)).await,
        _ => connected.refresh(node).await,
    }
}

/// Disconnects by the customer's page, the back office's API or the command line, chosen at random.
async fn disconnect(connected: &ConnectedAgent, rng: &mut Rng) -> Result<()> {
    let SimulatedCustomer { cluster, browser, .. } = &connected.customer;
    match rng.u8(..40) {
        0 => {
            run_checked(
                &mut cluster.procura(&[], &["customer", "disconnect", &browser.customer, "--reason", "race"]),
            )
            .await
        }
        1..5 => {
            let url =
                format!("{}/api/disconnect_customer", cluster.back_office(rng.usize(..)).context("no node")?);
            let token = std::fs::read_to_string(cluster.directory.join("secrets/administrator-token"))?;
            let request = connected
                .agent
                .http
                .post(url)
                .bearer_auth(token)
                .json(&json!({ "customer": browser.customer, "reason": "race" }));
            request.send().await?.error_for_status().map(drop).map_err(Into::into)
        }
        _ => {
            let form = connected.customer.disconnect_form().await?;
            tokio::time::sleep(Duration::from_micros(rng.u64(..3000))).await;
            connected.customer.press_disconnect(&form).await
        }
    }
}
