//! Erasure: deleting a chain's routine records, and dropping the bodies of its core records with the rows that repeat
//! what they said.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use procura_rules::CustomerId;
use procura_rules::record::{Chain, Event, Initiator};
use procura_rules::retention::{Erasure, ErasureBatch};

use crate::db::sql::{digest_bytes, number, query};
use crate::tables::records::IN_CHAIN;
use crate::{Connection, Result, Store, StoreError, Tx};

/// How many pages SQLite gives back in one transaction, so that calls are admitted in between.
const PAGES_AT_ONCE: i64 = 1000;

const OF_A_GRANT: &[&str] = &[
    "DELETE FROM shared_accounts WHERE grant_id = $1",
    "DELETE FROM tokens WHERE family IN (SELECT id FROM families WHERE grant_id = $1)",
    "DELETE FROM families WHERE grant_id = $1",
    "DELETE FROM sessions WHERE grant_id = $1",
    "DELETE FROM operations WHERE grant_id = $1",
    "DELETE FROM conversation_events WHERE conversation IN (SELECT id FROM conversations WHERE grant_id = $1)",
    "DELETE FROM conversation_requests WHERE conversation IN (SELECT id FROM conversations WHERE grant_id = $1)",
    "DELETE FROM conversations WHERE grant_id = $1",
    "DELETE FROM grants WHERE id = $1",
    "UPDATE chains SET dictionary = NULL WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM records \
     WHERE chain = chains.first_place AND body IS NOT NULL AND kind NOT IN ('erasure', 'pruned'))",
];

const OF_A_CUSTOMER: &[&str] = &[
    "DELETE FROM passkeys WHERE customer = $1",
    "DELETE FROM app_keys WHERE customer = $1",
    "DELETE FROM intent_keys WHERE customer = $1",
    "DELETE FROM visits WHERE customer = $1",
    "DELETE FROM customer_tokens WHERE customer = $1",
    "DELETE FROM notices WHERE customer = $1",
    "DELETE FROM disputes WHERE customer = $1",
];

impl Tx {
    /// Drops these bodies and their salts, and records that it did. With `everything`, the grant or the
    /// customer's keys go too.
    pub async fn erase(
        &mut self,
        who: &Initiator,
        chain: &Chain,
        customer: Option<&CustomerId>,
        batch: &ErasureBatch,
        everything: bool,
        now: Timestamp,
    ) -> Result<()> {
        let erasure = Erasure::of(&batch.numbers, everything);
        self.record(&who.record_of(Event::Erasure(erasure), chain.clone(), customer, now))?;
        self.write_records().await?;
        let erased_by = self.head(chain).await?.length;
        let numbers = Vec::from_iter(batch.numbers.iter().copied());
        for record in self.records_numbered(chain, &numbers).await? {
            let sql = format!(
                "UPDATE records SET body = NULL, body_hash = $2, erased_by = $3 \
                 WHERE {IN_CHAIN} AND number = $4 AND body IS NOT NULL"
            );
            let statement = query(sql).bind(chain.to_string()).bind(digest_bytes(&record.body_hash));
            self.defer(statement.bind(erased_by).bind(record.number));
        }
        for id in &batch.operations {
            if let Chain::Application(_) = chain {
                self.defer(query("DELETE FROM applications WHERE id = $1").bind(id.as_str()));
                continue;
            }
            let statement = query("DELETE FROM operations WHERE id = $1 AND grant_id = $2");
            self.defer(statement.bind(id.as_str()).bind(chain.to_string()));
        }
        let (statements, id) = match chain {
            Chain::Grant(id) if everything => (OF_A_GRANT, id.as_str()),
            Chain::Customer(id) if everything => (OF_A_CUSTOMER, id.as_str()),
            _ => return Ok(()),
        };
        for sql in statements {
            self.defer(query(*sql).bind(id));
        }
        if let Some(customer) = customer {
            self.erase_login_history(customer);
        }
        Ok(())
    }

