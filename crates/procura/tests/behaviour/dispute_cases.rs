//! A dispute is a case: payments are added to it, its earliest notice stands, and it counts only what was lost.

use jiff::{SignedDuration, Timestamp};
use procura_evidence::Finding;
use procura_rules::dispute::{Amendment, Dispute, DisputedOperations};
use procura_rules::record::Event;
use procura_rules::regulation_e::Circumstances;
use procura_sandbox::agent::GatewayReply;
use procura_service::packages::PackageScope;
use serde_json::{Value, json};

use crate::bank_api::Relay;
use crate::evidence::{STAFF, id_of, only};
use crate::world::{ALL_SCOPES, Backend, Pair, World, payment};

on_both_stores!(
    adding_a_payment_in_any_way_keeps_the_earliest_notice_and_the_facts,
    only_a_correction_with_a_reason_moves_the_notice,
    an_operation_is_in_one_dispute_and_one_notice_binds_an_agent,
    adding_never_joins_two_disputes_and_opening_says_when_it_does,
    a_payment_that_is_taken_out_keeps_its_notice,
    a_dispute_over_payments_that_all_came_back_says_so,
    an_agent_that_is_connected_again_has_a_dispute_of_its_own,
    overlapping_disputes_of_format_1_count_as_one,
    a_later_record_cannot_quietly_move_the_notice,
    a_returned_payment_is_no_loss_wherever_it_is_shown,
    a_page_and_a_report_say_when_the_bank_could_not_be_asked,
);

pub(crate) fn days_ago(world: &World, days: i64) -> Timestamp {
    world.now() - SignedDuration::from_hours(24 * days)
}

pub(crate) async fn pay_each<const N: usize>(pair: &Pair, amounts: [&str; N]) -> [GatewayReply; N] {
    let mut paid = Vec::new();
    for amount in amounts {
        paid.push(pair.pay(&payment(amount)).await);
    }
    paid.try_into().unwrap()
}

/// Returns the dispute's id.
pub(crate) async fn open(world: &World, paid: &[&GatewayReply], mut facts: Value) -> String {
    facts["operations"] = paid.iter().map(|reply| json!(id_of(reply))).collect();
    world.api("administrator").act("open_dispute", facts).await.at("/dispute").to_owned()
}

pub(crate) async fn file(world: &World, dispute: &str) -> GatewayReply {
    world.api("viewer").get(&format!("dispute?id={dispute}")).await
}

async fn open_disputes(world: &World) -> usize {
    world.api("viewer").get("overview").await.body["disputes"].as_array().unwrap().len()
}

/// What the customer and the bank bear if the agent exceeded its authority. The staff's page and the report of
/// `paid` must agree on that.
async fn shares(world: &World, dispute: &str, paid: &GatewayReply) -> [String; 2] {
    let file = file(world, dispute).await;
    let [customer, bank] = ["consumer", "bank"]
        .map(|who| file.at(&format!("/regulation_e/if_authority_exceeded/{who}_liability")).to_owned());
    let report = world.evidence(paid).await.text("report.html");
    assert!(report.contains(&format!("bears ${customer}</strong>, and the bank ${bank}")), "{report}");
    [customer, bank]
}

async fn adding_a_payment_in_any_way_keeps_the_earliest_notice_and_the_facts(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let paid = pay_each(&pair, ["100.00", "200.00", "30.00", "40.00", "50.00", "60.00"]).await;
    let notified = days_ago(&world, 7);
    let facts = json!({
        "notified": notified, "learned": days_ago(&world, 8), "statement_sent": "2020-01-02",
    });
    let id = open(&world, &[&paid[0]], facts).await;
    let first = file(&world, &id).await.body["dispute"].clone();

    // Over all of its operations, with every field empty, and then over a new one with that payment's own dates.
    assert_eq!(open(&world, &[&paid[0], &paid[1]], json!({})).await, id);
    assert_eq!(shares(&world, &id, &paid[0]).await, ["0.00", "300.00"]);
    let later = json!({ "notified": days_ago(&world, 1), "learned": days_ago(&world, 2), "statement_sent": "2020-02-02" });
    assert_eq!(open(&world, &[&paid[2]], later).await, id);
    let said = world.command(&format!("dispute add {id} {}", id_of(&paid[3])));
    assert!(said.contains("The earliest notice") && said.contains("Operations in it: 4"), "{said}");
    world
        .api("administrator")
        .act("add_to_dispute", json!({ "dispute": id, "operations": [id_of(&paid[4])] }))
        .await;
    let staff_browser = world.staff_browser("disputes");
    let page = world.staff_page(&staff_browser, &format!("/dispute?id={id}")).await;
    let mut form = page.form("Add those that are ticked").unwrap();
    let page = staff_browser.submit(form.set("operations", id_of(&paid[5]).as_str())).await.unwrap();
    assert!(page.text().contains("the bank 480.00"), "{}", page.text());

    let last = file(&world, &id).await.body["dispute"].clone();
    assert_eq!((&last["notified"], &last["circumstances"]), (&first["notified"], &first["circumstances"]));
    assert_eq!(shares(&world, &id, &paid[5]).await, ["0.00", "480.00"]);
    assert_eq!(world.findings("cust-1001").await, [Finding::AfterNotice; 6]);
    assert_eq!(open_disputes(&world).await, 1);

    // An earlier notice than the one that stands takes its place.
    let earlier = days_ago(&world, 9);
    open(&world, &[&paid[0]], json!({ "notified": earlier })).await;
    assert_eq!(file(&world, &id).await.at("/dispute/notified"), earlier.to_string());
}

