//! The gateway's own log, on standard error.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub(crate) fn start(_is_serving: bool) {
    // PostgreSQL's notices, such as that a table exists already, are no news.
    let levels = Targets::new().with_default(Level::INFO).with_target("sqlx", Level::WARN);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(levels).init();
}
