//! The register: operators, blocks, terms and the read-only switch, all changed while the gateway runs.

use procura_formats::jose::{KeySet, SigningKey};
use procura_rules::agent::{OperatorStatement, Tier};
use procura_rules::record::Actors;
use procura_sandbox::bank::WriteFault;
use serde_json::{Value, json};

use crate::agents::{consent_page, sign_in_signed, use_init_defaults};
use crate::host::Host;
use crate::mandates::{keyed, limits};
use crate::world::{ALL_SCOPES, Backend, NEEDS_APPROVAL, Pair, World, eventually, payment, with};

on_both_stores!(
    a_block_stops_the_next_call_for_every_customer_on_every_node,
    read_only_stops_every_write_at_once
);

/// Made up, with check digits that fit.
const LEI: &str = "000000PROCURATEST076";

async fn a_block_stops_the_next_call_for_every_customer_on_every_node(store: Backend) {
    let host = Host::start().await;
    let mut world = host.world(store, |_| {}).await;
    let mut first = host.pair(&world, "/agent.json", "none");
    let mut second = Pair { customer: world.browser("cust-1002"), ..first.clone() };
    first.sign_in(ALL_SCOPES, |_| {}).await;
    second.sign_in(ALL_SCOPES, |_| {}).await;
    let other = world.connect("cust-1001").await;
    let node = world.start_node().await;
    let callers = [first.via(&node), second.via(&node), first.clone()];
    let waiting = first.propose("pay_payee", &payment("1.00")).await;

    let api = world.api("administrator");
    let signature = first.signature(&waiting).await;
    for name in ["LocalHost", &first.agent.client_id] {
        for caller in &callers {
            assert_eq!(caller.accounts().await.status, 200);
        }
        api.act("block", json!({ "agent": name, "reason": "A breach" })).await;
        for caller in &callers {
            assert_eq!(caller.accounts().await.error(), "agent_not_allowed");
        }
        assert_eq!(callers[0].clone().agent.refresh().await.unwrap().error(), "invalid_client");
        assert_eq!(other.via(&node).accounts().await.status, 200);
        world.command(&format!("agents unblock {name}"));
    }
    world.command("agents block localhost --reason again");
    assert_eq!(first.accounts().await.error(), "agent_not_allowed");
    let page = first.customer.submit(&signature).await.unwrap();
    assert!(page.text().contains("We have stopped this agent") && page.form("Approve").is_err());
    for name in ["Thief", "com", other.agent.client_id.strip_suffix(|_| true).unwrap()] {
        assert_eq!(api.post("block", json!({ "agent": name, "reason": "x" })).await.status, 404, "{name}");
    }
    assert!(world.command("agents block never.example --reason x").contains("so check it"));
    assert_eq!(api.get("find?q=budget+AGENT").await.body["agents"], json!([other.agent.client_id]));
    assert!(world.paid().is_empty());
    let (refusal, _) = world.calls(&world.chain("cust-1002").await).await.pop().unwrap();
    assert!(matches!(refusal.actors, Actors::Grant { standing, .. } if standing.tier == Tier::Blocked));
    assert_eq!(api.post("block", json!({ "agent": "*.agent.example", "reason": "x" })).await.status, 400);

    let services = world.services().await;
    services.auditor.audit(|_, _| {}).await.unwrap();
    world.sql("UPDATE register SET body = replace(body, '\"again\"', 'null')").await;
    assert!(services.auditor.audit(|_, _| {}).await.unwrap_err().to_string().contains("the register"));
}

