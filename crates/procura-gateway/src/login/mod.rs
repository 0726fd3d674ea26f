//! Customers sign in at the bank's own login, by OpenID Connect. The gateway sees no password.

mod provider;
mod visit;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use jiff::{SignedDuration, Timestamp};
use procura_formats::random;
use serde::{Deserialize, Serialize};

pub(crate) use self::provider::Provider;
use self::visit::Cookies;
pub(crate) use self::visit::{Posted, Visit};
use crate::Gateway;
use crate::http::Params;
use crate::pages::Problem;

pub(crate) const CALLBACK: &str = "/login/callback";
const PENDING_COOKIE: &str = "login_";
/// Abandoned logins would otherwise pile up until no request of the browser's fitted the limit on headers.
const MAX_OTHER_LOGINS: usize = 3;
const LOGIN_LIFE: SignedDuration = SignedDuration::from_mins(15);
/// The page to return to travels in a cookie, and browsers keep 4,096 bytes of one.
const MAX_NEXT_BYTES: usize = 2600;

/// A login under way. The browser holds it, sealed, so strangers can make the gateway store nothing.
#[derive(Serialize, Deserialize)]
struct Pending {
    nonce: String,
    verifier: String,
    next: String,
    expires_at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    Recent,
    /// The customer must log in now, whatever session they have at the bank.
    Now,
}

impl Gateway {
    /// Sends the browser to the bank's login, and afterwards to the path `next`.
    pub(crate) async fn log_in(
        &self,
        headers: &HeaderMap,
        next: &str,
        freshness: Freshness,
    ) -> Result<Response, Problem> {
        if next.len() > MAX_NEXT_BYTES {
            return Err(Problem::new(
                StatusCode::URI_TOO_LONG,
                "This link is too long",
                "The agent's builder needs to shorten it.",
            ));
        }
        let (state, expires_at) = (random::text::<16>(), self.clock.now() + LOGIN_LIFE);
        let pending = Pending {
            nonce: random::text::<16>(),
            verifier: random::text::<32>(),
            next: next.to_owned(),
            expires_at,
        };
        let url = self.provider.login_url(&self.urls.at(CALLBACK), &state, &pending, freshness).await?;
        // One cookie for each login, so that two tabs do not spoil each other's.
        let sealed = self.keys.seal.seal(&["login", &state], &pending);
        let cookies = Cookies::of(self);
        let cookie = cookies.set(&format!("{PENDING_COOKIE}{state}"), &sealed, LOGIN_LIFE);
        Ok((
            cookies.clear_all_but_last(headers, PENDING_COOKIE, MAX_OTHER_LOGINS),
            cookie,
            Redirect::to(url.as_str()),
        )
            .into_response())
    }
}

pub(crate) async fn callback(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let (params, cookies) = (Params::of_query(query.as_deref()), Cookies::of(&gateway));
    // The cookie ties the response to the browser that began the login (OpenID Connect Core 3.1.2.1).
    let state = params.get("state").unwrap_or_default();
    let name = format!("{PENDING_COOKIE}{state}");
    let pending = cookies
        .get(&headers, &name)
        .and_then(|sealed| gateway.keys.seal.open::<Pending>(&["login", state], &sealed));
    let pending = pending.filter(|pending| gateway.clock.now() < pending.expires_at).ok_or_else(|| {
        Problem::new(
            StatusCode::BAD_REQUEST,
            "This sign-in has expired",
            "Open the link that brought you here once more.",
        )
    })?;

    let login = gateway.provider.finish(&gateway.urls.at(CALLBACK), &params, &pending, &gateway.clock).await;
    let visit = gateway
        .begin_visit(&login.map_err(|problem| problem.retry_at(&gateway.urls.at(&pending.next)))?)
        .await?;
    // `next` is a path of our own, and it follows the origin, so it can lead nowhere else.
    Ok((cookies.clear(&name), visit, Redirect::to(&gateway.urls.at(&pending.next))).into_response())
}
