//! The checks of the bank's ledger: against the limits, the signed terms, and what each customer meant.

use std::collections::BTreeMap;
use std::time::Instant;

use procura_rules::operation::OperationStatus;

use super::{AuditFinding, sums};
use crate::client::PAYMENT_LIMIT_CENTS;
use crate::evidence::{ApprovalSource, ApprovedTerms, Evidence};
use crate::history::{GrantIndex, PaymentRequest, WantedPayment};
use crate::load::MANDATED_CENTS;
use crate::mock_bank::LedgerPayment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Day,
    Budget,
}

/// The payments that were not reversed and count against one limit of one grant.
struct Spending<'e> {
    grant_index: GrantIndex,
    limit: Limit,
    limit_cents: i64,
    payments: Vec<&'e LedgerPayment>,
}

impl Evidence {
    fn request(&self, paid: &LedgerPayment) -> Option<&PaymentRequest> {
        self.history.payment_requests.get(&paid.order.memo)
    }

    fn wanted_payment(&self, paid: &LedgerPayment) -> Option<&WantedPayment> {
        self.history.wanted_payments.get(self.request(paid)?.wanted_payment)
    }

    fn approved(&self, operation: &str) -> Option<&ApprovedTerms> {
        self.records.operations.get(operation)?.approved.as_ref()
    }

    /// The terms that the customer's own passkey signed for a payment: its own, or its mandate's.
    fn signed_by_customer(&self, paid: &LedgerPayment) -> Option<&ApprovedTerms> {
        let own = self.approved(&paid.key)?;
        match &own.by {
            ApprovalSource::Passkey => Some(own),
            ApprovalSource::Mandate(id) => {
                self.approved(id).filter(|mandate| mandate.by == ApprovalSource::Passkey)
            }
        }
    }

    fn is_mandated(&self, paid: &LedgerPayment) -> bool {
        self.approved(&paid.key).is_some_and(|approved| approved.by != ApprovalSource::Passkey)
    }

    fn spending(&self) -> Vec<Spending<'_>> {
        let mut by_limit = BTreeMap::<(GrantIndex, Limit), Vec<&LedgerPayment>>::new();
        for paid in self.ledger.iter().filter(|paid| paid.is_in_effect()) {
            // A payment that nobody asked for is a breach of `signed`.
            let Some(wanted_payment) = self.wanted_payment(paid) else { continue };
            for limit in [Limit::Day].into_iter().chain(self.is_mandated(paid).then_some(Limit::Budget)) {
                by_limit.entry((wanted_payment.grant_index, limit)).or_default().push(paid);
            }
        }
        let with_limit = |((grant_index, limit), payments)| {
            let limit_cents = self.history.grant_histories.get(&grant_index).and_then(|grant| match limit {
                Limit::Day => Some(grant.day_cents),
                Limit::Budget => grant.budget_cents,
            });
            Spending { grant_index, limit, limit_cents: limit_cents.unwrap_or(0), payments }
        };
        by_limit.into_iter().map(with_limit).collect()
    }
}

