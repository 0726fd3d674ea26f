//! Sending the pages of the sandbox's stand-ins: its login, its wallet and its app.

use askama::Template;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY};
use axum::response::{Html, IntoResponse, Response};

/// No `form-action`: browsers apply it to the redirects that follow the form, too.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'";

#[derive(Template)]
#[template(path = "message.html")]
pub(crate) struct SandboxMessagePage {
    pub(crate) title: &'static str,
    pub(crate) text: String,
}

pub(crate) fn respond(status: StatusCode, page: &impl Template) -> Response {
    let headers = [(CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-store")];
    let page = page.render().map(|html| (status, headers, Html(html)));
    page.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

pub(crate) fn problem(cause: anyhow::Error) -> Response {
    respond(
        StatusCode::BAD_REQUEST,
        &SandboxMessagePage { title: "That was not done", text: cause.to_string() },
    )
}
