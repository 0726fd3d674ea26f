//! How the gateway finds whose a reply is, and what it logs when it drops one.

use serde_json::json;

use crate::bank_api::Relay;
use crate::ownership::{BY_CUSTOMER, LIST, PAYEE, REQUEST, SINGLE, action, add_to_catalog, answer, start};
use crate::process::Served;
use crate::world::{ALL_SCOPES, Backend, World, eventually, payment, with};

on_both_stores!(
    the_log_names_the_field_for_which_a_reply_was_dropped,
    a_customer_number_never_passes_for_an_owner_number,
    each_owner_is_asked_and_rows_that_look_alike_are_all_kept,
);

async fn the_log_names_the_field_for_which_a_reply_was_dropped(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    let relay = Relay::start(&world, "").await;
    add_to_catalog(&world, &action("single", &[BY_CUSTOMER, REQUEST, SINGLE]));
    add_to_catalog(&world, &action("list", &[BY_CUSTOMER, "ownership = 'bank'", LIST]));
    let _served = Served::start(&mut world).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in(ALL_SCOPES, |form| _ = form.untick("sav-1001")).await;
    let log = || std::fs::read_to_string(world.dir.path().join("log")).unwrap();
    let appointment = json!({ "id": "appt-1", "customer_id": "cust-1001", "about": "sav-1001" });
    let reply = json!({ "note": "", "paid_from": "sav-1001" });
    for (name, arguments, reply, logged) in [
        ("single", json!({}), reply, "the reply to single, `paid_from`"),
        (
            "list",
            json!({}),
            json!({ "data": [{ "note": "", "account": "DE89" }] }),
            "the reply to list, `account`",
        ),
        (
            "cancel_appointment",
            json!({ "appointment": "appt-1" }),
            appointment,
            "lookups.appointment, `about`",
        ),
    ] {
        answer(&relay, &[("GET /rows", reply.clone()), ("GET /v1/appointments/", reply)]);
        pair.call(name, &arguments).await;
        eventually(&format!("the log said {logged}"), async || log().contains(logged)).await;
    }
    assert!(!log().contains("sav-1001") && !log().contains("DE89"));
}

async fn a_customer_number_never_passes_for_an_owner_number(store: Backend) {
    let (world, relay, mut pair) = start(store, "").await;
    // This customer's number is somebody else's owner number, and the other way about.
    let profile = json!({ "name": "One", "status": "active", "owner_ids": ["cust-1002"] });
    let account =
        |id: &str, owner: &str| json!({ "id": id, "name": id, "owner_id": owner, "status": "open" });
    let accounts = json!({ "data": [account("chk-1001", "cust-1002"), account("strangers", "cust-1001")] });
    let payee = |id: &str, customer: &str| json!({ "id": id, "name": id, "customer_id": customer });
    let payees = json!({ "data": [payee("grocer-9", "cust-1001"), payee("dentist-2", "cust-1002")] });
    answer(
        &relay,
        &[("GET /v1/customers/", profile), ("GET /v1/accounts", accounts), ("GET /v1/payees?", payees)],
    );
    world.advance("2m");

    let consent = pair.open(pair.agent.begin_sign_in(ALL_SCOPES).unwrap().url.as_str()).await;
    assert!(consent.html.contains("chk-1001") && !consent.html.contains("strangers"));
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    assert_eq!(pair.accounts().await.body["data"], json!([{ "id": "chk-1001", "name": "chk-1001" }]));
    let payees = pair.call("list_payees", &json!({})).await;
    assert_eq!(payees.body["data"], json!([{ "id": "grocer-9", "name": "grocer-9" }]));
    assert_eq!(
        pair.call("pay_payee", &with(payment("1.00"), "payee", "dentist-2")).await.error(),
        "not_found"
    );
}

async fn each_owner_is_asked_and_rows_that_look_alike_are_all_kept(store: Backend) {
    let lookup =
        "\n[lookups.it]\nid = 'id'\nownership = 'request'\nrequest.route = 'GET /v1/of/{owner.id}/{id}'\n";
    let filtered = "ownership = { account = 'data[].account_id' }";
    let read = action(
        "it",
        &[&PAYEE.replace("'payee'", "'it'"), "request.route = 'GET /rows/{owner.id}'", filtered, LIST],
    );
    let (world, relay, _) = start(store, &format!("{lookup}{read}")).await;
    let pair = world.connect("cust-1003").await;
    let coffee = |id: u32| json!({ "id": id, "account_id": "jnt-1003", "note": "Coffee" });
    // The sandbox bank answers 404 for the first owner.
    answer(
        &relay,
        &[
            ("GET /v1/of/joint-1003/", json!({ "id": "1" })),
            ("GET /rows/cust-1003", json!({ "data": [coffee(1), coffee(2)] })),
            ("GET /rows/joint-1003", json!({ "data": [coffee(2), coffee(3)] })),
        ],
    );
    let reply = pair.call("it", &json!({ "payee": "1" })).await;
    assert_eq!(reply.body["data"], json!(vec![json!({ "note": "Coffee" }); 3]), "{reply:?}");
}
