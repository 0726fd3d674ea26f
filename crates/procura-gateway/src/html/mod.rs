//! What the customer's pages and the staff's have in common.

pub(crate) mod assets;
pub(crate) mod download;
pub(crate) mod error_page;

use askama::Template;
use axum::response::{Html, IntoResponse, Response};

use self::error_page::ErrorPage;

/// Templates escape every value, so text from an agent stays text.
pub(crate) fn page(template: &impl Template) -> Result<Response, ErrorPage> {
    Ok(Html(template.render().map_err(|_| ErrorPage::unavailable())?).into_response())
}
