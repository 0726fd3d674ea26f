//! The gateway as a relying party, against a provider that says whatever the test tells it to.

use procura_formats::jose::SigningKey;
use serde_json::{Value, json};
use url::Url;

use crate::host::Host;
use crate::world::{Backend, World, with};

/// Begins a login, has the provider answer with an ID token, and returns the callback's status.
async fn log_in(
    world: &World,
    host: &Host,
    key: &SigningKey,
    change: (&str, Value),
    same_browser: bool,
) -> u16 {
    let browser = world.browser("cust-1001");
    let sent = browser.http.get(world.url("/account")).send().await.unwrap();
    let url: Url = sent.headers()["location"].to_str().unwrap().parse().unwrap();
    let param = |name: &str| url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
    let claims = json!({ "iss": host.origin, "aud": "procura", "sub": "cust-1001", "exp": world.now().as_second() + 300, "nonce": param("nonce") });
    host.put("/token", json!({ "id_token": key.sign("JWT", &with(claims, change.0, change.1)).unwrap() }));
    let browser = if same_browser { browser } else { world.browser("cust-1001") };
    let callback =
        browser.http.get(world.url("/login/callback")).query(&[("code", "any"), ("state", &param("state"))]);
    callback.send().await.unwrap().status().as_u16()
}

on_both_stores!(only_a_sound_id_token_for_this_login_signs_a_customer_in);

async fn only_a_sound_id_token_for_this_login_signs_a_customer_in(store: Backend) {
    let host = Host::start().await;
    let at = |path: &str| format!("{}{path}", host.origin);
    let discovery = json!({ "issuer": at(""), "authorization_endpoint": at("/auth"), "token_endpoint": at("/token"), "jwks_uri": at("/jwks.json") });
    host.put("/.well-known/openid-configuration", discovery);
    let world = World::start_with(store, |world| {
        let issuer = format!("issuer = \"{}\"\nca = {:?}", host.origin, host.certificate());
        world.edit("procura.toml", &format!("issuer = \"{}\"", world.sandbox.bank_url), &issuer);
    })
    .await;

    let nothing = || ("acr", json!("mfa"));
    for change in [
        ("iss", json!("https://elsewhere.example")),
        ("aud", json!("another-client")),
        ("aud", json!(["procura", "another-client"])),
        ("azp", json!("another-client")),
        ("exp", json!(world.now().as_second() - 120)),
        ("nonce", json!("of another login")),
        ("sub", json!("")),
    ] {
        assert_eq!(log_in(&world, &host, &host.key, change.clone(), true).await, 502, "{change:?}");
    }
    assert_eq!(log_in(&world, &host, &SigningKey::generate().unwrap(), nothing(), true).await, 502);
    assert_eq!(log_in(&world, &host, &host.key, nothing(), false).await, 400);
    assert_eq!(world.count("visits").await, 0);
    assert_eq!(log_in(&world, &host, &host.key, nothing(), true).await, 303);
}
