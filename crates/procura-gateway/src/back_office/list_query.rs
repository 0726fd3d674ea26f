//! The filters, order and page that a list's query asks for. A value that cannot be read is refused, since ignoring it
//! would show another list than was meant.

use std::str::FromStr;

use procura_service::error::StaffError;
use procura_service::params::Params;
use procura_service::staff::views::{
    AgentQuery, DisputeQuery, GrantFilter, GrantQuery, OperationQuery, PageRequest,
};
use serde::de::DeserializeOwned;

pub(super) fn disputes(params: &Params) -> Result<DisputeQuery, StaffError> {
    Ok(DisputeQuery {
        state: value(params, "state")?.unwrap_or_default(),
        customer: value(params, "customer")?,
        sort: value(params, "sort")?.unwrap_or_default(),
        page: page(params)?,
    })
}

pub(super) fn agents(params: &Params) -> Result<AgentQuery, StaffError> {
    Ok(AgentQuery {
        name: value(params, "name")?,
        tier: value(params, "tier")?,
        sort: value(params, "sort")?.unwrap_or_default(),
        page: page(params)?,
    })
}

pub(super) fn operations(params: &Params) -> Result<OperationQuery, StaffError> {
    let date = |name| parsed(params, name, "write a date that exists, such as 2027-03-05");
    Ok(OperationQuery {
        customer: value(params, "customer")?,
        add_to: value(params, "add_to")?,
        state: value(params, "state")?,
        amount: value(params, "amount")?,
        from: date("from")?,
        to: date("to")?,
        sort: value(params, "sort")?.unwrap_or_default(),
        page: page(params)?,
    })
}

pub(super) fn grants(params: &Params) -> Result<GrantQuery, StaffError> {
    Ok(GrantQuery {
        filter: GrantFilter { customer: value(params, "customer")?, agent: value(params, "agent")? },
        sort: value(params, "sort")?.unwrap_or_default(),
        page: page(params)?,
    })
}

pub(super) fn page(params: &Params) -> Result<PageRequest, StaffError> {
    parsed(params, "page", "write a whole number above zero").map(PageRequest::numbered)
}

fn given<'a>(params: &'a Params, name: &str) -> Option<&'a str> {
    params.get(name).map(str::trim).filter(|text| !text.is_empty())
}

/// Reads a parameter as the API would read a JSON string. The error for a keyword lists those that are allowed.
pub(super) fn value<T: DeserializeOwned>(params: &Params, name: &str) -> Result<Option<T>, StaffError> {
    let read = given(params, name).map(|text| serde_json::from_value(text.into())).transpose();
    read.map_err(|error| StaffError::Refused(format!("`{name}`: {error}.")))
}

fn parsed<T: FromStr>(params: &Params, name: &str, fix: &str) -> Result<Option<T>, StaffError> {
    let read = given(params, name).map(str::parse).transpose();
    read.map_err(|_| StaffError::Refused(format!("`{name}`: {fix}.")))
}
