//! The one path of every call, once it is authenticated: decide, admit, and only then the bank.

use std::sync::Arc;

use jiff::Timestamp;
use moka::sync::Cache;
use procura_evidence::KeyPurpose;
use procura_formats::x401::ProofResponse;
use procura_rules::bank::CustomerProfile;
use procura_rules::catalog::MESSAGE_BANK;
use procura_rules::conversation::ConversationRequest;
use procura_rules::grant::{Epoch, Grant};
use procura_rules::operation::Operation;
use procura_rules::proof::ProofFault;
use procura_rules::record::{Chain, check_room};
use procura_rules::sign_in::SignIn;
use procura_rules::{
    Answer, ApplicationCall, ApplicationQuery, Call, CallResult, Caller, Cleared, ConversationCall,
    CustomerId, Decision, Lookups, MandateQuery, OperationId, OperationQuery, Refusal, Rules, WriteDecision,
    WriteRequest, decide, decide_conversation, draft_mandate,
};
use procura_store::{Round, Store, StoreError, retry_on_conflict};
use serde_json::Value;

use crate::agents::{ActivityCounter, RegistryCache};
use crate::applications::Applications;
use crate::authentication::{AuthenticatedCaller, CallerAuthenticator};
use crate::bank::BankClient;
use crate::clock::Clock;
use crate::conversations::{Admission, Conversations};
use crate::error::{ServiceError, fail_closed};
use crate::keys::Keys;
use crate::limits::{ClientAddress, RateLimits, RefusalTallies};
use crate::mandates::Mandates;
use crate::metrics::Metrics;
use crate::operations::{MAX_DECISIONS, Operations};
use crate::own_actions::OwnActions;
use crate::proofs::{PresentedProof, ProofFailure, Proofs};
use crate::telemetry::{traced_commit, traced_decision};

/// What an agent is told: the result, or the refusal.
pub type CallReply = Result<CallResult, Refusal>;

/// A cache of the profile that the bank last gave for each customer. `decide` says how long a read may rely on one.
pub(crate) fn customer_cache() -> Cache<CustomerId, Arc<CustomerProfile>> {
    Cache::builder().max_capacity(10_000).time_to_live(CustomerProfile::FRESH_FOR.unsigned_abs()).build()
}

/// What a caller has asked for.
#[derive(Clone, Copy)]
enum Asked<'a> {
    Action(&'a Call),
    Conversation(&'a Result<ConversationRequest, Refusal>),
}

impl<'a> Asked<'a> {
    fn decide<'r>(
        self,
        rules: &'r Rules,
        caller: &Caller,
        known: Option<Arc<CustomerProfile>>,
        now: Timestamp,
    ) -> Decision<'r> {
        match self {
            Self::Action(call) => decide(rules, caller, call, known, now),
            Self::Conversation(request) => decide_conversation(rules, caller, request, now),
        }
    }

    fn action(self) -> &'a str {
        match self {
            Self::Action(call) => &call.action,
            Self::Conversation(request) => request.as_ref().map_or(MESSAGE_BANK, ConversationRequest::action),
        }
    }
}

/// Takes an agent's call from its decision to its answer. MCP and REST both end here.
pub struct Calls {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) bank: Arc<BankClient>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) authenticator: Arc<CallerAuthenticator>,
    pub(crate) operations: Arc<Operations>,
    pub(crate) mandates: Arc<Mandates>,
    pub(crate) own_actions: OwnActions,
    pub(crate) applications: Applications,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) proofs: Arc<Proofs>,
    pub(crate) rates: Arc<RateLimits>,
    pub(crate) tallies: Arc<RefusalTallies>,
    pub(crate) activity: Arc<ActivityCounter>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) customers: Cache<CustomerId, Arc<CustomerProfile>>,
}

impl Calls {
    /// Decides a call, records it, and does what the decision says.
    pub async fn call(&self, authenticated: &mut AuthenticatedCaller, call: &Call) -> CallReply {
        self.serve(authenticated, Asked::Action(call)).await
    }

    /// As [`Self::call`], for a request to one of PAP's conversation endpoints, or why it could not be read.
    pub async fn converse(
        &self,
        authenticated: &mut AuthenticatedCaller,
        request: &Result<ConversationRequest, Refusal>,
    ) -> CallReply {
        self.serve(authenticated, Asked::Conversation(request)).await
    }

