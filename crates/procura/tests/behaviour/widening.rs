//! `request_access`: the customer gives one sign-in more, and it keeps its tokens and its mandates.

use procura_evidence::Finding;
use procura_rules::record::{Event, RecordEntry};
use procura_sandbox::browser::{BrowserPage, Form};
use procura_service::packages::PackageScope;
use reqwest::Method;
use serde_json::{Value, json};

use crate::bank_app::BackEnd;
use crate::evidence::STAFF;
use crate::host::Host;
use crate::mandates::{keyed, limits};
use crate::mediated_sign_in::mediated_sign_in;
use crate::world::{ALL_SCOPES, Backend, Pair, World, payment, with};

on_both_stores!(
    a_signature_raises_a_limit_and_the_mandates_stay,
    a_further_scope_works_with_the_tokens_that_the_agent_has,
    the_customer_picks_the_further_account,
    nothing_that_concerns_money_is_given_without_a_signature,
    a_signature_widens_once_and_only_the_grant_that_it_saw,
    a_customer_who_signs_in_the_app_widens_there,
    a_sign_in_by_password_gains_nothing,
    a_request_that_cannot_be_met_is_refused_with_the_reason,
    a_package_shows_a_widening_that_the_customer_did_not_sign,
);

/// One account, and 20.00 a day.
async fn connect_narrowly(world: &World, scopes: &str) -> Pair {
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in(scopes, |form| {
        form.set("account", "chk-1001");
        form.set("payment_limit", "20.00").set("day_limit", "20.00").set("month_limit", "500.00");
    })
    .await;
    pair
}

/// Asks for more, and returns the page at the link.
async fn ask(pair: &Pair, wanted: Value) -> BrowserPage {
    let asked = pair.call("request_access", &wanted).await;
    assert_eq!((asked.status, asked.at("/status")), (200, "proposed"), "{asked:?}");
    let page = pair.open(asked.at("/url")).await;
    match page.form("Add a passkey") {
        Ok(_) => pair.customer.press(&page, "Add a passkey").await.unwrap(),
        Err(_) => page,
    }
}

async fn approve(pair: &Pair, page: &BrowserPage) {
    let done = pair.customer.press(page, "Approve").await.unwrap();
    assert!(done.text().contains("The agent has more access"), "{}", done.text());
}

async fn access(pair: &Pair, pointer: &str) -> String {
    pair.call("get_access", &json!({})).await.at(pointer).to_owned()
}

async fn a_signature_raises_a_limit_and_the_mandates_stay(store: Backend) {
    let mut world = World::start(store).await;
    let earlier = connect_narrowly(&world, ALL_SCOPES).await;
    let mut pair = earlier.clone();
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "100" }))).await).await;
    let elsewhere = pair.via(&world.start_node().await);
    let refused = elsewhere.call("pay_payee", &payment("300.00")).await;
    assert!(refused.error() == "over_limit" && refused.at("/error_description").contains("request_access"));

    let page = ask(&pair, json!({ "per_payment": "300", "reason": "The <b>plumber</b>" })).await;
    for expected in
        ["One payment Up to 300.00 USD was 20.00 USD", "Any 24 hours Up to 300.00 USD", "<b>plumber</b>"]
    {
        assert!(page.text().contains(expected), "{expected}: {}", page.text());
    }
    assert_eq!(access(&pair, "/last_request").await, "proposed");
    assert_eq!(pair.call("pay_payee", &payment("300.00")).await.error(), "over_limit");
    assert_eq!(world.browser("cust-1002").open(page.url.as_str()).await.unwrap().status, 404);
    approve(&pair, &page).await;

    assert_eq!(access(&pair, "/last_request").await, "allowed");
    assert_eq!(earlier.call("pay_payee", &payment("20.01")).await.error(), "over_limit");
    assert_eq!(pair.call("pay_payee", &keyed("15.00")).await.at("/status"), "performed");
    let large = elsewhere.pay(&payment("280.00")).await;
    assert_eq!(pair.call("pay_payee", &payment("5.01")).await.error(), "over_limit");
    assert_eq!(world.paid(), ["15.00", "280.00"]);
    assert!(!world.findings("cust-1001").await.contains(&Finding::BeyondAuthority));
    let report = world.evidence(&large).await.text("report.html");
    assert!(report.contains("more access, signed with their key") && report.contains("300.00 USD a payment"));
}

