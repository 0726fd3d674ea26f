//! The applicant's page: they show an ID, type their own details, read the terms and sign.
//!
//! They have no login. The browser that brought their ID gets a cookie, and any other is only asked for that ID.

use askama::Template;
use axum::Router;
use axum::extract::{FromRequest, FromRequestParts, Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use procura_formats::Digest;
use procura_rules::OperationId;
use procura_rules::application::{
    ApplicantStep, Application, ApplicationDraft, ApplicationError, DraftEnd, StoredApplication, TypedFields,
    path_of,
};
use procura_rules::catalog::{ApplicantField, FieldKind};
use procura_rules::limits::DAY;
use procura_rules::operation::OperationState;
use procura_rules::proof::{ApplicantProof, ProofSubject};
use procura_rules::record::Initiator;
use procura_rules::text::day;
use procura_service::applications::ApplicantFailure;
use procura_service::config::Brand;
use procura_service::limits::ClientAddress;
use procura_service::packages::PackageScope;
use procura_service::params::Params;
use procura_service::secret::BearerSecret;

use super::passkeys::{assertion, registration};
use super::prove::{self, ProofForms};
use super::view::tone;
use crate::html::download::{PackagePart, as_attachment};
use crate::html::error_page::ErrorPage;
use crate::html::page;
use crate::state::Gateway;

/// Each application has a cookie of its own, whose name is this and its id.
const COOKIE: &str = "apply_";
/// How many other applications a browser can have open at once.
const OTHER_COOKIES: usize = 3;

pub(super) fn routes() -> Router<Gateway> {
    Router::new()
        .route("/apply/{application}", get(show).post(sign))
        .route("/apply/{application}/details", post(take_details))
        .route("/apply/{application}/change", post(change))
        .route("/apply/{application}/passkey", post(add_passkey))
        .route("/apply/{application}/decline", post(decline))
        .route("/apply/{application}/evidence", post(evidence))
}

#[derive(Template)]
#[template(path = "apply.html")]
struct DraftPage<'a> {
    bank: &'a Brand,
    path: String,
    title: &'a str,
    expires_at: String,
    form_token: String,
    step: ApplicantStep<'a>,
    proof: Option<ProofForms>,
    /// The challenge and the domain for a new passkey.
    registration: Option<(Digest, &'a str)>,
    /// What was just typed and refused, and why.
    refused: Option<(&'a TypedFields, &'a ApplicationError)>,
}

impl DraftPage<'_> {
    fn value<'v>(&'v self, field: &ApplicantField, kept: &'v TypedFields) -> &'v str {
        self.refused.map_or(kept, |(typed, _)| typed).get(field.name.get()).map_or("", String::as_str)
    }

    fn problem(&self, field: &ApplicantField) -> Option<&String> {
        let ApplicationError::Fields(problems) = self.refused?.1 else { return None };
        problems.get(field.name.get())
    }
}

#[derive(Template)]
#[template(path = "application.html")]
struct OutcomePage<'a> {
    bank: &'a Brand,
    path: String,
    label: &'static str,
    tone: &'static str,
    detail: String,
    is_open: bool,
    /// The application and the form token, for the browser in which it was signed.
    own: Option<(&'a Application, String)>,
}

/// A form from the browser that holds an application's cookie.
struct ApplicantForm {
    id: OperationId,
    browser: BearerSecret,
    form: Params,
}

impl FromRequest<Gateway> for ApplicantForm {
    type Rejection = ErrorPage;

    async fn from_request(request: Request, gateway: &Gateway) -> Result<Self, ErrorPage> {
        let (mut parts, body) = request.into_parts();
        let id = Path::<String>::from_request_parts(&mut parts, gateway).await.ok();
        let id = id.and_then(|Path(id)| OperationId::parse(&id)).ok_or_else(not_found)?;
        let browser = cookie(gateway, &parts.headers, &id)
            .ok_or_else(|| refused(&id, ApplicationError::WrongStep.into()))?;
        let form = gateway.http.login.form(&parts.headers, body, &browser.form_token()).await;
        Ok(Self { form: form.map_err(|problem| problem.retry_at(&path_of(&id)))?, id, browser })
    }
}

fn cookie(gateway: &Gateway, headers: &HeaderMap, id: &OperationId) -> Option<BearerSecret> {
    gateway
        .http
        .login
        .cookies
        .get(headers, &format!("{COOKIE}{id}"))
        .map(|text| BearerSecret::presented(&text))
}

/// The usual link, to a customer's agents, would lead an applicant to a login that they do not have.
fn at_end(status: StatusCode, title: &'static str, text: &str) -> ErrorPage {
    ErrorPage::new(status, title, text).without_link()
}

fn not_found() -> ErrorPage {
    let text = "Check the link. One that was not signed within a day has been erased, and your agent can start another.";
    at_end(StatusCode::NOT_FOUND, "We cannot find that application", text)
}

