//! A write's `outcome`, as far as its reply's schema suggests one.

use std::collections::BTreeMap;

use procura_rules::catalog::likely_state;
use serde_json::Value;

use super::document::OpenApiDocument;
use super::schema::{SchemaMember, SchemaWalker, choices};
use super::toml_text::{inline, quoted};

/// Returns the suggested lines as comments, since a status's name only hints at what it means.
pub(super) fn draft<'d>(document: &'d OpenApiDocument, reply: &'d Value) -> Vec<String> {
    let mut walk = SchemaWalker::new(document);
    let members = walk.flatten(reply).members();
    let member = |names: &[&str]| members.iter().find(|member| names.contains(&member.name));
    let mut lines = Vec::new();
    if let Some(SchemaMember { name, .. }) = member(&["id"]) {
        lines.push(format!("# outcome.reference = {}", quoted(name)));
    }
    let Some(SchemaMember { name, schema, .. }) = member(&["status", "state"]) else { return lines };
    lines.push(format!("# outcome.status = {}", quoted(name)));
    let statuses = choices(&walk.flatten(schema)).unwrap_or_default();
    let mut states: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for status in statuses.iter().filter_map(Value::as_str) {
        states.entry(likely_state(status)).or_default().push(status);
    }
    for state in ["pending", "settled", "failed", "returned"] {
        // Where the document lists no status, the engineer still needs the lines to fill in.
        if states.is_empty() || states.contains_key(state) {
            let listed = states.get(state).cloned().unwrap_or_default();
            lines.push(format!("# outcome.states.{state} = {}", inline(&listed.into())));
        }
    }
    lines
}
