//! Applications: what somebody who is not a customer yet asks of the bank, such as a first account or a mortgage.
//!
//! An agent starts an [`ApplicationDraft`], and the applicant finishes it on the bank's page. Until they sign, it is an
//! expiring value under seal, and nothing about them is in any record, so one that is abandoned leaves nothing behind.
//! Their signature makes it an [`Application`], which has a chain of records of its own and is sent at most once.

mod draft;
mod offer;
mod report;
mod signed;

pub use self::draft::{ApplicantStep, ApplicationDraft, ApplicationError, DraftEnd, TypedFields};
pub use self::offer::{ApplicationOffer, OfferRequest, UnsignedOffer};
pub use self::report::{ApplicationReport, StoredApplication};
pub use self::signed::{Application, EarlierApplication, Submission};
pub use crate::terms::{ApplicantDetails, ApplicationClaims, SignedApplication};

/// The path of an application's page. The link is no credential: only the browser that shows the applicant's own ID sees
/// or changes anything of theirs.
pub fn path_of(id: &crate::OperationId) -> String {
    format!("/apply/{id}")
}
