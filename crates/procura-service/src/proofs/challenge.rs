//! Asking for a proof: a nonce of its own, and one signed request in each protocol that is offered.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use procura_evidence::KeyPurpose;
use procura_formats::credential::iso_mdoc::MdocRequest;
use procura_formats::jose::{DecryptionKey, SigningKey};
use procura_formats::openid4vp::{PresentationRequest, REQUEST_TYPE};
use procura_formats::{Digest, random, x401, x509};
use procura_rules::proof::{CHALLENGE_LIFE, ProofChallenge, ProofRequester, ProofSubject};
use procura_rules::{Name, Refusal};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::Proofs;
use crate::config::{Config, WalletConfig};
use crate::error::{StartError, fail_closed};
use crate::keys::{CertificateSubject, Keys};
use crate::urls::TOKEN_PATH;

const CLIENT_ID_PREFIX: &str = "x509_san_dns:";
const DEFAULT_TOKEN_LIFE: SignedDuration = SignedDuration::from_secs(300);

/// The gateway's identity towards wallets: its client id, and the certificate that its requests are signed under.
pub struct Verifier {
    pub(crate) client_id: String,
    subject: CertificateSubject,
    certificate: Option<PathBuf>,
    certified: Mutex<Option<Arc<CertifiedKey>>>,
    pub(super) token_life: SignedDuration,
    /// The web wallets that the approval page offers.
    pub wallets: Vec<WalletConfig>,
}

/// The key that signs requests to wallets, with its certificate chain.
struct CertifiedKey {
    /// The id of the request key that was current when this was made. Once another takes over, this is made again.
    while_current: String,
    key: SigningKey,
    /// The certificates in DER. A request carries them, so that a wallet can check it from its bytes alone.
    chain: Vec<Vec<u8>>,
}

/// The requests for one challenge. They share its nonce, so only one of them can be answered.
pub struct WalletRequests {
    /// The signed OpenID4VP request.
    pub openid4vp: String,
    /// The request in `org-iso-mdoc`. Only the bank's own page has one, and only if an mdoc would do.
    pub iso_mdoc: Option<Value>,
}

impl Verifier {
    pub(crate) fn new(config: &Config, keys: &Keys, now: Timestamp) -> Result<Self, StartError> {
        if config.file.issuers.is_empty() && config.catalog.asks_for_proofs() {
            tracing::warn!(
                "the configuration has no [issuers], so no action that needs an identity proof can be done"
            );
        }
        let verifier = Self {
            client_id: format!("{CLIENT_ID_PREFIX}{}", config.public_url().host_str().unwrap_or_default()),
            subject: CertificateSubject::of(config),
            certificate: config.file.verifier.certificate.as_ref().map(|path| config.path(path)),
            certified: Mutex::default(),
            token_life: config.file.verifier.token_life.map_or(DEFAULT_TOKEN_LIFE, |period| period.0),
            wallets: config.file.verifier.wallets.clone(),
        };
        verifier.certified(keys, now).map(|_| verifier)
    }

    /// The request key with its certificate, which is made or read again whenever a new key takes over.
    fn certified(&self, keys: &Keys, now: Timestamp) -> Result<Arc<CertifiedKey>, StartError> {
        let usable = keys.usable(KeyPurpose::Request, now);
        let current =
            usable.first().ok_or_else(|| StartError::Setting("there is no request key".to_owned()))?;
        let kept = || self.certified.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = kept().clone().filter(|known| known.while_current == current.kid()) {
            return Ok(known);
        }
        let (key, chain) = match &self.certificate {
            None => (current, vec![self.subject.self_signed(current)?]),
            Some(path) => {
                let chain: Vec<_> = CertificateDer::pem_file_iter(path)
                    .and_then(Iterator::collect)
                    .map_err(|error| StartError::file(path, error))?;
                // The next key's certificate may be put in place before that key's time.
                let key = usable
                    .iter()
                    .find(|key| chain.first().is_some_and(|leaf| CertificateSubject::is_for(leaf, key)));
                let problem = "its first certificate is not for the key that signs requests. \
                               `procura keys csr` asks for one that is";
                let key = key.ok_or_else(|| StartError::file(path, problem))?;
                // A wallet checks that the certificate names the host in the client id (OpenID4VP, section 5.9.3).
                let host = self.client_id.trim_start_matches(CLIENT_ID_PREFIX);
                if !chain.first().is_some_and(|leaf| x509::names_host(leaf, host)) {
                    let problem = format!(
                        "its first certificate lacks the DNS name {host}, so wallets would refuse every request. \
                         Have it issued again with that subject alternative name"
                    );
                    return Err(StartError::file(path, problem));
                }
                (key, chain)
            }
        };
        let certified = Arc::new(CertifiedKey {
            while_current: current.kid().to_owned(),
            key: key.clone(),
            chain: chain.iter().map(|der| der.to_vec()).collect(),
        });
        *kept() = Some(Arc::clone(&certified));
        Ok(certified)
    }
}

