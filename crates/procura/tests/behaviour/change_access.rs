//! "Change access": the customer takes part of an agent's access away.

use axum::http::StatusCode;
use procura_evidence::Finding;
use procura_rules::record::Event;
use procura_sandbox::bank::WriteFault;
use procura_sandbox::browser::{BrowserPage, Form};
use serde_json::json;

use crate::webhooks;
use crate::world::{ALL_SCOPES, Backend, Pair, World, eventually, payment, with};

on_both_stores!(
    a_lower_limit_holds_at_once_on_every_node_and_for_what_waits,
    a_scope_and_an_account_go_from_every_sign_in_for_good,
    a_request_that_has_lost_its_account_says_so_before_it_is_signed,
    the_form_gives_nothing_and_is_the_customers_own,
    a_payment_above_the_new_limit_is_not_sent_again,
    a_widening_that_was_open_is_void
);

async fn form(pair: &Pair) -> Form {
    pair.agent_page("/access").await.form("Save").unwrap()
}

pub(crate) async fn save(pair: &Pair, change: impl FnOnce(&mut Form)) -> BrowserPage {
    let mut form = form(pair).await;
    change(&mut form);
    pair.customer.submit(&form).await.unwrap()
}

async fn a_lower_limit_holds_at_once_on_every_node_and_for_what_waits(store: Backend) {
    let mut world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let elsewhere = pair.via(&world.start_node().await);
    let earlier = elsewhere.pay(&payment("90.00")).await;
    let waiting = pair.propose("pay_payee", &payment("80.00")).await;

    // The bank's API plays no part, and a second tap changes nothing more.
    let mut lower = form(&pair).await;
    lower.set("day_limit", "100");
    world.bank.set_unavailable(true);
    for _ in 0..2 {
        let saved = pair.customer.submit(&lower).await.unwrap().text();
        assert!(saved.contains("Saved.") && saved.contains("One payment Up to 100.00 USD"), "{saved}");
    }
    world.bank.set_unavailable(false);
    assert_eq!(elsewhere.call("pay_payee", &payment("10.01")).await.error(), "over_limit");
    let page = async || pair.open(waiting.at("/approval/url")).await.text();
    let limit = "It is over your limit of 100.00 USD for 24 hours, of which 10.00 USD is left.";
    assert!(page().await.contains(&format!("we would refuse this. {limit}")), "{}", page().await);
    pair.approve(&waiting).await;
    assert!(page().await.contains(&format!("{limit} No money has moved.")), "{}", page().await);
    assert_eq!(pair.operation(&waiting).await.at("/reason/error"), "over_limit");
    elsewhere.pay(&payment("10.00")).await;
    assert_eq!(world.paid(), ["90.00", "10.00"]);

    let entries = world.entries(&world.chain("cust-1001").await).await;
    assert_eq!(entries.iter().filter(|entry| matches!(entry.event, Event::Narrowed { .. })).count(), 1);
    assert_eq!(
        world.findings("cust-1001").await,
        [Finding::Signed, Finding::NeverPerformed, Finding::Signed]
    );
    let report = world.evidence(&earlier).await.text("report.html");
    assert!(report.contains("At most 100.00 USD a payment, 100.00 USD in 24 hours"));
    world.command("log verify");
}

async fn a_scope_and_an_account_go_from_every_sign_in_for_good(store: Backend) {
    let (world, hits) = webhooks::start(store, StatusCode::OK).await;
    let mut pair = world.connect("cust-1001").await;
    let first = pair.clone();
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    save(&pair, |form| _ = form.untick("transactions:read").untick("sav-1001")).await;
    let read = json!({ "account": "chk-1001" });
    for sign_in in [&first, &pair] {
        assert_eq!(sign_in.call("list_transactions", &read).await.error(), "insufficient_scope");
        assert_eq!(sign_in.accounts().await.body["data"].as_array().unwrap().len(), 1);
    }
    let is_told = |hit: &webhooks::ReceivedWebhook| {
        hit.body["type"] == "agent.narrowed" && hit.body["data"]["accounts"] == json!(["sav-1001"])
    };
    eventually("the bank was told", async || hits.lock().unwrap().iter().any(is_told)).await;

    // The next consent opens without them, and gives them to its own sign-in alone.
    pair.sign_in(ALL_SCOPES, |form| {
        assert!(!form.fields.iter().any(|(_, value)| value == "transactions:read" || value == "sav-1001"));
        form.fields.push(("scope".to_owned(), "transactions:read".to_owned()));
    })
    .await;
    assert_eq!(pair.call("list_transactions", &read).await.status, 200);
    assert_eq!(first.call("list_transactions", &read).await.error(), "insufficient_scope");
    world.command("log verify");
}

