//! What makes an [`Agent`] a Personal Agent: a key of its own, assertions, and a session.

use anyhow::Result;
use procura_formats::jose::{KeySet, SigningKey};
use procura_formats::{Digest, pap, random};
use procura_service::clock::Clock;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::Sandbox;
use crate::agent::{Agent, REDIRECT_URI};

#[derive(Clone)]
pub struct Personal {
    /// The published key. It signs assertions and delegations.
    pub key: SigningKey,
    /// Without one, calls carry no session header.
    pub session: Option<Session>,
    /// The gateway's public origin, whichever node the calls go to.
    issuer: String,
    clock: Clock,
}

#[derive(Clone)]
pub struct Session {
    pub sid: String,
    pub user: String,
    delegated: SigningKey,
}

impl Session {
    pub fn new(user: &str) -> Result<Self> {
        Ok(Self { sid: random::text::<16>(), user: user.to_owned(), delegated: SigningKey::generate()? })
    }
}

/// The metadata document to serve at `client_id`.
pub fn metadata(client_id: &str, name: &str, key: &SigningKey) -> Value {
    json!({
        "client_id": client_id,
        "client_name": name,
        "redirect_uris": [REDIRECT_URI],
        "token_endpoint_auth_method": "private_key_jwt",
        "jwks": KeySet::of(&[key]),
    })
}

impl Agent {
    /// An agent whose [`metadata`] is served at `client_id`, in a new session.
    pub fn personal(sandbox: &Sandbox, client_id: &str, key: SigningKey) -> Result<Self> {
        let session = Some(Session::new(&random::text::<12>())?);
        let personal = Personal { key, session, issuer: sandbox.url.clone(), clock: sandbox.clock().clone() };
        Ok(Self { personal: Some(personal), ..Self::public(sandbox, client_id)? })
    }
}

impl Personal {
    /// The parameters that authenticate it at an OAuth endpoint.
    pub(crate) fn assertion(&self, client_id: &str) -> Result<[(&'static str, String); 2]> {
        let now = self.clock.now().as_second();
        let claims = json!({ "iss": client_id, "sub": client_id, "aud": self.issuer, "iat": now, "exp": now + 60, "jti": random::text::<16>() });
        Ok([
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".to_owned()),
            ("client_assertion", self.key.sign("JWT", &claims)?),
        ])
    }

    /// The headers of PAP 5.2, for a POST.
    pub(crate) fn headers(&self, agent: &Agent, path: &str) -> Result<HeaderMap> {
        let Some(session) = &self.session else { return Ok(HeaderMap::new()) };
        let (iss, now, key) = (&agent.client_id, self.clock.now().as_second(), &session.delegated);
        let delegation = json!({ "iss": iss, "cnf": { "jwk": key.public() }, "iat": now, "exp": now + 3600, "jti": random::text::<16>() });
        let header = [
            ("typ", json!(pap::SESSION_TYPE)),
            ("kid", json!(key.kid())),
            ("poppy_dlg", self.key.sign(pap::DELEGATION_TYPE, &delegation)?.into()),
        ];
        let mut claims = json!({
            "iss": iss, "aud": self.issuer, "sid": session.sid, "sub": session.user,
            "htm": "POST", "htu": format!("{}{path}", self.issuer), "iat": now, "jti": random::text::<16>(),
            "ath": agent.access_token.as_ref().map(Digest::of),
        });
        claims.as_object_mut().into_iter().for_each(|claims| claims.retain(|_, value| !value.is_null()));
        let mut headers = HeaderMap::new();
        headers.insert("poppy-session", key.sign_with(header, &claims)?.parse()?);
        headers.insert("poppy-version", pap::VERSION.parse()?);
        headers.insert("poppy-extensions", r#""operations";v="3""#.parse()?);
        Ok(headers)
    }
}
