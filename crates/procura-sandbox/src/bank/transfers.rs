//! Money that moves between two of the bank's own accounts.

use axum::Router;
use serde::{Deserialize, Serialize};

use super::resource::{Stamp, resource};
use super::{Bank, BankError, Books, CURRENCY, ledger, transactions};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Transfer {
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
struct Order {
    from_account_id: String,
    to_account_id: String,
    amount: i64,
    currency: String,
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/transfers", resource(|books| &books.transfers, transfer))
}

fn transfer(books: &mut Books, order: Order, stamp: Stamp) -> Result<Transfer, BankError> {
    let Order { from_account_id: from, to_account_id: to, amount, currency } = order;
    if currency != CURRENCY {
        return Err(BankError::unprocessable("unsupported_currency", "Transfers are in USD only."));
    }
    if from == to {
        return Err(BankError::unprocessable("same_account", "A transfer needs two accounts."));
    }
    let credited =
        books.account(&to)?.balance.checked_add(amount).filter(|_| amount > 0).ok_or_else(|| {
            BankError::unprocessable("invalid_amount", "The amount is not positive, or is out of range.")
        })?;
    let source = books.account(&from)?;
    if source.balance < amount {
        return Err(BankError::unprocessable(
            "insufficient_funds",
            "The account holds less than the amount.",
        ));
    }

    source.balance -= amount;
    books.account(&to)?.balance = credited;
    ledger::append(&mut books.ledger, &from, &to, amount);
    transactions::append(&mut books.transactions, &from, -amount, format!("Transfer to {to}"), stamp.now);
    transactions::append(&mut books.transactions, &to, amount, format!("Transfer from {from}"), stamp.now);
    let transfer = Transfer {
        id: format!("xfer-{}", books.transfers.len() + 1),
        from_account_id: from,
        to_account_id: to,
        amount,
        currency,
        status: "completed".into(),
        idempotency_key: stamp.key,
    };
    Ok(books.transfers.push_mut(transfer).clone())
}
