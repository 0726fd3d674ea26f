//! "Report this payment": notice from the customer's own page.

use axum::http::StatusCode;
use futures_util::future::join_all;
use procura_rules::CustomerId;
use procura_rules::record::Chain;
use procura_sandbox::agent::GatewayReply;
use procura_sandbox::browser::Form;
use serde_json::json;

use crate::dispute_cases::{days_ago, file, open, pay_each};
use crate::webhooks;
use crate::world::{Backend, Pair, World, eventually, payment};

on_both_stores!(
    a_report_gives_notice_stops_the_agent_and_tells_the_bank,
    a_second_payment_joins_the_dispute_and_a_closed_one_stays_closed,
    a_further_report_has_its_own_deadline_and_leaves_what_was_decided,
    a_further_report_leaves_the_deadline_of_a_decision_that_is_not_closed,
    a_merge_leaves_each_decision_with_its_own_payments,
    a_fact_about_one_account_is_not_taken_for_other_payments,
    a_decided_payment_is_no_longer_being_looked_into,
    only_its_customer_reports_a_payment_and_only_one_that_was_sent
);

async fn form(pair: &Pair, paid: &GatewayReply) -> Form {
    pair.open(&format!("{}/report", paid.at("/approval/url"))).await.form("Send report").unwrap()
}

async fn a_report_gives_notice_stops_the_agent_and_tells_the_bank(store: Backend) {
    let (world, hits) = webhooks::start(store, StatusCode::OK).await;
    let pair = world.connect("cust-1001").await;
    let paid = pair.pay(&payment("80.00")).await;
    let waiting = pair.propose("pay_payee", &payment("81.00")).await;
    assert!(pair.open(paid.at("/approval/url")).await.text().contains("Report this payment"));

    world.bank.set_unavailable(true);
    let mut report = form(&pair, &paid).await;
    report.set("words", "I never <b>asked</b>\r\nfor this.");
    let before = world.now();
    for page in join_all([(); 3].map(|()| pair.customer.submit(&report))).await {
        let text = page.unwrap().text();
        assert!(text.contains("We are looking into this") && !text.contains("Report this payment"), "{text}");
    }
    world.bank.set_unavailable(false);
    assert_eq!(pair.accounts().await.status, 401);
    assert!(pair.open(waiting.at("/approval/url")).await.text().contains("Cancelled"));
    assert!(pair.account().await.text().contains("We are looking into Pay 80.00 USD"));

    let [dispute] = &world.read().await.disputes(&CustomerId::parse("cust-1001").unwrap()).await.unwrap()[..]
    else {
        panic!()
    };
    assert!((before..=world.now()).contains(&dispute.notified));
    assert_eq!(
        Vec::from_iter(dispute.reports.iter().map(|report| &report.words)),
        ["I never <b>asked</b> for this."]
    );
    let told = || {
        Vec::from_iter(
            hits.lock()
                .unwrap()
                .iter()
                .map(|hit| hit.body.clone())
                .filter(|body| body["type"] == "payment.reported"),
        )
    };
    eventually("the bank was told", async || !told().is_empty()).await;
    let data = json!({ "customer_id": "cust-1001", "dispute_id": dispute.id, "operation_id": paid.at("/approval/operation_id") });
    assert_eq!(Vec::from_iter(told().iter().map(|body| &body["data"])), [&data]);

    assert!(world.entries(&Chain::Staff).await.iter().all(|entry| entry.event.kind().as_str() != "staff"));
    assert!(world.command(&format!("dispute show {}", dispute.id)).contains("The customer bears $50.00"));
    let evidence = world.evidence(&paid).await;
    evidence.verify().unwrap();
    assert!(evidence.text("report.html").contains("reported a payment"));
    world.command("log verify");
}

