//! What a test does to the database under its nodes: copying it, and putting the copy in its place.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use procura_harness::RawConnection;
use procura_store::Database;
use tempfile::TempDir;
use url::Url;

use crate::world::{World, eventually};

/// A whole copy of a world's database, as it was at one moment.
pub(crate) struct DatabaseCopy(String);

impl World {
    /// The name of its PostgreSQL database.
    pub(crate) fn database_name(&self) -> String {
        self.database_url().path().trim_start_matches('/').to_owned()
    }

    pub(crate) fn database_url(&self) -> Url {
        let Database::Postgres(url) = self.database() else { panic!("the store is not on PostgreSQL") };
        url.parse().unwrap()
    }

    /// Breaks every connection to its PostgreSQL database, and runs these statements before any can be made again.
    pub(crate) async fn while_database_is_down(&self, statements: &[String]) {
        let name = self.database_name();
        let server = Database::Postgres(std::env::var("PROCURA_TEST_POSTGRES").unwrap());
        let run = async |sql: &str| RawConnection::open(&server).await.unwrap().sql(sql).await.unwrap();
        run(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false")).await;
        let disconnect =
            format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'");
        eventually("every connection was closed", async || run(&disconnect).await.is_empty()).await;
        for statement in statements {
            run(statement).await;
        }
        run(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true")).await;
    }

    pub(crate) async fn copy_database(&self) -> DatabaseCopy {
        if let Database::Sqlite(path) = self.database() {
            let copy = path.with_extension("copy").display().to_string();
            self.sql(&format!("VACUUM INTO '{copy}'")).await;
            return DatabaseCopy(copy);
        }
        let name = self.database_name();
        self.while_database_is_down(&[format!("CREATE DATABASE {name}_copy TEMPLATE {name}")]).await;
        DatabaseCopy(format!("{name}_copy"))
    }

    /// On PostgreSQL the copy takes the database's name. On SQLite its rows are written into the file that is in use.
    pub(crate) async fn fail_over_to(&self, DatabaseCopy(copy): DatabaseCopy) {
        if let Database::Sqlite(_) = self.database() {
            let tables = self.sql("SELECT name FROM sqlite_schema WHERE type = 'table'").await;
            let refill = |table| {
                format!("DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM old.{table};")
            };
            let refills: String = tables.iter().map(refill).collect();
            self.sql(&format!(
                "PRAGMA foreign_keys = OFF; ATTACH '{copy}' AS old; BEGIN IMMEDIATE; {refills} COMMIT"
            ))
            .await;
            return;
        }
        let name = self.database_name();
        let renames = [
            format!("ALTER DATABASE {name} RENAME TO {name}_lost"),
            format!("ALTER DATABASE {copy} RENAME TO {name}"),
        ];
        self.while_database_is_down(&renames).await;
    }
}

/// Another PostgreSQL server, with an empty database that the world's name and password open. It stops when dropped.
pub(crate) struct SecondServer {
    directory: TempDir,
    admin_url: Url,
    database: String,
    pub(crate) port: u16,
}

fn postgres_script(action: &str, directory: &TempDir) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres");
    assert!(Command::new(script).arg(action).arg(directory.path()).status().unwrap().success());
}

impl SecondServer {
    pub(crate) async fn start(world: &World) -> Self {
        let directory = TempDir::new().unwrap();
        std::fs::set_permissions(directory.path(), PermissionsExt::from_mode(0o755)).unwrap();
        tokio::task::block_in_place(|| postgres_script("start", &directory));
        let admin_url: Url =
            std::fs::read_to_string(directory.path().join("url")).unwrap().trim().parse().unwrap();
        let port = admin_url.port().unwrap();
        let mut server = Self { directory, admin_url, database: world.database_name(), port };
        let password = world.database_url().password().unwrap().to_owned();
        server.run(&format!("CREATE DATABASE {}", server.database)).await;
        server.run(&format!("ALTER USER procura PASSWORD '{password}'")).await;
        server.admin_url.set_password(Some(&password)).unwrap();
        server
    }

    pub(crate) async fn set_read_only(&self, is_read_only: bool) {
        self.run(&format!(
            "ALTER DATABASE {} SET default_transaction_read_only = {is_read_only}",
            self.database
        ))
        .await;
    }

    async fn run(&self, sql: &str) {
        let server = Database::Postgres(self.admin_url.to_string());
        RawConnection::open(&server).await.unwrap().sql(sql).await.unwrap();
    }
}

impl Drop for SecondServer {
    fn drop(&mut self) {
        postgres_script("stop", &self.directory);
    }
}
