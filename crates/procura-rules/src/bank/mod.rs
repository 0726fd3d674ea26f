//! What the gateway asks of the bank's API, and what the replies mean.
//!
//! Each kind of [`BankWork`] is made by a decision, and reaches the gateway only inside a permit from the
//! store. The gateway supplies the wire, as a [`BankApi`].

mod credentials;
mod customer;
mod facts;
mod notice;
mod read;
mod sharing;
mod verdict;
mod write;

use http::HeaderMap;
use serde_json::Value;

pub use self::credentials::{CredentialCheck, CredentialOutcome};
pub use self::customer::{CustomerLookup, PayeeLookup};
pub(crate) use self::facts::{Facts, Quoted, Subject};
pub use self::notice::CustomerNotice;
pub(crate) use self::read::ReadQuery;
pub(crate) use self::write::{Audience, BankOutcome, ReplyFormat, Tracking};
pub use self::write::{BankUpdate, StatusLookup, WriteAttempt};
pub use crate::catalog::BankRequest;
use crate::catalog::{Field, RequestTemplate, SlotValues};
pub use crate::customer::CustomerProfile;
use crate::{Code, Refusal};

/// The most pages that the gateway follows for one owner, where it gathers a whole list.
const MAX_PAGES: usize = 20;

/// What came of one request to the bank's API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BankReply {
    /// The bank replied.
    Answered {
        /// The HTTP status.
        status: u16,
        /// The reply's headers, which may say where the next page is.
        headers: HeaderMap,
        /// The JSON body. It is null where the reply was empty, or is an error that is not JSON.
        body: Value,
    },
    /// The bank did nothing, and asked for a pause.
    Busy {
        /// How many seconds to wait before the next request.
        wait_secs: u32,
    },
    /// No connection was made, so the bank cannot have acted.
    NotSent,
    /// The request may have arrived, but no reply that can be read did. A 2xx that is not JSON is one such: it is most
    /// likely a proxy's maintenance page.
    Lost,
}

/// The connection to the bank's API. This crate does no I/O, so the service supplies it.
pub trait BankApi: Sync {
    /// Sends one request, once. A failure is a kind of reply, since it matters whether the bank may have acted.
    fn send(&self, request: &BankRequest) -> impl Future<Output = BankReply> + Send;

    /// Tells the operator that a reply was not as the catalog describes it. The agent is never told why.
    fn misfit(&self, what: &str);
}

/// Something to do at the bank, once its record is committed.
pub trait BankWork: Send {
    /// What the work yields.
    type Output;

    /// Makes the requests, and reads their replies.
    fn run(self, bank: &impl BankApi) -> impl Future<Output = Self::Output> + Send;
}

/// Why a read from the bank gave nothing to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Missing,
    /// The bank will not show it: for this customer, or to the gateway at all.
    Forbidden,
    Rejected,
    Busy {
        wait_secs: u32,
    },
    Unavailable,
}

impl Fault {
    /// For a request that the agent's arguments have no part in, so that no fault is the agent's.
    fn outage(self) -> Refusal {
        if let Self::Busy { .. } = self { self.into() } else { Refusal::bank_unavailable() }
    }
}

fn busy(wait_secs: u32) -> String {
    format!("The bank's systems are busy, and nothing was done. Ask again in {wait_secs} seconds.")
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Missing | Fault::Forbidden => Self::new(
                Code::NotFound,
                "The customer has nothing with that id. List what they have, and choose from it.",
            ),
            Fault::Rejected => Self::new(
                Code::BankRefused,
                "The bank did not accept these arguments. Check them against the action's description.",
            ),
            Fault::Busy { wait_secs } => {
                Self::new(Code::BankUnavailable, busy(wait_secs)).retry_after(wait_secs)
            }
            Fault::Unavailable => Self::bank_unavailable(),
        }
    }
}

fn misfit(bank: &impl BankApi, what: &str) -> Fault {
    bank.misfit(what);
    Fault::Unavailable
}

/// A reply that is a bare list appears as `items`, since fields and results start at an object.
fn read_reply(bank: &impl BankApi, reply: BankReply) -> Result<Value, Fault> {
    match reply {
        BankReply::Answered { status: 200..=299, body, .. } => {
            rooted(body).ok_or_else(|| misfit(bank, "a reply is not a JSON object or list"))
        }
        BankReply::Answered { status: 404 | 410, .. } => Err(Fault::Missing),
        BankReply::Answered { status: 403, .. } => Err(Fault::Forbidden),
        BankReply::Answered { status: 400 | 409 | 422, .. } => Err(Fault::Rejected),
        BankReply::Busy { wait_secs } => Err(Fault::Busy { wait_secs }),
        _ => Err(Fault::Unavailable),
    }
}

