//! Applications by people who are not customers yet. This file has the agent's side, `applicant` the steps on the bank's
//! page, and `send` what follows the signature.

mod applicant;
mod send;

use std::sync::Arc;

use procura_formats::Digest;
use procura_rules::application::{ApplicationDraft, DraftEnd, StoredApplication};
use procura_rules::proof::{ApplicantProof, ProofFault};
use procura_rules::{Answer, ApplicationCall, ApplicationQuery, CustomerId, OperationId};
use procura_store::{Connection, Round, Store, StoreError, Tx, retry_on_conflict};
use tokio_util::task::TaskTracker;

pub use self::applicant::ApplicantFailure;
pub(crate) use self::send::signed_application;
use crate::agents::RegistryCache;
use crate::bank::BankClient;
use crate::clock::Clock;
use crate::error::ServiceError;
use crate::keys::KeySigner;
use crate::waiting::WaitingCalls;

/// Takes applications from an agent's call to the bank's answer.
#[derive(Clone)]
pub struct Applications {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) bank: Arc<BankClient>,
    pub(crate) signer: KeySigner,
    pub(crate) waiting: Arc<WaitingCalls>,
    pub(crate) tasks: TaskTracker,
}

/// The expiring values that an application can have. They are in no backup, and a restore drops them.
#[derive(Clone, Copy)]
enum Kept {
    Draft,
    /// What an agent is told once the draft is gone.
    End,
    /// The request to the bank's API, until the bank has answered it.
    Request,
}

impl Kept {
    fn label(self) -> &'static str {
        match self {
            Self::Draft => "application draft",
            Self::End => "application end",
            Self::Request => "application request",
        }
    }

    fn key(self, id: &OperationId) -> Digest {
        Digest::of_parts(&[self.label(), id.as_str()].map(str::as_bytes))
    }
}

impl Applications {
    /// The application with this id, at whichever stage it is.
    pub async fn find(&self, id: &OperationId) -> Result<Option<StoredApplication>, ServiceError> {
        let mut store = self.store.read().await?;
        // Signing turns the one into the other, so in this order it is always found.
        if let Some(draft) = self.unseal(&mut store, Kept::Draft, id).await? {
            return Ok(Some(StoredApplication::Draft(draft)));
        }
        if let Some(application) = store.application(id).await? {
            return Ok(Some(StoredApplication::Signed(Box::new(application))));
        }
        Ok(store.expiring_value(&Kept::End.key(id), self.clock.now()).await?.map(StoredApplication::Ended))
    }

    /// Takes the proof that an agent's call brought for its application. The error says why it does not count.
    /// `customer` is the caller's, in whose records the call then is.
    pub(crate) async fn prove_by_agent(
        &self,
        call: &ApplicationCall<'_>,
        customer: Option<&CustomerId>,
        proof: &ApplicantProof,
    ) -> Result<Result<Answer, ProofFault>, ServiceError> {
        let prove = |round| async move {
            let mut tx = self.store.begin_round_for(customer, true, round).await?;
            let Some(mut draft) = self.unseal(&mut tx, Kept::Draft, &proof.application).await? else {
                return Ok(Err(ProofFault::WrongApplication));
            };
            let answer = match call.prove(&mut draft, proof) {
                Ok(answer) => answer,
                refused => return Ok(refused),
            };
            self.put_draft(&mut tx, &draft)?;
            tx.record(&answer.entry)?;
            tx.commit().await?;
            Ok(Ok(answer))
        };
        retry_on_conflict(prove).await
    }

    /// Starts an application. The answer has been recorded.
    pub(crate) async fn start(
        &self,
        call: ApplicationCall<'_>,
        customer: Option<&CustomerId>,
        fault: Option<ProofFault>,
    ) -> Result<Answer, ServiceError> {
        let (answer, draft) = call.start(fault);
        let (entry, draft) = (&answer.entry, &draft);
        let start = |round| async move {
            let mut tx = self.store.begin_round_for(customer, false, round).await?;
            self.put_draft(&mut tx, draft)?;
            tx.put_expiring_value(&Kept::End.key(&draft.id), &DraftEnd::Expired, draft.end_kept_until())?;
            tx.record(entry)?;
            tx.commit().await
        };
        retry_on_conflict::<_, StoreError, _>(start).await?;
        Ok(answer)
    }

    /// Answers `get_operation`, after any wait that it asks for. The answer is still to be recorded.
    pub(crate) async fn inspect(&self, query: ApplicationQuery<'_>) -> Result<Answer, ServiceError> {
        let id = query.application_id();
        let mut stored = self.find(id).await?;
        let wait = stored.as_ref().and_then(|stored| query.wait(stored));
        if let Some((at_most, waiting)) = wait.and_then(|at_most| Some((at_most, self.waiting.enter(false)?)))
        {
            let is_open = || async { Ok(self.find(id).await?.is_some_and(|it| it.is_worth_waiting_for())) };
            waiting.wait_while(at_most, is_open).await?;
            stored = self.find(id).await?;
        }
        Ok(query.decide(stored.as_ref()))
    }

    /// Begins a transaction under the lock that every change to an application takes.
    async fn begin(&self, round: Round) -> Result<Tx, StoreError> {
        self.store.begin_round_for(None, true, round).await
    }

    fn put_draft(&self, tx: &mut Tx, draft: &ApplicationDraft) -> Result<(), StoreError> {
        tx.put_expiring_value(
            &Kept::Draft.key(&draft.id),
            &self.seal(Kept::Draft, &draft.id, draft),
            draft.expires_at,
        )
    }

    fn seal(&self, what: Kept, id: &OperationId, value: &impl serde::Serialize) -> String {
        self.signer.keys.seal.seal(&[what.label(), id.as_str()], value)
    }

    async fn unseal<T: serde::de::DeserializeOwned>(
        &self,
        store: &mut Connection,
        what: Kept,
        id: &OperationId,
    ) -> Result<Option<T>, StoreError> {
        let sealed: Option<String> = store.expiring_value(&what.key(id), self.clock.now()).await?;
        Ok(sealed.and_then(|sealed| self.signer.keys.seal.open(&[what.label(), id.as_str()], &sealed)))
    }
}
