//! `procura.toml`. Loading it needs no secret and no network.

mod back_office;
mod brand;
mod conversations;
mod file;
mod fixed;
mod forward_auth;
mod forward_proxy;
mod hash;
mod headers;
mod login;
mod passkey_domain;
mod provider;
mod proxies;
mod review;
mod secret;
mod service;
mod telemetry;

use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;
use procura_formats::Digest;
use procura_rules::Catalog;
use procura_rules::catalog::CatalogContext;
use procura_rules::limits::LimitsPolicy;
use procura_rules::source::{MistakeCollector, SourceFile};
use procura_store::Database;
use secrecy::{ExposeSecret, SecretString};

pub(crate) use self::back_office::{BackOfficeConfig, StaffLoginConfig};
pub use self::brand::Brand;
use self::file::StoreChoice;
pub use self::file::{BrowserOrigin, ConfigToml, NetworkConfig, TlsConfig, WalletConfig};
pub(crate) use self::file::{HsmConfig, RatesConfig, WebhookConfig, WitnessConfig};
pub use self::fixed::FixedSettings;
pub use self::forward_auth::ForwardAuthConfig;
pub(crate) use self::forward_proxy::{ForwardProxy, ProxySetting};
pub(crate) use self::headers::HeaderSetting;
pub(crate) use self::provider::{ClientKeyConfig, ProviderConfig};
pub use self::proxies::TrustedProxies;
pub(crate) use self::secret::{SecretSource, looks_secret};
pub(crate) use self::service::{CustomerToken, ExchangeGrant, OAuthClientConfig, ServiceConfig};
pub(crate) use self::telemetry::TelemetryConfig;
use crate::error::StartError;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A configuration and its catalog, with nothing wrong in either.
#[derive(Debug)]
pub struct Config {
    /// Paths in the file are relative to this.
    directory: PathBuf,
    /// The file that this was read from, and that a reload reads again.
    pub origin: PathBuf,
    /// The settings with no types, for the code that treats them all alike.
    table: toml::Table,
    /// The hash of the configuration's text and the catalog's.
    text_hash: Digest,
    /// The settings, as the file has them.
    pub file: ConfigToml,
    /// The bank's name, logo and colour.
    pub brand: Brand,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) limits: LimitsPolicy,
}

impl Config {
    /// Reads and checks a configuration, and the catalog that it names.
    pub fn load(path: &Path) -> Result<Self, StartError> {
        let name = path.display().to_string();
        let text = read(path).map_err(|error| StartError::file(path, error))?;
        let source = SourceFile { name: &name, text: &text };
        let file: ConfigToml = source.parse()?;
        let mut review = MistakeCollector::of(source);
        review::addresses(&file, &mut review);
        review::customer_tokens(&file, &mut review);
        review::security_profile(&file, &mut review);
        file.login.review(&mut review);
        file.conversations.iter().for_each(|table| table.review(&file, &mut review));
        file.telemetry.iter().for_each(|table| table.review(&mut review));
        file.back_office.iter().for_each(|table| table.review(&file.public_url, &mut review));

        let directory = path.parent().map(Path::to_owned).unwrap_or_default();
        let brand = file.bank.review(&directory, &mut review);
        let catalog_path = directory.join(file.catalog.get());
        let catalog_text = read(&catalog_path).unwrap_or_else(|error| {
            let problem = format!("{} cannot be read: {error}", catalog_path.display());
            review.report(
                &file.catalog,
                problem,
                "Name the catalog's file, relative to this one, saved as UTF-8",
            );
            String::new()
        });
        review.finish()?;
        let services: Vec<&str> = file.services.keys().map(|name| name.as_str()).collect();
        let with_tokens = file.services.iter().filter(|(_, service)| service.customer_token.is_some());
        let customer_services: Vec<&str> = with_tokens.map(|(name, _)| name.as_str()).collect();
        let issuers: Vec<&str> = file.issuers.keys().map(|name| name.as_str()).collect();
        let catalog = Catalog::load(
            SourceFile { name: &catalog_path.display().to_string(), text: &catalog_text },
            CatalogContext {
                services: &services,
                customer_services: &customer_services,
                issuers: &issuers,
                has_conversations: file.conversations.is_some(),
                has_time_zone: file.time_zone().is_some(),
            },
        )?;

        let mut review = MistakeCollector::of(source);
        file.agents.review(&catalog, &mut review);
        back_office::review_second_person(&file, &mut review);
        file.retention.review(&mut review);
        if catalog.needs_passkeys() {
            file.login.review_second_factor(&mut review);
        }
        if *file.sign_in.mediated && catalog.credentials().is_none() {
            review.report(
                &file.sign_in.mediated,
                "nothing would check the credentials",
                "Add [customer.credentials] to the catalog",
            );
        }
        let limits = review::limits(&file.limits, catalog.currency(), &mut review);
        review.finish()?;
        Ok(Self {
            directory,
            origin: path.to_owned(),
            table: source.parse()?,
            text_hash: Digest::of_parts(&[text.as_bytes(), catalog_text.as_bytes()]),
            file,
            brand,
            catalog: Arc::new(catalog),
            limits,
        })
    }

