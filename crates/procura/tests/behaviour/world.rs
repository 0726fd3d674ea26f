//! A gateway and its bank, with a clock that a test can move.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use procura_formats::random;
use procura_gateway::Gateway;
use procura_harness::RawConnection;
use procura_rules::CustomerId;
use procura_rules::record::{CallRecord, Chain, Event, RecordBody, RecordEntry};
use procura_sandbox::agent::{GatewayReply, SandboxAgent};
use procura_sandbox::bank::Bank;
use procura_sandbox::browser::{Browser, BrowserPage, Form};
use procura_sandbox::{Sandbox, SandboxOptions};
use procura_service::clock::Clock;
use procura_service::config::Config;
use procura_store::{Connection, Database, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const ALL_SCOPES: &str =
    "accounts:read transactions:read payments:write appointments:read appointments:write";
pub(crate) const NEEDS_APPROVAL: &str = "customer_approval_required";

#[derive(Clone, Copy)]
pub(crate) enum Backend {
    Sqlite,
    Postgres,
}

pub(crate) struct World {
    pub(crate) sandbox: Sandbox,
    pub(crate) bank: Bank,
    pub(crate) clock: Clock,
    pub(crate) dir: TempDir,
    store: Store,
    ahead_secs: Arc<AtomicI64>,
}

/// An agent and its customer.
#[derive(Clone)]
pub(crate) struct Pair {
    pub(crate) agent: SandboxAgent,
    pub(crate) customer: Browser,
}

impl World {
    pub(crate) async fn start(backend: Backend) -> Self {
        Self::start_with(backend, |_| {}).await
    }

    pub(crate) async fn start_with(backend: Backend, edit: impl FnOnce(&Self)) -> Self {
        let mut world = Self::without_gateway(backend, None).await;
        edit(&world);
        world.start_node().await;
        world
    }

    pub(crate) async fn without_gateway(backend: Backend, trust_ca: Option<PathBuf>) -> Self {
        Self::build(backend, trust_ca, |_| {}).await
    }

    /// With no gateway yet, and with the keys or the store that `put` leaves in its directory.
    pub(crate) async fn from_files(backend: Backend, put: impl FnOnce(&Path)) -> Self {
        Self::build(backend, None, put).await
    }

    async fn build(backend: Backend, trust_ca: Option<PathBuf>, put: impl FnOnce(&Path)) -> Self {
        let dir = TempDir::with_prefix("procura test é ").unwrap();
        let ahead_secs = Arc::new(AtomicI64::new(0));
        put(dir.path());
        let system = Clock::system();
        let ahead = Arc::clone(&ahead_secs);
        let clock =
            Clock::new(move || system.now() + SignedDuration::from_secs(ahead.load(Ordering::SeqCst)));
        let database = match backend {
            Backend::Sqlite => None,
            Backend::Postgres => Some(new_database().await),
        };
        let trust_ca = trust_ca.map(|name| dir.path().join(name));
        let options = SandboxOptions {
            port: 0,
            data: dir.path().to_owned(),
            database,
            tls: false,
            trust_ca,
            clock: clock.clone(),
        };
        let sandbox = Sandbox::start_bank(options).await.unwrap();
        let store =
            Store::open(&Config::load(&sandbox.config_path()).unwrap().database().unwrap()).await.unwrap();
        Self { bank: sandbox.bank.clone(), sandbox, clock, dir, store, ahead_secs }
    }

    /// Starts a node from the files as they now stand, and returns its own address.
    pub(crate) async fn start_node(&mut self) -> String {
        let (_, port): (Gateway, u16) = self.sandbox.start_gateway().await.unwrap();
        format!("http://localhost:{port}")
    }

    pub(crate) fn edit(&self, file: &str, from: &str, to: &str) {
        let path = self.dir.path().join(file);
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(text.contains(from), "{file} has no {from:?}");
        std::fs::write(path, text.replace(from, to)).unwrap();
    }

    /// Merges these TOML tables into the catalog. An empty string removes its key, and a request that has a `route`
    /// replaces the whole of the old one.
    pub(crate) fn amend_catalog(&self, changes: &str) {
        fn merge(into: &mut toml::Table, changes: toml::Table) {
            for (key, change) in changes {
                match (into.get_mut(&key), change) {
                    (_, toml::Value::String(text)) if text.is_empty() => drop(into.remove(&key)),
                    (Some(toml::Value::Table(inner)), toml::Value::Table(change))
                        if !change.contains_key("route") =>
                    {
                        merge(inner, change)
                    }
                    (_, change) => drop(into.insert(key, change)),
                }
            }
        }
        let path = self.dir.path().join("catalog.toml");
        let mut catalog = std::fs::read_to_string(&path).unwrap().parse().unwrap();
        merge(&mut catalog, changes.parse().unwrap());
        std::fs::write(path, catalog.to_string()).unwrap();
    }

    pub(crate) fn advance(&self, period: &str) {
        self.ahead_secs.fetch_add(period.parse::<SignedDuration>().unwrap().as_secs(), Ordering::SeqCst);
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("{}{path}", self.sandbox.url)
    }

    pub(crate) fn browser(&self, customer: &str) -> Browser {
        Browser::new(&self.sandbox, customer).unwrap()
    }

    /// A new agent and a customer who have not met.
    pub(crate) async fn pair(&self, customer: &str) -> Pair {
        Pair {
            agent: SandboxAgent::register(&self.sandbox, "Budget Agent").await.unwrap(),
            customer: self.browser(customer),
        }
    }

    /// A new agent that the customer has allowed everything.
    pub(crate) async fn connect(&self, customer: &str) -> Pair {
        let mut pair = self.pair(customer).await;
        pair.sign_in(ALL_SCOPES, |_| {}).await;
        pair
    }

    pub(crate) fn paid(&self) -> Vec<String> {
        self.bank.ledger().into_iter().map(|entry| entry.amount).collect()
    }

    /// How many requests that begin like `"POST /v1/payments"` the bank has had.
    pub(crate) fn asked_bank(&self, start: &str) -> usize {
        self.bank
            .requests()
            .iter()
            .filter(|r| format!("{} {}", r.method, r.path_and_query).starts_with(start))
            .count()
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) async fn read(&self) -> Connection {
        self.store.read().await.unwrap()
    }

    /// The chain of the customer's latest grant.
    pub(crate) async fn chain(&self, customer: &str) -> Chain {
        let mut store = self.read().await;
        let customer = CustomerId::parse(customer).unwrap();
        let mut grants = store.open_grants(&customer).await.unwrap();
        grants.extend(store.ended_grants(&customer, 1).await.unwrap());
        Chain::Grant(grants.remove(0).id)
    }

    pub(crate) async fn entries(&self, chain: &Chain) -> Vec<RecordEntry> {
        self.read()
            .await
            .records(chain, 0, 10_000)
            .await
            .unwrap()
            .iter()
            .filter_map(|record| record.entry().unwrap())
            .collect()
    }

    pub(crate) async fn calls(&self, chain: &Chain) -> Vec<(RecordEntry, CallRecord)> {
        let call = |entry: RecordEntry| {
            if let Event::Call(call) = entry.event.clone() { Some((entry, call)) } else { None }
        };
        self.entries(chain).await.into_iter().filter_map(call).collect()
    }

    /// Deletes what has expired, as a node does from time to time.
    pub(crate) async fn sweep(&self) {
        let mut tx = self.store.begin_sweep().await.unwrap();
        tx.sweep(self.now()).await.unwrap();
        tx.commit().await.unwrap();
    }

    pub(crate) fn database(&self) -> Database {
        Config::load(&self.sandbox.config_path()).unwrap().database().unwrap()
    }

    /// Behind the gateway's back. Returns the first column of each row.
    pub(crate) async fn sql(&self, statements: &str) -> Vec<String> {
        RawConnection::open(&self.database()).await.unwrap().sql(statements).await.unwrap()
    }

    /// SQLite's very files, or every row in PostgreSQL, and then the text of every record, which is stored compressed.
    pub(crate) async fn everything_stored(&self) -> String {
        let mut dump = String::new();
        if let Database::Sqlite(path) = self.database() {
            let files =
                [path.clone(), path.with_extension("db-wal")].map(|path| std::fs::read(path).unwrap());
            dump = String::from_utf8_lossy(&files.concat()).into_owned();
        } else {
            for table in
                self.sql("SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = 'public'").await
            {
                dump.extend(
                    self.sql(&format!("SET bytea_output = 'escape'; SELECT CAST(t AS TEXT) FROM {table} t"))
                        .await,
                );
            }
        }
        let records = self.read().await.records_in_write_order(i64::MIN, u32::MAX).await.unwrap();
        dump.extend(records.into_iter().filter_map(|placed| Some(placed.record.body?.text)));
        dump
    }

    /// Bytes as a literal in this database's SQL.
    pub(crate) fn bytes_in_sql(&self, bytes: &[u8]) -> String {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        if let Database::Sqlite(_) = self.database() { format!("x'{hex}'") } else { format!("'\\x{hex}'") }
    }

    /// A record's body as a literal in SQL, in the form that the table `records` has.
    pub(crate) fn body_in_sql(&self, body: &RecordBody) -> String {
        let plain = format!("{}\n{}", body.salt, body.text);
        self.bytes_in_sql(&lz4_flex::block::compress_prepend_size(plain.as_bytes()))
    }

    /// The statement that replaces some text in the first record of a chain that has it.
    pub(crate) async fn sql_to_rewrite(&self, chain: &Chain, from: &str, to: &str) -> String {
        let records = self.read().await.records(chain, 0, 10_000).await.unwrap();
        let bodies = records.into_iter().filter_map(|record| Some((record.number, record.body?)));
        let (number, body) = bodies.into_iter().find(|(_, body)| body.text.contains(from)).unwrap();
        let body = self.body_in_sql(&RecordBody { text: body.text.replace(from, to), ..body });
        format!("UPDATE records SET body = {body} WHERE {} AND number = {number}", rows_of(chain))
    }

    pub(crate) async fn count(&self, table: &str) -> i64 {
        self.sql(&format!("SELECT COUNT(*) FROM {table}")).await[0].parse().unwrap()
    }
}

/// The condition in SQL that a row of `records` is in this chain.
pub(crate) fn rows_of(chain: &Chain) -> String {
    format!("chain = (SELECT first_place FROM chains WHERE id = '{chain}')")
}

pub(crate) async fn new_database() -> String {
    let mut url: url::Url = std::env::var("PROCURA_TEST_POSTGRES").unwrap().parse().unwrap();
    let name = format!("test_{:x}", u64::from_be_bytes(random::bytes()));
    let mut server = RawConnection::open(&Database::Postgres(url.to_string())).await.unwrap();
    server.sql(&format!("CREATE DATABASE {name}")).await.unwrap();
    url.set_path(&name);
    url.into()
}

pub(crate) fn payment(amount: &str) -> Value {
    json!({ "from_account": "chk-1001", "payee": "grocer-9", "amount": amount, "currency": "USD" })
}

pub(crate) fn with(mut arguments: Value, name: &str, value: impl Into<Value>) -> Value {
    arguments[name] = value.into();
    arguments
}

/// Waits for what happens in the background. The bound is there to end a failing test, not to time one.
pub(crate) async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    for _ in 0..1200 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("it never happened that {what}");
}

