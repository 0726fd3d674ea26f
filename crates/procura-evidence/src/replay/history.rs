//! Replaying a grant's chain: every signature in it is checked, and each operation gets its history. A signature that
//! fails, or parts that disagree, make the package unsound. Evidence that is sound but shows the bank in the wrong is
//! kept, for the finding.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;
use procura_formats::Digest;
use procura_formats::intent::verify::{Expected, Intent, intent};
use procura_formats::intent::{Fulfilment, Usage, VerifiedIntent, verify_autonomous, verify_immediate};
use procura_formats::jose::KeySet;
use procura_rules::dispute::{CustomerDisputes, Dispute, DisputeCase, PackageSubject};
use procura_rules::grant::Grant;
use procura_rules::intent::IntentLayers;
use procura_rules::mandate::SignedMove;
use procura_rules::money::Money;
use procura_rules::operation::{Batch, OperationState, RevisionClaims};
use procura_rules::record::{Actors, Chain, Event, Initiator, RecordEntry};
use procura_rules::token::FamilyEnd;
use procura_rules::widening::{Widening, WideningSignature};
use procura_rules::{FamilyId, OperationId};

use super::customer_keys::CustomerKeyHistory;
use super::{DisclosedRecord, OperationHistory, RecordedApproval, RecordedSignIn, VerifiedChain};
use crate::manifest::is_about;
use crate::{BankKeys, KeyPurpose, PackageFault};

/// What the records show of one grant.
#[derive(Default)]
pub(crate) struct GrantHistory {
    pub(crate) operations: BTreeMap<OperationId, OperationHistory>,
    /// The grant as its latest consent left it, with what the customer has added since.
    pub(crate) grant: Option<Rc<Grant>>,
    pub(crate) disconnect: Option<(Timestamp, Initiator)>,
    /// Each form that a dispute has had, by its position in the log.
    pub(crate) notices: BTreeMap<u64, Dispute>,
}

/// The state of a replay that is under way.
struct GrantReplay<'a> {
    history: GrantHistory,
    customer_keys: &'a CustomerKeyHistory,
    revision_keys: KeySet,
    intent_keys: KeySet,
    /// The amount that the agent named in the call that opened each operation.
    asked: BTreeMap<OperationId, Money>,
    sign_ins: BTreeMap<FamilyId, RecordedSignIn>,
    /// The version of the grant that the latest widening made, or 0.
    last_widening: u32,
    /// The operation whose next outcome is the staff's.
    being_settled: Option<OperationId>,
    has_erased_operations: bool,
}

type Checked<T = ()> = Result<T, String>;

fn require(holds: bool, otherwise: &str) -> Checked {
    holds.then_some(()).ok_or_else(|| otherwise.to_owned())
}

impl GrantHistory {
    /// The dispute whose notice ended this grant's authority.
    pub(crate) fn binding<'d>(&self, disputes: &'d CustomerDisputes) -> Option<&'d DisputeCase> {
        let grant = self.grant.as_deref()?;
        disputes.binding(grant, |case| {
            self.notices.values().any(|notice| case.dispute.includes(&notice.id))
                && !case.dispute.released.contains(&grant.id)
        })
    }

    pub(crate) fn replay(
        chain: &VerifiedChain,
        subject: &PackageSubject,
        customer_keys: &CustomerKeyHistory,
        keys: &BankKeys,
    ) -> Result<Self, PackageFault> {
        let revision_keys = keys.set(KeyPurpose::Revision);
        let intent_keys = keys.set(KeyPurpose::Intent);
        let mut replay = GrantReplay {
            history: Self::default(),
            customer_keys,
            revision_keys,
            intent_keys,
            asked: BTreeMap::new(),
            sign_ins: BTreeMap::new(),
            last_widening: 0,
            being_settled: None,
            has_erased_operations: chain.has_erased_operations,
        };
        for disclosed in &chain.disclosed {
            replay.take(disclosed).map_err(|problem| chain.fault(disclosed, problem))?;
            if let Some(recorded) =
                disclosed.entry.event.operation().and_then(|id| replay.history.operations.get_mut(&id))
            {
                recorded.is_subject |= is_about(subject, &disclosed.entry);
            }
        }
        Ok(replay.history)
    }
}

