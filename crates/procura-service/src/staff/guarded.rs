//! The one path of every change that may need a second person: it is either carried out, or stored to wait.

use std::sync::Arc;

use procura_rules::Rules;
use procura_rules::agent::RegistryChange;
use procura_rules::record::{Chain, Event, Initiator};
use procura_rules::staff::{GuardedChange, PermittedChange, StaffAction, Verdict};
use procura_rules::{CustomerId, staff};
use procura_store::{Round, Tx, retry_on_conflict};

use super::{StaffActionOutcome, StaffActions};
use crate::erasure::ErasureCounts;
use crate::error::StaffError;

impl StaffActions {
    /// Makes a change if one person may, and otherwise asks for a second person with this `reason`.
    pub(super) async fn change_or_ask(
        &self,
        who: &Initiator,
        change: GuardedChange,
        reason: Option<&str>,
    ) -> Result<StaffActionOutcome, StaffError> {
        let change = &change;
        self.check_before_locking(change).await?;
        retry_on_conflict(|round| async move {
            let mut tx = self.begin_change(change, round).await?;
            let rules = self.rules_for(&mut tx, change).await?;
            match self.second_person.check(who, change, &rules, self.clock.now()) {
                Verdict::Permitted(permitted) => {
                    self.carry_out(tx, &rules, *permitted).await.map(StaffActionOutcome::done)
                }
                Verdict::MustWait => {
                    let reason = reason.and_then(|typed| staff::reason(typed).ok());
                    self.ask(tx, &rules, who, change, reason).await
                }
            }
        })
        .await
    }

    /// The checks that read the store by connections of their own, which nothing may wait for while it holds a lock.
    pub(super) async fn check_before_locking(&self, change: &GuardedChange) -> Result<(), StaffError> {
        match change {
            GuardedChange::Erase { customer } => self.erasure.check_erasable(customer).await,
            _ => Ok(()),
        }
    }

    /// Begins a transaction that covers what `change` touches, the waiting requests and the staff's chain. One on an
    /// operation may have to sign a receipt, so it holds no lock in its first rounds.
    async fn begin_change(&self, change: &GuardedChange, round: Round) -> Result<Tx, StaffError> {
        Ok(match change.customer().filter(|_| change.operation().is_some()) {
            Some(customer) => self.store.begin_round_for(Some(customer), true, round).await?,
            None => self.store.begin_shared(change.customer()).await?,
        })
    }

    /// The rules to judge `change` by. This node's copy of the agent registry may be behind, so a change to the registry
    /// is judged by the one in its transaction.
    pub(super) async fn rules_for(
        &self,
        tx: &mut Tx,
        change: &GuardedChange,
    ) -> Result<Arc<Rules>, StaffError> {
        let mut rules = self.registry.rules();
        if let GuardedChange::Registry(_) = change {
            let registry = tx.agent_registry_after(0).await?.unwrap_or_default();
            Arc::make_mut(&mut rules).registry = registry;
        }
        Ok(rules)
    }

    /// Makes a change and commits it together with whatever `tx` has already. Returns the message for staff.
    pub(super) async fn carry_out(
        &self,
        mut tx: Tx,
        rules: &Rules,
        permitted: PermittedChange,
    ) -> Result<String, StaffError> {
        let (who, change) = permitted.into_parts();
        tx.outdate_staff_requests(&change)?;
        match change {
            GuardedChange::Registry(change) => self.change_registry(tx, rules, &who, change).await,
            GuardedChange::Settle { operation, outcome, reference, reason, .. } => {
                self.settle(tx, &who, &operation, outcome, reference.as_deref(), reason).await
            }
            GuardedChange::ReportStatus { operation, reference, status, .. } => {
                self.take_news(tx, &who, &operation, reference.as_deref(), &status).await
            }
            GuardedChange::SettleApplication { application, outcome, customer, reason } => {
                self.applications.settle(tx, &who, &application, (outcome, customer), reason).await?;
                Ok(format!("{application} is settled as {outcome}."))
            }
            GuardedChange::Release { customer } => {
                self.holds.release(tx, &who, &customer).await?;
                Ok(format!("Released the hold on {customer}."))
            }
            GuardedChange::Erase { customer } => {
                // An erasure takes many transactions. Its approval is used up first, so that it cannot start two.
                tx.commit().await?;
                self.erase(&who, customer).await
            }
        }
    }

    async fn change_registry(
        &self,
        mut tx: Tx,
        rules: &Rules,
        who: &Initiator,
        change: RegistryChange,
    ) -> Result<String, StaffError> {
        let message = format!("{}.", change.to_string().trim_end_matches('.'));
        let registry = rules.registry.clone().changed(&change)?;
        let record = who.record_of(Event::Register(change), Chain::Staff, None, self.clock.now());
        tx.put_agent_registry(&registry, &record)?;
        tx.commit().await?;
        self.registry.adopt(registry);
        Ok(message)
    }

    async fn erase(&self, who: &Initiator, customer: CustomerId) -> Result<String, StaffError> {
        let count @ ErasureCounts { erased, kept, .. } = self.erasure.erase_customer(who, &customer).await?;
        let action = StaffAction::Erased { customer, records: erased };
        self.store.record(&who.record_of_staff_action(action, self.clock.now())).await?;
        Ok(format!(
            "Erased {erased} records. Kept {kept}, whose time has not passed or that others rest on.{}",
            count.caution()
        ))
    }
}
