//! An operation is performed at most once, and an unknown outcome is shown as unknown.

use std::time::Duration;

use futures_util::future::join_all;
use procura_sandbox::agent::GatewayReply;
use procura_sandbox::bank::{CustomerChange, CustomerStatus, WriteFault};
use serde_json::json;

use crate::process::Served;
use crate::world::{ALL_SCOPES, Backend, Pair, World, eventually, payment, with};

const SEND: &str = "POST /v1/payments";

fn without_find(world: &World) {
    world.edit("catalog.toml", "\nfind.", "\n# find.");
}

/// Signs a payment whose first attempt fails unclearly, with the bank then down so that recovery waits. Returns the
/// agent's first answer and the number of attempts so far, which is one unless the machine stalled.
async fn leave_unknown(world: &World, pair: &Pair) -> (GatewayReply, usize) {
    // A payment is sent again within seconds, so every attempt must fail until the bank is down.
    world.bank.queue_fault(WriteFault::FailBefore, 100).unwrap();
    let asked = pair.propose("pay_payee", &payment("10.00")).await;
    let signature = pair.signature(&asked).await;
    pair.customer.http.post(signature.action.clone()).form(&signature.fields).send().await.unwrap();
    world.bank.set_unavailable(true);
    // An attempt that has already begun may still be on its way to the bank.
    tokio::time::sleep(Duration::from_secs(1)).await;
    world.bank.clear_faults();
    (asked, world.asked_bank(SEND))
}

/// Gives recovery several turns.
async fn let_recovery_run(world: &World) {
    world.bank.set_unavailable(false);
    for _ in 0..3 {
        world.advance("1m");
        tokio::time::sleep(Duration::from_millis(600)).await;
    }
}

on_both_stores!(
    a_success_without_the_banks_reference_is_no_proof,
    an_agent_that_repeats_its_call_hears_no_before_it_can_ask_again,
    fifty_concurrent_repeats_pay_once,
    a_key_names_one_operation_for_good,
    without_a_key_the_same_arguments_repeat_for_a_day,
    a_write_that_needs_no_approval_is_done_once_too,
    a_refused_payment_fails_and_gives_its_limit_back,
    a_lost_reply_is_found_by_asking,
    a_second_attempt_has_the_same_bytes_and_key,
    a_refused_second_attempt_proves_nothing,
    nothing_is_sent_again_once_the_bank_has_forgotten_the_key,
    nothing_is_sent_again_after_the_customer_has_stepped_in,
    nothing_is_sent_again_for_a_customer_who_is_now_frozen,
    a_payment_signed_while_the_bank_is_down_goes_when_it_is_back,
    a_returned_payment_shows_the_banks_latest_status,
    a_crash_after_the_bank_acted_pays_once,
    a_crash_before_the_bank_acted_pays_once
);

async fn fifty_concurrent_repeats_pay_once(store: Backend) {
    let mut world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let nodes = [pair.clone(), pair.via(&world.start_node().await)];
    let arguments = payment("800.00");
    let fifty = || join_all((0..50).map(|number| nodes[number % 2].call("pay_payee", &arguments)));

    let asked = fifty().await;
    assert!(asked.iter().all(|reply| reply.status == 403 && reply.body == asked[0].body));
    let signature = pair.signature(&asked[0]).await;
    let (_, during) = tokio::join!(join_all((0..10).map(|_| pair.customer.submit(&signature))), fifty());
    assert!(during.iter().all(|reply| [200, 202, 403].contains(&reply.status)));

    let after = fifty().await;
    assert!(
        after.iter().all(|reply| reply.status == 200
            && reply.body["replayed"] == true
            && reply.body == after[0].body)
    );
    assert_eq!(after[0].body["result"], pair.operation(&asked[0]).await.body["result"]);
    assert_eq!(
        (world.paid(), world.asked_bank(SEND), world.count("operations").await),
        (vec!["800.00".to_owned()], 1, 1)
    );
}

async fn a_key_names_one_operation_for_good(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    let keyed = |amount: &str, key: &str| with(payment(amount), "idempotency_key", key);
    pair.pay(&keyed("10.00", "rent")).await;
    assert_eq!(pair.call("pay_payee", &keyed("11.00", "rent")).await.error(), "idempotency_key_reused");
    assert_eq!(pair.call("send_wire", &keyed("10.00", "rent")).await.error(), "idempotency_key_reused");
    pair.pay(&keyed("10.00", "rent again")).await;

    pair.press("Disconnect").await;
    world.advance("2400h");
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    assert_eq!(pair.call("pay_payee", &keyed("10", "rent")).await.body["replayed"], true);
    world.connect("cust-1001").await.propose("pay_payee", &keyed("10.00", "rent")).await;
    assert_eq!(world.paid(), ["10.00", "10.00"]);
}

