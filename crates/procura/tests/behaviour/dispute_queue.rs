//! Disputes are a queue in the order of the bank's next deadline, and staff work each one to its end.

use jiff::civil::Date;
use procura_evidence::Finding;
use procura_rules::text::day;
use serde_json::{Value, json};

use crate::dispute_cases::{days_ago, file, open, pay_each};
use crate::evidence::id_of;
use crate::world::{Backend, World};

on_both_stores!(
    a_missed_deadline_comes_first_until_the_bank_acts,
    staff_work_a_dispute_to_its_end_and_reopen_it,
    a_credit_is_held_to_what_the_payments_took,
    impossible_dates_are_refused,
    a_dispute_shows_the_findings_of_its_report,
);

fn day_at_bank(world: &World, days_back: i64) -> Date {
    days_ago(world, days_back).in_tz("America/New_York").unwrap().date()
}

async fn queue(world: &World, query: &str) -> Vec<String> {
    let list = world.api("viewer").get(&format!("disputes?{query}")).await;
    let rows = list.body["disputes"].as_array().unwrap_or_else(|| panic!("{list:?}"));
    rows.iter().map(|row| row["id"].as_str().unwrap().to_owned()).collect()
}

async fn a_missed_deadline_comes_first_until_the_bank_acts(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    pay_each(&pair, ["1.00"]).await;
    let mut ids = Vec::new();
    for (amount, facts) in [
        ("10.00", json!({ "notified": days_ago(&world, 40), "business_account": true })),
        ("30.00", json!({})),
        ("20.00", json!({ "notified": days_ago(&world, 20) })),
    ] {
        let [paid] = pay_each(&world.another_agent(&pair).await, [amount]).await;
        ids.push(open(&world, &[&paid], facts).await);
    }
    let [business, fresh, missed] = [0, 1, 2].map(|index| ids[index].as_str());
    assert_eq!(queue(&world, "").await, [missed, fresh, business]);
    assert_eq!(queue(&world, "state=overdue").await, [missed]);
    assert_eq!(queue(&world, "sort=amount").await, [fresh, missed, business]);
    assert!(queue(&world, "customer=cust-1002").await.is_empty());

    let api = world.api("administrator");
    let deadlines = file(&world, missed).await.body["regulation_e"]["deadlines"].clone();
    let first = api.get("overview").await.body["disputes"][0].clone();
    assert_eq!(
        (&first["deadline"], &first["is_overdue"]),
        (&deadlines["investigation"]["date"], &json!(true))
    );
    assert_eq!(first["amount"]["minor_units"], 2000);
    assert_eq!(first["findings"], json!([{ "finding": "After the customer's notice", "count": 1 }]));
    let page = world.staff_page(&world.staff_browser("viewer"), "/disputes").await.text();
    assert!(page.contains("1 overdue") && page.contains("20.00 USD") && !page.contains(missed), "{page}");
    let said = world.command("list disputes");
    assert!(said.starts_with(missed) && said.matches("OVERDUE").count() == 1, "{said}");

    // A credit that is late gives no more time.
    api.act("credit_dispute", json!({ "dispute": missed, "amount": "20.00" })).await;
    assert_eq!(queue(&world, "state=overdue").await, [missed]);

    // One that was made in time gives the bank 45 days from the notice, which is later than the fresh one's 10 business days.
    api.act(
        "credit_dispute",
        json!({ "dispute": missed, "amount": "20.00", "date": day_at_bank(&world, 18) }),
    )
    .await;
    assert_eq!(queue(&world, "").await, [fresh, missed, business]);
    assert_eq!(file(&world, missed).await.body["deadline"], deadlines["extended_investigation"]["date"]);
    api.act("close_dispute", json!({ "dispute": fresh })).await;
    assert_eq!(queue(&world, "state=closed").await, [fresh]);
    assert_eq!(queue(&world, "state=all").await, [missed, business, fresh]);
}

