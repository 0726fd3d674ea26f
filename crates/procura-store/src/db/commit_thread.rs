//! The thread on which a SQLite commit waits for the disk or a lock, so that it blocks none of the runtime's workers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::{Result, StoreError};

type Work = Box<dyn FnOnce() + Send>;

/// One thread that runs every SQLite commit. The runtime's blocking pool would give each commit a different thread,
/// with cold caches. It holds `None` on PostgreSQL, whose waits block no thread.
#[derive(Debug)]
pub(crate) struct CommitThread(Option<mpsc::SyncSender<Work>>);

impl CommitThread {
    pub(crate) const NONE: Self = Self(None);

    /// Starts the thread, which ends when the result is dropped.
    pub(crate) fn spawn() -> Result<Self> {
        let (hand_over, handed) = mpsc::sync_channel::<Work>(1);
        let thread = std::thread::Builder::new().name("commit".to_owned());
        // A panic fails its own commit, and not every later one.
        let serve = || handed.into_iter().for_each(|work| drop(catch_unwind(AssertUnwindSafe(work))));
        thread.spawn(serve).map_err(StoreError::internal)?;
        Ok(Self(Some(hand_over)))
    }

    /// Runs `work` on the thread, if there is one. The work must own the one connection that writes, so that only
    /// one piece is ever waiting.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let Some(hand_over) = &self.0 else { return work.await };
        let runtime = Handle::current();
        let (finish, finished) = oneshot::channel();
        let work = Box::new(move || drop(finish.send(runtime.block_on(work))));
        hand_over.try_send(work).map_err(StoreError::internal)?;
        finished.await.map_err(StoreError::internal)?
    }
}
