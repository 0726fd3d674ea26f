//! The consent page.

use askama::Template;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use procura_formats::Digest;
use procura_rules::FamilyId;
use procura_rules::consent::{ConsentChoices, ConsentOffer, DURATIONS, MAX_PURPOSE_CHARS};
use procura_rules::mandate::MandateMove;
use procura_service::config::Brand;
use procura_service::oauth::{
    AuthorizationFlow, AuthorizationRejection, AuthorizationRequest, ConsentOutcome, GivenConsent,
    destination,
};
use procura_service::params::Params;
use procura_service::sessions::BrowserSession;
use serde::{Deserialize, Serialize};

use super::ACCOUNT;
use super::access::choices_in;
use super::passkeys::{PasskeyForms, assertion};
use super::sign_ins::AccessView;
use super::view::AgentView;
use crate::html::error_page::{ErrorPage, MessagePage};
use crate::html::page;
use crate::login::{CustomerForm, Freshness, browser_session, here, log_in, log_in_for_tokens};
use crate::state::Gateway;

const DEFAULT_PURPOSE: &str = "Help me with my banking";

/// What the consent page asks. The form carries it, sealed to the browser session, so the answer is to these very
/// words.
#[derive(Serialize, Deserialize)]
struct ConsentQuestion {
    request: AuthorizationRequest,
    offer: ConsentOffer,
    customer_name: String,
    /// What the customer signs if they move the agent's mandates to this sign-in.
    mandate_move: Option<MandateMove>,
    /// The ids of the passkeys that can sign that, separated by spaces.
    credential_ids: String,
}

#[derive(Template)]
#[template(path = "consent.html")]
struct ConsentPage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    sealed: &'a str,
    question: &'a ConsentQuestion,
    agent: AgentView,
    /// What the agent has already, if it is connected.
    earlier: Option<AccessView>,
    choices: &'a ConsentChoices,
    /// Where the browser goes next. A device sign-in has its code instead.
    destination: Option<String>,
    error: Option<String>,
}

pub(super) async fn show(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Response, ErrorPage> {
    let params = Params::of_query(uri.query());
    let request = match gateway.node.authorization_requests.read(&params).await {
        Ok(request) => request,
        Err(rejection) => return reject(*rejection),
    };
    let Some(session) = browser_session(&gateway, &headers).await? else {
        return log_in(&gateway, &headers, here(&uri), Freshness::Recent).await;
    };
    if let Some(redirect) = log_in_for_tokens(&gateway, &headers, &uri, &session).await? {
        return Ok(redirect);
    }
    present(&gateway, &session, request).await.map_err(|page| page.returning_to(here(&uri)))
}

fn reject(
    AuthorizationRejection { error, target, is_trusted }: AuthorizationRejection,
) -> Result<Response, ErrorPage> {
    let status = if error.status.is_server_error() { error.status } else { StatusCode::BAD_REQUEST };
    let text = format!(
        "Nothing has been shared. Its builder will want to know this: {} ({})",
        error.description, error.code
    );
    let problem = ErrorPage::new(status, "This agent cannot be connected", text);
    match target {
        Some(url) if is_trusted => Ok(Redirect::to(url.as_str()).into_response()),
        Some(url) => {
            Err(problem.with_link(url.as_str(), &format!("Leave the bank, and go to {}", destination(&url))))
        }
        None => Err(problem),
    }
}

/// Puts a request to the customer. The page is shown every time, whatever they granted before (PAP 10.8).
pub(super) async fn present(
    gateway: &Gateway,
    session: &BrowserSession,
    request: AuthorizationRequest,
) -> Result<Response, ErrorPage> {
    let now = gateway.now();
    let rules = gateway.rules();
    let customer = gateway.services.customers.look_up(session.customer()).await??;
    let live_grant = gateway.services.grants.live(session.customer(), &request.agent).await?;
    let offer = ConsentOffer::new(
        &gateway.rules(),
        &customer,
        request.agent.clone(),
        &request.scopes,
        live_grant.as_ref(),
        gateway.now(),
    );
    let choices = offer.suggest(&gateway.rules(), DEFAULT_PURPOSE, live_grant.as_ref(), now);

    let mut question = ConsentQuestion {
        request,
        offer,
        customer_name: customer.name().to_owned(),

        mandate_move: None,
        credential_ids: String::new(),
    };
    if let Some(grant) = &live_grant {
        let mandates = gateway.services.mandates.standing(grant).await?;
        let keys = PasskeyForms::of(gateway, session, ACCOUNT.to_owned()).await?;
        let asks_to_pay = question
            .offer
            .grantable()
            .intersection(&question.request.scopes)
            .iter()
            .any(|scope| rules.catalog.scope(scope).is_some_and(|scope| scope.moves_money));

        question.mandate_move = MandateMove::of(grant, &mandates, FamilyId::random())
            .filter(|_| asks_to_pay && !keys.added.is_empty());
        question.credential_ids = keys.credential_ids;
    }
    render(gateway, session, &question, &choices, None).await
}

pub(super) async fn answer(
    State(gateway): State<Gateway>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let sealed = form.get("question").unwrap_or_default();
    let question: ConsentQuestion =
        gateway.seal().open(&["consent", &session.form_token], sealed).ok_or_else(ErrorPage::bad_form)?;
    let sent: Vec<&[u8]> =
        form.pairs().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]).collect();
    let sent = Digest::of_parts(&sent);
    let mandate_move = match (form.get("decision"), &question.mandate_move) {
        (Some("allow"), _) => None,
        (Some("move"), Some(terms)) => Some((terms.clone(), assertion(&form)?)),
        _ => {
            return outcome_response(
                &gateway,
                gateway.node.consents.answer(&question.request, None, &session, sent).await?,
            );
        }
    };
    let field = |name: &str| form.get(name).unwrap_or_default().to_owned();
    let choices =
        ConsentChoices { purpose: field("purpose"), access: choices_in(&form), days: field("days") };
    let ask_again = async |error: String| {
        let page = render(&gateway, &session, &question, &choices, Some(error)).await?;
        Ok((StatusCode::BAD_REQUEST, page).into_response())
    };
    let consent = match question.offer.accept(&gateway.rules(), &choices) {
        Ok(consent) => consent,
        Err(error) => return ask_again(error).await,
    };
    let allowed = GivenConsent { consent: &consent, mandate_move };
    match gateway.node.consents.answer(&question.request, Some(allowed), &session, sent).await? {
        ConsentOutcome::NotSigned(error) => ask_again(error.to_string()).await,
        outcome => outcome_response(&gateway, outcome),
    }
}

