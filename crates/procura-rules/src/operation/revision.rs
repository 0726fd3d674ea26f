//! Drafting a revision of an operation, for the bank to sign.

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use serde_json::Map;

use super::{MandateUse, Operation, OperationStep, Reach, accounts_named};
use crate::bank::{Quoted, Subject};
use crate::catalog::RequiredApproval;
use crate::outcome::OperationState;
use crate::proof::ProofStatus;
use crate::record::{Event, RecordEntry};
use crate::terms::{REVISION_TYPE, Repeat, Revision, RevisionClaims, Terms};
use crate::{FamilyId, OperationId, Refusal, Rules, intent};

const OPEN_FOR: SignedDuration = SignedDuration::from_mins(30);

/// A revision that lacks only the bank's signature.
#[derive(Debug)]
#[must_use]
pub struct RevisionDraft {
    operation: Operation,
    claims: RevisionClaims,
    /// The record of the call or look-up that led to it.
    cause: RecordEntry,
    under: Option<MandateUse>,
}

impl RevisionDraft {
    pub const TYPE: &str = REVISION_TYPE;

    pub(crate) fn first(
        subject: &Subject<'_>,
        id: OperationId,
        terms: Terms,
        quoted: &Quoted,
        proving: ProofStatus,
        call: RecordEntry,
    ) -> Result<Self, Refusal> {
        let Subject { grant, arguments, .. } = subject;
        let operation = Operation {
            id,
            grant: grant.id.clone(),
            grant_version: grant.version,
            customer: grant.customer.clone(),
            agent: grant.agent.clone(),
            sign_in: None,
            reach: None,
            stated: None,
            moved_to: None,
            session: None,
            files: arguments.files.clone(),
            approval: RequiredApproval::None,
            action: subject.name.clone(),
            arguments: Map::clone(&arguments.values),
            fingerprint: arguments.fingerprint,
            idempotency_key: arguments.idempotency_key,
            revision: Revision {
                number: 0,
                terms: terms.clone(),
                replaced: None,
                expires_at: call.at,
                jws: String::new(),
                hash: Digest::ZERO,
            },
            state: OperationState::Proposed,
            proving: ProofStatus::default(),
            app_key: None,
            is_for_agent: false,
            under: None,
            layers: None,
            signed_receipt: None,
            sent: None,
            settled_by_staff: false,
            told: false,
            created_at: call.at,
            changed_at: call.at,
            due_at: None,
        };
        Self::next(subject, operation, terms, quoted, proving, call)
    }

