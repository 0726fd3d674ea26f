//! The shape of `procura.toml`. docs/reference/settings.md describes each key.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::{NonZeroU8, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use procura_formats::log::WitnessKey;
use procura_rules::Name;
use procura_rules::agent::AgentPolicy;
use procura_rules::catalog::Assurance;
use procura_rules::regulation_e::Calendar;
use procura_rules::retention::RetentionPolicy;
use procura_rules::security_profile::SecurityProfile;
use procura_rules::source::{Located, Period};
use serde::Deserialize;
use url::Url;

use super::back_office::BackOfficeConfig;
use super::brand::BrandConfig;
use super::conversations::ConversationsConfig;
use super::forward_auth::ForwardAuthConfig;
use super::forward_proxy::ProxySetting;
use super::login::CustomerLoginConfig;
use super::proxies::TrustedProxies;
use super::secret::SecretSource;
use super::service::ServiceConfig;
use super::telemetry::TelemetryConfig;

/// The whole of `procura.toml`, parsed but not yet checked.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigToml {
    pub(crate) public_url: Located<Url>,
    pub(crate) listen: ListenAddress,
    pub(crate) catalog: Located<PathBuf>,
    pub(crate) keys: PathBuf,
    pub(crate) store: StoreChoice,
    pub(crate) hsm: Option<HsmConfig>,
    /// How agents are recognised at the bank's password login.
    #[serde(default)]
    pub forward_auth: ForwardAuthConfig,
    #[serde(default)]
    pub(crate) operator_issuers: BTreeMap<Name, OperatorIssuerConfig>,
    /// The certificate to serve HTTPS with, unless a proxy does that.
    pub tls: Option<TlsConfig>,
    pub(crate) back_office: Option<BackOfficeConfig>,
    #[serde(default)]
    pub(crate) second_person: procura_rules::staff::SecondPersonPolicy,
    pub(crate) webhooks: Option<WebhookConfig>,
    pub(crate) conversations: Option<ConversationsConfig>,
    pub(crate) telemetry: Option<TelemetryConfig>,
    #[serde(default)]
    pub(crate) witnesses: BTreeMap<Name, WitnessConfig>,
    pub(crate) bank: BrandConfig,
    pub(crate) login: CustomerLoginConfig,
    pub(crate) services: BTreeMap<Name, ServiceConfig>,
    pub(crate) limits: LimitsConfig,
    #[serde(default)]
    pub(crate) agents: AgentPolicy,
    #[serde(default)]
    pub(crate) sign_in: SignInConfig,
    #[serde(default)]
    pub(crate) issuers: BTreeMap<Name, IssuerConfig>,
    #[serde(default)]
    pub(crate) verifier: VerifierConfig,
    /// The settings for connections, in and out.
    #[serde(default)]
    pub network: NetworkConfig,
    #[serde(default)]
    pub(crate) rates: RatesConfig,
    #[serde(default)]
    pub(crate) retention: RetentionPolicy,
    pub(crate) regulation_e: Option<Calendar>,
}

impl ConfigToml {
    /// The bank's time zone, if `[bank]` or `[regulation_e]` names it.
    pub(super) fn time_zone(&self) -> Option<jiff::tz::TimeZone> {
        let named = self.bank.time_zone.as_ref().map(|zone| zone.0.clone());
        named.or_else(|| self.regulation_e.as_ref().map(Calendar::zone))
    }
}

/// An IP address and a port to listen on.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ListenAddress(pub(crate) SocketAddr);

impl TryFrom<String> for ListenAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
            .map(Self)
            .map_err(|_| "this is not an IP address and a port. Write it like \"127.0.0.1:8700\"")
    }
}

/// The `[store]` table, once it is known to name exactly one database.
#[derive(Debug, Deserialize)]
#[serde(try_from = "StoreTable")]
pub(crate) enum StoreChoice {
    Sqlite(PathBuf),
    Postgres(SecretSource),
}

/// The `[store]` table as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoreTable {
    sqlite: Option<PathBuf>,
    postgres: Option<SecretSource>,
}

impl TryFrom<StoreTable> for StoreChoice {
    type Error = &'static str;

    fn try_from(table: StoreTable) -> Result<Self, Self::Error> {
        match (table.sqlite, table.postgres) {
            (Some(path), None) if path.to_string_lossy().contains("://") => {
                Err("`sqlite` is a file's path, not a URL. For a server, use `postgres`")
            }
            (Some(path), None) => Ok(Self::Sqlite(path)),
            (None, Some(url)) => Ok(Self::Postgres(url)),
            _ => Err("there must be exactly one store. Keep either `sqlite` or `postgres`"),
        }
    }
}

/// The `[tls]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// A PEM file with the certificate, and its chain after it.
    pub certificate: PathBuf,
    /// A PEM file with the private key.
    pub key: PathBuf,
}

/// The `[webhooks]` or `[conversations.webhook]` table: where events are posted.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookConfig {
    pub(crate) url: Located<Url>,
    pub(crate) secret: SecretSource,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) proxy: Option<ProxySetting>,
    #[serde(default)]
    pub(crate) allow_http: bool,
}

/// A table of `[witnesses]`: somebody outside the bank who cosigns the log's checkpoints.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WitnessConfig {
    /// Its submission prefix. What goes either way is public and signed, so plain HTTP will do.
    pub(crate) url: Located<Url>,
    pub(crate) key: WitnessKey,
    pub(crate) every: Option<Period>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) proxy: Option<ProxySetting>,
}

/// The `[limits]` table: the limits that the consent page suggests, and the caps for one customer.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LimitsConfig {
    pub(crate) suggested: AmountsConfig,
    pub(crate) customer: AmountsConfig,
    pub(crate) waiting: Option<NonZeroU32>,
}

