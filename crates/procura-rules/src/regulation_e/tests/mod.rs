//! Tests of the analysis, from JSON facts to JSON results. In their dates, 1 March 2027 is a Monday.

mod commentary;
mod deadlines;
mod input;
mod liability;

use serde_json::{Value, json};

use super::{DisputeFacts, analyse};

/// The analysis as JSON, or the refusal. An access device is involved unless `facts` says otherwise.
fn attempt(mut facts: Value, transfers: &[(&str, &str)]) -> Result<Value, String> {
    let listed: Vec<_> =
        transfers.iter().map(|(date, amount)| json!({ "date": date, "amount": amount })).collect();
    let members = facts.as_object_mut().unwrap();
    members.entry("access_device").or_insert(true.into());
    members.entry("transfers").or_insert(listed.into());
    let analysis = DisputeFacts::parse(&facts.to_string()).and_then(|facts| analyse(&facts));
    analysis.map(|analysis| json!(analysis)).map_err(|error| error.to_string())
}

fn analysis(facts: Value, transfers: &[(&str, &str)]) -> Value {
    attempt(facts, transfers).unwrap()
}

/// What the customer bears if the transfers are unauthorized.
fn share(facts: Value, transfers: &[(&str, &str)]) -> Value {
    analysis(facts, transfers)["if_unauthorized"]["consumer_liability"].clone()
}

fn with(mut facts: Value, more: Value) -> Value {
    facts.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    facts
}

fn says(sentences: &Value, words: &str) -> bool {
    sentences.as_array().unwrap().iter().any(|sentence| sentence.as_str().unwrap().contains(words))
}
