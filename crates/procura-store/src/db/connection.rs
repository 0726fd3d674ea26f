//! One connection to either database, and the few ways that a statement is run on it.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::db::dialect::{Dialect, POSTGRES, SQLITE};
use crate::db::sql::{Query, Row, Scan, body, query, text};
use crate::db::{postgres, sqlite};
use crate::{Result, StoreError};

pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub(crate) enum Pool {
    Sqlite(Arc<sqlite::Pool>),
    Postgres(postgres::Pool),
}

/// Its public methods read. A [`crate::Tx`] has them too, and adds those that write.
#[derive(Debug)]
pub struct Connection {
    /// `None` if a read was given up while it had the link.
    link: Option<Link>,
    pub(crate) dialect: &'static Dialect,
    /// Whether every write waits while this is in use.
    is_writer: bool,
}

#[derive(Debug)]
enum Link {
    Sqlite(sqlite::Link),
    Postgres(postgres::Link),
}

impl Pool {
    pub(crate) fn dialect(&self) -> &'static Dialect {
        if let Self::Sqlite(_) = self { &SQLITE } else { &POSTGRES }
    }

    pub(crate) async fn reader(&self) -> Result<Connection> {
        let link = match self {
            Self::Sqlite(pool) => Link::Sqlite(pool.acquire().await?),
            // Boxed, as below, so that each call's future does not grow by the size of the driver's.
            Self::Postgres(pool) => Link::Postgres(Box::pin(pool.acquire()).await?),
        };
        Ok(Connection { link: Some(link), dialect: self.dialect(), is_writer: false })
    }

    pub(crate) async fn writer(&self) -> Result<Connection> {
        Ok(Connection { is_writer: true, ..self.reader().await? })
    }
}

impl Connection {
    fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().ok_or_else(|| StoreError::unavailable("the connection is closed"))
    }

    /// Keeps a connection in an unknown state out of the pool, once it is dropped.
    pub(crate) fn discard(&mut self) {
        match &mut self.link {
            Some(Link::Sqlite(link)) => link.discard(),
            Some(Link::Postgres(link)) => link.discard(),
            None => {}
        }
    }

    /// Whether the database answers.
    pub async fn ping(&mut self) -> Result<()> {
        self.row(query("SELECT id FROM chains LIMIT 1")).await.map(drop)
    }

    /// Returns how many rows it changed.
    pub(crate) async fn run(&mut self, query: Query) -> Result<u64> {
        match self.link()? {
            Link::Sqlite(link) => link.run(&query),
            Link::Postgres(link) => Box::pin(link.run(query)).await,
        }
    }

    /// For a row that is found by a key. That takes SQLite less time than handing it to another thread would.
    pub(crate) async fn row(&mut self, query: Query) -> Result<Option<Row>> {
        self.rows_here(query).await.map(|mut rows| rows.pop())
    }

    pub(crate) async fn rows(&mut self, query: Query) -> Result<Vec<Row>> {
        match self.link.take() {
            Some(Link::Sqlite(link)) if !self.is_writer => {
                let (rows, link) = sqlite::aside(move || Ok((link.rows(&query), link))).await?;
                self.link = Some(Link::Sqlite(link));
                rows
            }
            link => {
                self.link = link;
                self.rows_here(query).await
            }
        }
    }

    async fn rows_here(&mut self, query: Query) -> Result<Vec<Row>> {
        match self.link()? {
            Link::Sqlite(link) => link.rows(&query),
            Link::Postgres(link) => Box::pin(link.rows(query)).await,
        }
    }

    /// The JSON in the first column of a [`Self::row`].
    pub(crate) async fn body<T: DeserializeOwned>(&mut self, query: Query) -> Result<Option<T>> {
        self.row(query).await?.map(|row| body(&row, 0)).transpose()
    }

    pub(crate) async fn bodies<T: DeserializeOwned>(&mut self, query: Query) -> Result<Vec<T>> {
        self.rows(query).await?.iter().map(|row| body(row, 0)).collect()
    }

    /// The first column of each row.
    pub(crate) async fn texts(&mut self, query: Query) -> Result<Vec<String>> {
        self.rows(query).await?.iter().map(|row| text(row, 0)).collect()
    }

    /// Any number of statements, with no time limit.
    pub(crate) async fn script(&mut self, sql: &str) -> Result<()> {
        match self.link()? {
            Link::Sqlite(link) => link.script(sql),
            Link::Postgres(link) => link.script(sql).await,
        }
    }

    /// Any number of rows, with no time limit.
    pub(crate) async fn scan<E: From<StoreError>>(
        &mut self,
        sql: &str,
        take: &mut Scan<'_, E>,
    ) -> std::result::Result<(), E> {
        match self.link()? {
            Link::Sqlite(link) => link.scan(sql, take),
            Link::Postgres(link) => link.scan(sql, take).await,
        }
    }
}
