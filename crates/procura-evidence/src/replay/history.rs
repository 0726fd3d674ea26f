//! A grant's chain, replayed: every signature in it is checked, and each operation gets its story.
//!
//! A signature that fails, or parts that disagree, make the package unsound. Evidence that is sound but shows
//! the bank in the wrong is kept in the story, for the finding.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;
use procura_formats::Digest;
use procura_formats::intent::verify::{Expected, Intent, intent};
use procura_formats::intent::{Fulfilment, Usage, Verified, verify_autonomous, verify_immediate};
use procura_formats::jose::KeySet;
use procura_rules::dispute::{CustomerDisputes, Dispute, DisputeCase, PackageSubject};
use procura_rules::grant::Grant;
use procura_rules::intent::IntentLayers;
use procura_rules::mandate::SignedMove;
use procura_rules::money::Money;
use procura_rules::operation::{OperationState, RevisionClaims};
use procura_rules::record::{Actors, Chain, Event, Initiator, RecordEntry};
use procura_rules::token::FamilyEnd;
use procura_rules::{FamilyId, OperationId};

use super::customer_keys::CustomerKeys;
use super::{Authority, Shown, SignIn, SoundChain, Story};
use crate::manifest::is_about;
use crate::{BankKeys, KeyPurpose, PackageFault};

#[derive(Default)]
pub(crate) struct History {
    pub(crate) stories: BTreeMap<OperationId, Story>,
    /// The grant as its latest consent left it.
    pub(crate) grant: Option<Rc<Grant>>,
    pub(crate) disconnect: Option<(Timestamp, Initiator)>,
    /// Each form that a dispute has had, by its position in the log.
    pub(crate) notices: BTreeMap<u64, Dispute>,
}

struct Replay<'a> {
    history: History,
    customer_keys: &'a CustomerKeys,
    revision_keys: KeySet,
    intent_keys: KeySet,
    /// The amount that the agent named in the call that opened each operation.
    asked: BTreeMap<OperationId, Money>,
    sign_ins: BTreeMap<FamilyId, SignIn>,
    /// The operation whose next outcome is the staff's.
    being_settled: Option<OperationId>,
    has_erased_operations: bool,
}

type Checked<T = ()> = Result<T, String>;

fn require(holds: bool, otherwise: &str) -> Checked {
    holds.then_some(()).ok_or_else(|| otherwise.to_owned())
}

impl History {
    /// The dispute whose notice ended this grant's authority.
    pub(crate) fn binding<'d>(&self, disputes: &'d CustomerDisputes) -> Option<&'d DisputeCase> {
        let grant = self.grant.as_deref()?;
        disputes.binding(grant, |case| {
            self.notices.values().any(|notice| case.dispute.includes(&notice.id))
                && !case.dispute.released.contains(&grant.id)
        })
    }

    pub(crate) fn replay(
        chain: &SoundChain,
        subject: &PackageSubject,
        customer_keys: &CustomerKeys,
        keys: &BankKeys,
    ) -> Result<Self, PackageFault> {
        let (revision_keys, intent_keys) = (keys.set(KeyPurpose::Revision), keys.set(KeyPurpose::Intent));
        let mut replay = Replay {
            history: Self::default(),
            customer_keys,
            revision_keys,
            intent_keys,
            asked: BTreeMap::new(),
            sign_ins: BTreeMap::new(),
            being_settled: None,
            has_erased_operations: chain.has_erased_operations,
        };
        for shown in &chain.shown {
            replay.take(shown).map_err(|problem| chain.fault(shown, problem))?;
            if let Some(story) =
                shown.entry.event.operation().and_then(|id| replay.history.stories.get_mut(&id))
            {
                story.is_subject |= is_about(subject, &shown.entry);
            }
        }
        Ok(replay.history)
    }
}

