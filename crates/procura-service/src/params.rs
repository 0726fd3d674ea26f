//! The parameters of a query or a form.

use axum::body::Body;
use axum::http::HeaderMap;
use procura_rules::Refusal;

#[derive(Default)]
pub(crate) struct Params(Vec<(String, String)>);

impl Params {
    /// A parameter without a value counts as absent (RFC 6749 section 3.1).
    pub(crate) fn parse(encoded: &[u8]) -> Self {
        Self(
            url::form_urlencoded::parse(encoded)
                .filter(|(_, value)| !value.is_empty())
                .map(|(k, v)| (k.into(), v.into()))
                .collect(),
        )
    }

    pub(crate) fn of_query(query: Option<&str>) -> Self {
        Self::parse(query.unwrap_or_default().as_bytes())
    }

    pub(crate) async fn of_form(headers: &HeaderMap, body: Body) -> Result<Self, Refusal> {
        if !super::has_type(headers, "application/x-www-form-urlencoded") {
            return Err(Refusal::invalid_request(
                "Send the parameters as application/x-www-form-urlencoded.",
            ));
        }
        Ok(Self::parse(&super::body(body).await?))
    }

    pub(crate) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Whether a parameter comes twice (RFC 6749 section 3.1), other than the two that may (RFC 8693 section 2.1).
    pub(crate) fn has_repeat(&self) -> bool {
        let mut seen = std::collections::HashSet::new();
        self.0.iter().any(|(key, _)| key != "resource" && key != "audience" && !seen.insert(key))
    }
}
