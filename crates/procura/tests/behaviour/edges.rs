//! Guards that the main stories pass by: each test reaches one that nothing else would miss.

use axum::{Json, Router};
use futures_util::future::join_all;
use procura_rules::CustomerId;
use procura_rules::record::Event;
use procura_sandbox::agent::{GatewayReply, SandboxAgent, client_metadata};
use procura_sandbox::bank::{AccountChange, CustomerChange, WriteFault};
use procura_sandbox::browser::{Browser, BrowserPage};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::banking_preset::column;
use crate::host::Host;
use crate::process::Served;
use crate::world::{ALL_SCOPES, Backend, Pair, World, eventually, payment};

on_both_stores!(
    a_relayed_approval_never_stands_in_for_a_signature,
    a_relayed_approval_is_for_one_revision_and_its_arguments,
    a_relayed_approval_revives_nothing_from_an_earlier_grant,
    a_token_in_a_relayed_approval_is_not_kept,
    a_payment_that_was_made_cannot_be_declined,
    a_signed_request_is_stopped_once_its_scope_is_taken_back,
    a_payment_is_sent_eight_times_at_most,
    a_passkey_belongs_to_one_customer,
    a_customer_has_ten_passkeys_at_most,
    adding_a_passkey_leads_to_no_other_page,
    a_device_code_that_was_allowed_still_expires,
    a_login_must_come_back_soon_and_from_its_issuer,
    a_provider_that_names_another_issuer_is_not_used,
    an_operation_is_hidden_once_its_account_is_taken_back,
    one_agent_keeps_two_customers_operations_apart,
    a_closed_account_drops_out_of_lists,
    a_repeated_call_shows_terms_that_have_moved,
    of_several_first_passkeys_only_one_is_kept,
    a_lost_phone_stops_a_payment_that_is_being_checked,
    a_lower_limit_stops_a_payment_that_is_being_checked,
    an_upload_that_is_left_to_recovery_fails_without_its_file,
    an_approval_is_asked_for_again_if_the_bank_now_wants_a_signature,
    a_payment_that_was_held_back_is_not_sent_again_when_the_hold_ends,
    wrong_passwords_are_counted_across_nodes,
);

const CANCEL: &str = "cancel_appointment";

pub(crate) fn hosted(host: &Host, world: &World) -> SandboxAgent {
    let client_id = format!("{}/agent.json", host.origin);
    host.put("/agent.json", client_metadata(&client_id, "Home Helper", &host.key));
    SandboxAgent::personal(&world.sandbox, &client_id, host.key.clone()).unwrap()
}

async fn personal_agent(store: Backend) -> (Host, World, Pair) {
    let host = Host::start().await;
    let world = host.world(store, |_| {}).await;
    let mut pair = Pair { agent: hosted(&host, &world), customer: world.browser("cust-1001") };
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    (host, world, pair)
}

fn appointment() -> Value {
    json!({ "appointment": "appt-1001" })
}

/// Books an appointment, and returns the arguments that cancel it.
async fn book(pair: &Pair) -> Value {
    let booking = json!({ "starts_at": "2030-03-01T15:00:00Z", "topic": "loans" });
    json!({ "appointment": pair.call("book_appointment", &booking).await.at("/result/id") })
}

fn offer(asked: &GatewayReply) -> (&str, &str) {
    (asked.at("/operation/operation_id"), asked.at("/operation/revision"))
}

async fn keys(world: &World, customer: &str) -> usize {
    world.read().await.passkeys(&CustomerId::parse(customer).unwrap()).await.unwrap().len()
}

async fn add_passkey(world: &World, browser: &Browser) -> BrowserPage {
    browser.press(&browser.open(&world.url("/account")).await.unwrap(), "Add a passkey").await.unwrap()
}

async fn a_relayed_approval_never_stands_in_for_a_signature(store: Backend) {
    let (_host, world, pair) = personal_agent(store).await;
    let asked = pair.propose("pay_payee", &payment("10.00")).await;
    let named = (asked.at("/approval/operation_id"), asked.at("/approval/revision"));
    let relayed = pair.agent.relay("pay_payee", &payment("10.00"), named).await.unwrap();
    assert_eq!(relayed.error(), "approval_declined");
    assert_eq!((pair.status(&asked).await.as_str(), world.paid().len()), ("proposed", 0));
    let entries = world.entries(&world.chain("cust-1001").await).await;
    assert!(!entries.iter().any(|entry| matches!(entry.event, Event::RelayedApproval(_))));
}

