//! `procura check --live`: trying all that the gateway will depend on.

use std::time::Duration;

use procura_evidence::KeyPurpose;
use procura_formats::jose::KeySet;
use procura_formats::random;
use procura_rules::text;
use procura_store::{Database, FORMAT, Store, StoreError};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::bank::BankService;
use crate::clock::Clock;
use crate::config::Config;
use crate::http_client;
use crate::keys::Keys;
use crate::oidc::Discovery;
use crate::staff::BackOfficeCredentials;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 256 << 10;

/// What was found to work, or what is wrong and how to fix it. Neither quotes a secret.
pub type CheckResult = Result<String, String>;

/// Reports each part by name as soon as it is tried, and goes on whatever it finds.
pub async fn check(config: &Config, clock: &Clock, mut report: impl FnMut(&str, CheckResult)) {
    match ProviderCheck::discover(config).await {
        Ok(provider) => {
            report("login", Ok(provider.describe(config)));
            report("login keys", provider.keys().await);
            report("login client", provider.client(config).await);
        }
        Err(problem) => report("login", Err(problem)),
    }
    for (name, table) in &config.file.services {
        let outcome = match BankService::new(config, name, table) {
            Ok(service) => service.probe(table.probe.as_ref().map(|path| path.as_str()), clock).await,
            Err(error) => Err(error.to_string()),
        };
        report(&format!("services.{name}"), outcome);
    }
    if config.file.back_office.is_some() {
        let credentials = BackOfficeCredentials::load(config).map_err(|error| error.to_string());
        report(
            "back_office",
            credentials.map(|_| "its secrets are usable. Only a login tries the staff's provider".to_owned()),
        );
    }
    report("store", store(config, clock).await);
    report("keys", keys(config, clock));
}

/// Tries the customers' OpenID provider.
struct ProviderCheck {
    http: reqwest::Client,
    found: Discovery,
}

impl ProviderCheck {
    async fn discover(config: &Config) -> Result<Self, String> {
        let login = &config.file.login;
        let http = http_client::build(config, &login.ca, TIMEOUT, |builder| builder)
            .map_err(|error| error.to_string())?;
        let url = format!("{}/.well-known/openid-configuration", login.issuer.trim_end_matches('/'));
        let found: Discovery = get(&http, &url, "a discovery document. Check `issuer` in [login]").await?;
        // The document must name the very issuer that it was fetched for (OpenID Connect Discovery 4.3).
        if found.issuer != *login.issuer {
            let own = text::line(&found.issuer, 200);
            return Err(format!(
                "the provider calls itself \"{own}\". Write that as `issuer` in [login], letter for letter"
            ));
        }
        if !found.is_secure() {
            return Err(
                "one of the provider's endpoints is not HTTPS. Correct its own public address".to_owned()
            );
        }
        Ok(Self { http, found })
    }

    fn describe(&self, config: &Config) -> String {
        let wanted = &config.file.login.passkey_acr;
        let offered = self.found.acr_values_supported.as_ref();
        // A provider need not list every `acr` value that it issues, so this is a warning and no failure.
        let doubt = match offered.filter(|offered| !offered.iter().any(|acr| wanted.contains(acr))) {
            Some(_) => ", but lists none of `passkey_acr`. Unless it issues one, nobody can add a passkey",
            None => "",
        };
        format!("{} has a discovery document{doubt}", self.found.issuer)
    }

    async fn keys(&self) -> CheckResult {
        let url = self.found.jwks_uri.as_str();
        let keys: KeySet = get(&self.http, url, "a JWK Set of at most 32 keys. Check the provider").await?;
        if keys.is_empty() {
            return Err(format!(
                "{url} has no key that the gateway can use. Have ID tokens signed with RS256 or ES256"
            ));
        }
        Ok(format!("{url} has a key for ID tokens"))
    }

    /// Redeems a code that nobody was given. A provider looks at the client before the code (RFC 6749 section 4.1.3).
    async fn client(&self, config: &Config) -> CheckResult {
        let login = &config.file.login;
        let secret = config.secret(&login.client_secret).map_err(|error| error.to_string())?;
        let in_body = self.found.wants_secret_in_body();
        let callback = format!("{}/login/callback", config.public_url().origin().ascii_serialization());
        let made_up = random::text::<32>();
        let form = [
            ("grant_type", "authorization_code"),
            ("code", &made_up),
            ("redirect_uri", &callback),
            ("code_verifier", &made_up),
        ];
        let request = self.http.post(self.found.token_endpoint.clone());
        let request = http_client::as_oauth_client(
            request,
            &form,
            &login.client_id,
            Some(secret.expose_secret()),
            in_body,
        );
        let response = request.send().await.map_err(|error| http_client::advice(error, "login"))?;
        let status = response.status().as_u16();
        let reply: Value = read(response).await.unwrap_or_default();
        match (reply.get("error").and_then(Value::as_str), status) {
            (Some("invalid_grant"), _) => {
                Ok(format!("its id and secret were taken. Only a login shows whether {callback} is registered"))
            }
            (Some("invalid_client" | "unauthorized_client"), _) | (_, 401) => {
                Err("the provider turned it down. Check `client_id` and `client_secret` in [login], and that the \
                     client may use the authorization code flow"
                    .to_owned())
            }
            (Some(_), 400) => Ok("the provider's answer does not show whether the secret is right. Try a login".to_owned()),
            _ => Err(format!("the token endpoint answered {status}, and not as OAuth does. Check the provider")),
        }
    }
}

async fn get<T: DeserializeOwned>(http: &reqwest::Client, url: &str, wanted: &str) -> Result<T, String> {
    let response = http
        .get(url)
        .send()
        .await
        .map_err(|error| format!("{url}: {}", http_client::advice(error, "login")))?;
    let status = response.status();
    let document = read(response).await.filter(|_| status.is_success());
    document.ok_or_else(|| format!("{url} answered {}, and not with {wanted}", status.as_u16()))
}

async fn read<T: DeserializeOwned>(response: reqwest::Response) -> Option<T> {
    serde_json::from_slice(&http_client::body(response, MAX_REPLY_BYTES).await.ok()?).ok()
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
    if let (Ok(keys), Ok(Some(known))) = (Keys::open(config, clock.now()), store.seal_key_fingerprint().await)
    {
        keys.check_fingerprint(&known).map_err(|error| error.to_string())?;
    }
    Ok(format!("{database:?} is open, with its tables up to date"))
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
