//! A reply reaches an agent only as far as it is provably its sign-in's own.

use axum::response::IntoResponse;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bank_api::Relay;
use crate::process::{procura, run};
use crate::world::{ALL_SCOPES, Backend, Pair, World, payment, with};

on_both_stores!(
    a_field_that_turns_out_to_be_a_list_is_not_shown,
    rows_of_an_unticked_account_are_dropped_at_any_depth,
    a_look_up_or_quote_does_not_reach_an_unticked_account,
    an_id_that_the_bank_checks_is_no_way_into_an_unticked_account,
    no_argument_is_a_way_into_an_unticked_account,
    a_row_of_any_account_but_a_shared_one_is_dropped,
    a_payee_or_a_profile_may_mention_an_unticked_account,
    no_value_breaks_out_of_its_quotation_marks,
    a_note_may_have_a_prefix_and_a_name_is_made_fit,
);

const ACCOUNT: &str = "input.account = { type = 'string', ownership = 'account' }";
const OPTIONAL_ACCOUNT: &str = "input.account = { type = 'string', ownership = 'account', optional = true }";
pub(crate) const PAYEE: &str = "input.payee = { type = 'string', ownership = { lookup = 'payee' } }";
const TEXT: &str = "input.text = { type = 'string', ownership = 'none' }";
pub(crate) const BY_CUSTOMER: &str = "request.route = 'GET /rows/{customer.id}'";
const BY_ACCOUNT: &str = "request.route = 'GET /rows/{args.account}'";
const BY_PAYEE: &str = "request.route = 'GET /rows/{args.payee}'";
pub(crate) const REQUEST: &str = "ownership = 'request'";
pub(crate) const LIST: &str = "response = ['data[].note']";
pub(crate) const SINGLE: &str = "response = ['note']";
const WRITE: &str = "request.route = 'POST /rows/{customer.id}'\napproval = 'none'\nsummary = 'Do it.'\noutcome.reference = 'id'";

pub(crate) fn action(name: &str, lines: &[&str]) -> String {
    format!(
        "\n[actions.{name}]\ntitle = 'It'\ndescription = 'It.'\nscope = 'accounts:read'\n{}\n",
        lines.join("\n")
    )
}

pub(crate) fn add_to_catalog(world: &World, tables: &str) {
    let path = world.dir.path().join("catalog.toml");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + tables).unwrap();
}

/// The first customer shares `chk-1001`, and keeps `sav-1001` back.
pub(crate) async fn start(store: Backend, tables: &str) -> (World, Relay, Pair) {
    let mut world = World::without_gateway(store, None).await;
    let relay = Relay::start(&world, "").await;
    add_to_catalog(&world, tables);
    world.start_node().await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in(ALL_SCOPES, |form| _ = form.untick("sav-1001")).await;
    (world, relay, pair)
}

