//! Refusals. Each has a stable code, and says what happened and what to do next.

mod code;
mod proof_fault;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

pub use self::code::Code;
pub use self::proof_fault::ProofFault;
use crate::{ConversationId, Name, OperationId, Scopes};

/// The page that takes a customer through the bank's login, whether or not their browser is signed in.
pub const SIGN_IN_AGAIN_PATH: &str = "/login/again";

/// What an agent needs in order to send its customer to approve an operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ApprovalRequest {
    /// The operation that waits for approval.
    pub operation_id: OperationId,
    /// Names the version of the terms that the customer is asked to approve.
    pub revision: String,
    /// The bank's one sentence on what will be done.
    pub summary: String,
    /// The terms in detail, by name.
    pub terms: Map<String, Value>,
    /// When the operation expires unless it has been approved.
    pub expires_at: Timestamp,
    /// A warning that the payment looks like a repeat of a recent one, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The bank's page on which the customer approves.
    pub url: String,
}

/// The identity proof that a call lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedProof {
    /// The name of the catalog's requirement that must be met.
    pub requirement: Name,
    /// Why the proof that came with the call was refused, if one came.
    pub fault: Option<ProofFault>,
    /// The application that it is wanted for, if it is an applicant's.
    pub application: Option<OperationId>,
    /// The operation that waits for the proof, if there is one.
    pub(crate) waiting: Option<ApprovalRequest>,
}

/// The answer to a call that was not carried out: a stable code, and a description that tells the agent what
/// to do next. Some refusals only ask for a further step, such as the customer's approval.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {description}", code.as_str())]
pub struct Refusal {
    code: Code,
    description: String,
    detail: Option<Box<RefusalDetail>>,
}

/// What a refusal carries besides its code and description.
#[derive(Clone, Debug, PartialEq, Eq)]
enum RefusalDetail {
    Approval(ApprovalRequest),
    Proof(WantedProof),
    /// Further members of the JSON body.
    Members(Value),
    /// How many seconds the caller should let pass before it asks again.
    RetryAfter(u32),
    /// The scopes to ask for at the next sign-in.
    Scopes(Scopes),
    /// The spending limit that a payment would have passed, in words for the customer. The agent is not sent these.
    Limit(String),
}

impl Refusal {
    /// A refusal with no details. `description` goes to the agent and into the record, so it must never quote
    /// what the agent sent.
    pub fn new(code: Code, description: impl Into<String>) -> Self {
        Self { code, description: description.into(), detail: None }
    }

    /// The same refusal, naming for the customer the `limit` that it was over.
    pub(crate) fn over(self, limit: String) -> Self {
        self.with(RefusalDetail::Limit(limit))
    }

    pub(crate) fn limit(&self) -> Option<&str> {
        if let Some(RefusalDetail::Limit(limit)) = self.detail.as_deref() { Some(limit) } else { None }
    }

