//! Staff actions that wait for a second person.

use futures_util::future::join_all;
use procura_rules::ClientId;
use procura_rules::agent::Agent;
use procura_rules::record::{Chain, Event, Initiator};
use procura_rules::staff::{Answer, RegistryRequest, Role, Staff, StaffAction, StaffRequest};
use procura_sandbox::agent::GatewayReply;
use procura_sandbox::bank::WriteFault;
use procura_service::error::StaffError;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::backup::new_store;
use crate::evidence::id_of;
use crate::process::{procura, run};
use crate::world::{Backend, World, payment, with};

on_both_stores!(
    each_listed_action_waits_and_both_names_are_recorded,
    of_many_approvals_at_once_one_is_carried_out,
    an_old_request_cannot_undo_a_later_block_or_narrowing,
    a_restore_drops_what_waits,
);

/// The name and the role of each API token.
const STAFF: [(&str, &str); 5] = [
    ("maker", "administrator"),
    ("checker", "administrator"),
    ("clerk", "disputes"),
    ("payments", "disputes"),
    ("other_maker", "administrator"),
];

/// A gateway with the list that `procura init` writes, and with `unblock` and `read_only` added to it.
async fn start(store: Backend) -> World {
    World::start_with(store, |world| {
        assert!(run(procura(world.dir.path(), &["init", "new"])).0);
        let written = std::fs::read_to_string(world.dir.path().join("new/procura.toml")).unwrap();
        let listed = written.split_once("[second_person]\n").unwrap().1.lines().next().unwrap();
        let listed = listed.replace(']', ", \"unblock\", \"read_only\"]");
        let mut tables =
            format!("[second_person]\n{listed}\nnews_from = [\"payments\"]\n[back_office.api]\n");
        for (name, role) in STAFF {
            let file = format!("secrets/{name}-token");
            std::fs::write(world.dir.path().join(&file), format!("{name:-<40}")).unwrap();
            tables += &format!("{name} = {{ role = \"{role}\", token = {{ file = \"{file}\" }} }}\n");
        }
        world.edit("procura.toml", "[back_office.api]\n", &tables);
        world.edit("procura.toml", "\nagent = 0\n", "\nagent = 60000\n");
        world.edit("procura.toml", "domain = \"everything\"", "domain = \"read-only\"");
    })
    .await
}

async fn ask(world: &World, action: &str, members: Value) -> String {
    let asked = world.api("maker").post(action, with(members.clone(), "reason", "Case 17")).await;
    assert_eq!(asked.status, 202, "{action} {members}: {asked:?}");
    asked.at("/request").to_owned()
}

async fn answer(world: &World, who: &str, verb: &str, request: &str) -> GatewayReply {
    let members = json!({ "request": request });
    let members = if verb == "decline" { with(members, "reason", "No papers") } else { members };
    world.api(who).post(&format!("{verb}_request"), members).await
}

async fn with_two(world: &World, action: &str, members: Value) {
    let approved = answer(world, "checker", "approve", &ask(world, action, members).await).await;
    assert_eq!(approved.status, 200, "{action}: {approved:?}");
}

async fn assert_outdated(world: &World, request: &str) {
    let refused = answer(world, "checker", "approve", request).await;
    assert!(refused.at("/error_description").contains("has changed since"), "{refused:?}");
}

async fn waiting(world: &World) -> u64 {
    world.api("viewer").get("requests").await.body["total"].as_u64().unwrap()
}

fn as_user(world: &World, user: &str, line: &str) -> (bool, String) {
    let mut command = procura(world.dir.path(), &line.split(' ').collect::<Vec<_>>());
    command.env("USER", user);
    run(command)
}

fn verification(world: &World, domain: &str) -> Value {
    let until = procura_rules::text::day_of(world.now() + procura_rules::limits::DAY);
    json!({ "domain": domain, "name": "Example Agents, Inc.", "contact": "ops@agent.example", "until": until })
}

