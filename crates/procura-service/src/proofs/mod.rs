//! Identity proofs by x401 0.2.0, in which Procura is the Verifier: asking for a proof, and verifying it. The rules say
//! which credentials count.

mod applicant;
mod challenge;
mod crls;
mod exchange;
mod references;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;

use procura_formats::x509::Roots;
use procura_rules::proof::{CredentialIssuer, ProofFault};
use procura_rules::{Name, Refusal};
use procura_store::{Store, StoreError};

pub use self::challenge::{Verifier, WalletRequests};
pub(crate) use self::verify::PresentedProof;
pub use self::verify::UnverifiedProof;
use crate::agents::RegistryCache;
use crate::clock::Clock;
use crate::config::Config;
use crate::customers::Customers;
use crate::error::{ServiceError, StartError, fail_closed};
use crate::fetch::Fetcher;
use crate::keys::Keys;
use crate::limits::{RateLimits, RefusalTallies};
use crate::urls::Urls;

/// Asks customers to prove who they are with a credential from their wallet, and verifies the answers.
pub struct Proofs {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) keys: Arc<Keys>,
    pub(crate) urls: Urls,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) customers: Arc<Customers>,
    pub(crate) fetcher: Arc<Fetcher>,
    pub(crate) rates: Arc<RateLimits>,
    pub(crate) tallies: Arc<RefusalTallies>,
    /// How wallets know this gateway.
    pub verifier: Verifier,
}

/// Reads the roots of the issuers whose credentials count.
pub(crate) fn credential_issuers(config: &Config) -> Result<BTreeMap<Name, CredentialIssuer>, StartError> {
    let mut issuers = BTreeMap::new();
    for (name, issuer) in &config.file.issuers {
        let path = config.path(&issuer.roots);
        let pem = std::fs::read_to_string(&path).map_err(|error| StartError::file(&path, error))?;
        let roots = Roots::from_pem(&pem).map_err(|error| StartError::file(&path, error))?;
        let roots = roots.for_any_purpose(issuer.any_purpose);
        let needs_status = issuer.needs_status.unwrap_or(true);
        let crl_sources = issuer.crls.iter().map(|entry| crls::configured_source(config, entry));
        issuers.insert(
            name.clone(),
            CredentialIssuer {
                roots,
                assurance: issuer.assurance,
                government: issuer.government,
                needs_status,
                checks_crls: issuer.check_crls.unwrap_or(true),
                crl_sources: crl_sources.collect::<Result<_, _>>()?,
            },
        );
    }
    Ok(issuers)
}

/// Why a proof was not accepted.
pub enum ProofFailure {
    /// Something is wrong with the proof.
    Refused(ProofFault),
    /// The bank or the store could not be asked, or a rate limit was reached. The proof itself may be good.
    Outage(Refusal),
}

impl From<ProofFault> for ProofFailure {
    fn from(fault: ProofFault) -> Self {
        Self::Refused(fault)
    }
}

impl From<StoreError> for ProofFailure {
    fn from(error: StoreError) -> Self {
        Self::Outage(fail_closed(error))
    }
}

impl From<ServiceError> for ProofFailure {
    fn from(error: ServiceError) -> Self {
        Self::Outage(fail_closed(error))
    }
}
