//! Verifies a chain in three steps: [`intent`] for layers 1 and 2, [`MandatePair::bind`] for layer 3, and
//! [`BoundFulfilment::authorize`] for the constraints.

mod layer3;
mod pairing;

use jiff::Timestamp;
use serde_json::Value;

pub use layer3::{BoundFulfilment, Presented};
pub use pairing::MandatePair;
pub(super) use pairing::open_pairs;

use super::mandate::KeyConfirmation;
use super::token::{DELEGATING, LayerToken, ROOT, TERMINAL};
use super::{Instrument, IntentError, LayerError, SubjectProfile, VerifiedIntent, require};
use crate::Digest;
use crate::jose::{KeySet, PublicKey};

/// How far a signer's clock may be from ours (Format, section 13.4).
const SKEW_SECONDS: i64 = 300;
/// The longest that a layer 3 may last (Format, section 5.3).
pub(super) const MAX_LAYER3_SECONDS: i64 = 3600;
/// Format, section 3.3: the claims that no profile defines.
pub(super) const LAYER1_CLAIMS: [&str; 8] = ["iss", "sub", "vct", "cnf", "iat", "exp", "_sd", "_sd_alg"];

/// A layer must have `aud` and `nonce`. Each is compared if it is given here.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected<'a> {
    /// The `aud` that the layer must have, or `None` for any.
    pub audience: Option<&'a str>,
    /// The `nonce` that the layer must have, or `None` for any.
    pub nonce: Option<&'a str>,
}

/// What layer 2 says, in the order of its mandates.
#[derive(Clone, Debug)]
pub enum Intent<'a> {
    /// The exact payments that the customer's key signed.
    Immediate(Vec<VerifiedIntent>),
    /// Mandates for an agent. They allow no payment until a pair has been bound and authorized.
    Autonomous(Vec<MandatePair<'a>>),
}

/// Verifies layers 1 and 2. An autonomous `layer2` may be a view that withholds mandates.
pub fn intent<'a>(
    issuer: &KeySet,
    layer1: &str,
    layer2: &'a str,
    expected: Expected<'_>,
    now: Timestamp,
) -> Result<Intent<'a>, IntentError> {
    let root = VerifiedLayer1::verify(issuer, layer1, now).map_err(IntentError::Layer1)?;
    let read = || {
        // Format, section 4.7: the key that layer 1 names must have signed layer 2, over this very layer 1.
        let token = LayerToken::parse(layer2)?;
        token.jws.verify_with::<Value>(&root.holder)?;
        require(token.claim::<Digest>("sd_hash")? == Digest::of(layer1), LayerError::Binding)?;
        let (_, exp) = life(&token, now)?;
        expected.check(&token)?;
        if token.is(TERMINAL) {
            return pairing::final_pairs(&token, &root.profile).map(Intent::Immediate);
        }
        require(token.is(DELEGATING), LayerError::Header("typ"))?;
        // Format, section 7: a delegation must not outlive layer 1.
        require(exp <= root.exp, LayerError::Lifetime)?;
        pairing::verified_pairs(token, &root.profile).map(Intent::Autonomous)
    };
    read().map_err(IntentError::Layer2)
}

struct VerifiedLayer1 {
    profile: SubjectProfile,
    holder: PublicKey,
    exp: i64,
}

impl VerifiedLayer1 {
    /// Checks layer 1's signature, dates and claims (Format, section 3.5).
    fn verify(issuer: &KeySet, layer1: &str, now: Timestamp) -> Result<Self, LayerError> {
        let token = LayerToken::parse(layer1)?;
        require(token.is(ROOT), LayerError::Header("typ"))?;
        require(token.jws.header().kid.is_some(), LayerError::Header("kid"))?;
        token.jws.verify::<Value>(issuer)?;
        let (_, exp) = life(&token, now)?;
        let mut claims = token.disclosed()?;
        require(!claims.contains_key("sd_hash"), LayerError::Forbidden("sd_hash"))?;
        claims.retain(|name, _| !LAYER1_CLAIMS.contains(&name.as_str()));

        let text = |name| token.text(name).map(str::to_owned);
        let profile = SubjectProfile { iss: text("iss")?, sub: text("sub")?, vct: text("vct")?, claims };
        require(url::Url::parse(&profile.vct).is_ok(), LayerError::Claim("vct"))?;
        Ok(Self { profile, holder: token.claim::<KeyConfirmation<PublicKey>>("cnf")?.jwk, exp })
    }
}

impl Expected<'_> {
    fn check(self, token: &LayerToken<'_>) -> Result<(), LayerError> {
        for (name, expected) in [("aud", self.audience), ("nonce", self.nonce)] {
            let sent = token.text(name)?;
            require(expected.is_none_or(|expected| expected == sent), LayerError::Unexpected(name))?;
        }
        Ok(())
    }
}

/// `iat` and `exp`, if `now` is between them.
fn life(token: &LayerToken<'_>, now: Timestamp) -> Result<(i64, i64), LayerError> {
    let iat: i64 = token.claim("iat")?;
    let exp: i64 = token.claim("exp")?;
    require(iat <= now.as_second() + SKEW_SECONDS, LayerError::Early)?;
    require(exp >= now.as_second() - SKEW_SECONDS, LayerError::Expired)?;
    require(iat < exp, LayerError::Lifetime)?;
    Ok((iat, exp))
}

/// A layer 1 that names a card is for that card alone.
fn check_card(profile: &SubjectProfile, instrument: &Instrument) -> Result<(), LayerError> {
    require(profile.claims.get("card_id").is_none_or(|id| *id == *instrument.id), LayerError::Instrument)
}
