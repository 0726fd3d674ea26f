//! Checks that compare the bank's ledger with the outcomes that the gateway gave agents and put in its records.

use std::collections::{BTreeSet, HashMap, HashSet};

use procura_rules::operation::OperationStatus;

use super::AuditFinding;
use crate::client::GET_OPERATION;
use crate::cluster::BANK_TIMEOUT;
use crate::evidence::Evidence;
use crate::history::{ObservedCall, ReportedOutcome};
use crate::mock_bank::{LedgerPayment, Reversal};

impl Evidence {
    /// Each final answer about a payment, in the order in which they came.
    pub(super) fn reports(&self) -> impl Iterator<Item = (&ObservedCall, &ReportedOutcome)> {
        self.history.calls.iter().filter_map(|call| Some((call, call.report.as_ref()?)))
    }

    fn paid_by_key(&self) -> HashMap<&str, &LedgerPayment> {
        self.ledger.iter().map(|paid| (paid.key.as_str(), paid)).collect()
    }
}

/// One line for each operation, however often it was reported.
fn once_each(breaches: impl Iterator<Item = String>) -> Vec<String> {
    breaches.collect::<BTreeSet<_>>().into_iter().collect()
}

pub(super) fn no_refusal_is_performed(evidence: &Evidence) -> AuditFinding {
    let paid = evidence.paid_by_key();
    let reported = evidence.reports().filter(|(_, report)| report.is_performed);
    let reported = reported.map(|(_, report)| report.operation.as_str());
    // A mandate is performed too, and is never sent.
    let sent = || evidence.records.operations.iter().filter(|(_, operation)| !operation.attempts.is_empty());
    let recorded = sent().filter(|(_, operation)| {
        operation.has_receipt || operation.status == Some(OperationStatus::Performed)
    });
    let claimed = reported.chain(recorded.map(|(id, _)| id.as_str()));
    let breaches = claimed.filter(|id| !paid.contains_key(id));

    let unpaid = || sent().filter(|(id, _)| !paid.contains_key(id.as_str()));
    let unknown =
        unpaid().filter(|(_, operation)| operation.status == Some(OperationStatus::Unknown)).count();
    AuditFinding {
        summary: format!("{} were sent and never made, of which {unknown} stay unknown", unpaid().count()),
        breaches: once_each(
            breaches.map(|id| format!("{id} was reported or receipted as performed, and was never made")),
        ),
    }
}

pub(super) fn no_payment_is_failed(evidence: &Evidence) -> AuditFinding {
    let mut paid = evidence.paid_by_key();
    paid.retain(|_, paid| paid.reversal != Some(Reversal::Rejected));
    let reported = evidence.reports().filter(|(_, report)| !report.is_performed);
    let reported = reported.map(|(_, report)| report.operation.as_str());
    let status = |id: &str| evidence.records.operations.get(id).and_then(|operation| operation.status);
    let recorded = paid.keys().copied().filter(|id| status(id) != Some(OperationStatus::Performed));
    let breaches = reported.filter(|id| paid.contains_key(id)).chain(recorded);
    AuditFinding {
        summary: format!("{} payments that the bank did not reject", paid.len()),
        breaches: once_each(
            breaches.map(|id| format!("{id} was made, and was reported as failed or left {:?}", status(id))),
        ),
    }
}

pub(super) fn reversals_show(evidence: &Evidence) -> AuditFinding {
    let paid = evidence.paid_by_key();
    let disrupted: HashSet<u128> = evidence
        .bank_requests
        .iter()
        .filter(|received| received.was_disrupted)
        .filter_map(|received| received.trace)
        .collect();
    // Where the bank was down or too slow for the question, the gateway can only repeat the last status.
    let could_ask = |call: &ObservedCall| {
        !disrupted.contains(&call.trace) && call.during.end - call.during.start < BANK_TIMEOUT
    };
    let mut asked_about = HashSet::new();
    let mut breaches = Vec::new();
    for (_, report) in evidence.reports().filter(|(call, _)| call.action == GET_OPERATION && could_ask(call))
    {
        let reversal = paid.get(report.operation.as_str()).and_then(|paid| paid.reversal);
        let is_right = match reversal {
            None => !report.is_returned,
            Some(Reversal::Returned) => report.is_returned,
            Some(Reversal::Rejected) => !report.is_performed,
        };
        if reversal.is_some() {
            asked_about.insert(&report.operation);
        }
        if !is_right {
            breaches
                .push(format!("the ledger has the reversal {reversal:?}, and the agent was told {report:?}"));
        }
    }
    let reversed = evidence.ledger.iter().filter(|paid| !paid.is_in_effect()).count();
    AuditFinding {
        summary: format!("{reversed} were returned or rejected late, and {} asked about", asked_about.len()),
        breaches: once_each(breaches.into_iter()),
    }
}

pub(super) fn overcharges_show(evidence: &Evidence) -> AuditFinding {
    let paid = evidence.paid_by_key();
    let is_overcharged = |id: &str| paid.get(id).is_some_and(|paid| paid.extra_cents() > 0);
    let reported = evidence.reports().map(|(_, report)| report);
    let reported = reported.filter(|report| report.is_overcharged != is_overcharged(&report.operation));
    let recorded = evidence
        .records
        .operations
        .iter()
        .filter(|(id, operation)| operation.is_overcharged != is_overcharged(id));
    let breaches = reported.map(|report| &report.operation).chain(recorded.map(|(id, _)| id));
    let count = paid.keys().filter(|id| is_overcharged(id)).count();
    AuditFinding {
        summary: format!("{count} took more than was signed"),
        breaches: once_each(breaches.map(|id| {
            format!(
                "{id} has overcharged = {}, and an answer or its records say otherwise",
                is_overcharged(id)
            )
        })),
    }
}
