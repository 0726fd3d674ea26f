//! The register of agents. Its version is the epoch of the staff's chain, which every admission reads anyway.

use procura_rules::agent::AgentRegistry;
use procura_rules::record::{Chain, RecordEntry};

use crate::db::sql::{json, query};
use crate::{Connection, Result, Tx};

impl Connection {
    /// `None` while it is still at `version`. Version 0 is the empty register.
    pub async fn agent_registry_after(&mut self, version: i64) -> Result<Option<AgentRegistry>> {
        self.body("register", query("SELECT body FROM register WHERE version > $1").bind(version)).await
    }
}

impl Tx {
    /// With the record of its change. This voids every decision, on any node, that was made before it.
    pub async fn put_agent_registry(&mut self, registry: &AgentRegistry, change: &RecordEntry) -> Result<()> {
        self.record(change).await?;
        let sql = "INSERT INTO register (id, version, body) VALUES (1, $1, $2) \
                   ON CONFLICT (id) DO UPDATE SET version = excluded.version, body = excluded.body";
        self.run(query(sql).bind(registry.version).bind(json(registry)?)).await?;
        let statement = query("UPDATE chains SET epoch = $1 WHERE id = $2");
        self.run(statement.bind(registry.version).bind(Chain::Staff.to_string())).await.map(drop)
    }
}