async fn staff_work_a_dispute_to_its_end_and_reopen_it(store: Backend) {
    let world = World::start(store).await;
    let [paid, other] = pay_each(&world.connect("cust-1001").await, ["80.00", "5.00"]).await;
    let id = open(&world, &[&paid], json!({})).await;
    let browser = world.staff_browser("disputes");
    let page = world.staff_page(&browser, &format!("/dispute?id={id}")).await;
    assert!(page.text().contains("Decide, or give provisional credit"));

    let today = day(day_at_bank(&world, 0));
    let page = browser.submit(page.form("Record the credit").unwrap().set("amount", "80")).await.unwrap();
    assert!(page.text().contains(&format!("80.00 USD on {today}")), "{}", page.text());
    let mut outcome = page.form("Record the outcome").unwrap();
    let page =
        browser.submit(outcome.set("outcome", "upheld").set("reason", "Sam saw the phone")).await.unwrap();
    assert!(page.text().contains("Correct the error and tell the customer"), "{}", page.text());
    let page = browser.press(&page, "Close the dispute").await.unwrap();
    assert!(queue(&world, "").await.is_empty(), "{}", page.text());

    let evidence = world.evidence(&paid).await;
    let report = evidence.text("report.html");
    assert!(report.contains("got a provisional credit of 80.00 USD") && report.contains("was upheld on"));
    assert!(evidence.verify().is_ok() && !evidence.text(&evidence.name("records/grant")).contains("Sam saw"));
    let facts: Value = serde_json::from_str(&evidence.text("regulation-e.json")).unwrap();
    assert_eq!((&facts["determined"], &facts["error_found"]), (&json!(day_at_bank(&world, 0)), &json!(true)));
    assert!(world.command("log staff").contains(&format!("was upheld on {today} (Sam saw the phone)")));

    let api = world.api("administrator");
    let credit = json!({ "dispute": id, "amount": "1" });
    assert!(
        api.post("credit_dispute", credit.clone()).await.at("/error_description").contains("Reopen it first")
    );
    assert_eq!(world.api("viewer").post("credit_dispute", credit).await.status, 403);
    world.command(&format!("dispute reopen {id} --reason appeal"));
    let reopened = file(&world, &id).await;
    assert_eq!((reopened.at("/task"), &reopened.body["dispute"]["decision"]), ("Decide", &Value::Null));
    assert_eq!(world.read().await.held_customers().await.unwrap().len(), 1);
    let again = api.post("reopen_dispute", json!({ "dispute": id, "reason": "twice" })).await;
    assert!(again.at("/error_description").contains("open already"));

    // A payment that is added from a search was not weighed in the decision.
    world.command(&format!("dispute decide {id} denied --reason signed"));
    assert_eq!(file(&world, &id).await.at("/task"), "Tell the customer");
    let found = world.staff_page(&browser, &format!("/operations?add_to={id}&amount=5.00+USD")).await;
    assert!(found.text().contains("1 in all"), "{}", found.text());
    let mut add = found.form("Add those that are ticked").unwrap();
    browser.submit(add.set("operations", id_of(&other).as_str())).await.unwrap();
    let grown = file(&world, &id).await;
    assert_eq!(
        (grown.at("/task"), grown.at("/operations/1/id")),
        ("Tell the customer what was decided, then decide or credit the rest", id_of(&other).as_str())
    );
    world.services().await.auditor.audit(|_, _| {}).await.unwrap();
}

async fn a_credit_is_held_to_what_the_payments_took(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let [paid] = pay_each(&pair, ["80.00"]).await;
    let never = pair.propose("pay_payee", &crate::world::payment("30.00")).await;
    let id = open(&world, &[&paid, &never], json!({})).await;
    let api = world.api("administrator");
    assert_eq!(api.get("disputes").await.body["disputes"][0]["amount"]["minor_units"], 8000);
    // The bank may hold back $50 (12 CFR 1005.11(c)(2)(i)).
    for (amount, task, cautions) in [
        ("29.99", "Decide, or credit the rest of the disputed amount", 1),
        ("30.00", "Decide", 1),
        ("80.00", "Decide", 0),
        ("8000", "Decide", 1),
    ] {
        api.act("credit_dispute", json!({ "dispute": id, "amount": amount })).await;
        let shown = file(&world, &id).await;
        assert_eq!((shown.at("/task"), shown.body["cautions"].as_array().unwrap().len()), (task, cautions));
    }
    assert!(world.command(&format!("dispute show {id}")).contains("more than the disputed payments took"));
}

