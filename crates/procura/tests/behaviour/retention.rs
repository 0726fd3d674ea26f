//! Who saw a customer's data, how long it is kept, and erasing it.

use procura_evidence::Finding;
use procura_harness::RawConnection;
use procura_rules::CustomerId;
use procura_rules::record::Chain;
use procura_sandbox::bank::WriteFault;
use procura_service::error::StaffError;
use procura_service::packages::PackageScope;
use serde_json::{Value, json};

use crate::evidence::{STAFF, only};
use crate::mandates::{keyed, limits};
use crate::world::{Backend, World, eventually, payment, with};

on_both_stores!(
    each_kind_goes_in_its_time_and_every_proof_still_verifies,
    a_hold_a_dispute_or_an_open_question_keeps_records,
    the_report_says_who_had_access_and_on_what_basis,
);

const YEAR: &str = "8790h";

fn customer() -> CustomerId {
    CustomerId::parse("cust-1001").unwrap()
}

async fn each_kind_goes_in_its_time_and_every_proof_still_verifies(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.connect("cust-1001").await;
    let other = world.connect("cust-1002").await;
    pair.call("list_transactions", &json!({ "account": "sav-1001" })).await;
    other.accounts().await;
    let wire = pair.propose("send_wire", &with(payment("1500.00"), "memo", "a private matter")).await;
    pair.approve(&wire).await;
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "10.00" }))).await).await;
    world.advance("480h");
    pair.agent.refresh().await.unwrap();
    let mandated = pair.call("pay_payee", &keyed("4.00")).await;
    let first = world.evidence(&wire).await;
    let services = world.services().await;
    let chain = world.chain("cust-1001").await;
    let erase = async || services.erasure.erase_customer(&STAFF, &customer()).await.unwrap().erased;
    assert!(world.cli(&["customer", "erase", "cust-1001"]).1.starts_with("Erased 0 records"));

    (0..2).for_each(|_| world.advance(YEAR));
    assert!(erase().await > 0 && erase().await == 0);
    assert!(!world.everything_stored().await.contains("list_transactions"));
    let later = world.evidence(&wire).await;
    assert_eq!(later.finding().0, Finding::Signed);
    assert!(later.verify().unwrap().summary.missing.iter().any(|line| line.contains("erased")));
    assert_eq!(world.calls(&world.chain("cust-1002").await).await.len(), 1);

    // Five years after the wire, but not yet after the payment that rests on the mandate.
    world.advance("25900h");
    eventually("the mandate had lapsed", async || {
        world.read().await.open_operations(&customer()).await.unwrap().is_empty()
    })
    .await;
    assert!(erase().await > 0);
    assert!(!world.everything_stored().await.contains("a private matter"));
    assert!(matches!(
        services.packages.export(&STAFF, PackageScope::Operations(only(&wire))).await,
        Err(StaffError::NotFound(_))
    ));
    let left = world.evidence(&mandated).await;
    assert_eq!(left.finding().0, Finding::InsideMandate);
    assert!(left.text("report.html").contains("could not be counted against the limits"));
    assert_eq!(world.findings("cust-1001").await, [Finding::Signed, Finding::InsideMandate]);

    (0..3).for_each(|_| world.advance(YEAR));
    assert_eq!(services.erasure.erase_customer(&STAFF, &customer()).await.unwrap().kept, 0);
    let stored = world.everything_stored().await;
    assert_eq!(world.count(&format!("chains WHERE id = '{chain}' AND dictionary IS NULL")).await, 1);
    assert!(["chk-1001", "sav-1001", "grocer-9", "\"revision\":"].iter().all(|text| !stored.contains(text)));
    assert!(
        world
            .entries(&chain)
            .await
            .iter()
            .chain(&world.entries(&Chain::Customer(customer())).await)
            .all(|entry| ["erasure", "pruned"].contains(&entry.event.kind().as_str()))
    );
    assert_eq!(
        [world.count("grants").await, world.count("passkeys").await, world.count("operations").await],
        [1, 0, 0]
    );
    first.verify().unwrap();

    // The customer comes back, and their chain goes on.
    let again = world.connect("cust-1001").await.pay(&payment("1.00")).await;
    assert_eq!(world.evidence(&again).await.finding().0, Finding::Signed);
    assert!(services.erasure.prune(&STAFF).await.unwrap().erased > 0);
    assert_eq!(world.findings("cust-1001").await, [Finding::Signed]);
    assert_eq!(world.count("grants").await, 1);
}

