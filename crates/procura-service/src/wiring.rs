//! What the bank does with its own records. It needs the store and the keys, but no listener and no login, so the
//! command line works through the very code that a running node does. It asks the bank's API only for a payment's
//! latest status, and goes on without that.

mod access;
mod act;
mod activity;
mod audit;
mod disconnect;
mod disputes;
mod erase;
mod export;
mod log;
pub mod look;
mod register;
mod restore;
mod status;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, RwLock};

use jiff::tz::TimeZone;
use procura_evidence::{BankKeys, Fault, Purpose};
use procura_formats::jose::SigningKey;
use procura_formats::webauthn::RelyingParty;
use procura_rules::dispute::{Chosen, DisputeError};
use procura_rules::operation::Operation;
use procura_rules::proof::Issuer;
use procura_rules::record::{Chain, Class, Entry, Record};
use procura_rules::{Catalog, Name, OperationId, Rules, regulation_e, retention};
use procura_store::{Announce, Store, StoreError};

pub use self::access::Access;
pub use self::act::Done;
pub use self::audit::Audited;
pub use self::erase::Erased;
pub(crate) use self::export::{Identity, Part};
pub use self::export::{Package, Wanted};
use crate::bank::BankApi;
use crate::config::{Brand, Config};
use crate::keys::Keys;
use crate::urls::Urls;
use crate::{Clock, StartError, webhooks, x401};

const PAGE: u32 = 1000;

pub struct Office {
    rules: RwLock<Arc<Rules>>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) keys: Keys,
    pub(crate) urls: Urls,
    pub(crate) brand: Brand,
    /// For asking after payments, apart from agents' calls. A command may run without the bank's credentials.
    bank: std::result::Result<BankApi, StartError>,
    calendar: Option<regulation_e::Calendar>,
    retention: retention::Policy,
    /// The largest that this process has seen the log.
    log_size: AtomicU64,
    activity: activity::Unsaved,
}

#[derive(Debug, thiserror::Error)]
pub enum OfficeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Forbidden(#[from] procura_rules::staff::Forbidden),
    #[error("{0}")]
    NotFound(String),
    /// It cannot be done as asked. The text says why, and what to do.
    #[error("{0}")]
    Refused(String),
    /// The records are not as the gateway wrote them.
    #[error("{0}")]
    Damaged(String),
}

type Result<T> = std::result::Result<T, OfficeError>;

impl From<DisputeError> for OfficeError {
    fn from(error: DisputeError) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<&str> for OfficeError {
    fn from(why: &str) -> Self {
        Self::Refused(why.to_owned())
    }
}

impl From<Fault> for OfficeError {
    fn from(fault: Fault) -> Self {
        Self::Damaged(format!("no sound package can be made: {fault}"))
    }
}

impl Office {
    pub async fn open(config: Config, clock: Clock) -> std::result::Result<Self, StartError> {
        let keys = Keys::open(&config, clock.now())?;
        config.existing_database().await?;
        Self::with_keys(config, keys, clock).await
    }

