//! Results by reference, for one too large for a header. The gateway follows only references of its own,
//! by reading its store, so nobody can point it anywhere (x401, "Result by Reference").

use jiff::SignedDuration;
use procura_formats::Digest;
use procura_rules::proof::{CHALLENGE_LIFE, ProofFault};
use procura_rules::{Code, Refusal};
use serde_json::{Value, json};

use super::{ProofFailure, Proofs};
use crate::secret::BearerSecret;
use crate::urls::PROOF_RESULTS_PATH;

const LIFE: SignedDuration = SignedDuration::from_mins(5);
const MAX_PER_NONCE: u8 = 5;

fn storage_key(uri: &str) -> Digest {
    Digest::of_parts(&[b"result reference", uri.as_bytes()])
}

impl Proofs {
    /// Keeps a wallet's result, and returns the reference to it. Anybody may post one, since a wallet has no token, so
    /// it must answer a request of ours that is still open.
    pub async fn store_result(&self, sent: &Value) -> Result<Value, ProofFailure> {
        let result = sent.get("credential_result").unwrap_or(sent);
        let unverified = self.open_outside_call(result).await?;
        let challenge = &unverified.challenge;
        let is_open = match unverified.is_applicants() {
            true => challenge.check_open(self.clock.now()),
            false => {
                challenge.check(&self.grant_of(challenge).await?, &challenge.requirement, self.clock.now())
            }
        };
        if let Err(fault) = is_open {
            return Err(self.refuse(challenge, fault).await);
        }
        let uri = self.urls.at(&format!("{PROOF_RESULTS_PATH}/{}", BearerSecret::random().reveal()));
        let expires_at = self.clock.now() + LIFE;
        let count_key = Digest::of_parts(&[b"result count", unverified.nonce.as_bytes()]);
        let mut tx = self.store.begin_on(None, Some(count_key)).await?;
        let count: u8 = tx.expiring_value(&count_key, self.clock.now()).await?.unwrap_or(0);
        if count >= MAX_PER_NONCE {
            let text =
                format!("This request has had its {MAX_PER_NONCE} results. Repeat the call for a new one.");
            return Err(ProofFailure::Outage(Refusal::new(Code::RateLimited, text)));
        }
        tx.put_expiring_value(&count_key, &(count + 1), challenge.expires_at + CHALLENGE_LIFE)?;
        tx.put_expiring_value(
            &storage_key(&uri),
            &self.keys.seal.seal(&[PROOF_RESULTS_PATH, &uri], result),
            expires_at,
        )?;
        tx.commit().await?;
        Ok(json!({ "credential_result_uri": uri, "expires_at": expires_at }))
    }

    /// The result that a reference stands for. Each reference works once.
    pub(super) async fn take_referenced_result(&self, uri: &str) -> Result<Value, ProofFailure> {
        let key = storage_key(uri);
        let mut tx = self.store.begin_on(None, Some(key)).await?;
        let sealed: String =
            tx.expiring_value(&key, self.clock.now()).await?.ok_or(ProofFault::UnknownReference)?;
        tx.remove_expiring_value(&key);
        tx.commit().await?;
        Ok(self.keys.seal.open(&[PROOF_RESULTS_PATH, uri], &sealed).ok_or(ProofFault::UnknownReference)?)
    }
}
