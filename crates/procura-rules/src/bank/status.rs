//! What a status from the bank's API means.

use crate::catalog::outcome::States;

/// The meaning of one value of `outcome.status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    Pending,
    Settled,
    Failed,
    Returned,
}

/// These say no, whatever was asked for. `rjct` is ISO 20022's.
const REFUSALS: &[&str] = &[
    "rejected",
    "rjct",
    "declined",
    "denied",
    "refused",
    "failed",
    "failure",
    "unsuccessful",
    "insufficient",
];
/// These say no of a payment. To a request that cancels, blocks or voids something, they are the success.
const STOPPED_PAYMENTS: &[&str] =
    &["cancelled", "canceled", "canc", "void", "voided", "blocked", "expired", "aborted", "abandoned"];
const RETURNED_PAYMENTS: &[&str] = &["returned", "reversed", "refunded", "bounced"];
/// These leave open whether the bank acted.
const DOUBTS: &[&str] = &["error", "errored", "unknown", "timeout", "invalid", "duplicate", "not"];

/// Whether one of the words of `status` is among `words`, however it is cased and joined: `PAYMENT_REJECTED`,
/// `paymentRejected`.
fn has_word(status: &str, words: &[&str]) -> bool {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for c in status.chars() {
        if c.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        follows_lower_case = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word))
}

/// The meaning of a status that plainly says no, for a catalog that does not list it.
pub(crate) fn plain_meaning(status: &str, is_payment: bool) -> Option<Meaning> {
    if is_payment && has_word(status, RETURNED_PAYMENTS) {
        return Some(Meaning::Returned);
    }
    let says_no = has_word(status, REFUSALS) || is_payment && has_word(status, STOPPED_PAYMENTS);
    says_no.then_some(Meaning::Failed)
}

/// Whether a status that the catalog does not list is no acceptance, though it is no plain refusal either.
pub(super) fn is_doubtful(status: &str) -> bool {
    has_word(status, DOUBTS)
}

impl States {
    /// Each listed status, with its meaning.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&str, Meaning)> {
        let lists = [
            (&self.pending, Meaning::Pending),
            (&self.settled, Meaning::Settled),
            (&self.failed, Meaning::Failed),
            (&self.returned, Meaning::Returned),
        ];
        lists
            .into_iter()
            .flat_map(|(list, meaning)| list.iter().map(move |status| (status.as_str(), meaning)))
    }

    pub(crate) fn meaning(&self, status: &str) -> Option<Meaning> {
        self.all().find(|(listed, _)| listed.eq_ignore_ascii_case(status)).map(|(_, meaning)| meaning)
    }
}
