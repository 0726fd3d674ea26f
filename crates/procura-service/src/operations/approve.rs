//! The customer's answer to an operation, from a page or from the bank's app.

use std::sync::Arc;

use procura_evidence::KeyPurpose;
use procura_formats::webauthn::Assertion;
use procura_rules::app_key::AppSignature;
use procura_rules::intent::{IntentKey, IssueError};
use procura_rules::operation::{ApprovalSignature, ApproveError, Operation};
use procura_store::{Round, retry_on_conflict};

use super::{Operations, reload};
use crate::error::ServiceError;

/// A signature over an operation's terms, as it was sent. Nothing in it has been verified.
#[derive(Clone)]
pub enum CustomerSignature {
    /// From a passkey, on the approval page.
    Passkey(Assertion),
    /// From a key in the bank's app.
    App(AppSignature),
}

/// What became of a signature.
pub struct ApprovalOutcome {
    /// The operation as it then stands.
    pub operation: Operation,
    /// Why the signature did not approve it, if it did not.
    pub error: Option<ApproveError>,
}

impl Operations {
    /// Takes the customer's signature, and performs the operation if that approves it.
    pub async fn approve(
        self: &Arc<Self>,
        operation: &Operation,
        signature: CustomerSignature,
    ) -> Result<ApprovalOutcome, ServiceError> {
        retry_on_conflict(|round| self.take_signature(round, operation, signature.clone())).await
    }

    async fn take_signature(
        self: &Arc<Self>,
        round: Round,
        operation: &Operation,
        signature: CustomerSignature,
    ) -> Result<ApprovalOutcome, ServiceError> {
        let customer = operation.customer();
        // The commit reads the keys again under the lock that "I lost my phone" takes, so a removed key signs nothing.
        let mut tx = self.store.begin_round(customer, round).await?;
        let signature = match signature {
            CustomerSignature::Passkey(assertion) => {
                ApprovalSignature::Passkey(assertion, tx.passkeys(customer).await?)
            }
            CustomerSignature::App(signature) => {
                ApprovalSignature::App(signature, tx.app_keys(customer).await?)
            }
        };
        let latest = reload(&mut tx, operation).await?;
        let rules = self.registry.rules();
        let signed = match latest.clone().approve(&rules, signature, self.clock.now()) {
            Ok(signed) => signed,
            Err(error) => return Ok(ApprovalOutcome { operation: latest, error: Some(error) }),
        };

        let failed = |error: IssueError| ServiceError::signing(KeyPurpose::Intent, error);
        let intent_key = match tx.intent_key(customer).await? {
            Some(key) => key,
            None => {
                let key = IntentKey::generate(&rules, customer).map_err(failed)?;
                tx.add_intent_key(customer, &key)?;
                key
            }
        };
        let step =
            signed.record(&rules, &self.signer.key(KeyPurpose::Intent)?, &intent_key).map_err(failed)?;
        let operation = self.commit_and_perform(tx, step, None).await?;
        Ok(ApprovalOutcome { operation, error: None })
    }

    /// Declines an operation if it still waits for the customer. Returns it as it then stands.
    pub async fn decline(&self, operation: &Operation) -> Result<Operation, ServiceError> {
        self.update(operation, |latest, now| latest.decline(&self.registry.rules(), now)).await
    }

    /// Revises a waiting payment's terms if it has begun or ceased to look like a repeat of another. Call this before
    /// the terms are shown.
    pub async fn update_duplicate_warning(&self, operation: Operation) -> Result<Operation, ServiceError> {
        let operation = &operation;
        retry_on_conflict(|round| async move {
            let mut tx = self.store.begin_round(operation.customer(), round).await?;
            let now = self.clock.now();
            let latest = reload(&mut tx, operation).await?;
            let similar = tx.similar_operations(latest.customer(), &latest.repeat_keys(), now).await?;
            match latest.clone().update_duplicate_warning(&self.registry.rules(), &similar, now) {
                Some(draft) => self.commit_step(tx, self.sign_offer(draft)?).await,
                None => Ok(latest),
            }
        })
        .await
    }
}
