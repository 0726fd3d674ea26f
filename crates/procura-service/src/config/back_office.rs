//! The `[back_office]` and `[second_person]` tables of the configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;

use procura_rules::Name;
use procura_rules::source::{Located, MistakeCollector};
use procura_rules::staff::{Role, SecondPersonPolicy};
use serde::Deserialize;
use url::Url;

use super::file::{ConfigToml, ListenAddress};
use super::forward_proxy::ProxySetting;
use super::provider::{ClientKeyConfig, LoginParameters, ProviderConfig};
use super::secret::SecretSource;
use crate::urls::is_secure;

/// The `[back_office]` table: its listener, and who may use it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BackOfficeConfig {
    pub(crate) listen: ListenAddress,
    /// The token for the back end of the bank's own app.
    pub(crate) token: Option<SecretSource>,
    #[serde(default)]
    pub(crate) api: BTreeMap<Name, ApiTokenConfig>,
    pub(crate) login: Option<StaffLoginConfig>,
    #[serde(default)]
    pub(crate) allow_http: bool,
}

/// A token for the staff's API, and the role that it gives.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApiTokenConfig {
    pub(crate) token: SecretSource,
    pub(crate) role: Role,
}

/// The `[back_office.login]` table: the OpenID provider at which staff sign in.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StaffLoginConfig {
    /// Where staff's browsers reach the back office.
    pub(crate) url: Located<Url>,
    issuer: Located<String>,
    discovery_url: Option<Located<Url>>,
    client_id: String,
    client_secret: Option<SecretSource>,
    client_key: Option<ClientKeyConfig>,
    ca: Option<PathBuf>,
    proxy: Option<ProxySetting>,
    #[serde(default)]
    scopes: Vec<String>,
    #[serde(default)]
    parameters: LoginParameters,
    #[serde(default)]
    userinfo: bool,
    pub(crate) name_claim: Option<String>,
    pub(crate) roles_claim: Option<String>,
    /// The values of that claim which give each role.
    pub(crate) roles: Located<BTreeMap<Role, Vec<String>>>,
}

impl StaffLoginConfig {
    pub(crate) fn provider(&self) -> ProviderConfig<'_> {
        ProviderConfig {
            table: "back_office.login",
            issuer: &self.issuer,
            discovery_url: self.discovery_url.as_ref(),
            client_id: &self.client_id,
            client_secret: self.client_secret.as_ref(),
            client_key: self.client_key.as_ref(),
            scopes: &self.scopes,
            acr_values: &[],
            parameters: &self.parameters,
            userinfo: self.userinfo,
            ca: self.ca.as_ref(),
            proxy: self.proxy.as_ref(),
        }
    }
}

impl BackOfficeConfig {
    pub(crate) fn review(&self, public_url: &Url, review: &mut MistakeCollector<'_>) {
        let Some(login @ StaffLoginConfig { url, roles, .. }) = &self.login else { return };
        if !is_secure(url) || url.as_str() != format!("{}/", url.origin().ascii_serialization()) {
            review.report(
                url,
                "this is not an HTTPS or loopback origin",
                "Write the host and port alone, such as \"https://procura.bank.internal\"",
            );
        } else if url.origin() == public_url.origin() {
            review.report(
                url,
                "the back office would share the public address",
                "Give it a host or port of its own",
            );
        }
        login.provider().review(review);
        if roles.values().all(Vec::is_empty) {
            review.report(
                roles,
                "nobody could sign in",
                "List the groups for `viewer`, `support`, `disputes` or `administrator`",
            );
        }
    }
}

impl ConfigToml {
    /// Which staff actions need a second person.
    pub(crate) fn second_person_policy(&self) -> SecondPersonPolicy {
        self.second_person.clone().with_agent_rate(self.rates.agent)
    }
}

pub(super) fn review_second_person(file: &ConfigToml, review: &mut MistakeCollector<'_>) {
    let tokens: Vec<_> =
        file.back_office.iter().flat_map(|table| table.api.keys()).map(Name::as_str).collect();
    file.second_person.review(&tokens, review);
}
