//! The log, as auditors see it: its latest checkpoint, and proofs that it has only grown.

use std::time::Duration;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::routing::get;
use tokio_util::sync::CancellationToken;

use crate::http::Params;
use crate::limits::Address;
use crate::recovery::pause;
use crate::{Gateway, OfficeError};

const LOG_EVERY: Duration = Duration::from_secs(1);
const AFTER_DAMAGE: Duration = Duration::from_secs(10);

type Reply = Result<String, (StatusCode, String)>;

pub(crate) fn routes() -> Router<Gateway> {
    Router::new().route("/log/checkpoint", get(checkpoint)).route("/log/consistency", get(consistency))
}

/// As it is stored. If somebody has tampered with it, that is what an auditor should see.
async fn checkpoint(State(gateway): State<Gateway>) -> Reply {
    let stored = async { gateway.store.read().await?.checkpoint().await }
        .await
        .map_err(|error| refusal(error.into()))?;
    stored.ok_or((StatusCode::SERVICE_UNAVAILABLE, "The log has no checkpoint yet.\n".to_owned()))
}

async fn consistency(State(gateway): State<Gateway>, address: Address, RawQuery(query): RawQuery) -> Reply {
    let params = Params::of_query(query.as_deref());
    let size = |name: &str| params.get(name)?.parse().ok();
    let (from, to) = size("from")
        .zip(size("to"))
        .ok_or((StatusCode::BAD_REQUEST, "Give two sizes of the log, as `from` and `to`.\n".to_owned()))?;
    gateway
        .rates
        .allow_proof(address)
        .map_err(|refusal| (StatusCode::TOO_MANY_REQUESTS, format!("{}\n", refusal.description())))?;
    Ok(gateway.prove_extends(from, to).await.map_err(refusal)?.text())
}

fn refusal(error: OfficeError) -> (StatusCode, String) {
    if let OfficeError::NotFound(text) = error {
        return (StatusCode::NOT_FOUND, text + "\n");
    }
    tracing::error!(%error, "the log could not be read");
    (StatusCode::SERVICE_UNAVAILABLE, "The log cannot be read just now.\n".to_owned())
}

impl Gateway {
    /// Takes each record into the log about a second after its commit.
    pub(crate) async fn keep_log(&self, stop: &CancellationToken) {
        loop {
            let wait = match self.advance_log().await {
                Ok(true) => Duration::ZERO,
                // While the store is down, every call logs that already.
                Ok(false) | Err(OfficeError::Store(_)) => LOG_EVERY,
                Err(error) => {
                    tracing::error!(%error, "no record can enter the log");
                    AFTER_DAMAGE
                }
            };
            if !pause(wait, stop).await {
                return;
            }
        }
    }
}
