//! `poppy.json` (PAP 3.1), made from the catalog.

use axum::Json;
use axum::extract::State;
use procura_formats::pap::VERSION;
use procura_rules::consent::mediated_scopes;
use serde_json::{Value, json};

use super::{TASKS, conversations};
use crate::authenticate::{OPERATIONS_EXTENSION, OPERATIONS_VERSION};
use crate::state::Gateway;

pub(super) async fn document(State(gateway): State<Gateway>) -> Json<Value> {
    let urls = gateway.urls();
    let scopes = || gateway.catalog().scopes();
    let described: Value =
        scopes().map(|(scope, info)| (scope.as_str(), info.description.as_str())).collect();
    let hint = |info: &procura_rules::ScopeInfo| json!({ "changes": info.changes, "personal_data": info.personal_data });
    let hints: Value = scopes().map(|(scope, info)| (scope.as_str(), hint(info))).collect();

    let mut extensions = vec![(OPERATIONS_EXTENSION, json!([{ "version": OPERATIONS_VERSION }]))];
    if let Some(credentials) =
        gateway.node.token_endpoint.mediated.as_ref().and(gateway.catalog().credentials())
    {
        let entry = json!({ "version": "1", "fields": credentials.fields, "scopes": mediated_scopes(&gateway.rules()) });
        extensions.push(("mediated-sign-in", json!([entry])));
    }
    let bank = &gateway.brand().name;
    let mut document = json!({
        "protocol_version": VERSION,
        "organization": { "name": bank, "domain": urls.authority() },
        "auth": { "issuer": urls.origin(), "scopes": described, "scope_hints": hints },
        "apis": [
            { "type": "mcp", "url": urls.at("/mcp"), "description": format!("All that {bank} offers agents, as tools") },
            { "type": "openapi", "url": urls.at("/openapi.json"), "description": "The same actions, as a REST API" },
        ],
        "web": { "disabled": !gateway.brand().allow_browsing },
        "tasks": { "endpoint": urls.at(TASKS) },
        "extensions": Value::from_iter(extensions),
    });
    if let (Some(policy), Some(members)) = (&gateway.rules().conversations, document.as_object_mut()) {
        let endpoint = urls.at(conversations::ENDPOINT);
        let protocol = json!({ "type": "poppy", "endpoint": endpoint, "description": policy.description });
        members.insert("agent".to_owned(), json!({ "protocols": [protocol] }));
    }
    Json(document)
}
