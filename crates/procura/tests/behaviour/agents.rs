//! Who an agent is: its hosted documents, its assertions, and its tier.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures_util::{StreamExt, stream};
use procura_formats::jose::{KeySet, SigningKey};
use procura_gateway::http::{Tls, serve};
use procura_sandbox::agent::{GatewayReply, REDIRECT_URI};
use procura_sandbox::browser::BrowserPage;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::host::{ASSERTION_TYPE, Host, assertion_claims};
use crate::process::{procura, run};
use crate::world::{ALL_SCOPES, Backend, NEEDS_APPROVAL, Pair, World, payment, with};

const SANDBOX_TIERS: &str = "anonymous = \"everything\"\ndomain = \"everything\"\nverified = \"everything\"";

/// Puts the `[agents]` table that `procura init` writes in place of the sandbox's.
pub(crate) fn use_init_defaults(world: &World, more: &str) {
    assert!(run(procura(world.dir.path(), &["init", "new"])).0);
    let written = std::fs::read_to_string(world.dir.path().join("new/procura.toml")).unwrap();
    world.edit(
        "procura.toml",
        SANDBOX_TIERS,
        &format!("{}\n{more}", written.split_once("[agents]\n").unwrap().1),
    );
}

pub(crate) async fn consent_page(pair: &Pair) -> BrowserPage {
    pair.open(pair.agent.begin_sign_in(ALL_SCOPES).unwrap().url.as_str()).await
}

/// Signs in with an assertion, ticking payments whether or not the page offers them.
pub(crate) async fn sign_in_signed(world: &World, host: &Host, pair: &mut Pair) -> GatewayReply {
    let sign_in = pair.agent.begin_sign_in(ALL_SCOPES).unwrap();
    let mut form = pair.open(sign_in.url.as_str()).await.form("Allow").unwrap();
    form.fields.push(("scope".into(), "payments:write".into()));
    let code = pair.customer.submit(&form).await.unwrap().param("code").unwrap();
    let assertion = host.key.sign("JWT", &assertion_claims(world, &pair.agent)).unwrap();
    let params =
        [("grant_type", "authorization_code"), ("code", &code), ("code_verifier", &sign_in.verifier)];
    pair.agent
        .ask_for_tokens(&[&params[..], &[ASSERTION_TYPE, ("client_assertion", &assertion)]].concat())
        .await
        .unwrap()
}

async fn refresh_signed(pair: &mut Pair, key: &SigningKey, claims: &Value) -> GatewayReply {
    let token = pair.agent.refresh_token.clone().unwrap();
    let assertion = key.sign("JWT", claims).unwrap();
    let params = [
        ("grant_type", "refresh_token"),
        ("refresh_token", &token),
        ASSERTION_TYPE,
        ("client_assertion", &assertion),
    ];
    pair.agent.ask_for_tokens(&params).await.unwrap()
}

on_both_stores!(
    under_the_defaults_of_init_an_unverified_agent_cannot_be_granted_payments,
    only_a_proven_domain_gets_its_operators_standing,
    a_lower_tier_binds_grants_that_are_already_out,
    an_assertion_is_for_this_issuer_this_client_and_one_use,
    a_client_that_may_be_public_is_held_only_to_assertions_for_the_issuer,
    a_public_metadata_url_serves_the_device_flow_only_if_it_asks,
    a_document_that_breaks_off_is_an_outage_and_no_bad_client,
    a_hosted_document_is_cached_bounded_and_not_followed_elsewhere,
    by_default_no_document_is_fetched_from_a_private_address
);

async fn under_the_defaults_of_init_an_unverified_agent_cannot_be_granted_payments(store: Backend) {
    let host = Host::start().await;
    let world = host.world(store, |world| use_init_defaults(world, "")).await;
    let mut registered = world.pair("cust-1001").await;
    let mut hosted = host.pair(&world, "/agent.json", "private_key_jwt");
    assert!(
        consent_page(&registered).await.text().contains("Not on offer We cannot tell who runs this agent")
    );
    assert!(consent_page(&hosted).await.text().contains("Not on offer We have not verified the company"));

    let tokens = [
        registered
            .sign_in(ALL_SCOPES, |form| form.fields.push(("scope".into(), "payments:write".into())))
            .await,
        sign_in_signed(&world, &host, &mut hosted).await,
    ];
    for (pair, tokens) in [registered, hosted].iter().zip(tokens) {
        assert_eq!(tokens.at("/scope"), "accounts:read appointments:read transactions:read");
        assert_eq!(pair.call("pay_payee", &payment("1.00")).await.error(), "agent_not_allowed");
    }
}

