//! Verifying an identity proof: decrypting the wallet's answer, fetching its status list and CRLs, and spending its nonce.

use procura_formats::credential::iso_mdoc::EncryptedResponse;
use procura_formats::credential::{Binding, Presentation};
use procura_formats::jose::{self, DecryptionKey};
use procura_formats::openid4vp::{PresentationResponse, QueryId};
use procura_formats::x401::ProofResponse;
use procura_formats::x509::Crl;
use procura_formats::{Digest, json};
use procura_rules::bank::CustomerProfile;
use procura_rules::grant::Grant;
use procura_rules::proof::{
    AcceptedProof, CHALLENGE_LIFE, ProofChallenge, ProofEvidence, ProofFault, ProofRequester,
    StatusCheckedCredential,
};
use procura_rules::record::{Actors, Chain, Event, RecordEntry, check_room};
use procura_rules::{Name, OperationId, Refusal, Rules, WriteRequest};
use procura_store::Tx;
use serde_json::Value;

use super::challenge::storage_key;
use super::{ProofFailure, Proofs};
use crate::error::ServiceError;
use crate::secret::BearerSecret;

/// A wallet's answer, decrypted and paired with the challenge that it names. Nothing in it is verified.
pub struct UnverifiedProof {
    pub(crate) nonce: String,
    pub(crate) challenge: ProofChallenge,
    /// The OpenID4VP query that it answers. An answer by `org-iso-mdoc` has `encryption_info` instead.
    query: Option<QueryId>,
    presentation: String,
    encryption_key: Option<Digest>,
    encryption_info: Option<String>,
}

impl UnverifiedProof {
    /// Whether it answers the challenge of an application.
    pub fn is_applicants(&self) -> bool {
        self.challenge.grant().is_none()
    }
}

/// The identity proof that came with a call, checked as far as it can be outside the call's transaction.
#[derive(Clone)]
pub(crate) enum PresentedProof {
    /// A credential that verifies, and whose nonce is still to be spent.
    Credential {
        nonce: String,
        accepted: Box<AcceptedProof>,
    },
    /// The hash of a verification token, which is still to be looked up.
    Token(Digest),
    Refused(ProofFault),
}

/// A proof that was accepted outside any call, with the uncommitted transaction that has spent its nonce and recorded
/// it.
pub(crate) struct RecordedProof {
    pub(crate) tx: Tx,
    pub(crate) accepted: AcceptedProof,
}

impl Proofs {
    /// Checks the proof that came with a call. `None` if there is none, or the action takes none. A reference in `sent`
    /// is replaced by its result, since it can be followed only once and the call may be decided again.
    pub(crate) async fn examine_for_call(
        &self,
        sent: &mut Option<Result<ProofResponse, ProofFault>>,
        write: &WriteRequest<'_>,
    ) -> Result<Option<PresentedProof>, Refusal> {
        let (Some(sent), Some((requirement, customer))) = (sent, write.takes_proof()) else {
            return Ok(None);
        };
        let presented = async {
            let result = match sent.clone()? {
                ProofResponse::Token(token) => {
                    return Ok(PresentedProof::Token(BearerSecret::presented(&token).hash()));
                }
                ProofResponse::Reference(uri) => self.take_referenced_result(&uri).await?,
                ProofResponse::Result(result) => result,
            };
            *sent = Ok(ProofResponse::Result(result.clone()));
            let unverified = self.open(&result).await?;
            let accepted = self.verify(&unverified, write.grant(), requirement, customer).await?;
            Ok(PresentedProof::Credential { nonce: unverified.nonce, accepted: Box::new(accepted) })
        };
        match presented.await {
            Ok(presented) => Ok(Some(presented)),
            Err(ProofFailure::Refused(fault)) => Ok(Some(PresentedProof::Refused(fault))),
            Err(ProofFailure::Outage(refusal)) => Err(refusal),
        }
    }

