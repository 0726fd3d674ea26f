//! Sessions of the Personal Agent Protocol (PAP), and the approvals that an agent relays in one.

use jiff::SignedDuration;
use procura_formats::Digest;
use procura_formats::pap::{SessionClaims, is_id};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::grant::Grant;
use crate::limits::{DAY, MONTH};
use crate::{ClientId, Code, CustomerId, GrantId, Refusal, text};

/// One piece of work by one agent for one user, from a verified `Poppy-Session` header. It says who is
/// calling, and grants nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PapSession {
    /// The agent that signed the header.
    pub client: ClientId,
    /// The agent's own id for the session.
    pub sid: String,
    /// The agent's own id for its user at this bank.
    pub user: String,
    /// Which of its operator's agents is calling, if the operator runs several.
    pub agent_id: Option<String>,
}

/// What the customer's pages call a session: six hexadecimal digits of the hash of its `sid`. The agent chose the `sid`,
/// and could spell something with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionLabel(String);

impl SessionLabel {
    /// The label of the session that has this `sid`.
    pub fn of(sid: &str) -> Self {
        let [a, b, c, ..] = *Digest::of(sid).as_bytes();
        Self(format!("{a:02X}{b:02X}{c:02X}"))
    }

    /// Reads a label as staff would type it, in either case, and with or without the word "session".
    pub fn parse(typed: &str) -> Option<Self> {
        let typed = typed.to_ascii_uppercase();
        let digits = typed.trim_start_matches("SESSION").trim();
        (digits.len() == 6 && digits.bytes().all(|b| b.is_ascii_hexdigit())).then(|| Self(digits.to_owned()))
    }

    /// The six digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// What the gateway stores about a PAP session from one request to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionState {
    agent_id: Option<String>,
    /// The customer that the session is tied to, once it has been used with an access token.
    customer: Option<CustomerId>,
    /// The grant that the session was last used with.
    grant: Option<GrantId>,
}

/// The refusal of a session header. `problem` completes the sentence "The Poppy-Session header ...".
pub fn invalid(problem: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidSession, format!("The Poppy-Session header {problem}."))
}

impl SessionState {
    /// How long the gateway remembers a session after it began, or after it first signed in. Anybody can
    /// begin a session, so one that has not signed in is kept only briefly.
    pub fn life(&self) -> SignedDuration {
        if self.customer.is_some() { MONTH } else { DAY }
    }
}

impl PapSession {
    /// Validates the ids in a session header whose signature has been verified.
    pub fn new(claims: SessionClaims) -> Result<Self, Refusal> {
        let SessionClaims { iss, sid, sub: user, agent_id, .. } = claims;
        let is_plain = |id: &String| !id.is_empty() && text::line(id, 256) == *id;
        match ClientId::parse(&iss) {
            Some(client) if [&sid, &user].into_iter().chain(&agent_id).all(is_plain) => {
                Ok(Self { client, sid, user, agent_id })
            }
            _ => Err(invalid("has a sid, sub or agent_id that is not 1 to 256 plain characters")),
        }
    }

    /// The key under which the session is stored: a hash of its client, `sid` and user (PAP 5.3, step 4).
    pub fn key(&self) -> Digest {
        Digest::of_parts(&["session", self.client.as_str(), &self.sid, &self.user].map(str::as_bytes))
    }

    /// Whether `other` is a session of the same agent for the same user.
    pub(crate) fn has_user_of(&self, other: Option<&Self>) -> bool {
        other.is_some_and(|other| (&other.client, &other.user) == (&self.client, &self.user))
    }

    /// Starts or continues the session for a request, and returns the state to store. `stored` is its state
    /// so far, and `grant` is that of the request's access token.
    pub fn resume(
        &self,
        stored: Option<&SessionState>,
        grant: Option<&Grant>,
    ) -> Result<SessionState, Refusal> {
        // The session and the access token must be the same client's (PAP 5.3, step 3).
        if grant.is_some_and(|grant| grant.agent.id != self.client) {
            return Err(invalid("is from another client than the access token was issued to"));
        }
        // A session keeps the `agent_id` that it began with (PAP 5.2).
        if stored.is_some_and(|stored| stored.agent_id != self.agent_id) {
            return Err(invalid("changes its session's agent_id"));
        }
        let before = stored.and_then(|stored| stored.customer.as_ref());
        let now = grant.map(|grant| &grant.customer);
        // A session serves one customer only (PAP 5.4).
        if before.zip(now).is_some_and(|(before, now)| before != now) {
            return Err(Refusal::new(
                Code::SessionEnded,
                "This session has used another account. Start one with a new sid.",
            ));
        }
        let grant = grant.map(|grant| &grant.id).or(stored.and_then(|stored| stored.grant.as_ref())).cloned();
        Ok(SessionState { agent_id: self.agent_id.clone(), customer: before.or(now).cloned(), grant })
    }
}

/// An agent's statement that a revision of an operation was approved (PAP Operations, section 6). It is not
/// the customer's signature, and proves only that the agent said so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelayedApproval {
    /// The operation that was approved, as the agent named it.
    pub operation_id: String,
    /// The revision that was approved, as the agent named it.
    pub revision: String,
    /// Who the agent says approved it.
    pub approver: Approver,
    /// When the agent says that it was approved, in seconds since 1970.
    pub approved_at: Option<i64>,
    /// How the agent says that the user gave their answer.
    pub input_type: Option<String>,
    /// The agent's own id for its record of the approval.
    pub reference: Option<String>,
}

/// Who gave a relayed approval, according to the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approver {
    /// The agent's user, whom the agent asked.
    User,
    /// The agent itself, on an instruction that its user gave it.
    Agent,
}

impl RelayedApproval {
    /// Parses an approval. An optional member that is invalid is dropped, and does not make the approval
    /// fail.
    pub(crate) fn read(sent: &Value) -> Result<Self, Refusal> {
        let string = |name: &str| {
            sent.get(name).and_then(Value::as_str).filter(|text| !text.contains(text::SECRET_PREFIX))
        };
        let id = |name: &str| string(name).filter(|id| is_id(id)).map(str::to_owned);
        let approver = sent.get("approver").and_then(|approver| Approver::deserialize(approver).ok());
        let (Some(operation_id), Some(revision), Some(approver)) =
            (id("operation_id"), id("revision"), approver)
        else {
            return Err(Refusal::invalid_request(
                "An approval needs operation_id, revision, and approver as user or agent.",
            ));
        };
        Ok(Self {
            operation_id,
            revision,
            approver,
            approved_at: sent.get("approved_at").and_then(Value::as_i64),
            input_type: string("input_type")
                .filter(|_| approver == Approver::User)
                .map(|kind| text::line(kind, 40)),
            reference: id("reference"),
        })
    }
}
