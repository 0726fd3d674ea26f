//! Statements and rows, the same for both databases. Every column is a whole number or text.

use std::borrow::Cow;

use jiff::Timestamp;
use procura_formats::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Result, StoreError};

/// A statement with its parameters, which it calls `$1`, `$2` and so on.
#[derive(Debug)]
pub(crate) struct SqlQuery {
    pub(crate) sql: Cow<'static, str>,
    pub(crate) parameters: Vec<SqlParameter>,
}

/// PostgreSQL takes a list as an array. SQLite runs the statement once for each item, which is its fastest way.
#[derive(Debug)]
pub(crate) enum SqlParameter {
    Number(Option<i64>),
    Text(Option<String>),
    Numbers(Vec<i64>),
    Texts(Vec<String>),
}

pub(crate) fn query(sql: impl Into<Cow<'static, str>>) -> SqlQuery {
    SqlQuery { sql: sql.into(), parameters: Vec::new() }
}

impl SqlQuery {
    pub(crate) fn bind(mut self, value: impl Into<SqlParameter>) -> Self {
        self.parameters.push(value.into());
        self
    }
}

macro_rules! parameters {
    ($($type:ty: $convert:expr;)*) => {$(
        impl From<$type> for SqlParameter {
            fn from(value: $type) -> Self {
                ($convert)(value)
            }
        }
    )*};
}

parameters! {
    i64: |number| Self::Number(Some(number));
    Option<i64>: Self::Number;
    Vec<i64>: Self::Numbers;
    String: |text| Self::Text(Some(text));
    Option<String>: Self::Text;
    &str: |text: &str| Self::Text(Some(text.to_owned()));
    Option<&str>: |text: Option<&str>| Self::Text(text.map(str::to_owned));
    Vec<String>: Self::Texts;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum SqlValue {
    Null,
    Number(i64),
    Text(String),
}

pub(crate) type Row = Vec<SqlValue>;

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

pub(crate) fn number(row: &Row, column: usize) -> Result<i64> {
    if let SqlValue::Number(number) = cell(row, column)? {
        Ok(*number)
    } else {
        Err(StoreError::ColumnMismatch(column))
    }
}

/// What `read` makes of a column, unless that is null.
pub(crate) fn optional<T>(row: &Row, column: usize, read: fn(&Row, usize) -> Result<T>) -> Result<Option<T>> {
    if let SqlValue::Null = cell(row, column)? { Ok(None) } else { read(row, column).map(Some) }
}

/// Parses the JSON in the column `body` of a row of `table`. The query selects the row's id right after its body, so
/// that a damaged row can be named. The body comes last where the row's key is the hash of a secret.
pub(crate) fn body<T: DeserializeOwned>(table: &'static str, row: &Row, column: usize) -> Result<T> {
    // The parser's own message could quote the body.
    serde_json::from_str(str(row, column)?)
        .map_err(|_| StoreError::RowDamaged { table, id: text(row, column + 1).ok() })
}

/// Reads a hash. Text that is not a hash becomes zeros, which match nothing, so that the check of the chain names the
/// record.
pub(crate) fn digest(row: &Row, column: usize) -> Result<Digest> {
    Ok(str(row, column)?.parse().unwrap_or(Digest::ZERO))
}

pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(StoreError::internal)
}

pub(crate) fn millis(time: Timestamp) -> i64 {
    time.as_millisecond()
}
