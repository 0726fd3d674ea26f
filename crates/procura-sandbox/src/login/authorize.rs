//! The authorization endpoint and its page (OpenID Connect Core, section 3.1.2).

use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use procura_formats::Digest;
use serde::Deserialize;

use super::codes::CodeGrant;
use super::{ACR_MULTI_FACTOR, ACR_PASSWORD, AUTHORIZE_PATH, Provider};
use crate::page::respond;

/// The client's request. The form carries it back, where it is checked again.
#[derive(Deserialize)]
pub(super) struct AuthorizeRequest {
    client_id: Option<String>,
    redirect_uri: Option<String>,
    response_type: Option<String>,
    scope: Option<String>,
    state: Option<String>,
    nonce: Option<String>,
    code_challenge: Option<String>,
    code_challenge_method: Option<String>,
    prompt: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct LoginSubmission {
    #[serde(flatten)]
    request: AuthorizeRequest,
    /// Absent when it is the client that sent its request by POST.
    customer: Option<String>,
    password_only: Option<String>,
}

enum AuthorizeError {
    /// Told to the person, on the page.
    OnPage(&'static str),
    /// Told to the client: an error code and its description.
    ToClient(&'static str, &'static str),
}

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    problem: Option<&'a str>,
    hidden: Vec<(&'a str, &'a str)>,
    customers: &'a [String],
}

impl LoginPage<'_> {
    /// The most buttons that are shown without being folded away.
    const MAX_UNFOLDED: usize = 6;
    /// The sandbox's own customers, who come first.
    const FEATURED: usize = 3;

    /// The customers whose buttons are always shown, and then the rest.
    fn split_customers(&self) -> (&[String], &[String]) {
        let split = self.customers.split_at_checked(Self::FEATURED);
        split.filter(|_| self.customers.len() > Self::MAX_UNFOLDED).unwrap_or((self.customers, &[]))
    }
}

pub(super) async fn open(
    State(provider): State<Arc<Provider>>,
    Query(request): Query<AuthorizeRequest>,
) -> Response {
    submit(State(provider), Form(LoginSubmission { request, customer: None, password_only: None })).await
}

pub(super) async fn submit(
    State(provider): State<Arc<Provider>>,
    Form(form): Form<LoginSubmission>,
) -> Response {
    provider.authorize(&form).unwrap_or_else(|refusal| match refusal {
        AuthorizeError::OnPage(problem) => respond(
            StatusCode::BAD_REQUEST,
            &LoginPage { problem: Some(problem), hidden: Vec::new(), customers: &[] },
        ),
        AuthorizeError::ToClient(error, description) => provider
            .redirect_to_client(&form.request, &[("error", error), ("error_description", description)]),
    })
}

impl Provider {
    fn authorize(&self, form: &LoginSubmission) -> Result<Response, AuthorizeError> {
        let request = &form.request;
        let is_staff = request.redirect_uri.as_ref() == Some(&self.config.staff_redirect_uri);
        let customers =
            &if is_staff { super::STAFF.map(str::to_owned).into() } else { self.config.bank.customer_ids() };
        let code_challenge = self.check(request)?;
        let Some(customer) = &form.customer else {
            return Ok(respond(
                StatusCode::OK,
                &LoginPage { problem: None, hidden: request.fields(), customers },
            ));
        };
        if !customers.contains(customer) {
            return Err(AuthorizeError::OnPage(
                "There is no such customer. Go back and choose one from the list.",
            ));
        }
        let code = self.codes.issue(CodeGrant {
            customer: customer.clone(),
            is_staff,
            acr: if form.password_only.is_some() { ACR_PASSWORD } else { ACR_MULTI_FACTOR },
            at: self.clock.now(),
            nonce: request.nonce.clone(),
            code_challenge,
        });
        let code =
            code.ok_or(AuthorizeError::ToClient("temporarily_unavailable", "Try again in a minute."))?;
        Ok(self.redirect_to_client(request, &[("code", &code)]))
    }

    /// Gives the PKCE challenge of a sound request.
    fn check(&self, request: &AuthorizeRequest) -> Result<Digest, AuthorizeError> {
        // RFC 6749, section 4.1.2.1: an unknown client or redirect URI gets no redirect.
        if request.client_id.as_ref() != Some(&self.config.client_id)
            || ![&self.config.redirect_uri, &self.config.staff_redirect_uri]
                .map(Some)
                .contains(&request.redirect_uri.as_ref())
        {
            return Err(AuthorizeError::OnPage(
                "This link is not from a site that the bank knows. Start again from there.",
            ));
        }
        if request.response_type.as_deref() != Some("code") {
            return Err(AuthorizeError::ToClient("unsupported_response_type", "Use response_type=code."));
        }
        if !has_word(request.scope.as_deref(), "openid") {
            return Err(AuthorizeError::ToClient("invalid_scope", "Ask for the openid scope."));
        }
        if has_word(request.prompt.as_deref(), "none") {
            return Err(AuthorizeError::ToClient("login_required", "This login keeps no session."));
        }
        let challenge = request.code_challenge.as_ref().and_then(|challenge| challenge.parse().ok());
        challenge.filter(|_| request.code_challenge_method.as_deref() == Some("S256")).ok_or(
            AuthorizeError::ToClient("invalid_request", "Send a code_challenge, with the method S256."),
        )
    }

    /// A 303, with `iss` as RFC 9207 asks.
    fn redirect_to_client(&self, request: &AuthorizeRequest, answer: &[(&str, &str)]) -> Response {
        let Some(mut url) = request.redirect_uri.as_ref().and_then(|uri| url::Url::parse(uri).ok()) else {
            return StatusCode::BAD_REQUEST.into_response();
        };
        url.query_pairs_mut()
            .extend_pairs(answer)
            .extend_pairs(request.state.as_ref().map(|state| ("state", state)))
            .append_pair("iss", &self.config.issuer);
        Redirect::to(url.as_str()).into_response()
    }
}

impl AuthorizeRequest {
    fn fields(&self) -> Vec<(&str, &str)> {
        let fields = [
            ("client_id", &self.client_id),
            ("redirect_uri", &self.redirect_uri),
            ("response_type", &self.response_type),
            ("scope", &self.scope),
            ("state", &self.state),
            ("nonce", &self.nonce),
            ("code_challenge", &self.code_challenge),
            ("code_challenge_method", &self.code_challenge_method),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect()
    }
}

fn has_word(list: Option<&str>, word: &str) -> bool {
    list.is_some_and(|list| list.split(' ').any(|item| item == word))
}
