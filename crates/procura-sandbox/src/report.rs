//! The start page's dispute button. It opens a dispute as the bank's staff would, and shows the report from the
//! package.

use anyhow::{Context, Result};
use axum::extract::State;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::post;
use axum::{Form, Router};
use procura_evidence::{PackageFiles, REPORT};
use procura_rules::OperationId;
use serde::Deserialize;
use serde_json::json;

use crate::back_office::BackOfficeClient;
use crate::page;

pub(crate) const PATH: &str = "/report";

#[derive(Deserialize)]
struct DisputeForm {
    operation: String,
}

pub(crate) fn router(back_office: BackOfficeClient) -> Router {
    let open = async |State(back_office): State<BackOfficeClient>, Form(notice): Form<DisputeForm>| {
        dispute(&back_office, &notice).await.unwrap_or_else(page::problem)
    };
    Router::new().route(PATH, post(open)).with_state(back_office)
}

async fn dispute(back_office: &BackOfficeClient, notice: &DisputeForm) -> Result<Response> {
    let operation = OperationId::parse(&notice.operation)
        .context("There is nothing to dispute yet. Have the agent ask for a payment first.")?;
    let chosen = json!({ "operations": [operation] });
    back_office.post("/api/open_dispute", &chosen).await?;
    let zip = back_office.post("/api/package", &chosen).await?.bytes().await?;
    let report = PackageFiles::unzip(&zip)?.0.remove(REPORT).context("The package has no report.")?;
    Ok(Html(report).into_response())
}
