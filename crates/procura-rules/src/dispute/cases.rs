//! The present state of a customer's disputes. The staff's pages and the package verifier both use this
//! module, so they always agree on when the customer gave notice.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Amendment, Dispute, DisputedOperations, ProvisionalCredit};
use crate::grant::{Grant, of_the_same_agents};
use crate::{DisputeId, GrantId, OperationId};

/// All of one customer's disputes, in their latest form. No two share an operation, or a grant that one of
/// their operations is under. Data format 1 allowed disputes to overlap, and those are merged here.
#[derive(Clone, Debug, Default)]
pub struct CustomerDisputes(Vec<DisputeCase>);

/// A dispute, together with the grants that it concerns.
#[derive(Clone, Debug)]
pub struct DisputeCase {
    /// The dispute in its latest form.
    pub dispute: Dispute,
    /// The grants that the dispute's operations are under.
    pub grants: BTreeSet<GrantId>,
}

impl CustomerDisputes {
    /// Builds the disputes from every recorded version of each, oldest first. `grant_of` gives the grant that
    /// an operation is under, and may return `None` for one that it does not know.
    pub fn from_notices(
        notices: impl IntoIterator<Item = Dispute>,
        grant_of: impl Fn(&OperationId) -> Option<GrantId>,
    ) -> Self {
        let mut latest: Vec<Dispute> = Vec::new();
        for mut dispute in notices {
            let replaced: Vec<_> = latest.extract_if(.., |earlier| dispute.replaces(earlier)).collect();
            replaced.into_iter().for_each(|earlier| dispute.inherit(earlier));
            latest.push(dispute);
        }
        let mut cases: Vec<DisputeCase> = Vec::new();
        for dispute in latest {
            let grants = dispute.operations.iter().filter_map(&grant_of).collect();
            let case = DisputeCase { dispute, grants };
            let overlapping: Vec<_> = cases.extract_if(.., |other| case.overlaps(other)).collect();
            cases.push(overlapping.into_iter().fold(case, DisputeCase::join));
        }
        Self(cases)
    }

    /// From the store's rows, each of which is the latest form of one dispute.
    pub fn from_rows(mut rows: Vec<Dispute>, grant_of: impl Fn(&OperationId) -> Option<GrantId>) -> Self {
        let absorbed: BTreeSet<DisputeId> = rows.iter().flat_map(|row| row.absorbed.clone()).collect();
        rows.retain(|row| !absorbed.contains(&row.id));
        rows.sort_by_key(|row| row.opened_at);
        Self::from_notices(rows, grant_of)
    }

    /// Each dispute, open or closed.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &DisputeCase> {
        self.0.iter()
    }

    /// The dispute that has this id, or that the dispute with this id was merged into.
    pub fn by_id(&self, id: &DisputeId) -> Option<&DisputeCase> {
        self.iter().find(|case| case.dispute.includes(id))
    }

    /// The dispute that `operation` is in.
    pub fn covering(&self, operation: &OperationId) -> Option<&DisputeCase> {
        self.iter().find(|case| case.dispute.operations.contains(operation))
    }

    /// Returns `notice`, a new dispute over the `chosen` operations, with its time of notice moved back if
    /// the customer had already given notice of them in a dispute that staff then took them out of. A grant
    /// that is in a dispute again is skipped, because its earlier notice has been carried over already.
    pub fn carry_over(&self, chosen: &DisputedOperations, mut notice: Dispute) -> Dispute {
        let in_none =
            chosen.grants.iter().filter(|grant| !self.iter().any(|case| case.grants.contains(*grant)));
        let earlier = in_none
            .flat_map(|grant| self.iter().filter_map(|case| case.dispute.notice_before_removal.get(grant)));
        notice.notified = earlier.copied().fold(notice.notified, Timestamp::min);
        notice.drop_late_learning();
        notice
    }

    /// The dispute whose notice ended the agent's authority under `grant`, if there is one.
    /// `is_over_its_agent` says whether a dispute covers an operation by the same agent.
    ///
    /// A customer who connects the agent again after their notice gives it new authority, unless the dispute
    /// also covers something done under the new grant.
    pub fn binding(
        &self,
        grant: &Grant,
        is_over_its_agent: impl Fn(&DisputeCase) -> bool,
    ) -> Option<&DisputeCase> {
        self.iter().find(|case| case.grants.contains(&grant.id)).or_else(|| {
            self.iter()
                .filter(|case| grant.connected_at <= case.dispute.notified && is_over_its_agent(case))
                .min_by_key(|case| case.dispute.notified)
        })
    }
}

