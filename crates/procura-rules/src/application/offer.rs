//! Putting an application's terms together from what the applicant typed, their credential, and the bank's quote.

use std::collections::BTreeMap;

use jiff::Timestamp;
use procura_formats::{Digest, random};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ApplicantDetails, ApplicationClaims, ApplicationDraft, ApplicationError, TypedFields};
use crate::arguments::Arguments;
use crate::bank::{BankApi, BankQuote, BankWork};
use crate::catalog::{Action, ApplicantForm, BankRequest, FieldValue, SlotValues};
use crate::operation::AskedAction;
use crate::record::{Actors, Event, RecordEntry};
use crate::terms::{TermLine, Terms};
use crate::{Cleared, Refusal, Rules};

/// The terms that an applicant is asked to sign, and the request that they stand for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplicationOffer {
    /// The terms.
    pub claims: ApplicationClaims,
    /// Who applies, and what they typed.
    pub details: ApplicantDetails,
    /// The bank's JWS over `claims`.
    pub(super) jws: String,
    pub(super) request: BankRequest,
}

/// An applicant's details that have passed their checks, and need the bank's quote to become an offer. The quote's
/// request has nothing of theirs.
#[derive(Debug)]
pub struct OfferRequest<'r> {
    rules: &'r Rules,
    draft: &'r ApplicationDraft,
    action: &'r Action,
    form: &'r ApplicantForm,
    arguments: Arguments,
    details: ApplicantDetails,
    /// The values of the slots `{applicant.NAME}`.
    personal: Vec<(String, serde_json::Value)>,
    proof: Digest,
    now: Timestamp,
}

/// An offer that the bank has yet to sign.
#[derive(Debug)]
pub struct UnsignedOffer(ApplicationOffer);

impl UnsignedOffer {
    /// Has `sign` make the bank's JWS over the terms.
    pub fn sign<E>(
        self,
        sign: impl FnOnce(&ApplicationClaims) -> Result<String, E>,
    ) -> Result<ApplicationOffer, E> {
        Ok(ApplicationOffer { jws: sign(&self.0.claims)?, ..self.0 })
    }
}

impl ApplicationOffer {
    /// The hash that the applicant's passkey signs.
    pub fn challenge(&self) -> Digest {
        Digest::of(&self.jws)
    }

    pub(super) fn is_open(&self, now: Timestamp) -> bool {
        now.as_second() < self.claims.exp
    }
}

impl ApplicationDraft {
    /// Checks what the applicant has typed, and clears the request for the bank's quote. Only somebody who has shown a
    /// credential gets this far, so no stranger can make the gateway call the bank.
    pub fn request_offer<'r>(
        &'r self,
        rules: &'r Rules,
        browser: &Digest,
        typed: &TypedFields,
        now: Timestamp,
    ) -> Result<Cleared<OfferRequest<'r>>, ApplicationError> {
        let (action, form) = self.action(rules)?;
        let proof = &self.visit_of(rules, Some(browser), now)?.proof;
        let arguments = Arguments::restore(rules, &self.action, action, &self.arguments, &BTreeMap::new())
            .map_err(|_| ApplicationError::Gone)?;

        let shown = &proof.identification;
        let mut personal = vec![
            ("given_name".to_owned(), json!(shown.person.given_name)),
            ("family_name".to_owned(), json!(shown.person.family_name)),
            ("birth_date".to_owned(), json!(shown.person.birth_date)),
            ("document_type".to_owned(), json!(shown.document_type)),
            ("document_number".to_owned(), json!(shown.document_number)),
            ("issuer".to_owned(), json!(shown.issuer)),
            ("assurance".to_owned(), json!(proof.proof.assurance)),
        ];
        let mut lines = Vec::new();
        let mut problems = BTreeMap::new();
        for field in &form.fields {
            let sent = typed.get(field.name.as_str()).map_or("", String::as_str);
            let (value, text) = match field.read(sent, rules.catalog.currency()) {
                Ok(Some(FieldValue::Text(text))) => (json!(text), text),
                Ok(Some(FieldValue::Amount(amount))) => {
                    (rules.catalog.amounts(action).format.write(amount), amount.to_string())
                }
                Ok(None) => continue,
                Err(problem) => {
                    problems.insert(field.name.get().clone(), problem);
                    continue;
                }
            };
            personal.push((field.name.to_string(), value));
            lines.push(TermLine { label: field.label.clone(), text, by_agent: false });
        }
        if !problems.is_empty() {
            return Err(ApplicationError::Fields(problems));
        }

        let details =
            ApplicantDetails { salt: random::text::<16>(), person: shown.person.clone(), typed: lines };
        let proof = proof.proof.id;
        let work =
            OfferRequest { rules, draft: self, action, form, arguments, details, personal, proof, now };
        let event = Event::Lookup { action: Some(self.action.clone()), operation: None };
        Ok(Cleared::new(RecordEntry::new(Actors::SignedOut, event, now), work))
    }
}

impl BankWork for OfferRequest<'_> {
    type Output = Result<UnsignedOffer, Refusal>;

    async fn run(self, bank: &impl BankApi) -> Self::Output {
        let Self { rules, draft, action, form, arguments, details, personal, proof, now } = self;
        let id = &draft.id;
        let mut values: SlotValues = arguments.for_bank(rules.catalog.amounts(action), None);
        let quoted = BankQuote::for_applicant(bank, rules, &draft.action, action, values.clone()).await?;
        quoted.add_to(&mut values);
        personal.into_iter().for_each(|(name, value)| values.set(format!("applicant.{name}"), value));
        values.set("operation.id", id.as_str());
        values.set("operation.key", id.as_str());
        values.set("operation.uuid", id.uuid());
        let unfit =
            || Refusal::new(crate::Code::InvalidArguments, "These details do not fit the bank's request.");
        let request = action.request.fill(&values, &bank.stamp()).ok_or_else(unfit)?;

        let request_hash = Digest::of_parts(&[details.salt.as_bytes(), request.hash().as_bytes()]);
        let asked = AskedAction { rules, action, arguments: &arguments, accounts: &BTreeMap::new() };
        let Terms { summary, lines, .. } =
            Terms::from_quote(&asked, &quoted, None, request_hash).ok_or_else(Refusal::bank_unavailable)?;
        let claims = ApplicationClaims {
            iss: rules.origin.clone(),
            iat: now.as_second(),
            exp: quoted.expires_at.map_or(draft.expires_at, |at| at.min(draft.expires_at)).as_second(),
            operation_id: id.clone(),
            action: draft.action.clone(),
            agent: draft.session.as_ref().map(|session| session.client.clone()),
            summary,
            shown: lines,
            terms: form.terms.get().clone(),
            proof,
            details: details.hash(),
            request: request_hash,
        };
        Ok(UnsignedOffer(ApplicationOffer { claims, details, jws: String::new(), request }))
    }
}