async fn a_second_payment_joins_the_dispute_and_a_closed_one_stays_closed(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let paid = [pair.pay(&payment("1.00")).await, pair.pay(&payment("2.00")).await];
    let forms = [form(&pair, &paid[0]).await, form(&pair, &paid[1]).await];
    let disputes =
        async || world.read().await.disputes(&CustomerId::parse("cust-1001").unwrap()).await.unwrap();
    pair.customer.submit(&forms[0]).await.unwrap();
    let first = disputes().await.remove(0);
    let staff = world.api("administrator");
    let just_reported = async || staff.get("disputes").await.at("/just_reported/0/id").to_owned();
    assert_eq!(just_reported().await, first.id.as_str());
    staff.act("credit_dispute", json!({ "dispute": first.id, "amount": "1.00" })).await;
    assert_eq!(just_reported().await, "");
    world.advance("5m");
    assert!(!pair.customer.submit(&forms[1]).await.unwrap().text().contains("credited"));
    assert!(
        staff
            .get(&format!("dispute?id={}", first.id))
            .await
            .at("/task")
            .contains("credit the added payments")
    );
    let later = json!({ "dispute": first.id, "notified": world.now(), "reason": "A slip" });
    assert!(staff.post("correct_dispute", later).await.at("/error_description").contains("cannot be later"));
    let out =
        json!({ "dispute": first.id, "remove": [paid[1].at("/approval/operation_id")], "reason": "A slip" });
    assert!(
        staff.post("correct_dispute", out).await.at("/error_description").contains("stays in the dispute")
    );
    let [both] = &disputes().await[..] else { panic!() };
    assert_eq!((both.operations.len(), both.reports.len(), both.notified), (2, 2, first.notified));

    staff.act("credit_dispute", json!({ "dispute": first.id, "amount": "3.00" })).await;
    assert!(
        pair.open(paid[1].at("/approval/url")).await.text().contains("we had credited you 3.00 USD in all")
    );
    staff
        .act("decide_dispute", json!({ "dispute": first.id, "outcome": "upheld", "reason": "Fraud ring 7" }))
        .await;
    staff.act("close_dispute", json!({ "dispute": first.id })).await;
    let page = pair.customer.submit(&forms[0]).await.unwrap().text();
    assert!(page.contains("we found that you were right.") && !page.contains("Fraud ring"), "{page}");
    assert!(disputes().await[0].closed_at.is_some());
}

async fn a_further_report_has_its_own_deadline_and_leaves_what_was_decided(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let [first, second, third] = pay_each(&pair, ["402.00", "32.00", "7.00"]).await;
    let id = open(&world, &[&first], json!({ "notified": days_ago(&world, 25) })).await;
    let staff = world.api("administrator");
    let in_time = days_ago(&world, 20).in_tz("America/New_York").unwrap().date();
    staff.act("credit_dispute", json!({ "dispute": id, "amount": "402.00", "date": in_time })).await;
    let due = async || {
        let shown = file(&world, &id).await;
        assert_eq!(shown.body["is_overdue"], false, "{shown:?}");
        (shown.at("/deadline").to_owned(), shown.at("/task").to_owned())
    };
    let (extended, _) = due().await;

    pair.customer.submit(&form(&pair, &second).await).await.unwrap();
    let (deadline, task) = due().await;
    assert!(deadline < extended && task == "Decide, or credit the added payments too", "{deadline} {task}");
    assert!(staff.get("disputes").await.at("/just_reported/0/summary").contains("32.00"));
    staff.act("credit_dispute", json!({ "dispute": id, "amount": "434.00" })).await;
    assert_eq!(due().await, (extended, "Decide".to_owned()));
    assert_eq!(file(&world, &id).await.body["dispute"]["first_credit"]["on"], json!(in_time));

    staff.act("decide_dispute", json!({ "dispute": id, "outcome": "upheld", "reason": "Fraud" })).await;
    staff.act("close_dispute", json!({ "dispute": id })).await;
    let page = pair.customer.submit(&form(&pair, &third).await).await.unwrap().text();
    assert!(page.contains("We are looking into this"), "{page}");
    assert_eq!(due().await.0, deadline);
    let account = pair.account().await.text();
    assert!(account.contains("Pay 7.00") && !account.contains("Pay 402.00"), "{account}");
    staff.act("decide_dispute", json!({ "dispute": id, "outcome": "denied", "reason": "Signed" })).await;
    assert!(pair.open(first.at("/approval/url")).await.text().contains("we found that you were right."));
    assert!(world.evidence(&third).await.verify().is_ok());
    world.command("log verify");
}

async fn decide(world: &World, dispute: &str, outcome: &str) {
    let decision = json!({ "dispute": dispute, "outcome": outcome, "reason": "Looked into" });
    world.api("administrator").act("decide_dispute", decision).await;
}