    pub(crate) async fn with_keys(
        config: Config,
        keys: Keys,
        clock: Clock,
    ) -> std::result::Result<Self, StartError> {
        let (urls, issuers, bank_timeout) =
            (Urls::new(config.public_url()), x401::issuers(&config)?, config.bank_timeout());
        let operator_issuers = register::issuers(&config)?;
        let announce = config.file.webhooks.is_some().then_some::<Announce>(webhooks::announce);
        let store = Store::open_announcing(&config.database()?, announce).await?;
        keys.check_store(&store).await?;
        let bank = BankApi::new(&config);
        let Config { file, brand, catalog, limits, .. } = config;
        let rules = Rules {
            catalog: Arc::new(catalog),
            register: store.read().await?.register_after(0).await?.unwrap_or_default(),
            operator_issuers,
            agents: file.agents,
            limits,
            origin: urls.origin().to_owned(),
            requires_dpop: file.sign_in.require_dpop,
            relying_party: RelyingParty { id: urls.host().to_owned(), origin: urls.origin().to_owned() },
            bank_timeout,
            issuers,
            seal: keys.seal.clone(),
        };
        let office = Self {
            catalog: Arc::clone(&rules.catalog),
            rules: RwLock::new(Arc::new(rules)),
            store,
            clock,
            keys,
            urls,
            brand,
            bank,
            calendar: file.regulation_e,
            retention: file.retention,
            log_size: AtomicU64::new(0),
            activity: activity::Unsaved::default(),
        };
        // A damaged log is for the audit to name. It must not keep calls from being recorded.
        if matches!(office.checkpoint().await, Ok(None)) {
            office.advance_log().await.map_err(|error| StartError::Other(error.to_string()))?;
        }
        Ok(office)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn seal(&self) -> &procura_formats::seal::SealKey {
        &self.keys.seal
    }

    /// All that a stranger needs in order to verify a package.
    pub fn keys_file(&self) -> BankKeys {
        keys_file(&self.keys, self.rules().issuers.clone())
    }

    pub(crate) fn signing_key(&self, purpose: Purpose) -> procura_store::Result<SigningKey> {
        self.keys.signing(purpose, self.clock.now()).map_err(|error| key_failed(purpose, error))
    }

    /// The bank's own, as far as the configuration says.
    pub(crate) fn zone(&self) -> TimeZone {
        self.calendar.as_ref().map_or(TimeZone::UTC, regulation_e::Calendar::zone)
    }

    async fn operation(&self, id: &OperationId) -> Result<Operation> {
        let found = self.store.read().await?.operation(id).await?;
        found.ok_or_else(|| {
            OfficeError::NotFound(format!("There is no operation {id}, or its records have been erased."))
        })
    }

    async fn chosen(&self, ids: &BTreeSet<OperationId>) -> Result<Chosen> {
        Ok(Chosen::of(&self.operations(ids).await?)?)
    }

    async fn operations(&self, ids: &BTreeSet<OperationId>) -> Result<Vec<Operation>> {
        let mut operations = Vec::new();
        for id in ids {
            operations.push(self.operation(id).await?);
        }
        Ok(operations)
    }

    /// A chain's records up to number `last`, a page at a time. With `classes`, only those.
    fn pages<'a>(&'a self, chain: &'a Chain, classes: &'a [Class], last: i64) -> Pages<'a> {
        Pages { store: &self.store, chain, classes, after: 0, last }
    }
}

pub(crate) fn keys_file(keys: &Keys, issuers: impl IntoIterator<Item = (Name, Issuer)>) -> BankKeys {
    let issuers = issuers.into_iter().map(|(name, issuer)| (name, issuer.roots)).collect();
    BankKeys { issuers, ..keys.public(&Purpose::ALL) }
}

/// Without a signature there is no record to be had, so it closes the gateway as a failed store does.
pub(crate) fn key_failed(purpose: Purpose, error: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(format!("the {purpose} key failed: {error}"))
}

struct Pages<'a> {
    store: &'a Store,
    chain: &'a Chain,
    classes: &'a [Class],
    after: i64,
    last: i64,
}

impl Pages<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Record>>> {
        let mut store = self.store.read().await?;
        let mut records = match self.classes {
            [] => store.records(self.chain, self.after, PAGE).await?,
            classes => store.records_of(self.chain, classes, self.after, PAGE).await?,
        };
        records.retain(|record| record.number <= self.last);
        self.after = records.last().map_or(self.last, |record| record.number);
        Ok(Some(records).filter(|records| !records.is_empty()))
    }
}

/// A record's entry, unless it is erased.
fn read(chain: &Chain, record: &Record) -> Result<Option<Entry>> {
    record
        .entry()
        .map_err(|_| OfficeError::Damaged(format!("record {} of {chain} cannot be read", record.number)))
}
