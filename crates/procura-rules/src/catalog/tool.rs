//! Actions as an agent sees them. MCP's tools and the OpenAPI document are both made from these.

use serde_json::{Map, Value, json};

use super::{
    AMOUNT, Action, CURRENCY, CURSOR, CatalogFile, Effect, GET_ACCESS, GET_OPERATION, IDEMPOTENCY_KEY,
    INTENT, MAX_WAIT_SECS, RequiredApproval, access_tools, conversation_tools, mandate_tools,
};
use crate::outcome::{OperationStatus, SettlementState};
use crate::{ApprovalRequest, Name, Scope};

/// An action as an agent sees it. Each is both an MCP tool and a REST endpoint.
#[derive(Clone, Debug)]
pub struct Tool {
    /// The name by which an agent calls it.
    pub name: String,
    /// A short name for people to read.
    pub title: String,
    /// What the action does, and what an agent should expect when it calls it.
    pub description: String,
    /// The scope that allows it. Public actions and the gateway's own have none.
    pub scope: Option<Scope>,
    /// Whether it needs an access token.
    pub signed_in: bool,
    /// What it does to the customer's affairs.
    pub changes: Effect,
    /// Who must agree before it is carried out.
    pub approval: RequiredApproval,
    /// The JSON Schema of its arguments.
    pub input_schema: Value,
    /// The JSON Schema of a successful result. [`crate::Refusal::schema`] describes the other answers.
    pub result_schema: Value,
}

impl Tool {
    /// Whether it is for somebody who is not a customer yet.
    pub fn is_for_applicants(&self) -> bool {
        !self.signed_in && self.approval == RequiredApproval::Customer
    }

    /// Whether it has the argument `idempotency_key`.
    pub fn takes_idempotency_key(&self) -> bool {
        self.input_schema.pointer(&format!("/properties/{IDEMPOTENCY_KEY}")).is_some()
    }
}

/// The catalog's actions and the gateway's own, in order of name.
pub(super) fn all(file: &CatalogFile, has_conversations: bool) -> Vec<Tool> {
    let declared = file.actions.iter().map(|(name, action)| tool(file, name, action));
    // An applicant's agent has no token, and must still learn the outcome.
    let signed_in = file.actions.values().all(|action| action.applicant.is_none());
    let own = [Tool { signed_in, ..get_operation() }]
        .into_iter()
        .chain(mandate_tools::all(file))
        .chain(access_tools::all(file));
    let mut tools: Vec<Tool> = declared.chain(own).collect();
    tools.extend(conversation_tools::all(file).filter(|_| has_conversations));
    tools.sort_by(|a, b| a.name.cmp(&b.name));
    tools
}

fn tool(file: &CatalogFile, name: &Name, action: &Action) -> Tool {
    let mut description = action.description.trim().to_owned();
    description.push_str(match action.approval() {
        _ if action.applicant.is_some() => {
            " It is for somebody who is not a customer yet, and needs no sign-in. It answers proof_required, with a \
             link at which they show their ID, type their own details and sign. Do not ask them for those details."
        }
        RequiredApproval::None => "",
        RequiredApproval::Relayed => {
            " The customer must approve this: the first call does nothing, and says how to ask them."
        }
        RequiredApproval::Customer => {
            " The customer must approve this at the bank: the first call answers customer_approval_required, \
             with a link to give them."
        }
    });
    for (name, _) in action.files_left_out(&Map::new()) {
        description
            .push_str(&format!(" Leave out `{name}`, and you get a link at which the customer chooses it."));
    }
    if action.takes_mandates() {
        description
            .push_str(" If a standing mandate covers it, it is paid at once, and needs an idempotency_key.");
    }
    if action.proof.is_some() && action.applicant.is_none() {
        description.push_str(
            " It may first answer proof_required, with a link at which they also prove who they are.",
        );
    }
    // Many hosts tell their model neither the date nor the server's instructions.
    let takes_a_date = action
        .input
        .values()
        .any(|argument| matches!(argument.keyword("format"), Some("date" | "date-time")));
    if takes_a_date && action.scope().is_some() && !file.actions.contains_key(GET_ACCESS) {
        description.push_str(" get_access gives today's date.");
    }
    // What the bank replies to an application is for the applicant alone.
    let mut shown = if action.applicant.is_some() { Map::new() } else { action.response.properties() };
    if action.is_paged() {
        let text = "Send this as `cursor` for the next page. Null on the last page.";
        shown.insert("next_cursor".to_owned(), json!({ "type": ["string", "null"], "description": text }));
    }
    let shown = json!({ "type": "object", "properties": shown });
    Tool {
        name: name.to_string(),
        title: action.title.clone(),
        description,
        scope: action.scope().cloned(),
        signed_in: action.scope().is_some(),
        changes: action.changes(),
        approval: action.approval(),
        input_schema: input_schema(file, action),
        result_schema: if action.writes() { operation_schema(&shown) } else { shown },
    }
}