    /// Finishes the check in the call's transaction, so that a nonce works once and a token ends with its grant.
    pub(crate) async fn confirm(
        &self,
        tx: &mut Tx,
        presented: PresentedProof,
    ) -> Result<ProofEvidence, ServiceError> {
        Ok(match presented {
            PresentedProof::Refused(fault) => ProofEvidence::Refused(fault),
            PresentedProof::Token(hash) => {
                tx.token(&hash).await?.map_or(ProofEvidence::Refused(ProofFault::UnknownToken), |held| {
                    ProofEvidence::Token(Box::new(held))
                })
            }
            PresentedProof::Credential { nonce, accepted } if self.spend_nonce(tx, &nonce).await? => {
                ProofEvidence::Credential(accepted)
            }
            PresentedProof::Credential { .. } => ProofEvidence::Refused(ProofFault::Replayed),
        })
    }

    /// Opens a result that a wallet sent to the approval page, and says which operation the page asked for it.
    pub async fn open_for_page(
        &self,
        result: &Value,
    ) -> Result<(UnverifiedProof, OperationId), ProofFailure> {
        let unverified = if EncryptedResponse::is_in(result) {
            match self.open_iso_mdoc(result).await {
                Ok(unverified) => unverified,
                Err(failure) => return Err(self.record_unattributed_refusal(failure).await),
            }
        } else {
            self.open_outside_call(result).await?
        };
        match unverified.challenge.asked_by.clone() {
            ProofRequester::Page(operation) => Ok((unverified, operation)),
            ProofRequester::Agent { .. } | ProofRequester::ApplicantsAgent => {
                Err(self.refuse(&unverified.challenge, ProofFault::WrongGrant).await)
            }
        }
    }

    /// Verifies such a result, and attaches the proof to its operation. False if that operation is gone.
    pub async fn prove_for_operation(
        &self,
        unverified: &UnverifiedProof,
        id: &OperationId,
    ) -> Result<bool, ProofFailure> {
        let RecordedProof { mut tx, accepted } = self.prove(unverified).await?;
        let Some(operation) = tx.operation(id).await? else { return Ok(false) };
        if let Some(step) = operation.prove(&self.registry.rules(), &accepted, self.clock.now()) {
            tx.apply(step)?;
        }
        tx.commit().await?;
        Ok(true)
    }

    /// Verifies and records a proof that came outside any call, by token exchange or from the approval page. The
    /// challenge says whose proof it is.
    pub(crate) async fn prove(&self, unverified: &UnverifiedProof) -> Result<RecordedProof, ProofFailure> {
        let challenge = &unverified.challenge;
        let grant = self.grant_of(challenge).await?;
        let proven = async {
            // This comes first, so that a dead challenge causes no request to the bank.
            challenge.check(&grant, &challenge.requirement, self.clock.now())?;
            self.registry.refresh().await?;
            let rules = self.registry.rules();
            if rules.blocks(&grant.agent.id, grant.agent.domain.as_deref()) {
                return Err(ProofFault::WrongGrant.into());
            }
            self.rates.allow_by_nonce(&grant.id).map_err(ProofFailure::Outage)?;
            let customer = self.customers.look_up(&grant.customer).await?.map_err(ProofFailure::Outage)?;
            let accepted = self.verify(unverified, &grant, &challenge.requirement, &customer).await?;

            let mut tx = self.store.begin(&grant.customer).await?;
            let (latest, _) = tx.grant(&grant.id).await?.ok_or(ProofFault::WrongGrant)?;
            challenge.check(&latest, &challenge.requirement, self.clock.now())?;
            let head = tx.head(&Chain::Grant(grant.id.clone())).await?;
            check_room(head.core.count).map_err(ProofFailure::Outage)?;
            if !self.spend_nonce(&mut tx, &unverified.nonce).await? {
                return Err(ProofFault::Replayed.into());
            }
            tx.record(&self.entry_of(challenge, &grant, accepted.event()))?;
            Ok(RecordedProof { tx, accepted })
        };
        match proven.await {
            Err(ProofFailure::Refused(fault)) => Err(self.refuse(challenge, fault).await),
            other => other,
        }
    }

