//! A proxy between the gateway and the bank's API. It notes every request, and injects the bank's faults.
//!
//! [`MockBank`] answers ACH quotes, payments and their look-ups, and the sandbox bank answers the rest.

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

use crate::mock_bank::{LedgerPayment, MockBank, PaymentOrder, Quirk, QuotedTerm};
use crate::wait::{lock, sleep_millis};

/// Longer than the gateway waits.
const STALL_MILLIS: u64 = 3000;

pub(crate) struct BankProxy {
    pub(crate) url: String,
    shared: Arc<Mutex<ProxyState>>,
}

#[derive(Default)]
struct ProxyState {
    bank_requests: Vec<ProxiedRequest>,
    fault: Option<(BankFault, Instant)>,
    /// How many times a fault has taken effect.
    disrupted: u32,
    mock_bank: MockBank,
}

/// A way in which the bank's API fails for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BankFault {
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
    /// A new payment meets this quirk.
    Untidy(Quirk),
    /// A term changes while the customer has the offer before them.
    ChangeAfterOffer(QuotedTerm),
}

/// One request that the gateway sent to the bank.
#[derive(Clone, Debug)]
pub(crate) struct ProxiedRequest {
    pub(crate) at: Instant,
    /// The trace id of the agent's call that led to this request. Background jobs send none.
    pub(crate) trace: Option<u128>,
    pub(crate) kind: BankRequestKind,
    pub(crate) was_disrupted: bool,
}

/// What a request asks of the bank.
#[derive(Clone, Debug)]
pub(crate) enum BankRequestKind {
    /// A request to pay. `hash` is the hash of the request, as the record of an attempt has it.
    Payment {
        key: String,
        order: PaymentOrder,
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

impl BankProxy {
    pub(crate) async fn in_front_of(bank: &Bank) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let shared = Arc::default();
        let url = format!("http://{}", listener.local_addr()?);
        let router = bank.router().layer(from_fn_with_state(Arc::clone(&shared), intercept));
        tokio::spawn(procura_gateway::http::serve(listener, router, None, Default::default()));
        Ok(Self { url, shared })
    }

    /// Applies `fault` to the requests that come within `period`.
    pub(crate) fn inject(&self, fault: BankFault, period: Duration) {
        lock(&self.shared).fault = Some((fault, Instant::now() + period));
    }

    pub(crate) fn disrupted(&self) -> u32 {
        lock(&self.shared).disrupted
    }

    /// Is called just before a customer signs, so that the bank can change the terms at that moment.
    pub(crate) fn before_signing(&self, payee: &str) {
        let mut shared = lock(&self.shared);
        if let Some(BankFault::ChangeAfterOffer(term)) = shared.fault_at(Instant::now())
            && shared.mock_bank.may_change(payee)
        {
            shared.mock_bank.change(payee, term);
            shared.disrupted += 1;
        }
    }

    pub(crate) fn payments_made(&self) -> usize {
        lock(&self.shared).mock_bank.ledger().len()
    }

    pub(crate) fn is_reversed(&self, key: &str) -> bool {
        lock(&self.shared)
            .mock_bank
            .ledger()
            .iter()
            .rfind(|paid| paid.key == key)
            .is_some_and(|paid| !paid.is_in_effect())
    }

    pub(crate) fn ledger(&self) -> Vec<LedgerPayment> {
        lock(&self.shared).mock_bank.ledger().to_vec()
    }

    pub(crate) fn last_request_at(&self) -> Option<Instant> {
        lock(&self.shared).bank_requests.last().map(|received| received.at)
    }

    pub(crate) fn take_requests(&self) -> Vec<ProxiedRequest> {
        std::mem::take(&mut lock(&self.shared).bank_requests)
    }
}

impl ProxyState {
    fn fault_at(&self, time: Instant) -> Option<BankFault> {
        self.fault.filter(|(_, until)| time < *until).map(|(fault, _)| fault)
    }