async fn a_relayed_approval_is_for_one_revision_and_its_arguments(store: Backend) {
    let (_host, world, pair) = personal_agent(store).await;
    let other = book(&pair).await;
    let asked = pair.call(CANCEL, &appointment()).await;

    let stale = pair.agent.relay(CANCEL, &appointment(), (offer(&asked).0, "another")).await.unwrap();
    assert_eq!((stale.error(), offer(&stale)), ("approval_required", offer(&asked)));
    let swapped = pair.agent.relay(CANCEL, &other, offer(&asked)).await.unwrap();
    assert_eq!(swapped.error(), "approval_required");
    assert_ne!(offer(&swapped).0, offer(&asked).0);
    assert_eq!(world.asked_bank("POST /v1/appointments/"), 0);
}

async fn a_relayed_approval_revives_nothing_from_an_earlier_grant(store: Backend) {
    let (_host, world, mut pair) = personal_agent(store).await;
    let asked = pair.call(CANCEL, &appointment()).await;
    world.advance("31m");
    pair.press("Disconnect").await;
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    let late = pair.agent.relay(CANCEL, &appointment(), offer(&asked)).await.unwrap();
    assert_eq!(late.error(), "operation_expired", "{late:?}");
}

async fn a_token_in_a_relayed_approval_is_not_kept(store: Backend) {
    let (_host, world, pair) = personal_agent(store).await;
    let asked = pair.call(CANCEL, &appointment()).await;
    let token = pair.agent.access_token.clone().unwrap();
    let (id, revision) = offer(&asked);
    let approval =
        format!(r#"operation_id="{id}", revision="{revision}", approver="user", reference="{token}""#);
    let request = pair.agent.post("/api/cancel_appointment").header("poppy-approval", approval);
    assert_eq!(GatewayReply::of(request.json(&appointment())).await.unwrap().at("/status"), "performed");
    assert!(!world.everything_stored().await.contains(&token));
}

async fn a_payment_that_was_made_cannot_be_declined(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.propose("pay_payee", &payment("10.00")).await;
    let other_tab = pair.open(asked.at("/approval/url")).await;
    pair.approve(&asked).await;
    pair.customer.press(&other_tab, "Decline").await.unwrap();
    assert_eq!(pair.status(&asked).await, "performed");
}

async fn a_signed_request_is_stopped_once_its_scope_is_taken_back(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    let asked = pair.propose(CANCEL, &appointment()).await;
    pair.sign_in(ALL_SCOPES, |form| _ = form.untick("appointments:write")).await;
    let page = pair.approve(&asked).await;
    assert_eq!(world.asked_bank("POST /v1/appointments"), 0, "{}", page.text());
}

async fn a_payment_is_sent_eight_times_at_most(store: Backend) {
    let world = World::start_with(store, |world| {
        world.edit("catalog.toml", "remembers_key = \"24h\"", "remembers_key = \"2000h\"")
    })
    .await;
    let pair = world.connect("cust-1001").await;
    world.bank.queue_fault(WriteFault::FailBefore, 100).unwrap();
    pair.pay(&payment("10.00")).await;
    let count = |method: &str| world.asked_bank(&format!("{method} /v1/payments"));
    // Recovery asks about the payment on each of its turns, and then sends it if it may.
    eventually("recovery had twelve turns", async || {
        world.advance("3h");
        count("GET") >= 12
    })
    .await;
    assert_eq!((count("POST"), world.paid().len()), (8, 0));
}

async fn a_passkey_belongs_to_one_customer(store: Backend) {
    let world = World::start(store).await;
    let first = world.browser("cust-1001");
    add_passkey(&world, &first).await;
    let second = Browser { passkey: first.passkey.clone(), ..world.browser("cust-1002") };
    assert_eq!(add_passkey(&world, &second).await.status, 403);
    assert_eq!((keys(&world, "cust-1001").await, keys(&world, "cust-1002").await), (1, 0));
}

async fn a_customer_has_ten_passkeys_at_most(store: Backend) {
    let world = World::start(store).await;
    let phone = world.browser("cust-1001");
    add_passkey(&world, &phone).await;
    for number in 2..=11 {
        let device = Browser { passkey: world.browser("cust-1001").passkey, ..phone.clone() };
        let confirmed = phone.press(&add_passkey(&world, &device).await, "Confirm").await.unwrap();
        assert_eq!(confirmed.status, if number <= 10 { 200 } else { 403 });
    }
    assert_eq!(keys(&world, "cust-1001").await, 10);
}

async fn adding_a_passkey_leads_to_no_other_page(store: Backend) {
    let world = World::start(store).await;
    let pair = world.pair("cust-1001").await;
    let mut form = pair.customer.use_passkey(pair.account().await.form("Add a passkey").unwrap()).unwrap();
    let page = pair.customer.submit(form.set("next", "/device")).await.unwrap();
    assert_eq!(page.url.as_str(), world.url("/account"));
}

async fn a_device_code_that_was_allowed_still_expires(store: Backend) {
    let (_host, world, pair) = personal_agent(store).await;
    let started = pair.agent.oauth("/oauth/device", &[("scope", "accounts:read")]).await.unwrap();
    let entry = pair.open(started.at("/verification_uri_complete")).await;
    let consent = pair.customer.press(&entry, "Continue").await.unwrap();
    assert_eq!(pair.customer.press(&consent, "Allow").await.unwrap().status, 200);
    world.advance("10m");
    let grant_type = ("grant_type", "urn:ietf:params:oauth:grant-type:device_code");
    let poll = [grant_type, ("device_code", started.at("/device_code"))];
    assert_eq!(pair.agent.oauth("/oauth/token", &poll).await.unwrap().error(), "expired_token");
}

/// A gateway whose login is a host that calls itself by its origin followed by `suffix`.
async fn with_provider(store: Backend, suffix: &str) -> (Host, World) {
    let host = Host::start().await;
    let at = |path: &str| format!("{}{path}", host.origin);
    let discovery = json!({ "issuer": at(suffix), "authorization_endpoint": at("/auth"), "token_endpoint": at("/token"), "jwks_uri": at("/jwks.json") });
    host.put("/.well-known/openid-configuration", discovery);
    let world = World::start_with(store, |world| {
        let issuer = format!("issuer = \"{}\"\nca = {:?}", host.origin, host.certificate());
        world.edit("procura.toml", &format!("issuer = \"{}\"", world.sandbox.bank_url), &issuer);
    })
    .await;
    (host, world)
}

async fn a_login_must_come_back_soon_and_from_its_issuer(store: Backend) {
    let (host, world) = with_provider(store, "").await;
    for (wait, suffix, status) in [("0s", "/other", 502), ("15m", "", 400), ("14m", "", 303)] {
        let http = world.browser("cust-1001").http;
        let sent = http.get(world.url("/account")).send().await.unwrap();
        let url: Url = sent.headers()["location"].to_str().unwrap().parse().unwrap();
        let param = |name: &str| url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
        world.advance(wait);
        let claims = json!({ "iss": host.origin, "aud": "procura", "sub": "cust-1001", "exp": world.now().as_second() + 300, "nonce": param("nonce") });
        host.put("/token", json!({ "id_token": host.key.sign("JWT", &claims).unwrap() }));
        let query =
            [("code", "any"), ("state", &param("state")), ("iss", &format!("{}{suffix}", host.origin))];
        let back = http.get(world.url("/login/callback")).query(&query).send().await.unwrap();
        assert_eq!(back.status(), status, "{wait} {suffix}");
    }
}

async fn a_provider_that_names_another_issuer_is_not_used(store: Backend) {
    let (_host, world) = with_provider(store, "/other").await;
    let sent = world.browser("cust-1001").http.get(world.url("/account")).send().await.unwrap();
    assert_eq!(sent.status(), 502);
}

async fn an_operation_is_hidden_once_its_account_is_taken_back(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    let asked = pair.propose("pay_payee", &payment("10.00")).await;
    pair.sign_in(ALL_SCOPES, |form| _ = form.untick("chk-1001")).await;
    assert_eq!(pair.operation(&asked).await.error(), "not_found");
}

async fn one_agent_keeps_two_customers_operations_apart(store: Backend) {
    let (_host, world, first) = personal_agent(store).await;
    let asked = first.call(CANCEL, &appointment()).await;
    assert_eq!(
        first.agent.relay(CANCEL, &appointment(), offer(&asked)).await.unwrap().at("/status"),
        "performed"
    );

    let mut second = Pair { customer: world.browser("cust-1002"), ..first };
    let session = second.agent.personal.as_mut().unwrap().session.as_mut().unwrap();
    session.sid = "another".to_owned();
    second.sign_in(ALL_SCOPES, |_| {}).await;
    let id = json!({ "operation_id": offer(&asked).0 });
    assert_eq!(second.call("get_operation", &id).await.error(), "not_found");
    let relayed = second.agent.relay(CANCEL, &book(&second).await, offer(&asked)).await.unwrap();
    assert_eq!(relayed.error(), "approval_required");
    assert_ne!(offer(&relayed).0, offer(&asked).0);
}

async fn a_closed_account_drops_out_of_lists(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    world
        .bank
        .change_account("sav-1001", AccountChange { owner_id: None, status: Some("closed".into()) })
        .unwrap();
    world.advance("2m");
    assert_eq!(column(&pair.accounts().await.body["data"], "id"), json!(["chk-1001"]));
}

async fn a_repeated_call_shows_terms_that_have_moved(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.propose("send_wire", &payment("100.00")).await;
    world.bank.set_wire_fee(4000).unwrap();
    let repeated = pair.propose("send_wire", &payment("100.00")).await;
    assert_eq!(
        (repeated.at("/approval/operation_id"), repeated.at("/approval/terms/fee")),
        (asked.at("/approval/operation_id"), "40.00")
    );
}

async fn of_several_first_passkeys_only_one_is_kept(store: Backend) {
    let world = World::start(store).await;
    let pair = world.pair("cust-1001").await;
    let form = pair.account().await.form("Add a passkey").unwrap();
    let forms: Vec<_> =
        (0..8).map(|_| world.browser("cust-1001").use_passkey(form.clone()).unwrap()).collect();
    join_all(forms.iter().map(|form| pair.customer.submit(form))).await;
    assert_eq!(keys(&world, "cust-1001").await, 1);
}

/// A fraud system that allows everything, but only once it is opened. It holds an operation between its
/// approval and its attempt.
struct BlockingFraudCheck {
    url: String,
    reached: CancellationToken,
    open: CancellationToken,
}

impl BlockingFraudCheck {
    async fn start() -> Self {
        let reached = CancellationToken::new();
        let open = CancellationToken::new();
        let arrival = reached.clone();
        let opening = open.clone();
        let router = Router::new().fallback(async move || {
            arrival.cancel();
            opening.cancelled().await;
            Json(json!({ "decision": "allow" }))
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, reached, open }
    }

    fn install(&self, world: &World) {
        let service = format!(
            "[services.fraud]\nurl = \"{}\"\ntoken = {{ file = \"secrets/api-key\" }}\n\n[limits]",
            self.url
        );
        world.edit("procura.toml", "[limits]", &service);
        world.edit("catalog.toml", "[customer.screen]", "[customer.screen]\nrequest.service = \"fraud\"");
    }

    /// Runs `meanwhile` while the gate holds `work`.
    async fn interrupt(&self, work: impl Future, meanwhile: impl Future) {
        tokio::join!(work, async {
            eventually("the fraud system was asked", async || self.reached.is_cancelled()).await;
            meanwhile.await;
            self.open.cancel();
        });
    }
}

async fn a_lost_phone_stops_a_payment_that_is_being_checked(store: Backend) {
    let gate = BlockingFraudCheck::start().await;
    let world = World::start_with(store, |world| gate.install(world)).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.propose("pay_payee", &payment("10.00")).await;
    gate.interrupt(pair.approve(&asked), pair.press("I lost my phone")).await;
    assert_eq!((pair.status(&asked).await.as_str(), world.paid().len()), ("cancelled", 0));
}

async fn a_lower_limit_stops_a_payment_that_is_being_checked(store: Backend) {
    let gate = BlockingFraudCheck::start().await;
    let world = World::start_with(store, |world| gate.install(world)).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.propose("pay_payee", &payment("10.00")).await;
    let mut again = pair.clone();
    gate.interrupt(
        pair.approve(&asked),
        again.sign_in(ALL_SCOPES, |form| _ = form.set("payment_limit", "5")),
    )
    .await;
    assert_eq!((pair.operation(&asked).await.at("/reason/error"), world.paid().len()), ("over_limit", 0));
}

async fn an_upload_that_is_left_to_recovery_fails_without_its_file(store: Backend) {
    let world =
        World::start_with(store, |world| world.edit("catalog.toml", "/v1/screenings", "/v1/missing")).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("documents:write", |_| {}).await;
    let file = json!({ "media_type": "application/pdf", "data": "JVBERi0xLjcK" });
    let sent = pair.call("upload_document", &json!({ "request": "docreq-1001", "file": file })).await;
    assert_eq!(sent.status, 202, "{sent:?}");
    world.advance("10s");
    let id = json!({ "operation_id": sent.at("/operation_id") });
    eventually("the upload was given up", async || {
        pair.call("get_operation", &id).await.at("/reason/error") == "operation_cancelled"
    })
    .await;
}

async fn an_approval_is_asked_for_again_if_the_bank_now_wants_a_signature(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    world.edit("catalog.toml", "approval = \"relayed\"", "approval = \"none\" # for now");
    world.edit("catalog.toml", "/v1/screenings", "/v1/missing");
    let before = Served::start(&mut world).await;
    let pair = world.connect("cust-1001").await;
    let sent = pair.call(CANCEL, &appointment()).await;
    assert_eq!(sent.status, 202, "{sent:?}");
    drop(before);

    world.edit("catalog.toml", "approval = \"none\" # for now", "approval = \"customer\"");
    world.edit("catalog.toml", "/v1/missing", "/v1/screenings");
    world.advance("1m");
    let pair = pair.via(&world.start_node().await);
    let id = json!({ "operation_id": sent.at("/operation_id") });
    let status = async || pair.call("get_operation", &id).await.at("/status").to_owned();
    eventually("recovery took it up", async || status().await != "approved").await;
    assert_eq!((status().await.as_str(), world.asked_bank("POST /v1/appointments")), ("proposed", 0));
}

async fn a_payment_that_was_held_back_is_not_sent_again_when_the_hold_ends(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    world.bank.queue_fault(WriteFault::FailBefore, 100).unwrap();
    let asked = pair.pay(&payment("10.00")).await;
    // Each turn of recovery starts by asking about the payment, so two more mean that a whole turn has passed.
    let let_a_turn_pass = async |flagged: bool| {
        world
            .bank
            .change_customer("cust-1001", CustomerChange { status: None, flagged: Some(flagged) })
            .unwrap();
        let before = world.asked_bank("GET /v1/payments");
        eventually("recovery had two turns", async || {
            world.advance("5s");
            world.asked_bank("GET /v1/payments") >= before + 2
        })
        .await;
        world.asked_bank("POST /v1/payments")
    };
    assert_eq!(let_a_turn_pass(true).await, let_a_turn_pass(false).await);
    assert_eq!(pair.status(&asked).await, "unknown");
}

async fn wrong_passwords_are_counted_across_nodes(store: Backend) {
    let host = Host::start().await;
    let mut world =
        host.world(store, |world| world.edit("procura.toml", "mediated = false", "mediated = true")).await;
    let mut agents = Vec::new();
    for _ in 0..4 {
        agents.push(SandboxAgent { gateway: world.start_node().await, ..hosted(&host, &world) });
    }
    let params = [
        ("grant_type", "https://personalagentprotocol.org/grant/mediated-sign-in"),
        ("scope", "accounts:read"),
        ("username", "cust-1001"),
        ("password", "wrong"),
    ];
    let guesses =
        join_all(agents.iter().cycle().take(24).map(|agent| agent.oauth("/oauth/token", &params))).await;
    assert_eq!(guesses.iter().filter(|reply| reply.as_ref().unwrap().error() == "invalid_grant").count(), 5);
}
