use proptest::prelude::*;

use super::*;
use crate::regulation_e::calendar::days_after;

const TAKEN: [(&str, &str); 2] = [("2027-03-02", "100.00"), ("2027-03-04", "600.00")];

fn late(more: Value) -> Value {
    with(json!({ "learned": "2027-03-01", "notified": "2027-03-05" }), more)
}

#[test]
fn each_fact_moves_the_two_readings_as_its_clause_says() {
    for (more, unauthorized, exceeded) in [
        (json!({}), "500.00", "700.00"),
        (json!({ "disclosures_made": false }), "0.00", "700.00"),
        (json!({ "device_accepted": false }), "0.00", "700.00"),
        (json!({ "means_to_identify": false }), "0.00", "700.00"),
        (json!({ "preventable": false }), "50.00", "700.00"),
        (json!({ "liability_cap": "0" }), "0.00", "700.00"),
        (json!({ "liability_cap": "75" }), "75.00", "700.00"),
        (json!({ "liability_cap": "900" }), "500.00", "700.00"),
        (json!({ "holidays": ["2027-03-03"] }), "50.00", "700.00"),
        (json!({ "extended_to": "2027-03-04" }), "50.00", "700.00"),
        (json!({ "extended_to": "2027-01-01" }), "500.00", "700.00"),
        (json!({ "learned": null }), "50.00", "700.00"),
        (json!({ "access_device": false }), "0.00", "0.00"),
        (json!({ "notified": "2027-03-04" }), "50.00", "100.00"),
        (json!({ "notified": "2027-03-04T23:00" }), "50.00", "100.00"),
        (json!({ "statement_sent": "2026-11-30" }), "500.00", "700.00"),
    ] {
        let analysis = analysis(late(more.clone()), &TAKEN);
        assert_eq!(analysis["if_unauthorized"]["consumer_liability"], unauthorized, "{more}");
        assert_eq!(analysis["if_authority_exceeded"]["consumer_liability"], exceeded, "{more}");
    }
}

#[test]
fn times_settle_the_day_of_notice_and_their_absence_is_said() {
    let facts = || late(json!({ "notified": "2027-03-05T12:00" }));
    assert_eq!(share(facts(), &[("2027-03-05T11:59:59", "200")]), "200.00");
    assert_eq!(share(facts(), &[("2027-03-05T12:00", "200")]), "0.00");
    assert!(says(&analysis(facts(), &[("2027-03-05", "200")])["assumptions"], "customer's favour"));
}

#[test]
fn the_second_business_day_ends_at_the_banks_midnight_across_a_change_of_clocks() {
    // New York's clocks go forward on Sunday 14 March, so Tuesday ends at 04:00 UTC.
    let facts = || json!({ "time_zone": "America/New_York", "learned": "2027-03-13T04:30:00Z", "notified": "2027-03-19" });
    assert_eq!(share(facts(), &[("2027-03-17T03:59:59Z", "200")]), "50.00");
    assert_eq!(share(facts(), &[("2027-03-17T04:00:00Z", "200")]), "200.00");
}

#[test]
fn the_hour_that_comes_twice_is_put_in_its_true_order() {
    let facts = json!({ "time_zone": "America/New_York", "notified": "2027-11-07T01:15:00-05:00" });
    assert_eq!(share(facts, &[("2027-11-07T01:45:00-04:00", "20")]), "20.00");
}

#[test]
fn the_bank_establishes_prevention_transfer_by_transfer() {
    let transfers = json!([
        { "date": "2027-03-04", "amount": "70", "preventable": true },
        { "date": "2027-03-04", "amount": "200" },
    ]);
    assert_eq!(share(late(json!({ "preventable": false, "transfers": transfers })), &[]), "70.00");
}

#[test]
fn wires_and_business_accounts_get_no_figure() {
    let wire = json!({ "date": "2027-03-04", "amount": "9000", "wire": true });
    let mixed = analysis(late(json!({ "transfers": [wire, { "date": "2027-03-02", "amount": "80" }] })), &[]);
    assert_eq!(mixed["if_unauthorized"]["bank_liability"], "30.00");
    assert_eq!(mixed["if_authority_exceeded"]["consumer_liability"], "80.00");
    assert!(says(&mixed["outside"], "$9,000.00"));
    for (more, citation) in [
        (json!({ "transfers": [wire] }), "1005.3(c)(3)"),
        (json!({ "business_account": true }), "1005.2(b)(1)"),
        (json!({ "transfers": [] }), "No payment here has taken money"),
    ] {
        let analysis = analysis(late(more), &TAKEN);
        assert!(analysis["if_unauthorized"].is_null() && analysis["if_authority_exceeded"].is_null());
        assert_eq!(analysis["deadlines"], json!({}));
        assert!(says(&analysis["outside"], citation));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn later_notice_never_costs_the_customer_less_nor_more_than_was_taken_before_it(
        taken in prop::collection::vec((0..120_usize, 1..900_i64), 1..6),
        (learned, delay, statement) in (0..90_usize, 0..40_usize, 0..40_usize),
        (device, preventable) in any::<(bool, bool)>(),
    ) {
        let on = |days| days_after(jiff::civil::date(2027, 1, 1), days);
        let transfers: Vec<_> = taken.iter().map(|(day, sum)| json!({ "date": on(*day), "amount": sum })).collect();
        let cents = |notified| {
            let facts = json!({
                "access_device": device, "learned": on(learned), "notified": on(notified),
                "statement_sent": on(statement), "preventable": preventable, "transfers": transfers,
            });
            let analysis = analyse(&DisputeFacts::parse(&facts.to_string()).unwrap()).unwrap();
            analysis.if_unauthorized.unwrap().consumer_liability.minor_units()
        };
        let notified = learned + delay;
        let before: i64 = taken.iter().filter(|(day, _)| *day < notified).map(|(_, sum)| sum * 100).sum();
        prop_assert!((0..=before).contains(&cents(notified)));
        prop_assert!(cents(notified) <= cents(notified + 1));
    }
}
