//! Reading records back from their chains. `commit` appends them.

use procura_rules::record::{CallKind, Chain, Record};
use procura_rules::{CustomerId, GrantId};

use crate::db::sql::{Row, SqlQuery, bytes, digest, number, optional, query, text};
use crate::record_body::unpack;
use crate::{Connection, Result, Tx};

/// The condition that a row of `records` is in the chain whose name is `$1`.
pub(super) const IN_CHAIN: &str = "chain = (SELECT first_place FROM chains WHERE id = $1)";

/// Selects what [`record`] reads from a chain's records. `previous` is the expression for that column, and `rest`
/// follows the condition on the chain.
fn select(chain: &Chain, previous: &str, rest: &str) -> SqlQuery {
    let sql = format!(
        "SELECT number, kind, hash, core_before, {previous}, body_hash, body, \
         (SELECT dictionary FROM chains WHERE id = $1) FROM records r WHERE {IN_CHAIN} AND {rest}"
    );
    query(sql).bind(chain.to_string())
}

impl Connection {
    /// Up to `limit` records that follow number `after`, oldest first.
    pub async fn records(&mut self, chain: &Chain, after: i64, limit: u32) -> Result<Vec<Record>> {
        self.page_of_records(chain, "number > $2 ORDER BY number", after, limit).await
    }

    /// As [`Self::records`], but only core records. The routine ones between them cost nothing.
    pub async fn core_records(&mut self, chain: &Chain, after: i64, limit: u32) -> Result<Vec<Record>> {
        self.page_of_records(chain, "core_before IS NOT NULL AND number > $2 ORDER BY number", after, limit)
            .await
    }

    /// As [`Self::records`], but only routine records.
    pub async fn routine_records(&mut self, chain: &Chain, after: i64, limit: u32) -> Result<Vec<Record>> {
        self.page_of_records(chain, "core_before IS NULL AND number > $2 ORDER BY number", after, limit).await
    }

    /// Up to `limit` records that precede number `before`, newest first.
    pub async fn records_before(&mut self, chain: &Chain, before: i64, limit: u32) -> Result<Vec<Record>> {
        self.page_of_records(chain, "number < $2 ORDER BY number DESC", before, limit).await
    }

    /// Up to `limit` of a grant's calls that precede number `before`, newest first.
    pub async fn calls(
        &mut self,
        grant: &GrantId,
        kind: CallKind,
        before: i64,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let rest = match kind {
            CallKind::Any => {
                "number < $2 AND kind IN ('call', 'read', 'withheld', 'conversation') ORDER BY number DESC"
            }
            CallKind::Writes => "number < $2 AND kind = 'call' ORDER BY number DESC",
        };
        self.page_of_records(&Chain::Grant(grant.clone()), rest, before, limit).await
    }

    /// Those of the records with these numbers that have not been pruned, in order. Each but the chain's first names the
    /// hash of the record before it, so that it can be checked without that one.
    pub async fn records_numbered(&mut self, chain: &Chain, numbers: &[i64]) -> Result<Vec<Record>> {
        let previous =
            "COALESCE(previous, (SELECT hash FROM records WHERE chain = r.chain AND number = r.number - 1))";
        let statement = select(chain, previous, &format!("number {}", self.dialect.in_list(2)));
        let rows = self.rows(statement.bind_list(numbers.iter().copied())).await?;
        let mut records = rows.iter().map(record).collect::<Result<Vec<_>>>()?;
        records.sort_by_key(|record| record.number);
        Ok(records)
    }

    async fn page_of_records(
        &mut self,
        chain: &Chain,
        rest: &str,
        from: i64,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let statement =
            select(chain, "previous", &format!("{rest} LIMIT $3")).bind(from).bind(i64::from(limit));
        self.rows(statement).await?.iter().map(record).collect()
    }
}

impl Tx {
    /// Voids every decision, on any node, that was made on the grant as it stood before.
    pub(crate) fn advance_epoch(&mut self, customer: &CustomerId, grant: &GrantId) -> Result<()> {
        let statement = query("UPDATE chains SET epoch = epoch + 1 WHERE id = $1").bind(grant.as_str());
        self.require_lock(Some(customer))?.defer(statement);
        Ok(())
    }
}

/// From the columns `number, kind, hash, core_before, previous, body_hash, body`, and the chain's `dictionary`.
pub(crate) fn record(row: &Row) -> Result<Record> {
    let dictionary = optional(row, 7, bytes)?;
    let body = optional(row, 6, |row, column| Ok(bytes(row, column).unwrap_or_default()))?;
    let body = body.map(|packed| unpack(packed, dictionary));
    let is_of_format_1 = bytes(row, 3).is_ok_and(<[u8]>::is_empty);
    Ok(Record {
        number: number(row, 0)?,
        kind: text(row, 1)?,
        hash: digest(row, 2)?,
        core_before: optional(row, 3, digest)?.filter(|_| !is_of_format_1),
        previous: optional(row, 4, digest)?,
        body_hash: body.as_ref().map_or_else(|| digest(row, 5), |body| Ok(body.hash()))?,
        body,
    })
}
