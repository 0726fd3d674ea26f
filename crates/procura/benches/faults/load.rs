//! The mixed load. Each customer connects one agent after another. It reads and pays on several lanes at once, with
//! limits that it often reaches, until the customer disconnects it in mid-flight.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use procura_sandbox::agent::{Agent, Reply};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::client::{Connected, Customer, READ, Way, dollars};
use crate::cluster::{CUSTOMERS, Cluster};
use crate::history::{History, Intent};
use crate::inject::Plan;
use crate::{lock, pause};

const LANES: usize = 3;
const MAX_ASKS: u32 = 12;
pub(crate) const MANDATED_CENTS: i64 = 500;

pub(crate) async fn run(cluster: &Arc<Cluster>, seed: u64, plan: Plan<'_>) -> Result<History> {
    cluster.start_nodes().await?;
    let (history, stop, mut rng) =
        (Arc::<Mutex<History>>::default(), CancellationToken::new(), Rng::with_seed(seed));
    let customers = try_join_all(CUSTOMERS.map(|number| Customer::enrol(cluster, &history, number))).await?;
    let lives = customers.into_iter().map(|customer| tokio::spawn(live(customer, rng.fork(), stop.clone())));
    let lives: Vec<_> = lives.collect();
    plan.carry_out(cluster, &history).await?;
    stop.cancel();
    try_join_all(lives).await?;
    Ok(std::mem::take(&mut lock(&history)))
}

async fn live(customer: Customer, mut rng: Rng, stop: CancellationToken) {
    while !stop.is_cancelled() {
        let day_cents = if rng.u8(..4) == 0 { 10_000 } else { 200_000 };
        let begun = async {
            customer
                .connect(Agent::register(&customer.cluster.sandbox, "Budget Agent").await?, day_cents)
                .await
        };
        let Ok(connected) = begun.await else {
            pause(100).await;
            continue;
        };
        let (steps, ended) = (rng.u32(5..60), CancellationToken::new());
        sign_mandate(&connected, &mut rng).await;
        let lanes = (0..LANES).map(|number| {
            let (mut lane, ended, stop) =
                (Lane { connected: connected.clone(), rng: rng.fork() }, &ended, &stop);
            async move {
                if number == 0 {
                    for _ in (0..steps).take_while(|_| !stop.is_cancelled()) {
                        lane.step(true).await;
                    }
                    lane.connected.disconnect().await;
                    ended.cancel();
                }
                while !ended.is_cancelled() {
                    lane.step(false).await;
                }
                lane.step(number == 0).await;
            }
        });
        join_all(lanes.collect::<Vec<_>>()).await;
    }
}

/// If a fault spoils this, the customer signs each payment instead.
async fn sign_mandate(connected: &Connected, rng: &mut Rng) {
    let (budget, number) = (if rng.u8(..4) == 0 { 3000 } else { 90_000 }, connected.customer.number);
    let terms = json!({
        "action": "pay_payee", "from_account": format!("chk-{number}"), "payees": [format!("payee-{number}")],
        "currency": "USD", "per_payment": dollars(MANDATED_CENTS), "budget": dollars(budget),
    });
    if let Some(asked) =
        connected.call(Way { node: rng.usize(..), ..Way::default() }, "propose_mandate", &terms).await
        && asked.error() == "customer_approval_required"
    {
        connected.change_life(|life| life.budget_cents = Some(budget));
        drop(connected.customer.browser.approve(asked.at("/approval/url")).await);
    }
}

struct Lane {
    connected: Connected,
    rng: Rng,
}

impl Lane {
    fn way(&mut self) -> Way {
        let hangs_up_after = (self.rng.u8(..40) == 0).then(|| Duration::from_millis(self.rng.u64(1..80)));
        Way { node: self.rng.usize(..), by_mcp: self.rng.bool(), hangs_up_after, has_dead_proof: false }
    }

    /// One lane alone refreshes, or the others' old token would end the sign-in.
    async fn step(&mut self, may_refresh: bool) {
        let (way, small, large) = (self.way(), self.rng.i64(100..300), self.rng.i64(600..900));
        let reply = match self.rng.u8(..100) {
            0..10 if may_refresh => self.connected.refresh(way.node).await,
            0..25 => self.connected.call(way, READ, &json!({})).await,
            25..27 => self.pay(small, Some("chk-1001")).await,
            27..42 => self.pay(large, None).await,
            _ => self.pay(small, None).await,
        };
        if reply.is_none_or(|reply| matches!(reply.status, 401 | 500..)) {
            pause(100).await;
        }
    }

    /// Asks under one key until the answer is final, and sometimes of two nodes at once.
    async fn pay(&mut self, cents: i64, foreign_account: Option<&str>) -> Option<Reply> {
        let (key, mut arguments) =
            (format!("k{:016x}", self.rng.u64(..)), self.connected.customer.payment(cents));
        let more = [("idempotency_key", key.as_str()), ("memo", &key)]
            .into_iter()
            .chain(foreign_account.map(|account| ("from_account", account)));
        arguments.as_object_mut()?.extend(more.map(|(name, value)| (name.to_owned(), Value::from(value))));
        let mut intent =
            Intent { life: self.connected.life, cents, was_signed: false, told_paid: Default::default() };

        let mut last = None;
        for _ in 0..MAX_ASKS {
            let ways: Vec<_> = (0..if self.rng.u8(..10) == 0 { 2 } else { 1 }).map(|_| self.way()).collect();
            let replies =
                join_all(ways.into_iter().map(|way| self.connected.call(way, "pay_payee", &arguments))).await;
            intent.told_paid.extend(replies.iter().flatten().filter_map(says_paid));
            last = replies.into_iter().flatten().next();
            match &last {
                _ if !intent.told_paid.is_empty() => break,
                Some(asked) if asked.error() == "customer_approval_required" => {
                    let (browser, url) = (&self.connected.customer.browser, asked.at("/approval/url"));
                    match self.rng.u8(..20) {
                        0 => break,
                        1 | 2 => {
                            drop(async { browser.press(&browser.open(url).await?, "Decline").await }.await)
                        }
                        _ => {
                            intent.was_signed = true;
                            drop(browser.approve(url).await);
                        }
                    }
                }
                Some(refused) if !matches!(refused.error(), "" | "unavailable" | "bank_unavailable") => break,
                _ => pause(150).await,
            }
        }
        lock(&self.connected.customer.history).intents.insert(key, intent);
        last
    }
}

/// `None` where it leaves that open. A refusal that names its operation says that this will never be performed.
fn says_paid(reply: &Reply) -> Option<bool> {
    match (reply.at("/status"), reply.error(), reply.at("/operation_id")) {
        ("performed", ..) => Some(true),
        (_, "", _) | (.., "") => None,
        _ => Some(false),
    }
}
