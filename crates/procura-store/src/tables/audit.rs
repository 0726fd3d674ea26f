//! Reading the whole store, page by page, with all that is needed to check each row.

use procura_formats::Digest;
use procura_rules::GrantId;
use procura_rules::grant::Grant;
use procura_rules::record::Record;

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
    /// The records directly before it that have been pruned, if it says that there are any.
    pub pruned_before: Option<PrunedRun>,
    /// Whether the index of core records has it.
    pub is_indexed_as_core: bool,
    /// Whether the record's batch exists, so that the log has the record or will take it in.
    pub is_batched: bool,
    /// The record's index in the log, once the log has taken it in.
    pub leaf: Option<u64>,
    /// The number of the later record, in the same chain, that reports the erasure of this one's body.
    pub erased_by: Option<i64>,
}

/// Records that are missing from a chain, between two that are there.
#[derive(Clone, Copy, Debug)]
pub struct PrunedRun {
    /// The number of the last record before them, or 0.
    pub after: i64,
    /// The number of the latest record that tells of a pruning of the chain.
    pub pruned_by: Option<i64>,
}

impl Connection {
    /// Up to `limit` records in the order in which they were written.
    pub async fn records_in_write_order(&mut self, after: i64, limit: u32) -> Result<Vec<RecordInContext>> {
        let sql = "SELECT r.number, r.kind, r.hash, r.core_before, r.previous, r.body_hash, r.body, c.dictionary, c.id, \
                   r.erased_by, p.hash, b.id, r.place, b.first_leaf, c.pruned_by, CASE WHEN r.previous IS NOT NULL THEN \
                       (SELECT COALESCE(MAX(number), 0) FROM records WHERE chain = r.chain AND number < r.number) END \
                   FROM (SELECT * FROM records WHERE place > $1 ORDER BY place LIMIT $2) r \
                   LEFT JOIN records p ON p.chain = r.chain AND p.number = r.number - 1 \
                   LEFT JOIN chains c ON c.first_place = r.chain LEFT JOIN batches b ON b.id = r.place / 256 \
                   ORDER BY r.place";
        let in_context = |row| {
            let pruned_by = optional(row, 14, number)?;
            Ok(RecordInContext {
                record: record(row)?,
                is_indexed_as_core: optional(row, 3, digest)?.is_some(),
                chain: optional(row, 8, text)?.unwrap_or_else(|| "a chain that is gone".to_owned()),
                erased_by: optional(row, 9, number)?,
                previous: optional(row, 10, digest)?,
                is_batched: optional(row, 11, number)?.is_some(),
                position: number(row, 12)?,
                leaf: leaf(row, 12)?,
                pruned_before: optional(row, 15, number)?.map(|after| PrunedRun { after, pruned_by }),
            })
        };
        self.rows(query(sql).bind(after).bind(i64::from(limit))).await?.iter().map(in_context).collect()
    }

    /// The names of up to `limit` chains that follow `after`.
    pub async fn chain_names(&mut self, after: &str, limit: u32) -> Result<Vec<String>> {
        let statement = query("SELECT id FROM chains WHERE id > $1 ORDER BY id LIMIT $2");
        self.texts(statement.bind(after).bind(i64::from(limit))).await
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
