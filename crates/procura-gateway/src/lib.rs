//! The Procura service.
//!
//! [`mcp`] and [`rest`] translate a request into a call, which takes one path: [`authenticate`], then in
//! [`call`] decide and admit, and only then [`bank`]. [`oauth`] and [`pages`] are where a grant is
//! made, a payment is signed and an agent is turned off. [`x401`] is where the customer proves who they are.
//! The bank's own systems call [`back_office`], and hear from [`webhooks`].

mod approval;
mod authenticate;
mod back_office;
mod bank;
mod call;
mod clock;
pub mod config;
mod fetch;
mod forward_auth;
mod guesses;
pub mod http;
pub mod keys;
mod limits;
pub mod live;
mod log;
mod login;
mod mcp;
mod notices;
mod oauth;
mod observe;
mod office;
mod pages;
mod pap;
mod perform;
mod recovery;
mod rest;
mod secret;
mod urls;
mod web_bot_auth;
mod webhooks;
mod x401;

use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use procura_rules::Catalog;
use procura_store::StoreError;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use crate::back_office::BackOffice;
pub use crate::clock::Clock;
use crate::config::Config;
use crate::keys::Keys;
pub use crate::office::{Access, Audited, Done, Erased, Office, OfficeError, Package, Wanted, look};
use crate::urls::Urls;

/// Why the gateway cannot start. It never quotes a secret.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Mistakes(#[from] procura_rules::source::Mistakes),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Other(String),
}

impl StartError {
    fn file(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::Other(format!("{}: {cause}", path.display()))
    }
}

/// One node. It keeps no state that matters: all of that is in the store.
#[derive(Clone)]
pub struct Gateway(Arc<Node>);

#[doc(hidden)]
pub struct Node {
    office: Office,
    browser_origins: Vec<config::BrowserOrigin>,
    tls: Option<http::Tls>,
    bank: bank::BankApi,
    login: login::CustomerLogin,
    fetcher: fetch::Fetcher,
    verifier: x401::Verifier,
    sign_in: config::SignIn,
    tokens: authenticate::TokenCache,
    customers: call::CustomerCache,
    delegations: pap::Delegations,
    readiness: http::Readiness,
    proxies: limits::Proxies,
    connections: Arc<http::Connections>,
    rates: limits::Rates,
    tallies: limits::Tallies,
    metrics: observe::Metrics,
    forward_auth: forward_auth::Table,
    shutdown: http::Shutdown,
    webhooks: Option<webhooks::Webhooks>,
    /// Work that must outlive the request that started it.
    tasks: TaskTracker,
}

impl Deref for Gateway {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl Deref for Node {
    type Target = Office;

    fn deref(&self) -> &Office {
        &self.office
    }
}

impl Gateway {
    /// Reads the secrets and keys, and opens the store.
    pub async fn start(mut config: Config, clock: Clock) -> Result<Self, StartError> {
        let keys = Keys::open(&config, clock.now())?;
        keys.check(clock.now())?;
        let tls = config.file.tls.as_ref();
        let tls = tls.map(|tls| http::Tls::load(&config.path(&tls.certificate), &config.path(&tls.key)));
        let gateway = Self(Arc::new(Node {
            bank: bank::BankApi::new(&config)?,
            login: login::CustomerLogin::new(&config)?,
            fetcher: fetch::Fetcher::new(&config)?,
            verifier: x401::Verifier::new(&config, &keys, clock.now())?,
            tls: tls.transpose()?,
            webhooks: webhooks::Webhooks::new(&config)?,
            proxies: config.file.network.trusted_proxies.clone(),
            connections: http::Connections::new(&config.file.network),
            rates: limits::Rates::new(&config.file.rates, &config.file.network),
            tallies: limits::Tallies::new(),
            tokens: authenticate::TokenCache::new(),
            customers: call::CustomerCache::new(),
            delegations: pap::Delegations::new(),
            readiness: http::Readiness::default(),
            sign_in: config.file.sign_in.clone(),
            tasks: TaskTracker::new(),
            metrics: observe::Metrics::new(),
            forward_auth: config.file.forward_auth.clone(),
            shutdown: http::Shutdown::new(&config),
            browser_origins: std::mem::take(&mut config.file.network.browser_origins),
            office: Office::with_keys(config, keys, clock).await?.unless_half_restored().await?,
        }));
        gateway.disconnect_contact_addresses().await?;
        Ok(gateway)
    }

    /// Serves until `stop`, then lets whatever is with the bank finish.
    pub async fn serve(
        self,
        listener: TcpListener,
        back_office: Option<BackOffice>,
        stop: CancellationToken,
    ) {
        let (asked, stop) = (stop, CancellationToken::new());
        let serving = http::serve_public(&self, listener, stop.clone());
        let back_office = OptionFuture::from(back_office.map(|back_office| back_office.serve(&self, &stop)));
        tokio::join!(
            self.shutdown.give_notice(&asked, &stop),
            serving,
            back_office,
            self.recover(&stop),
            self.tidy(&stop),
            self.deliver(&stop),
            self.deliver_notices(&stop),
            self.keep_log(&stop)
        );
        self.tasks.close();
        self.tasks.wait().await;
        self.record_tallies().await;
        self.save_activity().await;
        // What this leaves, the next node to start takes in.
        drop(self.advance_log().await);
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn bank_name(&self) -> &str {
        &self.brand.name
    }

    fn urls(&self) -> &Urls {
        &self.urls
    }

    /// Whether a web page at `origin` may call `/mcp`.
    fn allows_origin(&self, origin: &str) -> bool {
        origin == self.urls.origin() || self.browser_origins.iter().any(|allowed| allowed.admits(origin))
    }
}
