//! Asking for a second person, and their answer.

use procura_rules::record::Initiator;
use procura_rules::staff::{
    self, AnswerError, AnsweredRequest, Basis, GuardedChange, Staff, StaffAction, WaitingRequest,
};
use procura_rules::{Rules, StaffRequestId};
use procura_store::{Connection, Tx};

use super::outcomes::{check_reference, latest_operation, news_refusal};
use super::{StaffActionOutcome, StaffActions};
use crate::applications::signed_application;
use crate::error::StaffError;
use crate::holds::no_hold;

impl StaffActions {
    /// Stores a request for a second person, once it is known that the change could be made now.
    pub(super) async fn ask(
        &self,
        mut tx: Tx,
        rules: &Rules,
        who: &Initiator,
        change: &GuardedChange,
        reason: Option<String>,
    ) -> Result<StaffActionOutcome, StaffError> {
        let now = self.clock.now();
        let present = self.rehearse(&mut tx, rules, who, change).await?;
        let request = WaitingRequest {
            id: StaffRequestId::random(),
            change: change.clone(),
            present,
            basis: basis_of(&mut tx, rules, change).await?,
            asked_by: who.clone(),
            reason: reason.ok_or_else(|| StaffError::NeedsReason(change.to_string()))?,
            asked_at: now,
            lapses_at: self.second_person.lapses_at(now),
            is_outdated: false,
        };
        if let Some(same) = request.check_new(&tx.staff_requests(now).await?)? {
            return Ok(StaffActionOutcome::waiting(same, rules));
        }
        tx.add_staff_request(&request)?;
        let asked = StaffAction::AskedForSecondPerson {
            request: request.id.clone(),
            change: Box::new(change.clone()),
            reason: request.reason.clone(),
            lapses_at: request.lapses_at,
        };
        tx.record(&who.record_of_staff_action(asked, now))?;
        tx.commit().await?;
        Ok(StaffActionOutcome::waiting(&request, rules))
    }

    /// Puts a change through the checks that carrying it out would, and stores nothing. Returns what it would replace,
    /// in words.
    async fn rehearse(
        &self,
        tx: &mut Tx,
        rules: &Rules,
        who: &Initiator,
        change: &GuardedChange,
    ) -> Result<Option<String>, StaffError> {
        let now = self.clock.now();
        let operation = match change {
            GuardedChange::Registry(change) => {
                rules.registry.clone().changed(change)?;
                return Ok(self.second_person.describe_present(change, rules, now));
            }
            GuardedChange::Release { customer } => {
                let hold = tx.legal_hold(customer).await?.ok_or_else(no_hold)?;
                return Ok(Some(format!(
                    "The hold was placed on {} ({}).",
                    rules.moment(hold.since),
                    hold.reason
                )));
            }
            GuardedChange::Erase { .. } => return Ok(None),
            GuardedChange::SettleApplication { application, outcome, customer, .. } => {
                let latest = signed_application(tx, application).await?;
                latest.clone().settle(who, *outcome, customer.clone(), now)?;
                return Ok(Some(format!("“{}” is {}.", latest.summary, latest.state.status().as_str())));
            }
            GuardedChange::Settle { operation, outcome, reference, .. } => {
                let latest = latest_operation(tx, operation).await?;
                let step = latest.clone().settle(rules, who, *outcome, reference.as_deref(), now)?;
                check_reference(tx, step.operation()).await?;
                latest
            }
            GuardedChange::ReportStatus { operation, reference, status, .. } => {
                let latest = latest_operation(tx, operation).await?;
                let step = latest.clone().take_news(rules, status, reference.as_deref(), now);
                if step.map_err(news_refusal)?.is_none() {
                    return Err("That status would change nothing, so there is nothing to approve.".into());
                }
                latest
            }
        };
        let summary = &operation.revision().terms.summary;
        Ok(Some(format!("“{summary}” is {}.", operation.stored_state().status().as_str())))
    }

