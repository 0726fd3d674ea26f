//! Verifying the `Poppy-Session` header (PAP 5.3).

use axum::http::HeaderMap;
use moka::sync::Cache;
use procura_formats::Digest;
use procura_formats::pap::{self, Delegation, SessionJwt};
use procura_formats::request_proof::{Once, Request};
use procura_rules::session::{Session, invalid};
use procura_rules::{Code, Refusal};

use crate::fetch::MAX_AGE;
use crate::{Gateway, http};

const HEADER: &str = "poppy-session";

/// Verified delegations. A key that its agent has withdrawn works for up to twice [`MAX_AGE`] (PAP 5.2).
pub(crate) struct Delegations(Cache<Digest, Delegation>);

impl Delegations {
    pub(crate) fn new() -> Self {
        Self(Cache::builder().max_capacity(10_000).time_to_live(MAX_AGE.unsigned_abs()).build())
    }
}

impl Gateway {
    /// `None` for a request without the header. The session counts only once its proof is spent.
    pub(crate) async fn verify_session(
        &self,
        headers: &HeaderMap,
        request: &Request<'_>,
    ) -> Result<Option<(Session, Once)>, Refusal> {
        if !headers.contains_key(HEADER) {
            return Ok(None);
        }
        // PAP 3.4.
        if !http::only(headers, "poppy-version").is_some_and(pap::is_served) {
            return Err(Refusal::new(
                Code::VersionUnsupported,
                format!("Send Poppy-Version: {}.", pap::VERSION),
            ));
        }
        let jwt = SessionJwt::parse(http::only(headers, HEADER).ok_or_else(|| invalid("is sent twice"))?)
            .map_err(invalid)?;
        let delegation = match self.delegations.0.get(&jwt.delegation_id()) {
            Some(delegation) => delegation,
            None => Box::pin(self.verify_delegation(&jwt, request)).await?,
        };
        let (claims, once) = jwt.verify(&delegation, self.urls.origin(), request).map_err(invalid)?;
        Ok(Some((Session::new(claims)?, once)))
    }

    async fn verify_delegation(
        &self,
        jwt: &SessionJwt,
        request: &Request<'_>,
    ) -> Result<Delegation, Refusal> {
        let verified = async {
            let client = self.client(jwt.claimed_issuer()).await?.hosted()?;
            self.with_keys(&client, |keys| jwt.verify_delegation(keys, request.now)).await
        };
        // An agent gives up on `invalid_session`, so an outage of its own host is not called that.
        let verified = verified.await.map_err(|error| match error.status.is_server_error() {
            true => Refusal::new(Code::Unavailable, error.description),
            false => Refusal::new(Code::InvalidSession, error.description),
        });
        let delegation = verified?.map_err(invalid)?;
        self.delegations.0.insert(jwt.delegation_id(), delegation.clone());
        Ok(delegation)
    }
}