    /// Records a refusal under the grant that the challenge was made for.
    pub(crate) async fn refuse(&self, challenge: &ProofChallenge, fault: ProofFault) -> ProofFailure {
        if challenge.grant().is_none() {
            return self.record_unattributed_refusal(fault.into()).await;
        }
        let recorded = async {
            let grant = self.grant_of(challenge).await?;
            if self.tallies.may_record_on(&self.registry.rules(), &grant, self.clock.now()) {
                self.store.record(&self.entry_of(challenge, &grant, Event::ProofRefused { fault })).await?;
            }
            Ok(())
        };
        recorded.await.err().unwrap_or(fault.into())
    }

    pub(super) async fn grant_of(&self, challenge: &ProofChallenge) -> Result<Grant, ProofFailure> {
        let id = challenge.grant().ok_or(ProofFault::WrongGrant)?;
        Ok(self.store.read().await?.grant(id).await?.ok_or(ProofFault::WrongGrant)?.0)
    }

    fn entry_of(&self, challenge: &ProofChallenge, grant: &Grant, event: Event) -> RecordEntry {
        let session = if let ProofRequester::Agent { session, .. } = &challenge.asked_by {
            session.clone()
        } else {
            None
        };
        RecordEntry::new(Actors::of(&self.registry.rules(), grant, self.clock.now()), event, self.clock.now())
            .in_session(session)
    }

    /// As [`Self::open`], but an answer that names no challenge of ours is recorded as an unknown caller's refusal.
    pub(crate) async fn open_outside_call(&self, result: &Value) -> Result<UnverifiedProof, ProofFailure> {
        match self.open(result).await {
            Err(failure) => Err(self.record_unattributed_refusal(failure).await),
            unverified => unverified,
        }
    }

    /// Finds the challenge that an answer names, decrypting it if need be.
    pub(super) async fn open(&self, result: &Value) -> Result<UnverifiedProof, ProofFailure> {
        let mut response = PresentationResponse::of_result(result);
        let mut unverified = None;
        if let Some(PresentationResponse::Encrypted(jwe)) = &response {
            let nonce = jose::encrypted_to(jwe).ok_or(ProofFault::Malformed)?;
            let key = self.response_key(&nonce, &self.challenge_of(&nonce).await?)?;
            response = key
                .decrypt(jwe)
                .ok()
                .and_then(|plain| PresentationResponse::of_data(&json::strict(&plain).ok()?));
            unverified = Some((nonce, key.public().thumbprint()));
        }
        let Some(PresentationResponse::Plain { query, presentation }) = response else {
            return Err(ProofFault::Malformed.into());
        };
        let parsed = Presentation::parse(query.format, &presentation).map_err(ProofFault::from)?;

        let (of_key, encryption_key) = unverified.unzip();
        let nonce = parsed
            .claimed_nonce()
            .map(str::to_owned)
            .or(query.nonce.clone())
            .or(of_key)
            .ok_or(ProofFault::NoHolderBinding)?;
        let challenge = match self.challenge_of(&nonce).await {
            Err(ProofFailure::Refused(_))
                if parsed.is_for_another(&self.verifier.client_id, self.urls.origin()) =>
            {
                Err(ProofFault::WrongAudience.into())
            }
            found => found,
        };
        Ok(UnverifiedProof {
            challenge: challenge?,
            nonce,
            query: Some(query),
            presentation,
            encryption_key,
            encryption_info: None,
        })
    }

    /// As [`Self::open`], for an answer by `org-iso-mdoc`.
    async fn open_iso_mdoc(&self, result: &Value) -> Result<UnverifiedProof, ProofFailure> {
        let response = EncryptedResponse::of_result(result).map_err(ProofFault::from)?;
        let nonce = response.claimed_nonce().to_owned();
        let challenge = self.challenge_of(&nonce).await?;
        let key = self.response_key(&nonce, &challenge)?;
        let decrypted = response.decrypt(&key, self.urls.origin()).map_err(ProofFault::from)?;
        Ok(UnverifiedProof {
            nonce,
            challenge,
            query: None,
            presentation: decrypted.presentation,
            encryption_key: Some(key.public().thumbprint()),
            encryption_info: Some(decrypted.encryption_info),
        })
    }

