//! When the store or the bank is unavailable, the call is refused.

use serde_json::json;

use crate::world::{Backend, World, payment};

on_both_stores!(
    a_misspelt_status_field_is_an_outage_and_not_a_hold,
    without_the_store_nothing_is_admitted_until_it_is_back,
    without_its_look_ups_a_call_is_refused_and_the_banks_error_stays_inside,
    a_quote_that_lacks_a_term_offers_nothing
);

async fn without_the_store_nothing_is_admitted_until_it_is_back(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    assert_eq!(pair.accounts().await.status, 200);
    let before = world.bank.requests().len();
    let http = pair.agent.http.clone();
    let probe = async |path: &str| http.get(world.url(path)).send().await.unwrap().status();

    world.sql("ALTER TABLE chains RENAME TO away").await;
    assert_eq!(pair.accounts().await.error(), "unavailable");
    assert_eq!(pair.agent.mcp("pay_payee", &payment("1.00")).await.unwrap().status, 503);
    assert_eq!(pair.agent.refresh().await.unwrap().error(), "temporarily_unavailable");
    assert_eq!((probe("/healthz").await.as_u16(), probe("/readyz").await.as_u16()), (200, 503));
    assert_eq!(world.bank.requests().len(), before);

    world.sql("ALTER TABLE away RENAME TO chains").await;
    assert_eq!((pair.accounts().await.status, probe("/readyz").await.as_u16()), (200, 200));
}

async fn without_its_look_ups_a_call_is_refused_and_the_banks_error_stays_inside(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    world.bank.set_unavailable(true);
    for (action, arguments) in [("list_accounts", json!({})), ("pay_payee", payment("1.00"))] {
        let reply = pair.call(action, &arguments).await;
        assert_eq!(
            (reply.status, reply.error(), reply.body.as_object().unwrap().len()),
            (502, "bank_unavailable", 2)
        );
    }
    assert_eq!(world.count("operations").await, 0);
}

async fn a_quote_that_lacks_a_term_offers_nothing(store: Backend) {
    let world = World::start_with(store, |world| {
        world.edit("catalog.toml", "fee = \"fee as amount\"", "fee = \"charge as amount\"")
    })
    .await;
    let pair = world.connect("cust-1001").await;
    assert_eq!(pair.call("send_wire", &payment("1.00")).await.error(), "bank_unavailable");
}

async fn a_misspelt_status_field_is_an_outage_and_not_a_hold(store: Backend) {
    let mut world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    world.edit(
        "catalog.toml",
        "field = \"status\", is = [\"active\"]",
        "field = \"state\", is = [\"active\"]",
    );
    assert_eq!(pair.via(&world.start_node().await).accounts().await.error(), "bank_unavailable");
}
