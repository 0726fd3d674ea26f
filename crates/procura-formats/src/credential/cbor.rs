//! CBOR from outside (RFC 8949), read so that every reader of the same bytes sees the same value.

use std::collections::BTreeSet;

use ciborium::Value;
use serde_json::Value as Json;

use super::{CredentialError, MAX_DEPTH};
use crate::base64url;

/// Section 3.4.5.1: a byte string that holds more CBOR.
const EMBEDDED: u64 = 24;

/// Exactly one value, nested within the bound, in which no map repeats a key.
pub(super) fn decode(mut bytes: &[u8]) -> Result<Value, CredentialError> {
    match ciborium::de::from_reader_with_recursion_limit(&mut bytes, MAX_DEPTH) {
        Ok(value) if bytes.is_empty() && keys_are_unique(&value) => Ok(value),
        Err(ciborium::de::Error::RecursionLimitExceeded) => Err(CredentialError::TooLarge),
        _ => Err(CredentialError::Malformed),
    }
}

fn keys_are_unique(value: &Value) -> bool {
    match value {
        Value::Map(entries) => {
            let mut seen = BTreeSet::new();
            entries
                .iter()
                .all(|(key, value)| encode(key).is_ok_and(|key| seen.insert(key)) && keys_are_unique(value))
        }
        Value::Array(items) => items.iter().all(keys_are_unique),
        Value::Tag(_, inner) => keys_are_unique(inner),
        _ => true,
    }
}

pub(super) fn encode(value: &Value) -> Result<Vec<u8>, CredentialError> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(|_| CredentialError::Malformed)?;
    Ok(bytes)
}

pub(super) fn embed(value: &Value) -> Result<Value, CredentialError> {
    Ok(Value::Tag(EMBEDDED, Box::new(Value::Bytes(encode(value)?))))
}

pub(super) fn embedded(value: &Value) -> Result<Value, CredentialError> {
    match value.as_tag() {
        Some((EMBEDDED, Value::Bytes(bytes))) => decode(bytes),
        _ => Err(CredentialError::Malformed),
    }
}

pub(super) fn get(map: &Value, key: impl Into<Value>) -> Option<&Value> {
    let key = key.into();
    map.as_map()?.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
}

pub(super) fn required<'a>(map: &'a Value, key: &str) -> Result<&'a Value, CredentialError> {
    get(map, key).ok_or(CredentialError::Malformed)
}

pub(super) fn text<'a>(map: &'a Value, key: &str) -> Result<&'a str, CredentialError> {
    required(map, key)?.as_text().ok_or(CredentialError::Malformed)
}

/// Section 6.1: tags are dropped, which leaves a date as its text, and bytes become base64url.
pub(super) fn to_json(value: &Value) -> Option<Json> {
    Some(match value {
        Value::Text(text) => text.as_str().into(),
        Value::Bytes(bytes) => base64url::encode(bytes).into(),
        Value::Integer(number) => serde_json::Number::from_i128((*number).into())?.into(),
        Value::Float(number) => (*number).into(),
        Value::Bool(truth) => (*truth).into(),
        Value::Null => Json::Null,
        Value::Tag(_, inner) => to_json(inner)?,
        Value::Array(items) => Json::Array(items.iter().map(to_json).collect::<Option<_>>()?),
        Value::Map(entries) => {
            let mut members = serde_json::Map::new();
            for (key, value) in entries {
                let name = match key {
                    Value::Text(name) => name.clone(),
                    _ => i128::from(key.as_integer()?).to_string(),
                };
                if members.insert(name, to_json(value)?).is_some() {
                    return None;
                }
            }
            members.into()
        }
        _ => return None,
    })
}
