//! Grants, with the accounts that each shares and the agents' sessions that used it.

use jiff::Timestamp;
use procura_rules::agent::Agent;
use procura_rules::grant::{Epoch, Grant};
use procura_rules::operation::Operation;
use procura_rules::session::SessionLabel;
use procura_rules::{CustomerId, FamilyId, GrantId};

use crate::db::sql::{Row, SqlQuery, body, json, millis, number, optional, query, str};
use crate::tables::tokens::sign_in;
use crate::{Connection, Result, Tx};

/// The query whose result [`grant_for`] reads.
pub(super) fn grant_for_query(operation: &Operation) -> SqlQuery {
    let sql = "SELECT f.body, f.id, f.allowance, f.id, g.body, g.id, c.epoch FROM grants g JOIN chains c ON c.id = g.id \
               LEFT JOIN families f ON f.id = $2 AND f.allowance IS NOT NULL WHERE g.id = $1";
    query(sql).bind(operation.grant().as_str()).bind(operation.sign_in().map(FamilyId::as_str))
}

/// The operation's grant, cut down to what the operation's sign-in was allowed. An operation of format 1 names no
/// sign-in, and gets the whole grant.
pub(super) fn grant_for(operation: &Operation, rows: &[Row]) -> Result<Option<(Grant, Epoch)>> {
    let Some(row) = rows.first() else { return Ok(None) };
    let grant = body("grants", row, 4)?;
    let epoch = Epoch(number(row, 6)?);
    Ok(match (operation.sign_in(), optional(row, 1, str)?) {
        (None, _) => Some((grant, epoch)),
        (Some(_), Some(_)) => Some((sign_in(row)?.part_of(grant), epoch)),
        (Some(_), None) => None,
    })
}

impl Connection {
    /// The operation's grant, cut down to what the operation's sign-in was allowed, and its epoch.
    pub async fn grant_for(&mut self, operation: &Operation) -> Result<Option<(Grant, Epoch)>> {
        grant_for(operation, self.row(grant_for_query(operation)).await?.as_slice())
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

    /// Up to `limit` of the customer's ended grants after the `offset` most recently ended, and how many they have in all.
    pub async fn page_of_ended_grants(
        &mut self,
        customer: &CustomerId,
        offset: usize,
        limit: usize,
    ) -> Result<(Vec<Grant>, usize)> {
        let [offset, limit] = [offset, limit].map(|rows| i64::from(u32::try_from(rows).unwrap_or(u32::MAX)));
        let page = "SELECT body, id FROM grants WHERE customer = $1 AND ended_at IS NOT NULL \
                    ORDER BY ended_at DESC, id LIMIT $2 OFFSET $3";
        let page = query(page).bind(customer.as_str()).bind(limit).bind(offset);
        let count = "SELECT COUNT(*) FROM grants WHERE customer = $1 AND ended_at IS NOT NULL";
        let count = query(count).bind(customer.as_str());
        let [page, mut count] = self.rows_of_each([Some(page), Some(count)]).await?;
        let grants = page.iter().map(|row| body("grants", row, 0)).collect::<Result<_>>()?;
        let count = number(&count.pop().unwrap_or_default(), 0)?;
        Ok((grants, usize::try_from(count).unwrap_or_default()))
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
    pub fn put_grant(&mut self, grant: &Grant) -> Result<()> {
        let sql = "INSERT INTO grants (id, customer, agent, connected_at, ended_at, body, domain, name) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
                   ON CONFLICT (id) DO UPDATE SET ended_at = excluded.ended_at, name = excluded.name, body = excluded.body";
        let statement =
            query(sql).bind(grant.id.as_str()).bind(grant.customer.as_str()).bind(grant.agent.key());
        let statement =
            statement.bind(millis(grant.connected_at)).bind(grant.ended_at.map(millis)).bind(json(grant)?);
        self.require_lock(Some(&grant.customer))?
            .defer(statement.bind(grant.agent.proven_domain()).bind(grant.agent.name.to_lowercase()));
        // An account stays listed once it is no longer shared, so that staff can still find its customer by it.
        for account in grant.accounts.keys().filter(|_| grant.ended_at.is_none()) {
            let statement = query(
                "INSERT INTO shared_accounts (grant_id, account) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            );
            self.defer(statement.bind(grant.id.as_str()).bind(account.as_str()));
        }
        self.advance_epoch(&grant.customer, &grant.id)
    }

    /// Stores a grant as a consent has left it, and takes from its earlier sign-ins whatever that consent leaves out.
    pub async fn put_consent(&mut self, grant: &Grant, now: Timestamp) -> Result<()> {
        self.put_grant(grant)?;
        self.narrow_sign_ins(grant, now).await
    }

    /// Notes that a Personal Agent's session used this grant, so that staff can find the grant by the session's id.
    pub fn add_session(&mut self, sid: &str, grant: &GrantId) {
        let statement =
            query("INSERT INTO sessions (sid, grant_id, label) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        self.defer(statement.bind(sid).bind(grant.as_str()).bind(SessionLabel::of(sid).as_str()));
    }
}
