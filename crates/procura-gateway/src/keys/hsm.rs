//! Keys in a hardware security module, through PKCS#11.

use serde::Deserialize;

/// The `[hsm]` table of the configuration.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {}
