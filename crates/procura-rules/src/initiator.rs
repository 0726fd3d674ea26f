//! Who took a step that an agent cannot take: the customer, staff, or one of the bank's systems.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Who took a step that an agent cannot take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Initiator {
    Customer,
    /// As the staff's login names them.
    Staff(String),
    /// One of the bank's systems, by the name of its token.
    Api(String),
    /// The gateway, on an issuer's statement.
    Gateway,
    /// With the name of the account that ran it, where that is known.
    CommandLine(Option<String>),
    /// Staff, as a customer's own chains have them. The staff's chain says who it was.
    BankStaff,
    /// The same for one of the bank's systems.
    BankSystems,
}

impl fmt::Display for Initiator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Customer => f.write_str("the customer"),
            Self::Staff(name) => write!(f, "the bank's staff ({name})"),
            Self::Api(name) => write!(f, "the bank's systems ({name})"),
            Self::Gateway => f.write_str("the gateway"),
            Self::CommandLine(Some(user)) => write!(f, "the bank's staff ({user}, at the command line)"),
            Self::CommandLine(None) => f.write_str("the bank's staff (at the command line)"),
            Self::BankStaff => f.write_str("the bank's staff"),
            Self::BankSystems => f.write_str("the bank's systems"),
        }
    }
}

impl Initiator {
    /// As much of them as a customer may see.
    pub fn unnamed(&self) -> Self {
        match self {
            Self::Staff(_) | Self::CommandLine(Some(_)) => Self::BankStaff,
            Self::Api(_) => Self::BankSystems,
            Self::Customer
            | Self::Gateway
            | Self::CommandLine(None)
            | Self::BankStaff
            | Self::BankSystems => self.clone(),
        }
    }
}
