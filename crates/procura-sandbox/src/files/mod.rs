//! The sandbox's directory: a configuration, its catalog, keys, secrets and certificates.

mod config;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use procura_formats::jose::SigningKey;
use procura_formats::random;
use procura_service::keys::{Keys, write_private};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

use self::config::{catalog, config};
use crate::SandboxOptions;

pub(crate) const CONFIG: &str = "procura.toml";
pub(crate) const BANK: &str = "bank.json";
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
    pub(crate) assistant_token: String,
    pub(crate) webhook_secret: String,
}

/// Writes the directory. Keys, secrets and certificates are made only once, so that tokens and passkeys still work
/// after a restart.
pub(crate) fn write(options: &SandboxOptions, ports: Ports, url: &str, bank_url: &str) -> Result<Secrets> {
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
    save(dir.join(LOGO), include_str!("../../assets/logo.svg"))?;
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
        assistant_token: token("assistant-token")?,
        webhook_secret: secret(dir, "assistant-webhook-secret", || {
            Ok(format!("whsec_{}", BASE64_STANDARD.encode(random::bytes::<24>())))
        })?,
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
