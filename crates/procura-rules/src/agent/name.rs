//! How staff name an agent: by its domain, or by its client id.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Agent;
use crate::ClientId;

/// A host name in the form that a URL's host takes: lower case, with punycode for other scripts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Domain(String);

/// The name under which the agent registry lists an agent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum AgentName {
    /// Every agent whose metadata URL is on this domain.
    Domain(Domain),
    /// The one agent with this client id.
    Client(ClientId),
}

impl TryFrom<String> for Domain {
    type Error = &'static str;

    /// Normalizes the name and then validates the result, because the normal form is what is stored and it
    /// must parse again as the same name.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let normal = |text: &str| {
            let host = url::Host::parse(text.trim().trim_end_matches('.')).ok()?;
            Some(host.to_string().trim_end_matches('.').to_owned())
        };
        let is_sound = |host: &String| {
            host.len() <= 253
                && !host.contains('*')
                && !is_registered(host)
                && normal(host).as_ref() == Some(host)
        };
        let host = normal(&text).filter(is_sound);
        host.map(Self).ok_or("this is not a domain. Write the host alone, such as \"agent.example\"")
    }
}

/// Whether `name` is the id of a dynamically registered client. A host name can have the same prefix, but
/// such an id has no dot.
fn is_registered(name: &str) -> bool {
    name.starts_with(ClientId::REGISTERED_PREFIX) && !name.contains('.')
}

impl Domain {
    /// The host name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `host` and each of its parent domains: `a.example`, and then `example`.
    pub(crate) fn above(host: &str) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(host), |host| Some(host.split_once('.')?.1))
            .map(|host| Self(host.to_owned()))
    }
}

impl TryFrom<String> for AgentName {
    type Error = &'static str;

    /// Refuses a name that no agent could have. Otherwise staff could believe that they had blocked an agent
    /// when they had not.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim().to_owned();
        let is_metadata_url = url::Url::parse(&text)
            .is_ok_and(|url| url.has_host() && url.as_str() == text && url.path() != "/");
        if is_metadata_url || is_registered(&text) {
            text.try_into().map(Self::Client)
        } else {
            text.try_into().map(Self::Domain)
        }
    }
}

impl Agent {
    /// The name under which staff see this agent: its domain if it has proven one, and otherwise its client
    /// id.
    pub fn registry_name(&self) -> AgentName {
        self.proven_domain().map_or_else(
            || AgentName::Client(self.id.clone()),
            |domain| AgentName::Domain(Domain(domain.to_owned())),
        )
    }
}

impl From<AgentName> for String {
    fn from(name: AgentName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Domain(domain) => domain.fmt(f),
            Self::Client(id) => id.fmt(f),
        }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One name that cannot be read back would make the whole agent registry unreadable, on every node.
    #[test]
    fn a_name_is_read_back_as_it_was_stored() {
        let longer_in_punycode = "ü.".repeat(40) + "example";
        for (typed, expected) in [
            ("Bücher.Example.", Some("xn--bcher-kva.example")),
            ("agent.example。", Some("agent.example")),
            ("Client_1.example", Some("client_1.example")),
            (&longer_in_punycode, None),
            ("%2A.example", None),
            ("。", None),
            ("Client_1", None),
        ] {
            let name = AgentName::try_from(typed.to_owned()).ok();
            assert_eq!(name, expected.map(|host| AgentName::Domain(Domain(host.to_owned()))), "{typed}");
            assert_eq!(name.as_ref().and_then(|name| name.to_string().try_into().ok()), name, "{typed}");
        }
    }
}
