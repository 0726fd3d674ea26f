//! Verifies a chain in three steps: [`intent`] for layers 1 and 2, [`Pair::bind`] for layer 3, and
//! [`Bound::authorize`] for the constraints.

mod layer3;
mod pairing;

use jiff::Timestamp;
use serde_json::Value;

pub use layer3::{Bound, Presented};
pub use pairing::Pair;
pub(super) use pairing::open_pairs;

use super::mandate::Confirmation;
use super::token::{DELEGATING, ROOT, TERMINAL, Token};
use super::{Cause, Instrument, IntentError, Profile, Verified, require};
use crate::Digest;
use crate::jose::{KeySet, PublicKey};

/// Format, section 13.4.
const SKEW_SECONDS: i64 = 300;
/// Format, section 5.3.
pub(super) const MAX_LAYER3_SECONDS: i64 = 3600;
/// Format, section 3.3: the claims that no profile defines.
pub(super) const LAYER1_CLAIMS: [&str; 8] = ["iss", "sub", "vct", "cnf", "iat", "exp", "_sd", "_sd_alg"];

/// A layer must have `aud` and `nonce`. Each is compared if it is given here.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected<'a> {
    pub audience: Option<&'a str>,
    pub nonce: Option<&'a str>,
}

/// What layer 2 says, in the order of its mandates.
#[derive(Clone, Debug)]
pub enum Intent<'a> {
    Immediate(Vec<Verified>),
    /// Allows no payment until a pair has been bound and authorized.
    Autonomous(Vec<Pair<'a>>),
}

/// Verifies layers 1 and 2. An autonomous `layer2` may be a view that withholds mandates.
pub fn intent<'a>(
    issuer: &KeySet,
    layer1: &str,
    layer2: &'a str,
    expected: Expected<'_>,
    now: Timestamp,
) -> Result<Intent<'a>, IntentError> {
    let root = Root::verify(issuer, layer1, now).map_err(IntentError::Layer1)?;
    let read = || {
        // Format, section 4.7.
        let token = Token::parse(layer2)?;
        token.jws.verify_with::<Value>(&root.holder)?;
        require(token.claim::<Digest>("sd_hash")? == Digest::of(layer1), Cause::Binding)?;
        let (_, exp) = life(&token, now)?;
        expected.check(&token)?;
        if token.is(TERMINAL) {
            return pairing::final_pairs(&token, &root.profile).map(Intent::Immediate);
        }
        require(token.is(DELEGATING), Cause::Header("typ"))?;
        // Format, section 7.
        require(exp <= root.exp, Cause::Lifetime)?;
        pairing::verified_pairs(token, &root.profile).map(Intent::Autonomous)
    };
    read().map_err(IntentError::Layer2)
}

struct Root {
    profile: Profile,
    holder: PublicKey,
    exp: i64,
}

impl Root {
    /// Format, section 3.5.
    fn verify(issuer: &KeySet, layer1: &str, now: Timestamp) -> Result<Self, Cause> {
        let token = Token::parse(layer1)?;
        require(token.is(ROOT), Cause::Header("typ"))?;
        require(token.jws.header().kid.is_some(), Cause::Header("kid"))?;
        token.jws.verify::<Value>(issuer)?;
        let (_, exp) = life(&token, now)?;
        let mut claims = token.disclosed()?;
        require(!claims.contains_key("sd_hash"), Cause::Forbidden("sd_hash"))?;
        claims.retain(|name, _| !LAYER1_CLAIMS.contains(&name.as_str()));

        let text = |name| token.text(name).map(str::to_owned);
        let profile = Profile { iss: text("iss")?, sub: text("sub")?, vct: text("vct")?, claims };
        require(url::Url::parse(&profile.vct).is_ok(), Cause::Claim("vct"))?;
        Ok(Self { profile, holder: token.claim::<Confirmation<PublicKey>>("cnf")?.jwk, exp })
    }
}

impl Expected<'_> {
    fn check(self, token: &Token<'_>) -> Result<(), Cause> {
        for (name, expected) in [("aud", self.audience), ("nonce", self.nonce)] {
            let sent = token.text(name)?;
            require(expected.is_none_or(|expected| expected == sent), Cause::Unexpected(name))?;
        }
        Ok(())
    }
}

/// `iat` and `exp`, if `now` is between them.
fn life(token: &Token<'_>, now: Timestamp) -> Result<(i64, i64), Cause> {
    let (iat, exp): (i64, i64) = (token.claim("iat")?, token.claim("exp")?);
    require(iat <= now.as_second() + SKEW_SECONDS, Cause::Early)?;
    require(exp >= now.as_second() - SKEW_SECONDS, Cause::Expired)?;
    require(iat < exp, Cause::Lifetime)?;
    Ok((iat, exp))
}

/// A layer 1 that names a card is for that card alone.
fn check_card(profile: &Profile, instrument: &Instrument) -> Result<(), Cause> {
    require(profile.claims.get("card_id").is_none_or(|id| *id == *instrument.id), Cause::Instrument)
}
