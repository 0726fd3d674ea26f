//! One call from its arguments to its outcome, against a bank whose replies are part of the input.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{self, Poll, Waker};

use anyhow::{Context, Result, anyhow, bail};
use jiff::SignedDuration;
use procura_formats::openid4vp::PresentationResponse;
use procura_formats::webauthn::RelyingParty;
use procura_formats::{base64url, json};
use procura_rules::app_key::{AppKey, AppSignature};
use procura_rules::bank::{BankApi, BankReply, BankRequest, BankWork, CustomerLookup};
use procura_rules::catalog::Assurance;
use procura_rules::catalog::{CatalogContext, RequestStamp};
use procura_rules::grant::Epoch;
use procura_rules::intent::IntentKey;
use procura_rules::limits::{self, Limits};
use procura_rules::operation::{
    ApprovalSignature, AttemptDecision, AttemptPlan, Batch, LaunchParts, Operation, OperationState,
    RecentPayments,
};
use procura_rules::proof::{CredentialIssuer, ProofChallenge};
use procura_rules::session::PapSession;
use procura_rules::source::SourceFile;
use procura_rules::token::AccessTokenWithGrant;
use procura_rules::{
    Call, Caller, Catalog, Channel, Cleared, Decision, OperationId, PresentedToken, Refusal, Rules, Scopes,
    WriteDecision, WriteHistory, decide,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::credentials::BINDING;
use crate::fixtures::{BANK, CATALOG, NOW};
use crate::parser::{lines, round_trip};
use crate::recipe::{self, KEYS, ROOTS, SEAL};

fn from_json<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("it is of that type")
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let catalog = Catalog::load(
        SourceFile { name: "catalog", text: CATALOG },
        CatalogContext { services: &["bank"], issuers: &["state"], ..CatalogContext::default() },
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
    Rules {
        catalog: Arc::new(catalog.expect("it is sound")),
        agents: toml::from_str("anonymous = 'everything'").expect("it is a policy"),
        registry: Default::default(),
        operator_issuers: Default::default(),
        limits: limits::LimitsPolicy { suggested: most, customer: most, waiting: 10 },
        origin: BANK.to_owned(),
        conversations: None,
        bank_contact: None,
        requires_dpop: false,
        profile: Default::default(),
        relying_party: RelyingParty::at(BANK).expect("it is an origin"),
        time_zone: jiff::tz::TimeZone::UTC,
        bank_timeout: SignedDuration::from_secs(10),
        issuers: [(from_json(json!("state")), issuer)].into(),
        seal: SEAL.clone(),
    }
});

static ACCESS: LazyLock<Arc<AccessTokenWithGrant>> = LazyLock::new(|| {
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
struct Replies<'a>(&'a str);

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
    fn run<W: BankWork>(&self, work: W) -> W::Output {
        let outcome = pin!(work.run(self)).poll(&mut task::Context::from_waker(Waker::noop()));
        let outcome = if let Poll::Ready(outcome) = outcome { Some(outcome) } else { None };
        outcome.expect("this bank never makes anybody wait")
    }

    fn admit<W: BankWork>(&self, cleared: Cleared<W>) -> W::Output {
        self.run(cleared.into_parts().1)
    }
}

fn refused(refusal: Refusal) -> anyhow::Error {
    anyhow!("{:?}", refusal.body())
}

