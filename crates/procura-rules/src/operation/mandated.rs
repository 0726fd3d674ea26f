//! An operation as a standing mandate, and as a payment under one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Operation, OperationStep};
use crate::OperationId;
use crate::catalog::RequiredApproval;
use crate::intent::IntentLayers;
use crate::outcome::OperationState;
use crate::record::{Event, RecordEntry};
use crate::sign_in::SignIn;
use crate::terms::MandateTerms;
use crate::token::TokenFamily;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MandateUse {
    pub(crate) mandate: OperationId,
    pub(crate) at: Timestamp,
    pub(crate) until: Timestamp,
}

impl Operation {
    /// When it lapses, if it is a mandate that is signed and not ended.
    pub fn stands_until(&self) -> Option<Timestamp> {
        self.due_at.filter(|_| {
            matches!(self.state, OperationState::Performed(_)) && self.revision.terms.mandate.is_some()
        })
    }

    pub(crate) fn moved_to(&self) -> Option<u32> {
        self.moved_to
    }

    /// Has a mandate serve another sign-in. The record of the customer's signature is the move's own.
    pub(crate) fn move_to(mut self, sign_in: &TokenFamily) -> OperationStep {
        self.moved_to = Some(sign_in.grant_version);
        self.sign_in = Some(sign_in.id.clone());
        OperationStep { operation: self, entries: Vec::new() }
    }

    /// Whether it is done for this sign-in, and so ends with it. Format 1 names a sign-in only in a mandate's terms.
    pub fn belongs_to(&self, sign_in: &SignIn) -> bool {
        let by_number = |terms: &MandateTerms| Some(terms.sign_in) == sign_in.consent_number();
        self.grant == sign_in.family.grant
            && match &self.sign_in {
                Some(own) => *own == sign_in.family.id,
                None => self.revision.terms.mandate.as_deref().is_none_or(by_number),
            }
    }

    /// The mandate that approved it.
    pub fn mandate(&self) -> Option<&OperationId> {
        self.under.as_ref().map(|under| &under.mandate)
    }

    /// The mandate whose budget it holds, and since when. A failure gives that back; an unknown outcome does not.
    pub fn charge(&self) -> Option<(&OperationId, Timestamp)> {
        let holds = self.state == OperationState::Approved || self.sent_at().is_some();
        self.under.as_ref().filter(|_| holds).map(|under| (&under.mandate, under.at))
    }

    /// `layers` are there, verified, where the mandate has the agent's key.
    pub(crate) fn approve_under(
        mut self,
        under: MandateUse,
        layers: Option<IntentLayers>,
        call: RecordEntry,
    ) -> OperationStep {
        (self.layers, self.session) = (layers, call.session.clone());
        let mandated = call.then(self.take(under));
        OperationStep { operation: self, entries: vec![call, mandated] }
    }

    pub(super) fn take(&mut self, under: MandateUse) -> Event {
        self.enter(OperationState::Approved, under.at);
        let agent_signature = self.layers.as_ref().and_then(|layers| layers.layer3.clone());
        let event = Event::Mandated {
            operation: self.id.clone(),
            revision: self.revision.hash,
            mandate: under.mandate.clone(),
            agent_signature,
        };
        (self.approval, self.under) = (RequiredApproval::Customer, Some(under));
        event
    }
}
