//! Which of the catalog's tools an address offers, and which of those a caller can use.

use jiff::Timestamp;

use crate::catalog::PROPOSE_MANDATE;
use crate::token::{AccessTokenWithGrant, Resource};
use crate::{Channel, Code, Effect, Refusal, Rules, Tool};

/// The tools that one of the gateway's addresses offers. Any other is neither listed nor callable there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ToolSet {
    /// Every tool, as at `/mcp` and over REST.
    #[default]
    All,
    /// The tools that change nothing, as at `/mcp/read-only`.
    ReadOnly,
    /// The tools that need no sign-in, as at `/mcp/public`.
    Public,
}

impl ToolSet {
    fn has(self, tool: &Tool) -> bool {
        match self {
            Self::All => true,
            Self::ReadOnly => tool.changes == Effect::None,
            Self::Public => !tool.signed_in,
        }
    }

    /// The tools of the set whose scope a sign-in holds, and the bank still offers to its agent. A caller who is signed
    /// out gets the whole set, and so learns what to sign in for.
    pub fn usable<'r>(
        self,
        rules: &'r Rules,
        access: Option<&AccessTokenWithGrant>,
        now: Timestamp,
    ) -> impl Iterator<Item = &'r Tool> + use<'r> {
        let held = access
            .map(|access| access.scopes().intersection(&rules.offered_scopes(&access.grant.agent, now)));
        let is_allowed = move |tool: &Tool| {
            held.as_ref().zip(tool.scope.as_ref()).is_none_or(|(held, scope)| held.contains(scope))
        };
        // A mandate needs the scope of the payment that it is for.
        let may_propose = rules.catalog.mandate_actions().any(|(payment, _)| is_allowed(payment));
        let is_customer = access.is_some();
        let is_usable = move |tool: &&Tool| {
            self.has(tool)
                && !(is_customer && tool.is_for_applicants())
                && is_allowed(tool)
                && (may_propose || tool.name != PROPOSE_MANDATE)
        };
        rules.catalog.tools().iter().filter(is_usable)
    }

    /// The OAuth resource that an access token must be good for, where `channel` offers this set.
    pub fn resource(self, channel: Channel) -> Resource {
        match (channel, self) {
            (Channel::Rest, _) => Resource::Origin,
            (Channel::Mcp, Self::ReadOnly) => Resource::McpReadOnly,
            (Channel::Mcp, Self::All | Self::Public) => Resource::Mcp,
        }
    }

    /// Refuses a call of a tool that the catalog has and this set lacks.
    pub(crate) fn check(self, rules: &Rules, action: &str) -> Result<(), Refusal> {
        if rules.catalog.tool(action).is_none_or(|tool| self.has(tool)) {
            return Ok(());
        }
        let offered = if self == Self::ReadOnly { "change nothing" } else { "need no sign-in" };
        let text = format!(
            "This address offers only the tools that {offered}, so nothing was done. The customer can do this at the \
             bank, or connect the agent to {}/mcp.",
            rules.origin
        );
        Err(Refusal::new(Code::UnknownAction, text))
    }
}
