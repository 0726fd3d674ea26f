//! An agent's sign-ins under one grant. Each has only what the customer allowed that very sign-in.

use std::rc::Rc;

use jiff::Timestamp;
use procura_rules::FamilyId;
use procura_rules::grant::Grant;
use procura_rules::mandate::MandateTerms;

#[derive(Clone)]
pub(crate) struct SignIn {
    pub(crate) family: FamilyId,
    /// The grant as this sign-in's own consent had it. `None` where the chain has no consent for it.
    pub(crate) consent: Option<Rc<Grant>>,
    pub(crate) ended_by_customer: Option<Timestamp>,
}

impl SignIn {
    pub(super) fn without_consent(family: &FamilyId) -> Self {
        Self { family: family.clone(), consent: None, ended_by_customer: None }
    }

    /// A mandate serves the sign-in that it was signed for, until the customer moves it to another.
    pub(super) fn is_served_by(&self, mandate: &MandateTerms, moved_to: Option<&FamilyId>) -> bool {
        match moved_to {
            Some(family) => *family == self.family,
            None => self.consent.as_ref().is_some_and(|consent| consent.version == mandate.sign_in),
        }
    }
}
