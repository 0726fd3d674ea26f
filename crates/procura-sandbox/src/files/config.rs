//! The text of the sandbox's `procura.toml` and `catalog.toml`.

use anyhow::{Context, Result};

use super::{CA, CERTIFICATE, CLIENT_ID, KEY, LOGO, Ports};
use crate::assistant::PATH as ASSISTANT_PATH;
use crate::bank::TIME_ZONE;
use crate::{SandboxOptions, presets};

/// The root that `--trust-ca` names is there to stand in for any issuer, so it may issue every kind of credential.
pub(super) fn catalog(options: &SandboxOptions) -> String {
    match options.trust_ca {
        Some(_) => presets::BOTH.replace("\ntypes = [", "\nissuers = [\"sandbox\", \"trusted\"]\ntypes = ["),
        None => presets::BOTH.to_owned(),
    }
}

pub(super) fn config(options: &SandboxOptions, ports: Ports, url: &str, bank_url: &str) -> Result<String> {
    let Ports { gateway: port, back_office } = ports;
    let store = match options.database {
        Some(_) => r#"postgres = { file = "secrets/database-url" }"#,
        None => r#"sqlite = "procura.db""#,
    };
    let (tls, ca) = match options.tls {
        true => (
            format!("\n[tls]\ncertificate = \"{CERTIFICATE}\"\nkey = \"{KEY}\"\n"),
            format!("ca = \"{CA}\"\n"),
        ),
        false => Default::default(),
    };
    let mut roots: Vec<String> = options.tls.then(|| CA.to_owned()).into_iter().collect();
    let mut trusted = String::new();
    if let Some(path) = &options.trust_ca {
        let path = std::path::absolute(path)?;
        let path = path.to_str().context("the path given to --trust-ca is not UTF-8")?;
        roots.push(path.to_owned());
        trusted = format!(
            "\n[issuers.trusted]\nroots = {}\nassurance = \"IAL2\"\nneeds_status = false\nany_purpose = true\n",
            toml::Value::from(path)
        );
    }
    let roots = toml::Value::from(roots);
    let scheme = if options.tls { "https" } else { "http" };
    Ok(format!(
        r##"public_url = "{url}"
listen = "127.0.0.1:{port}"
catalog = "catalog.toml"
keys = "keys"

[store]
{store}
{tls}
[back_office]
listen = "127.0.0.1:{back_office}"
token = {{ file = "secrets/back-office-token" }}

[back_office.api]
viewer = {{ role = "viewer", token = {{ file = "secrets/viewer-token" }} }}
assistant = {{ role = "support", token = {{ file = "secrets/assistant-token" }} }}
administrator = {{ role = "administrator", token = {{ file = "secrets/administrator-token" }} }}

[back_office.login]
url = "{scheme}://localhost:{back_office}"
issuer = "{bank_url}"
client_id = "{CLIENT_ID}"
client_secret = {{ file = "secrets/client-secret" }}
roles = {{ viewer = ["viewer"], support = ["support"], disputes = ["disputes"], administrator = ["administrator"] }}
{ca}
[bank]
name = "Sandbox Bank"
logo = "{LOGO}"
colour = "#0d5c4d"
contact = "nobody answers in the sandbox, but the back office is yours to open"
home_url = "{bank_url}"

[login]
issuer = "{bank_url}"
client_id = "{CLIENT_ID}"
client_secret = {{ file = "secrets/client-secret" }}
passkey_acr = ["mfa"]
passkey_max_age = "15m"
{ca}
[services.bank]
url = "{bank_url}"
token = {{ file = "secrets/api-key" }}
timeout = "5s"
{ca}
[conversations]
description = "Answers questions about Sandbox Bank and your accounts there, and finds a person for the rest"
assistant = true

[conversations.webhook]
url = "{bank_url}{ASSISTANT_PATH}"
secret = {{ file = "secrets/assistant-webhook-secret" }}
{ca}
[limits]
suggested = {{ payment = "2000.00", day = "5000.00", month = "20000.00" }}
customer = {{ payment = "100000.00", day = "100000.00", month = "250000.00" }}

# Any client can try everything here. `procura init` starts with stricter tiers.
[agents]
anonymous = "everything"
domain = "everything"
verified = "everything"

[sign_in]
require_par = false
require_dpop = false
mediated = false

[issuers.sandbox]
roots = "issuer/root.pem"
assurance = "IAL2"
{trusted}
[verifier]
wallets = [{{ name = "the sandbox wallet", url = "{bank_url}/wallet" }}]

[regulation_e]
time_zone = "{TIME_ZONE}"

[network]
fetch_from_loopback = true
agent_ca = {roots}
browser_origins = ["loopback"]
connections = 2048
connections_per_address = 2048

[rates]
address = 0
grant = 0
agent = 0
address_at_once = 0
grant_at_once = 0
agent_at_once = 0
signed_out_calls = 0
registrations = 0
pending_sign_ins = 0
feedback = 0
applications = 0
conversations = 0
mediated_sign_ins = 0
refreshes = 0
"##
    ))
}
