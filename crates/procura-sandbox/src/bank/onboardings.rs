//! First accounts and first mortgages, for people who are not customers yet.

use axum::Router;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::loans::Loan;
use super::products::MORTGAGE;
use super::resource::{WriteContext, resource};
use super::{Bank, BankError, BankState, day_of};

const ADULT_YEARS: i16 = 18;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Onboarding {
    id: String,
    customer_id: String,
    /// The new account, or the new loan.
    product_id: String,
    status: String,
    idempotency_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewOnboarding {
    product: String,
    rate: String,
    applicant: Applicant,
    mortgage: Option<MortgageFigures>,
}

/// The sandbox bank takes more than this, such as an address, and keeps none of it.
#[derive(Deserialize)]
struct Applicant {
    given_name: String,
    family_name: String,
    birth_date: Date,
    tax_number: String,
}

#[derive(Deserialize)]
struct MortgageFigures {
    loan_amount: i64,
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/onboardings", resource(|state| &state.onboardings, onboard))
}

fn onboard(
    state: &mut BankState,
    order: NewOnboarding,
    context: WriteContext,
) -> Result<Onboarding, BankError> {
    let NewOnboarding { product, rate, applicant, mortgage } = order;
    let product = state.product(&product)?;
    if (product.kind == MORTGAGE) != mortgage.is_some() {
        return Err(BankError::invalid("A mortgage needs its figures, and an account has none."));
    }
    if product.rate != rate {
        return Err(BankError::unprocessable("rate_changed", "That is not today's rate."));
    }
    if day_of(context.now).since((jiff::Unit::Year, applicant.birth_date)).map_or(0, |age| age.get_years())
        < ADULT_YEARS
    {
        return Err(BankError::unprocessable("under_age", "The applicant is not an adult."));
    }
    // The Social Security Administration issues no number that starts with these.
    if ["000", "666"].iter().any(|start| applicant.tax_number.starts_with(start)) {
        return Err(BankError::unprocessable("invalid_tax_number", "No such tax number has been issued."));
    }
    let Applicant { given_name, family_name, birth_date, .. } = applicant;
    if state.has_customer_named(&given_name, &family_name, birth_date) {
        return Err(BankError::unprocessable("already_a_customer", "The applicant is a customer."));
    }

    let borrower = format!("{given_name} {family_name}");
    let customer_id = state.add_person(given_name, family_name, birth_date);
    let (product_id, status) = match mortgage {
        Some(figures) => (
            state.loans.push_mut(Loan::started(&customer_id, &borrower, figures.loan_amount)).id.clone(),
            "under_review",
        ),
        None => (state.add_account(&customer_id, product.name, product.kind)?, "opened"),
    };
    let id = format!("onb-{}", state.onboardings.len() + 1);
    let onboarding =
        Onboarding { id, customer_id, product_id, status: status.into(), idempotency_key: context.key };
    Ok(state.onboardings.push_mut(onboarding).clone())
}
