//! The page for whatever went wrong: what happened, and what to do.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use procura_rules::{Code, Refusal};
use procura_service::config::Brand;
use procura_service::error::{ServiceError, StaffError};
use procura_service::oidc::LoginError;

/// The page that always sends a customer to the bank's login. Agents are given this link too.
pub(crate) const LOG_IN_AGAIN: &str = "/login/again";

/// A page that says what went wrong and what to do. A handler returns it, and [`render`] gives it its HTML.
#[derive(Clone, Debug)]
pub(crate) struct ErrorPage {
    status: StatusCode,
    title: &'static str,
    text: String,
    /// Where to go next, and the words for that.
    link: Option<(String, String)>,
    /// Whether a page with no link of its own leads to its listener's home.
    leads_home: bool,
    wait_secs: Option<u64>,
}

/// A page with a title, one paragraph and a link.
#[derive(Template)]
#[template(path = "message.html")]
pub(crate) struct MessagePage<'a> {
    pub(crate) bank: &'a Brand,
    pub(crate) title: &'a str,
    pub(crate) text: &'a str,
    pub(crate) link: Option<(&'a str, &'a str)>,
}

impl ErrorPage {
    pub(crate) fn new(status: StatusCode, title: &'static str, text: impl Into<String>) -> Self {
        Self { status, title, text: text.into(), link: None, leads_home: true, wait_secs: None }
    }

    pub(crate) fn too_many(title: &'static str, text: impl Into<String>, wait_secs: Option<u64>) -> Self {
        Self { wait_secs, ..Self::new(StatusCode::TOO_MANY_REQUESTS, title, text) }
    }

    pub(crate) fn retry_at(self, path: &str) -> Self {
        self.with_link(path, "Try again")
    }

    pub(crate) fn with_link(self, url: &str, words: &str) -> Self {
        Self { link: Some((url.to_owned(), words.to_owned())), ..self }
    }

    pub(crate) fn without_link(self) -> Self {
        Self { link: None, leads_home: false, ..self }
    }

    /// If this page asks the customer to sign in again, they return to `path` afterwards.
    pub(crate) fn returning_to(mut self, path: &str) -> Self {
        if let Some((url, _)) = self.link.as_mut().filter(|(url, _)| url == LOG_IN_AGAIN) {
            url.push_str("?next=");
            url.extend(url::form_urlencoded::byte_serialize(path.as_bytes()));
        }
        self
    }

    /// Another customer's page gets the very same answer.
    pub(crate) fn not_found() -> Self {
        let text = "Check the link. If an agent gave it to you, check too that you signed in as the customer it works for.";
        Self::new(StatusCode::NOT_FOUND, "We cannot find that page", text)
    }

    pub(crate) fn unavailable() -> Self {
        let text = "Please try again in a moment. If you were changing something, check on your agents page whether it took effect.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "We could not do that just now", text)
    }

    pub(crate) fn bad_form() -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "That form has expired or is damaged",
            "Nothing has changed. Open the page again.",
        )
    }
}

impl From<ServiceError> for ErrorPage {
    fn from(error: ServiceError) -> Self {
        tracing::error!(%error, "a page failed");
        Self::unavailable()
    }
}

impl From<StaffError> for ErrorPage {
    fn from(error: StaffError) -> Self {
        tracing::error!(%error, "a page failed");
        Self::unavailable()
    }
}

impl From<LoginError> for ErrorPage {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::Cancelled => Self::new(
                StatusCode::FORBIDDEN,
                "You are not signed in",
                "The sign-in was cancelled, and nothing has changed.",
            ),
            LoginError::Failed(cause) => {
                tracing::warn!(cause, "a login failed");
                let text = "Nothing has changed. Please try again in a moment.";
                Self::new(StatusCode::BAD_GATEWAY, "We could not sign you in", text)
            }
        }
    }
}

impl From<Refusal> for ErrorPage {
    fn from(refusal: Refusal) -> Self {
        match refusal.code() {
            Code::CustomerInactive => {
                let text = "There is a hold on your profile, or we cannot find it. Please contact us.";
                Self::new(StatusCode::FORBIDDEN, "You cannot connect an agent just now", text)
            }
            Code::CustomerSignInRequired => {
                let text = "We need you to sign in once more before we can go on. Nothing has changed. If you see this \
                            again afterwards, please contact us.";
                Self::new(StatusCode::FORBIDDEN, "Sign in again", text)
                    .with_link(LOG_IN_AGAIN, "Sign in again")
            }
            Code::InvalidRequest => Self::bad_form(),
            Code::TooLarge => Self { status: StatusCode::PAYLOAD_TOO_LARGE, ..Self::bad_form() },
            Code::RateLimited => {
                let text = format!("Nothing has changed. {}", refusal.description());
                Self::too_many("Please try again in a moment", text, refusal.wait_secs().map(u64::from))
            }
            _ => Self::unavailable(),
        }
    }
}

/// [`render`] gives it its body, since only that knows the bank's name.
impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let wait = self.wait_secs.map(|wait| [(header::RETRY_AFTER, wait)]);
        (self.status, wait, axum::Extension(self)).into_response()
    }
}

/// What the error pages of one listener share.
pub(crate) struct ErrorPageFrame {
    pub(crate) brand: Brand,
    /// The link, and its words, for a page that has none of its own.
    pub(crate) home: (&'static str, &'static str),
}

/// Middleware that turns each [`ErrorPage`] into a whole page.
pub(crate) async fn render(State(frame): State<Arc<ErrorPageFrame>>, mut response: Response) -> Response {
    // The router's own refusal of a path or a method is a bare line, or nothing at all.
    let is_bare = response.status().is_client_error()
        && response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_none_or(|kind| !kind.as_bytes().starts_with(b"text/html"));
    let Some(problem) =
        response.extensions_mut().remove::<ErrorPage>().or_else(|| is_bare.then(ErrorPage::not_found))
    else {
        return response;
    };
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response.headers_mut().remove(header::CONTENT_TYPE);
    let link = problem.link.as_ref().map(|(url, words)| (url.as_str(), words.as_str()));
    let link = link.or(problem.leads_home.then_some(frame.home));
    let message = MessagePage { bank: &frame.brand, title: problem.title, text: &problem.text, link };
    (response.into_parts().0, Html(message.render().unwrap_or_default())).into_response()
}
