//! A consistent copy of a store that is in use, in one form for both databases.
//!
//! Each line is JSON: a start, then each table followed by its rows, then an end with a hash of all before it.

use std::io::{BufRead, Read, Write};

use procura_formats::Digest;
use serde::{Deserialize, Serialize};

use crate::open::MIGRATIONS;
use crate::sql::{Cell, Row, query};
use crate::{Connection, Store, StoreError, Tx};

/// Others refer to these, so they go first.
const FIRST: [&str; 2] = ["grants", "families"];
/// A browser that was signed out since, or a sign-in that was finished, must not come back.
const LEFT_OUT: [&str; 2] = ["tickets", "visits"];
/// A ticket that is committed with the restored rows, and stays until the authority in them has been ended.
const UNFINISHED: &str = "unfinished restore";
const ROWS_AT_ONCE: usize = 50;
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the store is empty. Check which one the configuration names")]
    Empty,
    #[error(
        "the store is not empty, and nothing was changed. Name a new file or database in the configuration"
    )]
    NotEmpty,
    #[error("this is not a backup, or it is damaged or cut short. Nothing was restored")]
    Damaged,
    #[error("it has the tables of another version, {0:?}. Restore it with that one, and then upgrade")]
    OtherVersion(String),
}

type Result<T> = std::result::Result<T, BackupError>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    ProcuraBackup { version: String, schema: Digest },
    Table { name: String, columns: Vec<String> },
    Row(Row),
    End(Digest),
}

fn schema() -> Digest {
    Digest::of_parts(&MIGRATIONS.iter().map(|sql| sql.as_bytes()).collect::<Vec<_>>())
}

impl Store {
    /// Writes the store as it is at one moment, and holds up no call. Returns how many rows that is.
    pub async fn back_up(&self, out: &mut (impl Write + Send)) -> Result<u64> {
        let (mut connection, tables) = self.begin_long(self.dialect.snapshot).await?;
        let (mut hash, mut count) = (Digest::ZERO, 0);
        let mut write = |line: &dyn Fn(Digest) -> Line| {
            let mut bytes = serde_json::to_vec(&line(hash))?;
            bytes.push(b'\n');
            hash = Digest::of_parts(&[hash.as_bytes(), &bytes]);
            out.write_all(&bytes)
        };
        write(&|_| Line::ProcuraBackup { version: env!("CARGO_PKG_VERSION").to_owned(), schema: schema() })?;
        for name in tables.iter().filter(|name| !LEFT_OUT.contains(&name.as_str())) {
            let before = count;
            let mut take = |columns: &[String], row: Row| {
                if count == before {
                    write(&|_| Line::Table { name: name.clone(), columns: columns.to_vec() })?;
                }
                count += 1;
                write(&|_| Line::Row(row.clone())).map_err(BackupError::Io)
            };
            connection.scan(&format!("SELECT * FROM {name}"), &mut take).await?;
        }
        write(&Line::End)?;
        if count == 0 { Err(BackupError::Empty) } else { Ok(count) }
    }

    /// Fills an empty store, wholly or not at all. No node starts on it until [`Tx::finish_restore`].
    pub async fn restore(&self, mut backup: impl BufRead) -> Result<()> {
        let (mut connection, tables) = self.begin_long(self.dialect.begin).await?;
        for name in &tables {
            if connection.row(query(format!("SELECT 'any' FROM {name} LIMIT 1"))).await?.is_some() {
                return Err(BackupError::NotEmpty);
            }
        }
        let (mut hash, mut into, mut rows) = (Digest::ZERO, String::new(), Vec::new());
        loop {
            let mut bytes = Vec::new();
            backup.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)?;
            let line = serde_json::from_slice(&bytes).map_err(|_| BackupError::Damaged)?;
            if !rows.is_empty() && (rows.len() == ROWS_AT_ONCE || !matches!(line, Line::Row(_))) {
                insert(&mut connection, &into, &std::mem::take(&mut rows)).await?;
            }
            let is_name =
                |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            match (line, hash == Digest::ZERO) {
                (Line::ProcuraBackup { version, schema: theirs }, true) => {
                    if theirs != schema() {
                        return Err(BackupError::OtherVersion(version));
                    }
                }
                (Line::Table { name, columns }, false)
                    if tables.contains(&name) && columns.iter().all(is_name) =>
                {
                    into = format!("{name} ({})", columns.join(", "));
                }
                (Line::Row(values), false) if !into.is_empty() => rows.push(values),
                (Line::End(theirs), false) if theirs == hash => break,
                _ => return Err(BackupError::Damaged),
            }
            hash = Digest::of_parts(&[hash.as_bytes(), &bytes]);
        }
        let mark = vec![Cell::Text(UNFINISHED.into()), Cell::Number(i64::MAX), Cell::Text("null".into())];
        insert(&mut connection, "tickets (hash, keep_until, body)", &[mark]).await?;
        for sql in self.dialect.recount.into_iter().chain(["COMMIT"]) {
            connection.script(sql).await?;
        }
        Ok(())
    }

    /// A transaction with no time limit, which ends with its connection, and the tables in the order to fill them.
    async fn begin_long(&self, begin: &'static str) -> Result<(Connection, Vec<String>)> {
        let mut connection = self.read().await?;
        connection.discard();
        for sql in [begin].into_iter().chain(self.dialect.patience) {
            connection.script(sql).await?;
        }
        let mut tables = connection.tables().await?;
        tables.retain(|name| name != "migrations");
        tables.sort_by_key(|name| FIRST.iter().position(|first| first == name).unwrap_or(FIRST.len()));
        Ok((connection, tables))
    }
}

/// Only text is bound, since PostgreSQL would want to be told the type of each null.
async fn insert(connection: &mut Connection, into: &str, rows: &[Row]) -> Result<()> {
    let mut texts = Vec::new();
    let mut term = |cell: &Cell| match cell {
        Cell::Null => "NULL".to_owned(),
        Cell::Number(number) => number.to_string(),
        Cell::Text(text) => {
            texts.push(text.clone());
            format!("${}", texts.len())
        }
    };
    let tuples: Vec<_> = rows
        .iter()
        .map(|row| format!("({})", row.iter().map(&mut term).collect::<Vec<_>>().join(", ")))
        .collect();
    let statement = query(format!("INSERT INTO {into} VALUES {}", tuples.join(", ")));
    Ok(connection
        .run(texts.into_iter().fold(statement, |statement, text| statement.bind(text)))
        .await
        .map(drop)?)
}

impl Connection {
    pub async fn is_half_restored(&mut self) -> crate::Result<bool> {
        let statement = query("SELECT hash FROM tickets WHERE hash = $1").bind(UNFINISHED);
        Ok(!self.rows(statement).await?.is_empty())
    }

    /// Some of the grants that have not been ended.
    pub async fn any_open_grants(&mut self, limit: u32) -> crate::Result<Vec<procura_rules::grant::Grant>> {
        let statement = query("SELECT body FROM grants WHERE ended_at IS NULL LIMIT $1");
        self.bodies(statement.bind(i64::from(limit))).await
    }
}

impl Tx {
    pub async fn finish_restore(&mut self) -> crate::Result<()> {
        self.run(query("DELETE FROM tickets WHERE hash = $1").bind(UNFINISHED)).await.map(drop)
    }
}
