//! The banking preset's everyday errands: finding transactions, a new payee, and payments on later days.

use jiff::ToSpan;
use jiff::civil::{Date, Weekday};
use procura_rules::text::day;
use procura_sandbox::agent::GatewayReply;
use procura_sandbox::bank::PayeeChange;
use procura_sandbox::bank::day_of;
use procura_sandbox::presets::BANKING;
use serde_json::{Value, json};

use crate::banking_preset::{column, sign, sign_with_reply_lost, world_of};
use crate::process::{procura, run};
use crate::world::{ALL_SCOPES, Backend, NEEDS_APPROVAL, Pair, World, payment, with};

const SCHEDULE: &str = "schedule_payment";
const CANCEL: &str = "cancel_scheduled_payment";

on_both_stores!(
    transactions_are_found_by_date_and_text,
    a_new_payee_is_signed_for_and_then_paid,
    no_earlier_mandate_covers_a_new_payee,
    a_weekly_payment_is_signed_once_and_made_on_each_of_its_days,
    a_cancelled_payment_is_never_made_and_frees_the_limits,
    a_schedule_is_no_way_round_the_limits,
    a_year_of_rent_is_held_to_what_it_pays_in_a_day_and_a_month,
    a_schedule_that_was_stopped_says_so_and_can_be_asked_for_again,
    a_dispute_counts_the_scheduled_payments_whose_days_have_come,
    an_unlisted_no_ends_a_schedule_that_has_begun_and_fails_one_that_has_not,
    the_banks_day_lasts_until_its_own_midnight,
    a_schedule_repeats_only_a_payment_of_the_same_day,
    a_schedule_stopped_in_the_evening_repeats_nothing_on_the_next_day,
    a_schedule_pays_only_the_payee_that_was_signed_for
);

async fn connected(store: Backend) -> (World, Pair) {
    let world = world_of(BANKING, store).await;
    // From noon on a Monday, so that no test depends on the day on which it runs.
    let monday = day_of(world.now()).nth_weekday(1, Weekday::Monday).unwrap().at(12, 0, 0, 0);
    world.advance(&world.now().duration_until(monday.in_tz("UTC").unwrap().timestamp()).to_string());
    let mut pair = world.pair("cust-1001").await;
    sign_in(&mut pair).await;
    (world, pair)
}

async fn sign_in(pair: &mut Pair) {
    pair.sign_in(&format!("{ALL_SCOPES} payees:write"), |_| {}).await;
}

/// Moves the clock on. The agent signs in again, since its token has expired.
async fn wait_days(world: &World, pair: &mut Pair, days: u32) {
    world.advance(&format!("{}h", 24 * days));
    sign_in(pair).await;
}

fn in_days(world: &World, days: i32) -> Date {
    day_of(world.now()) + days.days()
}

fn once(amount: &str, date: Date) -> Value {
    with(payment(amount), "date", date.to_string())
}

fn weekly(amount: &str, date: Date, payments: u8) -> Value {
    with(with(once(amount, date), "frequency", "weekly"), "payments", payments)
}

fn plumber() -> Value {
    json!({ "name": "Pat Plumber", "account_number": "0044556677", "routing_number": "123456780" })
}

fn mandate(payee: &str) -> Value {
    json!({ "action": "pay_payee", "from_account": "chk-1001", "payees": [payee], "currency": "USD", "budget": "900" })
}

fn cancellation(scheduled: &GatewayReply) -> Value {
    json!({ "scheduled_payment": scheduled.at("/result/id") })
}

async fn latest(pair: &Pair, operation: &GatewayReply) -> GatewayReply {
    pair.call("get_operation", &json!({ "operation_id": operation.at("/operation_id") })).await
}