async fn a_further_scope_works_with_the_tokens_that_the_agent_has(store: Backend) {
    const FIRST: &str = "accounts:read appointments:read";
    let world = World::start(store).await;
    let mut pair = connect_narrowly(&world, FIRST).await;
    let refresh_with = async |pair: &mut Pair, scope: &str| {
        let token = pair.agent.refresh_token.clone().unwrap();
        let params = [("grant_type", "refresh_token"), ("refresh_token", token.as_str()), ("scope", scope)];
        pair.agent.ask_for_tokens(&params).await.unwrap()
    };
    refresh_with(&mut pair, "accounts:read").await;
    let narrowed = pair.clone();
    refresh_with(&mut pair, FIRST).await;
    let read = async |pair: &Pair| pair.call("list_transactions", &json!({ "account": "chk-1001" })).await;
    assert!(read(&pair).await.at("/error_description").contains("request_access"));

    let page = ask(&pair, json!({ "scopes": ["transactions:read"] })).await;
    assert!(!page.form("Approve").unwrap().data.contains_key("passkey"));
    assert!(page.text().contains("It has now: See your accounts"), "{}", page.text());
    // The customer's yes is no answer to a request that the agent made after the page had opened.
    world.advance("1s");
    ask(&pair, json!({ "scopes": "disputes:write,documents:read" })).await;
    approve(&pair, &page).await;
    assert_eq!(access(&pair, "/last_request").await, "proposed");
    assert_eq!(read(&pair).await.status, 200);
    assert_eq!(read(&narrowed).await.error(), "insufficient_scope");
    // Some clients name their first scopes again at every refresh.
    assert!(refresh_with(&mut pair, FIRST).await.at("/scope").contains("transactions:read"));
    assert_eq!(read(&pair).await.status, 200);
    assert_eq!(pair.call("pay_payee", &payment("1.00")).await.error(), "insufficient_scope");

    approve(&pair, &ask(&pair, json!({ "scopes": ["payments:write"], "per_payment": "50" })).await).await;
    pair.pay(&payment("50.00")).await;
    assert_eq!(world.findings("cust-1001").await, [Finding::Signed]);
}

async fn the_customer_picks_the_further_account(store: Backend) {
    let world = World::start(store).await;
    let pair = connect_narrowly(&world, ALL_SCOPES).await;
    pair.pay(&payment("1.00")).await;
    let from_savings = with(payment("2.00"), "from_account", "sav-1001");
    assert!(pair.call("pay_payee", &from_savings).await.at("/error_description").contains("request_access"));

    let page = ask(&pair, json!({ "another_account": true })).await;
    let submit = async |change: &dyn Fn(&mut Form)| {
        let mut form = page.form("Continue").unwrap();
        change(&mut form);
        form.action.query_pairs_mut().extend_pairs(&form.fields);
        pair.open(form.action.as_str()).await
    };
    for (name, value, expected) in [
        ("account", "chk-1002", "That would change nothing"),
        ("payment_limit", "19", "can only be raised"),
        ("payment_limit", "21", "cannot be above that for 24 hours"),
        ("month_limit", "250000.01", "250,000.00 USD at most"),
    ] {
        let refused = submit(&|form| _ = form.set(name, value)).await;
        assert!(refused.status == 400 && refused.text().contains(expected), "{}", refused.text());
    }
    let confirm = submit(&|form| _ = form.set("account", "sav-1001")).await;
    assert_eq!(confirm.form("Approve").unwrap().data["passkey"], "get");
    approve(&pair, &confirm).await;
    pair.pay(&from_savings).await;
    assert_eq!(world.findings("cust-1001").await, [Finding::Signed; 2]);
}