async fn fetch(bank: &impl BankApi, request: &RequestTemplate, values: &SlotValues) -> Result<Value, Fault> {
    read_reply(bank, bank.send(&request.fill(values).ok_or(Fault::Missing)?).await)
}

/// Where most APIs put an error, and where they say that there was none.
const ERROR_MEMBERS: [&str; 2] = ["error", "errors"];
const SUCCESS_MEMBERS: [&str; 2] = ["success", "ok"];

/// Holds a 2xx reply to the fields that the catalog declares for it. One that lacks any, or reports an error, says
/// nothing of the customer: read as it stands, it would pass for "no accounts" or "not theirs".
fn require<'f>(
    bank: &impl BankApi,
    what: &str,
    reply: &Value,
    declared: impl IntoIterator<Item = &'f Field>,
) -> Result<(), Fault> {
    let declared: Vec<&Field> = declared.into_iter().collect();
    let missing: Vec<&Field> = declared.iter().copied().filter(|field| !field.is_in(reply)).collect();
    if !missing.is_empty() {
        return Err(lacks(bank, what, missing));
    }
    require_success(bank, what, reply, declared)
}

/// A catalog that reads `error` or `success` itself expects them, as in a failed payment's details.
fn require_success<'f>(
    bank: &impl BankApi,
    what: &str,
    reply: &Value,
    declared: impl IntoIterator<Item = &'f Field>,
) -> Result<(), Fault> {
    let is_verdict =
        |field: &Field| ERROR_MEMBERS.iter().chain(&SUCCESS_MEMBERS).any(|name| field.starts_at(name));
    if reports_error(reply) && !declared.into_iter().any(is_verdict) {
        return Err(misfit(bank, &format!("the reply to {what} is a 2xx, but reports an error")));
    }
    Ok(())
}

/// Names the fields and never a value, since the log must hold none of the customer's data.
fn lacks<'f>(bank: &impl BankApi, what: &str, missing: impl IntoIterator<Item = &'f Field>) -> Fault {
    let names: Vec<String> = missing.into_iter().map(|field| format!("`{field}`")).collect();
    misfit(bank, &format!("the reply to {what} lacks {}", names.join(", ")))
}

/// Whether a 2xx reply is an error in the way that most APIs write one, whatever else it holds.
fn reports_error(body: &Value) -> bool {
    let says_something = |member: &Value| match member {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_str() != "0",
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
    };
    ERROR_MEMBERS.iter().filter_map(|name| body.get(name)).any(says_something)
        || SUCCESS_MEMBERS.iter().any(|name| body.get(name) == Some(&Value::Bool(false)))
}

fn rooted(body: Value) -> Option<Value> {
    match body {
        Value::Object(_) => Some(body),
        Value::Array(_) => Some(Value::from_iter([("items", body)])),
        _ => None,
    }
}

/// One page of a list from the bank's API.
struct Page {
    body: Value,
    /// The bank's cursor for the next one.
    next: Option<String>,
}

/// `None` where the bank says that there is nothing to list.
async fn fetch_page(
    bank: &impl BankApi,
    request: &RequestTemplate,
    values: &SlotValues,
) -> Result<Option<Page>, Fault> {
    let mut reply = bank.send(&request.fill(values).ok_or(Fault::Missing)?).await;
    let headers = match &mut reply {
        BankReply::Answered { status: 204, .. } => return Ok(None),
        BankReply::Answered { headers, .. } => std::mem::take(headers),
        _ => HeaderMap::new(),
    };
    let body = read_reply(bank, reply)?;
    let next = request.next_page.as_ref().and_then(|next| next.cursor(values, &headers, &body));
    Ok(Some(Page { body, next }))
}

/// Every page of a read, for each of the customer's owner ids if it names one.
async fn gather(
    bank: &impl BankApi,
    request: &RequestTemplate,
    values: &SlotValues,
    owners: &[String],
) -> Result<Vec<Value>, Fault> {
    let variants = if request.is_for_each_owner() {
        owners.iter().map(|owner| values.clone().with("owner.id", owner.as_str())).collect()
    } else {
        vec![values.clone()]
    };
    let mut pages = Vec::new();
    for mut values in variants {
        for number in 1.. {
            let Some(Page { body, next }) = fetch_page(bank, request, &values).await? else { break };
            pages.push(body);
            match next {
                None => break,
                Some(_) if number >= MAX_PAGES => return Err(misfit(bank, "a list runs past 20 pages")),
                Some(cursor) => values.set("cursor", cursor),
            }
        }
    }
    Ok(pages)
}