async fn transactions_are_found_by_date_and_text(store: Backend) {
    let world = world_of(BANKING, store).await;
    let pair = world.connect("cust-1001").await;
    let find = async |from: Date, to: Date, search: &str| {
        let asked = json!({ "account": "chk-1001", "from": from, "to": to, "search": search });
        let found = pair.call("list_transactions", &asked).await;
        assert_eq!(found.body["next_cursor"], Value::Null, "{found:?}");
        found.body["data"].as_array().unwrap().clone()
    };
    let posted_on = |row: &Value| day_of(row["posted_at"].as_str().unwrap().parse().unwrap());
    for months_ago in 1..=3 {
        let first = day_of(world.now()).first_of_month() - months_ago.months();
        let rows = find(first, first.last_of_month(), "Groceries").await;
        assert!(rows.len() >= 4, "{rows:?}");
        assert!(
            rows.iter().all(|row| row["category"] == "groceries" && posted_on(row).first_of_month() == first)
        );
        assert_eq!(find(first, first.last_of_month(), "grocer").await, rows);
        // Both days are included.
        assert_eq!(find(posted_on(&rows[1]), posted_on(&rows[1]), "").await, [rows[1].clone()]);
    }
}

async fn a_new_payee_is_signed_for_and_then_paid(store: Backend) {
    let (world, pair) = connected(store).await;
    assert!(pair.call("list_payees", &json!({})).await.body["data"].as_array().unwrap().len() >= 5);
    for (name, value, words) in
        [("routing_number", "123456789", "routing number"), ("name", "corner GROCER", "that name")]
    {
        let refused = pair.call("add_payee", &with(plumber(), name, value)).await;
        assert!(
            refused.error() == "bank_refused" && refused.at("/error_description").contains(words),
            "{refused:?}"
        );
    }
    let asked = pair.propose("add_payee", &plumber()).await;
    let page = pair.open(asked.at("/approval/url")).await.text();
    for words in ["account 0044556677 at Example Savings Bank, routing number 123456780", "Pat Plumber"] {
        assert!(page.contains(words), "{page}");
    }
    assert_eq!(world.asked_bank("POST /v1/payees"), 0);

    let added = sign_with_reply_lost(&world, &pair, "add_payee", &plumber()).await;
    let paid = sign(&pair, "pay_payee", &with(payment("180.00"), "payee", added.at("/result/id"))).await;
    assert!(
        paid.at("/summary").starts_with("Pay 180.00 USD to Pat Plumber, account ending 6677"),
        "{paid:?}"
    );
    assert_eq!(world.paid(), ["180.00"]);
}

async fn no_earlier_mandate_covers_a_new_payee(store: Backend) {
    let (world, pair) = connected(store).await;
    let id = sign(&pair, "add_payee", &plumber()).await.at("/result/id").to_owned();
    let pay = async |amount: &str| {
        pair.call("pay_payee", &with(with(payment(amount), "payee", id.as_str()), "idempotency_key", amount))
            .await
    };
    sign(&pair, "propose_mandate", &mandate("grocer-9")).await;
    let waiting = pay("1.00").await;
    assert_eq!(waiting.error(), NEEDS_APPROVAL);
    sign(&pair, "propose_mandate", &mandate(&id)).await;
    assert_eq!(pay("2.00").await.at("/status"), "performed");

    let old_signature = pair
        .customer
        .use_passkey(pair.open(waiting.at("/approval/url")).await.approval_alone().unwrap())
        .unwrap();
    // The same id, name and account number, at another bank.
    world.bank.remove_payee(&id).unwrap();
    let again = sign(&pair, "add_payee", &with(plumber(), "routing_number", "111111118")).await;
    assert_eq!(again.at("/result/id"), id);
    let asked = pay("3.00").await;
    assert!(asked.body.to_string().contains("payee's details have changed"), "{asked:?}");
    // Nor does a signature over what was offered for the earlier payee.
    pair.customer.submit(&old_signature).await.unwrap();
    assert_eq!(pair.status(&waiting).await, "proposed");
    assert_eq!(world.paid(), ["2.00"]);
}

