//! The wire between the gateway and the bank's API. It notes every request, and misbehaves when told to.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use procura_formats::Digest;
use procura_formats::jose::Jws;
use procura_sandbox::bank::Bank;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::{lock, pause};

/// Longer than the gateway waits.
const STALL_MILLIS: u64 = 3000;

pub(crate) struct Tap {
    pub(crate) url: String,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    arrivals: Vec<Arrival>,
    trouble: Option<(Trouble, Instant)>,
    spoilt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// A payment is made after the gateway has given up on it.
    Stall,
    /// A payment gets 500, and is not made.
    Fail,
    /// A payment is made, and its reply breaks off.
    DropReply,
    /// Everything gets 503.
    Down,
    /// Everything gets ten times the largest reply that the gateway takes.
    Flood,
    /// Everything is answered, after a second.
    Slow,
}

#[derive(Clone, Debug)]
pub(crate) struct Arrival {
    pub(crate) at: Instant,
    /// Of the agent's call that led to it.
    pub(crate) trace: Option<u128>,
    pub(crate) asks: Asks,
}

#[derive(Clone, Debug)]
pub(crate) enum Asks {
    /// `hash` is of its bytes, as an attempt's record has it.
    Payment {
        key: String,
        memo: String,
        hash: Digest,
    },
    Payees {
        grant: String,
    },
    Other,
}

impl Tap {
    pub(crate) async fn before(bank: &Bank) -> Result<Self> {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").await?, Arc::default());
        let url = format!("http://{}", listener.local_addr()?);
        let router = bank.router().layer(from_fn_with_state(Arc::clone(&shared), pass));
        tokio::spawn(procura_gateway::http::serve(listener, router, None, Default::default()));
        Ok(Self { url, shared })
    }

    pub(crate) fn make(&self, trouble: Trouble, period: Duration) {
        lock(&self.shared).trouble = Some((trouble, Instant::now() + period));
    }

    pub(crate) fn spoilt(&self) -> u32 {
        lock(&self.shared).spoilt
    }

    pub(crate) fn last_arrival(&self) -> Option<Instant> {
        lock(&self.shared).arrivals.last().map(|arrival| arrival.at)
    }

    pub(crate) fn take_arrivals(&self) -> Vec<Arrival> {
        std::mem::take(&mut lock(&self.shared).arrivals)
    }
}

async fn pass(State(shared): State<Arc<Mutex<Shared>>>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, 1 << 20).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let request = Request::from_parts(parts, body);
    let trouble = {
        let (arrival, mut shared) = (Arrival::of(&request), lock(&shared));
        let is_payment = matches!(arrival.asks, Asks::Payment { .. });
        let trouble = shared.trouble.filter(|(trouble, until)| {
            arrival.at < *until
                && (is_payment || matches!(trouble, Trouble::Down | Trouble::Flood | Trouble::Slow))
        });
        shared.spoilt += u32::from(trouble.is_some());
        shared.arrivals.push(arrival);
        trouble.map(|(trouble, _)| trouble)
    };
    let answer = next.run(request.map(Body::from));
    match trouble {
        None => answer.await,
        Some(Trouble::Fail) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        Some(Trouble::Down) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        Some(Trouble::Flood) => vec![b' '; 40 << 20].into_response(),
        Some(Trouble::Slow) => {
            pause(1000).await;
            answer.await
        }
        Some(Trouble::DropReply) => {
            answer.await;
            let broken = futures_util::stream::iter([Err::<Bytes, _>(std::io::Error::other("cut"))]);
            Body::from_stream(broken).into_response()
        }
        // In a task of its own, since the gateway hangs up first.
        Some(Trouble::Stall) => {
            let late = tokio::spawn(async {
                pause(STALL_MILLIS).await;
                answer.await
            });
            late.await.unwrap_or_default()
        }
    }
}

impl Arrival {
    fn of(request: &Request<Bytes>) -> Self {
        let header = |name: &str| request.headers().get(name)?.to_str().ok();
        let text = |json: Option<Value>, name: &str| {
            json.and_then(|json| Some(json.get(name)?.as_str()?.to_owned())).unwrap_or_default()
        };
        let asks = match (request.method().as_str(), request.uri().path()) {
            ("POST", target @ "/v1/payments") => Asks::Payment {
                key: header("idempotency-key").unwrap_or_default().to_owned(),
                memo: text(serde_json::from_slice(request.body()).ok(), "memo"),
                hash: Digest::of_parts(&[b"POST", target.as_bytes(), request.body()]),
            },
            ("GET", "/v1/payees") => {
                let actor =
                    header("procura-actor").and_then(|jws| Jws::parse(jws).ok()?.unverified_claims().ok());
                Asks::Payees { grant: text(actor, "grant") }
            }
            _ => Asks::Other,
        };
        let trace =
            header("traceparent").and_then(|parent| u128::from_str_radix(parent.split('-').nth(1)?, 16).ok());
        Self { at: Instant::now(), trace, asks }
    }
}
