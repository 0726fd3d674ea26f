//! The two JWTs that SD-JWT VC and `jwt_vc_json` have in common: the issuer's and the holder's.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::{Binding, CredentialError, MAX_BYTES, check_period};
use crate::jose::{Audience, Jws, NumericDate, PublicKey};
use crate::x509::{IssuerSigner, Roots, SigningPurpose};

const MAX_HOLDER_AGE: SignedDuration = SignedDuration::from_mins(15);

pub(super) fn parse(compact: &str) -> Result<Jws, CredentialError> {
    let read = |compact: &str| Jws::parse_within(compact, MAX_BYTES).map_err(|_| CredentialError::Malformed);
    let unsigned = compact.strip_suffix('.').unwrap_or(compact);
    if unsigned.matches('.').count() == 1 {
        read(&format!("{unsigned}."))?;
        return Err(CredentialError::DetachedSignature);
    }
    read(compact)
}

/// The signer and the claims of a JWT whose `x5c` leads to `roots`.
pub(super) fn verify_issuer(
    jws: &Jws,
    roots: &Roots,
    signing_purpose: SigningPurpose,
    now: Timestamp,
) -> Result<(IssuerSigner, Value), CredentialError> {
    let x5c = jws.header().member("x5c").ok_or(CredentialError::UntrustedIssuer)?;
    // RFC 7515, section 4.1.6: base64, not base64url.
    let chain: Option<Vec<Vec<u8>>> =
        x5c.as_array().and_then(|all| all.iter().map(|one| STANDARD.decode(one.as_str()?).ok()).collect());
    let signer = roots.signer(&chain.ok_or(CredentialError::Malformed)?, signing_purpose, now)?;
    let claims = jws.verify_with(&signer.key).map_err(|_| CredentialError::BadSignature)?;
    Ok((signer, claims))
}

/// The times of RFC 7519, section 4.1.
pub(super) struct JwtTimes {
    pub(super) iat: Option<Timestamp>,
    pub(super) nbf: Option<Timestamp>,
    pub(super) exp: Option<Timestamp>,
}

impl JwtTimes {
    pub(super) fn checked(claims: &Value, now: Timestamp) -> Result<Self, CredentialError> {
        let time = |name: &str| {
            let date = claims.get(name).map(NumericDate::deserialize).transpose();
            date.map(|date| date.map(|date| date.0)).map_err(|_| CredentialError::Malformed)
        };
        let iat = time("iat")?;
        let nbf = time("nbf")?;
        let exp = time("exp")?;
        check_period(&[iat, nbf], &[exp], now)?;
        Ok(Self { iat, nbf, exp })
    }
}

/// The holder's key, from the issuer's claims (RFC 7800, section 3.2).
pub(super) fn confirmation_key(claims: &Value) -> Option<PublicKey> {
    PublicKey::deserialize(claims.pointer("/cnf/jwk")?).ok()
}

/// A credential that its issuer restricted to some verifiers must name us (RFC 7519, section 4.1.3).
pub(super) fn check_issuer_audience(claims: &Value, binding: &Binding<'_>) -> Result<(), CredentialError> {
    let Some(audience) = claims.get("aud") else { return Ok(()) };
    let audience = Audience::deserialize(audience).map_err(|_| CredentialError::Malformed)?;
    let named = our_names(binding.client_id, binding.origin).iter().any(|name| audience.contains(name));
    if named { Ok(()) } else { Err(CredentialError::WrongAudience) }
}

/// A relayed request is answered to its `client_id`; a browser's to the origin (OpenID4VP, appendix A.4).
fn our_names(client_id: &str, origin: &str) -> [String; 3] {
    let origin = origin.strip_suffix('/').unwrap_or(origin);
    [client_id.to_owned(), format!("origin:{origin}"), format!("origin:{origin}/")]
}

/// A key binding JWT, or a W3C presentation.
pub(super) struct HolderJwt {
    pub(super) jws: Jws,
    /// Unverified until [`Self::verify`] has passed.
    pub(super) claims: Value,
}

impl HolderJwt {
    pub(super) fn parse(compact: &str) -> Result<Self, CredentialError> {
        let jws = parse(compact)?;
        Ok(Self { claims: jws.unverified_claims().map_err(|_| CredentialError::Malformed)?, jws })
    }

    pub(super) fn nonce(&self) -> Option<&str> {
        self.claims.get("nonce")?.as_str()
    }

    pub(super) fn is_for_another(&self, client_id: &str, origin: &str) -> bool {
        self.claims.get("aud").is_some() && !self.is_for(client_id, origin)
    }

    /// Whether we are its only audience. A second audience could present it here as its own.
    fn is_for(&self, client_id: &str, origin: &str) -> bool {
        let audience = self.claims.get("aud").and_then(|audience| Audience::deserialize(audience).ok());
        audience
            .is_some_and(|audience| our_names(client_id, origin).iter().any(|name| audience.is_exactly(name)))
    }

    pub(super) fn verify(
        &self,
        key: &PublicKey,
        binding: &Binding<'_>,
        now: Timestamp,
    ) -> Result<(), CredentialError> {
        self.jws.verify_with::<Value>(key).map_err(|_| CredentialError::NoHolderBinding)?;
        if !self.is_for(binding.client_id, binding.origin) {
            return Err(CredentialError::WrongAudience);
        }
        if self.nonce() != Some(binding.nonce) {
            return Err(CredentialError::WrongNonce);
        }
        let times = JwtTimes::checked(&self.claims, now).map_err(|_| CredentialError::NoHolderBinding)?;
        if times.iat.is_some_and(|iat| now.duration_since(iat) > MAX_HOLDER_AGE) {
            return Err(CredentialError::NoHolderBinding);
        }
        Ok(())
    }
}
