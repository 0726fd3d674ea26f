//! Records, in plain words.

use std::collections::{BTreeMap, BTreeSet};

use procura_rules::operation::{Claims, State, Withdrawal};
use procura_rules::record::{Actors, CallRecord, Chain, Class, Entry, Event};
use procura_rules::session::Approver;
use procura_rules::text::{label, moment};
use procura_rules::{Code, Name};

use super::compare::agent;
use crate::assemble::is_about;
use crate::verify::{Authority, Case};

pub(super) struct Moment {
    pub(super) when: String,
    pub(super) what: String,
    /// The request's number in this report.
    pub(super) request: Option<usize>,
    pub(super) is_authority: bool,
}

/// Every change of authority, and whatever bears on the operations: their own steps, their mandates' and their sessions'.
pub(super) fn of(case: &Case<'_>) -> Vec<Moment> {
    let numbers: BTreeMap<_, _> =
        case.judgements.iter().map(|judgement| &judgement.operation).zip(1..).collect();
    let mandates: BTreeSet<_> = super::subjects(case)
        .filter_map(|story| {
            if let Authority::Mandate { mandate, .. } = &story.authority { Some(mandate) } else { None }
        })
        .collect();
    let mut entries: Vec<&Entry> =
        case.chains.iter().flat_map(|chain| &chain.shown).map(|shown| &shown.entry).collect();
    let is_subject = |entry: &Entry| is_about(&case.manifest.export.subject, entry);
    let sessions: BTreeSet<_> = entries
        .iter()
        .filter(|entry| is_subject(entry))
        .filter_map(|entry| Some(entry.session.as_ref()?.key()))
        .collect();
    entries.retain(|entry| match (&entry.event, entry.event.operation()) {
        (Event::Export(export), _) => {
            *export == case.manifest.export && matches!(entry.chain(), Chain::Customer(_))
        }
        (Event::Proof { proof, .. }, _) => case.identities.iter().any(|identity| identity.id == proof.id),
        (_, Some(id)) => numbers.contains_key(&id) || mandates.contains(&id),
        (event, None) => {
            matches!(event.kind().class(), Class::Authority | Class::Erasure)
                || is_subject(entry)
                || entry.session.as_ref().is_some_and(|session| sessions.contains(&session.key()))
        }
    });
    entries.sort_by_key(|entry| entry.at);
    // A dispute over several grants is recorded in each.
    entries.dedup_by(|a, b| a.at == b.at && a.event == b.event && matches!(a.actors, Actors::Office { .. }));
    let moment = |entry: &Entry| {
        Some(Moment {
            when: entry.at.strftime("%-d %b %Y, %H:%M:%S").to_string(),
            what: tell(entry)?,
            request: entry
                .event
                .operation()
                .and_then(|id| numbers.get(&id).copied())
                .filter(|_| numbers.len() > 1),
            is_authority: entry.event.kind().class() == Class::Authority,
        })
    };
    entries.into_iter().filter_map(moment).collect()
}

