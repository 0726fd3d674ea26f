//! The `[conversations]` table, without which no agent can write to the bank.

use procura_rules::ConversationPolicy;
use procura_rules::source::{Located, MistakeCollector};
use serde::Deserialize;

use super::file::{ConfigToml, WebhookConfig};

const DEFAULT_SIGNED_OUT_A_DAY: u32 = 2000;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConversationsConfig {
    description: Located<String>,
    #[serde(default)]
    assistant: Located<bool>,
    signed_out_a_day: Option<u32>,
    pub(crate) webhook: Option<WebhookConfig>,
}

impl ConversationsConfig {
    pub(crate) fn policy(&self) -> ConversationPolicy {
        ConversationPolicy {
            description: self.description.get().clone(),
            has_assistant: *self.assistant,
            has_webhook: self.webhook.is_some(),
            signed_out_a_day: self.signed_out_a_day.unwrap_or(DEFAULT_SIGNED_OUT_A_DAY),
        }
    }

    pub(super) fn review(&self, file: &ConfigToml, review: &mut MistakeCollector<'_>) {
        if self.description.trim().is_empty() {
            let fix = "Say in a sentence what the bank can help with here";
            review.report(&self.description, "an agent could not tell whether to write", fix);
        }
        if *self.assistant && self.webhook.is_none() {
            review.report(
                &self.assistant,
                "the assistant would hear of no message",
                "Add [conversations.webhook]",
            );
        }
        if file.back_office.is_none() {
            review.report(
                &self.description,
                "nobody could answer",
                "Add [back_office], with the `support` role",
            );
        }
    }
}
