//! The page that shows a newcomer how to connect an MCP client.

use askama::Template;
use axum::Router;
use axum::response::Html;
use axum::routing::get;

#[derive(Template)]
#[template(path = "start.html")]
struct StartPage<'a> {
    gateway: &'a str,
    bank: &'a str,
    back_office: &'a str,
}

pub(crate) fn router(gateway: &str, bank: &str, back_office: &str) -> anyhow::Result<Router> {
    Ok(Router::new().route("/", get(Html(StartPage { gateway, bank, back_office }.render()?))))
}
