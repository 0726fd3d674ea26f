//! Records: appending them to their chains, and reading them back.

use std::collections::{BTreeMap, BTreeSet};

use procura_formats::Digest;
use procura_rules::grant::Epoch;
use procura_rules::record::{Body, Chain, Class, Entry, Head, Kind, Record, Seen};
use procura_rules::{CustomerId, GrantId};
use sqlx::AssertSqlSafe;
use sqlx::any::AnyRow;

use crate::connection::{number, optional, placeholders, text};
use crate::log::PLACES;
use crate::{Announce, Connection, Message, Result, StoreError, Tx};

/// On SQLite, binding takes time in the square of the number of parameters.
const ROWS_AT_ONCE: usize = 32;

/// An entry made ready by its caller, so that nothing about it can fail the batch.
#[derive(Debug)]
pub(crate) struct Sealed {
    pub(crate) customer: Option<CustomerId>,
    chain: String,
    seen: Option<Seen>,
    kind: &'static str,
    body: Body,
    body_hash: Digest,
    message: Option<Message>,
}

impl Sealed {
    pub(crate) fn new(entry: &Entry, announce: Option<Announce>) -> Result<Self> {
        let body = Body::of(entry).map_err(StoreError::unavailable)?;
        let news = announce.and_then(|announce| announce(entry));
        Ok(Self {
            customer: entry.actors.customer().cloned(),
            chain: entry.chain().to_string(),
            seen: entry.seen(),
            kind: entry.event.kind().as_str(),
            body_hash: body.hash(),
            message: news.map(|news| Message::new(&news, entry.at)).transpose()?,
            body,
        })
    }
}

impl Connection {
    /// Appends each record whose grant and register are still as its decision saw them. The caller holds
    /// the locks, so this one comparison is what makes a disconnect or a block immediate on every node.
    pub(crate) async fn append(&mut self, records: &[Sealed]) -> Result<Vec<Result<()>>> {
        let staff = Chain::Staff.to_string();
        let names = records
            .iter()
            .flat_map(|record| [Some(record.chain.as_str()), record.seen.map(|_| staff.as_str())]);
        let mut chains = self.heads(names.flatten().collect()).await?;
        let register = chains.get(&staff).map_or(0, |(_, Epoch(version))| *version);
        let (mut admitted, mut moved) = (Vec::new(), BTreeMap::new());
        let verdicts = records.iter().map(|record| {
            let (head, epoch) = chains.entry(record.chain.clone()).or_insert((Head::EMPTY, Epoch(0)));
            if record.seen.is_some_and(|seen| seen != Seen { epoch: *epoch, register }) {
                return Err(StoreError::Stale);
            }
            *head = head.extend(&record.chain, record.kind, &record.body_hash);
            moved.insert(record.chain.as_str(), *head);
            admitted.push((record, *head));
            Ok(())
        });
        let verdicts = verdicts.collect();
        if admitted.is_empty() {
            return Ok(verdicts);
        }

        let batch =
            self.rows(sqlx::query("INSERT INTO batches (first_leaf) VALUES (NULL) RETURNING id")).await?;
        let batch = number(batch.first().ok_or_else(|| StoreError::unavailable("a batch got no id"))?, 0)?;
        let placed: Vec<_> = (batch * i64::from(PLACES)..).zip(&admitted).collect();
        for rows in placed.chunks(ROWS_AT_ONCE) {
            let values = placeholders(rows.len(), 8);
            let sql = format!(
                "INSERT INTO records (place, chain, number, kind, body_hash, hash, salt, body) VALUES {values}"
            );
            let insert =
                rows.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, (place, (record, head))| {
                    let query = query.bind(*place).bind(&record.chain).bind(head.length).bind(record.kind);
                    query
                        .bind(record.body_hash.to_string())
                        .bind(head.hash.to_string())
                        .bind(&record.body.salt)
                        .bind(&record.body.text)
                });
            self.run(insert).await?;
        }

