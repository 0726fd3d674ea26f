//! The wire between the gateway and the bank's API. It notes every request, and misbehaves when told to.
//!
//! [`Books`] answers ACH quotes, payments and their look-ups, and the sandbox bank answers the rest.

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

use crate::mock_bank::{Books, Order, Paid, Quirk, Term};
use crate::wait::{lock, pause};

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
    books: Books,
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
    Untidy(Quirk),
    /// A term changes while the customer has the offer before them.
    ChangeAfterOffer(Term),
}

#[derive(Clone, Debug)]
pub(crate) struct Arrival {
    pub(crate) at: Instant,
    /// Of the agent's call that led to it.
    pub(crate) trace: Option<u128>,
    pub(crate) asks: Asks,
    pub(crate) was_spoilt: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Asks {
    /// `hash` is of its bytes, as an attempt's record has it.
    Payment {
        key: String,
        order: Order,
        hash: Digest,
    },
    Quote {
        payee: String,
    },
    LookUp {
        key: String,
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

    /// The bank's moment to change the terms that a customer is about to sign.
    pub(crate) fn before_signing(&self, payee: &str) {
        let mut shared = lock(&self.shared);
        if let Some(Trouble::ChangeAfterOffer(term)) = shared.trouble_at(Instant::now())
            && shared.books.may_change(payee)
        {
            shared.books.change(payee, term);
            shared.spoilt += 1;
        }
    }

    pub(crate) fn payments_made(&self) -> usize {
        lock(&self.shared).books.ledger().len()
    }

    pub(crate) fn is_reversed(&self, key: &str) -> bool {
        lock(&self.shared)
            .books
            .ledger()
            .iter()
            .rfind(|paid| paid.key == key)
            .is_some_and(|paid| !paid.stands())
    }

    pub(crate) fn ledger(&self) -> Vec<Paid> {
        lock(&self.shared).books.ledger().to_vec()
    }

    pub(crate) fn last_arrival(&self) -> Option<Instant> {
        lock(&self.shared).arrivals.last().map(|arrival| arrival.at)
    }

    pub(crate) fn take_arrivals(&self) -> Vec<Arrival> {
        std::mem::take(&mut lock(&self.shared).arrivals)
    }
}

impl Shared {
    fn trouble_at(&self, time: Instant) -> Option<Trouble> {
        self.trouble.filter(|(_, until)| time < *until).map(|(trouble, _)| trouble)
    }

    /// Notes a request, and says what trouble it meets.
    fn receive(&mut self, arrival: &Arrival) -> Option<Trouble> {
        let trouble = self.trouble_at(arrival.at).filter(|trouble| match (trouble, &arrival.asks) {
            (Trouble::Down | Trouble::Flood | Trouble::Slow, _) => true,
            (Trouble::Stall | Trouble::Fail | Trouble::DropReply, Asks::Payment { .. }) => true,
            (Trouble::Untidy(quirk), Asks::Payment { key, order, .. }) => {
                !self.books.knows(key)
                    && (!matches!(quirk, Quirk::Changes(_)) || self.books.may_change(&order.payee))
            }
            _ => false,
        });
        self.spoilt += u32::from(trouble.is_some());
        self.arrivals.push(Arrival { was_spoilt: trouble.is_some(), ..arrival.clone() });
        trouble
    }
}

async fn pass(State(shared): State<Arc<Mutex<Shared>>>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, 1 << 20).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let request = Request::from_parts(parts, body);
    let arrival = Arrival::of(&request);
    let trouble = lock(&shared).receive(&arrival);
    let quirk = match trouble {
        Some(Trouble::Untidy(quirk)) => Some(quirk),
        _ => None,
    };
    let answer = async move {
        match arrival.asks {
            Asks::Payment { key, order, .. } => lock(&shared).books.pay(&key, order, arrival.trace, quirk),
            Asks::Quote { payee } => lock(&shared).books.quote(&payee, arrival.trace),
            Asks::LookUp { key } => lock(&shared).books.look_up(&key),
            Asks::Payees { .. } | Asks::Other => next.run(request.map(Body::from)).await,
        }
    };
    match trouble {
        None | Some(Trouble::Untidy(_) | Trouble::ChangeAfterOffer(_)) => answer.await,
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
        let parameter = |name: &str| {
            let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            query.find(|(given, _)| given == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
        };
        let asks = match (request.method().as_str(), request.uri().path()) {
            ("POST", target @ "/v1/payments") => Asks::Payment {
                key: header("idempotency-key").unwrap_or_default().to_owned(),
                // The auditor finds no errand for an order that cannot be read, and says so.
                order: serde_json::from_slice(request.body()).unwrap_or_default(),
                hash: Digest::of_parts(&[b"POST", target.as_bytes(), request.body()]),
            },
            ("GET", "/v1/payments") => Asks::LookUp { key: parameter("idempotency_key") },
            ("GET", "/v1/quotes") if parameter("rail") == "ach" => Asks::Quote { payee: parameter("payee") },
            ("GET", "/v1/payees") => {
                let actor =
                    header("procura-actor").and_then(|jws| Jws::parse(jws).ok()?.unverified_claims().ok());
                Asks::Payees { grant: text(actor, "grant") }
            }
            _ => Asks::Other,
        };
        let trace =
            header("traceparent").and_then(|parent| u128::from_str_radix(parent.split('-').nth(1)?, 16).ok());
        Self { at: Instant::now(), trace, asks, was_spoilt: false }
    }
}