async fn nothing_that_concerns_money_is_given_without_a_signature(store: Backend) {
    let world = World::start(store).await;
    let pair = connect_narrowly(&world, ALL_SCOPES).await;
    let small = ask(&pair, json!({ "per_day": "30" })).await.form("Approve").unwrap();
    let page = ask(&pair, json!({ "per_day": "400" })).await;
    let mut form = page.form("Approve").unwrap();
    assert_eq!(pair.customer.submit(&form).await.unwrap().status, 400);
    assert_eq!(
        pair.customer
            .submit(&world.browser("cust-1001").use_passkey(form.clone()).unwrap())
            .await
            .unwrap()
            .status,
        403
    );
    form.data.insert("challenge".to_owned(), small.data["challenge"].clone());
    assert_eq!(pair.customer.submit(&pair.customer.use_passkey(form).unwrap()).await.unwrap().status, 403);

    pair.customer.press(&page, "Decline").await.unwrap();
    assert_eq!(access(&pair, "/last_request").await, "declined");
    assert_eq!(access(&pair, "/limits/per_day").await, "20.00");
}

async fn a_signature_widens_once_and_only_the_grant_that_it_saw(store: Backend) {
    let world = World::start(store).await;
    let pair = connect_narrowly(&world, ALL_SCOPES).await;
    let sign =
        async |wanted| pair.customer.use_passkey(ask(&pair, wanted).await.form("Approve").unwrap()).unwrap();
    let signed = sign(json!({ "per_day": "400" })).await;
    // What the agent asks for after the page was drawn is not what is signed.
    ask(&pair, json!({ "per_day": "500" })).await;
    for _ in 0..2 {
        assert_eq!(pair.customer.submit(&signed).await.unwrap().status, 200);
    }
    assert_eq!(access(&pair, "/limits/per_day").await, "400.00");

    pair.clone().sign_in(ALL_SCOPES, |form| _ = form.set("day_limit", "25")).await;
    assert_eq!(pair.customer.submit(&signed).await.unwrap().status, 409);
    assert_eq!(access(&pair, "/limits/per_day").await, "25.00");

    let signed = sign(json!({ "per_day": "60" })).await;
    pair.call("disconnect", &json!({})).await;
    assert_eq!(pair.customer.submit(&signed).await.unwrap().status, 409);
    let entries = world.entries(&world.chain("cust-1001").await).await;
    assert_eq!(entries.iter().filter(|entry| matches!(entry.event, Event::Widened { .. })).count(), 1);
}

async fn a_customer_who_signs_in_the_app_widens_there(store: Backend) {
    let world = World::start(store).await;
    let pair = connect_narrowly(&world, ALL_SCOPES).await;
    let back_end = BackEnd::of(&world, "cust-1001");
    let phone = back_end.phone().await;
    let page = ask(&pair, json!({ "per_day": "400" })).await;
    assert_eq!(back_end.get("widening").await.status, 404);
    pair.customer.press(&page, "Approve in our app").await.unwrap();

    let waiting = back_end.get("widening").await;
    assert_eq!([waiting.at("/lines/1/text"), waiting.at("/lines/1/was")], ["Up to 400.00 USD", "20.00 USD"]);
    let anothers = BackEnd::of(&world, "cust-1002").phone().await;
    for wrong in
        [anothers.sign(waiting.at("/revision")), phone.sign(&procura_formats::Digest::ZERO.to_string())]
    {
        assert_eq!(back_end.ask(Method::POST, "widening/approve", wrong).await.error(), "not_signed");
    }
    assert_eq!(access(&pair, "/limits/per_day").await, "20.00");
    let signed = phone.sign(waiting.at("/revision"));
    assert_eq!(back_end.ask(Method::POST, "widening/approve", signed).await.status, 204);
    assert_eq!(access(&pair, "/limits/per_day").await, "400.00");
    assert_eq!(back_end.get("widening").await.status, 404);
    assert!(world.findings("cust-1001").await.is_empty());

    pair.customer.press(&ask(&pair, json!({ "per_day": "450" })).await, "Approve in our app").await.unwrap();
    assert_eq!(back_end.ask(Method::POST, "widening/decline", Value::Null).await.status, 204);
    assert_eq!(access(&pair, "/last_request").await, "declined");
}