    /// The bank's catalog of actions.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The origin that agents and customers use.
    pub fn public_url(&self) -> &url::Url {
        &self.file.public_url
    }

    /// The directory of the gateway's keys.
    pub fn keys_directory(&self) -> PathBuf {
        self.path(&self.file.keys)
    }

    /// Whether any witness is to cosign the log.
    pub fn has_witnesses(&self) -> bool {
        !self.file.witnesses.is_empty()
    }

    /// The bank's time zone. It is UTC if the configuration names none.
    pub(crate) fn time_zone(&self) -> TimeZone {
        self.file.time_zone().unwrap_or(TimeZone::UTC)
    }

    /// The longest that a request to the bank's API may take.
    pub(crate) fn bank_timeout(&self) -> jiff::SignedDuration {
        self.file.services.values().map(ServiceConfig::timeout).max().unwrap_or_default()
    }

    /// The address to listen on: `chosen`, or else the file's.
    pub fn listen(&self, chosen: Option<SocketAddr>) -> Result<SocketAddr, StartError> {
        let address = chosen.unwrap_or(self.file.listen.0);
        if self.file.public_url.scheme() == "http" && !address.ip().is_loopback() {
            let text =
                format!("an http public_url is for this machine alone, so it cannot be served on {address}");
            return Err(StartError::Setting(format!(
                "{text}. Listen on 127.0.0.1, or use an https public_url"
            )));
        }
        self.check_encrypted(address, "network", self.file.network.allow_http, "tokens and customers' data")?;
        Ok(address)
    }

    /// The back office's address: `chosen`, or else the file's, if it has one.
    pub fn back_office(&self, chosen: Option<SocketAddr>) -> Result<Option<SocketAddr>, StartError> {
        if chosen.is_none() && self.file.back_office.is_none() {
            return Ok(None);
        }
        let table = self.back_office_table()?;
        let address = chosen.unwrap_or(table.listen.0);
        self.check_encrypted(address, "back_office", table.allow_http, "the back office's tokens")?;
        Ok(Some(address))
    }

    /// A listener speaks plain HTTP beyond loopback only where its own table allows that.
    fn check_encrypted(
        &self,
        address: SocketAddr,
        table: &str,
        allow_http: bool,
        carried: &str,
    ) -> Result<(), StartError> {
        if self.file.tls.is_none() && !address.ip().is_loopback() && !allow_http {
            return Err(StartError::Setting(format!(
                "on {address}, {carried} would cross the network in the clear. Listen on 127.0.0.1, \
                 add [tls], or add `allow_http = true` to [{table}] if something else encrypts this link"
            )));
        }
        Ok(())
    }

    pub(crate) fn back_office_table(&self) -> Result<&BackOfficeConfig, StartError> {
        let missing = "there is no back office to open. Add [back_office] to the configuration";
        self.file.back_office.as_ref().ok_or_else(|| StartError::Setting(missing.to_owned()))
    }

    /// How many files a node needs open: its connections, as many to the bank, and some to spare.
    pub fn files_needed(&self) -> u64 {
        (self.file.network.connections.get() as u64).saturating_mul(2).saturating_add(1024)
    }

    /// The database, provided that it holds a store. A command must not report success on an empty store that a
    /// mistyped path has just made.
    pub async fn existing_database(&self) -> Result<Database, StartError> {
        let database = self.database()?;
        if database.has_store().await? {
            return Ok(database);
        }
        Err(StartError::Setting(format!(
            "there is no store in {database:?}, and nothing was done. Check [store], or make it with `procura serve` or `procura check --live`"
        )))
    }

    /// The database that `[store]` names, which may not exist yet.
    pub fn database(&self) -> Result<Database, StartError> {
        Ok(match &self.file.store {
            StoreChoice::Sqlite(path) => Database::Sqlite(self.path(path)),
            StoreChoice::Postgres(url) => Database::Postgres(self.secret(url)?.expose_secret().to_owned()),
        })
    }

    /// Resolves a path in the configuration, which is relative to its file.
    pub fn path(&self, path: &Path) -> PathBuf {
        self.directory.join(path)
    }

    /// The proxy for a destination whose table says `own`, or says nothing.
    pub(crate) fn proxy(&self, own: Option<&ProxySetting>) -> Result<Option<ForwardProxy>, StartError> {
        own.or(self.file.network.proxy.as_ref()).map_or(Ok(None), |setting| setting.read(&self.directory))
    }

    pub(crate) fn secret(&self, secret: &SecretSource) -> Result<SecretString, StartError> {
        secret.read(&self.directory)
    }
}

fn read(path: &Path) -> std::io::Result<String> {
    let text = std::io::read_to_string(std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        Err(std::io::Error::other("it is larger than 16 MiB"))
    } else {
        Ok(text)
    }
}
