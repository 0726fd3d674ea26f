//! The one place where the time is read.

use std::sync::Arc;

use jiff::Timestamp;

/// The source of the current time. Tests give the services one of their own.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    /// The operating system's clock.
    #[expect(clippy::disallowed_methods, reason = "everything else takes the time from here")]
    pub fn system() -> Self {
        Self::new(Timestamp::now)
    }

    /// A clock that calls `read` for the time.
    pub fn new(read: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(read))
    }

    /// The current time.
    pub fn now(&self) -> Timestamp {
        (self.0)()
    }
}
