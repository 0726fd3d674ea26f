//! Operations, and the totals that they add up to.

mod due;

use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::agent::Agent;
use procura_rules::bank::WriteAttempt;
use procura_rules::grant::Grant;
use procura_rules::limits::{DAY, MONTH, SpendingTotals, Spent};
use procura_rules::money::Money;
use procura_rules::operation::{Launch, LaunchParts, Operation, OperationStep, RecentPayments};
use procura_rules::{CustomerId, GrantId, Name, OperationId, WriteHistory, WriteRequest};

use crate::db::sql::{SqlQuery, body, json, millis, number, optional, query, text};
use crate::{Connection, Permit, Result, Tx};

impl Connection {
    /// The operation with this id.
    pub async fn operation(&mut self, id: &OperationId) -> Result<Option<Operation>> {
        self.body("operations", query("SELECT body, id FROM operations WHERE id = $1").bind(id.as_str()))
            .await
    }

    /// The customer's operations that may still change, oldest first.
    pub async fn open_operations(&mut self, customer: &CustomerId) -> Result<Vec<Operation>> {
        let sql =
            "SELECT body, id FROM operations WHERE customer = $1 AND due_at IS NOT NULL ORDER BY created_at";
        self.readable_operations(query(sql).bind(customer.as_str())).await
    }

    /// For a statement that selects `body, id`. An operation that cannot be read can never be sent, so it is logged and
    /// left out, and does not stand in the way of a disconnect.
    pub(crate) async fn readable_operations(&mut self, statement: SqlQuery) -> Result<Vec<Operation>> {
        let mut operations = Vec::new();
        for row in self.rows(statement).await? {
            match body("operations", &row, 0) {
                Ok(operation) => operations.push(operation),
                Err(error) => tracing::error!(%error, operation = text(&row, 1)?, "an operation is left out"),
            }
        }
        Ok(operations)
    }

    /// The latest payments of which the bank reports more than the customer signed for.
    pub async fn overcharged_operations(&mut self, limit: u32) -> Result<Vec<Operation>> {
        let sql = "SELECT body, id FROM operations WHERE overcharged_at IS NOT NULL ORDER BY overcharged_at DESC LIMIT $1";
        self.readable_operations(query(sql).bind(i64::from(limit))).await
    }

