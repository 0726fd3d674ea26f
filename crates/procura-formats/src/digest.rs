//! SHA-256 hashes.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::base64url;

/// A SHA-256 hash, written in base64url.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

/// The text is not a SHA-256 hash in base64url.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a hash must be 32 bytes in base64url, which is 43 characters")]
pub struct ParseDigestError;

impl Digest {
    /// Thirty-two zero bytes, which are the hash of nothing that anybody knows.
    pub const ZERO: Self = Self([0; 32]);

    /// Hashes these bytes.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, bytes.as_ref()).as_ref());
        Self(hash)
    }

    /// Hashes a list so that moving a boundary between its parts changes the hash.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        Self::of(length_prefixed(parts))
    }

    /// The hash that has these raw bytes.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The hash's raw bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

/// Joins the parts, each after its length in eight big-endian bytes.
pub(crate) fn length_prefixed(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut joined = Vec::with_capacity(parts.iter().map(|part| 8 + part.as_ref().len()).sum());
    for part in parts.iter().map(AsRef::as_ref) {
        joined.extend_from_slice(&(part.len() as u64).to_be_bytes());
        joined.extend_from_slice(part);
    }
    joined
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&base64url::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Digest({self})")
    }
}

impl FromStr for Digest {
    type Err = ParseDigestError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        base64url::decode(text).and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or(ParseDigestError)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_sha_256_in_base64url() {
        let text = "ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0";
        assert_eq!(Digest::of("abc").to_string(), text);
        assert_eq!(serde_json::to_value(Digest::of("abc")).unwrap(), text);
        assert_eq!(serde_json::from_value::<Digest>(text.into()).unwrap(), Digest::of("abc"));
        assert_eq!("AAAA".parse::<Digest>(), Err(ParseDigestError));
    }

    #[test]
    fn parts_keep_their_boundaries() {
        assert_eq!(Digest::of_parts(&[b"ab"]), Digest::of(b"\0\0\0\0\0\0\0\x02ab"));
        assert_ne!(Digest::of_parts(&[b"ab", b"c"]), Digest::of_parts(&[b"a", b"bc"]));
    }
}
