//! Requests that an agent's operator signs. The formats crate tests the signatures themselves.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use procura_formats::http_signature::SignatureKeyDirectory;
use procura_formats::jose::{KeySet, SigningKey};
use procura_formats::{Digest, random};
use procura_rules::Code;
use procura_sandbox::agent::GatewayReply;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::banking_preset::{file, pdf};
use crate::host::Host;
use crate::world::{Backend, Pair, World};

const LIST: &str = "/api/list_accounts";

on_both_stores!(a_signature_is_recorded_and_its_nonce_works_once_on_any_node);

#[derive(Clone, Copy)]
struct Signer<'a> {
    world: &'a World,
    key: &'a SigningKey,
    agent: &'a str,
}

impl Signer<'_> {
    /// For a POST to the gateway's public URL, with a new nonce.
    fn sign(&self, path: &str, body: &Value) -> HeaderMap {
        let digest = format!("sha-256=:{}:", BASE64_STANDARD.encode(Digest::of(body.to_string()).as_bytes()));
        let url = self.world.url(path);
        let agent = self.agent;
        let now = self.world.now().as_second();
        let input = format!(
            r#"("@target-uri" "signature-agent";key="s" "content-digest");created={now};expires={};keyid="{}";nonce="{}";tag="web-bot-auth""#,
            now + 300,
            self.key.kid(),
            random::text::<16>(),
        );
        let base = format!(
            "\"@target-uri\": {url}\n\"signature-agent\";key=\"s\": \"{agent}\"\n\"content-digest\": {digest}\n\"@signature-params\": {input}"
        );
        let signature = BASE64_STANDARD.encode(self.key.sign_bytes(base.as_bytes()).unwrap());
        let headers = [
            ("signature", format!("s=:{signature}:")),
            ("signature-input", format!("s={input}")),
            ("signature-agent", format!("s=\"{agent}\"")),
            ("content-digest", digest),
        ];
        headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    async fn list(&self, pair: &Pair) -> GatewayReply {
        send(pair, LIST, &self.sign(LIST, &json!({})), &json!({})).await
    }
}

async fn send(pair: &Pair, path: &str, headers: &HeaderMap, body: &Value) -> GatewayReply {
    GatewayReply::of(pair.agent.post(path).headers(headers.clone()).json(body)).await.unwrap()
}

#[track_caller]
fn assert_invalid(reply: &GatewayReply, why: &str) {
    assert_eq!((reply.status, reply.error()), (403, "invalid_signature"), "{reply:?}");
    assert!(reply.at("/error_description").contains(why), "{reply:?}");
}

