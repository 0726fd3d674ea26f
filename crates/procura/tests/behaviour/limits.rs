//! Rates, connections and sizes: each refusal names its limit, and no caller can use up what another needs.

use std::net::{Ipv4Addr, SocketAddr};

use futures_util::FutureExt;
use futures_util::future::join_all;
use procura_formats::jose::SigningKey;
use procura_rules::CustomerId;
use procura_rules::record::{Actors, Chain, Event, RecordEntry};
use procura_sandbox::agent::{GatewayReply, REDIRECT_URI};
use procura_sandbox::bank::WriteFault;
use procura_sandbox::wallet::CredentialHolder;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::far_database::waiting_for_locks;
use crate::mandates::{keyed, limits};
use crate::world::{ALL_SCOPES, Backend, Pair, World, eventually, payment, with};

on_both_stores!(
    a_noisy_agent_is_refused_and_counted_and_starves_nobody,
    a_disconnect_goes_before_a_full_queue_of_calls,
    all_that_a_stranger_makes_is_swept_away,
);

/// A second node, with these settings in place of the sandbox's.
async fn node_with(world: &mut World, settings: &[(&str, &str)]) -> String {
    for (from, to) in settings {
        world.edit("procura.toml", &format!("\n{from}\n"), &format!("\n{to}\n"));
    }
    world.start_node().await
}

async fn statuses(pair: &Pair, count: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..count {
        statuses.push(pair.accounts().await.status);
    }
    statuses
}