/// The limits for one payment, a day and a month, as decimal strings.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AmountsConfig {
    pub(crate) payment: Located<String>,
    pub(crate) day: Located<String>,
    pub(crate) month: Located<String>,
}

/// The `[network]` table.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkConfig {
    /// The forward proxy for every outgoing request whose destination has no `proxy` of its own.
    pub(crate) proxy: Option<ProxySetting>,
    /// The bank's word that `proxy` refuses private addresses. Agents' host names are then left for it to resolve.
    pub(crate) proxy_checks_addresses: Located<bool>,
    /// Lets agents' documents and status lists be fetched from this machine. Other private addresses stay out of reach.
    pub(crate) fetch_from_loopback: bool,
    /// Lets the public listener speak plain HTTP beyond loopback.
    pub(crate) allow_http: bool,
    /// Further roots for agents' documents and status lists.
    pub(crate) agent_ca: Vec<PathBuf>,
    /// The web origins whose pages may call `/mcp`.
    pub browser_origins: Vec<BrowserOrigin>,
    /// How long a node that is told to stop works on, with `/readyz` failing.
    pub shutdown_notice: Option<Period>,
    /// Whose `X-Forwarded-For` counts.
    pub trusted_proxies: TrustedProxies,
    /// The most connections that the public listener keeps open.
    pub connections: NonZeroUsize,
    /// The most that one address may have, unless it is a trusted proxy.
    pub connections_per_address: NonZeroUsize,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        let count = |count| NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN);
        Self {
            proxy: None,
            proxy_checks_addresses: Located::default(),
            fetch_from_loopback: false,
            allow_http: false,
            agent_ca: Vec::new(),
            browser_origins: Vec::new(),
            shutdown_notice: None,
            trusted_proxies: TrustedProxies::default(),
            connections: count(1024),
            connections_per_address: count(512),
        }
    }
}

/// The `[sign_in]` table: which OAuth features are required or allowed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SignInConfig {
    pub(crate) profile: SecurityProfile,
    pub(crate) require_par: bool,
    pub(crate) require_dpop: bool,
    pub(crate) mediated: Located<bool>,
}

/// An `[issuers.NAME]` table: an issuer whose credentials count as an identity proof.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct IssuerConfig {
    pub(crate) roots: PathBuf,
    pub(crate) assurance: Assurance,
    #[serde(default)]
    pub(crate) government: bool,
    pub(crate) needs_status: Option<bool>,
    #[serde(default)]
    pub(crate) any_purpose: bool,
    /// Paths of files, and URLs.
    #[serde(default)]
    pub(crate) crls: Vec<String>,
    pub(crate) check_crls: Option<bool>,
}

/// The `[verifier]` table: how the gateway asks wallets for identity proofs.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct VerifierConfig {
    pub(crate) token_life: Option<Period>,
    /// A chain for the request key. Without it, the gateway signs one for itself.
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) wallets: Vec<WalletConfig>,
}

/// Somebody whose signed statements tie a domain to a company.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OperatorIssuerConfig {
    pub(crate) issuer: String,
    /// A JWK Set.
    pub(crate) keys: PathBuf,
}

/// A wallet on the web, which the proof page offers beside the browser's own.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WalletConfig {
    /// The name that the customer sees.
    pub name: String,
    /// Where the request for a proof is posted.
    pub url: Located<Url>,
}

/// A web origin whose pages may call `/mcp`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum BrowserOrigin {
    /// Any origin on this machine.
    Loopback,
    /// This one origin.
    Exactly(String),
}

impl TryFrom<String> for BrowserOrigin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match Url::parse(&text) {
            _ if text == "loopback" => Ok(Self::Loopback),
            Ok(url) if url.origin().is_tuple() && url.path() == "/" => {
                Ok(Self::Exactly(url.origin().ascii_serialization()))
            }
            _ => Err("this is not an origin. Write one like \"https://agent.example\", or \"loopback\""),
        }
    }
}

impl BrowserOrigin {
    /// Whether the value of an `Origin` header matches.
    pub fn admits(&self, origin: &str) -> bool {
        match self {
            Self::Loopback => Url::parse(origin).is_ok_and(|url| crate::urls::is_loopback(&url)),
            Self::Exactly(allowed) => allowed == origin,
        }
    }
}

/// How many of each one node takes in a minute, or at once. Zero sets no limit.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RatesConfig {
    pub(crate) address: u32,
    pub(crate) grant: u32,
    pub(crate) agent: u32,
    pub(crate) address_at_once: u32,
    pub(crate) grant_at_once: u32,
    pub(crate) agent_at_once: u32,
    /// This and the next five are for each address.
    pub(crate) signed_out_calls: u32,
    pub(crate) registrations: u32,
    pub(crate) pending_sign_ins: u32,
    pub(crate) feedback: u32,
    pub(crate) applications: u32,
    pub(crate) conversations: u32,
    /// For each agent.
    pub(crate) mediated_sign_ins: u32,
    /// For each token family.
    pub(crate) refreshes: u32,
}

impl Default for RatesConfig {
    fn default() -> Self {
        Self {
            address: 6000,
            grant: 600,
            agent: 60_000,
            address_at_once: 32,
            grant_at_once: 32,
            agent_at_once: 128,
            signed_out_calls: 600,
            registrations: 120,
            pending_sign_ins: 600,
            feedback: 30,
            applications: 10,
            conversations: 20,
            mediated_sign_ins: 60,
            refreshes: 120,
        }
    }
}

/// The `[hsm]` table of the configuration.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HsmConfig {
    /// The vendor's PKCS#11 library.
    pub(crate) module: PathBuf,
    /// The token's label.
    pub(crate) token: String,
    pub(crate) pin: SecretSource,
    pub(crate) sessions: Option<NonZeroU8>,
}
