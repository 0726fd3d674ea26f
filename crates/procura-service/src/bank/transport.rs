//! Connections to one of the bank's services. Every call uses these, so they are built on `hyper`: `reqwest` would add
//! a fifth to a call's cost.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls_platform_verifier::Verifier;
use tokio::net::TcpStream;
use tower::BoxError;
use tower::timeout::Timeout;
use tower::util::BoxCloneSyncService;

use crate::config::{Config, ServiceConfig};
use crate::error::StartError;
use crate::http_client::{self, IDLE_CONNECTIONS, IDLE_TIMEOUT};

/// An HTTP client that follows no redirect, uses no proxy, and sends nothing twice.
pub(super) type Transport = Client<Connector, Full<Bytes>>;
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub(super) fn new(tls: ClientConfig, timeout: Duration) -> Transport {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build(Connector::new(Timeout::new(connector, timeout / 2)))
}

/// The system's roots and the service's own, and the gateway's certificate if it has one for this service.
pub(super) fn tls(config: &Config, table: &str, service: &ServiceConfig) -> Result<ClientConfig, StartError> {
    let unfit = |error| StartError::Setting(format!("{error}. Check the files that [{table}] names"));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = service.ca.as_ref().map(|path| http_client::certificates(&config.path(path))).transpose()?;
    let verifier =
        Verifier::new_with_extra_roots(roots.unwrap_or_default(), Arc::clone(&provider)).map_err(unfit)?;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(unfit)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some(files) = &service.client_certificate else { return Ok(builder.with_no_client_auth()) };

    let certificate = config.path(&files.certificate);
    let key = config.path(&files.key);
    let private = PrivateKeyDer::from_pem_slice(&http_client::pem(&key)?).map_err(|_| {
        let problem =
            format!("this must be a PEM certificate, and {} its PEM key, with no passphrase", key.display());
        StartError::file(&certificate, problem)
    })?;
    builder.with_client_auth_cert(http_client::certificates(&certificate)?, private).map_err(unfit)
}