async fn only_a_correction_with_a_reason_moves_the_notice(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let [first, second] = pay_each(&pair, ["100.00", "200.00"]).await;
    let [others] = pay_each(&world.another_agent(&pair).await, ["7.00"]).await;
    let facts = json!({ "notified": days_ago(&world, 7), "learned": days_ago(&world, 8), "statement_sent": "2020-01-02" });
    let id = open(&world, &[&first, &second, &others], facts).await;
    assert_eq!(world.evidence(&others).await.finding().0, Finding::AfterNotice);

    let api = world.api("administrator");
    let all = [&first, &second, &others].map(id_of);
    for (mut correction, expected) in [
        (json!({ "notified": world.now(), "reason": " " }), "Say why"),
        (json!({}), "changes nothing"),
        (json!({ "notified": days_ago(&world, -1) }), "in the future"),
        (json!({ "notified": days_ago(&world, 9) }), "after they told the bank"),
        (json!({ "statement_sent": "2020-01-03", "clear": ["statement_sent"] }), "both given and cleared"),
        (json!({ "remove": [procura_rules::OperationId::random()] }), "not in this dispute"),
        (json!({ "remove": all }), "at least one operation"),
    ] {
        correction["dispute"] = json!(id);
        correction.as_object_mut().unwrap().entry("reason").or_insert(json!("A slip"));
        let refused = api.post("correct_dispute", correction).await;
        assert!(refused.at("/error_description").contains(expected), "{refused:?}");
    }

    // The other agent's payment was added by mistake, so the notice no longer binds that agent.
    world.command(&format!("dispute correct {id} --remove {} --reason mistaken", id_of(&others)));
    assert_eq!(world.evidence(&others).await.finding().0, Finding::Signed);
    assert_eq!(shares(&world, &id, &first).await, ["0.00", "300.00"]);

    world.advance("2m");
    let staff_browser = world.staff_browser("disputes");
    let mut form = world
        .staff_page(&staff_browser, &format!("/dispute?id={id}"))
        .await
        .form("Correct the dispute")
        .unwrap();
    let now = world.now().in_tz("America/New_York").unwrap().strftime("%Y-%m-%dT%H:%M").to_string();
    form.set("notified", &now).set("clear", "statement_sent").set("reason", "Sam typed the wrong week");
    assert_eq!(staff_browser.submit(&form).await.unwrap().status, 200);
    assert_eq!(shares(&world, &id, &first).await, ["300.00", "0.00"]);
    let facts = file(&world, &id).await.body["dispute"]["circumstances"].clone();
    assert!(facts["learned"].is_string() && facts["statement_sent"].is_null(), "{facts}");

    let evidence = world.evidence(&second).await;
    assert_eq!(evidence.finding().0, Finding::Signed);
    assert!(evidence.text("report.html").contains("The time of notice was changed from"));
    assert!(!evidence.text(&evidence.name("records/grant")).contains("Sam typed"));
    assert!(world.command("log staff").contains("(Sam typed the wrong week) by the bank's staff (disputes)"));
    world.services().await.auditor.audit(|_, _| {}).await.unwrap();
}

