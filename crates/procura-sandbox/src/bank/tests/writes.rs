use super::*;

#[tokio::test]
async fn a_wire_takes_its_fee_and_makes_one_ledger_entry() {
    let served = Served::new().await;
    let payment = json!({
        "id": "pay-1", "account_id": "chk-1001", "payee": "grocer-9", "amount": 4205, "fee": 2500,
        "currency": "USD", "status": "submitted", "idempotency_key": "k",
    });
    assert_eq!(served.pay("k", &order(4205, "wire")).await, (201, payment.clone()));
    assert_eq!(served.balance().await, 5_000_000 - 4205 - 2500);
    assert_eq!(
        served.get("/ledger").await,
        json!([{ "id": "led-1", "from_account": "chk-1001", "to": "grocer-9", "amount": "42.05", "currency": "USD" }])
    );
    assert_eq!(served.get("/v1/payments?idempotency_key=k").await, json!({ "data": [payment] }));
    assert_eq!(served.get("/v1/payments?idempotency_key=j").await, json!({ "data": [] }));
}

#[tokio::test]
async fn it_checks_no_owner_or_status_and_a_negative_amount_pulls_funds() {
    let served = Served::new().await;
    served.control("customers/cust-1001", json!({ "status": "frozen" })).await;
    let mut pull = order(-5, "ach");
    pull["payee"] = "dentist-2".into();
    assert_eq!(served.post("/v1/payments", &pull).await.0, 201);
    assert_eq!(served.balance().await, 5_000_005);
    assert_eq!(served.bank.ledger()[0].amount, "-0.05");
}

#[tokio::test]
async fn a_refused_payment_changes_nothing() {
    let served = Served::new().await;
    for (name, value, expected) in [
        ("amount", json!(5_000_000 - 2499), "422 insufficient_funds"),
        ("amount", json!(i64::MAX), "422 insufficient_funds"),
        ("amount", json!(0), "422 invalid_amount"),
        ("amount", json!(i64::MIN), "422 invalid_amount"),
        ("amount", json!(-i64::MAX), "422 invalid_amount"),
        ("amount", json!("1.00"), "400 invalid_request"),
        ("currency", json!("EUR"), "422 unsupported_currency"),
        ("payee", json!("nobody"), "404 not_found"),
        ("account_id", json!("none"), "404 not_found"),
        ("extra", json!(1), "400 invalid_request"),
    ] {
        let mut order = order(100, "wire");
        order[name] = value;
        assert_eq!(code(served.post("/v1/payments", &order).await), expected, "{order}");
    }
    assert_eq!(code(served.pay(&"k".repeat(41), &order(1, "ach")).await), "400 invalid_request");
    assert_eq!((served.balance().await, served.bank.ledger()), (json!(5_000_000), vec![]));
    assert_eq!(served.pay(&"k".repeat(40), &order(5_000_000 - 2500, "wire")).await.0, 201);
}

#[tokio::test]
async fn concurrent_repeats_of_a_key_pay_once() {
    let served = Served::new().await;
    let attempts = (0..20).map(|_| send(served.keyed("/v1/payments", "k", &order(100, "ach"))));
    for (status, payment) in attempts.collect::<tokio::task::JoinSet<_>>().join_all().await {
        assert_eq!((status, &payment["id"]), (201, &json!("pay-1")));
    }
    assert_eq!(code(served.pay("k", &order(101, "ach")).await), "409 idempotency_conflict");
    assert_eq!(served.bank.ledger().len(), 1);
}

#[tokio::test]
async fn a_key_repeats_its_refusal_after_funds_arrive() {
    let served = Served::new().await;
    let large = order(5_000_001, "ach");
    assert_eq!(code(served.pay("k", &large).await), "422 insufficient_funds");
    served.pay("pull", &order(-1, "ach")).await;
    assert_eq!(code(served.pay("k", &large).await), "422 insufficient_funds");
    assert_eq!(served.pay("new", &large).await.0, 201);
}

#[tokio::test]
async fn an_appointment_is_booked_once_and_cancelled_once() {
    let served = Served::new().await;
    let booking = json!({ "customer_id": "cust-1001", "starts_at": "2026-04-01T09:00:00Z", "topic": "Loan" });
    for _ in 0..2 {
        let (status, booked) = send(served.keyed("/v1/appointments", "b", &booking)).await;
        assert_eq!((status, &booked["id"]), (201, &json!("appt-1003")));
    }
    let cancel = |id, key| send(served.keyed(&format!("/v1/appointments/{id}/cancel"), key, &json!({})));
    assert_eq!(cancel("appt-1003", "c").await.1["status"], "cancelled");
    assert_eq!(cancel("appt-1003", "c").await, (200, served.get("/v1/appointments/appt-1003").await));
    assert_eq!(code(cancel("appt-1003", "d").await), "409 already_cancelled");
    assert_eq!(code(cancel("appt-1001", "c").await), "409 idempotency_conflict");
}

#[tokio::test]
async fn the_newest_notices_are_kept() {
    let served = Served::new().await;
    assert_eq!(code(served.post("/v1/notices", &json!({ "event": "e" })).await), "400 invalid_request");
    for n in 0..=1_000 {
        assert_eq!(
            served.post("/v1/notices", &json!({ "customer_id": "c", "event": "e", "n": n })).await.0,
            204
        );
    }
    let (_, notices) = send(served.keyless(Method::GET, "/notices")).await;
    assert_eq!((notices.as_array().unwrap().len(), &notices[0]["n"]), (1_000, &json!(1)));
}

#[tokio::test]
async fn money_and_keys_survive_a_restart_and_an_unsaved_payment_does_not_happen() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("bank.json");
    let open = || Bank::open(&path, KEY.into(), clock());
    let first = Served::of(open().unwrap()).await.pay("k", &order(100, "ach")).await;

    let served = Served::of(open().unwrap()).await;
    assert_eq!(served.balance().await, 4_999_900);
    assert_eq!(served.pay("k", &order(100, "ach")).await, first);

    std::fs::write(&path, "{").unwrap();
    assert!(open().err().unwrap().to_string().contains("remove it to start afresh"));

    directory.close().unwrap();
    assert_eq!(code(served.pay("j", &order(100, "ach")).await), "500 not_saved");
    assert_eq!(served.bank.ledger().len(), 1);
}

#[tokio::test]
async fn a_full_bank_refuses_a_payment() {
    let served = Served::new().await;
    served.pay("k", &order(1, "ach")).await;
    let payment = served.bank.state().payments[0].clone();
    served.bank.state().payments.resize(state::MAX_ROWS, payment);
    assert_eq!(code(served.pay("j", &order(1, "ach")).await), "507 bank_full");
    assert_eq!(served.bank.ledger().len(), 1);
}
