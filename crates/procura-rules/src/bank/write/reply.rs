//! Reading the reply to a write, or the row that a look-up finds for one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Heard;
use crate::bank::status::{Meaning, is_doubtful, plain_meaning};
use crate::bank::{Bank, reports_error};
use crate::catalog::outcome::{Refusals, States};
use crate::catalog::{AMOUNT, Action, Amounts, CURRENCY, FEE, Field, Shape, Shown, Style, Test};
use crate::money::{Currency, Money};
use crate::operation::{Charged, Receipt, SettlementState};
use crate::{Code, Name, OperationId, text};

/// All that the catalog says of an action's replies. It is stored with each operation that is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReplyFormat {
    amounts: Amounts,
    response: Shape,
    reference: Option<Field>,
    status: Option<Field>,
    states: States,
    rejected: Option<Test>,
    refusals: Option<Refusals>,
    /// `None` unless the action is a payment.
    charges: Option<ChargeFields>,
    /// Where the reply to a look-up has its rows, and where a row repeats the idempotency key.
    rows: Option<Field>,
    key: Option<Field>,
}

/// Where a payment's reply says what was paid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct ChargeFields {
    amount: Field,
    fee: Field,
}

impl ReplyFormat {
    pub(crate) fn of(action: &Action, amounts: Amounts) -> Self {
        let outcome = action.outcome.as_ref();
        let find = outcome.and_then(|outcome| outcome.find.as_ref());
        let mut format = Self {
            amounts,
            response: action.response.get().clone(),
            reference: outcome.and_then(|outcome| outcome.reference.clone()),
            status: outcome.and_then(|outcome| outcome.status.clone()),
            states: outcome.and_then(|outcome| outcome.states.as_deref().cloned()).unwrap_or_default(),
            rejected: outcome.and_then(|outcome| outcome.rejected.clone()),
            refusals: outcome.and_then(|outcome| outcome.refusals.clone()),
            charges: None,
            rows: find.and_then(|find| find.rows.clone()),
            key: find.and_then(|find| find.key.clone()),
        };
        format.charges = action.money.as_ref().map(|_| ChargeFields {
            amount: outcome
                .and_then(|outcome| outcome.amount.clone())
                .unwrap_or_else(|| format.usual(AMOUNT)),
            fee: outcome.and_then(|outcome| outcome.fee.clone()).unwrap_or_else(|| format.usual(FEE)),
        });
        format
    }

    /// Where a reply most likely has `name`, for a catalog that does not say: in the one field of `response` that is
    /// called so, or else beside the reference.
    fn usual(&self, name: &str) -> Field {
        let is_it = |shown: &Shown| {
            shown.field.is_named(name) && shown.field.lists() == 0 && shown.style != Style::Last4
        };
        let mut named = self.response.fields().into_iter().filter(is_it);
        match (named.next(), named.next()) {
            (Some(only), None) => only.field,
            _ => self.reference.as_ref().map_or_else(|| Field::member(name), |field| field.beside(name)),
        }
    }

    /// Whether 204 No Content says all that the catalog wants to know.
    pub(super) fn needs_no_body(&self) -> bool {
        self.reference.is_none() && self.status.is_none()
    }

    /// Whether `outcome.states` has the status that `receipt` was read with.
    pub(super) fn lists_status_of(&self, receipt: &Receipt) -> bool {
        receipt.bank_status.as_deref().is_some_and(|status| self.states.meaning(status).is_some())
    }

    /// The catalog's words for the error code in a reply, if it lists that code.
    pub(super) fn refusal(&self, body: &Value) -> Option<&str> {
        self.refusals.as_ref()?.explain(body)
    }

    /// What a 2xx reply says. It is an acceptance only if it has what the catalog declares, and nothing in it says no.
    pub(super) fn read(&self, bank: &impl Bank, action: &Name, body: &Value) -> Heard {
        let status_field = self.status.clone().unwrap_or_else(|| self.usual("status"));
        let status = status_field.text(body).map(|status| text::line(&status, 60));
        let listed = status.as_deref().and_then(|status| self.states.meaning(status));
        let meaning = listed.or_else(|| plain_meaning(status.as_deref()?, self.charges.is_some()));
        let receipt = self.receipt(body, status.clone(), meaning);

        if meaning == Some(Meaning::Failed) || self.rejected.as_ref().is_some_and(|test| test.passes(body)) {
            return Heard::Rejected(receipt);
        }
        let missing = self.missing(body);
        let doubt = match status {
            _ if !missing.is_empty() => Some(format!("lacks {}", missing.join(", "))),
            _ if listed.is_some() => None,
            Some(status)
                if meaning.is_none() && (is_doubtful(&status) || !self.states.settled.is_empty()) =>
            {
                Some(format!("has the status `{status}`, which `outcome.states` does not list"))
            }
            _ if meaning.is_none() && (reports_error(body) || self.refusal(body).is_some()) => {
                Some("holds an error".to_owned())
            }
            _ => None,
        };
        match (doubt, self.refusal(body)) {
            (None, _) => Heard::Accepted(receipt),
            (Some(_), Some(reason)) => Heard::refused(Code::BankRefused, reason),
            (Some(doubt), None) => {
                bank.misfit(&format!(
                    "a 2xx reply to {action}, or the row that its `outcome.find` found, {doubt}"
                ));
                Heard::Unclear
            }
        }
    }

