//! The client for the bank's API. Its one method takes a [`Permit`].

use std::collections::BTreeMap;

use axum::http::{HeaderValue, header};
use jiff::SignedDuration;
use procura_evidence::Purpose;
use procura_rules::bank::{Bank, BankReply, BankRequest, Work};
use procura_rules::record::{Actors, Entry};
use procura_store::Permit;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::config::Config;
use crate::http::client;
use crate::{Gateway, Office, StartError, observe};

const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_IN_FLIGHT: usize = 1024;
const STATEMENT_HEADER: &str = "procura-actor";
const STATEMENT_TYPE: &str = "procura-actor+jwt";
const STATEMENT_LIFE: SignedDuration = SignedDuration::from_secs(60);

pub(crate) struct BankApi {
    services: BTreeMap<String, Service>,
    issuer: String,
}

struct Service {
    /// With no trailing slash.
    base: String,
    client: reqwest::Client,
    credential: Option<HeaderValue>,
    places: Semaphore,
}

impl Gateway {
    /// Does at the bank what the permit allows, and nothing else.
    pub(crate) async fn at_bank<W: Work>(&self, permit: Permit<W>) -> W::Output {
        let (entry, work) = permit.into_parts();
        work.run(&Wire { api: &self.bank, entry, office: self, metrics: &self.metrics }).await
    }
}

impl BankApi {
    pub(crate) fn new(config: &Config) -> Result<Self, StartError> {
        let mut services = BTreeMap::new();
        for (name, service) in &config.file.services {
            let timeout = service.timeout();
            let mut credential = None;
            if let Some(token) = &service.token {
                let value =
                    HeaderValue::try_from(format!("Bearer {}", config.secret(token)?.expose_secret()));
                let value = value.map_err(|_| {
                    StartError::Other(format!("the token of services.{name} is not plain text"))
                })?;
                credential.insert(value).set_sensitive(true);
            }
            let service = Service {
                base: service.url.as_str().trim_end_matches('/').to_owned(),
                client: client::build(config, &service.ca, timeout.unsigned_abs(), |builder| builder)?,
                credential,
                places: Semaphore::new(MAX_IN_FLIGHT),
            };
            services.insert(name.to_string(), service);
        }
        Ok(Self { services, issuer: config.public_url().origin().ascii_serialization() })
    }
}

/// The bank's API, as reached under one record.
struct Wire<'a> {
    api: &'a BankApi,
    entry: Entry,
    office: &'a Office,
    metrics: &'a observe::Metrics,
}

impl Bank for Wire<'_> {
    async fn send(&self, request: &BankRequest) -> BankReply {
        let not_sent = |cause: &str| {
            tracing::warn!(service = request.service, cause, "a request to the bank was not sent");
            BankReply::NotSent
        };
        let Some(service) = self.api.services.get(&request.service) else {
            return not_sent("no such service");
        };
        let Ok(_place) = service.places.try_acquire() else { return not_sent("too many are under way") };
        let Some(outgoing) = self.build(service, request) else { return not_sent("it could not be built") };

        let start = std::time::Instant::now();
        let response = service.client.execute(outgoing).await;
        self.metrics.bank(
            &request.service,
            response.as_ref().ok().map(|reply| reply.status().as_u16()),
            start.elapsed(),
        );
        let response = match response {
            Ok(response) => response,
            Err(error) if error.is_connect() => return not_sent(&client::cause(error)),
            Err(error) => {
                tracing::warn!(
                    service = request.service,
                    cause = client::cause(error),
                    "the bank did not answer"
                );
                return BankReply::Lost;
            }
        };
        let status = response.status().as_u16();
        if matches!(status, 300..=399 | 401 | 403 | 429 | 500..) {
            tracing::warn!(service = request.service, status, "the bank answered with an error");
        }
        match client::body(response, MAX_REPLY_BYTES).await {
            Some(body) => {
                BankReply::Answered { status, body: serde_json::from_slice(&body).unwrap_or_default() }
            }
            None => {
                self.misfit("a reply broke off, or is larger than 4 MiB");
                BankReply::Lost
            }
        }
    }

    fn misfit(&self, what: &str) {
        tracing::warn!(what, "the bank's reply does not fit the catalog");
    }
}

impl Wire<'_> {
    /// The bank gets the gateway's own credential, and never the agent's token.
    fn build(&self, service: &Service, request: &BankRequest) -> Option<reqwest::Request> {
        let url = format!("{}{}", service.base, request.target);
        let mut builder = service
            .client
            .request(request.method.parse().ok()?, url)
            .header(header::ACCEPT, "application/json")
            .headers(observe::trace_headers());
        for (name, value) in &request.headers {
            builder = builder.header(name, value);
        }
        if let Some(credential) = &service.credential {
            builder = builder.header(header::AUTHORIZATION, credential);
        }
        if let Some(statement) = self.statement(service) {
            builder = builder.header(
                STATEMENT_HEADER,
                self.office.signing_key(Purpose::Statement).ok()?.sign(STATEMENT_TYPE, &statement).ok()?,
            );
        }
        if let Some(body) = &request.body {
            builder = builder.header(header::CONTENT_TYPE, "application/json").body(body.clone());
        }
        builder.build().ok()
    }

    /// Who acts for whom: `sub` is the customer and `act` the agent (RFC 8693 section 4.1).
    fn statement(&self, service: &Service) -> Option<Value> {
        let now = self.office.clock.now();
        let mut claims = json!({
            "iss": self.api.issuer,
            "aud": service.base,
            "sub": self.entry.actors.customer()?,
            "iat": now.as_second(),
            "exp": (now + STATEMENT_LIFE).as_second(),
        });
        if let (Actors::Grant { id, agent, standing, .. }, Some(claims)) =
            (&self.entry.actors, claims.as_object_mut())
        {
            claims.insert(
                "act".to_owned(),
                json!({ "sub": agent.id, "tier": standing.tier, "operator": standing.operator, "lei": standing.lei }),
            );
            claims.insert("grant".to_owned(), json!(id));
        }
        Some(claims)
    }
}
