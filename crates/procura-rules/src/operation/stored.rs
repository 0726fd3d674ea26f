//! The form in which an operation is stored.
//!
//! The names and the order of these fields are the stored format, so they must not follow a change to [`Operation`].
//! `tests/stored_forms` pins the bytes, with those of the types inside.

use std::collections::BTreeMap;

use jiff::Timestamp;
use procura_formats::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::approval::Approval;
use super::{MandateUse, OfferedTo, Operation, Reach, SignedMandate, Submission};
use crate::agent::Agent;
use crate::catalog::RequiredApproval;
use crate::intent::IntentLayers;
use crate::outcome::OperationState;
use crate::proof::ProofStatus;
use crate::session::PapSession;
use crate::terms::Revision;
use crate::{CustomerId, FamilyId, GrantId, Name, OperationId};

/// The JSON in the `body` of an operation's row.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredOperation {
    id: OperationId,
    grant: GrantId,
    grant_version: u32,
    customer: CustomerId,
    agent: Agent,
    /// Format 1 did not keep this or the next two.
    #[serde(default)]
    sign_in: Option<FamilyId>,
    #[serde(default)]
    reach: Option<Reach>,
    #[serde(default)]
    stated: Option<Digest>,
    /// Only a signed mandate has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    moved_to: Option<u32>,
    session: Option<PapSession>,
    action: Name,
    arguments: Map<String, Value>,
    fingerprint: Digest,
    idempotency_key: Option<Digest>,
    revision: Revision,
    state: OperationState,
    /// With `app_key`, `under` and `layers`, this makes up the [`Approval`].
    approval: RequiredApproval,
    app_key: Option<Digest>,
    is_for_agent: bool,
    under: Option<MandateUse>,
    proving: ProofStatus,
    layers: Option<IntentLayers>,
    signed_receipt: Option<String>,
    sent: Option<Submission>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    settled_by_staff: bool,
    told: bool,
    created_at: Timestamp,
    changed_at: Timestamp,
    /// For a signed mandate, this is when it lapses, and `None` once it has ended.
    due_at: Option<Timestamp>,
}

impl From<Operation> for StoredOperation {
    fn from(operation: Operation) -> Self {
        Self {
            approval: operation.approval(),
            app_key: operation.app_key(),
            under: operation.mandate_use().cloned(),
            layers: operation.layers().cloned(),
            is_for_agent: operation.is_for_agent(),
            moved_to: operation.signed_mandate.and_then(|mandate| mandate.moved_to),
            due_at: operation.due_at(),
            told: operation.is_end_reported,
            id: operation.id,
            grant: operation.grant,
            grant_version: operation.grant_version,
            customer: operation.customer,
            agent: operation.agent,
            sign_in: operation.sign_in,
            reach: operation.reach,
            stated: operation.stated,
            session: operation.session,
            action: operation.action,
            arguments: operation.arguments,
            fingerprint: operation.fingerprint,
            idempotency_key: operation.idempotency_key,
            revision: operation.revision,
            state: operation.state,
            proving: operation.proving,
            signed_receipt: operation.signed_receipt,
            sent: operation.sent,
            settled_by_staff: operation.settled_by_staff,
            created_at: operation.created_at,
            changed_at: operation.changed_at,
        }
    }
}

impl TryFrom<StoredOperation> for Operation {
    type Error = &'static str;

    fn try_from(stored: StoredOperation) -> Result<Self, Self::Error> {
        let approval = match (stored.approval, stored.under, stored.app_key, stored.layers) {
            (RequiredApproval::None, None, None, None) => Approval::None,
            (RequiredApproval::Relayed, None, None, None) => Approval::Relayed,
            (RequiredApproval::Customer, None, app_key, layers) => Approval::Signed { app_key, layers },
            (RequiredApproval::Customer, Some(under), None, layers) => Approval::Mandate { under, layers },
            _ => return Err("the members that say what approved this operation contradict each other"),
        };
        let is_signed_mandate =
            stored.revision.terms.mandate.is_some() && matches!(stored.state, OperationState::Performed(_));
        if stored.moved_to.is_some() && !is_signed_mandate {
            return Err("this operation has `moved_to`, but is no signed mandate");
        }
        Ok(Self {
            approval,
            offered_to: if stored.is_for_agent { OfferedTo::Agent } else { OfferedTo::Customer },
            signed_mandate: is_signed_mandate
                .then_some(SignedMandate { stands_until: stored.due_at, moved_to: stored.moved_to }),
            due_at: stored.due_at.filter(|_| !is_signed_mandate),
            is_end_reported: stored.told,
            files: BTreeMap::new(),
            id: stored.id,
            grant: stored.grant,
            grant_version: stored.grant_version,
            customer: stored.customer,
            agent: stored.agent,
            sign_in: stored.sign_in,
            reach: stored.reach,
            stated: stored.stated,
            session: stored.session,
            action: stored.action,
            arguments: stored.arguments,
            fingerprint: stored.fingerprint,
            idempotency_key: stored.idempotency_key,
            revision: stored.revision,
            state: stored.state,
            proving: stored.proving,
            signed_receipt: stored.signed_receipt,
            sent: stored.sent,
            settled_by_staff: stored.settled_by_staff,
            created_at: stored.created_at,
            changed_at: stored.changed_at,
        })
    }
}