async fn a_request_that_has_lost_its_account_says_so_before_it_is_signed(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let waiting = pair.propose("pay_payee", &payment("80.00")).await;
    let page = async || pair.open(waiting.at("/approval/url")).await.text();
    assert!(!page().await.contains("we would refuse"));
    save(&pair, |form| _ = form.untick("chk-1001")).await;
    assert!(page().await.contains("The agent no longer has an account"), "{}", page().await);

    // Nor does it go along with another request's signature.
    let other = pair.propose("pay_payee", &with(payment("5.00"), "from_account", "sav-1001")).await;
    let together = pair.open(other.at("/approval/url")).await.text();
    assert!(together.contains("The agent no longer has an account"), "{together}");
    pair.approve(&other).await;
    assert_eq!(world.paid(), ["5.00"]);

    // The customer hears of it before they show their ID, and also if it was staff who took the scope.
    pair.customer.press(&pair.open(waiting.at("/approval/url")).await, "Decline").await.unwrap();
    let wire = pair.call("send_wire", &with(payment("1500.00"), "from_account", "sav-1001")).await;
    let page = async || pair.open(wire.at("/proof/url")).await.text();
    assert!(!page().await.contains("we would refuse"), "{}", page().await);
    world
        .api("administrator")
        .act("set_terms", json!({ "agent": pair.agent.client_id, "scopes": "read-only" }))
        .await;
    assert!(page().await.contains("The agent no longer has"), "{}", page().await);
}

async fn the_form_gives_nothing_and_is_the_customers_own(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("accounts:read payments:write", |form| {
        _ = form.untick("sav-1001").set("payment_limit", "50")
    })
    .await;
    let access = async || pair.call("get_access", &json!({})).await.body;
    let before = access().await;

    let more = [("scope", "transactions:read"), ("account", "sav-1001")]
        .map(|(name, value)| (name.into(), value.into()));
    save(&pair, |form| form.fields.extend(more)).await;
    for (limit, words) in [("50.01", "can only be lowered"), ("lots", "The limit for one payment")] {
        let refused = save(&pair, |form| _ = form.set("payment_limit", limit)).await;
        assert!(refused.status == 400 && refused.text().contains(words), "{}", refused.text());
    }
    let nothing = save(&pair, |form| _ = form.untick("accounts:read").untick("payments:write")).await;
    assert!(nothing.text().contains("press Disconnect"));

    let stranger = world.connect("cust-1002").await;
    let mut theirs = Form { action: form(&pair).await.action, ..form(&stranger).await };
    assert_eq!(stranger.customer.submit(theirs.set("payment_limit", "1")).await.unwrap().status, 404);
    assert_eq!(access().await, before);
}

async fn a_payment_above_the_new_limit_is_not_sent_again(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let mut asked = Vec::new();
    // A payment is sent again within seconds, so every attempt must fail until the limit has been lowered.
    world.bank.queue_fault(WriteFault::FailBefore, 100).unwrap();
    for amount in ["95.00", "9.00"] {
        asked.push(pair.propose("pay_payee", &payment(amount)).await);
        pair.approve(asked.last().unwrap()).await;
    }
    save(&pair, |form| _ = form.set("payment_limit", "10")).await;
    // An attempt that began under the old limit may still be on its way to the bank.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    world.bank.clear_faults();
    eventually("the small one was sent again", async || {
        world.advance("10s");
        !world.paid().is_empty()
    })
    .await;
    world.advance("2m");
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(world.paid(), ["9.00"]);
    assert_eq!(pair.status(&asked[0]).await, "unknown");
}

async fn a_widening_that_was_open_is_void(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.call("request_access", &json!({ "per_payment": "3000" })).await;
    assert!(pair.account().await.text().contains("Waiting for you Give an agent more access"));
    let page = pair.customer.open_with_passkey(asked.at("/url")).await.unwrap();
    save(&pair, |form| _ = form.set("month_limit", "100")).await;
    assert_eq!(pair.customer.press(&page, "Approve").await.unwrap().status, 409);
    assert_eq!(pair.call("get_access", &json!({})).await.at("/limits/per_month"), "100.00");
}
