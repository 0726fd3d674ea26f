//! `procura check --live`: trying all that the gateway will depend on.

mod passkey_domain;
mod provider;
mod trial_login;

use std::time::Duration;

use procura_evidence::KeyPurpose;
use procura_store::{Database, FORMAT, Store, StoreError};
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Url;

pub use self::trial_login::TrialLogin;
use crate::bank::BankService;
use crate::clock::Clock;
use crate::config::Config;
use crate::keys::Keys;
use crate::sessions::CustomerIds;
use crate::staff::BackOfficeCredentials;

const PROXY_TIMEOUT: Duration = Duration::from_secs(10);

/// What was found to work, or what is wrong and how to fix it. Neither quotes a secret.
pub type CheckResult = Result<String, String>;

/// Reports each part by name as soon as it is tried, and goes on whatever it finds.
pub async fn check(config: &Config, clock: &Clock, mut report: impl FnMut(&str, CheckResult)) {
    provider::check(config, clock, &mut report).await;
    if let Some(url) = config.related_origins_url() {
        report("login.passkey_domain", passkey_domain::check(config, &url).await);
    }
    for (name, table) in &config.file.services {
        let outcome = match BankService::new(config, name, table) {
            Ok(service) => service.probe(table.probe.as_ref().map(|path| path.as_str()), clock).await,
            Err(error) => Err(error.to_string()),
        };
        report(&format!("services.{name}"), outcome);
    }
    if let Some(proxy) = config.proxy(None).transpose() {
        report(
            "network.proxy",
            match proxy {
                Ok(proxy) => reach_proxy(&proxy.url).await,
                Err(error) => Err(error.to_string()),
            },
        );
    }
    if config.file.back_office.is_some() {
        let credentials = BackOfficeCredentials::load(config).map_err(|error| error.to_string());
        report(
            "back_office",
            credentials.map(|_| "its secrets are usable. Only a login tries the staff's provider".to_owned()),
        );
    }
    let outcome = store(config, clock).await;
    let is_store_usable = outcome.is_ok();
    report("store", outcome);
    if is_store_usable {
        report("customer ids", customer_ids(config).await);
    }
    report("keys", keys(config, clock));
}

/// No outside host is known before an agent names one, so this cannot try the proxy's rules.
async fn reach_proxy(url: &Url) -> CheckResult {
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
    let problem = match timeout(PROXY_TIMEOUT, TcpStream::connect(&address)).await {
        Ok(Ok(_)) => {
            return Ok(format!(
                "{address} takes connections. Only an agent's sign-in shows whether it lets the gateway out"
            ));
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it timed out".to_owned(),
    };
    Err(format!("{address} cannot be reached: {problem}. Check `proxy` in [network]"))
}

async fn store(config: &Config, clock: &Clock) -> CheckResult {
    let database = config.database().map_err(|error| error.to_string())?;
    let tried: Result<_, StoreError> = async {
        let unsafe_settings = database.unsafe_settings().await?;
        // A migration cannot be undone, and no check should make one.
        if (1..FORMAT).contains(&database.format().await?) {
            database.check_writable().await?;
            return Ok((None, unsafe_settings));
        }
        let store = Store::open(&database).await?;
        store.check().await?;
        Ok((Some(store), unsafe_settings))
    }
    .await;
    let fix = match database {
        Database::Sqlite(_) => "Check `sqlite` in [store]: its directory must exist, and be writable",
        Database::Postgres(_) => {
            "Check the URL that `postgres` in [store] names, and that its user may create tables"
        }
    };
    let (store, unsafe_settings) = tried.map_err(|error| match error {
        // These say themselves what to do.
        StoreError::ReadOnly
        | StoreError::WentBackInTime
        | StoreError::FailoverUnconfirmed
        | StoreError::RestoreUnfinished => error.to_string(),
        _ => format!("{error}. {fix}"),
    })?;
    if !unsafe_settings.is_empty() {
        return Err(format!(
            "a power cut could lose the record of a payment that was made. Turn on {} in the server's settings",
            unsafe_settings.join(" and ")
        ));
    }
    let Some(store) = store else {
        return Ok(format!("{database:?} is of an earlier format, which the first node to start migrates"));
    };
    if let (Ok(keys), Ok(known)) = (Keys::open(config, clock.now()), store.seal_fingerprints().await) {
        keys.check_fingerprints(&known).map_err(|error| error.to_string())?;
    }
    Ok(format!("{database:?} is open, with its tables up to date"))
}

/// A node that starts disconnects agents under ids that could pass to another person, and that cannot be undone.
async fn customer_ids(config: &Config) -> CheckResult {
    let database = config.database().map_err(|error| error.to_string())?;
    let counted: Result<_, StoreError> = async {
        if database.format().await? < FORMAT {
            return Ok(None);
        }
        let mut connection = Store::open(&database).await?.read().await?;
        CustomerIds::new(config).count_refused(&mut connection).await.map(Some)
    }
    .await;
    match counted.map_err(|error| error.to_string())? {
        None => {
            Ok("not read yet. Run this again after `procura migrate`, before you start a node".to_owned())
        }
        Some(0) => Ok("no agent is connected under an id that a node would refuse".to_owned()),
        Some(customers) => Err(format!(
            "{customers} of them look like an e-mail address or a phone number, and the next node to start will \
             disconnect those customers' agents for good. If your ids never pass to another person, first add \
             `customer_ids_never_reused = true` to [login]"
        )),
    }
}

fn keys(config: &Config, clock: &Clock) -> CheckResult {
    let keys = Keys::open(config, clock.now()).map_err(|error| error.to_string())?;
    keys.check(clock.now()).map_err(|error| error.to_string())?;
    for purpose in KeyPurpose::ALL {
        let signed =
            keys.signing(purpose, clock.now()).and_then(|key| key.sign_bytes(b"procura check --live"));
        signed
            .map_err(|error| format!("the {purpose} key cannot sign: {error}. Check its file, or the HSM"))?;
    }
    Ok(format!("each of the {} signs", KeyPurpose::ALL.len()))
}