    /// The customer's latest two operations under each of these repeat keys, since one may be the asker itself.
    pub async fn similar_operations(
        &mut self,
        customer: &CustomerId,
        keys: &[Digest],
        now: Timestamp,
    ) -> Result<Vec<Operation>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let under_key = |place: usize| {
            format!(
                "SELECT body, id FROM (SELECT body, id FROM operations WHERE customer = $1 AND repeat_key = ${} \
                 AND repeat_key_until > $2 ORDER BY repeat_key_until DESC LIMIT 2) AS latest",
                place + 3
            )
        };
        let sql = (0..keys.len()).map(under_key).collect::<Vec<_>>().join(" UNION ALL ");
        let statement = query(sql).bind(customer.as_str()).bind(millis(now));
        self.bodies(
            "operations",
            keys.iter().fold(statement, |statement, key| statement.bind(key.to_string())),
        )
        .await
    }

    /// The totals and the similar operations that must be checked just before `operation` is sent.
    pub async fn recent_payments(&mut self, operation: &Operation, now: Timestamp) -> Result<RecentPayments> {
        let totals = self.totals(operation.customer(), operation.agent(), now).await?;
        let similar = self.similar_operations(operation.customer(), &operation.repeat_keys(), now).await?;
        Ok(RecentPayments { totals, similar })
    }

    /// A grant's latest operations that went to the bank.
    pub async fn sent_operations(&mut self, grant: &GrantId, limit: u32) -> Result<Vec<Operation>> {
        let sql = "SELECT body, id FROM operations WHERE grant_id = $1 AND sent_at IS NOT NULL ORDER BY created_at DESC LIMIT $2";
        self.bodies("operations", query(sql).bind(grant.as_str()).bind(i64::from(limit))).await
    }

    /// Up to `limit` of a grant's operations whose ids follow `after`, each with whether the columns that limits
    /// and repeats are found by agree with its body.
    pub async fn operations_for_audit(
        &mut self,
        grant: &GrantId,
        after: Option<&OperationId>,
        limit: u32,
    ) -> Result<Vec<(Operation, bool)>> {
        let sql = "SELECT body, id, customer, agent, debit, sent_at, mandate_id, idempotency_key FROM operations \
                   WHERE grant_id = $1 AND id > $2 ORDER BY id LIMIT $3";
        let statement = query(sql)
            .bind(grant.as_str())
            .bind(after.map_or("", OperationId::as_str))
            .bind(i64::from(limit));
        let read = |row| {
            let operation: Operation = body("operations", row, 0)?;
            let mandate = operation.charge().map(|(mandate, _)| mandate.to_string());
            let agrees = text(row, 2)? == operation.customer().as_str()
                && text(row, 3)? == operation.agent().key()
                && number(row, 4)? == operation.debit().map_or(0, Money::minor_units)
                && optional(row, 5, number)? == operation.sent_at().map(millis)
                && optional(row, 6, text)? == mandate
                && optional(row, 7, text)? == operation.idempotency_key().map(|key| key.to_string());
            Ok((operation, agrees))
        };
        self.rows(statement).await?.iter().map(read).collect()
    }

    /// What this agent, and all the customer's agents together, have spent in the last day and month. Totals follow the
    /// agent and not the grant, so that connecting again resets nothing.
    pub async fn totals(
        &mut self,
        customer: &CustomerId,
        agent: &Agent,
        now: Timestamp,
    ) -> Result<SpendingTotals> {
        let sql = "SELECT agent, CAST(SUM(CASE WHEN sent_at > $2 THEN debit ELSE 0 END) AS BIGINT), CAST(SUM(debit) AS BIGINT) \
                   FROM operations WHERE customer = $1 AND sent_at IS NOT NULL AND sent_at > $3 GROUP BY agent";
        let statement = query(sql).bind(customer.as_str()).bind(millis(now - DAY)).bind(millis(now - MONTH));
        let mut totals = SpendingTotals::default();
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
    /// Commits the start of an attempt.
    pub async fn launch<'r>(mut self, launch: Launch<'r>) -> Result<Permit<WriteAttempt<'r>>> {
        let LaunchParts { step, attempt: work, entry } = launch.into_parts();
        self.apply(step).await?;
        self.commit().await?;
        Ok(Permit(Box::new((entry, work))))
    }

    /// Reads, under the customer's lock, all the earlier operations and totals that the decision on a write depends on.
    pub async fn write_history(&mut self, write: &WriteRequest<'_>, now: Timestamp) -> Result<WriteHistory> {
        let grant = write.grant();
        let customer = grant.customer.as_str();
        let agent = grant.agent.key();
        let earlier = match write.idempotency_key() {
            Some(key) => query(
                "SELECT body, id FROM operations WHERE customer = $1 AND agent = $2 AND idempotency_key = $3",
            )
            .bind(customer)
            .bind(agent)
            .bind(key.to_string()),
            None => query(
                "SELECT body, id FROM operations WHERE customer = $1 AND agent = $2 AND fingerprint = $3 \
                 AND repeats_until IS NOT NULL AND repeats_until > $4 ORDER BY created_at DESC LIMIT 1",
            )
            .bind(customer)
            .bind(agent)
            .bind(write.fingerprint().to_string())
            .bind(millis(now)),
        };
        let earlier = self.require_lock(Some(&grant.customer))?.body("operations", earlier).await?;

        let sql = "SELECT COUNT(*) - COUNT(NULLIF(held_up, 0)), COUNT(NULLIF(held_up, 0)) FROM operations \
                   WHERE customer = $1 AND due_at IS NOT NULL AND grant_id = $2 AND waits_until > $3";
        let rows = self.rows(query(sql).bind(customer).bind(grant.id.as_str()).bind(millis(now))).await?;
        let count = |column| {
            rows.first().map_or(Ok(0), |row| number(row, column)).map(|n| n.try_into().unwrap_or(u32::MAX))
        };
        let waiting = count(0)?;
        let held_up = count(1)?;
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
        let similar = self.similar_operations(&grant.customer, &write.repeat_keys(), now).await?;
        let unsigned_today = match write.unsigned_action() {
            Some(action) => self.count_unsigned(grant, action, now - DAY).await?,
            None => 0,
        };
        Ok(WriteHistory {
            earlier,
            named,
            was_declined,
            similar,
            unsigned_today,
            totals,
            mandates,
            waiting,
            held_up,
        })
    }

    /// The count follows the agent and not the grant, as the totals do.
    async fn count_unsigned(&mut self, grant: &Grant, action: &Name, since: Timestamp) -> Result<u32> {
        let sql = "SELECT COUNT(*) FROM operations \
                   WHERE customer = $1 AND unsigned_action = $2 AND created_at > $3 AND agent = $4";
        let statement = query(sql).bind(grant.customer.as_str()).bind(action.as_str());
        let row = self.row(statement.bind(millis(since)).bind(grant.agent.key())).await?;
        Ok(row.map_or(Ok(0), |row| number(&row, 0))?.try_into().unwrap_or(u32::MAX))
    }

    /// Stores a change to an operation with its records, and returns the operation as it now is.
    pub async fn apply(&mut self, step: OperationStep) -> Result<Operation> {
        let (operation, entries) = step.into_parts();
        self.record_all(&entries).await?;
        self.require_lock(Some(operation.customer()))?.put_operation(&operation).await?;
        Ok(operation)
    }
}

