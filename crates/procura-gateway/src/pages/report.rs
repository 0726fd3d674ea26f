//! "Report this payment": the customer's notice that a payment is not what they asked for, and where that stands.

use askama::Template;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use procura_rules::dispute::{
    CustomerReport, DisputeDecision, DisputeOutcome, MAX_REPORT_CHARS, ProvisionalCredit,
};
use procura_rules::operation::Operation;
use procura_rules::text;
use procura_service::config::Brand;
use procura_service::sessions::BrowserSession;

use super::approve::own_operation;
use super::view::{AgentView, OperationView, day};
use crate::html::error_page::ErrorPage;
use crate::html::page;
use crate::login::CustomerForm;
use crate::state::Gateway;

#[derive(Template)]
#[template(path = "report_payment.html")]
struct ReportPage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    agent: AgentView,
    operation: OperationView,
    is_still_scheduled: bool,
}

/// A dispute in the customer's words. It leaves out all that staff have typed.
pub(super) struct DisputeView {
    pub(super) heading: &'static str,
    pub(super) progress: String,
    pub(super) notified: String,
    pub(super) is_undecided: bool,
}

impl DisputeView {
    /// The dispute that an operation is in, if it is in one.
    pub(super) async fn over(gateway: &Gateway, operation: &Operation) -> Result<Option<Self>, ErrorPage> {
        let Some(dispute) = gateway.services.disputes.over(operation).await? else { return Ok(None) };
        let rules = gateway.rules();
        let decision = dispute.decision_on(operation.id()).map(|DisputeDecision { on, outcome }| {
            let found = match outcome {
                DisputeOutcome::Upheld => "we found that you were right",
                DisputeOutcome::PartlyUpheld => "we found that you were right in part",
                DisputeOutcome::Denied => {
                    "we found no error. You can ask us for the documents that we relied on"
                }
            };
            format!("On {}, {found}.", text::day(on))
        });
        let credit = dispute.provisional_credit.filter(|_| !dispute.uncredited.contains(operation.id()));
        let (heading, progress) = match (decision, dispute.closed_at, credit) {
            (Some(decision), ..) => ("We have decided", decision),
            (None, Some(closed_at), _) => (
                "We have finished looking into this",
                format!(
                    "We closed it on {}. Contact us if you have not heard our decision.",
                    day(&rules, closed_at)
                ),
            ),
            (None, None, Some(ProvisionalCredit { on, amount })) => (
                "We are looking into this",
                format!(
                    "By {} we had credited you {amount} in all, for now. We may take that back if we find no error.",
                    text::day(on)
                ),
            ),
            (None, None, None) => (
                "We are looking into this",
                "We have disconnected the agent, and we will tell you what we decide.".to_owned(),
            ),
        };
        let own_report = dispute.reports.iter().find(|report| report.operation == *operation.id());
        let notified = rules.moment(own_report.map_or(dispute.notified, |report| report.at));
        let is_undecided = dispute.is_undecided(operation.id());
        Ok(Some(Self { heading, progress, notified, is_undecided }))
    }
}

/// Shows the form. It needs nothing of the bank's API, since notice must be possible while that is down.
pub(super) async fn show(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    session: BrowserSession,
) -> Result<Response, ErrorPage> {
    let operation = own_operation(&gateway, &session, &id).await?;
    if !CustomerReport::is_possible_for(&operation)
        || gateway.services.disputes.over(&operation).await?.is_some()
    {
        return Ok(Redirect::to(&operation.path()).into_response());
    }
    let rules = gateway.rules();
    let now = gateway.now();
    page(&ReportPage {
        bank: gateway.brand(),
        form_token: &session.form_token,
        agent: AgentView::of(&rules, operation.agent(), now),
        operation: OperationView::of(&rules, &operation, now),
        is_still_scheduled: operation.is_still_scheduled(now),
    })
}

pub(super) async fn send(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Redirect, ErrorPage> {
    let operation = own_operation(&gateway, &session, &id).await?;
    gateway.services.disputes.report(&operation, form.get("words").unwrap_or_default()).await?;
    Ok(Redirect::to(&operation.path()))
}
