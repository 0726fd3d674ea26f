//! A payee's name cannot pose as the bank's own words, in anything that the customer signs.

use procura_sandbox::bank::PayeeChange;
use serde_json::json;

use crate::mandates::{keyed, limits};
use crate::world::{Backend, World};

on_both_stores!(a_name_that_is_not_plain_is_set_apart_in_a_summary_and_on_a_mandates_lines);

async fn a_name_that_is_not_plain_is_set_apart_in_a_summary_and_on_a_mandates_lines(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let names = [
        ("Zoë Müller", "Zoë Müller"),
        ("Grocer\u{A4F9} \u{430}ccount fr\u{43E}m Savings", "“Grocer' \u{430}ccount fr\u{43E}m Savings”"),
        ("Grocer - acct ending 1234 - ref", "“Grocer - acct ending 1234 - ref”"),
        ("Grocer\u{1F677}, ending 1234", "“Grocer', ending 1234”"),
        ("Grocer, ending 1234", "“Grocer, ending 1234”"),
    ];
    for (amount, (name, shown)) in (1..).zip(names) {
        let renamed = PayeeChange { name: Some(name.into()), account_number: None };
        world.bank.change_payee("grocer-9", renamed).unwrap();
        let payment = pair.propose("pay_payee", &keyed(&format!("{amount}.00"))).await;
        let page = pair.open(payment.at("/approval/url")).await.text();
        assert!(page.contains(&format!("to {shown}, account ending 4821")), "{page}");
        let mandate =
            pair.propose("propose_mandate", &limits(&json!({ "budget": amount.to_string() }))).await;
        let page = pair.open(mandate.at("/approval/url")).await.text();
        assert!(page.contains(&format!("To {shown}, ending 4821")), "{page}");
    }
}
