//! A PostgreSQL URL, and the TLS that it asks for.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use crate::{Result, StoreError};

/// How long one of a URL's hosts may take to accept a connection, before the next is tried.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The driver's settings, and the TLS parameters of libpq's that the driver does not know.
pub(super) struct ServerUrl {
    pub(super) config: Config,
    /// Whether the server must prove its name.
    must_verify: bool,
    root: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

fn misconfigured(problem: impl std::fmt::Display) -> StoreError {
    StoreError::Misconfigured(problem.to_string())
}

impl ServerUrl {
    /// A server on another machine must prove its name, unless the URL says in so many words that it need not. libpq's
    /// own default checks no certificate, and goes on in the clear if the server offers none.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (address, parameters) = text.split_once('?').unwrap_or((text, ""));
        let mut mode = None;
        let mut files = [None, None, None];
        let mut for_driver = Vec::new();
        for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = url::form_urlencoded::parse(parameter.as_bytes()).next().unwrap_or_default();
            let [root, certificate, key] = &mut files;
            match name.as_ref() {
                "sslmode" => mode = Some(value),
                "sslrootcert" => *root = Some(PathBuf::from(value.as_ref())),
                "sslcert" => *certificate = Some(PathBuf::from(value.as_ref())),
                "sslkey" => *key = Some(PathBuf::from(value.as_ref())),
                "sslpassword" => {
                    return Err(misconfigured("its URL has `sslpassword`. Give `sslkey` a key without one"));
                }
                _ => for_driver.push(parameter),
            }
        }
        let [root, certificate, key] = files;
        let mut config = driver_config(address, &for_driver)?;

        let is_local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
            }
            Host::Unix(_) => true,
        };
        let expects_proof =
            root.is_some() || !config.get_hostaddrs().is_empty() || !config.get_hosts().iter().all(is_local);
        let (ssl_mode, must_verify) = match mode.as_deref() {
            Some("disable") => (SslMode::Disable, false),
            Some("allow" | "prefer") => (SslMode::Prefer, false),
            None if !expects_proof => (SslMode::Prefer, false),
            None | Some("require") => (SslMode::Require, expects_proof),
            Some("verify-ca" | "verify-full") => (SslMode::Require, true),
            Some(_) => return Err(misconfigured("its URL has an `sslmode` that PostgreSQL does not know")),
        };
        config.ssl_mode(ssl_mode);
        Ok(Self { config, must_verify, root, certificate, key })
    }

    pub(super) fn tls(&self) -> Result<ClientConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier: Arc<dyn ServerCertVerifier> = if self.must_verify {
            let roots = self.root.as_ref().map(certificates).transpose()?.unwrap_or_default();
            let verifier =
                rustls_platform_verifier::Verifier::new_with_extra_roots(roots, Arc::clone(&provider));
            Arc::new(verifier.map_err(misconfigured)?)
        } else {
            Arc::new(AnyCertificate(provider.signature_verification_algorithms))
        };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(misconfigured)?.dangerous().with_custom_certificate_verifier(verifier);
        match (&self.certificate, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|_| {
                    misconfigured(format!("{} has no PEM private key that can be read", key.display()))
                })?;
                builder.with_client_auth_cert(certificates(certificate)?, key).map_err(misconfigured)
            }
            _ => Err(misconfigured("its URL needs both `sslcert` and `sslkey`, or neither")),
        }
    }
}

