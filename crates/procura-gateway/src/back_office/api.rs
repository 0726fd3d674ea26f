//! The staff's API: `GET /api/{view}`, `POST /api/{action}` and `POST /api/package`, under a token with a role.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, RawQuery, State};
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use procura_rules::staff::{Action, Staff};

use super::failure::{Failure, read};
use super::view::{PackageRequest, View};
use super::{Doors, bears};
use crate::http::Params;
use crate::{Done, Gateway, OfficeError};

pub(super) fn routes() -> Router<Gateway> {
    Router::new().route("/api/package", post(package)).route("/api/{name}", get(look).post(act))
}

struct Caller(Staff);

impl FromRequestParts<Gateway> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Gateway) -> Result<Self, Failure> {
        let mut tokens = parts.extensions.get::<Arc<Doors>>().into_iter().flat_map(|doors| &doors.api_tokens);
        let staff =
            tokens.find(|(hash, _)| bears(&parts.headers, hash)).map(|(_, staff)| Self(staff.clone()));
        staff.ok_or_else(|| Failure::unauthorized("Send a token from [back_office.api] as a bearer token."))
    }
}

async fn look(
    State(gateway): State<Gateway>,
    Caller(staff): Caller,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
) -> Result<Json<View>, Failure> {
    Ok(Json(View::of(&gateway, &staff.who, &name, &Params::of_query(query.as_deref())).await?))
}

async fn act(
    State(gateway): State<Gateway>,
    Caller(staff): Caller,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Done>, Failure> {
    let action = Action::read(&name, read(body).await?).map_err(Failure::invalid)?;
    Ok(Json(gateway.act(staff.allow(action).map_err(OfficeError::from)?).await?))
}

async fn package(
    State(gateway): State<Gateway>,
    Caller(staff): Caller,
    body: Body,
) -> Result<Response, Failure> {
    Ok(read::<PackageRequest>(body).await?.answer(&gateway, &staff).await?)
}
