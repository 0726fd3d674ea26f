//! An errand: one payment that a customer wants, and all that their agent does about it.
//!
//! A careful agent repeats its request word for word. A forgetful one asks afresh, with a new key and another memo.
//! The customer does not keep count. They sign what is put to them, unless the page says that it looks like a repeat.

use std::time::Instant;

use anyhow::Result;
use futures_util::future::join_all;
use procura_sandbox::agent::Reply;
use serde_json::{Value, json};

use super::{Lane, MANDATED_CENTS};
use crate::client::{INSPECT, PAY};
use crate::forgetfulness::Ending;
use crate::history::{Ask, Errand, ErrandId, Report};
use crate::wait::{lock, pause};

const MAX_ASKS: usize = 4;
/// Of one request, word for word.
const MAX_CALLS: usize = 12;
const REPEAT_WARNING: &str = "This looks like a repeat";
const MEMOS: [&str; MAX_ASKS] = ["Groceries", "For the groceries", "Grocery bill", "The grocer's invoice"];

/// What a request is to the customer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    First,
    /// The agent has lost track, and the customer wants nothing more than before.
    Retry,
    /// The customer does want the same payment a second time.
    Second,
}

/// What came of one request.
struct Asked {
    last_reply: Option<Reply>,
    ending: Ending,
    is_forgotten: bool,
}

impl Lane {
    pub(super) async fn run_errand(&mut self, cents: i64, foreign_account: Option<&str>) -> Option<Reply> {
        let mut payment = self.connected.customer.payment(cents);
        if let Some(account) = foreign_account {
            payment.as_object_mut()?.insert("from_account".to_owned(), account.into());
        }
        let errand = {
            let errands = &mut lock(&self.connected.customer.history).errands;
            errands.push(Errand { life: self.connected.life, cents, times_meant: 1 });
            errands.len() - 1
        };

        let mut purpose = Purpose::First;
        let mut last_reply = None;
        let mut retries_after = None;
        for wording in MEMOS {
            if let Some(ending) = retries_after.take() {
                self.forgetfulness.count_retry(ending);
            }
            let key = format!("k{:016x}", self.rng.u64(..));
            let mut arguments = payment.as_object()?.clone();
            arguments.insert("memo".to_owned(), format!("{wording} {key}").into());
            // What no mandate covers needs no key: the same arguments make it a repeat.
            if cents <= MANDATED_CENTS || purpose != Purpose::First || self.rng.bool() {
                arguments.insert("idempotency_key".to_owned(), key.into());
            }
            if purpose == Purpose::Second {
                lock(&self.connected.customer.history).errands.get_mut(errand)?.times_meant += 1;
            }
            let asked = self.ask(errand, purpose, &arguments.into()).await;
            last_reply = asked.last_reply;
            purpose = if asked.is_forgotten {
                retries_after = Some(asked.ending);
                Purpose::Retry
            } else if asked.ending == Ending::Success && self.rng.u8(..30) == 0 {
                Purpose::Second
            } else {
                break;
            };
        }
        last_reply
    }

    /// Repeats one request until the answer is final or the agent forgets it, and sometimes to two nodes at once.
    async fn ask(&mut self, errand: ErrandId, purpose: Purpose, arguments: &Value) -> Asked {
        let mut note = Ask { errand, began: Instant::now(), was_signed: false };
        let mut asked = Asked { last_reply: None, ending: Ending::DeadEnd, is_forgotten: false };
        for _ in 0..MAX_CALLS {
            let nodes = if self.rng.u8(..10) == 0 { 2 } else { 1 };
            let ways: Vec<_> = (0..nodes).map(|_| self.way()).collect();
            let replies =
                join_all(ways.into_iter().map(|way| self.connected.call(way, PAY, arguments))).await;
            asked.last_reply = replies.into_iter().flatten().next();
            asked.ending = ending_of(asked.last_reply.as_ref());

            let approval =
                asked.last_reply.as_ref().filter(|reply| reply.error() == "customer_approval_required");
            if let Some(approval) = approval {
                if self.rng.u8(..20) == 0 {
                    break;
                }
                // If a fault spoils the page, the agent's next call brings the customer back to it.
                drop(self.put_to_customer(approval.at("/approval/url"), purpose, &mut note).await);
                continue;
            }
            asked.is_forgotten = self.forgetfulness.forgets(asked.ending, &mut self.rng);
            if asked.is_forgotten || !matches!(asked.ending, Ending::Silence | Ending::UnknownOutcome) {
                break;
            }
            pause(150).await;
        }
        let memo = arguments.get("memo").and_then(Value::as_str).unwrap_or_default();
        lock(&self.connected.customer.history).asks.insert(memo.to_owned(), note);
        if let Some(paid) = asked.last_reply.as_ref().filter(|_| asked.ending == Ending::Success) {
            self.follow_up(paid.at("/operation_id")).await;
        }
        asked
    }

    async fn put_to_customer(&mut self, url: &str, purpose: Purpose, note: &mut Ask) -> Result<()> {
        let customer = &self.connected.customer;
        let page = customer.browser.open(url).await?;
        let is_unwanted = page.html.contains(REPEAT_WARNING) && purpose != Purpose::Second;
        if is_unwanted || self.rng.u8(..10) == 0 {
            return customer.send(&page.form("Decline")?).await;
        }
        let signed = customer.browser.use_passkey(page.form("Approve")?)?;
        note.was_signed = true;
        customer.cluster.tap.before_signing(&customer.payee());
        customer.send(&signed).await
    }

    /// The agent asks what became of a payment now and then, and always if the customer's statement shows it undone.
    async fn follow_up(&mut self, operation: &str) {
        let is_reversed = self.connected.customer.cluster.tap.is_reversed(operation);
        let questions = if is_reversed { 3 } else { usize::from(self.rng.u8(..20) == 0) };
        for _ in 0..questions {
            let way = self.way();
            self.connected.call(way, INSPECT, &json!({ "operation_id": operation })).await;
        }
    }
}

fn ending_of(reply: Option<&Reply>) -> Ending {
    let Some(reply) = reply else { return Ending::Silence };
    match (Report::of(reply), reply.error()) {
        (Some(report), _) if report.is_performed => Ending::Success,
        (_, "approval_declined") => Ending::Decline,
        (Some(_), _) => Ending::Failure,
        (None, "") if !reply.at("/status").is_empty() => Ending::UnknownOutcome,
        (None, "" | "unavailable" | "bank_unavailable") => Ending::Silence,
        (None, _) => Ending::DeadEnd,
    }
}
