//! What an agent is told about a mandate.

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Mandate, MandateContext, MandateState};
use crate::OperationId;

/// One row of the answer to `list_mandates`. Its amounts are decimal strings, in the currency that `terms` names.
#[derive(Clone, Debug, Serialize)]
pub struct MandateReport {
    mandate_id: OperationId,
    summary: String,
    terms: Map<String, Value>,
    state: MandateState,
    explanation: String,
    left_now: String,
    left_in_all: String,
    /// `None` where the number of payments has no limit.
    uses_left: Option<u32>,
    serves_this_sign_in: bool,
}

impl Mandate {
    /// Describes it to the sign-in that came from consent number `sign_in`.
    pub(crate) fn report(&self, sign_in: u32, context: MandateContext<'_>) -> MandateReport {
        let serves_this_sign_in = self.serves == sign_in;
        let grant = context.grant.filter(|_| serves_this_sign_in);
        let status = self.status(MandateContext { grant, ..context });
        MandateReport {
            mandate_id: self.id.clone(),
            summary: self.summary.clone(),
            terms: self.shown_terms.clone(),
            state: status.state,
            explanation: status.explanation,
            left_now: status.left_now.decimal(),
            left_in_all: self.terms.left_in_all(self.usage).decimal(),
            uses_left: self.terms.uses_left(self.usage),
            serves_this_sign_in,
        }
    }
}
