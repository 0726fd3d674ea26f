//! An application that has not been signed yet.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use procura_formats::webauthn::{PasskeyCredential, Registration, WebAuthnError};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ApplicationOffer;
use crate::arguments::Arguments;
use crate::catalog::{Action, ApplicantField, ApplicantForm};
use crate::limits::DAY;
use crate::person::PersonDetails;
use crate::proof::{ApplicantProof, Identification, ProofFault};
use crate::session::PapSession;
use crate::{ApprovalRequest, Name, OperationId, Refusal, Rules};

/// How long an applicant has to sign.
const DRAFT_LIFE: SignedDuration = DAY;
/// How long after that an agent can still learn that they did not.
const END_KEPT_FOR: SignedDuration = SignedDuration::from_hours(48);

/// What an applicant has typed into each field, as they typed it.
pub type TypedFields = BTreeMap<Name, String>;

/// An application that waits for its applicant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplicationDraft {
    /// The application's id. It is also the idempotency key that the bank's API gets.
    pub id: OperationId,
    /// The PAP session in which the agent asked, if it had one.
    pub session: Option<PapSession>,
    /// When it is erased, unless it has been signed.
    pub expires_at: Timestamp,
    pub(super) action: Name,
    pub(super) arguments: Map<String, Value>,
    pub(super) fingerprint: Digest,
    /// The person in the first credential that was shown for it. Nobody else can go on with it.
    applicant: Option<Identification>,
    pub(super) visit: Option<ApplicantVisit>,
}

/// What the applicant has done in the one browser that has shown their credential.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ApplicantVisit {
    /// The hash of that browser's cookie.
    pub(super) browser: Digest,
    pub(super) proof: ApplicantProof,
    pub(super) typed: TypedFields,
    pub(super) offer: Option<ApplicationOffer>,
    pub(super) passkey: Option<PasskeyCredential>,
}

/// All that stays of a draft once it is erased.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DraftEnd {
    /// It was not signed in time.
    Expired,
    /// The applicant said no.
    Declined,
}

/// What the applicant's page asks for next.
#[derive(Debug)]
pub enum ApplicantStep<'a> {
    /// This browser must show a credential.
    Prove {
        /// The name of the catalog's requirement that it must meet.
        requirement: &'a Name,
        /// Whether one has been shown before, by the agent or in a browser.
        is_again: bool,
    },
    /// They type what the agent should not see.
    Details {
        /// Who their credential says that they are.
        person: &'a PersonDetails,
        /// What to ask for.
        fields: &'a [ApplicantField],
        /// What they have typed before.
        typed: &'a TypedFields,
    },
    /// They read the terms, make a passkey, and sign.
    Sign {
        /// The terms.
        offer: &'a ApplicationOffer,
        /// Their passkey, once they have made it.
        passkey: Option<&'a PasskeyCredential>,
    },
}

/// Why an applicant's step was not taken. The text is for them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplicationError {
    /// The application has ended, or its action has left the catalog.
    #[error("This application is no longer open. Ask your agent to start another.")]
    Gone,
    /// The page was out of date, or this is not the browser that showed the credential.
    #[error("That page was out of date, and nothing has been sent.")]
    WrongStep,
    /// What is wrong with each field that did not pass.
    #[error("Check the marked fields.")]
    Fields(BTreeMap<Name, String>),
    /// The credential does not count for this application.
    #[error(transparent)]
    Proof(#[from] ProofFault),
    /// The passkey's answer is not sound.
    #[error("Your device's answer was not sound: {0}.")]
    Passkey(#[from] WebAuthnError),
    /// They have one of this kind that is undecided, or sent the same in the last 24 hours.
    #[error(
        "We already have an application like this from you, so this one was not sent. If you want a second, contact us."
    )]
    Duplicate,
    /// They have sent as many as the bank takes in 24 hours.
    #[error("You have sent as many applications as we take in a day, so this one was not sent.")]
    TooMany,
    /// The gateway or the bank will not take it just now.
    #[error("{}", .0.code().plainly())]
    Refused(#[from] Refusal),
}

