//! The identity proof of an applicant, who has no grant and whom the bank has nothing to compare with.

use procura_formats::Digest;
use procura_formats::x401::ProofResponse;
use procura_rules::proof::{ApplicantProof, ProofFault, ProofRequester};

use super::challenge::storage_key;
use super::{ProofFailure, Proofs, UnverifiedProof};
use crate::secret::BearerSecret;

const TOKEN_LABEL: &str = "applicant's verification token";

fn token_key(token: &BearerSecret) -> Digest {
    Digest::of_parts(&[TOKEN_LABEL.as_bytes(), token.hash().as_bytes()])
}

impl Proofs {
    /// Checks the proof that came with an applicant's agent's call, and uses it up.
    pub(crate) async fn examine_for_application(
        &self,
        sent: Result<ProofResponse, ProofFault>,
    ) -> Result<ApplicantProof, ProofFailure> {
        let result = match sent? {
            ProofResponse::Token(token) => {
                let key = token_key(&BearerSecret::presented(&token));
                let sealed: Option<String> =
                    self.store.read().await?.expiring_value(&key, self.clock.now()).await?;
                let proof = sealed.and_then(|sealed| self.keys.seal.open(&[TOKEN_LABEL], &sealed));
                return Ok(proof.ok_or(ProofFault::UnknownToken)?);
            }
            ProofResponse::Reference(uri) => self.take_referenced_result(&uri).await?,
            ProofResponse::Result(result) => result,
        };
        self.prove_applicant(&self.open(&result).await?).await
    }

    /// Verifies the answer to an application's challenge, and spends its nonce. Only a refusal is recorded, and with no
    /// name: the proof enters the records when the application is signed.
    pub async fn prove_applicant(
        &self,
        unverified: &UnverifiedProof,
    ) -> Result<ApplicantProof, ProofFailure> {
        let proven = async {
            let challenge = &unverified.challenge;
            if challenge.grant().is_some() {
                return Err(ProofFault::WrongApplication.into());
            }
            challenge.check_open(self.clock.now())?;
            // A browser's wallet names the page's origin, which no relay can forge. A web wallet cannot, so an answer to
            // the client id counts on the page only where the bank offers one (OpenID4VP, appendix A.4).
            let needs_origin =
                matches!(challenge.asked_by, ProofRequester::Page(_)) && self.verifier.wallets.is_empty();
            let by_origin = format!("origin:{}", self.urls.origin());
            let audience = if needs_origin { &by_origin } else { &self.verifier.client_id };
            let rules = self.registry.rules();
            let (checked, crls) = self.check_credential(&rules, unverified, audience).await?;
            let proof = checked.conclude_for_applicant(&crls, self.clock.now())?;

            let mut tx = self.store.begin_on(None, Some(storage_key(&unverified.nonce))).await?;
            if !self.spend_nonce(&mut tx, &unverified.nonce).await? {
                return Err(ProofFault::Replayed.into());
            }
            tx.commit().await?;
            Ok(proof)
        };
        match proven.await {
            Err(failure) => Err(self.record_unattributed_refusal(failure).await),
            proof => proof,
        }
    }

    /// Makes a verification token that stands for the proof. It says whose application that is, and allows nothing.
    pub(super) async fn applicants_token(
        &self,
        proof: &ApplicantProof,
    ) -> Result<BearerSecret, ProofFailure> {
        let token = BearerSecret::random();
        let sealed = self.keys.seal.seal(&[TOKEN_LABEL], proof);
        let mut tx = self.store.begin_optimistic().await?;
        tx.put_expiring_value(&token_key(&token), &sealed, self.clock.now() + self.verifier.token_life)?;
        tx.commit().await?;
        Ok(token)
    }
}
