//! The findings that the gateway would never earn. Each test writes the records that a faulty gateway would.

use procura_evidence::{Finding, KeyPurpose};
use procura_formats::Digest;
use procura_rules::mandate::{MandateMove, SignedMove};
use procura_rules::money::Money;
use procura_rules::operation::{OperationState, RevisionClaims, RevisionDraft};
use procura_rules::record::{CallRecord, Event, RecordEntry};
use procura_rules::retention::ErasureBatch;
use procura_rules::token::FamilyEnd;
use procura_rules::{FamilyId, OperationId};
use procura_service::packages::PackageScope;
use serde_json::json;

use crate::evidence::{STAFF, id_of};
use crate::mandates::{keyed, limits};
use crate::world::{ALL_SCOPES, Backend, World, payment};

on_both_stores!(
    a_payment_is_held_against_its_own_sign_in,
    a_mandate_serves_another_sign_in_only_by_a_signed_move,
);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_erasure_cannot_hide_what_has_just_happened() {
    let (forger, _) = Forger::start().await;
    let chain = forger.world.chain("cust-1001").await;
    let customer = forger.terms.customer.clone();
    let lot = ErasureBatch {
        numbers: [forger.world.read().await.head(&chain).await.unwrap().length].into(),
        ..ErasureBatch::default()
    };
    let mut tx = forger.world.store().begin(&customer).await.unwrap();
    tx.erase(&STAFF, &chain, Some(&customer), &lot, false, forger.world.now()).await.unwrap();
    tx.commit().await.unwrap();
    let refused = forger.world.services().await.packages.export(&STAFF, forger.grant()).await.err().unwrap();
    assert!(refused.to_string().contains("erased within 30 days"));
}

/// Writes records that no sound gateway would, on the pattern of one honest mandate and a payment under it.
struct Forger {
    world: World,
    pattern: RecordEntry,
    terms: RevisionClaims,
    mandate: OperationId,
    honest: Vec<Event>,
}

impl Forger {
    async fn start() -> (Self, crate::world::Pair) {
        Self::start_on(Backend::Sqlite).await
    }

    async fn start_on(store: Backend) -> (Self, crate::world::Pair) {
        let world = World::start(store).await;
        let pair = world.connect("cust-1001").await;
        let mandate = pair
            .propose("propose_mandate", &limits(&json!({ "budget": "30.00", "per_payment": "20.00" })))
            .await;
        pair.approve(&mandate).await;
        pair.call("pay_payee", &keyed("15.00")).await;
        let entries = world.entries(&world.chain("cust-1001").await).await;
        let terms = entries.iter().rev().find_map(|entry| {
            if let Event::Revision { jws, .. } = &entry.event { RevisionClaims::recorded(jws) } else { None }
        });
        let pattern = entries[0].clone();
        let honest = entries.into_iter().map(|entry| entry.event).collect();
        (Self { world, pattern, terms: terms.unwrap(), mandate: id_of(&mandate), honest }, pair)
    }

    async fn record(&self, event: Event) {
        self.world
            .store()
            .record(&RecordEntry::new(self.pattern.actors.clone(), event, self.world.now()))
            .await
            .unwrap();
    }

    async fn offer(&self, cents: i64, change: impl FnOnce(&mut RevisionClaims)) -> (OperationId, Digest) {
        let mut terms = RevisionClaims { operation_id: OperationId::random(), ..self.terms.clone() };
        let payment = terms.payment.as_mut().unwrap();
        (payment.amount, payment.debit) = [Money::new(cents, payment.amount.currency()); 2].into();
        terms.terms["amount"] = payment.amount.decimal().into();
        change(&mut terms);
        let jws = self.world.key(KeyPurpose::Revision).sign(RevisionDraft::TYPE, &terms).unwrap();
        let offered = (terms.operation_id.clone(), Digest::of(&jws));
        self.record(Event::Revision { operation: terms.operation_id, jws, waits: false }).await;
        offered
    }

    async fn send(&self, operation: OperationId) {
        self.record(Event::Attempt {
            operation,
            number: 1,
            request: Digest::ZERO,
            proof: None,
            sign_in: None,
        })
        .await;
    }

    async fn pay_under_mandate(&self, cents: i64, change: impl FnOnce(&mut RevisionClaims)) -> OperationId {
        let (operation, revision) = self.offer(cents, change).await;
        self.record(Event::Mandated {
            operation: operation.clone(),
            revision,
            mandate: self.mandate.clone(),
            agent_signature: None,
        })
        .await;
        self.send(operation.clone()).await;
        operation
    }

