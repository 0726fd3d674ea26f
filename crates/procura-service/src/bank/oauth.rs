//! A service's token endpoint. It gives the gateway's own token by client credentials (RFC 6749 section 4.4), or a
//! customer's for a statement of who acts (RFC 8693, RFC 7523).

use http::HeaderMap;
use jiff::SignedDuration;

use super::headers::TokenHeader;
use super::token_slot::FetchedToken;
use crate::clock::Clock;
use crate::config::{Config, ExchangeGrant, OAuthClientConfig};
use crate::customer_tokens::TokenError;
use crate::error::StartError;
use crate::token_client::{TokenClient, TokenFailure, TokenUrl};

const MAX_LIFE: SignedDuration = SignedDuration::from_hours(24);
/// The token endpoint is asked for one token at most this often, whatever goes wrong.
const MIN_FETCH_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

/// The gateway's client at the token endpoint of one service.
pub(super) struct ServiceOAuth {
    table: String,
    http: reqwest::Client,
    client: TokenClient,
    endpoint: TokenUrl,
    /// `scope`, `audience` and `resource`, as far as they are set.
    parameters: Vec<(&'static str, String)>,
    exchange_grant: ExchangeGrant,
    /// The `aud` of a statement that is exchanged here.
    pub(super) assertion_audience: String,
}

impl ServiceOAuth {
    /// `headers` go with each token request.
    pub(super) fn new(
        config: &Config,
        table: &str,
        oauth: &OAuthClientConfig,
        http: reqwest::Client,
        headers: HeaderMap,
    ) -> Result<Self, StartError> {
        let url = oauth.token_url.get().clone();
        let parameters =
            [("scope", &oauth.scope), ("audience", &oauth.audience), ("resource", &oauth.resource)];
        let secret = oauth.client_secret.as_ref();
        Ok(Self {
            table: table.to_owned(),
            http,
            client: TokenClient::new(config, table, &oauth.client_id, secret, oauth.client_key.as_ref())?,
            parameters: parameters
                .into_iter()
                .filter_map(|(name, value)| Some((name, value.clone()?)))
                .collect(),
            exchange_grant: oauth.grant.unwrap_or_default(),
            assertion_audience: oauth.assertion_audience.clone().unwrap_or_else(|| url.to_string()),
            endpoint: TokenUrl { url, secret_in_body: oauth.secret_in_body, headers },
        })
    }

    /// Asks for the token of the customer whom `statement` names or, with none, for the gateway's own.
    pub(super) async fn fetch(
        &self,
        statement: Option<&str>,
        header: &TokenHeader,
        clock: &Clock,
    ) -> FetchedToken {
        let mut grant = match (statement, self.exchange_grant) {
            (None, _) => vec![("grant_type", "client_credentials")],
            (Some(statement), ExchangeGrant::TokenExchange) => vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("subject_token", statement),
                ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
                ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ],
            (Some(statement), ExchangeGrant::JwtBearer) => {
                vec![("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", statement)]
            }
        };
        grant.extend(self.parameters.iter().map(|(name, value)| (*name, value.as_str())));

        let asked_at = clock.now();
        let error = match self.client.request(&self.http, &self.endpoint, &grant, asked_at).await {
            Ok(issued) => match &issued.access_token {
                Some(token) => {
                    let good_until = issued.renew_at(asked_at, MAX_LIFE);
                    let firm_until = asked_at + MIN_FETCH_INTERVAL;
                    return FetchedToken { token: header.value(token), good_until, firm_until };
                }
                None => TokenError::Unavailable("its token endpoint gave no bearer token".to_owned()),
            },
            Err(failure) if statement.is_some() && failure.is_invalid_grant() => {
                tracing::warn!(
                    service = self.table,
                    "the token endpoint refused to exchange a statement. If that is so for every customer, check that \
                     it trusts the gateway's keys, and `oauth.assertion_audience`"
                );
                TokenError::SignInNeeded
            }
            Err(failure @ TokenFailure::NoAnswer(_)) => TokenError::Unavailable(format!("its {failure}")),
            // RFC 8693 section 2.2.2 gives this code for a subject token that is not accepted.
            Err(failure @ TokenFailure::Refused { error: Some("invalid_request"), .. })
                if statement.is_some() =>
            {
                TokenError::Unavailable(format!(
                    "its {failure}. Check that it trusts the gateway's keys, and `oauth.assertion_audience` in [{}]",
                    self.table
                ))
            }
            Err(failure) => TokenError::Unavailable(format!(
                "its {failure}. Check `oauth` in [{}]: the URL, the client's id and its secret or key, the scope, and \
                 whether it needs `secret_in_body = true`",
                self.table
            )),
        };
        FetchedToken::good_for(Err(error), MIN_FETCH_INTERVAL, clock.now())
    }
}