async fn read_only_stops_every_write_at_once(store: Backend) {
    let mut world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "50.00" }))).await).await;
    let far = pair.via(&world.start_node().await);
    let api = world.api("administrator");
    let waiting = pair.propose("pay_payee", &payment("60.00")).await;
    let paid = keyed("1.00");
    let lost = keyed("2.00");
    let signature = pair.signature(&waiting).await;
    assert_eq!(far.call("pay_payee", &paid).await.at("/status"), "performed");
    // A payment is sent again within seconds, so every attempt must fail until the switch is on.
    world.bank.queue_fault(WriteFault::FailBefore, 100).unwrap();
    assert_eq!(far.call("pay_payee", &lost).await.at("/status"), "unknown");

    api.act("read_only", json!({ "on": true })).await;
    // An attempt that began before the switch may still be on its way to the bank.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    world.bank.clear_faults();
    let sent = world.asked_bank("POST /v1/payments");
    for (action, arguments) in [
        ("pay_payee", keyed("3.00")),
        ("pay_payee", payment("60.00")),
        ("propose_mandate", limits(&json!({ "budget": "1" }))),
    ] {
        let refused = far.call(action, &arguments).await;
        assert_eq!((refused.status, refused.error()), (503, "read_only"));
    }
    for (repeat, status) in [(paid, "performed"), (lost, "unknown")] {
        assert_eq!(far.call("pay_payee", &repeat).await.at("/status"), status);
    }
    let page = pair.customer.submit(&signature).await.unwrap();
    assert!(page.text().contains("We have paused") && page.form("Approve").is_err());
    assert_eq!((far.accounts().await.status, far.status(&waiting).await.as_str()), (200, "proposed"));
    // Recovery goes on asking after the unknown one, and does not send it again.
    let asked = world.asked_bank("GET /v1/payments");
    for round in 1..=2 {
        world.advance("1m");
        eventually("recovery looked", async || {
            world.paid().len() == 2 || world.asked_bank("GET /v1/payments") >= asked + round
        })
        .await;
    }
    assert!(
        world.asked_bank("POST /v1/payments") == sent && world.command("status").contains("Read-only: ON")
    );

    world.command("read-only off");
    assert_eq!(far.call("pay_payee", &keyed("3.00")).await.at("/status"), "performed");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn terms_are_set_for_a_tier_and_for_an_agent_without_a_restart() {
    let host = Host::start().await;
    let world = host.world(Backend::Sqlite, |_| {}).await;
    let mut proven = host.pair(&world, "/agent.json", "private_key_jwt");
    let mut borrowed = host.pair(&world, "/public.json", "none");
    sign_in_signed(&world, &host, &mut proven).await;
    borrowed.sign_in(ALL_SCOPES, |_| {}).await;
    let pay = async |pair: &Pair, amount: &str| pair.call("pay_payee", &payment(amount)).await;

    world.command("agents set-terms --tier domain --scopes read-only");
    world.command("agents set-terms --tier anonymous --scopes accounts:read,transactions:read");
    assert_eq!(
        [pay(&proven, "1.00").await.error(), pay(&borrowed, "1.00").await.error()],
        ["agent_not_allowed"; 2]
    );
    for name in ["localhost", &borrowed.agent.client_id] {
        world.command(&format!("agents set-terms {name} --scopes everything --payment 1,000"));
    }
    assert_eq!(
        [pay(&proven, "1000.00").await.error(), pay(&borrowed, "1.00").await.error()],
        [NEEDS_APPROVAL, "agent_not_allowed"]
    );
    let refused = pay(&proven, "1000.01").await;
    assert!(
        refused.error() == "over_limit"
            && refused.at("/error_description").contains("the bank's limit of 1,000.00"),
        "{refused:?}"
    );
    assert!(
        consent_page(&proven)
            .await
            .html
            .contains("name=\"payment_limit\" inputmode=\"decimal\" value=\"1,000.00\"")
    );

    // A limit that the agent does not set is still its tier's.
    world.command("agents set-terms --tier domain --day 20");
    assert!(pay(&proven, "20.01").await.at("/error_description").contains("20.00 USD for 24 hours"));

    world.api("administrator").act("set_terms", json!({ "tier": "domain", "calls_a_minute": 2 })).await;
    let mut statuses = Vec::new();
    for pair in [&proven, &proven, &proven, &borrowed] {
        statuses.push(pair.accounts().await.status);
    }
    assert_eq!(statuses, [200, 200, 429, 200]);
    assert!(world.everything_stored().await.contains("\"refused\":\"rate_limited\""));

    for (body, expected) in [
        (json!({ "tier": "domain", "scopes": "acounts:read" }), "Did you mean `accounts:read`"),
        (json!({ "tier": "domain", "agent": "localhost" }), "either a tier or an agent"),
        (json!({ "tier": "blocked", "scopes": "everything" }), "gets nothing"),
        (json!({ "tier": "domain", "day": "-1" }), "24 hours must be more than zero"),
        (json!({ "tier": "domain", "calls_a_minute": 0 }), "`calls_a_minute`"),
    ] {
        let refused = world.api("administrator").post("set_terms", body).await;
        assert!(refused.status == 400 && refused.at("/error_description").contains(expected), "{refused:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_operator_is_verified_by_staff_or_by_a_trusted_statement_and_for_a_time() {
    let host = Host::start().await;
    let issuer = SigningKey::generate().unwrap();
    let mut world = host
        .world(Backend::Sqlite, |world| {
            std::fs::write(world.dir.path().join("issuer.json"), json!(KeySet::of(&[&issuer])).to_string())
                .unwrap();
            use_init_defaults(
                world,
                "[operator_issuers.scheme]\nissuer = \"https://scheme.example\"\nkeys = \"issuer.json\"",
            );
        })
        .await;
    let now = world.now().as_second();
    let claims = json!({ "iss": "https://scheme.example", "sub": "localhost", "name": "Example Agents, Inc.", "lei": LEI, "contact": "ops@agent.example", "iat": now - 9, "exp": now + 1800 });
    let stating = |path: &str, key: &SigningKey, typ: &str, claims: Value| {
        let pair = host.pair(&world, path, "private_key_jwt");
        host.put(
            path,
            with(
                host.metadata(path, "private_key_jwt"),
                "operator_statement",
                key.sign(typ, &claims).unwrap(),
            ),
        );
        pair
    };
    let is_verified = async |pair: &Pair| consent_page(pair).await.text().contains("Run by Example Agents");
    for unsound in [
        stating("/a.json", &host.key, OperatorStatement::TYPE, claims.clone()),
        stating("/b.json", &issuer, "JWT", claims.clone()),
        stating(
            "/c.json",
            &issuer,
            OperatorStatement::TYPE,
            with(claims.clone(), "sub", "elsewhere.example"),
        ),
        stating("/d.json", &issuer, OperatorStatement::TYPE, with(claims.clone(), "exp", now - 1)),
    ] {
        assert!(!is_verified(&unsound).await);
    }
    assert_eq!(world.count("register").await, 0);

    let mut pair = stating("/agent.json", &issuer, OperatorStatement::TYPE, claims);
    assert!(
        consent_page(&pair)
            .await
            .text()
            .contains(&format!("a company that we have verified. Its legal entity identifier is {LEI}"))
    );
    sign_in_signed(&world, &host, &mut pair).await;
    let report = world.evidence(&pair.pay(&payment("1.00")).await).await.text("report.html");
    assert!(
        [LEI, "ops@agent.example", "a signed statement from https://scheme.example"]
            .iter()
            .all(|text| report.contains(text))
    );
    for entry in world.entries(&world.chain("cust-1001").await).await {
        assert!(
            !matches!(entry.actors, Actors::Grant { standing, .. } if standing.operator.is_none() || standing.lei.is_none())
        );
    }

    // A node that no longer trusts the issuer takes none of its statements as standing.
    world.edit("procura.toml", "issuer = \"https://scheme.example\"", "issuer = \"https://other.example\"");
    let wary = pair.via(&world.start_node().await);
    assert_eq!(wary.call("pay_payee", &payment("2.00")).await.error(), "agent_not_allowed");

    world.command("agents unverify localhost");
    assert!(!is_verified(&pair).await);
    let api = world.api("administrator");
    let today = procura_rules::text::day_of(world.now());
    let entity = json!({ "domain": "localhost", "name": "Example Agents, Inc.", "contact": "ops@agent.example", "until": today });
    for (member, value, expected) in [
        ("lei", "000000PROCURATEST077", "check digits do not fit"),
        ("lei", "PROCURA", "not an LEI"),
        ("until", "2001-01-01", "in the future"),
    ] {
        assert!(
            api.post("verify", with(entity.clone(), member, value))
                .await
                .at("/error_description")
                .contains(expected),
            "{value}"
        );
    }
    api.act("verify", with(entity, "lei", "0000 00pr ocur ates t076")).await;
    assert!(
        is_verified(&pair).await
            && world.command("agents list").contains("verified by the bank's systems (administrator)")
    );
    world.advance("25h");
    assert!(!is_verified(&pair).await);
}