async fn an_operation_is_in_one_dispute_and_one_notice_binds_an_agent(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let [first, second] = pay_each(&pair, ["100.00", "200.00"]).await;
    let [others] = pay_each(&world.another_agent(&pair).await, ["7.00"]).await;
    let api = world.api("administrator");
    let id = open(&world, &[&first], json!({ "notified": days_ago(&world, 7) })).await;
    let apart = open(&world, &[&others], json!({})).await;
    assert_ne!(apart, id);
    let both = world.export(PackageScope::Operations([id_of(&first), id_of(&others)].into())).await;
    assert!(both.text("report.html").contains("in separate disputes"));

    // Closing a dispute does not take back its notice.
    api.act("close_dispute", json!({ "dispute": id })).await;
    assert_eq!(open(&world, &[&second], json!({})).await, id);
    assert_eq!(world.evidence(&second).await.finding().0, Finding::AfterNotice);
    assert_eq!(shares(&world, &id, &second).await, ["0.00", "300.00"]);
    assert_eq!(open_disputes(&world).await, 2);

    assert_eq!(open(&world, &[&second, &others], json!({})).await, id);
    assert_eq!(open_disputes(&world).await, 1);
    assert_eq!(shares(&world, &apart, &others).await, ["0.00", "307.00"]);
    let disputes = api.get(&format!("operation?id={}", id_of(&others))).await.body["disputes"].clone();
    assert_eq!((disputes.as_array().unwrap().len(), &disputes[0]["id"]), (1, &json!(id)));
    let refused = api.post("close_dispute", json!({ "dispute": apart })).await;
    assert!(refused.at("/error_description").contains(&format!("part of {id}")), "{refused:?}");

    let stranger = world.connect("cust-1002").await;
    let bill =
        json!({ "from_account": "chk-1002", "payee": "dentist-2", "amount": "1.00", "currency": "USD" });
    let theirs = id_of(&stranger.propose("pay_payee", &bill).await);
    let refused = api.post("add_to_dispute", json!({ "dispute": id, "operations": [theirs] })).await;
    assert!(refused.at("/error_description").contains("more than one customer"), "{refused:?}");
    world.services().await.auditor.audit(|_, _| {}).await.unwrap();
}

async fn adding_never_joins_two_disputes_and_opening_says_when_it_does(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let [own] = pay_each(&pair, ["100.00"]).await;
    let others = pay_each(&world.another_agent(&pair).await, ["7.00", "8.00"]).await;
    let first = open(&world, &[&own], json!({})).await;
    let second = open(&world, &[&others[0]], json!({ "notified": days_ago(&world, 7) })).await;
    for other in &others {
        let (added, said) = world.cli(&["dispute", "add", &first, id_of(other).as_str()]);
        assert!(!added && said.contains(&format!("Add it to {second}")), "{said}");
    }
    assert_eq!(open_disputes(&world).await, 2);
    assert_eq!(shares(&world, &first, &own).await, ["100.00", "0.00"]);

    let said = world.command(&format!("dispute open {} {}", id_of(&own), id_of(&others[1])));
    assert!(said.contains(&format!("have become part of it: {second}")), "{said}");
}

async fn a_payment_that_is_taken_out_keeps_its_notice(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let [own] = pay_each(&pair, ["100.00"]).await;
    let others = pay_each(&world.another_agent(&pair).await, ["7.00", "8.00"]).await;
    let notified = days_ago(&world, 7);
    let first = open(&world, &[&own], json!({})).await;
    open(&world, &[&others[0]], json!({ "notified": notified })).await;
    open(&world, &[&own, &others[0]], json!({})).await;
    let taken_out = id_of(&others[0]);
    world.command(&format!(
        "dispute correct {first} --remove {taken_out} --notified {} --reason slip",
        world.now()
    ));
    assert_eq!(shares(&world, &first, &own).await, ["100.00", "0.00"]);

    let opened = world.api("administrator").act("open_dispute", json!({ "operations": [taken_out] })).await;
    let again = opened.at("/dispute");
    assert_eq!(file(&world, again).await.at("/dispute/notified"), notified.to_string());
    assert!(opened.at("/message").contains("carried over"), "{opened:?}");
    assert_eq!(shares(&world, again, &others[0]).await, ["0.00", "7.00"]);

    // Once staff have made that notice later on purpose, it does not come back.
    world.command(&format!("dispute correct {again} --notified {} --reason slip", world.now()));
    world.command(&format!("dispute add {again} {}", id_of(&others[1])));
    assert_eq!(shares(&world, again, &others[1]).await, ["15.00", "0.00"]);
    world.services().await.auditor.audit(|_, _| {}).await.unwrap();
}

