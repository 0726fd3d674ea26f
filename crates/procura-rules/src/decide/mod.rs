//! The decision on a call.
//!
//! The order is: grant live, agent allowed, scope, arguments, ownership, repeat of an earlier call,
//! limits, identity proof, approval. Where the next check needs something from the bank or the store, the decision
//! pauses, and hands back the only value from which it can go on.

mod answer;
mod asking;
mod caller;
mod feedback;
mod inspect;
mod mandates;
mod note;
mod read;
mod write;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

pub use self::answer::{Answer, CallResult};
pub use self::asking::Asking;
pub use self::caller::{Caller, PresentedToken};
pub use self::feedback::feedback;
pub use self::inspect::OperationQuery;
pub use self::mandates::{MandateQuery, draft_mandate};
use self::note::CallRecordBuilder;
pub use self::read::BankRead;
pub use self::write::{WriteDecision, WriteHistory, WriteRequest};
use crate::arguments::Arguments;
use crate::bank::{BankApi, BankWork, Facts, Quoted, ReadQuery, Subject};
use crate::catalog::{GET_OPERATION, LIST_MANDATES, PROPOSE_MANDATE};
use crate::customer::CustomerProfile;
use crate::mandate::Proposal;
use crate::record::Event;
use crate::session::RelayedApproval;
use crate::{Channel, Cleared, Code, Name, Refusal, Rules, Scopes, text};

/// One call by an agent, in the form that MCP and REST both translate into.
#[derive(Clone, Debug)]
pub struct Call {
    /// The protocol that it came by.
    pub channel: Channel,
    /// The name of the action, as the agent sent it.
    pub action: String,
    /// The arguments, or why they could not be read. Such a call is refused, and recorded, like any other.
    pub arguments: Result<Value, Refusal>,
    /// An approval that the agent relays, as it was sent.
    pub approval: Option<Value>,
}

/// What the service must do next for a call.
#[derive(Debug)]
#[must_use]
pub enum Decision<'r> {
    /// Record the refusal, and give it to the agent.
    Refuse(Box<Answer>),
    /// The bank must be asked first. Running this yields the next decision.
    LookUp(Cleared<Lookups<'r>>),
    /// Record the call, and then make this read at the bank.
    Read(Cleared<BankRead<'r>>),
    /// Read the customer's earlier operations under their lock, and go on with [`WriteRequest::decide`].
    Write(Box<WriteRequest<'r>>),
    /// The call is `get_operation`, so read that operation.
    Inspect(OperationQuery<'r>),
    /// The call is `list_mandates`, so read the grant's mandates.
    List(MandateQuery<'r>),
}

/// Decides a call, as far as that is possible without the bank or the store. `known` is the bank's latest view of the
/// caller's customer, if the gateway has one.
pub fn decide<'r>(
    rules: &'r Rules,
    caller: &Caller,
    call: &Call,
    known: Option<Arc<CustomerProfile>>,
    now: Timestamp,
) -> Decision<'r> {
    let mut note = CallRecordBuilder::begin(rules, caller, call.channel, &call.action, now);
    check(rules, caller, call, known, &mut note).unwrap_or_else(|refusal| note.refuse(refusal))
}

fn check<'r>(
    rules: &'r Rules,
    caller: &Caller,
    call: &Call,
    known: Option<Arc<CustomerProfile>>,
    note: &mut CallRecordBuilder,
) -> Result<Decision<'r>, Refusal> {
    let access = caller.check(rules, call.channel, note.now)?;
    let sent = call.arguments.as_ref().map_err(Clone::clone)?;
    let signed_in = || access.ok_or_else(Refusal::sign_in_required);
    match rules.catalog.tool(&call.action).map(|tool| tool.name.as_str()) {
        Some(GET_OPERATION) => {
            return OperationQuery::begin(rules, signed_in()?, sent, note).map(Decision::Inspect);
        }
        Some(LIST_MANDATES) => {
            return MandateQuery::begin(rules, signed_in()?, sent, note).map(Decision::List);
        }
        Some(PROPOSE_MANDATE) => {
            return mandates::propose(rules, &signed_in()?.grant, &signed_in()?.scopes(), sent, note);
        }
        _ => {}
    }
    let (name, action) =
        rules.catalog.action(&call.action).ok_or_else(|| unknown_action(rules, &call.action))?;
    let Some(scope) = action.scope() else {
        let arguments = Arguments::check(rules, name, action, None, sent)?;
        note.record.arguments = Some(Arc::clone(&arguments.values));
        return Ok(BankRead::clear(ReadQuery { rules, name, action, arguments, reader: None }, note));
    };

    let access = access.ok_or_else(|| match caller.session {
        // PAP 7. Other clients are told of every scope, since only some can ask for more later.
        Some(_) => Refusal::sign_in_required().with_wanted_scopes(Scopes::from_iter([scope.clone()])),
        None => Refusal::sign_in_required(),
    })?;
    rules.check_scope(&access.grant, &access.scopes(), scope, note.now)?;

    let arguments = Arguments::check(rules, name, action, Some(&access.grant), sent)?;
    note.record.arguments = Some(Arc::clone(&arguments.values));
    note.stated = action.writes().then(|| write::stated(&access.grant, &arguments, sent));
    note.record.approval =
        call.approval.as_ref().filter(|_| note.relays_approvals).map(RelayedApproval::read).transpose()?;
    let subject = Subject::new(rules, name, action, arguments, Arc::clone(&access.grant))?;

    // Status and ownership are read again before each write, and within minutes for a read.
    let known = known
        .filter(|known| !action.writes() && *known.id() == access.grant.customer && known.is_fresh(note.now));
    match known {
        Some(customer) if !subject.needs_lookups() => {
            let facts = subject.check_accounts(customer)?;
            Ok(read(subject, facts, note))
        }
        known => Ok(Lookups { subject, proposal: None, known, note: note.clone() }.clear()),
    }
}

