//! How an agent is told that its operation still needs approval.

use jiff::Timestamp;

use crate::mandate::Mandate;
use crate::operation::{Operation, OperationReport};
use crate::outcome::OperationState;
use crate::session::RelayedApproval;
use crate::{Code, Refusal, Rules, WantedProof};

/// How a caller is told to get an operation approved, if it still needs that.
#[derive(Clone, Debug)]
pub enum ApprovalPrompt {
    /// Send the customer to the bank's page. If the agent has mandates, this holds the reason why none covers the
    /// payment.
    AtTheBank(Option<&'static str>),
    /// Send the customer to the bank's page, to choose the files that the call left out.
    ForFiles,
    /// Put the terms to the user, and relay their answer (PAP Operations 4).
    ThroughTheAgent,
    /// The approval that the agent relayed is not accepted, for this reason, so the customer must use the bank's page
    /// (PAP Operations 6).
    Decline(RelayedApproval, &'static str),
    /// A mandate covers it, once the agent has signed it with that mandate's key.
    AgentSigns(Box<Mandate>),
}

impl ApprovalPrompt {
    /// The answer to the call that asked for `operation`. An unknown outcome is a status, never a refusal.
    pub fn answer(
        &self,
        rules: &Rules,
        operation: &Operation,
        now: Timestamp,
    ) -> Result<OperationReport, Refusal> {
        if let Some(requirement) = operation.proof_due(rules, now).cloned() {
            Err(Refusal::proof_required(WantedProof {
                requirement,
                fault: None,
                application: None,
                waiting: Some(operation.approval_request(rules)),
            }))
        } else if *operation.state(now) == OperationState::Proposed {
            Err(self.refusal(rules, operation))
        } else {
            operation.outcome(rules, now)
        }
    }

    fn refusal(&self, rules: &Rules, operation: &Operation) -> Refusal {
        let request = operation.approval_request(rules);
        match self {
            Self::AgentSigns(mandate) => {
                Refusal::intent_required(&mandate.intent_request(rules, operation), &request.url)
            }
            Self::AtTheBank(uncovered_reason) => {
                Refusal::customer_approval_required(request, *uncovered_reason)
            }
            Self::ForFiles => Refusal::file_required(request),
            Self::ThroughTheAgent => Refusal::approval_required(request),
            Self::Decline(approval, reason) => Refusal::approval_declined(
                &approval.operation_id,
                &approval.revision,
                reason,
                Some(&request.url),
            ),
        }
    }

    pub(super) fn code(&self) -> Code {
        match self {
            Self::AtTheBank(_) => Code::CustomerApprovalRequired,
            Self::ForFiles => Code::FileRequired,
            Self::ThroughTheAgent => Code::ApprovalRequired,
            Self::AgentSigns(_) => Code::IntentRequired,
            Self::Decline(..) => Code::ApprovalDeclined,
        }
    }
}