async fn a_hold_a_dispute_or_an_open_question_keeps_records(store: Backend) {
    let world = World::start_with(store, |world| {
        world.edit(
            "procura.toml",
            "[network]",
            "[retention]\napprovals = \"30d\"\nidentification = \"30d\"\ncalls = \"30d\"\n[network]",
        );
    })
    .await;
    let pair = world.connect("cust-1001").await;
    let paid = pair.pay(&payment("10.00")).await;
    world.bank.queue_fault(WriteFault::FailBefore, 100).unwrap();
    let unknown = pair.pay(&payment("20.00")).await;
    let services = world.services().await;
    let dispute = services.disputes.open(&STAFF, &only(&paid), None, Default::default()).await.unwrap();
    assert!(world.cli(&["customer", "hold", "cust-1001", "--reason", "A subpoena"]).0);
    world.command("customer disconnect cust-1001 --reason theirs");
    world.command("customer disconnect cust-1002 --reason another's");
    assert!(world.cli(&["customer", "hold", "cust-1011", "--reason", "A typo"]).1.contains("no record"));
    assert!(
        !world
            .evidence(&paid)
            .await
            .members
            .0
            .values()
            .any(|bytes| str::from_utf8(bytes).unwrap().contains("subpoena"))
    );
    world.advance(YEAR);

    for (why, lift) in [
        ("A subpoena", ["customer", "release", "cust-1001"]),
        (dispute.id.as_str(), ["dispute", "close", dispute.id.as_str()]),
    ] {
        assert!(
            services.erasure.erase_customer(&STAFF, &customer()).await.unwrap_err().to_string().contains(why)
        );
        let pruned = services.erasure.prune(&STAFF).await.unwrap();
        assert_eq!((pruned.held, world.count("operations").await), (2, 2));
        assert_eq!(world.calls(&world.chain("cust-1001").await).await.len(), 2);
        let journal = world.command("log staff");
        assert!(journal.contains("(theirs)") && !journal.contains("(another's)"), "{journal}");
        assert!(world.cli(&lift).0 && !world.cli(&lift).0);
    }
    assert!(services.erasure.erase_customer(&STAFF, &customer()).await.unwrap().erased > 0);
    assert_eq!(world.count("operations").await, 1);
    services.erasure.prune(&STAFF).await.unwrap();
    assert!(!world.command("log staff").contains("(theirs)"));
    assert!(world.evidence(&unknown).await.finding().1.contains("never confirmed"));

    for (from, to, expected) in [
        ("calls = \"30d\"", "calls = \"29d\"", "under 30 days"),
        ("calls = \"29d\"", "calls = \"1mo\"", "under 30 days"),
        ("approvals = \"30d\"\nidentification = \"30d\"\ncalls = \"1mo\"", "approvals = \"6y\"", "outlast"),
    ] {
        world.edit("procura.toml", from, to);
        let (sound, said) = world.cli(&["check"]);
        assert!(!sound && said.contains(expected), "{said}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_erasure_says_so_when_a_reader_keeps_its_bytes() {
    let world = World::start(Backend::Sqlite).await;
    world.connect("cust-1001").await.call("list_transactions", &json!({ "account": "sav-1001" })).await;
    (0..2).for_each(|_| world.advance(YEAR));
    let services = world.services().await;
    let mut reader = RawConnection::open(&world.database()).await.unwrap();
    reader.sql("BEGIN; SELECT COUNT(*) FROM records").await.unwrap();
    assert!(services.erasure.prune(&STAFF).await.unwrap().caution().contains("still in the store's files"));
    drop(reader);
    eventually("nothing lingered", async || {
        services.erasure.prune(&STAFF).await.unwrap().caution().is_empty()
    })
    .await;
    assert!(!world.everything_stored().await.contains("list_transactions"));
}

async fn the_report_says_who_had_access_and_on_what_basis(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("accounts:read payments:write", |form| {
        form.set("purpose", "Keep my budget");
    })
    .await;
    world.connect("cust-1002").await.call("list_payees", &json!({})).await;
    pair.accounts().await;
    pair.call("list_transactions", &json!({ "account": "chk-1001" })).await;
    world.evidence(&pair.pay(&payment("1.00")).await).await;
    pair.press("Disconnect").await;

    let lines: Vec<Value> = world
        .cli(&["customer", "report", "cust-1001", "--json"])
        .1
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let what: Vec<_> =
        lines.iter().map(|line| line["action"].as_str().or(line["event"].as_str()).unwrap()).collect();
    assert_eq!(what, ["granted", "list_accounts", "pay_payee", "ended", "exported"]);
    let grant = &lines[1]["grant"];
    assert_eq!(
        [&grant["lawful_basis"], &grant["purpose"], &grant["operator"]],
        [&json!("consent"), &json!("Keep my budget"), &Value::Null]
    );
    let said = world.cli(&["customer", "report", "cust-1001"]).1;
    assert!(said.contains("Budget Agent") && said.contains("The customer's consent"), "{said}");
}
