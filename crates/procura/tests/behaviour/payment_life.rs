//! A payment after the bank has accepted it: pending, and days later settled, rejected or returned.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use procura_formats::base64url;
use procura_rules::operation::{OperationStatus, SettlementState};
use procura_sandbox::agent::GatewayReply;
use procura_sandbox::bank::WriteFault;
use serde_json::{Value, json};

use crate::bank_api::Relay;
use crate::evidence::id_of;
use crate::mandates::{keyed, limits};
use crate::untidy_bank::{LOOK_UPS, PAYMENTS, answer, latest, left};
use crate::webhooks;
use crate::world::{Backend, Pair, World, eventually, with};

on_both_stores!(
    a_pending_payment_is_polled_ever_less_often_until_it_is_final,
    a_late_rejection_or_return_frees_the_limits_though_nobody_asks,
    news_from_the_bank_shows_the_same_everywhere,
    news_of_a_rejection_outlasts_an_api_that_lags,
    late_news_does_not_revive_what_a_look_up_found_rejected,
    news_that_confirms_a_rejection_outlasts_an_api_that_lags,
    an_unlisted_status_that_says_done_is_not_polled,
    news_waits_for_the_reply_to_the_request_itself,
    a_location_alone_is_an_acceptance_that_can_be_followed_up,
);

async fn with_mandate(world: &World) -> Pair {
    let pair = world.connect("cust-1001").await;
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "500.00" }))).await).await;
    pair
}

async fn start(store: Backend, changes: &str) -> (World, Relay, Pair) {
    let mut world = World::without_gateway(store, None).await;
    let bank = Relay::start(&world, "").await;
    world.amend_catalog(changes);
    world.start_node().await;
    let pair = with_mandate(&world).await;
    (world, bank, pair)
}

/// The operation as it is stored. An agent's or a page's look at it would itself ask the bank.
async fn stored(world: &World, paid: &GatewayReply) -> procura_rules::operation::Operation {
    world.read().await.operation(&id_of(paid)).await.unwrap().unwrap()
}

async fn spent_today(world: &World, paid: &GatewayReply) -> i64 {
    let operation = stored(world, paid).await;
    world.read().await.totals(operation.customer(), operation.agent(), world.now()).await.unwrap().agent.day
}

fn receipt_claims(report: &GatewayReply) -> Value {
    serde_json::from_slice(&base64url::decode(report.at("/receipt").split('.').nth(1).unwrap()).unwrap())
        .unwrap()
}

async fn a_pending_payment_is_polled_ever_less_often_until_it_is_final(store: Backend) {
    let (world, bank, pair) = start(store, "").await;
    let paid = pair.call("pay_payee", &keyed("100.00")).await;
    assert!(paid.at("/note").contains("pending"), "{paid:?}");

    // Moves the clock to the next look-up, waits for that, and returns the wait that follows it in seconds.
    let poll = async || {
        let due = stored(&world, &paid).await.poll_at().unwrap();
        let asked = bank.seen(LOOK_UPS).len();
        world.advance(&format!("{}s", due.duration_since(world.now()).as_secs() + 1));
        eventually("the bank was asked", async || bank.seen(LOOK_UPS).len() > asked).await;
        stored(&world, &paid).await.poll_at().map(|next| next.duration_since(due).as_secs())
    };
    let waits = [poll().await.unwrap(), poll().await.unwrap(), poll().await.unwrap()];
    assert!(waits[0] >= 10 && waits[1] > waits[0] && waits[2] >= 40, "{waits:?}");

    world.bank.set_payment_status(paid.at("/result/id"), "settled").unwrap();
    poll().await;
    eventually("it settled", async || {
        stored(&world, &paid).await.settlement() == Some(SettlementState::Settled)
    })
    .await;
    assert!(stored(&world, &paid).await.poll_at().unwrap().duration_since(world.now()).as_hours() >= 23);
    assert!(world.read().await.unconfirmed_operations(10).await.unwrap().is_empty());

    world.bank.set_payment_status(paid.at("/result/id"), "returned").unwrap();
    poll().await;
    eventually("it came back", async || {
        stored(&world, &paid).await.settlement() == Some(SettlementState::Returned)
    })
    .await;
    assert_eq!((stored(&world, &paid).await.poll_at(), bank.seen(PAYMENTS).len()), (None, 1));
    world.command("log verify");
}

async fn a_late_rejection_or_return_frees_the_limits_though_nobody_asks(store: Backend) {
    let (world, _bank, pair) = start(store, "").await;
    let rejected = pair.call("pay_payee", &keyed("100.00")).await;
    let returned = pair.call("pay_payee", &keyed("50.00")).await;
    let pending = pair.call("pay_payee", &keyed("7.00")).await;
    assert_eq!((spent_today(&world, &pending).await, left(&pair).await.as_str()), (15_700, "343.00"));

    world.bank.set_payment_status(rejected.at("/result/id"), "rejected").unwrap();
    world.bank.set_payment_status(returned.at("/result/id"), "returned").unwrap();
    world.advance("1m");
    eventually("both were freed", async || spent_today(&world, &pending).await == 700).await;
    assert_eq!(left(&pair).await, "493.00");
    let rejected = stored(&world, &rejected).await;
    assert_eq!((rejected.stored_state().status(), rejected.poll_at()), (OperationStatus::Failed, None));
    world.command("log verify");
}

