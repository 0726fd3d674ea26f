//! A bank whose API takes only each customer's own credential.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use procura_sandbox::agent::GatewayReply;
use procura_sandbox::bank::WriteFault;
use procura_store::{Store, StoreOptions};
use serde_json::json;

use crate::bank_api::Relay;
use crate::evidence::id_of;
use crate::process::Served;
use crate::token_issuer::{CUSTOMER, PLANTED, TokenIssuer};
use crate::untidy_bank::{answer, latest};
use crate::world::{ALL_SCOPES, Backend, Pair, World, eventually, payment};

pub(crate) const SIGN_IN_REQUIRED: &str = "customer_sign_in_required";
const BY_LOGIN: &str = "customer_token = 'login'";

pub(crate) struct Bank {
    pub(crate) world: World,
    pub(crate) issuer: TokenIssuer,
    pub(crate) relay: Relay,
}

impl Bank {
    /// With no node yet. `ISSUER` in the service's `settings` stands for the login's origin.
    pub(crate) async fn with(store: Backend, settings: &str) -> Self {
        let world = World::without_gateway(store, None).await;
        let issuer = TokenIssuer::start(&world, TokenIssuer::USUAL).await;
        let relay = Relay::start(&world, &settings.replace("ISSUER", &issuer.origin)).await;
        issuer.guard(&relay);
        // Public actions and notices have no customer's token to go with, so they get a service with a key.
        let url = &world.sandbox.bank_url;
        let keyed =
            format!("[services.keyed]\nurl = '{url}'\ntoken = {{ file = 'secrets/api-key' }}\n[limits]");
        world.edit("procura.toml", "[limits]", &keyed);
        let path = world.dir.path().join("catalog.toml");
        let mut catalog: toml::Table = std::fs::read_to_string(&path).unwrap().parse().unwrap();
        let use_key = |request: &mut toml::Value| {
            request.as_table_mut().unwrap().insert("service".to_owned(), "keyed".into());
        };
        for (_, action) in catalog["actions"].as_table_mut().unwrap() {
            if action.get("applicant").is_some() {
                use_key(&mut action["quote"]["request"]);
                use_key(&mut action["outcome"]["find"]["request"]);
            }
            if action.get("scope").is_none() {
                use_key(&mut action["request"]);
            }
        }
        catalog["customer"].as_table_mut().unwrap().remove("credentials");
        std::fs::write(path, catalog.to_string()).unwrap();
        Self { world, issuer, relay }
    }

    pub(crate) async fn connected(store: Backend, settings: &str) -> (Self, Pair) {
        let mut bank = Self::with(store, settings).await;
        bank.world.start_node().await;
        let pair = bank.issuer.connect(&bank.world).await;
        (bank, pair)
    }

    fn refreshes(&self) -> usize {
        self.issuer.asked_for("refresh_token").len()
    }

    pub(crate) async fn kept(&self) -> i64 {
        self.world.count("customer_tokens").await
    }
}

pub(crate) async fn read(pair: &Pair) -> GatewayReply {
    pair.call("list_transactions", &json!({ "account": "chk-1001" })).await
}

async fn stored_status(world: &World, asked: &GatewayReply) -> &'static str {
    world.read().await.operation(&id_of(asked)).await.unwrap().unwrap().stored_state().status().as_str()
}

