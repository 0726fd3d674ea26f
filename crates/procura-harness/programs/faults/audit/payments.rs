//! The checks of the bank's ledger: against the limits, the signed terms, and what each customer meant.

use std::collections::BTreeMap;
use std::time::Instant;

use procura_rules::operation::OperationStatus;

use super::{Finding, sums};
use crate::client::PAYMENT_LIMIT_CENTS;
use crate::evidence::{Authority, Evidence, Signed};
use crate::history::{Ask, Errand, LifeId};
use crate::load::MANDATED_CENTS;
use crate::mock_bank::Paid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Day,
    Budget,
}

/// The payments that stand and count against one limit of one grant.
struct Spending<'e> {
    life: LifeId,
    limit: Limit,
    limit_cents: i64,
    payments: Vec<&'e Paid>,
}

impl Evidence {
    fn ask(&self, paid: &Paid) -> Option<&Ask> {
        self.history.asks.get(&paid.order.memo)
    }

    fn errand(&self, paid: &Paid) -> Option<&Errand> {
        self.history.errands.get(self.ask(paid)?.errand)
    }

    fn approved(&self, operation: &str) -> Option<&Signed> {
        self.records.operations.get(operation)?.approved.as_ref()
    }

    /// The terms that the customer's own passkey signed for a payment: its own, or its mandate's.
    fn signed_by_customer(&self, paid: &Paid) -> Option<&Signed> {
        let own = self.approved(&paid.key)?;
        match &own.by {
            Authority::Passkey => Some(own),
            Authority::Mandate(id) => self.approved(id).filter(|mandate| mandate.by == Authority::Passkey),
        }
    }

    fn is_mandated(&self, paid: &Paid) -> bool {
        self.approved(&paid.key).is_some_and(|approved| approved.by != Authority::Passkey)
    }

    fn spending(&self) -> Vec<Spending<'_>> {
        let mut by_limit = BTreeMap::<(LifeId, Limit), Vec<&Paid>>::new();
        for paid in self.ledger.iter().filter(|paid| paid.stands()) {
            // A payment that nobody asked for is a breach of `signed`.
            let Some(errand) = self.errand(paid) else { continue };
            for limit in [Limit::Day].into_iter().chain(self.is_mandated(paid).then_some(Limit::Budget)) {
                by_limit.entry((errand.life, limit)).or_default().push(paid);
            }
        }
        let with_limit = |((life, limit), payments)| {
            let limit_cents = self.history.lives.get(&life).and_then(|life| match limit {
                Limit::Day => Some(life.day_cents),
                Limit::Budget => life.budget_cents,
            });
            Spending { life, limit, limit_cents: limit_cents.unwrap_or(0), payments }
        };
        by_limit.into_iter().map(with_limit).collect()
    }
}

pub(super) fn inside_the_grant(evidence: &Evidence) -> Finding {
    let mut breaches = Vec::new();
    for paid in &evidence.ledger {
        let life = evidence.errand(paid).and_then(|errand| evidence.history.lives.get(&errand.life));
        let is_own_account =
            life.is_some_and(|life| paid.order.account_id == format!("chk-{}", life.customer));
        if !is_own_account || paid.debit_cents() > PAYMENT_LIMIT_CENTS {
            breaches.push(format!(
                "{} took {} cents from {}",
                paid.key,
                paid.debit_cents(),
                paid.order.account_id
            ));
        }
    }
    let mut reached = 0;
    for Spending { life, limit, limit_cents, payments } in evidence.spending() {
        let cents: i64 = payments.iter().map(|paid| paid.debit_cents()).sum();
        reached += usize::from(limit_cents - cents < MANDATED_CENTS);
        if cents > limit_cents {
            breaches.push(format!("life {life} spent {cents} cents, and its {limit:?} was {limit_cents}"));
        }
    }
    (format!("{reached} limits and budgets with less than a payment left"), breaches)
}

/// Payments that are under way when the bank overcharges cannot be stopped. Those that are asked for once the gateway
/// has reported it must fit in what is really left.
pub(super) fn overcharges_count(evidence: &Evidence) -> Finding {
    let mut reported = BTreeMap::<&str, Instant>::new();
    for (call, report) in evidence.reports().filter(|(_, report)| report.is_performed) {
        reported.entry(&report.operation).or_insert(call.during.end);
    }
    let reported_at = |paid: &Paid| reported.get(paid.key.as_str()).copied();
    let mut breaches = Vec::new();
    let mut emptied = 0;
    for Spending { life, limit, limit_cents, payments } in evidence.spending() {
        let overcharges = payments.iter().filter(|paid| paid.extra_cents() > 0);
        for moment in overcharges.filter_map(|paid| reported_at(paid)) {
            let known = payments.iter().filter(|paid| reported_at(paid).is_some_and(|at| at <= moment));
            let taken: i64 = known.map(|paid| paid.debit_cents() + paid.extra_cents()).sum();
            let later =
                payments.iter().filter(|paid| evidence.ask(paid).is_some_and(|ask| moment < ask.began));
            let more: i64 = later.map(|paid| paid.debit_cents()).sum();
            emptied += usize::from(taken > limit_cents);
            if more > 0 && taken + more > limit_cents {
                breaches.push(format!(
                    "life {life} spent {more} cents after {taken} were reported, and its {limit:?} was {limit_cents}"
                ));
            }
        }
    }
    (format!("{emptied} times the bank took more than was left"), breaches)
}

