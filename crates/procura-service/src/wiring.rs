//! Putting the services together. This is the one place that says which service depends on which.

use std::collections::BTreeMap;
use std::sync::Arc;

use procura_formats::webauthn::RelyingParty;
use procura_rules::Rules;
use procura_store::{Store, WebhookBuilder};
use tokio_util::task::TaskTracker;

use crate::agents::{ActivityCounter, RegistryCache, operator_issuers};
use crate::audit::Auditor;
use crate::authentication::CallerAuthenticator;
use crate::bank::{BankClient, BankService};
use crate::calls::{Calls, customer_cache};
use crate::clock::Clock;
use crate::config::Config;
use crate::customer_keys::{CustomerKeys, passkey_policy};
use crate::customers::Customers;
use crate::disputes::Disputes;
use crate::erasure::Eraser;
use crate::error::StartError;
use crate::fetch::Fetcher;
use crate::grants::Grants;
use crate::guesses::GuessLimiter;
use crate::health::Health;
use crate::jobs::{BackgroundJobs, Recovery};
use crate::keys::{KeySigner, Keys};
use crate::limits::{RateLimits, RefusalTallies};
use crate::mandates::Mandates;
use crate::metrics::Metrics;
use crate::notices::Notices;
use crate::oauth::{AuthorizationRequests, Clients, Consents, MediatedSignIn, TokenEndpoint, Tokens};
use crate::operations::Operations;
use crate::packages::Packages;
use crate::proofs::{Proofs, Verifier, credential_issuers};
use crate::records::{Records, TransparencyLog};
use crate::restore::Restorer;
use crate::sessions::{CustomerIds, CustomerSessions, StaffSessions};
use crate::staff::StaffActions;
use crate::staff::views::StaffViews;
use crate::urls::Urls;
use crate::webhooks::{self, WebhookReceiver, Webhooks};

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
    /// Grants and sign-ins.
    pub grants: Arc<Grants>,
    /// Passkeys and app keys.
    pub customer_keys: Arc<CustomerKeys>,
    /// Payments and other writes.
    pub operations: Arc<Operations>,
    /// Standing mandates.
    pub mandates: Arc<Mandates>,
    /// The chains of records.
    pub records: Arc<Records>,
    /// The log over all records.
    pub log: Arc<TransparencyLog>,
    /// Disputes and legal holds.
    pub disputes: Arc<Disputes>,
    /// Dispute packages.
    pub packages: Packages,
    /// Retention.
    pub erasure: Arc<Eraser>,
    /// The check of the whole store.
    pub auditor: Auditor,
    /// The last steps of a restore.
    pub restorer: Restorer,
    /// What staff do.
    pub staff_actions: StaffActions,
    /// What staff look at.
    pub staff_views: StaffViews,
    store: Store,
    bank: Arc<BankClient>,
    notices: Arc<Notices>,
    activity: Arc<ActivityCounter>,
}

/// The services that only a serving node has: those that agents and browsers reach, and the background work.
pub struct NodeServices {
    /// The limits on each kind of caller.
    pub rates: Arc<RateLimits>,
    /// Who is calling.
    pub authenticator: Arc<CallerAuthenticator>,
    /// Agents' calls.
    pub calls: Calls,
    /// Identity proofs.
    pub proofs: Arc<Proofs>,
    /// OAuth clients.
    pub clients: Arc<Clients>,
    /// Requests to sign in.
    pub authorization_requests: AuthorizationRequests,
    /// Customers' answers to those.
    pub consents: Consents,
    /// Tokens.
    pub tokens: Arc<Tokens>,
    /// The token endpoint.
    pub token_endpoint: TokenEndpoint,
    /// The limit on wrong codes and passwords.
    pub guesses: Arc<GuessLimiter>,
    /// Customers' browsers.
    pub customer_sessions: CustomerSessions,
    /// The staff's browsers.
    pub staff_sessions: StaffSessions,
    /// Readiness and metrics.
    pub health: Arc<Health>,
    /// The background work.
    pub jobs: BackgroundJobs,
}

