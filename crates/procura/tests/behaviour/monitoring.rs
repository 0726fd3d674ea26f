//! What an administrator sees: metrics, the log, traces, and a node that is told to stop.

use std::process::{Child, Command};

use futures_util::future::join_all;
use procura_harness::RawConnection;
use procura_sandbox::agent::GatewayReply;
use procura_sandbox::bank::WriteFault;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::process::procura;
use crate::world::{Backend, World, eventually, payment};

const SEND: &str = "POST /v1/payments ";
const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

on_both_stores!(metrics_have_bounded_labels_and_show_what_needs_a_person);

async fn get(world: &World, url: &str) -> Option<(u16, String)> {
    let reply = world.sandbox.http().unwrap().build().unwrap().get(url).send().await.ok()?;
    Some((reply.status().as_u16(), reply.text().await.unwrap()))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
async fn many_scrapes_take_one_of_the_stores_connections() {
    let world = World::start(Backend::Postgres).await;
    let url = format!("{}/metrics", world.sandbox.back_office_url);
    let mut slow = RawConnection::open(&world.database()).await.unwrap();
    slow.sql("BEGIN; LOCK TABLE operations").await.unwrap();
    let waiting = async || {
        let sql = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() \
                   AND wait_event_type = 'Lock' AND query LIKE '%ORDER BY sent_at%'";
        world.sql(sql).await[0].parse::<u32>().unwrap()
    };
    let count = async {
        eventually("a scrape had reached the store", async || waiting().await > 0).await;
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let count = waiting().await;
        slow.sql("COMMIT").await.unwrap();
        count
    };
    let http = world.sandbox.http().unwrap().build().unwrap();
    let (replies, count) = tokio::join!(join_all((0..20).map(|_| http.get(&url).send())), count);
    // One that has timed out may still wait at the server.
    assert!(count <= 2, "{count}");
    assert!(replies.into_iter().all(|reply| reply.unwrap().status() == 200));
}

async fn metrics_have_bounded_labels_and_show_what_needs_a_person(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let url = format!("{}/metrics", world.sandbox.back_office_url);
    let scrape = async || get(&world, &url).await.unwrap().1;
    let shows =
        async |sample: &str| scrape().await.lines().any(|line| line.strip_prefix("procura_") == Some(sample));
    let value = async |name: &str| -> u64 {
        scrape().await.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    };
    assert!(shows("unknown_operations 0").await && shows("read_only 0").await && shows("store_up 1").await);

    assert_eq!(get(&world, &world.url("/metrics")).await.unwrap().0, 404);
    get(&world, &world.url("/planted")).await;
    pair.accounts().await;
    pair.agent.mcp("list_accounts", &json!({})).await.unwrap();
    pair.call("planted", &json!({})).await;
    world.bank.queue_fault(WriteFault::FailBefore, 100).unwrap();
    pair.pay(&payment("10.00")).await;
    let page = scrape().await;
    for sample in [
        r#"calls_total{channel="rest",action="list_accounts",result="ok"} 1"#,
        r#"calls_total{channel="mcp",action="list_accounts",result="ok"} 1"#,
        r#"calls_total{channel="rest",action="(unknown)",result="unknown_action"} 1"#,
        r#"call_duration_seconds_count{action="list_accounts"} 2"#,
        r#"bank_requests_total{service="bank",status="500"}"#,
        r#"http_responses_total{route="other",status="404"} 2"#,
        r#"http_responses_total{route="/approve/*",status="200"}"#,
        "unconfirmed_operations 1",
    ] {
        assert!(page.contains(&format!("\nprocura_{sample}")), "{sample} is not in {page}");
    }
    assert!(page.ends_with("# EOF\n") && !page.contains("planted") && !page.contains("cust-1001"), "{page}");
    eventually("the outcome showed as unknown", async || shows("unknown_operations 1").await).await;
    world.advance("1m");
    assert!(value("procura_oldest_unconfirmed_seconds").await >= 60);

    // Without its checkpoint, the log takes nothing in.
    eventually("the log caught up", async || shows("unlogged_records 0").await).await;
    world.sql("DELETE FROM checkpoint").await;
    pair.accounts().await;
    assert!(value("procura_unlogged_records").await > 0);
    world
        .sql(r#"INSERT INTO register VALUES (1, 1, '{"version":1,"read_only":true,"tiers":{},"agents":{}}')"#)
        .await;
    assert!(shows("read_only 1").await);
    world.sql("ALTER TABLE register RENAME TO gone").await;
    assert!(shows("store_up 0").await && !scrape().await.contains("procura_read_only"));
}

/// A way to the bank that holds a payment back. It cancels `held` once it has one, and goes on after `release`.
async fn slow_proxy(bank_url: &str, held: CancellationToken, release: CancellationToken) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let bank = bank_url.replace("http://", "");
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((gateway, _)) = listener.accept().await {
            let (mut from_gateway, mut to_gateway) = gateway.into_split();
            let (mut from_bank, mut to_bank) = TcpStream::connect(&bank).await.unwrap().into_split();
            let held = held.clone();
            let release = release.clone();
            tokio::spawn(async move { tokio::io::copy(&mut from_bank, &mut to_gateway).await });
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = from_gateway.read(&mut buffer).await {
                    if buffer.starts_with(SEND.as_bytes()) {
                        held.cancel();
                        release.cancelled().await;
                    }
                    to_bank.write_all(&buffer[..length]).await.unwrap();
                }
            });
        }
    });
    url
}

