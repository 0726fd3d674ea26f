//! Appending records to their hash chains.

use std::collections::{BTreeMap, BTreeSet};

use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::grant::Epoch;
use procura_rules::record::{Chain, ChainHead, RecordBody, RecordEntry, SeenVersions};

use super::NewMessage;
use crate::db::sql::{digest, number, query, text};
use crate::{Connection, Result, StoreError, WebhookBuilder};

/// The most records in one batch. A record's `place` is its batch's id times this, plus its position in the batch. Some
/// queries spell the number out.
pub(crate) const MAX_BATCH_RECORDS: u16 = 256;

/// The records of one batch, with a list for each column of the table `records`.
#[derive(Default)]
struct RecordColumns {
    places: Vec<i64>,
    chains: Vec<String>,
    numbers: Vec<i64>,
    kinds: Vec<String>,
    body_hashes: Vec<String>,
    hashes: Vec<String>,
    salts: Vec<String>,
    bodies: Vec<String>,
}

/// A record that its caller has already serialized and hashed, so that nothing about it can fail the whole batch.
#[derive(Debug)]
pub(crate) struct PreparedRecord {
    pub(crate) customer: Option<CustomerId>,
    chain: String,
    seen: Option<SeenVersions>,
    kind: &'static str,
    body: RecordBody,
    body_hash: Digest,
    message: Option<NewMessage>,
}

impl PreparedRecord {
    pub(crate) fn new(entry: &RecordEntry, webhook_builder: Option<WebhookBuilder>) -> Result<Self> {
        let body = RecordBody::of(entry).map_err(StoreError::internal)?;
        let webhook = webhook_builder.and_then(|webhook_builder| webhook_builder(entry));
        Ok(Self {
            customer: entry.actors.customer().cloned(),
            chain: entry.chain().to_string(),
            seen: entry.seen(),
            kind: entry.event.kind().as_str(),
            body_hash: body.hash(),
            message: webhook.map(|webhook| NewMessage::new(&webhook, entry.at)).transpose()?,
            body,
        })
    }
}

impl Connection {
    /// Appends each record whose grant and agent registry are still as its decision saw them, and gives a result for
    /// each. The caller holds the locks, so this one comparison makes a disconnect or a block immediate on every node.
    pub(crate) async fn append(&mut self, records: Vec<PreparedRecord>) -> Result<Vec<Result<()>>> {
        let staff = Chain::Staff.to_string();
        let names = records.iter().flat_map(|record| [Some(&record.chain), record.seen.map(|_| &staff)]);
        let mut chains = self.heads(names.flatten().collect()).await?;
        let register = chains.get(&staff).map_or(0, |(_, Epoch(version))| *version);
        let mut admitted = Vec::with_capacity(records.len());
        let mut verdicts = Vec::new();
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

    /// Writes the records as one batch. Each comes with the head that it gives its chain.
    async fn write(&mut self, records: Vec<(PreparedRecord, ChainHead)>) -> Result<()> {
        for message in records.iter().filter_map(|(record, _)| record.message.as_ref()) {
            self.queue_webhook(message).await?;
        }
        let heads: BTreeMap<_, _> = records.iter().map(|(record, head)| (&record.chain, head)).collect();
        let chains = Vec::from_iter(heads.keys().map(|chain| (*chain).clone()));
        let lengths = Vec::from_iter(heads.values().map(|head| head.length));
        let hashes = Vec::from_iter(heads.values().map(|head| head.hash.to_string()));
        self.run(query(self.dialect.put_heads).bind(chains).bind(lengths).bind(hashes)).await?;

        let mut batch = self.row(query(self.dialect.add_batch)).await?;
        if let Some(sql) = self.dialect.added_id {
            batch = self.row(query(sql)).await?;
        }
        let first_place = number(&batch.unwrap_or_default(), 0)? * i64::from(MAX_BATCH_RECORDS);
        let mut columns = RecordColumns::default();
        for (place, (record, head)) in (first_place..).zip(records) {
            columns.places.push(place);
            columns.chains.push(record.chain);
            columns.numbers.push(head.length);
            columns.kinds.push(record.kind.to_owned());
            columns.body_hashes.push(record.body_hash.to_string());
            columns.hashes.push(head.hash.to_string());
            columns.salts.push(record.body.salt);
            columns.bodies.push(record.body.text);
        }
        let insert = query(self.dialect.add_records)
            .bind(columns.places)
            .bind(columns.chains)
            .bind(columns.numbers)
            .bind(columns.kinds)
            .bind(columns.body_hashes)
            .bind(columns.hashes)
            .bind(columns.salts)
            .bind(columns.bodies);
        self.run(insert).await.map(drop)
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

    /// The length and latest hash of a chain. A chain that does not exist is empty.
    pub async fn head(&mut self, chain: &Chain) -> Result<ChainHead> {
        let heads = self.heads(BTreeSet::from([&chain.to_string()])).await?;
        Ok(heads.into_values().next().map_or(ChainHead::EMPTY, |(head, _)| head))
    }
}
