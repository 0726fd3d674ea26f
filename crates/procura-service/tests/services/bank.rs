//! A bank's API with one customer, who has two accounts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub(crate) const CUSTOMER: &str = "cus_1";
/// The account that the customer shares with their agent.
pub(crate) const CHECKING: &str = "acc_1";
/// The account that they keep to themselves.
pub(crate) const SAVINGS: &str = "acc_2";

pub(crate) struct TestBank {
    pub(crate) address: SocketAddr,
    balance_reads: Arc<AtomicUsize>,
}

impl TestBank {
    /// Serves on loopback until the test's runtime ends.
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let bank = Self { address: listener.local_addr().unwrap(), balance_reads: Arc::default() };
        let balance_reads = Arc::clone(&bank.balance_reads);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream, Arc::clone(&balance_reads)));
            }
        });
        bank
    }

    /// How many requests for a balance have reached the bank.
    pub(crate) fn balance_reads(&self) -> usize {
        self.balance_reads.load(Ordering::SeqCst)
    }
}

async fn answer(mut stream: TcpStream, balance_reads: Arc<AtomicUsize>) {
    let mut lines = BufReader::new(&mut stream).lines();
    let Some(request_line) = lines.next_line().await.unwrap() else { return };
    while lines.next_line().await.unwrap().is_some_and(|header| !header.is_empty()) {}

    let path = request_line.split([' ', '?']).nth(1).unwrap();
    let body = if let Some(id) = path.strip_prefix("/balances/") {
        balance_reads.fetch_add(1, Ordering::SeqCst);
        json!({ "id": id, "balance": 12_345 })
    } else if path == "/accounts" {
        json!({ "data": [account(CHECKING, "Checking"), account(SAVINGS, "Savings")] })
    } else {
        json!({ "name": "Ada Example", "status": "active" })
    };
    let response = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}");
    stream.write_all(response.as_bytes()).await.unwrap();
}

fn account(id: &str, name: &str) -> Value {
    json!({ "id": id, "name": name, "owner_id": CUSTOMER, "status": "open" })
}
