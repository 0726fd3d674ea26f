//! What conversations need of the store, the records and the staff. The protocol's own checks are in interop/.

use futures_util::future::join_all;
use procura_rules::CustomerId;
use procura_rules::record::{Chain, Event};
use procura_sandbox::agent::{GatewayReply, SandboxAgent};
use procura_sandbox::bank::{AccountChange, CustomerChange, CustomerStatus};
use procura_sandbox::personal::AgentSession;
use procura_service::packages::PackageScope;
use serde_json::{Value, json};

use crate::evidence::STAFF;
use crate::personal_agent;
use crate::world::{ALL_SCOPES, Backend, Pair, World, eventually};

on_both_stores!(
    an_mcp_agent_asks_and_the_assistant_answers_within_its_scopes,
    staff_answer_from_the_inbox,
    a_conversation_is_its_owners_alone,
    what_the_customer_takes_away_is_no_longer_told,
    what_the_bank_takes_away_is_no_longer_told,
    requests_on_two_nodes_are_ordered_and_taken_once,
    a_secret_is_kept_out_in_both_directions,
    the_banks_turn_is_whole_and_taken_once,
    a_silent_assistant_gives_way_to_a_person,
    it_is_working_only_while_a_reply_is_owed,
    nobody_who_waits_for_a_person_loses_their_place,
    a_slow_webhook_holds_up_no_other,
    what_was_said_joins_the_sessions_record_and_its_package,
    a_disconnect_ends_it,
    it_is_kept_for_thirty_days_and_then_follows_retention,
    strangers_get_only_so_much,
    it_is_off_until_it_is_configured,
);

const ENDPOINT: &str = "/poppy/conversations";

/// Leaves all the answering to staff, so that nothing happens in the background.
pub(crate) fn without_assistant(world: &World) {
    world.edit("procura.toml", "assistant = true", "assistant = false");
    silence_assistant(world);
}

fn silence_assistant(world: &World) {
    world.edit("procura.toml", "/assistant\"", "/nobody\"");
}

fn message(id: &str, text: &str) -> Value {
    json!({ "id": id, "message": { "author": { "type": "agent" }, "text": text } })
}

fn texts(page: &GatewayReply) -> Vec<&str> {
    page.body["events"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|event| event["message"]["text"].as_str())
        .collect()
}

impl Pair {
    async fn post_to(&self, path: &str, body: &Value) -> GatewayReply {
        GatewayReply::of(self.agent.post(&format!("{ENDPOINT}{path}")).json(body)).await.unwrap()
    }

    async fn start_conversation(&self, id: &str, text: &str) -> String {
        let started = self.post_to("", &message(id, text)).await;
        assert_eq!(started.status, 201, "{started:?}");
        started.at("/conversation_id").to_owned()
    }

    async fn say(&self, conversation: &str, id: &str, text: &str) -> GatewayReply {
        self.post_to(&format!("/{conversation}/messages"), &message(id, text)).await
    }

    async fn events(&self, conversation: &str) -> GatewayReply {
        GatewayReply::of(self.agent.get(&format!("{ENDPOINT}/{conversation}/events"))).await.unwrap()
    }

    async fn tool(&self, name: &str, arguments: Value) -> GatewayReply {
        self.agent.mcp(name, &arguments).await.unwrap()
    }

    /// Says something by the tool, and returns the conversation once the bank has finished replying.
    async fn ask(&self, arguments: Value) -> GatewayReply {
        let sent = self.tool("message_bank", arguments).await;
        let read = async || {
            self.tool("read_conversation", json!({ "conversation_id": sent.at("/conversation_id") })).await
        };
        eventually("the bank had replied", async || read().await.body["working"] == false).await;
        read().await
    }
}

impl World {
    async fn answer(&self, conversation: &str, mut turn: Value) -> GatewayReply {
        turn["conversation"] = conversation.into();
        self.api("assistant").post("answer", turn).await
    }
}

