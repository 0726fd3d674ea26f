//! The signed formats that Procura reads and writes. Nothing here does I/O or reads a clock.

pub mod base64url;
pub mod credential;
mod digest;
pub mod http_signature;
pub mod intent;
pub mod jose;
pub mod json;
pub mod log;
pub mod openid4vp;
pub mod pap;
pub mod random;
pub mod request_proof;
pub mod seal;
pub mod webauthn;
pub mod x401;
pub mod x509;

pub use digest::{Digest, ParseDigestError};

/// Why a key could not be read or made. No message holds any of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("the sealing key must be 32 random bytes in base64url, which is 43 characters")]
    NotSealKey,
    #[error(
        "the signing key must be a P-256 or Ed25519 key in PKCS#8 PEM, which starts with BEGIN PRIVATE KEY"
    )]
    NotSigningKey,
    #[error("the JWK holds private members; publish only the public half, and replace the key")]
    Private,
    #[error("the key must be P-256, P-384, P-521, Ed25519, or RSA of 2048 to 8192 bits")]
    Unsupported,
    #[error("the key's `{0}` member is missing or malformed")]
    Member(&'static str),
    #[error("the key's numbers do not make a valid public key")]
    Invalid,
    #[error("the cryptographic library failed to make or export a key")]
    Library,
}
