use aws_lc_rs::digest::{SHA384, digest};

use super::*;
use crate::Digest;

struct Wallet {
    issuer: Party,
    holder: TestKey,
}

impl Wallet {
    fn new() -> Self {
        Self { issuer: Party::issuer(), holder: holder() }
    }

    fn issue(&self, typ: &str, patch: &Value, disclosures: &[&str]) -> String {
        let claims = json!({
            "iss": "https://issuer.example", "vct": "urn:id", "iat": NOW - 100, "exp": NOW + 100,
            "cnf": { "jwk": self.holder.jwk },
        });
        let issued = self.issuer.jwt(typ, &patched(claims, patch));
        [&[issued.as_str()], disclosures, &[""]].concat().join("~")
    }

    fn plain(&self) -> String {
        self.issue("dc+sd-jwt", &json!({}), &[])
    }

    fn bind(&self, sd_jwt: &str, typ: &str, patch: &Value) -> String {
        let claims =
            json!({ "aud": BINDING.client_id, "nonce": "n-1", "iat": NOW, "sd_hash": Digest::of(sd_jwt) });
        sd_jwt.to_owned()
            + &jwt(&json!({ "alg": "ES256", "typ": typ }), &patched(claims, patch), &self.holder.sign)
    }

    fn present(&self, patch: &Value, disclosures: &[&str]) -> Result<Credential, CredentialError> {
        let text = self.bind(&self.issue("dc+sd-jwt", patch, disclosures), "kb+jwt", &json!({}));
        self.issuer.verify(Format::SdJwt, &text)
    }

    fn refusal(&self, text: &str) -> Option<CredentialError> {
        self.issuer.verify(Format::SdJwt, text).err()
    }
}

/// A disclosure and its digest.
fn hide(contents: Value) -> (String, Digest) {
    let disclosure = encode(contents.to_string());
    let digest = Digest::of(&disclosure);
    (disclosure, digest)
}

#[test]
fn recursive_and_array_disclosures_take_their_places() {
    let wallet = Wallet::new();
    let (street, street_digest) = hide(json!(["s", "street", "1 Main St"]));
    let (address, address_digest) =
        hide(json!(["s", "address", { "_sd": [street_digest, Digest::of("a")] }]));
    let (us, us_digest) = hide(json!(["s", "US"]));
    let patch = json!({
        "_sd_alg": "sha-256", "_sd": [Digest::of("b"), address_digest],
        "nationalities": [{ "...": Digest::of("c") }, { "...": us_digest }, "CA"],
        "status": { "status_list": { "idx": 3, "uri": "https://issuer.example/1" } },
    });
    let credential = wallet.present(&patch, &[&street, &us, &address]).unwrap();
    assert!(!format!("{credential:?}").contains("Main"));
    assert_eq!(credential.claims["address"], json!({ "street": "1 Main St" }));
    assert_eq!(credential.claims["nationalities"], json!(["US", "CA"]));
    assert!(!credential.claims.to_string().contains("\"_sd"));
    assert_eq!((credential.types, credential.signer), (vec!["urn:id".to_owned()], "CN=Signer".to_owned()));
    assert_eq!((credential.issued_at, credential.expires_at), (Some(at(NOW - 100)), Some(at(NOW + 100))));
    assert_eq!(credential.status.unwrap().uri(), "https://issuer.example/1");
}

#[test]
fn the_hash_that_the_issuer_names_serves_disclosures_and_sd_hash() {
    let wallet = Wallet::new();
    let sha384 = |text: &str| encode(digest(&SHA384, text.as_bytes()));
    let (name, _) = hide(json!(["s", "name", "Ada"]));
    let issued =
        wallet.issue("vc+sd-jwt", &json!({ "_sd_alg": "sha-384", "_sd": [sha384(&name)] }), &[&name]);
    let text = wallet.bind(&issued, "kb+jwt", &json!({ "sd_hash": sha384(&issued) }));
    assert_eq!(wallet.issuer.verify(Format::SdJwt, &text).unwrap().claims["name"], "Ada");
}