async fn an_mcp_agent_asks_and_the_assistant_answers_within_its_scopes(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("payments:write", |_| {}).await;
    let asked = pair.ask(json!({ "text": "What is the balance?" })).await;
    assert_eq!([asked.at("/events/2/type"), asked.at("/events/2/scope")], ["authorization", "accounts:read"]);
    let id = asked.at("/conversation_id");
    let leak =
        world.answer(id, json!({ "author": "agent", "text": "It is 5.", "scope": "accounts:read" })).await;
    assert!(leak.at("/error_description").contains("has not signed in with accounts:read"), "{leak:?}");

    let narrow = pair.clone();
    pair.sign_in("accounts:read", |form| _ = form.untick("sav-1001")).await;
    let told = pair.ask(json!({ "conversation_id": id, "text": "And now the balance?" })).await;
    assert_eq!(texts(&told).last(), Some(&"Everyday checking has 50000.00 USD."));
    assert_eq!(pair.tool("read_conversation", json!({})).await.at("/conversation_id"), id);
    assert_eq!(
        narrow.tool("read_conversation", json!({ "conversation_id": id })).await.error(),
        "insufficient_scope"
    );
}

async fn staff_answer_from_the_inbox(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let asked = pair.ask(json!({ "text": "<b>I</b> want a person" })).await;
    assert_eq!(asked.at("/handoff"), "pending");
    let id = asked.at("/conversation_id");
    let path = format!("/conversation?id={id}");

    let viewer = world.staff_browser("viewer");
    assert!(world.staff_page(&viewer, "/conversations").await.html.contains(&path));
    assert!(world.staff_page(&viewer, &path).await.form("Send").is_err());
    assert_eq!(
        world.api("viewer").post("answer", json!({ "conversation": id, "close": true })).await.status,
        403
    );

    let support = world.staff_browser("support");
    let page = world.staff_page(&support, &path).await;
    assert!(page.text().contains("<b>I</b> want a person") && !page.html.contains("<b>"));
    let mut form = page.form("Send").unwrap();
    let refused = support.submit(form.set("text", "Your code is 482913")).await.unwrap();
    assert!(refused.status == 400 && refused.html.contains("482913</textarea>"));
    form.set("text", "How can I help?\r\nI am here.").set("name", "Sam");
    support.submit(&form).await.unwrap();
    let page = support.submit(&form).await.unwrap();
    let read = pair.tool("read_conversation", json!({ "cursor": asked.at("/cursor") })).await;
    assert_eq!((texts(&read), read.at("/responder")), (vec!["How can I help?\nI am here."], "human"));
    assert_eq!(read.body["events"][1]["message"]["author"], json!({ "type": "human", "name": "Sam" }));
    assert!(!world.staff_page(&viewer, "/conversations").await.html.contains(&path));
    assert_eq!(world.answer(id, json!({ "author": "agent", "text": "Hello" })).await.status, 400);

    support.press(&page, "Send, and close").await.unwrap();
    assert_eq!(
        pair.tool("message_bank", json!({ "conversation_id": id, "text": "Hi" })).await.error(),
        "conversation_closed"
    );
    assert!(world.staff_page(&viewer, "/journal").await.text().contains("was answered"));
}

async fn a_conversation_is_its_owners_alone(store: Backend) {
    let (world, mut pair) = personal_agent::start(store, without_assistant).await;
    let id = pair.start_conversation("first", "Hello").await;
    let signed_out = pair.clone();
    let other_user = personal_agent::in_session(&pair, Some(AgentSession::new("another").unwrap()));
    assert_eq!(other_user.events(&id).await.error(), "conversation_not_found");
    let by_id = json!({ "conversation_id": id });
    let other_agent = world.connect("cust-1001").await;
    assert_eq!(other_agent.tool("read_conversation", by_id.clone()).await.error(), "conversation_not_found");

    pair.sign_in(ALL_SCOPES, |_| {}).await;
    assert_eq!(pair.say(&id, "second", "It is me").await.status, 202);
    assert_eq!(signed_out.events(&id).await.status, 401);
    let user = &pair.agent.personal.as_ref().unwrap().session.as_ref().unwrap().user;
    let same_user = personal_agent::in_session(&signed_out, Some(AgentSession::new(user).unwrap()));
    let mut other_account = Pair { customer: world.browser("cust-1002"), ..same_user };
    other_account.sign_in(ALL_SCOPES, |_| {}).await;
    assert_eq!(other_account.events(&id).await.error(), "conversation_not_found");

    // One that began outside any session is its grant's agent's and customer's.
    let own = other_agent.tool("message_bank", json!({ "text": "Hello", "wait_seconds": 0 })).await;
    let by_id = json!({ "conversation_id": own.at("/conversation_id") });
    for stranger in [world.connect("cust-1001").await, world.connect("cust-1002").await] {
        assert_eq!(stranger.tool("read_conversation", by_id.clone()).await.error(), "conversation_not_found");
    }
}

