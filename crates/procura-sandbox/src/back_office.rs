//! The bank's own systems, as a client of the gateway's back office.

use anyhow::{Context, Result, bail};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;

/// Calls the back office's API with one bearer token.
#[derive(Clone)]
pub(crate) struct BackOfficeClient {
    pub(crate) http: reqwest::Client,
    pub(crate) url: String,
    pub(crate) token: String,
}

impl BackOfficeClient {
    pub(crate) async fn get(&self, path: &str) -> Result<Response> {
        self.send(self.http.get(format!("{}{path}", self.url))).await
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Response> {
        self.send(self.http.post(format!("{}{path}", self.url)).json(body)).await
    }

    /// Sends a request. If the gateway refuses it, the error has the gateway's own description.
    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.bearer_auth(&self.token).send().await;
        let response = response.context("The gateway's back office did not answer. Try again.")?;
        if response.status().is_success() {
            return Ok(response);
        }
        let refusal: Value = response.json().await?;
        bail!("{}", refusal.get("error_description").and_then(Value::as_str).unwrap_or("It was refused."))
    }
}
