//! SIGHUP reloads the catalog, the configuration, secrets and certificates, and drops nothing.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::http::Uri;
use futures_util::future::join_all;
use procura_service::keys::Keys;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::bank_api::relayed;
use crate::mandates::{keyed, limits};
use crate::process::{Served, procura};
use crate::world::{Backend, Pair, World, eventually};

on_both_stores!(
    under_load_ten_reloads_and_a_rotation_of_every_key_lose_no_call,
    what_a_reload_takes_away_stops_working_on_open_connections,
    a_bad_file_or_a_fixed_setting_changes_nothing,
);

const RELOADED: &str = "reloaded";
const REFUSED: &str = "the last good configuration stays in force";
const LIST_ACCOUNTS: &str = "Lists the accounts that the customer has shared";

/// The built binary, with its output in a file.
pub(crate) struct Node {
    process: Served,
    log: PathBuf,
}

impl Node {
    pub(crate) fn spawn(directory: &Path, args: &[&str], log: &str) -> Self {
        let log = directory.join(log);
        let file = File::create(&log).unwrap();
        let child = procura(directory, args).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { process: Served(child), log }
    }

    pub(crate) async fn start(world: &mut World) -> Self {
        Self { process: Served::start(world).await, log: world.dir.path().join("log") }
    }

    pub(crate) fn signal(&self, name: &str) {
        let line = format!("kill -{name} {}", self.process.0.id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }

    fn lines_with(&self, texts: &[&str]) -> Vec<String> {
        let log = fs::read_to_string(&self.log).unwrap();
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.filter(|line| texts.iter().any(|text| line.contains(text))).map(str::to_owned).collect()
    }

    pub(crate) async fn wait_for(&self, text: &str) {
        eventually(text, async || !self.lines_with(&[text]).is_empty()).await;
    }

    /// Sends SIGHUP, and returns the hash that is then in force, or else the error.
    pub(crate) async fn reload(&self) -> Result<String, String> {
        let results = || self.lines_with(&[RELOADED, REFUSED]);
        let earlier = results().len();
        self.signal("HUP");
        eventually("the reload ended", async || results().len() > earlier).await;
        let line: Value = results()[earlier].parse().unwrap();
        match line["error"].as_str() {
            Some(error) => Err(error.to_owned()),
            None => Ok(line["hash"].as_str().unwrap().to_owned()),
        }
    }

    /// Returns whether it exited with status 0.
    pub(crate) async fn exits(&mut self) -> bool {
        let child = Mutex::new(&mut self.process.0);
        let status = || child.lock().unwrap().try_wait().unwrap();
        eventually("it exited", async || status().is_some()).await;
        status().unwrap().success()
    }
}

/// One TCP connection. Unlike an HTTP client, it would not hide a closed connection by opening another.
pub(crate) struct KeptConnection(pub(crate) BufReader<TcpStream>);

impl KeptConnection {
    pub(crate) async fn open(origin: &str) -> Self {
        let port = origin.rsplit(':').next().unwrap();
        Self(BufReader::new(TcpStream::connect(format!("127.0.0.1:{port}")).await.unwrap()))
    }

    pub(crate) async fn get(&mut self, path: &str, token: &str) -> u16 {
        let request =
            format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n\r\n");
        self.0.write_all(request.as_bytes()).await.unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0, "the connection was closed");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        self.0.read_exact(&mut vec![0; length.parse().unwrap()]).await.unwrap();
        head.split(' ').nth(1).unwrap().parse().unwrap()
    }
}

/// The rest of the first line of `/metrics` that begins with `start`.
async fn metric(world: &World, start: &str) -> String {
    let http = world.sandbox.http().unwrap().build().unwrap();
    let page = http.get(format!("{}/metrics", world.sandbox.back_office_url)).send().await.unwrap();
    let page = page.text().await.unwrap();
    page.lines().find_map(|line| line.strip_prefix(start)).unwrap_or_else(|| panic!("{page}")).to_owned()
}

async fn hash_in_force(world: &World) -> String {
    metric(world, "procura_config_info{hash=\"").await.strip_suffix("\"} 1").unwrap().to_owned()
}

async fn with_a_mandate(world: &World) -> Pair {
    let pair = world.connect("cust-1001").await;
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "2000.00" }))).await).await;
    pair
}

/// Makes one call after another until `done`, and returns how many it made.
async fn repeat(done: &CancellationToken, pause_millis: u64, mut call: impl AsyncFnMut(usize)) -> usize {
    let mut count = 0;
    while !done.is_cancelled() {
        call(count).await;
        count += 1;
        sleep(Duration::from_millis(pause_millis)).await;
    }
    count
}

