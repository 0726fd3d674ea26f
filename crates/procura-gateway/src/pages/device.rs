//! The page where a customer confirms the code that their agent shows. The link alone approves nothing.

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::{Problem, consent, page};
use crate::Gateway;
use crate::config::Brand;
use crate::guesses::GUESS_WINDOW;
use crate::http::Params;
use crate::login::{Posted, Visit};

#[derive(Template)]
#[template(path = "device.html")]
struct DevicePage<'a> {
    bank: &'a Brand,
    form_token: &'a str,
    code: String,
    error: Option<&'a str>,
}

fn ask(gateway: &Gateway, visit: &Visit, params: &Params, error: Option<&str>) -> Result<Response, Problem> {
    let typed = params.get("user_code").unwrap_or_default().chars();
    let code = typed.filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(9).collect();
    page(&DevicePage { bank: &gateway.brand, form_token: &visit.form_token, code, error })
}

/// It does not look the code up, so it tells a guesser nothing.
pub(super) async fn show(
    State(gateway): State<Gateway>,
    RawQuery(query): RawQuery,
    visit: Visit,
) -> Result<Response, Problem> {
    ask(&gateway, &visit, &Params::of_query(query.as_deref()), None)
}

/// RFC 8628 sections 5.1 and 5.4.
pub(super) async fn confirm(
    State(gateway): State<Gateway>,
    Posted { visit, form }: Posted,
) -> Result<Response, Problem> {
    let Some(guess) = gateway.guess(&["user code", visit.customer().as_str()]).await? else {
        let text = "Wait 15 minutes, then ask your agent for a new code.";
        return Err(Problem::too_many("Too many wrong codes", text, GUESS_WINDOW.as_secs().try_into().ok()));
    };
    let Some(request) = gateway.device_request(form.get("user_code").unwrap_or_default()).await? else {
        let error = "That code is wrong, or has expired. Check it, or ask your agent for a new one.";
        return Ok((StatusCode::BAD_REQUEST, ask(&gateway, &visit, &form, Some(error))?).into_response());
    };
    gateway.was_not_wrong(guess).await?;
    consent::put(&gateway, &visit, request).await
}
