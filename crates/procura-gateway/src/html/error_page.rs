//! The page for whatever went wrong: what happened, and what to do.

use askama::Template;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use procura_rules::{Code, Refusal};
use procura_store::StoreError;

use crate::Gateway;
use crate::config::Brand;

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    title: &'static str,
    text: String,
    /// Where to go next, and the words for that.
    link: Option<(String, String)>,
    wait_secs: Option<u64>,
}

#[derive(Template)]
#[template(path = "message.html")]
pub(super) struct Message<'a> {
    pub(super) bank: &'a Brand,
    pub(super) title: &'a str,
    pub(super) text: &'a str,
    pub(super) link: (&'a str, &'a str),
}

impl Problem {
    pub(crate) fn new(status: StatusCode, title: &'static str, text: impl Into<String>) -> Self {
        Self { status, title, text: text.into(), link: None, wait_secs: None }
    }

    pub(super) fn too_many(title: &'static str, text: impl Into<String>, wait_secs: Option<u64>) -> Self {
        Self { wait_secs, ..Self::new(StatusCode::TOO_MANY_REQUESTS, title, text) }
    }

    pub(crate) fn retry_at(self, path: &str) -> Self {
        self.with_link(path, "Try again")
    }

    pub(crate) fn with_link(self, url: &str, words: &str) -> Self {
        Self { link: Some((url.to_owned(), words.to_owned())), ..self }
    }

    /// Another customer's page gets the very same answer.
    pub(super) fn not_found() -> Self {
        let text = "Check the link. If an agent gave it to you, check too that you signed in as the customer it works for.";
        Self::new(StatusCode::NOT_FOUND, "We cannot find that page", text)
    }

    pub(super) fn unavailable() -> Self {
        let text = "Please try again in a moment, and then check on your agents page that it took effect.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "We could not do that just now", text)
    }

    pub(super) fn bad_form() -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "That form has expired or is damaged",
            "Nothing has changed. Open the page again.",
        )
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "a page failed");
        Self::unavailable()
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal.code() {
            Code::CustomerInactive => {
                let text = "There is a hold on your profile, or we cannot find it. Please contact us.";
                Self::new(StatusCode::FORBIDDEN, "You cannot connect an agent just now", text)
            }
            Code::InvalidRequest => Self::bad_form(),
            Code::TooLarge => Self { status: StatusCode::PAYLOAD_TOO_LARGE, ..Self::bad_form() },
            Code::RateLimited => {
                let text = format!("Nothing has changed. {}", refusal.description());
                Self::too_many("Please try again in a moment", text, refusal.wait_secs())
            }
            _ => Self::unavailable(),
        }
    }
}

/// [`render`] gives it its body, since only that knows the bank's name.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let wait = self.wait_secs.map(|wait| [(header::RETRY_AFTER, wait)]);
        (self.status, wait, axum::Extension(self)).into_response()
    }
}

/// `home` is the link, and its words, for a problem that has none of its own.
pub(crate) async fn render(
    State((gateway, home)): State<(Gateway, (&'static str, &'static str))>,
    mut response: Response,
) -> Response {
    // The router's own refusal of a path or a method is a bare line, or nothing at all.
    let is_bare = response.status().is_client_error()
        && response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_none_or(|kind| !kind.as_bytes().starts_with(b"text/html"));
    let Some(problem) =
        response.extensions_mut().remove::<Problem>().or_else(|| is_bare.then(Problem::not_found))
    else {
        return response;
    };
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response.headers_mut().remove(header::CONTENT_TYPE);
    let link = problem.link.as_ref().map_or(home, |(url, words)| (url, words));
    let message = Message { bank: &gateway.brand, title: problem.title, text: &problem.text, link };
    (response.into_parts().0, Html(message.render().unwrap_or_default())).into_response()
}
