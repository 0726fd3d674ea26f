//! Parameters and cells in PostgreSQL's binary form.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::db::sql::{Blob, ColumnType, Row, SqlParameter, SqlValue};
use crate::{Result, StoreError};

type Converted<T> = std::result::Result<T, Box<dyn Error + Sync + Send>>;

pub(super) fn parameter_type(parameter: &SqlParameter) -> Type {
    match parameter {
        SqlParameter::One(ColumnType::Number, _) => Type::INT8,
        SqlParameter::One(ColumnType::Text, _) => Type::TEXT,
        SqlParameter::One(ColumnType::Bytes, _) => Type::BYTEA,
        SqlParameter::List(ColumnType::Number, _) => Type::INT8_ARRAY,
        SqlParameter::List(ColumnType::Text, _) => Type::TEXT_ARRAY,
        SqlParameter::List(ColumnType::Bytes, _) => Type::BYTEA_ARRAY,
    }
}

pub(super) fn cells(row: &tokio_postgres::Row) -> Result<Row> {
    (0..row.len()).map(|column| row.try_get(column).map_err(|_| StoreError::ColumnMismatch(column))).collect()
}

impl ToSql for SqlParameter {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::One(_, value) => value.to_sql(wanted, out),
            Self::List(_, values) => values.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl ToSql for SqlValue {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Number(number) => number.to_sql_checked(wanted, out),
            Self::Text(text) => text.to_sql_checked(wanted, out),
            Self::Bytes(Blob(bytes)) => bytes.to_sql_checked(wanted, out),
        }
    }

    /// The type is checked once the value's variant is known.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for SqlValue {
    fn from_sql(given: &Type, raw: &[u8]) -> Converted<Self> {
        match *given {
            Type::INT8 => i64::from_sql(given, raw).map(Self::Number),
            Type::BYTEA => Ok(Self::Bytes(raw.into())),
            _ => String::from_sql(given, raw).map(Self::Text),
        }
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(given: &Type) -> bool {
        matches!(*given, Type::INT8 | Type::BYTEA) || <String as FromSql>::accepts(given)
    }
}
