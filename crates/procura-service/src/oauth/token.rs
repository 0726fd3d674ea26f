//! Codes, refresh tokens and access tokens. Each may be bound to a DPoP key (RFC 9449).

use std::sync::Arc;

use procura_formats::Digest;
use procura_formats::request_proof::Dpop;
use procura_formats::seal::SealKey;
use procura_formats::x401::EXCHANGE_GRANT;
use procura_rules::grant::Grant;
use procura_rules::record::{Actors, Event, RecordEntry};
use procura_rules::token::{
    ACCESS_LIFE, AccessToken, AuthorizationCode, FamilyEnd, RedeemError, RefreshToken, Resource, StoredToken,
    TokenFamily, TokenWithGrant,
};
use procura_rules::{Rules, Scopes};
use procura_store::{Store, Tx};
use serde_json::{Value, json};

use super::client_authentication::AuthenticatedClient;
use super::clients::Clients;
use super::dpop::spend_dpop;
use super::error::OAuthError;
use super::request::{named_resource, named_scopes};
use super::{device, required};
use crate::agents::RegistryCache;
use crate::clock::Clock;
use crate::error::ServiceError;
use crate::limits::{ClientAddress, RateLimits};
use crate::params::Params;
use crate::secret::BearerSecret;
use crate::urls::Urls;

pub(super) const GRANT_TYPES: [&str; 4] =
    ["authorization_code", "refresh_token", device::GRANT_TYPE, EXCHANGE_GRANT];
/// How many rotations behind a refresh token may be, when it is presented again inside the grace period.
const MAX_ROTATIONS_BEHIND: usize = 32;

/// A request to the token endpoint from a client that has been authenticated.
pub(super) struct TokenRequest<'a> {
    pub(super) client: AuthenticatedClient,
    pub(super) params: &'a Params,
    pub(super) address: ClientAddress,
    /// Its DPoP proof, or what is wrong with that.
    pub(super) proof: Option<Result<Dpop, OAuthError>>,
}

impl TokenRequest<'_> {
    /// The request's DPoP proof. It fails if the proof is invalid, or is required and missing.
    pub(super) fn proof(&self, rules: &Rules) -> Result<Option<Dpop>, OAuthError> {
        match self.proof.clone().transpose()? {
            None if rules.requires_dpop => {
                Err(OAuthError::new("invalid_dpop_proof", "This bank requires a DPoP proof."))
            }
            None if self.client.client.needs_dpop => {
                Err(OAuthError::new("invalid_dpop_proof", "This client has asked to be held to DPoP proofs."))
            }
            proof => Ok(proof),
        }
    }

    /// The thumbprint of the DPoP key. Call this only once the token is found, since an unknown token is
    /// `invalid_grant` whatever the proof.
    pub(super) fn key(&self) -> Result<Option<Digest>, OAuthError> {
        Ok(self.proof.clone().transpose()?.map(|proof| proof.key))
    }
}

pub(super) fn unknown_token() -> OAuthError {
    OAuthError::invalid_grant("This code or token is not one that this client holds. Sign in again.")
}

/// Issues, rotates and revokes the tokens of sign-ins.
pub struct Tokens {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) seal: SealKey,
    pub(crate) urls: Urls,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) rates: Arc<RateLimits>,
}

impl Tokens {
    /// Exchanges an authorization code for tokens (RFC 6749 section 4.1.3).
    pub(super) async fn redeem_code(&self, request: &TokenRequest<'_>) -> Result<Value, OAuthError> {
        let params = request.params;
        let code = BearerSecret::presented(required(params, "code")?);
        let verifier = required(params, "code_verifier")?;
        let (mut tx, stored) =
            self.lock::<AuthorizationCode>(&request.client, &code).await?.ok_or_else(unknown_token)?;
        if let Err(error) =
            stored.redeem(verifier, params.get("redirect_uri"), request.key()?, self.clock.now())
        {
            return Err(self.reject(tx, &stored, error).await);
        }
        tx.put_token(
            &code.hash(),
            &stored.family.id,
            &AuthorizationCode { used: true, ..stored.token.clone() },
        )
        .await?;
        self.issue_first(tx, &stored.grant, &stored.family, request).await
    }

    /// Rotates a refresh token (RFC 6749 section 6).
    pub(super) async fn refresh(&self, request: &TokenRequest<'_>) -> Result<Value, OAuthError> {
        let presented = BearerSecret::presented(required(request.params, "refresh_token")?);
        let (mut tx, stored) =
            self.lock::<RefreshToken>(&request.client, &presented).await?.ok_or_else(unknown_token)?;
        let key = request.key()?;
        let now = self.clock.now();
        if let Err(error) = stored.redeem(key, now) {
            return Err(self.reject(tx, &stored, error).await);
        }
        // A refresh may narrow the scopes (RFC 6749 sections 3.3 and 6). Some clients repeat all that they first asked
        // for, so scopes that were not granted are dropped and not refused.
        let granted = &stored.family.scopes;
        let scopes = named_scopes(self.registry.catalog(), request.params)?
            .map_or_else(|| granted.clone(), |named| named.intersection(granted));
        if scopes.is_empty() {
            return Err(OAuthError::new(
                "invalid_scope",
                "A refresh cannot add a scope. Sign in again to ask for it.",
            ));
        }
        self.rates.allow_refresh(&stored.family.id)?;
        if key.is_some() && stored.family.dpop_key.is_none() {
            tx.change_family(&stored.grant, &stored.family.id, |family| family.bound_late = true).await?;
        }

        let mut next = presented.successor(&self.seal);
        if stored.token.rotated_at.is_none() {
            tx.put_token(
                &presented.hash(),
                &stored.family.id,
                &RefreshToken { rotated_at: Some(now), ..stored.token },
            )
            .await?;
            tx.put_token(&next.hash(), &stored.family.id, &RefreshToken { issued_at: now, rotated_at: None })
                .await?;
            return self.issue(tx, &stored.grant, &stored.family, &scopes, request, &next).await;
        }
        // A repeat inside the grace period gets the family's current token. An older one would end the family when it
        // was used.
        for _ in 0..MAX_ROTATIONS_BEHIND {
            match tx.token::<RefreshToken>(&next.hash()).await?.ok_or_else(unknown_token)?.token.rotated_at {
                None => {
                    return self.issue(tx, &stored.grant, &stored.family, &scopes, request, &next).await;
                }
                Some(_) => next = next.successor(&self.seal),
            }
        }
        Err(unknown_token())
    }

