//! Reading the whole store, page by page, with all that is needed to check each row.

use procura_formats::Digest;
use procura_rules::GrantId;
use procura_rules::grant::Grant;
use procura_rules::record::{ChainHead, Record};

use crate::db::sql::{body, digest, millis, number, optional, query, text};
use crate::tables::log::leaf;
use crate::tables::records::record;
use crate::{Connection, Result};

/// A record, with what an audit needs to check it against its chain and the log.
#[derive(Debug)]
pub struct RecordInContext {
    /// Where the record comes in the order in which all records were written. There are gaps between batches.
    pub position: i64,
    /// The name of the record's chain.
    pub chain: String,
    /// The record itself.
    pub record: Record,
    /// The hash of the record before it in its chain, if that is there.
    pub previous: Option<Digest>,
    /// Whether the record's batch exists, so that the log has the record or will take it in.
    pub is_batched: bool,
    /// The record's index in the log, once the log has taken it in.
    pub leaf: Option<u64>,
    /// The number of the later record, in the same chain, that reports the erasure of this one's body.
    pub erased_by: Option<i64>,
    /// The length that the table `chains` gives for the record's chain.
    pub chain_length: Option<i64>,
}

/// Where the table `chains` says that a chain ends, and what the table `records` has there.
#[derive(Debug)]
pub struct StoredHead {
    /// The chain's name.
    pub chain: String,
    /// The length and hash that are stored for the chain.
    pub head: ChainHead,
    /// The hash of the record at that length, if there is one.
    pub last: Option<Digest>,
}

impl Connection {
    /// Up to `limit` records in the order in which they were written.
    pub async fn records_in_write_order(&mut self, after: i64, limit: u32) -> Result<Vec<RecordInContext>> {
        let sql = "SELECT r.number, r.kind, r.body_hash, r.hash, r.salt, r.body, r.chain, r.erased_by, p.hash, c.length, b.id, \
                   r.place, b.first_leaf FROM (SELECT * FROM records WHERE place > $1 ORDER BY place LIMIT $2) r \
                   LEFT JOIN records p ON p.chain = r.chain AND p.number = r.number - 1 \
                   LEFT JOIN chains c ON c.id = r.chain LEFT JOIN batches b ON b.id = r.place / 256 ORDER BY r.place";
        let in_context = |row| {
            Ok(RecordInContext {
                record: record(row)?,
                chain: text(row, 6)?,
                erased_by: optional(row, 7, number)?,
                previous: optional(row, 8, text)?.and_then(|hash| hash.parse().ok()),
                chain_length: optional(row, 9, number)?,
                is_batched: optional(row, 10, number)?.is_some(),
                position: number(row, 11)?,
                leaf: leaf(row, 11)?,
            })
        };
        self.rows(query(sql).bind(after).bind(i64::from(limit))).await?.iter().map(in_context).collect()
    }

    /// Up to `limit` chains whose names follow `after`.
    pub async fn chain_heads(&mut self, after: &str, limit: u32) -> Result<Vec<StoredHead>> {
        let sql = "SELECT c.id, c.length, c.hash, r.hash FROM (SELECT * FROM chains WHERE id > $1 ORDER BY id LIMIT $2) c \
                   LEFT JOIN records r ON r.chain = c.id AND r.number = c.length ORDER BY c.id";
        let stored = |row| {
            let last = optional(row, 3, text)?.and_then(|hash| hash.parse().ok());
            Ok(StoredHead {
                chain: text(row, 0)?,
                head: ChainHead { length: number(row, 1)?, hash: digest(row, 2)? },
                last,
            })
        };
        self.rows(query(sql).bind(after).bind(i64::from(limit))).await?.iter().map(stored).collect()
    }

    /// Whether the columns that a grant is found by agree with its body.
    pub async fn grant_columns_agree(&mut self, id: &GrantId) -> Result<bool> {
        let statement =
            query("SELECT body, id, customer, agent, ended_at FROM grants WHERE id = $1").bind(id.as_str());
        let Some(row) = self.row(statement).await? else { return Ok(true) };
        let grant: Grant = body("grants", &row, 0)?;
        Ok(text(&row, 2)? == grant.customer.as_str()
            && text(&row, 3)? == grant.agent.key()
            && optional(&row, 4, number)? == grant.ended_at.map(millis))
    }

    /// Up to `limit` of the grant or customer ids in `table` that follow `after`, each with whether its chain exists.
    pub async fn chains_relied_on(
        &mut self,
        table: AuthorityTable,
        after: &str,
        limit: u32,
    ) -> Result<Vec<(String, bool)>> {
        let name = match table {
            AuthorityTable::Grants => "grants",
            AuthorityTable::Passkeys => "passkeys",
            AuthorityTable::AppKeys => "app_keys",
        };
        let (column, prefix) = match table {
            AuthorityTable::Grants => ("id", ""),
            AuthorityTable::Passkeys | AuthorityTable::AppKeys => ("customer", "customer:"),
        };
        let sql = format!(
            "SELECT t.k, c.id FROM (SELECT DISTINCT {column} AS k FROM {name} WHERE {column} > $1 ORDER BY {column} LIMIT $2) t \
             LEFT JOIN chains c ON c.id = '{prefix}' || t.k ORDER BY t.k"
        );
        let rows = self.rows(query(sql).bind(after).bind(i64::from(limit))).await?;
        rows.iter().map(|row| Ok((text(row, 0)?, optional(row, 1, text)?.is_some()))).collect()
    }
}

/// A table whose rows give authority to an agent or a key, so that each must be backed by a chain of records.
#[derive(Clone, Copy, Debug)]
pub enum AuthorityTable {
    /// The table of grants.
    Grants,
    /// The table of customers' passkeys.
    Passkeys,
    /// The table of customers' keys in the bank's app.
    AppKeys,
}
