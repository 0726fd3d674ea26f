//! The gateway as a relying party, against a provider that says whatever the test tells it to.

use procura_formats::jose::SigningKey;
use serde_json::{Value, json};
use url::Url;

use crate::host::Host;
use crate::world::{Backend, World, with};

pub(crate) const DISCOVERY: &str = "/.well-known/openid-configuration";

/// A provider that names itself in each response, and a gateway that uses it for customers and for staff.
pub(crate) async fn start(store: Backend, edit: impl FnOnce(&World, &Host)) -> (World, Host) {
    let host = Host::start().await;
    host.put(DISCOVERY, discovery(&host));
    let world = World::start_with(store, |world| {
        let issuer = format!("issuer = \"{}\"\nca = {:?}", host.origin, host.certificate());
        world.edit("procura.toml", &format!("issuer = \"{}\"", world.sandbox.bank_url), &issuer);
        edit(world, &host);
    })
    .await;
    (world, host)
}

pub(crate) fn discovery(host: &Host) -> Value {
    let at = |path: &str| format!("{}{path}", host.origin);
    json!({
        "issuer": at(""), "authorization_endpoint": at("/auth"), "token_endpoint": at("/token"),
        "jwks_uri": at("/jwks.json"), "authorization_response_iss_parameter_supported": true,
    })
}

/// Begins a login, has the provider answer with an ID token, and returns the callback's status.
async fn log_in(
    (world, host): (&World, &Host),
    key: &SigningKey,
    change: (&str, Value),
    response: &[(&str, &str)],
    same_browser: bool,
) -> u16 {
    let browser = world.browser("cust-1001");
    let sent = browser.http.get(world.url("/account")).send().await.unwrap();
    let url: Url = sent.headers()["location"].to_str().unwrap().parse().unwrap();
    let param = |name: &str| url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
    let claims = json!({
        "iss": host.origin, "aud": "procura", "sub": "cust-1001", "auth_time": world.now().as_second(),
        "exp": world.now().as_second() + 300, "nonce": param("nonce"),
    });
    host.put("/token", json!({ "id_token": key.sign("JWT", &with(claims, change.0, change.1)).unwrap() }));
    let browser = if same_browser { browser } else { world.browser("cust-1001") };
    let callback = browser.http.get(world.url("/login/callback")).query(&[("state", param("state"))]);
    callback.query(response).send().await.unwrap().status().as_u16()
}

on_both_stores!(only_a_sound_id_token_for_this_login_signs_a_customer_in);

async fn only_a_sound_id_token_for_this_login_signs_a_customer_in(store: Backend) {
    let (world, host) = start(store, |_, _| {}).await;
    let both = (&world, &host);
    let code = ("code", "any");
    let iss = ("iss", host.origin.as_str());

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
        assert_eq!(log_in(both, &host.key, change.clone(), &[code, iss], true).await, 502, "{change:?}");
    }
    for (response, status) in [
        (vec![code], 502),
        (vec![code, ("iss", "https://elsewhere.example")], 502),
        (vec![("error", "invalid_scope"), iss], 502),
        (vec![("error", "access_denied"), iss], 403),
    ] {
        assert_eq!(log_in(both, &host.key, nothing(), &response, true).await, status, "{response:?}");
    }
    assert_eq!(log_in(both, &SigningKey::generate().unwrap(), nothing(), &[code, iss], true).await, 502);
    assert_eq!(log_in(both, &host.key, nothing(), &[code, iss], false).await, 400);
    assert_eq!(world.count("visits").await, 0);
    assert_eq!(log_in(both, &host.key, nothing(), &[code, iss], true).await, 303);
}
