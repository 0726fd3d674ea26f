use std::sync::Mutex;

use super::*;

/// With a clock that the returned function sets to noon on a day.
async fn with_calendar() -> (Served, impl Fn(&str)) {
    let now = Arc::new(Mutex::new(clock().now()));
    let shared = Arc::clone(&now);
    let served = Served::of(Bank::new(KEY.into(), Clock::new(move || *shared.lock().unwrap()))).await;
    (served, move |day: &str| *now.lock().unwrap() = format!("{day}T12:00:00Z").parse().unwrap())
}

#[tokio::test]
async fn credentials_are_checked_and_kept_nowhere() {
    let served = Served::new().await;
    let check = async |username: &str, password: &str| {
        served.post("/v1/credential-checks", &json!({ "username": username, "password": password })).await
    };
    assert_eq!(check("cust-1001", "sandbox-password").await, (200, json!({ "customer_id": "cust-1001" })));
    let wrong = check("cust-1002", "guess").await;
    assert_eq!((wrong.0, &wrong), (401, &check("nobody", "sandbox-password").await));

    let (_, challenge) = check("cust-1002", "sandbox-password").await;
    assert_eq!(challenge.get("customer_id"), None);
    assert_eq!(challenge["sent_to"], "Text to the phone number ending in 02");
    let id = challenge["challenge_id"].as_str().unwrap();
    let answer = async |id: &str, code: &str| {
        served.post("/v1/credential-checks/codes", &json!({ "challenge_id": id, "code": code })).await
    };
    assert_eq!((answer(id, "654321").await.0, answer("other", "123456").await.0), (401, 401));
    assert_eq!(answer(id, "123456").await, (200, json!({ "customer_id": "cust-1002" })));
    assert_eq!(answer(id, "123456").await.0, 401);
    assert_eq!(served.bank.requests().iter().map(|request| &request.body).collect::<Vec<_>>(), [""; 8]);
}

#[tokio::test]
async fn a_plan_pays_each_instalment_on_its_day_until_it_ends_or_the_money_does() {
    let (served, set_day) = with_calendar().await;
    set_day("2026-03-31");
    for (account, frequency) in [("chk-1001", "monthly"), ("chk-1002", "weekly")] {
        let plan = json!({
            "account_id": account, "payee": "grocer-9", "amount": 150_000, "currency": "USD",
            "instalments": 3, "frequency": frequency,
        });
        assert_eq!(served.post("/v1/payment-plans", &plan).await.0, 201);
    }
    for (day, paid) in [("2026-04-06", 2), ("2026-04-07", 3), ("2026-05-30", 4), ("2027-01-01", 5)] {
        set_day(day);
        assert_eq!(served.get("/ledger").await.as_array().unwrap().len(), paid, "{day}");
    }
    let plans = served.get("/v1/payment-plans").await;
    assert_eq!([&plans["data"][0]["status"], &plans["data"][1]["status"]], ["completed", "stopped"]);
}

#[tokio::test]
async fn a_lock_is_taken_only_at_todays_price_and_extended_only_while_it_lasts() {
    let (served, set_day) = with_calendar().await;
    let order = |rate: &str, cost: i64, locked_until: &str| json!({ "loan_id": "loan-1001", "days": 30, "rate": rate, "cost": cost, "locked_until": locked_until });
    served.control("rates", json!({ "mortgage": "6.25" })).await;
    for (stale, expected) in [
        (order("6.125", 50_000, "2026-03-31"), "422 rate_changed"),
        (order("6.250", 40_000, "2026-03-31"), "422 price_changed"),
        (order("6.250", 50_000, "2026-03-30"), "422 price_changed"),
    ] {
        assert_eq!(code(served.post("/v1/rate-locks", &stale).await), expected);
    }
    let fresh = order("6.250", 50_000, "2026-03-31");
    let first = send(served.keyed("/v1/rate-locks", "k", &fresh)).await;
    assert_eq!((first.0, &first), (201, &send(served.keyed("/v1/rate-locks", "k", &fresh)).await));
    assert_eq!(code(served.post("/v1/rate-locks", &fresh).await), "422 already_locked");
    assert_eq!(ids(&served.get("/v1/rate-locks?idempotency_key=k").await), ["lock-1"]);
    assert!(ids(&served.get("/v1/rate-locks?idempotency_key=other").await).is_empty());

    set_day("2026-04-01");
    let late = served.post("/v1/lock-extensions", &order("6.250", 160_000, "2026-04-30")).await;
    assert_eq!(code(late), "422 not_locked");
    for rate in ["", ".5", "-1", "+1", "6.1255", "100", "6,25", "6.é"] {
        assert!(served.bank.set_mortgage_rate(rate).is_err(), "{rate}");
    }
}

#[tokio::test]
async fn an_estimate_lends_95_percent_to_the_cent() {
    let served = Served::new().await;
    for (value, most) in [(40_000_000_u64, 38_000_000_u64), (40_000_099, 38_000_094), (1, 0)] {
        let figures = json!({
            "customer_id": "cust-1001", "loan_amount": 1, "property_value": value, "yearly_income": u64::MAX,
        });
        assert_eq!(served.post("/v1/eligibility-checks", &figures).await.1["max_loan_amount"], most);
    }
}
