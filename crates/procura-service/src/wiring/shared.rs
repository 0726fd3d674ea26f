//! Putting together the services that a node and the command line share.

use std::collections::BTreeMap;
use std::sync::Arc;

use procura_rules::Rules;
use procura_store::Store;
use tokio::sync::Semaphore;

use super::lasting::LastingParts;
use crate::agents::{ActivityCounter, RegistryCache, operator_issuers};
use crate::applications::Applications;
use crate::audit::Auditor;
use crate::bank::{BankClient, BankService};
use crate::clock::{Clock, SharedClock};
use crate::config::Config;
use crate::conversations::Conversations;
use crate::customer_keys::CustomerKeys;
use crate::customer_tokens::CustomerTokens;
use crate::customers::Customers;
use crate::disputes::Disputes;
use crate::erasure::Eraser;
use crate::error::StartError;
use crate::grants::Grants;
use crate::holds::LegalHolds;
use crate::keys::Keys;
use crate::mandates::Mandates;
use crate::metrics::Metrics;
use crate::notices::Notices;
use crate::operations::Operations;
use crate::packages::{MAX_PACKAGES_AT_ONCE, Packages};
use crate::proofs::credential_issuers;
use crate::records::{Records, TransparencyLog, Witnesses};
use crate::restore::Restorer;
use crate::sessions::{CustomerIds, CustomerSessions};
use crate::staff::StaffActions;
use crate::staff::views::StaffViews;
use crate::urls::Urls;
use crate::waiting::WaitingCalls;

/// The services that a node and the command line share. They need the store and the keys, but no listener and no login.
pub struct Services {
    /// The time, as every service reads it.
    pub clock: Clock,
    /// The gateway's public addresses.
    pub urls: Urls,
    /// The gateway's own keys.
    pub keys: Arc<Keys>,
    /// Counts and timings for Prometheus.
    pub metrics: Arc<Metrics>,
    /// The current rules, and the agents that the bank trusts or blocks.
    pub registry: Arc<RegistryCache>,
    /// Look-ups of customers at the bank.
    pub customers: Arc<Customers>,
    /// Keeps customers' own credentials for the bank's API.
    pub customer_tokens: Arc<CustomerTokens>,
    /// Reads and ends grants, and the sign-ins under them.
    pub grants: Arc<Grants>,
    /// Adds and removes customers' passkeys and app keys.
    pub customer_keys: Arc<CustomerKeys>,
    /// Takes payments and other writes from their offer to the bank's answer.
    pub operations: Arc<Operations>,
    /// Reads and ends standing mandates.
    pub mandates: Arc<Mandates>,
    /// Takes applications from people who are not customers yet.
    pub applications: Applications,
    /// Reads the hash-linked chains of records.
    pub records: Arc<Records>,
    /// The Merkle tree over all records, and its signed checkpoints.
    pub log: Arc<TransparencyLog>,
    /// Has those checkpoints cosigned.
    pub witnesses: Arc<Witnesses>,
    /// Opens, corrects and closes disputes.
    pub disputes: Arc<Disputes>,
    /// Places and releases legal holds.
    pub holds: Arc<LegalHolds>,
    /// Makes dispute packages.
    pub packages: Packages,
    /// Erases records whose retention period has passed.
    pub erasure: Arc<Eraser>,
    /// Checks the whole store for tampering.
    pub auditor: Auditor,
    /// Makes a store safe after it has been restored from a backup.
    pub restorer: Restorer,
    /// Carries out what staff ask for.
    pub staff_actions: StaffActions,
    /// Gathers what staff look at.
    pub staff_views: StaffViews,
    pub(super) shared_clock: SharedClock,
    pub(super) store: Store,
    pub(super) bank: Arc<BankClient>,
    pub(super) notices: Arc<Notices>,
    pub(super) conversations: Arc<Conversations>,
    pub(super) activity: Arc<ActivityCounter>,
    lasting: LastingParts,
}

impl Services {
    /// Opens a store that exists already, for a command. Without the credentials for the bank's API everything still
    /// works, except asking for a payment's latest status.
    pub async fn open(config: &Config, clock: Clock) -> Result<Self, StartError> {
        Self::open_existing(config, clock, false).await
    }

    /// As [`Self::open`], for a command that cannot do without the bank's API. It makes the store if there is none.
    pub async fn open_with_bank(config: &Config, clock: Clock) -> Result<Self, StartError> {
        let keys = Arc::new(Keys::open(config, clock.now())?);
        Self::assemble(config, &clock, &keys, BankClient::load_services(config)?, false).await
    }

