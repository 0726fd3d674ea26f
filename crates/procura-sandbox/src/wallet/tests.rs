use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use procura_formats::base64url;
use procura_formats::credential::{Binding, Credential, CredentialError, Format, Presentation};
use procura_formats::jose::DecryptionKey;
use procura_formats::x509::Roots;
use tempfile::TempDir;

use super::*;
use crate::test_server::serve;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const CLIENT_ID: &str = "x509_san_dns:bank.example";

fn open(dir: &TempDir) -> Wallet {
    Wallet::open(dir.path(), "https://localhost:1", Clock::new(|| NOW)).unwrap()
}

fn roots(dir: &TempDir) -> Roots {
    Roots::from_pem(&std::fs::read_to_string(dir.path().join("issuer/root.pem")).unwrap()).unwrap()
}

fn one() -> CredentialHolder {
    CredentialHolder::of("cust-1001").unwrap()
}

/// A request whose first query and first claim set the wallet cannot meet. `signer` is not its certificate's.
fn requirements(changes: Value, signer: Option<SigningKey>) -> Value {
    let claims = ["given_name", "birthdate", "birth_date"].map(|name| json!({ "id": name, "path": [name] }));
    let sets = json!([["given_name", "birthdate"], ["given_name", "birth_date"], ["given_name"]]);
    let mut request = json!({
        "client_id": CLIENT_ID, "nonce": "n-1", "response_mode": "dc_api", "exp": NOW.as_second() + 1,
        "dcql_query": { "credentials": [
            { "id": "other", "format": "dc+sd-jwt", "meta": { "vct_values": ["urn:example:other"] } },
            { "id": "pid", "format": "dc+sd-jwt", "meta": { "vct_values": [issuer::VCT] }, "claims": claims, "claim_sets": sets },
        ] },
    });
    request.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let own = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&own).unwrap();
    let key = signer.unwrap_or_else(|| SigningKey::from_pem(&own.serialize_pem()).unwrap());
    let signed = key.sign_with([("x5c", json!([STANDARD.encode(certificate.der())]))], &request).unwrap();
    json!({ "digital": { "requests": [{ "protocol": PROTOCOL, "data": { "request": signed } }] } })
}

fn verified(dir: &TempDir, data: &Value) -> Credential {
    let binding = Binding {
        client_id: CLIENT_ID,
        origin: "https://bank.example",
        nonce: "n-1",
        encryption_key: None,
        encryption_info: None,
    };
    let presentation = Presentation::parse(Format::SdJwt, data["vp_token"]["pid"][0].as_str().unwrap());
    presentation.unwrap().verify(&roots(dir), &binding, NOW).unwrap()
}

#[test]
fn it_discloses_the_first_claim_set_that_it_can_under_a_root_that_lasts() {
    let dir = TempDir::new().unwrap();
    for wallet in [open(&dir), open(&dir)] {
        let result = wallet.present(&requirements(json!({}), None), &one()).unwrap();
        let claims = verified(&dir, &result["data"]).claims;
        let disclosed = issuer::CLAIMS.map(|(name, _)| claims[name].clone());
        assert_eq!(json!(disclosed), json!(["Sandbox", null, "1990-01-01", null, null]));
    }
}

#[test]
fn it_encrypts_when_asked() {
    let dir = TempDir::new().unwrap();
    let key = DecryptionKey::generate().unwrap();
    let mut jwk = json!(key.public());
    jwk["kid"] = json!("k");
    let changes = json!({ "response_mode": "dc_api.jwt", "client_metadata": { "jwks": { "keys": [jwk] } } });
    let result = open(&dir).present(&requirements(changes, None), &one()).unwrap();
    let plain = key.decrypt(result["data"]["response"].as_str().unwrap()).unwrap();
    assert_eq!(verified(&dir, &serde_json::from_slice(&plain).unwrap()).claims["given_name"], "Sandbox");
}

#[test]
fn it_answers_no_forged_expired_or_unanswerable_request() {
    let dir = TempDir::new().unwrap();
    for (changes, signer, why) in [
        (json!({}), SigningKey::generate().ok(), "not what its sender signed"),
        (json!({ "exp": NOW.as_second() }), None, "expired"),
        (json!({ "dcql_query": { "credentials": [] } }), None, "no credential"),
        (json!({ "response_mode": "dc_api.jwt" }), None, "no key"),
    ] {
        let error = open(&dir).present(&requirements(changes, signer), &one()).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[tokio::test]
async fn revoking_one_person_leaves_the_others() {
    let dir = TempDir::new().unwrap();
    let wallet = open(&dir);
    let (origin, http) = serve(|_| wallet.router()).await;
    wallet.revoke(&one());
    let list = http.get(format!("{origin}{STATUS_PATH}")).send().await.unwrap().bytes().await.unwrap();
    let verdicts = HOLDERS.map(|(id, ..)| {
        let result =
            wallet.present(&requirements(json!({}), None), &CredentialHolder::of(id).unwrap()).unwrap();
        verified(&dir, &result["data"]).status.unwrap().check(&list, &roots(&dir), NOW).map(drop)
    });
    assert_eq!(verdicts, [Err(CredentialError::Revoked), Ok(()), Ok(()), Ok(()), Ok(())]);
}

#[tokio::test]
async fn the_page_returns_a_result_only_to_loopback() {
    let dir = TempDir::new().unwrap();
    let (origin, http) = serve(|_| open(&dir).router()).await;
    for (return_uri, is_offered) in [
        ("https://localhost:1/return", true),
        ("http://127.0.0.1:1/return", true),
        ("https://localhost.bank.example/return", false),
        ("https://localhost@bank.example/return", false),
        ("javascript://localhost/%0Aalert(1)", false),
    ] {
        let payload =
            json!({ "credential_requirements": requirements(json!({}), None), "return_uri": return_uri });
        let form = [("payload", base64url::encode(payload.to_string()))];
        let reply = http.post(format!("{origin}/wallet")).form(&form).send().await.unwrap();
        assert_eq!(reply.status().is_success(), is_offered, "{return_uri}");
        assert_eq!(reply.text().await.unwrap().contains("Share as cust-1001"), is_offered);
    }
}
