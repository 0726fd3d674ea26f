//! Web Bot Auth: requests that an agent's operator has signed (RFC 9421).

use procura_rules::Refusal;

/// In the extensions of a request that carries a signature: the host whose key made it, or why it fails.
#[derive(Clone, Debug)]
pub(crate) struct Signed(pub(crate) Result<String, Refusal>);
