//! When somebody last proved who they are to an OpenID provider.
//!
//! A provider may ignore `max_age` and `prompt`, and whoever holds the browser can take both out of the request.
//! So the age of a login is judged by the ID token.

use jiff::{SignedDuration, Timestamp};

/// The furthest that a provider's clock is believed to lag the gateway's.
const MAX_CLOCK_LAG: SignedDuration = SignedDuration::from_secs(60);
/// An ID token's times are rounded down to whole seconds.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);

/// What a verified ID token, and the request that led to it, show of the time of a login.
#[derive(Clone, Copy, Debug)]
pub struct LoginTimes {
    /// The token's `auth_time`, by the provider's clock.
    pub auth_time: Option<Timestamp>,
    /// The token's `iat`, by the provider's clock.
    pub issued_at: Option<Timestamp>,
    /// When the gateway sent the browser to the provider, by its own clock.
    pub requested_at: Timestamp,
    /// Whether that request had `prompt=login`.
    pub was_forced: bool,
    /// Whether the provider is known to give `auth_time` when it is asked to.
    pub expects_auth_time: bool,
}

/// Why a login that the provider accepted gets no browser session. The text is for the node's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginRefusal {
    /// The person authenticated longer ago than the gateway allows.
    #[error("its auth_time is older than the max_age that was asked for")]
    TooOld,
    /// The time of the login is further ahead than a difference between clocks can explain.
    #[error("its auth_time is in the future")]
    InFuture,
    /// The ID token does not say when the person authenticated, although it had to.
    #[error("its ID token has no auth_time, although max_age was asked for")]
    NoAuthTime,
    /// The login was made before the customer's logins were revoked.
    #[error("it is from before the customer's logins were revoked")]
    Revoked {
        /// A login that is made from this time on will count.
        retry_at: Timestamp,
    },
    /// The customer id belongs to a different person at the provider.
    #[error("its sub is not the one that this customer id belongs to")]
    OtherSubject,
}

impl LoginTimes {
    /// Returns the time of the login by the gateway's clock, or fails if the login is older than `max_age`.
    pub fn check(&self, max_age: SignedDuration, now: Timestamp) -> Result<Timestamp, LoginRefusal> {
        let time = match self.auth_time {
            Some(auth_time) => {
                auth_time.checked_add(self.clock_lag(now)).map_err(|_| LoginRefusal::InFuture)?
            }
            // `max_age` obliges a provider to give `auth_time` (OpenID Connect Core 3.1.2.1). One that never does
            // can only be told to log the person in anew, and be taken at its word. If one that does leaves it out,
            // the request was altered on its way.
            None if self.was_forced && !self.expects_auth_time => self.requested_at,
            None => return Err(LoginRefusal::NoAuthTime),
        };
        match now.duration_since(time) {
            age if age > max_age => Err(LoginRefusal::TooOld),
            age if age < -MAX_CLOCK_LAG => Err(LoginRefusal::InFuture),
            _ => Ok(time),
        }
    }

    /// How far the provider's clock is behind the gateway's. The token carries the request's nonce, so it was issued
    /// between the request and now. The clocks are taken to differ by the least that makes that so.
    fn clock_lag(&self, now: Timestamp) -> SignedDuration {
        let Some(issued_at) = self.issued_at else { return SignedDuration::ZERO };
        let at_least = self.requested_at.duration_since(issued_at) - ROUNDING;
        let at_most = now.duration_since(issued_at);
        // Some providers backdate `iat` by minutes, which must not make an old login look new.
        at_least.clamp(SignedDuration::ZERO, MAX_CLOCK_LAG).min(at_most)
    }
}
