//! What is proven, what rests on the bank's word, and what is missing.

use std::collections::BTreeSet;

use procura_rules::record::Event;

use crate::bank_time::BankTime;
use crate::examine::ExaminedPackage;
use crate::replay::{CheckedIdentityProof, OperationHistory, RecordedApproval, VerifiedChain};

/// How far the evidence goes, in sentences.
#[derive(Clone, Debug, Default)]
pub struct EvidenceSummary {
    /// What the package proves without relying on the bank.
    pub proven: Vec<String>,
    /// What the package states, but only the bank vouches for.
    pub on_the_banks_word: Vec<String>,
    /// What the package does not show.
    pub missing: Vec<String>,
}

impl EvidenceSummary {
    pub(crate) fn add_identity(&mut self, time: &BankTime, identity: &CheckedIdentityProof) {
        let issuer = &identity.identification.issuer;
        let shown = time.moment(identity.identification.verified_at);
        if identity.is_rooted {
            self.proven.push(format!("The credential shown on {shown} was signed by the issuer “{issuer}”, was valid then, and its holder signed the bank's request."));
        } else {
            self.missing.push(format!("The keys file lacks the root of the issuer “{issuer}”, so the credential shown on {shown} is unchecked."));
        }
    }
}

fn count(number: impl TryInto<u64>, one: &str, several: &str) -> Option<String> {
    match number.try_into().ok()? {
        0 => None,
        1 => Some(format!("1 {one}")),
        number => Some(format!("{number} {several}")),
    }
}

/// How many reads, whose content is not shown, come directly before the first record of one of the package's operations.
fn reads_before_requests(package: &ExaminedPackage<'_>, chain: &VerifiedChain) -> usize {
    let mut unseen: BTreeSet<_> = package.judgements.iter().map(|judgement| &judgement.operation).collect();
    let neighbours = chain.disclosed.iter().zip(chain.disclosed.iter().skip(1));
    neighbours
        .filter(|(_, later)| later.entry.event.operation().is_some_and(|id| unseen.remove(&id)))
        .map(|(earlier, later)| chain.withheld_reads_between(earlier, later))
        .sum()
}

/// For how many of the package's operations it skips the call that asked, which comes directly before the first terms.
fn skipped_requests(package: &ExaminedPackage<'_>, chain: &VerifiedChain) -> usize {
    let mut unseen: BTreeSet<_> = package.judgements.iter().map(|judgement| &judgement.operation).collect();
    let first_terms = chain.disclosed.iter().filter(
        |shown| matches!(&shown.entry.event, Event::Revision { operation, .. } if unseen.remove(operation)),
    );
    first_terms.filter(|shown| chain.skips_before(shown)).count()
}

fn sum(package: &ExaminedPackage<'_>, of: fn(&VerifiedChain) -> i64) -> i64 {
    package.chains.iter().map(of).fold(0, i64::saturating_add)
}

/// What the hashes and the log prove of any package.
pub(super) fn continuity(package: &ExaminedPackage<'_>) -> [String; 2] {
    let log = &package.checkpoint;
    [
        format!(
            "These {} records follow one another {}, up to the making of this package, and each that is shown is as the log has it.",
            sum(package, |chain| chain.listed),
            if sum(package, |chain| chain.skipped) > 0 {
                "with no record of authority or money between them left out"
            } else {
                "with no gap"
            }
        ),
        format!(
            "They are in the bank's log, {}, at a checkpoint of {} records that the bank signed.",
            log.origin(),
            log.head().size
        ),
    ]
}

