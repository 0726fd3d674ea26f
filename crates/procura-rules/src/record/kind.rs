//! The kind of a record: all that stays to be seen of it once its body is erased or withheld.

use super::{CallRecord, Event};

/// A group of kinds of record. It decides how long a record is kept, and whether a package may withhold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordClass {
    /// A call or a look-up that changed nothing, or an event in a conversation.
    Read,
    /// Any other call, and what the bank does in passing.
    Call,
    /// A step of an operation.
    Operation,
    /// An identity proof.
    Identity,
    /// Something that gives an agent or a key authority, or takes that away.
    Authority,
    /// The account of records or bodies that are gone.
    Erasure,
}

/// Which of an agent's calls to read from its chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// Reads and writes alike, and what was said in conversations.
    Any,
    /// Only calls of actions that change something.
    Writes,
}

macro_rules! kinds {
    ($($variant:ident = $name:literal, $class:ident, $event:pat,)*) => {
        /// The kind of event that a record holds. Its name is hashed into the chain, and stays when the body is gone.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum RecordKind {
            $(#[doc = concat!("The kind whose stored name is `", $name, "`. [`Event`] says what it means.")] $variant,)*
        }

        impl RecordKind {
            /// The kind with this stored name, if there is one.
            pub fn parse(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            /// The name under which it is stored and hashed.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The group that says how long such a record is kept.
            pub fn class(self) -> RecordClass {
                match self { $(Self::$variant => RecordClass::$class,)* }
            }

            /// Every kind in this group.
            pub fn of_class(class: RecordClass) -> impl Iterator<Item = Self> {
                [$(Self::$variant,)*].into_iter().filter(move |kind| kind.class() == class)
            }
        }

        impl Event {
            /// The kind of the record that holds this event.
            pub fn kind(&self) -> RecordKind {
                match self { $($event => RecordKind::$variant,)* }
            }
        }
    };
}

kinds! {
    Read = "read", Read, Event::Call(CallRecord { writes: false, .. }),
    Withheld = "withheld", Read, Event::Withheld { .. },
    Lookup = "lookup", Read, Event::Lookup { .. },
    Conversation = "conversation", Read, Event::Conversation { .. },
    Viewed = "viewed", Read, Event::Viewed,
    Export = "export", Read, Event::Export(_),
    Call = "call", Call, Event::Call(_),
    Tally = "tally", Call, Event::Tally { .. },
    CredentialCheck = "credential_check", Call, Event::CredentialCheck,
    Feedback = "feedback", Call, Event::Feedback { .. },
    ProofRefused = "proof_refused", Call, Event::ProofRefused { .. },
    MandateDrafted = "mandate_drafted", Call, Event::MandateDrafted { .. },
    Staff = "staff", Call, Event::Staff(_),
    Alert = "alert", Call, Event::Alert { .. },
    Revision = "revision", Operation, Event::Revision { .. },
    Approval = "approval", Operation, Event::Approval { .. },
    AppApproval = "app_approval", Operation, Event::AppApproval { .. },
    RelayedApproval = "relayed_approval", Operation, Event::RelayedApproval(_),
    Intent = "intent", Operation, Event::Intent { .. },
    Mandated = "mandated", Operation, Event::Mandated { .. },
    Attempt = "attempt", Operation, Event::Attempt { .. },
    Settled = "settled", Operation, Event::Settled { .. },
    Outcome = "outcome", Operation, Event::Outcome { .. },
    Overcharged = "overcharged", Operation, Event::Overcharged { .. },
    Receipt = "receipt", Operation, Event::Receipt { .. },
    Proof = "proof", Identity, Event::Proof { .. },
    Identification = "identification", Identity, Event::Identification { .. },
    Applied = "applied", Identity, Event::Applied { .. },
    Consent = "consent", Authority, Event::Consent { .. },
    Widened = "widened", Authority, Event::Widened { .. },
    Narrowed = "narrowed", Authority, Event::Narrowed { .. },
    MediatedSignIn = "mediated_sign_in", Authority, Event::MediatedSignIn { .. },
    SignOut = "sign_out", Authority, Event::SignOut { .. },
    Disconnect = "disconnect", Authority, Event::Disconnect { .. },
    Lapse = "lapse", Authority, Event::Lapse,
    MandatesMoved = "mandates_moved", Authority, Event::MandatesMoved(_),
    MandateEnded = "mandate_ended", Authority, Event::MandateEnded { .. },
    KeyAdded = "key_added", Authority, Event::KeyAdded(_),
    KeysRemoved = "keys_removed", Authority, Event::KeysRemoved { .. },
    AppKeyAdded = "app_key_added", Authority, Event::AppKeyAdded(_),
    AppKeyRemoved = "app_key_removed", Authority, Event::AppKeyRemoved { .. },
    Notice = "notice", Authority, Event::Notice(_),
    Reported = "reported", Authority, Event::Reported { .. },
    DisputeClosed = "dispute_closed", Authority, Event::DisputeClosed { .. },
    Register = "register", Authority, Event::Register(_),
    Hold = "hold", Authority, Event::Hold(_),
    HoldReleased = "hold_released", Authority, Event::HoldReleased { .. },
    Erasure = "erasure", Erasure, Event::Erasure(_),
    Pruned = "pruned", Erasure, Event::Pruned { .. },
}

impl RecordKind {
    /// Whether such a record is a core record: every package of its chain lists it, and its hashes are kept for good.
    /// The others are routine. An agent can cause any number of those, so packages skip them and pruning deletes them.
    ///
    /// This is part of the stored format, and must not change for a kind that exists.
    pub fn is_core(self) -> bool {
        match self.class() {
            RecordClass::Operation | RecordClass::Identity | RecordClass::Authority => true,
            RecordClass::Read | RecordClass::Call | RecordClass::Erasure => {
                matches!(self, Self::Export | Self::Staff | Self::Erasure)
            }
        }
    }
}