impl Services {
    /// Opens a store that exists already, for a command. Without the credentials for the bank's API, all still works
    /// but asking for a payment's latest status.
    pub async fn open(config: &Config, clock: Clock) -> Result<Self, StartError> {
        let keys = Keys::open(config, clock.now())?;
        config.existing_database().await?;
        let bank_services = BankClient::load_services(config).unwrap_or_default();
        Self::assemble(config, &clock, &Arc::new(keys), bank_services).await
    }

    async fn assemble(
        config: &Config,
        clock: &Clock,
        keys: &Arc<Keys>,
        bank_services: BTreeMap<String, BankService>,
    ) -> Result<Self, StartError> {
        let urls = Urls::new(config.public_url());
        let mut rules = configured_rules(config, &urls, keys)?;
        let announce = config.file.webhooks.is_some().then_some::<WebhookBuilder>(webhooks::announce);
        let store = Store::open_with_webhooks(&config.database()?, announce).await?;
        keys.check_store(&store).await?;
        rules.registry = store.read().await?.agent_registry_after(0).await?.unwrap_or_default();

        let signer = KeySigner { keys: Arc::clone(keys), clock: clock.clone() };
        let calendar = &config.file.regulation_e;
        let metrics = &Arc::new(Metrics::new());
        let registry = &Arc::new(RegistryCache::new(store.clone(), clock.clone(), rules));
        let bank = &Arc::new(BankClient::new(bank_services, signer.clone(), &urls, Arc::clone(metrics)));
        let activity = &Arc::new(ActivityCounter {
            store: store.clone(),
            clock: clock.clone(),
            unsaved: Default::default(),
        });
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
            policy: passkey_policy(&config.file.login),
        });
        let operations = &Arc::new(Operations {
            store: store.clone(),
            clock: clock.clone(),
            registry: Arc::clone(registry),
            bank: Arc::clone(bank),
            signer: signer.clone(),
            activity: Arc::clone(activity),
            tasks: TaskTracker::new(),
        });
        let mandates = &Arc::new(Mandates {
            store: store.clone(),
            clock: clock.clone(),
            bank: Arc::clone(bank),
            grants: Arc::clone(grants),
        });
        let records = &Arc::new(Records { store: store.clone() });
        let log = &Arc::new(TransparencyLog {
            store: store.clone(),
            clock: clock.clone(),
            urls: urls.clone(),
            keys: Arc::clone(keys),
            signer: signer.clone(),
            log_size: Default::default(),
        });
        let disputes = &Arc::new(Disputes {
            store: store.clone(),
            clock: clock.clone(),
            records: Arc::clone(records),
            grants: Arc::clone(grants),
        });
        let erasure = &Arc::new(Eraser {
            store: store.clone(),
            clock: clock.clone(),
            registry: Arc::clone(registry),
            records: Arc::clone(records),
            retention: config.file.retention.clone(),
        });

        // A damaged log is for the audit to name. It must not keep calls from being recorded.
        if matches!(log.checkpoint().await, Ok(None)) {
            log.advance().await.map_err(|error| StartError::Setting(error.to_string()))?;
        }
        Ok(Self {
            packages: Packages {
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                keys: Arc::clone(keys),
                signer: signer.clone(),
                records: Arc::clone(records),
                log: Arc::clone(log),
                operations: Arc::clone(operations),
                bank_name: config.brand.name.clone(),
                calendar: calendar.clone(),
            },
            auditor: Auditor { store: store.clone(), records: Arc::clone(records), log: Arc::clone(log) },
            restorer: Restorer {
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                log: Arc::clone(log),
                grants: Arc::clone(grants),
                operations: Arc::clone(operations),
            },
            staff_actions: StaffActions {
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                records: Arc::clone(records),
                grants: Arc::clone(grants),
                customer_keys: Arc::clone(customer_keys),
                operations: Arc::clone(operations),
                disputes: Arc::clone(disputes),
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
                calendar: calendar.clone(),
            },
            keys: Arc::clone(keys),
            metrics: Arc::clone(metrics),
            registry: Arc::clone(registry),
            customers: Arc::clone(customers),
            grants: Arc::clone(grants),
            customer_keys: Arc::clone(customer_keys),
            operations: Arc::clone(operations),
            mandates: Arc::clone(mandates),
            records: Arc::clone(records),
            log: Arc::clone(log),
            disputes: Arc::clone(disputes),
            erasure: Arc::clone(erasure),
            bank: Arc::clone(bank),
            notices: Arc::clone(notices),
            activity: Arc::clone(activity),
            clock: clock.clone(),
            urls,
            store,
        })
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
        origin: urls.origin().to_owned(),
        requires_dpop: config.file.sign_in.require_dpop,
        relying_party: RelyingParty { id: urls.host().to_owned(), origin: urls.origin().to_owned() },
        bank_timeout: config.bank_timeout(),
        seal: keys.seal.clone(),
    })
}

