//! The SQLite and PostgreSQL drivers, behind one connection type and one form of statement.

pub(crate) mod connection;
pub(crate) mod database;
pub(crate) mod dialect;
mod postgres;
pub(crate) mod sql;
mod sqlite;
pub(crate) mod writer_file_lock;
