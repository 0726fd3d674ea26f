//! What an agent needs for the Personal Agent Protocol (PAP): a key of its own, client assertions, and a session.

use anyhow::Result;
use procura_formats::jose::SigningKey;
use procura_formats::{Digest, pap, random};
use procura_service::clock::Clock;
use reqwest::Method;
use reqwest::header::HeaderMap;
use serde_json::json;

/// The key and session by which a Personal Agent proves who it is and for whom it acts.
#[derive(Clone)]
pub struct PersonalAgentIdentity {
    /// The key that the agent's metadata publishes. It signs client assertions and delegations to session keys.
    pub key: SigningKey,
    /// The current session. Without one, calls carry no session header.
    pub session: Option<AgentSession>,
    /// The gateway's public origin, whichever node the calls go to.
    issuer: String,
    clock: Clock,
}

/// One user's conversation with the agent, with a key of its own that signs each request.
#[derive(Clone)]
pub struct AgentSession {
    /// The session's id.
    pub sid: String,
    /// The agent's own id for its user.
    pub user: String,
    delegated: SigningKey,
}

impl AgentSession {
    /// Starts a session for `user`, with a new id and key.
    pub fn new(user: &str) -> Result<Self> {
        Ok(Self { sid: random::text::<16>(), user: user.to_owned(), delegated: SigningKey::generate()? })
    }
}

impl PersonalAgentIdentity {
    /// Starts a session for a new user. `issuer` is the gateway's public origin.
    pub(crate) fn new(key: SigningKey, issuer: String, clock: Clock) -> Result<Self> {
        Ok(Self { key, session: Some(AgentSession::new(&random::text::<12>())?), issuer, clock })
    }

    /// The form parameters that authenticate the agent at an OAuth endpoint.
    pub(crate) fn assertion(&self, client_id: &str) -> Result<[(&'static str, String); 2]> {
        let now = self.clock.now().as_second();
        let claims = json!({ "iss": client_id, "sub": client_id, "aud": self.issuer, "iat": now, "exp": now + 60, "jti": random::text::<16>() });
        Ok([
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".to_owned()),
            ("client_assertion", self.key.sign("JWT", &claims)?),
        ])
    }

    /// The session headers for a request to `path`, as section 5.2 of PAP describes them.
    pub(crate) fn headers(
        &self,
        client_id: &str,
        access_token: Option<&str>,
        (method, path): (&Method, &str),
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
            "htm": method.as_str(), "htu": format!("{}{path}", self.issuer), "iat": now, "jti": random::text::<16>(),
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
