//! The cookies of a sign-in.

use axum::http::{HeaderMap, HeaderName, header};
use axum::response::AppendHeaders;
use cookie::{Cookie, SameSite};
use jiff::SignedDuration;
use url::Url;

pub(crate) type SetCookie = AppendHeaders<[(HeaderName, String); 1]>;

/// Reads and sets one login's cookies. Over HTTPS the `__Host-` prefix keeps the bank's other hosts from planting one
/// here.
pub(crate) struct Cookies {
    secure: bool,
    prefix: &'static str,
}

fn sent(headers: &HeaderMap) -> impl Iterator<Item = Cookie<'_>> {
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    lines.flat_map(Cookie::split_parse).flatten()
}

impl Cookies {
    pub(crate) fn new(url: &Url, prefix: &'static str) -> Self {
        Self { secure: url.scheme() == "https", prefix }
    }

    fn name(&self, name: &str) -> String {
        format!("{}{}{name}", if self.secure { "__Host-" } else { "" }, self.prefix)
    }

    pub(crate) fn get(&self, headers: &HeaderMap, name: &str) -> Option<String> {
        let name = self.name(name);
        sent(headers).find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    /// Clears the cookies whose names have this prefix, but for the `kept` newest. Browsers send the oldest first (RFC
    /// 6265 section 5.4).
    pub(crate) fn clear_all_but_last(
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
    pub(crate) fn set(&self, name: &str, value: &str, life: SignedDuration) -> SetCookie {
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

    pub(crate) fn clear(&self, name: &str) -> SetCookie {
        self.set(name, "", SignedDuration::ZERO)
    }
}
