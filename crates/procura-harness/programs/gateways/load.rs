//! The load: connections that each send a request as soon as the last is answered. Every reply is checked.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const LAST_REPLY_WITHIN: Duration = Duration::from_secs(30);
/// How long a load in the background runs before the work beside it begins.
const HEAD_START: Duration = Duration::from_millis(300);
const BACKGROUND_AT_MOST: Duration = Duration::from_mins(10);

/// One client of the load. It has at most one request under way.
pub(crate) trait LoadClient {
    fn request(&mut self) -> Result<String>;

    /// Whether this is the right answer to its last request.
    fn accepts(&mut self, body: &str) -> bool;
}

pub(crate) type LoadClients = VecDeque<Box<dyn LoadClient>>;

/// The callers take turns. Returns how long each call took.
pub(crate) async fn run(
    port: u16,
    callers: LoadClients,
    connections: usize,
    time: Duration,
) -> Result<Vec<Duration>> {
    let end = Instant::now() + time;
    run_while(port, callers, connections, time, &|| Instant::now() < end).await
}

/// Keeps every caller busy for as long as `work` takes. Returns its result, and how long each of their calls took.
pub(crate) async fn run_beside<T>(
    port: u16,
    callers: LoadClients,
    work: impl Future<Output = Result<T>>,
) -> Result<(T, Vec<Duration>)> {
    let is_working = Cell::new(true);
    let work = async {
        tokio::time::sleep(HEAD_START).await;
        work.await.inspect(|_| is_working.set(false))
    };
    let goes_on = || is_working.get();
    tokio::try_join!(work, run_while(port, callers, usize::MAX, BACKGROUND_AT_MOST, &goes_on))
}

/// The time, in microseconds, within which this many of each thousand calls were answered.
pub(crate) fn percentile_micros(times: &mut [Duration], per_thousand: usize) -> f64 {
    times.sort_unstable();
    times.get(times.len() * per_thousand / 1000).map_or(f64::NAN, |time| time.as_secs_f64() * 1e6)
}

async fn run_while(
    port: u16,
    callers: LoadClients,
    connections: usize,
    at_most: Duration,
    goes_on: &impl Fn() -> bool,
) -> Result<Vec<Duration>> {
    let connections = connections.min(callers.len());
    let waiting = RefCell::new(callers);
    let all: FuturesUnordered<_> =
        (0..connections).map(|_| run_connection(port, &waiting, goes_on)).collect();
    tokio::time::timeout(at_most + LAST_REPLY_WITHIN, all.try_concat()).await.context("a reply never came")?
}

async fn run_connection(
    port: u16,
    waiting: &RefCell<LoadClients>,
    goes_on: &impl Fn() -> bool,
) -> Result<Vec<Duration>> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
    stream.set_nodelay(true)?;
    let mut times = Vec::new();
    let mut reply = Vec::with_capacity(1 << 16);
    while goes_on() {
        let mut caller = waiting.borrow_mut().pop_front().context("no caller is free")?;
        let request = caller.request()?;
        let start = Instant::now();
        stream.write_all(request.as_bytes()).await?;
        reply.clear();
        let body = loop {
            ensure!(stream.read_buf(&mut reply).await? > 0, "the server closed the connection");
            if let Some(body) = body(&reply)? {
                break body;
            }
        };
        times.push(start.elapsed());
        ensure!(caller.accepts(body), "a reply is wrong: {body}");
        waiting.borrow_mut().push_back(caller);
    }
    Ok(times)
}

/// The reply's body, or `None` until all of it has come.
fn body(reply: &[u8]) -> Result<Option<&str>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(reply)? else { return Ok(None) };
    let length = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let length: usize = str::from_utf8(length.context("a reply has no length")?.value)?.parse()?;
    let Some(body) = reply.get(start..start + length).map(str::from_utf8).transpose()? else {
        return Ok(None);
    };
    ensure!(head.code == Some(200), "a reply has the status {:?}: {body}", head.code);
    Ok(Some(body))
}
