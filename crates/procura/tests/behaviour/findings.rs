//! The findings for what a sound gateway does. Those for a faulty one are in `forged_records`.

use std::collections::BTreeSet;

use procura_evidence::Finding;
use procura_rules::regulation_e::Circumstances;
use procura_sandbox::bank::WriteFault;
use procura_service::error::StaffError;
use procura_service::packages::PackageScope;
use serde_json::json;

use crate::evidence::{STAFF, id_of};
use crate::mandates::{keyed, limits};
use crate::personal_agent::{self, appointment, relay};
use crate::world::{ALL_SCOPES, Backend, World, payment, with};

on_both_stores!(
    each_honest_story_gets_its_finding,
    a_notice_ends_the_agents_authority_and_brings_regulation_e,
);

async fn each_honest_story_gets_its_finding(store: Backend) {
    let (world, mut pair) = personal_agent::start(store, |_| {}).await;
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    pair.pay(&payment("1.00")).await;
    let declined = pair.propose("pay_payee", &payment("2.00")).await;
    pair.customer.press(&pair.open(declined.at("/approval/url")).await, "Decline").await.unwrap();
    relay(&pair, &pair.call("cancel_appointment", &appointment()).await).await;
    pair.call("book_appointment", &json!({ "starts_at": "2099-03-01T15:00:00Z", "topic": "loans" })).await;
    pair.propose("pay_payee", &payment("3.00")).await;
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "10.00" }))).await).await;
    let mandated = pair.call("pay_payee", &keyed("4.00")).await;
    pair.call("pay_payee", &keyed("6.00")).await;

    use Finding::{AgentsWord, InsideMandate, NeverPerformed, Signed, Undecided};
    let expected =
        [Signed, NeverPerformed, AgentsWord, AgentsWord, Undecided, Signed, InsideMandate, InsideMandate];
    assert_eq!(world.findings("cust-1001").await, expected);

    let evidence = world.evidence(&mandated).await;
    assert!(evidence.finding().1.contains("passkey signed that mandate"));
    assert!(evidence.text("report.html").contains("Up to 10.00 USD a payment, 10.00 USD in all"));
}

async fn a_notice_ends_the_agents_authority_and_brings_regulation_e(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    let learned = world.now();
    let before = pair.pay(&payment("100.00")).await;
    pair.press("Disconnect").await;
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    let notified = world.now();
    world.bank.queue_fault(WriteFault::FailBefore, 100).unwrap();
    let after = pair.pay(&payment("600.00")).await;
    let services = world.services().await;
    let both = BTreeSet::from([id_of(&before), id_of(&after)]);
    assert!(world.evidence(&before).await.text("report.html").contains("recorded no dispute"));

    let ids = [id_of(&before), id_of(&after)].map(|id| id.to_string());
    let future = "2999-01-01T00:00Z";
    assert!(
        world.cli(&["dispute", "open", &ids[0], "--notified", future]).1.contains("cannot be in the future")
    );
    let late = Circumstances { learned: Some(world.now()), ..Circumstances::default() };
    assert!(matches!(
        services.disputes.open(&STAFF, &both, Some(notified), late).await,
        Err(StaffError::Refused(_))
    ));
    assert_eq!(pair.accounts().await.status, 200);

    let (opened, said) = world.cli(&[
        "dispute",
        "open",
        &ids[0],
        &ids[1],
        "--notified",
        &notified.to_string(),
        "--learned",
        &learned.to_string(),
    ]);
    assert!(opened, "{said}");
    assert_eq!(pair.accounts().await.error(), "invalid_token");
    assert_eq!(world.evidence(&before).await.finding().0, Finding::Signed);
    let (finding, reasons) = world.evidence(&after).await.finding();
    assert!(
        finding == Finding::AfterNotice
            && reasons.contains("passkey signed")
            && reasons.contains("never confirmed"),
        "{reasons}"
    );

    let dispute = said.split([' ', ',']).nth(1).unwrap();
    assert!(world.cli(&["dispute", "export", dispute, "--out", "dispute.zip"]).0);
    let evidence = world.export(PackageScope::Operations(both.clone())).await;
    let report = evidence.text("report.html");
    for expected in [
        "The customer bears $50.00</strong>, and the bank $650.00",
        "The customer bears $100.00</strong>",
        "not legal advice",
        "1005.11",
    ] {
        assert!(report.contains(expected), "{expected}");
    }
    std::fs::write(world.dir.path().join("facts.json"), evidence.text("regulation-e.json")).unwrap();
    let analysis: serde_json::Value =
        serde_json::from_str(&world.cli(&["reg-e", "facts.json", "--json"]).1).unwrap();
    assert_eq!(analysis["if_unauthorized"]["consumer_liability"], "50.00");

    world.command(&format!("dispute correct {dispute} --notified {} --reason slip", world.now()));
    assert_eq!(world.evidence(&after).await.finding().0, Finding::Signed);
    assert!(
        world
            .export(PackageScope::Operations(both))
            .await
            .text("report.html")
            .contains("The customer bears $700.00")
    );
    assert!(world.cli(&["dispute", "close", dispute]).0 && !world.cli(&["dispute", "close", dispute]).0);
    services.auditor.audit(|_, _| {}).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn regulation_e_counts_every_dispute_and_only_money_that_moved() {
    let world = World::start(Backend::Sqlite).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("payments:write plans:write", |_| {}).await;
    let plan = with(payment("100.00"), "instalments", 12);
    let asked = [
        pair.propose("set_up_payment_plan", &plan).await,
        pair.propose("send_wire", &payment("30.00")).await,
        pair.propose("pay_payee", &payment("7.00")).await,
    ];
    for each in &asked {
        pair.approve(each).await;
    }
    for each in &asked {
        world
            .services()
            .await
            .disputes
            .open(&STAFF, &[id_of(each)].into(), None, Circumstances::default())
            .await
            .unwrap();
    }
    let report =
        world.export(PackageScope::Operations(asked.iter().map(id_of).collect())).await.text("report.html");
    assert!(
        ["The customer bears $107.00", "first payment of a plan", "1005.3(c)(3)"]
            .iter()
            .all(|text| report.contains(text)),
        "{report}"
    );
}
