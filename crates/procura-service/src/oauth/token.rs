//! The token endpoint, with codes and refresh tokens. Each may be bound to a DPoP key (RFC 9449).

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use procura_formats::Digest;
use procura_formats::request_proof::{self, Dpop};
use procura_formats::x401::EXCHANGE_GRANT;
use procura_rules::Scopes;
use procura_rules::grant::Grant;
use procura_rules::record::{Actors, Entry, Event};
use procura_rules::token::{
    ACCESS_LIFE, AccessToken, AuthorizationCode, Family, FamilyEnd, Held, RefreshToken, Resource, Spoiled,
    Token,
};
use procura_store::{StoreError, Tx};
use serde_json::{Value, json};

use super::authenticate::AuthenticatedClient;
use super::error::OAuthError;
use super::exchange::exchange;
use super::{TOKEN, device, form, mediated, required};
use crate::Gateway;
use crate::authenticate::dpop_in;
use crate::http::Params;
use crate::limits::Address;
use crate::secret::Bearer;

pub(super) const GRANT_TYPES: [&str; 4] =
    ["authorization_code", "refresh_token", device::GRANT_TYPE, EXCHANGE_GRANT];
/// How many rotations a straggler inside the grace period may be behind.
const MAX_ROTATIONS_BEHIND: usize = 32;

pub(super) struct TokenRequest {
    pub(super) client: AuthenticatedClient,
    pub(super) params: Params,
    pub(super) address: Address,
    proof: Option<Result<Dpop, OAuthError>>,
}

impl TokenRequest {
    pub(super) fn proof(&self, gateway: &Gateway) -> Result<Option<Dpop>, OAuthError> {
        match self.proof.clone().transpose()? {
            None if gateway.rules().requires_dpop => {
                Err(OAuthError::new("invalid_dpop_proof", "This bank requires a DPoP proof."))
            }
            None if self.client.client.needs_dpop => {
                Err(OAuthError::new("invalid_dpop_proof", "This client has asked to be held to DPoP proofs."))
            }
            proof => Ok(proof),
        }
    }

    /// Asked for only once the token is known: an unknown one is `invalid_grant` whatever the proof.
    pub(super) fn key(&self) -> Result<Option<Digest>, OAuthError> {
        Ok(self.proof.clone().transpose()?.map(|proof| proof.key))
    }
}

