//! The codes and tokens that hang from a grant, in one family for each sign-in.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::grant::{Epoch, Grant, MAX_DAYS};
use crate::limits::{DAY, MONTH};
use crate::{Code, FamilyId, GrantId, Refusal, Scopes};

pub const CODE_LIFE: SignedDuration = SignedDuration::from_secs(60);
pub const ACCESS_LIFE: SignedDuration = SignedDuration::from_hours(1);
/// Clients refresh in parallel, so a rotated refresh token still answers for this long.
pub const REFRESH_GRACE: SignedDuration = SignedDuration::from_secs(10);

/// Where an access token works (RFC 8707).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    /// The gateway as a whole: the token of a client that named no resource, or named the origin.
    Gateway,
    /// `/mcp` alone.
    Mcp,
}

impl Resource {
    pub fn covers(self, other: Self) -> bool {
        self == Self::Gateway || self == other
    }
}

/// The tokens that descend from one sign-in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenFamily {
    pub id: FamilyId,
    pub grant: GrantId,
    /// The grant's version when it began.
    pub grant_version: u32,
    pub scopes: Scopes,
    pub resource: Resource,
    /// Whether the agent signs for each request at the token endpoint. It cannot stop doing so later.
    pub confidential: bool,
    /// The thumbprint of the DPoP key that its code and refresh tokens are bound to.
    pub dpop_key: Option<Digest>,
    /// Whether that key came with a refresh, when a thief could have brought it as well as the agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bound_late: bool,
    /// Set for good once it is used in a PAP session, so that a copied token is useless alone.
    pub needs_session: bool,
    pub ended: Option<FamilyEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FamilyEnd {
    Revoked,
    /// The customer ended this sign-in alone, on their own page.
    EndedByCustomer,
    CodeReused,
    RefreshTokenReused,
}

/// What a bearer secret stands for. The secret itself is stored only as a hash.
pub trait StoredToken: Serialize + DeserializeOwned + Send + Sync {
    const KIND: &'static str;

    /// It is kept past its life, so that a late use is still laid at the right grant's door.
    fn keep_until(&self) -> Timestamp;
}

/// A token with all that it hangs from, as read at one moment.
#[derive(Clone, Debug)]
pub struct TokenWithGrant<T> {
    pub token: T,
    pub family: TokenFamily,
    /// Only the part of the grant that this family's sign-in has: see [`crate::sign_in::SignIn::part_of`].
    pub grant: Arc<Grant>,
    pub epoch: Epoch,
}