/// The id of a payment whose outcome is unknown.
async fn lost_payment(world: &World) -> String {
    let pair = world.connect("cust-1001").await;
    world.bank.queue_fault(WriteFault::FailBefore, 1000).unwrap();
    id_of(&pair.pay(&payment("10.00")).await).to_string()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_verifications_end_is_shown_on_the_banks_clocks() {
    let world = start(Backend::Sqlite).await;
    let members = with(verification(&world, "agent.example"), "reason", "Case 17");
    let asked = world.api("maker").post("verify", members).await;
    let listed = world.api("viewer").get("requests").await;
    for text in [asked.at("/message"), listed.at("/requests/0/what")] {
        let (_, until) = text.split_once("”, until ").unwrap();
        assert!(until.contains(" EST") || until.contains(" EDT"), "{text}");
    }
}

async fn each_listed_action_waits_and_both_names_are_recorded(store: Backend) {
    let world = start(store).await;
    let operation = lost_payment(&world).await;
    let customer = json!({ "customer": "cust-1001" });
    world.api("maker").act("hold", with(customer.clone(), "reason", "A subpoena")).await;
    for (action, members, shown, done) in [
        (
            "verify",
            verification(&world, "agent.example"),
            "the contact “ops@agent.example”",
            "was verified as",
        ),
        ("set_terms", json!({ "tier": "domain", "scopes": "everything" }), "scopes: everything", "was given"),
        (
            "settle",
            json!({ "operation": operation, "outcome": "performed", "reference": "pay-77" }),
            "as performed, with the reference “pay-77”",
            "was settled as performed",
        ),
        ("release", customer.clone(), "Release the legal hold on cust-1001", "was released"),
        ("erase", customer, "Erase the records of cust-1001", "An erasure for cust-1001"),
    ] {
        let request = ask(&world, action, members).await;
        let overview = world.api("viewer").get("overview").await;
        assert!(overview.at("/requests/0/what").contains(shown), "{overview:?}");
        assert_eq!(
            (overview.at("/requests/0/reason"), &overview.body["totals"]["requests"]),
            ("Case 17", &json!(1))
        );
        assert!(!world.command("log staff").contains(done), "{action}");

        assert_eq!(answer(&world, "checker", "approve", &request).await.status, 200, "{action}");
        let journal = world.command("log staff");
        let both = format!(
            "{request}, from the bank's systems (maker), was approved by the bank's systems (checker)"
        );
        let asked = format!("{request} was put to a second person (Case 17) by the bank's systems (maker)");
        assert!([done, &both, &asked].iter().all(|text| journal.contains(text)), "{journal}");
        assert_eq!(waiting(&world).await, 0);
    }
    assert!(world.command("log verify").contains("The store is sound"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_request_is_checked_when_it_is_made() {
    let world = start(Backend::Sqlite).await;
    let paid = id_of(&world.connect("cust-1001").await.pay(&payment("10.00")).await);
    let api = world.api("maker");
    for (action, members, why) in [
        ("unblock", json!({ "agent": "agent.example" }), "Nothing is blocked"),
        ("release", json!({ "customer": "cust-1001" }), "no hold"),
        ("erase", json!({ "customer": "cust-9999" }), "cust-9999"),
        ("settle", json!({ "operation": paid, "outcome": "performed" }), "performed already"),
        ("report_status", json!({ "operation": paid, "status": "mislaid" }), "outcome.states"),
    ] {
        let refused = api.post(action, with(members, "reason", "Case 17")).await;
        assert!(refused.at("/error_description").contains(why), "{action}: {refused:?}");
    }
    let unexplained = api.post("verify", verification(&world, "agent.example")).await;
    assert!(unexplained.status == 400 && unexplained.at("/error_description").contains("say why"));
    assert_eq!(waiting(&world).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nobody_is_their_own_second_person_by_another_interface_or_spelling() {
    let world = start(Backend::Sqlite).await;
    let request = ask(&world, "verify", verification(&world, "agent.example")).await;
    for verb in ["approve", "decline"] {
        assert!(answer(&world, "maker", verb, &request).await.at("/error_description").contains("yourself"));
    }
    for user in ["maker", "MAKER", "Maker@bank.example", "BANK\\maker", "ｍａｋｅｒ"] {
        let (succeeded, said) = as_user(&world, user, &format!("requests approve {request}"));
        assert!(!succeeded && said.contains("yourself"), "{user}: {said}");
    }
    let listed = world.command("requests list");
    assert!(
        ["Verify agent.example", "(maker)", "Case 17", "1 in all"].iter().all(|text| listed.contains(text))
    );
    assert!(world.command("status").contains("Waiting for a second person: 1."));
    let (succeeded, said) = as_user(&world, "checker", &format!("requests approve {request}"));
    assert!(succeeded && said.contains("was verified"), "{said}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn somebody_with_no_name_can_be_neither_person() {
    let world = start(Backend::Sqlite).await;
    let request = ask(&world, "verify", verification(&world, "agent.example")).await;
    for line in [
        &format!("requests approve {request}"),
        "agents set-terms --tier domain --scopes everything --reason x",
    ] {
        for (succeeded, said) in [world.cli(&line.split(' ').collect::<Vec<_>>()), as_user(&world, " ", line)]
        {
            assert!(!succeeded && said.contains("no name"), "{line}: {said}");
        }
    }
    world.command("agents block agent.example --reason breach");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_second_person_needs_the_role_for_the_action() {
    let world = start(Backend::Sqlite).await;
    let request = ask(&world, "verify", verification(&world, "agent.example")).await;
    for (who, verb) in [("viewer", "approve"), ("clerk", "approve"), ("clerk", "decline")] {
        assert_eq!(answer(&world, who, verb, &request).await.error(), "forbidden", "{who} {verb}");
    }
    let settle = json!({ "operation": lost_payment(&world).await, "outcome": "performed" });
    assert_eq!(answer(&world, "clerk", "approve", &ask(&world, "settle", settle).await).await.status, 200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_request_is_declined_by_another_or_withdrawn_by_its_asker() {
    let world = start(Backend::Sqlite).await;
    for (who, verb, recorded) in [
        ("checker", "decline", "was declined (No papers) by the bank's systems (checker)"),
        ("maker", "withdraw", "was withdrawn by the bank's systems (maker)"),
    ] {
        let request = ask(&world, "verify", verification(&world, "agent.example")).await;
        assert_eq!(answer(&world, "checker", "withdraw", &request).await.status, 400);
        assert_eq!(answer(&world, who, verb, &request).await.status, 200);
        assert_eq!(answer(&world, "checker", "approve", &request).await.status, 404);
        assert!(world.command("log staff").contains(recorded));
    }
    assert_eq!(world.count("register").await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_request_lapses() {
    let world = start(Backend::Sqlite).await;
    let request = ask(&world, "verify", verification(&world, "agent.example")).await;
    world.advance("71h");
    assert!(
        answer(&world, "checker", "approve", &request)
            .await
            .at("/error_description")
            .contains("ended already")
    );
    assert_eq!(waiting(&world).await, 1);
    world.advance("1h");
    assert_eq!(
        (answer(&world, "checker", "approve", &request).await.status, waiting(&world).await),
        (404, 0)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_so_many_requests_wait_and_a_retry_adds_none() {
    let world = start(Backend::Sqlite).await;
    let services = world.services().await;
    let ask_as = async |person: u32, number: u32| {
        let staff = Staff { who: Initiator::Staff(format!("person {person}")), role: Role::Administrator };
        let Value::Object(members) = verification(&world, &format!("{number}.agent.example")) else {
            panic!()
        };
        let allowed = staff.allow(StaffRequest::read("verify", members).unwrap()).unwrap();
        let asked = services.staff_actions.act(allowed.with_reason(Some("Case 17".to_owned()))).await;
        asked.map(|outcome| outcome.request.unwrap()).map_err(|error: StaffError| error.to_string())
    };
    let first = ask_as(0, 0).await.unwrap();
    for person in 0..4 {
        for number in 0..50 {
            ask_as(person, number).await.unwrap();
        }
        assert!(ask_as(person, 50).await.unwrap_err().contains("You have 50"));
    }
    assert!(ask_as(4, 0).await.unwrap_err().contains("200 requests"));
    assert_eq!((ask_as(0, 0).await.unwrap(), waiting(&world).await), (first, 200));
    world.api("maker").act("block", json!({ "agent": "agent.example", "reason": "A breach" })).await;
}

async fn of_many_approvals_at_once_one_is_carried_out(store: Backend) {
    let world = start(store).await;
    let settle = json!({ "operation": lost_payment(&world).await, "outcome": "performed" });
    let requests = [
        ask(&world, "verify", verification(&world, "agent.example")).await,
        ask(&world, "settle", settle).await,
        ask(&world, "erase", json!({ "customer": "cust-1001" })).await,
    ];
    // Each has connections and a copy of the rules of its own, as a node has.
    let nodes = [world.services().await, world.services().await];
    for request in &requests {
        let approvals = nodes.iter().cycle().take(6).enumerate().map(|(number, node)| {
            let staff =
                Staff { who: Initiator::Staff(format!("checker {number}")), role: Role::Administrator };
            let approve = StaffRequest::ApproveRequest { request: request.clone().try_into().unwrap() };
            node.staff_actions.act(staff.allow(approve).unwrap())
        });
        let outcomes = join_all(approvals).await;
        let late = outcomes.iter().filter(|outcome| matches!(outcome, Err(StaffError::NotFound(_)))).count();
        assert_eq!((outcomes.iter().flatten().count(), late), (1, 5), "{outcomes:?}");
    }
    let approvals = world.entries(&Chain::Staff).await.into_iter().filter(|entry| {
        matches!(&entry.event, Event::Staff(StaffAction::AnsweredRequest(it)) if it.answer == Answer::Approved)
    });
    assert_eq!(approvals.count(), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_approval_whose_change_is_not_committed_is_not_used_up() {
    let world = start(Backend::Sqlite).await;
    let request = ask(&world, "verify", verification(&world, "agent.example")).await;
    world.sql("CREATE TRIGGER fault BEFORE INSERT ON register BEGIN SELECT RAISE(ABORT, 'fault'); END").await;
    assert_eq!(answer(&world, "checker", "approve", &request).await.status, 503);
    world.sql("DROP TRIGGER fault").await;
    assert!(!world.command("log staff").contains("was approved"));
    assert_eq!(answer(&world, "checker", "approve", &request).await.status, 200);
}

async fn an_old_request_cannot_undo_a_later_block_or_narrowing(store: Backend) {
    let world = start(store).await;
    let api = world.api("other_maker");
    let agent = json!({ "agent": "agent.example" });
    let block = with(agent.clone(), "reason", "A breach");
    api.act("set_terms", with(agent.clone(), "payment", "100")).await;
    let widen = ask(&world, "set_terms", with(agent.clone(), "payment", "500")).await;
    api.act("set_terms", with(agent.clone(), "payment", "50")).await;
    assert_outdated(&world, &widen).await;

    // The second block and the second switch leave the registry just as it was when the request was made.
    api.act("block", block.clone()).await;
    let unblock = ask(&world, "unblock", agent).await;
    api.act("block", block).await;
    assert_outdated(&world, &unblock).await;
    api.act("read_only", json!({ "on": true })).await;
    let resume = ask(&world, "read_only", json!({ "on": false })).await;
    api.act("read_only", json!({ "on": true })).await;
    assert_outdated(&world, &resume).await;
    assert!(world.command("requests list").contains("OUTDATED"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_request_is_refused_once_what_it_rests_on_has_changed() {
    let world = start(Backend::Sqlite).await;
    let api = world.api("other_maker");
    let verify = ask(&world, "verify", verification(&world, "eu.agent.example")).await;
    let unrelated = ask(&world, "verify", verification(&world, "another.example")).await;
    let widen = ask(&world, "set_terms", json!({ "agent": "third.example", "scopes": "everything" })).await;
    api.act("block", json!({ "agent": "agent.example", "reason": "A breach" })).await;
    api.act("set_terms", json!({ "tier": "domain", "scopes": "nothing" })).await;
    assert_outdated(&world, &verify).await;
    assert_outdated(&world, &widen).await;
    assert_eq!(answer(&world, "checker", "approve", &unrelated).await.status, 200);

    let operation = lost_payment(&world).await;
    let settle = ask(&world, "settle", json!({ "operation": operation, "outcome": "performed" })).await;
    world.api("payments").act("report_status", json!({ "operation": operation, "status": "settled" })).await;
    assert_outdated(&world, &settle).await;
    let erase = ask(&world, "erase", json!({ "customer": "cust-1001" })).await;
    api.act("hold", json!({ "customer": "cust-1001", "reason": "A subpoena" })).await;
    assert!(
        answer(&world, "checker", "approve", &erase).await.at("/error_description").contains("legal hold")
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn terms_wait_if_anything_in_them_widens() {
    let world = start(Backend::Sqlite).await;
    with_two(&world, "verify", verification(&world, "verified.example")).await;
    let api = world.api("maker");
    api.act("block", json!({ "agent": "blocked.example", "reason": "A breach" })).await;
    let client = "https://agent.example/client.json";
    // One that goes through at once stays in force for the rows after it.
    for (terms, waits) in [
        (json!({ "tier": "domain", "payment": "100", "day": "500" }), false),
        (json!({ "tier": "domain" }), true),
        (json!({ "tier": "domain", "payment": "50" }), true),
        (json!({ "tier": "domain", "payment": "50", "day": "501" }), true),
        (json!({ "tier": "domain", "payment": "50", "day": "500", "month": "900" }), false),
        (json!({ "agent": "agent.example", "payment": "51" }), true),
        (json!({ "agent": "agent.example", "calls_a_minute": 60_001 }), true),
        (json!({ "agent": "agent.example", "month": "901" }), true),
        (json!({ "agent": "agent.example", "scopes": "payments:write" }), true),
        (json!({ "agent": "agent.example", "payment": "20", "calls_a_minute": 10 }), false),
        (json!({ "agent": "agent.example", "payment": "20", "calls_a_minute": 11 }), true),
        (json!({ "agent": "agent.example", "payment": "20" }), true),
        (json!({ "agent": "agent.example" }), true),
        (json!({ "agent": client, "payment": "21" }), true),
        (json!({ "agent": client, "payment": "20", "scopes": "accounts:read" }), false),
        (json!({ "agent": "blocked.example", "scopes": "everything" }), true),
        (json!({ "agent": "blocked.example", "scopes": "nothing" }), false),
        (json!({ "agent": "blocked.example" }), true),
        (json!({ "agent": "verified.example", "scopes": "everything" }), false),
        (
            json!({ "agent": "verified.example", "scopes": "accounts:read payments:write", "day": "900" }),
            false,
        ),
    ] {
        let reply = api.post("set_terms", with(terms.clone(), "reason", "Case 17")).await;
        assert_eq!(reply.status, if waits { 202 } else { 200 }, "{terms}: {reply:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_person_cannot_make_terms_outlast_a_verification() {
    let world = start(Backend::Sqlite).await;
    let api = world.api("maker");
    api.act("set_terms", json!({ "tier": "domain", "payment": "50", "reason": "Case 17" })).await;
    with_two(&world, "verify", verification(&world, "agent.example")).await;
    let terms = json!({ "agent": "agent.example", "scopes": "accounts:read payments:write", "payment": "900", "day": "950", "reason": "Case 17" });
    api.act("set_terms", terms.clone()).await;
    let agent = Agent {
        id: ClientId::parse("https://agent.example/client.json").unwrap(),
        name: String::new(),
        domain: Some("agent.example".to_owned()),
        proven: true,
    };
    let in_force = async |now| {
        let rules = world.services().await.registry.rules();
        let limits = rules.agent_limits(&agent, now).unwrap();
        format!("{}, {}, {}", rules.offered_scopes(&agent, now), limits.payment, limits.day)
    };
    assert_eq!(in_force(world.now()).await, "accounts:read payments:write, 900.00 USD, 950.00 USD");
    let narrow = "accounts:read, 50.00 USD, 950.00 USD";
    assert_eq!(in_force(world.now() + procura_rules::limits::MONTH).await, narrow);

    api.act("unverify", json!({ "domain": "agent.example" })).await;
    assert_eq!(in_force(world.now()).await, narrow);
    // Saving the same terms again would lift the hold, so that waits.
    with_two(&world, "set_terms", terms).await;
    assert_eq!(in_force(world.now()).await, "accounts:read payments:write, 900.00 USD, 950.00 USD");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn terms_are_not_judged_by_a_nodes_old_copy_of_the_registry() {
    let world = start(Backend::Sqlite).await;
    let behind = world.services().await;
    world.api("maker").act("set_terms", json!({ "tier": "domain", "payment": "10" })).await;
    let members = json!({ "set_terms": { "tier": "domain", "payment": "100" } });
    let request = StaffRequest::Registry(serde_json::from_value::<RegistryRequest>(members).unwrap());
    let staff = Staff { who: Initiator::Staff("maker".to_owned()), role: Role::Administrator };
    let outcome = behind.staff_actions.act(staff.allow(request).unwrap()).await;
    assert!(matches!(outcome, Err(StaffError::NeedsReason(_))), "{outcome:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reported_status_waits_as_settling_does_unless_a_listed_system_sends_it() {
    let world = start(Backend::Sqlite).await;
    let operation = lost_payment(&world).await;
    let status =
        async || world.api("viewer").get(&format!("operation?id={operation}")).await.at("/status").to_owned();
    let request = ask(&world, "report_status", json!({ "operation": operation, "status": "pending" })).await;
    assert_eq!(status().await, "unknown");
    assert_eq!(answer(&world, "clerk", "approve", &request).await.status, 200);
    assert_eq!(status().await, "performed");
    world.api("payments").act("report_status", json!({ "operation": operation, "status": "settled" })).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn taking_authority_away_never_waits() {
    let world = start(Backend::Sqlite).await;
    world.connect("cust-1001").await;
    with_two(&world, "verify", verification(&world, "agent.example")).await;
    let customer = json!({ "customer": "cust-1001", "reason": "A report" });
    for (action, members) in [
        ("unverify", json!({ "domain": "agent.example" })),
        ("set_terms", json!({ "agent": "agent.example", "scopes": "nothing" })),
        ("block", json!({ "agent": "agent.example", "reason": "A breach" })),
        ("disconnect_account", json!({ "account": "chk-1001", "reason": "A report" })),
        ("disconnect_customer", customer.clone()),
        ("reset_keys", customer.clone()),
        ("hold", customer),
        ("read_only", json!({ "on": true })),
    ] {
        world.api("maker").act(action, members).await;
    }
    assert_eq!(waiting(&world).await, 0);
}

async fn a_restore_drops_what_waits(store: Backend) {
    let world = start(store).await;
    ask(&world, "verify", verification(&world, "agent.example")).await;
    world.command("backup copy");
    new_store(&world, &world.database(), "restored").await;
    world.command("restore copy");
    assert!(world.command("requests list").starts_with("0 in all"));
}

#[test]
fn check_refuses_a_list_that_cannot_mean_what_it_says() {
    let dir = TempDir::new().unwrap();
    assert!(run(procura(dir.path(), &["init", "."])).0);
    let path = dir.path().join("procura.toml");
    let sound = std::fs::read_to_string(&path).unwrap();
    for (to, expected) in [
        ("\"erase\", \"unblok\"]", "Did you mean `unblock`?"),
        ("\"erase\", \"block\"]", "takes authority away"),
        ("\"erase\", \"report_status\"]", "List `settle`"),
        ("\"erase\"]\nnews_from = [\"payments\"]", "has no token `payments`"),
        ("\"erase\"]\nlapses_after = \"31d\"", "more than 30 days"),
    ] {
        std::fs::write(&path, sound.replace("\"erase\"]", to)).unwrap();
        let (succeeded, said) = run(procura(dir.path(), &["check"]));
        assert!(!succeeded && said.contains(expected), "{to}: {said}");
    }
}
