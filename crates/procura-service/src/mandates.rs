//! Standing mandates: reading them, finding out whether they can pay, and ending them.

use std::sync::Arc;
use std::time::Duration;

use procura_rules::Cleared;
use procura_rules::grant::Grant;
use procura_rules::mandate::{Mandate, MandateFindings, MandateLookups};
use procura_rules::operation::{Operation, Withdrawal};
use procura_store::Store;

use crate::bank::BankClient;
use crate::clock::Clock;
use crate::error::ServiceError;
use crate::grants::Grants;

/// The page with the Disconnect button waits for these look-ups too, so the wait is short.
const MAX_LOOKUP_WAIT: Duration = Duration::from_secs(2);

/// Reads and ends standing mandates. A mandate is made as any operation is, by an offer and a signature.
pub struct Mandates {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) bank: Arc<BankClient>,
    pub(crate) grants: Arc<Grants>,
}

impl Mandates {
    /// The mandates under a grant that have been signed, and have not ended.
    pub async fn standing(&self, grant: &Grant) -> Result<Vec<Mandate>, ServiceError> {
        Ok(self.store.read().await?.mandates(grant, self.clock.now()).await?)
    }

    /// Asks the bank about mandates' accounts and payees. If the bank is slow, the mandates are shown as unchecked.
    pub async fn survey(
        &self,
        survey: Option<Cleared<MandateLookups<'_>>>,
    ) -> Result<MandateFindings, ServiceError> {
        let Some(survey) = survey else { return Ok(MandateFindings::default()) };
        let permit = self.store.admit(survey).await?;
        Ok(tokio::time::timeout(MAX_LOOKUP_WAIT, self.bank.run(permit)).await.unwrap_or_default())
    }

    /// Ends a mandate, with the payments that it has approved but not yet sent. Sending a payment takes the same lock,
    /// so none slips through.
    pub async fn end(&self, mandate: &Operation) -> Result<(), ServiceError> {
        let mut tx = self.store.begin_urgent(mandate.customer()).await?;
        let is_it = |operation: &Operation| {
            operation.id() == mandate.id()
                && operation.signed_mandate().is_some_and(|mandate| mandate.is_standing())
        };
        self.grants.withdraw(&mut tx, mandate.customer(), Withdrawal::EndMandate, is_it).await?;
        Ok(tx.commit().await?)
    }
}
