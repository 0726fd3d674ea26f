//! The error that every kind of key shares.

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
