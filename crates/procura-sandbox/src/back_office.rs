//! The bank's own systems, as a client of the gateway's back office.

use anyhow::{Context, Result, bail};
use reqwest::{RequestBuilder, Response, StatusCode};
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

    /// As [`Self::get`], for something that may not be there.
    pub(crate) async fn find(&self, path: &str) -> Result<Option<Response>> {
        let response = self.ask(self.http.get(format!("{}{path}", self.url))).await?;
        if response.status() == StatusCode::NOT_FOUND { Ok(None) } else { accepted(response).await.map(Some) }
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Response> {
        self.send(self.http.post(format!("{}{path}", self.url)).json(body)).await
    }

    /// As [`Self::post`], for a caller that expects a refusal at times.
    pub(crate) async fn offer(&self, path: &str, body: &Value) -> Result<StatusCode> {
        Ok(self.ask(self.http.post(format!("{}{path}", self.url)).json(body)).await?.status())
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        accepted(self.ask(request).await?).await
    }

    async fn ask(&self, request: RequestBuilder) -> Result<Response> {
        request
            .bearer_auth(&self.token)
            .send()
            .await
            .context("The gateway's back office did not answer. Try again.")
    }
}

/// If the gateway has refused the request, the error has the gateway's own description.
async fn accepted(response: Response) -> Result<Response> {
    if response.status().is_success() {
        return Ok(response);
    }
    let refusal: Value = response.json().await?;
    bail!("{}", refusal.get("error_description").and_then(Value::as_str).unwrap_or("It was refused."))
}