async fn what_the_customer_takes_away_is_no_longer_told(store: Backend) {
    let world = World::start_with(store, without_assistant).await;
    let pair = world.connect("cust-1001").await;
    let sent = pair.tool("message_bank", json!({ "text": "What is in savings?", "wait_seconds": 0 })).await;
    let id = sent.at("/conversation_id");
    world.answer(id, json!({ "author": "human", "text": "Savings has 10,000.00." })).await;
    let mut form = pair.agent_page("/access").await.form("Save").unwrap();
    pair.customer.submit(form.untick("sav-1001").untick("transactions:read")).await.unwrap();

    let shown = world.api("viewer").get(&format!("conversation?id={id}")).await;
    assert!(
        shown.body["accounts"] == json!(["chk-1001"])
            && !shown.body["scopes"].to_string().contains("transactions")
    );
    let late = json!({ "author": "human", "text": "You paid the grocer.", "scope": "transactions:read" });
    assert_eq!(world.answer(id, late).await.status, 400);
    assert_eq!(pair.tool("read_conversation", json!({})).await.error(), "conversation_not_found");
    assert_eq!(world.api("viewer").get(&format!("find?q={id}")).await.body["conversations"], json!([id]));
}

async fn what_the_bank_takes_away_is_no_longer_told(store: Backend) {
    let world = World::start_with(store, without_assistant).await;
    let pair = world.connect("cust-1001").await;
    let closed = AccountChange { status: Some("closed".into()), ..AccountChange::default() };
    world.bank.change_account("sav-1001", closed).unwrap();
    let sent = pair.tool("message_bank", json!({ "text": "What do I have?", "wait_seconds": 0 })).await;
    let shown = world.api("viewer").get(&format!("conversation?id={}", sent.at("/conversation_id"))).await;
    assert_eq!(shown.body["accounts"], json!(["chk-1001"]));

    let id = sent.at("/conversation_id");
    let balance = json!({ "author": "human", "text": "It has 9.00.", "scope": "accounts:read" });
    assert_eq!(world.answer(id, balance.clone()).await.status, 200);
    world.api("administrator").act("set_terms", json!({ "tier": "anonymous", "scopes": "nothing" })).await;
    assert_eq!(world.answer(id, balance).await.status, 400);
    assert_eq!(pair.tool("read_conversation", json!({})).await.error(), "agent_not_allowed");

    let frozen = CustomerChange { status: Some(CustomerStatus::Frozen), flagged: None };
    world.bank.change_customer("cust-1001", frozen).unwrap();
    world.advance("11s");
    assert_eq!(pair.tool("read_conversation", json!({})).await.error(), "customer_inactive");
}

async fn requests_on_two_nodes_are_ordered_and_taken_once(store: Backend) {
    let (mut world, mut pair) = personal_agent::start(store, without_assistant).await;
    let second = world.start_node().await;
    for round in ["signed-out", "signed-in"] {
        let nodes = [pair.clone(), pair.via(&second)];
        let started = join_all(nodes.iter().map(|node| node.start_conversation(round, "Hello"))).await;
        assert_eq!(started[0], started[1]);
        let id = &started[0];
        let names: Vec<_> = (0..6).map(|number| format!("{round}-{number}")).collect();
        let sends = names.iter().flat_map(|name| nodes.iter().map(|node| node.say(id, name, name)));
        let replies = join_all(sends).await;
        assert!(replies.iter().all(|reply| reply.status == 202), "{replies:?}");

        let [here, there] = [nodes[0].events(id).await, nodes[1].events(id).await];
        assert_eq!(here.body, there.body);
        let mut said = texts(&here).split_off(1);
        said.sort_unstable();
        assert_eq!(said, names);
        assert_eq!(pair.say(id, &names[0], "Something else").await.error(), "request_id_conflict");
        pair.sign_in(ALL_SCOPES, |_| {}).await;
    }
    world.services().await.auditor.audit(|_, _| {}).await.unwrap();
}

