//! The gateway's own reading of HTTP, by requests to one that this target starts on loopback.
//!
//! No input can make it fetch anything. The routes and the headers are fixed lists, which leave out
//! `Poppy-Session` and `Signature-Agent`, and the only client id is one that the target registered. Its bank and
//! its login are a listener of the target's own, which hangs up.

use std::fs;

use anyhow::{Context, Result, ensure};
use procura_gateway::Gateway;
use procura_service::clock::Clock;
use procura_service::config::Config;
use procura_service::keys::Keys;
use reqwest::header::HeaderValue;
use reqwest::{Client, Method, StatusCode};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::{self, Runtime};
use tokio_util::sync::CancellationToken;
use url::{Url, form_urlencoded};

use crate::fixtures::{CATALOG, NOW};
use crate::parser::{Parser, parts};

pub(crate) const PARSERS: &[Parser] = &[("request", |input| GATEWAY.with(|gateway| gateway.send(input)))];

const ROUTES: [&str; 10] = [
    "/mcp",
    "/api/",
    "/oauth/",
    "/x401/",
    "/poppy/",
    "/log/",
    "/forward-auth",
    "/account",
    "/login/",
    "/device",
];
const HEADERS: &str = "accept authorization content-type cookie dpop idempotency-key mcp-method mcp-name \
    mcp-protocol-version origin poppy-approval poppy-extensions poppy-version proof-response sec-fetch-site \
    traceparent tracestate user-agent x-forwarded-for x-request-id";

thread_local! {
    static GATEWAY: FuzzedGateway = FuzzedGateway::start().expect("the gateway starts");
}

struct FuzzedGateway {
    runtime: Runtime,
    client: Client,
    url: Url,
    client_id: String,
    _folder: TempDir,
}

impl FuzzedGateway {
    fn start() -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let folder = TempDir::new()?;
        let client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
        let (url, client_id) = runtime.block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let bank = TcpListener::bind("127.0.0.1:0").await?;
            let url = Url::parse(&format!("http://{}", listener.local_addr()?))?;
            let path = folder.path().join("procura.toml");
            fs::write(&path, include_str!("gateway.toml").replace("BANK", &bank.local_addr()?.to_string()))?;
            fs::write(folder.path().join("catalog.toml"), CATALOG)?;
            fs::write(folder.path().join("secret"), "none")?;
            Keys::create(&folder.path().join("keys"))?;

            let gateway = Gateway::start(Config::load(&path)?, Clock::new(|| NOW)).await?;
            tokio::spawn(gateway.serve(listener, None, CancellationToken::new()));
            tokio::spawn(async move { while bank.accept().await.is_ok() {} });
            let metadata = json!({ "redirect_uris": ["http://127.0.0.1/back"] });
            let registered: Value =
                client.post(url.join("/oauth/register")?).json(&metadata).send().await?.json().await?;
            anyhow::Ok((
                url,
                registered.get("client_id").and_then(Value::as_str).context("no id")?.to_owned(),
            ))
        })?;
        Ok(Self { runtime, client, url, client_id, _folder: folder })
    }

    /// Sends one request. The input has a line each for the method and target, the headers with tabs between them, and
    /// the body.
    fn send(&self, input: &[u8]) -> Result<()> {
        let [first, headers, body] = parts(input, b'\n');
        let [method, target] = parts(first, b' ');
        let [path, query] = parts(target, b'?');
        let mut url = self.url.clone();
        url.set_path(str::from_utf8(path)?);
        url.set_query(Some(str::from_utf8(query)?).filter(|query| !query.is_empty()));
        ensure!(ROUTES.iter().any(|route| url.path().starts_with(route)), "not one of the routes");
        let method = [Method::GET, Method::POST, Method::OPTIONS]
            .into_iter()
            .find(|own| own.as_str().as_bytes() == method);
        let method = method.context("not one of the methods")?;
        let mut body = body.to_vec();

        let mut names = url.query_pairs().chain(form_urlencoded::parse(&body)).map(|(name, _)| name);
        ensure!(!names.any(|name| name == "client_id" || name == "client_assertion"), "it names a client");
        if url.path() == "/oauth/authorize" {
            url.query_pairs_mut().append_pair("client_id", &self.client_id);
        } else if url.path().starts_with("/oauth/") && url.path() != "/oauth/register" {
            body.extend(format!("&client_id={}", self.client_id).bytes());
        }

        let mut request = self.client.request(method, url).body(body);
        for [name, value] in headers.split(|byte| *byte == b'\t').map(|header| parts(header, b':')) {
            if let Some(name) = HEADERS.split_whitespace().find(|known| known.as_bytes() == name) {
                request = request.header(name, HeaderValue::from_bytes(value)?);
            }
        }
        let response = self.runtime.block_on(async { request.send().await })?;
        let status = response.status();
        let is_json = response.headers().get("content-type").is_some_and(|kind| kind == "application/json");
        let reply = self.runtime.block_on(response.bytes())?;
        assert_ne!(status, StatusCode::INTERNAL_SERVER_ERROR, "{reply:?}");
        assert!(!is_json || serde_json::from_slice::<Value>(&reply).is_ok(), "{reply:?}");
        // A refusal for want of a sign-in or a bank comes after the request was read.
        ensure!(![400, 404, 405, 415, 429].contains(&status.as_u16()), "{status}: {reply:?}");
        Ok(())
    }
}
