//! Client authentication at the token and revocation endpoints: a signed assertion, or none.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use jiff::SignedDuration;
use percent_encoding::percent_decode_str;
use procura_formats::Digest;
use procura_formats::jose::{Audience, JoseError, Jws, NumericDate};
use procura_formats::request_proof::ReplayMarker;
use procura_rules::agent::Agent;
use procura_rules::token::TokenWithGrant;
use procura_store::OneTimeValue;
use serde::Deserialize;

use super::EndpointRequest;
use super::client::OAuthClient;
use super::clients::{Clients, check_allowed};
use super::error::OAuthError;
use super::token::unknown_token;
use crate::params::SingleValue;
use crate::token_client::ASSERTION_TYPE;
use crate::urls::{DEVICE_AUTHORIZATION_PATH, PAR_PATH, REVOKE_PATH, TOKEN_PATH};

const MAX_ASSERTION_LIFE: SignedDuration = SignedDuration::from_mins(10);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);

/// A client that has identified itself: by a signed assertion, or, if it is a public client, by its id alone.
#[derive(Debug)]
pub(super) struct AuthenticatedClient {
    pub(super) client: OAuthClient,
    /// Whether an assertion proved who it is.
    pub(super) signed: bool,
}

impl AuthenticatedClient {
    /// Whether this client may use a sign-in of that agent's. A sign-in that began with assertions keeps needing them,
    /// whatever the agent's metadata says now.
    pub(super) fn is(&self, agent: &Agent, confidential: bool) -> bool {
        agent.id == self.client.id && (self.signed || !confidential)
    }

    /// Passes on what the store has under a token's hash, and fails if that is another client's.
    pub(super) fn own<T>(
        &self,
        stored: Option<TokenWithGrant<T>>,
    ) -> Result<Option<TokenWithGrant<T>>, OAuthError> {
        match stored {
            Some(stored) if !self.is(&stored.grant.agent, stored.family.confidential) => Err(unknown_token()),
            own => Ok(own),
        }
    }
}

/// The claims of a client's signed assertion (RFC 7523 section 3).
#[derive(Deserialize)]
struct ClientAssertionClaims {
    iss: String,
    sub: String,
    aud: Audience,
    exp: NumericDate,
    nbf: Option<NumericDate>,
    iat: Option<NumericDate>,
    jti: String,
}

/// A client whose assertion is sound. Nobody has yet checked that the assertion is new, or that the bank allows the client,
/// so a refresh can leave both to its own commit.
pub(super) struct UnconfirmedClient {
    pub(super) client: AuthenticatedClient,
    pub(super) assertion: Option<ReplayMarker>,
}

impl EndpointRequest<'_> {
    /// The id that the client gives, in the form or as the user of HTTP Basic. Libraries that are made for client
    /// secrets send an empty one in either place, which counts as none.
    pub(super) fn client_id(&self) -> Result<Option<String>, OAuthError> {
        // The status is 400, because a 401 would need a challenge for a scheme that is not offered (RFC 6749 section
        // 5.2).
        let refuse = |text: &str| OAuthError::invalid_client(text).with_status(StatusCode::BAD_REQUEST);
        let has_secret = || refuse("There are no client secrets here. Use private_key_jwt, or none.");
        if self.params.get("client_secret").is_some() {
            return Err(has_secret());
        }
        let in_header = match self.authorization {
            SingleValue::Absent => None,
            SingleValue::Malformed => return Err(refuse("Send one Authorization header at most.")),
            // Another scheme says nothing about the client. Some hosts send their old access token with everything.
            SingleValue::Present(header) => header
                .split_once(' ')
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
                .map(|(_, credentials)| user_without_password(credentials).ok_or_else(has_secret))
                .transpose()?,
        };
        match (in_header, self.params.get("client_id")) {
            (Some(user), Some(id)) if user != id => {
                Err(refuse("The Authorization header and client_id name different clients."))
            }
            (user, id) => Ok(user.or_else(|| id.map(str::to_owned))),
        }
    }
}

/// The user in HTTP Basic credentials whose password is empty. RFC 6749 section 2.3.1 has it percent-encoded, but many
/// libraries send a metadata URL as it is, with its colons.
fn user_without_password(credentials: &str) -> Option<String> {
    let decoded = String::from_utf8(BASE64_STANDARD.decode(credentials.trim()).ok()?).ok()?;
    let user = decoded.strip_suffix(':')?;
    if user.contains(':') {
        user.starts_with("https://").then(|| user.to_owned())
    } else {
        Some(percent_decode_str(user).decode_utf8().ok()?.into_owned())
    }
}

impl Clients {
    pub(super) async fn authenticate(
        &self,
        request: &EndpointRequest<'_>,
    ) -> Result<AuthenticatedClient, OAuthError> {
        let unconfirmed = self.identify(request).await?;
        self.confirm(&unconfirmed.client, unconfirmed.assertion).await?;
        Ok(unconfirmed.client)
    }