fn driver_config(address: &str, parameters: &[&str]) -> Result<Config> {
    // The parser's message could quote the password.
    let parse = |parameters: &[&str]| format!("{address}?{}", parameters.join("&")).parse::<Config>().ok();
    let is_url = ["postgres://", "postgresql://"].iter().any(|scheme| address.starts_with(scheme));
    let mut config = parse(parameters).filter(|_| is_url).ok_or_else(|| {
        let refused = parameters
            .iter()
            .find(|parameter| is_url && parse(&[]).is_some() && parse(&[parameter]).is_none());
        match refused.and_then(|parameter| parameter.split_once('=')) {
            Some((name, _)) => {
                misconfigured(format!("its URL has the parameter `{name}`, which is unknown or wrong"))
            }
            None => misconfigured("its URL is not valid"),
        }
    })?;
    match count_hosts(&config) {
        0 => config.host_path("/var/run/postgresql"),
        1 => &mut config,
        _ => config.target_session_attrs(TargetSessionAttrs::ReadWrite),
    };
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_application_name().is_none() {
        config.application_name("procura");
    }
    Ok(config)
}

/// A configuration for each of the hosts that `all` lists, which takes a standby as readily as a primary.
pub(super) fn each_host(all: &Config) -> Vec<Config> {
    let for_host = |index: usize| {
        let mut one = Config::new();
        one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
        one.connect_timeout(all.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        match all.get_hosts().get(index) {
            Some(Host::Tcp(name)) => one.host(name),
            Some(Host::Unix(path)) => one.host_path(path),
            None => &mut one,
        };
        if let Some(address) = all.get_hostaddrs().get(index) {
            one.hostaddr(*address);
        }
        if let Some(port) = all.get_ports().get(index).or(all.get_ports().first()) {
            one.port(*port);
        }
        if let Some(user) = all.get_user() {
            one.user(user);
        }
        if let Some(password) = all.get_password() {
            one.password(password);
        }
        if let Some(database) = all.get_dbname() {
            one.dbname(database);
        }
        one
    };
    (0..count_hosts(all)).map(for_host).collect()
}

fn count_hosts(config: &Config) -> usize {
    config.get_hosts().len().max(config.get_hostaddrs().len())
}

fn certificates(path: &PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    let unusable = |cause: &dyn std::fmt::Display| misconfigured(format!("{}: {cause}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| unusable(&error))?;
    let found = CertificateDer::pem_slice_iter(text.trim_start_matches('\u{FEFF}').as_bytes());
    let found = found.collect::<std::result::Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| unusable(&"there is no PEM certificate here"))
}

/// Encrypts without asking who the server is, as `sslmode=prefer` does.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Verified<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_elsewhere_must_prove_its_name_unless_the_url_says_otherwise() {
        for (url, is_verified) in [
            ("postgres://procura@db.bank.example/procura", true),
            ("postgres://localhost/procura?host=10.0.0.5", true),
            ("postgres://localhost/procura?sslrootcert=/etc/procura/ca.pem", true),
            ("postgres://localhost/procura?hostaddr=10.0.0.5", true),
            ("postgres://localhost:5432,db.bank.example:5432/procura", true),
            ("postgres://db.bank.example/procura?sslmode=require", true),
            ("postgres://db.bank.example/procura?sslmode=verify-ca&sslrootcert=/etc/procura/ca.pem", true),
            ("postgres://db.bank.example/procura?sslmode=prefer", false),
            ("postgres://db.bank.example/procura?sslmode=disable", false),
            ("postgres://localhost/procura", false),
            ("postgres://[::1]:5432/procura", false),
            ("postgres:///procura?host=/run/postgresql", false),
        ] {
            assert_eq!(ServerUrl::parse(url).unwrap().must_verify, is_verified, "{url}");
        }
    }

    #[test]
    fn a_url_that_cannot_be_used_is_refused_without_its_secrets() {
        for (url, cause) in [
            ("postgres://localhost/procura?sslpassword=secret", "`sslpassword`"),
            ("postgres://procura:secret@localhost/procura?sslmod=require", "`sslmod`"),
            ("postgres://procura:secret@localhost:port/procura", "not valid"),
            ("host=localhost password=secret", "not valid"),
        ] {
            let said = ServerUrl::parse(url).err().unwrap().to_string();
            assert!(said.contains(cause) && !said.contains("secret"), "{said}");
        }
    }
}
