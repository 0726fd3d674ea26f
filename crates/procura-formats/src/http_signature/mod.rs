//! Web Bot Auth (draft-meunier-webbotauth-httpsig-protocol), a profile of HTTP Message Signatures (RFC 9421).
//!
//! [`UnverifiedSignature::of`] reads a request and says which [`SignatureKeyDirectory`] to fetch. Only [`UnverifiedSignature::verify`] names a signer.

mod content_digest;
mod directory;
mod message;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use sfv::{Item, ListEntry, Parser};
use url::Url;

pub use self::content_digest::ContentDigest;
pub use self::directory::SignatureKeyDirectory;
use self::message::MessageSignature;
pub use self::message::SignedRequest;
use crate::Digest;
use crate::request_proof::{ReplayMarker, WINDOW};

/// The `tag` parameter that marks a signature as Web Bot Auth.
pub const TAG: &str = "web-bot-auth";
/// The longest that the draft recommends.
const MAX_LIFE: SignedDuration = SignedDuration::from_hours(24);

/// The thumbprints of the keys in RFC 9421, appendix B.1, whose private halves are public.
const TEST_KEYS: [&str; 4] = [
    "BHj8s0GPnMEQtkaULIM-PLgEhLBbuGUQ1vMxmBWZzEo",
    "oD0HwocPBSfpNy5W3bpJeyFGY_IQ_YpqxSjQ3Yd-CLA",
    "ydQXMtvbsOsZyFir-Y7A8t7fKEM1gbKPvyFkdpu4fvI",
    "poqkLGiymh_W0uP6PZFw-dvez3QJT5SolqXBCW38r0U",
];

/// What is wrong, worded to follow "the signature". No message quotes the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    /// The named header is missing, too long or malformed.
    #[error("has a {0} header that is missing, longer than 8 KiB, or not a structured field (RFC 9651)")]
    Field(&'static str),
    /// The named parameter of the signature is missing or of the wrong type.
    #[error("has a `{0}` parameter that is missing or has the wrong type")]
    Parameter(&'static str),
    /// The list of covered components has a repeat, or is too long.
    #[error("covers a component twice, or more than 32 of them")]
    Components,
    /// A covered component is not in the request exactly once.
    #[error("covers a header, a member or a query parameter that the request lacks, or repeats")]
    Absent,
    /// A covered component is of an unsupported kind.
    #[error("covers a component that is not supported; of their parameters, only `key` and `name` are")]
    Unsupported,
    /// The signature does not cover the host, so it could have been made for another site.
    #[error("must cover @authority or @target-uri")]
    NoAuthority,
    /// The signature does not cover the headers of the request's PAP session.
    #[error("must cover poppy-session, and authorization if that is sent, in a PAP session")]
    NoSession,
    /// The signature does not cover the header that names its signer.
    #[error("must cover one member of a Signature-Agent header")]
    NoAgent,
    /// The signer is not named by an HTTPS origin.
    #[error("must have an HTTPS origin as its Signature-Agent")]
    NotOrigin,
    /// The signature is dated in the future.
    #[error("was created more than a minute from now; check the clock")]
    Early,
    /// The signature has expired.
    #[error("has expired; sign the request again")]
    Expired,
    /// The signature lasts too long, or expires before its creation.
    #[error("must expire within 24 hours after its creation")]
    Life,
    /// The signer's directory does not have the key.
    #[error("has a keyid that is not the thumbprint of a current key in the Signature-Agent's directory")]
    UnknownKey,
    /// The key is one whose private half is published.
    #[error("uses a test key from RFC 9421, with which anybody can sign; make a key of your own")]
    TestKey,
    /// The algorithm is unsupported, or does not fit the key.
    #[error(
        "must use ed25519, ecdsa-p256-sha256, ecdsa-p384-sha384, rsa-pss-sha512 or rsa-v1_5-sha256, as fits its key"
    )]
    Algorithm,
    /// The signature is wrong for this request.
    #[error("does not match the request as it reached the gateway's public URL")]
    Mismatch,
    /// The covered `Content-Digest` has no supported hash.
    #[error("covers a Content-Digest that has neither sha-256 nor sha-512")]
    NoDigest,
    /// The body does not have the covered hash.
    #[error("covers a Content-Digest that does not match the body")]
    Body,
}

/// A signature that fits the profile and is in date. Until it is verified, it says nothing of who made it.
#[derive(Debug)]
pub struct UnverifiedSignature {
    signature: MessageSignature,
    directory: Url,
    expires: Timestamp,
    body: Option<ContentDigest>,
}

/// A signature by a key that its host publishes. The caller has two checks left to make: the nonce and the body.
#[derive(Debug)]
pub struct VerifiedSignature {
    /// The signer's host, in lower case and with no port.
    pub host: String,
    /// The signature's nonce, if it has one. The caller must refuse a second use of it.
    pub once: Option<ReplayMarker>,
    /// The hashes that the caller must check the body against, if the signature covers the body.
    pub body: Option<ContentDigest>,
}

