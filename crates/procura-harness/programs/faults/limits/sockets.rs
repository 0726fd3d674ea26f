//! Too many connections and uploads, on sockets of their own, and how somebody else fares meanwhile.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::ResultTable;
use crate::client::ConnectedAgent;

pub(super) fn port(connected: &ConnectedAgent) -> Result<u16> {
    url::Url::parse(&connected.at(0).gateway)?.port().context("the node has no port")
}

/// Connects to the node from the address 127.0.0.`host`.
async fn connect(host: u8, port: u16) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(SocketAddr::from((Ipv4Addr::new(127, 0, 0, host), 0)))?;
    Ok(socket.connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await?)
}

/// The status line of the answer, which may come before the request has all gone.
pub(super) async fn exchange(host: u8, port: u16, request: &[u8]) -> Result<String> {
    let mut stream = connect(host, port).await?;
    let mut line = [0; 12];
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

/// Starts too many uploads. Each declares a large body, and never sends it.
pub(super) async fn uploads(table: &mut ResultTable, agents: &[ConnectedAgent]) -> Result<()> {
    let mut open = Vec::new();
    let mut slowest = Default::default();
    let mut refused = 0;
    for connected in agents.iter().cycle().take(160) {
        let token = connected.agent.access_token.as_deref().unwrap_or_default();
        let head = format!(
            "POST /api/upload_document HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n\
             content-type: application/json\r\nexpect: 100-continue\r\ncontent-length: 5000000\r\n\r\n"
        );
        let start = Instant::now();
        let mut stream = connect(1, port(connected)?).await?;
        let mut line = [0; 12];
        stream.write_all(head.as_bytes()).await?;
        stream.read_exact(&mut line).await?;
        slowest = start.elapsed().max(slowest);
        refused += usize::from(line.ends_with(b"429"));
        open.push(stream);
    }
    ensure!(refused == 160 - 16, "{refused} of 160 uploads were refused");
    table.row("160 uploads at once", slowest, &format!("{refused} got 429"));
    Ok(())
}

/// Opens too many connections. Each sends most of the largest head that is allowed, some send most of the largest body
/// too, and then all wait.
pub(super) async fn connections(table: &mut ResultTable, quiet: &ConnectedAgent) -> Result<()> {
    let port = port(quiet)?;
    let padding = "x".repeat(60_000);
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
