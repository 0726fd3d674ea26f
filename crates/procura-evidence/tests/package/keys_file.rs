//! Reading and writing the keys file, which is all that a verifier trusts.

use procura_evidence::{BankKeys, KeyPurpose};
use serde_json::{Value, json};

use crate::{bank_keys, fixture_text};

fn released_file() -> Value {
    serde_json::from_str(&fixture_text("keys.json")).unwrap()
}

fn released_key(purpose: &str) -> Value {
    let file = released_file();
    file["keys"].as_array().unwrap().iter().find(|key| key["purpose"] == purpose).unwrap().clone()
}

/// Parses a file that has the released package key, and then the released key for `purpose` with one member set.
fn parse_with_second_key(purpose: &str, member: &str, value: Value) -> Result<BankKeys, String> {
    let mut second = released_key(purpose);
    second[member] = value;
    BankKeys::parse(&json!({ "keys": [released_key("package"), second] }).to_string())
}

#[test]
fn the_released_file_has_a_key_for_each_purpose_and_is_written_as_it_was_read() {
    let keys = bank_keys();
    for purpose in KeyPurpose::ALL {
        assert_eq!(keys.of(purpose).len(), 1, "{purpose}");
    }
    assert_eq!(keys.to_json(), released_file());
}

#[test]
fn a_byte_order_mark_is_ignored() {
    let keys = BankKeys::parse(&format!("\u{FEFF}{}", fixture_text("keys.json"))).unwrap();
    assert_eq!(keys.own, bank_keys().own);
}

#[test]
fn a_key_for_an_unknown_purpose_is_ignored() {
    let keys = parse_with_second_key("log", "purpose", json!("something later")).unwrap();
    assert_eq!(Vec::from_iter(keys.own.into_keys()), [KeyPurpose::Package]);
}

#[test]
fn what_is_not_a_key_set_is_refused() {
    let too_deep = format!(r#"{{"keys":{}"#, "[".repeat(100_000));
    for text in ["", "{}", r#"{"keys":1}"#, "<html>", &too_deep] {
        assert!(BankKeys::parse(text).unwrap_err().contains("not a JWK Set"));
    }
}

#[test]
fn a_set_whose_keys_state_no_purpose_is_refused() {
    let mut key = released_key("package");
    key.as_object_mut().unwrap().remove("purpose");
    let error = BankKeys::parse(&json!({ "keys": [key] }).to_string()).unwrap_err();
    assert!(error.contains("no key here says what it is for"), "{error}");
}

#[test]
fn a_damaged_or_private_key_is_named_by_its_number() {
    for (purpose, member, value) in
        [("log", "x", json!("AAAA")), ("revision", "d", json!("AAAA")), ("issuer", "x5c", json!([]))]
    {
        let error = parse_with_second_key(purpose, member, value).unwrap_err();
        assert!(error.starts_with("key 2 is damaged"), "{error}");
    }
}

#[test]
fn a_root_that_is_no_certificate_is_refused() {
    let error = parse_with_second_key("issuer", "x5c", json!(["AAAA"])).unwrap_err();
    assert!(error.starts_with("a root of the issuer"), "{error}");
}
