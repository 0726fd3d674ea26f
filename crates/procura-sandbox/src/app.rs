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

use crate::back_office::BackOffice;
use crate::page::{self, Message};

pub(crate) const PATH: &str = "/app";

pub(crate) struct App {
    pub(crate) back_office: BackOffice,
    /// A real app has one for each phone, in its hardware.
    pub(crate) key: SigningKey,
    pub(crate) customers: Vec<String>,
}

#[derive(Deserialize)]
struct Waiting {
    operations: Vec<Operation>,
}

#[derive(Deserialize)]
struct Operation {
    operation_id: OperationId,
    status: String,
    revision: Digest,
    summary: String,
    lines: Vec<Line>,
    proof_due: bool,
    url: String,
}

#[derive(Deserialize)]
struct Line {
    label: String,
    text: String,
    by_agent: bool,
}

#[derive(Template)]
#[template(path = "app.html")]
struct Page<'a> {
    waiting: Vec<(&'a str, Operation)>,
}

#[derive(Deserialize)]
struct Answer {
    customer: String,
    operation: OperationId,
    /// The one that was shown, so that no other is signed.
    revision: Digest,
    choice: Choice,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Choice {
    Approve,
    Decline,
}

impl App {
    pub(crate) fn router(self) -> Router {
        let show = async |State(app): State<Arc<Self>>| app.show().await.unwrap_or_else(page::problem);
        let answer = async |State(app): State<Arc<Self>>, Form(answer): Form<Answer>| {
            app.answer(answer).await.unwrap_or_else(page::problem)
        };
        Router::new().route(PATH, get(show).post(answer)).with_state(Arc::new(self))
    }

    async fn waiting(&self, customer: &str) -> Result<Vec<Operation>> {
        let reply = self.back_office.get(&format!("/customers/{customer}/operations")).await?;
        Ok(reply.json::<Waiting>().await?.operations)
    }

    async fn show(&self) -> Result<Response> {
        let mut waiting = Vec::new();
        for customer in &self.customers {
            let operations = self.waiting(customer).await?;
            waiting.extend(operations.into_iter().rev().map(|operation| (customer.as_str(), operation)));
        }
        Ok(page::respond(StatusCode::OK, &Page { waiting }))
    }

    async fn answer(&self, Answer { customer, operation, revision, choice }: Answer) -> Result<Response> {
        anyhow::ensure!(self.customers.contains(&customer), "There is no such customer.");
        let path = format!("/customers/{customer}/operations/{operation}");
        let answered = match choice {
            Choice::Decline => self.back_office.post(&format!("{path}/decline"), &json!({})).await?,
            Choice::Approve => {
                // Or a stale page would enrol the key for nothing, and so keep the customer from a first passkey.
                let waits = self.waiting(&customer).await?.iter().any(|waiting| waiting.revision == revision);
                anyhow::ensure!(waits, "That no longer waits for a signature. Open the app again.");
                let key = json!({ "jwk": self.key.public() });
                self.back_office.post(&format!("/customers/{customer}/app-keys"), &key).await?;
                let signature = base64url::encode(self.key.sign_bytes(revision.as_bytes())?);
                let signed = json!({ "key_id": self.key.kid(), "signature": signature });
                self.back_office.post(&format!("{path}/approve"), &signed).await?
            }
        };
        let Operation { status, summary, .. } = answered.json().await?;
        let title = match status.as_str() {
            "performed" => "Submitted",
            "declined" => "Declined",
            "proposed" => "The terms have changed, so open the app again",
            "approved" | "performing" | "unknown" => "On its way",
            _ => "Not done",
        };
        Ok(page::respond(StatusCode::OK, &Message { title, text: summary }))
    }
}
