//! Taking an approved operation to the bank. The rules decide each step; this carries them out.

use std::time::Duration;

use jiff::Timestamp;
use procura_evidence::Purpose;
use procura_rules::Cleared;
use procura_rules::bank::{Enquiry, News, Work};
use procura_rules::operation::{Draft, Fresh, Operation, Prepared, Recent, Rechecked, Start, State};
use procura_rules::record::Step;
use procura_store::{Connection, Permit, Result, StoreError, Tx};
use serde::Serialize;
use tokio::sync::oneshot;

use crate::call::MAX_DECISIONS;
use crate::office::key_failed;
use crate::{Gateway, Office};

/// How long a caller is kept waiting for the bank before being told that the operation is under way.
const PATIENCE: Duration = Duration::from_secs(8);

impl Gateway {
    /// Commits a step, and performs its operation if that is then approved. It fails only if the step's own commit does.
    /// `fresh` is what the same call has looked up, with what it read in `tx`.
    pub(crate) async fn commit_and_perform(
        &self,
        tx: Tx,
        step: Step,
        fresh: Option<(Fresh, Recent)>,
    ) -> Result<Operation> {
        let operation = step.operation().clone();
        if *operation.state(self.clock.now()) != State::Approved {
            return self.commit_step(tx, step).await;
        }
        // In a task of its own, so that a caller who hangs up cannot cut it short.
        let (gateway, (committed, is_committed)) = (self.clone(), oneshot::channel());
        let task = self
            .tasks
            .spawn(crate::observe::carry(async move { gateway.begin(tx, step, fresh, committed).await }));
        if is_committed.await.is_err() {
            return task.await.unwrap_or_else(|_| Err(vanished()));
        }
        // From here on it may be paid, so no answer may say that it was refused.
        Ok(match tokio::time::timeout(PATIENCE, task).await {
            Ok(Ok(Ok(latest))) => latest,
            _ => async { reload(&mut self.store.read().await?, &operation).await }.await.unwrap_or(operation),
        })
    }

    async fn begin(
        &self,
        tx: Tx,
        step: Step,
        fresh: Option<(Fresh, Recent)>,
        committed: oneshot::Sender<()>,
    ) -> Result<Operation> {
        let (rules, approved, now) = (self.rules(), step.operation().clone(), self.clock.now());
        let permit = match fresh
            .as_ref()
            .and_then(|(fresh, recent)| step.launch(&rules, fresh.clone(), recent, now))
        {
            Some(launch) => Some(tx.launch(launch).await?),
            None => self.commit_step(tx, step).await.map(|_| None)?,
        };
        // Its caller may have hung up.
        let _ = committed.send(());
        match permit {
            Some(permit) => self.hear(&approved, permit).await,
            None => self.perform(&approved, fresh.map(|(fresh, _)| fresh)).await,
        }
        .inspect_err(|error| tracing::error!(%error, operation = %approved.id(), "left to recovery"))
    }

    /// Makes one attempt, if the operation may have one.
    pub(crate) async fn perform(&self, operation: &Operation, mut fresh: Option<Fresh>) -> Result<Operation> {
        for _ in 0..MAX_DECISIONS {
            match self.attempt(operation, fresh.take()).await {
                Err(StoreError::Stale) => self.read_register().await?,
                done => return done,
            }
        }
        Err(StoreError::Stale)
    }

    async fn attempt(&self, operation: &Operation, fresh: Option<Fresh>) -> Result<Operation> {
        let (grant, epoch) = self.store.read().await?.grant_for(operation).await?.ok_or_else(vanished)?;
        let rules = self.rules();
        match operation.prepare(&rules, &grant, epoch, fresh, self.clock.now()) {
            Prepared::Idle => Ok(operation.clone()),
            Prepared::Ready(checked) => self.send(operation, *checked).await,
            Prepared::Barred(refusal) => {
                self.update(operation, |latest, now| latest.stop(&self.rules(), &refusal, now)).await
            }
            Prepared::Recheck(recheck) => {
                let rechecked = self.at_bank(self.store.admit(*recheck).await?).await;
                self.send(operation, rechecked).await
            }
        }
    }

