//! The two protocols by which an agent can call.

use serde::{Deserialize, Serialize};

use crate::token::Resource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Mcp,
    Rest,
}

impl Channel {
    pub fn resource(self) -> Resource {
        match self {
            Self::Mcp => Resource::Mcp,
            Self::Rest => Resource::Gateway,
        }
    }
}
