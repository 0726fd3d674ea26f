//! What a dispute package holds, and what it does not.

use procura_evidence::{Finding, KeyPurpose, PackageFiles};
use procura_rules::record::Chain;
use procura_sandbox::agent::GatewayReply;
use procura_sandbox::personal::AgentSession;
use procura_service::keys::Keys;
use procura_service::packages::PackageScope;
use serde_json::json;

use crate::evidence::{as_a_stranger, id_of};
use crate::personal_agent::{self, in_session};
use crate::world::{ALL_SCOPES, Backend, World, payment, with};

on_both_stores!(
    a_stranger_verifies_a_proven_wire_and_learns_nothing_else,
    reads_show_only_in_the_sessions_that_were_asked_for,
    old_packages_verify_after_keys_rotate_and_certificates_expire,
    a_customer_downloads_only_their_own,
);

async fn a_stranger_verifies_a_proven_wire_and_learns_nothing_else(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let other = world.connect("cust-1002").await;
    other.accounts().await;
    assert_eq!(pair.call("list_transactions", &json!({ "account": "sav-1001" })).await.status, 200);
    let memo = "<script>alert(1)</script>";
    let wire = pair.propose("send_wire", &with(payment("1500.00"), "memo", memo)).await;
    pair.approve(&wire).await;
    pair.press("Disconnect").await;

    let id = id_of(&wire).to_string();
    let (exported, said) = world.cli(&["dispute", "export", &id, "--out", "dispute.zip"]);
    assert!(exported, "{said}");
    let zip = std::fs::read(world.dir.path().join("dispute.zip")).unwrap();
    let keys = world.cli(&["keys", "export"]).1;
    let (code, said) = as_a_stranger(&zip, &format!("\u{FEFF}{}", keys.replace('\n', "\r\n")));
    assert_eq!(code, Some(0), "{said}");
    for expected in [
        "Signed with the customer's key",
        "level “mfa”",
        "Proven",
        "signed by the issuer “sandbox”",
        "On the bank's word",
        "Missing",
    ] {
        assert!(said.contains(expected), "{expected}: {said}");
    }

    let members = PackageFiles::unzip(&zip).unwrap();
    let all: String =
        members.0.iter().map(|(name, bytes)| format!("{name}\n{}", str::from_utf8(bytes).unwrap())).collect();
    assert!(
        !all.contains("1002\\\"")
            && !all.contains("cust-1002")
            && !all.contains("list_transactions")
            && !all.contains("procura_secret_")
    );
    let report = str::from_utf8(&members.0["report.html"]).unwrap();
    let order = [
        "Signed with the customer&#39;s key",
        "What happened",
        "turned off by the customer",
        "Authorized",
        "alert(1)",
        "Sandbox One",
    ];
    assert!(
        order.map(|text| report.find(text).unwrap_or_else(|| panic!("{text}"))).is_sorted()
            && !report.contains("<script")
    );

    // The credential is in the package, and only under seal in the store.
    let (_, identity) = members.0.iter().find(|(name, _)| name.starts_with("identity/")).unwrap();
    let identity: serde_json::Value = serde_json::from_slice(identity).unwrap();
    let presentation = identity["presentation"].as_str().unwrap();
    let stored = world.everything_stored().await;
    assert!(
        presentation.split(['.', '~']).filter(|part| part.len() > 60).all(|part| !stored.contains(part))
            && !stored.contains("1990-01-01")
    );

    let unrooted = keys.replace("\"purpose\": \"issuer\"", "\"purpose\": \"other\"");
    let (code, said) = as_a_stranger(&zip, &unrooted);
    assert!(
        code == Some(0)
            && said.contains("lacks the root of the issuer")
            && !said.contains("signed by the issuer"),
        "{said}"
    );

    let theirs = other
        .propose("pay_payee", &with(with(payment("1.00"), "from_account", "chk-1002"), "payee", "dentist-2"))
        .await;
    let (exported, said) =
        world.cli(&["dispute", "export", &id, id_of(&theirs).as_str(), "--out", "both.zip"]);
    assert!(!exported && said.contains("more than one customer"), "{said}");
}

