//! The account page and an agent's activity, with many agents and many calls.

use jiff::ToSpan;
use procura_sandbox::bank::day_of;
use serde_json::json;

use crate::world::{ALL_SCOPES, Backend, World, payment};

on_both_stores!(
    polling_does_not_bury_a_payment,
    refusals_and_payments_are_found_by_the_banks_days,
    paging_shows_each_call_once,
    every_past_agent_can_be_reached,
    past_agents_are_read_a_page_at_a_time_with_the_expired_in_their_places,
    the_account_page_says_who_is_signed_in_even_while_the_bank_is_down
);

async fn polling_does_not_bury_a_payment(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let paid = pair.pay(&payment("80.00")).await;
    world.bank.set_payment_status("pay-1", "returned").unwrap();
    for _ in 0..260 {
        pair.operation(&paid).await;
        pair.accounts().await;
    }
    let page = pair.agent_page("").await.text();
    assert!(page.contains("Allowed 260 times, from") && !page.contains("Older activity"), "{page}");
    assert!(page.contains("(chk-1001). Returned It has come back"), "{page}");
}

async fn refusals_and_payments_are_found_by_the_banks_days(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    let first = day_of(world.now()) + 2.days();
    for (days, amount) in [(0, "1"), (1, "2"), (2, "3")] {
        // In UTC it is the next day already.
        let late = (first + days.days()).at(23, 30, 0, 0).in_tz("America/New_York").unwrap().timestamp();
        world.advance(&world.now().duration_until(late).to_string());
        pair.sign_in(ALL_SCOPES, |_| {}).await;
        pair.accounts().await;
        pair.call("pay_payee", &payment(&format!("300{amount}.00"))).await;
        pair.pay(&payment(&format!("{amount}.00"))).await;
    }
    let second = first + 1.day();
    let rows = ["List accounts", "3,001.00", "3,002.00", "3,003.00", "Pay 1.00", "Pay 2.00", "Pay 3.00"];
    for (query, expected) in [
        (format!("?show=refusals&from={second}&to={second}"), vec!["3,002.00"]),
        (format!("?show=payments&from={second}"), vec!["3,002.00", "3,003.00", "Pay 2.00", "Pay 3.00"]),
        (format!("?to={first}"), vec!["List accounts", "3,001.00", "Pay 1.00"]),
        (format!("?to={}", first - 1.day()), vec![]),
    ] {
        let page = pair.agent_page(&query).await.text();
        assert_eq!(Vec::from_iter(rows.into_iter().filter(|row| page.contains(row))), expected, "{query}");
    }
    let page = pair.agent_page("").await.text();
    assert!(
        page.contains(&format!("{}, 23:", procura_rules::text::day(second))) && !page.contains("UTC"),
        "{page}"
    );
    assert!(pair.agent_page("?from=2027-02-30").await.text().contains("Write a date like"));
    assert!(pair.agent_page(&format!("?from={second}&to={first}")).await.text().contains("after the last"));
}

async fn paging_shows_each_call_once(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    for amount in 3001..=3060 {
        pair.call("pay_payee", &payment(&amount.to_string())).await;
        pair.accounts().await;
    }
    let first = pair.agent_page("?show=refusals").await;
    let query = first.html.split("href=\"?").nth(1).unwrap().split("#activity").next().unwrap();
    let second = pair.agent_page(&format!("?{}", query.replace("&#38;", "&"))).await.text();
    let amounts = |text: &str| {
        Vec::from_iter((1..=60).filter(|units| text.contains(&format!("3,{units:03}.00 USD to"))))
    };
    assert_eq!(amounts(&first.text()), Vec::from_iter(11..=60));
    assert_eq!(amounts(&second), Vec::from_iter(1..=10));
    assert!(!second.contains("Older activity") && !second.contains("List accounts"));
}

async fn every_past_agent_can_be_reached(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    for number in 1..=27 {
        pair.sign_in("accounts:read", |form| _ = form.set("purpose", &format!("Errand {number}."))).await;
        pair.call("disconnect", &json!({})).await;
    }
    let account = pair.account().await.text();
    assert!(
        account.contains("Errand 27.") && account.contains("See all 27") && !account.contains("Errand 24.")
    );
    assert!(pair.open(&world.url("/account/past")).await.html.contains("?after=25"));
    let oldest = pair.open(&world.url("/account/past?after=25")).await.text();
    assert!(
        oldest.contains("26 to 27 of 27") && oldest.contains("Errand 1.") && !oldest.contains("Older"),
        "{oldest}"
    );
}

async fn past_agents_are_read_a_page_at_a_time_with_the_expired_in_their_places(store: Backend) {
    let world = World::start(store).await;
    let mut expired = world.pair("cust-1001").await;
    expired.sign_in("accounts:read", |form| _ = form.set("purpose", "Errand 3.")).await;
    let mut pair = world.pair("cust-1001").await;
    for number in 1..=7 {
        if number == 3 {
            let grants = world
                .read()
                .await
                .open_grants(&procura_rules::CustomerId::parse("cust-1001").unwrap())
                .await
                .unwrap();
            world.advance(&format!("{}s", grants[0].expires_at.duration_since(world.now()).as_secs() + 60));
            continue;
        }
        pair.sign_in("accounts:read", |form| _ = form.set("purpose", &format!("Errand {number}."))).await;
        pair.call("disconnect", &json!({})).await;
    }
    for skipped in 0..=8 {
        let page = pair.open(&world.url(&format!("/account/past?after={skipped}"))).await.text();
        let shown =
            Vec::from_iter(page.split("Errand ").skip(1).map(|rest| rest[..1].parse::<u8>().unwrap()));
        assert_eq!(shown, Vec::from_iter((1..=7).rev().skip(skipped)), "{page}");
    }

    // A page that reads no more than it shows never meets this row, which is older than all the others.
    world
        .sql(
            "INSERT INTO grants (id, customer, agent, name, connected_at, ended_at, body) \
             VALUES ('unreadable', 'cust-1001', 'gone', 'gone', 1, 2, '')",
        )
        .await;
    let account = pair.account().await.text();
    assert!(account.contains("Errand 7.") && account.contains("See all 8"), "{account}");
}

async fn the_account_page_says_who_is_signed_in_even_while_the_bank_is_down(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let page = pair.account().await.text();
    assert!(
        page.contains("signed in as Sandbox One")
            && page.contains("Can pay up to 5,000.00 USD a day, if you sign"),
        "{page}"
    );
    world.bank.set_unavailable(true);
    assert!(pair.account().await.text().contains("signed in as cust-1001"));
}
