//! Setting up a standing mandate, and ending one.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use jiff::Timestamp;
use procura_rules::grant::Grant;
use procura_rules::money::Money;
use procura_rules::sign_in::SignIn;
use procura_rules::{AccountId, Code, Rules, Tool};
use procura_service::config::Brand;
use procura_service::params::Params;
use procura_service::sessions::BrowserSession;
use serde_json::{Value, json};

use super::agent::own_grant;
use super::approve::own_operation;
use super::sign_ins::open_sign_ins;
use super::view::AgentView;
use crate::html::error_page::ErrorPage;
use crate::html::page;
use crate::login::{CustomerForm, log_in_for_tokens};
use crate::state::Gateway;

/// The name and the label of each limit on the form.
const LIMITS: [(&str, &str); 4] = [
    ("per_payment", "One payment"),
    ("per_week", "Any 7 days"),
    ("per_month", "Any 30 days"),
    ("budget", "In all"),
];

/// The payments that this grant allows and a mandate can be for, and whether each is to an own account.
pub(super) fn actions<'r>(rules: &'r Rules, grant: &Grant, now: Timestamp) -> Vec<(&'r Tool, bool)> {
    let is_granted = |tool: &Tool| {
        grant.is_live(now) && tool.scope.as_ref().is_some_and(|scope| grant.scopes.contains(scope))
    };
    rules.catalog.mandate_actions().filter(|(tool, _)| is_granted(tool)).collect()
}

/// The sign-in that a new mandate would serve: the latest that may make the payment.
async fn paying_sign_in(gateway: &Gateway, grant: &Grant, action: &str) -> Result<SignIn, ErrorPage> {
    let scope = gateway
        .catalog()
        .tool(action)
        .and_then(|tool| tool.scope.as_ref())
        .ok_or_else(ErrorPage::not_found)?;
    let may_pay = |sign_in: &SignIn| sign_in.consent_number().is_some() && sign_in.has_scope(scope);
    open_sign_ins(gateway, grant).await?.into_iter().find(may_pay).ok_or_else(|| {
        let text =
            "None of its sign-ins may make this payment. Ask the agent to sign in again, and allow it then.";
        ErrorPage::new(StatusCode::CONFLICT, "This agent could not use a mandate", text)
    })
}

/// The form on which a customer fills in a mandate.
#[derive(Template)]
#[template(path = "mandate.html")]
struct SetUpPage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    agent: AgentView,
    grant: &'a Grant,
    action: &'a Tool,
    payees: BTreeMap<AccountId, String>,
    currency: &'a str,
    form: &'a Params,
    error: Option<String>,
}

impl SetUpPage<'_> {
    fn typed(&self, name: &str) -> &str {
        self.form.get(name).unwrap_or_default()
    }

    fn is_chosen(&self, name: &str, id: &AccountId) -> bool {
        self.form.all(name).any(|chosen| chosen == id.as_str())
    }
}

pub(super) async fn show(
    State(gateway): State<Gateway>,
    Path((id, action)): Path<(String, String)>,
    headers: HeaderMap,
    uri: Uri,
    session: BrowserSession,
) -> Result<Response, ErrorPage> {
    let (grant, _) = own_grant(&gateway, &session, &id).await?;
    if let Some(redirect) = log_in_for_tokens(&gateway, &headers, &uri, &session).await? {
        return Ok(redirect);
    }
    let grant = paying_sign_in(&gateway, &grant, &action).await?.part_of(grant);
    render(&gateway, &session, &grant, &action, &Params::default(), None)
        .await
        .map_err(|page| page.returning_to(uri.path()))
}

