//! Staff settle an outcome that the bank's API never confirmed.

use jiff::Timestamp;
use serde_json::Map;

use super::{HANDOVER, Operation, Reason, Receipt, State};
use crate::record::{Event, Step, Who};
use crate::staff::Settlement;
use crate::{Code, Rules, text};

impl Operation {
    pub fn settle(
        self,
        rules: &Rules,
        by: &Who,
        (outcome, reference): (Settlement, Option<&str>),
        now: Timestamp,
    ) -> Result<Step, &'static str> {
        let sent = self
            .sent
            .as_ref()
            .filter(|_| self.state == State::Unknown)
            .ok_or("Its outcome is not unknown, so there is nothing to settle.")?;
        let state = match outcome {
            // The bank could yet accept that attempt, after the customer had been told that nothing was paid.
            Settlement::Failed if now < sent.last_at + rules.bank_timeout + HANDOVER => {
                return Err("It has only just been sent again. Wait a minute, and look for it once more.");
            }
            Settlement::Failed => {
                let description = "The bank's staff found that it was not carried out.".to_owned();
                State::Failed(Reason { code: Code::BankRefused, description })
            }
            Settlement::Performed => {
                let reference =
                    reference.map(|typed| text::line(typed, 255)).filter(|reference| !reference.is_empty());
                State::Performed(Receipt {
                    result: Map::new(),
                    reference,
                    first_status: None,
                    bank_status: None,
                })
            }
        };
        let settled = self.entry(rules, Event::Settled { operation: self.id.clone(), by: by.clone() }, now);
        let mut step = self.conclude(rules, state, now);
        step.entries.insert(0, settled);
        Ok(step)
    }
}
