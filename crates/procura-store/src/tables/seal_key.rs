//! Which `seal.key` this store is used with.

use crate::db::sql::query;
use crate::{Result, Store, StoreError};

impl Store {
    /// The fingerprint of the `seal.key` that this store is used with, or `None` before the first node has started.
    pub async fn seal_key_fingerprint(&self) -> Result<Option<String>> {
        Ok(self.read().await?.texts(query("SELECT fingerprint FROM seal")).await?.pop())
    }

    /// Stores this fingerprint unless one is stored already, and returns the stored one. A node with another key can so
    /// notice its mistake.
    pub async fn offer_seal_key_fingerprint(&self, fingerprint: &str) -> Result<String> {
        if let Some(known) = self.seal_key_fingerprint().await? {
            return Ok(known);
        }
        let mut tx = self.begin_shared(None).await?;
        let sql = "INSERT INTO seal (id, fingerprint) VALUES (1, $1) ON CONFLICT DO NOTHING";
        tx.run(query(sql).bind(fingerprint)).await?;
        tx.commit().await?;
        self.seal_key_fingerprint()
            .await?
            .ok_or_else(|| StoreError::missing("seal", "the fingerprint of seal.key"))
    }

    /// Forgets the fingerprint, so that the store accepts a new `seal.key`.
    pub async fn forget_seal_key_fingerprint(&self) -> Result<()> {
        let mut tx = self.begin_shared(None).await?;
        tx.run(query("DELETE FROM seal")).await?;
        tx.commit().await
    }
}
