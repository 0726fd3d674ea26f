//! The client for the bank's API. Its one method takes a [`Permit`].

mod oauth;
mod pause;
mod service;

use std::collections::BTreeMap;
use std::time::Instant;

use axum::http::{StatusCode, header};
use jiff::SignedDuration;
use procura_evidence::Purpose;
use procura_rules::bank::{Bank, BankReply, BankRequest, Work};
use procura_rules::record::{Actors, Entry, Event};
use procura_store::Permit;
use reqwest::Response;
use serde_json::{Value, json};

use self::service::Credential;
pub(crate) use self::service::Service;
use crate::config::Config;
use crate::http::client;
use crate::{Gateway, Office, StartError, observe};

const MAX_REPLY_BYTES: usize = 4 << 20;
const STATEMENT_HEADER: &str = "procura-actor";
const STATEMENT_TYPE: &str = "procura-actor+jwt";
const STATEMENT_LIFE: SignedDuration = SignedDuration::from_secs(60);

pub(crate) struct BankApi {
    services: BTreeMap<String, Service>,
    issuer: String,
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
        for (name, table) in &config.file.services {
            services.insert(name.to_string(), Service::new(config, name, table)?);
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

fn not_sent(request: &BankRequest, cause: &str) -> BankReply {
    tracing::warn!(service = request.service, cause, "a request to the bank was not sent");
    BankReply::NotSent
}

impl Bank for Wire<'_> {
    async fn send(&self, request: &BankRequest) -> BankReply {
        let Some(service) = self.api.services.get(&request.service) else {
            return not_sent(request, "no such service");
        };
        let Ok(_place) = service.places.try_acquire() else {
            return not_sent(request, "too many are under way");
        };
        // An operation has just had its look-ups answered, and holding it back now would void a signature.
        if let Some(lane) = self.lane(request).filter(|_| !self.is_operation())
            && let Some(wait_secs) = service.pauses.left(lane, self.office.clock.now()).await
        {
            return BankReply::Busy { wait_secs };
        }
        let response = match self.signed_in(service, request).await {
            Ok(response) => response,
            Err(reply) => return reply,
        };

        let (status, now) = (response.status().as_u16(), self.office.clock.now());
        if matches!(status, 300..=399 | 401 | 403 | 429 | 500..) {
            tracing::warn!(service = request.service, status, "the bank answered with an error");
        }
        if let Some(wait_secs) = pause::asked_for(&response, now) {
            if let Some(lane) = self.lane(request) {
                service.pauses.begin(lane, wait_secs, now).await;
            }
            // A 503 may come from a proxy, after the bank has acted.
            if status == 429 || !self.is_operation() {
                return BankReply::Busy { wait_secs };
            }
        }
        let headers = response.headers().iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
        let headers = headers.collect();
        match client::body(response, MAX_REPLY_BYTES).await {
            Some(body) => {
                BankReply::Answered { status, headers, body: client::json(&body).unwrap_or_default() }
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
    fn is_operation(&self) -> bool {
        matches!(self.entry.event, Event::Attempt { .. })
    }

    /// Whose requests wait together when the bank is busy. Each customer has a lane, so that no agent can
    /// shut out the others by running into a limit. Public reads share one.
    fn lane(&self, request: &BankRequest) -> Option<&str> {
        let customer = self.entry.actors.customer().map(|customer| customer.as_str());
        customer.or((request.method == "GET").then_some(""))
    }

    /// All of this fits in the service's one time-out, which the rules on resending count on.
    async fn signed_in(&self, service: &Service, request: &BankRequest) -> Result<Response, BankReply> {
        let deadline = Instant::now() + service.timeout;
        let mut may_repeat = request.method == "GET" && !self.is_operation();
        loop {
            let credential = service.credential(&self.office.clock, deadline).await;
            let credential = credential.map_err(|cause| not_sent(request, &cause))?;
            let response = self.exchange(service, request, credential.as_ref(), deadline).await?;
            let is_renewed = response.status() == StatusCode::UNAUTHORIZED
                && service.discard(credential.as_ref(), self.office.clock.now());
            if !(is_renewed && std::mem::take(&mut may_repeat)) {
                return Ok(response);
            }
        }
    }

    async fn exchange(
        &self,
        service: &Service,
        request: &BankRequest,
        credential: Option<&Credential>,
        deadline: Instant,
    ) -> Result<Response, BankReply> {
        let mut outgoing =
            self.build(service, request).ok_or_else(|| not_sent(request, "it could not be built"))?;
        if let Some((name, value)) = credential {
            outgoing.headers_mut().insert(name, value.clone());
        }
        let start = Instant::now();
        *outgoing.timeout_mut() = Some(deadline.saturating_duration_since(start));
        let response = service.client.execute(outgoing).await;
        self.metrics.bank(
            &request.service,
            response.as_ref().ok().map(|reply| reply.status().as_u16()),
            start.elapsed(),
        );
        response.map_err(|error| {
            if error.is_connect() {
                return not_sent(request, &client::cause(error));
            }
            tracing::warn!(
                service = request.service,
                cause = client::cause(error),
                "the bank did not answer"
            );
            BankReply::Lost
        })
    }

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
