//! Keeping one caller from using up a node. docs/limits.md states each limit.
//!
//! Every public route is behind one of the layers here. A request on a grant counts against that grant and its agent,
//! and not its address, since a hosted agent's many customers share a few. Any other counts against its address.

mod address;
mod rates;
mod tally;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use procura_rules::{Presented, Refusal};

pub(crate) use self::address::{Address, Peer, Proxies};
use self::rates::Places;
pub(crate) use self::rates::{Lane, Rates};
pub(crate) use self::tally::Tallies;
use crate::call::closed;
use crate::oauth::OAuthError;
use crate::pages::Problem;
use crate::{Gateway, http, rest};

/// In the extensions of a request that has passed [`callers`].
#[derive(Clone, Debug)]
pub(crate) struct Entered {
    pub(crate) token: Presented,
    pub(crate) address: Address,
    /// It is past a limit, and goes on only so that its refusal has a record.
    pub(crate) excess: Option<Refusal>,
}

impl Entered {
    pub(crate) fn of(parts: &Parts) -> Result<&Self, Refusal> {
        parts.extensions.get().ok_or_else(Refusal::unavailable)
    }
}

/// For the routes that take an access token.
pub(crate) async fn callers(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    match enter(&gateway, &parts).await {
        Ok((entered, _places)) => {
            parts.extensions.insert(entered);
            next.run(Request::from_parts(parts, body)).await
        }
        Err(refusal) => rest::refused(&gateway, &refusal),
    }
}

async fn enter<'a>(gateway: &'a Gateway, parts: &Parts) -> Result<(Entered, Places<'a>), Refusal> {
    let (token, address) =
        (gateway.token(&parts.headers).await.map_err(closed)?, gateway.proxies.address(parts));
    let mut entered = Entered { token, address, excess: None };
    let Presented::Known(access) = &entered.token else {
        return Ok((entered, gateway.rates.allow_stranger(Lane::Agents, address)?));
    };
    let (rules, now) = (gateway.rules(), gateway.clock.now());
    match gateway.rates.allow_on_grant(&rules, access, now) {
        Ok(places) => Ok((entered, places)),
        Err(refusal) if gateway.tallies.may_record_on(&rules, &access.grant, now) => {
            entered.excess = Some(refusal);
            Ok((entered, Places::default()))
        }
        Err(refusal) => {
            gateway.count_call(&access.grant.agent, true);
            Err(refusal)
        }
    }
}

/// For the routes that anybody may use without a token.
pub(crate) async fn strangers(
    State((gateway, lane)): State<(Gateway, Lane)>,
    request: Request,
    next: Next,
) -> Response {
    let (parts, body) = request.into_parts();
    match gateway.rates.allow_stranger(lane, gateway.proxies.address(&parts)) {
        Ok(_places) => next.run(Request::from_parts(parts, body)).await,
        Err(refusal) => OAuthError::from(refusal).into_response(),
    }
}

/// A browser that has signed in has a rate of its own, so that an agent on the same machine cannot keep it from Disconnect.
pub(crate) async fn browsers(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let allowed = match gateway.visit(&parts.headers).await {
        Ok(Some(visit)) => gateway.rates.allow_in_visit(visit.cookie()).map(|()| Places::default()),
        _ => gateway.rates.allow_stranger(Lane::Pages, gateway.proxies.address(&parts)),
    };
    match allowed {
        Ok(_places) => next.run(Request::from_parts(parts, body)).await,
        Err(refusal) => {
            let text = "There have been too many requests from your network. Nothing has changed.";
            let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, "Please try again in a moment", text);
            (http::retry_after(&refusal), problem).into_response()
        }
    }
}
