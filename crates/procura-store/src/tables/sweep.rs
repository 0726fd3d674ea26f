//! Deleting the rows that have expired.

use jiff::{SignedDuration, Timestamp};

use crate::db::sql::{millis, query};
use crate::{Result, Tx};

/// Anybody may register a client. Past this many that no customer has used, the oldest go.
const MAX_UNUSED_CLIENTS: i64 = 20_000;

/// How long a row is kept past its time. A node whose clock is behind may still need it, above all to refuse a replay.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_mins(10);
/// How long the marks and the heartbeat of a process are kept after its last commit.
const KEEP_MARKS: SignedDuration = SignedDuration::from_hours(90 * 24);

const SWEEPS: [&str; 7] = [
    // A login may renew a row after it was chosen, so its time is tested again.
    "DELETE FROM customer_tokens WHERE keep_until < $1 \
     AND customer IN (SELECT customer FROM customer_tokens WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM tickets WHERE hash IN (SELECT hash FROM tickets WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM tokens WHERE hash IN (SELECT hash FROM tokens WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM visits WHERE hash IN (SELECT hash FROM visits WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM clients WHERE hash IN (SELECT hash FROM clients WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM staff_requests WHERE id IN (SELECT id FROM staff_requests WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM spent WHERE hash IN (SELECT hash FROM spent WHERE keep_until < $1 LIMIT 1000)",
];

impl Tx {
    /// Deletes some of the rows that have expired, and returns how many. Records are never deleted here.
    pub async fn sweep(&mut self, now: Timestamp) -> Result<u64> {
        let surplus = "DELETE FROM clients WHERE hash IN \
                       (SELECT hash FROM clients WHERE used = 0 ORDER BY keep_until DESC LIMIT 1000 OFFSET $1)";
        let mut deleted = self.run(query(surplus).bind(MAX_UNUSED_CLIENTS)).await?;
        for sql in SWEEPS {
            deleted += self.run(query(sql).bind(millis(now - CLOCK_MARGIN))).await?;
        }
        // These rows are dated by the database's clock.
        let oldest = format!("{} - {}", self.dialect.now, KEEP_MARKS.as_millis());
        self.defer(query(format!("DELETE FROM commit_marks WHERE written_at < {oldest}")));
        self.defer(query(format!("DELETE FROM nodes WHERE seen_at < {oldest}")));
        Ok(deleted
            + self.sweep_conversations(now - CLOCK_MARGIN).await?
            + self.sweep_login_histories(now).await?)
    }
}
