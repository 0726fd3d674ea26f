//! Keeping one caller from using up a node. docs/reference/limits.md states each limit.
//!
//! A request on a grant counts against that grant and its agent, and not its address, since a hosted agent's many
//! customers share a few addresses. Any other request counts against its address.

mod address;
mod concurrency;
mod rate_limit;
mod rates;
mod tally;

pub use self::address::ClientAddress;
pub use self::concurrency::InFlightGuard;
pub use self::rates::{RateLimits, TrafficClass};
pub(crate) use self::tally::RefusalTallies;
