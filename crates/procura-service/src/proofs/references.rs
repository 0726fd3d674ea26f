//! Results by reference, for one too large for a header. The gateway follows only references of its own,
//! by reading its store, so nobody can point it anywhere (x401, "Result by Reference").

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::SignedDuration;
use procura_formats::Digest;
use procura_rules::proof::{CHALLENGE_LIFE, ProofFault};
use procura_rules::{Code, Refusal};
use procura_store::{StoreError, Tx};
use serde_json::{Value, json};

use super::verify::Opened;
use super::{Failure, RESULT, result_header};
use crate::secret::Bearer;
use crate::{Gateway, http, rest};

pub(super) const PATH: &str = "/x401/results";
const LIFE: SignedDuration = SignedDuration::from_mins(5);
const MAX_PER_NONCE: u8 = 5;

fn ticket_key(uri: &str) -> Digest {
    Digest::of_parts(&[b"result reference", uri.as_bytes()])
}

/// Anybody may post, since a wallet has no token. It must answer a request of ours that is still open.
pub(super) async fn hold(State(gateway): State<Gateway>, body: Body) -> Response {
    let held = async {
        let sent = http::body(body).await.and_then(|sent| rest::parse(&sent)).map_err(Failure::Outage)?;
        let result = sent.get("credential_result").unwrap_or(&sent);
        let opened = gateway.open_stray(result).await?;
        let (challenge, grant) = (&opened.challenge, gateway.grant_of(&opened.challenge).await?);
        if let Err(fault) = challenge.check(&grant, &challenge.requirement, gateway.clock.now()) {
            return Err(gateway.refuse(challenge, fault).await);
        }
        let (uri, expires_at) =
            (gateway.urls.at(&format!("{PATH}/{}", Bearer::random().reveal())), gateway.clock.now() + LIFE);
        let mut tx = gateway.store.begin_on(None, None).await?;
        if !take_place(&mut tx, &opened).await? {
            let text =
                format!("This request has had its {MAX_PER_NONCE} results. Repeat the call for a new one.");
            return Err(Failure::Outage(Refusal::new(Code::RateLimited, text)));
        }
        tx.put_ticket(&ticket_key(&uri), &gateway.keys.seal.seal(&[PATH, &uri], result), expires_at).await?;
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

async fn take_place(tx: &mut Tx, opened: &Opened) -> Result<bool, StoreError> {
    for place in 0..MAX_PER_NONCE {
        let id = Digest::of_parts(&[b"result place", opened.nonce.as_bytes(), &[place]]);
        if tx.spend(&id, opened.challenge.expires_at + CHALLENGE_LIFE).await? {
            return Ok(true);
        }
    }
    Ok(false)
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