/// All that a node reads from files and the environment. It is read before the store is opened, so that a node which
/// lacks a secret does not migrate the store and then fail to start.
pub struct NodeSecrets {
    keys: Keys,
    bank_services: BTreeMap<String, BankService>,
    fetcher: Fetcher,
    verifier: Verifier,
    webhook_receiver: Option<WebhookReceiver>,
}

impl NodeSecrets {
    /// Reads the keys, credentials and certificates that the configuration names.
    pub fn load(config: &Config, clock: &Clock) -> Result<Self, StartError> {
        let keys = Keys::open(config, clock.now())?;
        keys.check(clock.now())?;
        Ok(Self {
            bank_services: BankClient::load_services(config)?,
            fetcher: Fetcher::new(config)?,
            verifier: Verifier::new(config, &keys, clock.now())?,
            webhook_receiver: WebhookReceiver::new(config)?,
            keys,
        })
    }
}

impl NodeServices {
    /// Opens the store, or makes it, and starts every service of a node.
    pub async fn start(
        config: &Config,
        clock: &Clock,
        secrets: NodeSecrets,
    ) -> Result<(Services, Self), StartError> {
        let NodeSecrets { keys, bank_services, fetcher, verifier, webhook_receiver } = secrets;
        let services = Services::assemble(config, clock, &Arc::new(keys), bank_services).await?;
        if services.store.read().await?.is_half_restored().await? {
            let text = "a restore of this store was interrupted. Run `procura restore` again to finish it";
            return Err(StartError::Setting(text.to_owned()));
        }
        let node = Self::assemble(config, &services, fetcher, verifier, webhook_receiver);
        node.customer_sessions.disconnect_contact_addresses().await?;
        Ok((services, node))
    }

