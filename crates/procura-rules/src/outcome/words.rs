//! What a status from the bank's API means.

/// The meaning of one value of `outcome.status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    Pending,
    Settled,
    Failed,
    Returned,
}

/// Words that mean a refusal, whatever was asked for. `rjct` is ISO 20022's.
const REFUSALS: &str = "rejected reject rjct declined decline denied deny refused failed fail failure \
    unsuccessful insufficient nsf";
/// Words that mean that a payment was stopped. For a request that cancels, blocks or voids something, they mean success.
const STOPPED_PAYMENTS: &str = "cancelled canceled canc void voided blocked expired aborted abandoned";
/// Words that may name a request to undo a payment, as well as its result.
const UNDO_REQUESTS: &str = "void canc reject decline deny";
/// Words for a payment that is undone, which some banks also put beside a refusal to say that the undoing failed.
const UNDONE: &str = "voided cancelled canceled reversed refunded";
const RETURNED_PAYMENTS: &str = "returned reversed refunded bounced";
/// Words that say that something went wrong, but not how far the bank had got.
const ERRORS: &str = "error errored errors invalid exception unauthorized unauthorised forbidden exceeded \
    unavailable undelivered unpaid nok false no not";
/// Words that say that the bank may have acted, or may yet, whatever else it says.
const UNCERTAIN: &str = "unknown timeout timed duplicate retry retrying";
/// Words that say that a payment is made. The last two are ISO 20022's.
const DONE: &str = "ok true success successful succeeded complete completed done paid posted settled executed \
    booked cleared acsc accc";
/// Words that say that a payment is on its way. The short ones are ISO 20022's.
const UNDER_WAY: &str = "accepted approved authorized authorised sent submitted created new queued pending \
    awaiting processing process processed progress transit scheduled initiated received confirmed released \
    captured active acsp accp actc acwc acwp acfc pdng rcvd";
/// Words that only say what a status is about.
const FILLERS: &str = "payment transfer transaction request order status credit debit ach wire bank by for in \
    to due";
/// Words that say what an accepted payment waits for, or has been through.
const STAGES: &str = "approval authorization authorisation review submission settlement clearing execution \
    successfully";
/// Words that give the reason for a rejection.
const REASONS: &str = "funds balance limit exceeded account closed frozen invalid payee beneficiary recipient \
    customer user compliance fraud risk policy validation";

/// The words of a status, however it is cased and joined: `PAYMENT_REJECTED`, `paymentRejected`.
pub(crate) struct StatusWords(Vec<String>);

fn is_among(word: &str, lists: &[&str]) -> bool {
    lists.iter().flat_map(|list| list.split(' ')).any(|listed| listed == word)
}

/// Like NACHA's `R01` or ISO 20022's `AC04`.
fn is_reason_code(word: &str) -> bool {
    let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
    (1..=2).contains(&letters.len()) && word.len() == letters.len() + 2
}

fn is_http_error(word: &str) -> bool {
    matches!(word.parse::<u16>(), Ok(400..=599))
}