/// Has the bank answer each request that begins with one of these texts. The first that fits counts.
pub(crate) fn answer(relay: &Relay, replies: &[(&'static str, Value)]) {
    let replies = replies.to_vec();
    relay.play(move |seen| {
        let (_, body) = replies.iter().find(|(start, _)| seen.line.starts_with(start))?;
        Some(body.to_string().into_response())
    });
}

#[test]
fn check_refuses_what_could_leak_and_its_fix_is_enough() {
    let dir = TempDir::new().unwrap();
    assert!(run(procura(dir.path(), &["init", "."])).0);
    let preset = std::fs::read_to_string(dir.path().join("catalog.toml")).unwrap();
    let check = |tables: &str| {
        std::fs::write(dir.path().join("catalog.toml"), format!("{preset}{tables}")).unwrap();
        run(procura(dir.path(), &["check"]))
    };
    let it = |lines: &[&str]| action("it", lines);
    let lookup = |id: &str, owner: &str| {
        format!(
            "\n[lookups.it]\nrequest.route = 'GET /rows/{{id}}'\nid = '{id}'\nownership = {{ owner = '{owner}' }}\n"
        )
    };
    let filter = r#"request.query.filter = "account eq '{args.account}' and text eq '{args.text}'""#;
    let pattern = "pattern = \"^[A-Za-z0-9 ]+$\"";
    let by_account = "ownership = { account = \"data[].account_id\" }";
    let no_accounts = "spans_accounts = false";

    let kind = "input.kind = { type = 'string', enum = ['checking', 'savings'] }";
    let by_kind = "request.route = 'GET /rows/{customer.id}/{args.kind}'";
    let by_text = "request.route = 'GET /rows/{customer.id}/{args.text}'";
    let by_customer_id = "ownership = { customer_id = 'customer_id' }";

    // Each case is the tables, a part of them, what the fix says, and what that part becomes.
    let cases = [
        (
            lookup("payees[].id", "people[].customer_id"),
            "people[]",
            "\"payees[].customer_id\"",
            "payees[]".to_owned(),
        ),
        (lookup("a[].b[].id", "a[].c[].customer_id"), "c[]", "\"a[].b[].customer_id\"", "b[]".to_owned()),
        (lookup("id", "holder"), "owner =", "`customer_id = \"holder\"`", "customer_id =".to_owned()),
        (it(&[PAYEE, BY_PAYEE, REQUEST, LIST]), REQUEST, by_account, by_account.to_owned()),
        (it(&[PAYEE, BY_PAYEE, REQUEST, LIST]), LIST, no_accounts, format!("{LIST}\n{no_accounts}")),
        (it(&[kind, by_kind, REQUEST, SINGLE]), SINGLE, no_accounts, format!("{SINGLE}\n{no_accounts}")),
        (
            it(&[kind, by_kind, by_customer_id, SINGLE]),
            SINGLE,
            no_accounts,
            format!("{SINGLE}\n{no_accounts}"),
        ),
        (
            it(&[TEXT, by_text, REQUEST, SINGLE]),
            "'none'",
            "`ownership = \"account\"`",
            "'account'".to_owned(),
        ),
        (it(&[WRITE, REQUEST, LIST]), LIST, no_accounts, format!("{LIST}\n{no_accounts}")),
        (
            it(&[OPTIONAL_ACCOUNT, BY_CUSTOMER, "request.query.a = '{args.account}'", REQUEST, SINGLE]),
            ", optional = true",
            "Remove `optional = true` from `account`",
            String::new(),
        ),
        (
            it(&[OPTIONAL_ACCOUNT, WRITE, "request.body.a = '{args.account}'", REQUEST, SINGLE]),
            ", optional = true",
            "Remove `optional = true` from `account`",
            String::new(),
        ),
        (
            it(&["request.route = 'GET /v1/accounts'", "ownership = { owner = 'data[].owner_id' }", LIST]),
            "owner = 'data[].owner_id'",
            "{ account = \"data[].id\" }",
            "account = 'data[].id'".to_owned(),
        ),
        (
            it(&[ACCOUNT, TEXT, "request.route = 'GET /rows'", filter, REQUEST, LIST]),
            "'none'",
            pattern,
            format!("'none', {pattern}"),
        ),
        (
            it(&[
                ACCOUNT,
                &TEXT.replace("'none'", "'none', pattern = '^[ -~]+$'"),
                BY_CUSTOMER,
                filter,
                REQUEST,
                LIST,
            ]),
            "pattern = '^[ -~]+$'",
            pattern,
            pattern.to_owned(),
        ),
        (
            it(&[
                TEXT,
                "request.route = 'GET /rows({customer.id},{args.text})'",
                REQUEST,
                SINGLE,
                no_accounts,
            ]),
            "'none'",
            "pattern = \"^[A-Za-z0-9]+$\"",
            "'none', pattern = '^[A-Za-z0-9]+$'".to_owned(),
        ),
        (
            it(&[TEXT, WRITE, "request.body.query = 'note(text: \"{args.text}\")'", REQUEST, SINGLE]),
            "note(text: \"{args.text}\")",
            "Send \"{args.text}\" alone",
            "{args.text}".to_owned(),
        ),
        (
            it(&[
                ACCOUNT,
                "input.text = { type = 'string', format = 'date', optional = true }",
                BY_CUSTOMER,
                filter,
                REQUEST,
                LIST,
            ]),
            "optional = true",
            "give `text` a `default`",
            "default = '2000-01-01'".to_owned(),
        ),
    ];
    for (tables, part, fix, edited) in cases {
        let (is_sound, said) = check(&tables);
        assert!(!is_sound && said.contains(fix), "{tables}\n{said}");
        let (is_sound, said) = check(&tables.replace(part, &edited));
        assert!(is_sound, "{tables}\n{said}");
    }

    for harmless in [
        it(&[ACCOUNT, BY_ACCOUNT, REQUEST, LIST]),
        it(&[BY_CUSTOMER, REQUEST, SINGLE]),
        it(&[OPTIONAL_ACCOUNT, BY_CUSTOMER, "request.query.a = '{args.account}'", by_account, LIST]),
        it(&[
            PAYEE,
            "request.route = 'GET /v1/payees/{args.payee}'",
            REQUEST,
            "response = ['addresses[].city']",
        ]),
        it(&[ACCOUNT, TEXT, BY_ACCOUNT, "request.query.q = '{args.text}*'", REQUEST, LIST]),
    ] {
        let (is_sound, said) = check(&harmless);
        assert!(is_sound, "{harmless}\n{said}");
    }
}

async fn a_field_that_turns_out_to_be_a_list_is_not_shown(store: Backend) {
    let whole = "response = ['rows']";
    let tables = [
        action("by_customer", &[BY_CUSTOMER, REQUEST, whole]),
        action("by_account", &[ACCOUNT, BY_ACCOUNT, REQUEST, whole]),
        action("write", &[WRITE, REQUEST, whole]),
    ];
    let (_world, relay, pair) = start(store, &tables.concat()).await;
    let list = json!([{ "name": "Savings", "balance": 1_000_000 }]);
    for rows in [list.clone(), json!({ "page": list })] {
        let reply = json!({ "id": "1", "rows": rows });
        answer(&relay, &[("GET /rows", reply.clone()), ("POST /rows", reply)]);
        assert_eq!(pair.call("by_customer", &json!({})).await.error(), "bank_unavailable");
        assert_eq!(pair.call("by_account", &json!({ "account": "chk-1001" })).await.body["rows"], rows);
        let written = pair.call("write", &json!({ "idempotency_key": rows.to_string() })).await;
        assert!(
            written.at("/status") == "performed" && !written.body.to_string().contains("Savings"),
            "{written:?}"
        );
    }

    answer(&relay, &[("GET /rows", json!({ "rows": { "chk-1001": 5, "sav-1001": 9 } }))]);
    assert_eq!(pair.call("by_customer", &json!({})).await.body, json!({ "rows": { "chk-1001": 5 } }));
}

async fn rows_of_an_unticked_account_are_dropped_at_any_depth(store: Backend) {
    let nested = "response = ['data[].note', 'data[].linked[].note']";
    let tables = [
        action("by_owner", &[BY_CUSTOMER, "ownership = { owner = 'data[].customer_id' }", LIST]),
        action("by_bank", &[BY_CUSTOMER, "ownership = 'bank'", LIST]),
        action("by_account", &[ACCOUNT, BY_ACCOUNT, REQUEST, nested]),
        action(
            "filtered",
            &["request.route = 'GET /rows'", "ownership = { account = 'data[].accounts' }", LIST],
        ),
        action("single", &[PAYEE, BY_PAYEE, REQUEST, SINGLE]),
    ];
    let (_world, relay, pair) = start(store, &tables.concat()).await;
    let row = |note: &str, name: &str, account: Value| {
        with(json!({ "note": note, "customer_id": "cust-1001" }), name, account)
    };
    let rows = [
        row("shared", "from", json!("chk-1001")),
        row("no account", "from", Value::Null),
        row("kept back", "from", json!("sav-1001")),
        row("kept back", "id", json!("sav-1001")),
        row("kept back", "source", json!({ "account": { "id": "sav-1001" } })),
        row("kept back", "legs", json!([{ "of": "sav-1001" }])),
    ];
    answer(&relay, &[("GET /rows", json!({ "data": rows }))]);
    for name in ["by_owner", "by_bank"] {
        let shown = json!({ "data": [{ "note": "shared" }, { "note": "no account" }] });
        assert_eq!(pair.call(name, &json!({})).await.body, shown, "{name}");
    }

    // A transfer from savings belongs on the statement of the account that it went to.
    let linked = json!([{ "id": "sav-1001", "note": "kept back" }, { "id": "card-1", "note": "card" }]);
    let transfer = json!({ "note": "transfer", "from": "sav-1001", "linked": linked });
    answer(
        &relay,
        &[("GET /rows", json!({ "data": [transfer, row("kept back", "account_id", json!("sav-1001"))] }))],
    );
    assert_eq!(
        pair.call("by_account", &json!({ "account": "chk-1001" })).await.body,
        json!({ "data": [{ "note": "transfer", "linked": [{ "note": "card" }] }] })
    );

    let statements = [
        row("one", "accounts", json!(["chk-1001"])),
        row("both", "accounts", json!(["chk-1001", "sav-1001"])),
    ];
    answer(&relay, &[("GET /rows", json!({ "data": statements }))]);
    assert_eq!(pair.call("filtered", &json!({})).await.body, json!({ "data": [{ "note": "one" }] }));

    answer(&relay, &[("GET /rows", row("last payment", "from", json!("sav-1001")))]);
    assert_eq!(pair.call("single", &json!({ "payee": "grocer-9" })).await.error(), "not_found");
}

async fn a_look_up_or_quote_does_not_reach_an_unticked_account(store: Backend) {
    let (_world, relay, pair) = start(store, "").await;
    let appointment = json!({ "id": "appt-1", "customer_id": "cust-1001", "about": "sav-1001" });
    answer(&relay, &[("GET /v1/appointments/", with(appointment, "starts_at", "2030-03-01T15:00:00Z"))]);
    assert_eq!(
        pair.call("cancel_appointment", &json!({ "appointment": "appt-1" })).await.error(),
        "not_found"
    );

    let quote = json!({ "payee_version": null, "payee_name": "Savings", "account_number": "1234", "fee": 0, "account_id": "sav-1001" });
    answer(&relay, &[("GET /v1/quotes", quote)]);
    assert_eq!(pair.call("pay_payee", &payment("1.00")).await.error(), "account_not_granted");
}

async fn an_id_that_the_bank_checks_is_no_way_into_an_unticked_account(store: Backend) {
    let argument = ACCOUNT.replace("'account'", "'bank'");
    let (_world, relay, pair) =
        start(store, &action("it", &[&argument, BY_ACCOUNT, "ownership = 'bank'", SINGLE])).await;
    answer(&relay, &[("GET /rows", json!({ "note": "balance" }))]);
    assert_eq!(pair.call("it", &json!({ "account": "chk-1001" })).await.status, 200);
    assert_eq!(pair.call("it", &json!({ "account": "sav-1001" })).await.error(), "account_not_granted");
}

async fn no_argument_is_a_way_into_an_unticked_account(store: Backend) {
    let in_path = "request.route = 'GET /rows/{args.account}/{args.text}'";
    let in_query = "request.query.also = '{args.text}'";
    let list = "input.text = { type = 'array', items = { type = 'string' }, ownership = 'none' }";
    let tables = [
        action("path", &[ACCOUNT, TEXT, in_path, REQUEST, SINGLE]),
        action("query", &[ACCOUNT, TEXT, BY_ACCOUNT, in_query, REQUEST, SINGLE]),
        action("list", &[ACCOUNT, list, BY_ACCOUNT, in_query, REQUEST, SINGLE]),
        action(
            "write",
            &[
                ACCOUNT,
                TEXT,
                WRITE,
                "request.body = { a = '{args.account}', b = '{args.text}' }",
                REQUEST,
                SINGLE,
            ],
        ),
    ];
    let (_world, relay, pair) = start(store, &tables.concat()).await;
    answer(&relay, &[("GET /rows", json!({ "note": "balance" }))]);
    for (name, text) in [
        ("path", json!("sav-1001")),
        ("path", json!("SAV-1001")),
        ("query", json!("/accounts/sav-1001")),
        ("query", json!("chk-1001, sav-1001")),
        ("list", json!(["chk-1001", "sav-1001"])),
        ("write", json!("sav-1001")),
    ] {
        let reply = pair.call(name, &json!({ "account": "chk-1001", "text": text })).await;
        assert_eq!(reply.error(), "account_not_granted", "{name} {text}");
    }
    assert!(relay.seen("GET /rows").is_empty() && relay.seen("POST /rows").is_empty());
    assert_eq!(pair.call("path", &json!({ "account": "chk-1001", "text": "march" })).await.status, 200);
}

async fn a_row_of_any_account_but_a_shared_one_is_dropped(store: Backend) {
    let table = action("it", &[PAYEE, BY_PAYEE, "ownership = { customer_id = 'data[].customer_id' }", LIST]);
    let (world, relay, mut pair) = start(store, &table).await;
    let row = |note: &str, name: &str, account: Value| {
        with(json!({ "note": note, "customer_id": "cust-1001" }), name, account)
    };
    let rows = [
        row("shared", "account_id", json!("chk-1001")),
        row("shared", "account", json!("/accounts/CHK-1001")),
        row("none", "account_id", Value::Null),
        row("closed", "account_id", json!("old-7")),
        row("closed", "account", json!({ "id": 7 })),
        row("savings", "account_id", json!("/accounts/sav-1001")),
        row("savings", "accountId", json!("SAV-1001")),
        row("savings", "from", json!("/accounts/SAV-1001")),
    ];
    answer(&relay, &[("GET /rows", json!({ "data": rows }))]);
    let notes = async |pair: &Pair| {
        let rows = pair.call("it", &json!({ "payee": "grocer-9" })).await.body["data"].clone();
        rows.as_array().unwrap().iter().map(|row| row["note"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(notes(&pair).await, "shared shared none");
    pair = world.connect("cust-1001").await;
    assert_eq!(notes(&pair).await, "shared shared none savings savings savings");
}

async fn a_payee_or_a_profile_may_mention_an_unticked_account(store: Backend) {
    let shown = "response = ['name', 'salary_to', 'latest.note', 'recent']";
    let profile = "request.route = 'GET /v1/customers/{customer.id}'";
    let tables = [
        action("profile", &[profile, REQUEST, "response = ['name']"]),
        action("more", &[profile, REQUEST, shown]),
        action("settings", &[BY_CUSTOMER, REQUEST, SINGLE]),
    ];
    let (world, relay, pair) = start(store, &tables.concat()).await;
    let payee = json!({
        "id": "grocer-9", "customer_id": "cust-1001", "name": "Grocer", "account": "DE89", "last_paid_from": "sav-1001",
    });
    let transfer = json!({ "from": "sav-1001", "note": "kept back" });
    let profile = json!({
        "name": "Ada", "status": "active", "owner_ids": ["cust-1001"],
        "salary_to": "sav-1001", "latest": transfer, "recent": [transfer],
    });
    let settings = json!({ "note": "settings", "default_account": "sav-1001" });
    answer(
        &relay,
        &[
            ("GET /v1/payees/", payee.clone()),
            ("GET /v1/payees?", json!({ "data": [payee] })),
            ("GET /v1/customers/", profile),
            ("GET /rows", settings),
        ],
    );
    pair.pay(&payment("1.00")).await;
    assert_eq!(world.paid(), ["1.00"]);
    assert_eq!(pair.call("list_payees", &json!({})).await.at("/data/0/name"), "Grocer");
    assert_eq!(pair.call("settings", &json!({})).await.body, json!({ "note": "settings" }));
    assert_eq!(pair.call("profile", &json!({})).await.body, json!({ "name": "Ada" }));
    assert_eq!(
        pair.call("more", &json!({})).await.body,
        json!({ "name": "Ada", "salary_to": null, "latest": null, "recent": [] })
    );

    answer(&relay, &[("GET /v1/payees/", with(payee, "account", "sav-1001"))]);
    assert_eq!(pair.call("pay_payee", &payment("2.00")).await.error(), "not_found");
}

async fn no_value_breaks_out_of_its_quotation_marks(store: Backend) {
    let lookup = "\n[lookups.it]\nid = 'id'\nownership = 'request'\n\
                  request = { route = 'GET /found', query.filter = 'of eq {customer.id} and id eq {id}' }\n";
    let quote = "quote = { request.route = 'GET /found', terms.name = 'name' }";
    let tables = [
        lookup.to_owned(),
        action(
            "read",
            &[
                &PAYEE.replace("'payee'", "'it'"),
                "request = { route = 'GET /rows', query.p = '{args.payee}' }",
                REQUEST,
                SINGLE,
            ],
        ),
        action("write", &[WRITE, quote, "request.body.run = \"greet('{quote.name}')\"", REQUEST, SINGLE]),
    ];
    let (_world, relay, pair) = start(store, &tables.concat()).await;
    answer(
        &relay,
        &[("GET /found", json!({ "id": "1", "name": "x'); drop('" })), ("GET /rows", json!({ "note": "" }))],
    );
    assert_eq!(pair.call("read", &json!({ "payee": "1 or true" })).await.error(), "not_found");
    assert!(relay.seen("GET /found").is_empty());
    assert_eq!(pair.call("read", &json!({ "payee": "1" })).await.status, 200);
    assert_eq!(pair.call("write", &json!({})).await.error(), "bank_unavailable");
    assert!(relay.seen("POST /rows").is_empty());
}

async fn a_note_may_have_a_prefix_and_a_name_is_made_fit(store: Backend) {
    let world = World::start_with(store, |world| {
        world.edit(
            "catalog.toml",
            "memo = \"{args.memo}\"",
            "memo = \"For {quote.payee_name as ascii8}: {args.memo}\"",
        );
    })
    .await;
    let renamed =
        procura_sandbox::bank::PayeeChange { name: Some("Café d'Émile".into()), account_number: None };
    world.bank.change_payee("grocer-9", renamed).unwrap();
    world.connect("cust-1001").await.pay(&with(payment("1.00"), "memo", "it's \"rent\"")).await;
    let sent =
        world.bank.requests().into_iter().find(|request| request.path_and_query == "/v1/payments").unwrap();
    assert_eq!(serde_json::from_str::<Value>(&sent.body).unwrap()["memo"], "For Cafe d'E: it's \"rent\"");
}
