//! What MCP's hosts need: a challenge to sign in at, results that a model can read, and addresses with fewer tools.

use procura_formats::jose::SigningKey;
use procura_rules::Code;
use procura_sandbox::agent::GatewayReply;
use serde_json::{Value, json};

use crate::personal_agent;
use crate::world::{ALL_SCOPES, Backend, NEEDS_APPROVAL, Pair, World, payment, with};

const READ_ONLY: &str = "/mcp/read-only";
const PUBLIC: &str = "/mcp/public";

on_both_stores!(
    a_request_that_waits_for_the_customer_is_no_error,
    a_withheld_scope_is_explained_to_the_model_and_starts_no_sign_in,
    a_pap_session_keeps_its_errors_and_challenges_and_may_look_around_signed_out,
    a_caller_who_is_signed_out_is_challenged_at_once_and_still_reaches_public_actions,
    the_read_only_address_neither_lists_nor_takes_a_write,
    a_sign_in_for_the_read_only_address_can_write_nowhere,
    a_sign_in_is_listed_only_the_tools_that_it_can_use_and_they_are_small,
    every_input_schema_is_one_that_openai_and_gemini_take,
    a_host_hears_of_its_new_tools_once_the_customer_has_allowed_a_scope,
    a_host_hears_of_tools_that_went_and_have_come_back,
);

struct McpReply {
    status: u16,
    challenge: String,
    body: Value,
}

impl McpReply {
    fn result(&self) -> &Value {
        &self.body["result"]
    }

    fn content(&self) -> &Value {
        &self.result()["structuredContent"]
    }

    fn text(&self) -> &str {
        self.result()["content"][0]["text"].as_str().unwrap()
    }
}

async fn send(pair: &Pair, path: &str, method: &str, params: Value) -> McpReply {
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    let request = pair.agent.post(path).header("mcp-protocol-version", "2025-11-25");
    let response = request.json(&message).send().await.unwrap();
    let challenge =
        response.headers().get("www-authenticate").map(|value| value.to_str().unwrap().to_owned());
    let status = response.status().as_u16();
    McpReply { status, challenge: challenge.unwrap_or_default(), body: response.json().await.unwrap() }
}

async fn call(pair: &Pair, path: &str, tool: &str, arguments: Value) -> McpReply {
    send(pair, path, "tools/call", json!({ "name": tool, "arguments": arguments })).await
}

async fn tools(pair: &Pair, path: &str) -> Vec<Value> {
    send(pair, path, "tools/list", json!({})).await.result()["tools"].as_array().unwrap().clone()
}

fn lists(tools: &[Value], name: &str) -> bool {
    tools.iter().any(|tool| tool["name"] == name)
}

async fn a_request_that_waits_for_the_customer_is_no_error(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    for (tool, arguments, error, member, opening) in [
        ("pay_payee", payment("10.00"), NEEDS_APPROVAL, "approval", "Not paid yet"),
        ("send_wire", payment("20.00"), "proof_required", "proof", "Not paid yet"),
        ("cancel_appointment", personal_agent::appointment(), NEEDS_APPROVAL, "approval", "Not done yet"),
    ] {
        let asked = call(&pair, "/mcp", tool, arguments.clone()).await;
        assert_eq!((asked.status, &asked.result()["isError"]), (200, &json!(false)), "{tool}");
        assert_eq!([&asked.content()["error"], &asked.content()["status"]], [error, "proposed"]);
        let link = &asked.content()[member];
        let text = asked.text();
        assert!(text.starts_with(opening) && text.contains(link["url"].as_str().unwrap()), "{text}");
        assert!(text.contains(&link["expires_at"].as_str().unwrap()[..19]), "{text}");
        assert_eq!(pair.call(tool, &arguments).await.at("/status"), "proposed");
    }
    assert!(world.paid().is_empty());

    let refused = call(&pair, "/mcp", "pay_payee", payment("9000.00")).await;
    assert_eq!((&refused.result()["isError"], &refused.content()["status"]), (&json!(true), &Value::Null));
}

async fn a_withheld_scope_is_explained_to_the_model_and_starts_no_sign_in(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in(ALL_SCOPES, |form| _ = form.untick("payments:write")).await;
    let refused = call(&pair, "/mcp", "pay_payee", payment("10.00")).await;
    assert_eq!((refused.status, refused.challenge.as_str()), (200, ""));
    assert_eq!((&refused.result()["isError"], &refused.result()["_meta"]), (&json!(true), &Value::Null));
    assert!(refused.text().starts_with("insufficient_scope") && refused.text().contains("payments:write"));
    assert_eq!(pair.call("pay_payee", &payment("10.00")).await.status, 403);
}

