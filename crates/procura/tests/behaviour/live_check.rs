//! `procura check --live`, against the sandbox's bank and servers of the test's own.

use crate::bank_api::Relay;
use crate::host::Host;
use crate::process::{procura, run};
use crate::world::{Backend, World};

fn check(world: &World) -> (bool, String) {
    tokio::task::block_in_place(|| run(procura(world.dir.path(), &["check", "--live"])))
}

#[track_caller]
fn assert_line(output: &str, start: &str, words: &str) {
    assert!(
        output.lines().any(|line| line.starts_with(start) && line.contains(words)),
        "{start} {words}\n{output}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_part_has_its_line_and_a_failure_says_what_to_fix() {
    let world = World::without_gateway(Backend::Sqlite, None).await;
    let relay = Relay::start(&world, "token = { file = \"secret\" }\n#probe = \"/ping\"").await;
    let (passed, output) = check(&world);
    assert!(passed, "{output}");
    for part in
        ["login:", "login keys:", "login client: its id and secret", "services.bank:", "store:", "keys:"]
    {
        assert_line(&output, "ok ", part);
    }
    assert_line(&output, "ok ", "add `probe");
    let seen: Vec<_> =
        relay.seen("").iter().map(|seen| format!("{}{}", seen.line, seen.header("authorization"))).collect();
    assert_eq!(seen, ["HEAD /"]);

    let host = Host::start().await;
    host.put("/ping", "{}");
    let service = |name: &str, url: &str, more: &str| format!("[services.{name}]\nurl = '{url}'\n{more}\n");
    let services = [
        service(
            "private",
            &host.origin,
            &format!("probe = '/ping'\nca = '{}'", host.certificate().display()),
        ),
        service("untrusted", &host.origin, ""),
        service("unset", &relay.url, "token = { env = 'UNSET' }"),
        service(
            "tokens",
            &relay.url,
            &format!(
                "oauth = {{ token_url = '{}/token', client_id = 'a', client_secret = {{ file = 'secret' }} }}",
                relay.url
            ),
        ),
    ];
    world.edit("procura.toml", "[limits]", &(services.concat() + "[limits]"));
    world.edit("procura.toml", "#probe", "probe");
    world.edit("procura.toml", "secrets/client-secret", "secret");
    world.edit("procura.toml", "sqlite = \"", "sqlite = \"missing/");
    std::fs::remove_file(world.dir.path().join("keys/revision.pem")).unwrap();
    relay.answer("", 401, &[], r#"{ "error": "invalid_client", "error_description": "s3cret is wrong" }"#);
    let (passed, output) = check(&world);
    assert!(!passed && !output.contains("s3cret"), "{output}");
    assert_line(&output, "ok ", "services.private");
    for (part, fix) in [
        ("login client", "`client_secret` in [login]"),
        ("services.bank", "did not take the gateway's credentials"),
        ("services.untrusted", "name its root as `ca`"),
        ("services.unset", "UNSET is not set"),
        ("services.tokens", "401 with invalid_client"),
        ("store", "its directory must exist"),
        ("keys", "procura keys create"),
    ] {
        assert_line(&output, &format!("FAILED {part}:"), fix);
    }
    assert_eq!(
        relay.seen("").iter().map(|seen| &seen.line).collect::<Vec<_>>(),
        ["GET /ping", "POST /token"]
    );

    let issuer = format!("issuer = \"{}", world.sandbox.bank_url);
    world.edit("procura.toml", &issuer, &format!("{issuer}/"));
    assert_line(&check(&world).1, "FAILED login:", "letter for letter");
}

#[test]
fn credentials_that_cannot_work_are_found_without_the_network() {
    let dir = tempfile::TempDir::new().unwrap();
    assert!(run(procura(dir.path(), &["init", "."])).0);
    let path = dir.path().join("procura.toml");
    let token = "token = { env = \"PROCURA_BANK_TOKEN\" }";
    let config = std::fs::read_to_string(&path).unwrap();
    for (settings, words) in [
        ("token = { env = 'A' }\nbasic = { username = 'a', password = { env = 'B' } }", "more than one way"),
        ("token_header = 'X-Key'", "Add `token`"),
        ("token = { env = 'A' }\ntoken_header = 'X Key'", "not a header's name"),
        ("basic = { username = 'a', password = 'hunter2' }", "a secret cannot be written"),
        ("oauth = { token_url = 'https://a.example/t', client_id = 'a' }", "Add `client_secret`"),
        (
            "oauth = { token_url = 'http://a.example/t', client_id = 'a', client_secret = { env = 'A' } }",
            "in the clear",
        ),
        ("probe = '.evil.example/'", "not a path"),
    ] {
        std::fs::write(&path, config.replace(token, settings)).unwrap();
        let (passed, output) = run(procura(dir.path(), &["check"]));
        assert!(!passed && output.contains(words) && !output.contains("hunter2"), "{settings}\n{output}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_back_office_that_would_not_start_fails_it() {
    let world = World::without_gateway(Backend::Sqlite, None).await;
    std::fs::write(world.dir.path().join("secrets/viewer-token"), "short").unwrap();
    let (succeeded, said) = tokio::task::block_in_place(|| world.cli(&["check", "--live"]));
    assert!(!succeeded && said.contains("FAILED back_office: back_office.api.viewer.token"), "{said}");
}

#[test]
fn a_passkey_domain_needs_a_listing_unless_the_gateway_is_under_it() {
    let dir = tempfile::TempDir::new().unwrap();
    assert!(run(procura(dir.path(), &["init", "."])).0);
    let path = dir.path().join("procura.toml");
    let mut config: toml::Table = std::fs::read_to_string(&path).unwrap().parse().unwrap();
    config["public_url"] = "https://agents.mybank.example".into();
    let mut check = |domain: &str| {
        config["login"].as_table_mut().unwrap().insert("passkey_domain".to_owned(), domain.into());
        std::fs::write(&path, config.to_string()).unwrap();
        run(procura(dir.path(), &["check"]))
    };
    for domain in ["mybank.example", "agents.mybank.example"] {
        let (passed, output) = check(domain);
        assert!(passed && !output.contains("webauthn"), "{output}");
    }
    let (passed, output) = check("bank.example");
    assert!(passed, "{output}");
    assert_line(&output, "Passkeys", "https://bank.example/.well-known/webauthn");
    assert_line(&output, "Passkeys", r#"{"origins": ["https://agents.mybank.example"]}"#);
    for wrong in [
        "https://bank.example",
        "bank.example:443",
        "127.0.0.1",
        "example",
        "*.bank.example",
        "bank.example.",
    ] {
        let (passed, output) = check(wrong);
        assert!(!passed && output.contains("not a domain name"), "{wrong}\n{output}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn customers_whom_a_node_would_disconnect_are_counted_first() {
    let world = World::start(Backend::Sqlite).await;
    world.connect("cust-1001").await;
    assert_line(&check(&world).1, "ok ", "customer ids:");

    world.sql("UPDATE grants SET customer = 'one@bank.example'").await;
    let (passed, output) = check(&world);
    assert!(!passed && !output.contains("one@bank.example"), "{output}");
    assert_line(&output, "FAILED customer ids: 1 ", "customer_ids_never_reused");
    world.edit("procura.toml", "[login]\n", "[login]\ncustomer_ids_never_reused = true\n");
    assert!(check(&world).0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_migration_disconnects_nobody_so_their_ids_can_be_checked_after_it() {
    let world = crate::migration::world_of_format_1(Backend::Sqlite).await;
    world.sql("UPDATE grants SET customer = customer || '@bank.example'").await;
    assert_line(&check(&world).1, "ok ", "customer ids: not read yet");
    assert_eq!(world.database().format().await.unwrap(), 1);
    world.command("migrate");
    assert_line(&check(&world).1, "FAILED customer ids", "customer_ids_never_reused");
}
