//! Authorization codes: short-lived, and good for one try (RFC 6749, section 4.1.2).

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};
use procura_formats::{Digest, random};

const LIFETIME: SignedDuration = SignedDuration::from_secs(60);
const MAX_WAITING: usize = 4_096;

/// The login that an authorization code stands for.
pub(super) struct CodeGrant {
    pub(super) customer: String,
    pub(super) is_staff: bool,
    pub(super) acr: &'static str,
    pub(super) at: Timestamp,
    pub(super) nonce: Option<String>,
    pub(super) code_challenge: Digest,
}

#[derive(Default)]
pub(super) struct Codes(Mutex<HashMap<Digest, CodeGrant>>);

impl Codes {
    /// Returns a new code, or `None` while too many codes are waiting to be redeemed.
    pub(super) fn issue(&self, sign_in: CodeGrant) -> Option<String> {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if waiting.len() >= MAX_WAITING {
            waiting.retain(|_, earlier| earlier.is_fresh(sign_in.at));
        }
        (waiting.len() < MAX_WAITING).then(|| {
            let code = random::text::<32>();
            waiting.insert(Digest::of(&code), sign_in);
            code
        })
    }

    pub(super) fn take(&self, code: &str, now: Timestamp) -> Option<CodeGrant> {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.remove(&Digest::of(code)).filter(|sign_in| sign_in.is_fresh(now))
    }
}

impl CodeGrant {
    fn is_fresh(&self, now: Timestamp) -> bool {
        now.duration_since(self.at) < LIFETIME
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_codes_are_bounded_and_old_ones_make_room() {
        let codes = Codes::default();
        let issue = |at| {
            codes.issue(CodeGrant {
                is_staff: false,
                customer: "c".into(),
                acr: "",
                at,
                nonce: None,
                code_challenge: Digest::ZERO,
            })
        };
        assert_eq!((0..=MAX_WAITING).filter_map(|_| issue(Timestamp::UNIX_EPOCH)).count(), MAX_WAITING);
        assert!(issue(Timestamp::UNIX_EPOCH + LIFETIME).is_some());
    }
}
