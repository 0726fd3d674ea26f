//! JSON. What comes from outside is parsed so that every reader of the same bytes sees the same value.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

const MAX_DEPTH: usize = 32;
/// Once it is parsed, a value takes up to a hundred times its bytes.
const MAX_VALUES: usize = 2000;

/// serde_json reads an object with such a member as a number, or as more JSON to parse.
const PRIVATE_PREFIX: &str = "$serde_json::private::";

/// Parses JSON, keeping each number's digits. Refuses duplicate member names (RFC 7493, section 2.3),
/// nesting past 32 levels, over 2,000 values, and serde_json's private names. No error quotes the input.
pub fn strict(input: &[u8]) -> Result<Value, serde_json::Error> {
    StrictWalk { input, depth: 0, values: &Cell::new(0) }
        .deserialize(&mut serde_json::Deserializer::from_slice(input))?;
    serde_json::from_slice(input)
}

/// Walks one value, which sits inside `depth` arrays and objects.
#[derive(Clone, Copy)]
struct StrictWalk<'a> {
    input: &'a [u8],
    depth: usize,
    /// How many have been walked so far.
    values: &'a Cell<usize>,
}

impl StrictWalk<'_> {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("JSON may nest at most {MAX_DEPTH} levels deep")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// serde_json presents a long or fractional number as an object with one private name. That name is
    /// its own constant, where a sender's is either a slice of the input or an unescaped copy.
    fn is_number(&self, name: &MemberName<'_>) -> bool {
        matches!(name.0, Cow::Borrowed(text)
            if text.starts_with(PRIVATE_PREFIX) && !self.input.as_ptr_range().contains(&text.as_ptr()))
    }
}

impl<'de> DeserializeSeed<'de> for StrictWalk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.values.replace(self.values.get() + 1) == MAX_VALUES {
            return Err(de::Error::custom(format_args!("JSON may hold at most {MAX_VALUES} values")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for StrictWalk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut next = members.next_key::<MemberName<'de>>()?;
        if next.as_ref().is_some_and(|name| self.is_number(name)) {
            return members.next_value::<IgnoredAny>().map(drop);
        }
        let inner = self.deeper()?;
        let mut seen = BTreeSet::new();
        while let Some(MemberName(name)) = next {
            if name.starts_with(PRIVATE_PREFIX) {
                return Err(de::Error::custom("a member has a reserved name"));
            }
            if !seen.insert(name) {
                return Err(de::Error::custom("an object names the same member twice"));
            }
            members.next_value_seed(inner)?;
            next = members.next_key()?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inner = self.deeper()?;
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }
}

/// A member's name, borrowed unless it had escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        strict(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn numbers_keep_their_digits() {
        let text = r#"{"a":[0.10,123456789012345678901234567890.5,-3,4],"b":{"a":null},"c":true,"d":"é"}"#;
        assert_eq!(strict(text.as_bytes()).unwrap().to_string(), text);
        assert_eq!(strict(b"1.50").unwrap().to_string(), "1.50");
    }

    #[test]
    fn duplicate_names_are_refused_at_any_depth_and_in_any_spelling() {
        for text in [r#"{"a":1,"a":1}"#, r#"[{"x":{"a":1.5,"b":2,"a":3}}]"#, r#"{"a":1,"\u0061":2}"#] {
            assert!(refusal(text).contains("twice"), "{text}");
        }
    }

    #[test]
    fn private_names_are_refused() {
        for text in [
            r#"{"$serde_json::private::Number":"1"}"#,
            r#"{"a":{"\u0024serde_json::private::Number":"1"}}"#,
            r#"{"$serde_json::private::RawValue":"{\"a\":1,\"a\":2}"}"#,
            r#"{"a":1,"$serde_json::private::Number":"1"}"#,
        ] {
            assert!(refusal(text).contains("reserved"), "{text}");
        }
    }

    #[test]
    fn nesting_stops_at_32() {
        for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
            let nested = |depth, core| format!("{}{core}{}", open.repeat(depth), close.repeat(depth));
            assert!(strict(nested(32, "1.5").as_bytes()).is_ok());
            assert!(refusal(&nested(32, "{}")).contains("32 levels"));
            assert!(refusal(&nested(100_000, "1")).contains("32 levels"));
        }
    }

    #[test]
    fn what_is_not_one_json_value_is_refused() {
        for bytes in [&b""[..], b"{} {}", b"{\"a\":}", b"\"\xff\"", b"\"\\ud800\""] {
            assert!(strict(bytes).is_err());
        }
    }
}
