//! Operations, and the totals that they add up to.

use jiff::Timestamp;
use procura_rules::agent::Agent;
use procura_rules::limits::{DAY, MONTH, Spent, Totals};
use procura_rules::money::Money;
use procura_rules::operation::{Operation, State};
use procura_rules::record::Step;
use procura_rules::{CustomerId, GrantId, History, OperationId, Write};

use crate::sql::{body, json, millis, number, optional, query, text};
use crate::{Connection, Result, Tx};

impl Connection {
    pub async fn operation(&mut self, id: &OperationId) -> Result<Option<Operation>> {
        self.body(query("SELECT body FROM operations WHERE id = $1").bind(id.as_str())).await
    }

    /// The customer's operations that may still change, oldest first.
    pub async fn open_operations(&mut self, customer: &CustomerId) -> Result<Vec<Operation>> {
        let sql =
            "SELECT body FROM operations WHERE customer = $1 AND due_at IS NOT NULL ORDER BY created_at";
        self.bodies(query(sql).bind(customer.as_str())).await
    }

    /// A grant's latest operations that went to the bank.
    pub async fn sent_operations(&mut self, grant: &GrantId, limit: u32) -> Result<Vec<Operation>> {
        let sql = "SELECT body FROM operations WHERE grant_id = $1 AND sent_at IS NOT NULL ORDER BY created_at DESC LIMIT $2";
        self.bodies(query(sql).bind(grant.as_str()).bind(i64::from(limit))).await
    }

    /// Up to `limit` of a grant's operations whose ids follow `after`, each with whether the columns that limits
    /// and repeats are found by agree with its body.
    pub async fn operations(
        &mut self,
        grant: &GrantId,
        after: Option<&OperationId>,
        limit: u32,
    ) -> Result<Vec<(Operation, bool)>> {
        let sql = "SELECT body, customer, agent, debit, sent_at, mandate_id, idempotency_key FROM operations \
                   WHERE grant_id = $1 AND id > $2 ORDER BY id LIMIT $3";
        let statement = query(sql)
            .bind(grant.as_str())
            .bind(after.map_or("", OperationId::as_str))
            .bind(i64::from(limit));
        let read = |row| {
            let operation: Operation = body(row, 0)?;
            let stored = (
                text(row, 1)?,
                text(row, 2)?,
                number(row, 3)?,
                optional(row, 4, number)?,
                optional(row, 5, text)?,
                optional(row, 6, text)?,
            );
            let (debit, mandate) = (
                operation.debit().map_or(0, Money::minor_units),
                operation.charge().map(|(mandate, _)| mandate.to_string()),
            );
            let agrees = stored
                == (
                    operation.customer().to_string(),
                    operation.agent().key(),
                    debit,
                    operation.sent_at().map(millis),
                    mandate,
                    operation.idempotency_key().map(|key| key.to_string()),
                );
            Ok((operation, agrees))
        };
        self.rows(statement).await?.iter().map(read).collect()
    }

    /// Operations that recovery must look at, longest due first.
    pub async fn due_operations(&mut self, now: Timestamp, limit: u32) -> Result<Vec<Operation>> {
        let sql =
            "SELECT body FROM operations WHERE due_at IS NOT NULL AND due_at <= $1 ORDER BY due_at LIMIT $2";
        self.bodies(query(sql).bind(millis(now)).bind(i64::from(limit))).await
    }

    /// Totals follow the agent and not the grant, so that connecting again resets nothing.
    pub async fn totals(&mut self, customer: &CustomerId, agent: &Agent, now: Timestamp) -> Result<Totals> {
        let sql = "SELECT agent, CAST(SUM(CASE WHEN sent_at > $2 THEN debit ELSE 0 END) AS BIGINT), CAST(SUM(debit) AS BIGINT) \
                   FROM operations WHERE customer = $1 AND sent_at IS NOT NULL AND sent_at > $3 GROUP BY agent";
        let statement = query(sql).bind(customer.as_str()).bind(millis(now - DAY)).bind(millis(now - MONTH));
        let mut totals = Totals::default();
        for row in self.rows(statement).await? {
            let spent = Spent { day: number(&row, 1)?, month: number(&row, 2)? };
            totals.customer.day = totals.customer.day.saturating_add(spent.day);
            totals.customer.month = totals.customer.month.saturating_add(spent.month);
            if text(&row, 0)? == agent.key() {
                totals.agent = spent;
            }
        }
        Ok(totals)
    }
}

