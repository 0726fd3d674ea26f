//! The auditor. It holds the gateway's records against the bank's books and the clients' notes, promise by promise.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use anyhow::{Result, ensure};
use procura_rules::operation::Status;

use crate::client::PAYMENT_LIMIT_CENTS;
use crate::evidence::{Authority, Evidence, Paid};
use crate::history::{Call, Intent, LifeId, REFRESH};
use crate::load::MANDATED_CENTS;
use crate::tap::Asks;

/// What was looked at, and each breach.
type Finding = (String, Vec<String>);
type Check = fn(&Evidence) -> Finding;
type Forgery = Option<fn(&mut Evidence)>;

/// Each with a change to the evidence that it must notice. Two only pass on what was found in gathering it.
const PROMISES: [(&str, Check, Forgery); 9] = [
    (
        "Two actors",
        two_actors,
        Some(|forged| forged.records.grants.values_mut().for_each(|grant| grant.calls.clear())),
    ),
    (
        "Recorded first",
        recorded_first,
        Some(|forged| {
            forged.records.operations.values_mut().for_each(|operation| operation.attempts.clear())
        }),
    ),
    (
        "Inside the grant",
        inside_the_grant,
        Some(|forged| forged.history.lives.values_mut().for_each(|life| life.day_cents = 99)),
    ),
    (
        "Signed by the customer",
        signed,
        Some(|forged| forged.ledger.iter_mut().take(1).for_each(|paid| paid.amount += 1)),
    ),
    ("At most once", at_most_once, Some(|forged| forged.ledger.extend(forged.ledger.first().cloned()))),
    (
        "Off means off",
        off_means_off,
        Some(|forged| {
            let start = forged.arrivals.first().map(|arrival| arrival.at);
            forged.history.lives.values_mut().for_each(|life| life.ended = start);
        }),
    ),
    (
        "Checkable by a stranger",
        |evidence| (format!("{} records on grants", evidence.records.count), evidence.unsound.clone()),
        None,
    ),
    (
        "No secrets astray",
        |evidence| (format!("{} secrets", evidence.history.secrets.len()), evidence.leaks.clone()),
        None,
    ),
    (
        "Closed on failure",
        closed_on_failure,
        Some(|forged| {
            forged.history.outages.extend(forged.arrivals.first().map(|arrival| arrival.at..Instant::now()))
        }),
    ),
];

pub(crate) fn report(evidence: &Evidence) -> Result<()> {
    let mut broken = 0;
    for (number, (name, check, _)) in (1..).zip(PROMISES) {
        let (seen, breaches) = check(evidence);
        println!("{number}. {name:24}{:8}{seen}", if breaches.is_empty() { "kept" } else { "BROKEN" });
        breaches.iter().take(3).for_each(|breach| println!("   one of {}: {breach}", breaches.len()));
        broken += usize::from(!breaches.is_empty());
    }
    ensure!(broken == 0, "{broken} promises were broken");
    Ok(())
}

/// A check that has gone blind would pass every run.
pub(crate) fn doubt_itself(evidence: &Evidence) -> Result<()> {
    for (name, check, forge) in PROMISES {
        let Some(forge) = forge else { continue };
        let mut forged = evidence.clone();
        forge(&mut forged);
        ensure!(!check(&forged).1.is_empty(), "the check of \"{name}\" passed forged evidence");
    }
    Ok(())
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
    /// Each movement, with the memo that it came with and what the agent meant by that.
    fn payments(&self) -> Vec<(&Paid, &str, Option<&Intent>)> {
        let asked = self.arrivals.iter().filter_map(|arrival| match &arrival.asks {
            Asks::Payment { key, memo, .. } => Some((key, memo.as_str())),
            _ => None,
        });
        let memos: HashMap<_, _> = asked.collect();
        let memo = |paid: &Paid| memos.get(&paid.idempotency_key).copied().unwrap_or_default();
        self.ledger.iter().map(|paid| (paid, memo(paid), self.history.intents.get(memo(paid)))).collect()
    }

    /// When each call first led to a request at the bank.
    fn reached_bank(&self) -> HashMap<u128, Instant> {
        self.arrivals.iter().rev().filter_map(|arrival| Some((arrival.trace?, arrival.at))).collect()
    }

    fn authority(&self, operation: &str) -> Option<&Authority> {
        Some(&self.records.operations.get(operation)?.authority.as_ref()?.0)
    }
}

