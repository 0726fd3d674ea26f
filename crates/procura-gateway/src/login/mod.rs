//! Customers sign in at the bank's own login, by OpenID Connect. The gateway sees no password.

mod cookies;
mod customer_id;
mod door;
mod provider;
mod refused;
mod visit;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use jiff::SignedDuration;
use procura_rules::passkey::{self, Login, LoginHistory, LoginRefusal, Subject};
use serde_json::Value;

use self::cookies::SetCookie;
use self::customer_id::CustomerIds;
pub(crate) use self::door::{CALLBACK, Door, Prompt, signed_out};
pub(crate) use self::provider::{Discovery, Provider, Registration};
use self::visit::VISIT_LIFE;
pub(crate) use self::visit::{Posted, Visit};
use crate::config::Config;
use crate::http::Params;
use crate::pages::Problem;
use crate::{Gateway, StartError};

const DEFAULT_PASSKEY_MAX_AGE: SignedDuration = SignedDuration::from_mins(5);
const REVOKED_COOKIE: &str = "revoked";
const REVOKED_COOKIE_LIFE: SignedDuration = SignedDuration::from_mins(1);

pub(crate) struct CustomerLogin {
    door: Door,
    pub(crate) customer_ids: CustomerIds,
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
        let acr = login.passkey_acr.get();
        Ok(Self {
            door: Door::new(provider, config.public_url(), "procura_", acr.clone()),
            customer_ids: CustomerIds::new(config),
            passkeys: passkey::Policy { acr: acr.clone(), max_age },
        })
    }
}

impl Gateway {
    pub(crate) async fn log_in(
        &self,
        headers: &HeaderMap,
        next: &str,
        freshness: Freshness,
    ) -> Result<Response, Problem> {
        let sealed = self.login.door.cookies.get(headers, REVOKED_COOKIE);
        let revoked_at = sealed.and_then(|sealed| self.keys.seal.open(&[REVOKED_COOKIE], &sealed));
        if let Some(revoked_at) = revoked_at {
            door::hold_until(self, LoginHistory::next_login_after(revoked_at)).await;
        }
        let prompt = if freshness == Freshness::Now || revoked_at.is_some() {
            Prompt::Always { max_age: self.login.passkeys.max_age }
        } else {
            Prompt::IfOlderThan(VISIT_LIFE)
        };
        self.login.door.enter(self, headers, next, prompt).await
    }

    /// For the browser that has just had the customer's logins revoked, so that its next login counts at the first try.
    pub(crate) fn revoked_cookie(&self) -> SetCookie {
        let sealed = self.keys.seal.seal(&[REVOKED_COOKIE], &self.clock.now());
        self.login.door.cookies.set(REVOKED_COOKIE, &sealed, REVOKED_COOKIE_LIFE)
    }
}

pub(crate) fn routes() -> Router<Gateway> {
    Router::new().route(CALLBACK, get(callback)).route(refused::DISCONNECT, post(refused::disconnect))
}

async fn callback(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let door = &gateway.login.door;
    let returned = door.returned(&gateway, &headers, &Params::of_query(query.as_deref())).await?;
    let claims = &returned.claims;
    let failed = |cause| provider::failed(cause).retry_at(&returned.next);
    let subject = subject(claims).ok_or_else(|| failed("the ID token lacks sub"))?;
    let login = Login {
        customer: gateway.login.customer_ids.read(claims).map_err(failed)?,
        acr: claims.get("acr").and_then(Value::as_str).map(str::to_owned),
        auth_time: returned.authentication.auth_time,
    };
    match gateway.begin_visit(&login, &subject, returned.authentication).await? {
        Ok(cookie) => {
            log_weak_login(&gateway, &login);
            Ok((returned.cleared, cookie, Redirect::to(&returned.next)).into_response())
        }
        Err(LoginRefusal::OtherSubject) => Err(other_subject().retry_at(&returned.next)),
        Err(refusal) => match door.ask_again(&gateway, &headers, &returned, refusal).await? {
            Some(redirect) => Ok(redirect),
            None => refused::show(&gateway, &login.customer, &returned.next),
        },
    }
}

fn subject(claims: &Value) -> Option<Subject> {
    Some(Subject {
        issuer: customer_id::text(claims, "iss")?.to_owned(),
        sub: customer_id::text(claims, "sub")?.to_owned(),
    })
}

fn log_weak_login(gateway: &Gateway, login: &Login) {
    if let Err(why) = gateway.login.passkeys.check_login(login, gateway.clock.now()) {
        let acr = login.acr.as_deref();
        let has_auth_time = login.auth_time.is_some();
        tracing::info!(
            acr,
            has_auth_time,
            ?why,
            "this login cannot add a first passkey; see login.passkey_acr"
        );
    }
}

fn other_subject() -> Problem {
    tracing::error!(
        cause = %LoginRefusal::OtherSubject,
        "a login was refused, and the customer's agents were disconnected. If it is the same person, reset their keys"
    );
    let text = "This sign-in is not the one that was used here before. To be safe, we have turned off every agent \
                that was connected. Please contact us, so that we can check who you are.";
    Problem::new(StatusCode::FORBIDDEN, "We cannot sign you in here", text)
}
