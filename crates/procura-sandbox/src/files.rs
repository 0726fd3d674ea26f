//! The sandbox's directory: a configuration, its catalog, keys, secrets and certificates.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use procura_formats::jose::SigningKey;
use procura_formats::random;
use procura_service::keys::{Keys, write_private};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

use crate::{Options, presets};

pub(crate) const CONFIG: &str = "procura.toml";
pub(crate) const CA: &str = "ca.pem";
pub(crate) const CERTIFICATE: &str = "tls/certificate.pem";
pub(crate) const KEY: &str = "tls/key.pem";
pub(crate) const CLIENT_ID: &str = "procura";
const LOGO: &str = "sandbox-logo.svg";
const BANNER: &str =
    "# `procura sandbox` writes this file anew at each start. Copy it before you change it.\n\n";

pub(crate) struct Ports {
    pub(crate) gateway: u16,
    pub(crate) back_office: u16,
}

pub(crate) struct Secrets {
    pub(crate) api_key: String,
    pub(crate) client_secret: String,
    pub(crate) app_key: SigningKey,
    pub(crate) app_token: String,
    pub(crate) staff_token: String,
}

/// Keys, secrets and certificates are made once, so that a restart keeps tokens and passkeys good.
pub(crate) fn write(options: &Options, ports: Ports, url: &str, bank_url: &str) -> Result<Secrets> {
    let dir = &options.data;
    let files = [(CONFIG, config(options, ports, url, bank_url)?), ("catalog.toml", catalog(options))];
    for path in files.iter().map(|(name, _)| dir.join(name)).filter(|path| path.exists()) {
        let is_ours = std::fs::read(&path)?.starts_with(BANNER.as_bytes());
        ensure!(
            is_ours,
            "{} is not the sandbox's, and would be overwritten. Give --data a directory of its own",
            path.display()
        );
    }
    for (name, text) in files {
        save(dir.join(name), &format!("{BANNER}{text}"))?;
    }
    save(dir.join(LOGO), include_str!("../assets/logo.svg"))?;
    Keys::create(&dir.join("keys"))?;
    if let Some(url) = &options.database {
        save(dir.join("secrets/database-url"), url)?;
    }
    if options.tls && !dir.join(CA).exists() {
        certificates(dir)?;
    }
    let token = |name| secret(dir, name, || Ok(random::text::<24>()));
    token("viewer-token")?;
    let app_key = secret(dir, "app-key.pem", || Ok(SigningKey::generate()?.to_pem()?))?;
    Ok(Secrets {
        api_key: token("api-key")?,
        client_secret: token("client-secret")?,
        app_key: SigningKey::from_pem(&app_key)?,
        app_token: token("back-office-token")?,
        staff_token: token("administrator-token")?,
    })
}

fn save(path: PathBuf, text: &str) -> Result<()> {
    write_private(&path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn secret(dir: &Path, name: &str, make: impl FnOnce() -> Result<String>) -> Result<String> {
    let path = dir.join("secrets").join(name);
    if !path.exists() {
        save(path.clone(), &make()?)?;
    }
    Ok(std::fs::read_to_string(path)?.trim().to_owned())
}

/// The CA's key is thrown away, so trusting it trusts this one certificate for localhost and no more.
fn certificates(dir: &Path) -> Result<()> {
    let mut root = CertificateParams::default();
    root.distinguished_name.push(DnType::CommonName, format!("Procura sandbox CA {}", random::text::<6>()));
    root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate()?)?;

    let mut leaf = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
    leaf.distinguished_name.push(DnType::CommonName, "localhost");
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    save(dir.join(CERTIFICATE), &leaf.signed_by(&key, &root)?.pem())?;
    save(dir.join(KEY), &key.serialize_pem())?;
    save(dir.join(CA), &root.pem())
}

/// The root that `--trust-ca` names is there to stand in for any issuer, so it may issue every kind of credential.
fn catalog(options: &Options) -> String {
    match options.trust_ca {
        Some(_) => presets::BOTH.replace("\ntypes = [", "\nissuers = [\"sandbox\", \"trusted\"]\ntypes = ["),
        None => presets::BOTH.to_owned(),
    }
}

fn config(options: &Options, ports: Ports, url: &str, bank_url: &str) -> Result<String> {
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
    let (roots, scheme) = (toml::Value::from(roots), if options.tls { "https" } else { "http" });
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
administrator = {{ role = "administrator", token = {{ file = "secrets/administrator-token" }} }}

[back_office.login]
url = "{scheme}://localhost:{back_office}"
issuer = "{bank_url}"
client_id = "{CLIENT_ID}"
client_secret = {{ file = "secrets/client-secret" }}
roles = {{ viewer = ["viewer"], disputes = ["disputes"], administrator = ["administrator"] }}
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
time_zone = "America/New_York"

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
mediated_sign_ins = 0
refreshes = 0
"##
    ))
}
