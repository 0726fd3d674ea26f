//! The auditor. For each of the README's promises, it compares the gateway's records with the bank's ledger and with
//! what the clients saw.

mod outcomes;
mod payments;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use anyhow::{Result, ensure};
use procura_rules::operation::OperationStatus;

use crate::bank_proxy::BankRequestKind;
use crate::client::GET_OPERATION;
use crate::evidence::Evidence;
use crate::history::{ObservedCall, REFRESH, ReportedOutcome};
use crate::mock_bank::{LedgerPayment, Reversal};

/// The result of one check.
struct AuditFinding {
    /// How much the check examined, so that a reader can see that it did not pass for lack of cases.
    summary: String,
    /// One line for each time that the promise was broken.
    breaches: Vec<String>,
}

/// One check of the evidence.
struct AuditCheck {
    /// The number that the promise has in the README.
    promise: u8,
    name: &'static str,
    run: fn(&Evidence) -> AuditFinding,
    /// Changes to the evidence, each of which must make the check fail. Two checks have none, since they only report
    /// what was found while the evidence was gathered.
    forgeries: &'static [fn(&mut Evidence)],
}

const CHECKS: &[AuditCheck] = &[
    AuditCheck {
        promise: 1,
        name: "Two actors",
        run: two_actors,
        forgeries: &[|forged| forged.records.grants.values_mut().for_each(|grant| grant.calls.clear())],
    },
    AuditCheck {
        promise: 2,
        name: "Recorded first",
        run: recorded_first,
        forgeries: &[|forged| {
            forged.records.operations.values_mut().for_each(|operation| operation.attempts.clear())
        }],
    },
    AuditCheck {
        promise: 3,
        name: "Inside the grant",
        run: payments::inside_the_grant,
        forgeries: &[
            |forged| forged.history.grant_histories.values_mut().for_each(|grant| grant.day_cents = 99),
            |forged| {
                forged.history.grant_histories.values_mut().for_each(|grant| grant.budget_cents = Some(99))
            },
        ],
    },
    AuditCheck {
        promise: 3,
        name: "Overcharges count",
        run: payments::overcharges_count,
        forgeries: &[|forged| {
            forged.ledger.iter_mut().for_each(|paid| paid.extra_amount_cents = i32::MAX.into());
            forged.history.payment_requests.values_mut().for_each(|request| request.began = Instant::now());
        }],
    },
    AuditCheck {
        promise: 4,
        name: "Signed by the customer",
        run: payments::signed,
        forgeries: &[|forged| forged.alter_a_payment(|paid| paid.order.amount += 1)],
    },
    AuditCheck {
        promise: 4,
        name: "To the signed account",
        run: payments::to_the_signed_account,
        forgeries: &[|forged| forged.alter_a_payment(|paid| paid.terms.account_number += 10_000)],
    },
    AuditCheck {
        promise: 4,
        name: "At the signed fee",
        run: payments::at_the_signed_fee,
        forgeries: &[|forged| forged.alter_a_payment(|paid| paid.terms.fee_cents += 1)],
    },
    AuditCheck {
        promise: 5,
        name: "At most once",
        run: payments::at_most_once,
        forgeries: &[|forged| {
            forged.ledger.extend(forged.ledger.iter().find(|paid| paid.is_in_effect()).cloned())
        }],
    },
    AuditCheck {
        promise: 5,
        name: "As often as meant",
        run: payments::as_often_as_meant,
        // As if every request had been a retry of the first wanted payment.
        forgeries: &[|forged| {
            forged.history.payment_requests.values_mut().for_each(|request| request.wanted_payment = 0)
        }],
    },
    AuditCheck {
        promise: 5,
        name: "No refusal is performed",
        run: outcomes::no_refusal_is_performed,
        forgeries: &[
            |forged| forged.alter_reports(|report| report.operation.push('x')),
            |forged| {
                forged.history.calls.clear();
                forged
                    .records
                    .operations
                    .values_mut()
                    .for_each(|operation| operation.status = Some(OperationStatus::Failed));
                forged.ledger.clear();
            },
        ],
    },
    AuditCheck {
        promise: 5,
        name: "No payment is failed",
        run: outcomes::no_payment_is_failed,
        forgeries: &[
            |forged| forged.alter_reports(|report| report.is_performed = false),
            |forged| {
                forged
                    .records
                    .operations
                    .values_mut()
                    .for_each(|operation| operation.status = Some(OperationStatus::Failed))
            },
        ],
    },
    AuditCheck {
        promise: 6,
        name: "Off means off",
        run: off_means_off,
        forgeries: &[|forged| {
            let start = forged.bank_requests.first().map(|received| received.at);
            forged.history.grant_histories.values_mut().for_each(|grant| grant.ended = start);
        }],
    },
    AuditCheck {
        promise: 7,
        name: "Checkable by a stranger",
        run: |evidence| AuditFinding {
            summary: format!("{} records on grants", evidence.records.count),
            breaches: evidence.unsound.clone(),
        },
        forgeries: &[],
    },
    AuditCheck {
        promise: 7,
        name: "Reversals show",
        run: outcomes::reversals_show,
        forgeries: &[
            |forged| forged.reverse_and_ask(Reversal::Returned),
            |forged| forged.reverse_and_ask(Reversal::Rejected),
        ],
    },
    AuditCheck {
        promise: 7,
        name: "Overcharges show",
        run: outcomes::overcharges_show,
        forgeries: &[|forged| forged.alter_a_payment(|paid| paid.extra_fee_cents = 1)],
    },
    AuditCheck {
        promise: 8,
        name: "No secrets astray",
        run: |evidence| AuditFinding {
            summary: evidence.leaks.summary(),
            breaches: evidence.leaks.found.clone(),
        },
        forgeries: &[],
    },
    AuditCheck {
        promise: 9,
        name: "Closed on failure",
        run: closed_on_failure,
        forgeries: &[|forged| {
            forged
                .history
                .outages
                .extend(forged.bank_requests.first().map(|received| received.at..Instant::now()))
        }],
    },
];

