//! Making a restored store safe. It has forgotten every disconnect and payment since its backup, so nothing that
//! it allows can be trusted to be allowed still.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use procura_rules::agent::RegistryChange;
use procura_rules::operation::Operation;
use procura_rules::record::Initiator;
use procura_rules::staff::StaffAction;
use procura_store::Store;

use crate::agents::RegistryCache;
use crate::clock::Clock;
use crate::error::StaffError;
use crate::grants::Grants;
use crate::operations::Operations;
use crate::records::{PAGE_SIZE, TransparencyLog};

/// Finishes a restore from a backup.
pub struct Restorer {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) log: Arc<TransparencyLog>,
    pub(crate) grants: Arc<Grants>,
    pub(crate) operations: Arc<Operations>,
}

impl Restorer {
    /// The operations that are not over, mandates apart. After a restore, any of them may have been performed.
    pub async fn unfinished_operations(&self) -> Result<Vec<Operation>, StaffError> {
        let mut open = self.store.read().await?.due_operations(Timestamp::MAX, u32::MAX).await?;
        open.retain(|operation| operation.revision().terms.mandate.is_none());
        Ok(open)
    }

    /// Ends every grant, and with it every mandate and all sending, and leaves the gateway read-only.
    /// Returns how many grants it ended.
    pub async fn finish_restore(&self, who: &Initiator) -> Result<usize, StaffError> {
        self.log.rename().await?;
        self.registry.change(who, RegistryChange::ReadOnly(true)).await?;
        self.store.record(&who.record_of_staff_action(StaffAction::Restored, self.clock.now())).await?;
        for operation in self.unfinished_operations().await? {
            let tx = self.store.begin(operation.customer()).await?;
            if let Some(step) = operation.forget(&self.registry.rules(), self.clock.now()) {
                self.operations.commit_step(tx, step).await?;
            }
        }
        let mut ended = 0;
        loop {
            let grants = self.store.read().await?.any_open_grants(PAGE_SIZE).await?;
            if grants.is_empty() {
                break;
            }
            for customer in grants.iter().map(|grant| &grant.customer).collect::<BTreeSet<_>>() {
                self.grants.disconnect(customer, None, who).await?;
            }
            ended += grants.len();
        }
        let mut tx = self.store.begin_on(None, None).await?;
        tx.finish_restore().await?;
        tx.commit().await?;
        Ok(ended)
    }
}
