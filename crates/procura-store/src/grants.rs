//! Grants, and the families and tokens under them.

use procura_formats::Digest;
use procura_rules::agent::Agent;
use procura_rules::grant::{Epoch, Grant};
use procura_rules::token::{Access, AccessToken, Family, Held, Token};
use procura_rules::{CustomerId, FamilyId, GrantId};

use crate::sql::{body, json, millis, number, query};
use crate::{Connection, Result, StoreError, Tx};

impl Connection {
    pub async fn family(&mut self, id: &FamilyId) -> Result<Family> {
        let stored = self.body(query("SELECT body FROM families WHERE id = $1").bind(id.as_str())).await?;
        stored.ok_or_else(|| StoreError::unavailable("a token's family is missing"))
    }

    pub async fn grant(&mut self, id: &GrantId) -> Result<Option<(Grant, Epoch)>> {
        let sql = "SELECT g.body, c.epoch FROM grants g JOIN chains c ON c.id = g.id WHERE g.id = $1";
        let row = self.row(query(sql).bind(id.as_str())).await?;
        row.map(|row| Ok((body(&row, 0)?, Epoch(number(&row, 1)?)))).transpose()
    }

    /// The agent's grant that has not been ended. It may have expired.
    pub async fn open_grant(&mut self, customer: &CustomerId, agent: &Agent) -> Result<Option<Grant>> {
        let sql = "SELECT body FROM grants WHERE customer = $1 AND agent = $2 AND ended_at IS NULL";
        self.body(query(sql).bind(customer.as_str()).bind(agent.key())).await
    }

    /// The agent's latest grant, ended or not.
    pub async fn last_grant(&mut self, customer: &CustomerId, agent: &Agent) -> Result<Option<Grant>> {
        if let Some(open) = self.open_grant(customer, agent).await? {
            return Ok(Some(open));
        }
        let sql = "SELECT body FROM grants WHERE customer = $1 AND agent = $2 AND ended_at IS NOT NULL \
                   ORDER BY ended_at DESC LIMIT 1";
        self.body(query(sql).bind(customer.as_str()).bind(agent.key())).await
    }

    /// All that have not been ended, newest first. Only the customer can add to them.
    pub async fn open_grants(&mut self, customer: &CustomerId) -> Result<Vec<Grant>> {
        let sql =
            "SELECT body FROM grants WHERE customer = $1 AND ended_at IS NULL ORDER BY connected_at DESC";
        self.bodies(query(sql).bind(customer.as_str())).await
    }

    pub async fn ended_grants(&mut self, customer: &CustomerId, limit: u32) -> Result<Vec<Grant>> {
        let sql = "SELECT body FROM grants WHERE customer = $1 AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT $2";
        self.bodies(query(sql).bind(customer.as_str()).bind(i64::from(limit))).await
    }

    /// Every grant of a customer's, oldest first.
    pub async fn grants(&mut self, customer: &CustomerId) -> Result<Vec<Grant>> {
        let mut grants = self.open_grants(customer).await?;
        grants.extend(self.ended_grants(customer, u32::MAX).await?);
        grants.sort_by_key(|grant| grant.connected_at);
        Ok(grants)
    }

    /// The grants that a session of this `sid` was used with. Agents choose it, so it may name several sessions.
    pub async fn session_grants(
        &mut self,
        sid: &str,
        only: Option<&GrantId>,
        limit: u32,
    ) -> Result<Vec<Grant>> {
        let sql = "SELECT g.body FROM sessions s JOIN grants g ON g.id = s.grant_id \
                   WHERE s.sid = $1 AND $3 IN ('', s.grant_id) LIMIT $2";
        self.bodies(query(sql).bind(sid).bind(i64::from(limit)).bind(only.map_or("", GrantId::as_str))).await
    }

