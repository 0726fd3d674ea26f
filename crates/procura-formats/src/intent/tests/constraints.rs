use super::super::constraint::FinalValues;
use super::*;

/// Holds constraints against final values in the shape that the published vectors give them.
pub(super) fn violations(constraints: &Value, values: &Value) -> Vec<Violation> {
    let (payee, amount): (Option<Party>, Option<Amount>) =
        (read(&values["payee"]), read(&values["payment_amount"]));
    let facts = FinalValues {
        merchant: read(&values["merchant"]),
        line_items: &read::<Option<Vec<PurchasedItem>>>(&values["line_items"]).unwrap_or_default(),
        payee: payee.as_ref(),
        amount: amount.as_ref(),
        recurrence: values.get("recurrence").cloned(),
        usage: Usage::default(),
        today: date(2025, 6, 15),
    };
    read::<Vec<Constraint>>(constraints).iter().filter_map(|each| each.check(&facts).err()).collect()
}

fn refused(violations: &[Violation]) -> Option<IntentError> {
    Some(IntentError::Constraints(violations.to_vec()))
}

#[test]
fn caps_hold_to_the_last_unit() {
    let world = World::new();
    let verdict =
        |amount, spent, uses| world.verify(&world.fulfil(&payment(amount)), Usage { spent, uses }).err();
    assert_eq!(verdict(200, 300, 2), None);
    assert_eq!(verdict(201, 0, 0), refused(&[Violation::Amount]));
    assert_eq!(verdict(200, 301, 2), refused(&[Violation::Budget]));
    assert_eq!(verdict(1, 0, 3), refused(&[Violation::Uses]));
    assert_eq!(verdict(i64::MAX, 1, 1), refused(&[Violation::Amount, Violation::Budget]));
}

#[test]
fn payee_merchant_currency_item_and_day_must_be_allowed() {
    let world = World::new();
    let verdict = |checkout: &str, paid: &IntentPayment, item, offset| {
        let life = at(offset)..at(offset + 300);
        let sent = fulfil(&world.agent, &world.layer2, BANK, checkout, paid, item, life).unwrap();
        verify_autonomous(
            &world.keys(),
            &world.layer1,
            &world.layer2,
            &sent,
            BANK,
            Usage::default(),
            at(offset),
        )
        .err()
    };
    let other = Party { id: Some("p2".into()), ..grocer() };
    let elsewhere = world.issuer.sign("checkout+jwt", &json!({ "merchant": other })).unwrap();
    let euros = IntentPayment { payment_amount: Amount { currency: "EUR".into(), amount: 1 }, ..payment(1) };
    let checkout = &world.checkout;
    let paid = payment(1);
    assert_eq!(
        verdict(checkout, &IntentPayment { payee: other, ..payment(1) }, "pay", 0),
        refused(&[Violation::Payee])
    );
    assert_eq!(verdict(&elsewhere, &paid, "pay", 0), refused(&[Violation::Merchant]));
    assert_eq!(verdict(checkout, &euros, "pay", 0), refused(&[Violation::Currency]));
    assert_eq!(verdict(checkout, &paid, "other", 0), refused(&[Violation::Items]));
    assert_eq!(verdict(checkout, &paid, "pay", 86_400), None);
    assert_eq!(verdict(checkout, &paid, "pay", 2 * 86_400), refused(&[Violation::Dates]));
}

#[test]
fn withheld_items_are_no_wildcard_and_exact_needs_every_line() {
    let line = |items| json!({ "id": "l", "acceptable_items": items, "quantity": 1 });
    let a = line(json!([{ "id": "a", "title": "A" }]));
    let b = line(json!([{ "id": "b", "title": "B" }]));
    for (items, mode, quantity, allowed) in [
        (json!([line(json!([]))]), "minimum", 1, true),
        (json!([line(json!([{ "...": Digest::ZERO }]))]), "minimum", 1, false),
        (json!([a, b]), "minimum", 1, true),
        (json!([a, b]), "minimum", 2, false),
        (json!([a, b]), "minimum", 0, false),
        (json!([a, b]), "exact", 1, false),
        (json!([]), "minimum", 1, false),
    ] {
        let constraints =
            json!([{ "type": "mandate.checkout.line_items", "items": items, "match_mode": mode }]);
        let cart = json!({ "line_items": [{ "id": "a", "quantity": quantity }] });
        assert_eq!(violations(&constraints, &cart).is_empty(), allowed, "{constraints} {cart}");
    }
}

#[test]
fn a_subscription_stays_inside_its_terms() {
    let terms = json!({ "type": "mandate.payment.recurrence", "frequency": "MNTH",
        "start_date": "2026-01-01", "end_date": "2026-12-31", "number": 12 });
    assert_eq!(violations(&json!([terms]), &json!({ "recurrence": terms })), []);
    for (name, value) in [
        ("frequency", json!("WEEK")),
        ("start_date", json!("2026-01-02")),
        ("end_date", json!("2027-01-01")),
        ("end_date", Value::Null),
        ("number", json!(13)),
    ] {
        let mut asked = terms.clone();
        asked[name] = value;
        assert_eq!(violations(&json!([terms]), &json!({ "recurrence": asked })), [Violation::Recurrence]);
    }
}