impl Pair {
    pub(crate) async fn sign_in(&mut self, scope: &str, choose: impl FnOnce(&mut Form)) -> GatewayReply {
        let sign_in = self.agent.begin_sign_in(scope).unwrap();
        let mut form = self.open(sign_in.url.as_str()).await.form("Allow").unwrap();
        choose(&mut form);
        let returned = self.customer.submit(&form).await.unwrap();
        let tokens = self.agent.finish_sign_in(&sign_in, &returned).await.unwrap();
        assert_eq!(tokens.status, 200, "{tokens:?}");
        tokens
    }

    pub(crate) async fn open(&self, url: &str) -> BrowserPage {
        self.customer.open(url).await.unwrap()
    }

    /// Presses a button on the account page.
    pub(crate) async fn press(&self, button: &str) -> BrowserPage {
        let account = self.account().await;
        let page = if account.form(button).is_ok() { account } else { self.agent_page("").await };
        self.customer.press(&page, button).await.unwrap()
    }

    pub(crate) async fn account(&self) -> BrowserPage {
        self.open(&format!("{}/account", self.agent.gateway)).await
    }

    /// The page of the first agent that the account page lists, with this query.
    pub(crate) async fn agent_page(&self, query: &str) -> BrowserPage {
        let account = self.account().await.html;
        let grant = account.split("/account/agents/").nth(1).and_then(|rest| rest.split('"').next()).unwrap();
        self.open(&format!("{}/account/agents/{grant}{query}", self.agent.gateway)).await
    }

