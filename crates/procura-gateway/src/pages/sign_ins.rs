//! An agent's sign-ins and standing mandates, as the customer sees them, and ending one sign-in.

use axum::extract::{Path, State};
use axum::response::Response;
use procura_rules::grant::Grant;
use procura_rules::mandate::{Mandate, MandateContext, MandateLookups, MandateState};
use procura_rules::operation::Operation;
use procura_rules::sign_in::SignIn;
use procura_rules::widening::Widening;
use procura_rules::{FamilyId, Rules};
use procura_service::error::ServiceError;

use super::ACCOUNT;
use super::view::{day, tone};
use crate::html::error_page::{ErrorPage, MessagePage};
use crate::html::page;
use crate::login::CustomerForm;
use crate::state::Gateway;

/// How many of a grant's sign-ins are shown. Only an agent that signs in by password, again and again, comes near this.
const MAX_SIGN_INS: u32 = 100;

/// The sign-ins and standing mandates under one grant.
pub(super) struct AccessView {
    /// The latest first.
    pub(super) sign_ins: Vec<SignInView>,
    pub(super) has_more_sign_ins: bool,
    pub(super) mandates: Vec<MandateView>,
}

/// One sign-in of an agent, in the customer's words.
pub(super) struct SignInView {
    pub(super) id: FamilyId,
    pub(super) heading: String,
    /// What it may do and until when, in a sentence or two.
    pub(super) terms: String,
    /// Where the customer can give it more, unless it was made with their password.
    pub(super) widening_path: Option<String>,
}

/// A standing mandate, and whether it can pay now.
pub(super) struct MandateView {
    pub(super) path: String,
    pub(super) summary: String,
    pub(super) label: &'static str,
    pub(super) tone: &'static str,
    pub(super) explanation: String,
    /// The heading of the sign-in that it serves, unless that has ended.
    pub(super) sign_in: Option<String>,
}

/// The sign-ins of a grant whose tokens still work, the latest consent first.
pub(super) async fn open_sign_ins(gateway: &Gateway, grant: &Grant) -> Result<Vec<SignIn>, ServiceError> {
    gateway.services.grants.sign_ins(grant, MAX_SIGN_INS + 1).await
}

fn heading(rules: &Rules, sign_in: &SignIn) -> String {
    let when = rules.moment(sign_in.allowance.given_at);
    match sign_in.consent_number() {
        Some(number) => format!("Sign-in {number}, of {when}"),
        None => format!("A sign-in with your password, of {when}"),
    }
}

impl AccessView {
    /// Describes a grant's sign-ins, and these mandates of it. It asks the bank about the mandates, but does not wait
    /// long.
    pub(super) async fn read(
        gateway: &Gateway,
        grant: &Grant,
        mandates: &[Mandate],
    ) -> Result<Self, ServiceError> {
        let rules = gateway.rules();
        let now = gateway.now();
        let sign_ins = open_sign_ins(gateway, grant).await?;
        let totals = gateway.services.grants.totals(grant).await?;
        let findings =
            gateway.services.mandates.survey(MandateLookups::clear(&rules, grant, mandates, now)).await?;
        let describe = |mandate: &Mandate| {
            let served = sign_ins.iter().find(|sign_in| sign_in.consent_number() == Some(mandate.serves()));
            let part = served.map(|sign_in| sign_in.part_of(grant.clone()));
            let outlook = mandate.status(MandateContext {
                rules: &rules,
                grant: part.as_ref(),
                totals,
                findings: &findings,
                now,
            });
            MandateView {
                path: Operation::path_of(mandate.id()),
                summary: mandate.summary().to_owned(),
                label: outlook.state.label(),
                tone: if outlook.state == MandateState::InForce { tone::GOOD } else { tone::WAIT },
                explanation: outlook.explanation,
                sign_in: served.map(|sign_in| heading(&rules, sign_in)),
            }
        };
        let shown =
            sign_ins.iter().zip(0..MAX_SIGN_INS).map(|(sign_in, _)| SignInView::of(&rules, grant, sign_in));
        let shown: Vec<SignInView> = shown.collect();
        Ok(Self {
            has_more_sign_ins: sign_ins.len() > shown.len(),
            sign_ins: shown,
            mandates: mandates.iter().map(describe).collect(),
        })
    }
}

impl SignInView {
    pub(super) fn of(rules: &Rules, grant: &Grant, sign_in: &SignIn) -> Self {
        let part = sign_in.part_of(grant.clone());
        let scopes: Vec<_> = part.scopes.iter().filter_map(|scope| rules.catalog.scope(scope)).collect();
        let descriptions: Vec<&str> = scopes.iter().map(|scope| scope.description.as_str()).collect();
        let may = match &descriptions {
            none if none.is_empty() => "Nothing".to_owned(),
            some => some.join("; "),
        };
        let accounts = match part.accounts.values().map(String::as_str).collect::<Vec<_>>() {
            none if none.is_empty() => "no account".to_owned(),
            some => some.join(" and "),
        };
        let limits = part.limits.filter(|_| scopes.iter().any(|scope| scope.moves_money));
        let limits = limits.map(|limits| format!(" Up to {limits}.")).unwrap_or_default();
        let terms = format!("{may}, with {accounts}, until {}.{limits}", day(rules, part.expires_at));
        let widening_path = (!sign_in.allowance.by_password).then(|| Widening::path_of(&sign_in.family.id));
        Self { id: sign_in.family.id.clone(), heading: heading(rules, sign_in), terms, widening_path }
    }
}

/// Ends one sign-in with its mandates and its waiting requests, and leaves the agent's other sign-ins as they are.
pub(super) async fn end(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    CustomerForm { session, .. }: CustomerForm,
) -> Result<Response, ErrorPage> {
    let id = FamilyId::parse(&id).ok_or_else(ErrorPage::not_found)?;
    if !gateway.services.grants.end_sign_in(session.customer(), id).await? {
        return Err(ErrorPage::not_found());
    }
    page(&MessagePage {
        bank: gateway.brand(),
        title: "That sign-in has ended",
        text: "It can do nothing more, and its standing mandates and waiting requests have ended with it. What had \
               already gone to the bank is in the agent's activity. The agent's other sign-ins go on.",
        link: Some((ACCOUNT, "See your agents")),
    })
}
