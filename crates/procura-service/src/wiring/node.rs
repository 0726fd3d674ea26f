//! Putting together the services that only a serving node has.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Services;
use crate::authentication::CallerAuthenticator;
use crate::bank::{BankClient, BankService};
use crate::calls::{Calls, customer_cache};
use crate::clock::Clock;
use crate::config::Config;
use crate::error::StartError;
use crate::fetch::Fetcher;
use crate::guesses::GuessLimiter;
use crate::health::Health;
use crate::jobs::{BackgroundJobs, Recovery};
use crate::keys::Keys;
use crate::limits::{RateLimits, RefusalTallies};
use crate::oauth::{AuthorizationRequests, Clients, Consents, MediatedSignIn, TokenEndpoint, Tokens};
use crate::own_actions::OwnActions;
use crate::proofs::{Proofs, Verifier};
use crate::sessions::{CustomerIds, CustomerSessions, StaffSessions};
use crate::webhooks::{WebhookReceiver, Webhooks};
use crate::widenings::Widenings;

/// The services that only a serving node has: those that agents and browsers reach, and the background work.
pub struct NodeServices {
    /// The rate and concurrency limits on each kind of caller.
    pub rates: Arc<RateLimits>,
    /// Finds out who is calling.
    pub authenticator: Arc<CallerAuthenticator>,
    /// Decides, records and answers agents' calls.
    pub calls: Calls,
    /// Asks for and verifies identity proofs.
    pub proofs: Arc<Proofs>,
    /// Registers, finds and authenticates OAuth clients.
    pub clients: Arc<Clients>,
    /// Checks agents' requests to sign in.
    pub authorization_requests: AuthorizationRequests,
    /// Takes customers' answers to those requests.
    pub consents: Consents,
    /// Takes customers' answers to agents that ask for more access.
    pub widenings: Widenings,
    /// Issues, rotates and revokes tokens.
    pub tokens: Arc<Tokens>,
    /// Hands each token request to the service for its grant type.
    pub token_endpoint: TokenEndpoint,
    /// The limit on wrong codes and passwords.
    pub guesses: Arc<GuessLimiter>,
    /// The browsers in which customers have signed in.
    pub customer_sessions: CustomerSessions,
    /// The browsers in which staff have signed in.
    pub staff_sessions: StaffSessions,
    /// Answers readiness probes and metrics scrapes.
    pub health: Arc<Health>,
    /// The loops that run in the background.
    pub jobs: Arc<BackgroundJobs>,
}

/// All that a node reads from files and the environment. It is read before the store is opened, so that a node which
/// lacks a secret does not migrate the store and then fail to start.
pub struct NodeSecrets {
    keys: Arc<Keys>,
    bank_services: BTreeMap<String, BankService>,
    fetcher: Fetcher,
    verifier: Verifier,
    webhook_receivers: Vec<WebhookReceiver>,
}

impl NodeSecrets {
    /// Reads the keys, credentials and certificates that the configuration names.
    pub fn load(config: &Config, clock: &Clock) -> Result<Self, StartError> {
        let keys = Keys::open(config, clock.now())?;
        keys.check(clock.now())?;
        Self::with_keys(config, clock, Arc::new(keys))
    }

