//! The approval page, where the customer signs an operation, and later sees what became of it.

use askama::Template;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use procura_rules::OperationId;
use procura_rules::dispute::CustomerReport;
use procura_rules::operation::{ApproveError, Batch, LeftOut, Operation, OperationStatus, Revision};
use procura_service::config::Brand;
use procura_service::operations::{ApprovalOutcome, CustomerSignature};
use procura_service::sessions::BrowserSession;

use super::batch;
use super::passkeys::{PasskeyForms, assertion};
use super::prove::ProofForms;
use super::report::DisputeView;
use super::sign_ins::{AccessView, MandateView};
use super::upload;
use super::view::{AgentView, OperationView};
use crate::html::error_page::ErrorPage;
use crate::html::page;
use crate::login::{CustomerForm, log_in_for_tokens};
use crate::state::Gateway;

#[derive(Template)]
#[template(path = "approve.html")]
struct ApprovePage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    agent: AgentView,
    operation: OperationView,
    revision: &'a Revision,
    is_waiting: bool,
    is_barred: bool,
    is_under_way: bool,
    awaits_sign_in: bool,
    keys: PasskeyForms,
    proof: Option<ProofForms>,
    is_proven: bool,
    /// Set if it is a mandate that stands.
    mandate: Option<MandateView>,
    has_receipt: bool,
    /// Set if it is in a dispute.
    dispute: Option<DisputeView>,
    can_be_reported: bool,
    /// The path of the oldest of the agent's other waiting requests, if it has any.
    next_waiting: Option<String>,
    /// Set if it waits, and would be refused if the customer signed it now.
    would_fail: Option<String>,
    error: Option<ApproveError>,
}

/// The link is no credential. To anybody but its customer, an operation does not exist.
pub(super) async fn own_operation(
    gateway: &Gateway,
    session: &BrowserSession,
    id: &str,
) -> Result<Operation, ErrorPage> {
    let id = OperationId::parse(id).ok_or_else(ErrorPage::not_found)?;
    gateway.services.operations.own(session.customer(), &id).await?.ok_or_else(ErrorPage::not_found)
}

pub(super) async fn show(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    headers: HeaderMap,
    uri: Uri,
    session: BrowserSession,
) -> Result<Response, ErrorPage> {
    let operations = &gateway.services.operations;
    let operation = own_operation(&gateway, &session, &id).await?;
    // Signing it, and finding out what became of it, both need the bank. Looking back at it does not.
    let status = operation.state(gateway.now()).status();
    if (status == OperationStatus::Proposed || status.is_under_way())
        && let Some(redirect) = log_in_for_tokens(&gateway, &headers, &uri, &session).await?
    {
        return Ok(redirect);
    }
    let operation = operations.with_latest_status(operation).await?;
    let operation = operations.with_latest_terms(operation).await?;
    render(&gateway, &session, operation, None).await
}

pub(super) async fn approve(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let operation = own_operation(&gateway, &session, &id).await?;
    let signature = CustomerSignature::Passkey(assertion(&form)?);
    let signed = batch::ticked(&form)?.unwrap_or_else(|| Batch::of_one(&operation));
    let outcomes = gateway.services.operations.approve(session.customer(), &signed, signature).await??;
    let is_alone = outcomes.len() == 1;
    // A second tap finds nothing waiting, and leads where the first did.
    let refused = outcomes.iter().find_map(|ApprovalOutcome { operation, error }| {
        let error =
            error.filter(|error| error.stops_the_batch() || is_alone && *error != ApproveError::NotWaiting);
        Some((operation.clone(), error?))
    });
    Ok(match (refused, outcomes.as_slice()) {
        (Some((latest, error)), _) => {
            let page = render(&gateway, &session, latest, Some((error, &signed))).await?;
            (StatusCode::BAD_REQUEST, page).into_response()
        }
        (None, [only]) => Redirect::to(&only.operation.path()).into_response(),
        (None, all) => Redirect::to(&batch::outcomes_path(all.iter().map(|outcome| outcome.operation.id())))
            .into_response(),
    })
}

pub(super) async fn decline(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    CustomerForm { session, .. }: CustomerForm,
) -> Result<Redirect, ErrorPage> {
    let operation = own_operation(&gateway, &session, &id).await?;
    let latest = gateway.services.operations.decline(&operation).await?;
    let status = latest.stored_state().status();
    if status == OperationStatus::Performed || status.is_under_way() {
        let text = "It had already been approved. If you did not approve it, contact us at once.";
        let problem = ErrorPage::new(StatusCode::CONFLICT, "It is too late to decline this", text);
        return Err(problem.with_link(&operation.path(), "See what became of it"));
    }
    Ok(Redirect::to(&operation.path()))
}

