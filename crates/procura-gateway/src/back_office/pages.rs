//! The staff's pages. They have no script, and load nothing from elsewhere.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use jiff::Timestamp;
use jiff::civil::Date;
use procura_rules::Tool;
use procura_rules::agent::AgentName;
use procura_rules::conversation::{EventKind, Side};
use procura_rules::operation::ApprovedBy;
use procura_rules::regulation_e::CAVEAT;
use procura_rules::staff::{Role, StaffRequest, take_reason};
use procura_rules::text::{day, label};
use procura_service::config::Brand;
use procura_service::error::StaffError;
use procura_service::oidc::CALLBACK_PATH;
use procura_service::params::Params;
use procura_service::sessions::StaffSession;
use procura_service::staff::StaffActionOutcome;
use procura_service::staff::views::{DisputeRow, RequestRow};

use super::api_error::ApiError;
use super::chart::{self, MEASURES};
use super::form::{self, RefusedForm};
use super::login::{self, StaffForm};
use super::view::{PackageRequest, StaffView};
use crate::html::error_page::{self, ErrorPage, ErrorPageFrame};
use crate::html::{assets, page};
use crate::state::Gateway;

const DONE: &str = "/done";

pub(super) fn routes(gateway: &Gateway) -> Router<Gateway> {
    Router::new()
        .route("/", get(get_view))
        .route("/{view}", get(get_view))
        .route(DONE, get(done))
        .route("/do/{action}", post(act))
        .route("/do/package", post(package))
        .route("/do/sign_out", post(sign_out))
        .route(CALLBACK_PATH, get(login::callback))
        .merge(assets::routes(gateway.brand(), include_str!("../../assets/staff.css")))
        .fallback(async || {
            staff_error_page(StaffError::NotFound("The back office has no such path.".to_owned()))
        })
        .layer(axum::middleware::map_response_with_state(
            Arc::new(ErrorPageFrame { brand: gateway.brand().clone(), home: ("/", "Go to the overview") }),
            error_page::render,
        ))
}

/// The frame of every back-office page, around one [`StaffView`].
#[derive(Template)]
#[template(path = "staff/page.html")]
struct StaffPage<'a> {
    bank: &'a Brand,
    session: &'a StaffSession,
    view: StaffView,
    refused: &'a RefusedForm,
    /// The path and query of this page, and the text that was searched for.
    here: &'a str,
    searched: &'a str,
    /// The page's query, from which a list's filters are filled in again.
    params: &'a Params,
    is_read_only: bool,
    /// The bank's time zone, in which staff type times and deadlines fall.
    zone: &'a str,
    today: Date,
    has_conversations: bool,
    has_applications: bool,
    may_answer: bool,
    may_dispute: bool,
    may_administer: bool,
}

impl StaffPage<'_> {
    fn param(&self, name: &str) -> &str {
        self.params.get(name).unwrap_or_default()
    }

    fn is_second_person(&self, row: &RequestRow) -> bool {
        row.request.check_second_person(&self.session.staff).is_ok()
    }

    fn is_asker(&self, row: &RequestRow) -> bool {
        row.request.is_asked_by(&self.session.staff.who)
    }

    /// The link to another page of this list, with the same filters and order.
    fn link_to_page(&self, number: impl ToString) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.params.pairs().filter(|(name, _)| *name != "page"));
        format!("?{}", query.append_pair("page", &number.to_string()).finish())
    }
}

async fn get_view(
    State(gateway): State<Gateway>,
    session: StaffSession,
    uri: Uri,
) -> Result<Response, ErrorPage> {
    show(&gateway, &session, &uri, &RefusedForm::default()).await
}

async fn show(
    gateway: &Gateway,
    session: &StaffSession,
    uri: &Uri,
    refused: &RefusedForm,
) -> Result<Response, ErrorPage> {
    let name = uri.path().trim_start_matches('/');
    let params = Params::of_query(uri.query());
    let view =
        StaffView::of(gateway, &session.staff.who, if name.is_empty() { "overview" } else { name }, &params)
            .await
            .map_err(staff_error_page)?;
    render(gateway, session, uri, refused, view)
}

fn render(
    gateway: &Gateway,
    session: &StaffSession,
    uri: &Uri,
    refused: &RefusedForm,
    view: StaffView,
) -> Result<Response, ErrorPage> {
    let params = Params::of_query(uri.query());
    let zone = gateway.services.staff_views.zone();
    page(&StaffPage {
        bank: gateway.brand(),
        here: uri.path_and_query().map_or("/", |here| here.as_str()),
        searched: params.get("q").unwrap_or_default().trim(),
        params: &params,
        is_read_only: gateway.rules().registry.read_only,
        zone: zone.iana_name().unwrap_or("UTC"),
        today: zone.to_datetime(gateway.now()).date(),
        has_conversations: gateway.rules().conversations.is_some(),
        has_applications: gateway.catalog().tools().iter().any(Tool::is_for_applicants),
        may_answer: session.staff.has(Role::Support).is_ok(),
        may_dispute: session.staff.has(Role::Disputes).is_ok(),
        may_administer: session.staff.has(Role::Administrator).is_ok(),
        session,
        refused,
        view,
    })
}