async fn only_a_proven_domain_gets_its_operators_standing(store: Backend) {
    let host = Host::start().await;
    let world = host.world(store, |world| use_init_defaults(world, "")).await;
    let until = procura_rules::text::day_of(world.now()).tomorrow().unwrap().to_string();
    let verify = [
        "agents",
        "verify",
        "LOCALHOST",
        "--name",
        "Example Agents, Inc.",
        "--contact",
        "ops@agent.example",
        "--until",
        &until,
    ];
    assert!(world.cli(&verify).0);
    let mut signing = host.pair(&world, "/signing.json", "private_key_jwt");
    assert!(
        consent_page(&signing)
            .await
            .text()
            .contains("localhost Calls itself Hosted Agent Run by Example Agents, Inc.")
    );
    sign_in_signed(&world, &host, &mut signing).await;
    assert_eq!(signing.call("pay_payee", &payment("1.00")).await.error(), NEEDS_APPROVAL);

    // A public client is proven by a redirect on its domain, and not by one that any program can take.
    let public = host.pair(&world, "/public.json", "none");
    let text = consent_page(&public).await.text();
    assert!(
        text.contains("An unidentified agent")
            && text.contains("Not on offer")
            && !text.contains("Example Agents"),
        "{text}"
    );
    let encoded = |url: &str| url::form_urlencoded::byte_serialize(url.as_bytes()).collect::<String>();
    let url = public.agent.begin_sign_in(ALL_SCOPES).unwrap().url.to_string();
    let on_domain = public
        .open(&url.replace(&encoded(REDIRECT_URI), &encoded(&format!("{}/callback", host.origin))))
        .await;
    assert!(on_domain.text().contains("Run by Example Agents, Inc."));

    // And the borrowed id gets a grant of its own, so it cannot rewrite the proven agent's.
    public.customer.press(&on_domain, "Allow").await.unwrap();
    assert!(!consent_page(&public).await.text().contains("already connected"));
}

async fn a_lower_tier_binds_grants_that_are_already_out(store: Backend) {
    let mut world = World::start(store).await;
    let registered = world.connect("cust-1001").await;
    world.edit("procura.toml", SANDBOX_TIERS, "");
    let node = world.start_node().await;
    assert_eq!(registered.via(&node).call("pay_payee", &payment("1.00")).await.error(), "agent_not_allowed");
    assert_eq!(registered.via(&node).accounts().await.status, 200);
}

async fn an_assertion_is_for_this_issuer_this_client_and_one_use(store: Backend) {
    let host = Host::start().await;
    let world = host.world(store, |_| {}).await;
    let mut pair = host.pair(&world, "/agent.json", "private_key_jwt");
    assert_eq!(sign_in_signed(&world, &host, &mut pair).await.status, 200);
    let agent = pair.agent.clone();
    let now = world.now().as_second();
    for (claim, value) in [
        ("aud", json!(world.url("/oauth/token"))),
        ("aud", json!([world.url(""), "https://elsewhere.example"])),
        ("iss", json!("https://elsewhere.example/agent.json")),
        ("exp", json!(now - 120)),
        ("exp", json!(now + 3600)),
        ("nbf", json!(now + 120)),
        ("jti", json!(null)),
    ] {
        let claims = with(assertion_claims(&world, &agent), claim, value);
        assert_eq!(refresh_signed(&mut pair, &host.key, &claims).await.error(), "invalid_client", "{claims}");
    }
    let claims = assertion_claims(&world, &agent);
    let new_key = SigningKey::generate().unwrap();
    assert_eq!(refresh_signed(&mut pair, &new_key, &claims).await.error(), "invalid_client");
    assert_eq!(pair.agent.refresh().await.unwrap().error(), "invalid_client");
    assert_eq!(refresh_signed(&mut pair, &host.key, &claims).await.status, 200);
    assert_eq!(refresh_signed(&mut pair, &host.key, &claims).await.error(), "invalid_client");

    host.put("/jwks.json", json!(KeySet::of(&[&new_key])));
    world.advance("6s");
    assert_eq!(refresh_signed(&mut pair, &new_key, &assertion_claims(&world, &agent)).await.status, 200);

    // Metadata that turns public does not free the tokens that are already out.
    host.put("/agent.json", host.metadata("/agent.json", "none"));
    world.advance("6m");
    assert_eq!(pair.agent.refresh().await.unwrap().error(), "invalid_grant");
}