async fn reads_show_only_in_the_sessions_that_were_asked_for(store: Backend) {
    let (world, mut pair) = personal_agent::start(store, |_| {}).await;
    pair.sign_in(ALL_SCOPES, |_| {}).await;
    let [first, second] = ["first", "second"].map(|sid| {
        let mut session = AgentSession::new("user-1").unwrap();
        session.sid = sid.to_owned();
        in_session(&pair, Some(session))
    });
    assert_eq!(first.accounts().await.status, 200);
    let paid = first.pay(&payment("10.00")).await;
    assert_eq!(second.call("list_transactions", &json!({ "account": "sav-1001" })).await.status, 200);
    second.pay(&payment("20.00")).await;

    let Chain::Grant(grant) = world.chain("cust-1001").await else { panic!() };
    for (wanted, reads, amounts) in [
        (PackageScope::Operations([id_of(&paid)].into()), [true, false], vec!["10.00"]),
        (PackageScope::Session("second".to_owned(), None), [false, true], vec!["20.00"]),
        (PackageScope::Grant(grant), [true, true], vec!["10.00", "20.00"]),
    ] {
        let evidence = world.export(wanted).await;
        let records = evidence.text(&evidence.name("records/grant"));
        assert_eq!(["list_accounts", "list_transactions"].map(|action| records.contains(action)), reads);
        let judgements = evidence.verify().unwrap().judgements;
        assert!(
            judgements.len() == amounts.len()
                && judgements.iter().zip(amounts).all(|(judged, amount)| judged.summary.contains(amount))
        );
    }
    assert!(world.cli(&["dispute", "export", "--session", "first", "--out", "session.zip"]).0);
    assert!(
        world
            .cli(&["dispute", "export", "--session", "third", "--out", "none.zip"])
            .1
            .contains("no such grant or session")
    );
}

async fn old_packages_verify_after_keys_rotate_and_certificates_expire(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let wire = pair.propose("send_wire", &payment("1500.00")).await;
    pair.approve(&wire).await;
    let old = world.evidence(&wire).await;
    let directory = world.dir.path().join("keys");

    // The sandbox's issuer is certified for less than this.
    for _ in 0..2 {
        world.advance("100000h");
        Keys::rotate(&directory, &KeyPurpose::ALL, world.now(), world.now()).unwrap();
    }
    assert!(
        !directory.join("revision.pem").exists()
            && old.package_key.kid() != world.key(KeyPurpose::Package).kid()
    );
    let new = world.evidence(&wire).await;
    for members in [&old.members, &new.members] {
        let verified = procura_evidence::verify(members, &new.keys).unwrap();
        assert_eq!(verified.judgements[0].finding, Finding::Signed);
        assert!(verified.summary.proven.iter().any(|line| line.contains("was valid then")));
    }
    assert_eq!(procura_evidence::verify(&new.members, &old.keys).unwrap_err().part, "manifest.jws");
    world.services().await.auditor.audit(|_, _| {}).await.unwrap();
}

async fn a_customer_downloads_only_their_own(store: Backend) {
    let world = World::start(store).await;
    let pair = world.connect("cust-1001").await;
    let other = world.connect("cust-1002").await;
    let paid = pair.pay(&payment("10.00")).await;
    world.evidence(&paid).await;
    let mut form = pair.open(paid.at("/approval/url")).await.form("Download the report").unwrap();
    let report = pair.customer.submit(&form).await.unwrap();
    assert!(
        report.status == 200
            && report.text().contains("Signed with the customer's key")
            && report.text().contains("made for the customer")
    );

    let later = world.evidence(&paid).await;
    assert_eq!(later.text("records/customer.jsonl").matches("command_line").count(), 1);

    let own_token = other
        .account()
        .await
        .form("Disconnect")
        .unwrap()
        .fields
        .into_iter()
        .find(|(name, _)| name == "form_token")
        .unwrap()
        .1;
    assert_eq!(other.customer.submit(form.clone().set("form_token", &own_token)).await.unwrap().status, 404);
    assert_eq!(GatewayReply::of(pair.agent.post(form.action.path())).await.unwrap().body, json!(null));

    form.set("part", "report");
    let mut statuses = Vec::new();
    while statuses.len() < 40 && statuses.last() != Some(&429) {
        statuses.push(pair.customer.submit(&form).await.unwrap().status);
    }
    assert_eq!(statuses.last(), Some(&429));
}
