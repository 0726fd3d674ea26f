//! Proving who they are on the bank's own page, for an applicant, or for a customer whose agent cannot do x401.

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use procura_formats::{json, x401};
use procura_rules::operation::Operation;
use procura_rules::proof::{ProofFault, ProofRequester, ProofSubject};
use procura_rules::{Name, OperationId};
use procura_service::proofs::ProofFailure;

use super::apply;
use crate::html::error_page::ErrorPage;
use crate::http;
use crate::state::Gateway;

pub(super) const RETURN: &str = "/x401/return";

/// What the page needs in order to ask a wallet.
pub(super) struct ProofForms {
    /// JSON, for the browser's own wallet.
    pub(super) requirements: String,
    /// For a web wallet: the x401 payload, with the address to answer at.
    pub(super) payload: String,
    /// The name and URL of each web wallet to offer.
    pub(super) wallets: Vec<(String, String)>,
}

impl ProofForms {
    pub(super) async fn for_operation(
        gateway: &Gateway,
        operation: &Operation,
        requirement: &Name,
    ) -> Result<Self, ErrorPage> {
        let subject = ProofSubject::Customer {
            grant: operation.grant().clone(),
            customer: operation.customer().clone(),
        };
        Self::of(gateway, subject, operation.id(), requirement).await
    }

    /// `page` is the operation or application on whose page the forms stand.
    pub(super) async fn of(
        gateway: &Gateway,
        subject: ProofSubject,
        page: &OperationId,
        requirement: &Name,
    ) -> Result<Self, ErrorPage> {
        let request =
            gateway.node.proofs.ask(subject, requirement, ProofRequester::Page(page.clone())).await?;
        let mut payload = gateway.node.proofs.payload(&request.openid4vp, requirement);
        // Here the page is the intermediary that relays the request (x401, "Return Channel").
        payload
            .as_object_mut()
            .map(|members| members.insert("return_uri".to_owned(), gateway.urls().at(RETURN).into()));
        Ok(Self {
            requirements: x401::page_requirements(&request.openid4vp, request.iso_mdoc).to_string(),
            payload: x401::encode(&payload),
            wallets: gateway
                .node
                .proofs
                .verifier
                .wallets
                .iter()
                .map(|wallet| (wallet.name.clone(), wallet.url.to_string()))
                .collect(),
        })
    }
}

/// Takes a wallet's result. A web wallet posts here from its own site, with no cookie. It needs none: the nonce was
/// shown only in the customer's session, and a proof approves nothing. An applicant's browser gets its cookie here.
pub(super) async fn receive_result(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ErrorPage> {
    let sent = match http::has_type(&headers, "application/json") {
        true => http::body(body).await?,
        false => http::form(&headers, body).await?.get("result").unwrap_or_default().to_owned().into(),
    };
    let proofs = &gateway.node.proofs;
    let (unverified, id) =
        proofs.open_for_page(&json::strict(&sent).unwrap_or_default()).await.map_err(error_page)?;
    if unverified.is_applicants() {
        let page = procura_rules::application::path_of(&id);
        let proof = proofs
            .prove_applicant(&unverified)
            .await
            .map_err(|failure| error_page(failure).retry_at(&page))?;
        return apply::admit(&gateway, &headers, &proof).await;
    }
    let page = Operation::path_of(&id);
    if !proofs
        .prove_for_operation(&unverified, &id)
        .await
        .map_err(|failure| error_page(failure).retry_at(&page))?
    {
        return Err(ErrorPage::not_found());
    }
    Ok(Redirect::to(&page).into_response())
}

pub(super) fn error_page(failure: ProofFailure) -> ErrorPage {
    match failure {
        ProofFailure::Outage(refusal) => refusal.into(),
        ProofFailure::Refused(fault) => {
            let why = match fault {
                ProofFault::OtherPerson => {
                    "The name or date of birth on that ID is not the one that we have for you.".to_owned()
                }
                ProofFault::RequestExpired | ProofFault::UnknownNonce | ProofFault::Replayed => {
                    "That page had expired.".to_owned()
                }
                _ => fault.to_string(),
            };
            let text = format!(
                "{why} Nothing has been done. You can try again, with another ID if you have one, or contact us."
            );
            ErrorPage::new(StatusCode::FORBIDDEN, "We could not confirm who you are", text)
        }
    }
}
