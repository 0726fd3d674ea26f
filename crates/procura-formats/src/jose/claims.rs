//! The two claim types that JWT gives a form of their own.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// `aud`: one string or an array of them (RFC 7519, section 4.1.3).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Audience {
    /// A single string.
    One(String),
    /// An array of strings.
    Many(Vec<String>),
}

impl Audience {
    /// Whether `audience` is the only one named, as a string or as an array of one.
    pub(crate) fn is_exactly(&self, audience: &str) -> bool {
        self.names() == [audience]
    }

    /// Whether `audience` is among those named.
    pub fn contains(&self, audience: &str) -> bool {
        self.names().iter().any(|name| name == audience)
    }

    /// How many audiences are named.
    pub fn len(&self) -> usize {
        self.names().len()
    }

    /// Whether the claim is an empty array.
    pub fn is_empty(&self) -> bool {
        self.names().is_empty()
    }

    fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

/// Seconds since 1970 (RFC 7519, section 2). Read to the nanosecond, and written whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NumericDate(pub Timestamp);

impl Serialize for NumericDate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(self.0.as_second())
    }
}

impl<'de> Deserialize<'de> for NumericDate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        nanoseconds(serde_json::Number::deserialize(deserializer)?.as_str())
            .filter(|time| (Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond()).contains(time))
            .and_then(|time| Timestamp::from_nanosecond(time).ok())
            .map(Self)
            .ok_or_else(|| de::Error::custom("a time is out of range; give seconds since 1970"))
    }
}

/// Scales a JSON number of seconds by its digits alone.
fn nanoseconds(number: &str) -> Option<i128> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let places = usize::try_from(9 + i16::from(exponent.parse::<i8>().ok()?)).ok()?;
    let fraction = fraction.chars().chain(std::iter::repeat('0')).take(places);
    whole.chars().chain(fraction).collect::<String>().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_audience_is_exact_only_alone() {
        let read = |text| serde_json::from_str::<Audience>(text);
        assert!(read(r#""a""#).unwrap().is_exactly("a"));
        assert!(read(r#"["a"]"#).unwrap().is_exactly("a"));
        assert!(!read(r#""ab""#).unwrap().contains("a"));
        assert!(!read("[]").unwrap().is_exactly("a"));
        let both = read(r#"["a","b"]"#).unwrap();
        assert!(both.contains("a") && !both.is_exactly("a") && both.len() == 2);
        assert!(read("[1]").is_err());
    }

    #[test]
    fn a_date_is_read_from_any_form_of_number() {
        for (text, second, nanosecond) in [
            ("1700000000", 1_700_000_000, 0),
            ("1700000000.25", 1_700_000_000, 250_000_000),
            ("1700000000.1234567899", 1_700_000_000, 123_456_789),
            ("1.7E9", 1_700_000_000, 0),
            ("-1", -1, 0),
        ] {
            let date = NumericDate(Timestamp::new(second, nanosecond).unwrap());
            assert_eq!(serde_json::from_str::<NumericDate>(text).unwrap(), date);
            assert_eq!(serde_json::to_string(&date).unwrap(), second.to_string());
        }
    }

    #[test]
    fn a_date_out_of_range_or_in_quotes_is_refused() {
        for text in ["1700000000000", "1e20", "1e127", "1e999999", "-1e20", r#""1700000000""#, "null"] {
            assert!(serde_json::from_str::<NumericDate>(text).is_err(), "{text}");
        }
    }
}
