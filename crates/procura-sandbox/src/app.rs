//! A stand-in for the bank's own app and its back end, so that somebody with no passkey can sign.

use std::sync::Arc;

use anyhow::Result;
use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Form, Router};
use procura_formats::jose::SigningKey;
use procura_formats::{Digest, base64url};
use procura_rules::money::Money;
use procura_rules::operation::{Batch, BatchItem};
use procura_rules::{GrantId, OperationId};
use procura_service::params::Params;
use serde::Deserialize;
use serde_json::json;

use crate::back_office::BackOfficeClient;
use crate::bank::Bank;
use crate::page::{self, SandboxMessagePage};

pub(crate) const PATH: &str = "/app";
const WIDENING: &str = "/app/widening";
const TOGETHER: &str = "/app/together";

pub(crate) struct App {
    pub(crate) back_office: BackOfficeClient,
    /// The key that signs approvals. A real app has one for each phone, in the phone's hardware.
    pub(crate) key: SigningKey,
    pub(crate) bank: Bank,
}

#[derive(Deserialize)]
struct OperationList {
    operations: Vec<AppOperation>,
}

#[derive(Clone, Deserialize)]
struct AppOperation {
    operation_id: OperationId,
    grant_id: GrantId,
    status: String,
    /// The hash of the terms, which is what the app signs.
    revision: Digest,
    summary: String,
    lines: Vec<AppLine>,
    debit: Option<Money>,
    is_repeat: bool,
    proof_due: bool,
    file_due: bool,
    url: String,
}

#[derive(Clone, Deserialize)]
struct AppLine {
    label: String,
    text: String,
    #[serde(default)]
    by_agent: bool,
}

/// More access for an agent, which the customer has chosen on the gateway's page.
#[derive(Deserialize)]
struct AppWidening {
    revision: Digest,
    lines: Vec<AppLine>,
}

/// The form that the customer sends in answer to an [`AppWidening`].
#[derive(Deserialize)]
struct WideningDecision {
    customer: String,
    revision: Digest,
    choice: AppChoice,
}

#[derive(Template)]
#[template(path = "app.html")]
struct AppPage<'a> {
    waiting: Vec<(&'a str, AppOperation)>,
    batches: Vec<AppBatch<'a>>,
    widenings: Vec<(&'a str, AppWidening)>,
}

/// Several requests of one agent, which the customer can sign together.
struct AppBatch<'a> {
    customer: &'a str,
    operations: Vec<AppOperation>,
}

impl AppBatch<'_> {
    fn total(&self) -> Option<Money> {
        let debits = self.operations.iter().filter_map(|operation| operation.debit);
        Money::total(debits)
    }
}

#[derive(Template)]
#[template(path = "app_outcomes.html")]
struct OutcomesPage {
    operations: Vec<AppOperation>,
}