async fn a_weekly_payment_is_signed_once_and_made_on_each_of_its_days(store: Backend) {
    let (world, mut pair) = connected(store).await;
    let friday = in_days(&world, 4);
    for (arguments, words) in [
        (once("60.00", in_days(&world, -1)), "Today is Monday"),
        (once("60.00", in_days(&world, 400)), "within a year"),
        (weekly("60.00", friday, 1), "`payments` must be 2 or more"),
        (with(once("60.00", friday), "payments", 3), "`frequency` is required"),
    ] {
        let refused = pair.call(SCHEDULE, &arguments).await;
        assert!(
            refused.error() == "invalid_arguments" && refused.at("/error_description").contains(words),
            "{refused:?}"
        );
    }

    // A mandate for the same payee has room for all of it, and approves none of it.
    sign(&pair, "propose_mandate", &mandate("grocer-9")).await;
    let arguments = with(weekly("60.00", friday, 3), "idempotency_key", "fridays");
    let asked = pair.propose(SCHEDULE, &arguments).await;
    let when = format!("every Friday from {} until {}", day(friday), day(friday + 2.weeks()));
    assert!(
        asked.at("/approval/summary").contains(&format!("{when} (3 payments, 180.00 USD in all)")),
        "{asked:?}"
    );
    let page = pair.open(asked.at("/approval/url")).await.text();
    assert!(
        page.contains(&when) && page.contains("If you disconnect the agent It stays scheduled"),
        "{page}"
    );
    let scheduled = sign_with_reply_lost(&world, &pair, SCHEDULE, &arguments).await;
    assert_eq!(scheduled.at("/settlement"), "pending");

    wait_days(&world, &mut pair, 3).await;
    assert_eq!(world.paid(), [""; 0]);
    wait_days(&world, &mut pair, 2).await;
    let listed = pair.call("list_scheduled_payments", &json!({})).await;
    assert_eq!(
        (world.paid(), column(&listed.body["data"], "payments_left")),
        (vec!["60.00".to_owned()], json!([2]))
    );
    // A retry still learns its outcome, though the first day has passed.
    assert_eq!(pair.call(SCHEDULE, &arguments).await.body["replayed"], true);

    // The customer signed for all three, so a disconnect stops none, and the pages say so.
    for page in [pair.press("Disconnect").await.text(), pair.account().await.text()] {
        assert!(page.contains("Still scheduled") && page.contains(&when), "{page}");
    }
    wait_days(&world, &mut pair, 21).await;
    assert_eq!(world.paid(), ["60.00"; 3]);
    let paid = pair.call("list_transactions", &json!({ "account": "chk-1001", "from": friday })).await;
    let days = [2, 1, 0].map(|weeks| (friday + weeks.weeks()).in_tz("America/New_York").unwrap().timestamp());
    assert_eq!(column(&paid.body["data"], "posted_at"), json!(days));
    assert!(!pair.account().await.text().contains("Still scheduled"));
    assert!(world.evidence(&asked).await.text("report.html").contains(&when));
}

async fn a_cancelled_payment_is_never_made_and_frees_the_limits(store: Backend) {
    let (world, mut pair) = connected(store).await;
    let rent = with(once("2000.00", in_days(&world, 9)), "payee", "landlord-4");
    let scheduled = sign(&pair, SCHEDULE, &rent).await;
    let other = world.connect("cust-1002").await;
    assert_eq!(other.call(CANCEL, &cancellation(&scheduled)).await.error(), "not_found");
    let mut savings_only = world.pair("cust-1001").await;
    savings_only.sign_in(ALL_SCOPES, |form| _ = form.untick("chk-1001")).await;
    let refused = savings_only.call(CANCEL, &cancellation(&scheduled)).await;
    assert!(
        refused.error() == "not_found" && !refused.at("/error_description").contains("sched-"),
        "{refused:?}"
    );
    assert_eq!(savings_only.call("list_scheduled_payments", &json!({})).await.body["data"], json!([]));

    sign(&pair, "pay_payee", &payment("2000.00")).await;
    assert_eq!(pair.call("pay_payee", &payment("1999.00")).await.error(), "over_limit");
    let cancelled = sign(&pair, CANCEL, &cancellation(&scheduled)).await;
    assert!(cancelled.at("/summary").contains("2,000.00 USD to Maple Street Rentals"), "{cancelled:?}");
    pair.propose("pay_payee", &payment("1999.00")).await;
    // The same request is not answered as a retry of one that stands.
    assert!(pair.call(SCHEDULE, &rent).await.at("/error_description").contains("was then cancelled"));
    assert_eq!(latest(&pair, &scheduled).await.at("/status"), "failed");
    let again = pair.call(CANCEL, &with(cancellation(&scheduled), "idempotency_key", "again")).await;
    assert!(again.at("/error_description").contains("no payment left"), "{again:?}");

    wait_days(&world, &mut pair, 10).await;
    assert_eq!(world.paid(), ["2000.00"]);
}

