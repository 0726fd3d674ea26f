//! Comparing the rows that carry authority with the records: grants, operations, keys, disputes, holds and the agent
//! registry.

use std::collections::{BTreeMap, BTreeSet};

use procura_formats::Digest;
use procura_rules::agent::AgentRegistry;
use procura_rules::catalog::RequiredApproval;
use procura_rules::dispute::Dispute;
use procura_rules::grant::Grant;
use procura_rules::operation::{Operation, OperationState, OperationStatus, RevisionClaims};
use procura_rules::passkey::Passkey;
use procura_rules::record::{Chain, ChainHead, Event};
use procura_rules::{CustomerId, GrantId, OperationId};
use procura_store::{AuthorityTable, StoreError};

use super::{Auditor, damaged_record};
use crate::error::{ServiceError, StaffError};
use crate::records::{PAGE_SIZE, RecordFilter, read};

/// How often to look again at a chain that grew while it was being compared.
const MAX_COMPARISONS: usize = 3;

fn mismatch(what: impl std::fmt::Display) -> StaffError {
    StaffError::Damaged(format!("{what} is not as the records have it"))
}

impl Auditor {
    /// Checks each chain's end, and the rows that its records describe. Returns how many chains there are.
    pub(super) async fn audit_chains(&self) -> Result<u64, StaffError> {
        let mut after = String::new();
        let mut count = 0;
        loop {
            let page = self.store.read().await?.chain_names(&after, PAGE_SIZE).await?;
            for name in &page {
                let chain = Chain::try_from(name.clone()).map_err(|_| mismatch(name))?;
                self.audit_core_records(&chain).await?;
                self.audit_state(&chain).await?;
            }
            count += page.len() as u64;
            let Some(last) = page.last() else { break };
            after.clone_from(last);
        }
        if self.store.read().await?.head(&Chain::Staff).await?.length == 0 {
            self.audit_state(&Chain::Staff).await?;
        }
        for table in [AuthorityTable::Grants, AuthorityTable::Passkeys, AuthorityTable::AppKeys] {
            after.clear();
            loop {
                let mut page = self.store.read().await?.chains_relied_on(table, &after, PAGE_SIZE).await?;
                if let Some((name, _)) = page.iter().find(|(_, exists)| !exists) {
                    return Err(StaffError::Damaged(format!(
                        "there is a grant or key of {name}, and no record of it"
                    )));
                }
                let Some((last, _)) = page.pop() else { break };
                after = last;
            }
        }
        Ok(count)
    }

    /// Checks that each of a chain's core records commits to all those before it, and that none is gone from its end.
    async fn audit_core_records(&self, chain: &Chain) -> Result<(), StaffError> {
        let head = self.store.read().await?.head(chain).await?;
        let mut core = ChainHead::EMPTY.core;
        let mut pages = self.records.pages(chain, RecordFilter::Core, head.length);
        while let Some(records) = pages.next().await? {
            for record in &records {
                if record.core_before.is_some_and(|digest| digest != core.digest) {
                    let problem = "follows a record of authority or money that is missing";
                    return Err(damaged_record(&chain.to_string(), record.number, problem));
                }
                core = core.with(&record.hash);
            }
        }
        if core.count < head.core.count {
            return Err(damaged_record(&chain.to_string(), head.length + 1, "is missing"));
        }
        (core.digest == head.core.digest).then_some(()).ok_or_else(|| mismatch(format!("the end of {chain}")))
    }

    /// Compares one chain with its rows. A difference counts only if the chain did not grow meanwhile.
    async fn audit_state(&self, chain: &Chain) -> Result<(), StaffError> {
        for _ in 0..MAX_COMPARISONS {
            let head = self.store.read().await?.head(chain).await?;
            let verdict = match chain {
                Chain::Grant(id) => self.audit_grant(chain, id).await,
                Chain::Customer(id) => self.audit_keys(chain, id).await,
                Chain::Staff => self.audit_staff().await,
                // An application gives nobody any authority.
                Chain::Application(_) | Chain::Public | Chain::Feedback => Ok(()),
            };
            match verdict {
                Err(StaffError::Damaged(_))
                    if self.store.read().await?.head(chain).await?.core != head.core => {}
                Err(StaffError::Service(ServiceError::Store(StoreError::RowDamaged { .. }))) => {
                    return Err(mismatch(format!("a row of {chain}")));
                }
                verdict => return verdict,
            }
        }
        tracing::warn!(%chain, "it was too busy to be compared with its rows");
        Ok(())
    }

