//! The notices that tell the bank of a change to a customer's keys.

use procura_rules::record::{Chain, Event};
use serde_json::json;

use crate::host::Host;
use crate::login_safety::{CUSTOMER, as_staff, customer, log, send_to_host};
use crate::process::Served;
use crate::world::{Backend, World, eventually};

on_both_stores!(
    the_lost_phone_notice_outlasts_an_outage_and_a_restart,
    the_bank_hears_once_that_staff_reset_the_keys,
    no_key_is_stored_when_the_notice_gets_an_error_in_a_200,
);

async fn attempts_to_send(world: &World, event: &str) -> usize {
    let entries = world.entries(&Chain::Customer(customer())).await;
    entries.iter().filter(|entry| entry.event == Event::Alert { event: event.to_owned() }).count()
}

async fn the_lost_phone_notice_outlasts_an_outage_and_a_restart(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    let node = Served::start(&mut world).await;
    world.bank.set_unavailable(true);
    let browser = world.browser(CUSTOMER);
    let account = browser.open(&world.url("/account")).await.unwrap();
    assert_eq!(browser.press(&account, "I lost my phone").await.unwrap().status, 200);
    eventually("the failure was logged", async || log(&world).contains("customer.notice failed")).await;
    assert!(log(&world).contains("the bank answered 503"));
    drop(node);

    // Webhooks are given up after three days.
    world.advance("96h");
    world.start_node().await;
    world.start_node().await;
    let attempts = attempts_to_send(&world, "phone_lost").await;
    eventually("it was tried again", async || attempts_to_send(&world, "phone_lost").await > attempts).await;
    world.bank.set_unavailable(false);
    eventually("the bank took it", async || world.count("notices").await == 0).await;
    assert_eq!(world.bank.notices(), [json!({ "customer_id": CUSTOMER, "event": "phone_lost" })]);
    assert!(attempts_to_send(&world, "phone_lost").await >= world.asked_bank("POST /v1/notices"));
}

async fn the_bank_hears_once_that_staff_reset_the_keys(store: Backend) {
    let world = World::start(store).await;
    world.connect(CUSTOMER).await;
    world.bank.set_unavailable(true);
    as_staff(&world, "reset_keys").await;
    as_staff(&world, "reset_keys").await;
    assert_eq!(world.count("notices").await, 1);
    eventually("the last one was tried", async || {
        world.sql("SELECT COUNT(*) FROM notices WHERE attempts > 0").await == ["1"]
    })
    .await;
    world.bank.set_unavailable(false);
    eventually("the bank took it", async || world.count("notices").await == 0).await;
    assert_eq!(world.bank.notices(), [json!({ "customer_id": CUSTOMER, "event": "keys_reset" })]);
}

async fn no_key_is_stored_when_the_notice_gets_an_error_in_a_200(store: Backend) {
    let host = Host::start().await;
    let mut world = World::without_gateway(store, None).await;
    send_to_host(&world, &host, "/v1/notices");
    let _node = Served::start(&mut world).await;
    let browser = world.browser(CUSTOMER);
    let account = browser.open(&world.url("/account")).await.unwrap();

    for (reply, cause) in [
        ("<html>Down for maintenance</html>", "one that is not JSON"),
        (r#"{"error": {"code": "mailer_down"}}"#, "answered 200 with an error in the body"),
        (r#"{"status": "failed", "message": "SMS gateway down"}"#, "with a status that is no success"),
        (r#"{"status": "TIMEOUT"}"#, "with a status that is no success"),
    ] {
        host.put("/v1/notices", reply);
        let page = browser.press(&account, "Add a passkey").await.unwrap();
        assert_eq!((page.status, world.count("passkeys").await), (503, 0), "{reply}");
        assert!(page.text().contains("We did not add that passkey"), "{}", page.text());
        eventually("the cause was logged", async || log(&world).contains(cause)).await;
    }
    host.put("/v1/notices", r#"{"error": null, "id": "n-1"}"#);
    browser.press(&account, "Add a passkey").await.unwrap();
    assert_eq!(world.count("passkeys").await, 1);
}
