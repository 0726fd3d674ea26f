//! Adding a passkey, and "I lost my phone".

use askama::Template;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use procura_formats::webauthn::{Assertion, Credential, Registration, VerifiedAssertion};
use procura_formats::{Digest, random};
use procura_rules::OperationId;
use procura_rules::app_key::AppKey;
use procura_rules::bank::Notice;
use procura_rules::passkey::{EnrolError, Passkey, endorsement_challenge};
use procura_rules::record::{Actors, Entry, Event};
use serde::{Deserialize, Serialize};

use super::problem::Message;
use super::view::day;
use super::{ACCOUNT, Problem, page};
use crate::Gateway;
use crate::config::Brand;
use crate::http::Params;
use crate::login::{Freshness, Posted, Visit};

/// What a page needs in order to ask the browser for a new passkey, or for a signature.
pub(super) struct PasskeyForms {
    /// When each passkey was added, and each key in the bank's app.
    pub(super) added: Vec<String>,
    pub(super) added_in_app: Vec<String>,
    /// Separated by spaces.
    pub(super) credential_ids: String,
    pub(super) challenge: Digest,
    pub(super) user_id: Digest,
    pub(super) user_name: String,
    /// Why the customer must log in again before a first key.
    pub(super) needs_login: Option<EnrolError>,
    /// Set where their only keys are in the bank's app.
    pub(super) in_app: Option<EnrolError>,
    pub(super) next: String,
}

/// A new key that waits for an existing one to vouch for it.
#[derive(Serialize, Deserialize)]
struct Candidate {
    credential: Credential,
    nonce: String,
}

#[derive(Template)]
#[template(path = "confirm_passkey.html")]
struct ConfirmPage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    candidate: String,
    challenge: Digest,
    keys: PasskeyForms,
}

impl PasskeyForms {
    pub(super) async fn of(gateway: &Gateway, visit: &Visit, next: String) -> Result<Self, Problem> {
        let mut store = gateway.store.read().await?;
        let (keys, app_keys) =
            (store.passkeys(visit.customer()).await?, store.app_keys(visit.customer()).await?);
        let login = gateway.login.passkeys.check_login(&visit.login, gateway.clock.now());
        Ok(Self {
            added: keys.iter().map(|key| day(key.added_at)).collect(),
            added_in_app: app_keys.iter().map(|key| day(key.added_at)).collect(),
            credential_ids: keys.iter().map(|key| key.credential.id.as_str()).collect::<Vec<_>>().join(" "),
            challenge: registration_challenge(visit),
            user_id: Digest::of(visit.customer().as_str()),
            user_name: visit.customer().to_string(),
            in_app: (!app_keys.is_empty() && keys.is_empty()).then_some(EnrolError::SignsInApp),
            needs_login: login.err().filter(|_| keys.is_empty()),
            next,
        })
    }
}

/// Unguessable, and good for this visit alone.
fn registration_challenge(visit: &Visit) -> Digest {
    Digest::of_parts(&[b"procura registration 1", visit.form_token.as_bytes()])
}

fn field(form: &Params, name: &str) -> Result<String, Problem> {
    form.get(name).map(str::to_owned).ok_or_else(|| {
        let text = "Your browser sent no passkey. Turn on JavaScript, or open this page on a device that has passkeys.";
        Problem::new(StatusCode::BAD_REQUEST, "That needs a passkey", text)
    })
}

pub(super) fn assertion(form: &Params) -> Result<Assertion, Problem> {
    Ok(Assertion {
        credential_id: field(form, "credential_id")?,
        client_data_json: field(form, "client_data_json")?,
        authenticator_data: field(form, "authenticator_data")?,
        signature: field(form, "signature")?,
    })
}

/// Back to the approval page that the customer came from, or else to their account.
fn next(form: &Params) -> &str {
    let is_approval = |path: &&str| path.strip_prefix("/approve/").and_then(OperationId::parse).is_some();
    form.get("next").filter(is_approval).unwrap_or(ACCOUNT)
}

fn refused(form: &Params, why: impl ToString) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, "We did not add that passkey", why.to_string()).retry_at(next(form))
}

pub(super) async fn log_in(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    Posted { form, .. }: Posted,
) -> Result<Response, Problem> {
    gateway.log_in(&headers, next(&form), Freshness::Now).await
}