    /// A new revision needs a new signature, so the operation waits for the customer again.
    pub(crate) fn next(
        subject: &Subject<'_>,
        mut operation: Operation,
        terms: Terms,
        quoted: &Quoted,
        proving: ProofStatus,
        cause: RecordEntry,
    ) -> Result<Self, Refusal> {
        let now = cause.at;
        let until = (now + OPEN_FOR).min(subject.grant.expires_at).min(
            quoted.expires_at.or(terms.mandate.as_ref().map(|terms| terms.until)).unwrap_or(Timestamp::MAX),
        );
        // A JWT counts whole seconds, and the page must not promise more than the bank signed.
        let expires_at = Timestamp::from_second(until.as_second()).ok().filter(|at| *at > now);
        let expires_at = expires_at.ok_or_else(Refusal::bank_unavailable)?;
        let number = operation.revision.number.saturating_add(1);
        let claims = RevisionClaims {
            iss: subject.rules.origin.clone(),
            iat: now.as_second(),
            exp: expires_at.as_second(),
            operation_id: operation.id.clone(),
            revision: number,
            grant: operation.grant.clone(),
            customer: operation.customer.clone(),
            agent: operation.agent.clone(),
            action: operation.action.clone(),
            scope: subject.action.scope().cloned(),
            needs: subject.action.approval(),
            account: terms.payment.as_ref().map(|payment| payment.account.clone()),
            merchant: terms.payment.as_ref().map(|payment| intent::payee(&subject.rules.origin, payment)),
            summary: terms.summary.clone(),
            terms: terms.values.clone(),
            shown: terms.lines.clone(),
            payment: terms.payment.clone(),
            mandate: terms.mandate.clone(),
            repeat: terms.repeat.clone(),
        };
        let mut accounts = accounts_named(subject.action, &subject.arguments.values);
        accounts.extend(terms.mandate.as_ref().map(|mandate| mandate.account.clone()));
        operation.reach = Some(Reach { scope: claims.scope.clone(), accounts });
        let before = operation.revision.terms;
        let replaced = (!before.offers_same_as(&terms)).then(|| {
            before.warning_of(None).lines.into_iter().filter(|line| !terms.lines.contains(line)).collect()
        });
        operation.revision =
            Revision { number, terms, replaced, expires_at, jws: String::new(), hash: Digest::ZERO };
        (operation.under, operation.layers, operation.app_key, operation.is_for_agent) =
            (None, None, None, false);
        (operation.approval, operation.session) = (RequiredApproval::None, cause.session.clone());
        operation.proving = proving;
        let needs_approval = subject.action.approval() != RequiredApproval::None;
        operation
            .enter(if needs_approval { OperationState::Proposed } else { OperationState::Approved }, now);
        Ok(Self { operation, claims, cause, under: None })
    }

    /// A mandate approves it as soon as the bank has signed it.
    pub(crate) fn under(self, under: MandateUse) -> Self {
        Self { under: Some(under), ..self }
    }

    pub(crate) fn for_sign_in(self, sign_in: Option<FamilyId>) -> Self {
        Self { operation: self.operation.for_sign_in(sign_in), ..self }
    }

    /// `stated` is the hash of the arguments as the agent sent them.
    pub(crate) fn asked_as(mut self, stated: Option<Digest>) -> Self {
        self.operation.stated = stated;
        self
    }

    pub(crate) fn for_the_agent(mut self) -> Self {
        self.operation.is_for_agent = true;
        self
    }

    /// What the bank signs, as a JWS of [`Self::TYPE`].
    pub fn claims(&self) -> &RevisionClaims {
        &self.claims
    }

    pub fn signed(self, jws: String) -> OperationStep {
        let Self { mut operation, cause, under, .. } = self;
        let waits = under.is_none() && operation.waits_for_customer(cause.at);
        (operation.revision.hash, operation.revision.jws) = (Digest::of(&jws), jws.clone());
        let revision = cause.then(Event::Revision { operation: operation.id.clone(), jws, waits });
        let mandated = under.map(|under| cause.then(operation.take(under)));
        OperationStep { operation, entries: [cause, revision].into_iter().chain(mandated).collect() }
    }
}

impl Operation {
    /// The same offer again, if it waits for the customer and its warning of a repeat no longer says how things stand.
    /// The warning is among the signed terms, so a signature shows that the customer was warned. `similar` are what
    /// the store holds under [`Self::repeat_keys`].
    pub fn warn_afresh(
        mut self,
        rules: &Rules,
        similar: &[Operation],
        now: Timestamp,
    ) -> Option<RevisionDraft> {
        let repeat = Repeat::among(similar, &self.id, now);
        if !self.waits_for_customer(now) || repeat == self.revision.terms.repeat {
            return None;
        }
        let offered = RevisionClaims::recorded(&self.revision.jws)?;
        self.revision.number = self.revision.number.saturating_add(1);
        self.revision.terms = self.revision.terms.warning_of(repeat.clone());
        let claims = RevisionClaims {
            iat: now.as_second(),
            revision: self.revision.number,
            shown: self.revision.terms.lines.clone(),
            repeat,
            ..offered
        };
        let cause = self.lookup_entry(rules, now);
        Some(RevisionDraft { operation: self, claims, cause, under: None })
    }
}