async fn a_pap_session_keeps_its_errors_and_challenges_and_may_look_around_signed_out(store: Backend) {
    let (world, mut pair) = personal_agent::start(store, |_| {}).await;
    let listed = tools(&pair, "/mcp").await;
    assert!(lists(&listed, "list_products") && lists(&listed, "pay_payee"));

    pair.sign_in("accounts:read payments:write", |_| {}).await;
    // In a session the default token is for the origin, and each MCP address needs its own.
    assert_eq!(call(&pair, "/mcp", "list_accounts", json!({})).await.status, 401);
    let token = pair.agent.refresh_token.clone().unwrap();
    let for_mcp =
        [("grant_type", "refresh_token"), ("refresh_token", &token), ("resource", &world.url("/mcp"))];
    assert_eq!(pair.agent.ask_for_tokens(&for_mcp).await.unwrap().status, 200);
    assert_eq!(call(&pair, READ_ONLY, "list_accounts", json!({})).await.status, 401);

    let asked = call(&pair, "/mcp", "pay_payee", payment("10.00")).await;
    assert_eq!(
        (&asked.result()["isError"], &asked.content()["error"]),
        (&json!(true), &json!(NEEDS_APPROVAL))
    );
    let refused = call(&pair, "/mcp", "list_transactions", json!({ "account": "chk-1001" })).await;
    assert_eq!(refused.status, 403);
    assert!(refused.challenge.contains(r#"scope="accounts:read payments:write transactions:read""#));
}

async fn a_caller_who_is_signed_out_is_challenged_at_once_and_still_reaches_public_actions(store: Backend) {
    let world = World::start(store).await;
    let pair = world.pair("cust-1001").await;
    let hello = || json!({ "protocolVersion": "2025-11-25" });
    for path in ["/mcp", READ_ONLY] {
        let metadata = world.url(&format!("/.well-known/oauth-protected-resource{path}\""));
        for method in ["initialize", "tools/list"] {
            let refused = send(&pair, path, method, hello()).await;
            assert!(refused.status == 401 && refused.challenge.contains(&metadata), "{path} {method}");
            assert!(refused.body["error"]["message"].as_str().unwrap().contains(&world.url(PUBLIC)));
        }
    }

    assert_eq!(send(&pair, PUBLIC, "initialize", hello()).await.result()["protocolVersion"], "2025-11-25");
    let listed = tools(&pair, PUBLIC).await;
    assert!(lists(&listed, "list_products") && !lists(&listed, "list_accounts"));
    for path in ["/mcp", PUBLIC] {
        assert_eq!(call(&pair, path, "list_products", json!({})).await.result()["isError"], false);
    }
    let refused = call(&pair, PUBLIC, "list_accounts", json!({})).await;
    assert_eq!(refused.body["error"]["data"]["error"], "unknown_action");
}

async fn the_read_only_address_neither_lists_nor_takes_a_write(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let everything = tools(&pair, "/mcp").await;
    let (reads, writes): (Vec<_>, Vec<_>) =
        everything.into_iter().partition(|tool| tool["annotations"]["readOnlyHint"] == true);
    assert!(lists(&reads, "list_accounts") && lists(&writes, "pay_payee"));
    assert_eq!(tools(&pair, READ_ONLY).await, reads);

    for write in &writes {
        let refused = call(&pair, READ_ONLY, write["name"].as_str().unwrap(), payment("10.00")).await;
        assert_eq!(refused.body["error"]["data"]["error"], "unknown_action", "{}", write["name"]);
    }
    assert_eq!(world.count("operations").await, 0);
    let calls = world.calls(&world.chain("cust-1001").await).await;
    let refusals: Vec<_> = calls.iter().map(|(_, call)| call.refused).collect();
    assert_eq!(refusals, vec![Some(Code::UnknownAction); writes.len()]);
    assert_eq!(call(&pair, READ_ONLY, "list_accounts", json!({})).await.result()["isError"], false);
}

async fn a_sign_in_for_the_read_only_address_can_write_nowhere(store: Backend) {
    let world = World::start(store).await;
    // The grant that the new sign-in joins may pay already.
    let mut pair = world.connect("cust-1001").await;
    let address = world.url(&format!("/.well-known/oauth-protected-resource{READ_ONLY}"));
    let metadata = GatewayReply::of(pair.agent.http.get(address)).await.unwrap();
    assert_eq!(metadata.at("/resource"), world.url(READ_ONLY));
    let scopes: Vec<String> = serde_json::from_value(metadata.body["scopes_supported"].clone()).unwrap();
    assert!(scopes.len() > 1 && scopes.iter().all(|scope| scope.ends_with(":read")), "{scopes:?}");
    let challenge = send(&world.pair("cust-1001").await, READ_ONLY, "tools/list", json!({})).await.challenge;
    assert!(challenge.contains(&format!("scope=\"{}\"", scopes.join(" "))), "{challenge}");

    for (asked, granted) in [("accounts:read payments:write", "accounts:read"), ("", &scopes.join(" "))] {
        let mut sign_in = pair.agent.begin_sign_in(asked).unwrap();
        sign_in.url.query_pairs_mut().append_pair("resource", &world.url(READ_ONLY));
        let returned = pair.customer.press(&pair.open(sign_in.url.as_str()).await, "Allow").await.unwrap();
        assert_eq!(pair.agent.finish_sign_in(&sign_in, &returned).await.unwrap().at("/scope"), granted);
    }
    assert_eq!(call(&pair, READ_ONLY, "list_accounts", json!({})).await.result()["isError"], false);
    let payment = with(payment("10.00"), "idempotency_key", "1");
    assert_eq!(call(&pair, "/mcp", "pay_payee", payment.clone()).await.content()["error"], "invalid_token");
    assert_eq!(pair.call("pay_payee", &payment).await.error(), "invalid_token");
    let token = pair.agent.refresh_token.clone().unwrap();
    let wider =
        [("grant_type", "refresh_token"), ("refresh_token", &token), ("resource", &world.url("/mcp"))];
    assert_eq!(pair.agent.ask_for_tokens(&wider).await.unwrap().error(), "invalid_target");
}

async fn a_sign_in_is_listed_only_the_tools_that_it_can_use_and_they_are_small(store: Backend) {
    let mut world = World::start(store).await;
    let mut everything = world.pair("cust-1001").await;
    everything.sign_in("", |_| {}).await;
    let mut reader = world.pair("cust-1001").await;
    reader.sign_in("accounts:read", |_| {}).await;

    let document = GatewayReply::of(reader.agent.http.get(world.url("/openapi.json"))).await.unwrap();
    let whole = tools(&everything, "/mcp").await;
    let paths = document.body["paths"].as_object().unwrap();
    assert_eq!(whole.len(), paths.keys().filter(|path| !path.contains("apply_for")).count());
    let small = tools(&reader, "/mcp").await;
    for name in ["list_accounts", "list_products", "get_operation"] {
        assert!(lists(&small, name), "{name}");
    }
    for name in ["list_transactions", "pay_payee", "propose_mandate"] {
        assert!(!lists(&small, name), "{name}");
    }
    for (pair, most_bytes) in [(&everything, 45_000), (&reader, 12_000)] {
        let bytes = send(pair, "/mcp", "tools/list", json!({})).await.body.to_string().len();
        assert!(bytes <= most_bytes, "{bytes} bytes");
    }

    // The grant keeps a scope that the bank has stopped offering to its agent.
    world.edit("procura.toml", r#"anonymous = "everything""#, r#"anonymous = "read-only""#);
    let listed = tools(&everything.via(&world.start_node().await), "/mcp").await;
    assert!(lists(&listed, "list_transactions") && !lists(&listed, "pay_payee"));
}

async fn a_host_hears_of_its_new_tools_once_the_customer_has_allowed_a_scope(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("accounts:read", |_| {}).await;
    let post = |method: &str, params: Value| {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        pair.agent.post("/mcp").header("accept", "application/json, text/event-stream").json(&message)
    };
    let opened = post("initialize", json!({ "protocolVersion": "2025-11-25" })).send().await.unwrap();
    let next_reply = async || {
        let request = post("tools/call", json!({ "name": "get_access" }));
        let request = request.header("mcp-session-id", &opened.headers()["mcp-session-id"]);
        request.send().await.unwrap().text().await.unwrap()
    };

    let asked = call(&pair, "/mcp", "request_access", json!({ "scopes": ["transactions:read"] })).await;
    let url = asked.content()["url"].as_str().unwrap();
    assert_eq!((&asked.result()["isError"], &asked.content()["status"]), (&json!(false), &json!("proposed")));
    assert!(asked.text().starts_with("Not done yet") && asked.text().contains(url), "{}", asked.text());
    assert!(!next_reply().await.contains("list_changed"));

    pair.customer.press(&pair.open(url).await, "Approve").await.unwrap();
    assert!(next_reply().await.contains("notifications/tools/list_changed"));
    let listed = tools(&pair, "/mcp").await;
    let transactions = listed.iter().find(|tool| tool["name"] == "list_transactions").unwrap();
    assert!(transactions["description"].as_str().unwrap().contains("get_access gives today's date"));
}

async fn a_host_hears_of_tools_that_went_and_have_come_back(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("accounts:read transactions:read", |_| {}).await;
    let post = |method: &str, params: Value| {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        pair.agent.post("/mcp").header("accept", "application/json, text/event-stream").json(&message)
    };
    let initialize = async || {
        let opened = post("initialize", json!({ "protocolVersion": "2025-11-25" })).send().await.unwrap();
        opened.headers()["mcp-session-id"].to_str().unwrap().to_owned()
    };
    let is_told = async |session: &str| {
        let request = post("tools/call", json!({ "name": "get_access" })).header("mcp-session-id", session);
        request.send().await.unwrap().text().await.unwrap().contains("notifications/tools/list_changed")
    };
    let session = initialize().await;
    let at_first = tools(&pair, "/mcp").await;

    crate::change_access::save(&pair, |form| _ = form.untick("transactions:read")).await;
    assert!(is_told(&session).await);
    let asked = call(&pair, "/mcp", "request_access", json!({ "scopes": ["transactions:read"] })).await;
    pair.customer.press(&pair.open(asked.content()["url"].as_str().unwrap()).await, "Approve").await.unwrap();
    assert_eq!(tools(&pair, "/mcp").await, at_first);
    assert!(is_told(&session).await);
    assert!(!is_told(&initialize().await).await);
}

/// Checks a schema, and each one inside it, against what OpenAI's strict mode and Gemini have in common.
fn assert_portable(path: &str, schema: &Value) {
    let known = "type description enum anyOf properties required additionalProperties items minimum maximum minItems maxItems";
    for keyword in schema.as_object().unwrap().keys() {
        assert!(known.split(' ').any(|it| it == keyword), "{path} has {keyword}");
    }
    if let Some(branches) = schema.get("anyOf") {
        assert_eq!(branches.as_array().unwrap()[1..], [json!({ "type": "null" })], "{path}");
        return assert_portable(path, &branches[0]);
    }
    assert!(schema["enum"].as_array().into_iter().flatten().all(Value::is_string), "{path}");
    match schema["type"].as_str().unwrap() {
        "array" => assert_portable(path, &schema["items"]),
        "object" => {
            let properties = schema["properties"].as_object().unwrap();
            assert!(!properties.is_empty() && schema["additionalProperties"] == false, "{path}");
            for (name, member) in properties {
                let is_required = schema["required"].as_array().unwrap().contains(&json!(name));
                assert_ne!(is_required, member.get("anyOf").is_some(), "{path}.{name}");
                assert_portable(&format!("{path}.{name}"), member);
            }
        }
        _ => {}
    }
}

async fn every_input_schema_is_one_that_openai_and_gemini_take(store: Backend) {
    let world = World::start(store).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("", |_| {}).await;
    let listed = tools(&pair, "/mcp").await;
    for tool in &listed {
        assert_portable(tool["name"].as_str().unwrap(), &tool["inputSchema"]);
    }

    // In strict mode a model sends every member, with null for each that it would leave out.
    let strictly = |name: &str, mut arguments: Value| {
        let tool = listed.iter().find(|tool| tool["name"] == name).unwrap();
        for member in tool["inputSchema"]["properties"].as_object().unwrap().keys() {
            arguments.as_object_mut().unwrap().entry(member).or_insert(Value::Null);
        }
        arguments
    };
    let key = json!(SigningKey::generate().unwrap().public()).to_string();
    let mandate = json!({
        "action": "pay_payee", "from_account": "chk-1001", "payees": ["grocer-9"], "currency": "USD", "budget": "90.00",
        "agent_key": key,
    });
    for (name, arguments) in [
        ("list_accounts", json!({})),
        ("list_accounts", json!({ "unused": "x" })),
        ("list_transactions", json!({ "account": "chk-1001" })),
        ("pay_payee", payment("10.00")),
        ("propose_mandate", mandate),
    ] {
        let reply = call(&pair, "/mcp", name, strictly(name, arguments)).await;
        assert_eq!(reply.result()["isError"], false, "{name}: {}", reply.text());
    }
    let refused = call(&pair, "/mcp", "pay_payee", with(payment("10.00"), "unused", "x")).await;
    assert_eq!(refused.content()["error"], "invalid_arguments");
}
