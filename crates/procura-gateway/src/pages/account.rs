//! The account page: every connected agent, what waits, the passkeys, and Disconnect.

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::future::try_join_all;
use procura_rules::GrantId;
use procura_rules::operation::State as OperationState;
use procura_rules::record::Who;

use super::activity::GrantView;
use super::passkeys::PasskeyForms;
use super::problem::Message;
use super::view::{AgentView, OperationView, day};
use super::{ACCOUNT, Problem, page};
use crate::Gateway;
use crate::config::Brand;
use crate::http::Params;
use crate::login::{Posted, Visit};

const CALLS_SHOWN: u32 = 5;
const PAST_AGENTS_SHOWN: u32 = 10;
const MAX_ENDED_AT_ONCE: u32 = 200;
const SENT_SHOWN: u32 = 20;

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    waiting: Vec<(AgentView, OperationView)>,
    unconfirmed: Vec<OperationView>,
    grants: Vec<GrantView>,
    /// Each with its grant and the day that it ended.
    past: Vec<(AgentView, GrantId, String)>,
    keys: PasskeyForms,
}

#[derive(Template)]
#[template(path = "disconnected.html")]
struct DisconnectedPage<'a> {
    bank: &'a Brand,
    agents: Vec<(AgentView, GrantId, Vec<OperationView>)>,
}

/// It needs nothing of the bank's API, so Disconnect works while that is down, or the customer is frozen.
pub(super) async fn show(State(gateway): State<Gateway>, visit: Visit) -> Result<Response, Problem> {
    let (rules, now) = (&gateway.rules(), gateway.clock.now());
    let keys = PasskeyForms::of(&gateway, &visit, ACCOUNT.to_owned()).await?;
    let mut store = gateway.store.read().await?;
    let open = store.open_operations(visit.customer()).await?;
    let waiting = open.iter().filter(|operation| operation.waits_for_customer(now));
    let waiting = waiting
        .map(|operation| (AgentView::of(rules, operation.agent(), now), OperationView::of(operation, now)))
        .collect();

    let unconfirmed = open.iter().filter(|operation| *operation.state(now) == OperationState::Unknown);
    let unconfirmed = unconfirmed.map(|operation| OperationView::of(operation, now)).collect();

    let (live, mut past): (Vec<_>, Vec<_>) =
        store.open_grants(visit.customer()).await?.into_iter().partition(|grant| grant.is_live(now));
    past.extend(store.ended_grants(visit.customer(), PAST_AGENTS_SHOWN).await?);
    drop(store);
    let grants =
        try_join_all(live.iter().map(|grant| GrantView::read(&gateway, grant, i64::MAX, CALLS_SHOWN)))
            .await?;
    let past = past
        .into_iter()
        .map(|grant| (AgentView::of(rules, &grant.agent, now), grant.id.clone(), day(grant.ends_at())))
        .collect();
    page(&AccountPage {
        bank: &gateway.brand,
        form_token: &visit.form_token,
        waiting,
        unconfirmed,
        grants,
        past,
        keys,
    })
}

pub(super) async fn disconnect(
    State(gateway): State<Gateway>,
    Posted { visit, form }: Posted,
) -> Result<Redirect, Problem> {
    let only = match form.get("grant") {
        Some("all") => None,
        id => Some(id.and_then(GrantId::parse).ok_or_else(Problem::bad_form)?),
    };
    let ended_at = gateway.disconnect(visit.customer(), only.as_ref(), &Who::Customer).await?;
    Ok(Redirect::to(&format!("/account/disconnected?at={}", ended_at.as_millisecond())))
}

/// A disconnect cannot call back what is already with the bank, so the customer is shown that.
pub(super) async fn disconnected(
    State(gateway): State<Gateway>,
    RawQuery(query): RawQuery,
    visit: Visit,
) -> Result<Response, Problem> {
    let at = Params::of_query(query.as_deref()).get("at").and_then(|at| at.parse::<i64>().ok());
    let (mut store, now) = (gateway.store.read().await?, gateway.clock.now());
    let mut agents = Vec::new();
    for grant in store.ended_grants(visit.customer(), MAX_ENDED_AT_ONCE).await? {
        if grant.ended_at.map(|ended_at| ended_at.as_millisecond()) == at {
            let sent = store.sent_operations(&grant.id, SENT_SHOWN).await?;
            let sent = sent.iter().map(|operation| OperationView::of(operation, now)).collect();
            agents.push((AgentView::of(&gateway.rules(), &grant.agent, now), grant.id, sent));
        }
    }
    if agents.is_empty() {
        return Ok(Redirect::to(ACCOUNT).into_response());
    }
    page(&DisconnectedPage { bank: &gateway.brand, agents })
}

pub(super) async fn sign_out(
    State(gateway): State<Gateway>,
    Posted { visit, .. }: Posted,
) -> Result<Response, Problem> {
    let cookie = gateway.end_visit(&visit).await?;
    let text = "Your agents stay connected until you disconnect them.";
    let message =
        Message { bank: &gateway.brand, title: "You are signed out", text, link: (ACCOUNT, "Sign in again") };
    Ok((cookie, page(&message)?).into_response())
}
