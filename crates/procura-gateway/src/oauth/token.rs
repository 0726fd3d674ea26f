//! The token endpoint: codes and refresh tokens.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use jiff::Timestamp;
use procura_rules::record::{Actors, Entry, Event};
use procura_rules::token::{
    ACCESS_LIFE, AccessToken, AuthorizationCode, FamilyEnd, Held, RefreshToken, Spoiled, Token,
};
use procura_store::{StoreError, Tx};
use serde_json::{Value, json};

use super::authenticate::Authenticated;
use super::error::OAuthError;
use super::{form, required};
use crate::Gateway;
use crate::http::Params;
use crate::secret::Bearer;

/// How many rotations a straggler inside the grace period may be behind.
const MAX_ROTATIONS_BEHIND: usize = 32;

pub(super) async fn token(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, OAuthError> {
    let params = form(&headers, body).await?;
    let is_refresh = match required(&params, "grant_type")? {
        "authorization_code" => false,
        "refresh_token" => true,
        _ => {
            return Err(OAuthError::new(
                "unsupported_grant_type",
                "Use authorization_code or refresh_token.",
            ));
        }
    };
    let client = gateway.authenticate_client(&headers, &params).await?;
    if is_refresh { gateway.refresh(&client, &params).await } else { gateway.redeem(&client, &params).await }
        .map(Json)
}

fn unknown() -> OAuthError {
    OAuthError::invalid_grant("This code or token is not one that this client holds. Sign in again.")
}

impl Gateway {
    async fn redeem(&self, client: &Authenticated, params: &Params) -> Result<Value, OAuthError> {
        let (code, verifier) =
            (Bearer::presented(required(params, "code")?), required(params, "code_verifier")?);
        let (mut tx, held) = self.hold::<AuthorizationCode>(client, &code).await?.ok_or_else(unknown)?;
        let now = self.clock.now();
        if let Err(spoiled) = held.redeem(verifier, params.get("redirect_uri"), now) {
            return Err(self.spoil(tx, &held, spoiled).await);
        }
        let refresh = Bearer::random();
        tx.put_token(&code.hash(), &held.family.id, &AuthorizationCode { used: true, ..held.token.clone() })
            .await?;
        tx.put_token(&refresh.hash(), &held.family.id, &RefreshToken { issued_at: now, rotated_at: None })
            .await?;
        self.issue(tx, &held, params, &refresh, now).await
    }

    async fn refresh(&self, client: &Authenticated, params: &Params) -> Result<Value, OAuthError> {
        let presented = Bearer::presented(required(params, "refresh_token")?);
        let (mut tx, held) = self.hold::<RefreshToken>(client, &presented).await?.ok_or_else(unknown)?;
        let now = self.clock.now();
        if let Err(spoiled) = held.redeem(now) {
            return Err(self.spoil(tx, &held, spoiled).await);
        }
        let mut next = presented.successor(&self.keys.seal);
        if held.token.rotated_at.is_none() {
            tx.put_token(
                &presented.hash(),
                &held.family.id,
                &RefreshToken { rotated_at: Some(now), ..held.token },
            )
            .await?;
            tx.put_token(&next.hash(), &held.family.id, &RefreshToken { issued_at: now, rotated_at: None })
                .await?;
        }
        // A straggler gets the family's present token, and not one that would later end the family.
        for _ in 0..MAX_ROTATIONS_BEHIND {
            match tx.token::<RefreshToken>(&next.hash()).await?.ok_or_else(unknown)?.token.rotated_at {
                None => return self.issue(tx, &held, params, &next, now).await,
                Some(_) => next = next.successor(&self.keys.seal),
            }
        }
        Err(unknown())
    }

    /// The client's own token, read under its customer's lock.
    pub(super) async fn hold<T: Token>(
        &self,
        client: &Authenticated,
        secret: &Bearer,
    ) -> Result<Option<(Tx, Held<T>)>, StoreError> {
        let seen = self.store.read().await?.token::<T>(&secret.hash()).await?;
        let Some(seen) = seen.filter(|held| client.holds(held)) else { return Ok(None) };
        let mut tx = self.store.begin(&seen.grant.customer).await?;
        Ok(tx.token(&secret.hash()).await?.map(|held| (tx, held)))
    }

    async fn spoil<T: Token>(&self, tx: Tx, held: &Held<T>, spoiled: Spoiled) -> OAuthError {
        match spoiled {
            Spoiled::Invalid(reason) => OAuthError::invalid_grant(reason),
            Spoiled::Reused(reason) => match self.end_family(tx, held, reason).await {
                Ok(()) => OAuthError::invalid_grant(
                    "This was used before, so the sign-in has been ended. Sign in again.",
                ),
                Err(error) => error.into(),
            },
        }
    }

    pub(super) async fn end_family<T: Token>(
        &self,
        mut tx: Tx,
        held: &Held<T>,
        reason: FamilyEnd,
    ) -> Result<(), StoreError> {
        tx.end_family(held, reason).await?;
        let event = Event::SignOut { family: held.family.id.clone(), reason };
        tx.record(&Entry::new(Actors::of(&self.rules, &held.grant), event, self.clock.now())).await?;
        tx.commit().await
    }

    /// Adds an access token and commits. On an error nothing is used up.
    async fn issue<T: Token>(
        &self,
        mut tx: Tx,
        held: &Held<T>,
        params: &Params,
        refresh: &Bearer,
        now: Timestamp,
    ) -> Result<Value, OAuthError> {
        let family = &held.family;
        // RFC 8707 section 2.2.
        let resource = match params.all("resource").collect::<Vec<_>>().as_slice() {
            [] => Some(family.resource),
            [named] => Some(self.resource(named)?).filter(|resource| family.resource.covers(*resource)),
            _ => None,
        };
        let resource = resource
            .ok_or_else(|| OAuthError::new("invalid_target", "Name one resource that the sign-in covers."))?;
        // RFC 6749 section 6. With a code there is no `scope` parameter, so one is ignored.
        let asked = if T::KIND == RefreshToken::KIND { self.scopes(params)? } else { None };
        let asked = asked.unwrap_or_else(|| family.scopes.clone());
        if asked.and(&family.scopes) != asked {
            return Err(OAuthError::new(
                "invalid_scope",
                "A refresh cannot add a scope. Sign in again to ask for it.",
            ));
        }

        let (secret, expires_at) = (Bearer::random(), (now + ACCESS_LIFE).min(held.grant.expires_at));
        let token =
            AccessToken { scopes: asked.and(&held.grant.scopes), resource, expires_at, revoked: false };
        tx.put_token(&secret.hash(), &family.id, &token).await?;
        tx.commit().await?;
        Ok(json!({
            "access_token": secret.reveal(),
            "token_type": "Bearer",
            "expires_in": expires_at.duration_since(now).as_secs(),
            "refresh_token": refresh.reveal(),
            "scope": token.scopes.to_string(),
        }))
    }
}
