//! What staff can ask the gateway to do, and the role that each request needs.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{RegistryRequest, Role, SettledOutcome};
use crate::dispute::Correction;
use crate::{AccountId, CustomerId, DisputeId, OperationId};

/// docs/reference/back-office.md describes each.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum StaffRequest {
    DisconnectCustomer {
        customer: CustomerId,
        reason: String,
    },
    DisconnectAccount {
        account: AccountId,
        reason: String,
    },
    ResetKeys {
        customer: CustomerId,
        reason: String,
    },
    Settle {
        operation: OperationId,
        outcome: SettledOutcome,
        reference: Option<String>,
        reason: String,
    },
    OpenDispute {
        #[serde(default)]
        operations: BTreeSet<OperationId>,
        notified: Option<Timestamp>,
        learned: Option<Timestamp>,
        statement_sent: Option<Date>,
        #[serde(default)]
        business_account: bool,
        #[serde(default)]
        new_account: bool,
    },
    AddToDispute {
        dispute: DisputeId,
        #[serde(default)]
        operations: BTreeSet<OperationId>,
    },
    CorrectDispute(Correction),
    CloseDispute {
        dispute: DisputeId,
    },
    Hold {
        customer: CustomerId,
        reason: String,
    },
    Release {
        customer: CustomerId,
    },
    Erase {
        customer: CustomerId,
    },
    #[serde(skip)]
    Registry(RegistryRequest),
}

impl StaffRequest {
    pub(super) fn role(&self) -> Role {
        match self {
            Self::DisconnectCustomer { .. }
            | Self::DisconnectAccount { .. }
            | Self::ResetKeys { .. }
            | Self::Settle { .. }
            | Self::OpenDispute { .. }
            | Self::AddToDispute { .. }
            | Self::CorrectDispute(_)
            | Self::CloseDispute { .. }
            | Self::Hold { .. } => Role::Disputes,
            Self::Release { .. } | Self::Erase { .. } | Self::Registry(_) => Role::Administrator,
        }
    }

    /// From its name and the members of its JSON. A fault names the member that it is in.
    pub fn read(name: &str, members: Map<String, Value>) -> Result<Self, String> {
        let named = Value::from_iter([(name, members)]);
        let explain = |error: serde_path_to_error::Error<serde_json::Error>| {
            let member = error.path().iter().nth(1).map(|member| format!("`{member}`: ")).unwrap_or_default();
            format!("{member}{}.", error.inner())
        };
        match serde_path_to_error::deserialize(&named) {
            Err(error) if error.inner().to_string().starts_with(&format!("unknown variant `{name}`")) => {
                serde_path_to_error::deserialize(&named).map(Self::Registry).map_err(|error| {
                    match error.path().iter().next() {
                        None => "There is no such action.".to_owned(),
                        Some(_) => explain(error),
                    }
                })
            }
            read => read.map_err(explain),
        }
    }
}
