//! The page on which the customer gives one sign-in more access. They choose what to add, and then confirm it, with
//! their passkey if it concerns money.

use askama::Template;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use procura_rules::FamilyId;
use procura_rules::sign_in::AccessChoices;
use procura_rules::widening::{Widening, WideningError, WideningLine, WideningOffer};
use procura_service::config::Brand;
use procura_service::params::Params;
use procura_service::sessions::BrowserSession;
use procura_service::widenings::{Confirmation, OwnSignIn};

use super::ACCOUNT;
use super::passkeys::{PasskeyForms, assertion};
use super::sign_ins::SignInView;
use super::view::AgentView;
use crate::html::error_page::{ErrorPage, MessagePage};
use crate::html::page;
use crate::login::CustomerForm;
use crate::state::Gateway;

/// One sign-in that can be widened, as both steps show it.
struct WideningView {
    path: String,
    agent: AgentView,
    sign_in: SignInView,
    /// When the agent's request expires, if one waits for an answer.
    request_expires_at: Option<Timestamp>,
    reason: Option<String>,
    wants_account: bool,
    offer: WideningOffer,
    suggested: AccessChoices,
}

#[derive(Template)]
#[template(path = "access_choose.html")]
struct ChoosePage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    view: &'a WideningView,
    choices: &'a AccessChoices,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "access_confirm.html")]
struct ConfirmPage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    view: &'a WideningView,
    terms: &'a Widening,
    lines: Vec<WideningLine>,
    /// The [`Confirmation`], sealed to the browser session, so that the customer's answer is to these very words,
    /// whatever the agent has asked for since.
    sealed: String,
    keys: PasskeyForms,
}

impl WideningView {
    async fn read(gateway: &Gateway, session: &BrowserSession, id: &str) -> Result<Self, ErrorPage> {
        let id = FamilyId::parse(id).ok_or_else(ErrorPage::not_found)?;
        let own = gateway.node.widenings.own(session.customer(), &id).await?;
        let OwnSignIn { grant, sign_in, request } = own.ok_or_else(ErrorPage::not_found)?;
        let customer = gateway.services.customers.look_up(session.customer()).await??;
        let rules = gateway.rules();
        let now = gateway.now();
        let offer = WideningOffer::new(&rules, &customer, &grant, &sign_in, now).ok_or_else(|| {
            let text = "It has ended, or was made with your password. Connect the agent again to choose what it may do.";
            ErrorPage::new(StatusCode::BAD_REQUEST, "This sign-in cannot be given more", text)
        })?;
        Ok(Self {
            path: Widening::path_of(&id),
            agent: AgentView::of(&rules, &grant.agent, now),
            sign_in: SignInView::of(&rules, &grant, &sign_in),
            request_expires_at: request.as_ref().map(|request| request.expires_at),
            wants_account: request.as_ref().is_some_and(|request| request.wants_account),
            suggested: offer.suggest(&rules, request.as_ref()),
            reason: request.and_then(|request| request.reason),
            offer,
        })
    }

    fn choose_page(
        &self,
        gateway: &Gateway,
        session: &BrowserSession,
        choices: &AccessChoices,
        error: Option<String>,
    ) -> Result<Response, ErrorPage> {
        page(&ChoosePage {
            bank: gateway.brand(),
            form_token: &session.form_token,
            view: self,
            choices,
            error,
        })
    }

    async fn confirm_page(
        &self,
        gateway: &Gateway,
        session: &BrowserSession,
        terms: Widening,
        query: Option<&str>,
    ) -> Result<Response, ErrorPage> {
        let here = format!("{}?{}", self.path, query.unwrap_or_default());
        let confirmation = Confirmation {
            terms,
            asked_because: self.reason.clone(),
            answers: self.request_expires_at,
            login: session.login.clone(),
        };
        page(&ConfirmPage {
            bank: gateway.brand(),
            form_token: &session.form_token,
            view: self,
            terms: &confirmation.terms,
            lines: confirmation.terms.lines(self.offer.limits),
            sealed: gateway.seal().seal(&["widening", &session.form_token], &confirmation),
            keys: PasskeyForms::of(gateway, session, here).await?,
        })
    }
}

/// The ticks and limits in a form that changes an agent's access.
pub(super) fn choices_in(form: &Params) -> AccessChoices {
    let field = |name: &str| form.get(name).unwrap_or_default().to_owned();
    AccessChoices {
        scopes: form.all("scope").map(str::to_owned).collect(),
        accounts: form.all("account").map(str::to_owned).collect(),
        payment_limit: field("payment_limit"),
        day_limit: field("day_limit"),
        month_limit: field("month_limit"),
    }
}

/// Shows either step. The customer's choices travel in the query, so they survive a detour to log in or to add a passkey.
/// The page opens at the second step if the agent's request leaves nothing to choose.
pub(super) async fn show(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
    session: BrowserSession,
) -> Result<Response, ErrorPage> {
    let view = WideningView::read(&gateway, &session, &id).await?;
    let params = Params::of_query(query.as_deref());
    let has_chosen = params.get("chosen").is_some();
    let chosen = has_chosen.then(|| choices_in(&params));
    let choices = chosen.as_ref().unwrap_or(&view.suggested);
    let must_choose = params.get("edit").is_some() || (view.wants_account && !has_chosen);
    match view.offer.accept(&gateway.rules(), choices) {
        Ok(terms) if !must_choose => view.confirm_page(&gateway, &session, terms, query.as_deref()).await,
        Err(error) if has_chosen => {
            let page = view.choose_page(&gateway, &session, choices, Some(error))?;
            Ok((StatusCode::BAD_REQUEST, page).into_response())
        }
        _ => view.choose_page(&gateway, &session, choices, None),
    }
}

pub(super) async fn allow(
    State(gateway): State<Gateway>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let sealed = form.get("confirmation").unwrap_or_default();
    let confirmation: Confirmation =
        gateway.seal().open(&["widening", &session.form_token], sealed).ok_or_else(ErrorPage::bad_form)?;
    if form.get("sign") == Some("in_app") {
        gateway.node.widenings.send_to_app(&confirmation).await?;
        return page(&MessagePage {
            bank: gateway.brand(),
            title: "Open our app to approve",
            text: "Nothing has changed yet. The request waits in our app for 15 minutes.",
            link: Some((ACCOUNT, "See your agents")),
        });
    }
    let path = Widening::path_of(&confirmation.terms.sign_in);
    let assertion = confirmation.terms.concerns_money().then(|| assertion(&form)).transpose()?;
    let allowed = gateway.node.widenings.allow(&session, confirmation, assertion).await?;
    allowed.map_err(|error| {
        let status = match error {
            WideningError::NotSigned => StatusCode::FORBIDDEN,
            WideningError::Outdated => StatusCode::CONFLICT,
        };
        ErrorPage::new(status, "Nothing has changed", error.to_string()).retry_at(&path)
    })?;
    page(&MessagePage {
        bank: gateway.brand(),
        title: "The agent has more access",
        text: "You can go back to it now, and tell it to go on.",
        link: Some((ACCOUNT, "See your agents")),
    })
}

pub(super) async fn decline(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    CustomerForm { session, .. }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let id = FamilyId::parse(&id).ok_or_else(ErrorPage::not_found)?;
    gateway.node.widenings.decline(session.customer(), &id).await?;
    page(&MessagePage {
        bank: gateway.brand(),
        title: "The agent got nothing new",
        text: "It can go on doing what you allowed before.",
        link: Some((ACCOUNT, "See your agents")),
    })
}
