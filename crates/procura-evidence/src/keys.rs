//! The keys file: a JWK Set (RFC 7517) in which each key says what it is for. It is all that a verifier trusts.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use procura_formats::jose::{Algorithm, KeySet, PublicKey};
use procura_formats::x509::{self, Roots};
use procura_rules::Name;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What one of the bank's keys signs. The bank has a key for each purpose, so that one kind of signature cannot pass
/// for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyPurpose {
    /// Signs the terms that a customer is offered, and receipts.
    Revision,
    /// Signs the statement that tells the bank's API which agent acts for which customer.
    Statement,
    /// Signs layer 1 of Verifiable Intent.
    Intent,
    /// Signs the requests for an identity proof that go to wallets.
    Request,
    /// Signs the log's checkpoints.
    Log,
    /// Signs the manifests of packages.
    Package,
}

impl KeyPurpose {
    /// Every purpose.
    pub const ALL: [Self; 6] =
        [Self::Revision, Self::Statement, Self::Intent, Self::Request, Self::Log, Self::Package];

    /// The purpose's name in the keys file and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Revision => "revision",
            Self::Statement => "statement",
            Self::Intent => "intent",
            Self::Request => "request",
            Self::Log => "log",
            Self::Package => "package",
        }
    }

    /// The algorithm of keys for this purpose. The log and packages use Ed25519, because other tools for signed notes
    /// expect it and because nobody can turn one valid signature into another.
    pub fn algorithm(self) -> Algorithm {
        if matches!(self, Self::Log | Self::Package) { Algorithm::EdDSA } else { Algorithm::ES256 }
    }
}

impl fmt::Display for KeyPurpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Every key that the bank signs with or ever did, and the roots of the issuers whose credentials it takes.
#[derive(Clone, Debug, Default)]
pub struct BankKeys {
    /// The bank's own public keys, by purpose.
    pub own: BTreeMap<KeyPurpose, Vec<PublicKey>>,
    /// The root certificates of each issuer of identity credentials, by the issuer's name in the configuration.
    pub issuers: BTreeMap<Name, Roots>,
}

#[derive(Deserialize)]
struct IssuerRootJwk {
    issuer: Name,
    x5c: [String; 1],
    #[serde(default)]
    any_purpose: bool,
}

/// One issuer's root certificates in DER, as they are collected from the file.
struct IssuerCertificates {
    certificates: Vec<Vec<u8>>,
    any_purpose: bool,
}

impl BankKeys {
    /// The bank's keys for one purpose.
    pub fn of(&self, purpose: KeyPurpose) -> &[PublicKey] {
        self.own.get(&purpose).map_or(&[], Vec::as_slice)
    }

    /// The bank's keys for one purpose, as a set that verifies a JWS.
    pub fn set(&self, purpose: KeyPurpose) -> KeySet {
        KeySet::of_public(self.of(purpose))
    }

    /// Reads a keys file. A key for an unknown purpose is ignored (RFC 7517, section 5). The error is a sentence for
    /// whoever gave the file.
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct KeysFile {
            keys: Vec<Value>,
        }
        let document: KeysFile =
            serde_json::from_str(text.trim_start_matches('\u{FEFF}')).map_err(|error| {
                format!("this is not a JWK Set, as `procura keys export` prints one: {error}")
            })?;
        let mut keys = Self::default();
        let mut roots = BTreeMap::<Name, IssuerCertificates>::new();
        for (number, jwk) in (1..).zip(&document.keys) {
            let damaged = |error: &dyn fmt::Display| format!("key {number} is damaged: {error}");
            let purpose = jwk.get("purpose").unwrap_or(&Value::Null);
            if let Ok(purpose) = KeyPurpose::deserialize(purpose) {
                keys.own
                    .entry(purpose)
                    .or_default()
                    .push(PublicKey::deserialize(jwk).map_err(|error| damaged(&error))?);
            } else if purpose == "issuer" {
                let IssuerRootJwk { issuer, x5c: [der], any_purpose } =
                    IssuerRootJwk::deserialize(jwk).map_err(|error| damaged(&error))?;
                let der = BASE64_STANDARD.decode(der).map_err(|error| damaged(&error))?;
                roots
                    .entry(issuer)
                    .or_insert(IssuerCertificates { certificates: Vec::new(), any_purpose })
                    .certificates
                    .push(der);
            }
        }
        for (issuer, IssuerCertificates { certificates, any_purpose }) in roots {
            let roots = Roots::from_der(certificates)
                .map_err(|_| format!("a root of the issuer {issuer} is damaged"))?;
            keys.issuers.insert(issuer, roots.for_any_purpose(any_purpose));
        }
        if keys.own.is_empty() {
            return Err("no key here says what it is for. Ask the bank for the file that `procura keys export` prints".to_owned());
        }
        Ok(keys)
    }

    /// The keys file, as [`Self::parse`] reads it.
    pub fn to_json(&self) -> Value {
        let own = self.own.iter().flat_map(|(purpose, keys)| {
            keys.iter().map(move |key| {
                jwk(key, json!({ "purpose": purpose, "use": "sig", "alg": key.own_algorithm() }))
            })
        });
        let roots = self.issuers.iter().flat_map(|(issuer, roots)| {
            roots.certificates().iter().filter_map(move |der| {
                let x5c = [BASE64_STANDARD.encode(der)];
                let any_purpose = roots.is_for_any_purpose();
                Some(jwk(
                    &x509::key_of(der)?,
                    json!({ "purpose": "issuer", "issuer": issuer, "x5c": x5c, "any_purpose": any_purpose }),
                ))
            })
        });
        json!({ "keys": own.chain(roots).collect::<Vec<_>>() })
    }
}

fn jwk(key: &PublicKey, labels: Value) -> Value {
    let parts = [json!(key), json!({ "kid": key.thumbprint() }), labels];
    parts
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
