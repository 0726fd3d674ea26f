//! What the gateway remembers of a customer's logins: which person they belong to, and which have been
//! revoked.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{LoginRefusal, LoginTimes};

/// A login this soon after a revocation cannot be told from one just before it, since `auth_time` has whole seconds
/// and no two clocks quite agree.
const REVOCATION_MARGIN: SignedDuration = SignedDuration::from_secs(2);
/// A new login can seem this much older than it is, because both `auth_time` and `iat` are rounded down.
const ROUNDING_LOSS: SignedDuration = SignedDuration::from_secs(2);
/// For how long after a new subject was refused staff can accept it.
const HANDOVER_WINDOW: SignedDuration = SignedDuration::from_hours(24);
/// How long a history is kept after a login. This outlasts the browser session, in which the customer may get
/// their first grant or key.
const KEEP_AFTER_LOGIN: SignedDuration = SignedDuration::from_hours(1);
/// How long a history is kept after a revocation. This outlasts a session at the login provider, which could
/// otherwise bring a revoked login back.
const KEEP_AFTER_REVOCATION: SignedDuration = SignedDuration::from_hours(90 * 24);

/// A person's identity at an OpenID provider. The provider promises never to give it to another person
/// (OpenID Connect Core 5.7), which it does not promise of any other claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoginSubject {
    /// The ID token's `iss`.
    pub issuer: String,
    /// The ID token's `sub`.
    pub sub: String,
}

/// What is stored about the logins under one customer id. It is used to refuse a different person who
/// presents the same id, and a login from before a revocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoginHistory {
    /// Who first logged in under this customer id.
    subject: Option<LoginSubject>,
    /// A different person who has presented this customer id since `subject` last did.
    claimant: Option<Claimant>,
    /// The latest `auth_time` that got a session, by the provider's clock.
    latest_auth_time: Option<Timestamp>,
    revocation: Option<Revocation>,
    keep_until: Timestamp,
}

/// A person who was refused because the customer id belongs to somebody else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Claimant {
    subject: LoginSubject,
    refused_at: Timestamp,
}

/// The latest time at which all of a customer's logins were revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Revocation {
    at: Timestamp,
    /// No login up to this one counts, whatever any node's clock says.
    latest_auth_time: Option<Timestamp>,
}

impl LoginHistory {
    /// When a login must begin, at the earliest, to be sure to count after a revocation at `revoked_at`.
    pub fn next_login_after(revoked_at: Timestamp) -> Timestamp {
        revoked_at + REVOCATION_MARGIN + ROUNDING_LOSS
    }

    /// Decides whether a login gets a browser session, and notes it in this history. If `binds_subject` is
    /// set, only the person who first used the customer id is admitted.
    ///
    /// The history also changes when this fails with [`LoginRefusal::OtherSubject`], and must then be stored
    /// too.
    pub fn admit(
        &mut self,
        subject: &LoginSubject,
        authentication: LoginTimes,
        binds_subject: bool,
        max_age: SignedDuration,
        now: Timestamp,
    ) -> Result<(), LoginRefusal> {
        // Only the bank can change the issuer, by its configuration. What is known of one provider says
        // nothing of another, so it is then ignored.
        let known = self.subject.as_ref().filter(|known| known.issuer == subject.issuer);
        let latest_auth_time = known.and(self.latest_auth_time);
        let expects_auth_time = authentication.expects_auth_time || latest_auth_time.is_some();
        let time = LoginTimes { expects_auth_time, ..authentication }.check(max_age, now)?;

        if let Some(revocation) = self.revocation {
            let was_seen =
                authentication.auth_time.is_some() && authentication.auth_time <= revocation.latest_auth_time;
            if time < revocation.at + REVOCATION_MARGIN || was_seen {
                return Err(LoginRefusal::Revoked { retry_at: Self::next_login_after(revocation.at) });
            }
        }
        if binds_subject && known.is_some_and(|known| known != subject) {
            self.claimant = Some(Claimant { subject: subject.clone(), refused_at: now });
            return Err(LoginRefusal::OtherSubject);
        }
        self.subject = Some(subject.clone());
        self.claimant = None;
        self.latest_auth_time = latest_auth_time.max(authentication.auth_time);
        self.keep_until = self.keep_until.max(now + KEEP_AFTER_LOGIN);
        Ok(())
    }

    /// Revokes every login made up to `now`.
    pub fn revoke(&mut self, now: Timestamp) {
        let at = self.revocation.map_or(now, |earlier| earlier.at.max(now));
        self.revocation = Some(Revocation { at, latest_auth_time: self.latest_auth_time });
        self.keep_until = self.keep_until.max(now + KEEP_AFTER_REVOCATION);
    }

    /// Revokes every login made up to `at`, unless those are revoked already.
    pub fn revoke_up_to(&mut self, at: Timestamp) {
        if !self.is_revoked_since(at) {
            self.revoke(at);
        }
    }

    /// Gives the customer id to the person who was last refused it, if that was within 24 hours. Returns
    /// whether it did so.
    pub fn accept_claimant(&mut self, now: Timestamp) -> bool {
        let is_recent = |claimant: &mut Claimant| now.duration_since(claimant.refused_at) <= HANDOVER_WINDOW;
        let Some(claimant) = self.claimant.take_if(is_recent) else { return false };
        self.subject = Some(claimant.subject);
        true
    }

    /// Whether two people have logged in under the id, so that a password cannot show whose it is.
    pub fn is_contested(&self) -> bool {
        self.claimant.is_some()
    }

    /// Whether a sign-in that the gateway itself saw begin at `began_at` has been revoked since.
    pub fn is_revoked_since(&self, began_at: Timestamp) -> bool {
        self.revocation.is_some_and(|revocation| began_at <= revocation.at)
    }

    /// After this time, the history is needed only while the customer has a grant or a key.
    pub fn keep_until(&self) -> Timestamp {
        self.keep_until
    }
}
