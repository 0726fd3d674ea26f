//! Proving who they are on the approval page, for a customer whose agent cannot do x401.

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use procura_formats::{json, x401};
use procura_rules::Name;
use procura_rules::operation::Operation;
use procura_rules::proof::{AskedBy, ProofFault};

use super::Problem;
use crate::Gateway;
use crate::http::{self, Params};
use crate::x401::Failure;

pub(super) const RETURN: &str = "/x401/return";

/// What the page needs in order to ask a wallet.
pub(super) struct ProofForms {
    /// JSON, for the browser's own wallet.
    pub(super) requirements: String,
    /// For a web wallet: the x401 payload, with the address to answer at.
    pub(super) payload: String,
    /// The name and address of each.
    pub(super) wallets: Vec<(String, String)>,
}

impl ProofForms {
    pub(super) async fn of(
        gateway: &Gateway,
        operation: &Operation,
        requirement: &Name,
    ) -> Result<Self, Problem> {
        let asked_by = AskedBy::Page(operation.id().clone());
        let request =
            gateway.ask_for_proof(operation.grant(), operation.customer(), requirement, asked_by).await?;
        let mut payload = gateway.proof_payload(&request, requirement);
        // Here the page is the intermediary that relays the request (x401, "Return Channel").
        payload
            .as_object_mut()
            .map(|members| members.insert("return_uri".to_owned(), gateway.urls.at(RETURN).into()));
        Ok(Self {
            requirements: x401::credential_requirements(&request).to_string(),
            payload: x401::encode(&payload),
            wallets: gateway
                .verifier
                .wallets
                .iter()
                .map(|wallet| (wallet.name.clone(), wallet.url.to_string()))
                .collect(),
        })
    }
}

/// A web wallet posts here from its own site, with no cookie. It needs none: the nonce was shown only in
/// the customer's visit, and a proof approves nothing.
pub(super) async fn returned(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    body: Body,
) -> Result<Redirect, Problem> {
    let sent = match http::has_type(&headers, "application/json") {
        true => http::body(body).await?,
        false => Params::of_form(&headers, body).await?.get("result").unwrap_or_default().to_owned().into(),
    };
    let opened = gateway.open_stray(&json::strict(&sent).unwrap_or_default()).await.map_err(problem)?;
    let AskedBy::Page(id) = &opened.challenge.asked_by else {
        return Err(problem(gateway.refuse(&opened.challenge, ProofFault::WrongGrant).await));
    };
    let page = Operation::path_of(id);
    let mut proven = gateway.prove(&opened).await.map_err(|failure| problem(failure).retry_at(&page))?;

    let operation = proven.tx.operation(id).await?.ok_or_else(Problem::not_found)?;
    if let Some(step) = operation.prove(&gateway.rules(), &proven.accepted, gateway.clock.now()) {
        proven.tx.apply(step).await?;
    }
    proven.tx.commit().await?;
    Ok(Redirect::to(&page))
}

fn problem(failure: Failure) -> Problem {
    match failure {
        Failure::Outage(refusal) => refusal.into(),
        Failure::Refused(fault) => {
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
            Problem::new(StatusCode::FORBIDDEN, "We could not confirm who you are", text)
        }
    }
}
