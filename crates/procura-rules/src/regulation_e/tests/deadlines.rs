use super::*;

/// Each deadline's date, for a transfer on 2 March and notice on Friday 5 March.
fn dates(more: Value) -> Value {
    let analysis = analysis(with(json!({ "notified": "2027-03-05" }), more), &[("2027-03-02", "100.00")]);
    let deadlines = analysis["deadlines"].as_object().unwrap();
    deadlines.iter().map(|(name, deadline)| (name.clone(), deadline["date"].clone())).collect()
}

#[test]
fn an_open_investigation_has_both_sets_of_deadlines() {
    let expected = json!({
        "investigation": "2027-03-19", "correction": "2027-03-22", "report": "2027-03-24",
        "provisional_credit": "2027-03-19", "provisional_credit_notice": "2027-03-23",
        "extended_investigation": "2027-04-19", "extended_correction": "2027-04-20",
        "extended_report": "2027-04-22",
    });
    assert_eq!(dates(json!({})), expected);
}

#[test]
fn the_two_periods_follow_the_calendar_the_account_and_the_transfer() {
    let marked = |mark: &str| json!({ "transfers": [{ "date": "2027-03-02", "amount": "1", mark: true }] });
    for (more, short, long) in [
        (json!({ "holidays": ["2027-03-08", "2027-03-13"] }), "2027-03-22", "2027-04-19"),
        (
            json!({ "business_days": ["mon", "tue", "wed", "thu", "fri", "Saturday"] }),
            "2027-03-17",
            "2027-04-19",
        ),
        (json!({ "notice_received": "2027-03-07" }), "2027-03-19", "2027-04-21"),
        (json!({ "new_account": true }), "2027-04-02", "2027-06-03"),
        (json!({ "first_deposit": "2027-01-31" }), "2027-04-02", "2027-06-03"),
        (json!({ "first_deposit": "2027-01-30" }), "2027-03-19", "2027-04-19"),
        (marked("point_of_sale"), "2027-03-19", "2027-06-03"),
        (marked("foreign"), "2027-03-19", "2027-06-03"),
    ] {
        let dates = dates(more.clone());
        let found =
            ["investigation", "provisional_credit", "extended_investigation"].map(|name| &dates[name]);
        assert_eq!(found, [short, short, long], "{more}");
    }
}

#[test]
fn what_the_bank_has_done_fixes_what_follows() {
    let quick = json!({ "investigation": "2027-03-19", "correction": "2027-03-15", "report": "2027-03-17" });
    assert_eq!(dates(json!({ "determined": "2027-03-12" })), quick);
    let denied = dates(json!({
        "provisionally_credited": "2027-03-11", "determined": "2027-04-01", "error_found": false,
        "reversal_notified": "2027-04-02",
    }));
    let found = ["provisional_credit_notice", "report", "honor_payments"].map(|name| &denied[name]);
    assert_eq!(found, ["2027-03-15", "2027-04-06", "2027-04-09"]);
    assert!(denied["correction"].is_null());
}

#[test]
fn an_excuse_from_provisional_credit_leaves_the_other_duties() {
    for more in [json!({ "written_confirmation": "not_received" }), json!({ "regulation_t_account": true })] {
        let dates = dates(more);
        assert!(dates["provisional_credit"].is_null() && dates["provisional_credit_notice"].is_null());
        assert_eq!(dates["extended_investigation"], "2027-04-19");
    }
    let awaited = dates(json!({ "written_confirmation": "awaited", "new_account": true }));
    assert_eq!(
        [&awaited["written_confirmation"], &awaited["provisional_credit"]],
        ["2027-03-19", "2027-04-02"]
    );
}

#[test]
fn only_a_bank_that_met_the_conditions_may_hold_back_50() {
    let holds_back = |made| {
        let facts = json!({ "notified": "2027-03-05", "disclosures_made": made });
        analysis(facts, &[("2027-03-02", "100")])["deadlines"]["provisional_credit"]
            .to_string()
            .contains("$50.00")
    };
    assert!(holds_back(true) && !holds_back(false));
}

#[test]
fn notice_after_the_60th_day_binds_the_bank_only_for_later_statements() {
    let told = |at| json!({ "statement_sent": "2027-03-31", "notified": at });
    assert_eq!(dates(told("2027-05-30"))["investigation"], "2027-06-11");
    let late = analysis(told("2027-05-31"), &[("2027-03-02", "100")]);
    assert!(late["deadlines"]["investigation"].is_null() && says(&late["outside"], "11(b)(1)-7"));
    assert_eq!(late["if_unauthorized"]["consumer_liability"], "50.00");
    let mixed = analysis(told("2027-05-31"), &[("2027-03-02", "100"), ("2027-05-02", "100")]);
    assert_eq!(mixed["deadlines"]["investigation"]["date"], "2027-06-14");
}