    /// Unseals the key that a wallet encrypts its answer to. It is stored with the challenge, so any node can do this.
    fn response_key(&self, nonce: &str, challenge: &ProofChallenge) -> Result<DecryptionKey, ProofFault> {
        let text = self.keys.seal.open::<String>(&["response key", nonce], &challenge.key);
        text.and_then(|text| DecryptionKey::from_text(&text).ok()).ok_or(ProofFault::RequestExpired)
    }

    async fn challenge_of(&self, nonce: &str) -> Result<ProofChallenge, ProofFailure> {
        Ok(self
            .store
            .read()
            .await?
            .expiring_value(&storage_key(nonce), self.clock.now())
            .await?
            .ok_or(ProofFault::UnknownNonce)?)
    }

    async fn verify(
        &self,
        unverified: &UnverifiedProof,
        grant: &Grant,
        requirement: &Name,
        customer: &CustomerProfile,
    ) -> Result<AcceptedProof, ProofFault> {
        unverified.challenge.check(grant, requirement, self.clock.now())?;
        let rules = self.registry.rules();
        let (checked, crls) = self.check_credential(&rules, unverified, &self.verifier.client_id).await?;
        checked.conclude(&crls, customer, self.clock.now())
    }

    /// Verifies a credential's signatures and its status, and fetches the CRLs that it must be held against. The holder
    /// must have signed for `client_id`, or for the gateway's origin.
    pub(super) async fn check_credential<'r>(
        &self,
        rules: &'r Rules,
        unverified: &UnverifiedProof,
        client_id: &str,
    ) -> Result<(StatusCheckedCredential<'r>, Vec<Crl>), ProofFault> {
        let now = self.clock.now();
        let origin = self.urls.origin();
        let binding = Binding {
            client_id,
            origin,
            nonce: &unverified.nonce,
            encryption_key: unverified.encryption_key,
            encryption_info: unverified.encryption_info.as_deref(),
        };
        let examined = unverified.challenge.clone().examine(
            rules,
            unverified.query.as_ref(),
            &unverified.presentation,
            &binding,
            now,
        )?;
        let list = match examined.status() {
            Some(status) => self
                .fetcher
                .status_list(status)
                .await
                .inspect_err(|error| tracing::warn!(%error, "a status list could not be had"))
                .ok(),
            None => None,
        };
        let checked = examined.check_status(list.as_deref(), self.clock.now())?;
        let crls = self.crls(checked.revocation()).await;
        Ok((checked, crls))
    }

    /// True once for each nonce. A refused proof does not use it up, so the customer can try another credential.
    pub(super) async fn spend_nonce(&self, tx: &mut Tx, nonce: &str) -> Result<bool, ServiceError> {
        let key = storage_key(nonce);
        let Some(challenge) = tx
            .expiring_value::<ProofChallenge>(&key, self.clock.now())
            .await?
            .filter(|challenge| !challenge.used)
        else {
            return Ok(false);
        };
        let until = challenge.expires_at + CHALLENGE_LIFE;
        tx.put_expiring_value(&key, &ProofChallenge { used: true, ..challenge }, until)?;
        Ok(true)
    }

    /// Records the refusal of a proof that cannot be tied to any grant.
    pub(super) async fn record_unattributed_refusal(&self, failure: ProofFailure) -> ProofFailure {
        let now = self.clock.now();
        match failure {
            ProofFailure::Refused(fault) if self.tallies.may_record() => {
                let recorded = self
                    .store
                    .record(&RecordEntry::new(Actors::Unverified, Event::ProofRefused { fault }, now))
                    .await;
                recorded.map_or_else(ProofFailure::from, |()| failure)
            }
            _ => failure,
        }
    }
}
