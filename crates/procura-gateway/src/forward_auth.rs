//! The check that the bank's edge makes in front of its password login.
//!
//! It goes by what a request says of itself, and verifies nothing: nobody gains by claiming to be an agent.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;

use crate::{Gateway, web_bot_auth};

/// What assistants and their crawlers put in `User-Agent`. A bare brand name is left out: an app that carries one
/// may be showing the login to a person.
const KNOWN_AGENTS: [&str; 14] = [
    "ChatGPT-User",
    "Claude-SearchBot",
    "Claude-User",
    "ClaudeBot",
    "DuckAssistBot",
    "Google-Agent",
    "GoogleAgent-Mariner",
    "GPTBot",
    "Meta-ExternalAgent",
    "Meta-ExternalFetcher",
    "MistralAI-User",
    "OAI-SearchBot",
    "Perplexity-User",
    "PerplexityBot",
];

/// Listing one of these would lock customers out.
const BROWSER_WORDS: &str = "Android AppleWebKit Chrome CriOS Edg Firefox FxiOS Gecko iPad iPhone KHTML Linux \
                             Macintosh Mobile Mozilla Safari SamsungBrowser Version Windows";

/// The `[forward_auth]` table of the configuration.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Table {
    /// Beside [`KNOWN_AGENTS`].
    user_agents: Vec<Product>,
}

/// One word of a `User-Agent`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Product(String);

impl TryFrom<String> for Product {
    type Error = &'static str;

    fn try_from(word: String) -> Result<Self, Self::Error> {
        if !word.starts_with(|first: char| first.is_ascii_alphabetic()) || word.contains(ends_word) {
            Err("this is not one word of a User-Agent. Write it with no version, like \"Example-Agent\"")
        } else if BROWSER_WORDS.split(' ').any(|common| common.eq_ignore_ascii_case(&word)) {
            Err("people's browsers send this too. Name a word that only the agent sends")
        } else {
            Ok(Self(word))
        }
    }
}

fn ends_word(character: char) -> bool {
    !character.is_ascii_alphanumeric() && !matches!(character, '-' | '_' | '.')
}

impl Table {
    /// How the request declares itself an agent, if it does.
    fn declaration(&self, headers: &HeaderMap) -> Option<&'static str> {
        let names_agent = |user_agent: &str| {
            let agents = || KNOWN_AGENTS.into_iter().chain(self.user_agents.iter().map(|own| own.0.as_str()));
            user_agent.split(ends_word).any(|word| agents().any(|agent| agent.eq_ignore_ascii_case(word)))
        };
        let mut user_agents = headers.get_all(header::USER_AGENT).iter();
        if headers.contains_key("signature-agent") || web_bot_auth::is_claimed(headers) {
            Some("web_bot_auth")
        } else if headers.keys().any(|name| name.as_str().starts_with("poppy-")) {
            Some("pap")
        } else {
            user_agents
                .any(|line| names_agent(&String::from_utf8_lossy(line.as_bytes())))
                .then_some("user_agent")
        }
    }
}

pub(crate) fn routes() -> Router<Gateway> {
    Router::new().route("/forward-auth", any(check))
}

/// nginx's `auth_request` understands only 2xx, 401 and 403, and a 401 would ask for the password.
async fn check(State(gateway): State<Gateway>, headers: HeaderMap) -> Response {
    let Some(declaration) = gateway.forward_auth.declaration(&headers) else {
        return StatusCode::NO_CONTENT.into_response();
    };
    gateway.metrics.turned_away(declaration);
    let (urls, bank) = (gateway.urls(), gateway.bank_name());
    let (poppy, mcp) = (urls.at("/.well-known/poppy.json"), urls.at("/mcp"));
    let advice = format!(
        "This login is for people. Do not ask for the customer's password, and do not enter it. {bank} lets agents \
         in another way: read {poppy}, or connect to the MCP server at {mcp}. Then give the customer the sign-in \
         link to open in their own browser. If you can do neither, tell the customer to add {mcp} as a connector."
    );
    let link = format!("<{poppy}>; rel=\"service-desc\"; type=\"application/json\"");
    let body = json!({
        "error": "agent_login_refused",
        "error_description": advice,
        "poppy": poppy,
        "mcp": mcp,
        "openapi": urls.at("/openapi.json"),
    });
    (StatusCode::FORBIDDEN, [(header::LINK, link)], Json(body)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_could_never_match_or_would_match_people_is_refused() {
        let read = |word: &str| toml::from_str::<Table>(&format!("user_agents = [{word:?}]"));
        for word in ["", "Agent/1.0", "Two words", "5.0", "mozilla", "Safari", "Macintosh"] {
            assert!(read(word).is_err(), "{word}");
        }
        assert!(read("Example-Agent").is_ok());
    }
}
