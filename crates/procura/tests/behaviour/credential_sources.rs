//! Credentials for the bank's API other than the login's access token: a claim, an exchange, and further headers.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use procura_formats::jose::{Jws, KeySet};
use serde_json::{Value, json};

use crate::bank_api::Relay;
use crate::customer_tokens::{Bank, SIGN_IN_REQUIRED, assert_reads, read};
use crate::token_issuer::{CUSTOMER, PLANTED};
use crate::world::{Backend, World, payment};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_credential_in_a_claim_goes_under_any_scheme_and_into_no_record() {
    let settings =
        "customer_token = { claim = 'core.login' }\ntoken_scheme = 'Basic'\nheaders.Api-Version = '2'";
    let mut bank = Bank::with(Backend::Sqlite, settings).await;
    bank.world.start_node().await;
    let without = bank.issuer.browser(&bank.world).open(&bank.world.url("/account")).await.unwrap();
    assert_eq!(without.status, 502);

    bank.relay.play(|request| {
        let is_theirs = request.header("authorization") == format!("Basic {PLANTED}password");
        (!is_theirs || request.header("api-version") != "2").then(|| StatusCode::UNAUTHORIZED.into_response())
    });
    bank.issuer.state().claims = json!({ "core": { "login": format!("{PLANTED}password") } });
    let pair = bank.issuer.connect(&bank.world).await;
    pair.pay(&payment("3.00")).await;
    assert_eq!(bank.world.paid(), ["3.00"]);
    assert!(!bank.world.everything_stored().await.contains(PLANTED));

    bank.relay.answer("GET", 401, &[], "");
    assert_eq!(read(&pair).await.error(), SIGN_IN_REQUIRED);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_statement_is_exchanged_for_a_token_of_its_own_customer_and_grant() {
    for (grant, parameter) in [("token-exchange", "subject_token"), ("jwt-bearer", "assertion")] {
        let settings = format!(
            "customer_token = 'exchange'\nheaders.X-Api-Key = {{ file = 'secret' }}\noauth = {{ grant = '{grant}', \
             token_url = 'ISSUER/token', client_id = 'procura', client_secret = {{ file = 'secret' }} }}"
        );
        let (bank, first) = Bank::connected(Backend::Sqlite, &settings).await;
        let Bank { world, issuer, relay } = &bank;
        let second = issuer.connect(world).await;
        join_all([&first, &second].into_iter().cycle().take(8).map(assert_reads)).await;
        assert_eq!(relay.seen("GET")[0].header("x-api-key"), "s3cret+/");

        let keys = first.agent.http.get(world.url("/.well-known/jwks.json")).send().await.unwrap();
        let keys: KeySet = keys.json().await.unwrap();
        let asked = issuer.asked_for(grant);
        assert!(
            asked.iter().all(|form| !form.contains_key("x-api-key")),
            "the key is not for another origin"
        );
        let statements: Vec<Value> =
            asked.iter().map(|form| Jws::parse(&form[parameter]).unwrap().verify(&keys).unwrap()).collect();
        let [for_page, one, other] = statements.as_slice() else { panic!("{statements:?}") };
        assert!(
            for_page["act"].is_null()
                && one["act"]["sub"] != other["act"]["sub"]
                && one["jti"] != other["jti"]
        );
        assert_eq!(
            (&one["sub"], &one["aud"]),
            (&json!(CUSTOMER), &json!(format!("{}/token", issuer.origin)))
        );
        assert_eq!(bank.kept().await, 0);

        issuer.withdraw();
        world.advance("6s");
        assert_eq!(read(&first).await.error(), SIGN_IN_REQUIRED);
        first.open(&world.url("/login/again")).await;
        world.advance("6s");
        assert_reads(&first).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn further_headers_go_beside_oauth_and_to_a_token_endpoint_of_the_same_origin() {
    let mut world = World::without_gateway(Backend::Sqlite, None).await;
    let settings = "headers.X-Api-Key = { file = 'secret' }\n\
                    oauth = { token_url = 'RELAY/token', client_id = 'a', client_secret = { file = 'secret' } }";
    let relay = Relay::start(&world, settings).await;
    relay.answer("POST /token", 200, &[], r#"{ "access_token": "ours" }"#);
    world.start_node().await;
    world.connect(CUSTOMER).await;
    assert!(relay.seen("").iter().all(|request| request.header("x-api-key") == "s3cret+/"));
    assert_eq!(relay.seen("GET")[0].header("authorization"), "Bearer ours");
}
