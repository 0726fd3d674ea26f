//! Records: appending them to their chains, and reading them back.

use std::collections::{BTreeMap, BTreeSet};

use procura_formats::Digest;
use procura_rules::grant::Epoch;
use procura_rules::record::{
    Chain, ChainHead, Record, RecordBody, RecordClass, RecordEntry, RecordKind, SeenVersions,
};
use procura_rules::{CustomerId, GrantId};

use crate::log::PLACES;
use crate::sql::{Row, number, optional, query, str, text};
use crate::{Announce, Connection, OutboxMessage, Result, StoreError, Tx};

type Texts = Vec<String>;
type Columns = (Vec<i64>, Texts, Vec<i64>, Texts, Texts, Texts, Texts, Texts);

/// An entry made ready by its caller, so that nothing about it can fail the batch.
#[derive(Debug)]
pub(crate) struct Sealed {
    pub(crate) customer: Option<CustomerId>,
    chain: String,
    seen: Option<SeenVersions>,
    kind: &'static str,
    body: RecordBody,
    body_hash: Digest,
    message: Option<OutboxMessage>,
}

impl Sealed {
    pub(crate) fn new(entry: &RecordEntry, announce: Option<Announce>) -> Result<Self> {
        let body = RecordBody::of(entry).map_err(StoreError::unavailable)?;
        let news = announce.and_then(|announce| announce(entry));
        Ok(Self {
            customer: entry.actors.customer().cloned(),
            chain: entry.chain().to_string(),
            seen: entry.seen(),
            kind: entry.event.kind().as_str(),
            body_hash: body.hash(),
            message: news.map(|news| OutboxMessage::new(&news, entry.at)).transpose()?,
            body,
        })
    }
}

impl Connection {
    /// Appends each record whose grant and register are still as its decision saw them. The caller holds
    /// the locks, so this one comparison is what makes a disconnect or a block immediate on every node.
    pub(crate) async fn append(&mut self, records: Vec<Sealed>) -> Result<Vec<Result<()>>> {
        let staff = Chain::Staff.to_string();
        let names = records.iter().flat_map(|record| [Some(&record.chain), record.seen.map(|_| &staff)]);
        let mut chains = self.heads(names.flatten().collect()).await?;
        let register = chains.get(&staff).map_or(0, |(_, Epoch(version))| *version);
        let (mut admitted, mut verdicts) = (Vec::with_capacity(records.len()), Vec::new());
        for record in records {
            let (head, epoch) = chains.entry(record.chain.clone()).or_insert((ChainHead::EMPTY, Epoch(0)));
            if record.seen.is_some_and(|seen| seen != SeenVersions { epoch: *epoch, register }) {
                verdicts.push(Err(StoreError::Stale));
                continue;
            }
            *head = head.extend(&record.chain, record.kind, &record.body_hash);
            admitted.push((record, *head));
            verdicts.push(Ok(()));
        }
        if !admitted.is_empty() {
            self.write(admitted).await?;
        }
        Ok(verdicts)
    }

    /// As one batch. Each record comes with the head that it gives its chain.
    async fn write(&mut self, records: Vec<(Sealed, ChainHead)>) -> Result<()> {
        for message in records.iter().filter_map(|(record, _)| record.message.as_ref()) {
            self.post(message).await?;
        }
        let heads: BTreeMap<_, _> = records.iter().map(|(record, head)| (&record.chain, head)).collect();
        let (chains, lengths, hashes): (Vec<_>, Vec<_>, Vec<_>) = heads
            .into_iter()
            .map(|(chain, head)| (chain.clone(), head.length, head.hash.to_string()))
            .collect();
        self.run(query(self.dialect.put_heads).bind(chains).bind(lengths).bind(hashes)).await?;

        let mut batch = self.row(query(self.dialect.add_batch)).await?;
        if let Some(sql) = self.dialect.added_id {
            batch = self.row(query(sql)).await?;
        }
        let first_place = number(&batch.unwrap_or_default(), 0)? * i64::from(PLACES);
        let rows = (first_place..).zip(records).map(
            |(place, (Sealed { chain, kind, body, body_hash, .. }, head))| {
                (
                    place,
                    chain,
                    head.length,
                    kind.to_owned(),
                    body_hash.to_string(),
                    head.hash.to_string(),
                    body.salt,
                    body.text,
                )
            },
        );
        let (places, chains, numbers, kinds, body_hashes, hashes, salts, bodies): Columns = rows.collect();
        let insert = query(self.dialect.add_records).bind(places).bind(chains).bind(numbers).bind(kinds);
        self.run(insert.bind(body_hashes).bind(hashes).bind(salts).bind(bodies)).await.map(drop)
    }

    async fn heads(&mut self, chains: BTreeSet<&String>) -> Result<BTreeMap<String, (ChainHead, Epoch)>> {
        if chains.is_empty() {
            return Ok(BTreeMap::new());
        }
        let rows =
            self.rows(query(self.dialect.heads).bind(Vec::from_iter(chains.into_iter().cloned()))).await?;
        let head = |row| {
            Ok((
                text(row, 0)?,
                (ChainHead { length: number(row, 1)?, hash: digest(row, 2)? }, Epoch(number(row, 3)?)),
            ))
        };
        rows.iter().map(head).collect()
    }

    pub async fn head(&mut self, chain: &Chain) -> Result<ChainHead> {
        let heads = self.heads(BTreeSet::from([&chain.to_string()])).await?;
        Ok(heads.into_values().next().map_or(ChainHead::EMPTY, |(head, _)| head))
    }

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
    /// Fails with [`StoreError::Stale`] if the entry's grant has changed.
    pub async fn record(&mut self, entry: &RecordEntry) -> Result<()> {
        self.record_all(std::slice::from_ref(entry)).await
    }

    /// Those of one step, which are far fewer than a batch has room for.
    pub(crate) async fn record_all(&mut self, entries: &[RecordEntry]) -> Result<()> {
        let mut sealed = Vec::new();
        for entry in entries {
            self.holding(entry.actors.customer())?;
            sealed.push(Sealed::new(entry, self.announce)?);
        }
        self.append(sealed).await?.into_iter().collect()
    }

    /// Voids every decision, on any node, that was made on the grant as it stood before.
    pub(crate) async fn advance_epoch(&mut self, customer: &CustomerId, grant: &GrantId) -> Result<()> {
        let statement = query("UPDATE chains SET epoch = epoch + 1 WHERE id = $1").bind(grant.as_str());
        self.holding(Some(customer))?.run(statement).await.map(drop)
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

/// Text that is no hash matches none, so whoever checks the chain names the record that it is in.
pub(crate) fn digest(row: &Row, column: usize) -> Result<Digest> {
    Ok(str(row, column)?.parse().unwrap_or(Digest::ZERO))
}