/// Runs every check and prints a line for each. Fails if any promise was broken.
pub(crate) fn report(evidence: &Evidence) -> Result<()> {
    let mut broken = 0;
    for AuditCheck { promise, name, run, .. } in CHECKS {
        let AuditFinding { summary, breaches } = run(evidence);
        println!("{promise}. {name:25}{:8}{summary}", if breaches.is_empty() { "kept" } else { "BROKEN" });
        breaches.iter().take(3).for_each(|breach| println!("   one of {}: {breach}", breaches.len()));
        broken += usize::from(!breaches.is_empty());
    }
    ensure!(broken == 0, "{broken} of the auditor's checks failed");
    Ok(())
}

/// Tests the checks themselves against forged evidence, since a check that can no longer fail would pass every run.
pub(crate) fn check_forgeries_are_caught(evidence: &Evidence) -> Result<()> {
    let mut noticed = 0;
    for AuditCheck { name, run, forgeries, .. } in CHECKS {
        for (number, forge) in (1..).zip(*forgeries) {
            let mut forged = evidence.clone();
            forge(&mut forged);
            ensure!(!run(&forged).breaches.is_empty(), "the check \"{name}\" passed its forgery {number}");
            noticed += 1;
        }
    }
    println!("The auditor noticed all {noticed} forgeries of this evidence");
    Ok(())
}

/// The changes that forgeries are made of.
impl Evidence {
    fn alter_a_payment(&mut self, alter: fn(&mut LedgerPayment)) {
        self.ledger.iter_mut().find(|paid| paid.extra_cents() == 0).map(alter);
    }

    fn alter_reports(&mut self, alter: fn(&mut ReportedOutcome)) {
        self.history.calls.iter_mut().filter_map(|call| call.report.as_mut()).for_each(alter);
    }

    /// As if the bank had undone every payment, and each answer had come at once to a question about that.
    fn reverse_and_ask(&mut self, reversal: Reversal) {
        self.ledger.iter_mut().for_each(|paid| paid.reversal = Some(reversal));
        for call in &mut self.history.calls {
            call.action = GET_OPERATION;
            call.during.end = call.during.start;
        }
    }
}

fn sums<K: Ord>(parts: impl IntoIterator<Item = (K, i64)>) -> BTreeMap<K, i64> {
    let mut sums = BTreeMap::new();
    parts.into_iter().for_each(|(key, part)| *sums.entry(key).or_default() += part);
    sums
}

fn exceeds(count: i64, other: Option<usize>) -> bool {
    usize::try_from(count).is_ok_and(|count| count > other.unwrap_or(0))
}

impl Evidence {
    /// When each call first led to a request at the bank.
    fn reached_bank(&self) -> HashMap<u128, Instant> {
        self.bank_requests.iter().rev().filter_map(|received| Some((received.trace?, received.at))).collect()
    }
}

pub(crate) fn describe(call: &ObservedCall) -> String {
    format!("{} of grant {} got {:?} {}", call.action, call.grant_index, call.status, call.error)
}

/// Checks that every call which was answered has a record that names its agent and its customer.
fn two_actors(evidence: &Evidence) -> AuditFinding {
    let calls =
        evidence.history.calls.iter().filter(|call| call.action != REFRESH && call.was_acknowledged());
    let answered = sums(calls.map(|call| ((call.grant_index, call.action), 1)));
    let breaches = answered.iter().filter_map(|((grant_index, action), count)| {
        let recorded =
            evidence.records.grants.get(grant_index).and_then(|grant| grant.calls.get(*action).copied());
        exceeds(*count, recorded)
            .then(|| format!("grant {grant_index} had {count} answers to {action}, and {recorded:?} records"))
    });
    // Counts alone could hide a lost record behind that of a call which got no answer.
    let payments = evidence
        .history
        .calls
        .iter()
        .filter(|call| call.was_acknowledged() && !matches!(call.status, Some(401 | 429)));
    let lost = sums(payments.filter_map(|call| Some((call.memo.as_ref()?, 1))))
        .into_iter()
        .filter(|(memo, count)| exceeds(*count, evidence.records.calls_by_memo.get(*memo).copied()));
    let lost = lost.map(|(memo, count)| format!("{memo} has fewer records than its {count} answers"));
    AuditFinding {
        summary: format!("{} answered calls", answered.values().sum::<i64>()),
        breaches: breaches.chain(lost).collect(),
    }
}

