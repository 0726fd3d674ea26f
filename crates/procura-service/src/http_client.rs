//! What every outgoing request has in common.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use procura_formats::jose::KeySet;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Response};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::de::DeserializeOwned;

use crate::config::Config;
use crate::error::StartError;

pub(crate) const USER_AGENT: &str = concat!("procura/", env!("CARGO_PKG_VERSION"));
pub(crate) const IDLE_CONNECTIONS: usize = 256;
/// Below the five seconds for which many servers keep a connection. A write on one that is being closed has an
/// unknown outcome.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A client that goes only where it is sent, once: no redirect, no proxy variable, no retry.
pub(crate) fn build<'a>(
    config: &Config,
    roots: impl IntoIterator<Item = &'a PathBuf>,
    timeout: Duration,
    customize: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<Client, StartError> {
    let mut builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .no_proxy()
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .connect_timeout(timeout / 2)
        .timeout(timeout);
    for path in roots {
        let roots = certificates(&config.path(path))?;
        builder = builder.tls_certs_merge(roots.iter().filter_map(|root| Certificate::from_der(root).ok()));
    }
    customize(builder).build().map_err(|error| StartError::Setting(cause(error)))
}

/// The certificates in a PEM file. It fails if there are none.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, StartError> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(&pem(path)?).map(Result::ok).collect();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| StartError::file(path, "there is no PEM certificate here"))
}

/// The bytes of a PEM file, without any byte-order mark.
pub fn pem(path: &Path) -> Result<Vec<u8>, StartError> {
    let bytes = std::fs::read(path).map_err(|error| StartError::file(path, error))?;
    Ok(without_mark(&bytes).to_vec())
}

/// Parses a reply's body. `None` where it is empty or not JSON.
pub(crate) fn json<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    serde_json::from_slice(without_mark(body)).ok()
}

/// Windows' editors and servers put a byte-order mark before UTF-8.
fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes)
}

/// A request to a token endpoint, with the client's secret where RFC 6749 section 2.3.1 allows it.
pub(crate) fn as_oauth_client(
    request: RequestBuilder,
    form: &[(&str, &str)],
    id: &str,
    secret: Option<&str>,
    in_body: bool,
) -> RequestBuilder {
    let request = request.header(reqwest::header::ACCEPT, "application/json");
    let encode = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    if let (Some(secret), false) = (secret, in_body) {
        return request.basic_auth(encode(id), Some(encode(secret))).form(form);
    }
    let client = [("client_id", id)].into_iter().chain(secret.map(|secret| ("client_secret", secret)));
    request.form(&form.iter().copied().chain(client).collect::<Vec<_>>())
}

/// Why a request got no reply, and what to try. `table` is where the configuration describes the server.
pub(crate) fn advice(error: reqwest::Error, table: &str) -> String {
    let is_timeout = error.is_timeout();
    let cause = cause(error);
    let fix = if cause.contains("NotValidForName") || cause.contains("not valid for name") {
        format!("Use the host name that is in the server's certificate, in [{table}]")
    } else if cause.contains("invalid peer certificate") {
        format!("If a private CA issued the server's certificate, name its root as `ca` in [{table}]")
    } else if cause.contains("received fatal alert") {
        format!(
            "The server ended the handshake. If it wants mutual TLS, check the client certificate in [{table}]"
        )
    } else if is_timeout {
        "Check that no firewall is in the way; a proxy is never used".to_owned()
    } else {
        format!("Check the address in [{table}], and that this machine can reach it")
    };
    format!("{cause}. {fix}")
}

/// Why a reply's body could not be read.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    /// It is larger than this many KiB.
    #[error("it is larger than {0} KiB")]
    TooLarge(usize),
    /// The connection failed or timed out before its end.
    #[error("it broke off")]
    BrokenOff,
}

/// Reads a reply's whole body, up to `max_bytes`.
pub async fn body(response: Response, max_bytes: usize) -> Result<bytes::Bytes, BodyError> {
    match Limited::new(reqwest::Body::from(response), max_bytes).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge(max_bytes >> 10)),
        Err(_) => Err(BodyError::BrokenOff),
    }
}

/// Why a request failed, without its URL, which may hold a customer's identifiers.
pub(crate) fn cause(error: reqwest::Error) -> String {
    causes(&error.without_url())
}

pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Parses a JSON object from an agent, or says what is wrong with it. serde's own messages would quote the document,
/// which may hold a secret.
pub(crate) fn document<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let sent = procura_formats::json::strict(bytes).map_err(|error| error.to_string())?;
    if !sent.is_object() {
        return Err("it must be an object".to_owned());
    }
    serde_path_to_error::deserialize(sent).map_err(|error| match error.path().iter().next() {
        _ if error.inner().to_string() == KeySet::TOO_MANY => KeySet::TOO_MANY.to_owned(),
        Some(member) => format!("its member {member} has the wrong form"),
        None => "a member is missing".to_owned(),
    })
}
