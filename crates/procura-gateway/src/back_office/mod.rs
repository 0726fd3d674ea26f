//! The back office: a listener of its own, for the bank's back end. docs/bank-app.md describes its API.

mod app_keys;
mod failure;
mod operations;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use procura_formats::{Digest, json};
use procura_rules::CustomerId;
use procura_rules::agent::{Agent, Standing};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::failure::Failure;
use crate::config::Config;
use crate::{Gateway, StartError, http};

const MIN_TOKEN_CHARS: usize = 32;

/// Only a node that opens the back office reads its token.
pub struct BackOffice {
    listener: TcpListener,
    token_hash: Digest,
}

impl BackOffice {
    /// `listener` is at the address that [`Config::back_office`] gave.
    pub fn new(config: &Config, listener: TcpListener) -> Result<Self, StartError> {
        let token = config.secret(&config.back_office_table()?.token)?;
        let token = token.expose_secret();
        if token.len() < MIN_TOKEN_CHARS || !token.is_ascii() {
            return Err(StartError::Other(format!(
                "back_office.token needs at least {MIN_TOKEN_CHARS} characters, all ASCII. Make one with `openssl rand -hex 32`"
            )));
        }
        Ok(Self { listener, token_hash: Digest::of(token) })
    }

    pub(crate) async fn serve(self, gateway: &Gateway, stop: &CancellationToken) {
        let router = Router::new()
            .route("/customers/{customer}/app-keys", get(app_keys::list).post(app_keys::register))
            .route("/customers/{customer}/app-keys/{id}", delete(app_keys::remove))
            .route("/customers/{customer}/operations", get(operations::waiting))
            .route("/customers/{customer}/operations/{id}", get(operations::show))
            .route("/customers/{customer}/operations/{id}/approve", post(operations::approve))
            .route("/customers/{customer}/operations/{id}/decline", post(operations::decline))
            .fallback(async || Failure::not_found("The back office has no such path."))
            .layer(axum::middleware::from_fn_with_state(self.token_hash, guard))
            .route("/metrics", get(crate::observe::metrics))
            .layer(axum::middleware::from_fn_with_state(gateway.clone(), crate::observe::back_office))
            .with_state(gateway.clone());
        http::serve(self.listener, router, gateway.tls.clone(), stop.clone()).await;
    }
}

async fn guard(State(token_hash): State<Digest>, request: Request, next: Next) -> Response {
    let presented = http::only(request.headers(), "authorization").and_then(|value| value.split_once(' '));
    let is_the_bank = presented.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer")
            && verify_slices_are_equal(Digest::of(token).as_bytes(), token_hash.as_bytes()).is_ok()
    });
    let mut response = if is_the_bank {
        next.run(request).await
    } else {
        let advice = "Send back_office.token as a bearer token.";
        (
            [(header::WWW_AUTHENTICATE, "Bearer")],
            Failure::new(StatusCode::UNAUTHORIZED, "invalid_token", advice),
        )
            .into_response()
    };
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn customer(id: String) -> Result<CustomerId, Failure> {
    CustomerId::try_from(id).map_err(Failure::invalid)
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T, Failure> {
    let bytes = http::body(body).await.map_err(|refusal| Failure::invalid(refusal.description()))?;
    json::strict(&bytes).and_then(serde_json::from_value).map_err(Failure::invalid)
}

/// An agent, as the bank's systems are told of it. The agent chose its own name.
pub(crate) fn describe(agent: &Agent, standing: &Standing) -> Value {
    serde_json::json!({
        "id": agent.id,
        "claimed_name": agent.name,
        "proven_domain": agent.proven_domain(),
        "tier": standing.tier,
        "operator": standing.operator, "lei": standing.lei,
    })
}
