//! One record in plain words, for the report's timeline and for the bank's staff.

use jiff::tz::TimeZone;
use procura_rules::dispute::{Amendment, Dispute};
use procura_rules::operation::{ChargedAmounts, OperationState, RevisionClaims, Withdrawal};
use procura_rules::record::{Actors, CallRecord, Chain, Event, RecordEntry, RecordKind};
use procura_rules::session::Approver;
use procura_rules::text::{day, label};
use procura_rules::token::FamilyEnd;
use procura_rules::{Code, Name};

use super::compare::agent;
use crate::bank_time::BankTime;
use crate::finding::together_with;

/// Describes a record in a sentence or two, or gives `None` for the gateway's own housekeeping. `previous` is the kind
/// of the record before it in its chain, since an outcome that follows a settlement is what staff found. Members of
/// staff are named only in the staff's own chain. Times are in `zone`.
pub fn describe_record(entry: &RecordEntry, previous: Option<RecordKind>, zone: &TimeZone) -> Option<String> {
    let who = match &entry.actors {
        Actors::Office { who, chain: Chain::Staff, .. } => who.to_string(),
        Actors::Office { who, .. } => who.unnamed().to_string(),
        _ => "the bank".to_owned(),
    };
    if let (Actors::Applicant(_), Some(step)) =
        (&entry.actors, super::application::describe_step(&entry.event))
    {
        return Some(step);
    }
    Some(match &entry.event {
        Event::Applied { .. } => "The applicant signed the bank's terms, with a passkey that they had made for this.".to_owned(),
        Event::Call(call) => describe_call(call),
        Event::Withheld { action, refused } => format!("The reply to {} was kept from the agent: {}.", named(action.as_ref()), reason(*refused)),
        Event::Consent { grant, .. } if grant.version == 1 => format!("{}, was connected by the customer, who signed in at the bank.", agent(&grant.agent)),
        Event::Consent { .. } => "The customer signed in at the bank and allowed the agent another sign-in, choosing afresh what that may do.".to_owned(),
        Event::Narrowed { .. } => "The customer signed in at the bank and took some of the agent's access away.".to_owned(),
        Event::Reported { operation, .. } => format!("The customer signed in at the bank and reported a payment, {operation}."),
        Event::Widened { signature: Some(_), .. } => "The customer gave one of the agent's sign-ins more access, and their key signed that.".to_owned(),
        Event::Widened { .. } => "The customer signed in at the bank and gave one of the agent's sign-ins more access.".to_owned(),
        Event::MediatedSignIn { grant, .. } => format!("{}, signed in with the customer's password.", agent(&grant.agent)),
        Event::MandatesMoved(moved) => format!("The customer's passkey signed for standing mandates to serve that sign-in: {} of them.", moved.terms.mandates.len()),
        Event::SignOut { reason: FamilyEnd::EndedByCustomer, .. } => "The customer ended one of the agent's sign-ins.".to_owned(),
        Event::SignOut { reason: FamilyEnd::CodeReused | FamilyEnd::RefreshTokenReused, .. } => "One of the agent's sign-ins was ended, because a secret that works once was presented again, as it would be if it had been copied.".to_owned(),
        Event::SignOut { .. } => "One of the agent's sign-ins was ended.".to_owned(),
        Event::Disconnect { by } => format!("The agent was turned off by {}.", by.unnamed()),
        Event::Conversation { event, .. } if entry.at.duration_since(event.created_at).as_secs() > 0 => {
            format!("Before the agent signed in, on {}: {}", BankTime(zone.clone()).to_the_second(event.created_at), event.in_words())
        }
        Event::Conversation { event, .. } => event.in_words(),
        Event::Lapse => "The agent's access, which had expired, was put away.".to_owned(),
        Event::Proof { proof, .. } => {
            let proved = "The customer proved who they are, with a credential from their wallet.";
            proof.name_match.caveat().map_or_else(|| proved.to_owned(), |caveat| format!("{proved} {caveat}"))
        }
        Event::ProofRefused { fault } => format!("An identity proof was refused: {}.", fault.code().replace('_', " ")),
        Event::Identification { .. } => "The bank kept that proof as its record of who the customer is.".to_owned(),
        Event::Revision { jws, .. } => {
            let terms = RevisionClaims::recorded(jws)?;
            format!("The bank signed {} terms: {}", if terms.revision == 1 { "these" } else { "new" }, terms.summary)
        }
        Event::Approval { batch, .. } => format!("The customer's passkey signed those terms{}.", together_with(batch.len().saturating_sub(1))),
        Event::AppApproval { batch, .. } => format!("The customer's key in the bank's app signed those terms{}.", together_with(batch.len().saturating_sub(1))),
        Event::RelayedApproval(said) if said.approver == Approver::User => "The agent said that the customer had approved.".to_owned(),
        Event::RelayedApproval(_) => "The agent said that it had approved, on the customer's instructions.".to_owned(),
        Event::Mandated { agent_signature: None, .. } => "The customer's standing mandate approved it.".to_owned(),
        Event::Mandated { .. } => "The agent signed it, under the customer's standing mandate.".to_owned(),
        Event::MandateDrafted { .. } => "The customer filled in a standing mandate on the bank's page.".to_owned(),
        Event::MandateEnded { why, .. } => format!("A standing mandate ended, because {}.", match why {
            Withdrawal::Disconnect => "the agent was turned off",
            Withdrawal::EndSignIn => "the customer ended the sign-in that it served",
            Withdrawal::LostPhone => "the customer's keys were removed",
            Withdrawal::EndMandate => "the customer ended it",
            Withdrawal::ByAgent => "the agent ended it",
            Withdrawal::KeyRemoved => "the key that signed it was removed",
        }),
        Event::Attempt { number: 1, .. } => "It was sent to the bank's systems.".to_owned(),
        Event::Attempt { .. } => "It was sent again, marked as the same request, because no clear answer had come.".to_owned(),
        Event::Outcome { state, .. } if previous == Some(RecordKind::Settled) => format!("They found that it had {}been carried out.", if matches!(state, OperationState::Performed(_)) { "" } else { "not " }),
        Event::Outcome { state, .. } => describe_outcome(state),
        Event::Overcharged { is_unreadable: true, .. } => "What the bank's systems reported that it took cannot be read.".to_owned(),
        Event::Overcharged { signed, .. } => format!("The bank's systems reported more than the {signed} in its terms."),
        Event::KeyAdded(_) => "A passkey was added for the customer.".to_owned(),
        Event::AppKeyAdded(_) => "A key in the bank's app was added for the customer.".to_owned(),
        Event::AppKeyRemoved { .. } => "A key in the bank's app was removed.".to_owned(),
        Event::KeysRemoved { keeps_others: true, .. } => "The customer signed in at the bank and removed one of their passkeys.".to_owned(),
        Event::KeysRemoved { login: None, .. } => format!("The customer's passkeys were removed by {who}."),
        Event::Settled { by, .. } => format!("Its outcome was settled by {}, in place of any that it had before.", by.unnamed()),
        Event::Viewed => format!("The customer's records were looked at by {who}."),
        Event::Register(change) => format!("{change} by {who}."),
        Event::Staff(action) => format!("{action} by {who}."),
        Event::KeysRemoved { .. } => "The customer reported their phone lost, and their passkeys were removed.".to_owned(),
        Event::Notice(dispute) => describe_notice(dispute, &who, &BankTime(zone.clone())),
        Event::DisputeClosed { dispute, absorbed_by: Some(other) } => format!("{dispute} was made part of {other} by {who}."),
        Event::DisputeClosed { dispute, .. } => format!("{dispute} was closed by {who}."),
        Event::Export(_) => format!("A package of evidence was made for {who}."),
        Event::Erasure(_) => format!("Records whose time had passed were erased by {who}."),
        Event::Pruned { .. } => format!("Routine records whose time had passed were deleted by {who}."),
        Event::Hold(hold) => format!("The records of {} were put on hold ({}) by {who}.", hold.customer, hold.reason),
        Event::HoldReleased { customer } => format!("The hold on the records of {customer} was released by {who}."),
        Event::Tally { calls, .. } => format!("{calls} further requests came too fast, and were refused."),
        Event::Lookup { .. } | Event::CredentialCheck | Event::Feedback { .. } | Event::Intent { .. } | Event::Receipt { .. } | Event::Alert { .. } => return None,
    })
}

