//! A stand-in for the bank's own app and its back end, so that somebody with no passkey can sign.

use std::sync::Arc;

use anyhow::Result;
use askama::Template;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Form, Router};
use procura_formats::jose::SigningKey;
use procura_formats::{Digest, base64url};
use procura_rules::OperationId;
use serde::Deserialize;
use serde_json::json;

use crate::back_office::BackOfficeClient;
use crate::page::{self, SandboxMessagePage};

pub(crate) const PATH: &str = "/app";

pub(crate) struct App {
    pub(crate) back_office: BackOfficeClient,
    /// The key that signs approvals. A real app has one for each phone, in the phone's hardware.
    pub(crate) key: SigningKey,
    pub(crate) customers: Vec<String>,
}

#[derive(Deserialize)]
struct OperationList {
    operations: Vec<AppOperation>,
}

#[derive(Deserialize)]
struct AppOperation {
    operation_id: OperationId,
    status: String,
    /// The hash of the terms, which is what the app signs.
    revision: Digest,
    summary: String,
    lines: Vec<AppLine>,
    proof_due: bool,
    url: String,
}

#[derive(Deserialize)]
struct AppLine {
    label: String,
    text: String,
    by_agent: bool,
}

#[derive(Template)]
#[template(path = "app.html")]
struct AppPage<'a> {
    waiting: Vec<(&'a str, AppOperation)>,
}

/// The form that the customer sends by pressing Approve or Decline.
#[derive(Deserialize)]
struct AppDecision {
    customer: String,
    operation: OperationId,
    /// The revision that the page showed, so that no other is signed.
    revision: Digest,
    choice: AppChoice,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum AppChoice {
    Approve,
    Decline,
}

impl App {
    pub(crate) fn router(self) -> Router {
        let show = async |State(app): State<Arc<Self>>| app.show().await.unwrap_or_else(page::problem);
        let answer = async |State(app): State<Arc<Self>>, Form(answer): Form<AppDecision>| {
            app.answer(answer).await.unwrap_or_else(page::problem)
        };
        Router::new().route(PATH, get(show).post(answer)).with_state(Arc::new(self))
    }

    async fn waiting(&self, customer: &str) -> Result<Vec<AppOperation>> {
        let reply = self.back_office.get(&format!("/customers/{customer}/operations")).await?;
        Ok(reply.json::<OperationList>().await?.operations)
    }

    async fn show(&self) -> Result<Response> {
        let mut waiting = Vec::new();
        for customer in &self.customers {
            let operations = self.waiting(customer).await?;
            waiting.extend(operations.into_iter().rev().map(|operation| (customer.as_str(), operation)));
        }
        Ok(page::respond(StatusCode::OK, &AppPage { waiting }))
    }

    async fn answer(
        &self,
        AppDecision { customer, operation, revision, choice }: AppDecision,
    ) -> Result<Response> {
        anyhow::ensure!(self.customers.contains(&customer), "There is no such customer.");
        let path = format!("/customers/{customer}/operations/{operation}");
        let answered = match choice {
            AppChoice::Decline => self.back_office.post(&format!("{path}/decline"), &json!({})).await?,
            AppChoice::Approve => {
                // Check this first. Otherwise a stale page would enrol the app's key without signing anything, and a
                // customer who has a key can no longer add a passkey by logging in alone.
                let waits = self.waiting(&customer).await?.iter().any(|waiting| waiting.revision == revision);
                anyhow::ensure!(waits, "That no longer waits for a signature. Open the app again.");
                let key = json!({ "jwk": self.key.public() });
                self.back_office.post(&format!("/customers/{customer}/app-keys"), &key).await?;
                let signature = base64url::encode(self.key.sign_bytes(revision.as_bytes())?);
                let signed = json!({ "key_id": self.key.kid(), "signature": signature });
                self.back_office.post(&format!("{path}/approve"), &signed).await?
            }
        };
        let AppOperation { status, summary, .. } = answered.json().await?;
        let title = match status.as_str() {
            "performed" => "Submitted",
            "declined" => "Declined",
            "proposed" => "The terms have changed, so open the app again",
            "approved" | "performing" | "unknown" => "On its way",
            _ => "Not done",
        };
        Ok(page::respond(StatusCode::OK, &SandboxMessagePage { title, text: summary }))
    }
}