pub(crate) async fn assert_reads(pair: &Pair) {
    let reply = read(pair).await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

on_both_stores!(
    a_burst_on_two_nodes_refreshes_once,
    a_refresh_outlives_its_caller_and_brings_nothing_back_after_a_disconnect,
    after_a_withdrawal_the_agent_is_told_and_its_link_works,
    an_unknown_outcome_stays_unknown_without_a_token_and_settles_after_a_login,
    a_signed_payment_that_lacks_a_token_says_so_and_goes_after_a_login,
    tokens_go_with_the_last_grant_or_with_the_session,
    planted_bank_tokens_are_found_nowhere,
);

async fn a_burst_on_two_nodes_refreshes_once(store: Backend) {
    let (mut bank, pair) = Bank::connected(store, BY_LOGIN).await;
    let nodes = [pair.clone(), pair.via(&bank.world.start_node().await)];
    bank.issuer.state().refresh_takes = Duration::from_millis(400);
    let burst = async || join_all(nodes.iter().cycle().take(12).map(assert_reads)).await;
    burst().await;
    assert_eq!(bank.refreshes(), 0);

    bank.world.advance("9m");
    burst().await;
    assert_eq!(bank.refreshes(), 1, "before the token lapses");

    bank.world.advance("6s");
    bank.issuer.state().access_tokens.clear();
    burst().await;
    assert_eq!(bank.refreshes(), 2, "after a 401");
}

async fn a_refresh_outlives_its_caller_and_brings_nothing_back_after_a_disconnect(store: Backend) {
    let (bank, pair) = Bank::connected(store, "customer_token = 'login'\ntimeout = '2s'").await;
    let is_idle = async || bank.world.count("customer_tokens WHERE lease IS NOT NULL").await == 0;
    bank.issuer.state().refresh_takes = Duration::from_secs(3);
    bank.world.advance("11m");
    assert_eq!(read(&pair).await.error(), "bank_unavailable");
    eventually("the refresh was stored", is_idle).await;
    assert_reads(&pair).await;
    assert_eq!(bank.refreshes(), 1);

    bank.world.advance("11m");
    assert_eq!(read(&pair).await.error(), "bank_unavailable");
    pair.press("Disconnect").await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!((bank.refreshes(), bank.kept().await), (2, 0));
}

async fn after_a_withdrawal_the_agent_is_told_and_its_link_works(store: Backend) {
    let (bank, pair) = Bank::connected(store, BY_LOGIN).await;
    let asked = pair.propose("pay_payee", &payment("4.00")).await;
    bank.issuer.withdraw();
    let told = read(&pair).await;
    assert_eq!((told.status, told.error()), (403, SIGN_IN_REQUIRED), "{told:?}");
    let link = bank.world.url("/login/again");
    assert!(told.at("/error_description").contains(&link), "{told:?}");
    assert_eq!(read(&pair).await.error(), SIGN_IN_REQUIRED);
    assert_eq!((bank.refreshes(), bank.kept().await), (1, 0));

    // The browser still has its session, and must go to the login all the same.
    assert_eq!(pair.open(&link).await.url.path(), "/account");
    assert_reads(&pair).await;
    for elsewhere in ["@elsewhere.example", ".elsewhere.example/", "https://elsewhere.example", "/%0A"] {
        let page = pair.open(&format!("{link}?next={elsewhere}")).await;
        assert_eq!(page.url.as_str(), bank.world.url("/account?signed_in_again=1"), "{elsewhere}");
    }

    // The approval page goes there by itself.
    bank.issuer.withdraw();
    assert_eq!(read(&pair).await.error(), SIGN_IN_REQUIRED);
    pair.approve(&asked).await;
    assert_eq!(bank.world.paid(), ["4.00"]);
}

async fn an_unknown_outcome_stays_unknown_without_a_token_and_settles_after_a_login(store: Backend) {
    let (bank, pair) = Bank::connected(store, "customer_token = 'login'\ntimeout = '2s'").await;
    let issuer = bank.issuer.clone();
    bank.relay.play(move |request| {
        let refusal = issuer.refusal(request);
        if request.line.starts_with("POST /v1/payments") {
            issuer.withdraw();
        }
        refusal
    });
    bank.world.bank.queue_fault(WriteFault::DropReply, 1).unwrap();
    let asked = pair.pay(&payment("5.00")).await;
    // The approval page has signed the customer in again on its way.
    bank.issuer.guard(&bank.relay);
    bank.issuer.withdraw();
    bank.world.advance("3h");
    let put_off = format!("operations WHERE due_at > {}", bank.world.now().as_millisecond() + 3_600_000);
    eventually("the gateway tried to find out", async || {
        bank.kept().await == 0 && bank.world.count(&put_off).await == 1
    })
    .await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(stored_status(&bank.world, &asked).await, "unknown");

    // Nobody asks, and recovery would next look in three hours.
    let page = pair.open(&bank.world.url("/login/again")).await;
    assert!(page.html.contains("You have signed in again"));
    eventually("it was settled", async || stored_status(&bank.world, &asked).await == "performed").await;
    assert_eq!(bank.world.paid(), ["5.00"]);
}

async fn a_signed_payment_that_lacks_a_token_says_so_and_goes_after_a_login(store: Backend) {
    let (bank, pair) = Bank::connected(store, BY_LOGIN).await;
    let asked = pair.propose("pay_payee", &payment("6.00")).await;
    let signature = pair.signature(&asked).await;
    bank.relay.play(|_| {
        Some(
            (StatusCode::FORBIDDEN, [("www-authenticate", "Bearer error=\"insufficient_scope\"")])
                .into_response(),
        )
    });
    pair.customer.submit(&signature).await.unwrap();
    let told = latest(&pair, &asked).await;
    assert_eq!([told.at("/status"), told.at("/reason/error")], ["approved", SIGN_IN_REQUIRED]);
    assert!(told.at("/reason/error_description").contains("/login/again"), "{told:?}");
    assert!(pair.open(asked.at("/approval/url")).await.html.contains("/login/again?next=/approve/"));

    bank.issuer.guard(&bank.relay);
    pair.open(&bank.world.url("/login/again")).await;
    eventually("it was paid", async || stored_status(&bank.world, &asked).await == "performed").await;
    assert_eq!(bank.world.paid(), ["6.00"]);
}

async fn tokens_go_with_the_last_grant_or_with_the_session(store: Backend) {
    let mut bank = Bank::with(store, BY_LOGIN).await;
    bank.world.start_node().await;
    let Bank { world, issuer, .. } = &bank;
    let sweep = async || {
        let mut tx = world.store().begin_sweep().await.unwrap();
        tx.sweep(world.now()).await.unwrap();
        tx.commit().await.unwrap();
        bank.kept().await
    };
    issuer.browser(world).open(&world.url("/account")).await.unwrap();
    assert_eq!(sweep().await, 1);
    world.advance("41m");
    assert_eq!(sweep().await, 0, "the session has ended, and no agent was connected");

    let mut first = issuer.connect(world).await;
    world.advance("41m");
    assert_eq!(sweep().await, 1);
    first.agent.refresh().await.unwrap();
    assert_reads(&first).await;

    // A consent that replaces an expired grant keeps them.
    world.advance("9000h");
    first.sign_in(ALL_SCOPES, |_| {}).await;
    assert_reads(&first).await;

    let second = issuer.connect(world).await;
    second.press("Disconnect").await;
    assert_eq!(bank.kept().await, 1);
    second.press("Disconnect").await;
    assert_eq!(bank.kept().await, 0);

    // The consent page needs a token, and goes for one although the browser has a session.
    let logins = issuer.state().authorizations.len();
    first.sign_in(ALL_SCOPES, |_| {}).await;
    assert_eq!(issuer.state().authorizations.len(), logins + 1);
    assert_reads(&first).await;

    let options = StoreOptions { webhook_builder: None, is_for_repair: true };
    let for_repair = Store::open_with(&world.database(), options).await.unwrap();
    let mut tx = for_repair.begin_shared(None).await.unwrap();
    tx.begin_restore().await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(bank.kept().await, 0, "a restore");
}

async fn planted_bank_tokens_are_found_nowhere(store: Backend) {
    let mut bank = Bank::with(store, "customer_token = 'login'\nheaders.X-Api-Key = { file = 'key' }").await;
    std::fs::write(bank.world.dir.path().join("key"), format!("{PLANTED}key")).unwrap();
    let served = Served::start(&mut bank.world).await;
    let Bank { world, issuer, .. } = &bank;
    let pair = issuer.connect(world).await;
    let mut replies = vec![pair.pay(&payment("2.00")).await];
    issuer.state().access_tokens.clear();
    replies.push(read(&pair).await);

    let mut backup = Vec::new();
    world.database().back_up(&mut backup).await.unwrap();
    let backup = String::from_utf8(backup).unwrap();
    let sealed = world.sql("SELECT sealed FROM customer_tokens").await.remove(0);
    assert!(!backup.contains(&sealed) && !backup.contains("customer_tokens"));
    let stored = world.everything_stored().await;

    // The issuer quotes the refresh token in both of its errors.
    for is_down in [true, false] {
        pair.open(&world.url("/login/again")).await;
        issuer.withdraw();
        issuer.state().is_down = is_down;
        replies.push(read(&pair).await);
        issuer.state().is_down = false;
    }
    let errors: Vec<_> = replies.iter().map(GatewayReply::error).skip(1).collect();
    assert_eq!(errors, ["", "bank_unavailable", SIGN_IN_REQUIRED]);
    let page = pair.account().await.html;
    let log = || std::fs::read_to_string(world.dir.path().join("log")).unwrap();
    eventually("the log was written", async || log().contains("has withdrawn")).await;
    drop(served);

    assert!(log().contains("token endpoint answered 503"));
    let places = [
        ("the log", log()),
        ("the database", stored + &world.everything_stored().await),
        ("the backup", backup),
        ("a reply", format!("{replies:?}")),
        ("a page", page),
    ];
    for (place, text) in places {
        assert!(!text.contains(PLANTED), "a token is in {place}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn while_the_login_is_down_the_old_token_is_used_and_nobody_is_signed_out() {
    let (bank, mut pair) = Bank::connected(Backend::Sqlite, BY_LOGIN).await;
    bank.issuer.state().is_down = true;
    bank.world.advance("9m");
    for _ in 0..3 {
        assert_reads(&pair).await;
    }
    assert_eq!(bank.refreshes(), 1);
    bank.world.advance("2m");
    pair.agent.refresh().await.unwrap();
    assert_eq!(read(&pair).await.error(), "bank_unavailable");

    bank.issuer.state().is_down = false;
    bank.world.advance("6s");
    assert_reads(&pair).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_login_without_a_refresh_token_keeps_the_earlier_one_or_ends_with_its_access_token() {
    let (bank, mut pair) = Bank::connected(Backend::Sqlite, BY_LOGIN).await;
    bank.issuer.state().gives_no_refresh_token = true;
    pair.open(&bank.world.url("/login/again")).await;
    bank.world.advance("9m");
    assert_reads(&pair).await;
    assert_eq!(bank.refreshes(), 1);

    pair.press("Disconnect").await;
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    bank.world.advance("9m");
    assert_reads(&pair).await;
    bank.world.advance("2m");
    pair.agent.refresh().await.unwrap();
    assert_eq!(read(&pair).await.error(), SIGN_IN_REQUIRED);
    assert_eq!((bank.refreshes(), bank.kept().await), (1, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_401_repeats_a_read_once_and_a_write_never_and_no_page_loops() {
    let (bank, pair) = Bank::connected(Backend::Sqlite, BY_LOGIN).await;
    bank.relay.answer("GET /v1/transactions", 401, &[], "");
    assert_eq!(read(&pair).await.error(), SIGN_IN_REQUIRED);
    assert_eq!(read(&pair).await.error(), SIGN_IN_REQUIRED);
    assert_eq!(
        (bank.relay.seen("GET /v1/transactions").len(), bank.refreshes(), bank.kept().await),
        (3, 1, 1)
    );

    bank.world.advance("6s");
    bank.relay.answer("POST /v1/payments", 401, &[], "");
    let asked = pair.pay(&payment("1.00")).await;
    assert_eq!(pair.status(&asked).await, "failed");
    assert_eq!((bank.relay.seen("POST /v1/payments").len(), bank.refreshes()), (1, 2));

    // No login leaves any tokens behind.
    bank.world
        .sql(
            "DELETE FROM customer_tokens; \
             CREATE TRIGGER lose AFTER INSERT ON customer_tokens BEGIN DELETE FROM customer_tokens; END",
        )
        .await;
    bank.world.advance("11s");
    let page = pair.open(pair.agent.begin_sign_in(ALL_SCOPES).unwrap().url.as_str()).await;
    assert_eq!(page.status, 403, "{}", page.text());
    assert!(
        page.text().contains("Sign in again") && page.html.contains("/login/again?next=%2Foauth%2Fauthorize")
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_customers_tokens_do_not_open_in_anothers_row() {
    let (bank, pair) = Bank::connected(Backend::Sqlite, BY_LOGIN).await;
    bank.issuer.state().claims = json!({ "sub": "cust-1002" });
    bank.issuer.connect(&bank.world).await;
    assert_reads(&pair).await;
    let used = bank.relay.seen("GET /v1/transactions").remove(0);
    assert_eq!(used.header("authorization"), format!("Bearer {PLANTED}access-1"));

    let theirs = "SELECT sealed FROM customer_tokens WHERE customer = 'cust-1002'";
    bank.world.sql(&format!("UPDATE customer_tokens SET sealed = ({theirs})")).await;
    bank.world.advance("11s");
    assert_eq!(read(&pair).await.error(), SIGN_IN_REQUIRED);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_login_during_a_refresh_does_not_bring_the_spent_token_back() {
    let (bank, pair) = Bank::connected(Backend::Sqlite, BY_LOGIN).await;
    let is_refreshing = async || bank.world.count("customer_tokens WHERE lease IS NOT NULL").await == 1;
    bank.issuer.state().refresh_takes = Duration::from_secs(3);
    bank.world.advance("9m");
    let log_in = async {
        eventually("the refresh began", async || bank.refreshes() == 1).await;
        bank.issuer.state().gives_no_refresh_token = true;
        pair.open(&bank.world.url("/login/again")).await;
        bank.issuer.state().gives_no_refresh_token = false;
    };
    tokio::join!(assert_reads(&pair), log_in);
    eventually("the refresh was stored", async || !is_refreshing().await).await;

    bank.issuer.state().refresh_takes = Duration::ZERO;
    bank.world.advance("11s");
    bank.issuer.state().access_tokens.clear();
    assert_reads(&pair).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_command_stores_the_refresh_that_it_began_and_prints_no_token() {
    let (bank, _pair) = Bank::connected(Backend::Sqlite, "customer_token = 'login'\ntimeout = '2s'").await;
    let try_it = || {
        tokio::task::block_in_place(|| bank.world.cli(&["try", "list_accounts", "--customer", CUSTOMER]).1)
    };
    bank.relay.play(|seen| {
        Some(answer(400, json!({ "message": format!("not valid here: {}", seen.header("authorization")) })))
    });
    let said = try_it();
    assert!(said.contains("not valid here: Bearer (hidden)") && !said.contains(PLANTED), "{said}");

    // The command gives up on its read after a second.
    bank.issuer.guard(&bank.relay);
    bank.issuer.state().access_tokens.clear();
    bank.issuer.state().refresh_takes = Duration::from_secs(3);
    try_it();
    assert_eq!((bank.refreshes(), bank.world.count("customer_tokens WHERE lease IS NOT NULL").await), (1, 0));
}