    /// The declared fields that `body` lacks. Many errors have an `id`, so without a status to go by, a reply must
    /// have all of `response`.
    fn missing(&self, body: &Value) -> Vec<String> {
        let is_blank = |field: &&Field| field.text(body).is_none_or(|text| text.trim().is_empty());
        let mut missing: Vec<Field> =
            self.reference.iter().chain(&self.status).filter(is_blank).cloned().collect();
        if self.status.is_none() {
            let shown = self.response.fields().into_iter().map(|shown| shown.field);
            missing.extend(shown.filter(|field| field.lists() == 0 && field.get(body).is_none()));
        }
        missing.dedup();
        missing.iter().map(|field| format!("`{field}`")).collect()
    }

    fn receipt(&self, body: &Value, status: Option<String>, meaning: Option<Meaning>) -> Receipt {
        // A status that the catalog does not name is read for a plain no, and is shown to nobody.
        let status = status.filter(|_| self.status.is_some());
        let amount = |field: &Field| self.amount(body, field);
        Receipt {
            // The bank has acted, so a member of the wrong shape costs the result and no more.
            result: match self.response.show(body, self.amounts) {
                Some(Value::Object(result)) => result,
                _ => Default::default(),
            },
            reference: self
                .reference
                .as_ref()
                .and_then(|field| field.text(body))
                .map(|id| text::line(&id, 255)),
            first_status: status.clone(),
            bank_status: status,
            settlement: match meaning {
                Some(Meaning::Pending) => Some(SettlementState::Pending),
                Some(Meaning::Settled) => Some(SettlementState::Settled),
                Some(Meaning::Returned) => Some(SettlementState::Returned),
                Some(Meaning::Failed) | None => None,
            },
            charged: self
                .charges
                .as_ref()
                .map(|fields| Charged { amount: amount(&fields.amount), fee: amount(&fields.fee) }),
            updates: 0,
        }
    }

    /// In the currency that stands beside it, or else the catalog's. Some APIs write what leaves an account as negative.
    fn amount(&self, body: &Value, field: &Field) -> Option<Money> {
        let stated = field.beside(CURRENCY).text(body).and_then(|code| Currency::parse(&code.to_uppercase()));
        let amounts = Amounts { currency: stated.unwrap_or(self.amounts.currency), ..self.amounts };
        let amount = amounts.read(field.get(body)?)?;
        Some(Money::new(amount.minor_units().saturating_abs(), amount.currency()))
    }

    /// The rows in a look-up's reply that are about one operation, each in the form of a write's reply. Those with its
    /// reference count before those that only have its key.
    pub(super) fn rows_about(
        &self,
        bank: &impl Bank,
        reply: &Value,
        operation: &OperationId,
        reference: Option<&str>,
    ) -> Vec<Value> {
        if let Some(rows) = self.rows.as_ref().filter(|rows| rows.lists() == 0 && rows.get(reply).is_none()) {
            bank.misfit(&format!("the reply to `outcome.find` lacks `{rows}`"));
        }
        let rows = self.rows.as_ref().map_or_else(|| vec![reply], |rows| rows.all(reply));
        let has = |field: &Option<Field>, body: &Value, ours: &str| {
            field.as_ref().and_then(|field| field.text(body)).is_some_and(|theirs| theirs == ours)
        };
        let by_reference: Vec<Value> = reference
            .into_iter()
            .flat_map(|ours| {
                rows.iter().map(|row| self.as_reply(row)).filter(move |row| has(&self.reference, row, ours))
            })
            .collect();
        if !by_reference.is_empty() {
            return by_reference;
        }
        rows.iter()
            .filter(|row| has(&self.key, row, operation.as_str()))
            .map(|row| self.as_reply(row))
            .collect()
    }

    /// The outcome's fields are paths into the write's reply, which may have an envelope that a row lacks.
    fn as_reply(&self, row: &Value) -> Value {
        let mut fields =
            self.reference.iter().chain(&self.status).chain(self.rejected.iter().map(|test| &test.field));
        fields.find_map(|field| field.around(row)).unwrap_or_else(|| row.clone())
    }
}