/// How far any package's times rest on the bank's word.
pub(super) fn dates(package: &ExaminedPackage<'_>) -> &'static str {
    if package.witnessed.is_empty() {
        "Every date and time. A checkpoint that somebody else kept can show that a record existed by then."
    } else {
        "Every date and time that the records give. But witnesses have cosigned the log, and with one's key `procura verify --witness` shows by when each record existed."
    }
}

pub(crate) fn summarize(package: &ExaminedPackage<'_>) -> EvidenceSummary {
    if let Some(application) = &package.application {
        return super::application::summarize(package, application);
    }
    let requests = |holds: &dyn Fn(&OperationHistory) -> bool| {
        count(super::subjects(package).filter(|recorded| holds(recorded)).count(), "request", "requests")
    };
    let is_performed = |recorded: &OperationHistory| recorded.receipt().is_some();
    let export = &package.manifest.export;
    let has_event = |holds: fn(&Event) -> bool| {
        package.chains.iter().flat_map(|chain| &chain.disclosed).any(|shown| holds(&shown.entry.event))
    };
    let signed = requests(&|recorded| matches!(recorded.authority, RecordedApproval::Signed { .. }));
    let mandated = requests(&|recorded| {
        let RecordedApproval::Mandate { mandate, .. } = &recorded.authority else { return false };
        package
            .operation(mandate)
            .is_some_and(|(_, mandate)| matches!(mandate.authority, RecordedApproval::Signed { .. }))
    });
    let has_layers = |recorded: &OperationHistory| {
        recorded.layers.is_some()
            || matches!(recorded.authority, RecordedApproval::Mandate { agent_signed: true, .. })
    };
    let skipped = count(sum(package, |chain| chain.skipped), "routine record", "routine records");
    let has_erased_authority = package.chains.iter().any(|chain| chain.has_erased_authority);

    let proven = [
        Some(format!(
            "None of them that tells of a consent, key, mandate, notice or disconnect is withheld{}.",
            if has_erased_authority { ", but for those that the bank says it erased" } else { "" }
        )),
        requests(&|_| true).map(|requests| {
            format!("The bank signed the terms of {requests}, naming the agent and the customer.")
        }),
        signed
            .as_ref()
            .map(|requests| format!("A key that the bank had enrolled for the customer signed the exact terms of {requests}.")),
        mandated.as_ref().map(|requests| {
            format!("For {requests}, the mandate's own terms and signature are here, and were checked.")
        }),
        requests(&has_layers).map(|requests| {
            format!("For {requests}, the signed record of intent (Verifiable Intent) is sound and agrees with the terms.")
        }),
        requests(&|recorded| recorded.has_receipt)
            .map(|requests| format!("The bank signed a receipt for {requests}, on the same terms. A receipt does not say what happened after it was signed.")),
    ];
    let on_the_banks_word = [
        signed.or(mandated).map(|_| "That the key belongs to the customer, and that the screen showed them the terms which it signed.".to_owned()),
        has_event(|event| matches!(event, Event::Consent { .. })).then(|| "That it was the customer who signed in and connected the agent, and what the consent page showed.".to_owned()),
        has_event(|event| matches!(event, Event::MediatedSignIn { .. })).then(|| "That the agent had the customer's password. Nothing here shows who gave it to the agent.".to_owned()),
        Some("Who the agent is and who answers for it, and that the agent made these calls.".to_owned()),
        (!package.identities.is_empty()).then(|| "The credential's number, that it had not been revoked, and that the person in it is the customer.".to_owned()),
        requests(&|recorded| recorded.sent_at.is_some()).map(|_| "What the bank's own systems did with each request, and every amount and status that they reported.".to_owned()),
        requests(&|recorded| recorded.acted_at().is_none() && !recorded.is_forgotten())
            .map(|requests| format!("That no money moved and nothing was done for {requests}, and why. The account's statement would show otherwise.")),
        requests(&OperationHistory::is_returned).map(|requests| format!("That the money of {requests} came back.")),
        requests(&|recorded| recorded.is_settled_by_staff).map(|requests| format!("What the bank's staff found to be the outcome of {requests}.")),
        package.disputes.iter().next().map(|_| "When the customer gave notice, and the other facts of the dispute, which the bank's staff entered.".to_owned()),
        Some("That the bank recorded all that happened, and did not delete the latest records and carry on without them. An earlier package, or an audit of its database, would show if it had.".to_owned()),
        package.chains.iter().any(|chain| chain.skips_in_format_1).then(|| "That the records which are skipped from before the bank upgraded to format 2 were all routine. The bank committed to that only with its first record of authority or money after the upgrade, which may be the record of this very package. A package from before the upgrade, or an audit of its database, would show if one was not.".to_owned()),
        Some(dates(package).to_owned()),
    ];
    let total = |of: fn(&VerifiedChain) -> usize| package.chains.iter().map(of).sum::<usize>();
    let missing = [
        requests(&|recorded| {
            recorded.acted_at().is_some()
                && !matches!(recorded.authority, RecordedApproval::Signed { .. } | RecordedApproval::Mandate { .. })
        })
        .map(|requests| format!("The customer's signature on {requests}.")),
        requests(&|recorded| recorded.acted_at().is_some() && !is_performed(recorded) || recorded.is_forgotten())
            .map(|requests| format!("The outcome of {requests}.")),
        requests(&|recorded| recorded.lacks_latest_status(export)).map(|requests| {
            format!("The latest status of {requests}, which the bank's systems did not give when this package was made.")
        }),
        requests(&|recorded| recorded.terms.payment.is_some() && is_performed(recorded) && recorded.charged().amount.is_none())
            .map(|requests| format!("The amount that was taken for {requests}. The sums here use the amount in the terms.")),
        requests(&|recorded| is_performed(recorded) && !recorded.has_receipt)
            .map(|requests| format!("The bank's receipt for {requests}.")),
        requests(&|recorded| {
            recorded.proof.is_some_and(|id| package.identities.iter().all(|identity| identity.id != id))
        })
        .map(|requests| format!("The identity proof behind {requests}.")),
        (export.withholds_identity && has_event(|event| matches!(event, Event::Proof { .. }))).then(|| {
            "The customer's identity credentials, which are left out of this copy. The bank can make one with them, as can the customer after signing in with their second factor.".to_owned()
        }),
        skipped.as_ref().map(|records| {
            format!("{records}, such as reads, polls and refused calls, which are skipped so that their number cannot swell this package, or were deleted when their time had passed.")
        }),
        count(package.chains.iter().map(|chain| skipped_requests(package, chain)).sum::<usize>(), "request", "requests")
            .map(|requests| format!("Among those, the agent's own call for {requests}. Only the terms that the bank signed show what it asked for.")),
        count(total(|chain| chain.withheld), "record", "records").map(|records| {
            format!("The content of {records} of reads, look-ups, views by staff or earlier exports, left out for privacy. Nothing here shows whether they bear on this. The bank can export the whole grant, with the agent's latest reads.")
        }),
        count(package.chains.iter().map(|chain| reads_before_requests(package, chain)).sum::<usize>(), "read", "reads")
            .map(|reads| format!("Among those, {reads} that the agent made directly before a request here, which may show what led to it.")),
        count(total(|chain| chain.erased), "record", "records").map(|records| {
            format!("The content of {records}, which the bank says it erased when their time had passed.")
        }),
        package.chains
            .iter()
            .any(|chain| chain.has_erased_operations)
            .then(|| "Erased requests, which could not be counted against the limits.".to_owned()),
    ];
    EvidenceSummary {
        proven: continuity(package).into_iter().chain(proven.into_iter().flatten()).collect(),
        on_the_banks_word: on_the_banks_word.into_iter().flatten().collect(),
        missing: missing.into_iter().flatten().collect(),
    }
}
