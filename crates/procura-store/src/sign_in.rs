//! What signing in leaves behind: passkeys, visits, registered clients, tickets and one-time values.

use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::passkey::{Enrolment, Login, Passkey};
use procura_rules::{ClientId, CustomerId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::commit::lock_number;
use crate::sql::{json, millis, query};
use crate::{Connection, Result, Tx};

/// Anybody may register a client. Past this many that no customer has used, the oldest go.
const MAX_UNUSED_CLIENTS: i64 = 20_000;

const SWEEPS: [&str; 5] = [
    "DELETE FROM tickets WHERE hash IN (SELECT hash FROM tickets WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM tokens WHERE hash IN (SELECT hash FROM tokens WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM visits WHERE hash IN (SELECT hash FROM visits WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM clients WHERE hash IN (SELECT hash FROM clients WHERE keep_until < $1 LIMIT 1000)",
    "DELETE FROM spent WHERE hash IN (SELECT hash FROM spent WHERE keep_until < $1 LIMIT 1000)",
];

fn key(id: &str) -> String {
    Digest::of(id).to_string()
}

impl Connection {
    /// Oldest first.
    pub async fn passkeys(&mut self, customer: &CustomerId) -> Result<Vec<Passkey>> {
        let statement = query("SELECT body FROM passkeys WHERE customer = $1").bind(customer.as_str());
        let mut keys: Vec<Passkey> = self.bodies(statement).await?;
        keys.sort_by_key(|key| key.added_at);
        Ok(keys)
    }

    /// The login behind a browser's cookie, while it lasts.
    pub async fn visit(&mut self, cookie: &Digest, now: Timestamp) -> Result<Option<Login>> {
        let statement = query("SELECT body FROM visits WHERE hash = $1 AND keep_until > $2");
        self.body(statement.bind(cookie.to_string()).bind(millis(now))).await
    }

    pub async fn ticket<T: DeserializeOwned>(&mut self, key: &Digest, now: Timestamp) -> Result<Option<T>> {
        let statement = query("SELECT body FROM tickets WHERE hash = $1 AND keep_until > $2");
        self.body(statement.bind(key.to_string()).bind(millis(now))).await
    }

    pub async fn client<T: DeserializeOwned>(&mut self, id: &ClientId) -> Result<Option<T>> {
        self.body(query("SELECT body FROM clients WHERE hash = $1").bind(key(id.as_str()))).await
    }
}

impl Tx {
    /// False if the credential is already somebody's (WebAuthn section 7.1, step 26).
    pub async fn add_passkey(&mut self, enrolment: &Enrolment) -> Result<bool> {
        let passkey = enrolment.passkey();
        let statement =
            query("INSERT INTO passkeys (hash, customer, body) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        let statement =
            statement.bind(key(&passkey.credential.id)).bind(passkey.customer.as_str()).bind(json(passkey)?);
        Ok(self.holding(Some(&passkey.customer))?.run(statement).await? == 1)
    }

    pub async fn remove_passkeys(&mut self, customer: &CustomerId) -> Result<()> {
        let statement = query("DELETE FROM passkeys WHERE customer = $1").bind(customer.as_str());
        self.holding(Some(customer))?.run(statement).await.map(drop)
    }

    pub async fn add_visit(&mut self, cookie: &Digest, login: &Login, until: Timestamp) -> Result<()> {
        let statement =
            query("INSERT INTO visits (hash, customer, keep_until, body) VALUES ($1, $2, $3, $4)");
        let statement = statement.bind(cookie.to_string()).bind(login.customer.as_str()).bind(millis(until));
        self.run(statement.bind(json(login)?)).await.map(drop)
    }

    pub async fn end_visit(&mut self, cookie: &Digest) -> Result<()> {
        self.run(query("DELETE FROM visits WHERE hash = $1").bind(cookie.to_string())).await.map(drop)
    }

    pub async fn end_visits(&mut self, customer: &CustomerId) -> Result<()> {
        self.run(query("DELETE FROM visits WHERE customer = $1").bind(customer.as_str())).await.map(drop)
    }

    pub async fn add_client(
        &mut self,
        id: &ClientId,
        client: &(impl Serialize + Sync),
        until: Timestamp,
    ) -> Result<()> {
        let statement = query("INSERT INTO clients (hash, used, keep_until, body) VALUES ($1, 0, $2, $3)");
        self.run(statement.bind(key(id.as_str())).bind(millis(until)).bind(json(client)?)).await.map(drop)
    }

    /// Keeps a registered client that a customer has consented to. Any other id is left alone.
    pub async fn keep_client(&mut self, id: &ClientId, until: Timestamp) -> Result<()> {
        let statement = query("UPDATE clients SET used = 1, keep_until = $2 WHERE hash = $1");
        self.run(statement.bind(key(id.as_str())).bind(millis(until))).await.map(drop)
    }

    /// To change a ticket on the strength of what it said, hold its lock: see [`crate::Store::begin_on`].
    pub async fn put_ticket(
        &mut self,
        key: &Digest,
        ticket: &(impl Serialize + Sync),
        until: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT INTO tickets (hash, keep_until, body) VALUES ($1, $2, $3) \
                   ON CONFLICT (hash) DO UPDATE SET keep_until = excluded.keep_until, body = excluded.body";
        self.run(query(sql).bind(key.to_string()).bind(millis(until)).bind(json(ticket)?)).await.map(drop)
    }

    pub async fn remove_ticket(&mut self, key: &Digest) -> Result<()> {
        self.run(query("DELETE FROM tickets WHERE hash = $1").bind(key.to_string())).await.map(drop)
    }

    /// True the first time for each value, on any node, until `until` has passed.
    pub async fn spend(&mut self, value: &Digest, until: Timestamp) -> Result<bool> {
        let statement = query(self.dialect.spend).bind(value.to_string()).bind(millis(until));
        Ok(self.run(statement.bind(lock_number(*value))).await? == 1)
    }

    /// Deletes some of what has run out, and returns how much. Records are never among it.
    pub async fn sweep(&mut self, now: Timestamp) -> Result<u64> {
        let surplus = "DELETE FROM clients WHERE hash IN \
                       (SELECT hash FROM clients WHERE used = 0 ORDER BY keep_until DESC LIMIT 1000 OFFSET $1)";
        let mut deleted = self.run(query(surplus).bind(MAX_UNUSED_CLIENTS)).await?;
        for sql in SWEEPS {
            deleted += self.run(query(sql).bind(millis(now))).await?;
        }
        Ok(deleted + self.sweep_login_histories(now).await?)
    }
}