async fn a_dispute_over_payments_that_all_came_back_says_so(store: Backend) {
    let world = World::start(store).await;
    let paid = pay_each(&world.connect("cust-1001").await, ["100.00", "200.00"]).await;
    let id = open(&world, &paid.each_ref(), json!({})).await;
    world.bank.set_payment_status("pay-1", "returned").unwrap();
    world.bank.set_payment_status("pay-2", "failed").unwrap();
    let said = world.command(&format!("dispute show {id}"));
    assert!(said.contains("No payment here has taken money that has not come back"), "{said}");
    assert!(!said.contains("No transfer is disputed"), "{said}");
}

async fn an_agent_that_is_connected_again_has_a_dispute_of_its_own(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    let [oldest] = pay_each(&pair, ["10.00"]).await;
    pair.press("Disconnect").await;
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    let [before] = pay_each(&pair, ["20.00"]).await;
    let id = open(&world, &[&before], json!({})).await;
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    let [after] = pay_each(&pair, ["40.00"]).await;

    let own = open(&world, &[&after], json!({})).await;
    assert_ne!(own, id);
    assert_eq!(open(&world, &[&oldest], json!({})).await, id);
    assert_eq!(world.evidence(&after).await.finding().0, Finding::Signed);
    assert_eq!(shares(&world, &own, &after).await, ["40.00", "0.00"]);
    assert_eq!(shares(&world, &id, &oldest).await, ["30.00", "0.00"]);
    world.services().await.auditor.audit(|_, _| {}).await.unwrap();
}

/// Stores and records a dispute just as it is given.
async fn insert_dispute(world: &World, dispute: &Dispute) {
    let chain = world.chain("cust-1001").await;
    let mut tx = world.store().begin_shared(Some(&dispute.customer)).await.unwrap();
    tx.put_dispute(dispute).unwrap();
    let notice = Event::Notice(Box::new(dispute.clone()));
    tx.record(&STAFF.record_of(notice, chain, Some(&dispute.customer), world.now())).unwrap();
    tx.commit().await.unwrap();
}

/// As format 1 opened one, with no regard for any other. `None` is a notice that was left empty.
async fn insert_new_dispute(world: &World, paid: &[&GatewayReply], notified: Option<Timestamp>) -> Dispute {
    let mut operations = Vec::new();
    for reply in paid {
        operations.extend(world.read().await.operation(&id_of(reply)).await.unwrap());
    }
    let now = world.now();
    let chosen = DisputedOperations::of(&operations).unwrap();
    let dispute = Dispute::open(&chosen, notified.unwrap_or(now), Circumstances::default(), now).unwrap();
    insert_dispute(world, &dispute).await;
    dispute
}

async fn overlapping_disputes_of_format_1_count_as_one(store: Backend) {
    let world = World::start(store).await;
    let paid = pay_each(&world.connect("cust-1001").await, ["100.00", "200.00", "30.00", "40.00"]).await;
    insert_new_dispute(&world, &[&paid[0]], Some(days_ago(&world, 7))).await;
    let id = insert_new_dispute(&world, &[&paid[0], &paid[1]], None).await.id.to_string();
    let overlapping = insert_new_dispute(&world, &[&paid[1], &paid[2]], None).await.id.to_string();
    assert_eq!(shares(&world, &overlapping, &paid[2]).await, ["0.00", "330.00"]);
    assert_eq!(open_disputes(&world).await, 1);
    assert_eq!(world.findings("cust-1001").await, [Finding::AfterNotice; 4]);

    assert_eq!(open(&world, &[&paid[3]], json!({})).await, id);
    world.command(&format!("dispute correct {id} --notified {} --reason slip", world.now()));
    assert_eq!(shares(&world, &id, &paid[0]).await, ["370.00", "0.00"]);
    world.command(&format!("dispute close {id}"));
    assert!(world.read().await.held_customers().await.unwrap().is_empty());
    assert_eq!(world.findings("cust-1001").await, [Finding::Signed; 4]);
}