impl StatusWords {
    pub(crate) fn of(status: &str) -> Self {
        let mut spaced = String::new();
        let mut follows_lower_case = false;
        for c in status.chars() {
            if c.is_uppercase() && follows_lower_case {
                spaced.push(' ');
            }
            follows_lower_case = c.is_lowercase();
            spaced.extend(c.to_lowercase());
        }
        let words = spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        Self(words.map(str::to_owned).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn has(&self, lists: &[&str]) -> bool {
        self.0.iter().any(|word| is_among(word, lists))
    }

    /// Whether it has a word that is at odds with success. `can_be_stopped` is false where `cancelled` may be the success.
    pub(crate) fn raise_doubt(&self, can_be_stopped: bool) -> bool {
        self.has(&[REFUSALS, ERRORS, UNCERTAIN])
            || can_be_stopped && self.has(&[STOPPED_PAYMENTS, RETURNED_PAYMENTS])
            || self.0.iter().any(|word| is_http_error(word))
    }

    pub(crate) fn leave_it_open(&self) -> bool {
        self.has(&[UNCERTAIN])
    }

    /// Whether, as a whole, it says that a payment is made or on its way.
    pub(crate) fn say_yes(&self) -> bool {
        let is_yes = |word: &String| {
            is_among(word, &[DONE, UNDER_WAY]) || matches!(word.parse::<u16>(), Ok(200..=202))
        };
        self.0.iter().any(is_yes)
            && self.0.iter().all(|word| is_yes(word) || is_among(word, &[FILLERS, STAGES]))
    }

    /// Whether, as a whole, it says that a payment is made. `review_complete` does not.
    fn say_done(&self) -> bool {
        self.has(&[DONE]) && self.0.iter().all(|word| is_among(word, &[DONE, FILLERS, "successfully"]))
    }

    /// Whether its no may be about an attempt to undo the payment, as in `void_failed`. The payment then stands.
    fn may_be_about_undoing(&self) -> bool {
        let has_beside = |undoing: &str, noes: &[&str]| {
            // A lack of funds is a reason to stop a payment, and never why stopping it failed.
            let is_no = |word: &String| is_among(word, noes) && !is_among(word, &["insufficient nsf"]);
            let mut undoings = self.0.iter().filter(|word| is_among(word, &[undoing]));
            undoings.any(|undo| self.0.iter().any(|word| word != undo && is_no(word)))
        };
        has_beside(UNDO_REQUESTS, &[REFUSALS, STOPPED_PAYMENTS, RETURNED_PAYMENTS, "request"])
            || has_beside(UNDONE, &[REFUSALS])
    }

    /// Whether it says only that there was an error, and so leaves the meaning to the error's code.
    pub(crate) fn are_only_an_error(&self) -> bool {
        self.0.iter().all(|word| is_among(word, &[ERRORS, REFUSALS, FILLERS, REASONS]) || is_http_error(word))
    }
}

/// The meaning of a status that, as a whole, plainly says no, for a catalog that does not list it. Any word that is
/// not known to go with a no may reverse it, as in `failed_will_retry`, and a payment taken as failed is paid again.
pub(crate) fn plain_meaning(status: &str, is_payment: bool) -> Option<Meaning> {
    let words = StatusWords::of(status);
    let noes: &[&str] =
        if is_payment { &[REFUSALS, STOPPED_PAYMENTS, RETURNED_PAYMENTS] } else { &[REFUSALS] };
    let goes_with_a_no =
        |word: &String| is_among(word, noes) || is_among(word, &[FILLERS, REASONS]) || is_reason_code(word);
    if !words.has(noes) || !words.0.iter().all(goes_with_a_no) || words.may_be_about_undoing() {
        return None;
    }
    Some(if words.has(&[RETURNED_PAYMENTS]) { Meaning::Returned } else { Meaning::Failed })
}

/// The best guess at a payment's status, for a catalog that does not list it. Whatever is not plainly over is pending.
pub(crate) fn likely_meaning(status: &str) -> Meaning {
    let otherwise = if StatusWords::of(status).say_done() { Meaning::Settled } else { Meaning::Pending };
    plain_meaning(status, true).unwrap_or(otherwise)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_is_a_no_only_as_a_whole() {
        for (status, expected) in [
            ("PaymentDeclined", Some(Meaning::Failed)),
            ("rejected_by_compliance", Some(Meaning::Failed)),
            ("RETURNED-R01", Some(Meaning::Returned)),
            ("returned_insufficient_funds", Some(Meaning::Returned)),
            ("rejected_duplicate", None),
            ("cancel_failed", None),
            ("void_failed", None),
            ("VOID_DECLINED", None),
            ("failed_to_void", None),
            ("void_expired", None),
            ("void_request", None),
            ("reject_failed", None),
            ("REFUNDED_FAILED", None),
            ("void", Some(Meaning::Failed)),
            ("decline_insufficient_funds", Some(Meaning::Failed)),
            ("cancelled_nsf", Some(Meaning::Failed)),
            ("rejected_account_blocked", Some(Meaning::Failed)),
            ("pending_cancelled", None),
            ("not_rejected", None),
            ("failed 504", None),
            ("account_closed", None),
            ("", None),
        ] {
            assert_eq!(plain_meaning(status, true), expected, "{status}");
        }
        assert_eq!(plain_meaning("cancelled", false), None);
    }

    #[test]
    fn a_status_is_done_only_as_a_whole() {
        for status in ["ACSC", "PAYMENT_COMPLETED", "paidSuccessfully"] {
            assert_eq!(likely_meaning(status), Meaning::Settled, "{status}");
        }
        for status in ["ACSP", "review_complete", "submitted_successfully", "not_paid", ""] {
            assert_eq!(likely_meaning(status), Meaning::Pending, "{status}");
        }
    }
}