fn describe_notice(dispute: &Dispute, who: &str, time: &BankTime) -> String {
    let id = &dispute.id;
    let notified = time.moment(dispute.notified);
    let requests = match dispute.operations.len() {
        1 => "1 request".to_owned(),
        count => format!("{count} requests"),
    };
    let notice = match dispute.amendment {
        None => format!(
            "A dispute was opened by {who} over {requests}, as {id}. It says that the customer had given notice on {notified}."
        ),
        Some(Amendment::Progressed(step)) => return format!("{id} {step}, as recorded by {who}."),
        Some(Amendment::Added) => format!(
            "A further notice was recorded by {who} in {id}, which is now over {requests}. The earliest notice, of {notified}, stands."
        ),
        Some(Amendment::Corrected { notified_before }) if notified_before != dispute.notified => format!(
            "{id} was corrected by {who}, and is over {requests}. The time of notice was changed from {} to {notified}. The reason is in the bank's own journal.",
            time.moment(notified_before)
        ),
        Some(Amendment::Corrected { .. }) => format!(
            "{id} was corrected by {who}, and is over {requests}. The notice of {notified} stands. The reason is in the bank's own journal."
        ),
    };
    let facts = &dispute.circumstances;
    let sentences = [
        Some(notice),
        facts.learned.map(|at| format!("The customer learned of the loss on {}.", time.moment(at))),
        facts.statement_sent.map(|on| format!("The statement was sent on {}.", day(on))),
        facts.business_account.then(|| "The account is a business's.".to_owned()),
        facts.new_account.then(|| "The account was new.".to_owned()),
    ];
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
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
        Code::BankRefused => "the bank's systems refused it".to_owned(),
        Code::OverLimit => "it was over a spending limit".to_owned(),
        code => code.as_str().replace('_', " "),
    }
}