    async fn replay(&self, chain: &Chain, mut each: impl FnMut(Event) + Send) -> Result<(), StaffError> {
        let mut pages = self.records.pages(chain, RecordFilter::Core, i64::MAX);
        while let Some(records) = pages.next().await? {
            for record in &records {
                read(chain, record)?.into_iter().for_each(|entry| each(entry.event));
            }
        }
        Ok(())
    }

    async fn audit_grant(&self, chain: &Chain, id: &GrantId) -> Result<(), StaffError> {
        let mut grant = None;
        let mut has_ended = false;
        let mut disputes = BTreeMap::new();
        let mut operations = BTreeMap::<OperationId, RecordedOperation>::new();
        self.replay(chain, |event| match event {
            Event::Consent { grant: given, .. } | Event::MediatedSignIn { grant: given, .. } => {
                grant = Some(*given)
            }
            Event::Widened { terms, .. } => grant = grant.take().map(|grant| terms.applied_to(grant)),
            Event::Narrowed { terms, .. } => grant = grant.take().map(|grant| terms.applied_to(grant)),
            Event::Disconnect { .. } | Event::Lapse => has_ended = true,
            Event::Notice(dispute) => drop(disputes.insert(dispute.id.clone(), dispute)),
            Event::Revision { operation, jws, waits } => {
                drop(operations.insert(operation, RecordedOperation::offered(&jws, waits)))
            }
            event => event
                .operation()
                .and_then(|id| operations.get_mut(&id))
                .into_iter()
                .for_each(|recorded| recorded.apply_event(&event)),
        })
        .await?;

        let mut store = self.store.read().await?;
        let stored = store
            .grant(id)
            .await?
            .map(|(stored, _)| (stored.ended_at.is_some(), Grant { ended_at: None, ..stored }));
        if stored != grant.map(|grant| (has_ended, grant)) || !store.grant_columns_agree(id).await? {
            return Err(mismatch(id));
        }
        drop(store);
        for dispute in disputes.into_values() {
            self.audit_dispute(&dispute).await?;
        }
        let mut store = self.store.read().await?;
        let mut after = None;
        loop {
            let page = store.operations_for_audit(id, after.as_ref(), PAGE_SIZE).await?;
            for (operation, has_own_columns) in &page {
                let recorded = operations.remove(operation.id());
                recorded
                    .filter(|recorded| *has_own_columns && recorded.matches_row(operation))
                    .ok_or_else(|| mismatch(operation.id()))?;
            }
            let Some((last, _)) = page.last() else { break };
            after = Some(last.id().clone());
        }
        operations.keys().next().map_or(Ok(()), |lost| Err(mismatch(lost)))
    }

    /// Compares a dispute's row with the latest notice of it. Its closing is recorded in the customer's chain, and is
    /// committed with its row.
    async fn audit_dispute(&self, dispute: &Dispute) -> Result<(), StaffError> {
        let stored = self
            .store
            .read()
            .await?
            .disputes(&dispute.customer)
            .await?
            .into_iter()
            .find(|stored| stored.id == dispute.id);
        let mut may_be_closed = false;
        self.replay(&Chain::Customer(dispute.customer.clone()), |event| {
            may_be_closed |=
                matches!(event, Event::DisputeClosed { dispute: closed, .. } if closed == dispute.id);
        })
        .await?;
        let matches_row = |stored: Dispute| {
            (stored.closed_at.is_none() || may_be_closed)
                && Dispute { closed_at: dispute.closed_at, ..stored } == *dispute
        };
        stored.is_some_and(matches_row).then_some(()).ok_or_else(|| mismatch(&dispute.id))
    }