fn refused(id: &OperationId, failure: ApplicantFailure) -> ErrorPage {
    let problem = match failure {
        ApplicantFailure::Service(error) => {
            tracing::error!(%error, "an applicant's page failed");
            let text = "Open your application again in a moment, to see where it stands.";
            ErrorPage::new(StatusCode::SERVICE_UNAVAILABLE, "We could not do that just now", text)
        }
        ApplicantFailure::Refused(ApplicationError::Proof(fault)) => prove::error_page(fault.into()),
        ApplicantFailure::Refused(why) => {
            ErrorPage::new(StatusCode::CONFLICT, "That was not done", why.to_string())
        }
    };
    problem.with_link(&path_of(id), "Back to your application")
}

/// Leads back to the page, which shows the next step.
fn go_on(id: &OperationId, done: Result<(), ApplicantFailure>) -> Result<Response, ErrorPage> {
    done.map_err(|failure| refused(id, failure))?;
    Ok(Redirect::to(&path_of(id)).into_response())
}

/// Gives the application to the browser that has just brought its applicant's ID.
pub(super) async fn admit(
    gateway: &Gateway,
    headers: &HeaderMap,
    proof: &ApplicantProof,
) -> Result<Response, ErrorPage> {
    let id = &proof.application;
    let secret =
        gateway.services.applications.prove_in_browser(proof).await.map_err(|why| refused(id, why))?;
    let cookies = &gateway.http.login.cookies;
    let older = cookies.clear_all_but_last(headers, COOKIE, OTHER_COOKIES);
    Ok((older, cookies.set(&format!("{COOKIE}{id}"), secret.reveal(), DAY), Redirect::to(&path_of(id)))
        .into_response())
}

async fn show(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    headers: HeaderMap,
    address: ClientAddress,
) -> Result<Response, ErrorPage> {
    let id = OperationId::parse(&id).ok_or_else(not_found)?;
    let browser = cookie(&gateway, &headers, &id);
    match find(&gateway, &id).await? {
        StoredApplication::Draft(draft) => {
            render_draft(&gateway, &draft, (browser.as_ref(), address), None).await
        }
        StoredApplication::Signed(application) => render_outcome(&gateway, &application, browser),
        StoredApplication::Ended(DraftEnd::Expired) => {
            let text = "It was not signed in time. We have erased it, and your agent can start another.";
            Err(at_end(StatusCode::GONE, "This application has expired", text))
        }
        StoredApplication::Ended(DraftEnd::Declined) => {
            let text = "Nothing was sent, and we have erased all that you showed us and typed.";
            Err(at_end(StatusCode::OK, "This application is withdrawn", text))
        }
    }
}

async fn find(gateway: &Gateway, id: &OperationId) -> Result<StoredApplication, ErrorPage> {
    gateway
        .services
        .applications
        .find(id)
        .await
        .map_err(|error| refused(id, error.into()))?
        .ok_or_else(not_found)
}

async fn render_draft(
    gateway: &Gateway,
    draft: &ApplicationDraft,
    (browser, address): (Option<&BearerSecret>, ClientAddress),
    refused: Option<(&TypedFields, &ApplicationError)>,
) -> Result<Response, ErrorPage> {
    let rules = gateway.rules();
    let path = path_of(&draft.id);
    let hash = browser.map(BearerSecret::hash);
    let step = draft.step(&rules, hash.as_ref(), gateway.now());
    let step =
        step.map_err(|why| at_end(StatusCode::GONE, "This application has ended", &why.to_string()))?;
    let proof = match step {
        ApplicantStep::Prove { requirement, .. } => {
            // Each challenge is a row in the store, and anybody who has the link can ask for one.
            gateway
                .node
                .rates
                .allow_signed_out(address)
                .map_err(|why| ErrorPage::from(why).retry_at(&path))?;
            let subject = ProofSubject::Applicant { application: draft.id.clone() };
            Some(
                ProofForms::of(gateway, subject, &draft.id, requirement)
                    .await
                    .map_err(|why| why.retry_at(&path))?,
            )
        }
        _ => None,
    };
    page(&DraftPage {
        bank: gateway.brand(),
        title: draft.title(&rules),
        expires_at: rules.moment(draft.expires_at),
        form_token: browser.map(BearerSecret::form_token).unwrap_or_default(),
        registration: hash.map(|hash| (draft.registration_challenge(&hash), rules.relying_party.id.as_str())),
        path,
        step,
        proof,
        refused,
    })
}

