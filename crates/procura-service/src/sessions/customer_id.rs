//! Which customer an ID token names. An id that can pass to another person is refused.

use procura_rules::CustomerId;
use procura_rules::passkey::{claim, is_contact_address};
use procura_rules::record::Initiator;
use procura_store::{Connection, StoreError};
use serde_json::Value;

use super::customer::CustomerSessions;
use crate::config::Config;
use crate::error::ServiceError;

const CUSTOMERS_AT_ONCE: u32 = 1000;

/// Reads a customer's id from an ID token, and refuses ids that could pass to another person.
#[derive(Clone)]
pub struct CustomerIds {
    claim: String,
    /// True unless the bank has given its word that no id ever passes to another person.
    pub(crate) may_be_reused: bool,
}

/// A claim that is a string or a number, as text.
pub(super) fn claim_text<'a>(claims: &'a Value, name: &str) -> Option<&'a str> {
    match claim(claims, name)? {
        Value::String(text) => Some(text),
        Value::Number(number) => Some(number.as_str()),
        _ => None,
    }
}

impl CustomerIds {
    pub(crate) fn new(config: &Config) -> Self {
        let login = &config.file.login;
        Self { claim: login.customer_claim().to_owned(), may_be_reused: !login.customer_ids_never_reused }
    }

    /// The customer's id in these claims. The configuration's check sees only a claim's name, so this also checks that
    /// the value is no e-mail address or phone number. The error is for the node's log.
    pub fn read(&self, claims: &Value) -> Result<CustomerId, &'static str> {
        let id = claim_text(claims, &self.claim).and_then(CustomerId::parse).ok_or(
            "the login lacks the claim that login.customer_claim names; it may need a scope in login.scopes, or login.userinfo",
        )?;
        let is_their_number = claim_text(claims, "phone_number") == Some(id.as_str());
        if self.refuses(&id) || self.may_be_reused && is_their_number {
            return Err(
                "the claim that login.customer_claim names holds an e-mail address or a phone number, which can pass \
                 to another person; name one that holds your customer number, or set login.customer_ids_never_reused \
                 if your ids only look so",
            );
        }
        Ok(id)
    }

    /// Whether this id could pass to another person.
    pub(crate) fn refuses(&self, id: &CustomerId) -> bool {
        self.may_be_reused && is_contact_address(id)
    }

    /// Counts the customers whose agents a node would disconnect at its start.
    pub(crate) async fn count_refused(&self, store: &mut Connection) -> Result<usize, StoreError> {
        let mut customers = 0;
        let mut after = String::new();
        loop {
            let page = store.connected_under_addresses(&after, CUSTOMERS_AT_ONCE).await?;
            let Some(last) = page.last() else { return Ok(customers) };
            after = last.to_string();
            customers += page.iter().filter(|id| self.refuses(id)).count();
        }
    }
}

impl CustomerSessions {
    /// Ends any grant whose customer id is an e-mail address or a phone number. Nobody can log in under such an id to
    /// end it, and its agent would reach the accounts of whoever holds the address next.
    pub(crate) async fn disconnect_contact_addresses(&self) -> Result<(), ServiceError> {
        let mut after = String::new();
        let mut customers = 0_u64;
        loop {
            let page = self.store.read().await?.connected_under_addresses(&after, CUSTOMERS_AT_ONCE).await?;
            let Some(last) = page.last() else { break };
            after = last.to_string();
            for customer in page.iter().filter(|id| self.customer_ids.refuses(id)) {
                self.grants.disconnect(customer, None, &Initiator::Gateway).await?;
                customers += 1;
            }
        }
        if customers > 0 {
            tracing::warn!(
                customers,
                "agents that were connected under an e-mail address or phone number are disconnected"
            );
        }
        Ok(())
    }
}
