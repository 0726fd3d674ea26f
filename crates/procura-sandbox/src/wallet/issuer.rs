//! The issuer: its certificates, the SD-JWT credentials that it signs, and their Token Status List.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use jiff::Timestamp;
use procura_formats::jose::{PublicKey, SigningKey};
use procura_formats::{Digest, base64url, random};
use procura_service::keys::write_private;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_ECDSA_P521_SHA512,
};
use serde_json::{Value, json};

use super::{CredentialHolder, STATUS_PATH};

pub(super) const VCT: &str = "urn:eudi:pid:1";
/// The claims that a holder may disclose, each with what a page calls it.
pub(super) const CLAIMS: [(&str, &str); 5] = [
    ("given_name", "Given name"),
    ("family_name", "Family name"),
    ("birth_date", "Date of birth"),
    ("document_number", "Document number"),
    ("address", "Address"),
];

const ROOT: &str = "root.pem";
const CHAIN: &str = "chain.pem";
const KEY: &str = "key.pem";
const CREDENTIAL_SECONDS: i64 = 365 * 24 * 3600;
const STATUS_LIST_SECONDS: i64 = 3600;

pub(super) struct Issuer {
    url: String,
    key: SigningKey,
    x5c: Value,
    revoked: Mutex<BTreeSet<u16>>,
}

pub(super) struct IssuedCredential {
    jwt: String,
    disclosures: Vec<(&'static str, String)>,
}

impl IssuedCredential {
    /// The SD-JWT with the chosen disclosures, up to where the key binding goes.
    pub(super) fn disclosing(&self, is_chosen: impl Fn(&'static str) -> bool) -> String {
        let chosen = self.disclosures.iter().filter(|(name, _)| is_chosen(name)).map(|(_, text)| text);
        std::iter::once(&self.jwt).chain(chosen).flat_map(|part| [part.as_str(), "~"]).collect()
    }
}

impl Issuer {
    pub(super) fn open(dir: &Path, url: &str, now: Timestamp) -> Result<Self> {
        if !dir.join(ROOT).exists() {
            create(dir, now).with_context(|| format!("cannot make an issuer in {}", dir.display()))?;
        }
        let read = |name: &str| {
            let path = dir.join(name);
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self {
            url: url.to_owned(),
            key: SigningKey::from_pem(&read(KEY)?)?,
            x5c: pem::parse_many(read(CHAIN)?)?.iter().map(|each| STANDARD.encode(each.contents())).collect(),
            revoked: Mutex::default(),
        })
    }

    pub(super) fn issue(
        &self,
        person: &CredentialHolder,
        holder: &PublicKey,
        now: Timestamp,
    ) -> Result<IssuedCredential> {
        let values = [
            json!(person.given_name),
            json!(person.family_name),
            json!(person.birth_date),
            json!(format!("SBX-{:05}", index(person))),
            json!({ "street_address": "1 Sandbox Street", "locality": "Sandbox", "country": "US" }),
        ];
        let disclose =
            |name, value| base64url::encode(json!([random::text::<16>(), name, value]).to_string());
        let disclosures: Vec<_> =
            CLAIMS.into_iter().zip(values).map(|((name, _), value)| (name, disclose(name, value))).collect();
        // RFC 9901, section 4.2.4.1: sorted, so that their order says nothing.
        let digests: BTreeSet<Digest> = disclosures.iter().map(|(_, text)| Digest::of(text)).collect();
        let claims = json!({
            "iss": self.url,
            "vct": VCT,
            "iat": now.as_second(),
            "exp": now.as_second() + CREDENTIAL_SECONDS,
            "cnf": { "jwk": holder },
            "status": { "status_list": { "idx": index(person), "uri": self.status_url() } },
            "_sd": digests,
            "_sd_alg": "sha-256",
        });
        Ok(IssuedCredential { jwt: self.sign("dc+sd-jwt", &claims)?, disclosures })
    }

    pub(super) fn revoke(&self, person: &CredentialHolder) {
        self.revoked.lock().unwrap_or_else(PoisonError::into_inner).insert(index(person));
    }

    /// One bit an entry, counted from each byte's lowest (Token Status List, section 4.1).
    pub(super) fn status_list(&self, now: Timestamp) -> Result<String> {
        let mut bits = vec![0_u8; (usize::from(u16::MAX) + 1) / 8];
        for index in self.revoked.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            *bits.get_mut(usize::from(index / 8)).context("the status list is too short")? |=
                1 << (index % 8);
        }
        let mut compressed = ZlibEncoder::new(Vec::new(), Compression::best());
        compressed.write_all(&bits)?;
        let claims = json!({
            "iss": self.url,
            "sub": self.status_url(),
            "iat": now.as_second(),
            "exp": now.as_second() + STATUS_LIST_SECONDS,
            "status_list": { "bits": 1, "lst": base64url::encode(compressed.finish()?) },
        });
        self.sign("statuslist+jwt", &claims)
    }

    fn status_url(&self) -> String {
        format!("{}{STATUS_PATH}", self.url)
    }

    fn sign(&self, typ: &str, claims: &Value) -> Result<String> {
        Ok(self.key.sign_with([("typ", json!(typ)), ("x5c", self.x5c.clone())], claims)?)
    }
}

/// A person's entry in the status list. It follows from who they are, so the issuer keeps no register.
fn index(person: &CredentialHolder) -> u16 {
    let parts = [&person.given_name, &person.family_name, &person.birth_date].map(|part| part.as_bytes());
    let [high, low, ..] = *Digest::of_parts(&parts).as_bytes();
    u16::from_be_bytes([high, low])
}

/// Makes the issuer's key and its chain of three certificates. Each is on another curve, as in a real issuer's chain.
/// The keys of the two authorities are thrown away.
fn create(dir: &Path, now: Timestamp) -> Result<()> {
    let params = |name: &str, is_ca: IsCa, usage: KeyUsagePurpose| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = is_ca;
        params.not_after =
            rcgen::date_time_ymd(i32::from(procura_rules::text::day_of(now).year()) + 20, 1, 1);
        params.key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        params
    };
    let authority = |name: &str, below: u8| {
        params(name, IsCa::Ca(BasicConstraints::Constrained(below)), KeyUsagePurpose::KeyCertSign)
    };
    let root = CertifiedIssuer::self_signed(
        authority("Sandbox identity root", 1),
        KeyPair::generate_for(&PKCS_ECDSA_P521_SHA512)?,
    )?;
    let intermediate = CertifiedIssuer::signed_by(
        authority("Sandbox identity authority", 0),
        KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384)?,
        &root,
    )?;
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let leaf = params("Sandbox identity issuer", IsCa::ExplicitNoCa, KeyUsagePurpose::DigitalSignature)
        .signed_by(&key, &intermediate)?;

    write_private(&dir.join(KEY), key.serialize_pem())?;
    write_private(&dir.join(CHAIN), [leaf.pem(), intermediate.pem()].concat())?;
    // Last, since it marks the directory as whole.
    Ok(write_private(&dir.join(ROOT), root.pem())?)
}