fn unknown_action(rules: &Rules, asked: &str) -> Refusal {
    let names = rules.catalog.tools().iter().map(|tool| tool.name.as_str());
    let text = match Name::parse(asked).and_then(|_| text::nearest(asked, names)) {
        Some(meant) => format!("There is no such action. Did you mean {meant}?"),
        None => "There is no such action. List the tools, or read /openapi.json, to see which there are."
            .to_owned(),
    };
    Refusal::new(Code::UnknownAction, text)
}

fn read<'r>(subject: Subject<'r>, facts: Facts, note: &CallRecordBuilder) -> Decision<'r> {
    let Subject { rules, name, action, arguments, grant } = subject;
    BankRead::clear(ReadQuery { rules, name, action, arguments, reader: Some((grant, facts)) }, note)
}

/// The reads that a decision waits for. Their permit covers nothing else.
#[derive(Debug)]
pub struct Lookups<'r> {
    subject: Subject<'r>,
    proposal: Option<Proposal<'r>>,
    known: Option<Arc<CustomerProfile>>,
    note: CallRecordBuilder,
}

/// What the look-ups found.
#[derive(Debug)]
pub struct LookupResults<'r> {
    subject: Subject<'r>,
    facts: Result<(Facts, Result<Quoted, Refusal>), Refusal>,
    note: CallRecordBuilder,
}

impl<'r> Lookups<'r> {
    fn clear(self) -> Decision<'r> {
        let event = Event::Lookup { action: Some(self.subject.name.clone()), operation: None };
        Decision::LookUp(Cleared::new(self.note.entry_of(event), self))
    }
}

impl<'r> BankWork for Lookups<'r> {
    type Output = LookupResults<'r>;

    async fn run(self, bank: &impl BankApi) -> LookupResults<'r> {
        let Self { subject, proposal, known, note } = self;
        if let Some(proposal) = proposal {
            let facts = proposal.survey(bank, note.now).await.map(|(facts, quoted)| (facts, Ok(quoted)));
            return LookupResults { subject, facts, note };
        }
        let facts = match subject.establish(bank, known, note.now).await {
            Ok(facts) => {
                let quoted = subject.quote(bank, &facts).await;
                Ok((facts, quoted))
            }
            Err(refusal) => Err(refusal),
        };
        LookupResults { subject, facts, note }
    }
}

impl<'r> LookupResults<'r> {
    /// The view of the customer to keep for later reads. `None` means that any earlier one is void.
    pub fn customer(&self) -> Option<Arc<CustomerProfile>> {
        self.facts.as_ref().ok().map(|(facts, _)| Arc::clone(&facts.customer))
    }

    /// Goes on with the decision, now that the bank has answered.
    pub fn decide(self, now: Timestamp) -> Decision<'r> {
        let Self { subject, facts, mut note } = self;
        note.now = now;
        match (subject.grant.check_live(now).and(facts), subject.action.writes()) {
            (Ok((facts, _)), false) => read(subject, facts, &note),
            (Ok((facts, quoted)), true) => {
                Decision::Write(Box::new(WriteRequest::new(subject, Some(facts), quoted, note)))
            }
            // A retry must still learn that its first call may have paid, though the bank is down or the payee is gone.
            (Err(refusal), true) if matches!(refusal.code(), Code::BankUnavailable | Code::NotFound) => {
                Decision::Write(Box::new(WriteRequest::new(subject, None, Err(refusal), note)))
            }
            (Err(refusal), _) => note.refuse(refusal),
        }
    }
}
