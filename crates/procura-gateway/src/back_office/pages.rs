//! The staff's pages. They have no script, and load nothing from elsewhere.

use askama::Template;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use jiff::Timestamp;
use jiff::civil::Date;
use procura_rules::agent::AgentName;
use procura_rules::operation::ApprovedBy;
use procura_rules::regulation_e::CAVEAT;
use procura_rules::staff::{Action, Role};
use procura_rules::text::{day, label};

use super::chart::{self, MEASURES};
use super::form::Refused;
use super::login::{self, Shift, Submitted};
use super::view::{PackageRequest, View};
use super::{failure, form};
use crate::config::Brand;
use crate::http::Params;
use crate::look::DisputeRow;
use crate::pages::{Problem, assets, page};
use crate::{Done, Gateway, OfficeError};

const DONE: &str = "/done";

pub(super) fn routes(gateway: &Gateway) -> Router<Gateway> {
    Router::new()
        .route("/", get(look))
        .route("/{view}", get(look))
        .route(DONE, get(done))
        .route("/do/{action}", post(act))
        .route("/do/package", post(package))
        .route("/do/sign_out", post(sign_out))
        .route(crate::login::CALLBACK, get(login::callback))
        .merge(assets::routes(gateway, include_str!("../../assets/staff.css")))
        .fallback(async || problem(OfficeError::NotFound("The back office has no such path.".to_owned())))
        .layer(axum::middleware::map_response_with_state(
            (gateway.clone(), ("/", "Go to the overview")),
            crate::pages::render_problem,
        ))
}

#[derive(Template)]
#[template(path = "staff/page.html")]
struct Page<'a> {
    bank: &'a Brand,
    shift: &'a Shift,
    view: View,
    refused: &'a Refused,
    /// The path and query of this page, and the text that was searched for.
    here: &'a str,
    searched: &'a str,
    is_read_only: bool,
    /// The bank's, in which staff type times and deadlines fall.
    zone: &'a str,
    today: Date,
    may_dispute: bool,
    may_administer: bool,
}

async fn look(State(gateway): State<Gateway>, shift: Shift, uri: Uri) -> Result<Response, Problem> {
    show(&gateway, &shift, &uri, &Refused::default()).await
}

async fn show(gateway: &Gateway, shift: &Shift, uri: &Uri, refused: &Refused) -> Result<Response, Problem> {
    let (name, params) = (uri.path().trim_start_matches('/'), Params::of_query(uri.query()));
    let view = View::of(gateway, &shift.staff.who, if name.is_empty() { "overview" } else { name }, &params)
        .await
        .map_err(problem)?;
    let zone = gateway.zone();
    page(&Page {
        bank: &gateway.brand,
        here: uri.path_and_query().map_or("/", |here| here.as_str()),
        searched: params.get("q").unwrap_or_default().trim(),
        is_read_only: gateway.rules().register.read_only,
        zone: zone.iana_name().unwrap_or("UTC"),
        today: zone.to_datetime(gateway.clock.now()).date(),
        may_dispute: shift.staff.has(Role::Disputes).is_ok(),
        may_administer: shift.staff.has(Role::Administrator).is_ok(),
        shift,
        refused,
        view,
    })
}

async fn act(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
    Submitted(shift, form): Submitted,
) -> Result<Response, Problem> {
    // A path of our own, which no browser can read as another host.
    let back = form
        .get("back")
        .filter(|path| {
            path.starts_with('/') && !path.contains(['\\', '\t', '\r', '\n']) && !path.starts_with("//")
        })
        .unwrap_or("/");
    let done = async {
        let action =
            Action::read(&name, form::members(&form, &gateway.zone())?).map_err(OfficeError::Refused)?;
        gateway.act(shift.staff.allow(action)?).await
    };
    Ok(match done.await {
        Err(OfficeError::Refused(why)) => {
            let page = back.parse().unwrap_or_default();
            let again = show(&gateway, &shift, &page, &Refused { action: name, form, why }).await?;
            (StatusCode::BAD_REQUEST, again).into_response()
        }
        Err(error) => return Err(problem(error).with_link(back, "Go back")),
        Ok(Done { dispute: Some(id), .. }) => Redirect::to(&format!("/dispute?id={id}")).into_response(),
        // A page that answered the form itself would act again when it was reloaded.
        Ok(Done { message, .. }) => {
            let said = gateway.keys.seal.seal(&[DONE, &shift.form_token], &(message, back));
            Redirect::to(&format!("{DONE}?said={said}")).into_response()
        }
    })
}

async fn done(State(gateway): State<Gateway>, shift: Shift, uri: Uri) -> Response {
    let params = Params::of_query(uri.query());
    let said = gateway.keys.seal.open(&[DONE, &shift.form_token], params.get("said").unwrap_or_default());
    said.map_or(Redirect::to("/").into_response(), |(message, back): (String, String)| {
        Problem::new(StatusCode::OK, "Done", message).with_link(&back, "Go back").into_response()
    })
}

async fn package(
    State(gateway): State<Gateway>,
    Submitted(shift, form): Submitted,
) -> Result<Response, Problem> {
    let members = form::members(&form, &gateway.zone()).map_err(problem)?;
    let request: PackageRequest = serde_json::from_value(members.into())
        .map_err(|error| problem(OfficeError::Refused(error.to_string())))?;
    request.answer(&gateway, &shift.staff).await.map_err(problem)
}

async fn sign_out(
    State(gateway): State<Gateway>,
    Submitted(shift, _): Submitted,
) -> Result<Problem, Problem> {
    shift.end(&gateway).await?;
    Ok(Problem::new(StatusCode::OK, "You are signed out", "Your session at the bank's login goes on.")
        .with_link("/", "Sign in again"))
}

fn problem(error: OfficeError) -> Problem {
    let (status, _, text) = failure::explain(&error);
    Problem::new(
        status,
        if status == StatusCode::NOT_FOUND { "Not found" } else { "That was not done" },
        text,
    )
}

fn moment(time: &Timestamp, zone: &str) -> String {
    let local = time.in_tz(zone).map(|time| time.strftime("%-d %b %Y, %H:%M %Z").to_string());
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

fn is_closed(row: &DisputeRow) -> bool {
    row.dispute.closed_at.is_some()
}

fn is_domain(name: &AgentName) -> bool {
    matches!(name, AgentName::Domain(_))
}

/// The colour of a status or a tier. Its word says the same.
fn tone(word: impl ToString) -> &'static str {
    match word.to_string().as_str() {
        "performed" | "verified" => "good",
        "unknown" | "proposed" | "approved" | "performing" => "wait",
        "failed" | "blocked" => "stop",
        _ => "",
    }
}

/// The address of a page about `id`, ready for one more parameter.
fn address(path: &str, id: &str, session: Option<&str>) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    format!(
        "{path}?{}&",
        query.append_pair("id", id).extend_pairs(session.map(|sid| ("session", sid))).finish()
    )
}