pub(super) fn storage_key(nonce: &str) -> Digest {
    Digest::of_parts(&[b"proof nonce", nonce.as_bytes()])
}

impl Proofs {
    /// Stores a challenge, and returns the signed requests for it.
    pub async fn ask(
        &self,
        subject: ProofSubject,
        name: &Name,
        asked_by: ProofRequester,
    ) -> Result<WalletRequests, Refusal> {
        let catalog = self.registry.catalog();
        let requirement = catalog.requirement(name).ok_or_else(Refusal::unavailable)?;
        let nonce = random::text::<16>();
        let expires_at = self.clock.now() + CHALLENGE_LIFE;
        // A key for each request, so that one that leaks opens one response.
        let key = DecryptionKey::generate().map_err(|_| Refusal::unavailable())?;
        let request = PresentationRequest {
            client_id: &self.verifier.client_id,
            origin: self.urls.origin(),
            nonce: &nonce,
            query: self.registry.rules().proof_query(requirement, &nonce),
            key: key.public(),
            asks_for_encryption: requirement.asks_for_encryption(),
            expires_at,
        };
        let certified = self.verifier.certified(&self.keys, self.clock.now()).map_err(|error| {
            tracing::error!(%error, "no proof can be asked for");
            Refusal::unavailable()
        })?;
        let x5c: Vec<_> = certified.chain.iter().map(|der| BASE64_STANDARD.encode(der)).collect();
        let header = [("typ", json!(REQUEST_TYPE)), ("x5c", json!(x5c))];
        let openid4vp =
            certified.key.sign_with(header, &request.claims()).map_err(|_| Refusal::unavailable())?;

        let documents = catalog.mdoc_requests(requirement);
        let is_offered = matches!(asked_by, ProofRequester::Page(_)) && !documents.is_empty();
        let request = MdocRequest {
            origin: self.urls.origin(),
            nonce: &nonce,
            key: key.public(),
            documents: &documents,
        };
        let iso_mdoc = is_offered.then(|| request.sign(&certified.key, &certified.chain)).transpose();
        let iso_mdoc = iso_mdoc.map_err(|error| {
            tracing::error!(%error, "no proof can be asked for");
            Refusal::unavailable()
        })?;

        let key = self
            .keys
            .seal
            .seal(&["response key", &nonce], &key.to_text().map_err(|_| Refusal::unavailable())?);
        let challenge =
            ProofChallenge { subject, requirement: name.clone(), asked_by, key, expires_at, used: false };
        let stored = async {
            let mut tx = self.store.begin_optimistic().await?;
            // The challenge is kept past its expiry, so that a late answer can be told why it is refused.
            tx.put_expiring_value(&storage_key(&nonce), &challenge, expires_at + CHALLENGE_LIFE)?;
            tx.commit().await
        };
        stored.await.map(|()| WalletRequests { openid4vp, iso_mdoc }).map_err(fail_closed)
    }

    /// The x401 payload that carries a signed request to an agent or a web wallet.
    pub fn payload(&self, signed_request: &str, requirement: &Name) -> Value {
        x401::payload(signed_request, &self.urls.at(TOKEN_PATH), requirement.as_str())
    }
}
