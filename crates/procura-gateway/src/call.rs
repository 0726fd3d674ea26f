//! The one path of every call: authenticate, decide, admit, and only then the bank.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, header};
use moka::future::Cache;
use procura_formats::Digest;
use procura_rules::bank::Customer;
use procura_rules::record::Chain;
use procura_rules::token::Access;
use procura_rules::{
    Answer, Call, Caller, Channel, Code, CustomerId, Decision, Inspection, OperationId, Refusal, Scopes,
    Verdict, Write, decide,
};
use procura_store::StoreError;
use serde_json::{Map, Value};

use crate::Gateway;
use crate::secret::Bearer;
use crate::urls::Urls;

/// How often to decide afresh when a grant changes between the decision and its commit.
pub(crate) const MAX_DECISIONS: usize = 4;

type Reply = Result<Map<String, Value>, Refusal>;

/// A stale entry here can never admit a call: the commit confirms the grant's epoch.
pub(crate) struct Caches {
    access: Cache<Digest, Arc<Access>>,
    customers: Cache<CustomerId, Arc<Customer>>,
}

impl Caches {
    pub(crate) fn new() -> Self {
        Self {
            access: Cache::builder().max_capacity(10_000).time_to_idle(Duration::from_secs(300)).build(),
            customers: Cache::builder()
                .max_capacity(10_000)
                .time_to_live(Customer::FRESH_FOR.unsigned_abs())
                .build(),
        }
    }
}

enum Presented {
    Nothing,
    Unreadable,
    Token(Digest),
}

impl Presented {
    /// RFC 6750 section 2.1. The header is the only place for a token.
    fn of(headers: &HeaderMap) -> Self {
        let mut values = headers.get_all(header::AUTHORIZATION).iter();
        let Some(value) = values.next() else { return Self::Nothing };
        match value.to_str().ok().and_then(|value| value.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && values.next().is_none() => {
                Self::Token(Bearer::presented(token.trim()).hash())
            }
            _ => Self::Unreadable,
        }
    }
}

impl Gateway {
    pub(crate) async fn call(&self, headers: &HeaderMap, call: Call) -> Reply {
        let presented = Presented::of(headers);
        for round in 0..MAX_DECISIONS {
            let caller = self.authenticate(&presented, round == 0).await.map_err(closed)?;
            match self.carry_out(&caller, &call).await {
                Err(StoreError::Stale) => {}
                done => return done.map_err(closed)?,
            }
        }
        Err(closed(StoreError::Stale))
    }

    /// For a request that is no call, and so has no commit to confirm it. False if it has no token.
    pub(crate) async fn check_token(&self, headers: &HeaderMap, channel: Channel) -> Result<bool, Refusal> {
        for _ in 0..MAX_DECISIONS {
            let caller = self.authenticate(&Presented::of(headers), false).await.map_err(closed)?;
            let Some(refusal) = Answer::to_caller(&self.rules, &caller, channel, self.clock.now()) else {
                return Ok(matches!(caller, Caller::Agent(_)));
            };
            match self.answer(refusal).await {
                Err(StoreError::Stale) => {}
                done => return done.map_err(closed)?.map(|_| false),
            }
        }
        Err(closed(StoreError::Stale))
    }

    async fn authenticate(&self, presented: &Presented, use_cache: bool) -> Result<Caller, StoreError> {
        let hash = match presented {
            Presented::Nothing => return Ok(Caller::SignedOut),
            Presented::Unreadable => return Ok(Caller::Unverified),
            Presented::Token(hash) => hash,
        };
        if use_cache && let Some(access) = self.caches.access.get(hash).await {
            return Ok(Caller::Agent(access));
        }
        let Some(access) = self.store.read().await?.token(hash).await?.map(Arc::new) else {
            return Ok(Caller::Unverified);
        };
        self.caches.access.insert(*hash, Arc::clone(&access)).await;
        Ok(Caller::Agent(access))
    }

