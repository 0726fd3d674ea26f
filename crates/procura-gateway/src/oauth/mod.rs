//! The OAuth authorization server. Its consent page is in [`crate::pages`].

pub(crate) mod answer;
mod authenticate;
pub(crate) mod authorize;
mod client;
pub(crate) mod device;
mod error;
mod exchange;
mod mediated;
mod metadata;
mod register;
pub(crate) mod request;
mod revoke;
mod token;

use axum::Router;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::routing::{MethodRouter, get, post};

pub(crate) use self::error::OAuthError;
use crate::Gateway;
use crate::http::Params;

pub(crate) const AUTHORIZE: &str = "/oauth/authorize";
pub(crate) const TOKEN: &str = "/oauth/token";
const PUSH: &str = "/oauth/par";
const DEVICE: &str = "/oauth/device";
const REVOKE: &str = "/oauth/revoke";
const REGISTER: &str = "/oauth/register";
const JWKS: &str = "/.well-known/jwks.json";

pub(crate) fn routes() -> Router<Gateway> {
    let only = |route: MethodRouter<Gateway>| route.fallback(async || OAuthError::wrong_method());
    Router::new()
        .route("/.well-known/oauth-authorization-server", get(metadata::server))
        .route("/.well-known/oauth-protected-resource", get(metadata::gateway))
        .route("/.well-known/oauth-protected-resource/mcp", get(metadata::mcp))
        .route(JWKS, get(metadata::keys))
        .route(TOKEN, only(post(token::token)))
        .route(PUSH, only(post(authorize::push)))
        .route(DEVICE, only(post(device::start)))
        .route(REVOKE, only(post(revoke::revoke)))
        .route(REGISTER, only(post(register::register)))
}

async fn form(headers: &HeaderMap, body: Body) -> Result<Params, OAuthError> {
    let params = Params::of_form(headers, body).await?;
    if params.has_repeat() {
        Err(OAuthError::invalid_request("A parameter is sent twice."))
    } else {
        Ok(params)
    }
}

fn required<'a>(params: &'a Params, name: &str) -> Result<&'a str, OAuthError> {
    params.get(name).ok_or_else(|| OAuthError::invalid_request(format!("The parameter {name} is missing.")))
}
