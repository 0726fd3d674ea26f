//! Values that may be used only once, such as the id of a DPoP proof. They are in the table `spent`.

use jiff::Timestamp;
use procura_formats::Digest;

use crate::commit::lock_number;
use crate::db::sql::{millis, query};
use crate::{Result, Tx};

impl Tx {
    /// Marks a value as used until `until`. Returns true for its first use on any node, and false for a replay.
    pub async fn use_once(&mut self, value: &Digest, until: Timestamp) -> Result<bool> {
        let statement = query(self.dialect.use_once).bind(value.to_string()).bind(millis(until));
        Ok(self.run(statement.bind(lock_number(*value))).await? == 1)
    }
}
