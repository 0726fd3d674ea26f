//! What becomes of a signed application: its sending, its outcome, its package and its retention.

use axum::http::StatusCode;
use futures_util::future::join_all;
use procura_rules::CustomerId;
use procura_rules::record::Chain;
use procura_sandbox::bank::WriteFault;
use serde_json::json;

use super::{APPLY, ONBOARD, SIGN, TYPED};
use crate::evidence::STAFF;
use crate::webhooks;
use crate::world::{Backend, World, eventually};

on_both_stores!(
    a_mortgage_stays_pending_until_the_bank_decides,
    settling_one_waits_for_a_second_person_where_settling_does,
    the_bank_gets_it_once_whatever_is_repeated_or_lost,
    only_a_status_that_is_listed_as_settled_is_an_acceptance,
    one_that_is_being_sent_again_shows_and_can_be_neither_failed_nor_repeated,
    a_changed_package_does_not_verify,
    the_records_go_in_their_time_unless_they_are_held,
);

async fn a_mortgage_stays_pending_until_the_bank_decides(store: Backend) {
    let (world, hits) = webhooks::start(store, StatusCode::NO_CONTENT).await;
    let home = json!({ "loan_amount": "300000.00", "property_value": "400000.00", "property_address": "9 Elm Road" });
    let applicant = world.applicant_for(world.stranger(), "apply_for_mortgage", &home).await;
    let terms = applicant.terms(&[&TYPED[..], &[("yearly_income", "$95,000")]].concat()).await;
    assert!(terms.text().contains("written by the agent"), "{}", terms.text());
    let done = applicant.browser.press(&terms, SIGN).await.unwrap();
    assert!(done.text().contains("We have not decided yet"), "{}", done.text());
    let [sent] = world.onboardings().try_into().unwrap();
    assert_eq!(
        [&sent["mortgage"]["loan_amount"], &sent["applicant"]["yearly_income"]],
        [30_000_000, 9_500_000]
    );
    assert_eq!(applicant.report().await.at("/settlement"), "pending");

    let denial =
        json!({ "application": applicant.id(), "outcome": "failed", "reason": "Underwriting said no" });
    assert_eq!(world.api("viewer").post("settle_application", denial.clone()).await.status, 403);
    world.api("administrator").act("settle_application", denial).await;
    assert_eq!(applicant.report().await.at("/status"), "failed");
    assert!(applicant.evidence(&world).await.text("report.html").contains("entered it by hand"));
    assert!(world.command("find onb-1").contains(applicant.id().as_str()));

    eventually("the outbox was empty", async || world.count("outbox").await == 0).await;
    let hits = hits.lock().unwrap();
    let updates = hits.iter().filter(|hit| hit.body["type"] == "application.updated");
    let mut statuses: Vec<_> = updates.map(|hit| hit.body["data"]["status"].as_str().unwrap()).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, ["failed", "performed"]);
}

async fn settling_one_waits_for_a_second_person_where_settling_does(store: Backend) {
    let guard = |world: &World| {
        world.edit("procura.toml", "[rates]", "[second_person]\nactions = ['settle']\n[rates]")
    };
    let world = World::start_with(store, guard).await;
    let applicant = world.applicant().await;
    applicant.sign().await;
    let path = format!("/application?id={}", applicant.id());
    let asker = world.staff_browser("disputes");
    let mut form = world.staff_page(&asker, &path).await.form("Settle").unwrap();
    form.set("outcome", "performed").set("customer", "cust-1002").set("reason", "The ids were merged");
    assert!(asker.submit(&form).await.unwrap().text().contains("Waiting for a second person"));
    let viewer = world.api("viewer");
    assert_eq!(viewer.get(&path[1..]).await.at("/customer"), "cust-new-1");

    let second = world.staff_browser("administrator");
    second
        .submit(&world.staff_page(&second, "/requests").await.form("Approve and carry out").unwrap())
        .await
        .unwrap();
    assert_eq!(viewer.get(&path[1..]).await.at("/customer"), "cust-1002");
    assert!(viewer.get("journal").await.body.to_string().contains("of cust-1002 was settled"));
}

async fn the_bank_gets_it_once_whatever_is_repeated_or_lost(store: Backend) {
    let mut world = World::start(store).await;
    let second_node = world.start_node().await;
    let applicant = world.applicant().await;
    let twin = world.applicant().await;
    let [signature, twins] = [applicant.signature().await, twin.signature().await];
    world.bank.queue_fault(WriteFault::DropReply, 1).unwrap();
    let elsewhere = applicant.browser.http.post(format!("{second_node}{}", signature.action.path()));
    let taps = [applicant.browser.http.post(signature.action.clone()), elsewhere];
    join_all(taps.map(|tap| applicant.browser.navigate(tap.form(&signature.fields)))).await;

    let page = twin.browser.submit(&twins).await.unwrap();
    assert!(page.text().contains("We already have an application like this"), "{}", page.text());
    world.advance("1m");
    eventually("it was found", async || applicant.report().await.at("/status") == "performed").await;
    assert_eq!((world.asked_bank(ONBOARD), world.bank.customer_ids().len()), (1, 4));
    applicant.evidence(&world).await.verify().unwrap();

    // What never arrived is sent again, under the same key.
    let unlucky = world.applicant_for(world.stranger(), APPLY, &json!({ "product": "savings" })).await;
    let terms = unlucky.browser.fill_in_application(unlucky.url(), "newcomer-2", &TYPED).await.unwrap();
    world.bank.queue_fault(WriteFault::FailBefore, 1).unwrap();
    unlucky.browser.press(&terms, SIGN).await.unwrap();
    world.advance("1m");
    eventually("it was sent again", async || unlucky.report().await.at("/status") == "performed").await;
    let requests = world.bank.requests();
    let keys = requests.iter().filter_map(|request| request.headers.get("idempotency-key"));
    assert_eq!(keys.filter(|key| *key == unlucky.id().as_str()).count(), 2);
    unlucky.evidence(&world).await.verify().unwrap();
}