fn render_outcome(
    gateway: &Gateway,
    application: &Application,
    browser: Option<BearerSecret>,
) -> Result<Response, ErrorPage> {
    let browser = browser.filter(|secret| application.was_signed_in(&secret.hash()));
    let (label, tone, detail) = match &application.state {
        OperationState::Performed(_) if !application.is_final() => {
            ("We have your application", tone::WAIT, "We have not decided yet, and will be in touch.".to_owned())
        }
        OperationState::Performed(_) => (
            "Your application is accepted",
            tone::GOOD,
            "Your agent has no access to it. If it asks for some, you will sign in and choose what it may do.".to_owned(),
        ),
        // The agent has this link too, and the bank's reason is about the applicant.
        OperationState::Failed(why) if browser.is_some() => ("Your application was not accepted", tone::STOP, why.plainly()),
        OperationState::Failed(_) => ("Your application was not accepted", tone::STOP, "Contact us to learn why.".to_owned()),
        OperationState::Unknown => (
            "Not confirmed yet",
            tone::WAIT,
            "It may have reached us. Please do not apply again. If this has not changed in an hour, contact us.".to_owned(),
        ),
        _ => ("On its way", tone::WAIT, "You have signed it, and we are sending it now.".to_owned()),
    };
    page(&OutcomePage {
        bank: gateway.brand(),
        path: path_of(&application.id),
        label,
        tone,
        detail,
        is_open: !application.is_final(),
        own: browser.map(|secret| (application, secret.form_token())),
    })
}

async fn take_details(
    State(gateway): State<Gateway>,
    address: ClientAddress,
    ApplicantForm { id, browser, form }: ApplicantForm,
) -> Result<Response, ErrorPage> {
    // Each try asks the bank for a quote.
    gateway
        .node
        .rates
        .allow_signed_out(address)
        .map_err(|why| ErrorPage::from(why).retry_at(&path_of(&id)))?;
    let typed: TypedFields = form
        .pairs()
        .filter_map(|(name, text)| {
            Some((name.strip_prefix("field_")?.to_owned().try_into().ok()?, text.to_owned()))
        })
        .collect();
    let offered = gateway.services.applications.offer(&id, &browser.hash(), &typed).await;
    // What was typed is shown again, so that it is not lost to a mistake or to the bank's being down.
    if let Err(ApplicantFailure::Refused(why @ (ApplicationError::Fields(_) | ApplicationError::Refused(_)))) =
        &offered
        && let StoredApplication::Draft(draft) = find(&gateway, &id).await?
    {
        let again = render_draft(&gateway, &draft, (Some(&browser), address), Some((&typed, why))).await?;
        return Ok((StatusCode::BAD_REQUEST, again).into_response());
    }
    go_on(&id, offered)
}

async fn change(State(gateway): State<Gateway>, sent: ApplicantForm) -> Result<Response, ErrorPage> {
    go_on(&sent.id, gateway.services.applications.withdraw_offer(&sent.id, &sent.browser.hash()).await)
}

async fn add_passkey(State(gateway): State<Gateway>, sent: ApplicantForm) -> Result<Response, ErrorPage> {
    let made = registration(&sent.form).map_err(|problem| problem.retry_at(&path_of(&sent.id)))?;
    go_on(&sent.id, gateway.services.applications.add_passkey(&sent.id, &sent.browser.hash(), &made).await)
}

async fn decline(State(gateway): State<Gateway>, sent: ApplicantForm) -> Result<Response, ErrorPage> {
    go_on(&sent.id, gateway.services.applications.decline(&sent.id, &sent.browser.hash()).await)
}

async fn sign(State(gateway): State<Gateway>, sent: ApplicantForm) -> Result<Response, ErrorPage> {
    let signature = assertion(&sent.form).map_err(|problem| problem.retry_at(&path_of(&sent.id)))?;
    match gateway.services.applications.sign(sent.id.clone(), sent.browser.hash(), signature).await {
        // A second tap finds no draft, and leads where the first did.
        Err(ApplicantFailure::Refused(ApplicationError::Gone)) => go_on(&sent.id, Ok(())),
        signed => go_on(&sent.id, signed),
    }
}

async fn evidence(
    State(gateway): State<Gateway>,
    address: ClientAddress,
    sent: ApplicantForm,
) -> Result<Response, ErrorPage> {
    let ApplicantForm { id, browser, form } = sent;
    let is_own = matches!(find(&gateway, &id).await?, StoredApplication::Signed(it) if it.was_signed_in(&browser.hash()));
    if !is_own {
        return Err(refused(&id, ApplicationError::WrongStep.into()));
    }
    let again = |problem: ErrorPage| problem.retry_at(&path_of(&id));
    // Each package leaves a record.
    gateway.node.rates.allow_signed_out(address).map_err(|why| again(why.into()))?;
    let _slot = gateway.node.rates.allow_package().map_err(|why| again(why.into()))?;
    let scope = PackageScope::Operations([id.clone()].into());
    let package = gateway
        .services
        .packages
        .export(&Initiator::Customer, scope)
        .await
        .map_err(|why| again(why.into()))?;
    let part = if form.get("part") == Some("report") { PackagePart::Report } else { PackagePart::Zip };
    Ok(as_attachment(package, part, &format!("-{id}")))
}
