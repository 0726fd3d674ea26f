//! Tokens, codes, keys and credentials appear in no log, error, record or table.

use procura_sandbox::bank::WriteFault;
use serde_json::json;

use crate::process::Served;
use crate::world::{ALL_SCOPES, Backend, World, payment, with};

on_both_stores!(planted_secrets_are_found_nowhere);

async fn planted_secrets_are_found_nowhere(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    let served = Served::start(&mut world).await;
    let read = |name: &str| std::fs::read_to_string(world.dir.path().join(name)).unwrap();
    let mut secrets = ["secrets/api-key", "secrets/client-secret", "keys/seal.key"]
        .map(|name| read(name).trim().to_owned())
        .to_vec();
    secrets.extend(
        ["keys/revision.pem", "keys/statement.pem"].map(|name| read(name).lines().nth(2).unwrap().to_owned()),
    );

    let mut pair = world.pair("cust-1001").await;
    let sign_in = pair.agent.begin_sign_in(ALL_SCOPES).unwrap();
    let returned = pair.customer.press(&pair.open(sign_in.url.as_str()).await, "Allow").await.unwrap();
    secrets.extend([returned.param("code").unwrap(), sign_in.verifier.clone()]);
    for tokens in
        [pair.agent.finish_sign_in(&sign_in, &returned).await.unwrap(), pair.agent.refresh().await.unwrap()]
    {
        secrets.extend([tokens.at("/access_token").to_owned(), tokens.at("/refresh_token").to_owned()]);
    }

    // A confused model may put its token anywhere.
    let token = pair.agent.access_token.clone().unwrap();
    let mut replies =
        vec![pair.call(&token, &json!({})).await, pair.agent.mcp(&token, &json!({})).await.unwrap()];
    for name in ["memo", "payee", "from_account", "amount", "currency", "idempotency_key", "extra", &token] {
        replies.push(pair.call("pay_payee", &with(payment("1.00"), name, token.as_str())).await);
    }
    replies.push(pair.call("get_operation", &json!({ "operation_id": token })).await);
    replies.push(
        pair.agent
            .ask_for_tokens(&[("grant_type", "refresh_token"), ("refresh_token", &token)])
            .await
            .unwrap(),
    );
    let mut stranger = pair.clone();
    stranger.agent.access_token = Some("planted-forged-token".to_owned());
    secrets.push("planted-forged-token".to_owned());
    replies.push(stranger.accounts().await);

    world.bank.queue_fault(WriteFault::DropReply, 1).unwrap();
    replies.push(pair.pay(&payment("2.00")).await);
    world.bank.set_unavailable(true);
    replies.push(pair.call("pay_payee", &payment("3.00")).await);
    let page = pair.account().await.html;
    let stored = world.everything_stored().await;
    drop(served);

    let log = read("log");
    assert!(log.contains("the bank answered with an error") && stored.contains("Corner Grocer"));
    let said = format!("{replies:?}");
    for (place, text) in [("the log", &log), ("the database", &stored), ("a reply", &said), ("a page", &page)]
    {
        // Every token, code and cookie has this prefix, so it finds even those that the test never saw.
        for secret in secrets.iter().map(String::as_str).chain(["procura_secret_"]) {
            assert!(secret.len() > 12 && !text.contains(secret), "{secret} is in {place}");
        }
    }
}
