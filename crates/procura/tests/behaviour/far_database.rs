//! Nodes that share a PostgreSQL server some way off: its locks, its few connections, and a pooler in front of it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use procura_harness::{RawConnection, Relay};
use procura_rules::CustomerId;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use crate::edges::hosted;
use crate::host::Host;
use crate::mandates::{keyed, limits, mandated};
use crate::world::{ALL_SCOPES, Backend, Pair, World, eventually, payment};

on_both_stores!(one_customer_paying_through_three_nodes_at_once_passes_no_limit_and_meets_no_outage);

/// How many of a node's connections are for locked transactions that are not urgent.
const ORDINARY_CONNECTIONS: i64 = 6;

/// Has the nodes that start from now on reach the database by this port on loopback.
fn reach_database_through(world: &World, port: u16) {
    let mut url = world.database_url();
    url.set_port(Some(port)).unwrap();
    world.edit("secrets/database-url", world.database_url().as_str(), url.as_str());
}

pub(crate) async fn waiting_for_locks(world: &World) -> i64 {
    world.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'").await
}

/// A call gives up on a lock after some seconds. The locked customer's succeeds, so the others did not wait that out.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn a_lock_that_another_node_holds_on_one_customer_holds_up_no_other() {
    let (world, other) = mandated(Backend::Postgres, json!({ "budget": "100.00" })).await;
    let locked = world.connect("cust-1002").await;
    let lock = world.store().begin(&CustomerId::parse("cust-1002").unwrap()).await.unwrap();

    let meanwhile = async {
        eventually("a call waited for the lock", async || waiting_for_locks(&world).await > 0).await;
        let reads = join_all((0..8).map(|_| other.accounts())).await;
        assert!(reads.iter().all(|read| read.status == 200), "{reads:?}");
        assert_eq!(other.call("pay_payee", &keyed("1.00")).await.at("/status"), "performed");
        assert_eq!(other.clone().agent.refresh().await.unwrap().status, 200);
        assert!(waiting_for_locks(&world).await > 0);
        drop(lock);
    };
    let (held_up, ()) = tokio::join!(join_all((0..8).map(|_| locked.accounts())), meanwhile);
    assert!(held_up.iter().all(|read| read.status == 200), "{held_up:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn revocations_for_a_locked_customer_leave_connections_for_the_revocations_of_others() {
    let world = World::start(Backend::Postgres).await;
    let other = world.connect("cust-1001").await;
    let locked = world.connect("cust-1002").await;
    let lock = world.store().begin(&CustomerId::parse("cust-1002").unwrap()).await.unwrap();
    let revoke = async |pair: &Pair| {
        let token = pair.agent.refresh_token.as_deref().unwrap();
        pair.agent.oauth("/oauth/revoke", &[("token", token)]).await.unwrap().status
    };

    let meanwhile = async {
        eventually("a revocation waited for the lock", async || waiting_for_locks(&world).await > 0).await;
        assert_eq!((revoke(&other).await, other.accounts().await.status), (200, 401));
        assert_eq!(waiting_for_locks(&world).await, 1);
        drop(lock);
    };
    let (held_up, ()) = tokio::join!(join_all((0..6).map(|_| revoke(&locked))), meanwhile);
    assert_eq!(held_up, [200; 6]);
}

/// As above, the sign-ins would have failed if the revocations had had to wait for one of their connections.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn a_token_is_revoked_while_every_ordinary_connection_is_held() {
    let host = Host::start().await;
    let world = host.world(Backend::Postgres, |_| {}).await;
    let by_access_token = world.connect("cust-1001").await;
    let by_refresh_token = world.connect("cust-1002").await;
    let device = hosted(&host, &world);
    let mut slow = RawConnection::open(&world.database()).await.unwrap();
    slow.sql("BEGIN; LOCK TABLE tickets IN EXCLUSIVE MODE").await.unwrap();

    let sign_ins =
        (0..ORDINARY_CONNECTIONS + 2).map(|_| device.oauth("/oauth/device", &[("scope", "accounts:read")]));
    let meanwhile = async {
        eventually("every ordinary connection waited", async || {
            waiting_for_locks(&world).await >= ORDINARY_CONNECTIONS
        })
        .await;
        for (pair, token) in [
            (&by_access_token, &by_access_token.agent.access_token),
            (&by_refresh_token, &by_refresh_token.agent.refresh_token),
        ] {
            let revoked = pair.agent.oauth("/oauth/revoke", &[("token", token.as_deref().unwrap())]).await;
            assert_eq!((revoked.unwrap().status, pair.accounts().await.status), (200, 401));
        }
        assert_eq!(waiting_for_locks(&world).await, ORDINARY_CONNECTIONS);
        slow.sql("COMMIT").await.unwrap();
    };
    let (sign_ins, ()) = tokio::join!(join_all(sign_ins), meanwhile);
    assert!(sign_ins.iter().all(|reply| reply.as_ref().unwrap().status == 200), "{sign_ins:?}");
}