impl GrantReplay<'_> {
    fn take(&mut self, DisclosedRecord { entry, leaf, .. }: &DisclosedRecord) -> Checked {
        if let Event::Consent { grant, family, .. } | Event::MediatedSignIn { grant, family } = &entry.event {
            let is_same =
                self.history.grant.as_ref().is_none_or(|before| before.agent.key() == grant.agent.key());
            require(
                is_same && entry.chain() == Chain::Grant(grant.id.clone()),
                "the consent is for another grant or agent",
            )?;
            if matches!(entry.event, Event::Consent { .. }) {
                self.sign_ins.values_mut().for_each(|earlier| earlier.narrow(grant));
            }
            self.history.grant = Some(Rc::new((**grant).clone()));
            let sign_in = RecordedSignIn {
                consent: self.history.grant.clone(),
                ..RecordedSignIn::without_consent(family)
            };
            self.sign_ins.insert(family.clone(), sign_in);
        }
        let grant = self.history.grant.clone().ok_or("it comes before any consent")?;
        let is_the_agent =
            !matches!(&entry.actors, Actors::Grant { agent, .. } if agent.key() != grant.agent.key());
        require(
            is_the_agent && entry.actors.customer() == Some(&grant.customer),
            "it names another agent or customer than the consent",
        )?;

        let at = entry.at;
        let leaf = leaf.unwrap_or_default();
        let keys = self.customer_keys;
        match &entry.event {
            Event::Call(call) if !call.repeat => self.asked.extend(call.operation.clone().zip(call.amount())),
            Event::Revision { operation, jws, .. } => self.revise(operation, jws, grant, at)?,
            Event::Approval { operation, revision, batch, assertion } => {
                let recorded = self.approved(operation, revision)?;
                let signer = keys
                    .passkey(assertion, &recorded.terms.iss, &challenge(revision, batch)?, leaf)
                    .ok_or("no passkey of the customer's made this signature")?;
                recorded.authority = RecordedApproval::signed(at, signer, batch);
            }
            Event::AppApproval { operation, revision, batch, signature } => {
                let signer = keys
                    .app_key(signature, &challenge(revision, batch)?, leaf)
                    .ok_or("no app key of the customer's made this signature")?;
                self.approved(operation, revision)?.authority = RecordedApproval::signed(at, signer, batch);
            }
            Event::RelayedApproval(said) => {
                let named = OperationId::parse(&said.operation_id).zip(said.revision.parse().ok());
                let (operation, revision) = named.ok_or("it names no revision")?;
                self.approved(&operation, &revision)?.authority =
                    RecordedApproval::Relayed { at, approver: said.approver };
            }
            Event::Mandated { operation, revision, mandate, agent_signature } => {
                self.check_mandated(operation, mandate, agent_signature.as_ref(), at)?;
                let agent_signed = agent_signature.is_some();
                let moved_to = self.operation(mandate)?.moved_to.clone();
                let recorded = self.approved(operation, revision)?;
                recorded.authority = RecordedApproval::Mandate { at, mandate: mandate.clone(), agent_signed };
                recorded.moved_to = moved_to;
            }
            Event::Widened { terms, signature, .. } => self.widen(terms, signature.as_ref(), &grant, leaf)?,
            Event::Narrowed { terms, .. } => {
                // The report finds a consent by its version, so that stays.
                let narrowed = Grant { version: grant.version, ..terms.applied_to((*grant).clone()) };
                self.sign_ins.values_mut().for_each(|sign_in| sign_in.narrow(&narrowed));
                self.history.grant = Some(Rc::new(narrowed));
            }
            Event::MandatesMoved(signed) => self.move_mandates(signed, &grant, leaf)?,
            Event::SignOut { family, reason: FamilyEnd::EndedByCustomer } => {
                if let Some(sign_in) = self.sign_ins.get_mut(family) {
                    sign_in.ended_by_customer.get_or_insert(at);
                }
            }
            Event::Intent { operation, layers } => {
                check_layers(self.operation(operation)?, layers, &self.intent_keys, at)?;
                self.operation_mut(operation)?.layers = Some(layers.clone());
            }
            Event::Attempt { operation, proof, sign_in, .. } => {
                self.send(operation, *proof, grant, entry)?;
                if let Some(family) = sign_in {
                    self.send_for(operation, family)?;
                }
            }
            Event::Settled { operation, .. } => self.being_settled = Some(operation.clone()),
            Event::Outcome { operation, state } => {
                // A mandate is performed by its signature. Anything else that is performed was sent.
                if matches!(state, OperationState::Performed(_))
                    && self.operation(operation)?.sent_at.is_none()
                {
                    self.send(operation, None, grant, entry)?;
                }
                let is_settled_by_staff = self.being_settled.take().as_ref() == Some(operation);
                let recorded = self.operation_mut(operation)?;
                recorded.is_settled_by_staff = is_settled_by_staff;
                recorded.was_overturned |= matches!(
                    (&recorded.outcome, state),
                    (Some(OperationState::Performed(_)), OperationState::Failed(_))
                        | (Some(OperationState::Failed(_)), OperationState::Performed(_))
                );
                let before = recorded.outcome.as_ref().and_then(OperationState::bank_receipt);
                if state.bank_receipt().is_some_and(|receipt| receipt.ends_schedule(before)) {
                    recorded.settled_at = Some(entry.at);
                }
                recorded.outcome = Some(state.clone());
            }
            Event::Receipt { operation, jws } => {
                let recorded = self.operation(operation)?;
                recorded.terms.check_receipt(recorded.revision, jws, &self.revision_keys)?;
                self.operation_mut(operation)?.has_receipt = true;
            }
            Event::MandateEnded { mandate, .. } => {
                // Its other records may have been erased.
                self.history
                    .operations
                    .get_mut(mandate)
                    .into_iter()
                    .for_each(|recorded| recorded.mandate_had_ended = true);
            }
            Event::Disconnect { by } => self.history.disconnect = Some((at, by.clone())),
            Event::Notice(dispute) => drop(self.history.notices.insert(leaf, (**dispute).clone())),
            _ => {}
        }
        Ok(())
    }

    fn operation(&self, id: &OperationId) -> Checked<&OperationHistory> {
        self.history.operations.get(id).ok_or_else(|| format!("no terms for {id} come before it"))
    }

    fn operation_mut(&mut self, id: &OperationId) -> Checked<&mut OperationHistory> {
        self.history.operations.get_mut(id).ok_or_else(|| format!("no terms for {id} come before it"))
    }

    /// An approval counts only for the terms that stand, and only before they are acted on.
    fn approved(&mut self, id: &OperationId, revision: &Digest) -> Checked<&mut OperationHistory> {
        let recorded = self.operation_mut(id)?;
        require(recorded.revision == *revision, "it approves other terms than the bank offered")?;
        require(recorded.sent_at.is_none(), "it approves what had already been sent").map(|()| recorded)
    }

    fn revise(&mut self, id: &OperationId, jws: &str, grant: Rc<Grant>, at: Timestamp) -> Checked {
        let terms = RevisionClaims::verify(jws, &self.revision_keys)
            .map_err(|error| format!("the bank did not sign these terms: {error}"))?;
        let has_same_parties = terms.operation_id == *id
            && terms.grant == grant.id
            && terms.customer == grant.customer
            && terms.agent.key() == grant.agent.key();
        require(has_same_parties, "the terms are for another operation, agent or customer")?;
        require(
            terms.agrees_with_itself(),
            "the terms disagree with themselves on the amount, the account or the payee",
        )?;
        let amounts = self.asked.get(id).zip(terms.payment.as_ref());
        require(
            amounts.is_none_or(|(asked, payment)| *asked == payment.amount),
            "the terms are for another amount than the agent asked for",
        )?;
        let before = self.history.operations.remove(id);
        require(
            before.as_ref().is_none_or(|before| before.sent_at.is_none()),
            "it changes the terms of what had already been sent",
        )?;
        let recorded = OperationHistory {
            is_subject: before.as_ref().is_some_and(|before| before.is_subject),
            asked_at: before.map_or(at, |before| before.asked_at),
            terms,
            revision: Digest::of(jws),
            authority: RecordedApproval::Nothing,
            layers: None,
            grant,
            sign_in: None,
            sent_at: None,
            was_sent_after_disconnect: false,
            proof: None,
            outcome: None,
            is_settled_by_staff: false,
            was_overturned: false,
            settled_at: None,
            has_receipt: false,
            mandate_had_ended: false,
            moved_to: None,
            used_anothers_mandate: false,
        };
        self.history.operations.insert(id.clone(), recorded);
        Ok(())
    }

    fn send(
        &mut self,
        id: &OperationId,
        proof: Option<Digest>,
        grant: Rc<Grant>,
        entry: &RecordEntry,
    ) -> Checked {
        let mandate_had_ended = match &self.operation(id)?.authority {
            RecordedApproval::Mandate { mandate, .. } => self.operation(mandate)?.mandate_had_ended,
            _ => false,
        };
        let is_disconnected = self.history.disconnect.is_some();
        let recorded = self.operation_mut(id)?;
        recorded.mandate_had_ended |= mandate_had_ended;
        recorded.was_sent_after_disconnect |= is_disconnected;
        if recorded.sent_at.is_none() {
            recorded.sent_at = Some(entry.at);
            recorded.grant = grant;
            recorded.proof = proof;
        }
        Ok(())
    }

    /// Notes the sign-in that an attempt is for. A mandate may have been moved between approving a payment and sending it.
    fn send_for(&mut self, id: &OperationId, family: &FamilyId) -> Checked {
        let sign_in =
            self.sign_ins.get(family).cloned().unwrap_or_else(|| RecordedSignIn::without_consent(family));
        let recorded = self.operation(id)?;
        let used_anothers_mandate = match &recorded.authority {
            RecordedApproval::Mandate { mandate, .. } => {
                let mandate = self.operation(mandate)?;
                mandate.terms.mandate.as_deref().is_some_and(|terms| {
                    !sign_in.is_served_by(terms, recorded.moved_to.as_ref())
                        && !sign_in.is_served_by(terms, mandate.moved_to.as_ref())
                })
            }
            _ => false,
        };
        let recorded = self.operation_mut(id)?;
        recorded.used_anothers_mandate |= used_anothers_mandate;
        recorded.sign_in = Some(sign_in.after(recorded.sign_in.take()));
        Ok(())
    }

    /// A widening that a removed key signed is sound evidence, and allows nothing.
    fn widen(
        &mut self,
        terms: &Widening,
        signature: Option<&WideningSignature>,
        grant: &Grant,
        leaf: u64,
    ) -> Checked {
        require(
            terms.grant == grant.id && terms.version > grant.version.max(self.last_widening),
            "it widens another grant, or an earlier version of this one",
        )?;
        self.last_widening = terms.version;
        let sign_in = self.sign_ins.get_mut(&terms.sign_in);
        let sign_in = sign_in.ok_or("it widens a sign-in that this grant has no consent for")?;
        if terms.concerns_money() {
            let keys = self.customer_keys;
            let signer = signature.and_then(|signature| match signature {
                WideningSignature::Passkey(signed) => {
                    keys.passkey(&signed.assertion, &signed.origin, &terms.challenge(), leaf)
                }
                WideningSignature::App(signed) => keys.app_key(signed, &terms.challenge(), leaf),
            });
            if signer.ok_or("no key of the customer's signed this widening")?.was_removed {
                return Ok(());
            }
        }
        sign_in.widen(terms);
        // The report finds a consent by its version, so that stays.
        self.history.grant =
            Some(Rc::new(Grant { version: grant.version, ..terms.applied_to(grant.clone()) }));
        Ok(())
    }

    /// A move that a removed key signed is sound evidence, and moves nothing.
    fn move_mandates(&mut self, signed: &SignedMove, grant: &Grant, leaf: u64) -> Checked {
        let SignedMove { terms, origin, assertion } = signed;
        let signer = self.customer_keys.passkey(assertion, origin, &terms.challenge(), leaf);
        let signer = signer.ok_or("no passkey of the customer's signed this move of mandates")?;
        require(
            terms.grant == grant.id && self.sign_ins.contains_key(&terms.to),
            "it moves mandates to a sign-in that this grant has no consent for",
        )?;
        for (id, revision) in &terms.mandates {
            if self.has_erased_operations && !self.history.operations.contains_key(id) {
                continue;
            }
            let mandate = self.operation_mut(id)?;
            require(
                mandate.terms.mandate.is_some() && mandate.revision == *revision,
                "it moves a mandate on other terms than the bank offered",
            )?;
            if !signer.was_removed {
                mandate.moved_to = Some(terms.to.clone());
            }
        }
        Ok(())
    }

    /// A mandate is a record of authority, so its own records must be there. Its limits are the finding's concern.
    fn check_mandated(
        &self,
        id: &OperationId,
        mandate: &OperationId,
        signed: Option<&Fulfilment>,
        at: Timestamp,
    ) -> Checked {
        let recorded = self.operation(id)?;
        let mandate = self.operation(mandate)?;
        require(mandate.terms.mandate.is_some(), "what it names is not a mandate")?;
        let Some(signed) = signed else { return Ok(()) };
        let layers = mandate
            .layers
            .as_ref()
            .ok_or("the agent signed under a mandate that has no key of the agent's")?;
        let verified = verify_autonomous(
            &self.intent_keys,
            &layers.layer1,
            &layers.layer2,
            signed,
            &recorded.terms.iss,
            Usage::default(),
            at,
        );
        check_intent(recorded, &verified.map_err(|error| error.to_string())?)
    }
}

