//! RFC 9421: a request's signatures, and the bytes that each one signs.

use jiff::Timestamp;
use sfv::{Dictionary, FieldType, InnerList, Item, ListEntry, Parser};
use url::form_urlencoded;

use super::SignatureError;
use crate::jose::{Algorithm, PublicKey};

const MAX_FIELD_BYTES: usize = 8 << 10;
const MAX_COMPONENTS: usize = 32;
/// Only this many of a request's signatures are looked at, since building each one's signature base takes work.
const MAX_SIGNATURES: usize = 4;

/// A request as its sender addressed it, whatever proxy it came through.
#[derive(Clone, Copy, Debug)]
pub struct SignedRequest<'a> {
    /// The HTTP method.
    pub method: &'a str,
    /// The scheme of the public URL.
    pub scheme: &'a str,
    /// The host and port, in lower case and with no default port.
    pub authority: &'a str,
    /// The path, not percent-decoded.
    pub path: &'a str,
    /// The query, without its `?`.
    pub query: Option<&'a str>,
    /// The name and value of each header line.
    pub headers: &'a [(&'a str, &'a [u8])],
}

impl SignedRequest<'_> {
    /// A header's value, with its lines joined by commas (section 2.1).
    pub(super) fn field(&self, name: &str) -> Option<String> {
        let lines = self.headers.iter().filter(|(own, _)| own.eq_ignore_ascii_case(name));
        let lines: Vec<&[u8]> = lines.map(|(_, value)| value.trim_ascii()).collect();
        let value = String::from_utf8(lines.join(&b", "[..])).ok()?;
        (!lines.is_empty() && value.is_ascii()).then_some(value)
    }

    pub(super) fn dictionary(&self, name: &str) -> Option<Dictionary> {
        Parser::new(&self.field(name).filter(|value| value.len() <= MAX_FIELD_BYTES)?).parse().ok()
    }

    fn component(&self, component: &Item) -> Result<String, SignatureError> {
        let name = component.bare_item.as_string().ok_or(SignatureError::Unsupported)?.as_str();
        let parameter = match component.params.iter().next() {
            None => None,
            Some((key, value)) => {
                let value = value.as_string().filter(|_| component.params.len() == 1);
                Some((key.as_str(), value.ok_or(SignatureError::Unsupported)?.as_str()))
            }
        };
        let target = || self.query.map_or(self.path.to_owned(), |query| format!("{}?{query}", self.path));
        let value = match (name, parameter) {
            // Section 2.2: components that are derived from the request line.
            ("@method", None) => Some(self.method.to_owned()),
            ("@scheme", None) => Some(self.scheme.to_owned()),
            ("@authority", None) => Some(self.authority.to_owned()),
            ("@path", None) => Some(self.path.to_owned()),
            ("@query", None) => Some(format!("?{}", self.query.unwrap_or_default())),
            ("@request-target", None) => Some(target()),
            ("@target-uri", None) => Some(format!("{}://{}{}", self.scheme, self.authority, target())),
            ("@query-param", Some(("name", wanted))) => self.query_parameter(wanted),
            _ if name.starts_with('@') || name.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                return Err(SignatureError::Unsupported);
            }
            (_, None) => self.field(name),
            // Section 2.1.2: one member of a dictionary header.
            (_, Some(("key", key))) => self.dictionary(name).and_then(|all| serialize(all.get(key)?.clone())),
            _ => return Err(SignatureError::Unsupported),
        };
        value.ok_or(SignatureError::Absent)
    }

    /// The value of a query parameter that appears exactly once, encoded anew (section 2.2.8).
    fn query_parameter(&self, wanted: &str) -> Option<String> {
        let encode = |text: &str| {
            form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
        };
        let mut found =
            form_urlencoded::parse(self.query?.as_bytes()).filter(|(name, _)| encode(name) == wanted);
        found.next().filter(|_| found.next().is_none()).map(|(_, value)| encode(&value))
    }
}

fn serialize(member: ListEntry) -> Option<String> {
    vec![member].serialize()
}

pub(super) fn bytes_of(member: &ListEntry) -> Option<&[u8]> {
    if let ListEntry::Item(item) = member { item.bare_item.as_byte_sequence() } else { None }
}

#[derive(Debug)]
pub(super) struct MessageSignature {
    label: String,
    input: InnerList,
    base: String,
    value: Vec<u8>,
}

impl MessageSignature {
    /// The request's signatures that have this tag, in the order in which they were sent.
    pub(super) fn tagged(
        request: &SignedRequest<'_>,
        tag: &str,
    ) -> Result<impl Iterator<Item = Result<Self, SignatureError>>, SignatureError> {
        let inputs = request.dictionary("signature-input").ok_or(SignatureError::Field("Signature-Input"))?;
        let tagged = inputs.into_iter().filter_map(move |(label, input)| {
            let ListEntry::InnerList(input) = input else { return None };
            (input.params.get("tag")?.as_string()?.as_str() == tag)
                .then(|| Self::read(request, label.as_str(), input))
        });
        Ok(tagged.take(MAX_SIGNATURES))
    }

    fn read(request: &SignedRequest<'_>, label: &str, input: InnerList) -> Result<Self, SignatureError> {
        let value = request.dictionary("signature").and_then(|all| Some(bytes_of(all.get(label)?)?.to_vec()));
        let value = value.ok_or(SignatureError::Field("Signature"))?;
        // Section 2.5: the signature base has a line for each component, and then the parameters.
        let mut base = String::new();
        for (index, component) in input.items.iter().enumerate() {
            if index >= MAX_COMPONENTS || input.items.iter().take(index).any(|earlier| earlier == component) {
                return Err(SignatureError::Components);
            }
            base.extend([component.serialize().as_str(), ": ", request.component(component)?.as_str(), "\n"]);
        }
        base.push_str("\"@signature-params\": ");
        base.extend(serialize(ListEntry::InnerList(input.clone())));
        Ok(Self { label: label.to_owned(), input, base, value })
    }

    pub(super) fn label(&self) -> &str {
        &self.label
    }

    /// Each time that it covers `name`: the member's key, or `None` for the whole.
    pub(super) fn covered(&self, name: &str) -> impl Iterator<Item = Option<&str>> {
        let items = self.input.items.iter();
        let named =
            items.filter(move |item| item.bare_item.as_string().is_some_and(|own| own.as_str() == name));
        named.map(|item| Some(item.params.get("key")?.as_string()?.as_str()))
    }

    pub(super) fn text(&self, name: &'static str) -> Result<Option<&str>, SignatureError> {
        let value = self.input.params.get(name);
        value.map(|value| Ok(value.as_string().ok_or(SignatureError::Parameter(name))?.as_str())).transpose()
    }

    pub(super) fn time(&self, name: &'static str) -> Result<Timestamp, SignatureError> {
        let seconds = self.input.params.get(name).and_then(|value| value.as_integer());
        let time = seconds.and_then(|seconds| Timestamp::from_second(i64::from(seconds)).ok());
        time.ok_or(SignatureError::Parameter(name))
    }

    /// Section 3.3: each algorithm encodes its signature as JWS does.
    pub(super) fn verify(&self, key: &PublicKey, algorithm: Algorithm) -> Result<(), SignatureError> {
        key.verify(algorithm, self.base.as_bytes(), &self.value).map_err(|_| SignatureError::Mismatch)
    }

    #[cfg(test)]
    pub(super) fn base(&self) -> &str {
        &self.base
    }
}