async fn a_sign_in_by_password_gains_nothing(store: Backend) {
    let host = Host::start().await;
    let world =
        host.world(store, |world| world.edit("procura.toml", "mediated = false", "mediated = true")).await;
    let tokens =
        mediated_sign_in(&world, &host, &[("username", "cust-1001"), ("password", "sandbox-password")]).await;
    let mut pair = world.pair("cust-1001").await;
    pair.agent.access_token = Some(tokens.at("/access_token").to_owned());
    let refused = pair.call("request_access", &json!({ "scopes": ["transactions:read"] })).await;
    assert_eq!(refused.error(), "agent_not_allowed", "{tokens:?} {refused:?}");
    let sign_in = world.sql("SELECT id FROM families").await.remove(0);
    let page = pair.open(&world.url(&format!("/access/{sign_in}?chosen=yes&scope=transactions:read"))).await;
    assert!(page.text().contains("cannot be given more"), "{}", page.text());
}

async fn a_request_that_cannot_be_met_is_refused_with_the_reason(store: Backend) {
    let world = World::start(store).await;
    let pair = connect_narrowly(&world, "accounts:read").await;
    for (wanted, code, reason) in [
        (json!({ "scopes": ["everything"] }), "invalid_arguments", "transactions:read"),
        (json!({ "scopes": ["accounts:read"] }), "invalid_arguments", "already has"),
        (json!({ "per_day": "50" }), "invalid_arguments", "a scope that pays"),
        (
            json!({ "scopes": ["payments:write"], "per_day": "100000.01" }),
            "over_limit",
            "100,000.00 USD in 24 hours",
        ),
        (json!({ "reason": pair.agent.refresh_token }), "invalid_arguments", "token"),
    ] {
        let refused = pair.call("request_access", &wanted).await;
        assert!(refused.error() == code && refused.at("/error_description").contains(reason), "{refused:?}");
    }
    assert!(ask(&pair, json!({})).await.form("Continue").is_ok());
    assert_eq!(pair.call("pay_payee", &payment("1.00")).await.error(), "insufficient_scope");
}

async fn a_package_shows_a_widening_that_the_customer_did_not_sign(store: Backend) {
    let world = World::start(store).await;
    let pair = connect_narrowly(&world, ALL_SCOPES).await;
    approve(&pair, &ask(&pair, json!({ "per_day": "400" })).await).await;
    let chain = world.chain("cust-1001").await;
    let procura_rules::record::Chain::Grant(grant) = chain.clone() else { panic!() };
    let honest =
        world.entries(&chain).await.into_iter().find(|it| matches!(it.event, Event::Widened { .. })).unwrap();
    let head = world.read().await.head(&chain).await.unwrap();
    let services = world.services().await;
    for (is_replayed, keeps_signature, expected) in [
        (true, true, "an earlier version"),
        (false, true, "no key of the customer's signed this widening"),
        (false, false, "no key of the customer's signed this widening"),
    ] {
        let mut forged: RecordEntry = honest.clone();
        let Event::Widened { terms, signature, .. } = &mut forged.event else { panic!() };
        terms.version += u32::from(!is_replayed);
        *signature = signature.take().filter(|_| keeps_signature);
        world.store().record(&forged).await.unwrap();
        let refused =
            services.packages.export(&STAFF, PackageScope::Grant(grant.clone())).await.err().unwrap();
        assert!(refused.to_string().contains(expected), "{refused}");
        world.cut_back(&chain, head).await;
    }
}
