//! A database that fails over. If it has lost commits, nothing is served from it until it has been restored.

use procura_rules::agent::AgentRegistry;
use procura_store::{Store, StoreError};
use serde_json::json;

use crate::failover::SecondServer;
use crate::mandates::{keyed, mandated};
use crate::process::Served;
use crate::world::{Backend, World, eventually};

on_both_stores!(
    a_store_that_has_lost_commits_admits_nothing_on_any_node,
    a_restore_in_place_is_the_only_way_back_and_keeps_the_lost_blocks,
);

async fn is_ready(world: &World, node: &str) -> bool {
    let reply =
        world.sandbox.http().unwrap().build().unwrap().get(format!("{node}/readyz")).send().await.unwrap();
    assert!([200, 503].contains(&reply.status().as_u16()), "{reply:?}");
    reply.status() == 200
}

async fn wait_until_ready(world: &World, nodes: &[String]) {
    for node in nodes {
        eventually("the node was ready", async || is_ready(world, node).await).await;
    }
}

async fn store_up(world: &World) -> String {
    let url = format!("{}/metrics", world.sandbox.back_office_url);
    let reply = world.sandbox.http().unwrap().build().unwrap().get(url).send().await.unwrap();
    reply
        .text()
        .await
        .unwrap()
        .lines()
        .find_map(|line| line.strip_prefix("procura_store_up "))
        .unwrap()
        .to_owned()
}

#[track_caller]
fn assert_refused(world: &World, args: &[&str], code: &str) {
    let (succeeded, said) = tokio::task::block_in_place(|| world.cli(args));
    assert!(!succeeded && said.contains(code), "{args:?}: {said}");
}

async fn assert_no_node_starts(world: &mut World, code: &str) {
    let refusal = format!("{:#}", world.sandbox.start_gateway().await.err().unwrap());
    assert!(refusal.contains(code), "{refusal}");
}

async fn a_store_that_has_lost_commits_admits_nothing_on_any_node(store: Backend) {
    let (mut world, pair) = mandated(store, json!({ "budget": "100.00" })).await;
    let nodes = [world.url(""), world.start_node().await];
    let copy = world.copy_database().await;
    wait_until_ready(&world, &nodes).await;
    assert_eq!(store_up(&world).await, "1");

    let payment = keyed("10.00");
    assert_eq!(pair.via(&nodes[1]).call("pay_payee", &payment).await.at("/status"), "performed");
    pair.press("Disconnect").await;
    world.fail_over_to(copy).await;
    let asked = world.asked_bank("");

    for node in nodes.iter().rev() {
        let mut pair = pair.via(node);
        assert_eq!(pair.accounts().await.status, 503);
        assert_eq!(pair.call("pay_payee", &payment).await.status, 503);
        assert_eq!(pair.agent.refresh().await.unwrap().status, 503);
        assert!(!is_ready(&world, node).await);
    }
    assert_eq!(world.count("grants WHERE ended_at IS NULL").await, 1, "the copy knows of no disconnect");
    assert_eq!((world.asked_bank(""), world.paid()), (asked, vec!["10.00".to_owned()]));
    assert_eq!(store_up(&world).await, "0");
    assert_no_node_starts(&mut world, "store_went_back").await;
    assert_refused(&world, &["check", "--live"], "FAILED store: store_went_back");
    assert_refused(&world, &["status"], "store_went_back");
}

async fn a_restore_in_place_is_the_only_way_back_and_keeps_the_lost_blocks(store: Backend) {
    let mut world = World::start(store).await;
    let disconnected = world.connect("cust-1001").await;
    let blocked = world.connect("cust-1002").await;
    let old_nodes = [world.url(""), world.start_node().await];
    let copy = world.copy_database().await;
    wait_until_ready(&world, &old_nodes).await;

    disconnected.press("Disconnect").await;
    world.command(&format!("agents block {} --reason Abuse", blocked.agent.client_id));
    assert_eq!(blocked.via(&old_nodes[1]).accounts().await.error(), "agent_not_allowed");
    world.fail_over_to(copy).await;
    eventually("a node had left its blocks in the store", async || {
        world.count("store_state WHERE last_register LIKE '%Abuse%'").await == 1
    })
    .await;
    assert_refused(&world, &["confirm-failover"], "store_went_back");
    assert_no_node_starts(&mut world, "store_went_back").await;

    let said = world.command("restore --in-place");
    assert!(
        ["ended 2 grants", "blocked again 1 agents", "is sound"].iter().all(|text| said.contains(text)),
        "{said}"
    );
    let new_node = world.start_node().await;
    world.command("agents reopen");
    for node in &old_nodes {
        assert_eq!(disconnected.via(node).accounts().await.status, 503);
        assert!(!is_ready(&world, node).await);
    }
    assert!(is_ready(&world, &new_node).await);
    assert_eq!(disconnected.via(&new_node).accounts().await.status, 401);
    assert_eq!(disconnected.via(&new_node).agent.refresh().await.unwrap().error(), "invalid_grant");
    let refusal = blocked.via(&new_node).agent.refresh().await.unwrap();
    assert!(refusal.at("/error_description").contains("has blocked this agent"), "{refusal:?}");
    world.command("log verify");
}

