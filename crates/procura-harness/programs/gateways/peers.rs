//! The servers that are not Procura. Those in Python and JavaScript are in `interop/peers`.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use procura_formats::jose::{KeySet, PublicKey};

use crate::callers::READS;
use crate::server::{ServerProcess, free_port};

const INTEROP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../interop");

pub(crate) async fn upstream(directory: &Path) -> Result<ServerProcess> {
    nginx(directory, "upstream", include_str!("upstream.conf")).await
}

pub(crate) async fn proxy(directory: &Path, upstream: u16) -> Result<ServerProcess> {
    nginx(directory, "proxy", &include_str!("proxy.conf").replace("UPSTREAM", &upstream.to_string())).await
}

async fn nginx(directory: &Path, name: &str, servers: &str) -> Result<ServerProcess> {
    let port = free_port()?;
    let file = directory.join(name).with_extension("conf");
    let servers = servers.replace("PORT", &port.to_string());
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {name}-temp;"));
    let config = format!(
        "daemon off; master_process off; pid {name}.pid; events {{ worker_connections 8192; }}\n\
         http {{ access_log off; keepalive_requests 1000000000; {}\n{servers}}}",
        folders.concat()
    );
    std::fs::write(&file, config)?;
    let mut command = Command::new("nginx");
    command.args(["-e", "stderr", "-p"]).arg(directory).arg("-c").arg(&file);
    ServerProcess::start(&mut command, port, &file.with_extension("log")).await
}

/// Starts FastMCP, which accepts access tokens that `issuer` has signed.
pub(crate) async fn fastmcp(directory: &Path, upstream: u16, issuer: &PublicKey) -> Result<ServerProcess> {
    let port = free_port()?;
    let mut command = Command::new(format!("{INTEROP}/.venv/bin/python"));
    command.arg(format!("{INTEROP}/peers/fastmcp_server.py"));
    command
        .args([port, upstream, READS + 1].map(|number| number.to_string()))
        .arg(serde_json::to_string(issuer)?);
    ServerProcess::start(&mut command, port, &directory.join("fastmcp.log")).await
}

/// Starts `oidc-provider` with one client, whose assertions are signed by `client`.
pub(crate) async fn oidc_provider(directory: &Path, client: &PublicKey) -> Result<ServerProcess> {
    let port = free_port()?;
    let mut command = Command::new(format!("{INTEROP}/node_modules/.bin/node"));
    command
        .arg(format!("{INTEROP}/peers/oidc-provider.js"))
        .args([port.to_string(), serde_json::to_string(&KeySet::of_public([client]))?]);
    ServerProcess::start(command.env("NODE_ENV", "production"), port, &directory.join("oidc-provider.log"))
        .await
}