    async fn audit_keys(&self, chain: &Chain, customer: &CustomerId) -> Result<(), StaffError> {
        // A customer can rename a passkey with no record, so names are left out of the comparison.
        let unnamed = |key: Passkey| Passkey { name: None, ..key };
        let mut passkeys = Vec::new();
        let mut app_keys = Vec::new();
        self.replay(chain, |event| match event {
            Event::KeyAdded(key) => passkeys.push(unnamed(*key)),
            Event::KeysRemoved { credential_ids, .. } => {
                passkeys.retain(|key| !credential_ids.contains(&key.credential.id))
            }
            Event::AppKeyAdded(key) => app_keys.push(*key),
            Event::AppKeyRemoved { key_id } => app_keys.retain(|key| key.id() != key_id),
            _ => {}
        })
        .await?;
        let mut store = self.store.read().await?;
        let stored: Vec<_> = store.passkeys(customer).await?.into_iter().map(unnamed).collect();
        let is_same = is_same(&stored, &passkeys) && is_same(&store.app_keys(customer).await?, &app_keys);
        is_same.then_some(()).ok_or_else(|| mismatch(format!("a key of the customer {customer}")))
    }

    async fn audit_staff(&self) -> Result<(), StaffError> {
        let mut held = BTreeSet::new();
        let mut registry = Some(AgentRegistry::default());
        self.replay(&Chain::Staff, |event| match event {
            Event::Register(change) => {
                registry = registry.take().and_then(|before| before.changed(&change).ok())
            }
            Event::Hold(hold) => drop(held.insert(hold.customer)),
            Event::HoldReleased { customer } => drop(held.remove(&customer)),
            _ => {}
        })
        .await?;
        if registry != Some(self.store.read().await?.agent_registry_after(0).await?.unwrap_or_default()) {
            return Err(mismatch("the register"));
        }
        for customer in held {
            self.store
                .read()
                .await?
                .legal_hold(&customer)
                .await?
                .ok_or_else(|| mismatch(format!("the hold on the customer {customer}")))?;
        }
        Ok(())
    }
}

fn is_same<T: PartialEq>(stored: &[T], recorded: &[T]) -> bool {
    stored.len() == recorded.len() && recorded.iter().all(|item| stored.contains(item))
}

/// What an operation's records say of it.
struct RecordedOperation {
    revision: Digest,
    is_approved: bool,
    is_sent: bool,
    has_ended: bool,
    was_settled_by_staff: bool,
    outcome: Option<OperationState>,
}

impl RecordedOperation {
    fn offered(jws: &str, waits: bool) -> Self {
        // One that needs no approval may still wait, for the customer to choose its file.
        let is_approved = !waits
            && RevisionClaims::recorded(jws).is_some_and(|terms| terms.needs == RequiredApproval::None);
        Self {
            revision: Digest::of(jws),
            is_approved,
            is_sent: false,
            has_ended: false,
            was_settled_by_staff: false,
            outcome: None,
        }
    }

    fn apply_event(&mut self, event: &Event) {
        match event {
            Event::Approval { .. }
            | Event::AppApproval { .. }
            | Event::RelayedApproval(_)
            | Event::Mandated { .. } => self.is_approved = true,
            Event::Attempt { .. } => self.is_sent = true,
            Event::Settled { .. } => self.was_settled_by_staff = true,
            Event::MandateEnded { .. } => self.has_ended = true,
            Event::Outcome { state, .. } => self.outcome = Some(state.clone()),
            _ => {}
        }
    }

    fn matches_row(&self, operation: &Operation) -> bool {
        let state = operation.stored_state();
        let is_in_state = match (&self.outcome, self.is_sent, self.is_approved) {
            (Some(outcome), ..) => state == outcome,
            (None, true, _) => state.status() == OperationStatus::Performing,
            (None, false, true) => state.status() == OperationStatus::Approved,
            (None, false, false) => state.status() == OperationStatus::Proposed,
        };
        is_in_state
            && operation.revision().is(self.revision)
            && (self.was_settled_by_staff || !operation.is_settled_by_staff())
            && !(self.has_ended && operation.signed_mandate().is_some_and(|mandate| mandate.is_standing()))
    }
}
