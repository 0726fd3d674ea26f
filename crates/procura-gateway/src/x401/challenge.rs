//! Asking for a proof: a nonce of its own, and one signed OpenID4VP request.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use procura_evidence::Purpose;
use procura_formats::jose::{DecryptionKey, SigningKey};
use procura_formats::openid4vp::{REQUEST_TYPE, Request};
use procura_formats::{Digest, random, x401};
use procura_rules::proof::{AskedBy, CHALLENGE_LIFE, Challenge};
use procura_rules::{CustomerId, GrantId, Name, Refusal};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};

use crate::call::closed;
use crate::config::{Config, Wallet};
use crate::keys::Keys;
use crate::{Gateway, StartError, oauth};

const DEFAULT_TOKEN_LIFE: SignedDuration = SignedDuration::from_secs(300);

/// The gateway as a wallet sees it.
pub(crate) struct Verifier {
    pub(super) client_id: String,
    /// It goes with its certificate, so a new one counts from the next start.
    key: SigningKey,
    /// `x5c`, so that a wallet can check the request from its bytes alone.
    chain: Vec<String>,
    pub(super) token_life: SignedDuration,
    pub(crate) wallets: Vec<Wallet>,
}

impl Verifier {
    pub(crate) fn new(config: &Config, keys: &Keys, now: Timestamp) -> Result<Self, StartError> {
        let unusable = |error: &dyn std::fmt::Display| {
            StartError::Other(format!("the request key cannot be used: {error}"))
        };
        let key = keys.signing(Purpose::Request, now).map_err(|error| unusable(&error))?;
        let host = config.public_url().host_str().unwrap_or_default();
        let pair = rcgen::KeyPair::from_pem(&key.to_pem().map_err(|error| unusable(&error))?)
            .map_err(|error| unusable(&error))?;
        let chain = match config.file.verifier.certificate.as_ref().map(|path| config.path(path)) {
            Some(path) => {
                let chain: Vec<_> = CertificateDer::pem_file_iter(&path)
                    .and_then(Iterator::collect)
                    .map_err(|error| StartError::file(&path, error))?;
                let private = rustls::pki_types::PrivatePkcs8KeyDer::from(pair.serialize_der()).into();
                let matched = CertifiedKey::from_der(
                    chain.clone(),
                    private,
                    &rustls::crypto::aws_lc_rs::default_provider(),
                );
                matched.map_err(|_| {
                    StartError::file(&path, "its first certificate is not for the key in request.pem")
                })?;
                chain
            }
            None => {
                let own = rcgen::CertificateParams::new([host.to_owned()]).and_then(|mut params| {
                    params.distinguished_name.push(rcgen::DnType::CommonName, config.file.bank.name.as_str());
                    params.self_signed(&pair)
                });
                vec![own.map_err(|error| unusable(&error))?.der().clone()]
            }
        };
        if config.file.issuers.is_empty() && config.catalog.asks_for_proofs() {
            tracing::warn!(
                "the configuration has no [issuers], so no action that needs an identity proof can be done"
            );
        }
        Ok(Self {
            key,
            client_id: format!("x509_san_dns:{host}"),
            chain: chain.iter().map(|der| BASE64_STANDARD.encode(der)).collect(),
            token_life: config.file.verifier.token_life.map_or(DEFAULT_TOKEN_LIFE, |period| period.0),
            wallets: config.file.verifier.wallets.clone(),
        })
    }
}

pub(super) fn ticket_key(nonce: &str) -> Digest {
    Digest::of_parts(&[b"proof nonce", nonce.as_bytes()])
}

impl Gateway {
    /// Stores a challenge, and returns the signed request for it.
    pub(crate) async fn ask_for_proof(
        &self,
        grant: &GrantId,
        customer: &CustomerId,
        name: &Name,
        asked_by: AskedBy,
    ) -> Result<String, Refusal> {
        let requirement = self.catalog().requirement(name).ok_or_else(Refusal::unavailable)?;
        let (nonce, expires_at) = (random::text::<16>(), self.clock.now() + CHALLENGE_LIFE);
        // A key for each request, so that one that leaks opens one response.
        let key = DecryptionKey::generate().map_err(|_| Refusal::unavailable())?;
        let request = Request {
            client_id: &self.verifier.client_id,
            origin: self.urls.origin(),
            nonce: &nonce,
            query: requirement.query(&self.rules(), &nonce),
            key: key.public(),
            asks_for_encryption: requirement.asks_for_encryption(),
            expires_at,
        };
        let header = [("typ", json!(REQUEST_TYPE)), ("x5c", json!(self.verifier.chain))];
        let signed =
            self.verifier.key.sign_with(header, &request.claims()).map_err(|_| Refusal::unavailable())?;

        let key = self
            .keys
            .seal
            .seal(&["response key", &nonce], &key.to_text().map_err(|_| Refusal::unavailable())?);
        let challenge = Challenge {
            grant: grant.clone(),
            customer: customer.clone(),
            requirement: name.clone(),
            asked_by,
            key,
            expires_at,
            used: false,
        };
        let stored = async {
            let mut tx = self.store.begin(customer).await?;
            // It is kept past its life, so that a late answer hears why it is refused.
            tx.put_ticket(&ticket_key(&nonce), &challenge, expires_at + CHALLENGE_LIFE).await?;
            tx.commit().await
        };
        stored.await.map(|()| signed).map_err(closed)
    }

    pub(crate) fn proof_payload(&self, signed_request: &str, requirement: &Name) -> Value {
        x401::payload(signed_request, &self.urls.at(oauth::TOKEN), requirement.as_str())
    }
}