async fn a_schedule_is_no_way_round_the_limits(store: Backend) {
    // The limits are 2,000.00 a payment and 5,000.00 a day.
    let (world, mut pair) = connected(store).await;
    let due = in_days(&world, 10);
    assert_eq!(pair.call(SCHEDULE, &weekly("2000.01", due, 4)).await.error(), "over_limit");
    sign(&pair, SCHEDULE, &once("2000.00", due)).await;
    let recurring = sign(&pair, SCHEDULE, &weekly("1000.00", due, 2)).await;
    assert_eq!(pair.call("get_access", &json!({})).await.at("/limits/left_of_day"), "2000.00");

    // Days later, one payment of each still has its room in the day.
    wait_days(&world, &mut pair, 2).await;
    sign(&pair, SCHEDULE, &once("1500.00", due)).await;
    wait_days(&world, &mut pair, 2).await;
    assert_eq!(pair.call(SCHEDULE, &once("500.01", due)).await.error(), "over_limit");
    wait_days(&world, &mut pair, 6).await;
    assert_eq!(world.paid().len(), 3);
    assert_eq!(pair.call("pay_payee", &payment("500.01")).await.error(), "over_limit");

    // A schedule that is stopped half way gives its room back a day later, and not at its last day.
    sign(&pair, CANCEL, &cancellation(&recurring)).await;
    assert_eq!(latest(&pair, &recurring).await.at("/bank_status"), "stopped");
    wait_days(&world, &mut pair, 3).await;
    for amount in ["2000.00", "1999.00", "1001.00"] {
        assert_eq!(sign(&pair, "pay_payee", &payment(amount)).await.at("/status"), "performed");
    }
}

async fn a_year_of_rent_is_held_to_what_it_pays_in_a_day_and_a_month(store: Backend) {
    // The limits are 2,000.00 a payment, 5,000.00 a day and 20,000.00 in 30 days.
    let (world, mut pair) = connected(store).await;
    let rent = with(weekly("1900.00", in_days(&world, 9), 12), "frequency", "monthly");
    let scheduled = sign(&pair, SCHEDULE, &rent).await;
    assert!(scheduled.at("/summary").contains("22,800.00 USD in all"), "{scheduled:?}");
    let paid = sign(&pair, "pay_payee", &payment("2000.00")).await;
    for operation in [&scheduled, &paid] {
        let report = world.evidence(operation).await.text("report.html");
        assert!(report.contains("Signed with the customer") && !report.contains("It was over"));
    }

    wait_days(&world, &mut pair, 40).await;
    let limits = pair.call("get_access", &json!({})).await;
    assert_eq!(
        [limits.at("/limits/left_of_day"), limits.at("/limits/left_of_month")],
        ["3100.00", "16200.00"]
    );
    sign(&pair, SCHEDULE, &weekly("2000.00", in_days(&world, 1), 5)).await;
    sign(&pair, SCHEDULE, &weekly("1000.00", in_days(&world, 1), 6)).await;
    pair.propose(SCHEDULE, &weekly("100.00", in_days(&world, 1), 13)).await;
    let refused = pair.call(SCHEDULE, &weekly("100.01", in_days(&world, 1), 13)).await;
    assert!(
        refused.at("/error_description").starts_with("100.01 USD each time and up to 500.05 USD in 30 days")
    );
}

async fn a_schedule_that_was_stopped_says_so_and_can_be_asked_for_again(store: Backend) {
    let (world, pair) = connected(store).await;
    let from_today = weekly("100.00", in_days(&world, 0), 12);
    let scheduled = sign(&pair, SCHEDULE, &from_today).await;
    assert!(pair.call(SCHEDULE, &from_today).await.at("/note").contains("The bank has scheduled it"));
    sign(&pair, CANCEL, &cancellation(&scheduled)).await;
    assert_eq!(world.paid(), ["100.00"]);

    let listed = pair.call("list_operations", &json!({ "action": SCHEDULE })).await;
    assert!(listed.at("/data/0/note").contains("makes no further payment"), "{listed:?}");
    let again = pair.propose(SCHEDULE, &from_today).await;
    assert!(again.at("/approval/warning").contains("same day"), "{again:?}");
}

