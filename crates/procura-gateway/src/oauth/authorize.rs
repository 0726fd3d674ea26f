//! The authorization request, and the code that answers it (RFC 6749 section 4.1, with PKCE).

use axum::response::Redirect;
use procura_formats::Digest;
use procura_rules::agent::Agent;
use procura_rules::consent::{Consent, MAX_DAYS};
use procura_rules::limits::DAY;
use procura_rules::passkey::Login;
use procura_rules::record::{Actors, Entry, Event};
use procura_rules::token::{AuthorizationCode, CODE_LIFE, Family, Resource};
use procura_rules::{FamilyId, GrantId, Scope, Scopes};
use procura_store::StoreError;
use serde::{Deserialize, Serialize};
use url::Url;

use super::client::Client;
use super::error::OAuthError;
use super::required;
use crate::Gateway;
use crate::http::Params;
use crate::secret::Bearer;

/// A request that may be put to the customer. Nothing is stored for it until they allow it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) agent: Agent,
    pub(crate) scopes: Scopes,
    pub(crate) back: Back,
    confidential: bool,
    code_challenge: Digest,
    resource: Resource,
}

/// The way back to the agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Back {
    pub(crate) url: Url,
    /// As the agent spelled it, which it must do again for the token.
    redirect_uri: String,
    state: Option<String>,
}

pub(crate) enum Rejection {
    /// The client or its redirect is in doubt, so the browser stays here (RFC 6749 section 4.1.2.1).
    Stay(OAuthError),
    Return(Redirect),
}

impl Back {
    /// Every response names the issuer (RFC 9207). It is a 303, so the form is not posted on (RFC 9700 section 4.12).
    fn with(&self, gateway: &Gateway, params: &[(&str, &str)]) -> Redirect {
        let mut url = self.url.clone();
        let state = self.state.as_deref().map(|state| ("state", state));
        url.query_pairs_mut()
            .extend_pairs(params)
            .extend_pairs(state)
            .append_pair("iss", gateway.urls.origin());
        Redirect::to(url.as_str())
    }

    pub(crate) fn denied(&self, gateway: &Gateway) -> Redirect {
        self.with(
            gateway,
            &[("error", "access_denied"), ("error_description", "The customer did not allow it.")],
        )
    }
}

impl Gateway {
    pub(crate) async fn authorization_request(&self, params: &Params) -> Result<Request, Rejection> {
        let (client, back) = self.way_back(params).await.map_err(Rejection::Stay)?;
        self.check_request(params, &client, &back).map_err(|error| {
            Rejection::Return(
                back.with(self, &[("error", error.code), ("error_description", &error.description)]),
            )
        })
    }

    async fn way_back(&self, params: &Params) -> Result<(Client, Back), OAuthError> {
        if ["client_id", "redirect_uri"].iter().any(|name| params.all(name).count() > 1) {
            return Err(OAuthError::invalid_request("client_id or redirect_uri is sent twice."));
        }
        let client = self.client(required(params, "client_id")?).await?;
        let redirect_uri = match (params.get("redirect_uri"), client.redirect_uris.as_slice()) {
            (None, [only]) => only.clone(),
            _ => required(params, "redirect_uri")?.to_owned(),
        };
        let url = client.redirect(&redirect_uri);
        let url =
            url.ok_or_else(|| OAuthError::invalid_request("This redirect_uri is not one of the client's."))?;
        Ok((client, Back { url, redirect_uri, state: params.get("state").map(str::to_owned) }))
    }

    fn check_request(&self, params: &Params, client: &Client, back: &Back) -> Result<Request, OAuthError> {
        if params.has_repeat() {
            return Err(OAuthError::invalid_request("A parameter is sent twice."));
        }
        if required(params, "response_type")? != "code" {
            return Err(OAuthError::new("unsupported_response_type", "response_type must be code."));
        }
        // RFC 7636 section 4.3 makes an absent method `plain`, which protects nothing.
        let challenge = required(params, "code_challenge")?.parse().ok();
        let code_challenge = challenge.filter(|_| params.get("code_challenge_method") == Some("S256"));
        let code_challenge =
            code_challenge.ok_or_else(|| OAuthError::invalid_request("PKCE with S256 is required."))?;

        let resources =
            params.all("resource").map(|named| self.resource(named)).collect::<Result<Vec<_>, _>>()?;
        let is_for_mcp = resources.contains(&Resource::Mcp);
        let resource = if is_for_mcp && !resources.contains(&Resource::Gateway) {
            Resource::Mcp
        } else {
            Resource::Gateway
        };
        let scopes = match self.scopes(params)? {
            Some(scopes) => scopes,
            // MCP clients often name no scope. The customer then chooses among them all.
            None if is_for_mcp || !client.confidential => {
                self.catalog().scopes().map(|(scope, _)| scope.clone()).collect()
            }
            None => return Err(OAuthError::new("invalid_scope", "Name the scopes that the agent needs.")),
        };
        let agent = client.agent(Some(&back.url));
        Ok(Request {
            agent,
            scopes,
            back: back.clone(),
            confidential: client.confidential,
            code_challenge,
            resource,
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

    /// Makes the next version of the grant, and starts a token family under it.
    pub(crate) async fn grant_consent(
        &self,
        request: &Request,
        consent: &Consent,
        login: &Login,
    ) -> Result<Redirect, StoreError> {
        let offer = consent.offer();
        let mut tx = self.store.begin(&offer.customer).await?;
        let now = self.clock.now();
        let mut live = tx.open_grant(&offer.customer, &offer.agent).await?;
        if let Some(lapsed) = live.take_if(|grant| !grant.is_live(now)) {
            self.end_grant(&mut tx, lapsed, now).await?;
        }
        let grant = consent.grant(live.as_ref(), GrantId::random(), now);
        let family = Family {
            id: FamilyId::random(),
            grant: grant.id.clone(),
            // The grant keeps what it held before, but this sign-in gets no more than it asked for.
            scopes: request.scopes.and(&grant.scopes),
            resource: request.resource,
            confidential: request.confidential,
            ended: None,
        };
        let (secret, redirect_uri) = (Bearer::random(), request.back.redirect_uri.clone());
        let code = AuthorizationCode {
            redirect_uri,
            code_challenge: request.code_challenge,
            expires_at: now + CODE_LIFE,
            used: false,
        };

        tx.put_grant(&grant).await?;
        tx.add_family(&family).await?;
        tx.put_token(&secret.hash(), &family.id, &code).await?;
        tx.keep_client(&grant.agent.id, now + DAY * (2 * i32::from(MAX_DAYS))).await?;
        let event = Event::Consent {
            grant: Box::new(grant.clone()),
            offer: Box::new(offer.clone()),
            login: login.clone(),
            family: family.id.clone(),
            returns_to: request.back.url.origin().ascii_serialization(),
        };
        tx.record(&Entry::new(Actors::of(&self.rules, &grant), event, now)).await?;
        tx.commit().await?;
        Ok(if family.scopes.is_empty() {
            request.back.denied(self)
        } else {
            request.back.with(self, &[("code", secret.reveal())])
        })
    }
}
