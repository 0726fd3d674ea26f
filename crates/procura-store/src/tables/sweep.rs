//! Deleting the rows that have expired.

use jiff::Timestamp;

use crate::db::sql::{millis, query};
use crate::{Result, Tx};

/// Anybody may register a client. Past this many that no customer has used, the oldest go.
const MAX_UNUSED_CLIENTS: i64 = 20_000;

const SWEEPS: [&str; 5] = [
    "DELETE FROM tickets WHERE hash IN (SELECT hash FROM tickets WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM tokens WHERE hash IN (SELECT hash FROM tokens WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM visits WHERE hash IN (SELECT hash FROM visits WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM clients WHERE hash IN (SELECT hash FROM clients WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM spent WHERE hash IN (SELECT hash FROM spent WHERE keep_until < $1 LIMIT 1000)",
];

impl Tx {
    /// Deletes some of the rows that have expired, and returns how many. Records are never deleted here.
    pub async fn sweep(&mut self, now: Timestamp) -> Result<u64> {
        let surplus = "DELETE FROM clients WHERE hash IN \
                       (SELECT hash FROM clients WHERE used = 0 ORDER BY keep_until DESC LIMIT 1000 OFFSET $1)";
        let mut deleted = self.run(query(surplus).bind(MAX_UNUSED_CLIENTS)).await?;
        for sql in SWEEPS {
            deleted += self.run(query(sql).bind(millis(now))).await?;
        }
        Ok(deleted + self.sweep_login_histories(now).await?)
    }
}
