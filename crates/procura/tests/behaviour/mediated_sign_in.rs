//! The guards on a sign-in in which the agent passes on the customer's credentials.

use futures_util::future::join_all;
use procura_sandbox::agent::GatewayReply;
use serde_json::json;

use crate::host::{ASSERTION_TYPE, Host, assertion_claims};
use crate::login::start;
use crate::login_safety::{CUSTOMER, Provider, accept_any_id, holder, send_to_host, set};
use crate::world::{Backend, World};

on_both_stores!(
    mediated_sign_in_takes_no_address_for_a_customer_id,
    a_password_counts_as_a_guess_however_the_bank_says_no,
    mediated_sign_in_adds_nothing_to_a_grant_that_is_full,
    mediated_sign_in_heeds_a_revocation_and_a_contested_id,
);

fn allow_mediated_sign_in(world: &World, host: &Host) {
    world.edit("procura.toml", "mediated = false", "mediated = true");
    world.edit("procura.toml", "agent_ca = []", &format!("agent_ca = [{:?}]", host.certificate()));
}

pub(crate) async fn mediated_sign_in(world: &World, host: &Host, fields: &[(&str, &str)]) -> GatewayReply {
    let agent = host.pair(world, "/agent.json", "private_key_jwt").agent;
    let assertion = host.key.sign("JWT", &assertion_claims(world, &agent)).unwrap();
    let grant_type = ("grant_type", "https://personalagentprotocol.org/grant/mediated-sign-in");
    let params = [grant_type, ASSERTION_TYPE, ("client_assertion", &assertion), ("scope", "accounts:read")];
    agent.oauth("/oauth/token", &[&params, fields].concat()).await.unwrap()
}

async fn mediated_sign_in_takes_no_address_for_a_customer_id(store: Backend) {
    let (world, host) = start(store, |world, host| {
        allow_mediated_sign_in(world, host);
        accept_any_id(world);
        send_to_host(world, host, "/v1/credential-checks");
    })
    .await;
    for (id, error) in [("+15550100123", "access_denied"), (CUSTOMER, "")] {
        host.put("/v1/credential-checks", json!({ "customer_id": id }));
        let reply = mediated_sign_in(&world, &host, &[("username", "one"), ("password", "right")]).await;
        assert_eq!(reply.error(), error, "{reply:?}");
    }
}

async fn mediated_sign_in_adds_nothing_to_a_grant_that_is_full(store: Backend) {
    let (world, host) = start(store, |world, host| {
        allow_mediated_sign_in(world, host);
        send_to_host(world, host, "/v1/credential-checks");
    })
    .await;
    host.put("/v1/credential-checks", json!({ "customer_id": "cust-1001" }));
    let sign_in =
        async || mediated_sign_in(&world, &host, &[("username", "one"), ("password", "right")]).await;
    assert_eq!(sign_in().await.status, 200);
    let most = procura_rules::record::MAX_CORE_RECORDS;
    world.sql(&format!("UPDATE chains SET core_count = {most} WHERE id IN (SELECT id FROM grants)")).await;
    let refused = sign_in().await;
    assert!(refused.at("/error_description").contains("connect it again"), "{refused:?}");
}

async fn a_password_counts_as_a_guess_however_the_bank_says_no(store: Backend) {
    let (world, host) = start(store, |world, host| {
        allow_mediated_sign_in(world, host);
        send_to_host(world, host, "/v1/credential-checks");
    })
    .await;
    for (username, reply) in [("one", r#"{"error": "no"}"#), ("two", "<html>Wrong password</html>")] {
        host.put("/v1/credential-checks", reply);
        let fields = [("username", username), ("password", "a guess")];
        let replies = join_all((0..5).map(|_| mediated_sign_in(&world, &host, &fields))).await;
        assert!(replies.iter().all(|reply| ![200, 429].contains(&reply.status)), "{replies:?}");
        assert_eq!(mediated_sign_in(&world, &host, &fields).await.status, 429, "{reply}");
    }
}

async fn mediated_sign_in_heeds_a_revocation_and_a_contested_id(store: Backend) {
    let (world, host) = start(store, |world, host| {
        set(world, "customer_claim = \"number\"");
        allow_mediated_sign_in(world, host);
    })
    .await;
    let provider = Provider::new(&world, &host);
    let sign_in = async |fields: &[(&str, &str)]| mediated_sign_in(&world, &host, fields).await;
    let password = ("password", "sandbox-password");

    // The password was sent before staff stepped in, and the one-time code after.
    let first_step = sign_in(&[("username", "cust-1002"), password]).await;
    let staff_action = json!({ "customer": "cust-1002", "reason": "A stolen phone" });
    world.api("administrator").act("disconnect_customer", staff_action).await;
    let code = ("one_time_code", "123456");
    assert_eq!(sign_in(&[("sign_in_id", first_step.at("/sign_in_id")), code]).await.error(), "access_denied");
    let first_step = sign_in(&[("username", "cust-1002"), password]).await;
    assert_eq!(sign_in(&[("sign_in_id", first_step.at("/sign_in_id")), code]).await.status, 200);

    provider.connect(&holder(&provider, "alice")).await;
    provider.log_in(&world.browser(CUSTOMER), &holder(&provider, "bob")).await;
    assert_eq!(sign_in(&[("username", CUSTOMER), password]).await.error(), "access_denied");
}
