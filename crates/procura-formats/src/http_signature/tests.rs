use std::io::Write;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::SignatureError::*;
use super::*;
use crate::jose::PublicKey;

const NOW: i64 = 1_735_689_700;
const COVERS: &str = r#""@authority" "signature-agent";key="sig""#;
const AGENT: (&str, &str) = ("signature-agent", r#"sig="https://Agent.Example:8443""#);

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn with_request<T>(
    authority: &str,
    headers: &[(&str, &str)],
    read: impl FnOnce(&SignedRequest<'_>) -> T,
) -> T {
    let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_bytes())).collect();
    let query = Some("q=with+plus%0A&fa%C3%A7ade=x&twice=1&twice=2");
    read(&SignedRequest {
        method: "POST",
        scheme: "https",
        authority,
        path: "/a%20b",
        query,
        headers: &headers,
    })
}

fn first(request: &SignedRequest<'_>) -> Result<MessageSignature, SignatureError> {
    MessageSignature::tagged(request, TAG)?.next().unwrap()
}

fn directory(jwk: &Value) -> SignatureKeyDirectory {
    serde_json::from_value(json!({ "keys": [{ "kty": "oct" }, jwk] })).unwrap()
}

/// Signs, and verifies against a directory in which the key has these labels.
fn judge(
    covers: &str,
    params: &str,
    headers: &[(&str, &str)],
    labels: &Value,
) -> Result<Option<VerifiedSignature>, SignatureError> {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let key = PublicKey::ed25519(pair.public_key().as_ref()).unwrap();
    let id = key.thumbprint();
    let expires = NOW + 60;
    // A later parameter replaces an earlier one of the same name.
    let input = format!(r#"sig=({covers});created={NOW};expires={expires};keyid="{id}";tag="{TAG}"{params}"#);
    let headers = [headers, &[("signature-input", input.as_str())]].concat();
    let unsigned = [headers.as_slice(), &[("signature", "sig=::")]].concat();
    let base = with_request("bank.example", &unsigned, first)?.base().to_owned();
    let signature = format!("sig=:{}:", BASE64_STANDARD.encode(pair.sign(base.as_bytes())));
    let signed = [headers.as_slice(), &[("signature", signature.as_str())]].concat();
    let mut jwk = json!(key);
    jwk.as_object_mut().unwrap().extend(labels.as_object().unwrap().clone());
    let claim = with_request("bank.example", &signed, |request| UnverifiedSignature::of(request, at(NOW)))?;
    claim.map(|claim| claim.verify(&directory(&jwk), at(NOW))).transpose()
}

#[test]
fn the_base_holds_each_kind_of_component() {
    let input = r#"("@method" "@scheme" "@authority" "@path" "@query" "@request-target" "@target-uri" "@query-param";name="q" "@query-param";name="fa%C3%A7ade" "x-list" "x-map";key="b");tag="web-bot-auth""#;
    let spaced = format!("other=(), s={}", input.replace(' ', "  "));
    let headers = [
        ("signature-input", spaced.as_str()),
        ("signature", "s=::"),
        ("x-list", " one "),
        ("x-list", "two"),
        ("x-map", "a=1,   b=(x   y);p"),
    ];
    let query = "?q=with+plus%0A&fa%C3%A7ade=x&twice=1&twice=2";
    let expected = format!(
        r#""@method": POST
"@scheme": https
"@authority": bank.example
"@path": /a%20b
"@query": {query}
"@request-target": /a%20b{query}
"@target-uri": https://bank.example/a%20b{query}
"@query-param";name="q": with%20plus%0A
"@query-param";name="fa%C3%A7ade": x
"x-list": one, two
"x-map";key="b": (x y);p
"@signature-params": {input}"#
    );
    assert_eq!(with_request("bank.example", &headers, first).unwrap().base(), expected);
}

#[test]
fn a_sound_signature_names_its_host_and_its_nonce() {
    let verify = |params| judge(COVERS, params, &[AGENT], &json!({ "alg": "ed25519" })).unwrap().unwrap();
    let plain = verify("");
    assert_eq!((plain.host.as_str(), plain.once), ("agent.example", None));
    let one = verify(r#";nonce="1""#).once.unwrap();
    let two = verify(r#";nonce="2""#).once.unwrap();
    assert!(one.id != two.id && one.until > at(NOW + 60));
}

#[test]
fn what_breaks_the_profile_is_refused() {
    let none = json!({});
    for (params, error) in [
        (format!(";created={};expires={}", NOW - 61, NOW - 1), Expired),
        (format!(";created={};expires={}", NOW + 61, NOW + 90), Early),
        (format!(";expires={}", NOW + 86_401), Life),
        (format!(";created={};expires={}", NOW + 9, NOW + 1), Life),
        (";expires=999999999999999".to_owned(), Parameter("expires")),
        (";nonce=1".to_owned(), Parameter("nonce")),
        (r#";keyid="other""#.to_owned(), UnknownKey),
        (r#";keyid="ydQXMtvbsOsZyFir-Y7A8t7fKEM1gbKPvyFkdpu4fvI""#.to_owned(), TestKey),
        (r#";alg="hmac-sha256""#.to_owned(), Algorithm),
        (r#";alg="rsa-pss-sha512""#.to_owned(), Algorithm),
    ] {
        assert_eq!(judge(COVERS, &params, &[AGENT], &none).unwrap_err(), error, "{params}");
    }
    for (covers, error) in [
        (r#""@method" "signature-agent""#, NoAuthority),
        (r#""@authority""#, NoAgent),
        (r#""@authority" "@authority""#, Components),
        (r#""@authority" "signature-agent";key="other""#, Absent),
        (r#""@query-param";name="twice""#, Absent),
        (r#""@status""#, Unsupported),
        (r#""signature-agent";bs"#, Unsupported),
    ] {
        assert_eq!(judge(covers, "", &[AGENT], &none).unwrap_err(), error, "{covers}");
    }
    for (labels, error) in [
        (json!({ "exp": NOW }), UnknownKey),
        (json!({ "nbf": NOW + 1 }), UnknownKey),
        (json!({ "use": "enc" }), UnknownKey),
        (json!({ "alg": "ES256" }), Algorithm),
    ] {
        assert_eq!(judge(COVERS, "", &[AGENT], &labels).unwrap_err(), error, "{labels}");
    }
}

#[test]
fn in_a_pap_session_it_must_cover_the_session_and_the_token() {
    let headers = [AGENT, ("poppy-session", "a.b.c"), ("authorization", "Bearer x")];
    let error = |more| judge(&format!("{COVERS} {more}"), "", &headers, &json!({})).err();
    assert_eq!([r#""poppy-session""#, r#""authorization""#].map(error), [Some(NoSession); 2]);
    assert_eq!(error(r#""poppy-session" "authorization""#), None);
}

#[test]
fn only_a_covered_origin_is_the_agent() {
    let host = |covers, agent| {
        judge(covers, "", &[("signature-agent", agent)], &json!({}))
            .map(|found| found.map(|found| found.host))
    };
    let two = r#"sig="https://a.example", own="https://b.example/""#;
    assert_eq!(host(r#""@authority" "signature-agent";key="own""#, two), Ok(Some("b.example".to_owned())));
    assert_eq!(host(r#""@authority" "signature-agent""#, two), Ok(Some("a.example".to_owned())));
    for agent in [
        r#"sig="https://a.example/keys";type=jwks_uri"#,
        r#"sig="https://a.example/x""#,
        r#"sig="https://a.example/?x""#,
        r#"sig="https://u@a.example""#,
    ] {
        assert_eq!(host(COVERS, agent), Ok(None), "{agent}");
    }
    for agent in [r#"sig="http://a.example""#, "sig=a"] {
        assert_eq!(host(COVERS, agent), Err(NotOrigin), "{agent}");
    }
}

#[test]
fn only_a_covered_hash_vouches_for_the_body() {
    let header = format!("md5=:AAAA:, sha-256=:{}:", BASE64_STANDARD.encode(Digest::of("{}").as_bytes()));
    let body = |component| {
        let headers = [AGENT, ("content-digest", header.as_str())];
        judge(&format!("{COVERS} {component}"), "", &headers, &json!({})).map(|found| found.unwrap().body)
    };
    let digest = body(r#""content-digest""#).unwrap().unwrap();
    assert_eq!((digest.check(b"{}"), digest.check(b"{ }")), (Ok(()), Err(Body)));
    assert_eq!(body(r#""content-digest";key="md5""#).unwrap_err(), NoDigest);
    assert!(body("").unwrap().is_none());
}

#[test]
fn the_public_vectors_verify_and_those_outside_the_profile_are_refused() {
    let Some(shared) = std::env::var_os("PROCURA_SHARED") else {
        // Written past the test harness, which would hide `eprintln!`.
        writeln!(std::io::stderr(), "skipped: the Web Bot Auth vectors need PROCURA_SHARED").unwrap();
        return;
    };
    let load = |name: &str| -> Vec<Value> {
        let path =
            std::path::Path::new(&shared).join(format!("vectors/web-bot-auth/web_bot_auth_{name}.json"));
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    };
    let mut verdicts = Vec::new();
    for mut vector in [load("architecture_v1"), load("architecture_v2")].concat() {
        let mut jwk = vector["key"].take();
        jwk.as_object_mut()
            .unwrap()
            .retain(|name, _| !["d", "p", "q", "dp", "dq", "qi"].contains(&name.as_str()));
        let names = [
            ("signature", "signature"),
            ("signature-input", "signature_input"),
            ("signature-agent", "signature_agent"),
        ];
        let headers: Vec<_> =
            names.into_iter().filter_map(|(name, member)| Some((name, vector[member].as_str()?))).collect();
        let keys = directory(&jwk);
        let now = at(NOW);
        for (authority, verdict) in [("example.com", Ok(())), ("example.org", Err(Mismatch))] {
            let signature = with_request(authority, &headers, first).unwrap();
            let id = signature.text("keyid").unwrap().unwrap();
            let (key, algorithm) = keys.key(id, signature.text("alg").unwrap(), now).unwrap();
            assert_eq!(signature.verify(&key, algorithm), verdict);
            let elsewhere = judge(COVERS, &format!(r#";keyid="{id}""#), &[AGENT], &jwk);
            assert_eq!(elsewhere.unwrap_err(), TestKey);
        }
        let claim = with_request("example.com", &headers, |request| UnverifiedSignature::of(request, now));
        verdicts
            .push(claim.and_then(|claim| claim.unwrap().verify(&keys, now)).map(|verified| verified.host));
    }
    // Half of them predate Signature-Agent, and the second file's last a century.
    let old = || Err(NoAgent);
    let sound = || Ok("signature-agent.test".to_owned());
    let long = || Err(Life);
    assert_eq!(verdicts, [old(), sound(), old(), sound(), old(), long(), old(), long()]);

    let counts = load("signature_agent_v1").into_iter().map(|vector| {
        let headers = [("signature-agent", vector["header"].as_str().unwrap())];
        judge(r#""@authority" "signature-agent";key="sig1""#, "", &headers, &json!({})).unwrap().is_some()
    });
    assert_eq!(counts.collect::<Vec<_>>(), [true, false, false]);
}
