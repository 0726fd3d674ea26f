//! The client for the bank's API. Every request takes a [`Permit`].

mod oauth;
mod pause;
mod service;
mod statement;
mod transport;

use std::collections::BTreeMap;
use std::time::Instant;

use axum::body::Bytes;
use axum::http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use procura_rules::bank::{Bank, BankReply, BankRequest, Work};
use procura_rules::record::{Entry, Event};
use procura_store::Permit;
use tokio::time::timeout_at;

use self::service::Credential;
pub(crate) use self::service::Service;
use self::statement::Statements;
use crate::config::Config;
use crate::http::client;
use crate::{Gateway, Office, StartError, observe};

const MAX_REPLY_BYTES: usize = 4 << 20;

/// With no body where that broke off or was too large.
type Reply = Response<Option<Bytes>>;

pub(crate) struct BankApi {
    services: BTreeMap<String, Service>,
    statements: Statements,
}

impl Gateway {
    /// Does at the bank what the permit allows, and nothing else.
    pub(crate) fn at_bank<W: Work>(&self, permit: Permit<W>) -> impl Future<Output = W::Output> {
        self.bank.run(self, Some(&self.metrics), permit)
    }
}

impl BankApi {
    pub(crate) fn new(config: &Config) -> Result<Self, StartError> {
        let mut services = BTreeMap::new();
        for (name, table) in &config.file.services {
            services.insert(name.to_string(), Service::new(config, name, table)?);
        }
        Ok(Self { services, statements: Statements::new() })
    }

    pub(crate) async fn run<W: Work>(
        &self,
        office: &Office,
        metrics: Option<&observe::Metrics>,
        permit: Permit<W>,
    ) -> W::Output {
        let (entry, work) = permit.into_parts();
        work.run(&Wire { api: self, entry, office, metrics }).await
    }
}

/// The bank's API, as reached under one record.
struct Wire<'a> {
    api: &'a BankApi,
    entry: Entry,
    office: &'a Office,
    metrics: Option<&'a observe::Metrics>,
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
            && let Some(wait_secs) = service.pauses.left(lane, self.office.clock.now())
        {
            return BankReply::Busy { wait_secs };
        }
        let (response, body) = match self.signed_in(service, request).await {
            Ok(response) => response.into_parts(),
            Err(reply) => return reply,
        };

        let (status, now) = (response.status.as_u16(), self.office.clock.now());
        if matches!(status, 300..=399 | 401 | 403 | 429 | 500..) {
            tracing::warn!(service = request.service, status, "the bank answered with an error");
        }
        if let Some(wait_secs) = pause::asked_for(&response, now) {
            if let Some(lane) = self.lane(request) {
                service.pauses.begin(lane, wait_secs, now);
            }
            // A 503 may come from a proxy, after the bank has acted.
            if status == 429 || !self.is_operation() {
                return BankReply::Busy { wait_secs };
            }
        }
        let Some(body) = body else {
            self.misfit("a reply broke off, or is larger than 4 MiB");
            return BankReply::Lost;
        };
        let body = match client::json(&body) {
            Some(json) => json,
            None if response.status.is_success() && !body.trim_ascii().is_empty() => {
                self.misfit("a successful reply is not JSON");
                return BankReply::Lost;
            }
            None => serde_json::Value::Null,
        };
        BankReply::Answered { status, headers: response.headers, body }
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
    async fn signed_in(&self, service: &Service, request: &BankRequest) -> Result<Reply, BankReply> {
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
    ) -> Result<Reply, BankReply> {
        let outgoing = self
            .build(service, request, credential)
            .ok_or_else(|| not_sent(request, "it could not be built"))?;
        let start = Instant::now();
        let response = timeout_at(deadline.into(), service.transport.request(outgoing)).await;
        let status =
            response.as_ref().ok().and_then(|response| Some(response.as_ref().ok()?.status().as_u16()));
        if let Some(metrics) = self.metrics {
            metrics.bank(&request.service, status, start.elapsed());
        }
        let cause = match response {
            Ok(Ok(response)) => {
                let (head, body) = response.into_parts();
                let body = timeout_at(deadline.into(), Limited::new(body, MAX_REPLY_BYTES).collect()).await;
                return Ok(Response::from_parts(
                    head,
                    body.ok().and_then(|body| Some(body.ok()?.to_bytes())),
                ));
            }
            Ok(Err(error)) if error.is_connect() => return Err(not_sent(request, &client::causes(&error))),
            Ok(Err(error)) => client::causes(&error),
            Err(_) => "it timed out".to_owned(),
        };
        tracing::warn!(service = request.service, cause, "the bank did not answer");
        Err(BankReply::Lost)
    }

    /// The bank gets the gateway's own credential, and never the agent's token.
    fn build(
        &self,
        service: &Service,
        request: &BankRequest,
        credential: Option<&Credential>,
    ) -> Option<Request<Full<Bytes>>> {
        let mut builder = Request::builder()
            .method(request.method.as_str())
            .uri([service.base.as_str(), &request.target].concat());
        for (name, value) in &request.headers {
            builder = builder.header(name, value);
        }
        let headers = builder.headers_mut()?;
        let defaults = [(header::USER_AGENT, client::USER_AGENT), (header::ACCEPT, "application/json")];
        let kind = request.body.as_ref().map(|_| (header::CONTENT_TYPE, "application/json"));
        for (name, value) in defaults.into_iter().chain(kind) {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        headers.extend(observe::trace_headers());
        if let Some((name, value)) = credential {
            headers.insert(name, value.clone());
        }
        if let Some(customer) = self.entry.actors.customer() {
            let signed =
                self.api.statements.of(self.office, (customer, &self.entry.actors), &service.base)?;
            headers.insert(statement::HEADER, signed);
        }

        builder.body(request.body.clone().unwrap_or_default().into()).ok()
    }
}
