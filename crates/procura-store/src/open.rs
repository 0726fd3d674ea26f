//! Opening a store: migrating its database, and starting its pool of readers and its group commit.

use crate::commit::GroupCommit;
use crate::schema::SCHEMA;
use crate::{Database, Result, Store, WebhookBuilder};

impl Store {
    /// Opens the database, creating and migrating its tables as needed.
    pub async fn open(database: &Database) -> Result<Self> {
        Self::open_with_webhooks(database, None).await
    }

    /// As [`Self::open`]. The webhook that `webhook_builder` gives for a record is queued in the same commit as the
    /// record.
    pub async fn open_with_webhooks(
        database: &Database,
        webhook_builder: Option<WebhookBuilder>,
    ) -> Result<Self> {
        database.migrate(SCHEMA).await?;
        let pool = database.pool(1)?;
        let writer_file_lock = database.writer_file_lock()?;
        let dialect = pool.dialect();
        Ok(Self {
            dialect,
            readers: database.pool(dialect.readers)?,
            writer: GroupCommit::start(pool, writer_file_lock, webhook_builder)?,
        })
    }
}
