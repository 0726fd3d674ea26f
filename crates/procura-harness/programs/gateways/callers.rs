//! What each kind of client sends, and what it must get back.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use procura_formats::jose::SigningKey;
use procura_formats::{Digest, pap, random};
use procura_service::clock::Clock;
use serde_json::json;

use crate::load::LoadClient;

/// The number of read actions. Together with the payment, they make a catalog of 50.
pub(crate) const READS: u16 = 49;
const MCP: &str = "content-type: application/json\r\naccept: application/json, text/event-stream\r\n\
                   mcp-protocol-version: 2025-11-25\r\n";

fn now() -> i64 {
    Clock::system().now().as_second()
}

fn post(path: &str, headers: &str, body: &str) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn tool_call(token: &str, headers: &str, name: &str, arguments: &str) -> String {
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"{name}","arguments":{arguments}}}}}"#
    );
    post("/mcp", &format!("{MCP}authorization: Bearer {token}\r\n{headers}"), &body)
}

/// The same GET each time.
pub(crate) struct Get {
    request: String,
    expected: String,
}

impl Get {
    /// The request that Procura makes of the upstream for a read.
    pub(crate) fn account(customer: &str) -> Self {
        let request = format!("GET /v1/accounts/chk-{customer}/view-0 HTTP/1.1\r\nhost: localhost\r\n\r\n");
        Self { request, expected: format!(r#""id":"chk-{customer}""#) }
    }

    pub(crate) fn account_page(cookie: &str) -> Self {
        let request = format!("GET /account HTTP/1.1\r\nhost: localhost\r\ncookie: {cookie}\r\n\r\n");
        Self { request, expected: "Disconnect".to_owned() }
    }
}

impl LoadClient for Get {
    fn request(&mut self) -> Result<String> {
        Ok(self.request.clone())
    }

    fn accepts(&mut self, body: &str) -> bool {
        body.contains(&self.expected)
    }
}

/// Calls one of the reads after another, by MCP.
pub(crate) struct McpReader {
    token: String,
    arguments: String,
    expected: String,
    session: Option<DelegatedSession>,
}

impl McpReader {
    pub(crate) fn new(customer: &str, token: &str, session: Option<DelegatedSession>) -> Self {
        let arguments = format!(r#"{{"account":"chk-{customer}"}}"#);
        let expected = format!(r#""id":"chk-{customer}""#);
        Self { token: token.to_owned(), arguments, expected, session }
    }
}

impl LoadClient for McpReader {
    fn request(&mut self) -> Result<String> {
        let session = self.session.as_ref().map(|session| session.headers(&self.token)).transpose()?;
        let name = format!("read_{}", fastrand::u16(..READS));
        Ok(tool_call(&self.token, &session.unwrap_or_default(), &name, &self.arguments))
    }

    fn accepts(&mut self, body: &str) -> bool {
        body.contains(&self.expected) && body.contains(r#""isError":false"#)
    }
}

/// Pays a cent under a mandate that allows repeats.
pub(crate) struct Payer {
    pub(crate) customer: String,
    pub(crate) token: String,
}

impl LoadClient for Payer {
    fn request(&mut self) -> Result<String> {
        let Self { customer, token } = self;
        let key = fastrand::u128(..);
        let arguments = format!(
            r#"{{"from_account":"chk-{customer}","payee":"payee-{customer}","amount":"0.01","currency":"USD","idempotency_key":"{key:x}"}}"#
        );
        Ok(tool_call(token, "", "pay_payee", &arguments))
    }

    fn accepts(&mut self, body: &str) -> bool {
        body.contains(r#""status":"performed""#) && !body.contains(r#""replayed":true"#)
    }
}

/// An agent with a key, as it presents itself to one server.
#[derive(Clone)]
pub(crate) struct AgentIdentity {
    pub(crate) client_id: String,
    pub(crate) key: SigningKey,
    pub(crate) audience: String,
}

/// One user's PAP session, with a delegated key of its own.
pub(crate) struct DelegatedSession {
    agent: AgentIdentity,
    user: String,
    delegated: SigningKey,
    delegation: String,
}

impl AgentIdentity {
    pub(crate) fn session(&self, user: &str) -> Result<DelegatedSession> {
        let delegated = SigningKey::generate()?;
        let jti = random::text::<16>();
        let claims = json!({ "iss": self.client_id, "cnf": { "jwk": delegated.public() }, "iat": now(), "exp": now() + 3600, "jti": jti });
        let delegation = self.key.sign(pap::DELEGATION_TYPE, &claims)?;
        Ok(DelegatedSession { agent: self.clone(), user: user.to_owned(), delegated, delegation })
    }

    /// Signs `count` client assertions before the load begins, since the load shares its cores with the servers.
    pub(crate) fn assertions(&self, count: usize) -> Result<Assertions> {
        let id = &self.client_id;
        let now = now();
        let sign = |_| {
            let claims = json!({ "iss": id, "sub": id, "aud": self.audience, "iat": now, "exp": now + 60, "jti": random::text::<16>() });
            self.key.sign("JWT", &claims)
        };
        Ok(Rc::new(RefCell::new((0..count).map(sign).collect::<Result<_, _>>()?)))
    }
}

impl DelegatedSession {
    fn headers(&self, token: &str) -> Result<String> {
        let AgentIdentity { client_id, audience, .. } = &self.agent;
        let key = &self.delegated;
        let header = [("typ", pap::SESSION_TYPE), ("kid", key.kid()), ("poppy_dlg", &self.delegation)];
        let claims = json!({
            "iss": client_id, "aud": audience, "sid": self.user, "sub": self.user, "htm": "POST",
            "htu": format!("{audience}/mcp"), "iat": now(), "jti": random::text::<16>(), "ath": Digest::of(token),
        });
        let jwt = key.sign_with(header.map(|(name, value)| (name, value.into())), &claims)?;
        Ok(format!("poppy-version: {}\r\npoppy-session: {jwt}\r\n", pap::VERSION))
    }
}

pub(crate) type Assertions = Rc<RefCell<Vec<String>>>;

/// Asks for an access token, with a client assertion.
pub(crate) struct Refresher {
    pub(crate) assertions: Assertions,
    /// The refresh token, which each reply replaces. Without one, the grant type is `client_credentials`.
    pub(crate) refresh_token: Option<Rc<RefCell<String>>>,
}

impl LoadClient for Refresher {
    fn request(&mut self) -> Result<String> {
        let assertion = self.assertions.borrow_mut().pop().context("too few assertions were signed")?;
        let grant = match &self.refresh_token {
            Some(token) => format!("refresh_token&refresh_token={}", token.borrow()),
            None => "client_credentials".to_owned(),
        };
        let kind = "urn%3Aietf%3Aparams%3Aoauth%3Aclient-assertion-type%3Ajwt-bearer";
        let form = format!("grant_type={grant}&client_assertion_type={kind}&client_assertion={assertion}");
        Ok(post("/oauth/token", "content-type: application/x-www-form-urlencoded\r\n", &form))
    }

    fn accepts(&mut self, body: &str) -> bool {
        #[derive(serde::Deserialize)]
        struct IssuedTokenPair {
            access_token: String,
            #[serde(default)]
            refresh_token: String,
        }
        let Ok(IssuedTokenPair { access_token, refresh_token: next }) = serde_json::from_str(body) else {
            return false;
        };
        !access_token.is_empty()
            && self.refresh_token.as_ref().is_none_or(|token| token.replace(next.clone()) != next)
    }
}

/// A JWT access token, for a gateway that checks those.
pub(crate) fn jwt(issuer: &SigningKey, customer: &str) -> Result<String> {
    let claims = json!({ "iss": "bank", "aud": "gateway", "sub": customer, "scope": "accounts:read", "exp": now() + 3600 });
    Ok(issuer.sign("at+jwt", &claims)?)
}
