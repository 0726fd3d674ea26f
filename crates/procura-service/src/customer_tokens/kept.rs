//! What is kept of a login in order to call the bank's API as the customer.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::token_client::IssuedTokens;

/// The credentials that one login handed over. They are stored only sealed, and have no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeptTokens {
    pub(super) access: Option<AccessToken>,
    pub(super) refresh_token: Option<String>,
    /// The credentials that came in claims, by the claim's name.
    pub(super) claims: BTreeMap<String, String>,
    /// When `access` came by a refresh, if it did.
    pub(super) refreshed_at: Option<Timestamp>,
}

/// An access token of the bank's login, and its times.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AccessToken {
    pub(super) token: String,
    pub(super) renew_at: Timestamp,
    /// Where the provider did not say, the token is used until the bank's API refuses it.
    pub(super) expires_at: Option<Timestamp>,
}

impl AccessToken {
    /// The access token in a reply that was asked for at `asked_at`, if it has one.
    pub(super) fn of(issued: &IssuedTokens, asked_at: Timestamp) -> Option<Self> {
        Some(Self {
            token: issued.access_token.clone()?,
            renew_at: issued.renew_at(asked_at, SignedDuration::MAX),
            expires_at: issued.life.map(|life| asked_at + life),
        })
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now)
    }
}

impl KeptTokens {
    /// Whether only a new login can give an access token that works.
    pub(super) fn is_spent(&self, now: Timestamp) -> bool {
        self.refresh_token.is_none() && self.access.as_ref().is_some_and(|access| access.has_expired(now))
    }

    /// These tokens after a refresh. A provider that sends no new refresh token still takes the old one (RFC 6749
    /// section 6).
    pub(super) fn refreshed(&self, issued: &IssuedTokens, asked_at: Timestamp) -> Option<Self> {
        Some(Self {
            access: Some(AccessToken::of(issued, asked_at)?),
            refresh_token: issued.refresh_token.clone().or_else(|| self.refresh_token.clone()),
            claims: self.claims.clone(),
            refreshed_at: Some(asked_at),
        })
    }
}