async fn a_hosted_document_is_cached_bounded_and_not_followed_elsewhere(store: Backend) {
    let host = Host::start().await;
    let world = host.world(store, |_| {}).await;
    let mut pair = host.pair(&world, "/agent.json", "none");
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    assert_eq!(host.hits("/agent.json"), 1);

    let target = host.put("/target.json", host.metadata("/moved.json", "none"));
    let large = with(host.metadata("/large.json", "none"), "padding", "x".repeat(40_000));
    for (client_id, cause) in [
        (host.put("/moved.json", format!("-> {target}")), "redirects are not followed"),
        (host.put("/large.json", large), "larger than 32 KiB"),
        (host.put("/copy.json", host.metadata("/agent.json", "none")), "not the URL that it is served at"),
        (host.put("/text.json", "hello"), "not the JSON document"),
        (format!("{}/x/../agent.json", host.origin), "normal form"),
        (format!("{}/agent.json", host.origin.replace("https", "http")), "not an HTTPS URL"),
    ] {
        pair.agent.client_id = client_id;
        let page = consent_page(&pair).await;
        assert!(page.status == 400 && page.text().contains(cause), "{}", page.text());
    }
    assert_eq!(host.hits("/target.json"), 0);
}

async fn by_default_no_document_is_fetched_from_a_private_address(store: Backend) {
    let world =
        World::start_with(store, |world| world.edit("procura.toml", "fetch_from_loopback = true\n", ""))
            .await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut pair = world.pair("cust-1001").await;
    for host in ["localhost", "127.0.0.1", "[::ffff:7f00:1]"] {
        pair.agent.client_id = format!("https://{host}:{port}/agent.json");
        let page = consent_page(&pair).await;
        assert!(page.text().contains("is at a private address"), "{host}: {}", page.text());
    }
    assert!(listener.into_std().unwrap().accept().is_err(), "the gateway connected");
}

async fn a_client_that_may_be_public_is_held_only_to_assertions_for_the_issuer(store: Backend) {
    let host = Host::start().await;
    let world = host.world(store, |_| {}).await;
    let mut pair = host.pair(&world, "/agent.json", "private_key_jwt");
    let signing = host.metadata("/agent.json", "private_key_jwt");
    let either = json!(["none", "private_key_jwt"]);
    host.put("/agent.json", with(signing, "token_endpoint_auth_methods_supported", either));
    let agent = pair.agent.clone();
    let claims = |audience: String| with(assertion_claims(&world, &agent), "aud", audience);

    pair.sign_in(ALL_SCOPES, |_| {}).await;
    let elsewhere = claims("https://elsewhere.example/oauth/token".to_owned());
    assert_eq!(refresh_signed(&mut pair, &host.key, &elsewhere).await.error(), "invalid_client");
    assert_eq!(refresh_signed(&mut pair, &host.key, &claims(world.url("/oauth/token"))).await.status, 200);

    assert_eq!(sign_in_signed(&world, &host, &mut pair).await.status, 200);
    assert_eq!(pair.agent.refresh().await.unwrap().error(), "invalid_grant");
    let relayed = claims(world.url("/oauth/token"));
    assert_eq!(refresh_signed(&mut pair, &host.key, &relayed).await.error(), "invalid_grant");
    assert_eq!(refresh_signed(&mut pair, &host.key, &claims(world.url(""))).await.status, 200);
}

async fn a_public_metadata_url_serves_the_device_flow_only_if_it_asks(store: Backend) {
    let host = Host::start().await;
    let world = host.world(store, |_| {}).await;
    for (path, grant_types, expected) in [
        ("/silent.json", json!(null), (400, "unauthorized_client")),
        ("/code.json", json!(["authorization_code", "refresh_token"]), (400, "unauthorized_client")),
        ("/device.json", json!(["urn:ietf:params:oauth:grant-type:device_code"]), (200, "")),
    ] {
        let pair = host.pair(&world, path, "none");
        host.put(path, with(host.metadata(path, "none"), "grant_types", grant_types));
        let started = pair.agent.oauth("/oauth/device", &[("scope", "accounts:read")]).await.unwrap();
        assert_eq!((started.status, started.error()), expected, "{path}");
    }
}

async fn a_document_that_breaks_off_is_an_outage_and_no_bad_client(store: Backend) {
    let host = Host::start().await;
    let world = host.world(store, |_| {}).await;
    let router = Router::new().fallback(async || {
        let failure = async {
            tokio::time::sleep(Duration::from_millis(200)).await;
            Err(std::io::Error::other("the host fell over"))
        };
        Body::from_stream(stream::iter([Ok("{")]).chain(stream::once(failure)))
    });
    let tls = Tls::load(&host.certificate(), &host.certificate().with_file_name("key.pem")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut pair = world.pair("cust-1001").await;
    pair.agent.client_id = format!("https://localhost:{}/agent.json", listener.local_addr().unwrap().port());
    tokio::spawn(serve(listener, router, Some(tls), CancellationToken::new()));

    pair.agent.refresh_token = Some("any".to_owned());
    let reply = pair.agent.refresh().await.unwrap();
    assert_eq!((reply.status, reply.error()), (503, "temporarily_unavailable"));
}
