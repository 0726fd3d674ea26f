//! The consent page.

use askama::Template;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use procura_rules::bank::CustomerLookup;
use procura_rules::consent::{Choices, DURATIONS, MAX_PURPOSE_CHARS, Offer};
use procura_rules::mandate::MandateMove;
use procura_rules::{Changes, FamilyId};
use serde::{Deserialize, Serialize};

use super::passkeys::{PasskeyForms, assertion};
use super::problem::Message;
use super::sign_ins::AccessView;
use super::view::AgentView;
use super::{ACCOUNT, Problem, page};
use crate::config::Brand;
use crate::http::Params;
use crate::login::{Freshness, Posted, Visit};
use crate::oauth::answer::{Allowed, Answered};
use crate::oauth::authorize::Rejection;
use crate::oauth::request::{Request, Way};
use crate::{Gateway, urls};

const DEFAULT_PURPOSE: &str = "Help me with my banking";

/// What the page asks. The form carries it, sealed to the visit, so the answer is to these very words.
#[derive(Serialize, Deserialize)]
struct Question {
    request: Request,
    offer: Offer,
    customer_name: String,
    /// What the customer signs if they move the agent's mandates, and the passkeys that can sign it, separated by spaces.
    mandate_move: Option<MandateMove>,
    credential_ids: String,
}

#[derive(Template)]
#[template(path = "consent.html")]
struct ConsentPage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    sealed: &'a str,
    question: &'a Question,
    agent: AgentView,
    /// What the agent has already, if it is connected.
    earlier: Option<AccessView>,
    choices: &'a Choices,
    /// Where the browser goes next. A device sign-in has its code instead.
    destination: Option<String>,
    error: Option<String>,
}

fn ticked(ticks: &[String], name: &str) -> bool {
    ticks.iter().any(|tick| tick == name)
}

