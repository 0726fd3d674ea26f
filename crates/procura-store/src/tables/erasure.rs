//! Erasure: dropping bodies from a chain, with the rows that repeat what they said.

use jiff::Timestamp;
use procura_rules::CustomerId;
use procura_rules::record::{Chain, Event, Initiator};
use procura_rules::retention::{Erasure, ErasureBatch};

use crate::db::sql::{number, query};
use crate::{Result, Store, Tx};

const OF_A_GRANT: &[&str] = &[
    "DELETE FROM shared_accounts WHERE grant_id = $1",
    "DELETE FROM tokens WHERE family IN (SELECT id FROM families WHERE grant_id = $1)",
    "DELETE FROM families WHERE grant_id = $1",
    "DELETE FROM sessions WHERE grant_id = $1",
    "DELETE FROM operations WHERE grant_id = $1",
    "DELETE FROM grants WHERE id = $1",
];

const OF_A_CUSTOMER: &[&str] = &[
    "DELETE FROM passkeys WHERE customer = $1",
    "DELETE FROM app_keys WHERE customer = $1",
    "DELETE FROM intent_keys WHERE customer = $1",
    "DELETE FROM visits WHERE customer = $1",
    "DELETE FROM notices WHERE customer = $1",
    "DELETE FROM disputes WHERE customer = $1",
];

impl Tx {
    /// Drops these bodies and their salts, and records that it did. With `everything`, the grant or the
    /// customer's keys go too.
    pub async fn erase(
        &mut self,
        who: &Initiator,
        chain: &Chain,
        customer: Option<&CustomerId>,
        batch: &ErasureBatch,
        everything: bool,
        now: Timestamp,
    ) -> Result<()> {
        let erasure = Erasure::of(&batch.numbers, everything);
        self.record(&who.record_of(Event::Erasure(erasure.clone()), chain.clone(), customer, now)).await?;
        let erased_by = self.head(chain).await?.length;
        for (first, last) in erasure.runs {
            let sql = "UPDATE records SET salt = NULL, body = NULL, erased_by = $1 \
                       WHERE chain = $2 AND number BETWEEN $3 AND $4 AND body IS NOT NULL";
            self.run(query(sql).bind(erased_by).bind(chain.to_string()).bind(first).bind(last)).await?;
        }
        for id in &batch.operations {
            let statement = query("DELETE FROM operations WHERE id = $1 AND grant_id = $2");
            self.run(statement.bind(id.as_str()).bind(chain.to_string())).await?;
        }
        let (statements, id) = match chain {
            Chain::Grant(id) if everything => (OF_A_GRANT, id.as_str()),
            Chain::Customer(id) if everything => (OF_A_CUSTOMER, id.as_str()),
            _ => return Ok(()),
        };
        for sql in statements {
            self.run(query(*sql).bind(id)).await?;
        }
        if let Some(customer) = customer {
            self.erase_login_history(customer).await?;
        }
        Ok(())
    }

    /// How many of a chain's records after number `after` are anything but erasures.
    pub async fn added_since(&mut self, chain: &Chain, after: i64) -> Result<i64> {
        let statement =
            query("SELECT COUNT(*) FROM records WHERE chain = $1 AND number > $2 AND kind <> 'erasure'");
        self.rows(statement.bind(chain.to_string()).bind(after))
            .await?
            .first()
            .map_or(Ok(0), |row| number(row, 0))
    }
}

impl Store {
    /// Clears erased bytes out of SQLite's write-ahead log, and does nothing on PostgreSQL. Returns false if a reader
    /// kept it from finishing.
    pub async fn scrub(&self) -> Result<bool> {
        let Some(sql) = self.dialect.scrub else { return Ok(true) };
        let rows = self.read().await?.rows(query(sql)).await?;
        Ok(rows.first().map(|row| number(row, 0)).transpose()? == Some(0))
    }
}
