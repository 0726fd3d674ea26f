//! Sending the webhooks that wait in the store to the bank, in the Standard Webhooks format. Every node does this, and
//! a lease keeps two nodes from sending the same message at once.

mod events;

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::{SignedDuration, Timestamp};
use procura_store::{OutboxMessage, Store, WebhookQueue};
use reqwest::{Client, header};
use secrecy::ExposeSecret;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use url::Url;

pub(crate) use self::events::announce;
use crate::clock::Clock;
use crate::config::{Config, WebhookConfig};
use crate::error::StartError;
use crate::http_client;
use crate::retry::{back_off, pause};

const POLL_EVERY: Duration = Duration::from_millis(250);
const BATCH_SIZE: u16 = 32;
const AT_ONCE: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a node has a message to itself. This covers the commit of the lease, and then one request.
const LEASE: SignedDuration = SignedDuration::from_secs(30);
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(72);

/// A message that this node is to send. Its place is what bounds how many there are.
struct Leased {
    message: OutboxMessage,
    _place: Option<OwnedSemaphorePermit>,
}

/// Sends the webhooks that wait in the store.
pub(crate) struct Webhooks {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) receiver: WebhookReceiver,
}

/// The bank's endpoint for webhooks, and the key that they are signed with.
pub(crate) struct WebhookReceiver {
    queue: WebhookQueue,
    client: Client,
    url: Url,
    key: hmac::Key,
}

impl WebhookReceiver {
    /// The receivers that the configuration names: one for events, and one for conversations.
    pub(crate) fn all(config: &Config) -> Result<Vec<Self>, StartError> {
        let of_events = config.file.webhooks.iter().map(|table| (WebhookQueue::Events, "webhooks", table));
        let of_conversations = config.file.conversations.iter().flat_map(|table| &table.webhook);
        of_events
            .chain(
                of_conversations.map(|table| (WebhookQueue::Conversations, "conversations.webhook", table)),
            )
            .map(|(queue, name, table)| Self::new(config, queue, name, table))
            .collect()
    }

    fn new(
        config: &Config,
        queue: WebhookQueue,
        name: &str,
        table: &WebhookConfig,
    ) -> Result<Self, StartError> {
        let secret = config.secret(&table.secret)?;
        let key =
            secret.expose_secret().strip_prefix("whsec_").and_then(|key| BASE64_STANDARD.decode(key).ok());
        let key = key.filter(|key| (24..=64).contains(&key.len())).ok_or_else(|| {
            let text = "secret must be whsec_ and then 24 to 64 random bytes in base64. \
                        Make one with `echo whsec_$(openssl rand -base64 32)`";
            StartError::Setting(format!("{name}.{text}"))
        })?;
        let proxy = config.proxy(table.proxy.as_ref())?;
        Ok(Self {
            queue,
            client: http_client::build(config, &table.ca, proxy.as_ref(), TIMEOUT, |builder| builder)?,
            url: table.url.get().clone(),
            key: hmac::Key::new(hmac::HMAC_SHA256, &key),
        })
    }

    /// Posts a message once. Every attempt has the same id and body, under a timestamp and signature of its own.
    async fn send(&self, message: &OutboxMessage, now: Timestamp) -> Result<(), String> {
        let OutboxMessage { id, body, .. } = message;
        let timestamp = now.as_second();
        let signature = hmac::sign(&self.key, format!("{id}.{timestamp}.{body}").as_bytes());
        let request = self
            .client
            .post(self.url.clone())
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
        let status = request.body(body.clone()).send().await.map_err(http_client::cause)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}")) }
    }
}

impl Webhooks {
    /// Keeps up to [`AT_ONCE`] messages on their way, so that a slow one holds up no other.
    pub(crate) async fn deliver_until(&self, stop: &CancellationToken) {
        let (leased, mut to_send) = mpsc::unbounded_channel();
        let places = Arc::new(Semaphore::new(AT_ONCE));
        let lease = async move {
            while pause(POLL_EVERY, stop).await {
                while !stop.is_cancelled()
                    && self.lease_batch(&places, &leased).await == usize::from(BATCH_SIZE)
                {}
            }
        };
        let send = async {
            let mut on_their_way = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(leased) = to_send.recv() => on_their_way.push(self.deliver_one(leased)),
                    Some(()) = on_their_way.next() => {}
                    else => break,
                }
            }
        };
        tokio::join!(lease, send);
    }

    /// A lease runs from now, so none is taken for a message that would have to wait for a place.
    async fn lease_batch(&self, places: &Arc<Semaphore>, leased: &mpsc::UnboundedSender<Leased>) -> usize {
        let Ok(mut taken) = Arc::clone(places).acquire_many_owned(BATCH_SIZE.into()).await else { return 0 };
        let now = self.clock.now();
        // While the store is down, every call logs that already.
        let due = self.store.lease_webhooks(self.receiver.queue, now, now + LEASE, BATCH_SIZE).await;
        let hand_over = |message| leased.send(Leased { message, _place: taken.split(1) });
        due.into_iter().flatten().map(hand_over).filter(Result::is_ok).count()
    }

    async fn deliver_one(&self, leased: Leased) {
        let message = &leased.message;
        let id = &message.id;
        let attempts = message.attempts;
        let failure = self.receiver.send(message, self.clock.now()).await.err();
        let retry_at = failure.and_then(|cause| {
            let retry_at = next_attempt(message, self.clock.now());
            match retry_at {
                Some(at) => tracing::warn!(id, attempts, cause, %at, "a webhook will be sent again"),
                None => tracing::error!(id, attempts, cause, of = %message.created_at, "a webhook is given up; its record remains"),
            }
            retry_at
        });
        if let Err(error) = self.store.settle_message(message, retry_at).await {
            tracing::error!(%error, id, "a webhook may be sent again when its lease ends");
        }
    }
}

fn next_attempt(message: &OutboxMessage, now: Timestamp) -> Option<Timestamp> {
    (now.duration_since(message.created_at) < GIVE_UP_AFTER).then(|| now + back_off(message.attempts))
}