async fn one_customer_paying_through_three_nodes_at_once_passes_no_limit_and_meets_no_outage(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    if let Backend::Postgres = store {
        let relay = Relay::start(world.database_url().port().unwrap(), Duration::from_millis(2)).unwrap();
        reach_database_through(&world, relay.port);
    }
    let nodes = [world.start_node().await, world.start_node().await, world.start_node().await];
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in(ALL_SCOPES, |form| _ = form.set("payment_limit", "40").set("day_limit", "43.50")).await;

    // The amounts differ, so that none looks like a repeat. Whichever come first, ten fit the first mandate's budget,
    // and then three more fit the day's limit.
    for (budget, cents, paid_by_then) in [("33.00", 1..=30, 10), ("40.00", 31..=60, 13)] {
        pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": budget }))).await).await;
        let pay = async |(node, cents): (&String, u8)| {
            pair.via(node).call("pay_payee", &keyed(&format!("3.{cents:02}"))).await
        };
        let replies = join_all(nodes.iter().cycle().zip(cents).map(pay)).await;
        assert!(replies.iter().all(|reply| reply.status < 500), "{replies:?}");
        assert_eq!(world.paid().len(), paid_by_then, "{replies:?}");
        // What the budget did not cover now waits for the customer, and leaves no room to ask for another mandate.
        world.advance("31m");
        assert_eq!(pair.agent.refresh().await.unwrap().status, 200);
    }
    world.command("log verify");
}

/// Puts Debian's PgBouncer between the world and its database, with its own defaults. Dropping the result kills it.
async fn start_pgbouncer(world: &World, pool_mode: &str) -> Child {
    let url = world.database_url();
    let port = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
    let settings = format!(
        "[databases]\n* = host={} port={} user={} password={}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = {pool_mode}\ndefault_pool_size = 40\n",
        url.host_str().unwrap(),
        url.port().unwrap_or(5432),
        url.username(),
        url.password().unwrap_or("none"),
    );
    let path = world.dir.path().join("pgbouncer.ini");
    fs::write(&path, settings).unwrap();
    let mut command = Command::new("pgbouncer");
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    // It refuses to run as root.
    if fs::metadata(&path).unwrap().uid() == 0 {
        command.args(["-u", "nobody"]);
    }
    let pooler = command.arg(path).stderr(Stdio::null()).kill_on_drop(true).spawn();
    let pooler = pooler.unwrap_or_else(|error| {
        panic!("cannot run pgbouncer, which `scripts/setup pooler` installs: {error}")
    });
    eventually("PgBouncer listened", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    reach_database_through(world, port);
    pooler
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES and pgbouncer; scripts/test sees to both and runs this"]
async fn pgbouncer_in_session_mode_carries_a_sign_in_and_a_payment() {
    let mut world = World::without_gateway(Backend::Postgres, None).await;
    let _pooler = start_pgbouncer(&world, "session").await;
    world.start_node().await;
    let mut pair = world.connect("cust-1001").await;
    assert_eq!(pair.agent.refresh().await.unwrap().status, 200);
    let asked = pair.pay(&payment("10.00")).await;
    assert_eq!((pair.status(&asked).await.as_str(), world.paid().len()), ("performed", 1));
    // Each command is handed connections that an earlier one has prepared statements on.
    for _ in 0..2 {
        world.command("log verify");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES and pgbouncer; scripts/test sees to both and runs this"]
async fn pgbouncer_in_transaction_mode_is_refused_by_name() {
    let mut world = World::without_gateway(Backend::Postgres, None).await;
    let _pooler = start_pgbouncer(&world, "transaction").await;
    // The pooler has no connection to the server at first, and later has some to spare.
    for _ in 0..5 {
        let refusal = format!("{:#}", world.sandbox.start_gateway().await.err().unwrap());
        assert!(
            refusal.contains("store_misconfigured") && refusal.contains("pool_mode = transaction"),
            "{refusal}"
        );
    }
    let (passed, said) = tokio::task::block_in_place(|| world.cli(&["check", "--live"]));
    assert!(!passed && said.contains("pool_mode = transaction"), "{said}");
}
