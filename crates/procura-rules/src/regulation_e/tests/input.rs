use super::*;
use crate::money::{Currency, Money};
use crate::regulation_e::{Calendar, Circumstances, RecordedTransfer};
use crate::source::SourceFile;

#[test]
fn a_refusal_names_the_member_and_the_cause() {
    let one = |amount: Value| json!({ "transfers": [{ "date": "2027-03-02", "amount": amount }] });
    let zoned = |at| json!({ "time_zone": "America/New_York", "notified": at });
    let many = vec![json!({ "date": "2027-03-02", "amount": "1" }); 10_001];
    for (more, member, cause) in [
        (json!({ "lerned": "2027-03-01" }), "lerned", "unknown field"),
        (json!({ "business_days": [] }), "business_days", "no business days"),
        (json!({ "business_days": ["mo"] }), "business_days", "not a day of the week"),
        (json!({ "holidays": ["2027-02-30"] }), "holidays", "holiday 1 is not a date"),
        (json!({ "holidays": vec!["2027-01-01"; 5_001] }), "holidays", "more than"),
        (json!({ "time_zone": "Eastern" }), "time_zone", "IANA"),
        (json!({ "time_zone": "Etc/Unknown" }), "time_zone", "IANA"),
        (json!({ "notified": "03/05/2027" }), "notified", "not a date"),
        (json!({ "notified": "2027-03-05T10:00[Asia/Tokyo]" }), "notified", "not a date"),
        (json!({ "notified": "2027-03-05T10:00:00Z" }), "notified", "without `time_zone`"),
        (zoned("2027-11-07T01:30"), "notified", "clocks changed"),
        (zoned("2027-03-14T02:30"), "notified", "clocks changed"),
        (zoned("9999-12-31T23:59"), "notified", "year"),
        (json!({ "notified": "9999-12-31" }), "notified", "year"),
        (json!({ "statement_sent": "-009999-01-01" }), "statement_sent", "year"),
        (json!({ "learned": "2027-03-06" }), "learned", "after `notified`"),
        (json!({ "determined": "2027-03-04" }), "determined", "before `notified`"),
        (json!({ "new_account": false, "first_deposit": "2027-03-01" }), "new_account", "Keep one"),
        (json!({ "liability_cap": "-1" }), "liability_cap", "more than zero"),
        (json!({ "transfers": many }), "transfers", "more than"),
        (one("0.00".into()), "transfers[0].amount", "zero"),
        (one("1.005".into()), "transfers[0].amount", "decimal places"),
        (one("100,50".into()), "transfers[0].amount", "plain decimal"),
        (one("9".repeat(13).into()), "transfers[0].amount", "too large"),
        (one(Value::Null), "transfers[0].amount", "not an amount"),
    ] {
        let said =
            attempt(with(json!({ "notified": "2027-03-05" }), more), &[("2027-03-02", "1")]).unwrap_err();
        assert!(said.starts_with(&format!("`{member}`: ")) && said.contains(cause), "{member}: {said}");
    }
}

#[test]
fn the_largest_facts_neither_overflow_nor_loop() {
    let holidays: Vec<_> = (1..=5_000)
        .scan(jiff::civil::date(2999, 12, 31), |day, _| {
            *day = day.nth_weekday(1, jiff::civil::Weekday::Monday).unwrap();
            Some(*day)
        })
        .collect();
    let facts = json!({ "notified": "2999-12-31", "business_days": ["mon"], "holidays": holidays });
    let analysis = analysis(facts, &vec![("1970-01-01", "999999999999.99"); 10_000]);
    assert_eq!(analysis["if_authority_exceeded"]["consumer_liability"], "9999999999999900.00");
    assert!(analysis["deadlines"]["investigation"]["date"].as_str().unwrap().starts_with("309"));
}

#[test]
fn a_json_number_is_read_exactly_or_refused() {
    let read = |number| {
        let transfers = format!(r#"[{{"date":"2027-03-02","amount":{number}}}]"#);
        let facts = DisputeFacts::parse(&format!(
            r#"{{"access_device":true,"notified":"2027-03-05","transfers":{transfers}}}"#
        ));
        facts.ok().map(|facts| facts.transfers[0].amount.0.minor_units())
    };
    assert_eq!(["19.99", "20", "1e2", "0.30000000000000004"].map(read), [Some(1999), Some(2000), None, None]);
}

fn calendar(text: &str) -> Result<Calendar, String> {
    SourceFile { name: "procura.toml", text }.parse().map_err(|mistakes| mistakes.to_string())
}

#[test]
fn a_calendar_is_read_from_toml_and_kept_as_json() {
    let read = calendar("time_zone = 'America/Chicago'\nholidays = [2027-07-05, '2027-01-01']").unwrap();
    let kept = json!({
        "time_zone": "America/Chicago", "business_days": ["mon", "tue", "wed", "thu", "fri"],
        "holidays": ["2027-01-01", "2027-07-05"],
    });
    assert_eq!(json!(read), kept);
    assert_eq!(serde_json::from_value::<Calendar>(kept).unwrap(), read);
    assert!(calendar("time_zone = 'Central'").unwrap_err().contains("fix: Use an IANA name"));
    assert!(
        calendar("time_zone = 'UTC'\nbusiness_days = []").unwrap_err().contains("fix: List at least one")
    );
}

#[test]
fn facts_from_the_records_are_a_facts_file_and_only_in_dollars() {
    let calendar = calendar("time_zone = 'America/Los_Angeles'").unwrap();
    let known = Circumstances { learned: "2027-03-01T20:00:00Z".parse().ok(), ..Circumstances::default() };
    let of = |code| {
        let amount = Money::new(60_000, Currency::parse(code).unwrap());
        // Still Wednesday at the bank.
        let transfer = RecordedTransfer { at: "2027-03-04T07:00:00Z".parse().unwrap(), amount, wire: false };
        DisputeFacts::of(&calendar, "2027-03-05T20:00:00Z".parse().unwrap(), &known, &[transfer])
    };
    let facts = of("USD").unwrap();
    assert_eq!(DisputeFacts::parse(&json!(facts).to_string()).unwrap(), facts);
    assert_eq!(analyse(&facts).unwrap().if_unauthorized.unwrap().consumer_liability.decimal(), "50.00");
    assert!(of("EUR").unwrap_err().to_string().contains("EUR"));
}
