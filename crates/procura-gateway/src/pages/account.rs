//! The account page: who is signed in, what waits for them, a card for each connected agent, and their passkeys.

use std::time::Duration;

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::future::try_join_all;
use procura_rules::grant::Grant;
use procura_rules::operation::OperationState;
use procura_rules::record::Initiator;
use procura_rules::widening::Widening;
use procura_rules::{Effect, GrantId};
use procura_service::config::Brand;
use procura_service::error::ServiceError;
use procura_service::params::Params;
use procura_service::sessions::BrowserSession;

use super::ACCOUNT;
use super::agent::GrantCard;
use super::passkeys::PasskeyForms;
use super::past_agents::{self, PastAgent};
use super::sign_ins::open_sign_ins;
use super::view::{AgentView, OperationView};
use crate::html::error_page::{ErrorPage, MessagePage};
use crate::html::page;
use crate::login::has_signed_in_again;
use crate::login::{CustomerForm, SESSION_COOKIE};
use crate::state::Gateway;

const WAIT_FOR_NAME: Duration = Duration::from_secs(1);
const DISPUTED_SHOWN: usize = 10;
const PAST_AGENTS_SHOWN: usize = 3;
const MAX_ENDED_AT_ONCE: u32 = 200;
const SENT_SHOWN: u32 = 20;

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    customer_name: String,
    waiting: Vec<(AgentView, OperationView)>,
    /// Each agent that asks for more access, with the path of its request.
    asking_for_more: Vec<(AgentView, String)>,
    disputed: Vec<OperationView>,
    disputed_count: usize,
    unconfirmed: Vec<OperationView>,
    scheduled: Vec<OperationView>,
    /// Each connected agent, with the most that it can do.
    grants: Vec<(GrantCard, String)>,
    past: Vec<PastAgent>,
    past_count: usize,
    keys: PasskeyForms,
    /// False at a bank whose agents only read.
    needs_passkeys: bool,
    /// Whether the customer has just followed an agent's link to sign in again.
    has_signed_in_again: bool,
}

#[derive(Template)]
#[template(path = "disconnected.html")]
struct DisconnectedPage<'a> {
    bank: &'a Brand,
    agents: Vec<DisconnectedAgent>,
}

/// An agent that has just been disconnected.
struct DisconnectedAgent {
    agent: AgentView,
    grant: GrantId,
    /// What it had already sent to the bank, which a disconnect cannot undo.
    sent: Vec<OperationView>,
    /// The payments that it had scheduled, which the bank will still make.
    scheduled: Vec<OperationView>,
}

/// Shows the account page. It needs nothing of the bank's API, so Disconnect works while that is down, or the customer
/// is frozen.
pub(super) async fn show(
    State(gateway): State<Gateway>,
    uri: Uri,
    session: BrowserSession,
) -> Result<Response, ErrorPage> {
    let rules = &gateway.rules();
    let now = gateway.now();
    let keys = PasskeyForms::of(&gateway, &session, ACCOUNT.to_owned()).await?;
    let open = gateway.services.operations.open(session.customer()).await?;
    let waiting = open.iter().filter(|operation| operation.waits_for_customer(now));
    let waiting = waiting
        .map(|operation| {
            (AgentView::of(rules, operation.agent(), now), OperationView::of(rules, operation, now))
        })
        .collect();

    let unconfirmed = open.iter().filter(|operation| *operation.state(now) == OperationState::Unknown);
    let unconfirmed = unconfirmed.map(|operation| OperationView::of(rules, operation, now)).collect();
    let scheduled = gateway.services.operations.scheduled(session.customer()).await?;
    let scheduled = scheduled.iter().map(|operation| OperationView::of(rules, operation, now)).collect();

    let in_disputes = gateway.services.disputes.being_disputed(session.customer()).await?;
    let mut disputed = Vec::new();
    for id in in_disputes.iter().take(DISPUTED_SHOWN) {
        // A damaged operation must not take down the page that has Disconnect. Recovery logs it.
        match gateway.services.operations.own(session.customer(), id).await {
            Err(error) if error.is_damaged_row() => {}
            read => {
                disputed.extend(read?.map(|operation| OperationView::of(rules, &operation, now).in_dispute()))
            }
        }
    }

    let mut live = gateway.services.grants.open(session.customer()).await?;
    live.retain(|grant| grant.is_live(now));
    let grants = try_join_all(live.iter().map(|grant| card(&gateway, grant))).await?;
    let (past, past_count) = past_agents::read(&gateway, session.customer(), 0, PAST_AGENTS_SHOWN).await?;
    page(&AccountPage {
        needs_passkeys: rules.catalog.needs_passkeys(),
        has_signed_in_again: has_signed_in_again(&uri),
        bank: gateway.brand(),
        form_token: &session.form_token,
        customer_name: customer_name(&gateway, &session).await?,
        waiting,
        asking_for_more: asking_for_more(&gateway, &live).await?,
        disputed,
        disputed_count: in_disputes.len(),
        past_count,
        unconfirmed,
        scheduled,
        grants,
        past,
        keys,
    })
}