    /// Notes a request, and returns the fault that applies to it.
    fn receive(&mut self, received: &ProxiedRequest) -> Option<BankFault> {
        let fault = self.fault_at(received.at).filter(|fault| match (fault, &received.kind) {
            (BankFault::Down | BankFault::Flood | BankFault::Slow, _) => true,
            (BankFault::Stall | BankFault::Fail | BankFault::DropReply, BankRequestKind::Payment { .. }) => {
                true
            }
            (BankFault::Untidy(quirk), BankRequestKind::Payment { key, order, .. }) => {
                !self.mock_bank.knows(key)
                    && (!matches!(quirk, Quirk::Changes(_)) || self.mock_bank.may_change(&order.payee))
            }
            _ => false,
        });
        self.disrupted += u32::from(fault.is_some());
        self.bank_requests.push(ProxiedRequest { was_disrupted: fault.is_some(), ..received.clone() });
        fault
    }
}

async fn intercept(State(shared): State<Arc<Mutex<ProxyState>>>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, 1 << 20).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let request = Request::from_parts(parts, body);
    let received = ProxiedRequest::of(&request);
    let fault = lock(&shared).receive(&received);
    let quirk = match fault {
        Some(BankFault::Untidy(quirk)) => Some(quirk),
        _ => None,
    };
    let answer = async move {
        match received.kind {
            BankRequestKind::Payment { key, order, .. } => {
                lock(&shared).mock_bank.pay(&key, order, received.trace, quirk)
            }
            BankRequestKind::Quote { payee } => lock(&shared).mock_bank.quote(&payee, received.trace),
            BankRequestKind::LookUp { key } => lock(&shared).mock_bank.look_up(&key),
            BankRequestKind::Payees { .. } | BankRequestKind::Other => {
                next.run(request.map(Body::from)).await
            }
        }
    };
    match fault {
        None | Some(BankFault::Untidy(_) | BankFault::ChangeAfterOffer(_)) => answer.await,
        Some(BankFault::Fail) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        Some(BankFault::Down) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        Some(BankFault::Flood) => vec![b' '; 40 << 20].into_response(),
        Some(BankFault::Slow) => {
            sleep_millis(1000).await;
            answer.await
        }
        Some(BankFault::DropReply) => {
            answer.await;
            let broken = futures_util::stream::iter([Err::<Bytes, _>(std::io::Error::other("cut"))]);
            Body::from_stream(broken).into_response()
        }
        // In a task of its own, since the gateway hangs up first.
        Some(BankFault::Stall) => {
            let late = tokio::spawn(async {
                sleep_millis(STALL_MILLIS).await;
                answer.await
            });
            late.await.unwrap_or_default()
        }
    }
}

impl ProxiedRequest {
    fn of(request: &Request<Bytes>) -> Self {
        let header = |name: &str| request.headers().get(name)?.to_str().ok();
        let text = |json: Option<Value>, name: &str| {
            json.and_then(|json| Some(json.get(name)?.as_str()?.to_owned())).unwrap_or_default()
        };
        let parameter = |name: &str| {
            let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            query.find(|(given, _)| given == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
        };
        let kind = match (request.method().as_str(), request.uri().path()) {
            ("POST", target @ "/v1/payments") => BankRequestKind::Payment {
                key: header("idempotency-key").unwrap_or_default().to_owned(),
                // The auditor finds no wanted payment for an order that cannot be read, and says so.
                order: serde_json::from_slice(request.body()).unwrap_or_default(),
                hash: Digest::of_parts(&[b"POST", target.as_bytes(), request.body()]),
            },
            ("GET", "/v1/payments") => BankRequestKind::LookUp { key: parameter("idempotency_key") },
            ("GET", "/v1/quotes") if parameter("rail") == "ach" => {
                BankRequestKind::Quote { payee: parameter("payee") }
            }
            ("GET", "/v1/payees") => {
                let actor =
                    header("procura-actor").and_then(|jws| Jws::parse(jws).ok()?.unverified_claims().ok());
                BankRequestKind::Payees { grant: text(actor, "grant") }
            }
            _ => BankRequestKind::Other,
        };
        let trace =
            header("traceparent").and_then(|parent| u128::from_str_radix(parent.split('-').nth(1)?, 16).ok());
        Self { at: Instant::now(), trace, kind, was_disrupted: false }
    }
}
