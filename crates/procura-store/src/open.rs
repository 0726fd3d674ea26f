//! Opening a store: migrating its database, and starting its connections and its group commit.

use std::sync::Arc;

use crate::commit::{Transactions, Writer};
use crate::continuity::{Continuity, missing_state};
use crate::db::commit_thread::CommitThread;
use crate::db::sql::{number, query};
use crate::db::write_ahead_log::{MAX_PAGES, WriteAheadLog};
use crate::schema::log_progress;
use crate::{Database, Result, Store, WebhookBuilder};

const SQLITE_READERS: u8 = 4;
/// With the database 2 ms away, these make about 5,000 round trips a second.
const POSTGRES_READERS: u8 = 12;

/// How to open a store.
#[derive(Clone, Copy, Default)]
pub struct StoreOptions {
    /// Gives the webhook for a record, which is queued in the same commit as the record.
    pub webhook_builder: Option<WebhookBuilder>,
    /// Whether this process may write to a store that has been stopped, in order to mend it.
    pub is_for_repair: bool,
}

impl Store {
    /// Opens the database, creating and migrating its tables as needed.
    pub async fn open(database: &Database) -> Result<Self> {
        Self::open_with(database, StoreOptions::default()).await
    }

    /// As [`Self::open`], with options.
    pub async fn open_with(database: &Database, options: StoreOptions) -> Result<Self> {
        let mut connection = database.migrated(&log_progress()).await?;
        let state = connection.row(query("SELECT generation FROM store_state")).await?;
        let generation = number(&state.ok_or_else(missing_state)?, 0)?;
        let writing = database.source(1)?;
        let (readers, thread, log) = match database {
            Database::Postgres(_) => (writing.pool(POSTGRES_READERS.into()), CommitThread::NONE, None),
            Database::Sqlite(path) => {
                // One more connection copies the log.
                let reading = database.source(u32::from(SQLITE_READERS) + 1)?;
                let log = WriteAheadLog::new(path, reading.pool(1), MAX_PAGES);
                (reading.pool(SQLITE_READERS.into()), CommitThread::spawn()?, Some(log))
            }
        };
        let continuity = Continuity::new((!options.is_for_repair).then_some(generation));
        let writer = Writer { continuity, thread, file_lock: database.writer_file_lock()?, log };
        Ok(Self {
            database: Arc::new(database.clone()),
            readers,
            transactions: Arc::new(Transactions::start(&writing, writer, options.webhook_builder)),
            unfit: Arc::default(),
        })
    }
}