#[test]
fn unsound_disclosures_are_refused() {
    let wallet = Wallet::new();
    let (name, digest) = hide(json!(["s", "name", "Ada"]));
    let (rival, rival_digest) = hide(json!(["s", "name", "Eve"]));
    let (item, item_digest) = hide(json!(["s", "US"]));
    let (sd, sd_digest) = hide(json!(["s", "_sd", []]));
    let (dots, dots_digest) = hide(json!(["s", "...", "x"]));
    for (patch, disclosures, error) in [
        (json!({}), vec![name.as_str()], UnreferencedDisclosure),
        (json!({ "_sd": [digest] }), vec![&name, &name], RepeatedDisclosure),
        (json!({ "_sd": [digest], "a": { "_sd": [digest] } }), vec![&name], RepeatedDisclosure),
        (json!({ "_sd": [digest, digest] }), vec![], RepeatedDisclosure),
        (json!({ "_sd": [digest], "name": "Eve" }), vec![&name], OverwritingDisclosure),
        (json!({ "_sd": [digest, rival_digest] }), vec![&name, &rival], OverwritingDisclosure),
        (json!({ "_sd": [sd_digest] }), vec![&sd], OverwritingDisclosure),
        (json!({ "_sd": [dots_digest] }), vec![&dots], OverwritingDisclosure),
        (json!({ "_sd": [item_digest] }), vec![&item], Malformed),
        (json!({ "a": [{ "...": digest }] }), vec![&name], Malformed),
        (json!({ "a": [{ "...": item_digest, "b": 1 }] }), vec![], Malformed),
        (json!({ "_sd": "x" }), vec![], Malformed),
        (json!({}), vec!["AA"; 201], TooLarge),
    ] {
        assert_eq!(wallet.present(&patch, &disclosures).err(), Some(error), "{patch}");
    }
}

#[test]
fn nesting_is_bounded_across_disclosures() {
    let mut disclosures = Vec::new();
    let mut inner = json!({});
    for _ in 0..40 {
        let (disclosure, digest) = hide(json!(["s", "a", inner]));
        disclosures.push(disclosure);
        inner = json!({ "_sd": [digest] });
    }
    let disclosures: Vec<&str> = disclosures.iter().map(String::as_str).collect();
    assert_eq!(Wallet::new().present(&inner, &disclosures).err(), Some(TooLarge));
}

#[test]
fn claims_that_control_validity_may_not_be_disclosed_selectively() {
    let wallet = Wallet::new();
    let list = json!({ "idx": 0, "uri": "https://issuer.example/1" });
    for (name, value) in [
        ("iss", json!("https://issuer.example")),
        ("exp", json!(NOW + 100)),
        ("nbf", json!(NOW)),
        ("cnf", json!({ "jwk": wallet.holder.jwk })),
        ("vct", json!("urn:id")),
        ("aka_vcts", json!(["urn:base"])),
        ("status", json!({ "status_list": list })),
    ] {
        let (disclosure, digest) = hide(json!(["s", name, value]));
        assert_eq!(
            wallet.present(&json!({ name: null, "_sd": [digest] }), &[&disclosure]).err(),
            Some(Malformed)
        );
    }
    let (disclosure, digest) = hide(json!(["s", "status_list", list]));
    assert_eq!(
        wallet.present(&json!({ "status": { "_sd": [digest] } }), &[&disclosure]).err(),
        Some(Malformed)
    );
}

