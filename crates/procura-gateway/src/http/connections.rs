//! Who may hold a connection. When there is no room, one that waits for its client or is a stranger's gives way, so that
//! neither can keep a customer or an agent out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::request::Parts;
use procura_rules::{Code, Refusal};
use procura_service::config::{NetworkConfig, TrustedProxies};
use procura_service::limits::Address;
use tokio_util::sync::CancellationToken;

/// How long a connection is left for its request, before one from an address with no fewer may take its place.
const GRACE: Duration = Duration::from_millis(100);
/// The longest that a client may take over a request and its reply. Shorter waits bound each part but the reading.
const STALLED_AFTER: Duration = Duration::from_secs(300);
const LOOK_EVERY: Duration = Duration::from_secs(30);

type Open = HashMap<Address, Vec<Arc<Connection>>>;

pub(crate) struct Connections {
    most: usize,
    most_of_an_address: usize,
    /// These speak for many, so they may have them all.
    proxies: TrustedProxies,
    open: Mutex<Open>,
}

/// It is in the extensions of each of its requests.
pub(crate) struct Connection {
    state: Mutex<State>,
    evicted: CancellationToken,
}

#[derive(Clone, Copy)]
struct State {
    /// Since it was opened, or its last request or reply began.
    since: Instant,
    /// Whether the gateway has a whole request to answer.
    is_busy: bool,
    /// Whether that request is within the limits of a grant or a signed-in browser.
    is_known: bool,
}

impl State {
    fn waiting() -> Self {
        Self { since: Instant::now(), is_busy: false, is_known: false }
    }
}

/// A connection's place, until this is dropped.
pub(super) struct Place {
    pub(super) connection: Arc<Connection>,
    address: Address,
    among: Arc<Connections>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connections {
    pub(crate) fn new(network: &NetworkConfig) -> Arc<Self> {
        Arc::new(Self {
            most: network.connections.get(),
            most_of_an_address: network.connections_per_address.get(),
            proxies: network.trusted_proxies.clone(),
            open: Mutex::default(),
        })
    }

    pub(super) fn admit(self: &Arc<Self>, peer: IpAddr) -> Result<Place, Refusal> {
        let (mut open, address) = (lock(&self.open), Address::from(peer));
        let own = open.get(&address).map_or(0, Vec::len);
        if own >= self.most_of_an_address && !self.proxies.has(peer) {
            evict(&mut open, own, |other| other == address).ok_or_else(|| {
                let text =
                    format!("This is over the limit of {own} connections from one address. Use fewer.");
                Refusal::new(Code::RateLimited, text).retry_after(1)
            })?;
        } else if open.values().map(Vec::len).sum::<usize>() >= self.most {
            evict(&mut open, own, |_| true).ok_or_else(|| {
                let text = format!(
                    "This node has reached its limit of {} connections. Try again shortly.",
                    self.most
                );
                Refusal::new(Code::Unavailable, text).retry_after(1)
            })?;
        }
        let connection =
            Arc::new(Connection { state: Mutex::new(State::waiting()), evicted: CancellationToken::new() });
        open.entry(address).or_default().push(Arc::clone(&connection));
        Ok(Place { connection, address, among: Arc::clone(self) })
    }
}

/// Closes one of the address that has the most: an idle one before a busy one, and then the oldest. `own` is how many
/// the newcomer's address has.
fn evict(open: &mut Open, own: usize, is_among: impl Fn(Address) -> bool) -> Option<()> {
    let (now, among) = (Instant::now(), open.iter().filter(|(address, _)| is_among(**address)));
    let all = among.flat_map(|(address, held)| {
        held.iter().map(move |connection| (held.len(), *lock(&connection.state), *address, connection))
    });
    let (.., address, connection) = all
        .filter(|(_, state, ..)| !(state.is_busy && state.is_known))
        .filter(|(count, state, ..)| state.since + GRACE <= now || *count > own + 1)
        .max_by_key(|(count, state, ..)| (*count, !state.is_busy, Reverse(state.since)))?;
    let connection = Arc::clone(connection);
    connection.evicted.cancel();
    remove(open, address, &connection);
    Some(())
}

fn remove(open: &mut Open, address: Address, connection: &Arc<Connection>) {
    if let Some(held) = open.get_mut(&address) {
        held.retain(|other| !Arc::ptr_eq(other, connection));
        if held.is_empty() {
            open.remove(&address);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        remove(&mut lock(&self.among.open), self.address, &self.connection);
    }
}

impl Connection {
    pub(super) fn wait_for_client(&self) {
        *lock(&self.state) = State::waiting();
    }

    pub(super) fn work(&self) {
        lock(&self.state).is_busy = true;
    }

    /// Keeps it from being closed while its present request is answered.
    pub(crate) fn keep(parts: &Parts) {
        parts.extensions.get::<Arc<Self>>().inspect(|connection| lock(&connection.state).is_known = true);
    }

    fn has_stalled(&self) -> bool {
        let state = lock(&self.state);
        !state.is_busy && state.since.elapsed() >= STALLED_AFTER
    }

    /// Returns when it is to be closed.
    pub(super) async fn is_over(&self) {
        let stalled = async {
            while !self.has_stalled() {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        self.evicted.run_until_cancelled(stalled).await;
    }
}
