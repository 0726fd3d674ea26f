//! What a released version stored, every later one opens. Each folder in `tests/formats` is such a version's work, and
//! is never changed. A new format gets its folder from `PROCURA_KEEP_FORMAT=DIR scripts/test rust stored_formats`.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use procura_evidence::Finding;
use procura_rules::record::Chain;
use procura_rules::{CustomerId, GrantId, OperationId};
use procura_sandbox::agent::SandboxAgent;
use procura_sandbox::bank::WriteFault;
use procura_service::keys::write_private;
use procura_service::packages::PackageScope;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::conversations::without_assistant;
use crate::evidence::{STAFF, as_a_stranger, id_of};
use crate::mandates::{keyed, limits};
use crate::personal_agent::{appointment, relay};
use crate::world::{ALL_SCOPES, Backend, Pair, World, eventually, payment, with};

on_both_stores!(the_backup_of_each_format_restores);

/// The hashes of the records whose bodies are erased.
async fn erased_hashes(world: &World) -> Vec<String> {
    let records = world.read().await.records_in_write_order(i64::MIN, u32::MAX).await.unwrap();
    records
        .iter()
        .filter(|placed| placed.record.body.is_none())
        .map(|placed| placed.record.hash.to_string())
        .collect()
}

/// What the store must still know. The token and the keys beside it were made for this test, and guard nothing.
#[derive(Serialize, Deserialize)]
struct Facts {
    made_at: Timestamp,
    records: i64,
    erased: Vec<String>,
    grant: GrantId,
    client_id: String,
    refresh_token: String,
    waiting: OperationId,
    findings: Vec<String>,
    /// Format 1 has none of this.
    since_format_2: Option<LaterFacts>,
}

#[derive(Serialize, Deserialize)]
struct LaterFacts {
    application: OperationId,
    /// An open conversation of the agent whose token this has.
    conversation: String,
    /// A change that waits for a second person.
    request: String,
}

fn formats() -> [PathBuf; 2] {
    ["1", "2"].map(|format| Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(format))
}

fn facts(folder: &Path) -> Facts {
    serde_json::from_slice(&fs::read(folder.join("facts.json")).unwrap()).unwrap()
}

fn first_payment() -> Value {
    with(payment("800.00"), "idempotency_key", "first")
}

fn copy_keys(from: &Path, to: &Path) {
    for key in fs::read_dir(from.join("keys")).unwrap().map(Result::unwrap) {
        write_private(&to.join("keys").join(key.file_name()), fs::read(key.path()).unwrap()).unwrap();
    }
}

async fn findings(world: &World, grant: &GrantId) -> Vec<String> {
    let verified = world.export(PackageScope::Grant(grant.clone())).await.verify().unwrap();
    verified.judgements.iter().map(|judgement| format!("{:?}", judgement.finding)).collect()
}

/// A grant of three years ago, whose reads have been erased.
async fn erased_grant(world: &World) -> GrantId {
    world.advance("-26300h");
    let pair = world.connect("cust-1003").await;
    pair.accounts().await;
    pair.press("Disconnect").await;
    world.advance("26300h");
    let customer = CustomerId::parse("cust-1003").unwrap();
    assert!(world.services().await.erasure.erase_customer(&STAFF, &customer).await.unwrap().erased > 0);
    grant_of(world, "cust-1003").await
}

/// A Personal Agent's grant, with a session, a relayed approval, a settled payment, and an end.
async fn personal_grant(world: &World, mut pair: Pair) -> GrantId {
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    let grant = grant_of(world, "cust-1001").await;
    assert_eq!(relay(&pair, &pair.call("cancel_appointment", &appointment()).await).await.status, 200);
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "5.00" }))).await).await;
    world.bank.queue_fault(WriteFault::FailBefore, 8).unwrap();
    let operation = id_of(&pair.call("pay_payee", &keyed("2.00")).await);
    let settlement =
        json!({ "operation": operation, "outcome": "performed", "reference": "pay-9", "reason": "Found" });
    let staff = world.api("administrator");
    eventually("it was settled", async || staff.post("settle", settlement.clone()).await.status == 200).await;
    let token = pair.agent.refresh_token.clone().unwrap();
    assert_eq!(pair.agent.oauth("/oauth/revoke", &[("token", &token)]).await.unwrap().status, 200);
    pair.press("Disconnect").await;
    grant
}

async fn grant_of(world: &World, customer: &str) -> GrantId {
    let Chain::Grant(grant) = world.chain(customer).await else { panic!() };
    grant
}

