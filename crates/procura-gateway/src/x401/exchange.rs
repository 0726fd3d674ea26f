//! The token exchange: a credential result for a Verification Token (x401, "OAuth Token Exchange").

use procura_formats::x401::ProofResponse;
use procura_rules::ClientId;
use procura_rules::proof::{AskedBy, ProofFault, VerificationToken};
use serde_json::{Value, json};

use super::Failure;
use super::verify::Proven;
use crate::Gateway;
use crate::secret::Bearer;

impl Gateway {
    /// The token hangs from the family, and the session, that the proof was asked of. It is useless without
    /// an access token of that grant, so the caller need not be known; if it is, it must be that agent.
    pub(crate) async fn exchange(&self, artifact: &str, client: Option<&ClientId>) -> Result<Value, Failure> {
        let opened = async {
            match ProofResponse::decode(artifact) {
                Some(ProofResponse::Result(result)) => self.open(&result).await,
                Some(ProofResponse::Reference(uri)) => self.open(&self.follow(&uri).await?).await,
                _ => Err(ProofFault::Malformed.into()),
            }
        };
        let opened = match opened.await {
            Ok(opened) => opened,
            Err(failure) => return Err(self.record_stray(failure).await),
        };
        let grant = self.store.read().await?.grant(&opened.challenge.grant).await?;
        let agent = grant
            .map(|(grant, _)| grant.agent.id)
            .filter(|agent| client.is_none_or(|client| client == agent));
        let (AskedBy::Agent { family, session }, Some(agent)) = (&opened.challenge.asked_by, agent) else {
            return Err(self.record_stray(ProofFault::WrongGrant.into()).await);
        };

        let Proven { mut tx, accepted } = self.prove(&opened).await?;
        let (secret, proof) = (Bearer::random(), accepted.proof().clone());
        let fresh_for =
            self.catalog().requirement(&proof.requirement).map(|requirement| requirement.fresh_for());
        let life = fresh_for.unwrap_or_default().min(self.verifier.token_life);
        let token =
            VerificationToken { session: session.clone(), expires_at: proof.verified_at + life, proof };
        tx.put_token(&secret.hash(), family, &token).await?;
        tx.commit().await?;
        Ok(json!({
            "access_token": secret.reveal(),
            "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "token_type": "Bearer",
            "expires_in": life.as_secs(),
            "x401": {
                "agent_id": agent,
                "verifier_id": self.urls.origin(),
                "request_id": token.proof.requirement,
                "satisfied_requirements": [token.proof.requirement],
                "expires_at": token.expires_at,
            },
        }))
    }
}
