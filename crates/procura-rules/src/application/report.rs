//! What an agent is told about an application: its outcome, and nothing of the applicant or of the bank's reply.

use serde::Serialize;

use super::draft::is_askers;
use super::{Application, ApplicationDraft, DraftEnd};
use crate::outcome::{OperationState, OperationStatus, SettlementState};
use crate::session::PapSession;
use crate::{ApprovalRequest, OperationId, Rules};

/// An application, at whichever stage the store has it.
#[derive(Clone, Debug)]
pub enum StoredApplication {
    /// It waits for its applicant.
    Draft(Box<ApplicationDraft>),
    /// It was signed.
    Signed(Box<Application>),
    /// It was never signed, and has been erased.
    Ended(DraftEnd),
}

/// The answer to `get_operation` for an application.
#[derive(Clone, Debug, Serialize)]
pub struct ApplicationReport {
    operation_id: OperationId,
    status: OperationStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<ApprovalRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    settlement: Option<SettlementState>,
    note: &'static str,
}

impl StoredApplication {
    /// Whether it may have an outcome within seconds.
    pub fn is_worth_waiting_for(&self) -> bool {
        match self {
            Self::Draft(_) => true,
            Self::Signed(application) => application.state == OperationState::Performing,
            Self::Ended(_) => false,
        }
    }

    pub(crate) fn is_visible_in(&self, session: Option<&PapSession>) -> bool {
        match self {
            Self::Draft(draft) => is_askers(&draft.session, session),
            Self::Signed(application) => is_askers(&application.session, session),
            Self::Ended(_) => true,
        }
    }

    pub(crate) fn report(&self, rules: &Rules, id: &OperationId) -> ApplicationReport {
        let report = |status, note| ApplicationReport {
            operation_id: id.clone(),
            status,
            summary: None,
            approval: None,
            settlement: None,
            note,
        };
        match self {
            Self::Ended(DraftEnd::Expired) => report(
                OperationStatus::Expired,
                "It was not signed in time, and has been erased. Nothing went to the bank.",
            ),
            Self::Ended(DraftEnd::Declined) => report(
                OperationStatus::Declined,
                "The applicant said no. Do not start another unless they ask.",
            ),
            Self::Draft(draft) => ApplicationReport {
                summary: Some(draft.title(rules).to_owned()),
                approval: Some(draft.waiting(rules)),
                ..report(
                    OperationStatus::Proposed,
                    "The applicant has not signed yet. Give them the link, and ask again later.",
                )
            },
            Self::Signed(application) => ApplicationReport {
                summary: Some(application.title.clone()),
                settlement: application.receipt().and_then(|receipt| receipt.settlement),
                ..report(application.state.status(), advice(application))
            },
        }
    }
}

fn advice(application: &Application) -> &'static str {
    match application.state {
        OperationState::Performed(_) if !application.is_final() => {
            "The bank has the application, and has not decided yet. Ask again in a day."
        }
        OperationState::Performed(_) => {
            "The bank has accepted the application. That gives you no access: once they have a login at the bank, start \
             the OAuth sign-in, and they choose what you may do."
        }
        OperationState::Failed(_) => {
            "The bank did not accept it. Only the applicant is told why. Do not apply again unasked."
        }
        OperationState::Unknown => "The bank has not confirmed it. Do not apply again; ask again later.",
        _ => "It is signed, and on its way to the bank. Ask again in a few seconds.",
    }
}
