//! Bearer secrets: codes, tokens and cookies. Only their hashes are stored.

use std::fmt;

use jiff::Timestamp;
use procura_formats::seal::SealKey;
use procura_formats::{Digest, random};
use procura_rules::text::SECRET_PREFIX;

/// A code, token or cookie that works for whoever holds it. Its `Debug` output hides the value.
pub struct BearerSecret(String);

impl BearerSecret {
    pub(crate) fn random() -> Self {
        Self(format!("{SECRET_PREFIX}{}", random::text::<32>()))
    }

    /// A secret as a caller sent it. It may be one that was never issued.
    pub fn presented(text: &str) -> Self {
        Self(text.to_owned())
    }

    /// The refresh token that replaces this one. It is derived and not random, so parallel refreshes all get the same
    /// token although only hashes are stored.
    pub(crate) fn successor(&self, key: &SealKey, rotated_at: Timestamp) -> Self {
        Self(format!("{SECRET_PREFIX}{}", key.derive(rotated_at, &["refresh token", &self.0])))
    }

    /// The CSRF token for the forms of the browser that has this cookie. Nobody can compute it without the cookie, which
    /// is not stored.
    pub fn form_token(&self) -> String {
        Digest::of_parts(&[b"form token", self.0.as_bytes()]).to_string()
    }

    /// The hash under which it is stored.
    pub fn hash(&self) -> Digest {
        Digest::of(&self.0)
    }

    /// The secret itself, for the one response that hands it over.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for BearerSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bearer(..)")
    }
}
