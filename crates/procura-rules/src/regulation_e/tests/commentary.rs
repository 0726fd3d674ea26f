//! The examples in the official commentary to 1005.6(b), each named after its comment.

use super::*;

#[test]
fn comment_6b1_1_learning_on_wednesday_leaves_until_midnight_on_friday() {
    let told = |at| json!({ "learned": "2027-03-03", "notified": at });
    let taken = [("2027-03-01", "300.00"), ("2027-03-05T10:00", "300.00")];
    let timely = analysis(told("2027-03-05T23:59:59"), &taken);
    assert_eq!(timely["deadlines"]["notice_of_loss"]["date"], "2027-03-05");
    assert_eq!(timely["if_unauthorized"]["consumer_liability"], "50.00");
    assert_eq!(timely["if_unauthorized"]["citation"], "12 CFR 1005.6(b)(1)");
    assert_eq!(share(told("2027-03-05"), &[("2027-03-01", "30.00")]), "30.00");
    assert_eq!(
        analysis(told("2027-03-06T00:00"), &taken)["if_unauthorized"]["citation"],
        "12 CFR 1005.6(b)(2)"
    );
}

#[test]
fn comment_6b1_2_a_statement_does_not_prove_that_the_customer_knew() {
    let facts = json!({ "statement_sent": "2027-03-02", "notified": "2027-04-01" });
    assert_eq!(share(facts, &[("2027-03-01", "100.00"), ("2027-03-20", "900.00")]), "50.00");
}

#[test]
fn comment_6b1_3_from_friday_evening_a_saturday_bank_counts_to_the_end_of_monday() {
    let week = ["mon", "tue", "wed", "thu", "fri", "sat"];
    let citation = |at| {
        let facts = json!({ "learned": "2027-03-05T18:00", "notified": at, "business_days": week });
        let analysis = analysis(facts, &[("2027-03-06", "100.00")]);
        assert_eq!(analysis["deadlines"]["notice_of_loss"]["date"], "2027-03-08");
        analysis["if_unauthorized"]["citation"].clone()
    };
    assert_eq!(citation("2027-03-08T23:59"), "12 CFR 1005.6(b)(1)");
    assert_eq!(citation("2027-03-09T00:00"), "12 CFR 1005.6(b)(2)");
}

#[test]
fn comment_6b2_1_the_order_of_the_transfers_makes_500_or_150() {
    let facts = || json!({ "learned": "2027-03-01", "notified": "2027-03-05" });
    assert_eq!(share(facts(), &[("2027-03-02", "100.00"), ("2027-03-04", "600.00")]), "500.00");
    assert_eq!(share(facts(), &[("2027-03-02", "600.00"), ("2027-03-04", "100.00")]), "150.00");
}

#[test]
fn comment_6b3_1_the_unlimited_tier_adds_to_either_of_the_first_two() {
    let facts =
        |learned| json!({ "learned": learned, "statement_sent": "2027-03-31", "notified": "2027-06-10" });
    let taken = [("2027-03-02", "100.00"), ("2027-05-30", "900.00"), ("2027-05-31", "7000.00")];
    assert_eq!(share(facts("2027-06-09"), &taken), "7050.00");
    assert_eq!(share(facts("2027-03-01"), &taken), "7500.00");
}

#[test]
fn comment_6b3_2_without_a_device_only_the_debit_of_day_61_counts() {
    let told = |at| json!({ "access_device": false, "statement_sent": "2027-03-31", "notified": at });
    assert_eq!(share(told("2027-05-30"), &[("2027-03-15", "200.00")]), "0.00");
    assert_eq!(share(told("2027-06-01"), &[("2027-03-15", "200.00"), ("2027-05-31", "400.00")]), "400.00");
}

#[test]
fn comment_6b4_1_a_stay_in_hospital_extends_both_periods() {
    let facts = json!({ "learned": "2027-03-01", "statement_sent": "2027-03-31", "notified": "2027-06-10" });
    let taken = [("2027-03-02", "100.00"), ("2027-06-05", "900.00")];
    assert_eq!(share(facts.clone(), &taken), "950.00");
    let extended = analysis(with(facts, json!({ "extended_to": "2027-06-10" })), &taken);
    assert_eq!(extended["if_unauthorized"]["consumer_liability"], "50.00");
    assert_eq!(extended["deadlines"]["notice_of_error"]["date"], "2027-05-30");
}