impl Replay<'_> {
    fn take(&mut self, Shown { entry, leaf, .. }: &Shown) -> Checked {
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
            let sign_in = SignIn { consent: self.history.grant.clone(), ..SignIn::without_consent(family) };
            self.sign_ins.insert(family.clone(), sign_in);
        }
        let grant = self.history.grant.clone().ok_or("it comes before any consent")?;
        let is_the_agent =
            !matches!(&entry.actors, Actors::Grant { agent, .. } if agent.key() != grant.agent.key());
        require(
            is_the_agent && entry.actors.customer() == Some(&grant.customer),
            "it names another agent or customer than the consent",
        )?;

        let (at, leaf, keys) = (entry.at, leaf.unwrap_or_default(), self.customer_keys);
        match &entry.event {
            Event::Call(call) if !call.repeat => self.asked.extend(call.operation.clone().zip(call.amount())),
            Event::Revision { operation, jws, .. } => self.revise(operation, jws, grant, at)?,
            Event::Approval { operation, revision, assertion } => {
                let story = self.approved(operation, revision)?;
                let signer = keys.passkey(assertion, &story.terms.iss, revision, leaf);
                story.authority = Authority::Signed {
                    at,
                    signer: signer.ok_or("no passkey of the customer's made this signature")?,
                };
            }
            Event::AppApproval { operation, revision, signature } => {
                let signer = keys
                    .app_key(signature, revision, leaf)
                    .ok_or("no app key of the customer's made this signature")?;
                self.approved(operation, revision)?.authority = Authority::Signed { at, signer };
            }
            Event::RelayedApproval(said) => {
                let named = OperationId::parse(&said.operation_id).zip(said.revision.parse().ok());
                let (operation, revision) = named.ok_or("it names no revision")?;
                self.approved(&operation, &revision)?.authority =
                    Authority::Word { at, approver: said.approver };
            }
            Event::Mandated { operation, revision, mandate, agent_signature } => {
                self.check_mandated(operation, mandate, agent_signature.as_ref(), at)?;
                let agent_signed = agent_signature.is_some();
                let moved_to = self.story(mandate)?.moved_to.clone();
                let story = self.approved(operation, revision)?;
                story.authority = Authority::Mandate { at, mandate: mandate.clone(), agent_signed };
                story.moved_to = moved_to;
            }
            Event::MandatesMoved(signed) => self.move_mandates(signed, &grant, leaf)?,
            Event::SignOut { family, reason: FamilyEnd::EndedByCustomer } => {
                if let Some(sign_in) = self.sign_ins.get_mut(family) {
                    sign_in.ended_by_customer.get_or_insert(at);
                }
            }
            Event::Intent { operation, layers } => {
                check_layers(self.story(operation)?, layers, &self.intent_keys, at)?;
                self.story_mut(operation)?.layers = Some(layers.clone());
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
                if matches!(state, OperationState::Performed(_)) && self.story(operation)?.sent_at.is_none() {
                    self.send(operation, None, grant, entry)?;
                }
                let is_settled_by_staff = self.being_settled.take().as_ref() == Some(operation);
                let story = self.story_mut(operation)?;
                story.is_settled_by_staff = is_settled_by_staff;
                story.was_overturned |= matches!(
                    (&story.outcome, state),
                    (Some(OperationState::Performed(_)), OperationState::Failed(_))
                        | (Some(OperationState::Failed(_)), OperationState::Performed(_))
                );
                story.outcome = Some(state.clone());
            }
            Event::Receipt { operation, jws } => {
                let story = self.story(operation)?;
                story.terms.check_receipt(story.revision, jws, &self.revision_keys)?;
                self.story_mut(operation)?.has_receipt = true;
            }
            Event::MandateEnded { mandate, .. } => {
                // Its other records may have been erased.
                self.history
                    .stories
                    .get_mut(mandate)
                    .into_iter()
                    .for_each(|story| story.mandate_had_ended = true);
            }
            Event::Disconnect { by } => self.history.disconnect = Some((at, by.clone())),
            Event::Notice(dispute) => drop(self.history.notices.insert(leaf, (**dispute).clone())),
            _ => {}
        }
        Ok(())
    }

    fn story(&self, id: &OperationId) -> Checked<&Story> {
        self.history.stories.get(id).ok_or_else(|| format!("no terms for {id} come before it"))
    }

    fn story_mut(&mut self, id: &OperationId) -> Checked<&mut Story> {
        self.history.stories.get_mut(id).ok_or_else(|| format!("no terms for {id} come before it"))
    }

    /// An approval counts only for the terms that stand, and only before they are acted on.
    fn approved(&mut self, id: &OperationId, revision: &Digest) -> Checked<&mut Story> {
        let story = self.story_mut(id)?;
        require(story.revision == *revision, "it approves other terms than the bank offered")?;
        require(story.sent_at.is_none(), "it approves what had already been sent").map(|()| story)
    }

    fn revise(&mut self, id: &OperationId, jws: &str, grant: Rc<Grant>, at: Timestamp) -> Checked {
        let terms = RevisionClaims::verify(jws, &self.revision_keys)
            .map_err(|error| format!("the bank did not sign these terms: {error}"))?;
        let parties = (&terms.operation_id, &terms.grant, &terms.customer, terms.agent.key());
        require(
            parties == (id, &grant.id, &grant.customer, grant.agent.key()),
            "the terms are for another operation, agent or customer",
        )?;
        require(
            terms.agrees_with_itself(),
            "the terms disagree with themselves on the amount, the account or the payee",
        )?;
        let amounts = self.asked.get(id).zip(terms.payment.as_ref());
        require(
            amounts.is_none_or(|(asked, payment)| *asked == payment.amount),
            "the terms are for another amount than the agent asked for",
        )?;
        let before = self.history.stories.remove(id);
        require(
            before.as_ref().is_none_or(|before| before.sent_at.is_none()),
            "it changes the terms of what had already been sent",
        )?;
        let story = Story {
            is_subject: before.as_ref().is_some_and(|before| before.is_subject),
            asked_at: before.map_or(at, |before| before.asked_at),
            terms,
            revision: Digest::of(jws),
            authority: Authority::Nothing,
            layers: None,
            grant,
            sign_in: None,
            sent_at: None,
            was_sent_after_disconnect: false,
            proof: None,
            outcome: None,
            is_settled_by_staff: false,
            was_overturned: false,
            has_receipt: false,
            mandate_had_ended: false,
            moved_to: None,
            used_anothers_mandate: false,
        };
        self.history.stories.insert(id.clone(), story);
        Ok(())
    }

    fn send(
        &mut self,
        id: &OperationId,
        proof: Option<Digest>,
        grant: Rc<Grant>,
        entry: &RecordEntry,
    ) -> Checked {
        let mandate_had_ended = match &self.story(id)?.authority {
            Authority::Mandate { mandate, .. } => self.story(mandate)?.mandate_had_ended,
            _ => false,
        };
        let is_disconnected = self.history.disconnect.is_some();
        let story = self.story_mut(id)?;
        story.mandate_had_ended |= mandate_had_ended;
        story.was_sent_after_disconnect |= is_disconnected;
        if story.sent_at.is_none() {
            (story.sent_at, story.grant, story.proof) = (Some(entry.at), grant, proof);
        }
        Ok(())
    }

    /// Notes the sign-in that an attempt is for. A mandate may have been moved between approving a payment and sending it.
    fn send_for(&mut self, id: &OperationId, family: &FamilyId) -> Checked {
        let sign_in = self.sign_ins.get(family).cloned().unwrap_or_else(|| SignIn::without_consent(family));
        let story = self.story(id)?;
        let used_anothers_mandate = match &story.authority {
            Authority::Mandate { mandate, .. } => {
                let mandate = self.story(mandate)?;
                mandate.terms.mandate.as_deref().is_some_and(|terms| {
                    !sign_in.is_served_by(terms, story.moved_to.as_ref())
                        && !sign_in.is_served_by(terms, mandate.moved_to.as_ref())
                })
            }
            _ => false,
        };
        let story = self.story_mut(id)?;
        story.used_anothers_mandate |= used_anothers_mandate;
        story.sign_in = Some(sign_in.after(story.sign_in.take()));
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
            if self.has_erased_operations && !self.history.stories.contains_key(id) {
                continue;
            }
            let mandate = self.story_mut(id)?;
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
        let (story, mandate) = (self.story(id)?, self.story(mandate)?);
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
            &story.terms.iss,
            Usage::default(),
            at,
        );
        check_intent(story, &verified.map_err(|error| error.to_string())?)
    }
}

fn check_layers(
    story: &Story,
    IntentLayers { layer1, layer2, .. }: &IntentLayers,
    keys: &KeySet,
    at: Timestamp,
) -> Checked {
    if story.terms.mandate.is_some() {
        let verified =
            intent(keys, layer1, layer2, Expected::default(), at).map_err(|error| error.to_string())?;
        return require(matches!(verified, Intent::Autonomous(_)), "its layer 2 is not a mandate");
    }
    check_intent(
        story,
        &verify_immediate(keys, layer1, layer2, &story.terms.iss, at).map_err(|error| error.to_string())?,
    )
}

fn check_intent(story: &Story, verified: &Verified) -> Checked {
    let is_same = verified.checkout_hash == story.revision
        && verified.profile.sub == story.terms.customer.as_str()
        && story.terms.final_payment().as_ref() == Some(&verified.payment);
    require(
        is_same,
        "its Verifiable Intent disagrees with the terms on the customer, the amount or the payee",
    )
}
