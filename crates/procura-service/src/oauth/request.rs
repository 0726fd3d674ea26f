//! A request to sign in, checked and ready to put to the customer.

use axum::response::Redirect;
use procura_formats::Digest;
use procura_rules::agent::Agent;
use procura_rules::consent::MAX_PURPOSE_CHARS;
use procura_rules::token::Resource;
use procura_rules::{Scope, Scopes, text};
use serde::{Deserialize, Serialize};
use url::Url;

use super::client::Client;
use super::error::OAuthError;
use crate::Gateway;
use crate::http::Params;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) agent: Agent,
    pub(crate) scopes: Scopes,
    /// The agent's own words.
    pub(crate) purpose: Option<String>,
    pub(crate) way: Way,
    /// Where a pushed or device request is stored. The customer's answer uses it up.
    pub(super) ticket: Option<Digest>,
    pub(super) confidential: bool,
    pub(super) resource: Resource,
    pub(super) dpop_key: Option<Digest>,
}

/// How the agent learns the answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Way {
    Redirect { back: Back, code_challenge: Digest },
    Device { user_code: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Back {
    pub(crate) url: Url,
    /// As the agent spelled it, which it must do again for the token.
    pub(super) redirect_uri: String,
    pub(super) state: Option<String>,
}

impl Back {
    /// Every response names the issuer (RFC 9207).
    pub(super) fn url_with(&self, gateway: &Gateway, params: &[(&str, &str)]) -> Url {
        let mut url = self.url.clone();
        let state = self.state.as_deref().map(|state| ("state", state));
        url.query_pairs_mut()
            .extend_pairs(params)
            .extend_pairs(state)
            .append_pair("iss", gateway.urls.origin());
        url
    }

    /// A 303, so that the form is not posted on (RFC 9700 section 4.12).
    pub(super) fn with(&self, gateway: &Gateway, params: &[(&str, &str)]) -> Redirect {
        Redirect::to(self.url_with(gateway, params).as_str())
    }
}

impl Gateway {
    /// What every kind of sign-in that has a consent page shares.
    pub(super) fn request(&self, params: &Params, client: &Client, way: Way) -> Result<Request, OAuthError> {
        let resources =
            params.all("resource").map(|named| self.resource(named)).collect::<Result<Vec<_>, _>>()?;
        let is_for_mcp = resources.contains(&Resource::Mcp);
        let scopes = match self.scopes(params)? {
            Some(scopes) => scopes,
            // MCP clients often name no scope, and the customer then chooses among them all. PAP 4.7 wants one.
            None if is_for_mcp || !client.confidential => {
                self.catalog().scopes().map(|(scope, _)| scope.clone()).collect()
            }
            None => return Err(OAuthError::new("invalid_scope", "Name the scopes that the agent needs.")),
        };
        // RFC 9449 section 10.
        let dpop_key = params.get("dpop_jkt").map(str::parse).transpose();
        Ok(Request {
            agent: client.agent(if let Way::Redirect { back, .. } = &way { Some(&back.url) } else { None }),
            scopes,
            purpose: params.get("purpose").map(|purpose| text::line(purpose, MAX_PURPOSE_CHARS)),
            way,
            ticket: None,
            confidential: client.confidential,
            resource: if is_for_mcp && !resources.contains(&Resource::Gateway) {
                Resource::Mcp
            } else {
                Resource::Gateway
            },
            dpop_key: dpop_key
                .map_err(|_| OAuthError::invalid_request("dpop_jkt is not a SHA-256 thumbprint."))?,
        })
    }

    pub(super) fn resource(&self, named: &str) -> Result<Resource, OAuthError> {
        self.urls.resource(named).ok_or_else(|| {
            OAuthError::new(
                "invalid_target",
                format!("The resource must be {0} or {0}/mcp.", self.urls.origin()),
            )
        })
    }

    /// Every sign-in has a refresh token, so `offline_access` asks for nothing.
    pub(super) fn scopes(&self, params: &Params) -> Result<Option<Scopes>, OAuthError> {
        let known = |name: &str| Scope::parse(name).filter(|scope| self.catalog().scope(scope).is_some());
        let named = params
            .get("scope")
            .unwrap_or_default()
            .split(' ')
            .filter(|name| !["", "offline_access"].contains(name));
        let scopes: Option<Scopes> = named.map(known).collect();
        let scopes = scopes
            .ok_or_else(|| OAuthError::new("invalid_scope", "A scope is not among scopes_supported."))?;
        Ok((!scopes.is_empty()).then_some(scopes))
    }
}
