//! The gateway's own actions by which an agent knows and undoes its own state, as an agent sees them.

use serde_json::{Value, json};

use super::tool::operation_schema;
use super::{AMOUNT_FORMAT, CatalogFile, Effect, RequiredApproval, Tool};
use crate::outcome::OperationStatus;

/// The name of the action that says what a sign-in may do, and what more it could ask for.
pub const GET_ACCESS: &str = "get_access";
/// The name of the action that gives a link at which the customer widens a sign-in.
pub const REQUEST_ACCESS: &str = "request_access";
/// The name of the action that lists an agent's operations.
pub const LIST_OPERATIONS: &str = "list_operations";
/// The name of the action that takes back a waiting request.
pub const CANCEL_OPERATION: &str = "cancel_operation";
/// The name of the action that ends a standing mandate.
pub const END_MANDATE: &str = "end_mandate";
/// The name of the action by which an agent ends its own grant.
pub const DISCONNECT: &str = "disconnect";

/// The most rows on one page of [`LIST_OPERATIONS`].
pub(crate) const MAX_LISTED: u32 = 100;
/// The longest reason that an agent can give for [`REQUEST_ACCESS`].
pub(crate) const MAX_REASON_CHARS: usize = 200;

/// Those that the catalog has a use for. One that declares an action under the same name keeps its own.
pub(super) fn all(file: &CatalogFile) -> Vec<Tool> {
    let mut tools = vec![get_access(), request_access(file), disconnect()];
    if file.actions.values().any(|action| action.writes()) {
        tools.extend([list_operations(), cancel_operation()]);
    }
    if file.actions.values().any(|action| action.takes_mandates()) {
        tools.push(end_mandate());
    }
    tools.retain(|tool| !file.actions.contains_key(tool.name.as_str()));
    tools
}

/// A tool with no arguments, which changes nothing and needs no scope.
pub(super) fn own_tool(name: &str, title: &str, description: &str) -> Tool {
    Tool {
        name: name.to_owned(),
        title: title.to_owned(),
        description: description.to_owned(),
        scope: None,
        signed_in: true,
        changes: Effect::None,
        approval: RequiredApproval::None,
        input_schema: arguments(&json!({}), &[]),
        result_schema: json!({ "type": "object" }),
    }
}

pub(super) fn arguments(properties: &Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

pub(super) fn text(description: &str) -> Value {
    json!({ "type": "string", "description": description })
}

fn get_access() -> Tool {
    let description = "Tells what you may do: your scopes, shared accounts, spending limits and what is left of them, \
                       and when access ends. Also today's date, what more you could ask for, the bank's contact, and \
                       the tasks that the customer must do themselves, with links.";
    own_tool(GET_ACCESS, "See what this agent may do", description)
}

fn request_access(file: &CatalogFile) -> Tool {
    let mut properties = json!({
        "scopes": { "type": "array", "items": { "type": "string" }, "description": "Scopes to add, from get_access." },
        "another_account": { "type": "boolean", "description": "Ask for an account that is not shared. The customer picks it." },
        "reason": { "type": "string", "maxLength": MAX_REASON_CHARS, "description": "Why, in a sentence for the customer." },
    });
    if file.actions.values().any(|action| action.money.is_some())
        && let Some(properties) = properties.as_object_mut()
    {
        let limits = [("per_payment", "one payment"), ("per_day", "24 hours"), ("per_month", "30 days")];
        let limit = |period: &str| json!({ "type": "string", "format": AMOUNT_FORMAT, "description": format!("The new limit for {period}.") });
        properties.extend(limits.map(|(name, period)| (name.to_owned(), limit(period))));
    }
    let description = "Gives a link at which the customer can raise your limits, add a scope or share another account. \
                       You stay signed in, and keep your mandates. Name all that you need in one call, or nothing to \
                       let them choose. A payment must fit all three limits, and what is left of them.";
    // It only gives a link, and so counts as a read: a read-only agent may lack an account too.
    Tool {
        input_schema: arguments(&properties, &[]),
        ..own_tool(REQUEST_ACCESS, "Ask for more access", description)
    }
}

fn list_operations() -> Tool {
    let date = |description: &str| json!({ "type": "string", "format": "date", "description": description });
    let properties = json!({
        "status": { "type": "string", "enum": OperationStatus::ALL.map(OperationStatus::as_str) },
        "action": text("Only those of this tool."),
        "search": text("Only those whose terms have these words, such as a payee's name."),
        "since": date("The first day."),
        "until": date("The last day."),
        "limit": { "type": "integer", "minimum": 1, "maximum": MAX_LISTED, "description": "20 if left out." },
        "cursor": text("The next_cursor of the page before."),
    });
    let description = "Lists the payments and other changes that you have asked for, in any conversation, newest first, \
                       each with its status. Use it to tell whether something went through, or what still waits.";
    Tool {
        input_schema: arguments(&properties, &[]),
        ..own_tool(LIST_OPERATIONS, "List this agent's requests", description)
    }
}

fn cancel_operation() -> Tool {
    let description = "Takes back a request that still waits for the customer. It cannot undo what has gone to the bank, \
                       such as a scheduled payment.";
    Tool {
        changes: Effect::Reversible,
        input_schema: arguments(&json!({ "operation_id": { "type": "string" } }), &["operation_id"]),
        result_schema: operation_schema(&json!({ "type": "object" })),
        ..own_tool(CANCEL_OPERATION, "Take back a request", description)
    }
}

fn end_mandate() -> Tool {
    let description = "Ends a standing mandate at once. Nothing more is paid under it.";
    Tool {
        changes: Effect::Irreversible,
        input_schema: arguments(&json!({ "mandate_id": text("From list_mandates.") }), &["mandate_id"]),
        result_schema: operation_schema(&json!({ "type": "object" })),
        ..own_tool(END_MANDATE, "End a standing mandate", description)
    }
}

fn disconnect() -> Tool {
    let description = "Ends all of your access at once, with your mandates and waiting requests. Payments that the \
                       bank has scheduled go on, so ask about those first. Call it only if the customer asks you to, \
                       and last: no call works afterwards.";
    Tool { changes: Effect::Irreversible, ..own_tool(DISCONNECT, "Disconnect this agent", description) }
}
