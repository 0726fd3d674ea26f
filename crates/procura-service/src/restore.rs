//! Making a restored store safe. It has forgotten every disconnect and payment since its backup, so nothing that
//! it allows can be trusted to be allowed still.

use std::collections::BTreeSet;

use jiff::Timestamp;
use procura_rules::agent::Change;
use procura_rules::operation::Operation;
use procura_rules::record::Who;
use procura_rules::staff::Deed;

use super::{Office, PAGE, Result};
use crate::StartError;

impl Office {
    /// The operations that are not over, mandates apart. After a restore, any of them may have been performed.
    pub async fn unfinished_operations(&self) -> Result<Vec<Operation>> {
        let mut open = self.store.read().await?.due_operations(Timestamp::MAX, u32::MAX).await?;
        open.retain(|operation| operation.revision().terms.mandate.is_none());
        Ok(open)
    }

    /// Ends every grant, and with it every mandate and all sending, and leaves the gateway read-only.
    /// Returns how many grants it ended.
    pub async fn finish_restore(&self, who: &Who) -> Result<usize> {
        self.rename_log().await?;
        self.change_register(who, Change::ReadOnly(true)).await?;
        self.store.record(&who.journal(Deed::Restored, self.clock.now())).await?;
        for operation in self.unfinished_operations().await? {
            let tx = self.store.begin(operation.customer()).await?;
            if let Some(step) = operation.forget(&self.rules(), self.clock.now()) {
                self.commit_step(tx, step).await?;
            }
        }
        let mut ended = 0;
        loop {
            let grants = self.store.read().await?.any_open_grants(PAGE).await?;
            if grants.is_empty() {
                break;
            }
            for customer in grants.iter().map(|grant| &grant.customer).collect::<BTreeSet<_>>() {
                self.disconnect(customer, None, who).await?;
            }
            ended += grants.len();
        }
        let mut tx = self.store.begin_on(None, None).await?;
        tx.finish_restore().await?;
        tx.commit().await?;
        Ok(ended)
    }

    pub(crate) async fn unless_half_restored(self) -> std::result::Result<Self, StartError> {
        if self.store.read().await?.is_half_restored().await? {
            let text = "a restore of this store was interrupted. Run `procura restore` again to finish it";
            return Err(StartError::Other(text.to_owned()));
        }
        Ok(self)
    }
}