/// Drafts a mandate from the form. The customer then signs it on its own page, as they would an agent's proposal.
pub(super) async fn draft(
    State(gateway): State<Gateway>,
    Path((id, action)): Path<(String, String)>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let (grant, epoch) = own_grant(&gateway, &session, &id).await?;
    let sign_in = paying_sign_in(&gateway, &grant, &action).await?;
    let error = match arguments(&gateway.rules(), &action, &form) {
        Err(error) => error,
        Ok(arguments) => match gateway.node.calls.draft_mandate(&grant, epoch, &sign_in, &arguments).await? {
            Ok(_) => return Err(ErrorPage::unavailable()),
            Err(refusal) => match (refusal.waiting(), refusal.code()) {
                (Some(waiting), _) => return Ok(Redirect::to(&waiting.url).into_response()),
                // The first sentence says what is wrong. The rest is for an agent.
                (None, Code::InvalidArguments | Code::OverLimit | Code::BankRefused) => {
                    refusal.description().split_inclusive(". ").next().unwrap_or_default().to_owned()
                }
                (None, Code::CustomerSignInRequired) => return Err(refusal.into()),
                (None, code) => code.plainly().to_owned(),
            },
        },
    };
    let grant = sign_in.part_of(grant);
    Ok((StatusCode::BAD_REQUEST, render(&gateway, &session, &grant, &action, &form, Some(error)).await?)
        .into_response())
}

fn arguments(rules: &Rules, action: &str, form: &Params) -> Result<Value, String> {
    let currency = rules.catalog.currency();
    let typed = |name: &str| form.get(name).map(str::trim).filter(|typed| !typed.is_empty());
    let account = typed("account").ok_or("Choose the account to pay from.")?;
    let payees: Vec<&str> = form.all("payee").collect();
    if payees.is_empty() {
        return Err("Tick who may be paid.".to_owned());
    }
    if payees.contains(&account) {
        return Err("An account cannot pay itself. Untick it, or pay from another.".to_owned());
    }
    let uses = typed("uses")
        .map(str::parse::<std::num::NonZeroU16>)
        .transpose()
        .map_err(|_| "The number of payments must be a whole number, such as 4.")?;
    let day = |name: &str| {
        typed(name)
            .map(str::parse::<jiff::civil::Date>)
            .transpose()
            .map_err(|_| "Write a date like 2027-03-31.")
    };
    let mut arguments = vec![
        ("action", json!(action)),
        ("idempotency_key", json!(procura_formats::random::text::<16>())),
        ("from_account", json!(account)),
        ("payees", json!(payees)),
        ("currency", json!(currency)),
        ("uses", json!(uses)),
        ("allow_repeats", json!(typed("allow_repeats").is_some())),
        ("starts_on", json!(day("starts_on")?)),
        ("ends_on", json!(day("ends_on")?)),
    ];
    for (name, label) in LIMITS {
        let limit = typed(name).map(|typed| Money::written(typed, currency)).transpose();
        arguments.push((
            name,
            json!(limit.map_err(|error| format!("The limit “{label}” {error}."))?.map(Money::decimal)),
        ));
    }
    Ok(Value::from_iter(arguments))
}

async fn render(
    gateway: &Gateway,
    session: &BrowserSession,
    grant: &Grant,
    action: &str,
    form: &Params,
    error: Option<String>,
) -> Result<Response, ErrorPage> {
    let rules = &gateway.rules();
    let now = gateway.now();
    let found = actions(rules, grant, now).into_iter().find(|(tool, _)| tool.name == action);
    let (action, pays_own_account) = found.ok_or_else(ErrorPage::not_found)?;
    let payees = match pays_own_account {
        true => grant.accounts.clone(),
        false => gateway.services.customers.payees(&grant.customer).await??,
    };
    let agent = AgentView::of(rules, &grant.agent, gateway.now());
    let currency = rules.catalog.currency().code();
    page(&SetUpPage {
        bank: gateway.brand(),
        form_token: &session.form_token,
        agent,
        grant,
        action,
        payees,
        currency,
        form,
        error,
    })
}

pub(super) async fn end(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    CustomerForm { session, .. }: CustomerForm,
) -> Result<Redirect, ErrorPage> {
    let mandate = own_operation(&gateway, &session, &id).await?;
    gateway.services.mandates.end(&mandate).await?;
    Ok(Redirect::to(&mandate.path()))
}
