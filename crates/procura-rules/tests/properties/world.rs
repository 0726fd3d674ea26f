//! One customer, their agents and their bank, with operations kept in a list. The store's tests use it too.

use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll, Waker};

use jiff::{SignedDuration, Timestamp};
use procura_formats::jose::{KeySet, SigningKey};
use procura_formats::seal::SealKey;
use procura_formats::webauthn::RelyingParty;
use procura_formats::{Digest, base64url};
use procura_rules::app_key::{AppKey, AppSignature};
use procura_rules::bank::{BankApi, BankReply, BankRequest, BankWork};
use procura_rules::catalog::{CatalogContext, RequestStamp};
use procura_rules::grant::Epoch;
use procura_rules::intent::IntentKey;
use procura_rules::limits::{self, DAY, Limits, MONTH, SpendingTotals, Spent};
use procura_rules::mandate::{Mandate, MandateUsage, WEEK};
use procura_rules::money::{Currency, Money};
use procura_rules::operation::{
    ApprovalSignature, AttemptDecision, AttemptPlan, Batch, LaunchParts, Operation, OperationStep,
    RecentPayments, RevisionDraft,
};
use procura_rules::session::PapSession;
use procura_rules::source::SourceFile;
use procura_rules::token::AccessTokenWithGrant;
use procura_rules::{
    Call, Caller, Catalog, Channel, Code, Decision, FamilyId, GrantId, OperationId, PresentedToken, Rules,
    WriteDecision, WriteHistory, decide,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// 2030-01-01T00:00:00Z.
pub(crate) const START: Timestamp = Timestamp::constant(1_893_456_000, 0);
/// In cents: for one payment, a day and 30 days.
pub(crate) const AGENT_LIMITS: [i64; 3] = [6, 10, 24];
pub(crate) const CUSTOMER_LIMITS: [i64; 3] = [6, 14, 32];

static KEY: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::generate().unwrap());
pub(crate) static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let catalog = Catalog::load(
        SourceFile { name: "catalog", text: include_str!("catalog.toml") },
        CatalogContext { services: &["bank"], ..CatalogContext::default() },
    );
    Rules {
        catalog: Arc::new(catalog.unwrap()),
        agents: Default::default(),
        registry: of(
            json!({ "version": 0, "read_only": false, "agents": {}, "tiers": { "domain": { "scopes": "everything" } } }),
        ),
        operator_issuers: Default::default(),
        limits: limits::LimitsPolicy {
            suggested: limits(AGENT_LIMITS),
            customer: limits(CUSTOMER_LIMITS),
            waiting: 100,
        },
        origin: "https://bank.example".into(),
        conversations: None,
        bank_contact: None,
        requires_dpop: false,
        profile: Default::default(),
        relying_party: RelyingParty::at("https://bank.example").unwrap(),
        time_zone: jiff::tz::TimeZone::UTC,
        bank_timeout: SignedDuration::from_secs(10),
        issuers: Default::default(),
        seal: SealKey::from_text(&SealKey::generate_text()).unwrap(),
    }
});

/// The same cases on every run, and no file of failures.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Mostly waits that add up to the edge of a window, or to a second on either side of it.
pub(crate) fn wait() -> impl Strategy<Value = SignedDuration> {
    let second = SignedDuration::from_secs(1);
    let waits =
        [SignedDuration::ZERO, second, DAY - second, DAY, DAY * 6, WEEK - second, DAY * 23, MONTH - second];
    prop_oneof![3 => Just(SignedDuration::ZERO), 5 => prop::sample::select(waits.to_vec())]
}

pub(crate) fn of<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub(crate) fn cents(cents: i64) -> Money {
    Money::new(cents, Currency::parse("USD").unwrap())
}

fn limits([payment, day, month]: [i64; 3]) -> Limits {
    Limits { payment: cents(payment), day: cents(day), month: cents(month) }
}

pub(crate) fn payment(amount: i64, key: Option<usize>) -> Value {
    let (amount, key) = (cents(amount).decimal(), key.map(|key| key.to_string()));
    json!({ "from_account": "checking", "payee": "grocer", "amount": amount, "currency": "USD", "idempotency_key": key })
}

