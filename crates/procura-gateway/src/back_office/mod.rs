//! The back office: a listener of its own, for the bank's staff and its systems.
//! docs/reference/back-office.md describes it.
//!
//! [`pages`] and [`api`] only translate. What staff may do is in the rules, and [`crate::Office`] does it.

mod api;
mod app;
mod chart;
mod config;
mod failure;
mod form;
mod login;
mod pages;
mod view;
mod visible;

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::Router;
use axum::http::HeaderMap;
use axum::routing::get;
use procura_formats::Digest;
use procura_rules::record::Who;
use procura_rules::staff::Staff;
use secrecy::ExposeSecret;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(crate) use self::app::describe;
pub(crate) use self::config::Table;
use self::login::StaffLogin;
use crate::config::{Config, Secret};
use crate::{Gateway, StartError, http, observe};

const MIN_TOKEN_CHARS: usize = 32;

/// Only a node that opens the back office reads its secrets.
pub struct BackOffice {
    listener: TcpListener,
    doors: Arc<Doors>,
}

/// The ways in. Each is absent unless the configuration has it.
pub(crate) struct Doors {
    app_token: Option<Digest>,
    api_tokens: Vec<(Digest, Staff)>,
    login: Option<StaffLogin>,
}

impl BackOffice {
    /// `listener` is at the address that [`Config::back_office`] gave.
    pub fn new(config: &Config, listener: TcpListener) -> Result<Self, StartError> {
        Ok(Self { listener, doors: Arc::new(Self::doors(config)?) })
    }

    pub(crate) fn doors(config: &Config) -> Result<Doors, StartError> {
        let table = config.back_office_table()?;
        let app_token =
            table.token.as_ref().map(|token| token_hash(config, token, "back_office.token")).transpose()?;
        let mut api_tokens = Vec::new();
        for (name, api) in &table.api {
            let hash = token_hash(config, &api.token, &format!("back_office.api.{name}.token"))?;
            // Or the weaker role's holder would have the stronger, and the records would name the wrong one.
            if api_tokens.iter().map(|(known, _)| known).chain(&app_token).any(|known| *known == hash) {
                return Err(StartError::Other(format!(
                    "back_office.api.{name} shares its token. Give each its own"
                )));
            }
            api_tokens.push((hash, Staff { who: Who::Api(name.to_string()), role: api.role }));
        }
        let login = table.login.as_ref().map(|login| StaffLogin::new(config, login)).transpose()?;
        Ok(Doors { app_token, api_tokens, login })
    }

    pub(crate) async fn serve(self, gateway: &Gateway, stop: &CancellationToken) {
        let router = Router::new()
            .merge(app::routes(&self.doors))
            .merge(api::routes())
            .merge(pages::routes(gateway))
            .route("/metrics", get(observe::metrics))
            .layer(axum::Extension(Arc::clone(&self.doors)))
            .layer(axum::middleware::map_response(visible::escape_hidden_text))
            .layer(axum::middleware::map_response(async |response| http::protect(response)))
            .layer(axum::middleware::from_fn_with_state(gateway.clone(), observe::back_office))
            .with_state(gateway.clone());
        http::serve(self.listener, router, gateway.tls.clone(), stop.clone()).await;
    }
}

fn token_hash(config: &Config, token: &Secret, key: &str) -> Result<Digest, StartError> {
    let token = config.secret(token)?;
    let token = token.expose_secret();
    if token.len() < MIN_TOKEN_CHARS || !token.is_ascii() {
        return Err(StartError::Other(format!(
            "{key} needs at least {MIN_TOKEN_CHARS} characters, all ASCII. Make one with `openssl rand -hex 32`"
        )));
    }
    Ok(Digest::of(token))
}

fn bears(headers: &HeaderMap, token_hash: &Digest) -> bool {
    http::only(headers, "authorization").and_then(|value| value.split_once(' ')).is_some_and(
        |(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && verify_slices_are_equal(Digest::of(token).as_bytes(), token_hash.as_bytes()).is_ok()
        },
    )
}
