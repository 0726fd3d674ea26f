//! Who may hold a connection. When there is no room, one that only waits for its client gives way, so that slow and
//! idle clients cannot keep anybody out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use procura_rules::{Code, Refusal};
use tokio_util::sync::CancellationToken;

use crate::config::Network;
use crate::limits::{Address, Proxies};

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
    proxies: Proxies,
    open: Mutex<Open>,
}

pub(super) struct Connection {
    /// Since when it has waited for its client. `None` while the gateway has a whole request to answer.
    waits_since: Mutex<Option<Instant>>,
    evicted: CancellationToken,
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
    pub(crate) fn new(network: &Network) -> Arc<Self> {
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
        let waits_since = Mutex::new(Some(Instant::now()));
        let connection = Arc::new(Connection { waits_since, evicted: CancellationToken::new() });
        open.entry(address).or_default().push(Arc::clone(&connection));
        Ok(Place { connection, address, among: Arc::clone(self) })
    }
}

/// Closes the longest waiting of the address that has the most. `own` is how many the newcomer's has.
fn evict(open: &mut Open, own: usize, is_among: impl Fn(Address) -> bool) -> Option<()> {
    let now = Instant::now();
    let waiting = open.iter().filter(|(address, _)| is_among(**address)).flat_map(|(address, held)| {
        held.iter()
            .filter_map(move |connection| Some((held.len(), connection.waited(now)?, *address, connection)))
    });
    let (.., address, connection) = waiting
        .filter(|(count, waited, ..)| *waited >= GRACE || *count > own + 1)
        .max_by_key(|(count, waited, ..)| (*count, *waited))?;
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
        *lock(&self.waits_since) = Some(Instant::now());
    }

    pub(super) fn work(&self) {
        *lock(&self.waits_since) = None;
    }

    fn waited(&self, now: Instant) -> Option<Duration> {
        lock(&self.waits_since).map(|since| now.saturating_duration_since(since))
    }

    /// Returns when it is to be closed.
    pub(super) async fn is_over(&self) {
        let stalled = async {
            while self.waited(Instant::now()).is_none_or(|waited| waited < STALLED_AFTER) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        self.evicted.run_until_cancelled(stalled).await;
    }
}
