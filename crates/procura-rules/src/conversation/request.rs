//! What an agent asks of a conversation. PAP's endpoints and the two tools are both read into this one form.

use std::time::Duration;

use procura_formats::pap::is_id;
use procura_formats::{Digest, random};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::event::CheckedMessage;
use super::{AuthorType, Handoff, Message, Side, not_found};
use crate::catalog::{DEFAULT_REPLY_WAIT_SECS, MAX_WAIT_SECS, MESSAGE_BANK, READ_CONVERSATION};
use crate::text::SECRET_PREFIX;
use crate::{ConversationId, Refusal, arguments};

/// One of PAP's conversation endpoints (8.2), with the conversation's id as the path has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConversationRoute<'a> {
    /// `POST {endpoint}`.
    Start,
    /// `POST {endpoint}/{id}/messages`.
    Message(&'a str),
    /// `GET {endpoint}/{id}/events`.
    Events(&'a str),
    /// `POST {endpoint}/{id}/handoff`.
    Handoff(&'a str),
    /// `POST {endpoint}/{id}/handoff/cancel`.
    CancelHandoff(&'a str),
    /// `POST {endpoint}/{id}/close`.
    Close(&'a str),
}

/// A well-formed request of an agent's: something to do, something to read, or both.
#[derive(Clone, Debug)]
pub struct ConversationRequest {
    pub(crate) target: Target,
    pub(crate) post: Option<Post>,
    pub(crate) cursor: Option<String>,
    /// How long to hold the read. A post without this is answered with the conversation's id alone (PAP 8.3).
    pub(crate) wait: Option<Duration>,
    /// Whether it came as a tool call, whose answer is for a model to read.
    pub(crate) is_tool_call: bool,
}

/// The conversation that a request is about.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    New,
    /// A new Direct Conversation, which may accept a `user_requested` event of its parent's.
    Direct {
        parent: ConversationId,
        invitation: Option<String>,
    },
    Named(ConversationId),
    /// The signed-in agent's latest, for a model that has forgotten the id.
    Latest,
}

/// What a request changes. A tool call can do several of these at once, in this order.
#[derive(Clone, Debug)]
pub(crate) struct Post {
    /// The agent's id for the request, if it gave one.
    pub(crate) id: Option<String>,
    /// Equal for two requests with the same path and body.
    pub(crate) fingerprint: Digest,
    pub(crate) message: Option<CheckedMessage>,
    pub(crate) handoff: Option<Handoff>,
    pub(crate) closes: bool,
}

/// A request that was accepted. It is kept with its conversation, so that a retry does nothing again (PAP 8.3).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcceptedRequest {
    /// The conversation that it went to.
    pub conversation: ConversationId,
    pub(crate) fingerprint: Digest,
    /// The event of the agent's message before this one. A tool call is answered with all that follows that.
    pub(crate) previous_message: u32,
}

fn member<'v, T>(
    of: &'v Value,
    name: &str,
    form: &str,
    read: impl Fn(&'v Value) -> Option<T>,
) -> Result<Option<T>, Refusal> {
    let sent = of.get(name).filter(|value| !value.is_null());
    sent.map(|value| read(value).ok_or_else(|| Refusal::invalid_request(format!("`{name}` must be {form}."))))
        .transpose()
}

fn id_member(of: &Value, name: &str) -> Result<Option<String>, Refusal> {
    member(of, name, "1 to 256 letters, digits, hyphens and underscores", |value| {
        value.as_str().filter(|id| is_id(id) && !id.contains(SECRET_PREFIX)).map(str::to_owned)
    })
}

fn object_member(of: &Value, name: &str) -> Result<Option<Map<String, Value>>, Refusal> {
    member(of, name, "a JSON object", |value| value.as_object().cloned())
}

fn conversation(id: &str) -> Result<ConversationId, Refusal> {
    ConversationId::parse(id).ok_or_else(not_found)
}

fn fingerprint(route: &str, conversation: &str, body: &Value) -> Digest {
    let mut canonical = body.clone();
    canonical.sort_all_objects();
    Digest::of_parts(&[route, conversation, &canonical.to_string()].map(str::as_bytes))
}

/// A longer wait is held for as long as the cap, and not refused (PAP 8.5).
fn capped(seconds: u64) -> Duration {
    Duration::from_secs(seconds.min(MAX_WAIT_SECS))
}

impl ConversationRequest {
    /// Reads a request to one of PAP's endpoints. `cursor` and `wait` are from its query. Members that the protocol does
    /// not define are ignored, as PAP 3.3 asks.
    pub fn of_pap(
        route: ConversationRoute<'_>,
        cursor: Option<&str>,
        wait: Option<&str>,
        body: &Value,
    ) -> Result<Self, Refusal> {
        let is_whole = |seconds: &str| !seconds.is_empty() && seconds.bytes().all(|b| b.is_ascii_digit());
        if wait.is_some_and(|seconds| !is_whole(seconds)) {
            return Err(Refusal::invalid_request("`wait` must be a whole number of seconds."));
        }
        let wait = wait.map(|seconds| capped(seconds.parse().unwrap_or(u64::MAX)));
        let cursor = cursor.map(str::to_owned);

        let (name, named) = match route {
            ConversationRoute::Events(id) => {
                let target = Target::Named(conversation(id)?);
                return Ok(Self {
                    target,
                    post: None,
                    cursor,
                    wait: wait.or(Some(Duration::ZERO)),
                    is_tool_call: false,
                });
            }
            ConversationRoute::Start => ("start", None),
            ConversationRoute::Message(id) => ("messages", Some(id)),
            ConversationRoute::Handoff(id) => ("handoff", Some(id)),
            ConversationRoute::CancelHandoff(id) => ("handoff/cancel", Some(id)),
            ConversationRoute::Close(id) => ("close", Some(id)),
        };
        let id = id_member(body, "id")?
            .ok_or_else(|| Refusal::invalid_request("The body needs a request `id`."))?;
        let target = named.map_or_else(|| start_of(body), |id| conversation(id).map(Target::Named))?;

        let takes_message = matches!(route, ConversationRoute::Start | ConversationRoute::Message(_));
        let sent = body.get("message").filter(|sent| takes_message && !sent.is_null());
        // Only one who accepts an invitation may leave it to the bank to speak first (PAP 8.10).
        if takes_message && sent.is_none() && !matches!(target, Target::Direct { invitation: Some(_), .. }) {
            return Err(Refusal::invalid_request("The body needs a `message`."));
        }
        let post = Post {
            message: sent.map(|sent| pap_message(id.clone(), sent)).transpose()?,
            id: Some(id),
            fingerprint: fingerprint(name, named.unwrap_or_default(), body),
            handoff: match route {
                ConversationRoute::Handoff(_) => Some(Handoff::Pending),
                ConversationRoute::CancelHandoff(_) => Some(Handoff::None),
                _ => None,
            },
            closes: matches!(route, ConversationRoute::Close(_)),
        };
        Ok(Self { target, post: Some(post), cursor, wait, is_tool_call: false })
    }

    /// Reads the arguments of `message_bank`, or else of `read_conversation`, once they fit the tool's schema.
    pub(crate) fn of_tool(writes: bool, sent: &Value) -> Result<Self, Refusal> {
        let string = |name: &str| sent.get(name).and_then(Value::as_str);
        let flag = |name: &str| sent.get(name).and_then(Value::as_bool);
        let named = string("conversation_id").map(conversation).transpose()?.map(Target::Named);
        let seconds = sent.get("wait_seconds").and_then(Value::as_u64);
        let read = Self {
            target: named.clone().unwrap_or(Target::Latest),
            post: None,
            cursor: string("cursor").map(str::to_owned),
            wait: Some(capped(seconds.unwrap_or(if writes { DEFAULT_REPLY_WAIT_SECS } else { 0 }))),
            is_tool_call: true,
        };
        if !writes {
            return Ok(read);
        }

        let author = if flag("from_customer") == Some(true) { AuthorType::Human } else { AuthorType::Agent };
        let message = Message::empty(format!("msg_{}", random::text::<12>()), Side::User, author);
        let message = Message { text: string("text").map(str::to_owned), ..message };
        let message =
            Some(message.check().map_err(Refusal::invalid_request)?).filter(|it| it.0.has_content());
        let handoff =
            string("person").map(|wish| if wish == "request" { Handoff::Pending } else { Handoff::None });
        let closes = flag("close") == Some(true);
        if message.is_none() && (named.is_none() || handoff.is_none() && !closes) {
            return Err(arguments::invalid("`text` is required, except to ask for a person or to close"));
        }
        let mut asked = sent.clone();
        asked.as_object_mut().map(|members| members.remove("wait_seconds"));
        let id = string("idempotency_key").map(str::to_owned);
        let post = Post { id, fingerprint: fingerprint("tool", "", &asked), message, handoff, closes };
        Ok(Self { target: named.unwrap_or(Target::New), post: Some(post), ..read })
    }

    /// The tool that does the same, under whose name it is recorded.
    pub fn action(&self) -> &'static str {
        if self.writes() { MESSAGE_BANK } else { READ_CONVERSATION }
    }

    /// Whether it changes anything.
    pub(crate) fn writes(&self) -> bool {
        self.post.is_some()
    }
}

fn start_of(body: &Value) -> Result<Target, Refusal> {
    match (id_member(body, "parent_conversation_id")?, id_member(body, "user_requested_event_id")?) {
        (Some(parent), invitation) => Ok(Target::Direct { parent: conversation(&parent)?, invitation }),
        (None, None) => Ok(Target::New),
        (None, Some(_)) => {
            Err(Refusal::invalid_request("`user_requested_event_id` needs `parent_conversation_id`."))
        }
    }
}

fn pap_message(id: String, sent: &Value) -> Result<CheckedMessage, Refusal> {
    // A type that is not known is read as `agent`, so that nothing passes for a person's words unasked (PAP 8.4).
    let author = match sent.pointer("/author/type").and_then(Value::as_str) {
        Some("human") => AuthorType::Human,
        Some(_) => AuthorType::Agent,
        None => return Err(Refusal::invalid_request("A message needs `author.type`: agent or human.")),
    };
    let message = Message {
        text: member(sent, "text", "a string", |text| text.as_str().map(str::to_owned))?,
        data: object_member(sent, "data")?,
        context: object_member(sent, "context")?,
        as_of_cursor: id_member(sent, "as_of_cursor")?,
        ..Message::empty(id, Side::User, author)
    };
    let checked = message.check().map_err(Refusal::invalid_request)?;
    // No extension of messages is supported, so their content is ignored, but it makes a message valid (PAP 8.4).
    if !checked.0.has_content() && checked.0.context.is_none() && object_member(sent, "extensions")?.is_none()
    {
        return Err(Refusal::invalid_request("A message needs `text`, `data`, `context` or `extensions`."));
    }
    Ok(checked)
}