/// What the customer's key must have signed. The rest of a batch may since have been erased, and is not needed: the
/// hashes alone show that the signature covers this revision.
fn challenge(revision: &Digest, batch: &[Digest]) -> Checked<Digest> {
    Batch::recorded_challenge(*revision, batch)
        .ok_or_else(|| "these terms are not among those that were signed together".to_owned())
}

fn check_layers(
    recorded: &OperationHistory,
    IntentLayers { layer1, layer2, .. }: &IntentLayers,
    keys: &KeySet,
    at: Timestamp,
) -> Checked {
    if recorded.terms.mandate.is_some() {
        let verified =
            intent(keys, layer1, layer2, Expected::default(), at).map_err(|error| error.to_string())?;
        return require(matches!(verified, Intent::Autonomous(_)), "its layer 2 is not a mandate");
    }
    check_intent(
        recorded,
        &verify_immediate(keys, layer1, layer2, &recorded.terms.iss, at)
            .map_err(|error| error.to_string())?,
    )
}

fn check_intent(recorded: &OperationHistory, verified: &VerifiedIntent) -> Checked {
    let is_same = verified.checkout_hash == recorded.revision
        && verified.profile.sub == recorded.terms.customer.as_str()
        && recorded.terms.final_payment().as_ref() == Some(&verified.payment);
    require(
        is_same,
        "its Verifiable Intent disagrees with the terms on the customer, the amount or the payee",
    )
}
