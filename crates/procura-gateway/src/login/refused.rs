//! The page for a customer whose login is not recent enough, even after they were asked to log in anew.
//!
//! They get no session and see nothing of theirs. But they can turn their agents off: that gives nobody anything, and
//! it must not depend on how the bank's login behaves.

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use procura_rules::CustomerId;
use procura_rules::record::Initiator;
use procura_service::config::Brand;
use procura_service::sessions::SESSION_LIFE;
use serde::{Deserialize, Serialize};

use crate::html::error_page::{ErrorPage, MessagePage};
use crate::html::page;
use crate::http;
use crate::oidc_login::signed_out;
use crate::state::Gateway;

pub(super) const DISCONNECT: &str = "/login/disconnect";

/// Lets its holder disconnect a customer's agents, and nothing else. It travels sealed in the page's form, where
/// another site cannot read it.
#[derive(Serialize, Deserialize)]
struct DisconnectToken {
    customer: CustomerId,
    expires_at: Timestamp,
}

/// The page that offers a customer with a refused login to turn off all their agents.
#[derive(Template)]
#[template(path = "login_refused.html")]
struct RefusedPage<'a> {
    bank: &'a Brand,
    next: &'a str,
    token: String,
}

pub(super) fn show(gateway: &Gateway, customer: &CustomerId, next: &str) -> Result<Response, ErrorPage> {
    let token = DisconnectToken { customer: customer.clone(), expires_at: gateway.now() + SESSION_LIFE };
    let token = gateway.seal().seal(&[DISCONNECT], &token);
    Ok((StatusCode::FORBIDDEN, page(&RefusedPage { bank: gateway.brand(), next, token })?).into_response())
}

pub(super) async fn disconnect(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ErrorPage> {
    let form = http::form(&headers, body).await?;
    let token = gateway.seal().open::<DisconnectToken>(&[DISCONNECT], form.get("token").unwrap_or_default());
    let token = token.filter(|token| gateway.now() < token.expires_at).ok_or_else(|| signed_out(&headers))?;
    gateway.services.grants.disconnect(&token.customer, None, &Initiator::Customer).await?;
    page(&MessagePage {
        bank: gateway.brand(),
        title: "All your agents are turned off",
        text: "None of them can see or do anything here now, and whatever was waiting for you is cancelled. This does \
               not undo what they had already sent to us. Sign in to see that.",
        link: Some(("/account", "Sign in")),
    })
}