/// A sign-in with every scope, which outlasts every test.
pub(crate) fn access(domain: &str) -> AccessTokenWithGrant {
    let (id, scopes, end) = (GrantId::random(), ["read", "pay"], START + MONTH * 100);
    AccessTokenWithGrant {
        token: of(json!({ "scopes": scopes, "resource": "gateway", "expires_at": end, "revoked": false })),
        family: of(json!({
            "id": FamilyId::random(), "grant": id, "grant_version": 1, "scopes": scopes, "resource": "gateway",
            "confidential": false, "needs_session": false,
        })),
        grant: of(json!({
            "id": id, "version": 1, "customer": "ada", "purpose": "", "lawful_basis": "consent",
            "agent": { "id": format!("https://{domain}/client"), "name": "", "domain": domain, "proven": true },
            "scopes": scopes, "refused": [], "accounts": { "checking": "Checking", "savings": "Savings" },
            "limits": limits(AGENT_LIMITS), "connected_at": START, "expires_at": end,
        })),
        epoch: Epoch(1),
    }
}

pub(crate) fn caller(access: &AccessTokenWithGrant) -> Caller {
    let session = PapSession {
        client: access.grant.agent.id.clone(),
        sid: "s".into(),
        user: "u".into(),
        agent_id: None,
    };
    let token = PresentedToken::Known(Arc::new(access.clone()));
    Caller { token, session: Some(session), relays_approvals: true, ..Caller::default() }
}

/// What the bank does with a payment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reply {
    #[default]
    Accepts,
    Refuses,
    IsSilent,
}

pub(crate) fn reply() -> impl Strategy<Value = Reply> {
    prop::sample::select(vec![Reply::Accepts, Reply::Refuses, Reply::IsSilent])
}

#[derive(Default)]
pub(crate) struct TestBank {
    pub(crate) fee: i64,
    pub(crate) reply: Reply,
    pub(crate) payments: Mutex<Vec<BankRequest>>,
}

impl BankApi for TestBank {
    async fn send(&self, request: &BankRequest) -> BankReply {
        let (mut status, route) = (200, request.target.split(['/', '?']).nth(1).unwrap());
        let body = match route {
            "customers" => json!({ "name": "Ada", "status": "active" }),
            "accounts" => {
                ["checking", "savings", "private"].map(|id| json!({ "id": id, "owner": "ada" })).into()
            }
            "quotes" => json!({ "name": "Grocer", "fee": self.fee }),
            _ => json!({ "id": "1", "status": "sent", "key": request.target.rsplit('=').next() }),
        };
        if route == "payments" {
            self.payments.lock().unwrap().extend(request.body.is_some().then(|| request.clone()));
            match self.reply {
                Reply::Accepts => {}
                Reply::Refuses => status = 422,
                Reply::IsSilent => return BankReply::Lost,
            }
        }
        BankReply::Answered { status, headers: Default::default(), body }
    }

    fn stamp(&self) -> RequestStamp {
        RequestStamp::new(jiff::Timestamp::UNIX_EPOCH, jiff::tz::TimeZone::UTC)
    }

    fn report_mismatch(&self, what: &str) {
        panic!("{what}");
    }
}

impl TestBank {
    pub(crate) fn run<W: BankWork>(&self, work: W) -> W::Output {
        match pin!(work.run(self)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output,
            Poll::Pending => panic!("this bank makes nobody wait"),
        }
    }
}

/// The model: money that left, or may have, as the bank saw it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Paid {
    pub(crate) at: Timestamp,
    pub(crate) agent: usize,
    pub(crate) cents: i64,
    pub(crate) is_mandated: bool,
    /// Without the fee.
    pub(crate) amount: i64,
    pub(crate) is_unknown: bool,
}

pub(crate) struct World {
    pub(crate) now: Timestamp,
    pub(crate) agents: [AccessTokenWithGrant; 2],
    pub(crate) bank: TestBank,
    pub(crate) ledger: Vec<Paid>,
    pub(crate) operations: Vec<Operation>,
    /// All that a store would have been given.
    pub(crate) steps: Vec<OperationStep>,
}

impl World {
    pub(crate) fn new() -> Self {
        let (agents, (bank, ledger, operations, steps)) =
            (["a.example", "b.example"].map(access), Default::default());
        Self { now: START, agents, bank, ledger, operations, steps }
    }