async fn a_later_record_cannot_quietly_move_the_notice(store: Backend) {
    let world = World::start(store).await;
    let [paid] = pay_each(&world.connect("cust-1001").await, ["100.00"]).await;
    let services = world.services().await;
    let notified = Some(days_ago(&world, 7));
    let honest =
        services.disputes.open(&STAFF, &only(&paid), notified, Circumstances::default()).await.unwrap();
    insert_dispute(&world, &Dispute { notified: world.now(), amendment: Some(Amendment::Added), ..honest })
        .await;
    assert_eq!(world.evidence(&paid).await.finding().0, Finding::AfterNotice);
}

async fn a_returned_payment_is_no_loss_wherever_it_is_shown(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let paid = pay_each(&pair, ["100.00", "200.00", "30.00", "40.00", "5.00"]).await;
    let id = open(&world, &paid.each_ref(), json!({})).await;
    assert_eq!(shares(&world, &id, &paid[0]).await, ["375.00", "0.00"]);

    // Each way in is the first to hear of one more.
    world.bank.set_payment_status("pay-1", "returned").unwrap();
    let page = world.staff_page(&world.staff_browser("viewer"), &format!("/dispute?id={id}")).await.text();
    assert!(
        page.contains("bears 275.00") && page.contains("returned") && !page.contains("could not be asked"),
        "{page}"
    );

    world.bank.set_payment_status("pay-2", "failed").unwrap();
    let own = pair.open(paid[4].at("/approval/url")).await;
    let report = pair.customer.press(&own, "Download the report").await.unwrap().text();
    assert!(
        report.contains("bears $75.00") && report.contains("Not counted: the payment of 200.00"),
        "{report}"
    );

    world.bank.set_payment_status("pay-3", "returned").unwrap();
    world.command(&format!("dispute export {id} --out dispute.zip"));
    let zip = std::fs::read(world.dir.path().join("dispute.zip")).unwrap();
    let report =
        String::from_utf8(procura_evidence::PackageFiles::unzip(&zip).unwrap().0["report.html"].clone())
            .unwrap();
    assert!(report.contains("bears $45.00") && !report.contains("could not be asked"), "{report}");

    world.bank.set_payment_status("pay-4", "returned").unwrap();
    assert!(world.command(&format!("dispute show {id}")).contains("bears $5.00"));
    assert!(world.evidence(&paid[3]).await.finding().1.contains("it is no loss"));
    world.services().await.auditor.audit(|_, _| {}).await.unwrap();
}

async fn a_page_and_a_report_say_when_the_bank_could_not_be_asked(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    let relay = Relay::start(&world, "token = { file = \"secret\" }\ntimeout = \"30s\"").await;
    world.start_node().await;
    let pair = world.connect("cust-1001").await;
    let paid =
        pay_each(&pair, ["1.00", "2.00", "3.00", "4.00", "5.00", "6.00", "7.00", "8.00", "9.00"]).await;
    let id = open(&world, &paid.each_ref(), json!({})).await;
    assert_eq!(file(&world, &id).await.body["status_unconfirmed"], json!([]));

    relay.answer("GET /v1/payments", 500, &[], "{}");
    let page = world.staff_page(&world.staff_browser("viewer"), &format!("/dispute?id={id}")).await.text();
    assert!(page.contains("could not be asked") && page.contains("bears 45.00"), "{page}");
    let evidence = world.evidence(&paid[0]).await;
    assert!(evidence.finding().1.contains("could not be asked"));
    assert!(evidence.text("report.html").contains("Its latest status is not known"));
    assert!(
        evidence
            .verify()
            .unwrap()
            .summary
            .missing
            .iter()
            .any(|line| line.contains("The latest status of 1 request"))
    );

    // The gateway stops polling a payment that has settled, so each look-up below is for the dispute.
    for payment in &paid {
        let news = json!({ "operation": id_of(payment), "status": "settled" });
        world.api("administrator").act("report_status", news).await;
    }
    // A bank that hangs gets a few look-ups at once, and no more after the time for them all has passed.
    relay.answer("GET /v1/payments", 200, &[("stall", "yes")], "{}");
    let services = world.services().await;
    let unanswered =
        services.staff_views.dispute_details(&STAFF, &id.clone().try_into().unwrap()).await.unwrap();
    assert_eq!((unanswered.status_unconfirmed.len(), relay.seen("GET /v1/payments").len()), (9, 8));

    relay.play(|_| None);
    std::fs::remove_file(world.dir.path().join("secret")).unwrap();
    assert!(
        world.command(&format!("dispute show {id}")).contains("could not be asked for the latest status")
    );
    assert!(world.command(&format!("dispute export {id} --out dispute.zip")).contains("cannot be asked"));
}