    pub(crate) async fn call(&self, action: &str, arguments: &Value) -> GatewayReply {
        self.agent.rest(action, arguments).await.unwrap()
    }

    pub(crate) async fn accounts(&self) -> GatewayReply {
        self.call("list_accounts", &json!({})).await
    }

    /// Asks for something that the customer must sign. They first prove who they are, if it needs that.
    pub(crate) async fn propose(&self, action: &str, arguments: &Value) -> GatewayReply {
        let mut asked = self.call(action, arguments).await;
        if asked.error() == "proof_required" {
            self.customer.prove(asked.at("/proof/url"), &self.customer.customer).await.unwrap();
            asked = self.call(action, arguments).await;
        }
        assert_eq!((asked.status, asked.error()), (403, NEEDS_APPROVAL), "{asked:?}");
        asked
    }

    pub(crate) async fn approve(&self, asked: &GatewayReply) -> BrowserPage {
        self.customer.approve(asked.at("/approval/url")).await.unwrap()
    }

    /// The approval form, signed but not yet sent.
    pub(crate) async fn signature(&self, asked: &GatewayReply) -> Form {
        let page = self.customer.open_with_passkey(asked.at("/approval/url")).await.unwrap();
        self.customer.use_passkey(page.approval_alone().unwrap()).unwrap()
    }

    /// Asks for a payment and signs it. Returns the agent's first answer.
    pub(crate) async fn pay(&self, arguments: &Value) -> GatewayReply {
        let asked = self.propose("pay_payee", arguments).await;
        self.approve(&asked).await;
        asked
    }

    pub(crate) async fn operation(&self, asked: &GatewayReply) -> GatewayReply {
        let id = crate::evidence::id_of(asked);
        self.call("get_operation", &json!({ "operation_id": id, "include_receipt": true })).await
    }

    pub(crate) async fn status(&self, asked: &GatewayReply) -> String {
        self.operation(asked).await.at("/status").to_owned()
    }

    /// The same pair, with the agent's calls going to another node.
    pub(crate) fn via(&self, node: &str) -> Self {
        Self {
            agent: SandboxAgent { gateway: node.to_owned(), ..self.agent.clone() },
            customer: self.customer.clone(),
        }
    }
}
