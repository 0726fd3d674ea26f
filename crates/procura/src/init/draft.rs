//! The two files that `procura init --openapi` writes.

use anyhow::{Result, ensure};
use procura_rules::catalog::{GET_OPERATION, LIST_MANDATES, PROPOSE_MANDATE};
use serde_json::Value;

use super::action;
use super::document::{ApiOperation, OpenApiDocument, entries, get, list, text};
use super::toml_text::{NameAllocator, excerpt, quoted};

/// `procura check` reads no more than 16 MiB.
const MAX_CATALOG_BYTES: usize = 15 << 20;
const URL: &str = "url = \"https://api.bank.example\"";
const TOKEN: &str = "token = { env = \"PROCURA_BANK_TOKEN\" }";

pub(super) fn catalog(document: &OpenApiDocument, operations: &[ApiOperation<'_>]) -> Result<String> {
    let title = excerpt(text(get(&document.root, "info"), "title").unwrap_or("an OpenAPI document"), 80);
    let mut catalog = format!("# A draft from: {title}\n{}", include_str!("head.toml"));
    let mut names = NameAllocator::without(&[GET_OPERATION, PROPOSE_MANDATE, LIST_MANDATES]);
    for operation in operations {
        let route = format!("{} {}", operation.method, operation.path);
        let lines = action::draft(document, operation, &names.take(operation.id().unwrap_or(&route)));
        catalog.extend(lines.into_iter().map(|line| line + "\n"));
        ensure!(
            catalog.len() <= MAX_CATALOG_BYTES,
            "a draft of {} operations is too large for a catalog, and nothing was written. \
             Pick some with --tag, --path or --operation",
            operations.len()
        );
    }
    Ok(catalog)
}

/// The document's addresses go in comments only: which of them gets the bank's credentials is not its decision.
pub(super) fn config(template: &str, document: &OpenApiDocument) -> String {
    let servers = list(&document.root, "servers").iter().take(5).filter_map(|server| text(server, "url"));
    let mut url: Vec<String> =
        servers.map(|url| format!("# The document names {}", excerpt(url, 200))).collect();
    url.push(URL.to_owned());
    let mut schemes = entries(get(&document.root, "components"), "securitySchemes");
    let credentials = schemes.find_map(|(_, scheme)| credentials(document.resolve(scheme)));
    let probe = "# A path that `procura check --live` may GET, to try the credentials.\n# probe = \"/ping\"";
    let credentials = format!("{}\n{probe}", credentials.as_deref().unwrap_or(TOKEN));
    let lines = template.lines().map(|line| match line {
        URL => url.join("\n"),
        TOKEN => credentials.clone(),
        _ => line.to_owned(),
    });
    lines.map(|line| line + "\n").collect()
}

fn credentials(scheme: &Value) -> Option<String> {
    let is =
        |key: &str, wanted: &str| text(scheme, key).is_some_and(|value| value.eq_ignore_ascii_case(wanted));
    match text(scheme, "type")? {
        "http" if is("scheme", "bearer") => Some(TOKEN.to_owned()),
        "http" if is("scheme", "basic") => Some(
            "basic = { username = \"procura\", password = { env = \"PROCURA_BANK_PASSWORD\" } }".to_owned(),
        ),
        "apiKey" if is("in", "header") => {
            let name =
                text(scheme, "name").filter(|name| reqwest::header::HeaderName::try_from(*name).is_ok())?;
            Some(format!("{TOKEN}\ntoken_header = {}", quoted(name)))
        }
        "oauth2" => Some(format!(
            "# The document names {}\n\
             oauth.token_url = \"https://login.bank.example/token\"\n\
             oauth.client_id = \"procura\"\n\
             oauth.client_secret = {{ env = \"PROCURA_BANK_SECRET\" }}",
            excerpt(text(get(get(scheme, "flows"), "clientCredentials"), "tokenUrl")?, 200)
        )),
        _ => None,
    }
}