fn describe(call: &Call) -> String {
    format!("{} of life {} got {:?} {}", call.action, call.life, call.status, call.error)
}

/// No call that was answered has lost its record.
fn two_actors(evidence: &Evidence) -> Finding {
    let calls =
        evidence.history.calls.iter().filter(|call| call.action != REFRESH && call.was_acknowledged());
    let answered = sums(calls.map(|call| ((call.life, call.action), 1)));
    let breaches = answered.iter().filter_map(|((life, action), count)| {
        let recorded = evidence.records.grants.get(life).and_then(|grant| grant.calls.get(*action).copied());
        exceeds(*count, recorded)
            .then(|| format!("life {life} had {count} answers to {action}, and {recorded:?} records"))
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
    (format!("{} answered calls", answered.values().sum::<i64>()), breaches.chain(lost).collect())
}

/// Whichever node died, nothing reached the bank that has no record.
fn recorded_first(evidence: &Evidence) -> Finding {
    let (mut payments, mut reads) = (Vec::new(), Vec::new());
    for arrival in &evidence.arrivals {
        match &arrival.asks {
            Asks::Payment { key, hash, .. } => payments.push(((key, *hash), 1)),
            Asks::Payees { grant } => reads.push((grant, 1)),
            Asks::Other => {}
        }
    }
    let seen = format!("{} requests to pay and {} reads at the bank", payments.len(), reads.len());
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
    (
        seen,
        unrecorded
            .chain(
                unadmitted.map(|(grant, count)| format!("{grant} has fewer records than its {count} reads")),
            )
            .collect(),
    )
}

fn inside_the_grant(evidence: &Evidence) -> Finding {
    let (mut breaches, mut spent) = (Vec::new(), Vec::<((LifeId, bool), i64)>::new());
    for (paid, memo, intent) in evidence.payments() {
        let Some((id, life)) = intent.and_then(|intent| evidence.history.lives.get_key_value(&intent.life))
        else {
            continue;
        };
        if paid.account_id != format!("chk-{}", life.customer) || paid.amount > PAYMENT_LIMIT_CENTS {
            breaches.push(format!("{memo} took {} cents from {}", paid.amount, paid.account_id));
        }
        let is_mandated = matches!(evidence.authority(&paid.idempotency_key), Some(Authority::Mandate(_)));
        spent.extend(
            [false]
                .into_iter()
                .chain(is_mandated.then_some(true))
                .map(|of_budget| ((*id, of_budget), paid.amount)),
        );
    }
    let mut reached = 0;
    for ((id, of_budget), cents) in sums(spent) {
        let life = evidence.history.lives.get(&id);
        let limit = life
            .and_then(|life| if of_budget { life.budget_cents } else { Some(life.day_cents) })
            .unwrap_or(0);
        reached += usize::from(limit - cents < 300);
        breaches.extend(
            (cents > limit).then(|| format!("life {id} spent {cents} cents against a limit of {limit}")),
        );
    }
    (format!("{reached} limits and budgets spent to the end"), breaches)
}

fn signed(evidence: &Evidence) -> Finding {
    let (mut breaches, mut mandated) = (Vec::new(), 0);
    for (paid, memo, intent) in evidence.payments() {
        let approved = evidence
            .records
            .operations
            .get(&paid.idempotency_key)
            .and_then(|operation| operation.authority.as_ref());
        let is_sound = approved.zip(intent).is_some_and(|((by, terms), intent)| {
            let is_as_paid = terms.as_ref().is_some_and(|terms| {
                (terms.amount.minor_units(), terms.account.as_str(), &terms.payee)
                    == (paid.amount, paid.account_id.as_str(), &paid.payee)
            });
            let is_authorized = match by {
                Authority::Passkey => intent.was_signed,
                Authority::Mandate(mandate) => {
                    mandated += 1;
                    evidence.authority(mandate) == Some(&Authority::Passkey) && paid.amount <= MANDATED_CENTS
                }
            };
            is_as_paid && is_authorized && intent.cents == paid.amount
        });
        breaches.extend(
            (!is_sound).then(|| {
                format!("{memo}, paid as {}, lacks a signature over its terms", paid.idempotency_key)
            }),
        );
    }
    (format!("{} payments, {mandated} of them under mandates", evidence.ledger.len()), breaches)
}

fn at_most_once(evidence: &Evidence) -> Finding {
    let times = sums(evidence.payments().into_iter().map(|(_, memo, _)| (memo, 1)));
    let twice = times
        .iter()
        .filter(|(_, times)| **times > 1)
        .map(|(memo, times)| format!("{memo} was paid {times} times"));
    let misled = evidence.history.intents.iter().filter_map(|(memo, intent)| {
        let was_paid = times.contains_key(memo.as_str());
        intent
            .told_paid
            .contains(&!was_paid)
            .then(|| format!("{memo}: the agent was told otherwise than paid = {was_paid}"))
    });

    let made: HashSet<_> = evidence.ledger.iter().map(|paid| &paid.idempotency_key).collect();
    let operations = || evidence.records.operations.iter();
    let misrecorded = operations().filter_map(|(id, operation)| {
        let is_payment = !operation.attempts.is_empty();
        let is_wrong = match operation.status {
            Some(Status::Approved | Status::Performing) => true,
            Some(Status::Performed) => is_payment && !made.contains(id),
            _ => made.contains(id),
        };
        is_wrong.then(|| format!("{id} was left {:?}, and paid = {}", operation.status, made.contains(id)))
    });
    // The bank would take these for repeats, so its ledger cannot show them.
    let varied = operations().filter(|(_, operation)| {
        operation.attempts.iter().any(|hash| Some(hash) != operation.attempts.first())
    });
    let varied = varied.map(|(id, _)| format!("{id} was sent again with other bytes"));
    let resent = operations().filter(|(_, operation)| operation.attempts.len() > 1).count();
    let unknown = operations().filter(|(_, operation)| operation.status == Some(Status::Unknown)).count();
    let seen = format!("{resent} sent again; {unknown} that the bank never made stay unknown");
    (seen, twice.chain(misled).chain(misrecorded).chain(varied).collect())
}

fn off_means_off(evidence: &Evidence) -> Finding {
    let (history, reached) = (&evidence.history, evidence.reached_bank());
    let ended = |call: &Call| history.lives.get(&call.life)?.ended;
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
    let dead_proofs: Vec<_> = history.calls.iter().filter(|call| call.has_dead_proof).collect();
    let revived = dead_proofs.iter().filter(|call| call.error != "proof_required");
    let ends = || history.lives.iter().filter(|(_, life)| life.ended.is_some());
    let open = ends().filter(|(id, _)| {
        evidence.records.grants.get(id).is_none_or(|grant| !grant.has_ended || grant.admitted_after_end > 0)
    });

    let racing =
        history.calls.iter().filter(|call| ended(call).is_some_and(|ended| call.during.contains(&ended)));
    let seen = format!(
        "{} disconnects, {} calls under way at one, {} begun after; {} old proofs shown under a new grant",
        ends().count(),
        racing.count(),
        late.len(),
        dead_proofs.len()
    );
    let breaches = admitted.chain(revived).map(|call| describe(call));
    (
        seen,
        breaches
            .chain(
                open.map(|(id, _)| format!("the records of life {id} go on past its disconnect, or lack it")),
            )
            .collect(),
    )
}

fn closed_on_failure(evidence: &Evidence) -> Finding {
    let (reached, mut breaches, mut begun, mut refused) = (evidence.reached_bank(), Vec::new(), 0, 0);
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
    (
        format!(
            "{begun} calls begun in {} outages, {refused} answered 503 within them",
            evidence.history.outages.len()
        ),
        breaches,
    )
}
