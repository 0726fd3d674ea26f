//! The agent registry, in the table `register`. Each commit of a call's record compares its version.

use procura_rules::agent::AgentRegistry;
use procura_rules::record::RecordEntry;

use crate::db::sql::{json, query};
use crate::{Connection, Result, Tx};

impl Connection {
    /// The agent registry, or `None` if it has not changed since `version`. Version 0 is the empty registry.
    pub async fn agent_registry_after(&mut self, version: i64) -> Result<Option<AgentRegistry>> {
        self.body("register", query("SELECT body FROM register WHERE version > $1").bind(version)).await
    }
}

impl Tx {
    /// Stores the agent registry with the record of its change. Any decision that was made before, on any node, is then
    /// stale.
    pub fn put_agent_registry(&mut self, registry: &AgentRegistry, change: &RecordEntry) -> Result<()> {
        self.record(change)?;
        let sql = "INSERT INTO register (id, version, body) VALUES (1, $1, $2) \
                   ON CONFLICT (id) DO UPDATE SET version = excluded.version, body = excluded.body";
        self.defer(query(sql).bind(registry.version).bind(json(registry)?));
        Ok(())
    }
}
