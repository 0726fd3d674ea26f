//! Records: what is written down, and how it is chained.

mod actors;
mod chain;
mod conversation;
mod erasure;
mod escape;
mod event;
mod kind;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::actors::Actors;
pub use self::chain::{
    Chain, ChainHead, CoreRecords, MAX_CORE_RECORDS, Record, RecordBody, check_room, verify,
};
pub use self::erasure::Erasure;
pub use self::escape::{escape_deceptive, escape_invisible};
pub use self::event::{CallRecord, Event};
pub use self::kind::{CallKind, RecordClass, RecordKind};
use crate::agent::VerifiedBy;
use crate::grant::Epoch;
pub use crate::initiator::Initiator;
use crate::session::PapSession;
use crate::staff::StaffAction;
use crate::{CustomerId, Rules};

impl Initiator {
    /// The record of something that this initiator did to `chain`, which is `customer`'s or nobody's.
    pub fn record_of(
        &self,
        event: Event,
        chain: Chain,
        customer: Option<&CustomerId>,
        at: Timestamp,
    ) -> RecordEntry {
        RecordEntry::new(Actors::Office { who: self.clone(), chain, customer: customer.cloned() }, event, at)
    }

    /// The record of a staff action, for the staff's own chain.
    pub fn record_of_staff_action(&self, action: StaffAction, at: Timestamp) -> RecordEntry {
        self.record_of(Event::Staff(action), Chain::Staff, None, at)
    }
}

/// What a record says, before the store has given it a position in its chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordEntry {
    /// When it happened.
    pub at: Timestamp,
    /// Who acted, and for whom.
    pub actors: Actors,
    /// The PAP session that it happened in, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<PapSession>,
    /// What happened.
    pub event: Event,
    /// The versions that the decision relied on, if it relied on any. The store refuses the entry if either has
    /// changed.
    #[serde(skip)]
    seen: Option<SeenVersions>,
}

/// The versions of the grant and of the agent registry that a decision was made on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeenVersions {
    /// The grant's epoch, which counts every change to its authority.
    pub epoch: Epoch,
    /// The agent registry's version.
    pub register: i64,
}

impl Rules {
    pub(crate) fn seen(&self, epoch: Epoch) -> SeenVersions {
        SeenVersions { epoch, register: self.registry.version }
    }
}

impl RecordEntry {
    /// An entry with no session. Staff's names are left out of it, unless it is for the staff's own chain.
    pub fn new(actors: Actors, event: Event, at: Timestamp) -> Self {
        Self { at, actors, session: None, event, seen: None }.without_staff_names()
    }

    /// Removes the names of staff, unless this is for the staff's own chain. A customer can download their own chains,
    /// and a body cannot be edited once it is hashed. Records of stored format 1 have names, and go through this before
    /// they are shown.
    pub fn without_staff_names(mut self) -> Self {
        match &mut self.actors {
            Actors::Office { chain: Chain::Staff, .. } => return self,
            Actors::Office { who, .. } => *who = who.unnamed(),
            _ => {}
        }
        match &mut self.event {
            Event::Disconnect { by } | Event::Settled { by, .. } => *by = by.unnamed(),
            Event::Consent { offer, .. } => {
                if let Some(VerifiedBy::Staff(who)) =
                    offer.operator.as_mut().map(|operator| &mut operator.verified_by)
                {
                    *who = who.unnamed();
                }
            }
            _ => {}
        }
        self
    }

    /// The same entry, as part of this PAP session.
    pub fn in_session(self, session: Option<PapSession>) -> Self {
        Self { session, ..self }
    }

    /// Another record of the same actors, session and moment.
    pub(crate) fn then(&self, event: Event) -> Self {
        Self::new(self.actors.clone(), event, self.at).in_session(self.session.clone())
    }

    /// The chain that the entry belongs in, which follows from its actors.
    pub fn chain(&self) -> Chain {
        match (&self.actors, &self.event) {
            (Actors::Grant { id, .. }, _) => Chain::Grant(id.clone()),
            (Actors::Customer(id), _) => Chain::Customer(id.clone()),
            (Actors::Applicant(id), _) => Chain::Application(id.clone()),
            (Actors::Office { chain, .. }, _) => chain.clone(),
            (_, Event::Feedback { .. }) => Chain::Feedback,
            _ => Chain::Public,
        }
    }

    pub(crate) fn relying_on(self, seen: Option<SeenVersions>) -> Self {
        Self { seen, ..self }
    }

    /// The versions that the decision relied on, if it relied on any. The store refuses the entry if either has
    /// changed.
    pub fn seen(&self) -> Option<SeenVersions> {
        self.seen
    }
}
