//! Sign-ins. An agent may sign in several times under one grant, and each time the customer consents anew.
//!
//! The grant holds their latest consent. A sign-in loses for good whatever a later one leaves out, and never gains:
//! whoever holds its tokens may be somebody else than whoever the customer allowed more.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::grant::Grant;
use crate::limits::Limits;
use crate::token::TokenFamily;
use crate::{AccountId, Scope, Scopes};

/// What the customer allowed one sign-in, less whatever a later consent left out. Its scopes are its token family's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub given_at: Timestamp,
    /// Whether the agent signed in with the customer's password, so that they saw no consent page.
    pub by_password: bool,
    pub accounts: BTreeSet<AccountId>,
    pub limits: Option<Limits>,
    pub expires_at: Timestamp,
}

/// One sign-in: its family of tokens, and the most that they can ever do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignIn {
    pub family: TokenFamily,
    pub allowance: Allowance,
}

impl Allowance {
    /// For a sign-in on the consent page. `grant` is as that consent left it.
    pub fn consented(grant: &Grant, now: Timestamp) -> Self {
        Self {
            given_at: now,
            by_password: false,
            accounts: grant.accounts.keys().cloned().collect(),
            limits: grant.limits,
            expires_at: grant.expires_at,
        }
    }

    /// For a Mediated Sign-In, which never pays.
    pub fn mediated(grant: &Grant, now: Timestamp) -> Self {
        Self { by_password: true, limits: None, ..Self::consented(grant, now) }
    }

    fn part_of(&self, scopes: &Scopes, mut grant: Grant) -> Grant {
        grant.scopes = grant.scopes.intersection(scopes);
        grant.accounts.retain(|account, _| self.accounts.contains(account));
        grant.limits = grant.limits.zip(self.limits).map(|(given, own)| given.within(Some(own)));
        grant.expires_at = grant.expires_at.min(self.expires_at);
        grant
    }
}

/// What is left of the grant of one consent after a `later` one. It is [`SignIn::narrowed`], for a reader of the records.
pub fn narrowed(consent: Grant, later: &Grant) -> Grant {
    Allowance::consented(later, later.connected_at).part_of(&later.scopes, consent)
}

impl SignIn {
    /// The part of `grant` that this sign-in has. Every decision on its calls and operations is made on this.
    pub fn part_of(&self, grant: Grant) -> Grant {
        self.allowance.part_of(&self.family.scopes, grant)
    }

    /// This sign-in after a later consent, which left the grant as `grant`. It must be stored so, or the consent after
    /// that would give back what this one took away.
    pub fn narrowed(&self, grant: &Grant) -> Self {
        let Grant { scopes, accounts, limits, expires_at, .. } = self.part_of(grant.clone());
        let accounts = accounts.into_keys().collect();
        Self {
            family: TokenFamily { scopes, ..self.family.clone() },
            allowance: Allowance { accounts, limits, expires_at, ..self.allowance },
        }
    }

    /// Until when its tokens work, unless it has been ended.
    pub fn open_until(&self) -> Option<Timestamp> {
        (self.family.ended.is_none() && !self.family.scopes.is_empty()).then_some(self.allowance.expires_at)
    }

    /// The version of the grant that its consent made, which is how a mandate names it. A password sign-in borrows
    /// the version of an earlier consent, and so has none.
    pub fn consent_number(&self) -> Option<u32> {
        (!self.allowance.by_password).then_some(self.family.grant_version)
    }

    pub fn has_scope(&self, scope: &Scope) -> bool {
        self.family.scopes.contains(scope)
    }
}
