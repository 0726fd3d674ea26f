//! Taking the customer's signature, from a page or from the bank's app.

use procura_rules::operation::{ApproveError, Operation, Signature};
use procura_store::{Result, Tx};

use crate::Gateway;
use crate::perform::reload;

impl Gateway {
    /// `tx` is the one that the signature's keys were read in. "I lost my phone" takes the same lock, so a
    /// removed key signs nothing. Returns the operation as it then stands, and why it was not approved.
    pub(crate) async fn approve(
        &self,
        mut tx: Tx,
        operation: &Operation,
        signature: Signature,
    ) -> Result<(Operation, Option<ApproveError>)> {
        let latest = reload(&mut tx, operation).await?;
        let step = match latest.clone().approve(&self.rules, signature, self.clock.now()) {
            Ok(step) => step,
            Err(error) => return Ok((latest, Some(error))),
        };
        let approved = tx.apply(step).await?;
        tx.commit().await?;
        Ok((self.perform_and_wait(approved).await, None))
    }
}
