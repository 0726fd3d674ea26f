//! Too many requests and too many connections, and how another customer fares meanwhile.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use procura_sandbox::agent::{Agent, Reply};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::{Table, read};
use crate::client::{Connected, READ};
use crate::pause;

pub(super) fn port(connected: &Connected) -> Result<u16> {
    url::Url::parse(&connected.at(0).gateway)?.port().context("the node has no port")
}

/// From 127.0.0.`host`.
async fn connect(host: u8, port: u16) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(SocketAddr::from((Ipv4Addr::new(127, 0, 0, host), 0)))?;
    Ok(socket.connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await?)
}

/// The status line of the answer, which may come before the request has all gone.
pub(super) async fn exchange(host: u8, port: u16, request: &[u8]) -> Result<String> {
    let (mut stream, mut line) = (connect(host, port).await?, [0; 12]);
    let (mut reading, mut writing) = stream.split();
    let send = async {
        drop(writing.write_all(request).await);
        std::future::pending().await
    };
    tokio::select! {
        read = reading.read_exact(&mut line) => read?,
        never = send => never,
    };
    Ok(String::from_utf8_lossy(&line).into_owned())
}

/// Sends `count` requests, `at_once` at a time. Gives how many got 429, and the slowest of those.
async fn flood(
    count: usize,
    at_once: usize,
    request: impl Fn() -> reqwest::RequestBuilder,
) -> Result<(usize, Duration)> {
    let timed = |_| {
        let (request, start) = (request(), Instant::now());
        async move { Reply::of(request).await.map(|reply| (reply.status == 429).then(|| start.elapsed())) }
    };
    let replies: Vec<_> = stream::iter(0..count).map(timed).buffer_unordered(at_once).collect().await;
    let refusals: Vec<_> = replies.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    Ok((refusals.len(), refusals.into_iter().max().context("nothing was refused")?))
}

pub(super) async fn rates(
    table: &mut Table,
    quiet: &Connected,
    noisy: &Connected,
    piling: &Connected,
) -> Result<()> {
    let (path, nothing) = (format!("/api/{READ}"), json!({}));
    let from = |host: u8| {
        anyhow::Ok(
            quiet
                .customer
                .cluster
                .sandbox
                .http()?
                .local_address(Some(Ipv4Addr::new(127, 0, 0, host).into()))
                .build()?,
        )
    };
    let agent = Agent { http: from(4)?, ..piling.at(0) };
    let (refused, slowest) = flood(320, 320, || agent.post(&path).json(&nothing)).await?;
    table.row("320 calls at once on one grant: the slowest refusal", slowest, &format!("{refused} got 429"));

    let (agent, form) = (noisy.at(0), noisy.customer.disconnect_form().await?);
    let meanwhile = async {
        pause(100).await;
        table.time("In a flood on one grant, another customer's call", "200", read(quiet)).await?;
        let start = Instant::now();
        noisy.customer.press_disconnect(&form).await.map(|()| start.elapsed())
    };
    let (flooded, took) = tokio::join!(flood(6000, 256, || agent.post(&path).json(&nothing)), meanwhile);
    let (refused, slowest) = flooded?;
    table.row("In that flood, its own customer's Disconnect", took?, "done");
    table.row("6,000 calls on that grant: the slowest refusal", slowest, &format!("{refused} got 429"));

    let http = from(2)?;
    let (origin, metadata) =
        (format!("http://127.0.0.1:{}", port(quiet)?), json!({ "redirect_uris": ["http://127.0.0.1/"] }));
    let (refused, slowest) =
        flood(1200, 64, || http.post(format!("{origin}/oauth/register")).json(&metadata)).await?;
    table.row(
        "1,200 registrations from one address: the slowest refusal",
        slowest,
        &format!("{refused} got 429"),
    );
    let form = piling.customer.disconnect_form().await?;
    let meanwhile = async {
        pause(500).await;
        let pressed = async { piling.customer.press_disconnect(&form).await.map(|()| "done".to_owned()) };
        table.time("In a flood of unknown tokens, a Disconnect", "done", pressed).await
    };
    let (flooded, pressed) = tokio::join!(
        flood(60_000, 200, || http.post(format!("{origin}{path}")).bearer_auth("unknown")),
        meanwhile
    );
    let (refused, slowest) = pressed.and(flooded)?;
    table.row(
        "60,000 requests from one address: the slowest refusal",
        slowest,
        &format!("{refused} got 429"),
    );
    Ok(())
}

/// Each sends most of the largest head that is allowed, or that and most of the largest body, and then waits.
pub(super) async fn connections(table: &mut Table, quiet: &Connected) -> Result<()> {
    let (port, padding) = (port(quiet)?, "x".repeat(60_000));
    let request = format!(
        "POST /oauth/register HTTP/1.1\r\nhost: localhost\r\nx: {padding}\r\ncontent-length: 65000\r\n\r\n{padding}"
    );
    for (what, count, hosts, most) in [
        ("5,120 slow connections from one address", 5120, 3..4, 512),
        ("10,240 slow connections from 40 addresses", 10_240, 10..50, 1024),
    ] {
        let mut open = JoinSet::new();
        for (host, bytes) in
            hosts.cycle().zip([padding.len(), padding.len(), request.len()].into_iter().cycle()).take(count)
        {
            let mut stream = connect(host, port).await?;
            drop(stream.write_all(request.as_bytes().get(..bytes).unwrap_or_default()).await);
            open.spawn(async move { drop(stream.read_u8().await) });
            while open.try_join_next().is_some() {}
        }
        let last = Instant::now();
        while open.len() > most {
            open.join_next().await;
        }
        table.row(
            &format!("{what}: the last"),
            last.elapsed(),
            &format!("{} refused or closed", count - open.len()),
        );
        ensure!(open.len() > most / 2, "too few were held for the next row to mean anything");
        let fresh = exchange(1, port, b"GET /readyz HTTP/1.1\r\nhost: localhost\r\n\r\n");
        table.time("While the rest are held, somebody else's request", "200", fresh).await?;
    }
    Ok(())
}