async fn act(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
    StaffForm(session, form): StaffForm,
) -> Result<Response, ErrorPage> {
    // The page to go back to must be a path of our own, which no browser can read as another host.
    let back = form
        .get("back")
        .filter(|path| {
            path.starts_with('/') && !path.contains(['\\', '\t', '\r', '\n']) && !path.starts_with("//")
        })
        .unwrap_or("/");
    let done = async {
        let mut members = form::members(&form, &gateway.services.staff_views.zone())?;
        let reason = take_reason(&name, &mut members).map_err(StaffError::Refused)?;
        let action = StaffRequest::read(&name, members).map_err(StaffError::Refused)?;
        gateway.services.staff_actions.act(session.staff.allow(action)?.with_reason(reason)).await
    };
    Ok(match done.await {
        Err(StaffError::Refused(why)) => {
            let page = back.parse().unwrap_or_default();
            let again = show(&gateway, &session, &page, &RefusedForm { action: name, form, why }).await?;
            (StatusCode::BAD_REQUEST, again).into_response()
        }
        Err(StaffError::NeedsReason(what)) => {
            let page = back.parse().unwrap_or_default();
            let sent = RefusedForm { action: name, form, why: String::new() };
            render(&gateway, &session, &page, &sent, StaffView::Ask(what))?
        }
        Err(error) => return Err(staff_error_page(error).with_link(back, "Go back")),
        Ok(StaffActionOutcome { dispute: Some(id), .. }) => {
            Redirect::to(&format!("/dispute?id={id}")).into_response()
        }
        // The conversation itself shows that the answer is in it.
        Ok(_) if name == "answer" => Redirect::to(back).into_response(),
        // A page that answered the form itself would act again when it was reloaded.
        Ok(StaffActionOutcome { message, request, .. }) => {
            let sealed_message =
                gateway.seal().seal(&[DONE, &session.form_token], &(request.is_some(), message, back));
            Redirect::to(&format!("{DONE}?said={sealed_message}")).into_response()
        }
    })
}

async fn done(State(gateway): State<Gateway>, session: StaffSession, uri: Uri) -> Response {
    let params = Params::of_query(uri.query());
    let sealed_message =
        gateway.seal().open(&[DONE, &session.form_token], params.get("said").unwrap_or_default());
    sealed_message.map_or(
        Redirect::to("/").into_response(),
        |(waits, message, back): (bool, String, String)| {
            let title = if waits { "Waiting for a second person" } else { "Done" };
            ErrorPage::new(StatusCode::OK, title, message).with_link(&back, "Go back").into_response()
        },
    )
}

async fn package(
    State(gateway): State<Gateway>,
    StaffForm(session, form): StaffForm,
) -> Result<Response, ErrorPage> {
    let members = form::members(&form, &gateway.services.staff_views.zone()).map_err(staff_error_page)?;
    let request: PackageRequest = serde_json::from_value(members.into())
        .map_err(|error| staff_error_page(StaffError::Refused(error.to_string())))?;
    request.answer(&gateway, &session.staff).await.map_err(staff_error_page)
}

async fn sign_out(
    State(gateway): State<Gateway>,
    StaffForm(session, _): StaffForm,
) -> Result<ErrorPage, ErrorPage> {
    gateway.node.staff_sessions.end(session).await?;
    Ok(ErrorPage::new(StatusCode::OK, "You are signed out", "Your session at the bank's login goes on.")
        .with_link("/", "Sign in again"))
}

fn staff_error_page(error: StaffError) -> ErrorPage {
    let ApiError { status, description: text, .. } = error.into();
    ErrorPage::new(
        status,
        if status == StatusCode::NOT_FOUND { "Not found" } else { "That was not done" },
        text,
    )
}

fn moment(time: &Timestamp, zone: &str) -> String {
    let local =
        time.in_tz(zone).map(|time| procura_rules::text::local_moment(time.timestamp(), time.time_zone()));
    local.unwrap_or_else(|_| procura_rules::text::moment(*time))
}

fn approval(by: &ApprovedBy) -> &'static str {
    match by {
        ApprovedBy::Customer => "Signed with the customer's key",
        ApprovedBy::Mandate => "Under a mandate that the customer signed",
        ApprovedBy::AgentsWord => "Approved on the agent's word only",
        ApprovedBy::Grant => "It needed no approval",
    }
}

fn new_message_id() -> String {
    format!("msg_{}", procura_formats::random::text::<12>())
}

fn is_closed(row: &DisputeRow) -> bool {
    row.dispute.closed_at.is_some()
}

fn is_domain(name: &AgentName) -> bool {
    matches!(name, AgentName::Domain(_))
}

/// The colour of a status or a tier. Its word says the same.
fn tone(word: impl ToString) -> &'static str {
    match word.to_string().as_str() {
        "performed" | "settled" | "verified" => "good",
        "pending" | "unknown" | "proposed" | "approved" | "performing" => "wait",
        "failed" | "blocked" => "stop",
        _ => "",
    }
}

/// The address of a page with one parameter, ready for one more.
fn address_with(path: &str, name: &str, value: impl ToString) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    format!("{path}?{}&", query.append_pair(name, &value.to_string()).finish())
}

/// The address of a page about `id`, ready for one more parameter.
fn address(path: &str, id: &str, session: Option<&str>) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    format!(
        "{path}?{}&",
        query.append_pair("id", id).extend_pairs(session.map(|sid| ("session", sid))).finish()
    )
}