    /// One statement reads the token and its epoch, so that they are of the same moment.
    pub async fn token<T: Token>(&mut self, hash: &Digest) -> Result<Option<Held<T>>> {
        let sql = "SELECT t.body, f.body, g.body, c.epoch FROM tokens t JOIN families f ON f.id = t.family \
                   JOIN grants g ON g.id = f.grant_id JOIN chains c ON c.id = g.id WHERE t.hash = $1 AND t.kind = $2";
        let row = self.row(query(sql).bind(hash.to_string()).bind(T::KIND)).await?;
        let held = |row| {
            Ok(Held {
                token: body(row, 0)?,
                family: body(row, 1)?,
                grant: body(row, 2)?,
                epoch: Epoch(number(row, 3)?),
            })
        };
        row.as_ref().map(held).transpose()
    }
}

impl Tx {
    pub async fn put_grant(&mut self, grant: &Grant) -> Result<()> {
        let sql = "INSERT INTO grants (id, customer, agent, connected_at, ended_at, body, domain, name) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
                   ON CONFLICT (id) DO UPDATE SET ended_at = excluded.ended_at, name = excluded.name, body = excluded.body";
        let statement =
            query(sql).bind(grant.id.as_str()).bind(grant.customer.as_str()).bind(grant.agent.key());
        let statement =
            statement.bind(millis(grant.connected_at)).bind(grant.ended_at.map(millis)).bind(json(grant)?);
        self.holding(Some(&grant.customer))?
            .run(statement.bind(grant.agent.proven_domain()).bind(grant.agent.name.to_lowercase()))
            .await?;
        self.run(query("DELETE FROM shared_accounts WHERE grant_id = $1").bind(grant.id.as_str())).await?;
        for account in grant.accounts.keys().filter(|_| grant.ended_at.is_none()) {
            let statement = query("INSERT INTO shared_accounts (grant_id, account) VALUES ($1, $2)");
            self.run(statement.bind(grant.id.as_str()).bind(account.as_str())).await?;
        }
        self.advance_epoch(&grant.customer, &grant.id).await
    }

    pub async fn add_session(&mut self, sid: &str, grant: &GrantId) -> Result<()> {
        let statement = query("INSERT INTO sessions (sid, grant_id) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        self.run(statement.bind(sid).bind(grant.as_str())).await.map(drop)
    }

    pub async fn add_family(&mut self, family: &Family) -> Result<()> {
        let statement = query("INSERT INTO families (id, grant_id, body) VALUES ($1, $2, $3)");
        self.run(statement.bind(family.id.as_str()).bind(family.grant.as_str()).bind(json(family)?))
            .await
            .map(drop)
    }

    /// Changes a family as it now stands, and so every token in it.
    pub async fn change_family(
        &mut self,
        grant: &Grant,
        id: &FamilyId,
        change: impl FnOnce(&mut Family) + Send,
    ) -> Result<()> {
        let (stored, id) = (self.family(id).await?, id.as_str());
        let mut family = stored.clone();
        change(&mut family);
        if stored == family {
            return Ok(());
        }
        self.run(query("UPDATE families SET body = $1 WHERE id = $2").bind(json(&family)?).bind(id)).await?;
        self.advance_epoch(&grant.customer, &grant.id).await
    }

    /// Adds a token, or marks a code or refresh token as used.
    pub async fn put_token<T: Token>(&mut self, hash: &Digest, family: &FamilyId, token: &T) -> Result<()> {
        let sql = "INSERT INTO tokens (hash, kind, family, keep_until, body) VALUES ($1, $2, $3, $4, $5) \
                   ON CONFLICT (hash) DO UPDATE SET keep_until = excluded.keep_until, body = excluded.body";
        let statement = query(sql).bind(hash.to_string()).bind(T::KIND).bind(family.as_str());
        self.run(statement.bind(millis(token.keep_until())).bind(json(token)?)).await.map(drop)
    }

    pub async fn revoke_access(&mut self, hash: &Digest, access: &Access) -> Result<()> {
        self.put_token(hash, &access.family.id, &AccessToken { revoked: true, ..access.token.clone() })
            .await?;
        self.advance_epoch(&access.grant.customer, &access.grant.id).await
    }
}
