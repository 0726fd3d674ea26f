//! Codes, access tokens and refresh tokens, through time.

use futures_util::future::join_all;
use procura_formats::jose::SigningKey;
use procura_formats::random;
use procura_sandbox::agent::GatewayReply;
use serde_json::json;

use crate::world::{ALL_SCOPES, Backend, Pair, World, eventually, with};

async fn code(pair: &Pair, extra: &[(&str, &str)]) -> (String, String) {
    let mut sign_in = pair.agent.begin_sign_in(ALL_SCOPES).unwrap();
    sign_in.url.query_pairs_mut().extend_pairs(extra);
    let returned = pair.customer.press(&pair.open(sign_in.url.as_str()).await, "Allow").await.unwrap();
    (returned.param("code").unwrap(), sign_in.verifier)
}

async fn redeem(
    pair: &mut Pair,
    (code, verifier): &(String, String),
    extra: &[(&str, &str)],
) -> GatewayReply {
    let params = [("grant_type", "authorization_code"), ("code", code), ("code_verifier", verifier)];
    pair.agent.ask_for_tokens(&[&params, extra].concat()).await.unwrap()
}

async fn refresh(pair: &mut Pair, extra: (&str, &str)) -> GatewayReply {
    let token = pair.agent.refresh_token.clone().unwrap();
    pair.agent
        .ask_for_tokens(&[("grant_type", "refresh_token"), ("refresh_token", &token), extra])
        .await
        .unwrap()
}

async fn revoke(pair: &Pair, token: &Option<String>) -> GatewayReply {
    let form = [("client_id", &pair.agent.client_id), ("token", token.as_ref().unwrap())];
    let request = pair.agent.http.post(format!("{}/oauth/revoke", pair.agent.gateway)).form(&form);
    GatewayReply::of(request).await.unwrap()
}

/// A token request with a DPoP proof by `key`.
async fn with_key(world: &World, pair: &Pair, key: &SigningKey, params: &[(&str, &str)]) -> GatewayReply {
    let url = world.url("/oauth/token");
    let now = world.now().as_second();
    let claims = json!({ "htm": "POST", "htu": url, "iat": now, "jti": random::text::<16>() });
    let proof = key.sign_with([("typ", json!("dpop+jwt")), ("jwk", json!(key.public()))], &claims).unwrap();
    let form = [params, &[("client_id", &pair.agent.client_id)]].concat();
    GatewayReply::of(pair.agent.http.post(url).header("dpop", proof).form(&form)).await.unwrap()
}

on_both_stores!(
    a_code_needs_its_verifier_client_and_redirect_and_lasts_a_minute,
    a_reused_code_ends_its_family_and_no_other,
    parallel_refreshes_agree_and_a_late_reuse_ends_the_family,
    an_access_token_lasts_an_hour_and_is_later_swept,
    a_thief_cannot_hide_a_reuse_by_binding_the_family_to_a_key,
    an_mcp_call_that_is_badly_framed_is_refused_and_recorded,
    one_kind_of_secret_is_no_other,
    a_refresh_can_narrow_a_token_but_not_widen_it,
    a_token_for_mcp_works_there_alone,
    revocation_is_immediate_on_every_node_and_only_the_holder_can_ask
);

async fn a_code_needs_its_verifier_client_and_redirect_and_lasts_a_minute(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    let mut other = world.pair("cust-1001").await;
    let good = code(&pair, &[]).await;
    let late = code(&pair, &[]).await;
    assert_eq!(redeem(&mut pair, &(good.0.clone(), "x".repeat(43)), &[]).await.error(), "invalid_grant");
    assert_eq!(redeem(&mut other, &good, &[]).await.error(), "invalid_grant");
    assert_eq!(
        redeem(&mut pair, &good, &[("redirect_uri", "http://127.0.0.1/other")]).await.error(),
        "invalid_grant"
    );
    assert_eq!(
        redeem(&mut pair, &good, &[("resource", "https://elsewhere.example")]).await.error(),
        "invalid_target"
    );
    assert_eq!(redeem(&mut pair, &good, &[]).await.status, 200);
    world.advance("61s");
    assert_eq!(redeem(&mut pair, &late, &[]).await.error(), "invalid_grant");
}

async fn a_reused_code_ends_its_family_and_no_other(store: Backend) {
    let world = World::start(store).await;
    let other_family = world.connect("cust-1001").await;
    let mut pair = other_family.clone();
    let code = code(&pair, &[]).await;
    redeem(&mut pair, &code, &[]).await;
    assert_eq!(pair.accounts().await.status, 200);

    assert_eq!(redeem(&mut pair, &code, &[]).await.error(), "invalid_grant");
    assert_eq!((pair.accounts().await.status, other_family.accounts().await.status), (401, 200));
    assert_eq!(pair.agent.refresh().await.unwrap().error(), "invalid_grant");
}

