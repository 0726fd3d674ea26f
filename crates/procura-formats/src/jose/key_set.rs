//! Sets of public keys, and choosing the one that a JWS names.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{Algorithm, JoseError, JwsHeader, PublicKey, SigningKey};

/// Bounds the verifications that one JWS without a `kid` can cost.
const MAX_KEYS: usize = 32;

/// The signature keys of a JWK Set (RFC 7517, section 5). Reading one with more than 32 is an error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeySet(Vec<KeySetEntry>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct KeySetEntry {
    key: PublicKey,
    kid: Option<String>,
    alg: Option<Algorithm>,
}

#[derive(Serialize, Deserialize)]
struct JwkSetDocument<K> {
    keys: Vec<K>,
}

impl KeySet {
    /// The one error in reading a set that quotes nothing of it.
    pub const TOO_MANY: &str = "a key set may hold at most 32 signature keys";

    /// The set of these keys' public halves.
    pub fn of(keys: &[&SigningKey]) -> Self {
        Self::of_public(keys.iter().map(|key| key.public()))
    }

    /// Each key goes by its thumbprint, as a [`SigningKey`] does.
    pub fn of_public<'a>(keys: impl IntoIterator<Item = &'a PublicKey>) -> Self {
        let entry = |key: &PublicKey| KeySetEntry {
            key: key.clone(),
            kid: Some(key.thumbprint().to_string()),
            alg: Some(key.own_algorithm()),
        };
        Self(keys.into_iter().map(entry).collect())
    }

    /// Whether the set has no usable key.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys that may have signed under `header`; never none.
    pub(super) fn candidates(&self, header: &JwsHeader) -> Result<Vec<&PublicKey>, JoseError> {
        let named = || self.0.iter().filter(|entry| header.kid.is_none() || entry.kid == header.kid);
        let keys: Vec<&PublicKey> =
            named().filter(|entry| entry.allows(header.alg)).map(|entry| &entry.key).collect();
        if !keys.is_empty() {
            Ok(keys)
        } else if header.kid.is_some() && named().next().is_some() {
            Err(JoseError::WrongAlgorithm)
        } else {
            Err(JoseError::UnknownKey)
        }
    }
}

impl KeySetEntry {
    /// RFC 8725, section 3.1: a key that names its algorithm is used with no other.
    fn allows(&self, algorithm: Algorithm) -> bool {
        self.key.fits(algorithm) && self.alg.is_none_or(|own| own == algorithm)
    }

    /// RFC 7517, section 5: a key that cannot be used is ignored.
    fn from_jwk(jwk: &Value) -> Option<Self> {
        #[derive(Deserialize)]
        struct JwkLabels {
            kid: Option<String>,
            alg: Option<Algorithm>,
            r#use: Option<String>,
            key_ops: Option<Vec<String>>,
        }

        let JwkLabels { kid, alg, r#use, key_ops } = JwkLabels::deserialize(jwk).ok()?;
        let key = PublicKey::from_jwk(jwk.as_object()?).ok()?;
        let usable = r#use.is_none_or(|purpose| purpose == "sig")
            && key_ops.is_none_or(|operations| operations.iter().any(|operation| operation == "verify"))
            && alg.is_none_or(|alg| key.fits(alg));
        usable.then_some(Self { key, kid, alg })
    }

    fn to_jwk(&self) -> BTreeMap<&'static str, String> {
        let mut jwk = self.key.members();
        jwk.insert("use", "sig".to_owned());
        jwk.extend(self.kid.clone().map(|kid| ("kid", kid)));
        jwk.extend(self.alg.map(|alg| ("alg", alg.to_string())));
        jwk
    }
}

impl Serialize for KeySet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        JwkSetDocument { keys: self.0.iter().map(KeySetEntry::to_jwk).collect() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for KeySet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let document = JwkSetDocument::<Value>::deserialize(deserializer)?;
        let entries: Vec<KeySetEntry> =
            document.keys.iter().filter_map(KeySetEntry::from_jwk).take(MAX_KEYS + 1).collect();
        if entries.len() > MAX_KEYS {
            return Err(de::Error::custom(Self::TOO_MANY));
        }
        Ok(Self(entries))
    }
}