fn outcome_response(gateway: &Gateway, outcome: ConsentOutcome) -> Result<Response, ErrorPage> {
    let (title, text) = match outcome {
        // This is a 303, so that the form is not posted on to the agent (RFC 9700 section 4.12).
        ConsentOutcome::Redirect(url) => return Ok(Redirect::to(url.as_str()).into_response()),
        ConsentOutcome::Connected | ConsentOutcome::Device { allowed: true } => {
            ("The agent is connected", "You can go back to it now.")
        }
        ConsentOutcome::Device { allowed: false } => {
            ("The agent got nothing new", "Your agents page shows what, if anything, it can still do.")
        }
        ConsentOutcome::NoLongerOpen | ConsentOutcome::NotSigned(_) => {
            let text =
                "It has expired, or was answered already. Ask the agent to start again if you need to.";
            return Err(ErrorPage::new(StatusCode::BAD_REQUEST, "This request is no longer open", text));
        }
    };
    page(&MessagePage { bank: gateway.brand(), title, text, link: Some((ACCOUNT, "See your agents")) })
}

async fn earlier_access(gateway: &Gateway, offer: &ConsentOffer) -> Result<Option<AccessView>, ErrorPage> {
    let Some(grant) = gateway.services.grants.live(&offer.customer, &offer.agent).await? else {
        return Ok(None);
    };
    let mandates = gateway.services.mandates.standing(&grant).await?;
    Ok(Some(AccessView::read(gateway, &grant, &mandates).await?))
}

async fn render(
    gateway: &Gateway,
    session: &BrowserSession,
    question: &ConsentQuestion,
    choices: &ConsentChoices,
    error: Option<String>,
) -> Result<Response, ErrorPage> {
    let earlier = earlier_access(gateway, &question.offer).await?;
    page(&ConsentPage {
        earlier,
        bank: gateway.brand(),
        form_token: &session.form_token,
        sealed: &gateway.seal().seal(&["consent", &session.form_token], question),
        question,
        agent: AgentView::of(&gateway.rules(), &question.offer.agent, gateway.now()),
        choices,
        destination: if let AuthorizationFlow::Redirect { target, .. } = &question.request.flow {
            Some(destination(&target.url))
        } else {
            None
        },
        error,
    })
}
