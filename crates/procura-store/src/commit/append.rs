//! Appending records to their hash chains.

use std::collections::{BTreeMap, BTreeSet};

use procura_formats::Digest;
use procura_rules::grant::Epoch;
use procura_rules::record::{
    Chain, ChainHead, CoreRecords, Record, RecordBody, RecordEntry, RecordKind, SeenVersions,
};

use super::NewMessage;
use crate::db::dialect::Dialect;
use crate::db::sql::{Row, SqlQuery, bytes, digest, digest_bytes, number, optional, query, text};
use crate::record_body::{dictionary_for, pack};
use crate::{Connection, Result, StoreError, WebhookBuilder};

/// The most records in one batch. A record's `place` is its batch's id times this, plus its position in the batch. Some
/// queries spell the number out.
pub(crate) const MAX_BATCH_RECORDS: u16 = 256;

/// A record that its caller has already serialized and hashed, so that nothing about it can fail the whole batch.
#[derive(Debug)]
pub(crate) struct PreparedRecord {
    pub(super) chain: String,
    pub(super) seen: Option<SeenVersions>,
    pub(super) message: Option<NewMessage>,
    kind: RecordKind,
    body: RecordBody,
    body_hash: Digest,
    /// The dictionary for its chain, should that have none yet. A grant's chain begins with a core record.
    dictionary: Option<Vec<u8>>,
}

impl PreparedRecord {
    pub(crate) fn new(entry: &RecordEntry, webhook_builder: Option<WebhookBuilder>) -> Result<Self> {
        let body = RecordBody::of(entry).map_err(StoreError::internal)?;
        let webhook = webhook_builder.and_then(|webhook_builder| webhook_builder(entry));
        let kind = entry.event.kind();
        Ok(Self {
            chain: entry.chain().to_string(),
            seen: entry.seen(),
            message: webhook.map(|webhook| NewMessage::new(&webhook, entry.at)).transpose()?,
            kind,
            body_hash: body.hash(),
            body,
            dictionary: if kind.is_core() { dictionary_for(&entry.actors)? } else { None },
        })
    }
}

/// A row of the table `chains`, with the end of that chain.
#[derive(Debug)]
pub(crate) struct ChainState {
    /// The place of the chain's first record, by which its records name it.
    first_place: Option<i64>,
    pub(crate) head: ChainHead,
    epoch: Epoch,
    pub(crate) dictionary: Option<Vec<u8>>,
    /// Whether the row must be written. A routine record does not change it.
    is_changed: bool,
}

impl Default for ChainState {
    fn default() -> Self {
        Self {
            first_place: None,
            head: ChainHead::EMPTY,
            epoch: Epoch(0),
            dictionary: None,
            is_changed: false,
        }
    }
}

/// A row of the table `records` that is about to be written.
struct RecordRow {
    place: i64,
    chain: i64,
    record: Record,
    packed_body: Option<Vec<u8>>,
    erased_by: Option<i64>,
}

/// Some chains as they stand, and the records that are being added to them.
pub(crate) struct Appender {
    chains: BTreeMap<String, ChainState>,
    rows: Vec<RecordRow>,
}

