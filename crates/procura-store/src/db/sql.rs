//! Statements and rows, the same for both databases. Every column is a whole number, text or bytes.

use std::borrow::Cow;

use jiff::Timestamp;
use procura_formats::{Digest, base64url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Result, StoreError};

/// A statement with its parameters, which it calls `$1`, `$2` and so on.
#[derive(Clone, Debug)]
pub(crate) struct SqlQuery {
    pub(crate) sql: Cow<'static, str>,
    pub(crate) parameters: Vec<SqlParameter>,
}

/// PostgreSQL takes a list as an array. SQLite runs the statement once for each item, which is its fastest way.
#[derive(Clone, Debug)]
pub(crate) enum SqlParameter {
    One(ColumnType, SqlValue),
    List(ColumnType, Vec<SqlValue>),
}

/// PostgreSQL must be told a parameter's type, even where its value is null.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ColumnType {
    Number,
    Text,
    Bytes,
}

/// A Rust value that can be a statement's parameter.
pub(crate) trait ToColumn {
    const TYPE: ColumnType;

    fn into_value(self) -> SqlValue;
}

macro_rules! to_column {
    ($($rust:ty => $variant:ident,)*) => {$(
        impl ToColumn for $rust {
            const TYPE: ColumnType = ColumnType::$variant;

            fn into_value(self) -> SqlValue {
                SqlValue::$variant(self.into())
            }
        }
    )*};
}

to_column! {
    i64 => Number,
    String => Text,
    &str => Text,
    Vec<u8> => Bytes,
    &[u8] => Bytes,
}

impl<T: ToColumn> ToColumn for Option<T> {
    const TYPE: ColumnType = T::TYPE;

    fn into_value(self) -> SqlValue {
        self.map_or(SqlValue::Null, T::into_value)
    }
}

pub(crate) fn query(sql: impl Into<Cow<'static, str>>) -> SqlQuery {
    SqlQuery { sql: sql.into(), parameters: Vec::new() }
}

impl SqlQuery {
    pub(crate) fn bind<T: ToColumn>(mut self, value: T) -> Self {
        self.parameters.push(SqlParameter::One(T::TYPE, value.into_value()));
        self
    }

    /// Binds a list. All the lists of one statement must have the same length.
    pub(crate) fn bind_list<T: ToColumn>(mut self, values: impl IntoIterator<Item = T>) -> Self {
        self.parameters.push(SqlParameter::List(T::TYPE, values.into_iter().map(T::into_value).collect()));
        self
    }
}

/// One cell of a row. Its JSON form is that of a backup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum SqlValue {
    Null,
    Number(i64),
    Text(String),
    Bytes(Blob),
}

impl SqlValue {
    /// The type of the column that this came from, unless it is null.
    pub(crate) fn column_type(&self) -> Option<ColumnType> {
        match self {
            Self::Null => None,
            Self::Number(_) => Some(ColumnType::Number),
            Self::Text(_) => Some(ColumnType::Text),
            Self::Bytes(_) => Some(ColumnType::Bytes),
        }
    }
}

/// Bytes, which a backup writes as `{"base64url": "…"}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "EncodedBlob", into = "EncodedBlob")]
pub(crate) struct Blob(pub(crate) Vec<u8>);

#[derive(Serialize, Deserialize)]
struct EncodedBlob {
    base64url: String,
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl From<&[u8]> for Blob {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl From<Blob> for EncodedBlob {
    fn from(Blob(bytes): Blob) -> Self {
        Self { base64url: base64url::encode(bytes) }
    }
}

impl TryFrom<EncodedBlob> for Blob {
    type Error = &'static str;

    fn try_from(encoded: EncodedBlob) -> std::result::Result<Self, Self::Error> {
        base64url::decode(&encoded.base64url).map(Self).ok_or("this is not base64url")
    }
}

pub(crate) type Row = Vec<SqlValue>;

/// What one statement gave.
#[derive(Debug, Default)]
pub(crate) struct QueryOutput {
    pub(crate) rows: Vec<Row>,
    /// How many rows it changed, if it returns none.
    pub(crate) changed: u64,
}

/// A function that takes each row of a scan, with the names of its columns.
pub(crate) type RowVisitor<'a, E> = dyn FnMut(&[String], Row) -> std::result::Result<(), E> + Send + 'a;

fn cell(row: &Row, column: usize) -> Result<&SqlValue> {
    row.get(column).ok_or(StoreError::ColumnMismatch(column))
}

pub(crate) fn str(row: &Row, column: usize) -> Result<&str> {
    if let SqlValue::Text(text) = cell(row, column)? {
        Ok(text)
    } else {
        Err(StoreError::ColumnMismatch(column))
    }
}

pub(crate) fn text(row: &Row, column: usize) -> Result<String> {
    str(row, column).map(str::to_owned)
}

pub(crate) fn bytes(row: &Row, column: usize) -> Result<&[u8]> {
    if let SqlValue::Bytes(Blob(bytes)) = cell(row, column)? {
        Ok(bytes)
    } else {
        Err(StoreError::ColumnMismatch(column))
    }
}

pub(crate) fn number(row: &Row, column: usize) -> Result<i64> {
    if let SqlValue::Number(number) = cell(row, column)? {
        Ok(*number)
    } else {
        Err(StoreError::ColumnMismatch(column))
    }
}

/// What `read` makes of a column, unless that is null.
pub(crate) fn optional<'r, T>(
    row: &'r Row,
    column: usize,
    read: fn(&'r Row, usize) -> Result<T>,
) -> Result<Option<T>> {
    if let SqlValue::Null = cell(row, column)? { Ok(None) } else { read(row, column).map(Some) }
}

/// Parses the JSON in the column `body` of a row of `table`. The query selects the row's id right after its body, so
/// that a damaged row can be named. The body comes last where the row's key is the hash of a secret.
pub(crate) fn body<T: DeserializeOwned>(table: &'static str, row: &Row, column: usize) -> Result<T> {
    // The parser's own message could quote the body.
    serde_json::from_str(str(row, column)?)
        .map_err(|_| StoreError::RowDamaged { table, id: text(row, column + 1).ok() })
}

/// Reads a hash. Anything that is not a hash becomes zeros, which match nothing, so that the check of the chain names the
/// record.
pub(crate) fn digest(row: &Row, column: usize) -> Result<Digest> {
    let stored = bytes(row, column).ok().and_then(|bytes| bytes.try_into().ok());
    cell(row, column).map(|_| stored.map_or(Digest::ZERO, Digest::from_bytes))
}

pub(crate) fn digest_bytes(digest: &Digest) -> &[u8] {
    digest.as_bytes()
}

pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(StoreError::internal)
}

pub(crate) fn millis(time: Timestamp) -> i64 {
    time.as_millisecond()
}