impl UnverifiedSignature {
    /// The first signature with the tag whose keys are in a directory. `None` is a request that has no such one.
    pub fn of(request: &SignedRequest<'_>, now: Timestamp) -> Result<Option<Self>, SignatureError> {
        for signature in MessageSignature::tagged(request, TAG)? {
            let signature = signature?;
            if let Some(directory) = directory_of(&signature, request)? {
                return Self::check(signature, directory, request, now).map(Some);
            }
        }
        Ok(None)
    }

    fn check(
        signature: MessageSignature,
        directory: Url,
        request: &SignedRequest<'_>,
        now: Timestamp,
    ) -> Result<Self, SignatureError> {
        // Or a signature that was sent to another site would work here.
        if signature.covered("@authority").chain(signature.covered("@target-uri")).next().is_none() {
            return Err(SignatureError::NoAuthority);
        }
        // PAP 5.3, "Operator signatures": otherwise the signature could be moved to another session.
        let is_sent = |name| request.field(name).is_some();
        let is_left_out = |name| is_sent(name) && !signature.covered(name).any(|key| key.is_none());
        if is_left_out("poppy-session") || is_sent("poppy-session") && is_left_out("authorization") {
            return Err(SignatureError::NoSession);
        }
        let created = signature.time("created")?;
        let expires = signature.time("expires")?;
        let life = expires.duration_since(created);
        if life.is_negative() || life > MAX_LIFE {
            return Err(SignatureError::Life);
        }
        if created.duration_since(now) > WINDOW {
            return Err(SignatureError::Early);
        }
        if now > expires {
            return Err(SignatureError::Expired);
        }
        let body = ContentDigest::covered_by(&signature, request)?;
        Ok(Self { signature, directory, expires, body })
    }

    /// The address from which to fetch the signer's keys.
    pub fn directory(&self) -> &Url {
        &self.directory
    }

    /// `directory` must be what [`Self::directory`] served: a key counts only for the site that publishes it.
    pub fn verify(
        &self,
        directory: &SignatureKeyDirectory,
        now: Timestamp,
    ) -> Result<VerifiedSignature, SignatureError> {
        let key_id = self.signature.text("keyid")?.ok_or(SignatureError::Parameter("keyid"))?;
        let host = self.directory.host_str().ok_or(SignatureError::NotOrigin)?;
        // "Test and Demonstration Keys". No operator has a name that is kept for tests (RFC 6761).
        if TEST_KEYS.contains(&key_id) && !matches!(host.rsplit('.').next(), Some("test" | "localhost")) {
            return Err(SignatureError::TestKey);
        }
        let (key, algorithm) = directory.key(key_id, self.signature.text("alg")?, now)?;
        self.signature.verify(&key, algorithm)?;
        let once = self.signature.text("nonce")?.map(|nonce| ReplayMarker {
            id: Digest::of_parts(&[b"web bot auth", key_id.as_bytes(), nonce.as_bytes()]),
            // A while longer, for nodes whose clocks differ.
            until: self.expires + WINDOW,
        });
        Ok(VerifiedSignature { host: host.to_owned(), once, body: self.body.clone() })
    }
}

/// `None` where the member is of another type. Those have a path of the signer's choice, and so do not show that
/// whoever runs the host stands behind the keys ("Binding a Key to a Web Origin"). A member that is more than an origin
/// must be ignored too ("Key Distribution and Discovery").
fn directory_of(
    signature: &MessageSignature,
    request: &SignedRequest<'_>,
) -> Result<Option<Url>, SignatureError> {
    let agent = agent_of(signature, request)?;
    let kind = agent.params.get("type");
    if kind.is_some_and(|kind| kind.as_token().is_none_or(|kind| kind.as_str() != "directory")) {
        return Ok(None);
    }
    let url = agent.bare_item.as_string().and_then(|text| Url::parse(text.as_str()).ok());
    let url = url.filter(|url| url.scheme() == "https").ok_or(SignatureError::NotOrigin)?;
    let is_origin = url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
    Ok(url.join(SignatureKeyDirectory::PATH).ok().filter(|_| is_origin))
}

/// A signature is never put down to a member that it does not cover ("Multiple Signatures").
fn agent_of(signature: &MessageSignature, request: &SignedRequest<'_>) -> Result<Item, SignatureError> {
    const NAME: &str = "Signature-Agent";
    let keys: Vec<Option<&str>> = signature.covered("signature-agent").collect();
    if keys.is_empty() {
        return Err(SignatureError::NoAgent);
    }
    // The earlier form, which signers still send.
    if let Some(bare) = request.field(NAME).filter(|value| value.starts_with('"')) {
        return Parser::new(&bare).parse().map_err(|_| SignatureError::Field(NAME));
    }
    let mut members = request.dictionary(NAME).ok_or(SignatureError::Field(NAME))?;
    members.retain(|name, _| keys.iter().any(|key| key.is_none_or(|key| key == name.as_str())));
    // A proxy may change a label, but not the name of a member.
    let only = members.values().next().filter(|_| members.len() == 1);
    match members.get(signature.label()).or(only) {
        Some(ListEntry::Item(item)) => Ok(item.clone()),
        _ => Err(SignatureError::NoAgent),
    }
}