        let sql = format!(
            "INSERT INTO chains (id, length, hash) VALUES {} \
             ON CONFLICT (id) DO UPDATE SET length = excluded.length, hash = excluded.hash",
            placeholders(moved.len(), 3)
        );
        let update = moved.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, (chain, head)| {
            query.bind(*chain).bind(head.length).bind(head.hash.to_string())
        });
        self.run(update).await?;
        for (record, _) in &admitted {
            if let Some(message) = &record.message {
                self.post(message).await?;
            }
        }
        Ok(verdicts)
    }

    async fn heads(&mut self, chains: BTreeSet<&str>) -> Result<BTreeMap<String, (Head, Epoch)>> {
        if chains.is_empty() {
            return Ok(BTreeMap::new());
        }
        let sql = format!(
            "SELECT id, length, hash, epoch FROM chains WHERE id IN {}",
            placeholders(1, chains.len())
        );
        let rows = self
            .rows(chains.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, id| query.bind(id)))
            .await?;
        let head = |row| {
            Ok((
                text(row, 0)?,
                (Head { length: number(row, 1)?, hash: digest(row, 2)? }, Epoch(number(row, 3)?)),
            ))
        };
        rows.iter().map(head).collect()
    }

    pub async fn head(&mut self, chain: &Chain) -> Result<Head> {
        let heads = self.heads(BTreeSet::from([chain.to_string().as_str()])).await?;
        Ok(heads.into_values().next().map_or(Head::EMPTY, |(head, _)| head))
    }

    /// Up to `limit` records that follow number `after`, oldest first.
    pub async fn records(&mut self, chain: &Chain, after: i64, limit: u32) -> Result<Vec<Record>> {
        let sql = "SELECT number, kind, body_hash, hash, salt, body FROM records \
                   WHERE chain = $1 AND number > $2 ORDER BY number LIMIT $3";
        let rows =
            self.rows(sqlx::query(sql).bind(chain.to_string()).bind(after).bind(i64::from(limit))).await?;
        rows.iter().map(record).collect()
    }

    /// As [`Self::records`], but only those of these classes.
    pub async fn records_of(
        &mut self,
        chain: &Chain,
        classes: &[Class],
        after: i64,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let kinds: Vec<_> = classes.iter().copied().flat_map(Kind::of_class).map(Kind::as_str).collect();
        let sql = format!(
            "SELECT number, kind, body_hash, hash, salt, body FROM records \
             WHERE chain = $1 AND number > $2 AND kind IN ('{}') ORDER BY number LIMIT $3",
            kinds.join("', '")
        );
        let query =
            sqlx::query(AssertSqlSafe(sql)).bind(chain.to_string()).bind(after).bind(i64::from(limit));
        self.rows(query).await?.iter().map(record).collect()
    }

    /// Up to `limit` of a grant's calls that precede number `before`, newest first.
    pub async fn calls(&mut self, grant: &GrantId, before: i64, limit: u32) -> Result<Vec<Record>> {
        let sql = "SELECT number, kind, body_hash, hash, salt, body FROM records \
                   WHERE chain = $1 AND number < $2 AND kind IN ('call', 'read', 'withheld') \
                   ORDER BY number DESC LIMIT $3";
        let rows =
            self.rows(sqlx::query(sql).bind(grant.as_str()).bind(before).bind(i64::from(limit))).await?;
        rows.iter().map(record).collect()
    }
}

impl Tx {
    /// Fails with [`StoreError::Stale`] if the entry's grant has changed.
    pub async fn record(&mut self, entry: &Entry) -> Result<()> {
        let sealed = [Sealed::new(entry, self.announce)?];
        self.holding(entry.actors.customer())?.append(&sealed).await?.into_iter().collect()
    }

    /// Voids every decision, on any node, that was made on the grant as it stood before.
    pub(crate) async fn advance_epoch(&mut self, customer: &CustomerId, grant: &GrantId) -> Result<()> {
        let query = sqlx::query("UPDATE chains SET epoch = epoch + 1 WHERE id = $1").bind(grant.as_str());
        self.holding(Some(customer))?.run(query).await.map(drop)
    }
}

/// From the columns `number, kind, body_hash, hash, salt, body`.
pub(crate) fn record(row: &AnyRow) -> Result<Record> {
    let salt = optional(row, 4)?.unwrap_or_default();
    let body = optional(row, 5)?.map(|text| Body { salt, text });
    Ok(Record {
        number: number(row, 0)?,
        kind: text(row, 1)?,
        body_hash: digest(row, 2)?,
        hash: digest(row, 3)?,
        body,
    })
}

/// Text that is no hash matches none, so whoever checks the chain names the record that it is in.
pub(crate) fn digest(row: &AnyRow, column: usize) -> Result<Digest> {
    Ok(text(row, column)?.parse().unwrap_or(Digest::ZERO))
}
