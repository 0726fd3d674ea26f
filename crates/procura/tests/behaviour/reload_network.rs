//! What a reload does to rate limits, to the limit on connections, and to certificates.

use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use procura_rules::record::Event;
use procura_sandbox::agent::SandboxAgent;
use procura_sandbox::{Sandbox, SandboxOptions};
use procura_service::clock::Clock;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use crate::bank_api::relayed;
use crate::reload::{KeptConnection, Node};
use crate::untidy_bank::stalled;
use crate::world::{Backend, Pair, World, eventually};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reload_is_no_way_round_a_limit_and_loses_no_count() {
    let (mut world, relay) = relayed("timeout = \"30s\"").await;
    world.edit("procura.toml", "registrations = 0", "registrations = 2");
    world.edit("procura.toml", "grant_at_once = 0", "grant_at_once = 2");
    world.edit("procura.toml", "signed_out_calls = 0", "signed_out_calls = 1");
    let mut node = Node::start(&mut world).await;
    let paused = world.connect("cust-1001").await;
    let waiting = world.connect("cust-1002").await;
    let stranger = SandboxAgent::public(&world.sandbox, "").unwrap();
    assert_eq!(stranger.rest("list_products", &json!({})).await.unwrap().status, 200);
    relay.answer("GET /v1/accounts", 429, &[("retry-after", "90")], "");
    assert_eq!(paused.accounts().await.error(), "bank_unavailable");
    relay.play(|seen| seen.line.starts_with("GET /v1/payees").then(stalled));
    let start_call = |caller: Pair| tokio::spawn(async move { caller.call("list_payees", &json!({})).await });
    let under_way = [waiting.clone(), waiting.clone()].map(start_call);
    eventually("the calls were with the bank", async || relay.seen("GET /v1/payees").len() == 2).await;
    assert_eq!(stranger.rest("list_products", &json!({})).await.unwrap().status, 429);

    node.reload().await.unwrap();
    assert!(SandboxAgent::register(&world.sandbox, "A third").await.is_err());
    assert_eq!(waiting.accounts().await.error(), "rate_limited");
    assert_eq!(paused.accounts().await.error(), "bank_unavailable");

    world.edit("procura.toml", "registrations = 2", "registrations = 3");
    world.edit("procura.toml", "grant_at_once = 2", "grant_at_once = 1");
    node.reload().await.unwrap();
    assert_eq!(waiting.accounts().await.error(), "rate_limited");
    assert!(SandboxAgent::register(&world.sandbox, "A third").await.is_ok());

    under_way.iter().for_each(|call| call.abort());
    node.signal("TERM");
    assert!(node.exits().await);
    let records = world.read().await.records_in_write_order(i64::MIN, u32::MAX).await.unwrap();
    let mut events = records.iter().filter_map(|placed| Some(placed.record.entry().unwrap()?.event));
    assert!(events.any(|event| matches!(event, Event::Tally { calls: 1, .. })));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_limit_on_connections_counts_those_that_are_open() {
    let mut world = World::without_gateway(Backend::Sqlite, None).await;
    world.sandbox.release_port();
    let node = Node::spawn(world.dir.path(), &["serve"], "log");
    node.wait_for("serving").await;
    let mut older = KeptConnection::open(&world.sandbox.url).await;
    assert_eq!(older.get("/healthz", "none").await, 200);
    world.edit("procura.toml", "connections_per_address = 2048", "connections_per_address = 1");
    node.reload().await.unwrap();
    // A connection is not closed to make room until it has been idle for a moment.
    sleep(Duration::from_millis(200)).await;

    assert_eq!(KeptConnection::open(&world.sandbox.url).await.get("/healthz", "none").await, 200);
    let closed = tokio::time::timeout(Duration::from_secs(10), older.0.read(&mut [0])).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn both_listeners_take_a_new_certificate_and_the_banks_client_a_new_root() {
    let dir = TempDir::new().unwrap();
    let data = dir.path().to_owned();
    let options =
        SandboxOptions { port: 0, data, database: None, tls: true, trust_ca: None, clock: Clock::system() };
    let mut sandbox = Sandbox::start_bank(options).await.unwrap();
    sandbox.release_port();
    let node = Node::spawn(dir.path(), &["serve"], "log");
    node.wait_for("serving").await;
    let client = || sandbox.http().unwrap().build().unwrap();
    let statuses = async |client: &reqwest::Client| {
        let urls =
            [format!("{}/api/list_products", sandbox.url), format!("{}/metrics", sandbox.back_office_url)];
        let get = async |url| {
            let reply = client.get(url).send().await.ok()?;
            let status = reply.status().as_u16();
            reply.bytes().await.ok().map(|_| status)
        };
        join_all(urls.map(get)).await
    };
    let connected = client();
    let with_old_root = client();
    assert_eq!(statuses(&connected).await, [Some(200); 2]);

    let new = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    fs::write(dir.path().join("tls/certificate.pem"), new.cert.pem()).unwrap();
    assert!(node.reload().await.unwrap_err().contains("certificate.pem"), "it is not the key's certificate");
    assert_eq!(statuses(&client()).await, [Some(200); 2]);

    fs::write(dir.path().join("tls/key.pem"), new.signing_key.serialize_pem()).unwrap();
    node.reload().await.unwrap();
    assert_eq!(statuses(&with_old_root).await, [None; 2]);
    // This client cannot make a new connection, so these are the ones that it had.
    assert_eq!(statuses(&connected).await, [Some(200); 2]);

    // The bank still has the old certificate, which the gateway now stops trusting.
    fs::write(sandbox.ca_path().unwrap(), new.cert.pem()).unwrap();
    assert_eq!(statuses(&client()).await, [Some(200); 2]);
    node.reload().await.unwrap();
    assert!(matches!(statuses(&client()).await[..], [Some(502 | 503), Some(200)]));
}