    async fn carry_out(&self, caller: &Caller, call: &Call) -> Result<Reply, StoreError> {
        let customer = if let Caller::Agent(access) = caller { Some(&access.grant.customer) } else { None };
        let known = match customer {
            Some(customer) => self.caches.customers.get(customer).await,
            None => None,
        };
        let mut decision = decide(&self.rules, caller, call, known, self.clock.now());
        loop {
            decision = match decision {
                Decision::Refuse(answer) => return self.answer(answer).await,
                Decision::Inspect(inspection) => return self.inspect(inspection).await,
                Decision::Write(write) => return self.write(*write).await,
                Decision::Read(read) => {
                    if customer.is_none()
                        && let Err(refusal) = self.strangers.allow_call(self.clock.now())
                    {
                        return Ok(Err(refusal));
                    }
                    return Ok(self.at_bank(self.store.admit(read).await?).await);
                }
                Decision::LookUp(lookups) => {
                    let found = self.at_bank(self.store.admit(lookups).await?).await;
                    match (found.customer(), customer) {
                        (Some(view), _) => self.caches.customers.insert(view.id().clone(), view).await,
                        (None, Some(customer)) => self.caches.customers.invalidate(customer).await,
                        (None, None) => {}
                    }
                    found.decide(self.clock.now())
                }
            };
        }
    }

    async fn answer(&self, answer: Answer) -> Result<Reply, StoreError> {
        if answer.entry.actors.chain() != Chain::Public || self.strangers.may_record(answer.entry.at) {
            self.store.record(&answer.entry).await?;
        }
        Ok(answer.result)
    }

    async fn inspect(&self, inspection: Inspection<'_>) -> Result<Reply, StoreError> {
        let mut operation = self.store.read().await?.operation(inspection.operation_id()).await?;
        if let Some(known) = &operation
            && let Some(enquiry) = inspection.enquiry(known)
        {
            operation = Some(self.enquire(known, enquiry).await?);
        }
        self.answer(inspection.decide(operation.as_ref())).await
    }

    async fn write(&self, write: Write<'_>) -> Result<Reply, StoreError> {
        let mut tx = self.store.begin(&write.grant().customer).await?;
        let history = tx.history(&write, self.clock.now()).await?;
        match write.decide(history, OperationId::random()) {
            Verdict::Answer(answer) => {
                tx.record(&answer.entry).await?;
                tx.commit().await?;
                Ok(answer.result)
            }
            Verdict::Open(draft) => {
                let operation = tx.apply(self.sign(*draft)?).await?;
                tx.commit().await?;
                // A write that needs no approval goes to the bank now. Any other waits for the customer.
                Ok(self.perform_and_wait(operation).await.answer(&self.rules, self.clock.now()))
            }
        }
    }

    /// The `WWW-Authenticate` value for a refusal that a sign-in can cure (RFC 6750 section 3, RFC 9728
    /// section 5.1). A first sign-in asks for every scope, since only some hosts can ask for more later.
    pub(crate) fn challenge(&self, refusal: &Refusal, channel: Channel) -> Option<HeaderValue> {
        let error = match refusal.code() {
            Code::SignInRequired => String::new(),
            Code::InvalidToken | Code::InsufficientScope => {
                format!(
                    "error=\"{}\", error_description=\"{}\", ",
                    refusal.code().as_str(),
                    refusal.description()
                )
            }
            _ => return None,
        };
        let all = || self.catalog().scopes().map(|(scope, _)| scope.clone()).collect();
        let scopes: Scopes = refusal.wanted_scopes().cloned().unwrap_or_else(all);
        let metadata = self
            .urls
            .at(&format!("/.well-known/oauth-protected-resource{}", Urls::path_of(channel.resource())));
        format!("Bearer {error}resource_metadata=\"{metadata}\", scope=\"{scopes}\"").try_into().ok()
    }
}

/// Without the store there is no record, and so no call.
fn closed(error: StoreError) -> Refusal {
    tracing::error!(%error, "a call was refused");
    Refusal::unavailable()
}
