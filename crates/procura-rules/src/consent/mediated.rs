//! The grant for a Mediated Sign-In, in which the agent sends the customer's password and no page is shown.

use jiff::Timestamp;

use crate::agent::Agent;
use crate::customer::CustomerProfile;
use crate::grant::{Grant, LegalBasis};
use crate::limits::MONTH;
use crate::{Effect, GrantId, Rules, Scopes};

/// The scopes that an agent can get with the customer's credentials alone.
pub fn mediated_scopes(rules: &Rules) -> Scopes {
    rules
        .catalog
        .scopes()
        .filter(|(_, info)| info.changes == Effect::None)
        .map(|(scope, _)| scope.clone())
        .collect()
}

/// Returns the grant for a Mediated Sign-In and the scopes of that sign-in, or `None` if it must be refused.
/// `last` is the agent's latest grant from this customer.
///
/// The customer sees no consent page. So a password cannot widen or extend a grant that they made on that
/// page, and cannot reconnect an agent that was disconnected.
pub fn mediated(
    rules: &Rules,
    customer: &CustomerProfile,
    agent: &Agent,
    asked: &Scopes,
    last: Option<&Grant>,
    now: Timestamp,
) -> Option<(Grant, Scopes)> {
    let trust = rules.trust(agent, now);
    let scopes = asked.intersection(&mediated_scopes(rules)).intersection(&rules.offered_scopes(agent, now));
    let grant = match last {
        Some(grant)
            if grant.is_live(now) && grant.by_password() && scopes.union(&grant.scopes) != grant.scopes =>
        {
            Grant {
                version: grant.version.saturating_add(1),
                scopes: scopes.union(&grant.scopes),
                ..grant.clone()
            }
        }
        Some(grant) if grant.is_live(now) => grant.clone(),
        Some(grant) if !grant.by_password() || grant.ends_at() < grant.expires_at => return None,
        _ => Grant {
            id: GrantId::random(),
            version: 1,
            customer: customer.id().clone(),
            agent: agent.clone(),
            operator: trust.operator,
            lawful_basis: LegalBasis::PasswordShared,
            purpose: "It signed in with your password".to_owned(),
            scopes: scopes.clone(),
            refused: Scopes::default(),
            accounts: customer.accounts().clone(),
            limits: None,
            connected_at: now,
            expires_at: now + MONTH,
            ended_at: None,
        },
    };
    let scopes = scopes.intersection(&grant.scopes);
    (!scopes.is_empty()).then_some((grant, scopes))
}
