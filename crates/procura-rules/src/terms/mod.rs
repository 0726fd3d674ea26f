//! What the bank offers and the customer signs: the terms of a payment, a mandate or another write.
//!
//! This is plain data, which records hold too. [`crate::operation`] and [`crate::mandate`] make it.

mod application;
mod claims;
mod mandate;
mod mandate_move;
mod payment;
mod repeat;
mod revision;
mod summary;

use procura_formats::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::application::{ApplicantDetails, ApplicationClaims, SignedApplication};
pub use self::claims::RevisionClaims;
pub(crate) use self::claims::{RECEIPT_TYPE, REVISION_TYPE, amount_in};
pub(crate) use self::mandate::{LocalDays, request_form};
pub use self::mandate::{MandateTerms, MandateUsage, Payee};
pub use self::mandate_move::{MandateMove, SignedMove};
pub use self::payment::Payment;
pub(crate) use self::repeat::{PaymentIdentity, RepeatCheck};
pub use self::repeat::{Repeat, RepeatKind};
pub use self::revision::Revision;
pub(crate) use self::summary::set_apart;
use crate::Rules;

/// What the bank offers to do in one revision of an operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The terms as one sentence, which has none of the agent's own text.
    pub summary: String,
    /// The arguments under their own names, and the quote's terms.
    pub values: Map<String, Value>,
    /// The same values, as the approval page shows them.
    pub lines: Vec<TermLine>,
    /// The money that moves, if this is a payment.
    pub payment: Option<Payment>,
    /// The limits, if this proposes a mandate.
    pub mandate: Option<Box<MandateTerms>>,
    /// The payment that this looks like a repeat of. The first of `lines` then says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
    /// The hash of the quote as the bank wrote it, and of the request down to its bytes. So a change behind the last
    /// four digits of an account counts as new terms, and so does one that no line shows, such as another rail.
    #[serde(rename = "quote_hash")]
    pub(crate) offer_hash: Digest,
}

/// One line of the terms on the approval page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TermLine {
    /// What the line is about, such as "Amount".
    pub label: String,
    /// The value, as the customer reads it.
    pub text: String,
    /// Whether these are the agent's own words, which the bank has not checked.
    pub by_agent: bool,
}

impl Terms {
    /// The same terms, with this warning in place of any that they had.
    pub(crate) fn warning_of(self, rules: &Rules, repeat: Option<Repeat>) -> Self {
        let warning = repeat.as_ref().map(|repeat| repeat.line(rules));
        let lines = warning.into_iter().chain(self.lines_without_warning().cloned()).collect();
        Self { lines, repeat, ..self }
    }

    pub(crate) fn lines_without_warning(&self) -> impl Iterator<Item = &TermLine> {
        self.lines.iter().skip(self.repeat.is_some().into())
    }

    /// Whether both offer the same thing, whatever each warns of.
    pub(crate) fn offers_same_as(&self, other: &Self) -> bool {
        // Every member is named, so that a new one cannot be left out of the comparison unseen.
        let Self { summary, values, lines: _, payment, mandate, repeat: _, offer_hash } = self;
        (summary, values, payment, mandate, offer_hash)
            == (&other.summary, &other.values, &other.payment, &other.mandate, &other.offer_hash)
            && self.lines_without_warning().eq(other.lines_without_warning())
    }

    pub(crate) fn of_mandate(
        summary: String,
        values: Map<String, Value>,
        lines: Vec<TermLine>,
        terms: MandateTerms,
    ) -> Self {
        Self {
            summary,
            values,
            lines,
            payment: None,
            mandate: Some(Box::new(terms)),
            repeat: None,
            offer_hash: Digest::ZERO,
        }
    }
}
