//! The approval page, where the customer signs an operation, and later sees what became of it.

use askama::Template;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use procura_rules::OperationId;
use procura_rules::operation::{ApproveError, Operation, Revision, Signature, Status};

use super::passkeys::{PasskeyForms, assertion};
use super::prove::ProofForms;
use super::sign_ins::{AccessView, MandateView};
use super::view::{AgentView, OperationView};
use super::{Problem, page};
use crate::Gateway;
use crate::config::Brand;
use crate::login::{Posted, Visit};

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
    keys: PasskeyForms,
    proof: Option<ProofForms>,
    is_proven: bool,
    /// Set if it is a mandate that stands.
    mandate: Option<MandateView>,
    has_receipt: bool,
    error: Option<ApproveError>,
}

/// The link is no credential. To anybody but its customer, an operation does not exist.
pub(super) async fn own_operation(gateway: &Gateway, visit: &Visit, id: &str) -> Result<Operation, Problem> {
    let id = OperationId::parse(id).ok_or_else(Problem::not_found)?;
    let operation = gateway.store.read().await?.operation(&id).await?;
    operation.filter(|operation| operation.customer() == visit.customer()).ok_or_else(Problem::not_found)
}

pub(super) async fn show(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    visit: Visit,
) -> Result<Response, Problem> {
    let mut operation = own_operation(&gateway, &visit, &id).await?;
    if let Some(enquiry) = operation.enquiry(&gateway.rules(), gateway.clock.now()) {
        operation = gateway.enquire(&operation, enquiry).await?;
    }
    let operation = gateway.warn_afresh(operation).await?;
    render(&gateway, &visit, &operation, None).await
}

pub(super) async fn approve(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    Posted { visit, form }: Posted,
) -> Result<Response, Problem> {
    let (operation, assertion) = (own_operation(&gateway, &visit, &id).await?, assertion(&form)?);
    let mut tx = gateway.store.begin(visit.customer()).await?;
    let signature = Signature::Passkey(assertion, tx.passkeys(visit.customer()).await?);
    Ok(match gateway.approve(tx, &operation, signature).await? {
        (_, None | Some(ApproveError::NotWaiting)) => Redirect::to(&operation.path()).into_response(),
        (latest, error) => {
            (StatusCode::BAD_REQUEST, render(&gateway, &visit, &latest, error).await?).into_response()
        }
    })
}

pub(super) async fn decline(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    Posted { visit, .. }: Posted,
) -> Result<Redirect, Problem> {
    let operation = own_operation(&gateway, &visit, &id).await?;
    let latest = gateway.update(&operation, |latest, now| latest.decline(&gateway.rules(), now)).await?;
    let status = latest.stored_state().status();
    if status == Status::Performed || Status::UNDER_WAY.contains(&status) {
        let text = "It had already been approved. If you did not approve it, contact us at once.";
        let problem = Problem::new(StatusCode::CONFLICT, "It is too late to decline this", text);
        return Err(problem.with_link(&operation.path(), "See what became of it"));
    }
    Ok(Redirect::to(&operation.path()))
}

pub(super) async fn receipt(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    visit: Visit,
) -> Result<Response, Problem> {
    let operation = own_operation(&gateway, &visit, &id).await?;
    let jws = operation.signed_receipt().ok_or_else(Problem::not_found)?.to_owned();
    let file = format!("attachment; filename=\"receipt-{}.jwt\"", operation.id());
    Ok(([(header::CONTENT_TYPE, "application/jwt".to_owned()), (header::CONTENT_DISPOSITION, file)], jws)
        .into_response())
}

async fn standing_mandate(gateway: &Gateway, operation: &Operation) -> Result<Option<MandateView>, Problem> {
    let now = gateway.clock.now();
    if operation.stands_until().is_none_or(|until| until <= now) {
        return Ok(None);
    }
    let mut store = gateway.store.read().await?;
    let (grant, _) = store.grant(operation.grant()).await?.ok_or_else(Problem::not_found)?;
    let mut mandates = store.mandates(&grant, now).await?;
    drop(store);
    mandates.retain(|mandate| mandate.operation().id() == operation.id());
    Ok(AccessView::read(gateway, &grant, &mandates).await?.mandates.pop())
}

async fn render(
    gateway: &Gateway,
    visit: &Visit,
    operation: &Operation,
    error: Option<ApproveError>,
) -> Result<Response, Problem> {
    let (now, bar) = (gateway.clock.now(), operation.bar(&gateway.rules()));
    let status = operation.state(now).status();
    let proof = match operation.proof_due(&gateway.rules(), now) {
        Some(requirement) => Some(ProofForms::of(gateway, operation, requirement).await?),
        None => None,
    };
    page(&ApprovePage {
        bank: &gateway.brand,
        form_token: &visit.form_token,
        agent: AgentView::of(&gateway.rules(), operation.agent(), now),
        operation: OperationView::of(operation, now),
        revision: operation.revision(),
        is_waiting: status == Status::Proposed,
        is_under_way: Status::UNDER_WAY.contains(&status),
        keys: PasskeyForms::of(gateway, visit, operation.path()).await?,
        mandate: standing_mandate(gateway, operation).await?,
        has_receipt: operation.signed_receipt().is_some(),
        is_proven: proof.is_none() && operation.has_proof(),
        proof,
        is_barred: bar.is_some(),
        error: bar.or(error),
    })
}
