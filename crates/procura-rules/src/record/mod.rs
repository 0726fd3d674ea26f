//! Records: what is written down, and how it is chained.

mod chain;
mod erasure;
mod escape;
mod event;
mod kind;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::chain::{Chain, ChainHead, Record, RecordBody, verify};
pub use self::erasure::Erasure;
pub use self::escape::{escape_deceptive, escape_invisible};
pub use self::event::{CallRecord, Event};
pub use self::kind::{RecordClass, RecordKind};
use crate::agent::{Agent, AgentTrust, VerifiedBy};
use crate::grant::{Epoch, Grant};
pub use crate::initiator::Initiator;
use crate::session::PapSession;
use crate::staff::StaffAction;
use crate::{CustomerId, GrantId, Rules};

/// Who acted, and for whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actors {
    Grant {
        id: GrantId,
        version: u32,
        customer: CustomerId,
        agent: Agent,
        standing: AgentTrust,
    },
    Customer(CustomerId),
    /// An agent that is signing in, before anybody knows for whom.
    Agent(Agent),
    /// Somebody who works on the records themselves. It names no agent, so it can outlive the rest.
    Office {
        who: Initiator,
        chain: Chain,
        customer: Option<CustomerId>,
    },
    SignedOut,
    /// The caller's token is not one that the gateway knows.
    Unverified,
}

impl Initiator {
    /// The record of something that they did to `chain`, which is `customer`'s or nobody's.
    pub fn did(
        &self,
        event: Event,
        chain: Chain,
        customer: Option<&CustomerId>,
        at: Timestamp,
    ) -> RecordEntry {
        RecordEntry::new(Actors::Office { who: self.clone(), chain, customer: customer.cloned() }, event, at)
    }

    /// A line in the staff's journal.
    pub fn journal(&self, deed: StaffAction, at: Timestamp) -> RecordEntry {
        self.did(Event::Staff(deed), Chain::Staff, None, at)
    }
}

impl Actors {
    pub fn of(rules: &Rules, grant: &Grant, now: Timestamp) -> Self {
        Self::Grant {
            id: grant.id.clone(),
            version: grant.version,
            customer: grant.customer.clone(),
            agent: grant.agent.clone(),
            standing: rules.trust(&grant.agent, now),
        }
    }

    pub fn customer(&self) -> Option<&CustomerId> {
        match self {
            Self::Grant { customer, .. } | Self::Customer(customer) => Some(customer),
            Self::Office { customer, .. } => customer.as_ref(),
            Self::Agent(_) | Self::SignedOut | Self::Unverified => None,
        }
    }

    pub fn agent(&self) -> Option<&Agent> {
        match self {
            Self::Grant { agent, .. } | Self::Agent(agent) => Some(agent),
            _ => None,
        }
    }
}

/// A record's body, before it has a place in its chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordEntry {
    pub at: Timestamp,
    pub actors: Actors,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<PapSession>,
    pub event: Event,
    /// What the decision relied on. The store refuses the entry if that has moved.
    #[serde(skip)]
    seen: Option<SeenVersions>,
}

/// The state of the authority behind a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeenVersions {
    pub epoch: Epoch,
    /// The register's version.
    pub register: i64,
}

impl Rules {
    pub(crate) fn seen(&self, epoch: Epoch) -> SeenVersions {
        SeenVersions { epoch, register: self.registry.version }
    }
}

impl RecordEntry {
    pub fn new(actors: Actors, event: Event, at: Timestamp) -> Self {
        Self { at, actors, session: None, event, seen: None }.without_staff_names()
    }

    /// A customer can download their own chains, and a body cannot be edited once it is hashed. So no name goes into
    /// any chain but the staff's. Records of format 1 have names, and go through this before they are put in words.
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

    pub fn in_session(self, session: Option<PapSession>) -> Self {
        Self { session, ..self }
    }

    /// Another record of the same actors, session and moment.
    pub(crate) fn then(&self, event: Event) -> Self {
        Self::new(self.actors.clone(), event, self.at).in_session(self.session.clone())
    }

    pub fn chain(&self) -> Chain {
        match (&self.actors, &self.event) {
            (Actors::Grant { id, .. }, _) => Chain::Grant(id.clone()),
            (Actors::Customer(id), _) => Chain::Customer(id.clone()),
            (Actors::Office { chain, .. }, _) => chain.clone(),
            (_, Event::Feedback { .. }) => Chain::Feedback,
            _ => Chain::Public,
        }
    }

    pub(crate) fn relying_on(self, seen: Option<SeenVersions>) -> Self {
        Self { seen, ..self }
    }

    pub fn seen(&self) -> Option<SeenVersions> {
        self.seen
    }
}