async fn a_signature_is_recorded_and_its_nonce_works_once_on_any_node(store: Backend) {
    let host = Host::start().await;
    host.put(SignatureKeyDirectory::PATH, json!(KeySet::of(&[&host.key])));
    let require =
        |world: &World| world.edit("procura.toml", "[agents]\n", "[agents]\nrequire_signatures = true\n");
    let mut world = host.world(store, require).await;
    let pair = world.connect("cust-1001").await;
    let other_node = pair.via(&world.start_node().await);
    let signer = Signer { world: &world, key: &host.key, agent: &host.origin };
    let empty = json!({});

    assert_invalid(&pair.accounts().await, "requires a Web Bot Auth signature");
    let signed = signer.sign(LIST, &empty);
    assert_invalid(&send(&pair, "/api/list_payees", &signed, &empty).await, "does not match the request");
    assert_invalid(&send(&pair, LIST, &signed, &json!({ "limit": 1 })).await, "does not match the body");
    // That node has another port, as one behind a proxy has. Neither forgery has used the nonce up.
    assert_eq!(send(&other_node, LIST, &signed, &empty).await.status, 200);
    assert_invalid(&send(&pair, LIST, &signed, &empty).await, "used before");
    let late = signer.sign(LIST, &empty);
    assert_eq!(host.hits(SignatureKeyDirectory::PATH), 2);
    world.advance("301s");
    assert_invalid(&send(&pair, LIST, &late, &empty).await, "expired");

    let calls = world.calls(&world.chain("cust-1001").await).await;
    let mut seen: Vec<_> =
        calls.iter().map(|(_, call)| (call.signed_by.as_deref(), json!(call.refused).to_string())).collect();
    // A read that looks the customer up has two records.
    seen.dedup_by(|one, other| one.0.is_some() && one == other);
    let seen: Vec<_> =
        seen.iter().map(|(by, refused)| (*by, refused.contains(Code::InvalidSignature.as_str()))).collect();
    let refused = (None, true);
    assert_eq!(seen, [refused, refused, refused, (Some("localhost"), false), refused, refused]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn keys_count_only_while_their_own_site_publishes_them() {
    let host = Host::start().await;
    let added = SigningKey::generate_ed25519().unwrap();
    let limit = |world: &World| world.edit("procura.toml", "signed_out_calls = 0", "signed_out_calls = 1");
    let mut world = host.world(Backend::Sqlite, limit).await;
    let pair = world.connect("cust-1001").await;
    let stranger = world.pair("cust-1002").await;
    world.edit("procura.toml", "fetch_from_loopback = true", "fetch_from_loopback = false");
    let strict = pair.via(&world.start_node().await);
    let old = Signer { world: &world, key: &host.key, agent: &host.origin };
    let new = Signer { key: &added, ..old };

    assert_invalid(&old.list(&strict).await, "private address");
    assert_eq!(host.hits(SignatureKeyDirectory::PATH), 0);
    assert_invalid(&old.list(&stranger).await, "answered 404");
    assert_eq!((old.list(&stranger).await.status, host.hits(SignatureKeyDirectory::PATH)), (429, 1));

    host.put(SignatureKeyDirectory::PATH, json!(KeySet::of(&[&host.key])));
    assert_eq!(old.list(&pair).await.status, 200);
    host.put(SignatureKeyDirectory::PATH, json!(KeySet::of(&[&added])));
    assert_invalid(&new.list(&pair).await, "keyid");
    assert_eq!(host.hits(SignatureKeyDirectory::PATH), 2);
    world.advance("31s");
    assert_eq!(new.list(&pair).await.status, 200);
    assert_invalid(&old.list(&pair).await, "keyid");

    host.put(SignatureKeyDirectory::PATH, "down for maintenance");
    world.advance("31s");
    assert_eq!([old.list(&pair).await.status, new.list(&pair).await.status], [403, 200]);

    let with_path = format!("{}/keys", host.origin);
    assert_eq!(Signer { agent: &with_path, ..new }.list(&pair).await.status, 200);
    let calls = world.calls(&world.chain("cust-1001").await).await;
    assert_eq!(calls.last().unwrap().1.signed_by, None);

    // The sandbox's bank speaks no TLS, so no connection comes about.
    let silent = world.sandbox.bank_url.replace("http:", "https:");
    let reply = Signer { agent: &silent, ..new }.list(&pair).await;
    assert_eq!((reply.status, reply.error()), (503, "unavailable"));
    assert_eq!(pair.accounts().await.status, 200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_upload_must_match_its_signed_digest() {
    const UPLOAD: &str = "/api/upload_loan_document";
    let host = Host::start().await;
    host.put(SignatureKeyDirectory::PATH, json!(KeySet::of(&[&host.key])));
    let mortgage = |world: &World| {
        std::fs::write(world.dir.path().join("catalog.toml"), procura_sandbox::presets::MORTGAGE).unwrap();
        world.edit("catalog.toml", "\ntypes = [", "\nissuers = [\"sandbox\"]\ntypes = [");
    };
    let world = host.world(Backend::Sqlite, mortgage).await;
    let mut pair = world.pair("cust-1001").await;
    pair.sign_in("loans:read documents:write", |_| {}).await;
    let signer = Signer { world: &world, key: &host.key, agent: &host.origin };
    let upload = |size| json!({ "condition": "cond-1001-2", "file": file("application/pdf", &pdf(size)) });
    let meant = upload(100_000);
    let other = upload(100_001);

    assert_invalid(
        &send(&pair, UPLOAD, &signer.sign(UPLOAD, &meant), &other).await,
        "does not match the body",
    );
    assert_eq!(world.asked_bank("POST"), 0);
    assert_eq!(send(&pair, UPLOAD, &signer.sign(UPLOAD, &meant), &meant).await.at("/status"), "performed");
}
