use std::fmt;
use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _};
use pem::{EncodeConfig, LineEnding, Pem};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Algorithm, JoseError, PublicKey};
use crate::{KeyError, base64url};

/// An ES256 private key.
#[derive(Clone)]
pub struct SigningKey {
    pair: Arc<EcdsaKeyPair>,
    public: PublicKey,
    kid: String,
}

impl SigningKey {
    pub fn generate() -> Result<Self, KeyError> {
        Self::new(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).map_err(|_| KeyError::Library)?)
    }

    /// Reads unencrypted PKCS#8.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        let pem = pem::parse(text).map_err(|_| KeyError::NotSigningKey)?;
        let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pem.contents());
        Self::new(pair.map_err(|_| KeyError::NotSigningKey)?)
    }

    fn new(pair: EcdsaKeyPair) -> Result<Self, KeyError> {
        // The point is uncompressed: a tag byte, then both coordinates.
        let coordinates = pair.public_key().as_ref().get(1..).and_then(|both| both.split_at_checked(32));
        let (x, y) = coordinates.ok_or(KeyError::Library)?;
        let public = PublicKey::p256(x, y)?;
        Ok(Self { pair: Arc::new(pair), kid: public.thumbprint().to_string(), public })
    }

    pub fn to_pem(&self) -> Result<String, KeyError> {
        let pkcs8 = self.pair.to_pkcs8v1().map_err(|_| KeyError::Library)?;
        let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
        Ok(pem::encode_config(&Pem::new("PRIVATE KEY", pkcs8.as_ref()), config))
    }

    /// The public key's thumbprint.
    pub fn kid(&self) -> &str {
        &self.kid
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// A compact JWS. `typ` keeps one kind of statement from passing for another (RFC 8725, section 3.11).
    pub fn sign<T: Serialize>(&self, typ: &str, claims: &T) -> Result<String, JoseError> {
        self.sign_with([("kid", json!(self.kid)), ("typ", json!(typ))], claims)
    }

    /// With these members in the header, beside `alg`.
    pub fn sign_with<'a, T: Serialize>(
        &self,
        members: impl IntoIterator<Item = (&'a str, Value)>,
        claims: &T,
    ) -> Result<String, JoseError> {
        let header =
            Value::from_iter(members.into_iter().chain([("alg", json!(Algorithm::ES256))])).to_string();
        let payload = serde_json::to_vec(claims).map_err(|_| JoseError::Claims)?;
        let input = format!("{}.{}", base64url::encode(header), base64url::encode(payload));
        let signature =
            self.pair.sign(&SystemRandom::new(), input.as_bytes()).map_err(|_| JoseError::Signing)?;
        Ok(format!("{input}.{}", base64url::encode(signature)))
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").field("kid", &self.kid).finish_non_exhaustive()
    }
}
