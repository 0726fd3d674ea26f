//! `[forward_auth]`: the words in a `User-Agent` by which an agent is known.

use serde::Deserialize;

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
pub struct ForwardAuthConfig {
    /// The bank's own additions to [`KNOWN_AGENTS`].
    user_agents: Vec<UserAgentWord>,
}

/// One word of a `User-Agent`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct UserAgentWord(String);

impl TryFrom<String> for UserAgentWord {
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

impl ForwardAuthConfig {
    /// Whether a `User-Agent` header has the word of a known agent, or one that the bank has listed.
    pub fn names_an_agent(&self, user_agent: &str) -> bool {
        let agents = || KNOWN_AGENTS.into_iter().chain(self.user_agents.iter().map(|own| own.0.as_str()));
        user_agent.split(ends_word).any(|word| agents().any(|agent| agent.eq_ignore_ascii_case(word)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_could_never_match_or_would_match_people_is_refused() {
        let read = |word: &str| toml::from_str::<ForwardAuthConfig>(&format!("user_agents = [{word:?}]"));
        for word in ["", "Agent/1.0", "Two words", "5.0", "mozilla", "Safari", "Macintosh"] {
            assert!(read(word).is_err(), "{word}");
        }
        assert!(read("Example-Agent").is_ok());
    }
}