pub(super) async fn token(
    State(gateway): State<Gateway>,
    address: Address,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, OAuthError> {
    // RFC 6749 section 5.1.
    let reply = |tokens: Value| ([(header::PRAGMA, "no-cache")], Json(tokens));
    let params = form(&headers, body).await?;
    let grant_type = required(&params, "grant_type")?.to_owned();
    let credentials = gateway.mediated().filter(|_| grant_type == mediated::GRANT_TYPE);
    if credentials.is_none() && !GRANT_TYPES.contains(&grant_type.as_str()) {
        return Err(OAuthError::new("unsupported_grant_type", "Use one of grant_types_supported."));
    }
    if grant_type == EXCHANGE_GRANT {
        return Box::pin(exchange(&gateway, &headers, &params)).await.map(reply);
    }
    let client = gateway.authenticate_client(&headers, &params).await?;
    let asked = TokenRequest { client, params, address, proof: gateway.proof(&headers, TOKEN) };
    match (grant_type.as_str(), credentials) {
        (_, Some(credentials)) => Box::pin(gateway.mediate(credentials, &asked)).await,
        ("refresh_token", _) => gateway.refresh(&asked).await,
        (device::GRANT_TYPE, _) => gateway.poll(&asked).await,
        _ => gateway.redeem(&asked).await,
    }
    .map(reply)
}

pub(super) fn unknown() -> OAuthError {
    OAuthError::invalid_grant("This code or token is not one that this client holds. Sign in again.")
}

/// RFC 9449 section 11.1.
pub(super) async fn spend(tx: &mut Tx, Dpop { once, .. }: Dpop) -> Result<(), OAuthError> {
    if tx.spend(&once.id, once.until).await? {
        Ok(())
    } else {
        Err(OAuthError::new("invalid_dpop_proof", "The DPoP proof has been used before."))
    }
}

impl Gateway {
    /// The DPoP proof of a POST to one of the OAuth endpoints, if it has one.
    pub(super) fn proof(&self, headers: &HeaderMap, path: &str) -> Option<Result<Dpop, OAuthError>> {
        let request = request_proof::Request {
            method: "POST",
            url: &self.urls.at(path),
            token: None,
            now: self.clock.now(),
        };
        headers.contains_key("dpop").then(|| Ok(dpop_in(headers, &request)?))
    }

    async fn redeem(&self, asked: &TokenRequest) -> Result<Value, OAuthError> {
        let params = &asked.params;
        let (code, verifier) =
            (Bearer::presented(required(params, "code")?), required(params, "code_verifier")?);
        let (mut tx, held) =
            self.hold::<AuthorizationCode>(&asked.client, &code).await?.ok_or_else(unknown)?;
        if let Err(spoiled) =
            held.redeem(verifier, params.get("redirect_uri"), asked.key()?, self.clock.now())
        {
            return Err(self.spoil(tx, &held, spoiled).await);
        }
        tx.put_token(&code.hash(), &held.family.id, &AuthorizationCode { used: true, ..held.token.clone() })
            .await?;
        self.issue_first(tx, &held.grant, &held.family, asked).await
    }

    async fn refresh(&self, asked: &TokenRequest) -> Result<Value, OAuthError> {
        let presented = Bearer::presented(required(&asked.params, "refresh_token")?);
        let (mut tx, held) =
            self.hold::<RefreshToken>(&asked.client, &presented).await?.ok_or_else(unknown)?;
        let (key, now) = (asked.key()?, self.clock.now());
        if let Err(spoiled) = held.redeem(key, now) {
            return Err(self.spoil(tx, &held, spoiled).await);
        }
        // RFC 6749 sections 3.3 and 6. Some clients repeat what they first asked for, of which they got only part.
        let granted = &held.family.scopes;
        let scopes = self.scopes(&asked.params)?.map_or_else(|| granted.clone(), |named| named.and(granted));
        if scopes.is_empty() {
            return Err(OAuthError::new(
                "invalid_scope",
                "A refresh cannot add a scope. Sign in again to ask for it.",
            ));
        }
        self.rates.allow_refresh(&held.family.id)?;
        if key.is_some() && held.family.dpop_key.is_none() {
            tx.change_family(&held.grant, &held.family.id, |family| family.bound_late = true).await?;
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
            return self.issue(tx, (&held.grant, &held.family), &scopes, asked, &next).await;
        }
        // A straggler gets the family's present token, and not one that would later end the family.
        for _ in 0..MAX_ROTATIONS_BEHIND {
            match tx.token::<RefreshToken>(&next.hash()).await?.ok_or_else(unknown)?.token.rotated_at {
                None => return self.issue(tx, (&held.grant, &held.family), &scopes, asked, &next).await,
                Some(_) => next = next.successor(&self.keys.seal),
            }
        }
        Err(unknown())
    }

    /// The client's own token, read under its customer's lock. `None` where nobody has it.
    pub(super) async fn hold<T: Token>(
        &self,
        client: &AuthenticatedClient,
        secret: &Bearer,
    ) -> Result<Option<(Tx, Held<T>)>, OAuthError> {
        let Some(seen) = self.store.read().await?.token::<T>(&secret.hash()).await? else { return Ok(None) };
        if !client.is(&seen.grant.agent, seen.family.confidential) {
            return Err(unknown());
        }
        let mut tx = self.store.begin(&seen.grant.customer).await?;
        Ok(tx.token(&secret.hash()).await?.map(|held| (tx, held)))
    }

    pub(super) async fn spoil<T: Token>(&self, tx: Tx, held: &Held<T>, spoiled: Spoiled) -> OAuthError {
        match spoiled {
            Spoiled::Invalid(reason) => OAuthError::invalid_grant(reason),
            Spoiled::Expired => OAuthError::expired(),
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
        tx.change_family(&held.grant, &held.family.id, |family| family.ended = Some(reason)).await?;
        let event = Event::SignOut { family: held.family.id.clone(), reason };
        tx.record(&Entry::new(
            Actors::of(&self.rules(), &held.grant, self.clock.now()),
            event,
            self.clock.now(),
        ))
        .await?;
        tx.commit().await
    }

    /// A family's first refresh token, and an access token.
    pub(super) async fn issue_first(
        &self,
        mut tx: Tx,
        grant: &Grant,
        family: &Family,
        asked: &TokenRequest,
    ) -> Result<Value, OAuthError> {
        if asked.client.signed && !family.confidential {
            tx.change_family(grant, &family.id, |family| family.confidential = true).await?;
        }
        let refresh = Bearer::random();
        tx.put_token(
            &refresh.hash(),
            &family.id,
            &RefreshToken { issued_at: self.clock.now(), rotated_at: None },
        )
        .await?;
        self.issue(tx, (grant, family), &family.scopes, asked, &refresh).await
    }

    /// Where the token that is asked for will work (RFC 8707 section 2.2).
    pub(super) fn target(&self, params: &Params, covered: Resource) -> Result<Resource, OAuthError> {
        let resource = match params.all("resource").collect::<Vec<_>>().as_slice() {
            [] => Some(covered),
            [named] => Some(self.resource(named)?).filter(|resource| covered.covers(*resource)),
            _ => None,
        };
        resource
            .ok_or_else(|| OAuthError::new("invalid_target", "Name one resource that the sign-in covers."))
    }

    /// Adds an access token and commits. On an error nothing is used up.
    async fn issue(
        &self,
        mut tx: Tx,
        (grant, family): (&Grant, &Family),
        scopes: &Scopes,
        asked: &TokenRequest,
        refresh: &Bearer,
    ) -> Result<Value, OAuthError> {
        let resource = self.target(&asked.params, family.resource)?;
        let proof = asked.proof(self)?;
        if let Some(proof) = proof {
            spend(&mut tx, proof).await?;
            tx.change_family(grant, &family.id, |family| family.dpop_key = Some(proof.key)).await?;
        }

        let (secret, now, dpop_key) = (Bearer::random(), self.clock.now(), proof.map(|proof| proof.key));
        let expires_at = (now + ACCESS_LIFE).min(grant.expires_at);
        let token =
            AccessToken { scopes: scopes.and(&grant.scopes), resource, expires_at, dpop_key, revoked: false };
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
