//! The load: connections that each send a request as soon as the last is answered. Every reply is checked.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const LAST_REPLY_WITHIN: Duration = Duration::from_secs(30);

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
    let connections = connections.min(callers.len());
    let end = Instant::now() + time;
    let waiting = RefCell::new(callers);
    let all: FuturesUnordered<_> = (0..connections).map(|_| run_connection(port, &waiting, end)).collect();
    tokio::time::timeout(time + LAST_REPLY_WITHIN, all.try_concat()).await.context("a reply never came")?
}

async fn run_connection(port: u16, waiting: &RefCell<LoadClients>, end: Instant) -> Result<Vec<Duration>> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
    stream.set_nodelay(true)?;
    let mut times = Vec::new();
    let mut reply = Vec::with_capacity(1 << 16);
    while Instant::now() < end {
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
