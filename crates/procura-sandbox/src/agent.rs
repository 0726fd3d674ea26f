//! A small agent: an OAuth client that calls the gateway over MCP or REST.

use anyhow::{Context, Result, ensure};
use procura_formats::jose::{KeySet, SigningKey};
use procura_formats::{Digest, base64url, random, x401};
use reqwest::{Method, RequestBuilder, header};
use serde_json::{Value, json};
use url::Url;

use crate::Sandbox;
use crate::browser::BrowserPage;
use crate::personal::PersonalAgentIdentity;

/// The agent's redirect URI. Nothing listens there: the sandbox's browser stops at the redirect, and returns its
/// address.
pub const REDIRECT_URI: &str = "http://127.0.0.1/callback";

/// An agent as one OAuth client, with the tokens that it has been given so far.
#[derive(Clone)]
pub struct SandboxAgent {
    /// The gateway's origin.
    pub gateway: String,
    /// The id that registration gave it, or the URL of its metadata document.
    pub client_id: String,
    /// The token that it sends with each call, once it has signed in.
    pub access_token: Option<String>,
    /// The latest refresh token, once it has signed in.
    pub refresh_token: Option<String>,
    /// The HTTP client that it calls with.
    pub http: reqwest::Client,
    /// Its key and session, if it speaks the Personal Agent Protocol.
    pub personal: Option<PersonalAgentIdentity>,
    /// The proof of the customer's identity that it sends in the `PROOF-RESPONSE` header, if it has one.
    pub proof: Option<Value>,
}

/// An authorization request that waits for the customer's consent.
pub struct PendingSignIn {
    /// The address that the customer's browser must open.
    pub url: Url,
    /// The PKCE verifier, which redeems the authorization code.
    pub verifier: String,
}

/// The gateway's reply to a request.
#[derive(Clone, Debug)]
pub struct GatewayReply {
    /// The HTTP status.
    pub status: u16,
    /// The body, or null if it is not JSON.
    pub body: Value,
    /// The decoded `PROOF-REQUEST` header, or null.
    pub proof_request: Value,
    /// The decoded `PROOF-RESULT` header, or null.
    pub proof_result: Value,
}

impl GatewayReply {
    /// Sends a request and reads its reply, whatever the status.
    pub async fn of(request: RequestBuilder) -> Result<Self> {
        let response = request.send().await?;
        let status = response.status().as_u16();
        let [proof_request, proof_result] = ["proof-request", "proof-result"].map(|name| {
            let json = response.headers().get(name).and_then(|value| base64url::decode(value.to_str().ok()?));
            serde_json::from_slice(&json.unwrap_or_default()).unwrap_or_default()
        });
        let body = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        Ok(Self { status, body, proof_request, proof_result })
    }

    /// The string at a JSON pointer, or an empty one.
    pub fn at(&self, pointer: &str) -> &str {
        self.body.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// The error code in the body, or an empty string if there is none.
    pub fn error(&self) -> &str {
        self.at("/error")
    }
}

/// The client metadata document that an agent with `key` must serve at the URL `client_id`.
pub fn client_metadata(client_id: &str, name: &str, key: &SigningKey) -> Value {
    json!({
        "client_id": client_id,
        "client_name": name,
        "redirect_uris": [REDIRECT_URI],
        "token_endpoint_auth_method": "private_key_jwt",
        "jwks": KeySet::of(&[key]),
    })
}

impl SandboxAgent {
    /// A public client whose id is known already. It has not signed in.
    pub fn public(sandbox: &Sandbox, client_id: &str) -> Result<Self> {
        let gateway = sandbox.url.clone();
        let client_id = client_id.to_owned();
        let http = sandbox.http()?.build()?;
        Ok(Self {
            gateway,
            client_id,
            access_token: None,
            refresh_token: None,
            http,
            personal: None,
            proof: None,
        })
    }

    /// A Personal Agent in a new session. Its [`client_metadata`] must be served at the URL `client_id`.
    pub fn personal(sandbox: &Sandbox, client_id: &str, key: SigningKey) -> Result<Self> {
        let personal = PersonalAgentIdentity::new(key, sandbox.url.clone(), sandbox.clock().clone())?;
        Ok(Self { personal: Some(personal), ..Self::public(sandbox, client_id)? })
    }

    /// A new public client, made by dynamic client registration.
    pub async fn register(sandbox: &Sandbox, name: &str) -> Result<Self> {
        let agent = Self::public(sandbox, "")?;
        let metadata = json!({ "client_name": name, "redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none" });
        let reply = GatewayReply::of(agent.post("/oauth/register").json(&metadata)).await?;
        ensure!(reply.status == 201, "the registration was refused: {}", reply.body);
        Ok(Self { client_id: reply.at("/client_id").to_owned(), ..agent })
    }

    /// Prepares an authorization request for `scope`, with PKCE. Nothing is sent yet.
    pub fn begin_sign_in(&self, scope: &str) -> Result<PendingSignIn> {
        let verifier = random::text::<32>();
        let params = [
            ("response_type", "code"),
            ("client_id", &self.client_id),
            ("redirect_uri", REDIRECT_URI),
            ("scope", scope),
            ("code_challenge", &Digest::of(&verifier).to_string()),
            ("code_challenge_method", "S256"),
        ];
        Ok(PendingSignIn {
            url: Url::parse_with_params(&format!("{}/oauth/authorize", self.gateway), params)?,
            verifier,
        })
    }