impl ApplicationDraft {
    pub(crate) fn new(
        name: &Name,
        arguments: &Arguments,
        session: Option<PapSession>,
        now: Timestamp,
    ) -> Self {
        Self {
            id: OperationId::random(),
            session,
            expires_at: now + DRAFT_LIFE,
            action: name.clone(),
            arguments: Map::clone(&arguments.values),
            fingerprint: arguments.fingerprint,
            applicant: None,
            visit: None,
        }
    }

    /// Until when its [`DraftEnd`] is kept.
    pub fn end_kept_until(&self) -> Timestamp {
        self.expires_at + END_KEPT_FOR
    }

    /// Its action in today's catalog.
    pub(super) fn action<'r>(
        &self,
        rules: &'r Rules,
    ) -> Result<(&'r Action, &'r ApplicantForm), ApplicationError> {
        let action = rules.catalog.action(self.action.as_str()).map(|(_, action)| action);
        action.and_then(|action| Some((action, action.applicant.as_ref()?))).ok_or(ApplicationError::Gone)
    }

    /// What is applied for, in the catalog's words. The terms come later, from the bank's quote.
    pub fn title<'r>(&self, rules: &'r Rules) -> &'r str {
        self.action(rules).map_or("An application", |(action, _)| &action.title)
    }

    /// What the agent is told while it waits. It has only what the agent itself sent.
    pub(crate) fn waiting(&self, rules: &Rules) -> ApprovalRequest {
        ApprovalRequest {
            operation_id: self.id.clone(),
            revision: self.fingerprint.to_string(),
            summary: self.title(rules).to_owned(),
            terms: self.arguments.clone(),
            expires_at: self.expires_at,
            warning: None,
            url: format!("{}{}", rules.origin, super::path_of(&self.id)),
        }
    }

    /// Takes the proof that came with a repeat of the agent's call. It says whose application this is, and no more.
    ///
    /// Whoever relays a request to a wallet can relay it to anybody's, and would then hold the link as well. So the
    /// applicant shows the credential again on the page, and only that browser goes on.
    pub(crate) fn prove_by_agent(
        &mut self,
        rules: &Rules,
        call: (&Arguments, Option<&PapSession>),
        proof: &ApplicantProof,
    ) -> Result<(), ProofFault> {
        let (arguments, session) = call;
        if proof.is_from_page
            || arguments.fingerprint != self.fingerprint
            || !is_askers(&self.session, session)
        {
            return Err(ProofFault::WrongApplication);
        }
        self.take_applicant(rules, proof)
    }

    /// Takes the proof that a browser brought to the page. That browser then has the application, and what any other had
    /// typed is dropped.
    pub fn prove_in_browser(
        &mut self,
        rules: &Rules,
        proof: ApplicantProof,
        browser: Digest,
    ) -> Result<(), ApplicationError> {
        if !proof.is_from_page {
            return Err(ProofFault::WrongApplication.into());
        }
        self.take_applicant(rules, &proof)?;
        self.visit =
            Some(ApplicantVisit { browser, proof, typed: TypedFields::new(), offer: None, passkey: None });
        Ok(())
    }

    fn take_applicant(&mut self, rules: &Rules, proof: &ApplicantProof) -> Result<(), ProofFault> {
        if proof.application != self.id {
            return Err(ProofFault::WrongApplication);
        }
        if self.requirement(rules) != Ok(&proof.proof.requirement) {
            return Err(ProofFault::WrongRequirement);
        }
        let shown = &proof.identification;
        let first = self.applicant.get_or_insert_with(|| shown.clone());
        // Two people can share a name and a birthday, but not the number of one issuer's document.
        let is_same_kind = (&first.issuer, &first.document_type) == (&shown.issuer, &shown.document_type);
        let is_same_person = first.person.folded() == shown.person.folded()
            && (!is_same_kind || first.document_number == shown.document_number);
        if is_same_person { Ok(()) } else { Err(ProofFault::OtherApplicant) }
    }

    pub(crate) fn requirement<'r>(&self, rules: &'r Rules) -> Result<&'r Name, ApplicationError> {
        Ok(self.action(rules)?.0.proof.as_ref().ok_or(ApplicationError::Gone)?.name.get())
    }

    /// What this browser has done, if it has shown the credential and that is still recent.
    pub(super) fn visit_of(
        &self,
        rules: &Rules,
        browser: Option<&Digest>,
        now: Timestamp,
    ) -> Result<&ApplicantVisit, ApplicationError> {
        let requirement = self.requirement(rules)?;
        let is_current = |visit: &&ApplicantVisit| {
            Some(&visit.browser) == browser && visit.proof.proof.meets(rules, requirement, now)
        };
        self.visit.as_ref().filter(is_current).ok_or(ApplicationError::WrongStep)
    }

    /// What to ask of the browser whose cookie has this hash.
    pub fn step<'a>(
        &'a self,
        rules: &'a Rules,
        browser: Option<&Digest>,
        now: Timestamp,
    ) -> Result<ApplicantStep<'a>, ApplicationError> {
        let (_, form) = self.action(rules)?;
        let Ok(visit) = self.visit_of(rules, browser, now) else {
            return Ok(ApplicantStep::Prove {
                requirement: self.requirement(rules)?,
                is_again: self.applicant.is_some(),
            });
        };
        // Terms that the bank has since reworded are not signed.
        let is_current =
            |offer: &&ApplicationOffer| offer.is_open(now) && offer.claims.terms == *form.terms.get();
        Ok(match visit.offer.as_ref().filter(is_current) {
            Some(offer) => ApplicantStep::Sign { offer, passkey: visit.passkey.as_ref() },
            None => ApplicantStep::Details {
                person: &visit.proof.identification.person,
                fields: &form.fields,
                typed: &visit.typed,
            },
        })
    }

    /// Checks that this browser may speak for the applicant, as it must to decline.
    pub fn check_browser(
        &self,
        rules: &Rules,
        browser: &Digest,
        now: Timestamp,
    ) -> Result<(), ApplicationError> {
        self.visit_of(rules, Some(browser), now).map(drop)
    }

    fn visit_mut(
        &mut self,
        rules: &Rules,
        browser: &Digest,
        now: Timestamp,
    ) -> Result<&mut ApplicantVisit, ApplicationError> {
        self.check_browser(rules, browser, now)?;
        self.visit.as_mut().ok_or(ApplicationError::WrongStep)
    }

    /// Puts these terms before the applicant, or with `None` takes them back to change what they typed.
    pub fn set_offer(
        &mut self,
        rules: &Rules,
        browser: &Digest,
        offer: Option<(TypedFields, ApplicationOffer)>,
        now: Timestamp,
    ) -> Result<(), ApplicationError> {
        let visit = self.visit_mut(rules, browser, now)?;
        visit.offer = offer.map(|(typed, offer)| {
            visit.typed = typed;
            offer
        });
        Ok(())
    }

    /// The WebAuthn challenge for the applicant's new passkey. It is good for one browser's visit alone.
    pub fn registration_challenge(&self, browser: &Digest) -> Digest {
        Digest::of_parts(&[b"procura applicant 1", self.id.as_str().as_bytes(), browser.as_bytes()])
    }

    /// Takes the passkey that the applicant has made to sign with.
    pub fn add_passkey(
        &mut self,
        rules: &Rules,
        browser: &Digest,
        registration: &Registration,
        now: Timestamp,
    ) -> Result<(), ApplicationError> {
        let challenge = self.registration_challenge(browser);
        let visit = self.visit_mut(rules, browser, now)?;
        visit.passkey = Some(rules.relying_party.verify_registration(registration, &challenge)?);
        Ok(())
    }
}

/// Whether a caller is the agent that asked. Outside a PAP session, only knowing the application's id shows that.
pub(super) fn is_askers(asked_in: &Option<PapSession>, session: Option<&PapSession>) -> bool {
    asked_in.as_ref().is_none_or(|own| own.has_user_of(session))
}
