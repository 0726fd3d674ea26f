//! Adding, renaming and removing a passkey, and "I lost my phone".

use askama::Template;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use procura_formats::webauthn::{
    Assertion, PasskeyCredential, Registration, RelyingParty, VerifiedAssertion,
};
use procura_formats::{Digest, random};
use procura_rules::passkey::{EnrolError, Passkey, can_remove_one, endorsement_challenge, relying_party_for};
use procura_rules::{FamilyId, OperationId};
use procura_service::config::Brand;
use procura_service::customer_keys::AddPasskeyError;
use procura_service::params::Params;
use procura_service::sessions::BrowserSession;
use serde::{Deserialize, Serialize};

use super::ACCOUNT;
use super::view::day;
use crate::html::error_page::{ErrorPage, MessagePage};
use crate::html::page;
use crate::login::{self, CustomerForm, Freshness, revoked_cookie};
use crate::state::Gateway;

/// What a page needs in order to ask the browser for a new passkey, or for a signature.
pub(super) struct PasskeyForms {
    pub(super) added: Vec<PasskeyView>,
    pub(super) can_remove_one: bool,
    /// When each key in the bank's app was added.
    pub(super) added_in_app: Vec<String>,
    /// The ids of the customer's passkeys, separated by spaces. One that is bound to another domain than the gateway's
    /// host is written `ID@DOMAIN`.
    pub(super) credential_ids: String,
    /// What a new passkey is registered with.
    pub(super) relying_party: RelyingParty,
    pub(super) challenge: Digest,
    pub(super) user_id: Digest,
    pub(super) user_name: String,
    /// Why the customer must log in again before a first key.
    pub(super) needs_login: Option<EnrolError>,
    /// Set where their only keys are in the bank's app.
    pub(super) in_app: Option<EnrolError>,
    /// The path to return to once a passkey is added.
    pub(super) next: String,
}

/// One passkey, as the customer tells it from their others.
pub(super) struct PasskeyView {
    pub(super) id: String,
    pub(super) name: Option<String>,
    pub(super) added_at: String,
}

/// A new key that waits for an existing one to vouch for it.
#[derive(Serialize, Deserialize)]
struct PendingPasskey {
    credential: PasskeyCredential,
    name: String,
    nonce: String,
}

/// The page on which an existing passkey signs for a new one.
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
    pub(super) async fn of(
        gateway: &Gateway,
        session: &BrowserSession,
        next: String,
    ) -> Result<Self, ErrorPage> {
        let keys = gateway.services.customer_keys.passkeys(session.customer()).await?;
        let app_keys = gateway.services.customer_keys.app_keys(session.customer()).await?;
        let login = gateway.services.customer_keys.policy.check_login(&session.login, gateway.now());
        let describe = |key: &Passkey| PasskeyView {
            id: key.credential.id.clone(),
            name: key.name.clone(),
            added_at: gateway.rules().moment(key.added_at),
        };
        let relying_party = relying_party_for(&gateway.rules().relying_party, &keys);
        let locate = |key: &Passkey| match relying_party.id_of(&key.credential) {
            domain if domain == relying_party.host() => key.credential.id.clone(),
            domain => format!("{}@{domain}", key.credential.id),
        };
        Ok(Self {
            added: keys.iter().map(describe).collect(),
            can_remove_one: can_remove_one(&keys),
            added_in_app: app_keys.iter().map(|key| day(&gateway.rules(), key.added_at)).collect(),
            credential_ids: keys.iter().map(locate).collect::<Vec<_>>().join(" "),
            relying_party,
            challenge: registration_challenge(session),
            user_id: Digest::of(session.customer().as_str()),
            user_name: session.customer().to_string(),
            in_app: (!app_keys.is_empty() && keys.is_empty()).then_some(EnrolError::SignsInApp),
            needs_login: login.err().filter(|_| keys.is_empty()),
            next,
        })
    }
}

/// The WebAuthn challenge for a new passkey. It is unguessable, and good for this browser session alone.
fn registration_challenge(session: &BrowserSession) -> Digest {
    Digest::of_parts(&[b"procura registration 1", session.form_token.as_bytes()])
}

fn field(form: &Params, name: &str) -> Result<String, ErrorPage> {
    form.get(name).map(str::to_owned).ok_or_else(|| {
        let text = "Your browser sent no passkey. Turn on JavaScript, or open this page on a device that has passkeys.";
        ErrorPage::new(StatusCode::BAD_REQUEST, "That needs a passkey", text)
    })
}

pub(super) fn registration(form: &Params) -> Result<Registration, ErrorPage> {
    Ok(Registration {
        client_data_json: field(form, "client_data_json")?,
        attestation_object: field(form, "attestation_object")?,
    })
}

pub(super) fn assertion(form: &Params) -> Result<Assertion, ErrorPage> {
    Ok(Assertion {
        credential_id: field(form, "credential_id")?,
        client_data_json: field(form, "client_data_json")?,
        authenticator_data: field(form, "authenticator_data")?,
        signature: field(form, "signature")?,
    })
}

/// Back to the page on which the customer was about to sign, or else to their account.
fn next(form: &Params) -> &str {
    let is_for_signing = |target: &&str| {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let is_known = path.strip_prefix("/approve/").and_then(OperationId::parse).is_some()
            || path.strip_prefix("/access/").and_then(FamilyId::parse).is_some();
        is_known && query.bytes().all(|byte| byte.is_ascii_graphic())
    };
    form.get("next").filter(is_for_signing).unwrap_or(ACCOUNT)
}

