//! What every outgoing request has in common.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use reqwest::{Certificate, Client, ClientBuilder, Response};

use crate::StartError;
use crate::config::Config;

/// A client that goes only where it is sent, once: no redirect, no proxy variable, no retry.
pub(crate) fn build<'a>(
    config: &Config,
    roots: impl IntoIterator<Item = &'a PathBuf>,
    timeout: Duration,
    customize: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<Client, StartError> {
    let mut builder = Client::builder()
        .user_agent(concat!("procura/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .no_proxy()
        .pool_max_idle_per_host(256)
        // Below the five seconds for which many servers keep a connection. A write on one that is being
        // closed has an unknown outcome.
        .pool_idle_timeout(Duration::from_secs(4))
        .connect_timeout(timeout / 2)
        .timeout(timeout);
    for path in roots.into_iter().map(|path| config.path(path)) {
        let pem = std::fs::read(&path).map_err(|error| StartError::file(&path, error))?;
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        builder = builder.tls_certs_merge(
            roots.ok_or_else(|| StartError::file(&path, "there is no PEM certificate here"))?,
        );
    }
    customize(builder).build().map_err(|error| StartError::Other(cause(error)))
}

/// `None` where the body is larger than `max_bytes`, or breaks off.
pub async fn body(response: Response, max_bytes: usize) -> Option<axum::body::Bytes> {
    Some(Limited::new(reqwest::Body::from(response), max_bytes).collect().await.ok()?.to_bytes())
}

/// Why a request failed, without its URL, which may hold a customer's identifiers.
pub(crate) fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