    async fn serve(&self, authenticated: &mut AuthenticatedCaller, asked: Asked<'_>) -> CallReply {
        let start = std::time::Instant::now();
        let reply = self.execute_with_retries(authenticated, asked).await;
        let reply = reply.map_err(|refusal| refusal.with_sign_in_link(&self.registry.rules().origin));
        if let Some(access) = authenticated.caller.access() {
            self.activity.count_call(&access.grant.agent, reply.as_ref().is_err_and(Refusal::is_final));
        }
        let action = self.registry.catalog().tool(asked.action()).map(|tool| tool.name.as_str());
        self.metrics.call(
            authenticated.channel,
            action,
            reply.as_ref().err().map(Refusal::code),
            start.elapsed(),
        );
        reply
    }

    /// Records an agent's report of a task that it could not do (PAP 9.3).
    pub async fn record_feedback(
        &self,
        authenticated: &AuthenticatedCaller,
        report: &Value,
    ) -> Result<(), Refusal> {
        let entry = procura_rules::feedback(&authenticated.caller, report, self.clock.now())?;
        self.rates.allow_feedback(authenticated.address)?;
        self.store.record(&entry).await.map_err(fail_closed)
    }

    /// Executes a call. The store refuses a commit if the grant or the agent registry has changed since the decision,
    /// in which case both are read again and the call is decided anew.
    async fn execute_with_retries(
        &self,
        authenticated: &mut AuthenticatedCaller,
        asked: Asked<'_>,
    ) -> CallReply {
        let mut may_wait = true;
        for _ in 0..MAX_DECISIONS {
            match self.decide_and_execute(authenticated, asked, &mut may_wait).await {
                Err(ServiceError::Store(StoreError::Stale)) => {
                    self.authenticator.refresh_caller(authenticated).await.map_err(fail_closed)?
                }
                done => return done.map_err(fail_closed)?,
            }
        }
        Err(fail_closed(StoreError::Stale))
    }

    /// Checks the caller of a request that is not a call, such as a listing of tools. No commit will confirm that the
    /// token is still good, so it is read from the store and not from the cache.
    pub async fn check_caller(&self, authenticated: &mut AuthenticatedCaller) -> Result<(), Refusal> {
        for _ in 0..MAX_DECISIONS {
            self.authenticator.refresh_caller(authenticated).await.map_err(fail_closed)?;
            let Some(refusal) = Answer::to_caller(
                &self.registry.rules(),
                &authenticated.caller,
                authenticated.channel,
                self.clock.now(),
            ) else {
                return Ok(());
            };
            match self.answer(refusal).await {
                Err(ServiceError::Store(StoreError::Stale)) => {}
                done => return done.map_err(fail_closed)?.map(drop),
            }
        }
        Err(fail_closed(StoreError::Stale))
    }

    /// Asks the rules for a decision and acts on it. The rules may first want look-ups at the bank, and decide again
    /// with their results. A call waits for an outcome only once, however often it is decided.
    async fn decide_and_execute(
        &self,
        authenticated: &mut AuthenticatedCaller,
        asked: Asked<'_>,
        may_wait: &mut bool,
    ) -> Result<CallReply, ServiceError> {
        let AuthenticatedCaller { caller, proof, address, .. } = authenticated;
        let customer = caller.access().map(|access| &access.grant.customer);
        let cached = customer.and_then(|customer| self.customers.get(customer));
        let rules = self.registry.rules();
        let mut decision = traced_decision(|| asked.decide(&rules, caller, cached, self.clock.now()));
        loop {
            decision = match decision {
                Decision::Refuse(answer) => return self.answer(*answer).await,
                Decision::Inspect(query) => {
                    let operation = self.store.read().await?.operation(query.operation_id()).await?;
                    if operation.is_none() {
                        return self.inspect_application(query.about_application()).await;
                    }
                    let wait = operation.as_ref().filter(|_| *may_wait).and_then(|stored| query.wait(stored));
                    let Some(wait) = wait else { return self.inspect(query, operation).await };
                    self.own_actions.wait(wait).await?;
                    *may_wait = false;
                    traced_decision(|| asked.decide(&rules, caller, None, self.clock.now()))
                }
                Decision::ListOperations(listing) => return self.own_actions.list_operations(listing).await,
                Decision::DescribeAccess(query) => return self.own_actions.get_access(query).await,
                Decision::RequestAccess(request) => return self.own_actions.request_access(*request).await,
                Decision::Cancel(cancellation) => return self.own_actions.cancel(cancellation).await,
                Decision::Disconnect(disconnection) => {
                    return self.own_actions.disconnect(disconnection).await;
                }
                Decision::Write(write) => {
                    return match self.proofs.examine_for_call(proof, &write).await {
                        Ok(presented) => self.write(*write, presented).await,
                        Err(outage) => Ok(Err(outage)),
                    };
                }
                Decision::List(query) => return self.list_mandates(query).await,
                // A caller with a PAP session was already counted, when its session's proof was spent.
                Decision::Read(_)
                | Decision::Apply(_)
                | Decision::InspectApplication(_)
                | Decision::Converse(_)
                    if customer.is_none()
                        && caller.session.is_none()
                        && let Err(refusal) = self.rates.allow_signed_out(*address) =>
                {
                    return Ok(Err(refusal));
                }
                // These futures are boxed, or they would make that of every read larger.
                Decision::Apply(call) => {
                    return Box::pin(self.apply(*call, customer, proof.take(), *address)).await;
                }
                Decision::InspectApplication(query) => return self.inspect_application(*query).await,
                Decision::Converse(call) => return Box::pin(self.take_turn(*call, authenticated)).await,
                Decision::Read(read) => {
                    return match self.bank.run(traced_commit(self.store.admit(read)).await?).await {
                        Ok(result) => Ok(Ok(result)),
                        Err(refusal) => self.answer(*refusal).await,
                    };
                }
                Decision::LookUp(lookups) => self.look_up(lookups, customer).await?,
            };
        }
    }

