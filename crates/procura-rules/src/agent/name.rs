//! How staff name an agent: by its domain, or by its client id.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Agent;
use crate::ClientId;

/// A host name in the form that a URL's host takes: lower case, with punycode for other scripts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Domain(String);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum AgentName {
    Domain(Domain),
    Client(ClientId),
}

impl TryFrom<String> for Domain {
    type Error = &'static str;

    /// It is the normal form that is judged, since that is stored and must be read back as the same name.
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

/// A host may start as the id of a registered client does, but that id has no dot.
fn is_registered(name: &str) -> bool {
    name.starts_with(ClientId::REGISTERED_PREFIX) && !name.contains('.')
}

impl Domain {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `host` and each domain that it is under.
    pub(crate) fn above(host: &str) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(host), |host| Some(host.split_once('.')?.1))
            .map(|host| Self(host.to_owned()))
    }
}

impl TryFrom<String> for AgentName {
    type Error = &'static str;

    /// A name that could match nothing is a mistake, or the bank would believe that it had blocked somebody.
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
    /// The name that staff know it by: its domain if it has proven one, and else its id.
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

    /// One name that cannot be read back would make the whole register unreadable, on every node.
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
