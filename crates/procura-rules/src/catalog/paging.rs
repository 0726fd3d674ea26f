//! Where a reply says how to get the next page.

use http::HeaderMap;
use serde::Deserialize;
use serde_json::Value;

use super::field::{Field, scalar};
use super::template::SlotValues;

/// A request's `next_page`: where the bank's reply has the cursor for the next page.
#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) enum NextPage {
    /// The cursor is in this field of the body.
    Field(Field),
    /// The cursor is in the header with this name.
    Header(String),
    /// The cursor is this query parameter of the `next` link in the `Link` header. The link itself is never
    /// followed, since it could lead anywhere.
    Link(String),
    /// Pages count from 1, and go on until this list is empty.
    Numbered(Field),
}

impl TryFrom<toml::Value> for NextPage {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        if let toml::Value::String(field) = value {
            return field.try_into().map(Self::Field);
        }
        let only = value.as_table().filter(|table| table.len() == 1).and_then(|table| table.iter().next());
        match only.and_then(|(key, value)| Some((key.as_str(), value.as_str()?))) {
            Some(("header", name)) => Ok(Self::Header(name.to_owned())),
            Some(("link", parameter)) => Ok(Self::Link(parameter.to_owned())),
            Some(("numbered", rows)) => rows.to_owned().try_into().map(Self::Numbered),
            _ => Err("this does not say where the next page is. Write \"FIELD\", { header = \"NAME\" }, \
                      { link = \"PARAMETER\" } or { numbered = \"ROWS\" }"
                .to_owned()),
        }
    }
}

impl NextPage {
    /// The cursor for the page after this reply, or `None` on the last page. `sent` holds the values that
    /// filled the request.
    pub(crate) fn cursor(&self, sent: &SlotValues, headers: &HeaderMap, body: &Value) -> Option<String> {
        let lines = |name: &str| headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
        let cursor = match self {
            Self::Field(field) => field.text(body)?.into_owned(),
            Self::Header(name) => lines(name).next()?.to_owned(),
            Self::Link(parameter) => {
                let (_, query) = lines("link").find_map(next_link)?.split('#').next()?.split_once('?')?;
                url::form_urlencoded::parse(query.as_bytes())
                    .find(|(name, _)| name == parameter)?
                    .1
                    .into_owned()
            }
            Self::Numbered(rows) => {
                rows.all(body).into_iter().find(|row| !row.is_null())?;
                let number: u32 = sent.get("cursor").map_or(Some(1), |sent| scalar(sent)?.parse().ok())?;
                number.checked_add(1)?.to_string()
            }
        };
        (!cursor.is_empty()).then_some(cursor)
    }
}

/// The target of the link with `rel="next"` in a `Link` header (RFC 8288 section 3).
fn next_link(header: &str) -> Option<&str> {
    let is_next = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, relations)| {
            name.trim().eq_ignore_ascii_case("rel")
                && relations.split([' ', '"', ',']).any(|relation| relation.eq_ignore_ascii_case("next"))
        })
    };
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.split(';').any(is_next)).map(|(target, _)| target)
}
