//! Copying format 1's records into the table of format 2. No hash changes, so the log and every package stay true.

use procura_formats::Digest;
use procura_rules::record::{Record, RecordBody, RecordEntry};

use crate::commit::Appender;
use crate::db::sql::{Row, number, optional, query, str, text};
use crate::record_body::dictionary_for;
use crate::schema::Progress;
use crate::{Connection, Result};

const PAGE: i64 = 2000;

impl Connection {
    /// Within a chain, the order of places is that of numbers. So one pass over the table can sum up every chain's core
    /// records, with only a page of them in memory.
    pub(super) async fn copy_records(&mut self, progress: Progress<'_>) -> Result<()> {
        let mut total = 0;
        let mut count = |_: &[String], row: Row| number(&row, 0).map(|count| total = count.unsigned_abs());
        self.scan("SELECT COUNT(*) FROM records_of_format_1", &mut count).await?;
        let mut after = i64::MIN;
        let mut done = 0;
        loop {
            let sql = "SELECT place, chain, number, kind, body_hash, hash, salt, body, erased_by \
                       FROM records_of_format_1 WHERE place > $1 ORDER BY place LIMIT $2";
            let page = self.rows(query(sql).bind(after).bind(PAGE)).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = number(last, 0)?;
            let names = page.iter().map(|row| str(row, 1)).collect::<Result<Vec<_>>>()?;
            let mut appender = Appender::new(&self.rows(Appender::query(self.dialect, names)).await?)?;
            page.iter().try_for_each(|row| copy(&mut appender, row))?;
            appender.write(self);
            done += page.len() as u64;
            progress(done, total);
        }
    }
}

/// A damaged record is copied as it is, for the audit to name.
fn copy(appender: &mut Appender, row: &Row) -> Result<()> {
    let hash = |column| str(row, column).map(|text| text.parse().unwrap_or(Digest::ZERO));
    let record = Record {
        number: number(row, 2)?,
        kind: text(row, 3)?,
        previous: None,
        core_before: None,
        body_hash: hash(4)?,
        hash: hash(5)?,
        body: None,
    };
    let salt = optional(row, 6, text)?.unwrap_or_default();
    let body = optional(row, 7, text)?.map(|text| RecordBody { salt, text });
    let name = str(row, 1)?;
    let chain = appender.chain(name);
    chain.head = chain.head.moved_to(&record);
    if chain.dictionary.is_none()
        && record.is_core()
        && let Some(Ok(entry)) = body.as_ref().map(|body| serde_json::from_str::<RecordEntry>(&body.text))
    {
        chain.dictionary = dictionary_for(&entry.actors)?;
    }
    appender.add_row(name, number(row, 0)?, record, body.as_ref(), optional(row, 8, number)?);
    Ok(())
}