async fn a_noisy_agent_is_refused_and_counted_and_starves_nobody(store: Backend) {
    let mut world = World::start(store).await;
    let noisy = world.connect("cust-1001").await;
    let chain = world.chain("cust-1001").await;
    let paid = noisy.pay(&payment("1.00")).await;
    let quiet = world.connect("cust-1001").await;
    let node = node_with(&mut world, &[("grant = 0", "grant = 1")]).await;
    let far = noisy.via(&node);
    let asked = world.asked_bank("GET /v1/accounts");

    assert_eq!(statuses(&far, 2).await, [200, 429]);
    let asked = (asked, world.asked_bank("GET /v1/accounts"));
    let listing = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" });
    let call =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "list_accounts" } });
    for (path, body) in
        [("/api/list_accounts", json!({})), ("/mcp", listing), ("/mcp", call)].iter().cycle().take(99)
    {
        let reply = far
            .agent
            .post(path)
            .header("mcp-protocol-version", "2025-11-25")
            .json(body)
            .send()
            .await
            .unwrap();
        let wait: u32 = reply.headers()["retry-after"].to_str().unwrap().parse().unwrap();
        assert!(reply.status() == 429 && (6..=60).contains(&wait), "{path} {body}: {wait}");
        assert!(reply.text().await.unwrap().contains("limit of 1 requests of one agent for one customer"));
    }
    assert!(asked.0 < asked.1 && world.asked_bank("GET /v1/accounts") == asked.1);
    assert_eq!(quiet.via(&node).accounts().await.status, 200);

    let refusals = async || {
        let count = |entry: RecordEntry| match (entry.actors, entry.event) {
            (Actors::Grant { .. }, Event::Tally { calls, .. }) => Some(calls),
            (Actors::Grant { .. }, Event::Call(call)) => {
                (call.refused?.as_str() == "rate_limited").then_some(1)
            }
            _ => None,
        };
        world.entries(&chain).await.into_iter().filter_map(count).collect::<Vec<_>>()
    };
    eventually("every refusal was accounted for", async || refusals().await.iter().sum::<u64>() == 100).await;
    assert!(refusals().await.len() < 100);
    world.evidence(&paid).await.verify().unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dead_token_and_a_crowd_of_grants_use_up_nothing_of_others() {
    let mut world = World::start(Backend::Sqlite).await;
    let mut pair = world.connect("cust-1001").await;
    let dead = pair.clone();
    let revoked = pair.agent.access_token.clone().unwrap();
    pair.agent.refresh().await.unwrap();
    let node = node_with(&mut world, &[("grant = 0", "grant = 3")]).await;
    assert_eq!(dead.via(&node).accounts().await.status, 200);
    assert_eq!(pair.agent.oauth("/oauth/revoke", &[("token", &revoked)]).await.unwrap().status, 200);
    for _ in 0..5 {
        dead.via(&node).agent.post("/api/").send().await.unwrap();
    }
    assert_eq!(
        [dead.via(&node).accounts().await.status, pair.via(&node).accounts().await.status],
        [429, 200]
    );

    let node = node_with(&mut world, &[("grant = 3", "grant = 1")]).await;

    let mut crowd = Vec::new();
    for customer in ["cust-1001"; 6].into_iter().chain(["cust-1002"]) {
        crowd.push(world.connect(customer).await.via(&node));
    }
    let mut seen = Vec::new();
    for pair in &crowd {
        seen.push(pair.accounts().await.status);
    }
    assert_eq!(seen, [200, 200, 200, 200, 200, 429, 200]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn calls_cannot_pile_up_behind_a_slow_bank() {
    let mut world = World::start(Backend::Sqlite).await;
    let pair = world.connect("cust-1001").await;
    let other = world.connect("cust-1001").await;
    let mut same_agent = Pair { customer: world.browser("cust-1002"), ..pair.clone() };
    same_agent.sign_in(ALL_SCOPES, |_| {}).await;
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "50.00" }))).await).await;
    let settings = [("grant_at_once = 0", "grant_at_once = 2"), ("agent_at_once = 0", "agent_at_once = 2")];
    let node = node_with(&mut world, &settings).await;

    world.bank.queue_fault(WriteFault::StallBefore, 2).unwrap();
    let far = pair.via(&node);
    let payments = [keyed("1.00"), keyed("2.00")];
    let meanwhile = async {
        eventually("both were at the bank", async || world.asked_bank("POST /v1/payments") == 2).await;
        for (pair, expected) in [
            (&far, "2 requests of one agent for one customer at once"),
            (&same_agent.via(&node), "2 requests of one agent at once"),
        ] {
            let refused = pair.accounts().await;
            assert!(
                refused.status == 429 && refused.at("/error_description").contains(expected),
                "{refused:?}"
            );
        }
        assert_eq!(other.via(&node).accounts().await.status, 200);
    };
    tokio::join!(join_all(payments.iter().map(|payment| far.call("pay_payee", payment))), meanwhile);
    assert_eq!(far.accounts().await.status, 200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_address_has_a_rate_and_only_a_proxy_may_name_another() {
    let mut world = World::start(Backend::Sqlite).await;
    let pair = world.connect("cust-1001").await;
    let get = async |url: String, forwarded: &str| {
        pair.agent.http.get(url).header("x-forwarded-for", forwarded).send().await.unwrap().status().as_u16()
    };
    let node = node_with(&mut world, &[("address = 0", "address = 1")]).await;
    let keys = format!("{node}/.well-known/jwks.json");
    let account = format!("{node}/account");
    let far = pair.via(&node);
    assert_eq!([get(keys.clone(), "").await, get(account.clone(), "").await], [200, 303]);
    assert_eq!(world.pair("cust-1002").await.via(&node).call("list_products", &json!({})).await.status, 429);
    assert_eq!([get(keys.clone(), "192.0.2.1").await, get(account.clone(), "192.0.2.2").await], [429; 2]);
    assert!(world.browser("cust-1002").open(&account).await.unwrap().text().contains("limit of 1 requests"));
    // Neither an agent nor a customer who has signed in is held to it.
    let page = far.open(&account).await;
    assert_eq!([far.accounts().await.status, page.status], [200; 2]);
    // Nor is the load balancer, which may share its address with every client.
    assert_eq!(join_all([(); 3].map(|()| get(format!("{node}/readyz"), ""))).await, [200; 3]);

    let node =
        node_with(&mut world, &[("[network]", "[network]\ntrusted_proxies = [\"127.0.0.0/8\"]")]).await;
    let mut seen = Vec::new();
    for forwarded in ["192.0.2.1", "192.0.2.2", "192.0.2.3, 192.0.2.1"] {
        seen.push(get(format!("{node}/.well-known/jwks.json"), forwarded).await);
    }
    assert_eq!(seen, [200, 200, 429]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_address_cannot_have_many_requests_under_way() {
    let mut world = World::start(Backend::Sqlite).await;
    let node = node_with(&mut world, &[("address_at_once = 0", "address_at_once = 1")]).await;
    let mut slow =
        connect(&node, 2, &format!("{POST}expect: 100-continue\r\ncontent-length: 2\r\n\r\n")).await;
    // The gateway has asked for the body.
    slow.read_u8().await.unwrap();
    let whole = format!("{POST}connection: close\r\n\r\n");
    assert!(
        read_until_closed(connect(&node, 2, &whole).await)
            .await
            .contains("1 requests from one address at once")
    );
    assert!(read_until_closed(connect(&node, 3, &whole).await).await.starts_with("HTTP/1.1 200"));
}

fn registration() -> Value {
    json!({ "redirect_uris": [REDIRECT_URI] })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_address_cannot_use_up_registrations_and_many_cannot_fill_the_store() {
    let mut world = World::start(Backend::Sqlite).await;
    let settings = [
        ("registrations = 0", "registrations = 1"),
        ("[network]", "[network]\ntrusted_proxies = [\"127.0.0.1\"]"),
    ];
    let node = node_with(&mut world, &settings).await;
    let http = world.sandbox.http().unwrap().build().unwrap();
    let mut seen = Vec::new();
    for host in [1, 1, 1, 1, 1, 2, 3, 4, 5, 6] {
        let request =
            http.post(format!("{node}/oauth/register")).header("x-forwarded-for", format!("192.0.2.{host}"));
        seen.push(GatewayReply::of(request.json(&registration())).await.unwrap().status);
    }
    assert_eq!(seen, [201, 429, 429, 429, 429, 201, 201, 201, 201, 429]);
}

async fn all_that_a_stranger_makes_is_swept_away(store: Backend) {
    let host = crate::host::Host::start().await;
    let world = host.world(store, |_| {}).await;
    let agent = crate::edges::hosted(&host, &world);
    world.pair("cust-1001").await;
    assert_eq!(agent.rest("list_products", &json!({})).await.unwrap().status, 200);
    assert_eq!(agent.oauth("/oauth/device", &[("scope", "accounts:read")]).await.unwrap().status, 200);
    let rows =
        async || [world.count("clients").await, world.count("tickets").await, world.count("spent").await];
    assert_eq!(rows().await, [1, 3, 2]);
    world.advance("25h");
    eventually("all but the registration was gone", async || rows().await == [1, 0, 0]).await;
    world.advance("720h");
    eventually("they were gone", async || rows().await == [0; 3]).await;
}

async fn a_disconnect_goes_before_a_full_queue_of_calls(backend: Backend) {
    let world = World::without_gateway(backend, None).await;
    let store = world.store();
    let customer = CustomerId::parse("cust-1001").unwrap();
    let entry = |event| RecordEntry::new(Actors::Customer(customer.clone()), event, world.now());
    let call = entry(Event::Lookup { action: None, operation: None });
    let held = store.begin(&customer).await.unwrap();
    let mut queue = Vec::new();
    loop {
        let mut queued = Box::pin(tokio::task::unconstrained(store.record(&call)));
        match queued.as_mut().now_or_never() {
            None => queue.push(queued),
            Some(refused) => break assert!(refused.unwrap_err().to_string().contains("too many writes")),
        }
    }

    let disconnect = async {
        let mut tx = store.begin_urgent(&customer).await.unwrap();
        tx.record(&entry(Event::Lapse)).unwrap();
        tx.commit().await.unwrap();
    };
    let release = async {
        // The disconnect must first open a connection, and the queue would drain for as long as that took.
        if let Backend::Postgres = backend {
            eventually("it and a batch waited", async || waiting_for_locks(&world).await >= 2).await;
        }
        drop(held);
    };
    tokio::join!(biased; disconnect, release);
    // A batch or two may have been on their way already.
    let entries = world.entries(&Chain::Customer(customer.clone())).await;
    let position = entries.iter().position(|entry| entry.event == Event::Lapse).unwrap();
    assert!(position <= queue.len() / 8, "{position} of {}", queue.len());
}

/// From 127.0.0.`host`.
async fn connect(node: &str, host: u8, sent: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    let port = url::Url::parse(node).unwrap().port().unwrap();
    socket.bind(SocketAddr::from((Ipv4Addr::new(127, 0, 0, host), 0))).unwrap();
    let mut stream = socket.connect((Ipv4Addr::LOCALHOST, port).into()).await.unwrap();
    drop(stream.write_all(sent.as_bytes()).await);
    stream
}

/// All that comes until the connection is closed.
async fn read_until_closed(mut stream: TcpStream) -> String {
    let mut all = Vec::new();
    drop(stream.read_to_end(&mut all).await);
    String::from_utf8(all).unwrap()
}

const PROBE: &str = "GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
const POST: &str =
    "POST /api/list_products HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn slow_clients_give_way_and_busy_ones_do_not() {
    let mut world = World::start(Backend::Sqlite).await;
    let pair = world.connect("cust-1001").await;
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "50.00" }))).await).await;
    let node = node_with(
        &mut world,
        &[
            ("connections_per_address = 2048", "connections_per_address = 2"),
            ("connections = 2048", "connections = 4"),
        ],
    )
    .await;

    // Each probe has an address of its own, since the last one's connection may still count.
    for (host, slow) in
        (5..).zip(["", "GET /healthz HTTP/1.1\r\n", &format!("{POST}content-length: 9\r\n\r\n{{")])
    {
        let held = [
            connect(&node, 2, slow).await,
            connect(&node, 2, slow).await,
            connect(&node, 4, slow).await,
            connect(&node, 4, slow).await,
        ];
        assert!(
            read_until_closed(connect(&node, host, PROBE).await).await.starts_with("HTTP/1.1 200"),
            "{slow}"
        );
        // It is closed with nothing said, or it has had its answer already.
        assert!(
            !futures_util::future::select_all(held.map(|stream| Box::pin(read_until_closed(stream))))
                .await
                .0
                .contains("200 OK")
        );
    }

    world.bank.queue_fault(WriteFault::StallBefore, 2).unwrap();
    let far = pair.via(&node);
    let payments = [keyed("1.00"), keyed("2.00")];
    let pay = async |payment| loop {
        // The last slow client may still have its place.
        match far.agent.rest("pay_payee", payment).await {
            Ok(reply) if reply.error().is_empty() => break reply,
            _ => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
        }
    };
    let meanwhile = async {
        eventually("both were at the bank", async || world.asked_bank("POST /v1/payments") == 2).await;
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        let call = format!(
            "{POST}connection: close\r\nauthorization: Bearer {}\r\n\r\n",
            pair.agent.access_token.as_ref().unwrap()
        );
        for (host, sent, limit) in [
            (1, PROBE, "2 connections from one address"),
            (3, &call, "2 requests of all agents on this node"),
        ] {
            let refusal = read_until_closed(connect(&node, host, sent).await).await;
            assert!(["429", limit, "retry-after: 1"].iter().all(|text| refusal.contains(text)), "{refusal}");
        }
        assert!(read_until_closed(connect(&node, 3, PROBE).await).await.starts_with("HTTP/1.1 200"));
    };
    let (replies, ()) = tokio::join!(join_all(payments.iter().map(pay)), meanwhile);
    assert!(replies.iter().all(|reply| reply.at("/status") == "unknown"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_is_too_large_is_refused_by_name() {
    let world = World::start(Backend::Sqlite).await;
    let values = json!(vec![0; 2000]).to_string();
    let key = with(json!(SigningKey::generate().unwrap().public()), "kid", "x".repeat(20_000));
    let client = with(
        with(registration(), "jwks", json!({ "keys": [key] })),
        "token_endpoint_auth_method",
        "private_key_jwt",
    )
    .to_string();
    let register = |client: &str| {
        let head = POST.replace("/api/list_products", "/oauth/register");
        format!("{head}connection: close\r\ncontent-length: {}\r\n\r\n{client}", client.len())
    };
    let keys = json!({ "jwks": { "keys": vec![SigningKey::generate().unwrap().public(); 33] } });
    for (request, expected) in [
        (format!("{POST}x: {}\r\n\r\n", "x".repeat(65 << 10)), "431 Request Header Fields Too Large"),
        (register(&client), "over 16 KiB"),
        (register(&keys.to_string()), "at most 32 signature keys"),
        (register(&values), "at most 2000 values"),
        (register(r#"{"jwks":"a private key"}"#), "7591: its member jwks has the wrong form.\""),
        (format!("{POST}{}\r\n", "x: x\r\n".repeat(100)), "431 Request Header Fields Too Large"),
        (register(&values).replace("/oauth/register", "/x401/results"), "at most 2000 values"),
        // It is not waited for.
        (format!("{POST}connection: close\r\ncontent-length: 65537\r\n\r\n"), "larger than 64 KiB"),
        (
            format!("{POST}connection: close\r\ncontent-length: {}\r\n\r\n{values}", values.len()),
            "at most 2000 values",
        ),
    ] {
        let answer = read_until_closed(connect(&world.url(""), 1, &request).await).await;
        assert!(answer.contains(expected), "{expected}: {answer}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_slow_upload_holds_up_only_its_own_customer() {
    let world = World::start(Backend::Sqlite).await;
    let begin = async |pair: &Pair| {
        let token = pair.agent.access_token.as_ref().unwrap();
        let head = format!(
            "{POST}authorization: Bearer {token}\r\nexpect: 100-continue\r\ncontent-length: 99999\r\n\r\n"
        );
        let mut stream = connect(&world.url(""), 1, &head).await;
        let mut line = [0; 12];
        stream.read_exact(&mut line).await.unwrap();
        (line.ends_with(b"100"), stream)
    };
    let mut begun = Vec::new();
    for customer in ["cust-1001"; 5].into_iter().chain(["cust-1002"]) {
        let mut pair = world.pair(customer).await;
        pair.sign_in("documents:write", |_| {}).await;
        begun.push(begin(&pair).await);
    }
    assert_eq!(
        begun.iter().map(|(is_asked_for, _)| *is_asked_for).collect::<Vec<_>>(),
        [true, true, true, true, false, true]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_nonce_is_no_way_round_a_rate_or_a_block() {
    let mut world = World::start(Backend::Sqlite).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.call("send_wire", &payment("1.00")).await;
    let strangers = world
        .sandbox
        .wallet
        .present(&asked.proof_request["credential_requirements"], &CredentialHolder::of("cust-1002").unwrap())
        .unwrap();
    let mut far = pair.via(&node_with(&mut world, &[("grant = 0", "grant = 1")]).await).agent;
    assert_eq!(
        [far.exchange(&strangers).await.unwrap().status, far.exchange(&strangers).await.unwrap().status],
        [400, 429]
    );

    world.command(&format!("agents block {} --reason flood", pair.agent.client_id));
    // With no client_id, only the nonce says who it is.
    let before = world.asked_bank("GET");
    let mut near = pair.agent.clone();
    near.client_id.clear();
    for _ in 0..120 {
        assert_eq!(near.exchange(&strangers).await.unwrap().status, 400);
    }
    assert!(
        world.asked_bank("GET") == before && world.entries(&world.chain("cust-1001").await).await.len() < 120
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn strangers_who_keep_the_gateway_waiting_give_way_too() {
    let mut world = World::start(Backend::Sqlite).await;
    let node = node_with(&mut world, &[("connections = 2048", "connections = 2")]).await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client_id = format!("https://{}/agent.json", silent.local_addr().unwrap());
    let request = format!("GET /oauth/authorize?client_id={client_id} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    let _held = (connect(&node, 2, &request).await, connect(&node, 2, &request).await, silent.accept().await);
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    assert!(read_until_closed(connect(&node, 3, PROBE).await).await.starts_with("HTTP/1.1 200"));
}