#[test]
fn the_issuers_claims_must_hold() {
    let wallet = Wallet::new();
    let list = json!({ "idx": 0, "uri": "https://issuer.example/1" });
    for (patch, error) in [
        (json!({ "exp": NOW - 59, "nbf": NOW + 60 }), None),
        (json!({ "exp": NOW - 60 }), Some(Expired)),
        (json!({ "nbf": NOW + 61 }), Some(NotYetValid)),
        (json!({ "iat": NOW + 61 }), Some(NotYetValid)),
        (json!({ "exp": "never" }), Some(Malformed)),
        (json!({ "vct": null }), Some(Malformed)),
        (json!({ "_sd_alg": "sha-1" }), Some(Malformed)),
        (json!({ "aud": ["other", BINDING.client_id] }), None),
        (json!({ "aud": "other" }), Some(WrongAudience)),
        (json!({ "cnf": null }), Some(NoHolderBinding)),
        (json!({ "cnf": { "jwk": holder().jwk } }), Some(NoHolderBinding)),
        (json!({ "status": { "other": {} } }), Some(StatusUnavailable)),
        (json!({ "status": { "status_list": list, "other": {} } }), Some(StatusUnavailable)),
    ] {
        assert_eq!(wallet.present(&patch, &[]).err(), error, "{patch}");
    }
    let other_type = wallet.issue("JWT", &json!({}), &[]);
    assert_eq!(wallet.refusal(&wallet.bind(&other_type, "kb+jwt", &json!({}))), Some(Malformed));
}

#[test]
fn the_key_binding_must_be_fresh_and_for_this_request() {
    let wallet = Wallet::new();
    let issued = wallet.plain();
    for (patch, error) in [
        (json!({ "aud": "origin:https://bank.example", "iat": NOW - 900 }), None),
        (json!({ "aud": "origin:https://bank.example/", "iat": NOW + 60 }), None),
        (json!({ "aud": "https://bank.example" }), Some(WrongAudience)),
        (json!({ "aud": [BINDING.client_id] }), Some(NoHolderBinding)),
        (json!({ "aud": [BINDING.client_id, "other"] }), Some(WrongAudience)),
        (json!({ "nonce": "n-2" }), Some(WrongNonce)),
        (json!({ "iat": NOW - 901 }), Some(NoHolderBinding)),
        (json!({ "iat": NOW + 61 }), Some(NoHolderBinding)),
        (json!({ "iat": null }), Some(NoHolderBinding)),
        (json!({ "exp": NOW - 60 }), Some(NoHolderBinding)),
        (json!({ "sd_hash": Digest::of("other") }), Some(NoHolderBinding)),
    ] {
        let text = wallet.bind(&issued, "kb+jwt", &patch);
        assert_eq!(wallet.refusal(&text), error, "{patch}");
        let presentation = Presentation::parse(Format::SdJwt, &text).unwrap();
        assert_eq!(
            presentation.is_for_another(BINDING.client_id, BINDING.origin),
            error == Some(WrongAudience)
        );
        assert_eq!(presentation.claimed_nonce(), patch["nonce"].as_str().or(Some("n-1")));
    }
    assert_eq!(wallet.refusal(&wallet.bind(&issued, "JWT", &json!({}))), Some(NoHolderBinding));
    assert_eq!(wallet.refusal(&issued), Some(NoHolderBinding));
    assert_eq!(Presentation::parse(Format::SdJwt, &issued).unwrap().claimed_nonce(), None);
}

#[test]
fn both_signatures_must_be_there_and_the_issuers_must_be_trusted() {
    let wallet = Wallet::new();
    let issued = wallet.plain();
    let bound = wallet.bind(&issued, "kb+jwt", &json!({}));
    let unsigned = |text: &str| text.rsplit_once('.').unwrap().0.to_owned();
    for text in [unsigned(&bound), unsigned(&bound) + ".", unsigned(&issued) + "~", unsigned(&issued) + ".~"]
    {
        assert_eq!(wallet.refusal(&text), Some(DetachedSignature));
    }
    assert_eq!(Wallet::new().refusal(&bound), Some(UntrustedIssuer));
    let no_chain =
        jwt(&json!({ "alg": "ES256", "typ": "dc+sd-jwt" }), &json!({}), |input| wallet.issuer.sign(input));
    assert_eq!(wallet.refusal(&(no_chain + "~")), Some(UntrustedIssuer));
    let forger = Wallet { issuer: wallet.issuer.impostor(), holder: holder() };
    assert_eq!(forger.present(&json!({}), &[]).err(), Some(BadSignature));
}

#[test]
fn a_credential_is_also_of_each_type_that_it_says_it_is() {
    let credential = Wallet::new().present(&json!({ "aka_vcts": ["urn:base"] }), &[]).unwrap();
    assert_eq!(credential.types, ["urn:id", "urn:base"]);
}