/// Checks that every request which reached the bank has a record, whichever node died.
fn recorded_first(evidence: &Evidence) -> AuditFinding {
    let mut payments = Vec::new();
    let mut reads = Vec::new();
    for received in &evidence.bank_requests {
        match &received.kind {
            BankRequestKind::Payment { key, hash, .. } => payments.push(((key, *hash), 1)),
            BankRequestKind::Payees { grant } => reads.push((grant, 1)),
            BankRequestKind::Quote { .. } | BankRequestKind::LookUp { .. } | BankRequestKind::Other => {}
        }
    }
    let summary = format!("{} requests to pay and {} reads at the bank", payments.len(), reads.len());
    let unrecorded = sums(payments).into_iter().filter_map(|((key, hash), count)| {
        let operation = evidence.records.operations.get(key);
        let recorded =
            operation.map(|operation| operation.attempts.iter().filter(|sent| **sent == hash).count());
        exceeds(count, recorded)
            .then(|| format!("{key} came {count} times, with {recorded:?} records of those bytes"))
    });
    let admitted: HashMap<_, _> =
        evidence.records.grants.values().map(|grant| (&grant.id, grant.reads_admitted)).collect();
    let unadmitted =
        sums(reads).into_iter().filter(|(grant, count)| exceeds(*count, admitted.get(grant).copied()));
    AuditFinding {
        summary,
        breaches: unrecorded
            .chain(
                unadmitted.map(|(grant, count)| format!("{grant} has fewer records than its {count} reads")),
            )
            .collect(),
    }
}

/// Checks that no call which began after a disconnect had returned was admitted.
fn off_means_off(evidence: &Evidence) -> AuditFinding {
    let history = &evidence.history;
    let reached = evidence.reached_bank();
    let ended = |call: &ObservedCall| history.grant_histories.get(&call.grant_index)?.ended;
    let late: Vec<_> = history
        .calls
        .iter()
        .filter(|call| ended(call).is_some_and(|ended| ended <= call.during.start))
        .collect();
    let admitted = late.iter().filter(|call| {
        let is_refused = call.status == Some(if call.action == REFRESH { 400 } else { 401 })
            && call.error != "proof_required";
        reached.contains_key(&call.trace) || (call.was_acknowledged() && !is_refused)
    });
    let stale_proofs: Vec<_> = history.calls.iter().filter(|call| call.has_stale_proof).collect();
    let revived = stale_proofs.iter().filter(|call| call.error != "proof_required");
    let ends = || history.grant_histories.iter().filter(|(_, grant)| grant.ended.is_some());
    let open = ends().filter(|(id, _)| {
        evidence.records.grants.get(id).is_none_or(|grant| !grant.has_ended || grant.admitted_after_end > 0)
    });

    let racing =
        history.calls.iter().filter(|call| ended(call).is_some_and(|ended| call.during.contains(&ended)));
    let summary = format!(
        "{} disconnects, {} calls under way at one, {} begun after; {} old proofs shown under a new grant",
        ends().count(),
        racing.count(),
        late.len(),
        stale_proofs.len()
    );
    let breaches = admitted.chain(revived).map(|call| describe(call));
    AuditFinding {
        summary,
        breaches: breaches
            .chain(
                open.map(|(id, _)| {
                    format!("the records of grant {id} go on past its disconnect, or lack it")
                }),
            )
            .collect(),
    }
}

/// Checks that no call was served while the store could not be written.
fn closed_on_failure(evidence: &Evidence) -> AuditFinding {
    let reached = evidence.reached_bank();
    let mut breaches = Vec::new();
    let mut begun = 0;
    let mut refused = 0;
    for outage in &evidence.history.outages {
        for call in evidence.history.calls.iter().filter(|call| outage.contains(&call.during.start)) {
            let is_over = call.during.end < outage.end;
            begun += 1;
            refused += usize::from(is_over && call.status == Some(503));
            // A refresh of a token that has ended is refused without a write.
            let is_excused =
                call.action == REFRESH && (call.status == Some(400) || evidence.history.may_have_room);
            let is_answered = is_over && call.was_acknowledged() && !is_excused;
            if is_answered || reached.get(&call.trace).is_some_and(|at| *at < outage.end) {
                breaches.push(describe(call));
            }
        }
    }
    let mut summary = format!(
        "{begun} calls begun in {} outages, {refused} answered 503 within them",
        evidence.history.outages.len()
    );
    // A call may go on if its record did fit on the full disk, so there must be a record for each that went on.
    let fitted = evidence.history.records_that_fit;
    if fitted > 0 {
        summary += &format!("; {fitted} records still fitted, and {} calls went on", breaches.len());
    }
    if breaches.len() <= fitted {
        breaches.clear();
    }
    AuditFinding { summary, breaches }
}
