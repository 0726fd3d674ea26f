//! Once a disconnect has returned, no node admits another call on that grant.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use procura_rules::record::Event;
use serde_json::json;

use crate::world::{ALL_SCOPES, Backend, World, payment};

on_both_stores!(
    the_very_next_call_is_refused_on_every_node,
    no_call_that_races_a_disconnect_is_admitted_after_it,
    everything_under_the_grant_ends_with_it_and_stays_ended,
    one_agent_or_all_can_be_turned_off,
    a_grant_ends_when_it_expires
);

async fn the_very_next_call_is_refused_on_every_node(store: Backend) {
    let mut world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let nodes = [pair.clone(), pair.via(&world.start_node().await), pair.via(&world.start_node().await)];
    for node in &nodes {
        assert_eq!(node.accounts().await.status, 200);
    }

    pair.press("Disconnect").await;
    let before = world.bank.requests().len();
    assert_eq!(nodes[0].call("list_products", &json!({})).await.status, 401);
    assert_eq!(nodes[1].agent.mcp("list_accounts", &json!({})).await.unwrap().status, 401);
    assert_eq!(nodes[2].call("pay_payee", &payment("1.00")).await.status, 401);
    assert_eq!(world.bank.requests().len(), before);
}

async fn no_call_that_races_a_disconnect_is_admitted_after_it(store: Backend) {
    let mut world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let other = pair.via(&world.start_node().await);
    let is_off = AtomicBool::new(false);
    let keep_calling = async || {
        for _ in 0..10_000 {
            let began_after = is_off.load(Ordering::SeqCst);
            let status = other.accounts().await.status;
            if began_after {
                return assert_eq!(status, 401);
            }
        }
    };
    let disconnect = async {
        other.accounts().await;
        pair.press("Disconnect").await;
        is_off.store(true, Ordering::SeqCst);
    };
    tokio::join!(join_all((0..8).map(|_| keep_calling())), disconnect);

    let entries = world.entries(&world.chain("cust-1001").await).await;
    let after: Vec<_> =
        entries.iter().skip_while(|entry| !matches!(entry.event, Event::Disconnect { .. })).skip(1).collect();
    assert!(
        after.len() >= 8
            && after.iter().all(|entry| matches!(&entry.event, Event::Call(call) if call.refused.is_some()))
    );
}

async fn everything_under_the_grant_ends_with_it_and_stays_ended(store: Backend) {
    let world = World::start(store).await;
    let mut old = world.connect("cust-1001").await;
    old.pay(&payment("20.00")).await;
    let waiting = old.propose("pay_payee", &payment("30.00")).await;
    let signature = old.signature(&waiting).await;
    let sign_in = old.agent.begin_sign_in(ALL_SCOPES).unwrap();
    let with_code = old.customer.press(&old.open(sign_in.url.as_str()).await, "Allow").await.unwrap();

    let text = old.press("Disconnect").await.text();
    assert!(
        text.contains("Already sent to us") && text.contains("20.00 USD") && !text.contains("30.00 USD"),
        "{text}"
    );
    let mut new = old.clone();
    new.sign_in(ALL_SCOPES, |_| {}).await;

    assert!(old.customer.submit(&signature).await.unwrap().text().contains("Cancelled"));
    assert_eq!(new.status(&waiting).await, "cancelled");
    assert_eq!(old.accounts().await.status, 401);
    assert_eq!(old.agent.refresh().await.unwrap().error(), "invalid_grant");
    assert_eq!(old.agent.finish_sign_in(&sign_in, &with_code).await.unwrap().error(), "invalid_grant");
    assert_eq!(world.paid(), ["20.00"]);
}

async fn one_agent_or_all_can_be_turned_off(store: Backend) {
    let world = World::start(store).await;
    let mut pairs = Vec::new();
    for customer in ["cust-1001", "cust-1001", "cust-1001", "cust-1002"] {
        pairs.push(world.connect(customer).await);
    }
    let statuses = async || join_all(pairs.iter().map(async |pair| pair.accounts().await.status)).await;
    let waiting = pairs[0].propose("pay_payee", &payment("1.00")).await;

    pairs[0].press("Disconnect").await;
    assert_eq!(
        (statuses().await, pairs[0].status(&waiting).await.as_str()),
        (vec![200, 200, 401, 200], "proposed")
    );
    pairs[0].press("Turn off all agents").await;
    assert_eq!(statuses().await, [401, 401, 401, 200]);
}

async fn a_grant_ends_when_it_expires(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in(ALL_SCOPES, |form| _ = form.set("days", "1")).await;
    world.advance("23h50m");
    assert!(pair.agent.refresh().await.unwrap().body["expires_in"].as_i64().unwrap() <= 600);
    assert_eq!(pair.accounts().await.status, 200);
    world.advance("10m");
    assert_eq!(pair.accounts().await.status, 401);

    pair.clone().sign_in(ALL_SCOPES, |_| {}).await;
    assert_eq!(pair.agent.refresh().await.unwrap().error(), "invalid_grant");
}
