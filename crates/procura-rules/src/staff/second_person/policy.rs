//! The `[second_person]` table of the configuration, and which changes it makes wait.

use std::num::NonZeroU32;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{GuardedChange, PermittedChange, terms};
use crate::Rules;
use crate::agent::RegistryChange;
use crate::initiator::Initiator;
use crate::source::{Located, MistakeCollector, Period, suggest_name};

/// The actions that the bank can list as needing a second person.
pub(in crate::staff) const LISTABLE: [&str; 9] = [
    "verify",
    "verify_by_statement",
    "set_terms",
    "unblock",
    "read_only",
    "reopen",
    "settle",
    "release",
    "erase",
];
const TAKE_AUTHORITY_AWAY: [&str; 8] = [
    "block",
    "unverify",
    "disconnect_customer",
    "disconnect_account",
    "reset_keys",
    "hold",
    "open_dispute",
    "add_to_dispute",
];
const DEFAULT_LIFE: SignedDuration = SignedDuration::from_hours(72);
/// The longer that a request waits, the less its asker's checks still say.
const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Which staff actions need a second person. By default none does.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecondPersonPolicy {
    actions: Vec<Located<String>>,
    /// The API tokens that belong to systems which know what became of a payment. Their news does not wait.
    news_from: Vec<Located<String>>,
    lapses_after: Option<Located<Period>>,
    /// The limit on the calls of an agent whose terms set none.
    #[serde(skip)]
    agent_rate: Option<NonZeroU32>,
}

/// Whether one person can make a change.
#[derive(Debug)]
#[must_use]
pub enum Verdict {
    /// They can.
    Permitted(Box<PermittedChange>),
    /// It must wait for a second person.
    MustWait,
}

impl SecondPersonPolicy {
    /// Adds the configuration's limit on an agent's calls a minute, where zero is no limit. New terms are compared with it.
    pub fn with_agent_rate(self, calls_a_minute: u32) -> Self {
        Self { agent_rate: NonZeroU32::new(calls_a_minute), ..self }
    }

    /// Decides whether `who` can make a change alone. For a change to the agent registry, `rules` must have the registry
    /// as the transaction that would make the change has read it. Against an older one, a widening can look like a
    /// narrowing.
    pub fn check(&self, who: &Initiator, change: &GuardedChange, rules: &Rules, now: Timestamp) -> Verdict {
        let must_wait = match change {
            GuardedChange::Registry(
                RegistryChange::ReadOnly(true)
                | RegistryChange::Block { .. }
                | RegistryChange::Unverify { .. }
                | RegistryChange::Restored(_),
            ) => false,
            GuardedChange::Registry(RegistryChange::Terms { whom, terms }) => {
                self.lists("set_terms")
                    && !terms::widened(rules, self.agent_rate, whom, terms, now).is_empty()
            }
            // A status can do all that settling does, and an application has no other way to be given one.
            GuardedChange::ReportStatus { .. } | GuardedChange::SettleApplication { .. } => {
                self.lists("settle") && !self.takes_news_from(who)
            }
            GuardedChange::Registry(
                RegistryChange::ReadOnly(false)
                | RegistryChange::Unblock { .. }
                | RegistryChange::Verify { .. }
                | RegistryChange::Reopened { .. },
            )
            | GuardedChange::Settle { .. }
            | GuardedChange::Release { .. }
            | GuardedChange::Erase { .. } => self.lists(change.action()),
        };
        if must_wait {
            return Verdict::MustWait;
        }
        let mut change = change.clone();
        if let GuardedChange::Registry(RegistryChange::Terms { whom, terms }) = &mut change
            && self.lists("set_terms")
        {
            *terms = terms::held_to_verification(rules, self.agent_rate, whom, terms, now);
        }
        Verdict::Permitted(Box::new(PermittedChange { who: who.clone(), change }))
    }

    /// What a change to the agent registry would replace, in words for the second person.
    pub fn describe_present(&self, change: &RegistryChange, rules: &Rules, now: Timestamp) -> Option<String> {
        let entry = change.agent().and_then(|agent| rules.registry.agents.get(&agent));
        match change {
            RegistryChange::Terms { whom, terms } => Some(format!(
                "It has {}. The new terms replace all of those, and widen {}.",
                terms::own(rules, whom).cloned().unwrap_or_default(),
                terms::widened(rules, self.agent_rate, whom, terms, now).join(", and ")
            )),
            RegistryChange::Unblock { .. } => Some(format!("It is blocked ({}).", entry?.blocked.as_ref()?)),
            RegistryChange::Verify { .. } => {
                Some(match entry.map(|entry| (&entry.operator, entry.unverified_at)) {
                    Some((Some(operator), _)) => format!("Its operator is “{}”.", operator.name),
                    Some((None, Some(at))) => {
                        format!("Its verification was withdrawn on {}.", rules.moment(at))
                    }
                    _ => "It has no operator.".to_owned(),
                })
            }
            _ => None,
        }
    }

    /// When a request that is made at `now` lapses.
    pub fn lapses_at(&self, now: Timestamp) -> Timestamp {
        let life = self.lapses_after.as_ref().map_or(DEFAULT_LIFE, |period| period.get().0);
        now.checked_add(life).unwrap_or(Timestamp::MAX)
    }

    fn lists(&self, action: &str) -> bool {
        self.actions.iter().any(|listed| listed.get() == action)
    }

    fn takes_news_from(&self, who: &Initiator) -> bool {
        matches!(who, Initiator::Api(name) if self.news_from.iter().any(|listed| listed.get() == name))
    }

    /// Reports each mistake in the table. `api_tokens` are the names in `[back_office.api]`.
    pub fn review(&self, api_tokens: &[&str], mistakes: &mut MistakeCollector<'_>) {
        for action in &self.actions {
            match action.get().as_str() {
                name if LISTABLE.contains(&name) => {}
                name if TAKE_AUTHORITY_AWAY.contains(&name) => {
                    mistakes.report(
                        action,
                        format!("`{name}` takes authority away, which never waits"),
                        "Remove it",
                    );
                }
                name @ ("report_status" | "settle_application") => {
                    mistakes.report(
                        action,
                        format!("`{name}` waits whenever `settle` does"),
                        "List `settle` instead",
                    );
                }
                name => mistakes.report(
                    action,
                    format!("`{name}` is not an action that can wait for a second person"),
                    suggest_name(name, LISTABLE, "Remove it"),
                ),
            }
        }
        for name in self.news_from.iter().filter(|name| !api_tokens.contains(&name.get().as_str())) {
            let fix = suggest_name(name.get(), api_tokens.iter().copied(), "Remove it");
            mistakes.report(name, format!("[back_office.api] has no token `{}`", name.get()), fix);
        }
        if let Some(period) = self.lapses_after.as_ref().filter(|period| period.get().0 > LONGEST_LIFE) {
            mistakes.report(period, "a request cannot wait for more than 30 days", "Write it like \"72h\"");
        }
    }
}
