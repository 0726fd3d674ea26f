//! An action's `outcome` table: how to tell what became of a write.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::field::Field;
use super::field_test::FieldTest;
use super::request::RequestTemplate;
use crate::outcome::Meaning;
use crate::source::{Located, Period};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Outcome")]
pub(crate) struct OutcomeRule {
    /// How long the bank remembers `{operation.key}`. Without it, a write is never sent twice.
    pub(crate) remembers_key: Option<Located<Period>>,
    pub(crate) reference: Option<Field>,
    pub(crate) status: Option<Field>,
    pub(crate) states: Option<Located<StatusMeanings>>,
    /// Marks a successful reply that nonetheless says the bank did nothing.
    pub(crate) rejected: Option<FieldTest>,
    pub(crate) refusals: Option<BankErrorCodes>,
    /// Where a payment's reply says what was paid, if that is not called `amount` and `fee`.
    pub(crate) amount: Option<Field>,
    pub(crate) fee: Option<Field>,
    pub(crate) find: Option<StatusLookupRule>,
}

/// What each value of `outcome.status` means.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "struct States")]
pub(crate) struct StatusMeanings {
    /// The bank has accepted it, and has yet to finish.
    pub(crate) pending: Vec<String>,
    pub(crate) settled: Vec<String>,
    /// The bank did not carry it out.
    pub(crate) failed: Vec<String>,
    /// The bank carried it out, and it came back.
    pub(crate) returned: Vec<String>,
}

/// The bank's error codes that an agent may hear of, in the catalog's words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Refusals")]
pub(crate) struct BankErrorCodes {
    pub(crate) field: Field,
    pub(crate) codes: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Find")]
pub(crate) struct StatusLookupRule {
    pub(crate) request: RequestTemplate,
    pub(crate) rows: Option<Field>,
    /// Where a row repeats the idempotency key. A list without its filter holds everyone's rows.
    pub(crate) key: Option<Field>,
}

impl BankErrorCodes {
    /// The bank's own error text may hold anything, so the agent hears only the catalog's words.
    pub(crate) fn explain(&self, reply: &Value) -> Option<&str> {
        self.codes.get(self.field.text(reply)?.as_ref()).map(String::as_str)
    }
}

impl OutcomeRule {
    /// The catalog's words for the error code in a reply, if it lists that code.
    pub(crate) fn refusal(&self, reply: &Value) -> Option<&str> {
        self.refusals.as_ref()?.explain(reply)
    }
}

impl StatusMeanings {
    /// Each listed status, with its meaning.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&str, Meaning)> {
        let lists = [
            (&self.pending, Meaning::Pending),
            (&self.settled, Meaning::Settled),
            (&self.failed, Meaning::Failed),
            (&self.returned, Meaning::Returned),
        ];
        lists
            .into_iter()
            .flat_map(|(list, meaning)| list.iter().map(move |status| (status.as_str(), meaning)))
    }

    /// Adds those statuses of `other` that this does not list.
    pub(crate) fn add_missing(&mut self, other: &Self) {
        for (status, meaning) in other.all() {
            let list = match meaning {
                _ if self.meaning(status).is_some() => continue,
                Meaning::Pending => &mut self.pending,
                Meaning::Settled => &mut self.settled,
                Meaning::Failed => &mut self.failed,
                Meaning::Returned => &mut self.returned,
            };
            list.push(status.to_owned());
        }
    }

    pub(crate) fn meaning(&self, status: &str) -> Option<Meaning> {
        self.all().find(|(listed, _)| listed.eq_ignore_ascii_case(status)).map(|(_, meaning)| meaning)
    }
}