impl AppOperation {
    fn outcome(&self) -> &'static str {
        match self.status.as_str() {
            "performed" => "Submitted",
            "declined" => "Declined",
            "proposed" => "The terms have changed, so open the app again",
            "approved" | "performing" | "unknown" => "On its way",
            _ => "Not done",
        }
    }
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
        let together = async |State(app): State<Arc<Self>>, form: Bytes| {
            app.approve_together(&Params::parse(&form)).await.unwrap_or_else(page::problem)
        };
        let widen = async |State(app): State<Arc<Self>>, Form(answer): Form<WideningDecision>| {
            app.answer_widening(answer).await.unwrap_or_else(page::problem)
        };
        Router::new()
            .route(WIDENING, post(widen))
            .route(PATH, get(show).post(answer))
            .route(TOGETHER, post(together))
            .with_state(Arc::new(self))
    }

    async fn waiting(&self, customer: &str) -> Result<Vec<AppOperation>> {
        let reply = self.back_office.get(&format!("/customers/{customer}/operations")).await?;
        Ok(reply.json::<OperationList>().await?.operations)
    }

    async fn show(&self) -> Result<Response> {
        let mut waiting = Vec::new();
        let mut batches = Vec::new();
        let mut widenings = Vec::new();
        let customers = self.bank.customer_ids();
        for customer in &customers {
            if let Some(found) = self.back_office.find(&format!("/customers/{customer}/widening")).await? {
                widenings.push((customer.as_str(), found.json().await?));
            }
            let operations = self.waiting(customer).await?;
            let mut signable: Vec<_> =
                operations.iter().filter(|each| !each.proof_due && !each.file_due).cloned().collect();
            signable.sort_by(|a, b| a.grant_id.cmp(&b.grant_id));
            let by_grant =
                signable.chunk_by(|a, b| a.grant_id == b.grant_id).flat_map(|all| all.chunks(Batch::MAX));
            let several = by_grant.filter(|operations| operations.len() > 1);
            batches.extend(several.map(|operations| AppBatch { customer, operations: operations.to_vec() }));
            waiting.extend(operations.into_iter().rev().map(|operation| (customer.as_str(), operation)));
        }
        Ok(page::respond(StatusCode::OK, &AppPage { waiting, batches, widenings }))
    }

    async fn answer(
        &self,
        AppDecision { customer, operation, revision, choice }: AppDecision,
    ) -> Result<Response> {
        anyhow::ensure!(self.bank.customer_ids().contains(&customer), "There is no such customer.");
        let path = format!("/customers/{customer}/operations/{operation}");
        let answered = match choice {
            AppChoice::Decline => self.back_office.post(&format!("{path}/decline"), &json!({})).await?,
            AppChoice::Approve => {
                let batch = Batch::new(vec![BatchItem { operation_id: operation, revision }])?;
                let signed =
                    json!({ "key_id": self.key.kid(), "signature": self.sign(&customer, &batch).await? });
                self.back_office.post(&format!("{path}/approve"), &signed).await?
            }
        };
        let operation: AppOperation = answered.json().await?;
        let title = operation.outcome();
        Ok(page::respond(StatusCode::OK, &SandboxMessagePage { title, text: operation.summary }))
    }

    async fn approve_together(&self, form: &Params) -> Result<Response> {
        let customer = form.get("customer").unwrap_or_default();
        anyhow::ensure!(
            self.bank.customer_ids().iter().any(|known| known == customer),
            "There is no such customer."
        );
        let batch = Batch::new(form.all("request").map(str::parse).collect::<Result<_, _>>()?)?;
        let signature = self.sign(customer, &batch).await?;
        let signed = json!({ "operations": batch.items(), "key_id": self.key.kid(), "signature": signature });
        let answered = self.back_office.post(&format!("/customers/{customer}/approvals"), &signed).await?;
        let OperationList { operations } = answered.json().await?;
        Ok(page::respond(StatusCode::OK, &OutcomesPage { operations }))
    }

    /// The gateway sends a widening here only for a customer who has signed in the app before, so its key is enrolled.
    async fn answer_widening(
        &self,
        WideningDecision { customer, revision, choice }: WideningDecision,
    ) -> Result<Response> {
        anyhow::ensure!(self.bank.customer_ids().contains(&customer), "There is no such customer.");
        let (verb, body, title) = match choice {
            AppChoice::Decline => ("decline", json!({}), "The agent got nothing new"),
            AppChoice::Approve => {
                let signature = base64url::encode(self.key.sign_bytes(revision.as_bytes())?);
                (
                    "approve",
                    json!({ "key_id": self.key.kid(), "signature": signature }),
                    "The agent has more access",
                )
            }
        };
        self.back_office.post(&format!("/customers/{customer}/widening/{verb}"), &body).await?;
        Ok(page::respond(
            StatusCode::OK,
            &SandboxMessagePage { title, text: "You can go back to it now.".to_owned() },
        ))
    }

    /// Enrols the app's key for the customer, and signs the batch with it.
    async fn sign(&self, customer: &str, batch: &Batch) -> Result<String> {
        // Check this first. Otherwise a stale page would enrol the app's key without signing anything, and a
        // customer who has a key can no longer add a passkey by logging in alone.
        let waiting = self.waiting(customer).await?;
        let waits =
            batch.items().iter().any(|item| waiting.iter().any(|each| each.revision == item.revision));
        anyhow::ensure!(waits, "That no longer waits for a signature. Open the app again.");
        let key = json!({ "jwk": self.key.public() });
        self.back_office.post(&format!("/customers/{customer}/app-keys"), &key).await?;
        Ok(base64url::encode(self.key.sign_bytes(batch.challenge().as_bytes())?))
    }
}