async fn without_a_key_the_same_arguments_repeat_for_a_day(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    pair.pay(&payment("10.00")).await;
    world.advance("23h59m");
    pair.agent.refresh().await.unwrap();
    let repeat = pair.call("pay_payee", &with(payment("10.0"), "memo", json!(null))).await;
    assert!(
        repeat.body["replayed"] == true && repeat.at("/note").contains("new idempotency_key"),
        "{repeat:?}"
    );
    world.advance("1m");
    pair.propose("pay_payee", &payment("10.00")).await;
}

async fn a_write_that_needs_no_approval_is_done_once_too(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let booking = json!({ "starts_at": "2030-03-01T15:00:00Z", "topic": "loans" });
    let replies = join_all((0..10).map(|_| pair.call("book_appointment", &booking))).await;
    let first: Vec<_> = replies.iter().filter(|reply| reply.body.get("replayed").is_none()).collect();
    assert_eq!((first.len(), first[0].at("/result/status")), (1, "booked"));
    assert_eq!(world.asked_bank("POST /v1/appointments"), 1);
}

async fn a_refused_payment_fails_and_gives_its_limit_back(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1002").await;
    pair.sign_in(ALL_SCOPES, |form| _ = form.set("payment_limit", "5000")).await;
    let from_1002 =
        |amount: &str| with(with(payment(amount), "from_account", "chk-1002"), "payee", "dentist-2");
    let report = pair.operation(&pair.pay(&from_1002("4000.00")).await).await;
    assert_eq!((report.at("/status"), report.at("/reason/error")), ("failed", "bank_refused"));
    assert!(report.at("/reason/error_description").contains("not enough money"));
    pair.pay(&from_1002("3000.00")).await;
    assert_eq!(world.paid(), ["3000.00"]);
}

async fn a_lost_reply_is_found_by_asking(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    world.bank.queue_fault(WriteFault::DropReply, 1).unwrap();
    let asked = pair.pay(&payment("10.00")).await;
    let report = pair.operation(&asked).await;
    assert_eq!((report.at("/status"), report.at("/result/amount")), ("performed", "10.00"));
    assert_eq!((world.paid().len(), world.asked_bank(SEND)), (1, 1));
}

async fn a_second_attempt_has_the_same_bytes_and_key(store: Backend) {
    let world = World::start_with(store, without_find).await;
    let pair = world.connect("cust-1001").await;
    world.bank.queue_fault(WriteFault::DropReply, 1).unwrap();
    let asked = pair.pay(&payment("10.00")).await;
    eventually("it was performed", async || pair.status(&asked).await == "performed").await;

    let sent: Vec<_> = world
        .bank
        .requests()
        .into_iter()
        .filter(|request| request.path_and_query == "/v1/payments")
        .collect();
    let [first, second] = &sent[..] else { panic!("{sent:?}") };
    assert_eq!(
        (&first.body, &first.headers["idempotency-key"]),
        (&second.body, &second.headers["idempotency-key"])
    );
    assert_eq!(world.paid(), ["10.00"]);
}

async fn a_refused_second_attempt_proves_nothing(store: Backend) {
    let world = World::start_with(store, without_find).await;
    let mut pair = world.pair("cust-1002").await;
    pair.sign_in(ALL_SCOPES, |form| _ = form.set("payment_limit", "5000")).await;
    let arguments = with(with(payment("4000.00"), "from_account", "chk-1002"), "payee", "dentist-2");
    world.bank.queue_fault(WriteFault::FailBefore, 1).unwrap();
    let asked = pair.pay(&arguments).await;
    eventually("it was sent a third time", async || world.asked_bank(SEND) > 2).await;

    assert_eq!(pair.status(&asked).await, "unknown");
    assert!(pair.open(asked.at("/approval/url")).await.text().contains("Not confirmed yet"));
    assert_eq!(
        pair.call("pay_payee", &with(arguments.clone(), "amount", "1000.01")).await.error(),
        "over_limit"
    );
    world.bank.set_unavailable(true);
    let repeat = pair.call("pay_payee", &arguments).await;
    assert_eq!((repeat.status, repeat.at("/status")), (202, "unknown"));
}

