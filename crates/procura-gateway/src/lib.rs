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
mod disconnect;
mod fetch;
mod guesses;
pub mod http;
pub mod keys;
mod login;
mod mcp;
mod oauth;
mod pages;
mod pap;
mod perform;
mod rates;
mod recovery;
mod rest;
mod secret;
mod urls;
mod webhooks;
mod x401;

use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use procura_formats::webauthn::RelyingParty;
use procura_rules::{Catalog, Rules};
use procura_store::{Announce, Store, StoreError};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use crate::back_office::BackOffice;
pub use crate::clock::Clock;
use crate::config::Config;
use crate::keys::Keys;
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
    rules: Rules,
    store: Store,
    clock: Clock,
    keys: Keys,
    urls: Urls,
    brand: config::Brand,
    browser_origins: Vec<config::BrowserOrigin>,
    tls: Option<http::Tls>,
    bank: bank::BankApi,
    provider: login::Provider,
    fetcher: fetch::Fetcher,
    verifier: x401::Verifier,
    sign_in: config::SignIn,
    tokens: authenticate::TokenCache,
    customers: call::CustomerCache,
    delegations: pap::Delegations,
    uploads: http::Uploads,
    rates: rates::Rates,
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

impl Gateway {
    /// Reads the secrets and keys, and opens the store.
    pub async fn start(config: Config, clock: Clock) -> Result<Self, StartError> {
        let keys = Keys::load(&config.path(&config.file.keys))?;
        let urls = Urls::new(&config.file.public_url);
        let bank = bank::BankApi::new(&config, keys.statement.clone())?;
        let provider = login::Provider::new(&config)?;
        let fetcher = fetch::Fetcher::new(&config)?;
        let (issuers, verifier) =
            (x401::issuers(&config)?, x401::Verifier::new(&config, &keys.request, urls.host())?);
        let tls = config.file.tls.as_ref();
        let tls = tls
            .map(|tls| http::Tls::load(&config.path(&tls.certificate), &config.path(&tls.key)))
            .transpose()?;
        let webhooks = webhooks::Webhooks::new(&config)?;
        let announce = webhooks.is_some().then_some::<Announce>(webhooks::announce);
        let store = Store::open_announcing(&config.database()?, announce).await?;

        let Config { file, catalog, limits, .. } = config;
        let rules = Rules {
            catalog,
            agents: file.agents,
            limits,
            origin: urls.origin().to_owned(),
            requires_dpop: file.sign_in.require_dpop,
            relying_party: RelyingParty { id: urls.host().to_owned(), origin: urls.origin().to_owned() },
            bank_timeout: bank.longest_timeout(),
            issuers,
            seal: keys.seal.clone(),
        };
        Ok(Self(Arc::new(Node {
            rates: rates::Rates::new(&file.rates),
            tokens: authenticate::TokenCache::new(),
            customers: call::CustomerCache::new(),
            delegations: pap::Delegations::new(),
            uploads: http::Uploads::new(),
            sign_in: file.sign_in,
            tasks: TaskTracker::new(),
            brand: file.bank,
            browser_origins: file.network.browser_origins,
            rules,
            store,
            clock,
            keys,
            urls,
            tls,
            bank,
            provider,
            fetcher,
            verifier,
            webhooks,
        })))
    }

    /// Serves until `stop`, then lets whatever is with the bank finish.
    pub async fn serve(
        self,
        listener: TcpListener,
        back_office: Option<BackOffice>,
        stop: CancellationToken,
    ) {
        let serving = http::serve(listener, http::router(&self), self.tls.clone(), stop.clone());
        let back_office = OptionFuture::from(back_office.map(|back_office| back_office.serve(&self, &stop)));
        tokio::join!(serving, back_office, self.recover(&stop), self.tidy(&stop), self.deliver(&stop));
        self.tasks.close();
        self.tasks.wait().await;
        self.record_tally().await;
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    fn catalog(&self) -> &Catalog {
        &self.rules.catalog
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