    /// The refusal of a request that could not be read.
    pub fn invalid_request(description: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, description)
    }

    /// The refusal of a call that needs an access token and has none.
    pub fn sign_in_required() -> Self {
        Self::new(Code::SignInRequired, "This needs the customer to sign in. Start the OAuth sign-in.")
    }

    /// The refusal of a call that the gateway cannot take just now, and that is safe to repeat.
    pub fn unavailable() -> Self {
        let text = "The gateway cannot take calls just now. Repeat the same call in a few seconds; \
                    a repeat never pays twice.";
        Self::new(Code::Unavailable, text)
    }

    pub(crate) fn bank_unavailable() -> Self {
        let text = "The bank's systems did not answer, and this call changed nothing. Repeat it in a minute.";
        Self::new(Code::BankUnavailable, text)
    }

    /// The refusal of a call for which the bank no longer takes the customer's own token. The agent's own tokens are
    /// still good, so this is no 401, at which it would only refresh them.
    pub(crate) fn customer_sign_in_required() -> Self {
        Self::new(
            Code::CustomerSignInRequired,
            "The customer must sign in at the bank again. This agent stays connected.",
        )
    }

    /// Adds the link at which the customer signs in again, to a refusal that asks for that.
    pub fn with_sign_in_link(self, origin: &str) -> Self {
        if self.code != Code::CustomerSignInRequired {
            return self;
        }
        let url = format!("{origin}{SIGN_IN_AGAIN_PATH}");
        let mut members = match self.detail.as_deref() {
            Some(RefusalDetail::Members(Value::Object(members))) => members.clone(),
            _ => Map::new(),
        };
        members.insert(
            "alternative".to_owned(),
            alternative("Give the customer this link, to sign in again.", &url),
        );
        let text =
            format!("{} Give them this link, and call again once they have used it: {url}", self.description);
        Self::new(self.code, text).with(RefusalDetail::Members(members.into()))
    }

    /// Asks the agent to send the customer to the bank's page to sign. `mismatch` says why none of the
    /// agent's mandates covers the payment.
    pub(crate) fn customer_approval_required(approval: ApprovalRequest, mismatch: Option<&str>) -> Self {
        // Many hosts never show their model the server's instructions, so the advice on several requests is here too.
        let text = "Nothing has been done yet. Show the customer the summary, and give them the link to approve \
                    it at the bank; only they can. If you have more payments to ask for, ask first and then give \
                    one link: its page offers them all for one signature. The bank acts as soon as they sign. Then \
                    call get_operation with the operation_id, or repeat this call unchanged, to learn the outcome.";
        let why = mismatch.map(|mismatch| format!("No mandate covers this. {mismatch} ")).unwrap_or_default();
        let warning = approval.warning.as_ref().map(|warning| format!("{warning} ")).unwrap_or_default();
        Self::new(Code::CustomerApprovalRequired, format!("{warning}{why}{text}"))
            .with(RefusalDetail::Approval(approval))
    }

    /// Asks the agent to send the customer to the bank's page, to choose the file that the call left out.
    pub(crate) fn file_required(approval: ApprovalRequest) -> Self {
        let text = "Nothing has been sent yet. Give the customer the link, at which they choose the file; it goes \
                    to the bank as soon as they do. Do not ask them for the file yourself. Then call get_operation \
                    with the operation_id, or repeat this call unchanged, to learn the outcome.";
        Self::new(Code::FileRequired, text).with(RefusalDetail::Approval(approval))
    }

    pub(crate) fn proof_required(wanted: WantedProof) -> Self {
        let why = wanted
            .fault
            .map_or_else(|| "The customer must prove who they are.".to_owned(), |fault| fault.to_string());
        let next = match wanted {
            WantedProof { fault: Some(_), waiting: Some(_), .. } => {
                "Repeat this call without PROOF-RESPONSE to learn whether it still needs a proof, or give the customer the link."
            }
            WantedProof { waiting: Some(_), .. } => {
                "Give them the link: they prove it and approve this in one visit to the bank. Then call get_operation \
                 with the operation_id. Or, with x401, answer the PROOF-REQUEST header and repeat this call."
            }
            WantedProof { fault: Some(_), .. } => {
                "Answer the new PROOF-REQUEST header, or repeat this call without a proof to get a link for the customer."
            }
            _ => {
                "Too many of your requests already wait for that, so there is no link. With x401, answer the PROOF-REQUEST header."
            }
        };
        let warning = wanted.waiting.as_ref().and_then(|waiting| waiting.warning.as_ref());
        let warning = warning.map(|warning| format!("{warning} ")).unwrap_or_default();
        Self::new(Code::ProofRequired, format!("{warning}{why} Nothing has been done yet. {next}"))
            .with(RefusalDetail::Proof(wanted))
    }

    /// Asks the agent to send its user to an application's page. `wanted` is the proof that it may also fetch, until one
    /// has said whose application this is.
    pub(crate) fn application_waits(
        waiting: ApprovalRequest,
        wanted: Option<(Name, Option<ProofFault>)>,
    ) -> Self {
        let next = "Nothing has been sent to the bank yet. Give the applicant the link: there they show their ID, type \
                    their own details, read the terms and sign. Then call get_operation with the operation_id, which needs \
                    no sign-in.";
        let Some((requirement, fault)) = wanted else {
            let text =
                format!("The proof is accepted, and only that person can finish this application. {next}");
            return Self::new(Code::CustomerApprovalRequired, text).with(RefusalDetail::Approval(waiting));
        };
        let why = fault.map(|fault| format!("{fault} This is a new application. ")).unwrap_or_default();
        let text = format!(
            "{why}{next} With x401 you may first answer the PROOF-REQUEST header and repeat this call, so that nobody else \
             can use the link. Any other repeat starts a new application."
        );
        let application = Some(waiting.operation_id.clone());
        Self::new(Code::ProofRequired, text).with(RefusalDetail::Proof(WantedProof {
            requirement,
            fault,
            application,
            waiting: Some(waiting),
        }))
    }

    /// Asks the agent to sign a payment under its mandate with Verifiable Intent, or else to send the
    /// customer to `url`.
    pub(crate) fn intent_required(request: &Value, url: &str) -> Self {
        let text = "Nothing has been done yet. A mandate covers this: sign layers 3a and 3b over `intent` with its key, and repeat the call with them.";
        let alternative =
            alternative("If you cannot sign, give the customer this link, to approve it at the bank.", url);
        Self::new(Code::IntentRequired, format!("{text} Or give the customer this link: {url}"))
            .with(RefusalDetail::Members(json!({ "intent": request, "alternative": alternative })))
    }

    /// Asks the agent to put the operation to the customer and relay their answer (PAP Operations, section
    /// 4).
    pub(crate) fn approval_required(request: ApprovalRequest) -> Self {
        let ApprovalRequest { operation_id, revision, summary, terms, expires_at, .. } = request;
        let text = format!(
            "Not done yet. Put this to the customer, then repeat the call with their approval: {summary}"
        );
        let operation = json!({ "operation_id": operation_id, "revision": revision, "summary": summary, "terms": terms, "expires_at": expires_at });
        Self::new(Code::ApprovalRequired, text)
            .with(RefusalDetail::Members(json!({ "operation": operation })))
    }

    /// Turns down an approval that the agent relayed (PAP Operations, section 6). `url` is the bank's own
    /// page for the operation, if it can still be approved there.
    pub(crate) fn approval_declined(
        operation_id: &str,
        revision: &str,
        reason: &str,
        url: Option<&str>,
    ) -> Self {
        let mut members = vec![
            ("operation_id", json!(operation_id)),
            ("revision", json!(revision)),
            ("reason", json!(reason)),
        ];
        members.extend(url.map(|url| {
            ("alternative", alternative("Give the customer this link, to approve it at the bank.", url))
        }));
        let link = url.map(|url| format!(" Give them this link: {url}")).unwrap_or_default();
        Self::new(Code::ApprovalDeclined, format!("Nothing was done. {reason}{link}"))
            .with(RefusalDetail::Members(Value::from_iter(members)))
    }

    /// Turns down a request to a conversation whose Direct Conversation is open (PAP 8.10).
    pub(crate) fn direct_conversation_open(direct: &ConversationId) -> Self {
        let text = "This conversation has an open Direct Conversation. Write there, or close that first.";
        Self::new(Code::DirectConversationOpen, text)
            .with(RefusalDetail::Members(json!({ "conversation_id": direct })))
    }

    /// Adds a sentence to the description, if there is one.
    pub(crate) fn with_advice(mut self, advice: Option<String>) -> Self {
        self.description.extend(advice.map(|advice| format!(" {advice}")));
        self
    }

    /// Adds the id of the operation that this refusal concerns.
    pub(crate) fn about(self, operation: &OperationId) -> Self {
        self.with(RefusalDetail::Members(json!({ "operation_id": operation })))
    }

    /// How many seconds the caller should wait before it tries again, if that is known.
    pub fn wait_secs(&self) -> Option<u32> {
        let Some(RefusalDetail::RetryAfter(seconds)) = self.detail.as_deref() else { return None };
        Some(*seconds)
    }

    /// Adds how many seconds the caller should wait before it tries again.
    pub fn retry_after(self, seconds: u32) -> Self {
        self.with(RefusalDetail::RetryAfter(seconds))
    }

    pub(crate) fn with_wanted_scopes(self, scopes: Scopes) -> Self {
        self.with(RefusalDetail::Scopes(scopes))
    }

    fn with(self, detail: RefusalDetail) -> Self {
        Self { detail: Some(Box::new(detail)), ..self }
    }

    /// The stable code that says what kind of refusal this is.
    pub fn code(&self) -> Code {
        self.code
    }

    /// What happened and what to do next, in words for the agent.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Whether the call was turned down, and not merely sent on to its next step.
    pub fn is_final(&self) -> bool {
        !matches!(
            self.code,
            Code::CustomerApprovalRequired
                | Code::ApprovalRequired
                | Code::FileRequired
                | Code::ProofRequired
                | Code::IntentRequired
        )
    }

    /// The HTTP status that goes with the code.
    pub fn http_status(&self) -> u16 {
        self.code.http_status()
    }

    /// Whether the call's PAP session or protocol version was refused. Such a refusal has a JSON body of its
    /// own, on MCP as on REST (PAP section 7).
    pub fn is_about_session(&self) -> bool {
        matches!(self.code, Code::InvalidSession | Code::SessionEnded | Code::VersionUnsupported)
    }

    /// The operation that waits for the customer's signature, if this refusal asks for that.
    pub fn approval(&self) -> Option<&ApprovalRequest> {
        match self.detail.as_deref() {
            Some(RefusalDetail::Approval(approval)) => Some(approval),
            _ => None,
        }
    }

    /// The identity proof that is needed, if this refusal asks for one.
    pub fn wanted_proof(&self) -> Option<&WantedProof> {
        match self.detail.as_deref() {
            Some(RefusalDetail::Proof(wanted)) => Some(wanted),
            _ => None,
        }
    }

    /// The operation that waits for the customer at the bank, with or without a proof.
    pub fn waiting(&self) -> Option<&ApprovalRequest> {
        self.approval().or_else(|| self.wanted_proof()?.waiting.as_ref())
    }

    /// The scopes to ask for at the next sign-in: the missing one, and those already held.
    pub fn wanted_scopes(&self) -> Option<&Scopes> {
        match self.detail.as_deref() {
            Some(RefusalDetail::Scopes(scopes)) => Some(scopes),
            _ => None,
        }
    }

    /// The refusal as prose, for a language model to read.
    pub fn text(&self) -> String {
        let Some(ApprovalRequest { operation_id, summary, terms, url, expires_at, .. }) = self.waiting()
        else {
            return self.to_string();
        };
        // This is not marked as an error, so its first words must keep a model from reporting a success.
        let done =
            if terms.contains_key("amount") && terms.contains_key("currency") { "paid" } else { "done" };
        format!(
            "Not {done} yet: this waits for the customer.\nSummary: {summary}\nLink: {url}\n\
             The link expires at {expires_at:.0}.\noperation_id: {operation_id}\n{self}"
        )
    }

    /// The refusal as the members of a JSON object.
    pub fn body(&self) -> Map<String, Value> {
        let mut body = Map::from_iter([("error".to_owned(), self.code.as_str().into())]);
        body.extend(self.waiting().map(|_| ("status".to_owned(), "proposed".into())));
        if let Some(approval) = self.approval() {
            body.insert("approval".to_owned(), json!(approval));
            body.insert("alternative".to_owned(), alternative(&self.description, &approval.url));
            return body;
        }
        body.insert("error_description".to_owned(), self.description.as_str().into());
        if let Some(ApprovalRequest { operation_id, summary, url, expires_at, .. }) = self.waiting() {
            body.insert("proof".to_owned(), json!({ "operation_id": operation_id, "summary": summary, "expires_at": expires_at, "url": url }));
            let instructions =
                "Give the customer this link, to prove who they are and approve it at the bank.";
            body.insert("alternative".to_owned(), alternative(instructions, url));
        }
        if let Some(RefusalDetail::Members(Value::Object(members))) = self.detail.as_deref() {
            body.extend(members.clone());
        }
        body.extend(self.wait_secs().map(|seconds| ("retry_after".to_owned(), seconds.into())));
        body
    }

    /// The JSON Schema of [`Self::body`].
    pub fn schema() -> Value {
        let text = json!({ "type": "string" });
        json!({
            "type": "object",
            "required": ["error"],
            "properties": {
                "error": text,
                "error_description": text,
                "status": { "type": "string", "enum": ["proposed"] },
                "operation_id": text,
                "revision": text,
                "reason": text,
                "operation": { "type": "object" },
                "intent": { "type": "object" },
                "retry_after": { "type": "integer" },
                "approval": ApprovalRequest::schema(),
                "proof": {
                    "type": "object",
                    "properties": { "operation_id": text, "summary": text, "expires_at": text, "url": text },
                },
                "alternative": {
                    "type": "object",
                    "properties": { "instructions": text, "references": { "type": "array", "items": { "type": "object" } } },
                },
            },
        })
    }
}

/// The `alternative` member of a refusal, which points the agent to a web page instead (PAP section 9.2).
fn alternative(instructions: &str, url: &str) -> Value {
    json!({ "instructions": instructions, "references": [{ "type": "web", "url": url }] })
}

impl ApprovalRequest {
    pub(crate) fn schema() -> Value {
        let text = json!({ "type": "string" });
        json!({
            "type": "object",
            "required": ["operation_id", "revision", "summary", "terms", "expires_at", "url"],
            "properties": {
                "operation_id": text, "revision": text, "summary": text,
                "terms": { "type": "object" }, "expires_at": text, "url": text, "warning": text,
            },
        })
    }
}