    /// Makes the look-ups that a decision needs, caches the customer's profile, and returns the next decision.
    async fn look_up<'r>(
        &self,
        lookups: Cleared<Lookups<'r>>,
        customer: Option<&CustomerId>,
    ) -> Result<Decision<'r>, ServiceError> {
        let found = self.bank.run(traced_commit(self.store.admit(lookups)).await?).await;
        match (found.customer(), customer) {
            (Some(profile), _) => self.customers.insert(profile.id().clone(), profile),
            (None, Some(customer)) => self.customers.invalidate(customer),
            (None, None) => {}
        }
        Ok(traced_decision(|| found.decide(self.clock.now())))
    }

    /// Offers a mandate that the customer has filled in on their own page, by the same path as an agent's call.
    pub async fn draft_mandate(
        &self,
        grant: &Grant,
        epoch: Epoch,
        sign_in: &SignIn,
        sent: &Value,
    ) -> Result<CallReply, ServiceError> {
        self.registry.refresh().await?;
        let rules = self.registry.rules();
        let mut decision = draft_mandate(&rules, grant, epoch, sign_in, sent, self.clock.now());
        if let Decision::LookUp(lookups) = decision {
            decision = self.look_up(lookups, Some(&grant.customer)).await?;
        }
        match decision {
            Decision::Write(write) => self.write(*write, None).await,
            Decision::Refuse(answer) => self.answer(*answer).await,
            _ => Ok(Err(Refusal::unavailable())),
        }
    }

    /// Records an answer that needs nothing more from the bank, and returns it.
    async fn answer(&self, answer: Answer) -> Result<CallReply, ServiceError> {
        if answer.entry.chain() != Chain::Public || self.tallies.may_record() {
            traced_commit(self.store.record(&answer.entry)).await?;
        }
        self.mark_reported(answer.about.as_deref()).await;
        Ok(answer.result)
    }

    /// Notes that the agent has been told how an operation ended. If this fails, the agent is merely told once more.
    async fn mark_reported(&self, operation: Option<&Operation>) {
        if let Some(operation) = operation.filter(|operation| operation.has_unreported_end())
            && let Err(error) =
                self.operations.update(operation, |latest, _| Some(latest.mark_end_reported())).await
        {
            tracing::warn!(%error, operation = %operation.id(), "the agent may hear of this outcome once more");
        }
    }

    /// Starts an application, unless the call brings the proof that an earlier one asked for.
    async fn apply(
        &self,
        call: ApplicationCall<'_>,
        customer: Option<&CustomerId>,
        proof: Option<Result<ProofResponse, ProofFault>>,
        address: ClientAddress,
    ) -> Result<CallReply, ServiceError> {
        let mut fault = None;
        if let Some(sent) = proof {
            let proven = match self.proofs.examine_for_application(sent).await {
                Ok(proof) => self.applications.prove_by_agent(&call, customer, &proof).await?,
                Err(ProofFailure::Refused(fault)) => Err(fault),
                Err(ProofFailure::Outage(refusal)) => return Ok(Err(refusal)),
            };
            match proven {
                Ok(answer) => return Ok(answer.result),
                Err(refused) => fault = Some(refused),
            }
        }
        match self.rates.allow_application(address) {
            Ok(()) => Ok(self.applications.start(call, customer, fault).await?.result),
            Err(refusal) => self.answer(call.refuse(refusal)).await,
        }
    }

    async fn inspect_application(&self, query: ApplicationQuery<'_>) -> Result<CallReply, ServiceError> {
        self.answer(Box::pin(self.applications.inspect(query)).await?).await
    }

    /// Commits an agent's turn in a conversation, and then waits for the events that it asks for.
    async fn take_turn(
        &self,
        mut call: ConversationCall<'_>,
        authenticated: &mut AuthenticatedCaller,
    ) -> Result<CallReply, ServiceError> {
        let is_signed_in = call.grant().is_some();
        if call.starts()
            && !is_signed_in
            && let Err(refusal) = self.rates.allow_conversation(authenticated.address)
        {
            return self.answer(call.refuse(refusal)).await;
        }
        let cached = call.grant().and_then(|grant| self.customers.get(&grant.customer));
        if let Some(lookup) = call.take_customer(cached) {
            match self.bank.run(self.store.admit(lookup).await?).await.map(Arc::new) {
                Ok(profile) => {
                    self.customers.insert(profile.id().clone(), Arc::clone(&profile));
                    call.take_customer(Some(profile));
                }
                Err(refusal) => return self.answer(call.refuse(refusal)).await,
            }
        }
        let read = match self.conversations.admit(&call).await? {
            Admission::Accepted(read) => read,
            Admission::Refused(answer) => return self.answer(*answer).await,
        };
        // The customer may have ended this sign-in meanwhile, and no commit is left to say so.
        if self.conversations.wait(&read, is_signed_in).await? {
            self.authenticator.refresh_caller(authenticated).await?;
        }
        self.conversations.read(read, (&authenticated.caller, authenticated.channel)).await
    }

    async fn list_mandates(&self, query: MandateQuery<'_>) -> Result<CallReply, ServiceError> {
        let grant = query.grant();
        let now = self.clock.now();
        let mut store = self.store.read().await?;
        let mandates = store.mandates(grant, now).await?;
        let totals = store.totals(&grant.customer, &grant.agent, now).await?;
        drop(store);
        let findings = self.mandates.survey(query.lookups(&mandates)).await?;
        self.answer(query.decide(&mandates, totals, &findings)).await
    }

    /// Answers `get_operation`, asking the bank for the latest status where the rules allow that.
    async fn inspect(
        &self,
        query: OperationQuery<'_>,
        mut operation: Option<Operation>,
    ) -> Result<CallReply, ServiceError> {
        if let Some(stored) = &operation
            && let Some(lookup) = query.status_lookup(stored)
        {
            operation = Some(self.operations.look_up_status(stored, lookup).await?);
        }
        self.answer(query.decide(operation.as_ref())).await
    }

    async fn write(
        &self,
        write: WriteRequest<'_>,
        presented: Option<PresentedProof>,
    ) -> Result<CallReply, ServiceError> {
        retry_on_conflict(|round| self.decide_write(round, write.clone(), presented.clone())).await
    }

    /// Decides a write on the customer's history, and commits the result if that history still stands: an answer, an
    /// offer for the customer to sign, or an approved operation that is then performed.
    async fn decide_write(
        &self,
        round: Round,
        mut write: WriteRequest<'_>,
        presented: Option<PresentedProof>,
    ) -> Result<CallReply, ServiceError> {
        let issuer = self.keys.public(&[KeyPurpose::Intent]).set(KeyPurpose::Intent);
        let mut tx = self.store.begin_round(&write.grant().customer, round).await?;
        // A grant that is full takes no more proofs, and the call is decided as if it had brought none.
        if let Some(presented) = presented
            && check_room(tx.head(&Chain::Grant(write.grant().id.clone())).await?.core.count).is_ok()
            && let Some(entry) = write.take_proof(self.proofs.confirm(&mut tx, presented).await?)
        {
            tx.record(&entry)?;
        }
        let history = tx.write_history(&write, self.clock.now()).await?;
        let fresh = write.fresh(&history);
        let (decision, asking) = traced_decision(|| write.decide(history, &issuer, OperationId::random()));
        let step = match decision {
            WriteDecision::Answer(answer) => {
                tx.record(&answer.entry)?;
                traced_commit(tx.commit()).await?;
                self.mark_reported(answer.about.as_deref()).await;
                return Ok(answer.result);
            }
            WriteDecision::Offer(draft) => self.operations.sign_offer(*draft)?,
            WriteDecision::Advance(step) => *step,
        };
        let operation = self.operations.commit_and_perform(tx, step, fresh).await?;
        self.mark_reported(Some(&operation)).await;
        Ok(asking.answer(&self.registry.rules(), &operation, self.clock.now()).map(CallResult::from))
    }
}