async fn under_load_ten_reloads_and_a_rotation_of_every_key_lose_no_call(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    let node = Node::start(&mut world).await;
    let payer = with_a_mandate(&world).await;
    let mut refresher = world.connect("cust-1002").await;
    let token = payer.agent.access_token.clone().unwrap();
    let accounts = payer.accounts().await.body["data"].as_array().unwrap().len();
    let done = CancellationToken::new();

    let reads_on_one_connection = join_all((0..3).map(|_| async {
        let mut connection = KeptConnection::open(&world.sandbox.url).await;
        repeat(&done, 20, async |_| assert_eq!(connection.get("/api/list_accounts", &token).await, 200)).await
    }));
    let reads_by_mcp = repeat(&done, 20, async |_| {
        let reply = payer.agent.mcp("list_accounts", &json!({})).await.unwrap();
        assert_eq!(reply.body["data"].as_array().map(Vec::len), Some(accounts), "{reply:?}");
    });
    let refreshes = repeat(&done, 50, async |_| {
        let reply = refresher.agent.refresh().await.unwrap();
        assert_eq!((reply.status, refresher.accounts().await.status), (200, 200), "{reply:?}");
    });
    // Each amount differs, since a mandate does not pay what looks like a repeat.
    let amount = |count: usize| format!("{}.{:02}", (count + 1) / 100, (count + 1) % 100);
    let payments = repeat(&done, 100, async |count| {
        let reply = payer.call("pay_payee", &keyed(&amount(count))).await;
        assert_eq!(reply.at("/status"), "performed", "{reply:?}");
    });
    let operator = async {
        let mut hashes = vec![hash_in_force(&world).await];
        let keys_before = world.command("keys export");
        world.command("keys rotate --after 3s");
        let seal = Keys::load_seal(&world.dir.path().join("keys"), world.now()).unwrap();
        for _ in 0..10 {
            sleep(Duration::from_millis(1500)).await;
            world.edit("catalog.toml", LIST_ACCOUNTS, &format!("{LIST_ACCOUNTS} now"));
            world.edit("procura.toml", "name = \"Sandbox Bank", "name = \"Sandbox Bank I");
            let hash = node.reload().await.unwrap();
            assert!(!hashes.contains(&hash));
            hashes.push(hash);
        }
        let takes_over = seal.rotations()[0].as_second();
        eventually("the seal key took over", async || world.now().as_second() > takes_over + 1).await;
        assert_ne!(world.command("keys export"), keys_before);
        done.cancel();
    };
    let (reads, reads_by_mcp, refreshes, payments, ()) =
        tokio::join!(reads_on_one_connection, reads_by_mcp, refreshes, payments, operator);

    let reads = reads.iter().sum::<usize>() + reads_by_mcp;
    println!("{reads} reads, {refreshes} refreshes and {payments} payments");
    assert!(reads.min(refreshes).min(payments) >= 10);
    assert_eq!(world.paid(), Vec::from_iter((0..payments).map(amount)));
    let calls = world.calls(&world.chain("cust-1001").await).await;
    assert!(calls.len() > reads + payments);
    let counted = metric(&world, r#"procura_call_duration_seconds_count{action="list_accounts"} "#).await;
    assert_eq!(counted, (1 + reads + refreshes).to_string());
    assert_eq!(node.lines_with(&["\"ERROR\""]), [""; 0]);
    let last = payer.call("pay_payee", &keyed("19.99")).await;
    assert!(world.evidence(&last).await.verify().is_ok());
    world.command("log verify");
}

async fn what_a_reload_takes_away_stops_working_on_open_connections(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    let node = Node::start(&mut world).await;
    let pair = world.connect("cust-1001").await;
    let token = pair.agent.access_token.clone().unwrap();
    let staff_token = world.api("viewer").token;
    let staff = world.staff_browser("administrator");
    let mut public = KeptConnection::open(&world.sandbox.url).await;
    let mut back_office = KeptConnection::open(&world.sandbox.back_office_url).await;
    let mut statuses = async |staff_token: &str| {
        [
            public.get("/api/list_payees", &token).await,
            public.get("/api/list_transactions?account=chk-1001", &token).await,
            back_office.get("/api/overview", staff_token).await,
        ]
    };
    let post = |method: &str, params: Value| {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        pair.agent.post("/mcp").header("accept", "application/json, text/event-stream").json(&message)
    };
    let opened = post("initialize", json!({ "protocolVersion": "2025-11-25" })).send().await.unwrap();
    let is_told_of_new_tools = async |tool: &str| {
        let call = post("tools/call", json!({ "name": tool }));
        let reply = call.header("mcp-session-id", &opened.headers()["mcp-session-id"]).send().await.unwrap();
        reply.text().await.unwrap().contains("notifications/tools/list_changed")
    };
    let form = world.staff_page(&staff, "/").await.form("Switch to read-only").unwrap();

    // A reload of the same files takes nothing away.
    node.reload().await.unwrap();
    assert_eq!(statuses(&staff_token).await, [200; 3]);
    assert!(!is_told_of_new_tools("get_access").await);
    let session = staff.http.get(&world.sandbox.back_office_url).send().await.unwrap();
    assert_eq!(session.status(), 200);

    world.edit("catalog.toml", LIST_ACCOUNTS, "Lists the shared accounts");
    node.reload().await.unwrap();
    assert!(is_told_of_new_tools("get_access").await);

    let new_staff_token = "a new token of well over thirty-two characters";
    world.amend_catalog("actions.list_payees = \"\"");
    world.edit("catalog.toml", "transactions:read", "history:read");
    world.edit("procura.toml", "administrator = [\"administrator\"]", "administrator = [\"board\"]");
    fs::write(world.dir.path().join("secrets/viewer-token"), new_staff_token).unwrap();
    node.reload().await.unwrap();
    assert_eq!(statuses(&staff_token).await, [404, 403, 401]);
    assert_eq!(statuses(new_staff_token).await, [404, 403, 200]);
    assert!(is_told_of_new_tools("list_payees").await);
    staff.submit(&form).await.unwrap();
    assert_eq!(metric(&world, "procura_read_only ").await, "0");
    assert!(world.staff_page(&staff, "/").await.text().contains("You have no role here"));
}

async fn a_bad_file_or_a_fixed_setting_changes_nothing(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    fs::write(world.dir.path().join("collector"), "first").unwrap();
    let telemetry = format!(
        "[telemetry]\nendpoint = \"{}/v1/traces\"\nsample = 0.0\nheaders = {{ x-token = {{ file = \"collector\" }} }}\n[rates]",
        world.sandbox.url
    );
    world.edit("procura.toml", "[rates]", &telemetry);
    let node = Node::start(&mut world).await;
    let pair = world.connect("cust-1001").await;
    let hash = hash_in_force(&world).await;
    assert_eq!(metric(&world, "procura_config_reload_failed ").await, "0");
    let path = |file: &str| world.dir.path().join(file);
    let catalog = fs::read(path("catalog.toml")).unwrap();
    // Each refused reload also has this good change, which must not take effect.
    world.amend_catalog("actions.list_payees = \"\"");

    let webhooks = "[webhooks]\nurl = \"http://localhost/\"\nsecret = { file = \"whsec\" }\n[rates]";
    let (store_file, store_from, store_to) = match store {
        Backend::Sqlite => ("procura.toml", "procura.db", "other.db"),
        Backend::Postgres => ("secrets/database-url", "/test_", "/other_"),
    };
    for (file, from, to, code, named) in [
        (
            "catalog.toml",
            "[actions.list_accounts]",
            "[actions.list_accounts",
            "reload_failed",
            "catalog.toml",
        ),
        ("procura.toml", "secrets/viewer-token", "secrets/absent", "reload_failed", "secrets/absent"),
        ("issuer/root.pem", "\nMII", "\nAAA", "reload_failed", "root.pem"),
        (
            "procura.toml",
            "\"127.0.0.1:",
            "\"127.0.0.2:",
            "reload_needs_restart",
            "`listen`, or `back_office.listen`",
        ),
        (
            "procura.toml",
            "public_url = \"http:",
            "public_url = \"https:",
            "reload_needs_restart",
            "`public_url`",
        ),
        ("procura.toml", "keys = \"keys\"", "keys = \"other\"", "reload_needs_restart", "`keys`"),
        ("procura.toml", "[rates]", webhooks, "reload_needs_restart", "[webhooks]"),
        ("collector", "first", "second", "reload_needs_restart", "x-token in `[telemetry]`"),
        (store_file, store_from, store_to, "reload_needs_restart", "`store"),
    ] {
        let good = fs::read(path(file)).unwrap();
        world.edit(file, from, to);
        let error = node.reload().await.unwrap_err();
        assert!(error.starts_with(&format!("{code}: ")) && error.contains(named), "{error}");
        assert_eq!(metric(&world, "procura_config_reload_failed ").await, "1");
        assert_eq!(hash_in_force(&world).await, hash);
        assert_eq!(pair.call("list_payees", &json!({})).await.status, 200);
        fs::write(path(file), good).unwrap();
    }

    fs::write(path("catalog.toml"), catalog).unwrap();
    assert_eq!(node.reload().await.unwrap(), hash);
    assert_eq!(metric(&world, "procura_config_reload_failed ").await, "0");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nodes_have_the_same_hash_only_while_they_have_the_same_files() {
    let mut world = World::without_gateway(Backend::Sqlite, None).await;
    let first = Node::start(&mut world).await;
    let config = world.sandbox.config_path();
    let elsewhere = TempDir::new().unwrap();
    let args = ["serve", "--config", config.to_str().unwrap(), "--listen", "127.0.0.1:0"];
    let second = Node::spawn(elsewhere.path(), &args, "log");
    second.wait_for("serving").await;
    let hash = hash_in_force(&world).await;

    assert_eq!(second.reload().await.unwrap(), hash);
    fs::write(world.dir.path().join("secrets/viewer-token"), "another".repeat(8)).unwrap();
    let with_new_secret = second.reload().await.unwrap();
    assert_ne!(with_new_secret, hash);

    world.edit("issuer/root.pem", "-----END CERTIFICATE-----", "-----END CERTIFICATE-----\n");
    let newer = second.reload().await.unwrap();
    assert!(newer != with_new_secret && newer != hash_in_force(&world).await);
    first.reload().await.unwrap();
    assert_eq!(newer, hash_in_force(&world).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_signal_during_the_start_is_kept_and_one_during_the_stop_cuts_off_no_payment() {
    let (mut world, relay) = relayed("").await;
    world.sandbox.release_port();
    // The node cannot finish starting until this pipe has given it the token.
    let token = world.api("viewer").token;
    let path = world.dir.path().join("secrets/viewer-token");
    fs::remove_file(&path).unwrap();
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let mut node = Node::spawn(world.dir.path(), &["serve"], "log");
    let mut pipe = File::options().write(true).open(&path).unwrap();
    node.signal("HUP");
    fs::remove_file(&path).unwrap();
    fs::write(&path, &token).unwrap();
    pipe.write_all(token.as_bytes()).unwrap();
    drop(pipe);
    node.wait_for(RELOADED).await;

    let pair = with_a_mandate(&world).await;
    let held = CancellationToken::new();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let has_payment = held.clone();
    relay.play(move |seen| {
        if seen.line.starts_with("POST /v1/payments") {
            has_payment.cancel();
            tokio::task::block_in_place(|| released.recv().unwrap());
        }
        None
    });
    // The agent hangs up, so no open request keeps the node from stopping.
    let payment = keyed("10.00");
    assert!(held.run_until_cancelled(pair.call("pay_payee", &payment)).await.is_none());
    node.reload().await.unwrap();
    node.signal("TERM");
    node.wait_for("stopping").await;
    node.signal("HUP");
    sleep(Duration::from_millis(1500)).await;
    assert!(node.process.0.try_wait().unwrap().is_none());
    release.send(()).unwrap();
    assert!(node.exits().await);
    assert_eq!(node.lines_with(&[RELOADED, REFUSED]).len(), 2);
    assert_eq!(world.paid(), ["10.00"]);
    assert!(world.read().await.unconfirmed_operations(1).await.unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn background_jobs_follow_a_reload_and_the_old_generation_is_freed() {
    let paths = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&paths);
    let receiver = Router::new().fallback(async move |uri: Uri| seen.lock().unwrap().push(uri.to_string()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, receiver).into_future());
    let mut world = World::without_gateway(Backend::Sqlite, None).await;
    fs::write(world.dir.path().join("whsec"), format!("whsec_{}", "A".repeat(32))).unwrap();
    let table =
        format!("[webhooks]\nurl = \"http://{address}/old\"\nsecret = {{ file = \"whsec\" }}\n[rates]");
    world.edit("procura.toml", "[rates]", &table);
    let (gateway, _) = world.sandbox.start_gateway().await.unwrap();
    // Nearly every service, and so every job, holds the rules.
    let old_rules = Arc::downgrade(&gateway.services.registry);
    drop(gateway);
    let mut idle = KeptConnection::open(&world.sandbox.url).await;
    assert_eq!(idle.get("/api/list_products", "unknown").await, 401);

    world.edit("procura.toml", "/old", "/new");
    world.sandbox.reload();
    eventually("the old generation was freed", async || old_rules.strong_count() == 0).await;
    world.connect("cust-1001").await;
    eventually("a webhook came", async || !paths.lock().unwrap().is_empty()).await;
    assert_eq!(paths.lock().unwrap()[0], "/new");
    assert_eq!(idle.get("/healthz", "unknown").await, 200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_sandbox_reloads_too() {
    let dir = TempDir::new().unwrap();
    let mut sandbox = Node::spawn(dir.path(), &["sandbox", "--port", "0", "--data", "data"], "log");
    sandbox.wait_for("Configuration:").await;
    sandbox.signal("HUP");
    sandbox.wait_for(RELOADED).await;
    sandbox.signal("TERM");
    assert!(sandbox.exits().await);
}
