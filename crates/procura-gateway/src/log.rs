//! The log, as auditors see it: its latest checkpoint, and proofs that it has only grown.

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::routing::get;
use procura_service::error::StaffError;
use procura_service::limits::ClientAddress;
use procura_service::params::Params;

use crate::state::Gateway;

type TextResult = Result<String, (StatusCode, String)>;

pub(crate) fn routes() -> Router<Gateway> {
    Router::new().route("/log/checkpoint", get(checkpoint)).route("/log/consistency", get(consistency))
}

async fn checkpoint(State(gateway): State<Gateway>) -> TextResult {
    let stored = gateway.services.log.stored_checkpoint().await.map_err(refusal)?;
    stored.ok_or((StatusCode::SERVICE_UNAVAILABLE, "The log has no checkpoint yet.\n".to_owned()))
}

async fn consistency(
    State(gateway): State<Gateway>,
    address: ClientAddress,
    RawQuery(query): RawQuery,
) -> TextResult {
    let params = Params::of_query(query.as_deref());
    let size = |name: &str| params.get(name)?.parse().ok();
    let (from, to) = size("from")
        .zip(size("to"))
        .ok_or((StatusCode::BAD_REQUEST, "Give two sizes of the log, as `from` and `to`.\n".to_owned()))?;
    gateway
        .node
        .rates
        .allow_log_proof(address)
        .map_err(|refusal| (StatusCode::TOO_MANY_REQUESTS, format!("{}\n", refusal.description())))?;
    Ok(gateway.services.log.prove_extends(from, to).await.map_err(refusal)?.text())
}

fn refusal(error: StaffError) -> (StatusCode, String) {
    if let StaffError::NotFound(text) = error {
        return (StatusCode::NOT_FOUND, text + "\n");
    }
    tracing::error!(%error, "the log could not be read");
    (StatusCode::SERVICE_UNAVAILABLE, "The log cannot be read just now.\n".to_owned())
}
