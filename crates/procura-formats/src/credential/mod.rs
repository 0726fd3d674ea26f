//! Credentials as a wallet presents them (OpenID4VP 1.0, appendix B): SD-JWT VC, mdoc and `jwt_vc_json`.

mod cbor;
mod cose;
mod disclosures;
mod jwt;
mod jwt_vc;
mod mdoc;
mod sd_jwt;
mod status;
#[cfg(test)]
mod tests;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use status::StatusListEntry;

use crate::Digest;
use crate::x509::{CLOCK_SKEW, ChainError, Roots};

const MAX_BYTES: usize = 48 * 1024;

/// Of an SD-JWT, and of an mdoc's items.
const MAX_DISCLOSURES: usize = 200;

const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Format {
    #[serde(rename = "dc+sd-jwt")]
    SdJwt,
    #[serde(rename = "mso_mdoc")]
    Mdoc,
    #[serde(rename = "jwt_vc_json")]
    JwtVc,
}

/// What the holder must have signed for.
#[derive(Clone, Copy, Debug)]
pub struct Binding<'a> {
    pub client_id: &'a str,
    /// As a browser writes it, with no trailing slash: an mdoc's transcript hashes these very bytes.
    pub origin: &'a str,
    pub nonce: &'a str,
    /// The thumbprint of the key that the response was encrypted to, if it was.
    pub encryption_key: Option<Digest>,
}

/// One well-formed entry of a `vp_token`, not yet verified.
pub struct Presentation(Box<ParsedPresentation>);

enum ParsedPresentation {
    SdJwt(sd_jwt::SdJwt),
    Mdoc(mdoc::MdocDocument),
    JwtVc(jwt_vc::JwtVc),
}

impl Presentation {
    pub fn parse(format: Format, text: &str) -> Result<Self, CredentialError> {
        if text.len() > MAX_BYTES {
            return Err(CredentialError::TooLarge);
        }
        Ok(Self(Box::new(match format {
            Format::SdJwt => ParsedPresentation::SdJwt(sd_jwt::SdJwt::parse(text)?),
            Format::Mdoc => ParsedPresentation::Mdoc(mdoc::MdocDocument::parse(text)?),
            Format::JwtVc => ParsedPresentation::JwtVc(jwt_vc::JwtVc::parse(text)?),
        })))
    }

    /// For finding the request that this answers, and nothing else. An mdoc does not say.
    pub fn claimed_nonce(&self) -> Option<&str> {
        self.holder()?.nonce()
    }

    /// Whether it claims an audience, and not ours. An mdoc claims none.
    pub fn is_for_another(&self, client_id: &str, origin: &str) -> bool {
        self.holder().is_some_and(|holder| holder.is_for_another(client_id, origin))
    }

    /// Checks everything but the status, which needs a fetch. The issuer's chain is judged first.
    pub fn verify(
        &self,
        roots: &Roots,
        binding: &Binding<'_>,
        now: Timestamp,
    ) -> Result<Credential, CredentialError> {
        match &*self.0 {
            ParsedPresentation::SdJwt(sd_jwt) => sd_jwt.verify(roots, binding, now),
            ParsedPresentation::Mdoc(document) => document.verify(roots, binding, now),
            ParsedPresentation::JwtVc(jwt_vc) => jwt_vc.verify(roots, binding, now),
        }
    }

    fn holder(&self) -> Option<&jwt::HolderJwt> {
        match &*self.0 {
            ParsedPresentation::SdJwt(sd_jwt) => sd_jwt.holder.as_ref(),
            ParsedPresentation::Mdoc(_) => None,
            ParsedPresentation::JwtVc(jwt_vc) => jwt_vc.holder.as_ref(),
        }
    }
}

impl fmt::Debug for Presentation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = match *self.0 {
            ParsedPresentation::SdJwt(_) => Format::SdJwt,
            ParsedPresentation::Mdoc(_) => Format::Mdoc,
            ParsedPresentation::JwtVc(_) => Format::JwtVc,
        };
        f.debug_struct("Presentation").field("format", &format).finish_non_exhaustive()
    }
}

/// What a trusted issuer says of the holder. Only [`Presentation::verify`] makes one.
#[derive(Clone)]
#[non_exhaustive]
pub struct Credential {
    /// The `vct`, the `docType`, or the W3C credential's `type`.
    pub types: Vec<String>,
    /// The subject of the certificate that signed.
    pub signer: String,
    /// What a DCQL claim path walks. An mdoc's dates are strings, and its byte strings base64url.
    pub claims: Value,
    pub issued_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    /// Still to be checked.
    pub status: Option<StatusListEntry>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential")
            .field("types", &self.types)
            .field("signer", &self.signer)
            .finish_non_exhaustive()
    }
}

/// Why a presentation was refused. No message quotes a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CredentialError {
    #[error("the presentation is not well formed for its credential format")]
    Malformed,
    #[error("the presentation is over 48 KiB, 200 disclosures, 5 certificates or 32 levels of nesting")]
    TooLarge,
    #[error(
        "the issuer's or the holder's signature is missing; hosted wallets that sell it separately are not \
         supported, so use a wallet that sends it"
    )]
    DetachedSignature,
    #[error("the credential has no certificate chain that leads to a trusted issuer")]
    UntrustedIssuer,
    #[error("the certificate that signed the credential is a CA, or is not for signatures")]
    LeafMayNotSign,
    #[error("the issuer's signature does not match the credential")]
    BadSignature,
    #[error("the credential or its issuer's certificate has expired; get a new credential")]
    Expired,
    #[error("the credential or its issuer's certificate is not valid yet")]
    NotYetValid,
    #[error("the presentation lacks a fresh signature for this request by the key that the credential names")]
    NoHolderBinding,
    #[error("the presentation was made for another verifier")]
    WrongAudience,
    #[error("the presentation answers another request")]
    WrongNonce,
    #[error("the presentation discloses something that the issuer did not sign")]
    UnreferencedDisclosure,
    #[error("the presentation holds the same disclosure or digest twice")]
    RepeatedDisclosure,
    #[error("a disclosure would replace a claim that is already there")]
    OverwritingDisclosure,
    #[error("the issuer has revoked or suspended the credential")]
    Revoked,
    #[error("the credential's status list is unavailable, untrusted or of an unsupported kind")]
    StatusUnavailable,
}

impl From<ChainError> for CredentialError {
    fn from(error: ChainError) -> Self {
        match error {
            ChainError::TooLong => Self::TooLarge,
            ChainError::Malformed => Self::Malformed,
            ChainError::UntrustedIssuer => Self::UntrustedIssuer,
            ChainError::LeafMayNotSign => Self::LeafMayNotSign,
            ChainError::UnsupportedKey => Self::BadSignature,
            ChainError::Expired => Self::Expired,
            ChainError::NotYetValid => Self::NotYetValid,
        }
    }
}

/// Refuses a time before any of `starts` or from any of `ends` on (RFC 7519, sections 4.1.4 and 4.1.5).
fn check_period(
    starts: &[Option<Timestamp>],
    ends: &[Option<Timestamp>],
    now: Timestamp,
) -> Result<(), CredentialError> {
    if ends.iter().flatten().any(|end| now.duration_since(*end) >= CLOCK_SKEW) {
        return Err(CredentialError::Expired);
    }
    if starts.iter().flatten().any(|start| start.duration_since(now) > CLOCK_SKEW) {
        return Err(CredentialError::NotYetValid);
    }
    Ok(())
}