impl Tx {
    pub async fn history(&mut self, write: &Write<'_>, now: Timestamp) -> Result<History> {
        let grant = write.grant();
        let (customer, agent) = (grant.customer.as_str(), grant.agent.key());
        let earlier = match write.idempotency_key() {
            Some(key) => query(
                "SELECT body FROM operations WHERE customer = $1 AND agent = $2 AND idempotency_key = $3",
            )
            .bind(customer)
            .bind(agent)
            .bind(key.to_string()),
            None => query(
                "SELECT body FROM operations WHERE customer = $1 AND agent = $2 AND fingerprint = $3 \
                 AND repeats_until IS NOT NULL AND repeats_until > $4 ORDER BY created_at DESC LIMIT 1",
            )
            .bind(customer)
            .bind(agent)
            .bind(write.fingerprint().to_string())
            .bind(millis(now)),
        };
        let earlier = self.holding(Some(&grant.customer))?.body(earlier).await?;

        let sql = "SELECT COUNT(*) - COUNT(NULLIF(held_up, 0)), COUNT(NULLIF(held_up, 0)) FROM operations \
                   WHERE customer = $1 AND due_at IS NOT NULL AND grant_id = $2 AND waits_until > $3";
        let rows = self.rows(query(sql).bind(customer).bind(grant.id.as_str()).bind(millis(now))).await?;
        let count = |column| {
            rows.first().map_or(Ok(0), |row| number(row, column)).map(|n| n.try_into().unwrap_or(u32::MAX))
        };
        let (waiting, held_up) = (count(0)?, count(1)?);
        let totals = self.totals(&grant.customer, &grant.agent, now).await?;
        let sql = "SELECT id FROM operations WHERE customer = $1 AND fingerprint = $2 \
                   AND declined_at IS NOT NULL AND declined_at > $3 LIMIT 1";
        let declined =
            query(sql).bind(customer).bind(write.fingerprint().to_string()).bind(millis(now - DAY));
        let was_declined = !self.rows(declined).await?.is_empty();
        let named = match write.names() {
            Some(id) => self.operation(&id).await?,
            None => None,
        };
        let mandates = if write.takes_mandates() { self.mandates(grant, now).await? } else { Vec::new() };
        let is_in_doubt = !mandates.is_empty() && self.has_unknown_twin(write).await?;
        Ok(History { earlier, named, was_declined, is_in_doubt, totals, mandates, waiting, held_up })
    }

    async fn has_unknown_twin(&mut self, write: &Write<'_>) -> Result<bool> {
        let sql = "SELECT body FROM operations WHERE customer = $1 AND agent = $2 AND fingerprint = $3 \
                   AND repeats_until IS NOT NULL AND repeats_until = $4 ORDER BY created_at LIMIT 32";
        let statement = query(sql).bind(write.grant().customer.as_str()).bind(write.grant().agent.key());
        let statement = statement.bind(write.fingerprint().to_string()).bind(millis(Timestamp::MAX));
        Ok(self
            .bodies::<Operation>(statement)
            .await?
            .iter()
            .any(|twin| *twin.stored_state() == State::Unknown))
    }

    /// Stores a change to an operation with its records, and returns the operation as it now is.
    pub async fn apply(&mut self, step: Step) -> Result<Operation> {
        let (operation, entries) = step.into_parts();
        self.record_all(&entries).await?;
        let sql = "INSERT INTO operations (id, customer, agent, grant_id, fingerprint, idempotency_key, created_at, \
                       waits_until, repeats_until, due_at, sent_at, declined_at, held_up, stands_until, \
                       mandate_id, charged_at, debit, body, account, amount, reference) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, \
                   $19, $20, $21) \
                   ON CONFLICT (id) DO UPDATE SET waits_until = excluded.waits_until, \
                       repeats_until = excluded.repeats_until, due_at = excluded.due_at, sent_at = excluded.sent_at, \
                       declined_at = excluded.declined_at, held_up = excluded.held_up, \
                       stands_until = excluded.stands_until, mandate_id = excluded.mandate_id, \
                       charged_at = excluded.charged_at, debit = excluded.debit, body = excluded.body, \
                   account = excluded.account, amount = excluded.amount, reference = excluded.reference";
        let payment = operation.revision().terms.payment.as_ref();
        let statement = query(sql)
            .bind(operation.id().as_str())
            .bind(operation.customer().as_str())
            .bind(operation.agent().key())
            .bind(operation.grant().as_str())
            .bind(operation.fingerprint().to_string())
            .bind(operation.idempotency_key().map(|key| key.to_string()))
            .bind(millis(operation.created_at()))
            .bind(operation.waits_until().map(millis))
            .bind(operation.repeats_until().map(millis))
            .bind(operation.due_at().map(millis))
            .bind(operation.sent_at().map(millis))
            .bind(operation.declined_at().map(millis))
            .bind(i64::from(operation.is_held_up()))
            .bind(operation.stands_until().map(millis))
            .bind(operation.charge().map(|(mandate, _)| mandate.as_str()))
            .bind(operation.charge().map(|(_, at)| millis(at)))
            .bind(operation.debit().map_or(0, Money::minor_units))
            .bind(json(&operation)?)
            .bind(payment.map(|payment| payment.account.as_str()))
            .bind(payment.map(|payment| payment.amount.minor_units()))
            .bind(operation.reference());
        self.holding(Some(operation.customer()))?.run(statement).await?;
        Ok(operation)
    }
}