pub type AccessTokenWithGrant = TokenWithGrant<AccessToken>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessToken {
    pub scopes: Scopes,
    pub resource: Resource,
    pub expires_at: Timestamp,
    pub dpop_key: Option<Digest>,
    pub revoked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuthorizationCode {
    pub redirect_uri: String,
    pub code_challenge: Digest,
    pub expires_at: Timestamp,
    pub used: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefreshToken {
    pub issued_at: Timestamp,
    pub rotated_at: Option<Timestamp>,
}

/// A device code that the customer has allowed (RFC 8628).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceCode {
    pub expires_at: Timestamp,
    pub used: bool,
}

impl StoredToken for DeviceCode {
    const KIND: &'static str = "device";

    fn keep_until(&self) -> Timestamp {
        self.expires_at + DAY
    }
}

impl StoredToken for AccessToken {
    const KIND: &'static str = "access";

    fn keep_until(&self) -> Timestamp {
        self.expires_at + DAY
    }
}

impl StoredToken for AuthorizationCode {
    const KIND: &'static str = "code";

    fn keep_until(&self) -> Timestamp {
        self.expires_at + DAY
    }
}

impl StoredToken for RefreshToken {
    const KIND: &'static str = "refresh";

    fn keep_until(&self) -> Timestamp {
        self.rotated_at
            .map_or(self.issued_at + DAY * (i32::from(MAX_DAYS) + 1), |rotated_at| rotated_at + MONTH)
    }
}

/// Why a code or refresh token buys nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedeemError {
    Invalid(&'static str),
    /// For a device code, which has an error of its own for this.
    Expired,
    /// Two parties hold it and nobody can say which is the thief, so its family must end.
    Reused(FamilyEnd),
}

impl<T> TokenWithGrant<T> {
    fn check_family(&self, now: Timestamp) -> Result<(), RedeemError> {
        if !self.grant.is_live(now) {
            Err(RedeemError::Invalid("The customer disconnected this agent, or their permission expired."))
        } else if self.family.ended.is_some() {
            Err(RedeemError::Invalid("This sign-in has ended. Sign in again."))
        } else {
            Ok(())
        }
    }

    /// `shown` is the key of the request's DPoP proof. A copy without the key is turned away, and is no reuse
    /// (PAP 4.4), unless binding the family may have been a thief's way to hide one (RFC 9700 section 4.14.2).
    fn check_key(&self, shown: Option<Digest>) -> Result<(), RedeemError> {
        if self.family.dpop_key.is_none_or(|bound| Some(bound) == shown) {
            Ok(())
        } else if self.family.bound_late {
            Err(RedeemError::Reused(FamilyEnd::RefreshTokenReused))
        } else {
            Err(RedeemError::Invalid("This needs a DPoP proof by the key that it is bound to."))
        }
    }
}

impl TokenWithGrant<AuthorizationCode> {
    /// The verifier is checked first, so that merely seeing a code lets nobody end its family.
    pub fn redeem(
        &self,
        verifier: &str,
        redirect_uri: Option<&str>,
        key: Option<Digest>,
        now: Timestamp,
    ) -> Result<(), RedeemError> {
        self.check_family(now)?;
        let code = &self.token;
        // RFC 7636 sections 4.1 and 4.6.
        if !(43..=128).contains(&verifier.len()) || Digest::of(verifier) != code.code_challenge {
            Err(RedeemError::Invalid("The code_verifier does not match the code_challenge."))
        } else if code.used {
            // RFC 6749 section 4.1.2.
            Err(RedeemError::Reused(FamilyEnd::CodeReused))
        } else if code.expires_at <= now {
            Err(RedeemError::Invalid("The code has expired. Sign in again."))
        } else if redirect_uri.is_some_and(|uri| uri != code.redirect_uri) {
            // RFC 6749 section 4.1.3. With PKCE, OAuth 2.1 lets a client leave it out.
            Err(RedeemError::Invalid("The redirect_uri is not the one that the code was sent to."))
        } else {
            self.check_key(key)
        }
    }
}

impl TokenWithGrant<DeviceCode> {
    pub fn redeem(&self, key: Option<Digest>, now: Timestamp) -> Result<(), RedeemError> {
        self.check_family(now)?;
        match self.token {
            DeviceCode { used: true, .. } => {
                Err(RedeemError::Invalid("This device code has been used. Sign in again."))
            }
            DeviceCode { expires_at, .. } if expires_at <= now => Err(RedeemError::Expired),
            _ => self.check_key(key),
        }
    }
}

impl TokenWithGrant<RefreshToken> {
    /// RFC 9700 section 4.14.2.
    pub fn redeem(&self, key: Option<Digest>, now: Timestamp) -> Result<(), RedeemError> {
        self.check_family(now)?;
        self.check_key(key)?;
        match self.token.rotated_at {
            Some(rotated_at) if rotated_at + REFRESH_GRACE < now => {
                Err(RedeemError::Reused(FamilyEnd::RefreshTokenReused))
            }
            _ => Ok(()),
        }
    }
}

impl AccessTokenWithGrant {
    /// Whether the token is good at `resource` now.
    pub fn check(&self, resource: Resource, now: Timestamp) -> Result<(), Refusal> {
        self.grant.check_live(now)?;
        let text = match self.check_family(now) {
            Err(RedeemError::Invalid(text)) => text,
            _ if self.token.revoked || self.token.expires_at <= now => {
                "The access token has expired or was revoked. Refresh it, then repeat the call."
            }
            _ if !self.token.resource.covers(resource) => {
                "The access token was issued for another resource. Get one for this resource."
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(Code::InvalidToken, text))
    }

    /// A later consent can take a scope away from a token that is already out.
    pub fn scopes(&self) -> Scopes {
        self.token.scopes.intersection(&self.grant.scopes)
    }
}
