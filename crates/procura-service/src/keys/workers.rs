//! A few threads for calls that cannot be interrupted, so that whoever waits for one can give up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeFlavor};

const MAX_WAITING: usize = 256;

type BlockingJob = Box<dyn FnOnce() + Send>;

/// A pool of threads for blocking calls to the HSM.
#[derive(Debug)]
pub(super) struct Workers {
    jobs: SyncSender<BlockingJob>,
    /// Set when a job is late, and cleared when one is on time again.
    is_stalled: Arc<AtomicBool>,
}

impl Workers {
    pub(super) fn start(count: u8) -> Self {
        let (jobs, waiting) = sync_channel::<BlockingJob>(MAX_WAITING);
        let waiting = Arc::new(Mutex::new(waiting));
        for _ in 0..count {
            let waiting = Arc::clone(&waiting);
            std::thread::spawn(move || {
                std::iter::from_fn(|| waiting.lock().ok()?.recv().ok()).for_each(|job| job());
            });
        }
        Self { jobs, is_stalled: Arc::default() }
    }

    /// Runs `work` on one of the threads, and returns `None` if it is not done in time. During a stall the caller does
    /// not wait, and the work is run only to find out whether the stall is over.
    pub(super) fn run<T: Send + 'static>(
        &self,
        timeout: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let start = Instant::now();
        let (reply, outcome) = sync_channel(1);
        let is_stalled = Arc::clone(&self.is_stalled);
        let was_stalled = self.is_stalled.load(Ordering::SeqCst);
        let job = move || {
            if start.elapsed() < timeout {
                let done = work();
                is_stalled.fetch_and(start.elapsed() >= timeout, Ordering::SeqCst);
                drop(reply.send(done));
            }
        };
        self.jobs.try_send(Box::new(job)).ok().filter(|()| !was_stalled)?;
        let wait = || outcome.recv_timeout(timeout).ok();
        let can_hand_over =
            Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
        let done = if can_hand_over { tokio::task::block_in_place(wait) } else { wait() };
        self.is_stalled.fetch_or(done.is_none(), Ordering::SeqCst);
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_hangs_is_given_up_and_nobody_waits_behind_it() {
        let workers = Workers::start(1);
        let (release, held) = sync_channel::<()>(0);
        let for_good = Duration::from_secs(3600);
        assert_eq!(workers.run(for_good, || 1), Some(1));
        // The only thread hangs.
        workers.jobs.send(Box::new(move || held.recv().unwrap_or_default())).unwrap();
        assert_eq!(workers.run(Duration::from_millis(20), || 2), None);
        assert_eq!(workers.run(for_good, || 3), None);

        drop(release);
        while workers.run(for_good, || 4).is_none() {
            std::thread::yield_now();
        }
    }
}
