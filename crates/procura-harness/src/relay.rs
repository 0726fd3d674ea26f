//! A TCP relay that stands for the network between a node and its database.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use anyhow::Result;

/// How many reads from the server may be waiting out their delay on one connection.
const MAX_HELD: usize = 4096;

/// Passes connections on to a port on loopback, and holds each of the server's replies for a set time. It runs on threads
/// of its own until the process ends, since a runtime's timers are too coarse for a delay of a millisecond or two.
#[derive(Clone)]
pub struct Relay {
    /// The port on loopback at which it listens.
    pub port: u16,
    settings: Arc<RelaySettings>,
}

struct RelaySettings {
    server_port: AtomicU16,
    delay_micros: AtomicU64,
}

impl Relay {
    /// Starts a relay to the server at this port.
    pub fn start(server_port: u16, delay: Duration) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let settings = RelaySettings { server_port: server_port.into(), delay_micros: 0.into() };
        let relay = Self { port: listener.local_addr()?.port(), settings: Arc::new(settings) };
        relay.set_delay(delay);
        let settings = Arc::clone(&relay.settings);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // The client sees its connection close if the server is down.
                drop(pass_on(client, &settings));
            }
        });
        Ok(relay)
    }

    /// Changes how long each reply is held from now on.
    pub fn set_delay(&self, delay: Duration) {
        self.settings.delay_micros.store(delay.as_micros().try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
    }

    /// Sends new connections to another server, as a failover's change of address does.
    pub fn redirect(&self, server_port: u16) {
        self.settings.server_port.store(server_port, Ordering::Relaxed);
    }
}

fn pass_on(client: TcpStream, settings: &Arc<RelaySettings>) -> std::io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", settings.server_port.load(Ordering::Relaxed)))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let client = Arc::new(client);
    let server = Arc::new(server);
    let (hold, held) = sync_channel::<(Instant, Vec<u8>)>(MAX_HELD);

    // Whichever side fails or ends, the other is closed, and learns of it that way.
    let (from, to) = (Arc::clone(&client), Arc::clone(&server));
    std::thread::spawn(move || {
        each_read(&from, |bytes| (&*to).write_all(bytes).is_ok());
        drop(to.shutdown(Shutdown::Both));
    });
    let settings = Arc::clone(settings);
    std::thread::spawn(move || {
        let delay = || Duration::from_micros(settings.delay_micros.load(Ordering::Relaxed));
        each_read(&server, |bytes| hold.send((Instant::now() + delay(), bytes.to_vec())).is_ok());
    });
    std::thread::spawn(move || {
        for (due, bytes) in held {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if (&*client).write_all(&bytes).is_err() {
                break;
            }
        }
        drop(client.shutdown(Shutdown::Both));
    });
    Ok(())
}

/// Hands `take` whatever arrives, until the stream ends or it returns false.
fn each_read(mut stream: &TcpStream, mut take: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        if !buffer.get(..length).is_some_and(&mut take) {
            break;
        }
    }
}
