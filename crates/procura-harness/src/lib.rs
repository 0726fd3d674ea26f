//! What the fault harness and the benchmarks share. The programs themselves are in this crate's `programs` folder:
//!
//! | Program | Run it with | What it does |
//! | --- | --- | --- |
//! | `faults` | `scripts/faults` | Breaks a cluster of real nodes under load, and audits what they did |
//! | `gateways` | `scripts/bench` | Measures Procura beside other gateways |
//! | `export` | `scripts/bench export` | Times the export of a dispute package from a large store |

#![warn(missing_docs)]

pub mod paths;
mod raw_connection;
mod relay;

pub use raw_connection::RawConnection;
pub use relay::Relay;