    /// Redeems the authorization code for tokens. `returned` is the redirect that the customer's browser stopped at.
    pub async fn finish_sign_in(
        &mut self,
        sign_in: &PendingSignIn,
        returned: &BrowserPage,
    ) -> Result<GatewayReply> {
        ensure!(
            returned.param("iss").as_ref() == Some(&self.gateway),
            "the sign-in did not come back: {}",
            returned.text()
        );
        let code = returned.param("code").context("the customer did not allow the agent")?;
        self.ask_for_tokens(&[
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("code_verifier", &sign_in.verifier),
        ])
        .await
    }

    /// Exchanges the refresh token for new tokens, and keeps them.
    pub async fn refresh(&mut self) -> Result<GatewayReply> {
        let token = self.refresh_token.clone().context("the agent has not signed in")?;
        self.ask_for_tokens(&[("grant_type", "refresh_token"), ("refresh_token", &token)]).await
    }

    /// Sends a form to one of the OAuth endpoints, as this client.
    pub async fn oauth(&self, path: &str, params: &[(&str, &str)]) -> Result<GatewayReply> {
        GatewayReply::of(self.oauth_request(path, params)?).await
    }

    /// Builds the request that [`Self::oauth`] sends, with a client assertion if the agent has a key.
    pub fn oauth_request(&self, path: &str, params: &[(&str, &str)]) -> Result<RequestBuilder> {
        let assertion =
            self.personal.as_ref().map(|personal| personal.assertion(&self.client_id)).transpose()?;
        let mut form = [params, &[("client_id", &self.client_id)]].concat();
        form.extend(assertion.iter().flatten().map(|(name, value)| (*name, value.as_str())));
        Ok(self.http.post(format!("{}{path}", self.gateway)).form(&form))
    }

    /// Sends a form to the token endpoint, and keeps the tokens if it gets any.
    pub async fn ask_for_tokens(&mut self, params: &[(&str, &str)]) -> Result<GatewayReply> {
        let reply = self.oauth("/oauth/token", params).await?;
        if reply.status == 200 {
            self.access_token = Some(reply.at("/access_token").to_owned());
            self.refresh_token = Some(reply.at("/refresh_token").to_owned());
        }
        Ok(reply)
    }

    /// Exchanges a wallet's result for a verification token, which it sends from then on.
    pub async fn exchange(&mut self, result: &Value) -> Result<GatewayReply> {
        let artifact = x401::encode(&json!({ "credential_result": result }));
        let params = [
            ("grant_type", x401::EXCHANGE_GRANT),
            ("subject_token_type", x401::ARTIFACT_TYPE),
            ("subject_token", &artifact),
        ];
        let reply = self.oauth("/oauth/token", &params).await?;
        self.proof = (reply.status == 200).then(|| {
            json!({ "scheme": "x401", "version": x401::VERSION, "token_type": "Bearer", "access_token": reply.at("/access_token") })
        });
        Ok(reply)
    }

    /// A POST with the agent's token, session and proof, if it has them.
    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    /// As [`Self::post`], for a GET.
    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method.clone(), format!("{}{path}", self.gateway));
        let request = self
            .proof
            .iter()
            .fold(request, |request, proof| request.header("proof-response", x401::encode(proof)));
        let session = self.personal.as_ref().and_then(|personal| {
            personal.headers(&self.client_id, self.access_token.as_deref(), (&method, path)).ok()
        });
        self.access_token
            .iter()
            .fold(request.headers(session.unwrap_or_default()), RequestBuilder::bearer_auth)
    }

    /// Calls an action over REST.
    pub async fn rest(&self, action: &str, arguments: &Value) -> Result<GatewayReply> {
        GatewayReply::of(self.post(&format!("/api/{action}")).json(arguments)).await
    }

    /// Repeats a call over REST, and says that the agent's user has approved this operation and revision.
    pub async fn relay(
        &self,
        action: &str,
        arguments: &Value,
        (operation, revision): (&str, &str),
    ) -> Result<GatewayReply> {
        let approval = format!(r#"operation_id="{operation}", revision="{revision}", approver="user""#);
        GatewayReply::of(
            self.post(&format!("/api/{action}")).header("poppy-approval", approval).json(arguments),
        )
        .await
    }

    /// Calls a tool over MCP. The returned body is the tool's structured content, where the reply has any.
    pub async fn mcp(&self, tool: &str, arguments: &Value) -> Result<GatewayReply> {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool, "arguments": arguments } });
        let request = self.post("/mcp").header("mcp-protocol-version", "2025-11-25");
        let reply = GatewayReply::of(
            request.header(header::ACCEPT, "application/json, text/event-stream").json(&message),
        )
        .await?;
        let content = reply.body.pointer("/result/structuredContent").cloned();
        Ok(GatewayReply { body: content.unwrap_or(reply.body), ..reply })
    }
}
