//! Reading and verifying a compact JWS.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Algorithm, JoseError, KeySet, PublicKey};
use crate::{base64url, json};

const MAX_BYTES: usize = 16 * 1024;

/// A well-formed compact JWS whose signature has not been checked.
#[derive(Clone)]
pub struct Jws {
    header: JwsHeader,
    payload: Vec<u8>,
    signing_input: String,
    signature: Vec<u8>,
}

/// The protected header of a JWS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JwsHeader {
    /// The algorithm that the sender says it signed with.
    pub alg: Algorithm,
    /// The id of the key that the sender says it signed with.
    pub kid: Option<String>,
    /// The media type that says what kind of statement this is.
    pub typ: Option<String>,
    /// The key that the sender says it signed with. [`Jws::verify`] never uses it.
    pub jwk: Option<PublicKey>,
    members: Map<String, Value>,
}

impl Jws {
    /// Reads a compact JWS of up to 16 KiB, and checks only its form.
    pub fn parse(compact: &str) -> Result<Self, JoseError> {
        Self::parse_within(compact, MAX_BYTES)
    }

    /// As [`Self::parse`], for a format that has its own bound on size.
    pub fn parse_within(compact: &str, max_bytes: usize) -> Result<Self, JoseError> {
        if compact.len() > max_bytes {
            return Err(JoseError::TooLarge);
        }
        let (signing_input, signature) = compact.rsplit_once('.').ok_or(JoseError::NotCompact)?;
        let (header, payload) = signing_input.split_once('.').ok_or(JoseError::NotCompact)?;
        let decode = |part: &str| base64url::decode(part).ok_or(JoseError::NotCompact);
        let header = decode(header)?;
        let payload = decode(payload)?;
        let signature = decode(signature)?;

        let header = JwsHeader::read(object(&header, "header")?)?;
        object(&payload, "payload")?;
        Ok(Self { header, payload, signing_input: signing_input.to_owned(), signature })
    }

    /// The header, which is unverified until the signature has been checked.
    pub fn header(&self) -> &JwsHeader {
        &self.header
    }

    /// The claims, with no check of the signature. Use them only to find out whose keys to fetch.
    pub fn unverified_claims<T: DeserializeOwned>(&self) -> Result<T, JoseError> {
        // serde's own message would quote the claim's value.
        serde_json::from_slice(&self.payload).map_err(|_| JoseError::Claims)
    }

    /// Verifies with the key that `kid` names or, without one, with each key that fits the algorithm.
    pub fn verify<T: DeserializeOwned>(&self, keys: &KeySet) -> Result<T, JoseError> {
        if !keys.candidates(&self.header)?.into_iter().any(|key| self.check(key).is_ok()) {
            return Err(JoseError::BadSignature);
        }
        self.unverified_claims()
    }

    /// RFC 7515, section 4.1.9: a media type, whose `application/` may be left out.
    pub(crate) fn has_type(&self, expected: &str) -> bool {
        let typ = self.header.typ.as_deref().unwrap_or_default().to_ascii_lowercase();
        typ.strip_prefix("application/").unwrap_or(&typ).eq_ignore_ascii_case(expected)
    }

    /// As [`Self::verify`], for one kind of statement alone (RFC 8725, section 3.11).
    pub fn verify_typed<T: DeserializeOwned>(&self, typ: &str, keys: &KeySet) -> Result<T, JoseError> {
        if !self.has_type(typ) {
            return Err(JoseError::Header("typ"));
        }
        self.verify(keys)
    }

    /// Verifies the signature with this key, whatever `kid` says, and gives the claims.
    pub fn verify_with<T: DeserializeOwned>(&self, key: &PublicKey) -> Result<T, JoseError> {
        self.check(key)?;
        self.unverified_claims()
    }

    fn check(&self, key: &PublicKey) -> Result<(), JoseError> {
        key.verify(self.header.alg, self.signing_input.as_bytes(), &self.signature)
    }
}

/// A JWS is often a credential, so only its header is shown.
impl fmt::Debug for Jws {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jws").field("header", &self.header).finish_non_exhaustive()
    }
}

impl JwsHeader {
    /// Any member, as it was sent.
    pub fn member(&self, name: &str) -> Option<&Value> {
        self.members.get(name)
    }

    fn read(members: Map<String, Value>) -> Result<Self, JoseError> {
        // RFC 7515, section 4.1.11: an extension that is not understood makes the JWS invalid.
        if members.contains_key("crit") {
            return Err(JoseError::Critical);
        }
        let text = |name: &'static str| {
            let member = members.get(name);
            member.map(|value| value.as_str().map(str::to_owned).ok_or(JoseError::Header(name))).transpose()
        };
        let key = |jwk: &Value| {
            PublicKey::from_jwk(jwk.as_object().ok_or(JoseError::Header("jwk"))?)
                .map_err(JoseError::HeaderKey)
        };
        let alg = text("alg")?.ok_or(JoseError::Header("alg"))?;
        Ok(Self {
            alg: Algorithm::from_name(&alg).ok_or(JoseError::UnsupportedAlgorithm)?,
            kid: text("kid")?,
            typ: text("typ")?,
            jwk: members.get("jwk").map(key).transpose()?,
            members,
        })
    }
}

/// RFC 7515, section 4 and RFC 7519, section 4: objects whose names are unique.
fn object(bytes: &[u8], part: &'static str) -> Result<Map<String, Value>, JoseError> {
    match json::strict(bytes) {
        Ok(Value::Object(members)) => Ok(members),
        _ => Err(JoseError::NotObject(part)),
    }
}
