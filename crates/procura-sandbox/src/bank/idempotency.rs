//! Writes that a caller may safely send twice, under an `Idempotency-Key`.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use procura_formats::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state::{BankState, ensure_room};
use super::{Bank, BankError};

const MAX_KEY_CHARS: usize = 40;

/// A write as it arrived, with its `Idempotency-Key` if it had one.
pub(super) struct IdempotentWrite {
    pub(super) key: Option<String>,
    path: String,
    body: Bytes,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct WriteReply {
    status: u16,
    body: Value,
}

/// The first reply under an idempotency key, with the hash of the request that got it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredReply {
    request: Digest,
    reply: WriteReply,
}

impl Bank {
    /// Performs a write, unless its key was seen before: then the first reply stands, even a refusal.
    pub(super) fn once(
        &self,
        write: &IdempotentWrite,
        perform: impl FnOnce(&mut BankState) -> Result<WriteReply, BankError>,
    ) -> Result<WriteReply, BankError> {
        let Some(key) = &write.key else { return self.change(perform) };
        let request = Digest::of_parts(&[write.path.as_bytes(), &write.body]);
        self.change(|state| match state.replies.get(key) {
            Some(first) if first.request == request => Ok(first.reply.clone()),
            Some(_) => Err(BankError::new(
                StatusCode::CONFLICT,
                "idempotency_conflict",
                "This Idempotency-Key was used for another request. Use a new key.",
            )),
            None => {
                ensure_room(state.replies.len())?;
                let reply =
                    perform(state).unwrap_or_else(|error| WriteReply::new(error.status, error.body()));
                state.replies.insert(key.clone(), StoredReply { request, reply: reply.clone() });
                Ok(reply)
            }
        })
    }
}

impl IdempotentWrite {
    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T, BankError> {
        serde_json::from_slice(&self.body).map_err(BankError::invalid)
    }
}

impl FromRequest<Bank> for IdempotentWrite {
    type Rejection = BankError;

    async fn from_request(request: Request, bank: &Bank) -> Result<Self, BankError> {
        let key = match request.headers().get("idempotency-key").map(|value| value.to_str()) {
            None => None,
            Some(Ok(key)) if (1..=MAX_KEY_CHARS).contains(&key.len()) => Some(key.to_owned()),
            Some(_) => return Err(BankError::invalid("An Idempotency-Key is 1 to 40 ASCII characters.")),
        };
        let path = request.uri().path().to_owned();
        Ok(Self { key, path, body: Bytes::from_request(request, bank).await.map_err(BankError::invalid)? })
    }
}

impl WriteReply {
    pub(super) fn new(status: StatusCode, body: Value) -> Self {
        Self { status: status.as_u16(), body }
    }
}

impl IntoResponse for WriteReply {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, Json(self.body)).into_response()
    }
}
