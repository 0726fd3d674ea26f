//! Who an agent is, and how far the bank trusts it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::source::{At, Review, choose};
use crate::{Catalog, Changes, ClientId, Scope, Scopes};

/// An agent as it presented itself at sign-in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub id: ClientId,
    /// The agent's own choice, and so no evidence of anything.
    pub name: String,
    /// The host of its metadata URL. A registered client has none.
    pub domain: Option<String>,
    /// Whether it showed that it controls `domain`, by a client assertion or an HTTPS redirect there.
    pub proven: bool,
}

impl Agent {
    /// What grants, totals and idempotency keys hang from. Any local program can borrow an unproven
    /// id, so it shares none of them with the agent that proved the same id.
    pub fn key(&self) -> String {
        format!("{}:{}", if self.proven { "proven" } else { "claimed" }, self.id)
    }

    pub fn proven_domain(&self) -> Option<&str> {
        self.domain.as_deref().filter(|_| self.proven)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    Anonymous,
    Domain,
    Verified,
    Blocked,
}

/// The bank's present view of an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub tier: Tier,
    /// The company that answers for it, where the bank has verified one.
    pub operator: Option<String>,
}

/// The `[agents]` table of the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    anonymous: At<Offer>,
    domain: At<Offer>,
    verified: At<Offer>,
    operators: Vec<Operator>,
    blocked: Vec<Blocked>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
enum Offer {
    Nothing,
    ReadOnly,
    Everything,
    Scopes(Vec<Scope>),
}

impl TryFrom<toml::Value> for Offer {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value.as_str() {
            Some("nothing") => Ok(Self::Nothing),
            Some("read-only") => Ok(Self::ReadOnly),
            Some("everything") => Ok(Self::Everything),
            _ => Vec::deserialize(value).map(Self::Scopes).map_err(|_| {
                "this is not an offer. Write \"nothing\", \"read-only\", \"everything\" or a list of scopes"
            }),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Operator {
    domain: Domain,
    name: String,
}

/// A host name in the form that a URL's host takes: lower case, with punycode for other scripts.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Domain(String);

impl TryFrom<String> for Domain {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match url::Host::parse(text.trim().trim_end_matches('.')) {
            Ok(host) if !text.contains('*') => Ok(Self(host.to_string())),
            _ => Err("this is not a domain. Write the host alone, such as \"agent.example\""),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
enum Blocked {
    /// With its subdomains.
    Domain(Domain),
    Client(ClientId),
}

impl TryFrom<String> for Blocked {
    type Error = &'static str;

    /// An entry that could match nothing is a mistake, or the bank would believe that it had blocked somebody.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_metadata_url =
            url::Url::parse(&text).is_ok_and(|url| url.as_str() == text && url.path() != "/");
        if is_metadata_url || text.starts_with(ClientId::REGISTERED_PREFIX) {
            text.try_into().map(Self::Client)
        } else {
            text.try_into().map(Self::Domain)
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            anonymous: At::new(Offer::ReadOnly),
            domain: At::new(Offer::ReadOnly),
            verified: At::new(Offer::Everything),
            operators: Vec::new(),
            blocked: Vec::new(),
        }
    }
}

impl Policy {
    pub fn standing(&self, agent: &Agent) -> Standing {
        let domain = agent.proven_domain();
        let operator = self.operators.iter().find(|operator| Some(operator.domain.0.as_str()) == domain);
        let tier = match (operator, domain) {
            _ if self.blocks(agent) => Tier::Blocked,
            (Some(_), _) => Tier::Verified,
            (None, Some(_)) => Tier::Domain,
            (None, None) => Tier::Anonymous,
        };
        Standing { tier, operator: operator.map(|operator| operator.name.clone()) }
    }

    fn blocks(&self, agent: &Agent) -> bool {
        self.blocked.iter().any(|blocked| match (blocked, &agent.domain) {
            (Blocked::Client(id), _) => *id == agent.id,
            (Blocked::Domain(Domain(blocked)), Some(domain)) => {
                format!(".{domain}").ends_with(&format!(".{blocked}"))
            }
            (Blocked::Domain(_), None) => false,
        })
    }

    /// Whether an agent of this tier may hold `scope`.
    pub fn offers(&self, tier: Tier, scope: &Scope, catalog: &Catalog) -> bool {
        let offer = match tier {
            Tier::Anonymous => self.anonymous.get(),
            Tier::Domain => self.domain.get(),
            Tier::Verified => self.verified.get(),
            Tier::Blocked => &Offer::Nothing,
        };
        catalog.scope(scope).is_some_and(|info| match offer {
            Offer::Nothing => false,
            Offer::ReadOnly => info.changes == Changes::None,
            Offer::Everything => true,
            Offer::Scopes(listed) => listed.contains(scope),
        })
    }

    pub fn offered(&self, tier: Tier, catalog: &Catalog) -> Scopes {
        catalog
            .scopes()
            .map(|(scope, _)| scope)
            .filter(|scope| self.offers(tier, scope, catalog))
            .cloned()
            .collect()
    }

    pub fn review(&self, catalog: &Catalog, review: &mut Review<'_>) {
        for offer in [&self.anonymous, &self.domain, &self.verified] {
            let Offer::Scopes(listed) = offer.get() else { continue };
            for scope in listed.iter().filter(|scope| catalog.scope(scope).is_none()) {
                let known = catalog.scopes().map(|(scope, _)| scope.as_str());
                review.report(
                    offer,
                    format!("the catalog has no scope `{scope}`"),
                    choose(scope.as_str(), known, "Remove it"),
                );
            }
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Anonymous => "anonymous",
            Self::Domain => "domain",
            Self::Verified => "verified",
            Self::Blocked => "blocked",
        })
    }
}
