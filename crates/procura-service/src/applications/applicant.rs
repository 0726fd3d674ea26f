//! What an applicant does on the bank's page, from showing their credential to signing.

use procura_evidence::KeyPurpose;
use procura_formats::Digest;
use procura_formats::webauthn::{Assertion, Registration};
use procura_rules::application::{
    ApplicationClaims, ApplicationDraft, ApplicationError, DraftEnd, Submission, TypedFields,
};
use procura_rules::proof::ApplicantProof;
use procura_rules::{OperationId, Rules};
use procura_store::{MayConflict, StoreError, Tx, retry_on_conflict};

use super::{Applications, Kept};
use crate::error::ServiceError;
use crate::request_context::RequestContext;
use crate::secret::BearerSecret;

/// Why an applicant's step was not taken.
#[derive(Debug, thiserror::Error)]
pub enum ApplicantFailure {
    /// The rules refused it.
    #[error(transparent)]
    Refused(#[from] ApplicationError),
    /// Procura itself failed.
    #[error(transparent)]
    Service(#[from] ServiceError),
}

impl From<StoreError> for ApplicantFailure {
    fn from(error: StoreError) -> Self {
        Self::Service(error.into())
    }
}

impl MayConflict for ApplicantFailure {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Service(error) if error.is_conflict())
    }
}

impl Applications {
    /// Gives the application to the browser that brought this proof. Returns the secret for that browser's cookie.
    pub async fn prove_in_browser(&self, proof: &ApplicantProof) -> Result<BearerSecret, ApplicantFailure> {
        let cookie = BearerSecret::random();
        let prove = |draft: &mut ApplicationDraft, rules: &Rules| {
            draft.prove_in_browser(rules, proof.clone(), cookie.hash())
        };
        self.change_draft(&proof.application, prove).await?;
        Ok(cookie)
    }

    /// Takes what the applicant has typed, asks the bank for its quote, and signs the terms.
    pub async fn offer(
        &self,
        id: &OperationId,
        browser: &Digest,
        typed: &TypedFields,
    ) -> Result<(), ApplicantFailure> {
        let rules = self.registry.rules();
        let draft: Option<ApplicationDraft> =
            self.unseal(&mut self.store.read().await?, Kept::Draft, id).await?;
        let draft = draft.ok_or(ApplicationError::Gone)?;
        let request = draft.request_offer(&rules, browser, typed, self.clock.now())?;
        let unsigned =
            self.bank.run(self.store.admit(request).await?).await.map_err(ApplicationError::from)?;
        let offer = unsigned
            .sign(|claims| self.signer.sign(KeyPurpose::Revision, ApplicationClaims::TYPE, claims))?;
        self.change_draft(id, |draft, rules| {
            draft.set_offer(rules, browser, Some((typed.clone(), offer.clone())), self.clock.now())
        })
        .await
    }

    /// Takes the terms back, so that the applicant can change what they typed.
    pub async fn withdraw_offer(&self, id: &OperationId, browser: &Digest) -> Result<(), ApplicantFailure> {
        self.change_draft(id, |draft, rules| draft.set_offer(rules, browser, None, self.clock.now())).await
    }

    /// Takes the passkey that the applicant has made to sign with.
    pub async fn add_passkey(
        &self,
        id: &OperationId,
        browser: &Digest,
        registration: &Registration,
    ) -> Result<(), ApplicantFailure> {
        self.change_draft(id, |draft, rules| {
            draft.add_passkey(rules, browser, registration, self.clock.now())
        })
        .await
    }

    /// Erases the application, with all that the applicant has shown and typed.
    pub async fn decline(&self, id: &OperationId, browser: &Digest) -> Result<(), ApplicantFailure> {
        retry_on_conflict(|round| async move {
            let mut tx = self.begin(round).await?;
            let draft = self.draft(&mut tx, id).await?;
            draft.check_browser(&self.registry.rules(), browser, self.clock.now())?;
            tx.remove_expiring_value(&Kept::Draft.key(id));
            tx.put_expiring_value(&Kept::End.key(id), &DraftEnd::Declined, draft.end_kept_until())?;
            Ok(tx.commit().await?)
        })
        .await
    }

    /// Takes the applicant's signature, and sends the application to the bank's API. It runs in a task of its own, so a
    /// browser that hangs up cannot cut it short.
    pub async fn sign(
        &self,
        id: OperationId,
        browser: Digest,
        assertion: Assertion,
    ) -> Result<(), ApplicantFailure> {
        let failed = ServiceError::TaskFailed { id: id.to_string() };
        let this = self.clone();
        let work = async move { this.sign_and_send(&id, &browser, &assertion).await };
        self.tasks.spawn(RequestContext::propagate(work)).await.map_err(|_| failed)?
    }

    async fn sign_and_send(
        &self,
        id: &OperationId,
        browser: &Digest,
        assertion: &Assertion,
    ) -> Result<(), ApplicantFailure> {
        // No commit of an application's confirms the registry, which may have blocked the agent or paused all changes.
        self.registry.refresh().await?;
        let rules = &*self.registry.rules();
        let sign = |round| async move {
            let now = self.clock.now();
            let mut tx = self.begin(round).await?;
            let draft = self.draft(&mut tx, id).await?;
            let earlier = tx
                .earlier_applications(draft.earlier(rules, now).ok_or(ApplicationError::WrongStep)?)
                .await?;
            let Submission { application, entries, request, attempt } =
                draft.sign(rules, browser, assertion, &earlier, now)?;
            tx.remove_expiring_value(&Kept::Draft.key(id));
            tx.remove_expiring_value(&Kept::End.key(id));
            let request = self.seal(Kept::Request, id, &request);
            tx.put_expiring_value(&Kept::Request.key(id), &request, application.request_kept_until())?;
            tx.put_application(&application)?;
            entries.iter().try_for_each(|entry| tx.record(entry))?;
            Ok::<_, ApplicantFailure>(tx.admit(attempt).await?)
        };
        Ok(self.send(id, retry_on_conflict(sign).await?).await?)
    }

    async fn draft(&self, tx: &mut Tx, id: &OperationId) -> Result<ApplicationDraft, ApplicantFailure> {
        Ok(self.unseal(tx, Kept::Draft, id).await?.ok_or(ApplicationError::Gone)?)
    }

    async fn change_draft(
        &self,
        id: &OperationId,
        change: impl Fn(&mut ApplicationDraft, &Rules) -> Result<(), ApplicationError>,
    ) -> Result<(), ApplicantFailure> {
        let change = &change;
        retry_on_conflict(|round| async move {
            let mut tx = self.begin(round).await?;
            let mut draft = self.draft(&mut tx, id).await?;
            change(&mut draft, &self.registry.rules())?;
            self.put_draft(&mut tx, &draft)?;
            Ok(tx.commit().await?)
        })
        .await
    }
}
