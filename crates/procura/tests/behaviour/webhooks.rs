//! The outbox, and its delivery. `interop/` checks the signatures, and a crash.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use jiff::SignedDuration;
use procura_rules::CustomerId;
use procura_rules::record::{Actors, Event, RecordEntry};
use procura_store::Store;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::world::{Backend, World, eventually, payment};

on_both_stores!(
    the_bank_hears_of_each_event_once,
    a_webhook_is_retried_under_its_id_and_given_up_after_three_days,
    a_message_is_committed_with_its_record_and_leased_to_one_node
);

pub(crate) struct ReceivedWebhook {
    path: String,
    id: String,
    pub(crate) body: Value,
}

/// A world whose receiver answers everything with `status`, and what that receiver has had.
pub(crate) async fn start(store: Backend, status: StatusCode) -> (World, Arc<Mutex<Vec<ReceivedWebhook>>>) {
    let hits = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&hits);
    let router = Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: String| {
        let id = headers["webhook-id"].to_str().unwrap().to_owned();
        seen.lock().unwrap().push(ReceivedWebhook {
            path: uri.path().to_owned(),
            id,
            body: body.parse().unwrap(),
        });
        (status, [(header::LOCATION, "/elsewhere")])
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/events", listener.local_addr().unwrap());
    tokio::spawn(procura_gateway::http::serve(listener, router, None, CancellationToken::new()));
    let world = World::start_with(store, |world| {
        std::fs::write(world.dir.path().join("whsec"), format!("whsec_{}", "A".repeat(32))).unwrap();
        let table = format!("[webhooks]\nurl = \"{url}\"\nsecret = {{ file = \"whsec\" }}\n[rates]");
        world.edit("procura.toml", "[rates]", &table);
    });
    (world.await, hits)
}

async fn the_bank_hears_of_each_event_once(store: Backend) {
    let (mut world, hits) = start(store, StatusCode::NO_CONTENT).await;
    world.start_node().await;
    let pair = world.connect("cust-1001").await;
    let control = async |path: &str, body: Value| {
        let request = pair.agent.http.post(format!("{}/control/{path}", world.sandbox.bank_url));
        request.json(&body).send().await.unwrap().error_for_status().unwrap();
    };
    let paid = pair.pay(&payment("1.00")).await;
    world.bank.set_payment_status(pair.operation(&paid).await.at("/result/id"), "returned").unwrap();
    pair.operation(&paid).await;

    control("faults", json!({ "fault": "drop_reply", "times": 1 })).await;
    let unclear = pair.pay(&payment("2.00")).await;
    eventually("it was found", async || pair.status(&unclear).await == "performed").await;

    let refused = pair.propose("pay_payee", &payment("3.00")).await;
    control("customers/cust-1001", json!({ "flagged": true })).await;
    pair.approve(&refused).await;
    pair.press("Disconnect").await;

    eventually("the outbox was empty", async || world.count("outbox").await == 0).await;
    let hits = hits.lock().unwrap();
    let about = |operation: &Value| {
        let bodies =
            hits.iter().map(|hit| &hit.body).filter(|body| body["data"]["operation_id"] == *operation);
        let mut types: Vec<_> = bodies.map(|body| body["type"].as_str().unwrap()).collect();
        types.sort_unstable();
        types.join(" ")
    };
    assert_eq!(about(&Value::Null), "agent.connected agent.disconnected passkey.added");
    assert_eq!(
        [&paid, &unclear, &refused].map(|asked| about(&asked.body["approval"]["operation_id"])),
        [
            "approval.waiting operation.performed operation.updated",
            "approval.waiting operation.performed operation.unknown",
            "approval.waiting operation.failed"
        ]
    );
    for ReceivedWebhook { body, .. } in hits.iter() {
        assert_eq!(body["data"]["customer_id"], "cust-1001");
        assert!(!body.to_string().contains("procura_secret_"), "{body}");
    }
}

async fn a_webhook_is_retried_under_its_id_and_given_up_after_three_days(store: Backend) {
    let (world, hits) = start(store, StatusCode::TEMPORARY_REDIRECT).await;
    world.connect("cust-1001").await;
    eventually("it was sent twice", async || {
        world.advance("10s");
        hits.lock().unwrap().len() >= 2
    })
    .await;
    assert_eq!(world.count("outbox").await, 1);
    world.advance("72h");
    eventually("it was given up", async || world.count("outbox").await == 0).await;
    let hits = hits.lock().unwrap();
    assert!(hits.iter().all(|hit| hit.path == "/events" && hit.id == hits[0].id && hit.body == hits[0].body));
}

async fn a_message_is_committed_with_its_record_and_leased_to_one_node(store: Backend) {
    let world = World::start(store).await;
    world.connect("cust-1001").await;
    assert_eq!(world.count("outbox").await, 0, "this gateway has no [webhooks]");

    let options =
        procura_store::StoreOptions { webhook_builder: Some(|_| Some(json!("news"))), is_for_repair: false };
    let node = Store::open_with(&world.database(), options).await.unwrap();
    let customer = CustomerId::parse("cust-1001").unwrap();
    let now = world.now();
    let entry = RecordEntry::new(
        Actors::Customer(customer.clone()),
        Event::Disconnect { by: procura_rules::record::Initiator::Customer },
        now,
    );
    let mut undone = node.begin(&customer).await.unwrap();
    undone.record(&entry).unwrap();
    drop(undone);
    node.record(&entry).await.unwrap();

    let after = |secs| now + SignedDuration::from_secs(secs);
    let lease = async |node: &Store, at| {
        node.lease_webhooks(procura_store::WebhookQueue::Events, after(at), after(at + 30), 10).await.unwrap()
    };
    let (ours, theirs) = tokio::join!(lease(&node, 0), lease(world.store(), 0));
    let leased: Vec<_> = ours.into_iter().chain(theirs).collect();
    assert_eq!(leased.len(), 1);
    assert_eq!(lease(world.store(), 30).await[0].id, leased[0].id);
    node.settle_message(&leased[0], Some(after(31))).await.unwrap();
    assert!(lease(&node, 59).await.is_empty(), "a lapsed lease cut the next one short");
}
