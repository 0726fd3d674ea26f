//! A visit: a browser in which a customer has signed in, and the forms that it posts.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use jiff::SignedDuration;
use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::passkey::{Authentication, Login, LoginRefusal, Subject};
use procura_rules::record::Who;
use procura_store::StoreError;

use super::cookies::SetCookie;
use super::{Freshness, signed_out};
use crate::Gateway;
use crate::http::Params;
use crate::pages::Problem;
use crate::secret::Bearer;

pub(super) const VISIT_LIFE: SignedDuration = SignedDuration::from_mins(30);
const VISIT_COOKIE: &str = "visit";

/// As an extractor, it sends a browser that is not signed in to the bank's login and back.
pub(crate) struct Visit {
    pub(crate) login: Login,
    /// Goes in each form. A page elsewhere cannot know it.
    pub(crate) form_token: String,
    cookie: Digest,
}

/// A form that one of the gateway's own pages posted, in a visit.
pub(crate) struct Posted {
    pub(crate) visit: Visit,
    pub(crate) form: Params,
}

impl Visit {
    pub(crate) fn customer(&self) -> &CustomerId {
        &self.login.customer
    }

    pub(crate) fn cookie(&self) -> &Digest {
        &self.cookie
    }
}

impl Gateway {
    /// Judges a login under the customer's lock, which a revocation takes too. So the visit is either refused, or is
    /// ended by that revocation, on whichever node each of them runs.
    pub(super) async fn begin_visit(
        &self,
        login: &Login,
        subject: &Subject,
        authentication: Authentication,
    ) -> Result<Result<SetCookie, LoginRefusal>, StoreError> {
        let customer = &login.customer;
        let mut tx = self.store.begin(customer).await?;
        let now = self.clock.now();
        let mut history = tx.login_history(customer).await?;
        let binds_subject = self.login.customer_ids.may_be_reused;
        let outcome = match history.admit(subject, authentication, binds_subject, VISIT_LIFE, now) {
            Ok(()) => {
                let secret = Bearer::random();
                tx.add_visit(&secret.hash(), login, now + VISIT_LIFE).await?;
                Ok(self.login.door.cookies.set(VISIT_COOKIE, secret.reveal(), VISIT_LIFE))
            }
            // The id may now lead to another person's accounts, which the earlier holder must not reach.
            Err(refusal @ LoginRefusal::OtherSubject) => {
                for grant in tx.open_grants(customer).await? {
                    self.end_grant(&mut tx, grant, &Who::Gateway, now).await?;
                }
                tx.end_visits(customer).await?;
                Err(refusal)
            }
            Err(refusal) => return Ok(Err(refusal)),
        };
        tx.put_login_history(customer, &history).await?;
        tx.commit().await?;
        Ok(outcome)
    }

    pub(crate) async fn end_visit(&self, visit: &Visit) -> Result<SetCookie, StoreError> {
        let mut tx = self.store.begin(visit.customer()).await?;
        tx.end_visit(&visit.cookie).await?;
        tx.commit().await?;
        Ok(self.login.door.cookies.clear(VISIT_COOKIE))
    }

    pub(crate) async fn visit(&self, headers: &HeaderMap) -> Result<Option<Visit>, StoreError> {
        let Some(secret) = self.login.door.cookies.get(headers, VISIT_COOKIE) else { return Ok(None) };
        let cookie = Bearer::presented(&secret).hash();
        let login = self.store.read().await?.visit(&cookie, self.clock.now()).await?;
        Ok(login.map(|login| Visit { login, form_token: self.keys.seal.derive(&["form", &secret]), cookie }))
    }
}

impl FromRequestParts<Gateway> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> Result<Self, Response> {
        let here = parts.uri.path_and_query().map_or("/", |here| here.as_str());
        match gateway.visit(&parts.headers).await {
            Ok(Some(visit)) => Ok(visit),
            Ok(None) => Err(gateway.log_in(&parts.headers, here, Freshness::Recent).await.into_response()),
            Err(error) => Err(Problem::from(error).into_response()),
        }
    }
}

impl FromRequest<Gateway> for Posted {
    type Rejection = Problem;

    async fn from_request(request: Request, gateway: &Gateway) -> Result<Self, Problem> {
        let (Parts { headers, .. }, body) = request.into_parts();
        let visit = gateway.visit(&headers).await?.ok_or_else(signed_out)?;
        let form = gateway.login.door.form(&headers, body, &visit.form_token).await?;
        // The sender decides how long the body takes, and could hold it back until after the visit has ended.
        gateway.visit(&headers).await?.ok_or_else(signed_out)?;
        Ok(Self { visit, form })
    }
}
