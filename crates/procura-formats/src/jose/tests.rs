use serde_json::{Value, json};

use super::test_key::TestKey;
use super::*;
use crate::base64url::{decode, encode};

fn signed(key: &TestKey, header: Value) -> Jws {
    let input = format!("{}.{}", encode(header.to_string()), encode(r#"{"sub":"a"}"#));
    Jws::parse(&format!("{input}.{}", encode((key.sign)(input.as_bytes())))).unwrap()
}

fn with(jwk: &Value, extra: Value) -> Value {
    let mut jwk = jwk.clone();
    jwk.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    jwk
}

fn key(jwk: &Value) -> Result<PublicKey, KeyError> {
    PublicKey::from_jwk(jwk.as_object().unwrap())
}

fn set(keys: &[Value]) -> KeySet {
    serde_json::from_value(json!({ "keys": keys })).unwrap()
}

#[test]
fn each_algorithm_verifies_its_own_signatures_and_no_other() {
    for algorithm in Algorithm::ALL {
        let peer = TestKey::new(algorithm);
        let public = key(&peer.jwk).unwrap();
        assert_eq!(serde_json::to_value(&public).unwrap(), peer.jwk);
        assert_eq!(serde_json::to_value(algorithm).unwrap(), algorithm.name());
        for named in Algorithm::ALL {
            let result = signed(&peer, json!({ "alg": named })).verify_with::<Value>(&public);
            assert_eq!(result.is_ok(), named == algorithm, "{algorithm} as {named}");
        }
        assert_eq!(public.verify(algorithm, b"two", &(peer.sign)(b"one")), Err(JoseError::BadSignature));
    }
    assert_eq!(Algorithm::from_name("Ed25519"), Some(Algorithm::EdDSA));
}

#[test]
fn a_signing_key_survives_its_file_and_verifies_through_its_published_set() {
    let first = SigningKey::generate().unwrap();
    let token =
        SigningKey::from_pem(&first.to_pem().unwrap()).unwrap().sign("a+jwt", &json!({ "n": 1 })).unwrap();
    let keys = KeySet::of(&[&SigningKey::generate().unwrap(), &first]);
    assert_eq!(serde_json::from_str::<KeySet>(&serde_json::to_string(&keys).unwrap()).unwrap(), keys);

    let jws = Jws::parse(&token).unwrap();
    assert_eq!(jws.header().typ.as_deref(), Some("a+jwt"));
    assert_eq!(jws.header().kid, Some(first.public().thumbprint().to_string()));
    assert_eq!(jws.verify(&keys), Ok(json!({ "n": 1 })));
    assert_eq!(jws.verify::<KeySet>(&keys).err(), Some(JoseError::Claims));

    let changed = token.replace(&encode(r#"{"n":1}"#), &encode(r#"{"n":2}"#));
    assert_eq!(Jws::parse(&changed).unwrap().verify::<Value>(&keys), Err(JoseError::BadSignature));
}

#[test]
fn a_file_that_is_not_a_p256_key_is_refused() {
    use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
    let p384 = EcdsaKeyPair::generate(&ECDSA_P384_SHA384_FIXED_SIGNING).unwrap().to_pkcs8v1().unwrap();
    for text in ["", &pem::encode(&pem::Pem::new("PRIVATE KEY", p384.as_ref()))] {
        assert_eq!(SigningKey::from_pem(text).unwrap_err(), KeyError::NotSigningKey);
    }
}

#[test]
fn the_thumbprint_is_that_of_rfc_8037_appendix_a_3() {
    let jwk = json!({ "kty": "OKP", "crv": "Ed25519", "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo", "kid": "k" });
    assert_eq!(key(&jwk).unwrap().thumbprint().to_string(), "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k");
}

#[test]
fn unsound_keys_are_refused() {
    let ec = TestKey::new(Algorithm::ES256).jwk;
    let rsa = TestKey::new(Algorithm::RS256).jwk;
    let bytes = |value: &Value| decode(value.as_str().unwrap()).unwrap();
    let ed25519_in_der = "MCowBQYDK2VwAyEA11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo";
    let point = [bytes(&ec["x"]), bytes(&ec["y"])].concat();
    for (jwk, error) in [
        (with(&ec, json!({ "d": "AA" })), KeyError::Private),
        (with(&rsa, json!({ "p": "AA" })), KeyError::Private),
        (with(&ec, json!({ "y": ec["x"] })), KeyError::Invalid),
        (with(&ec, json!({ "x": encode(&point[..31]), "y": encode(&point[31..]) })), KeyError::Invalid),
        (with(&ec, json!({ "crv": "P-384" })), KeyError::Invalid),
        (with(&ec, json!({ "crv": "secp256k1" })), KeyError::Unsupported),
        (with(&ec, json!({ "x": 1 })), KeyError::Member("x")),
        (with(&rsa, json!({ "n": encode([0x7f; 256]) })), KeyError::Unsupported),
        (with(&rsa, json!({ "n": encode([0x01; 1025]) })), KeyError::Unsupported),
        (with(&rsa, json!({ "e": "AQ" })), KeyError::Invalid),
        (json!({ "kty": "OKP", "crv": "X25519", "x": ec["x"] }), KeyError::Unsupported),
        (json!({ "kty": "OKP", "crv": "Ed25519", "x": "AA" }), KeyError::Invalid),
        (json!({ "kty": "OKP", "crv": "Ed25519", "x": ed25519_in_der }), KeyError::Invalid),
    ] {
        assert_eq!(key(&jwk), Err(error), "{jwk}");
    }
    let padded = encode([vec![0], bytes(&rsa["n"])].concat());
    assert_eq!(key(&with(&rsa, json!({ "n": padded }))).unwrap(), key(&rsa).unwrap());
}

#[test]
fn a_set_keeps_only_usable_signature_keys_and_at_most_32() {
    let ec = TestKey::new(Algorithm::ES256).jwk;
    for extra in [
        json!({ "use": "enc" }),
        json!({ "key_ops": ["deriveKey"] }),
        json!({ "alg": "ECDH-ES" }),
        json!({ "alg": "RS256" }),
        json!({ "kty": "new" }),
        json!({ "d": "AA" }),
    ] {
        assert!(set(&[with(&ec, extra.clone()), json!(7)]).is_empty(), "{extra}");
    }
    assert!(!set(&vec![with(&ec, json!({ "use": "sig", "key_ops": ["verify"] })); 32]).is_empty());
    assert!(serde_json::from_value::<KeySet>(json!({ "keys": vec![ec; 33] })).is_err());
}

#[test]
fn a_key_is_chosen_by_kid_or_else_by_algorithm() {
    let [one, two, stranger] = [(); 3].map(|()| TestKey::new(Algorithm::ES256));
    let keys = set(&[with(&one.jwk, json!({ "kid": "1" })), with(&two.jwk, json!({ "kid": "2" }))]);
    for (peer, header, error) in [
        (&two, json!({ "alg": "ES256" }), None),
        (&two, json!({ "alg": "ES256", "kid": "2" }), None),
        (&two, json!({ "alg": "ES256", "kid": "1" }), Some(JoseError::BadSignature)),
        (&two, json!({ "alg": "ES256", "kid": "3" }), Some(JoseError::UnknownKey)),
        (&two, json!({ "alg": "RS256" }), Some(JoseError::UnknownKey)),
        (&stranger, json!({ "alg": "ES256", "jwk": stranger.jwk }), Some(JoseError::BadSignature)),
    ] {
        assert_eq!(signed(peer, header.clone()).verify::<Value>(&keys).err(), error, "{header}");
    }
}

#[test]
fn a_key_that_names_its_algorithm_serves_no_other() {
    let peer = TestKey::new(Algorithm::PS384);
    let jws = signed(&peer, json!({ "alg": "PS384", "kid": "1" }));
    let keys = |alg| set(&[with(&peer.jwk, json!({ "kid": "1", "alg": alg }))]);
    assert!(jws.verify::<Value>(&keys("PS384")).is_ok());
    assert_eq!(jws.verify::<Value>(&keys("RS256")), Err(JoseError::WrongAlgorithm));
}

#[test]
fn malformed_tokens_are_refused() {
    let token = |header: &str, payload: &str| format!("{}.{}.AAAA", encode(header), encode(payload));
    let good = r#"{"alg":"ES256"}"#;
    assert!(Jws::parse(&token(good, "{}")).is_ok());
    for (compact, error) in [
        (String::new(), JoseError::NotCompact),
        (token(good, "{}") + ".AAAA", JoseError::NotCompact),
        (token(good, "{}") + "=", JoseError::NotCompact),
        (token(good, &json!({ "a": "a".repeat(13_000) }).to_string()), JoseError::TooLarge),
        (token(r#"{"alg":"none"}"#, "{}"), JoseError::UnsupportedAlgorithm),
        (token(r#"{"alg":"HS256"}"#, "{}"), JoseError::UnsupportedAlgorithm),
        (token("{}", "{}"), JoseError::Header("alg")),
        (token(r#"{"alg":"ES256","kid":1}"#, "{}"), JoseError::Header("kid")),
        (token(r#"{"alg":"ES256","crit":[]}"#, "{}"), JoseError::Critical),
        (token(r#"{"alg":"ES256","jwk":{"d":"AA"}}"#, "{}"), JoseError::HeaderKey(KeyError::Private)),
        (token(r#"{"alg":"none","alg":"ES256"}"#, "{}"), JoseError::NotObject("header")),
        (token(good, r#"{"act":{"sub":"a","sub":"b"}}"#), JoseError::NotObject("payload")),
        (token(good, "[]"), JoseError::NotObject("payload")),
    ] {
        assert_eq!(Jws::parse(&compact).unwrap_err(), error);
    }
}