    /// Deletes a chain's routine records among these numbers, and records that it did. Returns how many there were.
    ///
    /// The last number must be that of a routine record which is in the log, and every routine record before the first
    /// must be gone already. Only their leaves in the log remain.
    pub async fn prune(
        &mut self,
        who: &Initiator,
        chain: &Chain,
        customer: Option<&CustomerId>,
        numbers: RangeInclusive<i64>,
        now: Timestamp,
    ) -> Result<u64> {
        let (first, through) = numbers.into_inner();
        self.record(&who.record_of(Event::Pruned { through }, chain.clone(), customer, now))?;
        self.write_records().await?;
        let sql = "UPDATE chains SET pruned_by = (SELECT MAX(number) FROM records WHERE chain = chains.first_place) \
                   WHERE id = $1";
        self.defer(query(sql).bind(chain.to_string()));
        let on_range = |sql: String| query(sql).bind(chain.to_string()).bind(first).bind(through);
        let is_doomed = format!("{IN_CHAIN} AND number BETWEEN $2 AND $3 AND core_before IS NULL");
        // Each record that outlasts the one before it keeps that one's hash, so that it can still be checked.
        self.defer(on_range(format!(
            "UPDATE records SET previous = (SELECT hash FROM records p WHERE p.chain = records.chain \
             AND p.number = records.number - 1) WHERE {IN_CHAIN} AND previous IS NULL \
             AND number BETWEEN $2 + 1 AND $3 + 1 AND (core_before IS NOT NULL OR number > $3) AND EXISTS \
             (SELECT 1 FROM records p WHERE p.chain = records.chain AND p.number = records.number - 1 \
              AND p.core_before IS NULL)"
        )));
        let deleted = self
            .rows(on_range(format!("DELETE FROM records WHERE {is_doomed} RETURNING place / 256")))
            .await?;
        let batches = deleted.iter().map(|row| number(row, 0)).collect::<Result<BTreeSet<_>>>()?;
        let sql = format!(
            "DELETE FROM batches WHERE id {} AND NOT EXISTS \
             (SELECT 1 FROM records WHERE place BETWEEN batches.id * 256 AND batches.id * 256 + 255)",
            self.dialect.in_list(1)
        );
        self.defer(query(sql).bind_list(batches));
        Ok(deleted.len() as u64)
    }
}

impl Connection {
    /// How many of a chain's records after number `after` tell of anything but an erasure or a pruning. With
    /// `is_routine_only`, core records are not counted.
    pub async fn count_records(&mut self, chain: &Chain, after: i64, is_routine_only: bool) -> Result<u64> {
        let sql = format!(
            "SELECT COUNT(*) FROM records WHERE {IN_CHAIN} AND number > $2 AND kind NOT IN ('erasure', 'pruned') \
             AND ($3 = 0 OR core_before IS NULL)"
        );
        let statement = query(sql).bind(chain.to_string()).bind(after).bind(i64::from(is_routine_only));
        Ok(number(&self.rows(statement).await?.pop().unwrap_or_default(), 0)?.unsigned_abs())
    }
}

impl Store {
    /// Has PostgreSQL make the space of deleted records free for new ones now, and not in its own time. It reads the whole
    /// table's indexes, so it is for after a large pruning.
    pub async fn vacuum(&self) -> Result<()> {
        if self.readers.source.dialect().is_server {
            self.database.connect().await?.script("VACUUM records, batches").await?;
        }
        Ok(())
    }

    /// Shrinks SQLite's file, and clears erased bytes out of its write-ahead log. It does nothing on PostgreSQL. Returns
    /// false if a reader kept it from finishing.
    pub async fn scrub(&self) -> Result<bool> {
        if self.readers.source.dialect().is_server {
            return Ok(true);
        }
        let mut free_pages = i64::MAX;
        while free_pages > PAGES_AT_ONCE {
            let mut tx = self.begin_on(None, None).await?;
            free_pages = number(&tx.row(query("PRAGMA freelist_count")).await?.unwrap_or_default(), 0)?;
            // Each step of this statement frees one page.
            let vacuum = format!("PRAGMA incremental_vacuum({PAGES_AT_ONCE})");
            tx.scan(&vacuum, &mut |_, _| Ok::<_, StoreError>(())).await?;
            tx.commit().await?;
        }
        let rows = self.read().await?.rows(query("PRAGMA wal_checkpoint(TRUNCATE)")).await?;
        Ok(rows.first().map(|row| number(row, 0)).transpose()? == Some(0))
    }
}