fn describe_call(call: &CallRecord) -> String {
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
        Some(Code::FileRequired) => format!("{asked} It was told that the customer must choose a file."),
        Some(Code::IntentRequired) => format!("{asked} It was told to sign it."),
        Some(code) => format!("{asked} It was refused: {}.", reason(code)),
    }
}

fn describe_outcome(state: &OperationState) -> String {
    match state {
        // Format 1 did not count the bank's updates.
        OperationState::Performed(receipt)
            if receipt.updates > 0 || receipt.bank_status != receipt.first_status =>
        {
            let status = receipt.bank_status.iter().map(|status| format!("the status “{status}”"));
            let news: Vec<_> = status.chain(receipt.charged.and_then(ChargedAmounts::in_words)).collect();
            if news.is_empty() {
                "The bank's systems confirmed it.".to_owned()
            } else {
                format!("The bank's systems later reported {}.", news.join(", with "))
            }
        }
        OperationState::Performed(_) => "The bank accepted it.".to_owned(),
        OperationState::Unknown => "No clear answer came, so its outcome was unknown.".to_owned(),
        OperationState::Declined => "The customer declined it.".to_owned(),
        OperationState::Failed(why) => format!("It failed: {}.", reason(why.code)),
        OperationState::Cancelled(why) if state.is_forgotten() => why.description.clone(),
        state => format!("It was not done: it was {}.", state.status().as_str()),
    }
}
