//! Keeping one caller from using up a node. docs/reference/limits.md states each limit.
//!
//! Every public route is behind one of the layers here. A request on a grant counts against that grant and its agent,
//! and not its address, since a hosted agent's many customers share a few. Any other counts against its address.

mod address;
mod at_once;
mod rates;
mod tally;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use procura_formats::Digest;
use procura_rules::agent::Agent;
use procura_rules::{Presented, Refusal};

pub(crate) use self::address::{Address, Peer, Proxies};
pub(crate) use self::at_once::Places;
pub(crate) use self::rates::{Lane, Rates};
pub(crate) use self::tally::Tallies;
use crate::authenticate::token_in;
use crate::call::closed;
use crate::http::Connection;
use crate::oauth::OAuthError;
use crate::pages::Problem;
use crate::{Gateway, oauth, rest};

/// In the extensions of a request that has passed [`callers`].
#[derive(Clone, Debug)]
pub(crate) struct Entered {
    pub(crate) token: Presented,
    /// The hash of the token that was sent, and whether it came as a DPoP one.
    pub(crate) sent: Option<(Digest, bool)>,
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
pub(crate) async fn callers<F: Future<Output = Response>>(
    gateway: &Gateway,
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    let (mut parts, body) = request.into_parts();
    match enter(gateway, &parts).await {
        Ok((entered, _places)) => {
            let token = entered.sent.filter(|_| matches!(entered.token, Presented::Known(_)));
            parts.extensions.insert(entered);
            let reply = next(Request::from_parts(parts, body)).await;
            // Such a request may never have reached a commit, which is how a node learns that a token has ended.
            if let (Some((token, _)), 400..=428) = (token, reply.status().as_u16()) {
                gateway.forget_token(&token);
            }
            reply
        }
        Err(refusal) => rest::refused(gateway, &refusal),
    }
}

async fn enter<'a>(gateway: &'a Gateway, parts: &Parts) -> Result<(Entered, Places<'a>), Refusal> {
    let (sent, address) = (token_in(&parts.headers), gateway.proxies.address(parts));
    let token = gateway.token(&parts.headers, sent.map(|(hash, _)| hash)).await.map_err(closed)?;
    let mut entered = Entered { token, sent, address, excess: None };
    let Presented::Known(access) = &entered.token else {
        return Ok((entered, gateway.rates.allow_stranger(Lane::Agents, address)?));
    };
    let (rules, now) = (gateway.rules(), gateway.clock.now());
    match gateway.rates.allow_on_grant(&rules, access, now) {
        Ok(places) => {
            if places.holds_any() {
                Connection::keep(parts);
            }
            Ok((entered, places))
        }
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
pub(crate) async fn strangers(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    match gateway.rates.allow_stranger(Lane::Agents, gateway.proxies.address(&parts)) {
        Ok(_places) => next.run(Request::from_parts(parts, body)).await,
        Err(refusal) => OAuthError::from(refusal).into_response(),
    }
}

/// A browser that has signed in has a rate of its own, so that an agent on the same machine cannot keep it from Disconnect.
pub(crate) async fn browsers(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let allowed = match gateway.visit(&parts.headers).await {
        Ok(Some(visit)) => gateway.rates.allow_in_visit(visit.cookie()).inspect(|_| Connection::keep(&parts)),
        // That page may wait for the agent's own site, and so must not crowd out the login.
        _ if parts.uri.path() == oauth::AUTHORIZE => {
            gateway.rates.allow_stranger(Lane::Agents, gateway.proxies.address(&parts))
        }
        _ => gateway.rates.allow_stranger(Lane::Pages, gateway.proxies.address(&parts)),
    };
    match allowed {
        Ok(_places) => next.run(Request::from_parts(parts, body)).await,
        Err(refusal) => Problem::from(refusal).into_response(),
    }
}

impl Gateway {
    pub(crate) fn allow_sign_in(&self, agent: &Agent, address: Address) -> Result<(), Refusal> {
        self.rates.allow_sign_in(self.rules().standing(agent, self.clock.now()).tier, address)
    }
}
