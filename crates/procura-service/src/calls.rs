//! The one path of every call, once it is authenticated: decide, admit, and only then the bank.

use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use procura_evidence::Purpose;
use procura_rules::bank::Customer;
use procura_rules::grant::{Epoch, Grant};
use procura_rules::mandate::{Findings, Survey};
use procura_rules::operation::{Operation, Recent};
use procura_rules::record::Chain;
use procura_rules::sign_in::SignIn;
use procura_rules::{
    Answer, Call, Cleared, CustomerId, Decision, Inspection, Listing, Lookups, OperationId, Refusal, Verdict,
    Write, decide, draft_mandate,
};
use procura_store::StoreError;
use serde_json::{Map, Value};

use crate::Gateway;
use crate::authenticate::Authenticated;
use crate::x401::Shown;

/// How often to decide afresh when a grant changes between the decision and its commit.
pub(crate) const MAX_DECISIONS: usize = 4;

/// The page that has Disconnect waits for a survey too, so it is short.
const SURVEY_PATIENCE: Duration = Duration::from_secs(2);

type Reply = Result<Map<String, Value>, Refusal>;

/// The bank's latest view of each customer. `decide` says how long a read may rely on one.
pub(crate) struct CustomerCache(Cache<CustomerId, Arc<Customer>>);

impl CustomerCache {
    pub(crate) fn new() -> Self {
        Self(Cache::builder().max_capacity(10_000).time_to_live(Customer::FRESH_FOR.unsigned_abs()).build())
    }
}

impl Gateway {
    pub(crate) async fn call(&self, who: &mut Authenticated, call: &Call) -> Reply {
        let start = std::time::Instant::now();
        let reply = self.decide_afresh(who, call).await;
        if let Some(access) = who.caller.access() {
            self.count_call(&access.grant.agent, reply.as_ref().is_err_and(Refusal::is_final));
        }
        let action = self.catalog.tool(&call.action).map(|tool| tool.name.as_str());
        self.metrics.call(call.channel, action, reply.as_ref().err().map(Refusal::code), start.elapsed());
        reply
    }

    async fn decide_afresh(&self, who: &mut Authenticated, call: &Call) -> Reply {
        for _ in 0..MAX_DECISIONS {
            // Its future is large, and each layer above would copy it.
            match Box::pin(self.carry_out(who, call)).await {
                Err(StoreError::Stale) => Box::pin(self.refresh_caller(who)).await.map_err(closed)?,
                done => return done.map_err(closed)?,
            }
        }
        Err(closed(StoreError::Stale))
    }

    /// For a request that is no call, such as a listing of tools. No commit confirms its token, so that is read afresh.
    pub(crate) async fn check_caller(&self, who: &mut Authenticated) -> Result<(), Refusal> {
        for _ in 0..MAX_DECISIONS {
            self.refresh_caller(who).await.map_err(closed)?;
            let Some(refusal) = Answer::to_caller(&self.rules(), &who.caller, who.channel, self.clock.now())
            else {
                return Ok(());
            };
            match self.answer(refusal).await {
                Err(StoreError::Stale) => {}
                done => return done.map_err(closed)?.map(drop),
            }
        }
        Err(closed(StoreError::Stale))
    }

    async fn carry_out(&self, who: &mut Authenticated, call: &Call) -> Result<Reply, StoreError> {
        let Authenticated { caller, proof, address, .. } = who;
        let customer = caller.access().map(|access| &access.grant.customer);
        let known = customer.and_then(|customer| self.customers.0.get(customer));
        let rules = self.rules();
        let mut decision = decide(&rules, caller, call, known, self.clock.now());
        // All but a read are boxed, so that a read holds no more memory than it needs.
        loop {
            decision = match decision {
                Decision::Refuse(answer) => return Box::pin(self.answer(*answer)).await,
                Decision::Inspect(inspection) => return Box::pin(self.inspect(inspection)).await,
                Decision::Write(write) => {
                    return match Box::pin(self.examine_call(proof, &write)).await {
                        Ok(shown) => Box::pin(self.write(*write, shown)).await,
                        Err(outage) => Ok(Err(outage)),
                    };
                }
                Decision::List(listing) => return Box::pin(self.list_mandates(listing)).await,
                Decision::Read(read) => {
                    // A caller with a session was counted when that was taken.
                    if customer.is_none()
                        && caller.session.is_none()
                        && let Err(refusal) = self.allow_signed_out(*address)
                    {
                        return Ok(Err(refusal));
                    }
                    return match self.at_bank(self.store.admit(read).await?).await {
                        Ok(result) => Ok(Ok(result)),
                        Err(refusal) => Box::pin(self.answer(*refusal)).await,
                    };
                }
                Decision::LookUp(lookups) => Box::pin(self.look_up(lookups, customer)).await?,
            };
        }
    }

