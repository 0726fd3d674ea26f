//! Signing with whichever key is current.

use std::sync::Arc;

use procura_evidence::KeyPurpose;
use procura_formats::jose::SigningKey;
use serde::Serialize;

use super::Keys;
use crate::clock::Clock;
use crate::error::ServiceError;

/// The gateway's keys together with the clock that says which of them sign now.
#[derive(Clone)]
pub(crate) struct KeySigner {
    pub(crate) keys: Arc<Keys>,
    pub(crate) clock: Clock,
}

impl KeySigner {
    /// The key that signs for `purpose` now.
    pub(crate) fn key(&self, purpose: KeyPurpose) -> Result<SigningKey, ServiceError> {
        self.keys.signing(purpose, self.clock.now()).map_err(|error| ServiceError::signing(purpose, error))
    }

    /// A JWS of type `typ` over `claims`.
    pub(crate) fn sign(
        &self,
        purpose: KeyPurpose,
        typ: &str,
        claims: &impl Serialize,
    ) -> Result<String, ServiceError> {
        self.key(purpose)?.sign(typ, claims).map_err(|error| ServiceError::signing(purpose, error))
    }
}
