//! Starting a node, and putting its routes and middleware together.

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use procura_service::clock::Clock;
use procura_service::config::Config;
use procura_service::error::StartError;
use procura_service::oidc::OidcClient;
use procura_service::wiring::{NodeSecrets, NodeServices, Services};

use crate::http::Tls;
use crate::http::connections::Connections;
use crate::http::shutdown::Shutdown;
use crate::middleware::{self, limits};
use crate::oidc_login::BrowserLogin;
use crate::state::{Gateway, GatewayParts, HttpState, ReloadState};
use crate::{forward_auth, health, log, mcp, oauth, pages, pap, rest, x401};

impl Gateway {
    /// Reads the secrets and keys, and opens the store.
    pub async fn start(config: Config, clock: Clock) -> Result<Self, StartError> {
        let secrets = NodeSecrets::load(&config, &clock)?;
        let tls = load_tls(&config)?;
        let provider = Arc::new(OidcClient::for_customers(&config)?);
        let reload = Arc::new(ReloadState {
            config_path: config.origin.clone(),
            fixed_settings: config.fixed_settings()?,
            trigger: Default::default(),
        });
        let (services, node) = NodeServices::start(&config, &clock, secrets).await?;
        let connections = Connections::new(&config.file.network);
        let http = http_state(config, &services, provider, tls, connections);
        Ok(Self(Arc::new(GatewayParts { services: Arc::new(services), node, http, reload })))
    }

    /// The same node under a reloaded configuration. It reads files, and so it blocks.
    pub(crate) fn reloaded(&self, config: Config) -> Result<Self, StartError> {
        let tls = load_tls(&config)?;
        let provider = Arc::new(OidcClient::for_customers(&config)?);
        let (services, node) = self.node.reloaded(&self.services, &config)?;
        let connections = self.http.connections.with_limits(&config.file.network);
        let http = http_state(config, &services, provider, tls, connections);
        let reload = Arc::clone(&self.reload);
        Ok(Self(Arc::new(GatewayParts { services: Arc::new(services), node, http, reload })))
    }
}

fn load_tls(config: &Config) -> Result<Option<Tls>, StartError> {
    let table = config.file.tls.as_ref();
    table.map(|tls| Tls::load(&config.path(&tls.certificate), &config.path(&tls.key))).transpose()
}

fn http_state(
    config: Config,
    services: &Services,
    provider: Arc<OidcClient>,
    tls: Option<Tls>,
    connections: Arc<Connections>,
) -> HttpState {
    HttpState {
        login: BrowserLogin::new(provider, services, config.public_url(), "procura_"),
        tls,
        shutdown: Shutdown::new(&config),
        connections,
        proxies: config.file.network.trusted_proxies,
        browser_origins: config.file.network.browser_origins,
        forward_auth: config.file.forward_auth,
        brand: config.brand,
    }
}

/// Of the layers on a route, the one that is added last sees a request first.
pub(crate) fn router(gateway: &Gateway) -> Router {
    let with_tokens = mcp::routes()
        .merge(rest::routes())
        .merge(pap::routes(gateway))
        .route_layer(from_fn_with_state(gateway.clone(), middleware::routes_with_tokens));
    let without_tokens = oauth::routes()
        .merge(rest::documents())
        .merge(pap::documents())
        .merge(x401::routes())
        .merge(log::routes())
        .route_layer(from_fn_with_state(gateway.clone(), limits::anonymous))
        .layer(from_fn(middleware::routes_without_tokens));
    Router::new()
        .merge(with_tokens)
        .merge(without_tokens)
        .merge(pages::routes(gateway))
        // These cost no more to answer than to refuse, and a rate limit would let anybody fail the load balancer's
        // checks.
        .route("/readyz", get(health::ready))
        .merge(forward_auth::routes())
        .route("/healthz", get("ok\n"))
        .layer(from_fn_with_state(gateway.clone(), middleware::every_route))
        .with_state(gateway.clone())
}
