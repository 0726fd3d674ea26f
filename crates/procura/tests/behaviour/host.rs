//! An agent's own web site: HTTPS on loopback, serving what a test puts there.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use procura_formats::jose::{KeySet, SigningKey};
use procura_formats::random;
use procura_gateway::http::{Tls, serve};
use procura_sandbox::agent::{REDIRECT_URI, SandboxAgent};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::world::{Backend, Pair, World};

#[derive(Default)]
struct Site {
    documents: HashMap<String, String>,
    hits: Vec<String>,
}

pub(crate) struct Host {
    pub(crate) origin: String,
    pub(crate) key: SigningKey,
    site: Arc<Mutex<Site>>,
    dir: TempDir,
}

impl Host {
    /// A document that reads `-> URL` is a redirect.
    pub(crate) async fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let site = Arc::new(Mutex::new(Site::default()));
        let rcgen::CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()]).unwrap();
        let certificate = dir.path().join("certificate.pem");
        let key = dir.path().join("key.pem");
        std::fs::write(&certificate, cert.pem()).unwrap();
        std::fs::write(&key, signing_key.serialize_pem()).unwrap();

        let shared = Arc::clone(&site);
        let router = Router::new().fallback(async move |uri: Uri| {
            let mut site = shared.lock().unwrap();
            site.hits.push(uri.path().to_owned());
            match site.documents.get(uri.path()).map(|text| (text, text.strip_prefix("-> "))) {
                Some((_, Some(url))) => {
                    (StatusCode::FOUND, [(header::LOCATION, url.to_owned())]).into_response()
                }
                Some((text, None)) => {
                    ([(header::CONTENT_TYPE, "application/json")], text.clone()).into_response()
                }
                None => StatusCode::NOT_FOUND.into_response(),
            }
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("https://localhost:{}", listener.local_addr().unwrap().port());
        tokio::spawn(serve(
            listener,
            router,
            Some(Tls::load(&certificate, &key).unwrap()),
            CancellationToken::new(),
        ));
        let host = Self { origin, key: SigningKey::generate().unwrap(), site, dir };
        host.put("/jwks.json", json!(KeySet::of(&[&host.key])));
        host
    }

    /// A world whose gateway trusts this host.
    pub(crate) async fn world(&self, backend: Backend, edit: impl FnOnce(&World)) -> World {
        let mut world = World::without_gateway(backend, Some("agent.pem".into())).await;
        edit(&world);
        // Further nodes may start after this host is dropped.
        std::fs::copy(self.certificate(), world.dir.path().join("agent.pem")).unwrap();
        world.start_node().await;
        world
    }

    pub(crate) fn certificate(&self) -> PathBuf {
        self.dir.path().join("certificate.pem")
    }

    pub(crate) fn put(&self, path: &str, document: impl ToString) -> String {
        self.site.lock().unwrap().documents.insert(path.to_owned(), document.to_string());
        format!("{}{path}", self.origin)
    }

    pub(crate) fn hits(&self, path: &str) -> usize {
        self.site.lock().unwrap().hits.iter().filter(|hit| *hit == path).count()
    }

    pub(crate) fn metadata(&self, path: &str, method: &str) -> Value {
        json!({
            "client_id": format!("{}{path}", self.origin),
            "client_name": "Hosted Agent",
            "redirect_uris": [REDIRECT_URI, format!("{}/callback", self.origin)],
            "token_endpoint_auth_method": method,
            "jwks_uri": format!("{}/jwks.json", self.origin),
        })
    }

    /// An agent whose metadata is at `path`, and `cust-1001`.
    pub(crate) fn pair(&self, world: &World, path: &str, method: &str) -> Pair {
        let agent =
            SandboxAgent::public(&world.sandbox, &self.put(path, self.metadata(path, method))).unwrap();
        Pair { agent, customer: world.browser("cust-1001") }
    }
}

pub(crate) const ASSERTION_TYPE: (&str, &str) =
    ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");

pub(crate) fn assertion_claims(world: &World, agent: &SandboxAgent) -> Value {
    let id = &agent.client_id;
    let now = world.now().as_second();
    json!({ "iss": id, "sub": id, "aud": world.url(""), "iat": now, "exp": now + 300, "jti": random::text::<16>() })
}