async fn a_further_report_leaves_the_deadline_of_a_decision_that_is_not_closed(store: Backend) {
    for (outcome, task) in [("upheld", "Correct the error"), ("denied", "Tell the customer")] {
        let world = World::start(store).await;
        let pair = world.connect("cust-1001").await;
        let [first, second] = pay_each(&pair, ["402.00", "32.00"]).await;
        let id = open(&world, &[&first], json!({})).await;
        decide(&world, &id, outcome).await;
        let before = file(&world, &id).await;

        pair.customer.submit(&form(&pair, &second).await).await.unwrap();
        let after = file(&world, &id).await;
        assert_eq!(after.at("/deadline"), before.at("/deadline"));
        assert!(after.at("/task").starts_with(task), "{after:?}");
        world.evidence(&second).await.verify().unwrap();

        world.api("administrator").act("credit_dispute", json!({ "dispute": id, "amount": "32.00" })).await;
        assert_eq!(file(&world, &id).await.at("/task"), "Decide");
    }
}

async fn a_merge_leaves_each_decision_with_its_own_payments(store: Backend) {
    // The older dispute is the one that is kept.
    for is_decided_one_older in [true, false] {
        let world = World::start(store).await;
        let pair = world.connect("cust-1001").await;
        let [a1, a2] = pay_each(&pair, ["1.00", "2.00"]).await;
        let [b1, b2] = pay_each(&world.another_agent(&pair).await, ["3.00", "4.00"]).await;
        if !is_decided_one_older {
            open(&world, &[&b1, &b2], json!({})).await;
        }
        let decided = open(&world, &[&a1, &a2], json!({})).await;
        open(&world, &[&b1, &b2], json!({})).await;
        decide(&world, &decided, "denied").await;

        let merged = open(&world, &[&a1, &b1], json!({})).await;
        for (paid, words) in [(&b2, "We are looking into this"), (&a2, "we found no error")] {
            let page = pair.open(paid.at("/approval/url")).await.text();
            assert!(page.contains(words), "{page}");
        }
        assert!(file(&world, &merged).await.at("/task").starts_with("Tell the customer"));
    }
}

async fn a_fact_about_one_account_is_not_taken_for_other_payments(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let [first, reported, added] = pay_each(&pair, ["1.00", "2.00", "3.00"]).await;
    let [others] = pay_each(&world.another_agent(&pair).await, ["4.00"]).await;
    let both = || json!({ "business_account": true, "new_account": true });
    let id = open(&world, &[&first], both()).await;
    let assert_flags = async |expected: bool, after: &str| {
        let facts = &file(&world, &id).await.body["dispute"]["circumstances"];
        assert_eq!([&facts["business_account"], &facts["new_account"]], [expected; 2], "{after}");
    };
    open(&world, &[&first], json!({})).await;
    assert_flags(true, "a notice that adds nothing").await;
    pair.customer.submit(&form(&pair, &reported).await).await.unwrap();
    assert_flags(false, "a report").await;
    assert_ne!(file(&world, &id).await.at("/deadline"), "");
    open(&world, &[&added], both()).await;
    assert_flags(false, "a notice of one more payment").await;
    open(&world, &[&first, &reported, &added], both()).await;
    assert_flags(true, "a notice of them all").await;
    open(&world, &[&others], json!({})).await;
    open(&world, &[&first, &others], json!({})).await;
    assert_flags(false, "a merge").await;
}

async fn a_decided_payment_is_no_longer_being_looked_into(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let id = open(&world, &[&pair.pay(&payment("80.00")).await], json!({})).await;
    assert!(pair.account().await.text().contains("We are looking into"));
    decide(&world, &id, "upheld").await;
    assert!(!pair.account().await.text().contains("We are looking into"));
}

async fn only_its_customer_reports_a_payment_and_only_one_that_was_sent(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let own = form(&pair, &pair.pay(&payment("1.00")).await).await;
    let waiting = pair.propose("pay_payee", &payment("2.00")).await;
    let unsent =
        Form { action: format!("{}/report", waiting.at("/approval/url")).parse().unwrap(), ..own.clone() };
    pair.customer.submit(&unsent).await.unwrap();

    let stranger = world.connect("cust-1002").await;
    let theirs = Form { action: own.action, ..stranger.account().await.form("Sign out").unwrap() };
    assert_eq!(stranger.customer.submit(&theirs).await.unwrap().status, 404);
    assert_eq!((world.count("disputes").await, pair.accounts().await.status), (0, 200));
}
