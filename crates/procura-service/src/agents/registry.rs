//! Keeping the register. A node decides on its own copy, and a stale one can admit no call: the commit confirms its version.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};

use procura_formats::jose::KeySet;
use procura_rules::Rules;
use procura_rules::agent::{Change, Register, Statement};
use procura_rules::record::{Chain, Event, Who};

use super::{Office, Result};
use crate::StartError;
use crate::config::Config;

pub(super) fn issuers(config: &Config) -> std::result::Result<BTreeMap<String, KeySet>, StartError> {
    let mut issuers = BTreeMap::new();
    for table in config.file.operator_issuers.values() {
        let path = config.path(&table.keys);
        let text = std::fs::read_to_string(&path).map_err(|error| StartError::file(&path, error))?;
        let keys = serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
            .ok()
            .filter(|keys: &KeySet| !keys.is_empty());
        issuers.insert(
            table.issuer.clone(),
            keys.ok_or_else(|| StartError::file(&path, "this is not a JWK Set with a public signing key"))?,
        );
    }
    Ok(issuers)
}

impl Office {
    /// As this node last read them.
    pub fn rules(&self) -> Arc<Rules> {
        Arc::clone(&self.rules.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Costs one small read while nothing has changed.
    pub(crate) async fn read_register(&self) -> procura_store::Result<()> {
        let newer = self.store.read().await?.register_after(self.rules().register.version).await?;
        newer.into_iter().for_each(|register| self.adopt(register));
        Ok(())
    }

    fn adopt(&self, register: Register) {
        let mut rules = self.rules.write().unwrap_or_else(PoisonError::into_inner);
        if register.version > rules.register.version {
            Arc::make_mut(&mut rules).register = register;
        }
    }

    /// Once this has returned, every node's next call is decided under it.
    pub(super) async fn change_register(&self, who: &Who, change: Change) -> Result<()> {
        let mut tx = self.store.begin_shared(None).await?;
        let (register, now) = (tx.register_after(0).await?.unwrap_or_default(), self.clock.now());
        // Staff may have spoken since the statement was weighed.
        if let (Who::Gateway, Change::Verify { domain, operator }) = (who, &change)
            && !register.takes(domain, operator, now)
        {
            return Ok(());
        }
        let register = register.changed(&change)?;
        tx.put_register(&register, &who.did(Event::Register(change), Chain::Staff, None, now)).await?;
        tx.commit().await?;
        self.adopt(register);
        Ok(())
    }

    /// First contact with an agent whose metadata has a statement. One that does not count leaves it unverified.
    pub(crate) async fn take_statement(&self, jws: &str, host: &str) {
        let (rules, now) = (self.rules(), self.clock.now());
        let Ok(Statement { domain, operator }) = Statement::verify(jws, &rules.operator_issuers, now) else {
            return;
        };
        if domain.as_str() == host
            && rules.register.takes(&domain, &operator, now)
            && let Err(error) = self
                .change_register(&Who::Gateway, Change::Verify { domain, operator: Box::new(operator) })
                .await
        {
            tracing::error!(%error, host, "an operator's statement was not entered");
        }
    }
}