/// Opens a dispute, and returns its id.
async fn dispute(world: &World, operations: &[&GatewayReply]) -> String {
    let ids: Vec<_> = operations.iter().map(|operation| operation.at("/operation_id")).collect();
    world
        .api("administrator")
        .act("open_dispute", json!({ "operations": ids }))
        .await
        .at("/dispute")
        .to_owned()
}

async fn a_dispute_counts_the_scheduled_payments_whose_days_have_come(store: Backend) {
    let (world, mut pair) = connected(store).await;
    let far_off = sign(&pair, SCHEDULE, &once("700.00", in_days(&world, 150))).await;
    let running = sign(&pair, SCHEDULE, &weekly("100.00", in_days(&world, 1), 12)).await;
    let stopped = sign(&pair, SCHEDULE, &weekly("30.00", in_days(&world, 0), 12)).await;
    sign(&pair, CANCEL, &cancellation(&stopped)).await;
    wait_days(&world, &mut pair, 9).await;
    assert_eq!(world.paid(), ["30.00", "100.00", "100.00"]);

    let id = dispute(&world, &[&far_off, &running, &stopped]).await;
    let said = world.api("viewer").get(&format!("dispute?id={id}")).await.body.to_string();
    assert!(said.contains("$230.00 taken before notice"), "{said}");
    let report = world.evidence(&far_off).await.text("report.html");
    assert!(report.contains("$230.00 taken before notice") && report.contains("a day that has not come"));
}

async fn an_unlisted_no_ends_a_schedule_that_has_begun_and_fails_one_that_has_not(store: Backend) {
    let (world, mut pair) = connected(store).await;
    let begun = sign(&pair, SCHEDULE, &weekly("100.00", in_days(&world, 1), 12)).await;
    let far_off = sign(&pair, SCHEDULE, &weekly("30.00", in_days(&world, 60), 12)).await;
    wait_days(&world, &mut pair, 16).await;
    assert_eq!(world.paid(), ["100.00"; 3]);

    // The catalog lists `cancelled`, and not this spelling.
    for scheduled in [&begun, &far_off, &begun] {
        let news = json!({ "operation": scheduled.at("/operation_id"), "status": "canceled" });
        world.api("administrator").act("report_status", news).await;
    }
    let ended = latest(&pair, &begun).await;
    assert_eq!([ended.at("/status"), ended.at("/settlement")], ["performed", "settled"]);
    assert!(ended.at("/note").contains("makes no further payment"), "{ended:?}");
    assert_eq!(latest(&pair, &far_off).await.at("/status"), "failed");
    assert_eq!(pair.call("get_access", &json!({})).await.at("/limits/left_of_month"), "19500.00");

    world.advance("240h");
    let id = dispute(&world, &[&begun, &far_off]).await;
    let said = world.api("viewer").get(&format!("dispute?id={id}")).await.body.to_string();
    assert!(said.contains("$300.00 taken before notice"), "{said}");
    assert!(world.evidence(&begun).await.text("report.html").contains("$300.00 taken before notice"));
}

async fn the_banks_day_lasts_until_its_own_midnight(store: Backend) {
    let (world, mut pair) = connected(store).await;
    let monday = in_days(&world, 0);
    world.advance("14h");
    sign_in(&mut pair).await;
    let access = pair.call("get_access", &json!({})).await;
    assert_eq!([access.at("/today"), access.at("/time_zone")], [&monday.to_string(), "America/New_York"]);
    assert_eq!(sign(&pair, SCHEDULE, &once("60.00", monday)).await.at("/status"), "performed");
    let today = json!({ "account": "chk-1001", "from": monday, "to": monday });
    assert_eq!(pair.call("list_transactions", &today).await.at("/data/0/amount"), "-60.00");
}

