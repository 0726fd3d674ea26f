//! Client authentication at the token and revocation endpoints: a signed assertion, or none.

use axum::http::{HeaderMap, header};
use jiff::SignedDuration;
use procura_formats::Digest;
use procura_formats::jose::{Audience, JoseError, Jws, KeySet, NumericDate};
use procura_rules::ClientId;
use procura_rules::token::Held;
use serde::Deserialize;

use super::client::{Client, ClientKeys, unfetched};
use super::error::OAuthError;
use crate::Gateway;
use crate::fetch::MAX_AGE;
use crate::http::Params;

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const MAX_ASSERTION_LIFE: SignedDuration = SignedDuration::from_mins(10);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);
/// How soon an agent's keys are fetched again when it signs with one that they lack.
const KEYS_RETRY: SignedDuration = SignedDuration::from_secs(5);

/// A client that has shown who it is, as far as its kind can.
#[derive(Debug)]
pub(super) struct Authenticated {
    id: ClientId,
    signed: bool,
}

impl Authenticated {
    /// A family that began with assertions keeps needing them, whatever the agent's metadata says now.
    pub(super) fn holds<T>(&self, held: &Held<T>) -> bool {
        held.grant.agent.id == self.id && (self.signed || !held.family.confidential)
    }
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    aud: Audience,
    exp: NumericDate,
    nbf: Option<NumericDate>,
    iat: Option<NumericDate>,
    jti: String,
}

impl Gateway {
    pub(super) async fn authenticate_client(
        &self,
        headers: &HeaderMap,
        params: &Params,
    ) -> Result<Authenticated, OAuthError> {
        if headers.contains_key(header::AUTHORIZATION) || params.get("client_secret").is_some() {
            return Err(OAuthError::invalid_client(
                "There are no client secrets here. Use private_key_jwt, or none.",
            ));
        }
        let Some(assertion) = params.get("client_assertion") else {
            let id = params
                .get("client_id")
                .ok_or_else(|| OAuthError::invalid_client("Send client_id or a client_assertion."))?;
            let client = self.client(id).await?;
            if client.confidential {
                return Err(OAuthError::invalid_client("This client must send a client_assertion."));
            }
            return Ok(Authenticated { id: client.id, signed: false });
        };

        if params.get("client_assertion_type") != Some(ASSERTION_TYPE) {
            return Err(OAuthError::invalid_client(format!(
                "client_assertion_type must be {ASSERTION_TYPE}."
            )));
        }
        let jws = Jws::parse(assertion).map_err(unsound)?;
        let named: Claims =
            jws.unverified_claims().map_err(|_| invalid("needs iss, sub, aud, exp and jti"))?;
        // RFC 7521 section 4.2: client_id may be left out, but must not differ.
        if params.get("client_id").is_some_and(|id| id != named.sub) {
            return Err(invalid("is for another client_id"));
        }
        let client = self.client(&named.sub).await?;
        let claims = self.verify_assertion(&client, &jws).await?;
        self.check_claims(&client, &claims).await?;
        Ok(Authenticated { id: client.id, signed: true })
    }

    async fn verify_assertion(&self, client: &Client, jws: &Jws) -> Result<Claims, OAuthError> {
        let url = match &client.keys {
            None => return Err(invalid("cannot be checked, since this client has no keys")),
            Some(ClientKeys::Jwks(keys)) => return jws.verify(keys).map_err(unsound),
            Some(ClientKeys::JwksUri(url)) => url,
        };
        let keys = |max_age| self.fetcher.json::<KeySet>(url, max_age, self.clock.now());
        match jws.verify(&keys(MAX_AGE).await.map_err(|error| unfetched("jwks_uri", &error))?) {
            Ok(claims) => Ok(claims),
            Err(_) => jws
                .verify(&keys(KEYS_RETRY).await.map_err(|error| unfetched("jwks_uri", &error))?)
                .map_err(unsound),
        }
    }

    /// RFC 7523 section 3.
    async fn check_claims(&self, client: &Client, claims: &Claims) -> Result<(), OAuthError> {
        let now = self.clock.now();
        if claims.iss != client.id.as_str() || claims.sub != client.id.as_str() {
            return Err(invalid("must have the client_id as its iss and sub"));
        }
        // Another server can name our token endpoint as its own and relay what it gets; it cannot name our issuer.
        if !matches!(&claims.aud, Audience::One(aud) if aud == self.urls.origin()) {
            return Err(invalid(&format!("must have the issuer, {}, as its one aud", self.urls.origin())));
        }
        if claims.exp.0 <= now - CLOCK_SKEW || claims.exp.0 > now + MAX_ASSERTION_LIFE + CLOCK_SKEW {
            return Err(invalid("has expired, or lasts more than 10 minutes"));
        }
        if [&claims.nbf, &claims.iat].into_iter().flatten().any(|time| time.0 > now + CLOCK_SKEW) {
            return Err(invalid("is dated in the future"));
        }
        let id =
            Digest::of_parts(&[b"client assertion", client.id.as_str().as_bytes(), claims.jti.as_bytes()]);
        let mut tx = self.store.begin_unlocked().await?;
        if !tx.spend(&id, claims.exp.0 + CLOCK_SKEW * 2).await? {
            return Err(invalid("has been used before"));
        }
        Ok(tx.commit().await?)
    }
}

fn invalid(problem: &str) -> OAuthError {
    OAuthError::invalid_client(format!("The client_assertion {problem}."))
}

fn unsound(error: JoseError) -> OAuthError {
    invalid(&format!("is not sound: {error}"))
}
