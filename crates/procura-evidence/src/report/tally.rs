//! What is proven, what rests on the bank's word, and what is missing.

use procura_rules::operation::State;
use procura_rules::text::moment;

use crate::verify::{Authority, Case, SoundChain, Story, Tally};

fn count(number: impl TryInto<u64>, one: &str, several: &str) -> Option<String> {
    match number.try_into().ok()? {
        0 => None,
        1 => Some(format!("1 {one}")),
        number => Some(format!("{number} {several}")),
    }
}

pub(crate) fn account(case: &Case<'_>) -> Tally {
    let requests = |holds: &dyn Fn(&Story) -> bool| {
        count(super::subjects(case).filter(|story| holds(story)).count(), "request", "requests")
    };
    let is_performed = |story: &Story| matches!(story.outcome, Some(State::Performed(_)));
    let signed = requests(&|story| matches!(story.authority, Authority::Signed { .. }));
    let mandated = requests(&|story| matches!(story.authority, Authority::Mandate { .. }));
    let has_layers = |story: &Story| {
        story.layers.is_some() || matches!(story.authority, Authority::Mandate { agent_signed: true, .. })
    };
    let records: i64 = case.chains.iter().map(|chain| chain.length).sum();
    let (log, made_at) = (&case.checkpoint, moment(case.made_at));

    let proven = [
        Some(format!(
            "These {records} records are whole and in order, up to the making of this package on {made_at}."
        )),
        Some(format!(
            "They are in the bank's log, {}, at a checkpoint of {} records that the bank signed.",
            log.origin(),
            log.head().size
        )),
        Some(
            "None of them that tells of a consent, key, mandate, notice or disconnect is withheld."
                .to_owned(),
        ),
        requests(&|_| true).map(|requests| {
            format!("The bank signed the terms of {requests}, naming the agent and the customer.")
        }),
        signed
            .as_ref()
            .map(|requests| format!("A key enrolled for the customer signed the exact terms of {requests}.")),
        mandated.as_ref().map(|requests| {
            format!("For {requests}, the mandate's own terms and signature are here, and were checked.")
        }),
        requests(&has_layers).map(|requests| {
            format!("For {requests}, the signed record of intent (Verifiable Intent) is sound and agrees with the terms.")
        }),
        requests(&|story| story.has_receipt)
            .map(|requests| format!("The bank signed a receipt for {requests}, on the same terms.")),
    ];
    let on_the_banks_word = [
        signed.or(mandated).map(|_| "That the key belongs to the customer, and that the screen showed them the terms which it signed.".to_owned()),
        Some("That it was the customer who signed in and connected the agent, and what the consent page showed.".to_owned()),
        Some("Who the agent is and who answers for it, and that the agent made these calls.".to_owned()),
        (!case.identities.is_empty()).then(|| "The credential's number, that it had not been revoked, and that the person in it is the customer.".to_owned()),
        requests(&|story| story.acted_at().is_some()).map(|_| "What the bank's own systems did with each request.".to_owned()),
        Some("That the bank recorded all that happened, and did not delete the latest records and carry on without them. An earlier package, or an audit of its database, would show if it had.".to_owned()),
        Some("Every date and time. A checkpoint that somebody else kept can show that a record existed by then.".to_owned()),
    ];
    let total = |of: fn(&SoundChain) -> usize| case.chains.iter().map(of).sum::<usize>();
    let missing = [
        requests(&|story| {
            story.acted_at().is_some()
                && !matches!(story.authority, Authority::Signed { .. } | Authority::Mandate { .. })
        })
        .map(|requests| format!("The customer's signature on {requests}.")),
        requests(&|story| story.acted_at().is_some() && !is_performed(story))
            .map(|requests| format!("The outcome of {requests}.")),
        requests(&|story| is_performed(story) && !story.has_receipt)
            .map(|requests| format!("The bank's receipt for {requests}.")),
        requests(&|story| {
            story.proof.is_some_and(|id| case.identities.iter().all(|identity| identity.id != id))
        })
        .map(|requests| format!("The identity proof behind {requests}.")),
        count(total(|chain| chain.withheld), "read or export", "reads and exports")
            .map(|reads| format!("The content of {reads} with no bearing on this, left out for privacy.")),
        count(total(|chain| chain.erased), "record", "records").map(|records| {
            format!("The content of {records}, which the bank says it erased when their time had passed.")
        }),
        case.chains
            .iter()
            .any(|chain| chain.has_erased_operations)
            .then(|| "Erased requests, which could not be counted against the limits.".to_owned()),
    ];
    Tally {
        proven: proven.into_iter().flatten().collect(),
        on_the_banks_word: on_the_banks_word.into_iter().flatten().collect(),
        missing: missing.into_iter().flatten().collect(),
    }
}
