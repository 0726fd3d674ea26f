//! The sandbox bank's assistant. It follows a script, and is wired as a real one is: a webhook in, and the back office's
//! API out.

use anyhow::{Context, Result};
use aws_lc_rs::hmac;
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use procura_rules::conversation::{AuthorType, ConversationEvent, EventKind, Side};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::back_office::BackOfficeClient;
use crate::bank::Bank;

pub(crate) const PATH: &str = "/assistant";
const BALANCES: &str = "accounts:read";

#[derive(Clone)]
pub(crate) struct Assistant {
    back_office: BackOfficeClient,
    bank: Bank,
    key: hmac::Key,
}

#[derive(Deserialize)]
struct Webhook {
    #[serde(rename = "type")]
    kind: String,
    data: Turn,
}

/// A conversation as it stood after its agent wrote.
#[derive(Deserialize)]
struct Turn {
    conversation_id: String,
    responder: AuthorType,
    scopes: Option<Vec<String>>,
    accounts: Option<Vec<String>>,
    events: Vec<ConversationEvent>,
}

impl Assistant {
    /// `secret` is the webhook's, with its `whsec_`.
    pub(crate) fn new(back_office: BackOfficeClient, bank: Bank, secret: &str) -> Result<Self> {
        let key = BASE64_STANDARD
            .decode(secret.trim_start_matches("whsec_"))
            .context("the webhook's secret is damaged")?;
        Ok(Self { back_office, bank, key: hmac::Key::new(hmac::HMAC_SHA256, &key) })
    }

    pub(crate) fn router(self) -> Router {
        Router::new().route(PATH, post(receive)).with_state(self)
    }

    /// The webhook's id, if the gateway signed it (Standard Webhooks, "Signature scheme").
    fn verify<'h>(&self, headers: &'h HeaderMap, body: &str) -> Option<&'h str> {
        let header = |name| headers.get(name)?.to_str().ok();
        let id = header("webhook-id")?;
        let signed = format!("{id}.{}.{body}", header("webhook-timestamp")?);
        let signature = BASE64_STANDARD.decode(header("webhook-signature")?.strip_prefix("v1,")?).ok()?;
        hmac::verify(&self.key, signed.as_bytes(), &signature).ok().map(|()| id)
    }

    fn reply_to(&self, turn: &Turn, question: &str) -> Value {
        let question = question.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| question.contains(word));
        let may_see_balances = turn.scopes.iter().flatten().any(|scope| scope == BALANCES);
        if has(&["person", "human", "complain"]) {
            json!({ "text": "I will find a person for you.", "hand_to": "person" })
        } else if has(&["balance"]) && may_see_balances {
            let balances = turn.accounts.iter().flatten().filter_map(|id| self.bank.describe_balance(id));
            let text = Vec::from_iter(balances).join(" ");
            json!({ "text": if text.is_empty() { "No account is shared with you." } else { &text }, "scope": BALANCES })
        } else if has(&["balance"]) {
            json!({ "text": "For that, the customer must sign you in.", "needs_scope": BALANCES })
        } else if has(&["hours"]) {
            json!({ "text": "Our branches are open from 9 to 5, Monday to Friday." })
        } else {
            json!({ "text": "I am the sandbox's scripted assistant. Ask me for our hours, a balance, or a person." })
        }
    }
}

async fn receive(
    State(assistant): State<Assistant>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let Some(id) = assistant.verify(&headers, &body) else {
        return (StatusCode::UNAUTHORIZED, "The gateway did not sign this.".to_owned());
    };
    let turn = match serde_json::from_str(&body) {
        Ok(Webhook { kind, data })
            if kind == "conversation.message" && data.responder == AuthorType::Agent =>
        {
            data
        }
        Ok(_) => return (StatusCode::OK, String::new()),
        Err(error) => return (StatusCode::BAD_REQUEST, error.to_string()),
    };
    let asked = turn.events.iter().rev().find_map(|event| match &event.kind {
        EventKind::Message { message } if message.role == Side::User => Some(message),
        _ => None,
    });
    let mut answer =
        assistant.reply_to(&turn, asked.and_then(|message| message.text.as_deref()).unwrap_or_default());
    // A webhook can come twice. Its id makes the second answer do nothing.
    let common = [
        ("conversation", json!(turn.conversation_id)),
        ("id", json!(id)),
        ("author", json!("agent")),
        ("as_of_request", json!(asked.map(|message| &message.id))),
    ];
    answer
        .as_object_mut()
        .into_iter()
        .for_each(|members| members.extend(common.clone().map(|(name, value)| (name.to_owned(), value))));
    match assistant.back_office.offer("/api/answer", &answer).await {
        // A refusal means that the conversation has closed, or a person has taken it, and another try would not help.
        Ok(status) if !status.is_server_error() => (StatusCode::OK, String::new()),
        _ => (StatusCode::BAD_GATEWAY, "The back office did not take the answer.".to_owned()),
    }
}