impl DisputeCase {
    /// Merges two cases, keeping the earlier notice. The result has the id of the open one, or of the older
    /// one if both or neither are open. Each one's decision stands for its own operations alone.
    pub fn join(self, other: Self) -> Self {
        let rank = |case: &Self| (case.dispute.closed_at.is_some(), case.dispute.opened_at);
        let (mut kept, mut absorbed) =
            if rank(&self) <= rank(&other) { (self, other) } else { (other, self) };
        let dispute = &mut kept.dispute;
        dispute.set_decision_aside();
        absorbed.dispute.set_decision_aside();
        dispute.notified = dispute.notified.min(absorbed.dispute.notified);
        dispute.circumstances = dispute.circumstances_with(&absorbed.dispute);
        dispute.drop_late_learning();
        // A credit for only one of the two does not give the bank longer for both.
        dispute.provisional_credit =
            dispute.provisional_credit.zip(absorbed.dispute.provisional_credit).and_then(|(one, other)| {
                Some(ProvisionalCredit { on: one.on.max(other.on), amount: one.amount.plus(other.amount)? })
            });
        (dispute.first_credit, dispute.further_notice) = (None, None);
        dispute.absorb(&absorbed.dispute);
        dispute.earlier_decisions.extend(absorbed.dispute.earlier_decisions);
        dispute.unanswered.extend(absorbed.dispute.unanswered);
        dispute.operations.extend(absorbed.dispute.operations);
        let further: Vec<_> =
            absorbed.dispute.reports.into_iter().filter(|report| !dispute.reports.contains(report)).collect();
        dispute.reports.extend(further);
        dispute.reports.sort_by_key(|report| report.at);
        dispute.uncredited.extend(absorbed.dispute.uncredited);
        dispute.released.extend(absorbed.dispute.released);
        for (grant, notified) in absorbed.dispute.notice_before_removal {
            dispute.keep_notice(grant, notified);
        }
        kept.grants.extend(absorbed.grants);
        kept
    }

    /// This case after a correction. `dispute` is its corrected form, `grants` are those that it still has
    /// operations under, and `all` are the customer's grants. The old time of notice is remembered for each
    /// grant that the correction frees from it.
    pub fn corrected(&self, mut dispute: Dispute, grants: BTreeSet<GrantId>, all: &[Grant]) -> Self {
        let notified = self.dispute.notified;
        let freed = &of_the_same_agents(all, &(&self.grants - &grants)) - &grants;
        for grant in all.iter().filter(|grant| freed.contains(&grant.id)) {
            if self.grants.contains(&grant.id) || grant.connected_at <= notified {
                dispute.keep_notice(grant.id.clone(), notified);
            }
        }
        Self { dispute, grants }
    }

    fn overlaps(&self, other: &Self) -> bool {
        !self.grants.is_disjoint(&other.grants)
            || !self.dispute.operations.is_disjoint(&other.dispute.operations)
    }
}

impl Dispute {
    /// Whether this dispute has `id`, or the dispute with `id` was merged into this one.
    pub fn includes(&self, id: &DisputeId) -> bool {
        self.id == *id || self.absorbed.contains(id)
    }

    /// Whether this is a later version of `earlier`. In data format 1, staff changed a dispute by opening
    /// another over all of its operations.
    fn replaces(&self, earlier: &Self) -> bool {
        let are_as_opened = self.amendment.is_none() && earlier.amendment.is_none();
        self.includes(&earlier.id) || are_as_opened && self.operations.is_superset(&earlier.operations)
    }

    /// Keeps what a dispute that this one replaces had established, unless staff changed that on purpose.
    fn inherit(&mut self, earlier: Self) {
        self.absorb(&earlier);
        let keeps_earlier_notice = match self.amendment {
            Some(Amendment::Corrected { .. }) => false,
            Some(Amendment::Added | Amendment::Progressed(_)) => true,
            None => {
                let mut circumstances = self.circumstances_with(&earlier);
                circumstances.take_dates_of(&self.circumstances);
                self.circumstances = circumstances;
                // If the notice has exactly the time of opening, staff left that field empty.
                self.notified == self.opened_at
            }
        };
        if keeps_earlier_notice {
            self.notified = self.notified.min(earlier.notified);
        }
        self.drop_late_learning();
    }

    /// Remembers when notice was given for a grant that is leaving this dispute. The earliest time is kept.
    fn keep_notice(&mut self, grant: GrantId, notified: Timestamp) {
        let kept = self.notice_before_removal.entry(grant).or_insert(notified);
        *kept = notified.min(*kept);
    }

    /// Notes that `other`, and all that was merged into it, is now part of this dispute.
    fn absorb(&mut self, other: &Self) {
        self.absorbed.extend(other.absorbed.iter().chain([&other.id]).filter(|id| **id != self.id).cloned());
    }
}