/// Two stores stand for the nodes here, so that the test decides when each commits a heartbeat.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn a_node_that_misses_no_commit_of_its_own_waits_for_the_others() {
    let world = World::without_gateway(Backend::Postgres, None).await;
    let idle = world.store();
    let busy = Store::open(&world.database()).await.unwrap();
    let registry = AgentRegistry::default();
    idle.heartbeat(&registry).await.unwrap();
    busy.heartbeat(&registry).await.unwrap();
    let copy = world.copy_database().await;
    busy.heartbeat(&registry).await.unwrap();
    world.fail_over_to(copy).await;

    assert_eq!(idle.begin_shared(None).await.err(), Some(StoreError::FailoverUnconfirmed));
    assert_eq!(busy.check().await, Err(StoreError::WentBackInTime));
    assert_eq!(idle.begin_shared(None).await.err(), Some(StoreError::WentBackInTime));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn running_nodes_go_on_by_themselves_after_a_failover_that_lost_nothing() {
    let (mut world, pair) = mandated(Backend::Postgres, json!({ "budget": "9.00" })).await;
    let nodes = [world.url(""), world.start_node().await];
    let server = world.sql("SELECT server FROM store_state").await;
    let name = world.database_name();
    let statements = [
        format!("ALTER DATABASE {name} RENAME TO {name}_old"),
        format!("CREATE DATABASE {name} TEMPLATE {name}_old"),
    ];
    world.while_database_is_down(&statements).await;

    wait_until_ready(&world, &nodes).await;
    for (node, amount) in nodes.iter().zip(["1.00", "2.00"]) {
        assert_eq!(pair.via(node).call("pay_payee", &keyed(amount)).await.at("/status"), "performed");
    }
    assert_ne!(world.sql("SELECT server FROM store_state").await, server);
    assert!(world.command("confirm-failover").contains("no failover to confirm"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn a_copy_that_no_running_node_can_vouch_for_waits_for_an_administrator() {
    let mut world = World::without_gateway(Backend::Postgres, None).await;
    let node = Served::start(&mut world).await;
    let pair = world.connect("cust-1001").await;
    drop(node);
    world.fail_over_to(world.copy_database().await).await;

    assert_no_node_starts(&mut world, "failover_unconfirmed").await;
    assert_refused(&world, &["check", "--live"], "FAILED store: failover_unconfirmed");
    assert!(world.command("confirm-failover").contains("will serve from this database again"));
    assert_eq!(pair.via(&world.start_node().await).accounts().await.status, 200);
    assert!(world.command("log staff --json").contains("confirmed_failover"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn a_read_only_database_fails_every_check_and_is_not_taken_for_a_loss() {
    let world = World::start(Backend::Postgres).await;
    let pair = world.connect("cust-1001").await;
    let set_read_only = |value| {
        [format!("ALTER DATABASE {} SET default_transaction_read_only = {value}", world.database_name())]
    };
    world.while_database_is_down(&set_read_only("on")).await;

    let asked = world.asked_bank("GET /v1");
    assert_eq!(pair.accounts().await.status, 503);
    assert_eq!(world.asked_bank("GET /v1"), asked);
    assert!(!is_ready(&world, &world.url("")).await);
    assert_eq!(store_up(&world).await, "0");
    assert_refused(&world, &["check", "--live"], "FAILED store: store_read_only");

    world.while_database_is_down(&set_read_only("off")).await;
    wait_until_ready(&world, &[world.url("")]).await;
    assert_eq!(pair.accounts().await.status, 200);
    assert_eq!(store_up(&world).await, "1");
}

/// The node that died may have committed something that the copy lacks, and no other node would miss it.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn a_node_that_died_with_the_primary_is_waited_for_until_an_administrator_confirms() {
    let world = World::start(Backend::Postgres).await;
    let pair = world.connect("cust-1001").await;
    let survivor = world.url("");
    let dead_node = Store::open(&world.database()).await.unwrap();
    dead_node.heartbeat(&AgentRegistry::default()).await.unwrap();
    drop(dead_node);
    let name = world.database_name();
    let statements = [
        format!("ALTER DATABASE {name} RENAME TO {name}_old"),
        format!("CREATE DATABASE {name} TEMPLATE {name}_old"),
    ];
    world.while_database_is_down(&statements).await;

    eventually("the survivor had vouched", async || {
        world.count("nodes WHERE vouches_for IS NOT NULL").await == 1
    })
    .await;
    assert_eq!(pair.via(&survivor).accounts().await.status, 503);
    assert!(world.command("confirm-failover").contains("will serve from this database again"));
    wait_until_ready(&world, std::slice::from_ref(&survivor)).await;
    assert_eq!(pair.via(&survivor).accounts().await.status, 200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn a_url_with_several_hosts_must_lead_to_one_primary() {
    let mut world = World::without_gateway(Backend::Postgres, None).await;
    let url = world.database_url();
    let own = format!("localhost:{}", url.port().unwrap());
    let other = SecondServer::start(&world).await;
    other.set_read_only(true).await;
    let list_hosts = |world: &World, hosts: &str| {
        std::fs::write(world.dir.path().join("secrets/database-url"), url.as_str().replace(&own, hosts))
            .unwrap();
    };

    // Two names for one server are what two poolers in front of it look like.
    list_hosts(&world, &format!("{own},127.0.0.1:{}", url.port().unwrap()));
    world.command("status");
    list_hosts(&world, &format!("localhost:{},{own}", other.port));
    world.command("status");
    list_hosts(&world, &format!("localhost:{0},127.0.0.1:{0}", other.port));
    assert_refused(&world, &["check", "--live"], "FAILED store: store_read_only");

    other.set_read_only(false).await;
    list_hosts(&world, &format!("localhost:{},{own}", other.port));
    assert_refused(&world, &["check", "--live"], "two of the hosts in its URL take writes");
    assert_no_node_starts(&mut world, "two of the hosts in its URL take writes").await;
}