async fn parallel_refreshes_agree_and_a_late_reuse_ends_the_family(store: Backend) {
    let mut world = World::start(store).await;
    let mut first = world.connect("cust-1001").await;
    let nodes = [world.url(""), world.start_node().await];
    let mut burst: Vec<_> = (0..20).map(|number| first.via(&nodes[number % 2])).collect();
    join_all(burst.iter_mut().map(|pair| pair.agent.refresh())).await;
    assert!(burst.iter().all(|pair| pair.agent.refresh_token == burst[0].agent.refresh_token));
    assert_ne!(burst[0].agent.refresh_token, first.agent.refresh_token);

    let mut latest = burst.remove(0);
    let mut straggler = first.clone();
    latest.agent.refresh().await.unwrap();
    straggler.agent.refresh().await.unwrap();
    assert_eq!(straggler.agent.refresh_token, latest.agent.refresh_token);
    assert_eq!(latest.accounts().await.status, 200);

    world.advance("31s");
    assert_eq!(first.agent.refresh().await.unwrap().error(), "invalid_grant");
    assert_eq!(latest.accounts().await.status, 401);
    assert_eq!(latest.agent.refresh().await.unwrap().error(), "invalid_grant");
}

async fn an_access_token_lasts_an_hour_and_is_later_swept(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    world.advance("59m");
    assert_eq!(pair.accounts().await.status, 200);
    world.advance("1m");
    assert_eq!(pair.accounts().await.status, 401);

    world.advance("25h");
    eventually("only the refresh token was left", async || {
        world.count("tokens").await + world.count("visits").await == 1
    })
    .await;
    pair.agent.refresh().await.unwrap();
    assert_eq!(pair.accounts().await.status, 200);
}

async fn one_kind_of_secret_is_no_other(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    std::mem::swap(&mut pair.agent.access_token, &mut pair.agent.refresh_token);
    assert_eq!(pair.accounts().await.status, 401);
    assert_eq!(pair.agent.refresh().await.unwrap().error(), "invalid_grant");
}

async fn a_refresh_can_narrow_a_token_but_not_widen_it(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    assert_eq!(
        pair.sign_in("accounts:read transactions:read", |_| {}).await.at("/scope"),
        "accounts:read transactions:read"
    );
    assert_eq!(refresh(&mut pair, ("scope", "payments:write")).await.error(), "invalid_scope");
    assert_eq!(
        refresh(&mut pair, ("scope", ALL_SCOPES)).await.at("/scope"),
        "accounts:read transactions:read"
    );
    assert_eq!(refresh(&mut pair, ("scope", "transactions:read")).await.at("/scope"), "transactions:read");
    assert_eq!(pair.accounts().await.error(), "insufficient_scope");
}

async fn a_token_for_mcp_works_there_alone(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    let code = code(&pair, &[("resource", &world.url("/mcp"))]).await;
    redeem(&mut pair, &code, &[]).await;
    assert_eq!(pair.agent.mcp("list_accounts", &json!({})).await.unwrap().status, 200);
    assert_eq!(pair.accounts().await.error(), "invalid_token");
    assert_eq!(refresh(&mut pair, ("resource", &world.url(""))).await.error(), "invalid_target");
}

async fn revocation_is_immediate_on_every_node_and_only_the_holder_can_ask(store: Backend) {
    let mut world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    let node = world.start_node().await;
    let other = world.pair("cust-1001").await;
    assert_eq!(revoke(&other, &pair.agent.refresh_token).await.error(), "invalid_grant");
    assert_eq!(revoke(&other, &Some("never issued".to_owned())).await.status, 200);
    assert_eq!(pair.via(&node).accounts().await.status, 200);

    assert_eq!(revoke(&pair, &pair.agent.access_token).await.status, 200);
    assert_eq!(pair.via(&node).accounts().await.status, 401);
    pair.agent.refresh().await.unwrap();
    assert_eq!(pair.via(&node).accounts().await.status, 200);
    assert_eq!(revoke(&pair, &pair.agent.refresh_token).await.status, 200);
    assert_eq!(pair.via(&node).accounts().await.status, 401);
    assert_eq!(pair.agent.refresh().await.unwrap().error(), "invalid_grant");
}