async fn a_secret_is_kept_out_in_both_directions(store: Backend) {
    let (world, mut pair) = personal_agent::start(store, without_assistant).await;
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    let id = pair.start_conversation("first", "Hello").await;
    let token = pair.agent.refresh_token.clone().unwrap();
    for text in ["The code they texted is 482913", &token] {
        assert_eq!(pair.say(&id, "second", text).await.error(), "invalid_request");
        assert_eq!(world.answer(&id, json!({ "author": "human", "text": text })).await.status, 400);
        assert_eq!(
            world.answer(&id, json!({ "author": "human", "text": "Hi", "name": "PIN 482913" })).await.status,
            400
        );
    }
    let hidden =
        json!({ "id": "second", "message": { "author": { "type": "human" }, "data": { "otp": "482913" } } });
    assert_eq!(pair.post_to(&format!("/{id}/messages"), &hidden).await.status, 400);
    let stored = world.everything_stored().await;
    assert!(!stored.contains("482913") && !stored.contains(&token));
    assert_eq!(pair.say(&id, "second", "It is about reference 482913").await.status, 202);
}

async fn the_banks_turn_is_whole_and_taken_once(store: Backend) {
    let (world, pair) = personal_agent::start(store, without_assistant).await;
    let id = pair.start_conversation("first", "Hello").await;
    for (turn, member) in [
        (json!({ "text": "Hello" }), "`author`"),
        (json!({ "author": "human", "text": "Hello", "needs_scope": "vault:open" }), "`needs_scope`"),
        (json!({ "author": "human", "text": "Hello", "hand_to": "assistant" }), "`hand_to`"),
        (json!({ "author": "human", "txet": "Hello" }), "txet"),
    ] {
        let refused = world.answer(&id, turn).await;
        assert!(refused.status == 400 && refused.at("/error_description").contains(member), "{refused:?}");
    }
    let turn = json!({ "id": "turn-1", "author": "human", "text": "Good day" });
    let replies = join_all((0..3).map(|_| world.answer(&id, turn.clone()))).await;
    assert!(replies.iter().all(|reply| reply.status == 200), "{replies:?}");
    assert_eq!(texts(&pair.events(&id).await), ["Hello", "Good day"]);
}

async fn a_silent_assistant_gives_way_to_a_person(store: Backend) {
    let (world, pair) = personal_agent::start(store, silence_assistant).await;
    let id = pair.start_conversation("first", "Hello").await;
    assert_eq!(pair.events(&id).await.body["working"], true);
    world.advance("61s");
    eventually("a person was asked for", async || pair.events(&id).await.at("/handoff") == "pending").await;
    assert_eq!(pair.events(&id).await.body["working"], false);
    pair.post_to(&format!("/{id}/handoff/cancel"), &json!({ "id": "never-mind" })).await;
    assert_eq!(world.api("viewer").get("conversations").await.at("/conversations/0/conversation_id"), id);
}

async fn it_is_working_only_while_a_reply_is_owed(store: Backend) {
    let (world, pair) = personal_agent::start(store, silence_assistant).await;
    let id = pair.start_conversation("first", "Hello").await;
    pair.say(&id, "second", "And another thing").await;
    let away = json!({ "id": "away", "message": { "author": { "type": "agent" }, "context": { "user_available": false } } });
    pair.post_to(&format!("/{id}/messages"), &away).await;
    assert_eq!(world.answer(&id, json!({ "more": true })).await.status, 200);
    for (seen, is_working) in [("first", true), ("away", false)] {
        world.answer(&id, json!({ "author": "agent", "text": "Yes", "as_of_request": seen })).await;
        assert_eq!(pair.events(&id).await.body["working"], is_working, "{seen}");
    }

    world.answer(&id, json!({ "more": true })).await;
    assert_eq!(pair.events(&id).await.body["working"], false);

    world.answer(&id, json!({ "ask_for_user": "To confirm" })).await;
    let invitation = pair.events(&id).await.body["cursor"].clone();
    let accept =
        json!({ "id": "direct", "parent_conversation_id": id, "user_requested_event_id": invitation });
    let direct = pair.post_to("", &accept).await;
    let direct = direct.at("/conversation_id");
    assert_eq!(pair.events(direct).await.body["working"], true);
    world.answer(direct, json!({ "needs_scope": "accounts:read" })).await;
    assert_eq!(pair.events(direct).await.body["working"], false);
}

