//! One of the bank's services: the connection to it, and the gateway's credential for it.

use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderName, HeaderValue, Method, header};
use jiff::Timestamp;
use procura_rules::Name;
use secrecy::ExposeSecret;
use tokio::sync::Semaphore;

use super::oauth::ServiceTokens;
use super::pause::Pauses;
use super::transport::{self, Transport};
use crate::clock::Clock;
use crate::config::{Config, ServiceConfig};
use crate::error::StartError;
use crate::http_client;

const MAX_IN_FLIGHT: usize = 1024;

/// The header that authenticates the gateway to a service.
pub(super) type CredentialHeader = (HeaderName, HeaderValue);

/// One of the bank's APIs, with its connections, its credential and its limits.
pub(crate) struct BankService {
    /// Its table in the configuration, for messages.
    table: String,
    /// The service's base URL, with no trailing slash.
    pub(super) base: String,
    pub(super) transport: Transport,
    /// The client for the token endpoint and the probe. Calls use `transport`.
    client: reqwest::Client,
    pub(super) timeout: Duration,
    pub(super) slots: Semaphore,
    pub(super) pauses: Pauses,
    fixed: Option<CredentialHeader>,
    tokens: Option<ServiceTokens>,
}

impl BankService {
    pub(crate) fn new(config: &Config, name: &Name, service: &ServiceConfig) -> Result<Self, StartError> {
        let table = format!("services.{name}");
        let timeout = service.timeout().unsigned_abs();
        let tls = transport::tls(config, &table, service)?;
        Ok(Self {
            base: service.url.as_str().trim_end_matches('/').to_owned(),
            client: http_client::build(config, None, timeout, |builder| {
                builder.tls_backend_preconfigured(tls.clone())
            })?,
            transport: transport::new(tls, timeout),
            timeout,
            slots: Semaphore::new(MAX_IN_FLIGHT),
            pauses: Pauses::new(),
            fixed: fixed(config, &table, service)?,
            tokens: ServiceTokens::new(config, &table, service)?,
            table,
        })
    }

    /// The header to authenticate with. Fetching a token may take half of the time until `deadline`, which leaves the
    /// rest for the request itself.
    pub(super) async fn credential(
        &self,
        clock: &Clock,
        deadline: Instant,
    ) -> Result<Option<CredentialHeader>, String> {
        let Some(tokens) = &self.tokens else { return Ok(self.fixed.clone()) };
        let max_wait = deadline.saturating_duration_since(Instant::now()) / 2;
        let token = tokio::time::timeout(max_wait, tokens.get(&self.client, clock)).await.map_err(|_| {
            format!("its token endpoint did not answer in time. Check `oauth.token_url` and `timeout` in [{}]", self.table)
        })??;
        Ok(Some((header::AUTHORIZATION, token)))
    }

    /// Gives up a credential that got a 401. Returns whether there may be another to try.
    pub(super) fn discard(&self, refused: Option<&CredentialHeader>, now: Timestamp) -> bool {
        self.tokens.as_ref().zip(refused).is_some_and(|(tokens, (_, token))| tokens.discard(token, now))
    }

    /// For `procura check --live`. It asks for nothing but the path that the configuration calls harmless, or
    /// else for the headers of the base URL, with no credential.
    pub(crate) async fn probe(&self, path: Option<&str>, clock: &Clock) -> Result<String, String> {
        let table = &self.table;
        let credential = self.credential(clock, Instant::now() + self.timeout).await?;
        let method = if path.is_some() { Method::GET } else { Method::HEAD };
        let request = self.client.request(method, format!("{}{}", self.base, path.unwrap_or("/")));
        let mut request = request.header(header::ACCEPT, "application/json");
        if let (Some((name, value)), Some(_)) = (credential, path) {
            request = request.header(name, value);
        }
        let status =
            request.send().await.map_err(|error| http_client::advice(error, table))?.status().as_u16();
        let fix = match (path, status) {
            // 501 is how some servers answer any HEAD.
            (_, 429 | 500 | 502..) => "It is down or busy. Try again later".to_owned(),
            (None, _) => {
                let token = if self.tokens.is_some() { "a token was issued, and " } else { "" };
                return Ok(format!(
                    "{token}{} answers. To try the credentials there, add `probe = \"/PATH\"` to [{table}]",
                    self.base
                ));
            }
            (Some(path), 200..=299) => return Ok(format!("GET {}{path} answered {status}", self.base)),
            (_, 300..=399) => {
                format!("Redirects are not followed. Put the final address in `url` in [{table}]")
            }
            (_, 401 | 403) => format!("It did not take the gateway's credentials. Check them in [{table}]"),
            _ => format!("Check `url` and `probe` in [{table}]"),
        };
        Err(format!("{}{} answered {status}. {fix}", self.base, path.unwrap_or_default()))
    }
}

fn fixed(
    config: &Config,
    table: &str,
    service: &ServiceConfig,
) -> Result<Option<CredentialHeader>, StartError> {
    let (name, value) = match (&service.token, &service.token_header, &service.basic) {
        (Some(token), Some(name), _) => (name.as_str(), config.secret(token)?.expose_secret().to_owned()),
        (Some(token), None, _) => {
            ("authorization", format!("Bearer {}", config.secret(token)?.expose_secret()))
        }
        (None, _, Some(basic)) => {
            let pair = format!("{}:{}", basic.username, config.secret(&basic.password)?.expose_secret());
            ("authorization", format!("Basic {}", STANDARD.encode(pair)))
        }
        (None, _, None) => return Ok(None),
    };
    let credential = HeaderName::try_from(name).ok().zip(sensitive(value));
    credential.map(Some).ok_or_else(|| StartError::Setting(format!("the token of {table} is not plain text")))
}

pub(super) fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
