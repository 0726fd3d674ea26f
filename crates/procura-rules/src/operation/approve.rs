//! The customer's signature on an operation.

use jiff::Timestamp;
use procura_formats::webauthn::Assertion;

use super::{Operation, State};
use crate::Rules;
use crate::app_key::{AppKey, AppSignature};
use crate::catalog::Approval;
use crate::passkey::Passkey;
use crate::record::{Event, Step};

/// A signature, with the customer's keys of its kind as they were read under their lock.
#[derive(Debug)]
pub enum Signature {
    Passkey(Assertion, Vec<Passkey>),
    App(AppSignature, Vec<AppKey>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApproveError {
    #[error("This request is no longer waiting for you.")]
    NotWaiting,
    #[error("That passkey did not sign the terms below. Check them, and approve again.")]
    NotSigned,
    #[error("We need you to prove who you are before you sign.")]
    NotProven,
}

impl Operation {
    /// The customer signs the hash of the revision, so a signature fits these terms and no others.
    pub fn approve(
        mut self,
        rules: &Rules,
        signature: Signature,
        now: Timestamp,
    ) -> Result<Step, ApproveError> {
        if *self.state(now) != State::Proposed {
            return Err(ApproveError::NotWaiting);
        }
        if self.proof_due(rules, now).is_some() {
            return Err(ApproveError::NotProven);
        }
        let event = self.verify(rules, signature).ok_or(ApproveError::NotSigned)?;
        self.approval = Approval::Customer;
        self.enter(State::Approved, now);
        Ok(self.step(rules, [event], now))
    }

    fn verify(&self, rules: &Rules, signature: Signature) -> Option<Event> {
        let (operation, revision) = (self.id.clone(), self.revision.hash);
        match signature {
            Signature::Passkey(assertion, keys) => {
                let key = keys.iter().find(|key| {
                    key.customer == self.customer && key.credential.id == assertion.credential_id
                })?;
                let signed =
                    rules.relying_party.verify_assertion(&assertion, &key.credential, &revision).ok()?;
                Some(Event::Approval { operation, revision, assertion: signed.assertion().clone() })
            }
            Signature::App(signature, keys) => {
                let is_signed =
                    keys.iter().any(|key| key.customer == self.customer && key.signed(&signature, &revision));
                is_signed.then_some(Event::AppApproval { operation, revision, signature })
            }
        }
    }
}
