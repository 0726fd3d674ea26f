//! What makes an agent a Personal Agent: a key of its own, assertions, and a session.

use anyhow::Result;
use procura_formats::jose::SigningKey;
use procura_formats::{Digest, pap, random};
use procura_service::clock::Clock;
use reqwest::header::HeaderMap;
use serde_json::json;

#[derive(Clone)]
pub struct PersonalAgentIdentity {
    /// The published key. It signs assertions and delegations.
    pub key: SigningKey,
    /// Without one, calls carry no session header.
    pub session: Option<AgentSession>,
    /// The gateway's public origin, whichever node the calls go to.
    issuer: String,
    clock: Clock,
}

#[derive(Clone)]
pub struct AgentSession {
    pub sid: String,
    pub user: String,
    delegated: SigningKey,
}

impl AgentSession {
    pub fn new(user: &str) -> Result<Self> {
        Ok(Self { sid: random::text::<16>(), user: user.to_owned(), delegated: SigningKey::generate()? })
    }
}

impl PersonalAgentIdentity {
    /// Starts a session for a new user. `issuer` is the gateway's public origin.
    pub(crate) fn new(key: SigningKey, issuer: String, clock: Clock) -> Result<Self> {
        Ok(Self { key, session: Some(AgentSession::new(&random::text::<12>())?), issuer, clock })
    }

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
    pub(crate) fn headers(
        &self,
        client_id: &str,
        access_token: Option<&str>,
        path: &str,
    ) -> Result<HeaderMap> {
        let Some(session) = &self.session else { return Ok(HeaderMap::new()) };
        let iss = client_id;
        let now = self.clock.now().as_second();
        let key = &session.delegated;
        let delegation = json!({ "iss": iss, "cnf": { "jwk": key.public() }, "iat": now, "exp": now + 3600, "jti": random::text::<16>() });
        let header = [
            ("typ", json!(pap::SESSION_TYPE)),
            ("kid", json!(key.kid())),
            ("poppy_dlg", self.key.sign(pap::DELEGATION_TYPE, &delegation)?.into()),
        ];
        let mut claims = json!({
            "iss": iss, "aud": self.issuer, "sid": session.sid, "sub": session.user,
            "htm": "POST", "htu": format!("{}{path}", self.issuer), "iat": now, "jti": random::text::<16>(),
            "ath": access_token.map(Digest::of),
        });
        claims.as_object_mut().into_iter().for_each(|claims| claims.retain(|_, value| !value.is_null()));
        let mut headers = HeaderMap::new();
        headers.insert("poppy-session", key.sign_with(header, &claims)?.parse()?);
        headers.insert("poppy-version", pap::VERSION.parse()?);
        headers.insert("poppy-extensions", r#""operations";v="3""#.parse()?);
        Ok(headers)
    }
}