impl Connection {
    /// Writes an operation's body, and the columns that it is found by.
    pub(crate) async fn put_operation(&mut self, operation: &Operation) -> Result<()> {
        let sql = "INSERT INTO operations (id, customer, agent, grant_id, fingerprint, idempotency_key, created_at, \
                       waits_until, repeats_until, due_at, sent_at, declined_at, held_up, stands_until, \
                       mandate_id, charged_at, debit, body, account, amount, reference, \
                   repeat_key, repeat_key_until, unsigned_action, overcharged_at) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, \
                   $19, $20, $21, $22, $23, $24, $25) \
                   ON CONFLICT (id) DO UPDATE SET waits_until = excluded.waits_until, \
                       repeats_until = excluded.repeats_until, due_at = excluded.due_at, sent_at = excluded.sent_at, \
                       declined_at = excluded.declined_at, held_up = excluded.held_up, \
                       stands_until = excluded.stands_until, mandate_id = excluded.mandate_id, \
                       charged_at = excluded.charged_at, debit = excluded.debit, body = excluded.body, \
                   account = excluded.account, amount = excluded.amount, reference = excluded.reference, \
                   repeat_key = excluded.repeat_key, repeat_key_until = excluded.repeat_key_until, \
                   unsigned_action = excluded.unsigned_action, overcharged_at = excluded.overcharged_at";
        let repeat_key = operation.repeat_key();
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
            .bind(operation.signed_mandate().and_then(|mandate| mandate.stands_until()).map(millis))
            .bind(operation.charge().map(|(mandate, _)| mandate.as_str()))
            .bind(operation.charge().map(|(_, at)| millis(at)))
            .bind(operation.debit().map_or(0, Money::minor_units))
            .bind(json(operation)?)
            .bind(payment.map(|payment| payment.account.as_str()))
            .bind(payment.map(|payment| payment.amount.minor_units()))
            .bind(operation.reference())
            .bind(repeat_key.map(|(key, _)| key.to_string()))
            .bind(repeat_key.map(|(_, until)| millis(until)))
            .bind(operation.unsigned_action().map(Name::as_str))
            .bind(operation.overcharge().and(operation.sent_at()).map(millis));
        self.run(statement).await.map(drop)
    }
}
