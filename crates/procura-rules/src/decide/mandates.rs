//! The decisions on `propose_mandate` and `list_mandates`.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::{Answer, Decision, Lookups, Note, arguments, check_scope};
use crate::bank::Subject;
use crate::grant::{Epoch, Grant};
use crate::mandate::{Mandate, Proposal};
use crate::token::Access;
use crate::{Refusal, Rules, Scopes};

/// A mandate that the customer sets up on their own page, for the agent's latest sign-in. From here it goes
/// the way of an agent's proposal.
pub fn draft_mandate<'r>(
    rules: &'r Rules,
    (grant, epoch): (&Grant, Epoch),
    sent: &Value,
    now: Timestamp,
) -> Decision<'r> {
    let mut note = Note::on_own_page(rules, (grant, epoch), now);
    let shared = Arc::new(grant.clone());
    let decision =
        grant.check_live(now).and_then(|()| propose(rules, &shared, &grant.scopes, sent, &mut note));
    decision.unwrap_or_else(|refusal| note.refuse(refusal))
}

/// It needs the scope, and has the approval and proof, of the payment that it is for.
pub(super) fn propose<'r>(
    rules: &'r Rules,
    grant: &Arc<Grant>,
    held: &Scopes,
    sent: &Value,
    note: &mut Note,
) -> Result<Decision<'r>, Refusal> {
    let (name, (_, action)) = (rules.catalog.propose_mandate(), Proposal::action(rules, sent)?);
    check_scope(rules, grant, held, action.scope().ok_or_else(Refusal::unavailable)?, note.now)?;
    let (proposal, arguments) =
        Proposal::read(rules, (grant, note.sign_in.unwrap_or(grant.version)), sent, note.now)?;
    note.record.arguments = Some(Arc::clone(&arguments.values));
    let subject = Subject { rules, name, action, arguments, grant: Arc::clone(grant) };
    Ok(Lookups { subject, proposal: Some(proposal), known: None, note: note.clone() }.clear())
}

#[derive(Debug)]
pub struct Listing {
    access: Box<Access>,
    /// The payments that its scopes allow.
    actions: Vec<String>,
    note: Box<Note>,
}

impl Listing {
    pub(super) fn begin(rules: &Rules, access: &Access, sent: &Value, note: &Note) -> Result<Self, Refusal> {
        arguments::check_none_left(&arguments::object(sent)?)?;
        let tools = rules.catalog.mandate_actions().map(|(tool, _)| tool);
        let allowed =
            tools.filter(|tool| tool.scope.as_ref().is_some_and(|scope| access.scopes().contains(scope)));
        let actions = allowed.map(|tool| tool.name.clone()).collect();
        Ok(Self { access: Box::new(access.clone()), actions, note: Box::new(note.clone()) })
    }

    pub fn grant(&self) -> &Grant {
        &self.access.grant
    }

    /// A mandate shows only to a caller who could pay under it today.
    pub fn decide(self, mandates: &[Mandate]) -> Answer {
        let may_see = |mandate: &&Mandate| {
            *mandate.operation().grant() == self.access.grant.id
                && self.actions.iter().any(|name| name == mandate.terms().action.as_str())
                && self.access.grant.accounts.contains_key(&mandate.terms().account)
        };
        let rows = mandates
            .iter()
            .filter(may_see)
            .map(|mandate| mandate.report(self.access.family.grant_version))
            .collect();
        self.note.answer(Ok(Map::from_iter([("data".to_owned(), rows)])))
    }
}