fn input_schema(file: &CatalogFile, action: &Action) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    let mut add = |name: &str, is_required: bool, schema: Value| {
        properties.insert(name.to_owned(), schema);
        required.extend(is_required.then(|| name.to_owned()));
    };
    for (name, argument) in &action.input {
        add(name.as_str(), argument.is_required(), argument.schema.clone());
    }
    if action.money.is_some() {
        let text = "The amount as a decimal string, such as \"1250.50\". Not a number, and not in cents.";
        add(AMOUNT, true, json!({ "type": "string", "description": text }));
        add(CURRENCY, true, json!({ "type": "string", "enum": [file.currency] }));
    }
    // A key could not be kept apart from other callers' keys, where the caller may be anybody.
    if action.writes() && action.applicant.is_none() {
        let text = "Your own name for this request. Keep it when you retry: the same key never acts twice. \
                    Without one, the same arguments within 24 hours count as a repeat.";
        add(
            IDEMPOTENCY_KEY,
            false,
            json!({ "type": "string", "minLength": 1, "maxLength": 255, "description": text }),
        );
    }
    if action.takes_mandates() {
        let layer = json!({ "type": "string" });
        let text = "Only in answer to intent_required: your signature under a mandate.";
        add(
            INTENT,
            false,
            json!({ "type": "object", "description": text, "properties": { "layer3a": layer, "layer3b": layer } }),
        );
    }
    if action.is_paged() {
        let text = "The `next_cursor` of the page before. Leave the other arguments as they were.";
        add(CURSOR, false, json!({ "type": "string", "description": text }));
    }
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// The JSON Schema of the answer to a write, whose `result` member has the schema `result`.
pub(super) fn operation_schema(result: &Value) -> Value {
    let text = json!({ "type": "string" });
    json!({
        "type": "object",
        "required": ["operation_id", "status"],
        "properties": {
            "operation_id": text,
            "status": { "type": "string", "enum": OperationStatus::ALL.map(OperationStatus::as_str) },
            "summary": text,
            "result": result,
            "bank_status": { "type": "string", "description": "The bank's latest word on a performed operation." },
            "settlement": { "type": "string", "enum": SettlementState::ALL },
            "mandate_id": { "type": "string", "description": "The standing mandate that it was paid under." },
            "receipt": { "type": "string", "description": "The bank's signed receipt as a JWS, if it was asked for." },
            "intent": { "type": "object", "description": "The Verifiable Intent chain, if it was asked for." },
            "approval": ApprovalRequest::schema(),
            "reason": { "type": "object", "properties": { "error": text, "error_description": text } },
            "replayed": { "type": "boolean", "description": "True where this call repeated an earlier one." },
            "note": { "type": "string", "description": "What the status means, and what to do next." },
        },
    })
}

fn get_operation() -> Tool {
    let id = json!({ "type": "string", "description": "The operation_id from an earlier answer." });
    Tool {
        name: GET_OPERATION.to_owned(),
        title: "Check on an operation".to_owned(),
        description:
            "Tells what became of a payment or other change: still waiting for the customer, performed, \
                      or not. Call it once the customer has had time to approve."
                .to_owned(),
        scope: None,
        signed_in: true,
        changes: Effect::None,
        approval: RequiredApproval::None,
        input_schema: json!({
            "type": "object",
            "properties": {
                "operation_id": id,
                "wait_seconds": { "type": "integer", "minimum": 0, "description": format!("Wait up to this long for an outcome. More than {MAX_WAIT_SECS} counts as that.") },
                "include_receipt": { "type": "boolean", "description": "Adds the bank's signed receipt, which is long." },
                "include_intent": { "type": "boolean", "description": "Adds its Verifiable Intent chain, which is long." },
            },
            "required": ["operation_id"],
            "additionalProperties": false,
        }),
        result_schema: operation_schema(&json!({ "type": "object" })),
    }
}