    /// As [`Self::open`], for the commands that mend a store which has stopped. These services may write to it.
    pub async fn open_for_repair(config: &Config, clock: Clock) -> Result<Self, StartError> {
        Self::open_existing(config, clock, true).await
    }

    async fn open_existing(config: &Config, clock: Clock, is_for_repair: bool) -> Result<Self, StartError> {
        let keys = Keys::open(config, clock.now())?;
        config.existing_database().await?;
        let bank_services = BankClient::load_services(config).unwrap_or_default();
        Self::assemble(config, &clock, &Arc::new(keys), bank_services, is_for_repair).await
    }

    pub(super) async fn assemble(
        config: &Config,
        clock: &Clock,
        keys: &Arc<Keys>,
        bank_services: BTreeMap<String, BankService>,
        is_for_repair: bool,
    ) -> Result<Self, StartError> {
        let mut rules = configured_rules(config, &Urls::new(config.public_url()), keys)?;
        let lasting = LastingParts::open(config, clock, keys, is_for_repair).await?;
        rules.registry = lasting.store.read().await?.agent_registry_after(0).await?.unwrap_or_default();
        Ok(Self::around(&lasting, config, rules, bank_services))
    }

    /// The next generation, for a reloaded configuration. It reads nothing from the store, so that a node can be
    /// reloaded while that is down.
    pub(super) fn reloaded(
        &self,
        config: &Config,
        mut bank_services: BTreeMap<String, BankService>,
    ) -> Result<Self, StartError> {
        let mut rules = configured_rules(config, &self.urls, &self.keys)?;
        rules.registry = self.registry.rules().registry.clone();
        self.bank.share_limits_with(&mut bank_services);
        Ok(Self::around(&self.lasting, config, rules, bank_services))
    }