    /// By the model. A payment that is exactly as old as the window is out of it.
    pub(crate) fn paid(&self, window: SignedDuration, counts: impl Fn(&Paid) -> bool) -> i64 {
        self.ledger
            .iter()
            .filter(|paid| counts(paid) && self.now < paid.at + window)
            .map(|paid| paid.cents)
            .sum()
    }

    /// Returns the operation's place in the list.
    pub(crate) fn apply(&mut self, step: OperationStep) -> usize {
        let operation = step.operation().clone();
        self.steps.push(step);
        let place = self.operations.iter().position(|known| known.id() == operation.id());
        match place {
            Some(place) => self.operations[place] = operation,
            None => self.operations.push(operation),
        }
        place.unwrap_or(self.operations.len() - 1)
    }

    pub(crate) fn offer(&mut self, draft: RevisionDraft) -> usize {
        let jws = KEY.sign(RevisionDraft::TYPE, draft.claims()).unwrap();
        self.apply(draft.signed(jws))
    }

    /// A write. Fails with its refusal, unless it leads to an operation.
    pub(crate) fn call(
        &mut self,
        agent: usize,
        action: &str,
        arguments: Value,
        approval: Option<Value>,
    ) -> Result<usize, Code> {
        let call = Call { channel: Channel::Rest, action: action.into(), arguments: Ok(arguments), approval };
        let mut decision = decide(&RULES, &caller(&self.agents[agent]), &call, None, self.now);
        if let Decision::LookUp(cleared) = decision {
            decision = self.bank.run(cleared.into_parts().1).decide(self.now);
        }
        let write = match decision {
            Decision::Write(write) => write,
            Decision::Refuse(answer) => return Err(answer.result.unwrap_err().code()),
            other => panic!("{other:?}"),
        };
        let own = || self.operations.iter().filter(|operation| *operation.grant() == write.grant().id);
        let earlier = own().rfind(|operation| match write.idempotency_key() {
            Some(key) => operation.idempotency_key() == Some(key),
            None => {
                operation.fingerprint() == write.fingerprint() && operation.repeats_until() > Some(self.now)
            }
        });
        let history = WriteHistory {
            earlier: earlier.cloned(),
            named: own().find(|operation| write.names().as_ref() == Some(operation.id())).cloned(),
            totals: self.totals(agent),
            similar: self.similar(&write.repeat_keys()),
            mandates: own().filter_map(|operation| Mandate::new(operation, self.usage(operation))).collect(),
            ..WriteHistory::default()
        };
        match write.decide(history, &KeySet::default(), OperationId::random()).0 {
            WriteDecision::Offer(draft) => Ok(self.offer(*draft)),
            WriteDecision::Advance(step) => Ok(self.apply(*step)),
            WriteDecision::Answer(answer) => match answer.about {
                Some(about) => Ok(self.operations.iter().position(|known| known.id() == about.id()).unwrap()),
                None => Err(answer.result.unwrap_err().code()),
            },
        }
    }

    /// The customer opens the page, which warns of a repeat as things stand.
    pub(crate) fn open_page(&mut self, place: usize) {
        let operation = self.operations[place].clone();
        let similar = self.similar(&operation.repeat_keys());
        if let Some(draft) = operation.update_duplicate_warning(&RULES, &similar, self.now) {
            self.offer(draft);
        }
    }

    /// The customer signs. False if that is not taken.
    pub(crate) fn approve(&mut self, place: usize) -> bool {
        let operation = self.operations[place].clone();
        let signature = base64url::encode(KEY.sign_bytes(operation.revision().hash.as_bytes()).unwrap());
        let key =
            AppKey { customer: operation.customer().clone(), key: KEY.public().clone(), added_at: START };
        let (intent_key, key_id) = (IntentKey::generate(&RULES, &key.customer).unwrap(), key.id());
        let batch = Batch::of_one(&operation);
        let signed = operation.approve(
            &RULES,
            &ApprovalSignature::App(AppSignature { key_id, signature }, vec![key]),
            &batch,
            self.now,
        );
        signed.map(|signed| self.apply(signed.record(&RULES, &KEY, &intent_key).unwrap())).is_ok()
    }