fn refused(form: &Params, why: impl ToString) -> ErrorPage {
    ErrorPage::new(StatusCode::FORBIDDEN, "We did not add that passkey", why.to_string()).retry_at(next(form))
}

pub(super) async fn log_in(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    CustomerForm { form, .. }: CustomerForm,
) -> Result<Response, ErrorPage> {
    login::log_in(&gateway, &headers, next(&form), Freshness::Now).await
}

pub(super) async fn add(
    State(gateway): State<Gateway>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let registration = registration(&form)?;
    let keys = PasskeyForms::of(&gateway, &session, next(&form).to_owned()).await?;
    let credential = keys.relying_party.verify_registration(&registration, &registration_challenge(&session));
    let credential = credential
        .map_err(|error| refused(&form, format!("Your device's answer was not sound: {error}.")))?;
    let name = form.get("name").unwrap_or_default();
    if keys.added.is_empty() {
        return enrol(&gateway, &session, &form, credential, name, None).await;
    }
    let candidate = PendingPasskey { credential, name: name.to_owned(), nonce: random::text::<16>() };
    page(&ConfirmPage {
        bank: gateway.brand(),
        form_token: &session.form_token,
        challenge: endorsement_challenge(session.customer(), &candidate.credential, &candidate.nonce),
        candidate: gateway.seal().seal(&["passkey", &session.form_token], &candidate),
        keys,
    })
}

pub(super) async fn confirm(
    State(gateway): State<Gateway>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let sealed = form.get("candidate").unwrap_or_default();
    let PendingPasskey { credential, name, nonce } =
        gateway.seal().open(&["passkey", &session.form_token], sealed).ok_or_else(ErrorPage::bad_form)?;
    let assertion = assertion(&form)?;
    let challenge = endorsement_challenge(session.customer(), &credential, &nonce);
    let keys = gateway.services.customer_keys.passkeys(session.customer()).await?;
    let verify = |key: &Passkey| {
        gateway.rules().relying_party.verify_assertion(&assertion, &key.credential, &challenge).ok()
    };
    let signed = keys.iter().find_map(verify).ok_or_else(|| refused(&form, EnrolError::NeedsExistingKey))?;
    enrol(&gateway, &session, &form, credential, &name, Some((&signed, &nonce))).await
}

async fn enrol(
    gateway: &Gateway,
    session: &BrowserSession,
    form: &Params,
    credential: PasskeyCredential,
    name: &str,
    endorsement: Option<(&VerifiedAssertion, &str)>,
) -> Result<Response, ErrorPage> {
    match gateway.services.customer_keys.add_passkey(session, credential, name, endorsement).await {
        Ok(()) => Ok(Redirect::to(next(form)).into_response()),
        Err(AddPasskeyError::Refused(why)) => Err(refused(form, why)),
        Err(AddPasskeyError::BankNotTold) => {
            let text = "Something went wrong at our end, and nothing has changed here. If your device saved the new \
                        passkey, it will not work. Please try again in a moment.";
            Err(ErrorPage::new(StatusCode::SERVICE_UNAVAILABLE, "We did not add that passkey", text)
                .retry_at(next(form)))
        }
        Err(AddPasskeyError::SignedOut) => Err(ErrorPage::bad_form()),
        Err(AddPasskeyError::Service(error)) => Err(error.into()),
    }
}

pub(super) async fn rename(
    State(gateway): State<Gateway>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Redirect, ErrorPage> {
    let id = form.get("id").ok_or_else(ErrorPage::bad_form)?;
    let name = form.get("name").unwrap_or_default();
    if !gateway.services.customer_keys.rename_passkey(session.customer(), id, name).await? {
        let text = "It may have been removed on another device. Nothing has changed.";
        let problem = ErrorPage::new(StatusCode::NOT_FOUND, "We cannot find that passkey", text);
        return Err(problem.with_link(ACCOUNT, "See your agents"));
    }
    Ok(Redirect::to(&format!("{ACCOUNT}#passkeys")))
}

pub(super) async fn remove(
    State(gateway): State<Gateway>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let id = form.get("id").ok_or_else(ErrorPage::bad_form)?;
    if !gateway.services.customer_keys.remove_passkey(&session.login, id).await? {
        let text = "Add another first. If it is lost or stolen, press “I lost my phone” on your agents page.";
        return Err(ErrorPage::new(StatusCode::CONFLICT, "That is your only passkey", text));
    }
    page(&MessagePage {
        bank: gateway.brand(),
        title: "That passkey is removed",
        text: "Nothing can be approved with it now. We ended each standing mandate that it may have signed, so your \
               agents will ask you again.",
        link: Some((ACCOUNT, "See your agents")),
    })
}

pub(super) async fn lose_phone(
    State(gateway): State<Gateway>,
    CustomerForm { session, .. }: CustomerForm,
) -> Result<Response, ErrorPage> {
    gateway.services.customer_keys.report_lost_phone(&session.login).await?;
    let message = MessagePage {
        bank: gateway.brand(),
        title: "Your passkeys are removed",
        text: "Nothing can be approved with them now, and we ended your standing mandates and every request that was waiting. Your agents stay \
               connected until you disconnect them. If that phone could also sign in to your accounts, contact us.",
        link: Some((ACCOUNT, "Sign in again")),
    };
    Ok((revoked_cookie(&gateway), page(&message)?).into_response())
}