    fn around(
        lasting: &LastingParts,
        config: &Config,
        rules: Rules,
        bank_services: BTreeMap<String, BankService>,
    ) -> Self {
        let LastingParts { store, urls, signer, shared_clock, tasks, .. } = lasting.clone();
        let LastingParts { clock, keys, metrics, activity, log, .. } = lasting;
        let calendar = &config.file.regulation_e;
        let registry = &Arc::new(RegistryCache::new(store.clone(), clock.clone(), rules));
        let customer_tokens = &Arc::new(CustomerTokens::new(
            config,
            store.clone(),
            shared_clock.as_clock(),
            keys.seal.clone(),
            tasks.clone(),
        ));
        let bank = &Arc::new(BankClient::new(
            bank_services,
            Arc::clone(customer_tokens),
            signer.clone(),
            &urls,
            config.time_zone(),
            Arc::clone(metrics),
        ));
        let customers = &Arc::new(Customers {
            store: store.clone(),
            clock: clock.clone(),
            registry: Arc::clone(registry),
            bank: Arc::clone(bank),
        });
        let grants =
            &Arc::new(Grants { store: store.clone(), clock: clock.clone(), registry: Arc::clone(registry) });
        let notices = &Arc::new(Notices {
            store: store.clone(),
            clock: clock.clone(),
            registry: Arc::clone(registry),
            bank: Arc::clone(bank),
        });
        let customer_keys = &Arc::new(CustomerKeys {
            store: store.clone(),
            clock: clock.clone(),
            registry: Arc::clone(registry),
            grants: Arc::clone(grants),
            notices: Arc::clone(notices),
            policy: config.file.login.passkey_policy(),
        });
        let waiting = Arc::new(WaitingCalls::new());
        let applications = Applications {
            store: store.clone(),
            clock: shared_clock.as_clock(),
            registry: Arc::clone(registry),
            bank: Arc::clone(bank),
            signer: signer.clone(),
            waiting: Arc::clone(&waiting),
            tasks: tasks.clone(),
        };
        let conversations = Arc::new(Conversations {
            store: store.clone(),
            clock: clock.clone(),
            registry: Arc::clone(registry),
            waiting,
        });
        let operations = &Arc::new(Operations {
            store: store.clone(),
            clock: shared_clock.as_clock(),
            registry: Arc::clone(registry),
            bank: Arc::clone(bank),
            signer: signer.clone(),
            activity: Arc::clone(activity),
            tasks,
        });
        let mandates = &Arc::new(Mandates {
            store: store.clone(),
            clock: clock.clone(),
            bank: Arc::clone(bank),
            grants: Arc::clone(grants),
        });
        let records = &Arc::new(Records { store: store.clone() });
        let witnesses = &Arc::new(Witnesses::new(config, store.clone(), clock.clone(), Arc::clone(log)));
        let disputes = &Arc::new(Disputes {
            registry: Arc::clone(registry),
            store: store.clone(),
            clock: clock.clone(),
            records: Arc::clone(records),
            grants: Arc::clone(grants),
        });
        let holds = &Arc::new(LegalHolds {
            store: store.clone(),
            clock: clock.clone(),
            records: Arc::clone(records),
        });
        let erasure = &Arc::new(Eraser {
            store: store.clone(),
            clock: clock.clone(),
            registry: Arc::clone(registry),
            records: Arc::clone(records),
            log: Arc::clone(log),
            retention: config.file.retention.clone(),
        });

        Self {
            packages: Packages {
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                keys: Arc::clone(keys),
                signer: signer.clone(),
                records: Arc::clone(records),
                log: Arc::clone(log),
                operations: Arc::clone(operations),
                witnesses: Arc::clone(witnesses),
                at_once: Semaphore::new(MAX_PACKAGES_AT_ONCE),
                bank_name: config.brand.name.clone(),
                calendar: calendar.clone(),
            },
            auditor: Auditor { store: store.clone(), records: Arc::clone(records), log: Arc::clone(log) },
            restorer: Restorer {
                customer_keys: Arc::clone(customer_keys),
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                log: Arc::clone(log),
                grants: Arc::clone(grants),
                operations: Arc::clone(operations),
            },
            staff_actions: StaffActions {
                applications: applications.clone(),
                conversations: Arc::clone(&conversations),
                second_person: config.file.second_person_policy(),
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                records: Arc::clone(records),
                grants: Arc::clone(grants),
                customer_keys: Arc::clone(customer_keys),
                operations: Arc::clone(operations),
                disputes: Arc::clone(disputes),
                holds: Arc::clone(holds),
                erasure: Arc::clone(erasure),
                activity: Arc::clone(activity),
            },
            staff_views: StaffViews {
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                records: Arc::clone(records),
                operations: Arc::clone(operations),
                disputes: Arc::clone(disputes),
                activity: Arc::clone(activity),
                log: Arc::clone(log),
                keys: Arc::clone(keys),
                calendar: calendar.clone(),
            },
            keys: Arc::clone(keys),
            metrics: Arc::clone(metrics),
            registry: Arc::clone(registry),
            customers: Arc::clone(customers),
            customer_tokens: Arc::clone(customer_tokens),
            grants: Arc::clone(grants),
            customer_keys: Arc::clone(customer_keys),
            operations: Arc::clone(operations),
            mandates: Arc::clone(mandates),
            records: Arc::clone(records),
            log: Arc::clone(log),
            witnesses: Arc::clone(witnesses),
            disputes: Arc::clone(disputes),
            holds: Arc::clone(holds),
            erasure: Arc::clone(erasure),
            bank: Arc::clone(bank),
            notices: Arc::clone(notices),
            activity: Arc::clone(activity),
            clock: clock.clone(),
            applications,
            conversations,
            shared_clock,
            urls,
            store,
            lasting: lasting.clone(),
        }
    }

    /// The service that logins go through, on a node and in `procura check --live --login`.
    pub(crate) fn customer_sessions(&self, config: &Config) -> CustomerSessions {
        CustomerSessions {
            store: self.store.clone(),
            clock: self.clock.clone(),
            registry: Arc::clone(&self.registry),
            grants: Arc::clone(&self.grants),
            customer_tokens: Arc::clone(&self.customer_tokens),
            customer_ids: CustomerIds::new(config),
            passkey_policy: self.customer_keys.policy.clone(),
        }
    }
}

/// The rules as the configuration has them, with an empty list of trusted agents.
fn configured_rules(config: &Config, urls: &Urls, keys: &Keys) -> Result<Rules, StartError> {
    Ok(Rules {
        catalog: Arc::clone(&config.catalog),
        registry: Default::default(),
        issuers: credential_issuers(config)?,
        operator_issuers: operator_issuers(config)?,
        agents: config.file.agents.clone(),
        limits: config.limits,
        conversations: config.file.conversations.as_ref().map(|table| table.policy()),
        origin: urls.origin().to_owned(),
        bank_contact: config.brand.contact.clone(),
        requires_dpop: config.file.sign_in.require_dpop,
        profile: config.file.sign_in.profile,
        relying_party: config.relying_party(),
        time_zone: config.time_zone(),
        bank_timeout: config.bank_timeout(),
        seal: keys.seal.clone(),
    })
}
