//! The signature algorithms.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A public-key signature algorithm (RFC 7518, section 3.1). `none` and HMAC have no place here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Algorithm {
    /// ECDSA on P-256, with SHA-256.
    ES256,
    /// ECDSA on P-384, with SHA-384.
    ES384,
    /// ECDSA on P-521, with SHA-512.
    ES512,
    /// RSA PKCS#1 v1.5, with SHA-256.
    RS256,
    /// RSA PKCS#1 v1.5, with SHA-384.
    RS384,
    /// RSA PKCS#1 v1.5, with SHA-512.
    RS512,
    /// RSA-PSS, with SHA-256.
    PS256,
    /// RSA-PSS, with SHA-384.
    PS384,
    /// RSA-PSS, with SHA-512.
    PS512,
    /// EdDSA, on Ed25519 only. The name `Ed25519` is read as this too.
    #[serde(alias = "Ed25519")]
    EdDSA,
}

impl Algorithm {
    /// Every supported algorithm.
    pub const ALL: [Self; 10] = [
        Self::ES256,
        Self::ES384,
        Self::ES512,
        Self::RS256,
        Self::RS384,
        Self::RS512,
        Self::PS256,
        Self::PS384,
        Self::PS512,
        Self::EdDSA,
    ];

    /// The algorithm's name in a JWS header.
    pub fn name(self) -> &'static str {
        match self {
            Self::ES256 => "ES256",
            Self::ES384 => "ES384",
            Self::ES512 => "ES512",
            Self::RS256 => "RS256",
            Self::RS384 => "RS384",
            Self::RS512 => "RS512",
            Self::PS256 => "PS256",
            Self::PS384 => "PS384",
            Self::PS512 => "PS512",
            Self::EdDSA => "EdDSA",
        }
    }

    /// The algorithm that a JWS header names, if it is supported.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name)).ok()
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
