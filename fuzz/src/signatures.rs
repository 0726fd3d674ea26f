//! What agents and customers sign: JOSE, PAP sessions, HTTP signatures and WebAuthn.

use anyhow::{Context, Result, anyhow};
use procura_formats::http_signature::{self, SignatureKeyDirectory, UnverifiedSignature};
use procura_formats::jose::{self, Jws, KeySet, NumericDate, PublicKey};
use procura_formats::pap::{self, SessionJwt};
use procura_formats::request_proof::{Dpop, ProofTarget, WINDOW};
use procura_formats::webauthn::{Assertion, Registration, RelyingParty};
use procura_formats::{Digest, base64url, json};
use procura_rules::agent::OperatorStatement;
use serde_json::Value;

use crate::fixtures::{BANK, NOW};
use crate::parser::{Parser, lines, parts, round_trip};
use crate::recipe::{KEY, KEYS};

pub(crate) const PARSERS: &[Parser] = &[
    ("jws", jws),
    ("jwe", jwe),
    ("jwk", jwk),
    ("dpop", dpop),
    ("session", session),
    ("pap", pap_headers),
    ("operator", operator),
    ("request", signed_request),
    ("passkey", passkey),
];

const REQUEST: ProofTarget<'_> =
    ProofTarget { method: "POST", url: "https://bank.example/mcp", token: None, now: NOW };

fn jws(input: &[u8]) -> Result<()> {
    let [compact, keys] = lines(input)?;
    let jws = Jws::parse(compact)?;
    let keys = serde_json::from_str::<KeySet>(keys)?;
    round_trip(&keys);
    let claims: Value = jws.verify(&keys)?;
    let payload = compact.split('.').nth(1).and_then(base64url::decode).expect("it has a payload");
    assert_eq!(json::strict(&payload).ok().as_ref(), Some(&claims));
    serde_json::from_value::<NumericDate>(claims.get("exp").context("no exp")?.clone())?;
    Ok(())
}

fn jwe(input: &[u8]) -> Result<()> {
    let compact = str::from_utf8(input)?;
    // A JWE whose header the fuzzer wrote is read as far as its tag, which cannot fit.
    match (KEY.decrypt(compact), jose::encrypted_to(compact)) {
        (Ok(_), kid) => assert_eq!(kid.as_deref(), Some("n")),
        (Err(jose::JoseError::Decryption), _) => {}
        (Err(refusal), _) => return Err(refusal.into()),
    }
    Ok(())
}

fn jwk(input: &[u8]) -> Result<()> {
    round_trip(&serde_json::from_value::<PublicKey>(json::strict(input)?)?);
    Ok(())
}

fn dpop(input: &[u8]) -> Result<()> {
    let proof =
        Dpop::verify(str::from_utf8(input)?, &ProofTarget { token: Some(Digest::of("token")), ..REQUEST })?;
    assert!((NOW + WINDOW..=NOW + WINDOW * 3).contains(&proof.once.until));
    Ok(())
}

fn session(input: &[u8]) -> Result<()> {
    let jwt = SessionJwt::parse(str::from_utf8(input)?)?;
    let (claims, once) = jwt.verify(&jwt.verify_delegation(&KEYS, NOW)?, BANK, &REQUEST)?;
    assert!(claims.iss == jwt.claimed_issuer() && pap::is_id(&claims.sid) && once.until > NOW);
    Ok(())
}

fn pap_headers(input: &[u8]) -> Result<()> {
    let [version, extensions, approval] = lines(input)?;
    assert!(pap::approval(approval).values().all(|value| value.is_string() || value.is_i64()));
    (pap::is_served(version) && pap::declares(extensions, "operations", "1"))
        .then_some(())
        .context("not served")
}

fn operator(input: &[u8]) -> Result<()> {
    let issuers = [("https://register.example".to_owned(), KEYS.clone())].into();
    let statement =
        OperatorStatement::verify(str::from_utf8(input)?, &issuers, NOW).map_err(|why| anyhow!(why))?;
    assert!(statement.operator.until > NOW);
    round_trip(&statement.domain);
    round_trip(&statement.operator);
    Ok(())
}

/// The signer's directory, the query, and then a header a line.
fn signed_request(input: &[u8]) -> Result<()> {
    let [directory, query, headers] = lines(input)?;
    let headers = headers.lines().filter_map(|line| line.split_once(": "));
    let headers: Vec<_> = headers.map(|(name, value)| (name, value.as_bytes())).collect();
    let request = http_signature::SignedRequest {
        method: "POST",
        scheme: "https",
        authority: "bank.example",
        path: "/mcp",
        query: Some(query).filter(|query| !query.is_empty()),
        headers: &headers,
    };
    let claim = UnverifiedSignature::of(&request, NOW)?.context("no signature")?;
    let url = claim.directory();
    assert!(
        url.scheme() == "https" && url.path() == SignatureKeyDirectory::PATH && url.username().is_empty(),
        "{url}"
    );
    let verified = claim.verify(&serde_json::from_str(directory)?, NOW)?;
    assert_eq!(Some(verified.host.as_str()), url.host_str());
    Ok(verified.body.map_or(Ok(()), |digest| digest.check(b"{}"))?)
}

/// A registration and then, if there is one, an assertion. Each field is a line, in base64url.
fn passkey(input: &[u8]) -> Result<()> {
    let [created, attestation_object, client_data_json, authenticator_data, signature] =
        parts(input, b'\n').map(|field| String::from_utf8_lossy(field).into_owned());
    let party = RelyingParty::at(BANK).expect("it is an origin");
    let challenge = Digest::of("terms");
    let registration = Registration { client_data_json: created, attestation_object };
    let credential = party.verify_registration(&registration, &challenge)?;
    round_trip(&credential);
    if !signature.is_empty() {
        let credential_id = credential.id.clone();
        let assertion = Assertion { credential_id, client_data_json, authenticator_data, signature };
        party.verify_assertion(&assertion, &credential, &challenge)?;
        assert!(party.verify_assertion(&assertion, &credential, &Digest::ZERO).is_err());
    }
    Ok(())
}
