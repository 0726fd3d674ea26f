//! Procura's state, on SQLite or PostgreSQL.
