//! Results by reference, for one too large for a header. The gateway follows only references of its own,
//! by reading its store, so nobody can point it anywhere (x401, "Result by Reference").

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::SignedDuration;
use procura_formats::Digest;
use procura_rules::Refusal;
use procura_rules::proof::ProofFault;
use serde_json::{Value, json};

use super::{Failure, RESULT, result_header};
use crate::secret::Bearer;
use crate::{Gateway, http, rest};

pub(super) const PATH: &str = "/x401/results";
const LIFE: SignedDuration = SignedDuration::from_mins(5);

fn ticket_key(uri: &str) -> Digest {
    Digest::of_parts(&[b"result reference", uri.as_bytes()])
}

/// Anybody may post, since a wallet has no token. It must answer a request of ours that is still open.
pub(super) async fn hold(State(gateway): State<Gateway>, body: Body) -> Response {
    let held = async {
        let result = rest::parse(&http::body(body).await.map_err(Failure::Outage)?)
            .map_err(|_| ProofFault::Malformed)?;
        if gateway.open(&result).await?.challenge.used {
            return Err(ProofFault::Replayed.into());
        }
        gateway.rates.allow_sign_in().map_err(Failure::Outage)?;
        let (uri, expires_at) =
            (gateway.urls.at(&format!("{PATH}/{}", Bearer::random().reveal())), gateway.clock.now() + LIFE);
        let mut tx = gateway.store.begin_on(None, None).await?;
        tx.put_ticket(&ticket_key(&uri), &gateway.keys.seal.seal(&[PATH, &uri], &result), expires_at).await?;
        tx.commit().await?;
        Ok(json!({ "credential_result_uri": uri, "expires_at": expires_at }))
    };
    match held.await {
        Ok(reference) => (StatusCode::CREATED, Json(reference)).into_response(),
        Err(Failure::Outage(refusal)) => rest::refused(&gateway, &refusal),
        Err(Failure::Refused(fault)) => (
            result_header(fault).map(|value| [(RESULT, value)]),
            rest::refused(&gateway, &Refusal::invalid_request(fault.to_string())),
        )
            .into_response(),
    }
}

impl Gateway {
    /// Works once for each reference.
    pub(super) async fn follow(&self, uri: &str) -> Result<Value, Failure> {
        let key = ticket_key(uri);
        let mut tx = self.store.begin_on(None, Some(key)).await?;
        let sealed: String = tx.ticket(&key, self.clock.now()).await?.ok_or(ProofFault::UnknownReference)?;
        tx.remove_ticket(&key).await?;
        tx.commit().await?;
        Ok(self.keys.seal.open(&[PATH, uri], &sealed).ok_or(ProofFault::UnknownReference)?)
    }
}
