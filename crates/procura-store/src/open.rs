//! Opening a store: migrating its database, and starting its pool of readers and its group commit.

use crate::commit::Writer;
use crate::schema::SCHEMA;
use crate::{Announce, Database, Result, Store};

impl Store {
    /// Opens the database, creating and migrating its tables as needed.
    pub async fn open(database: &Database) -> Result<Self> {
        Self::open_announcing(database, None).await
    }

    /// As [`Self::open`]. Whatever `announce` says of a record goes into the outbox, in the same commit.
    pub async fn open_announcing(database: &Database, announce: Option<Announce>) -> Result<Self> {
        database.migrate(SCHEMA).await?;
        let (pool, turnstile) = (database.pool(1)?, database.turnstile()?);
        let dialect = pool.dialect();
        Ok(Self {
            dialect,
            readers: database.pool(dialect.readers)?,
            writer: Writer::start(pool, turnstile, announce)?,
        })
    }
}
