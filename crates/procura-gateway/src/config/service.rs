//! A `[services.NAME]` table: where the bank's API is, and how the gateway signs in to it.

use std::path::PathBuf;

use procura_rules::source::{At, Period, Review};
use serde::Deserialize;
use url::Url;

use super::Secret;
use super::review::{encrypted, is_plain};

const MAX_TIMEOUT_SECS: i64 = 120;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Service {
    pub(crate) url: At<Url>,
    /// Sent as a bearer token.
    pub(crate) token: Option<Secret>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) timeout: Option<At<Period>>,
    #[serde(default)]
    pub(crate) allow_http: bool,
}

impl Service {
    pub(crate) fn timeout(&self) -> jiff::SignedDuration {
        self.timeout.as_ref().map_or(jiff::SignedDuration::from_secs(10), |period| period.0)
    }

    pub(super) fn review(&self, review: &mut Review<'_>) {
        if !is_plain(&self.url) {
            let fix = "Write the base URL alone. A credential goes in `token`";
            review.report(&self.url, "this URL has a query, a fragment or a password", fix);
        } else {
            encrypted(&self.url, self.allow_http, review);
        }
        if let Some(timeout) = self.timeout.as_ref().filter(|timeout| timeout.0.as_secs() > MAX_TIMEOUT_SECS)
        {
            review.report(timeout, "this time-out is too long for a caller to wait", "Use \"120s\" at most");
        }
    }
}