    fn with_keys(config: &Config, clock: &Clock, keys: Arc<Keys>) -> Result<Self, StartError> {
        Ok(Self {
            bank_services: BankClient::load_services(config)?,
            fetcher: Fetcher::new(config)?,
            verifier: Verifier::new(config, &keys, clock.now())?,
            webhook_receivers: WebhookReceiver::all(config)?,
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
        let NodeSecrets { keys, bank_services, fetcher, verifier, webhook_receivers } = secrets;
        let services = Services::assemble(config, clock, &keys, bank_services, false).await?;
        services.witnesses.check()?;
        let node = Self::assemble(config, &services, fetcher, verifier, webhook_receivers, None);
        node.jobs.heartbeat().await?;
        node.customer_sessions.disconnect_contact_addresses().await?;
        Ok((services, node))
    }

    /// Builds the next generation of every service from a reloaded configuration, whose
    /// [fixed settings](Config::fixed_settings) must not have changed. It reads files, and so it blocks. This generation
    /// works on as before, whether or not that succeeds.
    pub fn reloaded(&self, services: &Services, config: &Config) -> Result<(Services, Self), StartError> {
        // A new certificate for wallets may be for a key that has only just been added.
        services.keys.reload(services.clock.now())?;
        let NodeSecrets { keys: _, bank_services, fetcher, verifier, webhook_receivers } =
            NodeSecrets::with_keys(config, &services.clock, Arc::clone(&services.keys))?;
        let services = services.reloaded(config, bank_services)?;
        services.witnesses.check()?;
        let node = Self::assemble(config, &services, fetcher, verifier, webhook_receivers, Some(&self.rates));
        Ok((services, node))
    }

    fn assemble(
        config: &Config,
        services: &Services,
        fetcher: Fetcher,
        verifier: Verifier,
        webhook_receivers: Vec<WebhookReceiver>,
        previous_rates: Option<&RateLimits>,
    ) -> Self {
        let Services {
            store,
            clock,
            shared_clock,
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
            witnesses,
            activity,
            applications,
            conversations,
            ..
        } = services;
        let seal = &keys.seal;
        let tasks = &operations.tasks;
        let fetcher = &Arc::new(fetcher);
        let tallies = Arc::new(RefusalTallies::new(store.clone(), clock.clone()));
        let rates = RateLimits::new(&config.file.rates, &config.file.network, tallies);
        let rates = &Arc::new(previous_rates.into_iter().fold(rates, RateLimits::continuing));
        let tallies = &rates.tallies;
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
            shared_clock: shared_clock.clone(),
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
            customer_ids: CustomerIds::new(config),
        });
        let recovery = Arc::new(Recovery {
            store: store.clone(),
            clock: shared_clock.as_clock(),
            registry: Arc::clone(registry),
            operations: Arc::clone(operations),
            tasks: tasks.clone(),
        });
        let webhooks = webhook_receivers.into_iter().map(|receiver| Webhooks {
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
                witnesses: Arc::clone(witnesses),
                config_hash: config.hash(seal),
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
                applications: applications.clone(),
                conversations: Arc::clone(conversations),
                own_actions: OwnActions {
                    store: store.clone(),
                    clock: clock.clone(),
                    grants: Arc::clone(grants),
                    waiting: Arc::clone(&conversations.waiting),
                },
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
                shared_clock: shared_clock.clone(),
                clock: clock.clone(),
                urls: urls.clone(),
                registry: Arc::clone(registry),
                grants: Arc::clone(grants),
            },
            widenings: Widenings {
                store: store.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
            },
            token_endpoint: TokenEndpoint {
                clock: clock.clone(),
                urls: urls.clone(),
                clients: Arc::clone(clients),
                tokens: Arc::clone(tokens),
                proofs: Arc::clone(proofs),
                mediated,
            },
            customer_sessions: services.customer_sessions(config),
            staff_sessions: StaffSessions::new(config, store.clone(), clock.clone()),
            jobs: Arc::new(BackgroundJobs {
                store: store.clone(),
                shared_clock: shared_clock.clone(),
                clock: clock.clone(),
                registry: Arc::clone(registry),
                keys: Arc::clone(keys),
                log: Arc::clone(log),
                witnesses: Arc::clone(witnesses),
                notices: Arc::clone(notices),
                rates: Arc::clone(rates),
                tallies: Arc::clone(tallies),
                activity: Arc::clone(activity),
                tasks: tasks.clone(),
                recovery,
                applications: applications.clone(),
                conversations: Arc::clone(conversations),
                webhooks: webhooks.collect(),
            }),
            rates: Arc::clone(rates),
            authenticator: Arc::clone(authenticator),
            proofs: Arc::clone(proofs),
            clients: Arc::clone(clients),
            tokens: Arc::clone(tokens),
            guesses: Arc::clone(guesses),
        }
    }
}