    /// Reads a token of this client's under its customer's lock. `None` if there is no such token, and an error if it
    /// is another client's.
    pub(super) async fn lock<T: StoredToken>(
        &self,
        client: &AuthenticatedClient,
        secret: &BearerSecret,
    ) -> Result<Option<(Tx, TokenWithGrant<T>)>, OAuthError> {
        let Some(seen) = self.store.read().await?.token::<T>(&secret.hash()).await? else { return Ok(None) };
        if !client.is(&seen.grant.agent, seen.family.confidential) {
            return Err(unknown_token());
        }
        let mut tx = self.store.begin(&seen.grant.customer).await?;
        Ok(tx.token(&secret.hash()).await?.map(|stored| (tx, stored)))
    }

    /// The error for a code or token that cannot be redeemed. One that was used before may have been stolen, so its
    /// whole family is ended.
    pub(super) async fn reject<T: StoredToken>(
        &self,
        tx: Tx,
        stored: &TokenWithGrant<T>,
        error: RedeemError,
    ) -> OAuthError {
        match error {
            RedeemError::Invalid(reason) => OAuthError::invalid_grant(reason),
            RedeemError::Expired => OAuthError::expired(),
            RedeemError::Reused(reason) => match self.end_family(tx, stored, reason).await {
                Ok(()) => OAuthError::invalid_grant(
                    "This was used before, so the sign-in has been ended. Sign in again.",
                ),
                Err(error) => error.into(),
            },
        }
    }

    /// Ends every token that descends from the same sign-in, records that, and commits.
    pub(super) async fn end_family<T: StoredToken>(
        &self,
        mut tx: Tx,
        stored: &TokenWithGrant<T>,
        reason: FamilyEnd,
    ) -> Result<(), ServiceError> {
        tx.change_family(&stored.grant, &stored.family.id, |family| family.ended = Some(reason)).await?;
        let event = Event::SignOut { family: stored.family.id.clone(), reason };
        tx.record(&RecordEntry::new(
            Actors::of(&self.registry.rules(), &stored.grant, self.clock.now()),
            event,
            self.clock.now(),
        ))
        .await?;
        Ok(tx.commit().await?)
    }

    /// Issues a token family's first refresh token and access token, and commits.
    pub(super) async fn issue_first(
        &self,
        mut tx: Tx,
        grant: &Grant,
        family: &TokenFamily,
        request: &TokenRequest<'_>,
    ) -> Result<Value, OAuthError> {
        if request.client.signed && !family.confidential {
            tx.change_family(grant, &family.id, |family| family.confidential = true).await?;
        }
        let refresh = BearerSecret::random();
        tx.put_token(
            &refresh.hash(),
            &family.id,
            &RefreshToken { issued_at: self.clock.now(), rotated_at: None },
        )
        .await?;
        self.issue(tx, grant, family, &family.scopes, request, &refresh).await
    }

    /// Where the token that is asked for will work (RFC 8707 section 2.2).
    pub(super) fn target(&self, params: &Params, covered: Resource) -> Result<Resource, OAuthError> {
        let resource = match params.all("resource").collect::<Vec<_>>().as_slice() {
            [] => Some(covered),
            [named] => Some(named_resource(&self.urls, named)?).filter(|resource| covered.covers(*resource)),
            _ => None,
        };
        resource
            .ok_or_else(|| OAuthError::new("invalid_target", "Name one resource that the sign-in covers."))
    }

    /// Adds an access token and commits. On an error nothing is used up.
    async fn issue(
        &self,
        mut tx: Tx,
        grant: &Grant,
        family: &TokenFamily,
        scopes: &Scopes,
        request: &TokenRequest<'_>,
        refresh: &BearerSecret,
    ) -> Result<Value, OAuthError> {
        let resource = self.target(request.params, family.resource)?;
        let proof = request.proof(&self.registry.rules())?;
        if let Some(proof) = proof {
            spend_dpop(&mut tx, proof).await?;
            tx.change_family(grant, &family.id, |family| family.dpop_key = Some(proof.key)).await?;
        }

        let secret = BearerSecret::random();
        let now = self.clock.now();
        let dpop_key = proof.map(|proof| proof.key);
        let expires_at = (now + ACCESS_LIFE).min(grant.expires_at);
        let token = AccessToken {
            scopes: scopes.intersection(&grant.scopes),
            resource,
            expires_at,
            dpop_key,
            revoked: false,
        };
        tx.put_token(&secret.hash(), &family.id, &token).await?;
        tx.commit().await?;
        Ok(json!({
            "access_token": secret.reveal(),
            "token_type": if dpop_key.is_some() { "DPoP" } else { "Bearer" },
            "expires_in": expires_at.duration_since(now).as_secs(),
            "refresh_token": refresh.reveal(),
            "scope": token.scopes.to_string(),
        }))
    }
}
