//! Grants, with the accounts that each shares and the agents' sessions that used it.

use jiff::Timestamp;
use procura_rules::agent::Agent;
use procura_rules::grant::{Epoch, Grant};
use procura_rules::operation::Operation;
use procura_rules::{CustomerId, GrantId};

use crate::db::sql::{body, json, millis, number, query};
use crate::{Connection, Result, Tx};

impl Connection {
    /// The operation's grant, cut down to what the operation's sign-in was allowed. An operation of format 1 names no
    /// sign-in, and gets the whole grant.
    pub async fn grant_for(&mut self, operation: &Operation) -> Result<Option<(Grant, Epoch)>> {
        let Some((grant, epoch)) = self.grant(operation.grant()).await? else { return Ok(None) };
        let Some(id) = operation.sign_in() else { return Ok(Some((grant, epoch))) };
        Ok(self.sign_in(id).await?.map(|sign_in| (sign_in.part_of(grant), epoch)))
    }

    /// The grant with this id, and its epoch. The epoch rises with each change, which is how a commit notices a stale
    /// decision.
    pub async fn grant(&mut self, id: &GrantId) -> Result<Option<(Grant, Epoch)>> {
        let sql = "SELECT g.body, g.id, c.epoch FROM grants g JOIN chains c ON c.id = g.id WHERE g.id = $1";
        let row = self.row(query(sql).bind(id.as_str())).await?;
        row.map(|row| Ok((body("grants", &row, 0)?, Epoch(number(&row, 2)?)))).transpose()
    }

    /// The customer's grant to this agent that has not been ended. The grant may have expired.
    pub async fn open_grant(&mut self, customer: &CustomerId, agent: &Agent) -> Result<Option<Grant>> {
        let sql = "SELECT body, id FROM grants WHERE customer = $1 AND agent = $2 AND ended_at IS NULL";
        self.body("grants", query(sql).bind(customer.as_str()).bind(agent.key())).await
    }

    /// The agent's latest grant, ended or not.
    pub async fn last_grant(&mut self, customer: &CustomerId, agent: &Agent) -> Result<Option<Grant>> {
        if let Some(open) = self.open_grant(customer, agent).await? {
            return Ok(Some(open));
        }
        let sql = "SELECT body, id FROM grants WHERE customer = $1 AND agent = $2 AND ended_at IS NOT NULL \
                   ORDER BY ended_at DESC LIMIT 1";
        self.body("grants", query(sql).bind(customer.as_str()).bind(agent.key())).await
    }

    /// The customer's grants that have not been ended, newest first. There is no limit, since only the customer can add
    /// one.
    pub async fn open_grants(&mut self, customer: &CustomerId) -> Result<Vec<Grant>> {
        let sql =
            "SELECT body, id FROM grants WHERE customer = $1 AND ended_at IS NULL ORDER BY connected_at DESC";
        self.bodies("grants", query(sql).bind(customer.as_str())).await
    }

    /// Up to `limit` of the customer's ended grants, the most recently ended first.
    pub async fn ended_grants(&mut self, customer: &CustomerId, limit: u32) -> Result<Vec<Grant>> {
        let sql = "SELECT body, id FROM grants WHERE customer = $1 AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT $2";
        self.bodies("grants", query(sql).bind(customer.as_str()).bind(i64::from(limit))).await
    }

    /// Every grant of a customer's, oldest first.
    pub async fn grants(&mut self, customer: &CustomerId) -> Result<Vec<Grant>> {
        let mut grants = self.open_grants(customer).await?;
        grants.extend(self.ended_grants(customer, u32::MAX).await?);
        grants.sort_by_key(|grant| grant.connected_at);
        Ok(grants)
    }

    /// The grants that were used in a Personal Agent's session with this `sid`, or just the grant `only`. Agents choose
    /// the `sid`, so several sessions may share one.
    pub async fn session_grants(
        &mut self,
        sid: &str,
        only: Option<&GrantId>,
        limit: u32,
    ) -> Result<Vec<Grant>> {
        let sql = "SELECT g.body, g.id FROM sessions s JOIN grants g ON g.id = s.grant_id \
                   WHERE s.sid = $1 AND $3 IN ('', s.grant_id) LIMIT $2";
        self.bodies(
            "grants",
            query(sql).bind(sid).bind(i64::from(limit)).bind(only.map_or("", GrantId::as_str)),
        )
        .await
    }
}

impl Tx {
    /// Stores a new grant, or a change to one. Any decision that was made on the grant before is then stale.
    pub async fn put_grant(&mut self, grant: &Grant) -> Result<()> {
        let sql = "INSERT INTO grants (id, customer, agent, connected_at, ended_at, body, domain, name) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
                   ON CONFLICT (id) DO UPDATE SET ended_at = excluded.ended_at, name = excluded.name, body = excluded.body";
        let statement =
            query(sql).bind(grant.id.as_str()).bind(grant.customer.as_str()).bind(grant.agent.key());
        let statement =
            statement.bind(millis(grant.connected_at)).bind(grant.ended_at.map(millis)).bind(json(grant)?);
        self.require_lock(Some(&grant.customer))?
            .run(statement.bind(grant.agent.proven_domain()).bind(grant.agent.name.to_lowercase()))
            .await?;
        self.run(query("DELETE FROM shared_accounts WHERE grant_id = $1").bind(grant.id.as_str())).await?;
        for account in grant.accounts.keys().filter(|_| grant.ended_at.is_none()) {
            let statement = query("INSERT INTO shared_accounts (grant_id, account) VALUES ($1, $2)");
            self.run(statement.bind(grant.id.as_str()).bind(account.as_str())).await?;
        }
        self.advance_epoch(&grant.customer, &grant.id).await
    }

    /// Stores a grant as a consent has left it, and takes from its earlier sign-ins whatever that consent leaves out.
    pub async fn put_consent(&mut self, grant: &Grant, now: Timestamp) -> Result<()> {
        self.put_grant(grant).await?;
        self.narrow_sign_ins(grant, now).await
    }

    /// Notes that a Personal Agent's session used this grant, so that staff can find the grant by the session's id.
    pub async fn add_session(&mut self, sid: &str, grant: &GrantId) -> Result<()> {
        let statement = query("INSERT INTO sessions (sid, grant_id) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        self.run(statement.bind(sid).bind(grant.as_str())).await.map(drop)
    }
}
