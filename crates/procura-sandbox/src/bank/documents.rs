//! Documents that the bank has asked for, by a request or as a loan's condition. It keeps only their hashes.

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use procura_formats::Digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::resource::{WriteContext, resource};
use super::{Bank, BankError, BankState, ByCustomer, list, passes};

pub(super) const PATH: &str = "/v1/documents";
/// Room for a file of 6 MB, in base64.
pub(super) const MAX_BODY_BYTES: usize = 8 * 1024 * 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DocumentRequest {
    id: String,
    customer_id: String,
    name: String,
    status: DocumentStatus,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum DocumentStatus {
    Open,
    /// Something has come, and more still may.
    Received,
    Cleared,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReceivedDocument {
    id: String,
    request_id: Option<String>,
    condition_id: Option<String>,
    media_type: String,
    bytes: usize,
    /// The file's SHA-256, in hex.
    sha256: String,
    status: DocumentStatus,
    idempotency_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DocumentUpload {
    request_id: Option<String>,
    condition_id: Option<String>,
    media_type: String,
    /// The file, in base64.
    data: String,
}

pub(super) fn seed() -> Vec<DocumentRequest> {
    let rows = [
        ("docreq-1001", "cust-1001", "Proof of address", DocumentStatus::Open),
        ("docreq-1002", "cust-1002", "Proof of address", DocumentStatus::Open),
        ("docreq-1003", "cust-1001", "Photo identification", DocumentStatus::Cleared),
    ];
    Vec::from(rows.map(|(id, customer_id, name, status)| DocumentRequest {
        id: id.into(),
        customer_id: customer_id.into(),
        name: name.into(),
        status,
    }))
}

impl BankState {
    fn document_request(&mut self, id: &str) -> Result<&mut DocumentRequest, BankError> {
        let found = self.document_requests.iter_mut().find(|row| row.id == id);
        found.ok_or_else(|| BankError::not_found("document request"))
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new()
        .route("/v1/document-requests", get(many))
        .route("/v1/document-requests/{id}", get(one))
        .route(PATH, resource(|state| &state.documents, receive).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)))
}

async fn many(State(bank): State<Bank>, Query(filter): Query<ByCustomer>) -> Json<Value> {
    list(bank.state().document_requests.iter().filter(|row| passes(&filter.customer_id, &row.customer_id)))
}

async fn one(State(bank): State<Bank>, Path(id): Path<String>) -> Result<Json<DocumentRequest>, BankError> {
    Ok(Json(bank.state().document_request(&id)?.clone()))
}

fn receive(
    state: &mut BankState,
    upload: DocumentUpload,
    context: WriteContext,
) -> Result<ReceivedDocument, BankError> {
    let DocumentUpload { request_id, condition_id, media_type, data } = upload;
    let file = STANDARD.decode(data).map_err(|_| BankError::invalid("Send data in padded base64."))?;
    let need = match (&request_id, &condition_id) {
        (Some(id), None) => &mut state.document_request(id)?.status,
        (None, Some(id)) => &mut state.condition(id)?.status,
        _ => return Err(BankError::invalid("Send either request_id or condition_id.")),
    };
    if *need == DocumentStatus::Cleared {
        return Err(BankError::unprocessable("not_needed", "That has been cleared."));
    }
    *need = DocumentStatus::Received;
    let document = ReceivedDocument {
        id: format!("doc-{}", state.documents.len() + 1),
        request_id,
        condition_id,
        media_type,
        bytes: file.len(),
        sha256: Digest::of(&file).as_bytes().map(|byte| format!("{byte:02x}")).concat(),
        status: DocumentStatus::Received,
        idempotency_key: context.key,
    };
    Ok(state.documents.push_mut(document).clone())
}
