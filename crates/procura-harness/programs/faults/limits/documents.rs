//! What an agent hosts on its own site, each past one limit.

use anyhow::Result;
use axum::routing::get;
use axum::{Json, Router};
use procura_formats::jose::SigningKey;
use procura_gateway::http::{Tls, serve};
use procura_sandbox::agent::{GatewayReply, SandboxAgent, client_metadata};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{ResultTable, describe_reply};
use crate::client::ConnectedAgent;
use crate::cluster::Cluster;

pub(super) const CERTIFICATE: &str = "site.pem";

pub(super) struct AgentSite {
    origin: String,
    /// An agent on this site whose documents are within the limits.
    pub(super) agent: SandboxAgent,
}

impl AgentSite {
    pub(super) async fn start(cluster: &Cluster) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let certificate = cluster.directory.join(CERTIFICATE);
        let private = cluster.directory.join("site.key");
        std::fs::write(&certificate, made.cert.pem())?;
        std::fs::write(&private, made.signing_key.serialize_pem())?;

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let key = SigningKey::generate()?;
        let origin = format!("https://localhost:{}", listener.local_addr()?.port());
        let metadata = |path: &str, name: &str| client_metadata(&format!("{origin}{path}"), name, &key);
        let with_keys_apart = json!({
            "client_id": format!("{origin}/large-keys"), "jwks_uri": format!("{origin}/large-keys/keys"),
            "token_endpoint_auth_method": "private_key_jwt",
        });
        let padding = "x".repeat(320 << 10);
        let documents: [(&str, Value); 4] = [
            ("/small", metadata("/small", "Home Helper")),
            ("/large", metadata("/large", &padding)),
            ("/large-keys", with_keys_apart),
            ("/large-keys/keys", json!({ "keys": [key.public()], "padding": padding })),
        ];
        let router = documents
            .into_iter()
            .fold(Router::new(), |router, (path, document)| router.route(path, get(Json(document))));
        tokio::spawn(serve(listener, router, Some(Tls::load(&certificate, &private)?), Default::default()));
        Ok(Self { agent: SandboxAgent::personal(&cluster.sandbox, &format!("{origin}/small"), key)?, origin })
    }
}

pub(super) async fn measure(table: &mut ResultTable, quiet: &ConnectedAgent, site: &AgentSite) -> Result<()> {
    for (what, path, expected) in [
        ("An agent's metadata of 320 KiB", "/large", "metadata is larger than 32 KiB"),
        ("Its key set of 320 KiB", "/large-keys", "jwks_uri is larger than 32 KiB"),
        ("The same agent, within the limits", "/small", "device_code"),
    ] {
        let gateway = quiet.at(0).gateway;
        let client_id = format!("{}{path}", site.origin);
        let agent = SandboxAgent { gateway, client_id, ..site.agent.clone() };
        let begin =
            async { Ok(describe_reply(&agent.oauth("/oauth/device", &[("scope", "accounts:read")]).await?)) };
        table.time(what, expected, begin).await?;
    }
    let keys: Vec<_> =
        (0..320).map(|_| Ok(json!(SigningKey::generate()?.public()))).collect::<Result<_>>()?;
    let register = quiet.at(0).post("/oauth/register").json(&json!({ "jwks": { "keys": keys } }));
    let register = async { Ok(describe_reply(&GatewayReply::of(register).await?)) };
    table.time("A registration with 320 keys", "at most 32 signature keys", register).await
}
