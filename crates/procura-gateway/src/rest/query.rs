//! A query holds only text. The action's input schema says what that text stands for.

use std::collections::BTreeMap;

use procura_rules::Refusal;
use serde_json::Value;

/// The arguments of a GET. Text that does not fit its type is passed on as text, and a repeated name as a list, so that
/// the one check of arguments refuses it and the refusal is recorded.
pub(super) fn arguments(query: &str, schema: Option<&Value>) -> Result<Value, Refusal> {
    let mut sent = BTreeMap::<_, Vec<_>>::new();
    for (name, text) in url::form_urlencoded::parse(query.as_bytes()) {
        sent.entry(name).or_default().push(text);
    }
    // RFC 6750 section 2.3 once allowed a token in the query. Taken as an argument, it would end up in a record.
    if sent.contains_key("access_token") {
        return Err(Refusal::invalid_request("Send the token in the Authorization header, never in a URL."));
    }
    let members = sent.into_iter().map(|(name, texts)| {
        let property = schema.and_then(|schema| schema.get("properties")?.get(name.as_ref()));
        let value = match texts.as_slice() {
            [text] if !has_type(property, "array") => typed(text, property),
            _ => texts.iter().map(|text| typed(text, property.and_then(|list| list.get("items")))).collect(),
        };
        (name, value)
    });
    Ok(members.collect())
}

fn typed(text: &str, schema: Option<&Value>) -> Value {
    let is_json = !has_type(schema, "string")
        && ["integer", "number", "boolean", "object", "array"].iter().any(|name| has_type(schema, name));
    let parsed = is_json.then(|| procura_formats::json::strict(text.as_bytes()).ok());
    parsed.flatten().unwrap_or_else(|| text.into())
}

pub(super) fn has_type(schema: Option<&Value>, name: &str) -> bool {
    match schema.and_then(|schema| schema.get("type")) {
        Some(Value::Array(types)) => types.iter().any(|one| one == name),
        one => one.is_some_and(|one| one == name),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::arguments;

    #[test]
    fn text_takes_the_type_that_the_schema_gives_it() {
        let schema = json!({ "properties": {
            "id": { "type": "string" },
            "limit": { "type": ["integer", "null"] },
            "open": { "type": "boolean" },
            "years": { "type": "array", "items": { "type": "integer" } },
            "range": { "type": "object" },
        }});
        for (query, expected) in [
            ("", json!({})),
            ("id=007&limit=5&open=true", json!({ "id": "007", "limit": 5, "open": true })),
            ("id=12", json!({ "id": "12" })),
            ("id=a+b%26c", json!({ "id": "a b&c" })),
            ("years=2025", json!({ "years": [2025] })),
            ("years=2025&years=2026", json!({ "years": [2025, 2026] })),
            ("range=%7B%22from%22:1%7D", json!({ "range": { "from": 1 } })),
            ("limit=five&other=1", json!({ "limit": "five", "other": "1" })),
            ("id=a&id=b", json!({ "id": ["a", "b"] })),
        ] {
            assert_eq!(arguments(query, Some(&schema)).ok(), Some(expected), "{query}");
        }
    }

    #[test]
    fn a_token_in_the_query_never_becomes_an_argument() {
        assert!(arguments("id=1&access_token=secret", None).is_err());
    }
}