    /// Sends the next payment under the mandate for this sign-in.
    async fn pay_for(&self, family: &FamilyId, cents: i64) {
        let operation = self.pay_under_mandate(cents, |_| {}).await;
        let sign_in = Some(family.clone());
        self.record(Event::Attempt { operation, number: 2, request: Digest::ZERO, proof: None, sign_in })
            .await;
    }

    async fn latest_sign_in(&self) -> FamilyId {
        let entries = self.world.entries(&self.world.chain("cust-1001").await).await;
        let family = |entry: RecordEntry| {
            if let Event::Consent { family, .. } = entry.event { Some(family) } else { None }
        };
        entries.into_iter().rev().find_map(family).unwrap()
    }

    fn grant(&self) -> PackageScope {
        PackageScope::Grant(self.terms.grant.clone())
    }

    /// The finding on the latest operation.
    async fn expect(&self, finding: Finding, reason: &str) {
        let judged =
            Box::pin(self.world.export(self.grant())).await.verify().unwrap().judgements.pop().unwrap();
        assert!(
            judged.finding == finding && judged.reasons.join(" ").contains(reason),
            "{reason}: {judged:?}"
        );
    }

    fn honest(&self, kind: &str) -> Event {
        self.honest.iter().rfind(|event| event.kind().as_str() == kind).unwrap().clone()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_was_done_beyond_the_authority_given_is_found_to_be() {
    let (forger, pair) = Forger::start().await;
    let beyond = Finding::BeyondAuthority;
    let performed = forger.pay_under_mandate(100, |_| {}).await;
    forger.expect(Finding::InsideMandate, "standing mandate").await;
    let Event::Outcome { state: state @ OperationState::Performed(_), .. } = forger.honest("outcome") else {
        panic!()
    };
    forger.record(Event::Outcome { operation: performed, state }).await;
    forger.expect(beyond, "report another amount").await;

    forger.pay_under_mandate(1, |terms| terms.scope = procura_rules::Scope::parse("loans:write")).await;
    forger.expect(beyond, "had not allowed the agent").await;
    forger
        .pay_under_mandate(1, |terms| {
            terms.account = procura_rules::AccountId::parse("chk-1002");
            terms.payment.as_mut().unwrap().account = terms.account.clone().unwrap();
        })
        .await;
    forger.expect(beyond, "mandate is for another account. The customer had not shared this account").await;
    forger
        .pay_under_mandate(1, |terms| {
            terms.merchant.as_mut().unwrap().id = Some("thief".to_owned());
            terms.payment.as_mut().unwrap().payee = "thief".to_owned();
        })
        .await;
    forger.expect(beyond, "does not name this payee").await;
    forger.pay_under_mandate(1398, |_| {}).await;
    forger.expect(beyond, "more than was left").await;
    forger.pay_under_mandate(199_900, |_| {}).await;
    forger.expect(beyond, "for one payment").await;

    forger
        .send(
            forger
                .offer(199_900, |terms| terms.needs = procura_rules::catalog::RequiredApproval::None)
                .await
                .0,
        )
        .await;
    forger.expect(beyond, "without the approval that it needs").await;
    forger.send(forger.offer(199_900, |_| {}).await.0).await;
    forger.expect(beyond, "limit of 5,000.00 USD for 24 hours").await;

    pair.press("Disconnect").await;
    forger.pay_under_mandate(1, |_| {}).await;
    forger.expect(Finding::AfterNotice, "after the customer had turned the agent off").await;
    forger.expect(Finding::AfterNotice, "The mandate had been ended").await;
    forger.world.advance("2400h");
    forger.pay_under_mandate(1, |_| {}).await;
    forger.expect(Finding::AfterNotice, "outside the mandate's dates").await;
    forger.expect(Finding::AfterNotice, "access had expired").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_key_signs_only_while_it_is_enrolled_and_the_terms_are_open() {
    let (forger, pair) = Forger::start().await;
    let mut form = pair
        .open(pair.propose("pay_payee", &payment("25.00")).await.at("/approval/url"))
        .await
        .form("Approve")
        .unwrap();
    let mut sign = async |expires_in: i64| {
        let (operation, revision) =
            forger.offer(100, |terms| terms.exp = forger.world.now().as_second() + expires_in).await;
        form.data.insert("challenge".to_owned(), revision.to_string());
        let assertion = pair
            .customer
            .use_passkey(form.clone())
            .unwrap()
            .fields
            .into_iter()
            .collect::<serde_json::Value>();
        forger
            .record(Event::Approval {
                operation: operation.clone(),
                revision,
                batch: Vec::new(),
                assertion: serde_json::from_value(assertion).unwrap(),
            })
            .await;
        forger.send(operation).await;
    };
    sign(600).await;
    forger.expect(Finding::Signed, "signed these exact terms").await;
    sign(-1).await;
    forger.expect(Finding::BeyondAuthority, "had expired when they were signed").await;
    pair.press("I lost my phone").await;
    sign(600).await;
    forger.expect(Finding::BeyondAuthority, "had already been removed").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn records_that_disagree_make_no_package() {
    let (forger, pair) = Forger::start().await;
    pair.pay(&payment("25.00")).await;
    let chain = forger.world.chain("cust-1001").await;
    let forger = Forger {
        honest: forger.world.entries(&chain).await.into_iter().map(|entry| entry.event).collect(),
        ..forger
    };
    let services = forger.world.services().await;
    let head = forger.world.read().await.head(&chain).await.unwrap();
    for case in 0..13 {
        forger.world.cut_back(&chain, head).await;
        let id = OperationId::random();
        if let (9, Event::Call(call)) = (case, forger.honest("call")) {
            forger.record(Event::Call(CallRecord { operation: Some(id.clone()), ..call })).await;
        }
        let change = |terms: &mut RevisionClaims| match case {
            0 => terms.agent.id = procura_rules::ClientId::random(),
            1 => terms.customer = procura_rules::CustomerId::parse("cust-1002").unwrap(),
            2 => terms.terms["amount"] = "9.00".into(),
            9 => terms.operation_id = id,
            3 => terms.payment.as_mut().unwrap().payee = "thief".to_owned(),
            _ => {}
        };
        let (operation, revision) = forger.offer(100, change).await;
        // Each of these is sound, and belongs to another operation.
        let borrowed =
            match (case, forger.honest("approval"), forger.honest("receipt"), forger.honest("mandated")) {
                (4, Event::Approval { assertion, .. }, ..) => {
                    Some(Event::Approval { operation, revision, batch: Vec::new(), assertion })
                }
                (12, Event::Approval { revision: signed, assertion, .. }, ..) => {
                    Some(Event::Approval { operation, revision, batch: vec![signed], assertion })
                }
                (5, _, Event::Receipt { jws, .. }, _) => Some(Event::Receipt { operation, jws }),
                (6, .., Event::Mandated { revision, mandate, .. }) => {
                    Some(Event::Mandated { operation, revision, mandate, agent_signature: None })
                }
                (7, ..) => Some(Event::Mandated {
                    operation,
                    revision,
                    mandate: OperationId::random(),
                    agent_signature: None,
                }),
                (10, ..) => {
                    if let Event::Intent { layers, .. } = forger.honest("intent") {
                        Some(Event::Intent { operation, layers })
                    } else {
                        None
                    }
                }
                (8, ..) => Some(forger.honest("revision")),
                _ => None,
            };
        if let Some(event) = borrowed {
            forger.record(event).await;
        }
        if case == 11 {
            let stranger = procura_rules::CustomerId::parse("cust-1002");
            let event = Event::Lapse;
            forger
                .world
                .store()
                .record(&STAFF.record_of(event, chain.clone(), stranger.as_ref(), forger.world.now()))
                .await
                .unwrap();
        }
        let expected = [
            "another operation, agent or customer",
            "another operation, agent or customer",
            "disagree with themselves",
            "disagree with themselves",
            "no passkey of the customer's",
            "the receipt disagrees",
            "other terms than the bank offered",
            "no terms for",
            "had already been sent",
            "another amount than the agent asked",
            "Verifiable Intent disagrees",
            "another kind, chain or customer",
            "not among those that were signed together",
        ];
        let refused = services.packages.export(&STAFF, forger.grant()).await.err().unwrap().to_string();
        assert!(refused.contains(expected[case]), "{case}: {refused}");
    }
}

async fn a_payment_is_held_against_its_own_sign_in(store: Backend) {
    let (forger, pair) = Forger::start_on(store).await;
    let beyond = Finding::BeyondAuthority;
    let first = forger.latest_sign_in().await;
    forger.pay_for(&first, 100).await;
    forger.expect(Finding::InsideMandate, "standing mandate").await;
    let little = |form: &mut procura_sandbox::browser::Form| {
        form.set("account", "sav-1001").set("days", "1");
        form.fields.push(("scope".to_owned(), "payments:write".to_owned()));
        form.set("payment_limit", "1.00").set("day_limit", "1.00").set("month_limit", "1.00");
    };
    pair.clone()
        .sign_in("accounts:read", |form| {
            form.untick("payments:write");
        })
        .await;
    let read_only = forger.latest_sign_in().await;
    pair.clone().sign_in(ALL_SCOPES, little).await;
    let narrow = forger.latest_sign_in().await;
    let wide = |form: &mut procura_sandbox::browser::Form| {
        form.set("account", "chk-1001").set("days", "90");
        form.fields.push(("scope".to_owned(), "payments:write".to_owned()));
        form.set("payment_limit", "100").set("day_limit", "100").set("month_limit", "100");
    };
    pair.clone().sign_in(ALL_SCOPES, wide).await;

    // The first sign-in's own consent and the latest both allow this, but those in between did not.
    forger.pay_for(&first, 100).await;
    forger.expect(beyond, "had not shared this account with this sign-in").await;
    forger.expect(beyond, "had not allowed this sign-in").await;
    forger.pay_for(&narrow, 60).await;
    forger.expect(beyond, "had not shared this account with this sign-in").await;
    forger.pay_for(&narrow, 60).await;
    forger.expect(beyond, "over this sign-in's limit of 1.00 USD for 24 hours").await;
    forger.pay_for(&read_only, 1).await;
    forger.expect(beyond, "had not allowed this sign-in").await;
    forger.pay_for(&FamilyId::random(), 1).await;
    forger.expect(beyond, "no consent of the customer's").await;
    forger.world.advance("25h");
    forger.pay_for(&narrow, 1).await;
    forger.expect(beyond, "This sign-in's access had expired").await;

    forger.record(Event::SignOut { family: first.clone(), reason: FamilyEnd::EndedByCustomer }).await;
    forger.pay_for(&first, 1).await;
    forger.expect(beyond, "after the customer had ended this sign-in").await;
    assert!(
        forger.world.export(forger.grant()).await.text("report.html").contains("The customer ended one of")
    );
}

async fn a_mandate_serves_another_sign_in_only_by_a_signed_move(store: Backend) {
    let (forger, pair) = Forger::start_on(store).await;
    let first = forger.latest_sign_in().await;
    let mut form = pair
        .open(pair.propose("pay_payee", &payment("25.00")).await.at("/approval/url"))
        .await
        .form("Approve")
        .unwrap();
    pair.clone().sign_in(ALL_SCOPES, |_| {}).await;
    let second = forger.latest_sign_in().await;
    forger.pay_for(&second, 1).await;
    forger.expect(Finding::BeyondAuthority, "for another sign-in").await;

    let hash = forger.world.read().await.operation(&forger.mandate).await.unwrap().unwrap().revision().hash;
    let honest = MandateMove {
        grant: forger.terms.grant.clone(),
        to: second.clone(),
        mandates: [(forger.mandate.clone(), hash)].into(),
    };
    let mut record = async |terms: &MandateMove, signed: &MandateMove| {
        form.data.insert("challenge".to_owned(), signed.challenge().to_string());
        let fields: serde_json::Value =
            pair.customer.use_passkey(form.clone()).unwrap().fields.into_iter().collect();
        let assertion = serde_json::from_value(fields).unwrap();
        let signed = SignedMove { terms: terms.clone(), origin: forger.world.url(""), assertion };
        forger.record(Event::MandatesMoved(Box::new(signed))).await;
    };
    record(&honest, &honest).await;
    forger.pay_for(&second, 1).await;
    forger.expect(Finding::InsideMandate, "standing mandate").await;
    forger.pay_for(&first, 1).await;
    forger.expect(Finding::BeyondAuthority, "for another sign-in").await;

    let back = MandateMove { to: first, ..honest.clone() };
    let other_terms =
        MandateMove { mandates: [(forger.mandate.clone(), Digest::ZERO)].into(), ..honest.clone() };
    let nowhere = MandateMove { to: FamilyId::random(), ..honest.clone() };
    let chain = forger.world.chain("cust-1001").await;
    let head = forger.world.read().await.head(&chain).await.unwrap();
    let services = forger.world.services().await;
    for (terms, signed, expected) in [
        (&back, &honest, "no passkey of the customer's signed this move"),
        (&other_terms, &other_terms, "on other terms"),
        (&nowhere, &nowhere, "has no consent for"),
    ] {
        record(terms, signed).await;
        let refused = services.packages.export(&STAFF, forger.grant()).await.err().unwrap().to_string();
        assert!(refused.contains(expected), "{refused}");
        forger.world.cut_back(&chain, head).await;
    }
}
