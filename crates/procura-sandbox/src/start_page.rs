//! The page that a newcomer starts on. Its scripts are a small agent, which calls the gateway as any client does.

use askama::Template;
use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::response::Html;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/client.js", SCRIPT, include_str!("../assets/client.js")),
    ("/assets/tour.js", SCRIPT, include_str!("../assets/tour.js")),
    ("/assets/tour.css", "text/css", include_str!("../assets/tour.css")),
];

#[derive(Template)]
#[template(path = "start.html")]
struct StartPage<'a> {
    gateway: &'a str,
    back_office: &'a str,
}

pub(crate) fn router(gateway: &str, back_office: &str) -> anyhow::Result<Router> {
    let policy = format!("default-src 'self' {gateway}; base-uri 'none'; frame-ancestors 'none'");
    // The page is the agent's redirect URI, so its address may hold a code.
    let headers = [(CONTENT_SECURITY_POLICY, policy), (REFERRER_POLICY, "no-referrer".to_owned())];
    let page = Router::new().route("/", get((headers, Html(StartPage { gateway, back_office }.render()?))));
    Ok(ASSETS.into_iter().fold(page, |router, (path, media_type, text)| {
        router.route(path, get(([(CONTENT_TYPE, media_type)], text)))
    }))
}
