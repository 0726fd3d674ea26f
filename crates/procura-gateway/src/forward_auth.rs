//! The check that the bank's edge makes in front of its password login.

use serde::Deserialize;

/// The `[forward_auth]` table of the configuration.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Table {}