/// A grant's card, and the most that its agent can do, in a few words.
async fn card(gateway: &Gateway, grant: &Grant) -> Result<(GrantCard, String), ServiceError> {
    let rules = gateway.rules();
    let has_mandates = !gateway.services.mandates.standing(grant).await?.is_empty();
    let writes = |scope| rules.catalog.scope(scope).is_some_and(|scope| scope.changes != Effect::None);
    let power = match grant.limits {
        Some(limits) if has_mandates => {
            format!("Can pay up to {} a day, in part without asking you", limits.day)
        }
        Some(limits) => format!("Can pay up to {} a day, if you sign", limits.day),
        None if grant.scopes.iter().any(writes) => "Can make changes, and cannot pay".to_owned(),
        None => "Can only look".to_owned(),
    };
    Ok((GrantCard::read(gateway, grant).await?, power))
}

/// The customer's name or, if the bank does not give that at once, their id.
async fn customer_name(gateway: &Gateway, session: &BrowserSession) -> Result<String, ServiceError> {
    let answer =
        tokio::time::timeout(WAIT_FOR_NAME, gateway.services.customers.look_up(session.customer())).await;
    let profile = answer.ok().transpose()?.and_then(Result::ok);
    Ok(profile.map_or_else(|| session.customer().to_string(), |profile| profile.name().to_owned()))
}

async fn asking_for_more(
    gateway: &Gateway,
    live: &[Grant],
) -> Result<Vec<(AgentView, String)>, ServiceError> {
    let mut asking = Vec::new();
    for grant in live {
        for sign_in in open_sign_ins(gateway, grant).await? {
            if gateway.node.widenings.is_requested(&sign_in).await? {
                let agent = AgentView::of(&gateway.rules(), &grant.agent, gateway.now());
                asking.push((agent, Widening::path_of(&sign_in.family.id)));
            }
        }
    }
    Ok(asking)
}

pub(super) async fn disconnect(
    State(gateway): State<Gateway>,
    CustomerForm { session, form }: CustomerForm,
) -> Result<Redirect, ErrorPage> {
    let only = match form.get("grant") {
        Some("all") => None,
        id => Some(id.and_then(GrantId::parse).ok_or_else(ErrorPage::bad_form)?),
    };
    let ended_at =
        gateway.services.grants.disconnect(session.customer(), only.as_ref(), &Initiator::Customer).await?;
    Ok(Redirect::to(&format!("/account/disconnected?at={}", ended_at.as_millisecond())))
}

/// A disconnect cannot call back what is already with the bank, so the customer is shown that.
pub(super) async fn disconnected(
    State(gateway): State<Gateway>,
    RawQuery(query): RawQuery,
    session: BrowserSession,
) -> Result<Response, ErrorPage> {
    let at = Params::of_query(query.as_deref()).get("at").and_then(|at| at.parse::<i64>().ok());
    let rules = &gateway.rules();
    let now = gateway.now();
    let scheduled = gateway.services.operations.scheduled(session.customer()).await?;
    let mut agents = Vec::new();
    for grant in gateway.services.grants.ended(session.customer(), MAX_ENDED_AT_ONCE).await? {
        if grant.ended_at.map(|ended_at| ended_at.as_millisecond()) == at {
            let sent = gateway.services.operations.sent(&grant.id, SENT_SHOWN).await?;
            let sent = sent.iter().filter(|operation| !operation.is_still_scheduled(now));
            let sent = sent.map(|operation| OperationView::of(rules, operation, now)).collect();
            let scheduled = scheduled.iter().filter(|operation| operation.agent().key() == grant.agent.key());
            let scheduled = scheduled.map(|operation| OperationView::of(rules, operation, now)).collect();
            agents.push(DisconnectedAgent {
                agent: AgentView::of(&gateway.rules(), &grant.agent, now),
                grant: grant.id,
                sent,
                scheduled,
            });
        }
    }
    if agents.is_empty() {
        return Ok(Redirect::to(ACCOUNT).into_response());
    }
    page(&DisconnectedPage { bank: gateway.brand(), agents })
}

pub(super) async fn sign_out(
    State(gateway): State<Gateway>,
    CustomerForm { session, .. }: CustomerForm,
) -> Result<Response, ErrorPage> {
    gateway.node.customer_sessions.end(&session).await?;
    let cookie = gateway.http.login.cookies.clear(SESSION_COOKIE);
    let text = "Your agents stay connected until you disconnect them.";
    let message = MessagePage {
        bank: gateway.brand(),
        title: "You are signed out",
        text,
        link: Some((ACCOUNT, "Sign in again")),
    };
    Ok((cookie, page(&message)?).into_response())
}