pub(super) async fn receipt(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    session: BrowserSession,
) -> Result<Response, ErrorPage> {
    let operation = own_operation(&gateway, &session, &id).await?;
    let jws = operation.signed_receipt().ok_or_else(ErrorPage::not_found)?.to_owned();
    let file = format!("attachment; filename=\"receipt-{}.jwt\"", operation.id());
    Ok(([(header::CONTENT_TYPE, "application/jwt".to_owned()), (header::CONTENT_DISPOSITION, file)], jws)
        .into_response())
}

async fn standing_mandate(
    gateway: &Gateway,
    operation: &Operation,
) -> Result<Option<MandateView>, ErrorPage> {
    let now = gateway.now();
    if !operation.signed_mandate().is_some_and(|mandate| mandate.stands_at(now)) {
        return Ok(None);
    }
    let grant = gateway.services.grants.own(operation.customer(), operation.grant()).await?;
    let (grant, _) = grant.ok_or_else(ErrorPage::not_found)?;
    let mut mandates = gateway.services.mandates.standing(&grant).await?;
    mandates.retain(|mandate| mandate.id() == operation.id());
    Ok(AccessView::read(gateway, &grant, &mandates).await?.mandates.pop())
}

/// Why a waiting request would be refused if the customer signed it now. It stays open, since they can change that.
async fn why_it_would_fail(gateway: &Gateway, operation: &Operation) -> Result<Option<String>, ErrorPage> {
    if !operation.waits_for_customer(gateway.now()) {
        return Ok(None);
    }
    let offered = gateway.services.operations.offer_together(operation, Vec::new()).await?.pop();
    Ok(match offered.and_then(|request| request.left_out) {
        Some(LeftOut::AccessGone) => Some(batch::ACCESS_GONE.to_owned()),
        Some(LeftOut::OverLimit(why)) => Some(format!("As things stand, we would refuse this. {why}")),
        Some(LeftOut::ProofDue | LeftOut::Repeat | LeftOut::Mandate) | None => None,
    })
}

/// Draws an operation, with the agent's other requests if they can all be signed now. `refused` is a signature that
/// has just failed.
async fn render(
    gateway: &Gateway,
    session: &BrowserSession,
    operation: Operation,
    refused: Option<(ApproveError, &Batch)>,
) -> Result<Response, ErrorPage> {
    if operation.waits_for_files(gateway.now()) {
        return upload::render(gateway, session, &operation, refused.map(|(error, _)| error.to_string()));
    }
    let operations = &gateway.services.operations;
    let operation = &operations.update_duplicate_warning(operation).await?;
    let others = operations.waiting_with(operation).await?;
    let now = gateway.now();
    let bar = operation.approval_obstacle(&gateway.rules());
    let status = operation.state(now).status();
    let proof = match operation.proof_due(&gateway.rules(), now) {
        Some(requirement) => Some(ProofForms::for_operation(gateway, operation, requirement).await?),
        None => None,
    };
    if status == OperationStatus::Proposed && bar.is_none() && proof.is_none() && !others.is_empty() {
        return batch::render(gateway, session, operation, others, refused).await;
    }
    let dispute = DisputeView::over(gateway, operation).await?;
    let view = OperationView::of(&gateway.rules(), operation, now);
    page(&ApprovePage {
        would_fail: if bar.is_some() { None } else { why_it_would_fail(gateway, operation).await? },
        bank: gateway.brand(),
        form_token: &session.form_token,
        agent: AgentView::of(&gateway.rules(), operation.agent(), now),
        operation: if dispute.as_ref().is_some_and(|dispute| dispute.is_undecided) {
            view.in_dispute()
        } else {
            view
        },
        revision: operation.revision(),
        is_waiting: status == OperationStatus::Proposed,
        awaits_sign_in: operation.awaits_sign_in(gateway.now()),
        is_under_way: status.is_under_way(),
        keys: PasskeyForms::of(gateway, session, operation.path()).await?,
        mandate: standing_mandate(gateway, operation).await?,
        dispute,
        can_be_reported: CustomerReport::is_possible_for(operation),
        has_receipt: operation.signed_receipt().is_some(),
        next_waiting: others.first().map(Operation::path),
        is_proven: proof.is_none() && operation.has_proof(),
        proof,
        is_barred: bar.is_some(),
        error: bar.or(refused.map(|(error, _)| error)),
    })
}