async fn impossible_dates_are_refused(store: Backend) {
    let world = World::start(store).await;
    let [paid] = pay_each(&world.connect("cust-1001").await, ["80.00"]).await;
    let id = open(&world, &[&paid], json!({ "notified": days_ago(&world, 5) })).await;
    let api = world.api("administrator");
    api.act("credit_dispute", json!({ "dispute": id, "amount": "80", "date": day_at_bank(&world, 3) })).await;
    let before = file(&world, &id).await.body["dispute"].clone();
    let [to_come, before_notice] = [-2, 7].map(|days| day_at_bank(&world, days));
    let operations = [id_of(&paid)];
    for (action, members, expected) in [
        (
            "open_dispute",
            json!({ "operations": operations, "statement_sent": to_come }),
            "statement cannot be in the future",
        ),
        (
            "open_dispute",
            json!({ "operations": operations, "notified": "0027-01-01T12:00:00Z" }),
            "Check its year",
        ),
        (
            "correct_dispute",
            json!({ "dispute": id, "reason": "x", "learned": "1927-01-01T12:00:00Z" }),
            "Check its year",
        ),
        (
            "correct_dispute",
            json!({ "dispute": id, "reason": "x", "notified": days_ago(&world, 1) }),
            "credit cannot be before",
        ),
        (
            "credit_dispute",
            json!({ "dispute": id, "amount": "80", "date": to_come }),
            "credit cannot be in the future",
        ),
        ("credit_dispute", json!({ "dispute": id, "amount": "-80" }), "`amount`"),
        (
            "decide_dispute",
            json!({ "dispute": id, "outcome": "denied", "reason": "x", "date": before_notice }),
            "decision cannot be before",
        ),
        (
            "decide_dispute",
            json!({ "dispute": id, "outcome": "denied", "reason": "x", "date": day_at_bank(&world, 4) }),
            "credit cannot be later than the decision",
        ),
    ] {
        let refused = api.post(action, members).await;
        assert!(refused.status == 400 && refused.at("/error_description").contains(expected), "{refused:?}");
    }
    assert_eq!(file(&world, &id).await.body["dispute"], before);
}

async fn a_dispute_shows_the_findings_of_its_report(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let [signed] = pay_each(&pair, ["10.00"]).await;
    world.advance("2s");
    let notified = world.now();
    world.advance("2s");
    let [late] = pay_each(&pair, ["20.00"]).await;
    let never = pair.propose("pay_payee", &crate::world::payment("30.00")).await;
    let id = open(&world, &[&signed, &late, &never], json!({ "notified": notified })).await;

    let shown = file(&world, &id).await.body["findings"].clone();
    let scope =
        procura_service::packages::PackageScope::Operations([&signed, &late, &never].map(id_of).into());
    let evidence = world.export(scope).await;
    let judged = evidence.verify().unwrap().judgements;
    let findings: Vec<_> = judged.iter().map(|judgement| judgement.finding).collect();
    assert_eq!(findings, [Finding::Signed, Finding::AfterNotice, Finding::NeverPerformed]);
    for (index, judgement) in judged.iter().enumerate() {
        assert_eq!(shown[index]["finding"], judgement.finding.title());
        assert_eq!(shown[index]["reasons"], json!(judgement.reasons));
    }
    let report = evidence.text("report.html");
    let local =
        notified.in_tz("America/New_York").unwrap().strftime("notice on %-d %b %Y, %H:%M %Z").to_string();
    assert!(report.contains(&local) && !report.contains(" UTC"), "{report}");
    assert!(report.find("<h2>Summary</h2>").unwrap() < report.find("<h2>The finding</h2>").unwrap());
    let page = world.staff_page(&world.staff_browser("viewer"), &format!("/dispute?id={id}")).await.text();
    assert!(
        page.contains("gave the bank notice on") && page.contains("Refused and never performed"),
        "{page}"
    );
}
