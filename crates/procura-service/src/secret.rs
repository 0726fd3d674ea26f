//! Bearer secrets: codes, tokens and cookies. Only their hashes are stored.

use std::fmt;

use procura_formats::seal::SealKey;
use procura_formats::{Digest, random};
use procura_rules::text::SECRET_PREFIX;

pub struct BearerSecret(String);

impl BearerSecret {
    pub(crate) fn random() -> Self {
        Self(format!("{SECRET_PREFIX}{}", random::text::<32>()))
    }

    pub fn presented(text: &str) -> Self {
        Self(text.to_owned())
    }

    /// The refresh token that replaces this one. Parallel refreshes all get the same, so a family
    /// never forks, and yet nothing but hashes is stored.
    pub(crate) fn successor(&self, key: &SealKey) -> Self {
        Self(format!("{SECRET_PREFIX}{}", key.derive(&["refresh token", &self.0])))
    }

    pub fn hash(&self) -> Digest {
        Digest::of(&self.0)
    }

    /// For the one response that hands it over.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for BearerSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bearer(..)")
    }
}
