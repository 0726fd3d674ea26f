//! Money that moves between two of the bank's own accounts.

use axum::Router;
use serde::{Deserialize, Serialize};

use super::resource::{WriteContext, resource};
use super::{Bank, BankError, BankState, CURRENCY, ledger, transactions};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BankTransfer {
    id: String,
    from_account_id: String,
    to_account_id: String,
    amount: i64,
    currency: String,
    status: String,
    idempotency_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewTransfer {
    from_account_id: String,
    to_account_id: String,
    amount: i64,
    currency: String,
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/transfers", resource(|state| &state.transfers, transfer))
}

fn transfer(
    state: &mut BankState,
    order: NewTransfer,
    context: WriteContext,
) -> Result<BankTransfer, BankError> {
    let NewTransfer { from_account_id: from, to_account_id: to, amount, currency } = order;
    if currency != CURRENCY {
        return Err(BankError::unprocessable("unsupported_currency", "Transfers are in USD only."));
    }
    if from == to {
        return Err(BankError::unprocessable("same_account", "A transfer needs two accounts."));
    }
    let credited =
        state.account(&to)?.balance.checked_add(amount).filter(|_| amount > 0).ok_or_else(|| {
            BankError::unprocessable("invalid_amount", "The amount is not positive, or is out of range.")
        })?;
    let source = state.account(&from)?;
    if source.balance < amount {
        return Err(BankError::unprocessable(
            "insufficient_funds",
            "The account holds less than the amount.",
        ));
    }

    source.balance -= amount;
    state.account(&to)?.balance = credited;
    ledger::append(&mut state.ledger, &from, &to, amount);
    transactions::append(&mut state.transactions, &from, -amount, format!("Transfer to {to}"), context.now);
    transactions::append(&mut state.transactions, &to, amount, format!("Transfer from {from}"), context.now);
    let transfer = BankTransfer {
        id: format!("xfer-{}", state.transfers.len() + 1),
        from_account_id: from,
        to_account_id: to,
        amount,
        currency,
        status: "completed".into(),
        idempotency_key: context.key,
    };
    Ok(state.transfers.push_mut(transfer).clone())
}
