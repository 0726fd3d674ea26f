//! A visit: a browser in which a customer has signed in, and the forms that it posts.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use cookie::{Cookie, SameSite};
use jiff::SignedDuration;
use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::passkey::Login;
use procura_store::StoreError;

use super::Freshness;
use crate::Gateway;
use crate::http::Params;
use crate::pages::Problem;
use crate::secret::Bearer;

pub(super) const VISIT_LIFE: SignedDuration = SignedDuration::from_mins(30);
const VISIT_COOKIE: &str = "visit";

pub(crate) type SetCookie = AppendHeaders<[(HeaderName, String); 1]>;

/// As an extractor, it sends a browser that is not signed in to the bank's login and back.
pub(crate) struct Visit {
    pub(crate) login: Login,
    /// Goes in each form. A page elsewhere cannot know it.
    pub(crate) form_token: String,
    cookie: Digest,
}

/// A form that one of the gateway's own pages posted, in a visit.
pub(crate) struct Posted {
    pub(crate) visit: Visit,
    pub(crate) form: Params,
}

impl Visit {
    pub(crate) fn customer(&self) -> &CustomerId {
        &self.login.customer
    }

    pub(crate) fn cookie(&self) -> &Digest {
        &self.cookie
    }
}

impl Gateway {
    pub(super) async fn begin_visit(&self, login: &Login) -> Result<SetCookie, StoreError> {
        let secret = Bearer::random();
        let mut tx = self.store.begin(&login.customer).await?;
        tx.add_visit(&secret.hash(), login, self.clock.now() + VISIT_LIFE).await?;
        tx.commit().await?;
        Ok(Cookies::of(self).set(VISIT_COOKIE, secret.reveal(), VISIT_LIFE))
    }

    pub(crate) async fn end_visit(&self, visit: &Visit) -> Result<SetCookie, StoreError> {
        let mut tx = self.store.begin(visit.customer()).await?;
        tx.end_visit(&visit.cookie).await?;
        tx.commit().await?;
        Ok(Cookies::of(self).clear(VISIT_COOKIE))
    }

    pub(crate) async fn visit(&self, headers: &HeaderMap) -> Result<Option<Visit>, StoreError> {
        let Some(secret) = Cookies::of(self).get(headers, VISIT_COOKIE) else { return Ok(None) };
        let cookie = Bearer::presented(&secret).hash();
        let login = self.store.read().await?.visit(&cookie, self.clock.now()).await?;
        Ok(login.map(|login| Visit { login, form_token: self.keys.seal.derive(&["form", &secret]), cookie }))
    }
}

impl FromRequestParts<Gateway> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> Result<Self, Response> {
        let here = parts.uri.path_and_query().map_or("/", |here| here.as_str());
        match gateway.visit(&parts.headers).await {
            Ok(Some(visit)) => Ok(visit),
            Ok(None) => Err(gateway.log_in(&parts.headers, here, Freshness::Recent).await.into_response()),
            Err(error) => Err(Problem::from(error).into_response()),
        }
    }
}

impl FromRequest<Gateway> for Posted {
    type Rejection = Problem;

    async fn from_request(request: Request, gateway: &Gateway) -> Result<Self, Problem> {
        let foreign = || {
            let text = "It came from another site, or from an earlier sign-in. Nothing has changed. Open the page again.";
            Problem::new(StatusCode::FORBIDDEN, "We did not accept that form", text)
        };
        let (Parts { headers, .. }, body) = request.into_parts();
        if headers.get_all(header::ORIGIN).iter().any(|origin| origin != gateway.urls.origin()) {
            return Err(foreign());
        }
        let form = Params::of_form(&headers, body).await?;
        let visit = gateway.visit(&headers).await?.ok_or_else(|| {
            let text = "Nothing has changed. Go back, load the page again, and sign in.";
            Problem::new(StatusCode::FORBIDDEN, "You have been signed out", text)
        })?;
        // Hashes are compared, so the time that it takes says nothing about the token.
        if form.get("form_token").map(Digest::of) != Some(Digest::of(&visit.form_token)) {
            return Err(foreign());
        }
        Ok(Self { visit, form })
    }
}

/// Over HTTPS the `__Host-` prefix keeps the bank's other hosts from planting a cookie here.
pub(super) struct Cookies {
    secure: bool,
}

fn sent(headers: &HeaderMap) -> impl Iterator<Item = Cookie<'_>> {
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    lines.flat_map(Cookie::split_parse).flatten()
}

impl Cookies {
    pub(super) fn of(gateway: &Gateway) -> Self {
        Self { secure: gateway.urls.is_https() }
    }

    fn name(&self, name: &str) -> String {
        format!("{}procura_{name}", if self.secure { "__Host-" } else { "" })
    }

    pub(super) fn get(&self, headers: &HeaderMap, name: &str) -> Option<String> {
        let name = self.name(name);
        sent(headers).find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    /// Browsers send the oldest first (RFC 6265 section 5.4).
    pub(super) fn clear_all_but_last(
        &self,
        headers: &HeaderMap,
        prefix: &str,
        kept: usize,
    ) -> AppendHeaders<Vec<(HeaderName, String)>> {
        let start = self.name(prefix);
        let mut names: Vec<_> = sent(headers)
            .filter_map(|cookie| Some(format!("{prefix}{}", cookie.name().strip_prefix(&start)?)))
            .collect();
        names.truncate(names.len().saturating_sub(kept));
        AppendHeaders(names.iter().flat_map(|name| self.clear(name).0).collect())
    }

    /// `Lax`, because links from an agent and the login's redirect both come from other sites.
    pub(super) fn set(&self, name: &str, value: &str, life: SignedDuration) -> SetCookie {
        let cookie = Cookie::build((self.name(name), value))
            .path("/")
            .http_only(true)
            .secure(self.secure)
            .same_site(SameSite::Lax);
        AppendHeaders([(
            header::SET_COOKIE,
            cookie.max_age(cookie::time::Duration::seconds(life.as_secs())).to_string(),
        )])
    }

    pub(super) fn clear(&self, name: &str) -> SetCookie {
        self.set(name, "", SignedDuration::ZERO)
    }
}
