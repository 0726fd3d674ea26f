//! Taking the customer's signature, from a page or from the bank's app.

use procura_evidence::Purpose;
use procura_rules::intent::{IntentKey, IssueError};
use procura_rules::operation::{ApproveError, Operation, Signature};
use procura_store::{Result, StoreError, Tx};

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

        let signed = match latest.clone().approve(&self.rules(), signature, self.clock.now()) {
            Ok(signed) => signed,
            Err(error) => return Ok((latest, Some(error))),
        };
        let failed =
            |error: IssueError| StoreError::Unavailable(format!("the intent was not recorded: {error}"));
        let key = match tx.intent_key(latest.customer()).await? {
            Some(key) => key,
            None => {
                let key = IntentKey::generate(&self.rules(), latest.customer()).map_err(failed)?;
                tx.add_intent_key(latest.customer(), &key).await.map(|()| key)?
            }
        };
        let step = signed.record(&self.rules(), &self.signing_key(Purpose::Intent)?, &key).map_err(failed)?;
        Ok((self.commit_and_perform(tx, step, None).await?, None))
    }
}
