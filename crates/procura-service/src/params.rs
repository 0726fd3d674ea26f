//! The parameters of a query or a form.

/// The names and values of a query or a form, decoded, in the order in which they were sent.
#[derive(Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    /// Decodes `application/x-www-form-urlencoded` bytes. A parameter without a value counts as absent (RFC 6749
    /// section 3.1).
    pub fn parse(encoded: &[u8]) -> Self {
        Self(
            url::form_urlencoded::parse(encoded)
                .filter(|(_, value)| !value.is_empty())
                .map(|(k, v)| (k.into(), v.into()))
                .collect(),
        )
    }

    /// The parameters of a URL's query, if it has one.
    pub fn of_query(query: Option<&str>) -> Self {
        Self::parse(query.unwrap_or_default().as_bytes())
    }

    /// Every value that was sent under `name`.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Every name with its value.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The first value that was sent under `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Whether a parameter comes twice (RFC 6749 section 3.1), other than the two that may (RFC 8693 section 2.1).
    pub fn has_repeat(&self) -> bool {
        let mut seen = std::collections::HashSet::new();
        self.0.iter().any(|(key, _)| key != "resource" && key != "audience" && !seen.insert(key))
    }
}

/// What a request had in a header that may be sent only once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SingleValue<'a> {
    /// It was not sent.
    Absent,
    /// It was sent once, with this value.
    Present(&'a str),
    /// It was sent twice, or is not text.
    Malformed,
}
