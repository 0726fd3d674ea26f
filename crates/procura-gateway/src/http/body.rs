//! Reading a request's body, within bounds of size and time.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use procura_rules::{Code, Refusal};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Gateway;
use crate::authenticate::Authenticated;

const MAX_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// An upload is held in memory, so only so many are taken at once.
pub(crate) struct Uploads(Semaphore);

impl Uploads {
    pub(crate) fn new() -> Self {
        Self(Semaphore::new(8))
    }
}

pub(crate) async fn body(body: Body) -> Result<Bytes, Refusal> {
    read(body, MAX_BYTES, TIMEOUT).await
}

async fn read(body: Body, max_bytes: usize, timeout: Duration) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(timeout, Limited::new(body, max_bytes).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Refusal::new(
            Code::TooLarge,
            format!("The body is larger than {} KiB. Send less.", max_bytes >> 10),
        )),
        _ => Err(Refusal::invalid_request(format!(
            "The body did not arrive whole within {timeout:?}. Send it again."
        ))),
    }
}

impl Gateway {
    /// The body of a call. It may be large only where it says so, and the caller holds a scope that takes
    /// files. Keep the permit until the call is answered.
    pub(crate) async fn call_body(
        &self,
        who: &Authenticated,
        body: Body,
    ) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Refusal> {
        let is_large = body.size_hint().lower() > MAX_BYTES as u64;
        let access = is_large
            .then(|| who.caller.check(&self.rules, who.channel, self.clock.now()))
            .transpose()?
            .flatten();
        let scopes = access.map(|access| access.scopes()).unwrap_or_default();
        let file_bytes =
            scopes.iter().filter_map(|scope| self.catalog().scope(scope)).map(|info| info.upload_bytes).max();
        let Some(file_bytes @ 1..) = file_bytes else { return Ok((self::body(body).await?, None)) };

        let place = tokio::time::timeout(TIMEOUT, self.uploads.0.acquire()).await.ok().and_then(Result::ok);
        let place = place.ok_or_else(|| {
            Refusal::new(Code::RateLimited, "Too many uploads are under way. Try again shortly.")
        })?;
        // Base64 with its lines wrapped adds a little under half.
        Ok((read(body, MAX_BYTES + file_bytes + file_bytes / 2, UPLOAD_TIMEOUT).await?, Some(place)))
    }
}
