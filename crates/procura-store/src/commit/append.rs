//! Appending records to their hash chains.

use std::collections::{BTreeMap, BTreeSet};

use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::grant::Epoch;
use procura_rules::record::{Chain, ChainHead, RecordBody, RecordEntry, SeenVersions};

use super::NewMessage;
use crate::db::sql::{digest, number, query, text};
use crate::{Connection, Result, StoreError, WebhookBuilder};

/// The most records in one batch. The queries here spell it out.
pub(crate) const MAX_BATCH_RECORDS: u16 = 256;

type Texts = Vec<String>;
type Columns = (Vec<i64>, Texts, Vec<i64>, Texts, Texts, Texts, Texts, Texts);

/// An entry made ready by its caller, so that nothing about it can fail the batch.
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
    /// Appends each record whose grant and register are still as its decision saw them. The caller holds
    /// the locks, so this one comparison is what makes a disconnect or a block immediate on every node.
    pub(crate) async fn append(&mut self, records: Vec<PreparedRecord>) -> Result<Vec<Result<()>>> {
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
    async fn write(&mut self, records: Vec<(PreparedRecord, ChainHead)>) -> Result<()> {
        for message in records.iter().filter_map(|(record, _)| record.message.as_ref()) {
            self.queue_webhook(message).await?;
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
        let first_place = number(&batch.unwrap_or_default(), 0)? * i64::from(MAX_BATCH_RECORDS);
        let rows = (first_place..).zip(records).map(
            |(place, (PreparedRecord { chain, kind, body, body_hash, .. }, head))| {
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
}