async fn nobody_who_waits_for_a_person_loses_their_place(store: Backend) {
    let (world, pair) = personal_agent::start(store, silence_assistant).await;
    let mut ids = Vec::new();
    for name in ["earlier", "later"] {
        let id = pair.start_conversation(name, "Hello").await;
        world.answer(&id, json!({ "author": "agent", "text": "Hello" })).await;
        pair.post_to(&format!("/{id}/handoff"), &json!({ "id": format!("{name}-handoff") })).await;
        world.advance("1s");
        ids.push(id);
    }
    pair.say(&ids[0], "again", "Is anybody there?").await;
    assert_eq!(world.api("viewer").get("conversations").await.at("/conversations/0/conversation_id"), ids[0]);

    world.answer(&ids[0], json!({ "author": "human", "text": "I am" })).await;
    pair.say(&ids[0], "question", "What are your hours?").await;
    assert_eq!(world.answer(&ids[0], json!({ "hand_to": "assistant" })).await.status, 400);
}

async fn a_slow_webhook_holds_up_no_other(store: Backend) {
    let (heard, mut hears) = tokio::sync::mpsc::unbounded_channel();
    let never_answer = async move |body: String| {
        heard.send(body).unwrap();
        std::future::pending::<()>().await;
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/assistant", listener.local_addr().unwrap());
    tokio::spawn(procura_gateway::http::serve(
        listener,
        axum::Router::new().fallback(never_answer),
        None,
        Default::default(),
    ));
    let redirect =
        |world: &World| world.edit("procura.toml", &format!("{}/assistant", world.sandbox.bank_url), &url);
    let (world, pair) = personal_agent::start(store, redirect).await;
    for text in ["first", "second"] {
        pair.start_conversation(text, text).await;
        assert!(hears.recv().await.unwrap().contains(text));
    }
    // Had the second waited for the first to time out, that would be due again by now, and not still leased.
    assert_eq!(world.count("conversation_outbox WHERE due_at > created_at + 25000").await, 2);
}

async fn what_was_said_joins_the_sessions_record_and_its_package(store: Backend) {
    let (world, mut pair) = personal_agent::start(store, without_assistant).await;
    let id = pair.start_conversation("first", "Said while signed out").await;
    let public = format!("{:?}", world.entries(&Chain::Public).await);
    assert!(!public.contains("Said while"));
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    pair.say(&id, "second", "Said while signed in").await;
    world.answer(&id, json!({ "author": "human", "text": "Said by the bank" })).await;

    let entries = world.entries(&world.chain("cust-1001").await).await;
    let recorded = entries.iter().filter(|entry| matches!(entry.event, Event::Conversation { .. }));
    assert_eq!(recorded.count(), pair.events(&id).await.body["events"].as_array().unwrap().len());
    let sid = pair.agent.personal.unwrap().session.unwrap().sid;
    let evidence = world.export(PackageScope::Session(sid, None)).await;
    evidence.verify().unwrap();
    let report = evidence.text("report.html");
    for said in ["Said while signed out", "Said while signed in", "Said by the bank"] {
        assert!(report.contains(said), "{said}");
    }
    let pair = Pair { agent: SandboxAgent::public(&world.sandbox, "").unwrap(), customer: pair.customer };
    assert!(pair.agent_page("").await.text().contains("Said by the bank"));
}

async fn a_disconnect_ends_it(store: Backend) {
    let (world, mut pair) = personal_agent::start(store, without_assistant).await;
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    let id = pair.start_conversation("first", "Hello").await;
    let cursor = pair.events(&id).await.at("/cursor").to_owned();
    let calls = async || world.calls(&world.chain("cust-1001").await).await.len();
    let before = calls().await;
    let waiting =
        pair.agent.get(&format!("{ENDPOINT}/{id}/events")).query(&[("cursor", &*cursor), ("wait", "20")]);
    let waiting = tokio::spawn(GatewayReply::of(waiting));
    eventually("the read was waiting", async || calls().await > before).await;

    pair.press("Disconnect").await;
    assert_eq!(waiting.await.unwrap().unwrap().status, 401);
    assert_eq!(world.api("viewer").get(&format!("conversation?id={id}")).await.body["closed"], true);
    assert_eq!(world.answer(&id, json!({ "author": "human", "text": "Still there?" })).await.status, 400);
    assert_eq!(world.api("viewer").get("conversations").await.body["total"], 0);
}

async fn it_is_kept_for_thirty_days_and_then_follows_retention(store: Backend) {
    let world = World::start_with(store, without_assistant).await;
    let [signed_in, signed_out] = [world.connect("cust-1001").await, world.pair("nobody").await];
    let mut ids = Vec::new();
    for (pair, text) in [(&signed_in, "A customer's matter"), (&signed_out, "A stranger's matter")] {
        let sent = pair.tool("message_bank", json!({ "text": text, "wait_seconds": 0 })).await;
        ids.push(sent.at("/conversation_id").to_owned());
    }
    let staff = world.api("viewer");
    world.advance("97h");
    eventually("both had closed", async || staff.get("conversations?state=open").await.body["total"] == 0)
        .await;
    world.advance("720h");
    world.sweep().await;
    let read = signed_out.tool("read_conversation", json!({ "conversation_id": ids[1] })).await;
    assert_eq!(texts(&read), ["A stranger's matter"]);

    world.advance("48h");
    world.sweep().await;
    for table in ["conversations", "conversation_events", "conversation_requests"] {
        assert_eq!(world.count(table).await, 0, "{table}");
    }
    let chain = world.chain("cust-1001").await;
    let has_matter = async || format!("{:?}", world.entries(&chain).await).contains("s matter");
    assert!(has_matter().await);
    (0..3).for_each(|_| world.advance("8790h"));
    let customer = CustomerId::parse("cust-1001").unwrap();
    world.services().await.erasure.erase_customer(&STAFF, &customer).await.unwrap();
    assert!(!has_matter().await);
}

async fn strangers_get_only_so_much(store: Backend) {
    let edit = |world: &World| {
        without_assistant(world);
        world.edit("procura.toml", "assistant = false", "signed_out_a_day = 2");
    };
    let (world, pair) = personal_agent::start(store, edit).await;
    let id = pair.start_conversation("first", "Hello").await;
    assert_eq!(pair.say(&id, "long", &"word ".repeat(4000)).await.status, 400);
    let mut statuses = Vec::new();
    for number in 0..6 {
        statuses.push(pair.say(&id, &format!("part-{number}"), &"word ".repeat(3000)).await.status);
    }
    assert_eq!(statuses[..4], [202; 4]);
    assert_ne!(statuses[5], 202);
    pair.start_conversation("second", "Hello").await;
    assert_eq!(pair.post_to("", &message("third", "Hello")).await.error(), "sign_in_required");

    let customers = world.connect("cust-1001").await;
    let start = async || customers.tool("message_bank", json!({ "text": "Hello", "wait_seconds": 0 })).await;
    for _ in 0..10 {
        assert_eq!(start().await.error(), "");
    }
    assert_eq!(start().await.error(), "over_limit");
}

async fn it_is_off_until_it_is_configured(store: Backend) {
    let remove = |world: &World| {
        let mut config: toml::Table =
            std::fs::read_to_string(world.sandbox.config_path()).unwrap().parse().unwrap();
        config.remove("conversations").unwrap();
        std::fs::write(world.sandbox.config_path(), config.to_string()).unwrap();
    };
    let (world, pair) = personal_agent::start(store, remove).await;
    assert_eq!(pair.post_to("", &message("first", "Hello")).await.status, 404);
    assert_eq!(pair.call("message_bank", &json!({ "text": "Hello" })).await.error(), "unknown_action");
    let discovery =
        GatewayReply::of(pair.agent.http.get(world.url("/.well-known/poppy.json"))).await.unwrap();
    assert_eq!((discovery.status, discovery.body.get("agent")), (200, None));
}
