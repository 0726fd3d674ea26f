//! What an agent is told in answer to a call.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::access::AccessReport;
use super::listing::OperationPage;
use super::request_access::AccessLink;
use super::take_back::DisconnectReport;
use super::{CallRecordBuilder, Caller};
use crate::application::ApplicationReport;
use crate::conversation::ConversationPage;
use crate::mandate::MandateReport;
use crate::operation::{Operation, OperationReport};
use crate::outcome::OperationStatus;
use crate::record::RecordEntry;
use crate::{Channel, Refusal, Rules};

/// The answer to a call that was not refused. MCP and REST each render it in their own way.
#[derive(Clone, Debug)]
pub enum CallResult {
    /// The result of one of the bank's reads, in the shape that the catalog gives it.
    Read(Map<String, Value>),
    /// How an operation stands, in answer to a write or to `get_operation`.
    Operation(Box<OperationReport>),
    /// The answer to `list_mandates`.
    Mandates(Vec<MandateReport>),
    /// The answer to `list_operations`.
    Operations(OperationPage),
    /// The answer to `get_access`.
    Access(Box<AccessReport>),
    /// The answer to `request_access`.
    AccessLink(AccessLink),
    /// The answer to `disconnect`.
    Disconnected(DisconnectReport),
    /// The answer to `get_operation`, for an application.
    Application(Box<ApplicationReport>),
    /// The answer to a request about a conversation.
    Conversation(ConversationPage),
}

impl CallResult {
    /// The status of the operation that it reports, if it reports one.
    pub fn operation_status(&self) -> Option<OperationStatus> {
        if let Self::Operation(report) = self { Some(report.status()) } else { None }
    }

    /// The JSON object that the agent gets, over either protocol.
    pub fn into_json(self) -> Value {
        match self {
            Self::Read(result) => Value::Object(result),
            Self::Operation(report) => json!(report),
            Self::Mandates(reports) => json!({ "data": reports }),
            Self::Operations(page) => json!(page),
            Self::Access(report) => json!(report),
            Self::AccessLink(link) => json!(link),
            Self::Disconnected(report) => json!(report),
            Self::Application(report) => json!(report),
            Self::Conversation(page) => json!(page),
        }
    }
}

impl From<OperationReport> for CallResult {
    fn from(report: OperationReport) -> Self {
        Self::Operation(Box::new(report))
    }
}

/// What to tell the agent once `entry` is committed.
#[derive(Debug)]
#[must_use]
pub struct Answer {
    /// The record that must be committed before the agent is answered.
    pub entry: RecordEntry,
    /// What the agent gets.
    pub result: Result<CallResult, Refusal>,
    /// The operation that the answer reports on, if any.
    pub about: Option<Box<Operation>>,
}

impl Answer {
    /// The refusal of a request that is no call, such as a listing of tools, if its caller may make no call at all.
    pub fn to_caller(rules: &Rules, caller: &Caller, channel: Channel, now: Timestamp) -> Option<Self> {
        let refusal = caller.check(rules, channel, now).err()?;
        Some(CallRecordBuilder::begin(rules, caller, channel, "", now).answer(Err(refusal)))
    }
}
