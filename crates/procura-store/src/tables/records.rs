//! Reading records back from their chains. The group commit appends them.

use procura_rules::record::{Chain, Record, RecordBody, RecordClass, RecordKind};
use procura_rules::{CustomerId, GrantId};

use crate::db::sql::{Row, digest, number, optional, query, text};
use crate::{Connection, Result, Tx};

impl Connection {
    /// Up to `limit` records that follow number `after`, oldest first.
    pub async fn records(&mut self, chain: &Chain, after: i64, limit: u32) -> Result<Vec<Record>> {
        let sql = "SELECT number, kind, body_hash, hash, salt, body FROM records \
                   WHERE chain = $1 AND number > $2 ORDER BY number LIMIT $3";
        let rows = self.rows(query(sql).bind(chain.to_string()).bind(after).bind(i64::from(limit))).await?;
        rows.iter().map(record).collect()
    }

    /// As [`Self::records`], but only those of these classes.
    pub async fn records_of(
        &mut self,
        chain: &Chain,
        classes: &[RecordClass],
        after: i64,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let kinds: Vec<_> =
            classes.iter().copied().flat_map(RecordKind::of_class).map(RecordKind::as_str).collect();
        let sql = format!(
            "SELECT number, kind, body_hash, hash, salt, body FROM records \
             WHERE chain = $1 AND number > $2 AND kind IN ('{}') ORDER BY number LIMIT $3",
            kinds.join("', '")
        );
        let statement = query(sql).bind(chain.to_string()).bind(after).bind(i64::from(limit));
        self.rows(statement).await?.iter().map(record).collect()
    }

    /// Up to `limit` of a grant's calls that precede number `before`, newest first.
    pub async fn calls(&mut self, grant: &GrantId, before: i64, limit: u32) -> Result<Vec<Record>> {
        let sql = "SELECT number, kind, body_hash, hash, salt, body FROM records \
                   WHERE chain = $1 AND number < $2 AND kind IN ('call', 'read', 'withheld') \
                   ORDER BY number DESC LIMIT $3";
        let rows = self.rows(query(sql).bind(grant.as_str()).bind(before).bind(i64::from(limit))).await?;
        rows.iter().map(record).collect()
    }
}

impl Tx {
    /// Voids every decision, on any node, that was made on the grant as it stood before.
    pub(crate) async fn advance_epoch(&mut self, customer: &CustomerId, grant: &GrantId) -> Result<()> {
        let statement = query("UPDATE chains SET epoch = epoch + 1 WHERE id = $1").bind(grant.as_str());
        self.require_lock(Some(customer))?.run(statement).await.map(drop)
    }
}

/// From the columns `number, kind, body_hash, hash, salt, body`.
pub(crate) fn record(row: &Row) -> Result<Record> {
    let salt = optional(row, 4, text)?.unwrap_or_default();
    let body = optional(row, 5, text)?.map(|text| RecordBody { salt, text });
    Ok(Record {
        number: number(row, 0)?,
        kind: text(row, 1)?,
        body_hash: digest(row, 2)?,
        hash: digest(row, 3)?,
        body,
    })
}