    fn assemble(
        config: &Config,
        services: &Services,
        fetcher: Fetcher,
        verifier: Verifier,
        webhook_receiver: Option<WebhookReceiver>,
    ) -> Self {
        let Services {
            store,
            clock,
            urls,
            keys,
            metrics,
            registry,
            bank,
            customers,
            grants,
            operations,
            mandates,
            notices,
            log,
            activity,
            ..
        } = services;
        let seal = &keys.seal;
        let tasks = &operations.tasks;
        let customer_ids = CustomerIds::new(config);
        let fetcher = &Arc::new(fetcher);
        let tallies = &Arc::new(RefusalTallies::new(store.clone(), clock.clone()));
        let rates = &Arc::new(RateLimits::new(&config.file.rates, &config.file.network, Arc::clone(tallies)));
        let guesses =
            &Arc::new(GuessLimiter { store: store.clone(), clock: clock.clone(), seal: seal.clone() });
        let clients = &Arc::new(Clients {
            store: store.clone(),
            clock: clock.clone(),
            urls: urls.clone(),
            registry: Arc::clone(registry),
            fetcher: Arc::clone(fetcher),
            rates: Arc::clone(rates),
        });
        let tokens = &Arc::new(Tokens {
            store: store.clone(),
            clock: clock.clone(),
            seal: seal.clone(),
            urls: urls.clone(),
            registry: Arc::clone(registry),
            clients: Arc::clone(clients),
            rates: Arc::clone(rates),
        });
        let proofs = &Arc::new(Proofs {
            store: store.clone(),
            clock: clock.clone(),
            keys: Arc::clone(keys),
            urls: urls.clone(),
            registry: Arc::clone(registry),
            customers: Arc::clone(customers),
            fetcher: Arc::clone(fetcher),
            rates: Arc::clone(rates),
            tallies: Arc::clone(tallies),
            verifier,
        });
        let authenticator = &Arc::new(CallerAuthenticator {
            store: store.clone(),
            clock: clock.clone(),
            urls: urls.clone(),
            registry: Arc::clone(registry),
            clients: Arc::clone(clients),
            fetcher: Arc::clone(fetcher),
            rates: Arc::clone(rates),
            tallies: Arc::clone(tallies),
            activity: Arc::clone(activity),
            caches: Default::default(),
        });
        let mediated = config.file.sign_in.mediated.then(|| MediatedSignIn {
            store: store.clone(),
            clock: clock.clone(),
            seal: seal.clone(),
            registry: Arc::clone(registry),
            bank: Arc::clone(bank),
            rates: Arc::clone(rates),
            guesses: Arc::clone(guesses),
            customers: Arc::clone(customers),
            grants: Arc::clone(grants),
            tokens: Arc::clone(tokens),
            customer_ids: customer_ids.clone(),
        });
        let recovery = Arc::new(Recovery {
            store: store.clone(),
            clock: clock.clone(),
            registry: Arc::clone(registry),
            operations: Arc::clone(operations),
            tasks: tasks.clone(),
        });
        let webhooks = webhook_receiver.map(|receiver| Webhooks {
            store: store.clone(),
            clock: clock.clone(),
            receiver,
        });
        Self {
            health: Arc::new(Health {
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                metrics: Arc::clone(metrics),
                last_ping: Default::default(),
                last_gauges: Default::default(),
            }),
            calls: Calls {
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                bank: Arc::clone(bank),
                keys: Arc::clone(keys),
                authenticator: Arc::clone(authenticator),
                operations: Arc::clone(operations),
                mandates: Arc::clone(mandates),
                proofs: Arc::clone(proofs),
                rates: Arc::clone(rates),
                tallies: Arc::clone(tallies),
                activity: Arc::clone(activity),
                metrics: Arc::clone(metrics),
                customers: customer_cache(),
            },
            authorization_requests: AuthorizationRequests {
                store: store.clone(),
                clock: clock.clone(),
                seal: seal.clone(),
                urls: urls.clone(),
                registry: Arc::clone(registry),
                clients: Arc::clone(clients),
                rates: Arc::clone(rates),
                require_par: config.file.sign_in.require_par,
            },
            consents: Consents {
                store: store.clone(),
                clock: clock.clone(),
                urls: urls.clone(),
                registry: Arc::clone(registry),
                grants: Arc::clone(grants),
            },
            token_endpoint: TokenEndpoint {
                clock: clock.clone(),
                urls: urls.clone(),
                clients: Arc::clone(clients),
                tokens: Arc::clone(tokens),
                proofs: Arc::clone(proofs),
                mediated,
            },
            customer_sessions: CustomerSessions {
                store: store.clone(),
                clock: clock.clone(),
                seal: seal.clone(),
                grants: Arc::clone(grants),
                customer_ids,
            },
            staff_sessions: StaffSessions { store: store.clone(), clock: clock.clone(), seal: seal.clone() },
            jobs: BackgroundJobs {
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                keys: Arc::clone(keys),
                log: Arc::clone(log),
                notices: Arc::clone(notices),
                rates: Arc::clone(rates),
                tallies: Arc::clone(tallies),
                activity: Arc::clone(activity),
                tasks: tasks.clone(),
                recovery,
                webhooks,
            },
            rates: Arc::clone(rates),
            authenticator: Arc::clone(authenticator),
            proofs: Arc::clone(proofs),
            clients: Arc::clone(clients),
            tokens: Arc::clone(tokens),
            guesses: Arc::clone(guesses),
        }
    }
}