    /// Checks that the bank allows a client, and spends its assertion's `jti` (RFC 7523 section 3).
    pub(super) async fn confirm(
        &self,
        client: &AuthenticatedClient,
        assertion: Option<ReplayMarker>,
    ) -> Result<(), OAuthError> {
        self.registry.refresh().await?;
        check_allowed(&self.registry.rules(), &client.client)?;
        if let Some(assertion) = assertion {
            self.store.spend(OneTimeValue::ClientAssertion, assertion).await?;
        }
        Ok(())
    }

    pub(super) async fn identify(
        &self,
        request: &EndpointRequest<'_>,
    ) -> Result<UnconfirmedClient, OAuthError> {
        let params = request.params;
        let id = request.client_id()?;
        let Some(assertion) = params.get("client_assertion") else {
            let id = id.ok_or_else(|| OAuthError::invalid_client("Send client_id or a client_assertion."))?;
            let client = self.find_unchecked(&id).await?;
            client.check_profile(self.profile())?;
            if client.confidential {
                return Err(OAuthError::invalid_client("This client must send a client_assertion."));
            }
            return Ok(UnconfirmedClient {
                client: AuthenticatedClient { client, signed: false },
                assertion: None,
            });
        };

        if params.get("client_assertion_type") != Some(ASSERTION_TYPE) {
            return Err(OAuthError::invalid_client(format!(
                "client_assertion_type must be {ASSERTION_TYPE}."
            )));
        }
        let jws = Jws::parse(assertion).map_err(invalid_jws)?;
        self.profile().check_algorithm(jws.header().alg).map_err(|problem| invalid(&problem))?;
        let named: ClientAssertionClaims =
            jws.unverified_claims().map_err(|_| invalid("needs iss, sub, aud, exp and jti"))?;
        // RFC 7521 section 4.2: client_id may be left out, but must not differ.
        if id.is_some_and(|id| id != named.sub) {
            return Err(invalid("is for another client_id"));
        }
        let client = self.find_unchecked(&named.sub).await?;
        client.check_profile(self.profile())?;
        let claims: ClientAssertionClaims =
            self.with_keys(&client, |keys| jws.verify(keys)).await?.map_err(invalid_jws)?;
        let signed = self.audience_proves_client(&client, &claims.aud)?;
        let assertion = Some(self.check_claims(&client, &claims)?);
        Ok(UnconfirmedClient { client: AuthenticatedClient { client, signed }, assertion })
    }

    /// Whether an assertion with this audience proves who the client is. Another server could give our endpoint as its
    /// own and relay the assertion, but it cannot give our issuer (PAP 4.1). RFC 7523 allows the endpoint, so a public
    /// client that names it is treated as having sent no assertion.
    fn audience_proves_client(&self, client: &OAuthClient, audience: &Audience) -> Result<bool, OAuthError> {
        let names = |path: &str| audience.contains(&self.urls.at(path));
        if matches!(audience, Audience::One(aud) if aud == self.urls.origin()) {
            Ok(true)
        } else if !client.confidential
            && ["", TOKEN_PATH, PAR_PATH, DEVICE_AUTHORIZATION_PATH, REVOKE_PATH].into_iter().any(names)
        {
            Ok(false)
        } else {
            Err(invalid(&format!("must have the issuer, {}, as its one aud", self.urls.origin())))
        }
    }

    /// Checks an assertion's issuer, subject and times (RFC 7523 section 3).
    fn check_claims(
        &self,
        client: &OAuthClient,
        claims: &ClientAssertionClaims,
    ) -> Result<ReplayMarker, OAuthError> {
        let now = self.clock.now();
        if claims.iss != client.id.as_str() || claims.sub != client.id.as_str() {
            return Err(invalid("must have the client_id as its iss and sub"));
        }
        if claims.exp.0 <= now - CLOCK_SKEW || claims.exp.0 > now + MAX_ASSERTION_LIFE + CLOCK_SKEW {
            return Err(invalid("has expired, or lasts more than 10 minutes"));
        }
        if [&claims.nbf, &claims.iat].into_iter().flatten().any(|time| time.0 > now + CLOCK_SKEW) {
            return Err(invalid("is dated in the future"));
        }
        let id =
            Digest::of_parts(&[b"client assertion", client.id.as_str().as_bytes(), claims.jti.as_bytes()]);
        Ok(ReplayMarker { id, until: claims.exp.0 + CLOCK_SKEW * 2 })
    }
}

fn invalid(problem: &str) -> OAuthError {
    OAuthError::invalid_client(format!("The client_assertion {problem}."))
}

fn invalid_jws(error: JoseError) -> OAuthError {
    invalid(&format!("is not sound: {error}"))
}
