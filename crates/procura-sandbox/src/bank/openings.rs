//! Further accounts for those who are customers already.

use axum::Router;
use serde::{Deserialize, Serialize};

use super::products::MORTGAGE;
use super::resource::{WriteContext, resource};
use super::{Bank, BankError, BankState};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Opening {
    id: String,
    account_id: String,
    status: String,
    idempotency_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewOpening {
    customer_id: String,
    product: String,
    rate: String,
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/account-openings", resource(|state| &state.openings, open))
}

fn open(state: &mut BankState, order: NewOpening, context: WriteContext) -> Result<Opening, BankError> {
    state.customer(&order.customer_id)?;
    let product = state.product(&order.product)?;
    if product.kind == MORTGAGE {
        return Err(BankError::unprocessable("not_an_account", "A mortgage needs an application."));
    }
    if product.rate != order.rate {
        return Err(BankError::unprocessable("rate_changed", "That is not today's rate."));
    }
    let opening = Opening {
        id: format!("open-{}", state.openings.len() + 1),
        account_id: state.add_account(&order.customer_id, product.name, product.kind)?,
        status: "opened".into(),
        idempotency_key: context.key,
    };
    Ok(state.openings.push_mut(opening).clone())
}