    /// Limits are taken here, under the customer's lock, in the commit that yields the permit.
    async fn send(&self, operation: &Operation, rechecked: Rechecked<'_>) -> Result<Operation> {
        let mut tx = self.store.begin(operation.customer()).await?;
        let (latest, now) = (reload(&mut tx, operation).await?, self.clock.now());
        let recent = tx.recent(&latest, now).await?;
        let step = match rechecked.start(latest.clone(), &recent, now) {
            Start::Leave => return Ok(latest),
            Start::Stop(step) => *step,
            Start::Revise(draft) => self.sign(*draft)?,
            Start::Send(launch) => return self.hear(operation, tx.launch(*launch).await?).await,
        };
        self.commit_step(tx, step).await
    }

    /// Asks the bank what became of an operation.
    pub(crate) async fn enquire(
        &self,
        operation: &Operation,
        enquiry: Cleared<Enquiry>,
    ) -> Result<Operation> {
        self.hear(operation, self.store.admit(enquiry).await?).await
    }

    /// Has a waiting payment's terms say whether it looks like a repeat as things stand now, before they are shown.
    pub(crate) async fn warn_afresh(&self, operation: Operation) -> Result<Operation> {
        let (rules, now) = (self.rules(), self.clock.now());
        let keys = operation.repeat_keys();
        let similar = self.store.read().await?.similar_operations(operation.customer(), &keys, now).await?;
        // Most pages have nothing to change, and so need no lock.
        if operation.clone().warn_afresh(&rules, &similar, now).is_none() {
            return Ok(operation);
        }
        let mut tx = self.store.begin(operation.customer()).await?;
        let latest = reload(&mut tx, &operation).await?;
        let similar = tx.similar_operations(latest.customer(), &keys, now).await?;
        match latest.clone().warn_afresh(&rules, &similar, now) {
            Some(draft) => self.commit_step(tx, self.sign(draft)?).await,
            None => Ok(latest),
        }
    }

    /// Makes an attempt or an enquiry, and stores what the bank said.
    async fn hear(
        &self,
        operation: &Operation,
        permit: Permit<impl Work<Output = News>>,
    ) -> Result<Operation> {
        let news = self.at_bank(permit).await;
        self.update(operation, |latest, now| latest.learn(&self.rules(), news, now)).await
    }

    /// Applies a transition to an operation as it stands under its customer's lock.
    pub(crate) async fn update(
        &self,
        operation: &Operation,
        transition: impl FnOnce(Operation, Timestamp) -> Option<Step>,
    ) -> Result<Operation> {
        let mut tx = self.store.begin(operation.customer()).await?;
        let latest = reload(&mut tx, operation).await?;
        let Some(step) = transition(latest.clone(), self.clock.now()) else { return Ok(latest) };
        let changed = self.commit_step(tx, step).await?;
        if changed.stored_state().status() != latest.stored_state().status() {
            self.count_payment(&changed);
        }
        if let Some(overcharge) = changed.overcharge().filter(|now| Some(*now) != latest.overcharge()) {
            let (signed, taken) = (overcharge.signed, overcharge.taken);
            tracing::error!(operation = %changed.id(), %signed, %taken, unreadable = overcharge.is_unreadable, "the bank reports more than the customer signed for, or a figure that cannot be read");
        }
        Ok(changed)
    }
}

impl Office {
    pub(crate) fn sign(&self, draft: Draft) -> Result<Step> {
        let jws = self.sign_claims(Draft::TYPE, draft.claims())?;
        Ok(draft.signed(jws))
    }

    /// Stores a step with its records, and with the bank's receipt if it is the one that performs the operation.
    pub(crate) async fn commit_step(&self, mut tx: Tx, step: Step) -> Result<Operation> {
        let changed = tx.apply(self.add_receipt(step)?).await?;
        tx.commit().await?;
        Ok(changed)
    }

    pub(crate) fn add_receipt(&self, step: Step) -> Result<Step> {
        let Some(claims) = step.receipt(&self.rules()) else { return Ok(step) };
        Ok(step.with_receipt(&self.rules(), self.sign_claims(Step::RECEIPT_TYPE, &claims)?))
    }

    fn sign_claims(&self, typ: &str, claims: &impl Serialize) -> Result<String> {
        self.signing_key(Purpose::Revision)?
            .sign(typ, claims)
            .map_err(|error| key_failed(Purpose::Revision, error))
    }
}

pub(crate) async fn reload(connection: &mut Connection, operation: &Operation) -> Result<Operation> {
    connection.operation(operation.id()).await?.ok_or_else(vanished)
}

fn vanished() -> StoreError {
    StoreError::Unavailable("an operation or its grant is missing".to_owned())
}
