//! Credentials from the trusted issuer, each past one limit.

use std::io::Write;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use procura_formats::jose::{Jws, SigningKey};
use procura_formats::{Digest, base64url};
use procura_service::clock::Clock;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::rates::flood;
use super::{ResultTable, describe_reply};
use crate::client::{CallOptions, ConnectedAgent};

pub(super) async fn measure(table: &mut ResultTable, connected: &ConnectedAgent) -> Result<()> {
    let cluster = &connected.customer.cluster;
    let read = |name: &str| std::fs::read_to_string(cluster.directory.join("issuer").join(name));
    let key = SigningKey::from_pem(&read("key.pem")?)?;
    let holder = SigningKey::generate()?;
    let now = Clock::system().now().as_second();
    let chain: Vec<String> = read("chain.pem")?
        .split("-----")
        .skip(2)
        .step_by(4)
        .map(|text| text.split_whitespace().collect())
        .collect();
    let sign = |typ: &str, certificates: usize, claims: Value| {
        let x5c: Vec<_> = chain.iter().cycle().take(certificates).collect();
        key.sign_with([("typ", json!(typ)), ("x5c", json!(x5c))], &claims)
    };

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let origin = format!("http://localhost:{}", listener.local_addr()?.port());
    let mut lists = Router::new();
    for (path, bytes) in [("/small", 8192), ("/large", 160 << 20)] {
        let mut zeros = ZlibEncoder::new(Vec::new(), Compression::default());
        zeros.write_all(&vec![0; bytes])?;
        let bits = json!({ "bits": 1, "lst": base64url::encode(zeros.finish()?) });
        let list =
            json!({ "sub": format!("{origin}{path}"), "iat": now, "exp": now + 600, "status_list": bits });
        lists = lists.route(path, get(sign("statuslist+jwt", 2, list)?));
    }
    let lists = lists.route("/long", get(async || vec![b'x'; 40 << 20]));
    tokio::spawn(procura_gateway::http::serve(listener, lists, None, Default::default()));

    let claims = |list: &str, depth: usize| {
        json!({
            "iss": cluster.sandbox.bank_url, "vct": "urn:eudi:pid:1", "iat": now, "exp": now + 600, "cnf": { "jwk": holder.public() },
            "given_name": "Sandbox", "family_name": "One", "birth_date": "1990-01-01",
            "nested": (0..depth).fold(json!(0), |inner, _| json!([inner])),
            "status": { "status_list": { "idx": 0, "uri": format!("{origin}{list}") } },
        })
    };
    for (what, certificates, (disclosures, depth), list, expected) in [
        ("A credential with 2,000 disclosures", 2, (2000, 0), "/small", "200 disclosures"),
        ("A claim 320 levels deep", 2, (0, 320), "/small", "32 levels"),
        ("A chain of 50 certificates", 50, (0, 0), "/small", "5 certificates"),
        ("A status list of 40 MiB", 2, (0, 0), "/long", "over 4 MiB"),
        ("A status list that unpacks to 160 MiB", 2, (0, 0), "/large", "16 MiB unpacked"),
        ("The same credential, within the limits", 2, (0, 0), "/small", "access_token"),
    ] {
        let asked = connected
            .call(CallOptions::default(), "send_wire", &connected.customer.payment(100))
            .await
            .context("no answer")?;
        let request = asked.proof_request.pointer("/credential_requirements/digital/requests/0/data/request");
        let request: Value =
            Jws::parse(request.and_then(Value::as_str).context("no request")?)?.unverified_claims()?;

        let mut shown = sign("dc+sd-jwt", certificates, claims(list, depth))? + "~";
        shown.extend((0..disclosures).map(|number| base64url::encode(format!(r#"["{number}",0]"#)) + "~"));
        let binding = json!({ "iat": now, "aud": request.get("client_id"), "nonce": request.get("nonce"), "sd_hash": Digest::of(&shown) });
        shown += &holder.sign_with([("typ", json!("kb+jwt"))], &binding)?;
        let query =
            request.pointer("/dcql_query/credentials/0/id").and_then(Value::as_str).context("no query")?;
        let result = json!({ "protocol": "openid4vp-v1-signed", "data": { "vp_token": { query: [shown] } } });
        if expected == "access_token" {
            let post = |_| Ok(connected.at(0).post("/x401/results").json(&result));
            table.refused("50 results for one request for a proof", &flood(50, 8, "5 results", post).await?);
        }
        table
            .time(what, expected, async { Ok(describe_reply(&connected.at(0).exchange(&result).await?)) })
            .await?;
    }
    Ok(())
}
