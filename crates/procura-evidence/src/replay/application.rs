//! Replaying an application's chain: that the bank offered these terms to the person in this credential, that they signed
//! them, and that nothing else was sent.

use jiff::Timestamp;
use procura_rules::OperationId;
use procura_rules::application::{ApplicantDetails, ApplicationClaims};
use procura_rules::operation::OperationState;
use procura_rules::record::Event;

use super::{CheckedIdentityProof, PackageReader, VerifiedChain};
use crate::manifest::{self, MANIFEST};
use crate::{BankKeys, KeyPurpose, PackageFault};

/// What the records show of one application.
pub(crate) struct ApplicationHistory {
    pub(crate) terms: ApplicationClaims,
    pub(crate) details: ApplicantDetails,
    pub(crate) identity: CheckedIdentityProof,
    pub(crate) signed_at: Timestamp,
    pub(crate) attempts: u32,
    pub(crate) outcome: Option<OperationState>,
    pub(crate) is_settled_by_staff: bool,
}

impl ApplicationHistory {
    pub(crate) fn replay(
        id: &OperationId,
        chain: &VerifiedChain,
        keys: &BankKeys,
        reader: &mut PackageReader<'_>,
    ) -> Result<Self, PackageFault> {
        let mut history = None::<Self>;
        let mut is_being_settled = false;
        for record in &chain.disclosed {
            let fault = |problem: &str| chain.fault(record, problem);
            match (&record.entry.event, &mut history) {
                (Event::Applied { signed, .. }, None) => {
                    let terms = signed.verify(&keys.set(KeyPurpose::Revision)).map_err(|why| fault(&why))?;
                    if terms.operation_id != *id {
                        return Err(fault("the terms are for another application"));
                    }
                    let name = manifest::identity_name(&chain.chain, record.number);
                    let details: ApplicantDetails = serde_json::from_str(reader.text(&name)?)
                        .map_err(|error| PackageFault::new(&name, error))?;
                    if details.hash() != terms.details {
                        return Err(PackageFault::new(&name, "these are not the details that were signed"));
                    }
                    let identities =
                        CheckedIdentityProof::read_all(chain, &[terms.proof].into(), keys, reader)?;
                    let identity = identities.into_iter().find(|identity| identity.id == terms.proof);
                    let identity =
                        identity.ok_or_else(|| fault("its identity proof is not among the records"))?;
                    if identity.identification.person != details.person {
                        return Err(fault("it is in the name of another person than its credential"));
                    }
                    let signed_at = record.entry.at;
                    history = Some(Self {
                        terms,
                        details,
                        identity,
                        signed_at,
                        attempts: 0,
                        outcome: None,
                        is_settled_by_staff: false,
                    });
                }
                (Event::Applied { .. }, Some(_)) => return Err(fault("the application was signed before")),
                (Event::Attempt { request, .. }, Some(history)) if *request == history.terms.request => {
                    history.attempts += 1
                }
                (Event::Attempt { .. }, _) => {
                    return Err(fault("it sends something that the applicant had not signed"));
                }
                (Event::Settled { .. }, _) => is_being_settled = true,
                (Event::Outcome { state, .. }, Some(history)) => {
                    history.outcome = Some(state.clone());
                    history.is_settled_by_staff = std::mem::take(&mut is_being_settled);
                }
                _ => {}
            }
        }
        history
            .ok_or_else(|| PackageFault::new(MANIFEST, format!("the records hold no signed terms for {id}")))
    }
}