async fn nothing_is_sent_again_once_the_bank_has_forgotten_the_key(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    let (asked, sent) = leave_unknown(&world, &pair).await;
    world.advance("24h");
    let_recovery_run(&world).await;
    pair.agent.refresh().await.unwrap();
    assert_eq!((pair.status(&asked).await.as_str(), world.asked_bank(SEND)), ("unknown", sent));
}

async fn nothing_is_sent_again_after_the_customer_has_stepped_in(store: Backend) {
    for button in ["Disconnect", "I lost my phone"] {
        let world = World::start(store).await;
        let pair = world.connect("cust-1001").await;
        let (_, sent) = leave_unknown(&world, &pair).await;
        pair.press(button).await;
        let_recovery_run(&world).await;
        assert_eq!(world.asked_bank(SEND), sent, "{button}");
    }
}

async fn nothing_is_sent_again_for_a_customer_who_is_now_frozen(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let (asked, sent) = leave_unknown(&world, &pair).await;
    world
        .bank
        .change_customer("cust-1001", CustomerChange { status: Some(CustomerStatus::Frozen), flagged: None })
        .unwrap();
    let_recovery_run(&world).await;
    assert_eq!((pair.status(&asked).await.as_str(), world.asked_bank(SEND)), ("unknown", sent));
}

async fn a_payment_signed_while_the_bank_is_down_goes_when_it_is_back(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.propose("pay_payee", &payment("10.00")).await;
    let signature = pair.signature(&asked).await;
    world.bank.set_unavailable(true);
    assert!(pair.customer.submit(&signature).await.unwrap().text().contains("On its way"));
    world.bank.set_unavailable(false);
    world.advance("10s");
    eventually("it was performed", async || pair.status(&asked).await == "performed").await;
    assert_eq!(world.paid(), ["10.00"]);
}

async fn a_returned_payment_shows_the_banks_latest_status(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.pay(&payment("10.00")).await;
    world.bank.set_payment_status(pair.operation(&asked).await.at("/result/id"), "returned").unwrap();
    assert!(pair.open(asked.at("/approval/url")).await.text().contains("Returned It has come back"));
    assert_eq!(pair.operation(&asked).await.at("/bank_status"), "returned");
}

async fn a_crash_after_the_bank_acted_pays_once(store: Backend) {
    crash(store, WriteFault::StallAfter, 1).await;
}

async fn a_crash_before_the_bank_acted_pays_once(store: Backend) {
    crash(store, WriteFault::StallBefore, 2).await;
}

/// Kills the real process while a payment is with the bank.
async fn crash(store: Backend, fault: WriteFault, attempts: usize) {
    let mut world = World::without_gateway(store, None).await;
    world.edit("procura.toml", "timeout = \"5s\"", "timeout = \"3s\"");
    let served = Served::start(&mut world).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.propose("pay_payee", &payment("10.00")).await;
    let signature = pair.signature(&asked).await;
    let customer = pair.customer.clone();
    world.bank.queue_fault(fault, 1).unwrap();
    tokio::spawn(async move { customer.submit(&signature).await });
    eventually("the bank had the request", async || world.asked_bank(SEND) == 1).await;
    drop(served);

    let _served = Served::start(&mut world).await;
    eventually("it was performed", async || {
        let status = pair.status(&asked).await;
        assert!(["performing", "unknown", "performed"].contains(&status.as_str()), "{status}");
        status == "performed"
    })
    .await;
    assert_eq!((world.paid().len(), world.asked_bank(SEND)), (1, attempts));
}

async fn an_agent_that_repeats_its_call_hears_no_before_it_can_ask_again(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let decline = async || {
        let asked = pair.propose("pay_payee", &payment("10.00")).await;
        pair.customer.press(&pair.open(asked.at("/approval/url")).await, "Decline").await.unwrap();
        asked
    };
    decline().await;
    assert_eq!(pair.call("pay_payee", &payment("10.00")).await.error(), "approval_declined");
    assert_eq!(pair.status(&decline().await).await, "declined");
    pair.propose("pay_payee", &payment("10.00")).await;
}

async fn a_success_without_the_banks_reference_is_no_proof(store: Backend) {
    let world = World::start_with(store, |world| {
        without_find(world);
        world.edit("catalog.toml", "reference = \"id\"", "reference = \"absent\"");
    })
    .await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.pay(&payment("10.00")).await;
    assert_eq!(pair.status(&asked).await, "unknown");
    assert!(pair.account().await.text().contains("Not confirmed yet Pay 10.00 USD"));
}
