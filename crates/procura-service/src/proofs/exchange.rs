//! The token exchange: a credential result for a Verification Token (x401, "OAuth Token Exchange").

use jiff::{SignedDuration, Timestamp};
use procura_formats::x401::ProofResponse;
use procura_rules::proof::{ProofFault, ProofRequester, VerificationToken};
use procura_rules::{ClientId, Name};
use serde_json::{Value, json};

use super::verify::RecordedProof;
use super::{ProofFailure, Proofs};
use crate::secret::BearerSecret;

impl Proofs {
    /// Verifies a credential result, and returns the token response for it.
    ///
    /// The token belongs to the token family and the session that the proof was asked of. It is useless without an
    /// access token of that grant, so the client need not authenticate; if it does, it must be that grant's agent.
    pub(crate) async fn exchange(
        &self,
        artifact: &str,
        client: Option<&ClientId>,
    ) -> Result<Value, ProofFailure> {
        let result = match ProofResponse::decode(artifact) {
            Some(ProofResponse::Result(result)) => Ok(result),
            Some(ProofResponse::Reference(uri)) => self.take_referenced_result(&uri).await,
            _ => Err(ProofFault::Malformed.into()),
        };
        let unverified = match result {
            Ok(result) => self.open_outside_call(&result).await?,
            Err(failure) => return Err(self.record_unattributed_refusal(failure).await),
        };
        let challenge = &unverified.challenge;
        if let ProofRequester::ApplicantsAgent = challenge.asked_by {
            let token = self.applicants_token(&self.prove_applicant(&unverified).await?).await?;
            let expires_at = self.clock.now() + self.verifier.token_life;
            return Ok(self.token_response(
                &token,
                client,
                &challenge.requirement,
                self.verifier.token_life,
                expires_at,
            ));
        }
        let agent = self.grant_of(&unverified.challenge).await?.agent.id;
        let ProofRequester::Agent { family, session } = &challenge.asked_by else {
            return Err(self.refuse(challenge, ProofFault::WrongGrant).await);
        };
        let has_ended = self.store.read().await?.family(family).await?.ended.is_some();
        if has_ended || client.is_some_and(|client| *client != agent) {
            return Err(self.refuse(challenge, ProofFault::WrongGrant).await);
        }

        let RecordedProof { mut tx, accepted } = self.prove(&unverified).await?;
        let secret = BearerSecret::random();
        let proof = accepted.proof().clone();
        let fresh_for = self
            .registry
            .catalog()
            .requirement(&proof.requirement)
            .map(|requirement| requirement.fresh_for());
        let life = fresh_for.unwrap_or_default().min(self.verifier.token_life);
        let token =
            VerificationToken { session: session.clone(), expires_at: proof.verified_at + life, proof };
        tx.put_token(&secret.hash(), family, &token)?;
        tx.commit().await?;
        Ok(self.token_response(&secret, Some(&agent), &token.proof.requirement, life, token.expires_at))
    }

    fn token_response(
        &self,
        secret: &BearerSecret,
        agent: Option<&ClientId>,
        requirement: &Name,
        life: SignedDuration,
        expires_at: Timestamp,
    ) -> Value {
        json!({
            "access_token": secret.reveal(),
            "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "token_type": "Bearer",
            "expires_in": life.as_secs(),
            "x401": {
                "agent_id": agent,
                "verifier_id": self.urls.origin(),
                "request_id": requirement,
                "satisfied_requirements": [requirement],
                "expires_at": expires_at,
            },
        })
    }
}