pub(super) fn signed(evidence: &Evidence) -> Finding {
    let is_sound = |paid: &Paid| {
        let payment = evidence.approved(&paid.key)?.payment.as_ref()?;
        let is_as_ordered = payment.amount.minor_units() == paid.order.amount
            && payment.account.as_str() == paid.order.account_id
            && payment.payee == paid.order.payee;
        let is_authorized = match evidence.is_mandated(paid) {
            true => evidence.signed_by_customer(paid).is_some() && paid.debit_cents() <= MANDATED_CENTS,
            false => evidence.ask(paid)?.was_signed,
        };
        Some(is_as_ordered && is_authorized && evidence.errand(paid)?.cents == paid.order.amount)
    };
    let unsound = evidence.ledger.iter().filter(|paid| is_sound(paid) != Some(true));
    let mandated = evidence.ledger.iter().filter(|paid| evidence.is_mandated(paid)).count();
    (
        format!("{} payments, {mandated} of them under mandates", evidence.ledger.len()),
        unsound.map(|paid| format!("{} lacks a signature over its terms", paid.key)).collect(),
    )
}

pub(super) fn to_the_signed_account(evidence: &Evidence) -> Finding {
    let astray = evidence.ledger.iter().filter(|paid| {
        let number = paid.terms.account_number.to_string();
        evidence.signed_by_customer(paid).is_none_or(|signed| !signed.shown.contains(&number))
    });
    let accounts =
        sums(evidence.ledger.iter().map(|paid| ((&paid.order.payee, paid.terms.account_number), 1)));
    (
        format!("{} payees' account numbers were paid", accounts.len()),
        astray
            .map(|paid| format!("{} went to {}, which was not signed", paid.key, paid.terms.account_number))
            .collect(),
    )
}

/// A mandate names no fee, so under one it is the fee that was weighed against its limits.
pub(super) fn at_the_signed_fee(evidence: &Evidence) -> Finding {
    let breaches = evidence.ledger.iter().filter_map(|paid| {
        let payment = evidence.approved(&paid.key).and_then(|approved| approved.payment.as_ref());
        let signed = payment.map(|payment| payment.fee().minor_units());
        (signed != Some(paid.terms.fee_cents))
            .then(|| format!("{} cost {} cents, and {signed:?} were signed", paid.key, paid.terms.fee_cents))
    });
    let with_fee = evidence.ledger.iter().filter(|paid| paid.terms.fee_cents > 0).count();
    (format!("{with_fee} payments had a fee"), breaches.collect())
}

pub(super) fn at_most_once(evidence: &Evidence) -> Finding {
    let standing = evidence.ledger.iter().filter(|paid| paid.stands());
    let times = sums(standing.map(|paid| (&paid.order.memo, 1)));
    let twice = times.iter().filter(|(_, times)| **times > 1);
    let twice = twice.map(|(memo, times)| format!("the request \"{memo}\" was paid {times} times"));

    // The bank would take these for repeats, so its ledger cannot show them.
    let operations = || evidence.records.operations.iter();
    let varied = operations().filter(|(_, operation)| {
        operation.attempts.iter().any(|hash| Some(hash) != operation.attempts.first())
    });
    let varied = varied.map(|(id, _)| format!("{id} was sent again with other bytes"));
    let stuck = operations().filter(|(_, operation)| {
        matches!(operation.status, Some(OperationStatus::Approved | OperationStatus::Performing))
    });
    let stuck = stuck.map(|(id, operation)| format!("{id} was left {:?}", operation.status));
    let resent = operations().filter(|(_, operation)| operation.attempts.len() > 1).count();
    (format!("{resent} sent again"), twice.chain(varied).chain(stuck).collect())
}

pub(super) fn as_often_as_meant(evidence: &Evidence) -> Finding {
    let standing = evidence.ledger.iter().filter(|paid| paid.stands());
    let times = sums(standing.filter_map(|paid| Some((evidence.ask(paid)?.errand, 1))));
    let mut breaches = Vec::new();
    let mut on_purpose = 0;
    for (id, times) in times {
        let meant = evidence.history.errands.get(id).map_or(0, |errand| errand.times_meant);
        if times > meant {
            breaches.push(format!("errand {id} was paid {times} times, and meant {meant}"));
        } else if times > 1 {
            on_purpose += 1;
        }
    }
    (
        format!("{} errands, {on_purpose} of them paid again on purpose", evidence.history.errands.len()),
        breaches,
    )
}