/// A signed application with its package, a conversation that a person has answered, and a request to release a hold.
async fn later_facts(world: &World, pair: &Pair, folder: &Path) -> LaterFacts {
    world.bank.clear_faults();
    let applicant = world.applicant().await;
    applicant.sign().await;
    let package = world
        .services()
        .await
        .packages
        .export(&STAFF, PackageScope::Operations([applicant.id()].into()))
        .await;
    fs::write(folder.join("application.zip"), package.unwrap().zip).unwrap();

    let asked =
        pair.call("message_bank", &json!({ "text": "Is the wire there yet?", "wait_seconds": 0 })).await;
    let conversation = asked.at("/conversation_id").to_owned();
    let staff = world.api("administrator");
    staff
        .act("answer", json!({ "conversation": conversation, "author": "human", "text": "It went today." }))
        .await;
    let waiting = staff.post("release", json!({ "customer": "cust-1002", "reason": "It is reviewed" })).await;
    LaterFacts { application: applicant.id(), conversation, request: waiting.at("/request").to_owned() }
}

async fn make(folder: &Path) {
    let configure = |world: &World| {
        without_assistant(world);
        world.edit("procura.toml", "[rates]", "[second_person]\nactions = ['release']\n[rates]");
    };
    let (world, personal) = crate::personal_agent::start(Backend::Sqlite, configure).await;
    let old = erased_grant(&world).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in(&format!("{ALL_SCOPES} accounts:write"), |_| {}).await;
    pair.approve(&pair.propose("open_account", &json!({ "product": "savings" })).await).await;
    pair.accounts().await;
    pair.pay(&first_payment()).await;
    pair.call("pay_payee", &payment("2000.01")).await;
    pair.approve(&pair.propose("send_wire", &payment("150.00")).await).await;
    let declined = pair.propose("pay_payee", &payment("3.00")).await;
    pair.customer.press(&pair.open(declined.at("/approval/url")).await, "Decline").await.unwrap();
    pair.approve(&pair.propose("propose_mandate", &limits(&json!({ "budget": "100.00" }))).await).await;
    world.bank.queue_fault(WriteFault::DropReply, 1).unwrap();
    let lost = pair.call("pay_payee", &keyed("60.00")).await;
    let settled = pair.call("get_operation", &json!({ "operation_id": id_of(&lost) })).await;
    assert_eq!(settled.at("/status"), "performed");
    let waiting = id_of(&pair.propose("pay_payee", &with(payment("7.00"), "payee", "landlord-4")).await);

    let other = world.connect("cust-1002").await;
    let bill = with(with(payment("20.00"), "from_account", "chk-1002"), "payee", "dentist-2");
    let disputed = id_of(&other.propose("pay_payee", &bill).await);
    let app = other.open(&format!("{}/app", world.sandbox.bank_url)).await;
    let mut form = app.form("Approve").unwrap();
    let revision = other.call("pay_payee", &bill).await;
    form.set("customer", "cust-1002").set("operation", disputed.as_str());
    other.customer.submit(form.set("revision", revision.at("/approval/revision"))).await.unwrap();
    assert_eq!(world.paid(), ["800.00", "150.00", "60.00", "20.00"]);
    let staff = world.api("administrator");
    staff.act("open_dispute", json!({ "operations": [disputed] })).await;
    staff.act("hold", json!({ "customer": "cust-1002", "reason": "Under review" })).await;
    staff.act("block", json!({ "agent": "blocked.example", "reason": "Abuse" })).await;
    staff.act("reset_keys", json!({ "customer": "cust-1002", "reason": "A stolen phone" })).await;

    let grant = grant_of(&world, "cust-1001").await;
    let personal = personal_grant(&world, Pair { customer: pair.customer.clone(), ..personal }).await;
    let findings = findings(&world, &grant).await;
    let services = world.services().await;
    copy_keys(world.dir.path(), folder);
    let since_format_2 = Some(Box::pin(later_facts(&world, &pair, folder)).await);
    for (name, wanted) in [
        ("erased.zip", PackageScope::Grant(old)),
        ("personal.zip", PackageScope::Grant(personal)),
        ("grant.zip", PackageScope::Grant(grant.clone())),
        ("dispute.zip", PackageScope::Operations([disputed].into())),
    ] {
        fs::write(folder.join(name), services.packages.export(&STAFF, wanted).await.unwrap().zip).unwrap();
    }
    fs::write(folder.join("keys.json"), world.command("keys export")).unwrap();
    world.command("backup store.backup");
    fs::copy(world.dir.path().join("store.backup"), folder.join("store.backup")).unwrap();
    world.sql(&format!("VACUUM INTO '{}'", folder.join("procura.db").display())).await;
    let SandboxAgent { client_id, refresh_token, .. } = pair.agent;
    let made_at = world.now();
    let records = world.count("records").await;
    let refresh_token = refresh_token.unwrap();
    let erased = erased_hashes(&world).await;
    let facts = Facts {
        made_at,
        records,
        erased,
        grant,
        client_id,
        refresh_token,
        waiting,
        findings,
        since_format_2,
    };
    fs::write(folder.join("facts.json"), format!("{:#}\n", json!(facts))).unwrap();
}