    async fn look_up<'r>(
        &self,
        lookups: Cleared<Lookups<'r>>,
        customer: Option<&CustomerId>,
    ) -> Result<Decision<'r>, StoreError> {
        let found = self.at_bank(self.store.admit(lookups).await?).await;
        match (found.customer(), customer) {
            (Some(view), _) => self.customers.0.insert(view.id().clone(), view),
            (None, Some(customer)) => self.customers.0.invalidate(customer),
            (None, None) => {}
        }
        Ok(found.decide(self.clock.now()))
    }

    /// The same path, for a mandate that the customer fills in on their own page.
    pub(crate) async fn draft_mandate(
        &self,
        grant: (&Grant, Epoch),
        sign_in: &SignIn,
        sent: &Value,
    ) -> Result<Reply, StoreError> {
        self.read_register().await?;
        let rules = self.rules();
        let mut decision = draft_mandate(&rules, grant, sign_in, sent, self.clock.now());
        if let Decision::LookUp(lookups) = decision {
            decision = self.look_up(lookups, Some(&grant.0.customer)).await?;
        }
        match decision {
            Decision::Write(write) => self.write(*write, None).await,
            Decision::Refuse(answer) => self.answer(*answer).await,
            _ => Ok(Err(Refusal::unavailable())),
        }
    }

    async fn answer(&self, answer: Answer) -> Result<Reply, StoreError> {
        if answer.entry.chain() != Chain::Public || self.tallies.may_record(answer.entry.at) {
            self.store.record(&answer.entry).await?;
        }
        self.tell(answer.about.as_deref()).await;
        Ok(answer.result)
    }

    /// If this fails, the agent merely hears the same once more.
    async fn tell(&self, operation: Option<&Operation>) {
        if let Some(operation) = operation.filter(|operation| operation.has_untold_end())
            && let Err(error) = self.update(operation, |latest, _| Some(latest.mark_told())).await
        {
            tracing::warn!(%error, operation = %operation.id(), "the agent may hear of this outcome once more");
        }
    }

    async fn list_mandates(&self, listing: Listing<'_>) -> Result<Reply, StoreError> {
        let (grant, now) = (listing.grant(), self.clock.now());
        let mut store = self.store.read().await?;
        let mandates = store.mandates(grant, now).await?;
        let totals = store.totals(&grant.customer, &grant.agent, now).await?;
        drop(store);
        let findings = self.survey(listing.survey(&mandates)).await?;
        self.answer(listing.decide(&mandates, totals, &findings)).await
    }

    /// Asks the bank about mandates' accounts and payees. If it is slow, they are shown as unchecked.
    pub(crate) async fn survey(&self, survey: Option<Cleared<Survey<'_>>>) -> Result<Findings, StoreError> {
        let Some(survey) = survey else { return Ok(Findings::default()) };
        let permit = self.store.admit(survey).await?;
        Ok(tokio::time::timeout(SURVEY_PATIENCE, self.at_bank(permit)).await.unwrap_or_default())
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

    async fn write(&self, mut write: Write<'_>, shown: Option<Shown>) -> Result<Reply, StoreError> {
        let issuer = self.keys.public(&[Purpose::Intent]).set(Purpose::Intent);
        let mut tx = self.store.begin(&write.grant().customer).await?;
        if let Some(shown) = shown
            && let Some(entry) = write.weigh(self.confirm(&mut tx, shown).await?)
        {
            tx.record(&entry).await?;
        }
        let history = tx.history(&write, self.clock.now()).await?;
        let recent = Recent { totals: history.totals, similar: history.similar.clone() };
        let fresh = write.fresh().map(|fresh| (fresh, recent));
        let (verdict, asking) = write.decide(history, &issuer, OperationId::random());
        let step = match verdict {
            Verdict::Answer(answer) => {
                tx.record(&answer.entry).await?;
                tx.commit().await?;
                self.tell(answer.about.as_deref()).await;
                return Ok(answer.result);
            }
            Verdict::Offer(draft) => self.sign(*draft)?,
            Verdict::Advance(step) => *step,
        };
        let operation = self.commit_and_perform(tx, step, fresh).await?;
        self.tell(Some(&operation)).await;
        Ok(asking.answer(&self.rules(), &operation, self.clock.now()))
    }
}

/// Without the store there is no record, and so no call.
pub(crate) fn closed(error: StoreError) -> Refusal {
    tracing::error!(%error, "a call was refused");
    Refusal::unavailable()
}