/// One sentence or two. `None` for the gateway's own housekeeping.
pub fn tell(entry: &Entry) -> Option<String> {
    let who = match &entry.actors {
        Actors::Office { who, .. } => who.to_string(),
        _ => "the bank".to_owned(),
    };
    Some(match &entry.event {
        Event::Call(call) => tell_call(call),
        Event::Withheld { action, refused } => format!("The reply to {} was kept from the agent: {}.", named(action.as_ref()), reason(*refused)),
        Event::Consent { grant, .. } if grant.version == 1 => format!("{}, was connected by the customer, who signed in at the bank.", agent(&grant.agent)),
        Event::Consent { .. } => "The customer signed in at the bank and connected the agent again, choosing afresh what it may do.".to_owned(),
        Event::MediatedSignIn { grant, .. } => format!("{}, signed in with the customer's password.", agent(&grant.agent)),
        Event::MandatesMoved(_) => "The customer signed for standing mandates to serve this sign-in.".to_owned(),
        Event::SignOut { .. } => "One of the agent's sign-ins was ended.".to_owned(),
        Event::Disconnect { by } => format!("The agent was turned off by {by}."),
        Event::Lapse => "The agent's access, which had expired, was put away.".to_owned(),
        Event::Proof { .. } => "The customer proved who they are, with a credential from their wallet.".to_owned(),
        Event::ProofRefused { fault } => format!("An identity proof was refused: {}.", fault.code().replace('_', " ")),
        Event::Identification { .. } => "The bank kept that proof as its record of who the customer is.".to_owned(),
        Event::Revision { jws, .. } => {
            let terms = Claims::recorded(jws)?;
            format!("The bank signed {} terms: {}", if terms.revision == 1 { "these" } else { "new" }, terms.summary)
        }
        Event::Approval { .. } => "The customer's passkey signed those terms.".to_owned(),
        Event::AppApproval { .. } => "The customer's key in the bank's app signed those terms.".to_owned(),
        Event::RelayedApproval(said) if said.approver == Approver::User => "The agent said that the customer had approved.".to_owned(),
        Event::RelayedApproval(_) => "The agent said that it had approved, on the customer's instructions.".to_owned(),
        Event::Mandated { agent_signature: None, .. } => "The customer's standing mandate approved it.".to_owned(),
        Event::Mandated { .. } => "The agent signed it, under the customer's standing mandate.".to_owned(),
        Event::MandateDrafted { .. } => "The customer filled in a standing mandate on the bank's page.".to_owned(),
        Event::MandateEnded { why, .. } => format!("A standing mandate ended, because {}.", match why {
            Withdrawal::Disconnect => "the agent was turned off",
            Withdrawal::LostPhone => "the customer's keys were removed",
            Withdrawal::EndMandate => "the customer ended it",
            Withdrawal::KeyRemoved => "the key that signed it was removed",
        }),
        Event::Attempt { number: 1, .. } => "It was sent to the bank's systems.".to_owned(),
        Event::Attempt { .. } => "It was sent again, marked as the same request, because no answer had come.".to_owned(),
        Event::Outcome { state, .. } => tell_outcome(state),
        Event::Overcharged { signed, .. } => format!("The bank's systems reported more than the {signed} in its terms."),
        Event::KeyAdded(_) => "A passkey was added for the customer.".to_owned(),
        Event::AppKeyAdded(_) => "A key in the bank's app was added for the customer.".to_owned(),
        Event::AppKeyRemoved { .. } => "A key in the bank's app was removed.".to_owned(),
        Event::KeysRemoved { login: None, .. } => format!("The customer's passkeys were removed by {who}."),
        Event::Settled { by, .. } => format!("Its outcome was looked up and settled by {by}."),
        Event::Viewed => format!("The customer's records were looked at by {who}."),
        Event::Register(change) => format!("{change} by {who}."),
        Event::Staff(deed) => format!("{deed} by {who}."),
        Event::KeysRemoved { .. } => "The customer reported their phone lost, and their passkeys were removed.".to_owned(),
        Event::Notice(dispute) => format!("A dispute was opened by {who}. The customer had given notice on {}.", moment(dispute.notified)),
        Event::DisputeClosed { .. } => format!("A dispute was closed by {who}."),
        Event::Export(_) => format!("A package of evidence was made for {who}."),
        Event::Erasure(_) => format!("Records whose time had passed were erased by {who}."),
        Event::Hold(hold) => format!("The records of {} were put on hold ({}) by {who}.", hold.customer, hold.reason),
        Event::HoldReleased { customer } => format!("The hold on the records of {customer} was released by {who}."),
        Event::Tally { calls, .. } => format!("{calls} further requests came too fast, and were refused."),
        Event::Lookup { .. } | Event::CredentialCheck | Event::Feedback { .. } | Event::Intent { .. } | Event::Receipt { .. } | Event::Alert { .. } => return None,
    })
}

fn named(action: Option<&Name>) -> String {
    action.map_or_else(
        || "something that the bank does not offer".to_owned(),
        |action| format!("“{}”", label(action.as_str())),
    )
}

fn reason(code: Code) -> String {
    match code {
        Code::InvalidToken => "its access had ended".to_owned(),
        Code::InsufficientScope => "the customer had not allowed that".to_owned(),
        Code::OverLimit => "it was over a spending limit".to_owned(),
        code => code.as_str().replace('_', " "),
    }
}

fn tell_call(call: &CallRecord) -> String {
    let amount = call.amount().map(|amount| format!(", of {amount}")).unwrap_or_default();
    let asked = format!(
        "The agent asked{} for {}{amount}.",
        if call.repeat { " again" } else { "" },
        named(call.action.as_ref())
    );
    match call.refused {
        None => asked,
        Some(Code::CustomerApprovalRequired | Code::ApprovalRequired) => {
            format!("{asked} It was told that the customer must approve.")
        }
        Some(Code::ProofRequired) => {
            format!("{asked} It was told that the customer must prove who they are.")
        }
        Some(Code::IntentRequired) => format!("{asked} It was told to sign it."),
        Some(code) => format!("{asked} It was refused: {}.", reason(code)),
    }
}

fn tell_outcome(state: &State) -> String {
    match state {
        State::Performed(receipt) if receipt.bank_status != receipt.first_status => {
            format!(
                "The bank's systems changed its status to “{}”.",
                receipt.bank_status.as_deref().unwrap_or_default()
            )
        }
        State::Performed(_) => "The bank accepted it.".to_owned(),
        State::Unknown => "No clear answer came, so its outcome was unknown.".to_owned(),
        State::Declined => "The customer declined it.".to_owned(),
        State::Failed(why) => format!("It was not done: {}.", reason(why.code)),
        state => format!("It was not done: it was {}.", state.status().as_str()),
    }
}
