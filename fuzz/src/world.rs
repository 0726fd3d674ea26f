//! The rules, the grant and the bank against which a call is decided.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{self, Poll, Waker};

use anyhow::{Result, anyhow};
use jiff::SignedDuration;
use procura_formats::webauthn::RelyingParty;
use procura_rules::bank::{BankApi, BankReply, BankRequest, BankWork};
use procura_rules::catalog::{Assurance, CatalogContext, RequestStamp};
use procura_rules::grant::Epoch;
use procura_rules::limits::{self, Limits};
use procura_rules::proof::CredentialIssuer;
use procura_rules::session::PapSession;
use procura_rules::source::SourceFile;
use procura_rules::token::AccessTokenWithGrant;
use procura_rules::{Caller, Catalog, Cleared, ConversationPolicy, PresentedToken, Refusal, Rules, Scopes};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::fixtures::{BANK, CATALOG, NOW};
use crate::recipe::{ROOTS, SEAL};

pub(crate) fn from_json<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("it is of that type")
}

pub(crate) static RULES: LazyLock<Rules> = LazyLock::new(|| rules_with(CATALOG).expect("it is sound"));

pub(crate) fn rules_with(catalog: &str) -> Result<Rules> {
    let catalog = Catalog::load(
        SourceFile { name: "catalog", text: catalog },
        CatalogContext {
            services: &["bank"],
            issuers: &["state"],
            has_conversations: true,
            ..CatalogContext::default()
        },
    );
    let most = from_json(json!({ "minor_units": 100_000_000, "currency": "USD" }));
    let most = Limits { payment: most, day: most, month: most };
    let issuer = CredentialIssuer {
        roots: ROOTS.clone(),
        assurance: Assurance::Ial2,
        government: true,
        needs_status: false,
        checks_crls: true,
        crl_sources: Vec::new(),
    };
    Ok(Rules {
        catalog: Arc::new(catalog?),
        agents: toml::from_str("anonymous = 'everything'").expect("it is a policy"),
        registry: Default::default(),
        operator_issuers: Default::default(),
        limits: limits::LimitsPolicy { suggested: most, customer: most, waiting: 10 },
        origin: BANK.to_owned(),
        conversations: Some(ConversationPolicy {
            description: "Help".into(),
            has_assistant: true,
            has_webhook: true,
            signed_out_a_day: 10,
        }),
        bank_contact: None,
        requires_dpop: false,
        profile: Default::default(),
        relying_party: RelyingParty::at(BANK).expect("it is an origin"),
        time_zone: jiff::tz::TimeZone::UTC,
        bank_timeout: SignedDuration::from_secs(10),
        issuers: [(from_json(json!("state")), issuer)].into(),
        seal: SEAL.clone(),
    })
}

pub(crate) static ACCESS: LazyLock<Arc<AccessTokenWithGrant>> = LazyLock::new(|| {
    let scopes: Scopes = RULES.catalog.scopes().map(|(scope, _)| scope.clone()).collect();
    let id = format!("grant_{:032}", 1);
    let end = "2030-06-01T00:00:00Z";
    Arc::new(AccessTokenWithGrant {
        token: from_json(
            json!({ "scopes": scopes, "resource": "gateway", "expires_at": end, "revoked": false }),
        ),
        family: from_json(json!({
            "id": format!("family_{:032}", 1), "grant": id, "grant_version": 1, "scopes": scopes,
            "resource": "gateway", "confidential": false, "needs_session": false,
        })),
        grant: from_json(json!({
            "id": id, "version": 1, "customer": "c", "agent": { "id": "a", "name": "A", "proven": false },
            "purpose": "", "lawful_basis": "consent", "scopes": scopes, "refused": [],
            "accounts": { "a1": "Checking", "a2": "Savings" }, "limits": RULES.limits.suggested,
            "connected_at": NOW, "expires_at": end,
        })),
        epoch: Epoch(1),
    })
});

/// A line is `PREFIX STATUS BODY`, with any `Link` header after a tab. The first whose prefix fits a request answers it.
pub(crate) struct Replies<'a>(pub(crate) &'a str);

const CUSTOMER: &str = r#"/v1/customers 200 {"name":"A","given_name":"Ada","family_name":"One","birth_date":"1990-01-01","owner_ids":["o"],"status":"active"}
/v1/accounts 200 {"data":[{"id":"a1","name":"A","owner_id":"o","status":"open"},{"id":"a2","owner_id":"o","status":"open"}]}
/v1/screenings 200 {"decision":"allow"}"#;

impl BankApi for Replies<'_> {
    async fn send(&self, request: &BankRequest) -> BankReply {
        // Nothing that an agent or the bank wrote may choose another endpoint, or add a header.
        let path = request.target.split('?').next().unwrap_or_default();
        assert!(path.starts_with("/v1/") && !path.contains("/.") && !path.contains("//"), "{request:?}");
        assert!(request.target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#'), "{request:?}");
        assert!(request.headers.iter().all(|(_, value)| !value.contains(char::is_control)), "{request:?}");

        let reply = self.0.lines().chain(CUSTOMER.lines()).find_map(|line| {
            let (prefix, rest) = line.split_once(' ')?;
            let (status, body) = rest.split_once(' ').filter(|_| request.target.starts_with(prefix))?;
            let (body, link) = body.split_once('\t').unwrap_or((body, ""));
            let headers = link.parse().into_iter().map(|link| (reqwest::header::LINK, link)).collect();
            let body = serde_json::from_str(body).unwrap_or_default();
            Some(BankReply::Answered { status: status.parse().ok()?, headers, body })
        });
        reply.unwrap_or(BankReply::Lost)
    }

    fn stamp(&self) -> RequestStamp {
        RequestStamp::new(jiff::Timestamp::UNIX_EPOCH, jiff::tz::TimeZone::UTC)
    }

    fn report_mismatch(&self, _: &str) {}
}

impl Replies<'_> {
    pub(crate) fn run<W: BankWork>(&self, work: W) -> W::Output {
        let outcome = pin!(work.run(self)).poll(&mut task::Context::from_waker(Waker::noop()));
        let outcome = if let Poll::Ready(outcome) = outcome { Some(outcome) } else { None };
        outcome.expect("this bank never makes anybody wait")
    }

    pub(crate) fn admit<W: BankWork>(&self, cleared: Cleared<W>) -> W::Output {
        self.run(cleared.into_parts().1)
    }
}

pub(crate) fn refused(refusal: Refusal) -> anyhow::Error {
    anyhow!("{:?}", refusal.body())
}

/// The one agent, in a PAP session.
pub(crate) fn caller(is_signed_in: bool) -> Caller {
    let client = ACCESS.grant.agent.id.clone();
    Caller {
        token: if is_signed_in {
            PresentedToken::Known(Arc::clone(&ACCESS))
        } else {
            PresentedToken::default()
        },
        session: Some(PapSession { client, sid: "s".into(), user: "u".into(), agent_id: None }),
        relays_approvals: true,
        ..Caller::default()
    }
}
