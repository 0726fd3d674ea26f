//! Staff sign in at the bank's own provider. Their role comes from a claim in its ID token.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequest, FromRequestParts, RawQuery, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use jiff::SignedDuration;
use procura_formats::Digest;
use procura_rules::record::Who;
use procura_rules::staff::{Deed, Role, Staff};
use procura_rules::text;
use serde_json::Value;

use super::{Doors, config};
use crate::config::Config;
use crate::http::Params;
use crate::login::{Door, Prompt, Provider, Registration, signed_out};
use crate::pages::Problem;
use crate::secret::Bearer;
use crate::{Gateway, StartError};

/// How long a browser stays signed in, and how old the login that signs it in may be.
const SHIFT: SignedDuration = SignedDuration::from_hours(1);
const COOKIE: &str = "shift";

pub(super) struct StaffLogin {
    door: Door,
    name_claim: String,
    roles_claim: String,
    roles: BTreeMap<Role, Vec<String>>,
}

/// A browser in which one of the staff has signed in. As an extractor, it sends any other to the login and back.
pub(super) struct Shift {
    pub(super) staff: Staff,
    pub(super) form_token: String,
    key: Digest,
}

/// A form that one of the back office's own pages posted.
pub(super) struct Submitted(pub(super) Shift, pub(super) Params);

impl StaffLogin {
    pub(super) fn new(config: &Config, login: &config::Login) -> Result<Self, StartError> {
        let (issuer, client_id, secret) = (&login.issuer, &login.client_id, &login.client_secret);
        let provider = Provider::new(
            config,
            &Registration { issuer, client_id, secret, scopes: &login.scopes, ca: &login.ca },
        )?;
        Ok(Self {
            door: Door::new(provider, &login.url, "procura_staff_", Vec::new()),
            name_claim: login.name_claim.clone().unwrap_or_else(|| "sub".to_owned()),
            roles_claim: login.roles_claim.clone().unwrap_or_else(|| "groups".to_owned()),
            roles: login.roles.get().clone(),
        })
    }

    /// The strongest role that they have. A claim's name may be a path, such as `realm_access.roles`.
    fn read(&self, claims: &Value) -> Option<Staff> {
        let claim = |name: &str| {
            claims.get(name).or_else(|| name.split('.').try_fold(claims, |within, name| within.get(name)))
        };
        let name =
            Some(text::line(claim(&self.name_claim)?.as_str()?, 200)).filter(|name| !name.is_empty())?;
        let groups = claim(&self.roles_claim)?;
        let is_in = |group: &String| {
            groups == group || groups.as_array().is_some_and(|groups| groups.iter().any(|own| own == group))
        };
        let (role, _) = self.roles.iter().rfind(|(_, groups)| groups.iter().any(is_in))?;
        Some(Staff { who: Who::Staff(name), role: *role })
    }

    async fn shift(&self, gateway: &Gateway, headers: &HeaderMap) -> Result<Option<Shift>, Problem> {
        let Some(secret) = self.door.cookies.get(headers, COOKIE) else { return Ok(None) };
        let key = ticket_key(&secret);
        let staff = gateway.store.read().await?.ticket(&key, gateway.clock.now()).await?;
        Ok(staff.map(|staff| Shift {
            staff,
            form_token: gateway.keys.seal.derive(&["staff form", &secret]),
            key,
        }))
    }
}

fn ticket_key(secret: &str) -> Digest {
    Digest::of_parts(&[b"shift", secret.as_bytes()])
}

fn login_of(doors: Option<&Arc<Doors>>) -> Result<&StaffLogin, Problem> {
    let text = "Add [back_office.login] to the configuration, or use the command line.";
    doors
        .and_then(|doors| doors.login.as_ref())
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "Staff cannot sign in here", text))
}

pub(super) async fn callback(
    State(gateway): State<Gateway>,
    Extension(doors): Extension<Arc<Doors>>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let login = login_of(Some(&doors))?;
    let returned = login.door.returned(&gateway, &headers, &Params::of_query(query.as_deref())).await?;
    if let Err(refusal) = returned.authentication.check(SHIFT, gateway.clock.now()) {
        return login.door.ask_again(&gateway, &headers, &returned, refusal).await?.ok_or_else(|| {
            let text = format!(
                "Your login was refused, because {refusal}. Sign out at the bank's login, and try again."
            );
            Problem::new(StatusCode::FORBIDDEN, "Please sign in afresh", text).retry_at(&returned.next)
        });
    }
    let staff = login.read(&returned.claims).ok_or_else(|| {
        let text = format!("Your sign-in lacks a name in `{}`, or a group in `{}` that has a role here. Ask an administrator.", login.name_claim, login.roles_claim);
        Problem::new(StatusCode::FORBIDDEN, "You have no role here", text)
    })?;
    let (secret, mut tx) = (Bearer::random(), gateway.store.begin_shared(None).await?);
    let now = gateway.clock.now();
    tx.put_ticket(&ticket_key(secret.reveal()), &staff, now + SHIFT).await?;
    tx.record(&staff.who.journal(Deed::SignedIn(staff.role), now)).await?;
    tx.commit().await?;
    let cookie = login.door.cookies.set(COOKIE, secret.reveal(), SHIFT);
    Ok((returned.cleared, cookie, Redirect::to(&returned.next)).into_response())
}

impl Shift {
    pub(super) async fn end(self, gateway: &Gateway) -> Result<(), Problem> {
        let mut tx = gateway.store.begin_on(None, Some(self.key)).await?;
        tx.remove_ticket(&self.key).await?;
        Ok(tx.commit().await?)
    }
}

impl FromRequestParts<Gateway> for Shift {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> Result<Self, Response> {
        let login = login_of(parts.extensions.get()).map_err(IntoResponse::into_response)?;
        match login.shift(gateway, &parts.headers).await.map_err(IntoResponse::into_response)? {
            Some(shift) => Ok(shift),
            None => {
                let here = parts.uri.path_and_query().map_or("/", |here| here.as_str());
                Err(login
                    .door
                    .enter(gateway, &parts.headers, here, Prompt::IfOlderThan(SHIFT))
                    .await
                    .into_response())
            }
        }
    }
}

impl FromRequest<Gateway> for Submitted {
    type Rejection = Problem;

    async fn from_request(request: Request, gateway: &Gateway) -> Result<Self, Problem> {
        let (parts, body) = request.into_parts();
        let login = login_of(parts.extensions.get())?;
        let shift = login.shift(gateway, &parts.headers).await?.ok_or_else(signed_out)?;
        let form = login.door.form(&parts.headers, body, &shift.form_token).await?;
        Ok(Self(shift, form))
    }
}
