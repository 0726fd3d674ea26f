//! Applications that have been signed. They belong to no customer, and change under the shared lock.

use std::ops::Range;

use jiff::Timestamp;
use procura_rules::application::{Application, EarlierApplication};
use procura_rules::operation::OperationStatus;
use procura_rules::{CustomerId, OperationId};

use super::staff_lists::{Counted, Matching};
use crate::db::sql::{json, millis, query};
use crate::{Connection, Result, Tx};

const TABLE: &str = "applications";

impl Connection {
    /// The signed application with this id, unless it has been erased.
    pub async fn application(&mut self, id: &OperationId) -> Result<Option<Application>> {
        self.body(TABLE, query("SELECT body, id FROM applications WHERE id = $1").bind(id.as_str())).await
    }

    /// One person's recent applications. The rules bound their number.
    pub async fn earlier_applications(&mut self, which: EarlierApplication) -> Result<Vec<Application>> {
        let sql = "SELECT body, id FROM applications WHERE person = $1 AND signed_at > $2 ORDER BY id";
        self.bodies(TABLE, query(sql).bind(which.person.to_string()).bind(millis(which.since))).await
    }

    /// The applications that the bank has said are this customer's, oldest first.
    pub async fn applications_of(&mut self, customer: &CustomerId) -> Result<Vec<Application>> {
        let sql = "SELECT body, id FROM applications WHERE customer = $1 ORDER BY signed_at";
        self.bodies(TABLE, query(sql).bind(customer.as_str())).await
    }

    /// Up to `limit` of the applications that have this as their id, their reference or their customer's id.
    pub async fn applications_named(&mut self, name: &str, limit: u32) -> Result<Vec<OperationId>> {
        let sql = "SELECT id FROM applications WHERE id = $1 OR reference = $1 OR customer = $1 ORDER BY id LIMIT $2";
        let ids = self.texts(query(sql).bind(name).bind(i64::from(limit))).await?;
        Ok(ids.iter().filter_map(|id| OperationId::parse(id)).collect())
    }

    /// How many applications have an unknown outcome.
    pub async fn unknown_applications(&mut self) -> Result<u64> {
        self.count(query("SELECT COUNT(*) FROM applications WHERE status = 'unknown'")).await
    }

    /// Up to `limit` of the applications that are due, those that have been so for longest first.
    pub async fn due_applications(&mut self, now: Timestamp, limit: u32) -> Result<Vec<OperationId>> {
        let sql = "SELECT id FROM applications WHERE due_at <= $1 ORDER BY due_at LIMIT $2";
        let ids = self.texts(query(sql).bind(millis(now)).bind(i64::from(limit))).await?;
        Ok(ids.iter().filter_map(|id| OperationId::parse(id)).collect())
    }

    /// Some of the applications that match, newest first.
    pub async fn list_applications(
        &mut self,
        status: Option<OperationStatus>,
        customer: Option<&CustomerId>,
        places: Range<u32>,
    ) -> Result<Counted<Application>> {
        let matching = Matching::all(TABLE)
            .and_given("status = ?", status.map(OperationStatus::as_str))
            .and_given("customer = ?", customer.map(CustomerId::as_str));
        self.counted_bodies(TABLE, &matching, "signed_at DESC", places).await
    }
}

impl Tx {
    /// Stores a new application, or a change to one.
    pub fn put_application(&mut self, application: &Application) -> Result<()> {
        let sql = "INSERT INTO applications (id, person, customer, status, signed_at, due_at, body, reference) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (id) DO UPDATE SET customer = excluded.customer, \
                   status = excluded.status, due_at = excluded.due_at, body = excluded.body, reference = excluded.reference";
        let statement = query(sql)
            .bind(application.id.as_str())
            .bind(application.person.to_string())
            .bind(application.customer.as_ref().map(CustomerId::as_str))
            .bind(application.state.status().as_str())
            .bind(millis(application.signed_at))
            .bind(application.due_at.map(millis))
            .bind(json(application)?)
            .bind(application.reference.as_deref());
        self.require_lock(None)?.defer(statement);
        Ok(())
    }
}
