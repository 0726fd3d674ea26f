//! What the customer signs in order to move mandates to a new sign-in.

use std::collections::BTreeMap;

use procura_formats::Digest;
use procura_formats::webauthn::Assertion;
use serde::{Deserialize, Serialize};

use crate::{FamilyId, GrantId, OperationId};

/// What the customer signs on the consent page, to have mandates serve the sign-in that they are allowing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MandateMove {
    /// The grant that the mandates are under.
    pub grant: GrantId,
    /// The new sign-in that they are to serve.
    pub to: FamilyId,
    /// Each mandate, with the hash of the terms that the customer signed for it.
    pub mandates: BTreeMap<OperationId, Digest>,
}

/// A move with the customer's signature, as it is recorded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedMove {
    /// What the customer signed.
    pub terms: MandateMove,
    /// The origin of the page on which they signed.
    pub origin: String,
    /// The passkey's signature over [`MandateMove::challenge`].
    pub assertion: Assertion,
}

impl MandateMove {
    /// The passkey's challenge. It can never be the hash of a revision.
    pub fn challenge(&self) -> Digest {
        let head = [b"procura mandate move 1", self.grant.as_str().as_bytes(), self.to.as_str().as_bytes()];
        let mandates = self.mandates.iter().flat_map(|(id, hash)| [id.as_str().as_bytes(), hash.as_bytes()]);
        Digest::of_parts(&head.into_iter().chain(mandates).collect::<Vec<_>>())
    }
}
