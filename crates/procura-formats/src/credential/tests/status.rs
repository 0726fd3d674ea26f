use std::io::Read as _;

use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};

use super::super::StatusListEntry;
use super::*;

const URI: &str = "https://issuer.example/1";

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::new();
    ZlibEncoder::new(bytes, Compression::fast()).read_to_end(&mut compressed).unwrap();
    compressed
}

fn check(issuer: &Party, index: usize, fetched: impl AsRef<[u8]>) -> Option<CredentialError> {
    let status = StatusListEntry::in_jwt(&json!({ "status_list": { "idx": index, "uri": URI } })).unwrap();
    status.check(fetched.as_ref(), &issuer.roots(), at(NOW)).err()
}

fn claims(bits: u8, compressed: &[u8]) -> Value {
    json!({ "sub": URI, "iat": NOW - 100, "exp": NOW + 100, "status_list": { "bits": bits, "lst": encode(compressed) } })
}

fn cwt(issuer: &Party, typ: &str, claims: &Value) -> Vec<u8> {
    let list = &claims["status_list"];
    let compressed = decode(list["lst"].as_str().unwrap()).unwrap();
    let list = map([("bits", list["bits"].as_u64().unwrap().into()), ("lst", compressed.into())]);
    let times = [(4, "exp"), (6, "iat")].map(|(label, name)| Some((label, claims[name].as_i64()?.into())));
    let members = [(2, claims["sub"].as_str().unwrap().into()), (65533, list)];
    let payload = map(members.into_iter().chain(times.into_iter().flatten()));
    let message = issuer.cose(HeaderBuilder::new().value(16, typ.into()), &payload);
    cbor::encode(&Cbor::Tag(18, Box::new(message))).unwrap()
}

fn both(issuer: &Party, claims: &Value) -> [Vec<u8>; 2] {
    [issuer.jwt("statuslist+jwt", claims).into(), cwt(issuer, "application/statuslist+cwt", claims)]
}

#[test]
fn entries_of_each_width_are_read_from_a_jwt_and_a_cwt() {
    let issuer = Party::issuer();
    // The first two are the draft's own examples.
    for (bits, compressed, entries) in [
        (1, hex("78dadbb918000217015d"), vec![1, 0, 0, 1, 1, 1, 0, 1, 1, 1, 0, 0, 0, 1, 0, 1]),
        (2, hex("78da3be9f2130003df0207"), vec![1, 2, 0, 3, 0, 1, 0, 1, 1, 2, 3, 3]),
        (4, zlib(&[0x10, 0x82]), vec![0, 1, 2, 8]),
        (8, zlib(&[0, 1, 2, 128]), vec![0, 1, 2, 128]),
    ] {
        for token in both(&issuer, &claims(bits, &compressed)) {
            for (index, entry) in entries.iter().enumerate() {
                let expected = [None, Some(Revoked), Some(Revoked)].get(*entry).copied();
                assert_eq!(check(&issuer, index, &token), expected.unwrap_or(Some(StatusUnavailable)));
            }
            for index in [entries.len(), usize::MAX] {
                assert_eq!(check(&issuer, index, &token), Some(StatusUnavailable));
            }
        }
    }
}

#[test]
fn a_list_that_cannot_be_relied_on_says_nothing() {
    let issuer = Party::issuer();
    let good = claims(1, &zlib(&[0]));
    let mut tokens =
        vec![Vec::new(), issuer.jwt("JWT", &good).into(), cwt(&issuer, "application/cwt", &good)];
    tokens.extend(both(&Party::issuer(), &good));
    tokens.extend(both(&issuer.impostor(), &good));
    tokens.push((issuer.jwt("statuslist+jwt", &good) + &" ".repeat(4 * 1024 * 1024)).into());
    for patch in [
        json!({ "sub": "https://issuer.example/2" }),
        json!({ "exp": NOW - 60 }),
        json!({ "iat": null }),
        json!({ "status_list": { "bits": 3 } }),
        json!({ "status_list": { "bits": 0 } }),
        json!({ "status_list": { "lst": "AAAA" } }),
        json!({ "status_list": { "lst": encode(zlib(&vec![0; 16 * 1024 * 1024 + 1])) } }),
    ] {
        tokens.extend(both(&issuer, &patched(good.clone(), &patch)));
    }
    for (number, token) in tokens.iter().enumerate() {
        assert_eq!(check(&issuer, 0, token), Some(StatusUnavailable), "token {number}");
    }
}

#[test]
fn an_mdocs_list_must_expire() {
    let issuer = Party::issuer();
    let good = claims(1, &zlib(&[0]));
    let status =
        StatusListEntry::in_mdoc(&map([("status_list", map([("idx", 0.into()), ("uri", URI.into())]))]))
            .unwrap();
    let check_mdoc = |token: &Vec<u8>| status.check(token, &issuer.roots(), at(NOW)).err();
    assert_eq!(both(&issuer, &good).each_ref().map(check_mdoc), [None; 2]);
    for token in both(&issuer, &patched(good, &json!({ "exp": null }))) {
        assert_eq!((check_mdoc(&token), check(&issuer, 0, &token)), (Some(StatusUnavailable), None));
    }
}

pub(super) fn bitstring_entry(index: usize) -> Value {
    json!({
        "type": "BitstringStatusListEntry", "statusPurpose": "revocation",
        "statusListIndex": index.to_string(), "statusListCredential": URI,
    })
}

#[test]
fn a_bitstring_is_read_from_the_left_and_must_be_the_list_that_was_named() {
    let issuer = Party::issuer();
    let encoded = |length: usize| {
        let mut bytes = vec![0; length];
        let mut compressed = Vec::new();
        bytes[0] = 0b0100_0000;
        GzEncoder::new(&bytes[..], Compression::fast()).read_to_end(&mut compressed).unwrap();
        format!("u{}", encode(compressed))
    };
    let list = json!({
        "id": URI, "type": ["VerifiableCredential", "BitstringStatusListCredential"],
        "credentialSubject": { "type": "BitstringStatusList", "statusPurpose": "revocation", "encodedList": encoded(16 * 1024) },
    });
    let check = |signer: &Party, index: usize, claims: &Value| {
        let status = StatusListEntry::in_w3c_entry(&bitstring_entry(index)).unwrap();
        status.check(signer.jwt("vc+jwt", claims).as_bytes(), &issuer.roots(), at(NOW)).err()
    };
    for claims in [&list, &json!({ "vc": list })] {
        let found = [1, 6, 131_072].map(|index| check(&issuer, index, claims));
        assert_eq!(found, [Some(Revoked), None, Some(StatusUnavailable)]);
    }
    assert_eq!(check(&Party::issuer(), 0, &list), Some(StatusUnavailable));
    for patch in [
        json!({ "id": "https://issuer.example/2" }),
        json!({ "type": "Other" }),
        json!({ "credentialSubject": { "type": "Other" } }),
        json!({ "validUntil": "2029-01-01T00:00:00Z" }),
        json!({ "credentialSubject": { "statusPurpose": "suspension" } }),
        json!({ "credentialSubject": { "encodedList": encoded(8) } }),
    ] {
        assert_eq!(check(&issuer, 0, &patched(list.clone(), &patch)), Some(StatusUnavailable), "{patch}");
    }
    for patch in
        [json!({ "type": "Other" }), json!({ "statusPurpose": "message" }), json!({ "statusSize": 2 })]
    {
        assert_eq!(
            StatusListEntry::in_w3c_entry(&patched(bitstring_entry(0), &patch)).err(),
            Some(StatusUnavailable)
        );
    }
}
