//! The agents whose access has ended. Their pages are the way to the payments that they made.

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::response::Response;
use procura_rules::{CustomerId, GrantId};
use procura_service::config::Brand;
use procura_service::error::ServiceError;
use procura_service::params::Params;
use procura_service::sessions::BrowserSession;

use super::view::{AgentView, day};
use crate::html::error_page::ErrorPage;
use crate::html::page;
use crate::state::Gateway;

const AGENTS_A_PAGE: usize = 25;

#[derive(Template)]
#[template(path = "past_agents.html")]
struct PastAgentsPage<'a> {
    bank: &'a Brand,
    past: Vec<PastAgent>,
    skipped: usize,
    count: usize,
}

/// An agent whose access has ended.
pub(super) struct PastAgent {
    pub(super) agent: AgentView,
    pub(super) grant: GrantId,
    pub(super) purpose: String,
    pub(super) connected_on: String,
    pub(super) ended_on: String,
}

/// Up to `limit` of the customer's past agents after the latest `skipped`, and how many they have in all.
pub(super) async fn read(
    gateway: &Gateway,
    customer: &CustomerId,
    skipped: usize,
    limit: usize,
) -> Result<(Vec<PastAgent>, usize), ServiceError> {
    let rules = &gateway.rules();
    let now = gateway.now();
    let (grants, count) = gateway.services.grants.past(customer, skipped, limit).await?;
    let shown = grants.into_iter().map(|grant| PastAgent {
        agent: AgentView::of(rules, &grant.agent, now),
        connected_on: day(rules, grant.connected_at),
        ended_on: day(rules, grant.ends_at()),
        purpose: grant.purpose,
        grant: grant.id,
    });
    Ok((shown.collect(), count))
}

pub(super) async fn show(
    State(gateway): State<Gateway>,
    RawQuery(query): RawQuery,
    session: BrowserSession,
) -> Result<Response, ErrorPage> {
    let after = Params::of_query(query.as_deref()).get("after").and_then(|count| count.parse().ok());
    let skipped = after.unwrap_or(0);
    let (past, count) = read(&gateway, session.customer(), skipped, AGENTS_A_PAGE).await?;
    page(&PastAgentsPage { bank: gateway.brand(), past, skipped: skipped.min(count), count })
}