pub(super) async fn add(
    State(gateway): State<Gateway>,
    Posted { visit, form }: Posted,
) -> Result<Response, Problem> {
    let registration = Registration {
        client_data_json: field(&form, "client_data_json")?,
        attestation_object: field(&form, "attestation_object")?,
    };
    let credential =
        gateway.rules().relying_party.verify_registration(&registration, &registration_challenge(&visit));
    let credential = credential
        .map_err(|error| refused(&form, format!("Your device's answer was not sound: {error}.")))?;
    let keys = PasskeyForms::of(&gateway, &visit, next(&form).to_owned()).await?;
    if keys.added.is_empty() {
        return enrol(&gateway, &visit, &form, credential, None).await;
    }
    let candidate = Candidate { credential, nonce: random::text::<16>() };
    page(&ConfirmPage {
        bank: &gateway.brand,
        form_token: &visit.form_token,
        challenge: endorsement_challenge(visit.customer(), &candidate.credential, &candidate.nonce),
        candidate: gateway.keys.seal.seal(&["passkey", &visit.form_token], &candidate),
        keys,
    })
}

pub(super) async fn confirm(
    State(gateway): State<Gateway>,
    Posted { visit, form }: Posted,
) -> Result<Response, Problem> {
    let sealed = form.get("candidate").unwrap_or_default();
    let Candidate { credential, nonce } =
        gateway.keys.seal.open(&["passkey", &visit.form_token], sealed).ok_or_else(Problem::bad_form)?;
    let (assertion, challenge) =
        (assertion(&form)?, endorsement_challenge(visit.customer(), &credential, &nonce));
    let keys = gateway.store.read().await?.passkeys(visit.customer()).await?;
    let verify = |key: &Passkey| {
        gateway.rules().relying_party.verify_assertion(&assertion, &key.credential, &challenge).ok()
    };
    let signed = keys.iter().find_map(verify).ok_or_else(|| refused(&form, EnrolError::NeedsExistingKey))?;
    enrol(&gateway, &visit, &form, credential, Some((&signed, &nonce))).await
}

/// The bank hears first, so there is never a key that it has not been told of.
async fn enrol(
    gateway: &Gateway,
    visit: &Visit,
    form: &Params,
    credential: Credential,
    endorsement: Option<(&VerifiedAssertion, &str)>,
) -> Result<Response, Problem> {
    let (customer, now) = (visit.customer(), gateway.clock.now());
    let check = |keys: Vec<Passkey>, app_keys: Vec<AppKey>| {
        gateway
            .login
            .passkeys
            .enrol(&visit.login, (&keys, &app_keys), credential.clone(), endorsement, now)
            .map_err(|why| refused(form, why))
    };
    let mut store = gateway.store.read().await?;
    check(store.passkeys(customer).await?, store.app_keys(customer).await?)?;
    drop(store);
    let notice = Notice::new(&gateway.rules(), customer, Notice::PASSKEY_ADDED);
    let notice = notice.ok_or_else(|| refused(form, EnrolError::NotNeeded))?;
    gateway.send_notice(notice).await.map_err(|cause| {
        tracing::warn!(cause, "customer.notice failed, so a passkey was not added");
        let text = "Something went wrong at our end, and nothing has changed here. If your device saved the new \
                    passkey, it will not work. Please try again in a moment.";
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "We did not add that passkey", text).retry_at(next(form))
    })?;

    let mut tx = gateway.store.begin(customer).await?;
    // "I lost my phone" may have ended this visit while the bank was being told.
    tx.visit(visit.cookie(), now).await?.ok_or_else(Problem::bad_form)?;
    let enrolment = check(tx.passkeys(customer).await?, tx.app_keys(customer).await?)?;
    if !tx.add_passkey(&enrolment).await? {
        return Err(refused(form, EnrolError::Duplicate));
    }
    let event = Event::KeyAdded(Box::new(enrolment.passkey().clone()));
    tx.record(&Entry::new(Actors::Customer(customer.clone()), event, now)).await?;
    tx.commit().await?;
    Ok(Redirect::to(next(form)).into_response())
}

pub(super) async fn lose_phone(
    State(gateway): State<Gateway>,
    Posted { visit, .. }: Posted,
) -> Result<Response, Problem> {
    gateway.lose_phone(&visit.login).await?;
    let message = Message {
        bank: &gateway.brand,
        title: "Your passkeys are removed",
        text: "Nothing can be approved with them now, and we ended your standing mandates and every request that was waiting. Your agents stay \
               connected until you disconnect them. If that phone could also sign in to your accounts, contact us.",
        link: (ACCOUNT, "Sign in again"),
    };
    Ok((gateway.revoked_cookie(), page(&message)?).into_response())
}
