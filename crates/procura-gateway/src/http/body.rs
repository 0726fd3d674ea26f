//! Reading a request's body, within bounds of size and time.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use http_body_util::BodyExt;
use procura_formats::jose::KeySet;
use procura_formats::json;
use procura_rules::{Code, Refusal};
use serde::de::DeserializeOwned;

use crate::authenticate::Authenticated;
use crate::limits::Places;
use crate::{Gateway, web_bot_auth};

const MAX_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// Whether a body that declares this length can only be an upload.
pub(crate) fn is_large(declared_bytes: u64) -> bool {
    declared_bytes > MAX_BYTES as u64
}

pub(crate) async fn body(body: Body) -> Result<Bytes, Refusal> {
    read(body, MAX_BYTES, TIMEOUT).await
}

/// A JSON object from an agent, or what is wrong with it. serde's own messages would quote it (promise 8).
pub(crate) fn document<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let sent = json::strict(bytes).map_err(|error| error.to_string())?;
    if !sent.is_object() {
        return Err("it must be an object".to_owned());
    }
    serde_path_to_error::deserialize(sent).map_err(|error| match error.path().iter().next() {
        _ if error.inner().to_string() == KeySet::TOO_MANY => KeySet::TOO_MANY.to_owned(),
        Some(member) => format!("its member {member} has the wrong form"),
        None => "a member is missing".to_owned(),
    })
}

async fn read(mut body: Body, max_bytes: usize, timeout: Duration) -> Result<Bytes, Refusal> {
    let too_large = || {
        Refusal::new(Code::TooLarge, format!("The body is larger than {} KiB. Send less.", max_bytes >> 10))
    };
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(too_large());
    }
    let cut_off = || {
        Refusal::invalid_request(format!("The body did not arrive whole within {timeout:?}. Send it again."))
    };
    // Each piece is copied as it comes. Kept as it is, one byte could hold on to a whole buffer of the connection's.
    let gather = async {
        let mut whole = Vec::with_capacity(usize::try_from(body.size_hint().lower()).unwrap_or(0));
        while let Some(frame) = body.frame().await {
            let piece = frame.map_err(|_| cut_off())?.into_data().unwrap_or_default();
            if piece.len() > max_bytes - whole.len() {
                return Err(too_large());
            }
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    };
    tokio::time::timeout(timeout, gather).await.map_err(|_| cut_off())?
}

impl Gateway {
    /// The body of a call. It may be large only where it says so, and the caller holds a scope that takes
    /// files. Keep the place until the call is answered.
    pub(crate) async fn call_body(
        &self,
        who: &Authenticated,
        body: Body,
    ) -> Result<(Bytes, Option<Places<'_>>), Refusal> {
        let access = is_large(body.size_hint().lower())
            .then(|| who.caller.check(&self.rules(), who.channel, self.clock.now()))
            .transpose()?
            .flatten();
        let scopes = access.map(|access| access.scopes()).unwrap_or_default();
        let file_bytes =
            scopes.iter().filter_map(|scope| self.catalog().scope(scope)).map(|info| info.upload_bytes).max();
        let (Some(access), Some(file_bytes @ 1..)) = (access, file_bytes) else {
            let advice =
                "The body is larger than 64 KiB. Only an upload may be, with its scope and a Content-Length.";
            let read = self::body(body).await.map_err(|why| {
                if why.code() == Code::TooLarge { Refusal::new(Code::TooLarge, advice) } else { why }
            });
            return Ok((read?, None));
        };

        let place = self.rates.allow_upload(&access.grant.customer)?;
        // Base64 with its lines wrapped adds a little under half.
        let bytes = read(body, MAX_BYTES + file_bytes + file_bytes / 2, UPLOAD_TIMEOUT).await?;
        if let Some(digest) = &who.upload_digest {
            digest.check(&bytes).map_err(web_bot_auth::invalid)?;
        }
        Ok((bytes, Some(place)))
    }
}