async fn a_schedule_repeats_only_a_payment_of_the_same_day(store: Backend) {
    let (world, mut pair) = connected(store).await;
    let warning = async |pair: &Pair, action: &str, arguments: Value| {
        let asked = pair.propose(action, &with(arguments, "memo", "reworded")).await;
        let decline = pair.open(asked.at("/approval/url")).await.form("Decline").unwrap();
        (asked.at("/approval/warning").to_owned(), decline)
    };
    let friday = in_days(&world, 4);
    sign(&pair, "pay_payee", &payment("60.00")).await;
    for first in [friday, friday + 3.weeks(), friday + 6.weeks()] {
        let asked = pair.propose(SCHEDULE, &weekly("60.00", first, 3)).await;
        assert_eq!(asked.at("/approval/warning"), "");
        pair.approve(&asked).await;
    }
    // Later schedules hide neither the payment that was made, nor the first schedule.
    assert!(warning(&pair, "pay_payee", payment("60.00")).await.0.contains("was performed"));
    assert!(warning(&pair, SCHEDULE, once("60.00", in_days(&world, 0))).await.0.contains("was performed"));
    let (overlap, decline) = warning(&pair, SCHEDULE, once("60.00", friday + 1.week())).await;
    assert!(overlap.contains("is scheduled for the same day"), "{overlap}");
    pair.customer.submit(&decline).await.unwrap();

    // On Friday the bank pays by itself, so a mandate leaves the same payment to the customer.
    wait_days(&world, &mut pair, 4).await;
    sign(&pair, "propose_mandate", &mandate("grocer-9")).await;
    let keyed = |key: &str| with(payment("60.00"), "idempotency_key", key);
    assert!(warning(&pair, "pay_payee", keyed("friday")).await.0.contains("is scheduled for the same day"));
    world.advance("72h");
    pair.agent.refresh().await.unwrap();
    assert_eq!(pair.call("pay_payee", &keyed("monday")).await.at("/status"), "performed");
}

async fn a_schedule_stopped_in_the_evening_repeats_nothing_on_the_next_day(store: Backend) {
    let (world, mut pair) = connected(store).await;
    let tuesday = in_days(&world, 1);
    let scheduled = sign(&pair, SCHEDULE, &weekly("60.00", tuesday, 3)).await;
    // The next Monday evening at the bank, which is already Tuesday in UTC.
    world.advance("14h");
    wait_days(&world, &mut pair, 7).await;
    sign(&pair, CANCEL, &cancellation(&scheduled)).await;
    assert_eq!(latest(&pair, &scheduled).await.at("/bank_status"), "stopped");
    let asked = pair.propose(SCHEDULE, &once("60.00", tuesday + 1.week())).await;
    assert_eq!(asked.at("/approval/warning"), "");
}

async fn a_schedule_pays_only_the_payee_that_was_signed_for(store: Backend) {
    let (world, mut pair) = connected(store).await;
    let scheduled = sign(&pair, SCHEDULE, &weekly("60.00", in_days(&world, 0), 3)).await;
    world
        .bank
        .change_payee("grocer-9", PayeeChange { account_number: Some("999".into()), name: None })
        .unwrap();
    wait_days(&world, &mut pair, 15).await;
    assert_eq!(world.paid(), ["60.00"]);
    assert_eq!(latest(&pair, &scheduled).await.at("/bank_status"), "stopped");
}

#[test]
fn check_refuses_a_schedule_that_the_customer_would_not_see() {
    let dir = tempfile::TempDir::new().unwrap();
    assert!(run(procura(dir.path(), &["init", "."])).0);
    for (from, to, words) in [
        (", {schedule}.", ".", "does not say when"),
        (r#"starts = "date""#, r#"starts = "memo""#, "cannot be the day"),
        (r#"frequency = "frequency" }"#, r#"frequency = "memo" }"#, "cannot be the frequency"),
        (r#", frequency = "frequency" }"#, " }", "needs both"),
        (r#"first_payment_on = "{args.date}""#, r#"first_payment_on = "now""#, "would sign for `date`"),
    ] {
        assert!(BANKING.contains(from), "{from}");
        std::fs::write(dir.path().join("catalog.toml"), BANKING.replace(from, to)).unwrap();
        let (is_sound, said) = run(procura(dir.path(), &["check"]));
        assert!(!is_sound && said.contains(words), "{said}");
    }
}
