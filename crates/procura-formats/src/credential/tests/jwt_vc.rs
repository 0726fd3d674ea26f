use super::*;

const CONTEXT: &str = "https://www.w3.org/2018/credentials/v1";

fn issue(issuer: &Party, holder: &TestKey, patch: &Value) -> String {
    let claims = json!({
        "iss": "https://issuer.example", "nbf": NOW - 100, "exp": NOW + 100, "sub": did(holder),
        "vc": {
            "@context": [CONTEXT], "type": ["VerifiableCredential", "Customer"],
            "credentialSubject": { "name": "Ada" },
        },
    });
    issuer.jwt("JWT", &patched(claims, patch))
}

fn present(holder: &TestKey, credential: &str, patch: &Value) -> String {
    let vp = json!({ "@context": [CONTEXT], "type": "VerifiablePresentation", "verifiableCredential": [credential] });
    let claims = json!({ "aud": BINDING.client_id, "nonce": "n-1", "vp": vp });
    jwt(&json!({ "alg": "ES256" }), &patched(claims, patch), &holder.sign)
}

fn did(holder: &TestKey) -> String {
    format!("did:jwk:{}", encode(holder.jwk.to_string()))
}

#[test]
fn a_presentation_by_the_subject_gives_the_credential() {
    let issuer = Party::issuer();
    let ada = holder();
    let issued = issue(&issuer, &ada, &json!({ "vc": { "expirationDate": "2030-01-01T00:00:50Z" } }));
    let text = present(&ada, &issued, &json!({}));
    assert_eq!(Presentation::parse(Format::JwtVc, &text).unwrap().claimed_nonce(), Some("n-1"));
    let credential = issuer.verify(Format::JwtVc, &text).unwrap();
    assert_eq!(credential.types, ["VerifiableCredential", "Customer"]);
    assert_eq!(credential.claims["credentialSubject"]["name"], "Ada");
    assert_eq!((credential.issued_at, credential.expires_at), (Some(at(NOW - 100)), Some(at(NOW + 50))));
    assert_eq!(Party::issuer().verify(Format::JwtVc, &text).err(), Some(UntrustedIssuer));
}

#[test]
fn the_credential_must_be_in_date_and_name_the_holder() {
    let issuer = Party::issuer();
    let ada = holder();
    let eve = holder();
    let entry = super::status::bitstring_entry(0);
    for (patch, error) in [
        (json!({ "sub": "urn:ada", "cnf": { "jwk": ada.jwk } }), None),
        (json!({ "sub": null, "vc": { "credentialSubject": { "id": did(&ada) } } }), None),
        (json!({ "cnf": { "jwk": eve.jwk } }), Some(NoHolderBinding)),
        (json!({ "sub": did(&eve) }), Some(NoHolderBinding)),
        (json!({ "sub": "did:example:ada" }), Some(NoHolderBinding)),
        (json!({ "vc": { "credentialSubject": { "id": did(&eve) } } }), Some(NoHolderBinding)),
        (json!({ "exp": NOW - 60 }), Some(Expired)),
        (json!({ "vc": { "validUntil": "2029-01-01T00:00:00Z" } }), Some(Expired)),
        (json!({ "vc": { "issuanceDate": "2031-01-01T00:00:00Z" } }), Some(NotYetValid)),
        (json!({ "aud": "other" }), Some(WrongAudience)),
        (json!({ "vc": { "type": "Customer" } }), Some(Malformed)),
        (json!({ "vc": { "@context": null } }), Some(Malformed)),
        (json!({ "iss": null }), Some(Malformed)),
        (json!({ "nbf": null }), Some(Malformed)),
        (json!({ "vc": { "credentialStatus": [entry] } }), None),
        (json!({ "vc": { "credentialStatus": [entry, entry] } }), Some(StatusUnavailable)),
        (json!({ "vc": { "credentialStatus": { "type": "Other" } } }), Some(StatusUnavailable)),
        (json!({ "status": { "other": {} } }), Some(StatusUnavailable)),
    ] {
        let text = present(&ada, &issue(&issuer, &ada, &patch), &json!({}));
        assert_eq!(issuer.verify(Format::JwtVc, &text).err(), error, "{patch}");
    }
}

#[test]
fn the_presentation_must_hold_one_signed_credential_for_this_request() {
    let issuer = Party::issuer();
    let ada = holder();
    let issued = issue(&issuer, &ada, &json!({}));
    for (text, error) in [
        (issued.clone(), NoHolderBinding),
        (present(&ada, &issued, &json!({ "vp": { "type": null } })), Malformed),
        (present(&ada, &issued, &json!({ "aud": null })), WrongAudience),
        (present(&ada, &issued, &json!({ "nonce": null })), WrongNonce),
        (present(&ada, &issued, &json!({ "vp": { "verifiableCredential": [issued, issued] } })), Malformed),
        (present(&ada, issued.rsplit_once('.').unwrap().0, &json!({})), DetachedSignature),
        (present(&ada, &issue(&issuer.impostor(), &ada, &json!({})), &json!({})), BadSignature),
    ] {
        assert_eq!(issuer.verify(Format::JwtVc, &text).err(), Some(error));
    }
}