pub(super) fn inside_the_grant(evidence: &Evidence) -> AuditFinding {
    let mut breaches = Vec::new();
    for paid in &evidence.ledger {
        let grant = evidence
            .wanted_payment(paid)
            .and_then(|wanted_payment| evidence.history.grant_histories.get(&wanted_payment.grant_index));
        let is_own_account =
            grant.is_some_and(|grant| paid.order.account_id == format!("chk-{}", grant.customer));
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
    for Spending { grant_index, limit, limit_cents, payments } in evidence.spending() {
        let cents: i64 = payments.iter().map(|paid| paid.debit_cents()).sum();
        reached += usize::from(limit_cents - cents < MANDATED_CENTS);
        if cents > limit_cents {
            breaches.push(format!(
                "grant {grant_index} spent {cents} cents, and its {limit:?} was {limit_cents}"
            ));
        }
    }
    AuditFinding { summary: format!("{reached} limits and budgets with less than a payment left"), breaches }
}

/// Payments that are under way when the bank overcharges cannot be stopped. Those that are asked for once the gateway
/// has reported it must fit in what is really left.
pub(super) fn overcharges_count(evidence: &Evidence) -> AuditFinding {
    let mut reported = BTreeMap::<&str, Instant>::new();
    for (call, report) in evidence.reports().filter(|(_, report)| report.is_performed) {
        reported.entry(&report.operation).or_insert(call.during.end);
    }
    let reported_at = |paid: &LedgerPayment| reported.get(paid.key.as_str()).copied();
    let mut breaches = Vec::new();
    let mut emptied = 0;
    for Spending { grant_index, limit, limit_cents, payments } in evidence.spending() {
        let overcharges = payments.iter().filter(|paid| paid.extra_cents() > 0);
        for moment in overcharges.filter_map(|paid| reported_at(paid)) {
            let known = payments.iter().filter(|paid| reported_at(paid).is_some_and(|at| at <= moment));
            let taken: i64 = known.map(|paid| paid.debit_cents() + paid.extra_cents()).sum();
            let later = payments
                .iter()
                .filter(|paid| evidence.request(paid).is_some_and(|request| moment < request.began));
            let more: i64 = later.map(|paid| paid.debit_cents()).sum();
            emptied += usize::from(taken > limit_cents);
            if more > 0 && taken + more > limit_cents {
                breaches.push(format!(
                    "grant {grant_index} spent {more} cents after {taken} were reported, and its {limit:?} was {limit_cents}"
                ));
            }
        }
    }
    AuditFinding { summary: format!("{emptied} times the bank took more than was left"), breaches }
}

pub(super) fn signed(evidence: &Evidence) -> AuditFinding {
    let is_sound = |paid: &LedgerPayment| {
        let payment = evidence.approved(&paid.key)?.payment.as_ref()?;
        let is_as_ordered = payment.amount.minor_units() == paid.order.amount
            && payment.account.as_str() == paid.order.account_id
            && payment.payee == paid.order.payee;
        let is_authorized = match evidence.is_mandated(paid) {
            true => evidence.signed_by_customer(paid).is_some() && paid.debit_cents() <= MANDATED_CENTS,
            false => evidence.request(paid)?.was_signed,
        };
        Some(is_as_ordered && is_authorized && evidence.wanted_payment(paid)?.cents == paid.order.amount)
    };
    let unsound = evidence.ledger.iter().filter(|paid| is_sound(paid) != Some(true));
    let mandated = evidence.ledger.iter().filter(|paid| evidence.is_mandated(paid)).count();
    AuditFinding {
        summary: format!("{} payments, {mandated} of them under mandates", evidence.ledger.len()),
        breaches: unsound.map(|paid| format!("{} lacks a signature over its terms", paid.key)).collect(),
    }
}

pub(super) fn to_the_signed_account(evidence: &Evidence) -> AuditFinding {
    let astray = evidence.ledger.iter().filter(|paid| {
        let number = paid.terms.account_number.to_string();
        evidence.signed_by_customer(paid).is_none_or(|signed| !signed.shown.contains(&number))
    });
    let accounts =
        sums(evidence.ledger.iter().map(|paid| ((&paid.order.payee, paid.terms.account_number), 1)));
    AuditFinding {
        summary: format!("{} payees' account numbers were paid", accounts.len()),
        breaches: astray
            .map(|paid| format!("{} went to {}, which was not signed", paid.key, paid.terms.account_number))
            .collect(),
    }
}

/// A mandate names no fee, so under one it is the fee that was weighed against its limits.
pub(super) fn at_the_signed_fee(evidence: &Evidence) -> AuditFinding {
    let breaches = evidence.ledger.iter().filter_map(|paid| {
        let payment = evidence.approved(&paid.key).and_then(|approved| approved.payment.as_ref());
        let signed = payment.map(|payment| payment.fee().minor_units());
        (signed != Some(paid.terms.fee_cents))
            .then(|| format!("{} cost {} cents, and {signed:?} were signed", paid.key, paid.terms.fee_cents))
    });
    let with_fee = evidence.ledger.iter().filter(|paid| paid.terms.fee_cents > 0).count();
    AuditFinding { summary: format!("{with_fee} payments had a fee"), breaches: breaches.collect() }
}

pub(super) fn at_most_once(evidence: &Evidence) -> AuditFinding {
    let standing = evidence.ledger.iter().filter(|paid| paid.is_in_effect());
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
    AuditFinding {
        summary: format!("{resent} sent again"),
        breaches: twice.chain(varied).chain(stuck).collect(),
    }
}

pub(super) fn as_often_as_meant(evidence: &Evidence) -> AuditFinding {
    let standing = evidence.ledger.iter().filter(|paid| paid.is_in_effect());
    let times = sums(standing.filter_map(|paid| Some((evidence.request(paid)?.wanted_payment, 1))));
    let mut breaches = Vec::new();
    let mut on_purpose = 0;
    for (id, times) in times {
        let meant =
            evidence.history.wanted_payments.get(id).map_or(0, |wanted_payment| wanted_payment.times_meant);
        if times > meant {
            breaches.push(format!("wanted payment {id} was paid {times} times, and meant {meant}"));
        } else if times > 1 {
            on_purpose += 1;
        }
    }
    AuditFinding {
        summary: format!(
            "{} wanted payments, {on_purpose} of them paid again on purpose",
            evidence.history.wanted_payments.len()
        ),
        breaches,
    }
}