struct Process(Child);

impl Process {
    async fn start(world: &mut World, level: &str) -> Self {
        world.sandbox.release_port();
        let log = std::fs::File::create(world.dir.path().join("log")).unwrap();
        let process = Self(
            procura(world.dir.path(), &["serve"]).env("PROCURA_LOG", level).stderr(log).spawn().unwrap(),
        );
        eventually("it was ready", async || readiness(world).await == Some(200)).await;
        process
    }

    fn terminate(&self) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -TERM {}", self.0.id())])
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

async fn readiness(world: &World) -> Option<u16> {
    get(world, &world.url("/readyz")).await.map(|(status, _)| status)
}

fn log(world: &World) -> Vec<Value> {
    let text = std::fs::read_to_string(world.dir.path().join("log")).unwrap();
    assert!(!text.contains("planted") && !text.contains("procura_secret_"), "{text}");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_that_is_told_to_stop_finishes_a_traced_payment_and_logs_in_json() {
    let mut world = World::without_gateway(Backend::Sqlite, None).await;
    let held = CancellationToken::new();
    let release = CancellationToken::new();
    let road = slow_proxy(&world.sandbox.bank_url, held.clone(), release.clone()).await;
    world.edit(
        "procura.toml",
        &format!("\nurl = \"{}\"", world.sandbox.bank_url),
        &format!("\nurl = \"{road}\""),
    );
    world.edit("procura.toml", "timeout = \"5s\"", "timeout = \"60s\"");
    world.edit("procura.toml", "[network]\n", "[network]\nshutdown_notice = \"1500ms\"\n");
    let mut process = Process::start(&mut world, "debug").await;
    let pair = world.connect("cust-1001").await;

    world.bank.set_unavailable(true);
    let request = pair
        .agent
        .post("/api/list_accounts")
        .header("traceparent", "planted")
        .header("x-request-id", "planted");
    let failed = request.send().await.unwrap();
    assert!(world.bank.requests().iter().all(|request| !request.headers.contains_key("traceparent")));
    world.bank.set_unavailable(false);
    GatewayReply::of(pair.agent.post("/api/planted?planted=planted")).await.unwrap();

    let asked = pair.propose("pay_payee", &payment("10.00")).await;
    let form = pair.signature(&asked).await;
    let parent = format!("00-{TRACE_ID}-00f067aa0ba902b7-01");
    let headers =
        [("origin", world.url("")), ("traceparent", parent.clone()), ("tracestate", "edge=1".to_owned())];
    let headers: HeaderMap =
        headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let approving =
        tokio::spawn(pair.customer.http.post(form.action).headers(headers).form(&form.fields).send());
    eventually("the payment was on its way", async || held.is_cancelled()).await;

    process.terminate();
    eventually("it was no longer ready", async || readiness(&world).await != Some(200)).await;
    assert_eq!(readiness(&world).await, Some(503));
    eventually("its port closed", async || readiness(&world).await.is_none()).await;
    assert!(process.0.try_wait().unwrap().is_none() && world.paid().is_empty());
    release.cancel();
    assert_eq!(approving.await.unwrap().unwrap().status(), 303);
    assert_eq!(tokio::task::block_in_place(|| process.0.wait()).unwrap().code(), Some(0));
    assert_eq!(world.paid().len(), 1);
    assert!(world.read().await.unconfirmed_operations(1).await.unwrap().is_empty());

    let sent =
        world.bank.requests().into_iter().rfind(|request| request.path_and_query == "/v1/payments").unwrap();
    assert_eq!(sent.headers["traceparent"], parent);
    assert_eq!(sent.headers["tracestate"], "edge=1");
    let lines = log(&world);
    let id = failed.headers()["x-request-id"].to_str().unwrap();
    let caused: Vec<_> = lines.iter().filter(|line| line["request_id"] == id).collect();
    let [.., warning, access] = caused.as_slice() else { panic!("{lines:?}") };
    assert_eq!([&warning["level"], &warning["message"]], ["WARN", "the bank answered with an error"]);
    assert_eq!(
        [&access["route"], &access["action"], &access["result"]],
        ["/api/*", "list_accounts", "bank_unavailable"]
    );
    assert!(access["status"] == 502 && access["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    assert!(lines.iter().any(|line| line["trace_id"] == TRACE_ID && line["route"] == "/approve/*"));

    let _quiet = Process::start(&mut world, "warn").await;
    assert_eq!(log(&world), [] as [Value; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_request_of_a_burst_is_logged_once_without_waiting_for_another() {
    let mut world = World::without_gateway(Backend::Sqlite, None).await;
    let _process = Process::start(&mut world, "info").await;
    let http = world.sandbox.http().unwrap().build().unwrap();
    for count in [100, 1] {
        let replies = join_all((0..count).map(|_| http.get(world.url("/healthz")).send())).await;
        let ids =
            replies.iter().map(|reply| reply.as_ref().unwrap().headers()["x-request-id"].to_str().unwrap());
        let ids: Vec<_> = ids.collect();
        eventually("each had its line", async || {
            let lines = log(&world);
            ids.iter().all(|id| lines.iter().filter(|line| line["request_id"] == *id).count() == 1)
        })
        .await;
    }
}