/// A line each: the action, its arguments, and an approval to relay. The bank's replies follow.
pub(super) fn call(input: &[u8]) -> Result<()> {
    let [action, arguments, approval, replies] = lines(input)?;
    let arguments = json::strict(arguments.as_bytes())?;
    let approval = json::strict(approval.as_bytes()).ok();
    let client = ACCESS.grant.agent.id.clone();
    let caller = Caller {
        token: PresentedToken::Known(Arc::clone(&ACCESS)),
        session: Some(PapSession { client, sid: "s".into(), user: "u".into(), agent_id: None }),
        relays_approvals: true,
        ..Caller::default()
    };
    let call = Call { channel: Channel::Rest, action: action.to_owned(), arguments: Ok(arguments), approval };
    let bank = Replies(replies);
    let mut decision = decide(&RULES, &caller, &call, None, NOW);
    let verdict = loop {
        match decision {
            Decision::LookUp(cleared) => decision = bank.admit(cleared).decide(NOW),
            Decision::Write(write) => {
                break write.decide(WriteHistory::default(), &KEYS, OperationId::random()).0;
            }
            Decision::Read(cleared) => {
                return bank.admit(cleared).or_else(|answer| answer.result).map(drop).map_err(refused);
            }
            Decision::Refuse(answer) => return answer.result.map(drop).map_err(refused),
            Decision::ListOperations(listing) => {
                return listing.decide(&[]).result.map(drop).map_err(refused);
            }
            Decision::Inspect(_)
            | Decision::List(_)
            | Decision::DescribeAccess(_)
            | Decision::RequestAccess(_)
            | Decision::Cancel(_)
            | Decision::Disconnect(_) => return Ok(()),
        }
    };
    let draft = match verdict {
        WriteDecision::Offer(draft) => draft,
        WriteDecision::Answer(answer) => return answer.result.map(drop).map_err(refused),
        WriteDecision::Advance(_) => bail!("there was nothing to advance"),
    };
    assert!(draft.claims().agrees_with_itself());
    let jws = format!(
        "{}.{}.",
        base64url::encode(r#"{"alg":"ES256"}"#),
        base64url::encode(json!(draft.claims()).to_string())
    );
    let (operation, entries) = draft.signed(jws).into_parts();
    entries.iter().for_each(|entry| round_trip(&entry.event));
    assert!(operation.revision().is(operation.revision().hash));
    perform(approve(operation)?, &bank)
}

fn approve(operation: Operation) -> Result<Operation> {
    if *operation.state(NOW) != OperationState::Proposed {
        return Ok(operation);
    }
    let key = recipe::signing_key();
    let customer = ACCESS.grant.customer.clone();
    let signature = base64url::encode(key.sign_bytes(operation.revision().hash.as_bytes())?);
    let intent_key = IntentKey::generate(&RULES, &customer)?;
    let key_id = key.public().thumbprint();
    let enrolled = AppKey { customer, key: key.public().clone(), added_at: NOW };
    let batch = Batch::of_one(&operation);
    let signed = operation.approve(
        &RULES,
        &ApprovalSignature::App(AppSignature { key_id, signature }, vec![enrolled]),
        &batch,
        NOW,
    )?;
    Ok(signed.record(&RULES, &key, &intent_key)?.into_parts().0)
}

fn perform(operation: Operation, bank: &Replies<'_>) -> Result<()> {
    let AttemptPlan::Recheck(cleared) = operation.prepare(&RULES, &ACCESS.grant, ACCESS.epoch, None, NOW)
    else {
        assert!(
            operation.signed_mandate().is_some_and(|mandate| mandate.is_standing()),
            "what was just approved cannot be sent"
        );
        return Ok(());
    };
    let AttemptDecision::Send(launch) =
        bank.admit(*cleared).start(operation, &RecentPayments::default(), NOW)
    else {
        bail!("the bank stopped it");
    };
    let LaunchParts { step, attempt, .. } = launch.into_parts();
    let step =
        step.into_parts().0.apply_bank_update(&RULES, bank.run(attempt), NOW).expect("any reply moves it on");
    round_trip(step.operation().stored_state());
    if let Some(cleared) = step.operation().status_lookup(&RULES, NOW) {
        step.into_parts().0.apply_bank_update(&RULES, bank.admit(cleared), NOW);
    }
    Ok(())
}

/// A wallet's response, held against the customer. The bank's replies follow it.
pub(super) fn proof(input: &[u8]) -> Result<()> {
    let [response, replies] = lines(input)?;
    let Some(PresentationResponse::Plain { query, presentation }) =
        PresentationResponse::of_data(&json::strict(response.as_bytes())?)
    else {
        bail!("no presentation");
    };
    let grant = &ACCESS.grant;
    let challenge: ProofChallenge = from_json(json!({
        "grant": grant.id, "customer": grant.customer, "requirement": "identification", "key": "",
        "asked_by": { "Page": OperationId::random() }, "expires_at": grant.expires_at, "used": false,
    }));
    let examined =
        challenge.examine(&RULES, Some(&query), &presentation, &BINDING, NOW).ok().context("unsound")?;
    let customer =
        Replies(replies).admit(CustomerLookup::clear(&RULES, &grant.customer, NOW)).map_err(refused)?;
    let checked = examined.check_status(None, NOW).ok().context("its status is unknown")?;
    let accepted = checked.conclude(&[], &customer, NOW).ok().context("not the customer's")?;
    accepted.proof().identification(&SEAL).expect("what was sealed can be opened");
    Ok(())
}