fn packages_verify(folder: &Path) {
    let keys = fs::read_to_string(folder.join("keys.json")).unwrap();
    for (name, findings) in [
        ("dispute.zip", &[Finding::Signed][..]),
        ("erased.zip", &[]),
        ("personal.zip", &[Finding::AgentsWord, Finding::InsideMandate]),
        ("grant.zip", &[Finding::Signed, Finding::InsideMandate, Finding::NeverPerformed]),
    ] {
        let (status, said) = as_a_stranger(&fs::read(folder.join(name)).unwrap(), &keys);
        assert_eq!(status, Some(0), "{name}: {said}");
        assert!(findings.iter().all(|finding| said.contains(finding.title())), "{name}: {said}");
    }
    if facts(folder).since_format_2.is_some() {
        let (status, said) = as_a_stranger(&fs::read(folder.join("application.zip")).unwrap(), &keys);
        assert!(status == Some(0) && said.contains("Signed by the applicant"), "{said}");
    }
}

/// Every record is there and reads, and new packages come to the old findings.
async fn records_are_whole(world: &World, facts: &Facts) {
    assert!(world.count("records").await >= facts.records);
    assert_eq!(erased_hashes(world).await, facts.erased);
    world.command("log verify");
    assert!(world.command("log show cust-1001").contains("800.00"));
    assert!(world.command("log identification cust-1001").contains("1990-01-01"));
    assert!(world.command("agents list").contains("blocked.example"));
    assert_eq!(findings(world, &facts.grant).await, facts.findings);
    assert_eq!(world.count("families WHERE allowance IS NULL").await, 0);
    assert_eq!(world.count("operations WHERE body LIKE '%\"settled_by_staff\":true%'").await, 1);
    if let Some(later) = &facts.since_format_2 {
        assert!(world.command("log identification cust-new-1").contains("1990-04-04"));
        let evidence = world.export(PackageScope::Operations([later.application.clone()].into())).await;
        evidence.verify().unwrap();
        assert!(evidence.text("report.html").contains("4 Quince Street"));
        assert!(world.command("log show cust-1001").contains("It went today."));
    }
}

async fn store_opens_and_goes_on(folder: &Path) {
    let facts = facts(folder);
    let mut world = World::from_files(Backend::Sqlite, |dir| {
        copy_keys(folder, dir);
        fs::copy(folder.join("procura.db"), dir.join("procura.db")).unwrap();
    })
    .await;
    world.advance(&facts.made_at.duration_since(world.now()).to_string());
    world.start_node().await;
    records_are_whole(&world, &facts).await;

    let mut agent = SandboxAgent::public(&world.sandbox, &facts.client_id).unwrap();
    agent.refresh_token = Some(facts.refresh_token);
    assert_eq!(agent.refresh().await.unwrap().status, 200);
    let pair = Pair { agent, customer: world.browser("cust-1001") };
    assert_eq!(pair.call("pay_payee", &first_payment()).await.body["replayed"], true);
    let waiting = pair.call("get_operation", &json!({ "operation_id": facts.waiting })).await;
    assert_eq!(waiting.at("/status"), "proposed");
    let again = pair.call("pay_payee", &keyed("800.00")).await;
    assert!(again.at("/approval/warning").contains("was performed in the last 24 hours"), "{again:?}");
    assert!(pair.agent_page("").await.text().contains("Sign-in 1, of"));
    assert_eq!(pair.call("pay_payee", &keyed("40.01")).await.status, 403);
    assert_eq!(pair.call("pay_payee", &keyed("40.00")).await.at("/status"), "performed");
    assert_eq!(world.paid(), ["40.00"]);
    assert!(pair.account().await.text().contains("Passkey added on"));
    if let Some(LaterFacts { conversation, request, .. }) = &facts.since_format_2 {
        let read = pair
            .call(
                "message_bank",
                &json!({ "conversation_id": conversation, "text": "Thank you", "wait_seconds": 0 }),
            )
            .await;
        assert!(read.body.to_string().contains("It went today."), "{read:?}");
        assert_eq!(world.api("viewer").get("requests").await.at("/requests/0/id"), request);
    }
    world.command("log verify");
}

#[test]
fn the_packages_of_each_format_verify() {
    formats().iter().for_each(|folder| packages_verify(folder));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_store_of_each_format_opens_and_goes_on() {
    for folder in formats() {
        store_opens_and_goes_on(&folder).await;
    }
}

async fn the_backup_of_each_format_restores(store: Backend) {
    for folder in formats() {
        let world = World::from_files(store, |dir| copy_keys(&folder, dir)).await;
        fs::copy(folder.join("store.backup"), world.dir.path().join("store.backup")).unwrap();
        world.command("restore store.backup");
        records_are_whole(&world, &facts(&folder)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_this_version_stores_passes_the_same_checks() {
    let scratch = TempDir::new().unwrap();
    let folder = std::env::var_os("PROCURA_KEEP_FORMAT").map_or(scratch.path().to_owned(), PathBuf::from);
    assert!(!folder.join("facts.json").exists(), "a released format is never made again");
    make(&folder).await;
    packages_verify(&folder);
    store_opens_and_goes_on(&folder).await;
}
