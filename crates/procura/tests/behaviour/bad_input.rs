//! Malformed, oversized and unknown input gets a clear error in its protocol's form, and changes nothing.

use procura_sandbox::agent::GatewayReply;
use serde_json::{Value, json};

use crate::world::{Backend, World, payment, with};

on_both_stores!(
    bad_arguments_are_refused_before_the_bank_hears_of_them,
    unreadable_bodies_change_nothing,
    a_registration_needs_a_safe_redirect_and_is_rate_limited
);

async fn bad_arguments_are_refused_before_the_bank_hears_of_them(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let before = world.bank.requests().len();
    let amounts = [
        json!("-5.00"),
        json!("0"),
        json!("1.234"),
        json!("1e2"),
        json!("1,000"),
        json!("9".repeat(30)),
        json!(5),
        json!(null),
    ];
    for (name, value, code) in amounts.map(|amount| ("amount", amount, "invalid_amount")).into_iter().chain([
        ("currency", json!("EUR"), "invalid_amount"),
        ("payee", json!(null), "invalid_arguments"),
        ("payee", json!(["grocer-9"]), "invalid_arguments"),
        ("memo", json!("x".repeat(141)), "invalid_arguments"),
        ("memo", json!("a\u{0}b"), "invalid_arguments"),
        ("memo", json!("00.1\u{202E}"), "invalid_arguments"),
        ("idempotency_key", json!(""), "invalid_arguments"),
        ("approved", json!(true), "invalid_arguments"),
    ]) {
        let reply = pair.call("pay_payee", &with(payment("1.00"), name, value.clone())).await;
        assert_eq!((reply.status, reply.error()), (400, code), "{name} = {value}");
        assert!(reply.at("/error_description").contains(name), "{reply:?}");
    }
    let huge: Value = serde_json::from_str(r#"{ "account": "chk-1001", "limit": 1e999999999 }"#).unwrap();
    assert_eq!(pair.call("list_transactions", &huge).await.error(), "invalid_arguments");
    assert_eq!(pair.call("pay_payee", &json!([])).await.error(), "invalid_arguments");
    assert!(
        pair.call("pay_paye", &json!({})).await.at("/error_description").contains("Did you mean pay_payee?")
    );
    assert_eq!((world.bank.requests().len(), world.count("operations").await), (before, 0));
}

async fn unreadable_bodies_change_nothing(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let state =
        async || [world.count("operations").await, world.count("tokens").await, world.count("clients").await];
    let before = state().await;
    let twice = br#"{"amount":"1.00","amount":"900.00"}"#.to_vec();
    for body in [b"{".to_vec(), b"\xff\xfe\x00".to_vec(), twice, b"[".repeat(10_000), b" ".repeat(70_000)] {
        for (path, media_type) in [
            ("/api/pay_payee", "application/json"),
            ("/mcp", "application/json"),
            ("/oauth/register", "application/json"),
            ("/oauth/token", "application/x-www-form-urlencoded"),
            ("/oauth/revoke", "application/json"),
        ] {
            let request = pair
                .agent
                .post(path)
                .header("content-type", media_type)
                .header("accept", "application/json, text/event-stream");
            let reply = GatewayReply::of(request.body(body.clone())).await.unwrap();
            let has_form = if path == "/mcp" {
                reply.body["error"]["code"].is_i64()
            } else {
                !reply.at("/error_description").is_empty()
            };
            assert!([400, 413].contains(&reply.status) && has_form, "{path}: {reply:?}");
        }
        for path in ["/oauth/consent", "/account/disconnect", "/account/passkeys", "/approve/op_0"] {
            let request = pair
                .customer
                .http
                .post(world.url(path))
                .header("content-type", "application/x-www-form-urlencoded");
            let sent = request.body(body.clone()).send().await.unwrap();
            assert!(
                sent.status().is_client_error() && sent.text().await.unwrap().contains("Nothing has changed"),
                "{path}"
            );
        }
    }
    assert_eq!(state().await, before);
    // Each that may have been a call is on the grant's record all the same.
    let calls = world.calls(&world.chain("cust-1001").await).await;
    assert!(calls.len() == 10 && calls.iter().all(|(_, call)| call.refused.is_some()));
    assert_eq!(pair.accounts().await.status, 200);
}

async fn a_registration_needs_a_safe_redirect_and_is_rate_limited(store: Backend) {
    let world = World::start_with(store, |world| {
        world.edit("procura.toml", "registrations = 0", "registrations = 2")
    })
    .await;
    let agent = world.pair("cust-1001").await.agent;
    let register = async |uri: &str| {
        GatewayReply::of(agent.post("/oauth/register").json(&json!({ "redirect_uris": [uri] })))
            .await
            .unwrap()
    };
    for uri in [
        "http://agent.example/cb",
        "javascript:alert(1)",
        "https://agent.example/cb#x",
        "https://bank.example@agent.example/",
        "/cb",
    ] {
        assert_eq!(register(uri).await.error(), "invalid_redirect_uri", "{uri}");
    }
    assert_eq!(
        [
            register("https://agent.example/cb").await.status,
            register("https://agent.example/cb").await.status
        ],
        [201, 429]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_plans_numbers_are_never_blamed_on_the_bank() {
    let world = World::start(Backend::Sqlite).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("plans:write", |_| {}).await;
    let plan = async |amount: &str, instalments: &str| {
        let instalments: Value = serde_json::from_str(instalments).unwrap();
        pair.call("set_up_payment_plan", &with(payment(amount), "instalments", instalments)).await
    };
    let with_point = plan("30.00", "4.0").await;
    let too_large = plan("999999999999.99", "60").await;
    assert_eq!([with_point.error(), too_large.error()], ["customer_approval_required", "invalid_amount"]);
    // One number in two spellings is one plan.
    assert_eq!(plan("30.00", "4").await.body, with_point.body);
    assert_eq!(plan("30.00", "4.5").await.error(), "invalid_arguments");

    pair.approve(&with_point).await;
    assert_eq!(pair.operation(&with_point).await.body["result"]["instalments"], 4);
    assert_eq!(world.paid(), ["30.00"]);
}