    /// The first agent proposes a mandate with these caps, and the customer signs it.
    pub(crate) fn sign_mandate(
        &mut self,
        [payment, week, month, budget]: [i64; 4],
        uses: u32,
        allow_repeats: bool,
    ) {
        let [payment, week, month, budget] = [payment, week, month, budget].map(|cap| cents(cap).decimal());
        let terms = json!({
            "action": "pay", "from_account": "checking", "payees": ["grocer"], "currency": "USD", "ends_on": "2030-03-31",
            "per_payment": payment, "per_week": week, "per_month": month, "budget": budget, "uses": uses, "allow_repeats": allow_repeats,
        });
        let place = self.call(0, "propose_mandate", terms, None).unwrap();
        assert!(self.approve(place));
    }

    /// One attempt, from its look-ups to the bank's reply. False if nothing was sent.
    pub(crate) fn perform(&mut self, place: usize) -> bool {
        let operation = self.operations[place].clone();
        let agent = usize::from(*operation.grant() != self.agents[0].grant.id);
        let AttemptPlan::Recheck(cleared) =
            operation.prepare(&RULES, &self.agents[agent].grant, Epoch(1), None, self.now)
        else {
            return false;
        };
        let (is_first, is_mandated) = (operation.sent_at().is_none(), operation.mandate().is_some());
        let LaunchParts { step, attempt, .. } = match self.bank.run(cleared.into_parts().1).start(
            operation.clone(),
            &self.recent(agent, &operation),
            self.now,
        ) {
            AttemptDecision::Send(launch) => launch.into_parts(),
            AttemptDecision::Revise(draft) => {
                self.offer(*draft);
                return false;
            }
            AttemptDecision::Stop(step) => {
                self.apply(*step);
                return false;
            }
            AttemptDecision::Leave => return false,
        };
        self.apply(step);
        let news = self.bank.run(attempt);
        if is_first && self.bank.reply != Reply::Refuses {
            let sent = self.bank.payments.lock().unwrap().last().unwrap().body.clone().unwrap();
            let sent: Value = serde_json::from_str(&sent).unwrap();
            let amount = sent["amount"].as_i64().unwrap();
            let cents = amount + sent["fee"].as_i64().unwrap();
            let is_unknown = self.bank.reply == Reply::IsSilent;
            self.ledger.push(Paid { at: self.now, agent, cents, is_mandated, amount, is_unknown });
        }
        if let Some(step) = self.operations[place].clone().apply_bank_update(&RULES, news, self.now) {
            self.apply(step);
        }
        true
    }

    pub(crate) fn recent(&self, agent: usize, operation: &Operation) -> RecentPayments {
        RecentPayments { totals: self.totals(agent), similar: self.similar(&operation.repeat_keys()) }
    }

    fn similar(&self, keys: &[Digest]) -> Vec<Operation> {
        let is_under_key = |operation: &&Operation| {
            operation.repeat_key().is_some_and(|(key, until)| keys.contains(&key) && self.now < until)
        };
        self.operations.iter().filter(is_under_key).cloned().collect()
    }

    /// As the store adds them up: from what each operation says of itself.
    pub(crate) fn totals(&self, agent: usize) -> SpendingTotals {
        let spent = |counts: &dyn Fn(&Operation) -> bool| {
            let [day, month] = [DAY, MONTH].map(|window| {
                self.debits(|operation| counts(operation) && operation.sent_at() > Some(self.now - window))
                    .sum()
            });
            Spent { day, month }
        };
        SpendingTotals {
            agent: spent(&|operation| *operation.grant() == self.agents[agent].grant.id),
            customer: spent(&|_| true),
        }
    }

    fn usage(&self, mandate: &Operation) -> MandateUsage {
        let since = |start| {
            self.debits(move |each| each.charge().is_some_and(|(id, at)| id == mandate.id() && at > start))
        };
        let [week, month, total] =
            [self.now - WEEK, self.now - MONTH, Timestamp::MIN].map(|start| since(start).sum());
        MandateUsage { week, month, total, uses: since(Timestamp::MIN).count().try_into().unwrap() }
    }

    fn debits(&self, counts: impl Fn(&Operation) -> bool) -> impl Iterator<Item = i64> {
        self.operations
            .iter()
            .filter(move |each| counts(each))
            .filter_map(|each| Some(each.debit()?.minor_units()))
    }
}