async fn news_from_the_bank_shows_the_same_everywhere(store: Backend) {
    let (world, hits) = webhooks::start(store, StatusCode::NO_CONTENT).await;
    let pair = with_mandate(&world).await;
    let api = world.api("administrator");
    let paid = pair.call("pay_payee", &keyed("100.00")).await;
    let (id, reference) = (paid.at("/operation_id"), paid.at("/result/id"));
    let is_announced = |stage: &str| {
        hits.lock().unwrap().iter().filter(|hit| hit.body["data"]["settlement"] == stage).count() == 1
    };

    // The bank's API goes on saying "submitted" throughout.
    for (status, stage, heading, report) in [
        ("submitted", "pending", "Pending", "It was still pending."),
        ("settled", "settled", "Settled", "It settled."),
        ("RETURNED", "returned", "Returned", "It was returned."),
    ] {
        for _ in 0..2 {
            let done = api.act("report_status", json!({ "reference": reference, "status": status })).await;
            assert_eq!(done.at("/message"), format!("{id} is performed, and {stage}."));
        }
        let told = latest(&pair, &paid).await;
        assert_eq!([told.at("/status"), told.at("/settlement")], ["performed", stage]);
        assert_eq!(receipt_claims(&told)["settlement"], stage);
        let page = pair.open(&world.url(&format!("/approve/{id}"))).await;
        assert!(page.html.contains(&format!("<h1>{heading}</h1>")), "{}", page.text());
        assert!(
            api.get(&format!("operation?id={id}"))
                .await
                .body
                .to_string()
                .contains(&format!(r#""settlement":"{stage}""#))
        );
        assert!(world.command(&format!("find {id}")).contains(stage));
        eventually("one webhook said so", async || is_announced(stage)).await;
        let evidence = world.evidence(&paid).await;
        evidence.verify().unwrap();
        assert!(evidence.text("report.html").contains(report), "{report}");
    }
    for status in ["settled", "rejected"] {
        let late = api.act("report_status", json!({ "operation": id, "status": status })).await;
        assert!(late.at("/message").ends_with("returned."), "{late:?}");
    }
    assert_eq!(world.command("log staff").matches("was reported as").count(), 2);

    let waiting = pair.propose("pay_payee", &with(keyed("1.00"), "payee", "landlord-4")).await;
    for (news, status, words) in [
        (json!({ "operation": id, "status": "on_hold" }), 400, "`outcome.states`"),
        (json!({ "operation": id, "reference": "other", "status": "failed" }), 400, "another reference"),
        (json!({ "reference": "other", "status": "failed" }), 404, "No operation has"),
        (json!({ "status": "failed" }), 400, "Say which"),
        (json!({ "operation": id_of(&waiting), "status": "settled" }), 400, "not been sent"),
    ] {
        let refused = api.post("report_status", news).await;
        assert!(refused.status == status && refused.at("/error_description").contains(words), "{refused:?}");
    }
    assert_eq!(
        world
            .api("viewer")
            .post("report_status", json!({ "operation": id, "status": "failed" }))
            .await
            .status,
        403
    );
}

async fn news_of_a_rejection_outlasts_an_api_that_lags(store: Backend) {
    let (world, bank, pair) = start(store, "").await;
    let api = world.api("administrator");
    let report = async |paid: &GatewayReply, status: &str| {
        api.act("report_status", json!({ "operation": id_of(paid), "status": status })).await;
        latest(&pair, paid).await.at("/status").to_owned()
    };
    let paid = pair.call("pay_payee", &keyed("100.00")).await;
    assert_eq!([report(&paid, "rejected").await, report(&paid, "submitted").await], ["failed", "failed"]);
    assert_eq!((spent_today(&world, &paid).await, left(&pair).await.as_str()), (0, "500.00"));
    api.act("report_status", json!({ "reference": paid.at("/result/id"), "status": "rejected" })).await;
    // A failure lets the agent pay again, so word that the money has arrived still counts.
    world.bank.set_payment_status(paid.at("/result/id"), "settled").unwrap();
    assert_eq!(latest(&pair, &paid).await.at("/settlement"), "settled");

    bank.play(|seen| seen.line.contains(" /v1/payments").then(|| answer(500, "")));
    let lost = pair.call("pay_payee", &keyed("20.00")).await;
    assert_eq!([lost.at("/status"), &report(&lost, "submitted").await], ["unknown", "performed"]);
    api.act("report_status", json!({ "operation": id_of(&lost), "reference": "p-9", "status": "settled" }))
        .await;
    let returned = api.act("report_status", json!({ "reference": "p-9", "status": "returned" })).await;
    assert!(returned.at("/message").ends_with("returned."), "{returned:?}");
}

/// A payment that a look-up has found rejected.
async fn found_rejected(world: &World, pair: &Pair) -> GatewayReply {
    let paid = pair.call("pay_payee", &keyed("100.00")).await;
    world.bank.set_payment_status(paid.at("/result/id"), "rejected").unwrap();
    assert_eq!(latest(pair, &paid).await.at("/status"), "failed");
    paid
}

async fn late_news_does_not_revive_what_a_look_up_found_rejected(store: Backend) {
    let (world, _bank, pair) = start(store, "").await;
    let paid = found_rejected(&world, &pair).await;
    for (status, expected) in [("pending", OperationStatus::Failed), ("settled", OperationStatus::Performed)]
    {
        let news = json!({ "operation": id_of(&paid), "status": status });
        world.api("administrator").act("report_status", news).await;
        assert_eq!(stored(&world, &paid).await.stored_state().status(), expected, "{status}");
    }
}

async fn news_that_confirms_a_rejection_outlasts_an_api_that_lags(store: Backend) {
    let (world, bank, pair) = start(store, "").await;
    let paid = found_rejected(&world, &pair).await;
    let news = json!({ "operation": id_of(&paid), "status": "rejected" });
    world.api("administrator").act("report_status", news).await;
    let row = json!({ "id": paid.at("/result/id"), "status": "submitted", "idempotency_key": id_of(&paid) });
    bank.answer(LOOK_UPS, 200, &[], &json!({ "data": [row] }).to_string());
    assert_eq!(latest(&pair, &paid).await.at("/status"), "failed");
}

async fn an_unlisted_status_that_says_done_is_not_polled(store: Backend) {
    let (world, bank, pair) = start(store, "actions.pay_payee.outcome.states = \"\"").await;
    let statuses =
        [("submitted", true), ("success", false), ("executed", false), ("booked", false), ("ACSC", false)];
    for (amount, (status, is_polled)) in (1..).zip(statuses) {
        bank.answer(PAYMENTS, 200, &[], &json!({ "id": status, "status": status }).to_string());
        let paid = pair.call("pay_payee", &keyed(&format!("{amount}.00"))).await;
        assert_eq!(paid.at("/status"), "performed", "{status}");
        assert_eq!(stored(&world, &paid).await.poll_at().is_some(), is_polled, "{status}");
    }
}

async fn news_waits_for_the_reply_to_the_request_itself(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.propose("pay_payee", &keyed("10.00")).await;
    let (signature, customer) = (pair.signature(&asked).await, pair.customer.clone());
    world.bank.queue_fault(WriteFault::StallAfter, 1).unwrap();
    tokio::spawn(async move { customer.submit(&signature).await });
    eventually("the bank had the request", async || world.asked_bank(PAYMENTS) == 1).await;
    let news = json!({ "operation": id_of(&asked), "status": "rejected" });
    let refused = world.api("administrator").post("report_status", news).await;
    assert!(refused.status == 409 && refused.at("/error") == "too_early", "{refused:?}");
}

async fn a_location_alone_is_an_acceptance_that_can_be_followed_up(store: Backend) {
    let changes = r#"[actions.pay_payee.outcome]
        reference = ""
        find = { request.route = "GET /v1/jobs/{operation.reference}/status", rows = "", key = "" }"#;
    let (world, bank, pair) = start(store, changes).await;
    let play = |status: &'static str| {
        bank.play(move |seen| match seen.line.as_str() {
            PAYMENTS => Some(
                (
                    StatusCode::ACCEPTED,
                    [
                        ("location", "http://127.0.0.1:1/v1/jobs/j%3A7?v=2"),
                        ("content-type", "application/json"),
                    ],
                    r#"{ "message": "Accepted" }"#,
                )
                    .into_response(),
            ),
            "GET /v1/jobs/j%3A7/status" => Some(answer(200, json!({ "status": status }))),
            _ => None,
        });
    };
    play("submitted");
    let paid = pair.call("pay_payee", &keyed("100.00")).await;
    assert_eq!([paid.at("/status"), paid.at("/settlement")], ["performed", "pending"]);
    assert_eq!(receipt_claims(&pair.operation(&paid).await)["reference"], "j:7");
    play("rejected");
    world.advance("1m");
    eventually("it failed", async || {
        stored(&world, &paid).await.stored_state().status() == OperationStatus::Failed
    })
    .await;

    bank.answer(PAYMENTS, 202, &[], "");
    assert_eq!(pair.call("pay_payee", &keyed("1.00")).await.at("/status"), "unknown");
}
