//! The customer's pages. They are for a worried person on a phone, and load nothing from elsewhere.

mod access;
mod account;
mod activity;
mod agent;
mod apply;
mod approve;
mod batch;
mod consent;
mod device;
mod evidence;
mod mandates;
mod narrow;
mod passkeys;
mod past_agents;
mod prove;
mod report;
mod sign_ins;
mod upload;
mod view;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};
use procura_service::urls::{AUTHORIZE_PATH, DEVICE_PAGE_PATH};

use crate::html::assets;
use crate::html::error_page::{self, ErrorPage, ErrorPageFrame};
use crate::login;
use crate::middleware::limits;
use crate::state::Gateway;

const ACCOUNT: &str = "/account";

pub(crate) fn routes(gateway: &Gateway) -> Router<Gateway> {
    Router::new()
        .route("/", get(home))
        .route(AUTHORIZE_PATH, get(consent::show))
        .route("/oauth/consent", post(consent::answer))
        .route(DEVICE_PAGE_PATH, get(device::show).post(device::confirm))
        .merge(login::routes())
        .route(batch::OUTCOMES, get(batch::outcomes))
        .route("/approve/{operation}", get(approve::show).post(approve::approve))
        .route("/approve/{operation}/decline", post(approve::decline))
        .route("/approve/{operation}/files", post(upload::receive))
        .route("/approve/{operation}/receipt", get(approve::receipt))
        .route("/approve/{operation}/report", get(report::show).post(report::send))
        .route("/approve/{operation}/evidence", post(evidence::download))
        .route("/approve/{operation}/end", post(mandates::end))
        .route("/account/agents/{grant}/mandates/{action}", get(mandates::show).post(mandates::draft))
        .merge(apply::routes())
        .route(prove::RETURN, post(prove::receive_result))
        .route("/access/{sign_in}", get(access::show))
        .route("/access/{sign_in}/allow", post(access::allow))
        .route("/access/{sign_in}/decline", post(access::decline))
        .route(ACCOUNT, get(account::show))
        .route("/account/agents/{grant}", get(agent::show))
        .route("/account/agents/{grant}/access", get(narrow::show).post(narrow::save))
        .route("/account/past", get(past_agents::show))
        .route("/account/disconnect", post(account::disconnect))
        .route("/account/disconnected", get(account::disconnected))
        .route("/account/sign-ins/{sign_in}/end", post(sign_ins::end))
        .route("/account/sign-out", post(account::sign_out))
        .route("/account/passkeys", post(passkeys::add))
        .route("/account/passkeys/log-in", post(passkeys::log_in))
        .route("/account/passkeys/confirm", post(passkeys::confirm))
        .route("/account/passkeys/rename", post(passkeys::rename))
        .route("/account/passkeys/remove", post(passkeys::remove))
        .route("/account/lost-phone", post(passkeys::lose_phone))
        .merge(assets::routes(gateway.brand(), ""))
        .fallback(async || ErrorPage::not_found())
        .layer(axum::middleware::from_fn_with_state(gateway.clone(), limits::browsers))
        .layer(axum::middleware::map_response_with_state(
            Arc::new(ErrorPageFrame { brand: gateway.brand().clone(), home: (ACCOUNT, "See your agents") }),
            error_page::render,
        ))
}

async fn home(State(gateway): State<Gateway>) -> Redirect {
    Redirect::to(gateway.brand().home_url.as_ref().map_or(ACCOUNT, |url| url.as_str()))
}