async fn a_thief_cannot_hide_a_reuse_by_binding_the_family_to_a_key(store: Backend) {
    let world = World::start(store).await;
    let key = SigningKey::generate().unwrap();
    let renew = async |pair: &Pair, token: &str| {
        with_key(&world, pair, &key, &[("grant_type", "refresh_token"), ("refresh_token", token)]).await
    };
    for wait in ["0s", "1h"] {
        let mut pair = world.connect("cust-1001").await;
        let stolen = renew(&pair, pair.agent.refresh_token.as_ref().unwrap()).await;
        let stolen = renew(&pair, stolen.at("/refresh_token")).await;
        assert_eq!(stolen.at("/token_type"), "DPoP");
        world.advance(wait);
        assert_eq!(pair.agent.refresh().await.unwrap().error(), "invalid_grant");
        assert_eq!(renew(&pair, stolen.at("/refresh_token")).await.error(), "invalid_grant", "{wait}");
    }

    let mut pair = world.pair("cust-1001").await;
    let code = code(&pair, &[]).await;
    let params = [("grant_type", "authorization_code"), ("code", &code.0), ("code_verifier", &code.1)];
    let bound = with_key(&world, &pair, &key, &params).await;
    // A family that was bound from the first is not ended by a copy that lacks the key.
    pair.agent.refresh_token = Some(bound.at("/refresh_token").to_owned());
    assert_eq!(pair.agent.refresh().await.unwrap().error(), "invalid_grant");
    let bound = renew(&pair, bound.at("/refresh_token")).await;
    assert_eq!(bound.status, 200);
    assert_eq!(redeem(&mut pair, &code, &[]).await.error(), "invalid_grant");
    assert_eq!(renew(&pair, bound.at("/refresh_token")).await.error(), "invalid_grant");
}

async fn an_mcp_call_that_is_badly_framed_is_refused_and_recorded(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let without_id =
        json!({ "jsonrpc": "2.0", "method": "tools/call", "params": { "name": "list_accounts" } });
    let call = with(without_id.clone(), "id", 1);
    for (revision, message, code) in
        [("2025-11-25", &without_id, -32600), ("2026-07-28", &call, -32020), ("2024-11-05", &call, -32022)]
    {
        let request = pair.agent.post("/mcp").header("mcp-protocol-version", revision).json(message);
        let reply = GatewayReply::of(request).await.unwrap();
        assert_eq!((reply.status, reply.body["error"]["code"].as_i64()), (400, Some(code)));
    }
    let calls = world.calls(&world.chain("cust-1001").await).await;
    assert!(calls.len() == 3 && calls.iter().all(|(_, call)| call.refused.is_some()), "{calls:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_is_held_to_the_dpop_and_the_redirect_that_it_registered() {
    let world = World::start(Backend::Sqlite).await;
    let mut pair = world.pair("cust-1001").await;
    let key = SigningKey::generate().unwrap();
    let metadata =
        json!({ "redirect_uris": ["http://127.0.0.1/callback"], "dpop_bound_access_tokens": true });
    let registered = GatewayReply::of(pair.agent.post("/oauth/register").json(&metadata)).await.unwrap();
    pair.agent.client_id = registered.at("/client_id").to_owned();
    let issued = code(&pair, &[]).await;
    assert_eq!(redeem(&mut pair, &issued, &[]).await.error(), "invalid_dpop_proof");
    let params = [("grant_type", "authorization_code"), ("code", &issued.0), ("code_verifier", &issued.1)];
    assert_eq!(with_key(&world, &pair, &key, &params).await.at("/token_type"), "DPoP");

    let claims =
        json!({ "htm": "POST", "htu": world.url("/oauth/par"), "iat": world.now().as_second(), "jti": "1" });
    let proof = key
        .sign_with([("typ", json!("application/dpop+jwt")), ("jwk", json!(key.public()))], &claims)
        .unwrap();
    let challenge = procura_formats::Digest::ZERO.to_string();
    for (redirect, status) in [
        ("http://127.0.0.1:5/x/../callback", 400),
        ("http://2130706433:5/callback", 400),
        ("http://127.0.0.1:5/callback", 201),
        // The proof is spent.
        ("http://127.0.0.1:5/callback", 400),
    ] {
        let params = [
            ("response_type", "code"),
            ("redirect_uri", redirect),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let push = pair.agent.oauth_request("/oauth/par", &params).unwrap().header("dpop", &proof);
        assert_eq!(GatewayReply::of(push).await.unwrap().status, status, "{redirect}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn another_scheme_is_no_token_and_two_tokens_are_a_bad_one() {
    let world = World::start(Backend::Sqlite).await;
    let pair = world.pair("cust-1001").await;
    for (values, error) in [
        (&["Basic YTpi"][..], "sign_in_required"),
        (&["Bearer"], "invalid_token"),
        (&["Bearer a", "Bearer b"], "invalid_token"),
    ] {
        let call = pair.agent.http.get(world.url("/api/list_accounts"));
        let call = values.iter().fold(call, |call, value| call.header("authorization", *value));
        assert_eq!(GatewayReply::of(call).await.unwrap().error(), error, "{values:?}");
    }
}
