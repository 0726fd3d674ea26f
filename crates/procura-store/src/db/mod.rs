//! The SQLite and PostgreSQL drivers, behind one connection type and one form of statement.

pub(crate) mod commit_thread;
pub(crate) mod connection;
pub(crate) mod database;
pub(crate) mod dialect;
pub(crate) mod pool;
mod postgres;
pub(crate) mod read_set;
pub(crate) mod sql;
mod sqlite;
pub(crate) mod write_ahead_log;
pub(crate) mod writer_file_lock;
