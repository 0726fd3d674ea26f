//! A `[services.NAME]` table: where the bank's API is, and how the gateway signs in to it.

use std::path::PathBuf;

use http::HeaderName;
use procura_rules::source::{Located, MistakeCollector, Period};
use serde::Deserialize;
use url::Url;

use super::review::{encrypted, is_plain};
use super::secret::SecretSource;
use crate::urls::has_credentials;

const MAX_TIMEOUT_SECS: i64 = 120;

/// A `[services.NAME]` table: one of the bank's APIs.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ServiceConfig {
    pub(crate) url: Located<Url>,
    /// Sent as a bearer token, or as it is in `token_header`.
    pub(crate) token: Option<SecretSource>,
    pub(crate) token_header: Option<Located<String>>,
    pub(crate) basic: Option<BasicAuthConfig>,
    pub(crate) oauth: Option<OAuthClientConfig>,
    pub(crate) client_certificate: Option<ClientCertificateConfig>,
    /// A path that `procura check --live` may GET.
    pub(crate) probe: Option<Located<String>>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) timeout: Option<Located<Period>>,
    #[serde(default)]
    pub(crate) allow_http: bool,
}

/// The user name and password for HTTP Basic authentication.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BasicAuthConfig {
    pub(crate) username: Located<String>,
    pub(crate) password: SecretSource,
}

/// The client credentials grant (RFC 6749 section 4.4).
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OAuthClientConfig {
    pub(crate) token_url: Located<Url>,
    pub(crate) client_id: String,
    /// Without it, the client certificate is the credential (RFC 8705 section 2).
    pub(crate) client_secret: Option<SecretSource>,
    #[serde(default)]
    pub(crate) secret_in_body: bool,
    pub(crate) scope: Option<String>,
    pub(crate) audience: Option<String>,
    pub(crate) resource: Option<String>,
}

/// The PEM files for mutual TLS.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientCertificateConfig {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl ServiceConfig {
    pub(crate) fn timeout(&self) -> jiff::SignedDuration {
        self.timeout.as_ref().map_or(jiff::SignedDuration::from_secs(10), |period| period.0)
    }

    pub(super) fn review(&self, review: &mut MistakeCollector<'_>) {
        if !is_plain(&self.url) {
            let fix = "Write the base URL alone. A credential goes in `token`";
            review.report(&self.url, "this URL has a query, a fragment or a password", fix);
        } else {
            encrypted(&self.url, self.allow_http, review);
        }
        if let Some(timeout) = self.timeout.as_ref().filter(|timeout| timeout.0.as_secs() > MAX_TIMEOUT_SECS)
        {
            review.report(timeout, "this time-out is too long for a caller to wait", "Use \"120s\" at most");
        }
        let is_path = |path: &str| path.starts_with('/') && !path.contains([' ', '#', '{']);
        if let Some(probe) = self.probe.as_ref().filter(|probe| !is_path(probe)) {
            review.report(probe, "this is not a path", "Write what follows `url`, like \"/ping\"");
        }
        self.review_credentials(review);
    }

    fn review_credentials(&self, review: &mut MistakeCollector<'_>) {
        let ways = [self.token.is_some(), self.basic.is_some(), self.oauth.is_some()];
        if ways.into_iter().filter(|is_set| *is_set).count() > 1 {
            let fix = "Keep one of `token`, `basic` and `oauth`";
            review.report(&self.url, "this service has more than one way to sign in", fix);
        }
        if let Some(header) = &self.token_header {
            if HeaderName::try_from(header.as_str()).is_err() {
                review.report(header, "this is not a header's name", "Write it like \"X-Api-Key\"");
            } else if self.token.is_none() {
                review.report(header, "there is nothing to send in this header", "Add `token`");
            }
        }
        // A colon ends the user name in Basic authentication (RFC 7617 section 2).
        if let Some(basic) = self.basic.as_ref().filter(|basic| basic.username.contains(':')) {
            review.report(&basic.username, "a user name cannot hold a colon", "Put the rest in `password`");
        }
        if let Some(OAuthClientConfig { token_url, client_secret, .. }) = &self.oauth {
            if token_url.fragment().is_some() || has_credentials(token_url) {
                let fix = "A credential goes in `client_secret`";
                review.report(token_url, "this URL has a fragment or a password", fix);
            } else if client_secret.is_none() && self.client_certificate.is_none() {
                let fix = "Add `client_secret`, or give the service a `client_certificate`";
                review.report(token_url, "nothing would prove who asks for a token", fix);
            }
            encrypted(token_url, self.allow_http, review);
        }
    }
}