impl Appender {
    /// The query whose result [`Self::new`] takes.
    pub(crate) fn query<'n>(dialect: &Dialect, chains: impl IntoIterator<Item = &'n str>) -> SqlQuery {
        let sql = format!(
            "SELECT c.id, c.first_place, c.epoch, c.core_count, c.core_digest, c.dictionary, r.number, r.hash \
             FROM chains c LEFT JOIN records r ON r.chain = c.first_place \
             AND r.number = (SELECT MAX(number) FROM records WHERE chain = c.first_place) WHERE c.id {}",
            dialect.in_list(1)
        );
        query(sql).bind_list(BTreeSet::from_iter(chains))
    }

    pub(crate) fn new(rows: &[Row]) -> Result<Self> {
        let state = |row| {
            let core = CoreRecords { count: number(row, 3)?, digest: digest(row, 4)? };
            let state = ChainState {
                first_place: optional(row, 1, number)?,
                head: ChainHead {
                    length: optional(row, 6, number)?.unwrap_or(0),
                    hash: digest(row, 7)?,
                    core,
                },
                epoch: Epoch(number(row, 2)?),
                dictionary: optional(row, 5, bytes)?.map(<[u8]>::to_vec),
                is_changed: false,
            };
            Ok((text(row, 0)?, state))
        };
        Ok(Self { chains: rows.iter().map(state).collect::<Result<_>>()?, rows: Vec::new() })
    }

    pub(super) fn epoch(&self, chain: &str) -> Epoch {
        self.chains.get(chain).map_or(Epoch(0), |state| state.epoch)
    }

    pub(crate) fn chain(&mut self, name: &str) -> &mut ChainState {
        self.chains.entry(name.to_owned()).or_default()
    }

    /// Gives a new record the next number in its chain.
    pub(super) fn append(&mut self, prepared: &PreparedRecord, place: i64) {
        let state = self.chain(&prepared.chain);
        if state.dictionary.is_none() {
            state.dictionary.clone_from(&prepared.dictionary);
        }
        let record = state.head.append(&prepared.chain, prepared.kind, prepared.body_hash);
        self.add_row(&prepared.chain, place, record, Some(&prepared.body), None);
    }

    /// Adds the row of a record that its chain's head has already been moved to.
    pub(crate) fn add_row(
        &mut self,
        chain: &str,
        place: i64,
        record: Record,
        body: Option<&RecordBody>,
        erased_by: Option<i64>,
    ) {
        let state = self.chain(chain);
        state.is_changed |= state.first_place.is_none() || record.is_core();
        let packed_body = body.map(|body| pack(body, &record.kind, state.dictionary.as_deref()));
        let chain = *state.first_place.get_or_insert(place);
        self.rows.push(RecordRow { place, chain, record, packed_body, erased_by });
    }

    /// Defers the statements that write the new records, and the chains that they change.
    pub(crate) fn write(self, connection: &mut Connection) {
        let dialect = connection.dialect;
        let changed = Vec::from_iter(self.chains.iter().filter(|(_, state)| state.is_changed));
        if !changed.is_empty() {
            let on_conflict = "ON CONFLICT (id) DO UPDATE SET first_place = excluded.first_place, \
                               core_count = excluded.core_count, core_digest = excluded.core_digest, \
                               dictionary = excluded.dictionary";
            let columns = ["id", "first_place", "core_count", "core_digest", "dictionary"];
            let states = || changed.iter().map(|(_, state)| state);
            connection.defer(
                dialect
                    .insert_rows("chains", &columns, on_conflict)
                    .bind_list(changed.iter().map(|(name, _)| name.as_str()))
                    .bind_list(states().map(|state| state.first_place))
                    .bind_list(states().map(|state| state.head.core.count))
                    .bind_list(states().map(|state| digest_bytes(&state.head.core.digest)))
                    .bind_list(states().map(|state| state.dictionary.as_deref())),
            );
        }
        if self.rows.is_empty() {
            return;
        }
        let columns =
            ["place", "chain", "number", "kind", "hash", "core_before", "body_hash", "erased_by", "body"];
        let rows = &self.rows;
        let statement = dialect
            .insert_rows("records", &columns, "")
            .bind_list(rows.iter().map(|row| row.place))
            .bind_list(rows.iter().map(|row| row.chain))
            .bind_list(rows.iter().map(|row| row.record.number))
            .bind_list(rows.iter().map(|row| row.record.kind.as_str()))
            .bind_list(rows.iter().map(|row| digest_bytes(&row.record.hash)))
            .bind_list(rows.iter().map(|RecordRow { record, .. }| {
                record.is_core().then(|| record.core_before.as_ref().map_or(&[][..], digest_bytes))
            }))
            .bind_list(
                rows.iter().map(|row| row.packed_body.is_none().then(|| digest_bytes(&row.record.body_hash))),
            )
            .bind_list(rows.iter().map(|row| row.erased_by));
        connection.defer(statement.bind_list(self.rows.into_iter().map(|row| row.packed_body)));
    }
}

impl Connection {
    /// The end of a chain. A chain that does not exist is empty.
    pub async fn head(&mut self, chain: &Chain) -> Result<ChainHead> {
        let name = chain.to_string();
        let row = self.row(Appender::query(self.dialect, [name.as_str()])).await?;
        Ok(Appender::new(row.as_slice())?.chain(&name).head)
    }
}