    /// Approves a request and carries it out. The request is removed by the commit that makes the change, so of two
    /// approvals one finds it gone, and a node that dies leaves either both or neither.
    pub(super) async fn approve(&self, staff: &Staff, id: &StaffRequestId) -> Result<String, StaffError> {
        // Which locks to take depends on the change, so the request is read again once they are known.
        let seen = self.waiting(&mut self.store.read().await?, id).await?;
        seen.check_second_person(staff)?;
        let change = &seen.change;
        self.check_before_locking(change).await?;
        // The locks are taken first, so that whoever comes second is told that the request has been answered.
        let mut tx = self.store.begin_shared(change.customer()).await?;
        let request = self.waiting(&mut tx, id).await?;
        let rules = self.rules_for(&mut tx, change).await?;
        let basis = basis_of(&mut tx, &rules, change).await?;
        let (permitted, answer) = request.approve(staff, basis, self.clock.now())?;
        self.record_answer(&mut tx, staff, answer)?;
        self.carry_out(tx, &rules, permitted).await
    }

    pub(super) async fn decline(
        &self,
        staff: &Staff,
        id: &StaffRequestId,
        reason: &str,
    ) -> Result<String, StaffError> {
        let reason = staff::reason(reason)?;
        self.end_request(staff, id, |request| request.decline(staff, reason)).await?;
        Ok(format!("Declined {id}. Nothing was changed."))
    }

    pub(super) async fn withdraw(&self, staff: &Staff, id: &StaffRequestId) -> Result<String, StaffError> {
        self.end_request(staff, id, |request| request.withdraw(staff)).await?;
        Ok(format!("Withdrew {id}. Nothing was changed."))
    }

    async fn end_request(
        &self,
        staff: &Staff,
        id: &StaffRequestId,
        answer: impl FnOnce(WaitingRequest) -> Result<AnsweredRequest, AnswerError>,
    ) -> Result<(), StaffError> {
        let mut tx = self.store.begin_shared(None).await?;
        let answer = answer(self.waiting(&mut tx, id).await?)?;
        self.record_answer(&mut tx, staff, answer)?;
        Ok(tx.commit().await?)
    }

    fn record_answer(&self, tx: &mut Tx, staff: &Staff, answer: AnsweredRequest) -> Result<(), StaffError> {
        tx.remove_staff_request(&answer.request)?;
        let action = StaffAction::AnsweredRequest(Box::new(answer));
        Ok(tx.record(&staff.who.record_of_staff_action(action, self.clock.now()))?)
    }

    async fn waiting(
        &self,
        store: &mut Connection,
        id: &StaffRequestId,
    ) -> Result<WaitingRequest, StaffError> {
        store.staff_request(id, self.clock.now()).await?.ok_or_else(|| {
            StaffError::NotFound(
                "No such request waits. It may have lapsed, or the journal says who has answered it."
                    .to_owned(),
            )
        })
    }
}

/// What `change` would replace, as `tx` reads it.
async fn basis_of(tx: &mut Tx, rules: &Rules, change: &GuardedChange) -> Result<Basis, StaffError> {
    let basis = match change {
        GuardedChange::Registry(change) => Basis::in_registry(&rules.registry, change),
        GuardedChange::Settle { operation, .. } | GuardedChange::ReportStatus { operation, .. } => {
            Basis::of(latest_operation(tx, operation).await?.stored_state())
        }
        GuardedChange::SettleApplication { application, .. } => {
            let latest = signed_application(tx, application).await?;
            Basis::of(&(latest.state, latest.customer))
        }
        GuardedChange::Release { customer } => Basis::of(&tx.legal_hold(customer).await?),
        GuardedChange::Erase { customer } => {
            Basis::of(&(tx.legal_hold(customer).await?, tx.disputes(customer).await?))
        }
    };
    basis.map_err(|error| StaffError::Damaged(format!("what this would change cannot be compared: {error}")))
}

impl From<AnswerError> for StaffError {
    fn from(error: AnswerError) -> Self {
        match error {
            AnswerError::Forbidden(forbidden) => Self::Forbidden(forbidden),
            _ => Self::Refused(error.to_string()),
        }
    }
}