async fn only_a_status_that_is_listed_as_settled_is_an_acceptance(store: Backend) {
    let mut world = World::without_gateway(store, None).await;
    world.amend_catalog("actions.apply_for_account.outcome.states = ''");
    assert!(world.cli(&["check"]).1.contains("which of your statuses mean that an application is accepted"));

    // The sandbox bank says `opened`, and the customer's id is moved to where only a look-up's whole row has it.
    let nest = "{id: id, status: status, idempotency_key: idempotency_key, party: {id: customer_id}}";
    world.amend_catalog(&format!(
        r#"[actions.apply_for_account]
        response = ["party.id"]
        applicant.customer = "party.id"
        request.reshape = "{nest}"
        outcome.find.request.reshape = "{{data: data[].{nest}}}"
        outcome.states = {{ settled = ["opened"] }}
        [actions.apply_for_mortgage]
        outcome.states = {{ pending = [], returned = ["under_review"] }}"#
    ));
    world.start_node().await;
    let applicant = world.applicant().await;
    let signature = applicant.signature().await;
    world.bank.queue_fault(WriteFault::DropReply, 1).unwrap();
    assert!(applicant.browser.submit(&signature).await.unwrap().text().contains("Not confirmed yet"));
    world.advance("1m");
    let shown = async || world.api("viewer").get(&format!("application?id={}", applicant.id())).await;
    eventually("it was found", async || shown().await.at("/settlement") == "settled").await;
    assert_eq!(shown().await.at("/customer"), "cust-new-1");

    let home = json!({ "loan_amount": "1000", "property_value": "2000", "property_address": "9 Elm Road" });
    let rescinded = world.applicant_for(world.stranger(), "apply_for_mortgage", &home).await;
    let typed = [&TYPED[..], &[("yearly_income", "900")]].concat();
    let terms = rescinded.browser.fill_in_application(rescinded.url(), "newcomer-2", &typed).await.unwrap();
    assert!(rescinded.browser.press(&terms, SIGN).await.unwrap().text().contains("was not accepted"));
}

async fn one_that_is_being_sent_again_shows_and_can_be_neither_failed_nor_repeated(store: Backend) {
    let wait_longer = |world: &World| world.edit("procura.toml", "timeout = \"5s\"", "timeout = \"30s\"");
    let world = World::start_with(store, wait_longer).await;
    let applicant = world.applicant().await;
    let signature = applicant.signature().await;
    world.bank.queue_fault(WriteFault::FailBefore, 1).unwrap();
    world.bank.queue_fault(WriteFault::StallAfter, 1).unwrap();
    applicant.browser.submit(&signature).await.unwrap();
    world.advance("6s");
    eventually("it was sent again", async || world.asked_bank(ONBOARD) == 2).await;
    let denial =
        json!({ "application": applicant.id(), "outcome": "failed", "reason": "We have no trace of it" });
    let refused = world.api("administrator").post("settle_application", denial).await;
    assert!(refused.at("/error_description").contains("on its way"), "{refused:?}");
    assert!(world.command("status").contains("Unknown outcomes: 1"));

    let reworded = world.applicant_for(world.stranger(), APPLY, &json!({ "product": "savings" })).await;
    assert!(reworded.sign().await.text().contains("We already have an application like this"));
}

async fn a_changed_package_does_not_verify(store: Backend) {
    let world = World::start(store).await;
    let applicant = world.applicant().await;
    applicant.sign().await;
    let sound = applicant.evidence(&world).await;
    sound.verify().unwrap();
    let details = sound.members.0.keys().find(|name| sound.text(name).contains("\"typed\"")).unwrap();
    for (from, to) in [("987654320", "987654321"), ("Four", "Five")] {
        let mut forged = applicant.evidence(&world).await;
        forged.members.0.insert(details.clone(), sound.text(details).replace(from, to).into_bytes());
        let fault = forged.reseal().verify().unwrap_err().to_string();
        assert!(fault.contains("not the details that were signed"), "{fault}");
    }
}

async fn the_records_go_in_their_time_unless_they_are_held(store: Backend) {
    let world = World::start(store).await;
    let applicant = world.applicant().await;
    applicant.sign().await;
    let services = world.services().await;
    let chain = Chain::Application(applicant.id());
    let has_proof =
        async || world.entries(&chain).await.iter().any(|entry| entry.event.kind().as_str() == "proof");
    (0..4).for_each(|_| world.advance("8790h"));
    services.erasure.prune(&STAFF).await.unwrap();
    applicant.evidence(&world).await.verify().unwrap();

    let customer = CustomerId::parse("cust-new-1").unwrap();
    let staff = world.api("administrator");
    staff.act("hold", json!({ "customer": customer, "reason": "A subpoena" })).await;
    (0..40).for_each(|_| world.advance("8790h"));
    services.erasure.prune(&STAFF).await.unwrap();
    assert!(has_proof().await);
    staff.act("release", json!({ "customer": customer })).await;
    services.erasure.prune(&STAFF).await.unwrap();
    assert_eq!((has_proof().await, world.count("applications").await), (false, 0));
    services.auditor.audit(|_, _| {}).await.unwrap();
}
