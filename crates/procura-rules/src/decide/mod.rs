//! The decision on a call.
//!
//! The order is: grant live, agent allowed, scope, arguments, ownership, repeat of an earlier call,
//! limits, identity proof, approval. Where the next check needs something from the bank or the store, the decision
//! pauses, and hands back the only value from which it can go on.

mod access;
mod answer;
mod apply;
mod approval_prompt;
mod caller;
mod converse;
mod feedback;
mod inspect;
mod listing;
mod lookups;
mod mandates;
mod read;
mod record_builder;
mod request_access;
mod signed_in_call;
mod take_back;
mod write;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

pub use self::access::AccessQuery;
pub use self::answer::{Answer, CallResult};
pub use self::apply::{ApplicationCall, ApplicationQuery};
pub use self::approval_prompt::ApprovalPrompt;
pub use self::caller::{Caller, PresentedToken};
pub use self::converse::{ConversationCall, ConversationCounts, ConversationStep, decide_conversation};
pub use self::feedback::feedback;
pub use self::inspect::{OperationQuery, OperationWait};
pub use self::listing::{OperationListing, OperationRange};
pub use self::lookups::{LookupResults, Lookups};
pub use self::mandates::{MandateQuery, draft_mandate};
pub use self::read::BankRead;
use self::record_builder::CallRecordBuilder;
pub use self::request_access::AccessRequestCall;
use self::signed_in_call::SignedInCall;
pub use self::take_back::{Cancellation, CancellationDecision, Disconnection, TakenBack};
pub use self::write::{WriteDecision, WriteHistory, WriteRequest};
use crate::arguments::Arguments;
use crate::bank::{GrantedCall, ReadQuery, VerifiedOwnership};
use crate::catalog::{
    CANCEL_OPERATION, DISCONNECT, END_MANDATE, GET_ACCESS, GET_OPERATION, LIST_MANDATES, LIST_OPERATIONS,
    MESSAGE_BANK, PROPOSE_MANDATE, READ_CONVERSATION, REQUEST_ACCESS,
};
use crate::conversation::ConversationRequest;
use crate::customer::CustomerProfile;
use crate::normalize::normalize;
use crate::session::RelayedApproval;
use crate::token::AccessTokenWithGrant;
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
    /// The call is `list_operations`, so read the agent's operations.
    ListOperations(OperationListing<'r>),
    /// The call is `get_access`, so read what the agent has spent.
    DescribeAccess(AccessQuery<'r>),
    /// The call is `request_access`, so store the request for the customer's page.
    RequestAccess(Box<AccessRequestCall<'r>>),
    /// The call is `cancel_operation` or `end_mandate`, so withdraw that under the customer's lock.
    Cancel(Cancellation<'r>),
    /// The call is `disconnect`, so end the grant.
    Disconnect(Disconnection<'r>),
    /// The call starts an application, or brings the proof for one.
    Apply(Box<ApplicationCall<'r>>),
    /// The call is `get_operation`, from a caller who is signed out, so read that application.
    InspectApplication(Box<ApplicationQuery<'r>>),
    /// The call is about a conversation, so read that.
    Converse(Box<ConversationCall<'r>>),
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
    let mut recorder = CallRecordBuilder::begin(rules, caller, call.channel, &call.action, now);
    check(rules, caller, call, known, &mut recorder).unwrap_or_else(|refusal| recorder.refuse(refusal))
}

fn check<'r>(
    rules: &'r Rules,
    caller: &Caller,
    call: &Call,
    known: Option<Arc<CustomerProfile>>,
    recorder: &mut CallRecordBuilder,
) -> Result<Decision<'r>, Refusal> {
    let access = caller.check(rules, call.channel, recorder.now)?;
    caller.tool_set.check(rules, &call.action)?;
    let sent = call.arguments.as_ref().map_err(Clone::clone)?;
    let tool = rules.catalog.tool(&call.action).ok_or_else(|| unknown_action(rules, &call.action))?;
    let signed_in = || {
        access.ok_or_else(|| match (&caller.session, &tool.scope) {
            // PAP 7. Other clients are told of every scope, since only some can ask for more later.
            (Some(_), Some(scope)) => {
                Refusal::sign_in_required().with_wanted_scopes(Scopes::from_iter([scope.clone()]))
            }
            _ => Refusal::sign_in_required(),
        })
    };
    if tool.signed_in {
        let access = signed_in()?;
        if let Some(scope) = &tool.scope {
            rules.check_scope(&access.grant, &access.scopes(), scope, recorder.now)?;
        }
    }
    let sent = &normalize(rules, &tool.name, sent)?;
    let Some((name, action)) = rules.catalog.action(&call.action) else {
        return match tool.name.as_str() {
            MESSAGE_BANK | READ_CONVERSATION => {
                let request = ConversationRequest::of_tool(tool.name == MESSAGE_BANK, sent)?;
                Ok(ConversationCall::begin(rules, caller, access, request, recorder))
            }
            GET_OPERATION if access.is_none() => {
                inspect::signed_out(rules, sent, recorder).map(Box::new).map(Decision::InspectApplication)
            }
            name => check_own_action(rules, signed_in()?, name, sent, recorder),
        };
    };
    if action.applicant.is_some() {
        rules.check_writable()?;
        let arguments = Arguments::check(rules, name, action, None, sent)?;
        return Ok(Decision::Apply(Box::new(ApplicationCall {
            rules,
            name,
            arguments,
            recorder: recorder.clone(),
        })));
    }
    if action.scope().is_none() {
        let arguments = Arguments::check(rules, name, action, None, sent)?;
        recorder.record.arguments = Some(Arc::clone(&arguments.values));
        return Ok(BankRead::clear(ReadQuery { rules, name, action, arguments, reader: None }, recorder));
    }

    let access = signed_in()?;
    let arguments = Arguments::check(rules, name, action, Some(&access.grant), sent)?;
    recorder.record.arguments = Some(Arc::clone(&arguments.values));
    recorder.sent_arguments_hash =
        action.writes().then(|| write::sent_arguments_hash(&access.grant, &arguments, sent));
    recorder.record.approval = call
        .approval
        .as_ref()
        .filter(|_| recorder.relays_approvals)
        .map(RelayedApproval::read)
        .transpose()?;
    let granted = GrantedCall::with_advice(rules, name, action, arguments, Arc::clone(&access.grant))?;

    // Status and ownership are read again before each write, and within minutes for a read.
    let known = known.filter(|known| {
        !action.writes() && *known.id() == access.grant.customer && known.is_fresh(recorder.now)
    });
    match known {
        Some(customer) if !granted.needs_lookups() => {
            let verified = granted.check_accounts(customer)?;
            Ok(read(granted, verified, recorder))
        }
        known => {
            Ok(Lookups { granted, proposal: None, known, held: access.scopes(), recorder: recorder.clone() }
                .clear())
        }
    }
}

/// Decides a call of one of the gateway's own actions.
fn check_own_action<'r>(
    rules: &'r Rules,
    access: &AccessTokenWithGrant,
    action: &str,
    sent: &Value,
    recorder: &mut CallRecordBuilder,
) -> Result<Decision<'r>, Refusal> {
    let call = SignedInCall::new(rules, access, recorder);
    match action {
        GET_OPERATION => OperationQuery::begin(call, sent).map(Decision::Inspect),
        LIST_OPERATIONS => OperationListing::begin(call, sent).map(Decision::ListOperations),
        CANCEL_OPERATION | END_MANDATE => Cancellation::begin(call, sent).map(Decision::Cancel),
        LIST_MANDATES => Ok(Decision::List(MandateQuery(call))),
        PROPOSE_MANDATE => mandates::propose(rules, &access.grant, &access.scopes(), sent, recorder),
        GET_ACCESS => Ok(Decision::DescribeAccess(AccessQuery(call))),
        REQUEST_ACCESS => AccessRequestCall::begin(call, sent).map(Box::new).map(Decision::RequestAccess),
        DISCONNECT => Ok(Decision::Disconnect(Disconnection(call))),
        _ => Err(unknown_action(rules, action)),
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

fn read<'r>(
    granted: GrantedCall<'r>,
    verified: VerifiedOwnership,
    recorder: &CallRecordBuilder,
) -> Decision<'r> {
    let GrantedCall { rules, name, action, arguments, grant } = granted;
    BankRead::clear(ReadQuery { rules, name, action, arguments, reader: Some((grant, verified)) }, recorder)
}