pub(super) async fn show(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Response, Problem> {
    let params = Params::of_query(uri.query());
    let request = match gateway.authorization_request(&params).await {
        Ok(request) => request,
        Err(rejection) => return reject(*rejection),
    };
    let Some(visit) = gateway.visit(&headers).await? else {
        return gateway
            .log_in(&headers, uri.path_and_query().map_or("/", |here| here.as_str()), Freshness::Recent)
            .await;
    };

    put(&gateway, &visit, request).await
}

fn reject(Rejection { error, back, is_trusted }: Rejection) -> Result<Response, Problem> {
    let status = if error.status.is_server_error() { error.status } else { StatusCode::BAD_REQUEST };
    let text = format!(
        "Nothing has been shared. Its builder will want to know this: {} ({})",
        error.description, error.code
    );
    let problem = Problem::new(status, "This agent cannot be connected", text);
    match back {
        Some(url) if is_trusted => Ok(Redirect::to(url.as_str()).into_response()),
        Some(url) => Err(problem.with_link(
            url.as_str(),
            &format!("Leave the bank, and go to {}", url.host_str().unwrap_or_default()),
        )),
        None => Err(problem),
    }
}

/// Puts a request to the customer. The page is shown every time, whatever they granted before (PAP 10.8).
pub(super) async fn put(gateway: &Gateway, visit: &Visit, request: Request) -> Result<Response, Problem> {
    let now = gateway.clock.now();
    let rules = gateway.rules();
    let lookup = CustomerLookup::clear(&rules, visit.customer(), now);
    let customer = gateway.at_bank(gateway.store.admit(lookup).await?).await?;
    let held = gateway.store.read().await?.open_grant(visit.customer(), &request.agent).await?;
    let held = held.filter(|grant| grant.is_live(now));
    let offer = Offer::new(
        &gateway.rules(),
        &customer,
        request.agent.clone(),
        &request.scopes,
        held.as_ref(),
        gateway.clock.now(),
    );
    let choices = offer.suggest(&gateway.rules(), DEFAULT_PURPOSE, held.as_ref(), now);

    let mut question = Question {
        request,
        offer,
        customer_name: customer.name().to_owned(),

        mandate_move: None,
        credential_ids: String::new(),
    };
    if let Some(grant) = &held {
        let mandates = gateway.store.read().await?.mandates(grant, now).await?;
        let keys = PasskeyForms::of(gateway, visit, ACCOUNT.to_owned()).await?;
        let asks_to_pay = question
            .offer
            .grantable()
            .and(&question.request.scopes)
            .iter()
            .any(|scope| rules.catalog.scope(scope).is_some_and(|scope| scope.moves_money));

        question.mandate_move = MandateMove::of(grant, &mandates, FamilyId::random())
            .filter(|_| asks_to_pay && !keys.added.is_empty());
        question.credential_ids = keys.credential_ids;
    }
    ask(gateway, visit, &question, &choices, None).await
}

pub(super) async fn answer(
    State(gateway): State<Gateway>,
    Posted { visit, form }: Posted,
) -> Result<Response, Problem> {
    let sealed = form.get("question").unwrap_or_default();
    let question: Question =
        gateway.keys.seal.open(&["consent", &visit.form_token], sealed).ok_or_else(Problem::bad_form)?;
    let mandate_move = match (form.get("decision"), &question.mandate_move) {
        (Some("allow"), _) => None,
        (Some("move"), Some(terms)) => Some((terms.clone(), assertion(&form)?)),
        _ => return conclude(&gateway, gateway.answer_request(&question.request, None, &visit).await?),
    };
    let field = |name: &str| form.get(name).unwrap_or_default().to_owned();
    let choices = Choices {
        purpose: field("purpose"),
        scopes: form.all("scope").map(str::to_owned).collect(),
        accounts: form.all("account").map(str::to_owned).collect(),
        payment_limit: field("payment_limit"),
        day_limit: field("day_limit"),
        month_limit: field("month_limit"),
        days: field("days"),
    };
    let ask_again = async |error: String| {
        let page = ask(&gateway, &visit, &question, &choices, Some(error)).await?;
        Ok((StatusCode::BAD_REQUEST, page).into_response())
    };
    let consent = match question.offer.accept(&gateway.rules(), &choices) {
        Ok(consent) => consent,
        Err(error) => return ask_again(error).await,
    };
    let allowed = Allowed { consent: &consent, mandate_move };
    match gateway.answer_request(&question.request, Some(allowed), &visit).await? {
        Answered::NotSigned(error) => ask_again(error.to_string()).await,
        answered => conclude(&gateway, answered),
    }
}

fn conclude(gateway: &Gateway, answered: Answered) -> Result<Response, Problem> {
    let (title, text) = match answered {
        Answered::Return(redirect) => return Ok(redirect.into_response()),
        Answered::Device { allowed: true } => ("The agent is connected", "You can go back to it now."),
        Answered::Device { allowed: false } => {
            ("The agent got nothing new", "Your agents page shows what, if anything, it can still do.")
        }
        Answered::Gone | Answered::NotSigned(_) => {
            let text =
                "It has expired, or was answered already. Ask the agent to start again if you need to.";
            return Err(Problem::new(StatusCode::BAD_REQUEST, "This request is no longer open", text));
        }
    };
    page(&Message { bank: &gateway.brand, title, text, link: (ACCOUNT, "See your agents") })
}

async fn earlier_access(gateway: &Gateway, offer: &Offer) -> Result<Option<AccessView>, Problem> {
    let now = gateway.clock.now();
    let held = gateway.store.read().await?.open_grant(&offer.customer, &offer.agent).await?;
    let Some(grant) = held.filter(|grant| grant.is_live(now)) else { return Ok(None) };
    let mandates = gateway.store.read().await?.mandates(&grant, now).await?;
    Ok(Some(AccessView::read(gateway, &grant, &mandates).await?))
}

async fn ask(
    gateway: &Gateway,
    visit: &Visit,
    question: &Question,
    choices: &Choices,
    error: Option<String>,
) -> Result<Response, Problem> {
    let destination = |url: &url::Url| match url.host_str().unwrap_or_default() {
        host if urls::is_loopback(url) => format!("a program on this device ({host})"),
        host => host.to_owned(),
    };
    let earlier = earlier_access(gateway, &question.offer).await?;
    page(&ConsentPage {
        earlier,
        bank: &gateway.brand,
        form_token: &visit.form_token,
        sealed: &gateway.keys.seal.seal(&["consent", &visit.form_token], question),
        question,
        agent: AgentView::of(&gateway.rules(), &question.offer.agent, gateway.clock.now()),
        choices,
        destination: if let Way::Redirect { back, .. } = &question.request.way {
            Some(destination(&back.url))
        } else {
            None
        },
        error,
    })
}
