//! Accepting connections, with or without TLS, within bounds.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::StartError;

const MAX_CONNECTIONS: usize = 10_000;
const MAX_HEAD_BYTES: usize = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// This bounds an idle connection too, so it is longer than the 60 seconds for which proxies keep one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(65);
/// Longer than a call that waits for a slow bank takes, with the default time-out.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Both files are PEM. The certificate's has its chain after it.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, StartError> {
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.map_err(|error| StartError::file(certificate, error))?;
        let private = PrivateKeyDer::from_pem_file(key)
            .map_err(|_| StartError::file(key, "there is no PEM private key here"))?;
        let builder = rustls::ServerConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ));
        let config = builder
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private));
        Ok(Self(Arc::new(config.map_err(|error| StartError::file(certificate, error))?).into()))
    }
}

/// Serves until `stop`, then gives open requests time to finish.
pub async fn serve(listener: TcpListener, router: Router, tls: Option<Tls>, stop: CancellationToken) {
    let (places, open) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), GracefulShutdown::new());
    let accept = || async { (Arc::clone(&places).acquire_owned().await, listener.accept().await) };
    while let Some((place, accepted)) = stop.run_until_cancelled(accept()).await {
        let Ok((stream, _)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "could not accept a connection"))
        else {
            // Out of file descriptors, most likely. Trying again at once would only spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        drop(stream.set_nodelay(true));
        let (router, tls, watcher) = (router.clone(), tls.clone(), open.watcher());
        tokio::spawn(async move {
            match tls {
                None => converse(stream, router, watcher).await,
                Some(Tls(acceptor)) => {
                    if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
                        converse(stream, router, watcher).await;
                    }
                }
            }
            drop(place);
        });
    }
    drop(listener);
    if timeout(DRAIN_TIMEOUT, open.shutdown()).await.is_err() {
        tracing::warn!("some requests did not finish in time, and are cut off");
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    watcher: Watcher,
) {
    let mut builder = auto::Builder::new(TokioExecutor::new()).http1_only();
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let connection = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    // A client that hangs up or sends nonsense is no news.
    drop(watcher.watch(connection).await);
}
