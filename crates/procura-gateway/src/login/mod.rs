//! Customers sign in at the bank's own login, by OpenID Connect. The gateway sees no password.

mod cookies;
mod door;
mod provider;
mod visit;

use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use jiff::SignedDuration;
use procura_formats::jose::NumericDate;
use procura_rules::CustomerId;
use procura_rules::passkey::{self, Login};
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::door::{CALLBACK, Door, Returned, signed_out};
pub(crate) use self::provider::{Discovery, Provider, Registration};
use self::visit::VISIT_LIFE;
pub(crate) use self::visit::{Posted, Visit};
use crate::config::Config;
use crate::http::Params;
use crate::pages::Problem;
use crate::{Gateway, StartError};

const DEFAULT_PASSKEY_MAX_AGE: SignedDuration = SignedDuration::from_mins(5);

pub(crate) struct CustomerLogin {
    door: Door,
    customer_claim: String,
    pub(crate) passkeys: passkey::Policy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    Recent,
    /// The customer must log in now, whatever session they have at the bank.
    Now,
}

impl CustomerLogin {
    pub(crate) fn new(config: &Config) -> Result<Self, StartError> {
        let login = &config.file.login;
        let (issuer, client_id, secret) = (&login.issuer, &login.client_id, &login.client_secret);
        let provider = Provider::new(
            config,
            &Registration { issuer, client_id, secret, scopes: &login.scopes, ca: &login.ca },
        )?;
        let max_age = login.passkey_max_age.map_or(DEFAULT_PASSKEY_MAX_AGE, |period| period.0);
        Ok(Self {
            door: Door::new(provider, config.public_url(), "procura_"),
            customer_claim: login.customer_claim.clone().unwrap_or_else(|| "sub".to_owned()),
            passkeys: passkey::Policy { acr: login.passkey_acr.get().clone(), max_age },
        })
    }

    fn read(&self, claims: &Value) -> Result<Login, &'static str> {
        let name = self.customer_claim.as_str();
        // Anybody can put another's address in their own profile (OpenID Connect Core 5.1 and 5.7).
        let is_verified =
            claims.get(format!("{name}_verified")).is_some_and(|said| said == true || said == "true");
        if ["email", "phone_number"].contains(&name) && !is_verified {
            return Err(
                "the ID token does not say that the claim which login.customer_claim names is verified",
            );
        }
        let customer = match claims.get(name) {
            Some(Value::String(id)) => CustomerId::parse(id),
            Some(Value::Number(id)) => CustomerId::parse(id.as_str()),
            _ => None,
        };
        let customer = customer.ok_or("the ID token lacks the claim that login.customer_claim names; login.scopes may need the scope that releases it")?;
        let auth_time = claims.get("auth_time").and_then(|time| NumericDate::deserialize(time).ok());
        let acr = claims.get("acr").and_then(Value::as_str).map(str::to_owned);
        Ok(Login { customer, acr, auth_time: auth_time.map(|time| time.0) })
    }
}

impl Gateway {
    /// `max_age` obliges the provider to say when the customer logged in (OpenID Connect Core 3.1.2.1).
    pub(crate) async fn log_in(
        &self,
        headers: &HeaderMap,
        next: &str,
        freshness: Freshness,
    ) -> Result<Response, Problem> {
        let (passkeys, is_now) = (&self.login.passkeys, freshness == Freshness::Now);
        let max_age = if is_now { passkeys.max_age } else { VISIT_LIFE };
        let mut asks =
            vec![("acr_values", passkeys.acr.join(" ")), ("max_age", max_age.as_secs().to_string())];
        asks.extend(is_now.then(|| ("prompt", "login".to_owned())));
        self.login.door.enter(self, headers, next, &asks).await
    }
}

#[allow(dead_code, reason = "the pages' router is about to merge it")]
pub(crate) fn routes() -> axum::Router<Gateway> {
    axum::Router::new().route(CALLBACK, axum::routing::get(callback))
}

pub(crate) async fn callback(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let Returned { claims, next, cleared } =
        gateway.login.door.returned(&gateway, &headers, &Params::of_query(query.as_deref())).await?;
    let login = gateway.login.read(&claims).map_err(|cause| provider::failed(cause).retry_at(&next))?;
    if let Err(why) = gateway.login.passkeys.check_login(&login, gateway.clock.now()) {
        let (acr, has_auth_time) = (login.acr.as_deref(), login.auth_time.is_some());
        tracing::info!(
            acr,
            has_auth_time,
            ?why,
            "this login cannot add a first passkey; see login.passkey_acr"
        );
    }
    let visit = gateway.begin_visit(&login).await?;
    Ok((cleared, visit, Redirect::to(&next)).into_response())
}
