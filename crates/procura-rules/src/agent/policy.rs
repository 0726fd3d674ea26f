//! The scopes that the configuration offers to each tier of agents.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Tier;
use crate::source::{Located, MistakeCollector, suggest_name};
use crate::{Catalog, Effect, Scope, Scopes};

/// The `[agents]` table of the configuration: the scopes that customers can grant to each tier of agents.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentPolicy {
    anonymous: Located<GrantableScopes>,
    domain: Located<GrantableScopes>,
    verified: Located<GrantableScopes>,
    /// Whether every call needs a Web Bot Auth signature.
    pub(crate) require_signatures: bool,
}

/// The scopes that the bank lets a customer grant to an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub enum GrantableScopes {
    /// No scope at all.
    Nothing,
    /// Every scope whose actions only read.
    ReadOnly,
    /// Every scope in the catalog.
    Everything,
    /// Exactly the listed scopes.
    Scopes(Scopes),
}

impl TryFrom<Value> for GrantableScopes {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let listed = match value.as_str().map(str::trim) {
            Some("nothing") => return Ok(Self::Nothing),
            Some("read-only") => return Ok(Self::ReadOnly),
            Some("everything") => return Ok(Self::Everything),
            Some(words) => {
                words.split([' ', ',']).filter(|word| !word.is_empty()).map(Scope::parse).collect()
            }
            None => Scopes::deserialize(value).ok(),
        };
        listed.map(Self::Scopes).ok_or(
            "this is not an offer. Write \"nothing\", \"read-only\", \"everything\" or a list of scopes",
        )
    }
}

impl From<GrantableScopes> for String {
    fn from(scopes: GrantableScopes) -> Self {
        scopes.to_string()
    }
}

impl fmt::Display for GrantableScopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => f.write_str("nothing"),
            Self::ReadOnly => f.write_str("read-only"),
            Self::Everything => f.write_str("everything"),
            Self::Scopes(scopes) => scopes.fmt(f),
        }
    }
}

impl GrantableScopes {
    /// Whether `scope` is in the catalog and can be granted.
    pub fn has(&self, scope: &Scope, catalog: &Catalog) -> bool {
        catalog.scope(scope).is_some_and(|info| match self {
            Self::Nothing => false,
            Self::ReadOnly => info.changes == Effect::None,
            Self::Everything => true,
            Self::Scopes(listed) => listed.contains(scope),
        })
    }

    /// Describes each listed scope that the catalog lacks, as a problem and its fix.
    pub fn mistakes(&self, catalog: &Catalog) -> Vec<(String, String)> {
        let Self::Scopes(listed) = self else { return Vec::new() };
        let known = || {
            catalog.scopes().map(|(scope, _)| scope.as_str()).chain(["nothing", "read-only", "everything"])
        };
        let unknown = listed.iter().filter(|scope| catalog.scope(scope).is_none());
        unknown
            .map(|scope| {
                (
                    format!("the catalog has no scope `{scope}`"),
                    suggest_name(scope.as_str(), known(), "Remove it"),
                )
            })
            .collect()
    }
}

impl Default for AgentPolicy {
    fn default() -> Self {
        Self {
            anonymous: Located::new(GrantableScopes::ReadOnly),
            domain: Located::new(GrantableScopes::ReadOnly),
            verified: Located::new(GrantableScopes::Everything),
            require_signatures: false,
        }
    }
}

impl AgentPolicy {
    /// The scopes that the configuration offers to `tier`. The agent registry can override them.
    pub fn of(&self, tier: Tier) -> &GrantableScopes {
        match tier {
            Tier::Anonymous => &self.anonymous,
            Tier::Domain => &self.domain,
            Tier::Verified => &self.verified,
            Tier::Blocked => &GrantableScopes::Nothing,
        }
    }

    /// Reports each scope that the table lists and the catalog does not declare.
    pub fn review(&self, catalog: &Catalog, mistakes: &mut MistakeCollector<'_>) {
        for scopes in [&self.anonymous, &self.domain, &self.verified] {
            scopes
                .mistakes(catalog)
                .into_iter()
                .for_each(|(problem, fix)| mistakes.report(scopes, problem, fix));
        }
    }
}
