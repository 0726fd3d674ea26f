//! Agents: the bank's registry of them, and what they have been doing.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;
use procura_rules::agent::{AgentName, AgentTerms, GrantableScopes, RegistryEntry, Tier};
use procura_rules::grant::Grant;
use procura_rules::money::Currency;
use procura_rules::operation::OperationStatus;
use procura_store::ActivityCounts;
use serde::Serialize;

use super::disputes::DisputeRow;
use super::{GrantRow, MAX_ROWS, OperationRow, StaffViews};
use crate::agents::DAYS;
use crate::error::StaffError;

/// The back office's first page: what needs attention, and the last 30 days.
#[derive(Debug, Serialize)]
pub struct Overview {
    /// Whether staff have paused all changes.
    pub read_only: bool,
    /// Whether no agent may sign in, as after a restore.
    pub closed: bool,
    /// Payments of which the bank reports more than was signed, and that have not come back. Newest first.
    pub overcharged: Vec<OperationRow>,
    /// Operations that were sent, and whose outcome the bank has not told.
    pub unknown: Vec<OperationRow>,
    /// The ids of operations that were sent and have no outcome, and whose rows are damaged.
    pub unreadable: Vec<String>,
    /// The open disputes, with the earliest notice first.
    pub disputes: Vec<DisputeRow>,
    /// The counts for all agents together.
    pub activity: DailyActivity,
    /// The busiest agents.
    pub agents: Vec<AgentRow>,
}

/// Calls, refusals and payments, day by day.
#[derive(Debug, Serialize)]
pub struct DailyActivity {
    /// The currency of the amounts paid.
    pub currency: Currency,
    /// The counts for each of the last 30 days, in UTC.
    pub days: BTreeMap<Date, ActivityCounts>,
}

/// An agent, as staff see it in a list.
#[derive(Debug, Serialize)]
pub struct AgentRow {
    /// The domain or client id by which the bank knows it.
    pub name: AgentName,
    /// What it called itself when a customer last connected it.
    pub claimed_name: Option<String>,
    /// How far the bank now trusts an agent that proves this name.
    pub tier: Tier,
    /// Its entry in the agent registry.
    pub listing: RegistryEntry,
    /// Its calls, refusals and payments over the last 30 days.
    pub counts: ActivityCounts,
}

/// The tiers of trust, and the agents that the bank knows.
#[derive(Debug, Serialize)]
pub struct AgentList {
    /// The currency of the amounts paid.
    pub currency: Currency,
    /// What each tier may be granted.
    pub tiers: Vec<TierRow>,
    /// The busiest agents, and then the rest of the registry.
    pub agents: Vec<AgentRow>,
}

/// What the agents of one tier of trust may be granted.
#[derive(Debug, Serialize)]
pub struct TierRow {
    /// The tier.
    pub tier: Tier,
    /// The scopes that the configuration allows it.
    pub configured: GrantableScopes,
    /// What staff have set for it since.
    pub terms: AgentTerms,
}

/// All that staff see of one agent.
#[derive(Debug, Serialize)]
pub struct AgentDetails {
    /// The agent's summary.
    #[serde(flatten)]
    pub row: AgentRow,
    /// Its counts, day by day.
    pub activity: DailyActivity,
    /// Its latest grants.
    pub grants: Vec<GrantRow>,
}

impl StaffViews {
    /// What needs attention now.
    pub async fn overview(&self) -> Result<Overview, StaffError> {
        // A store that has stopped would otherwise look like one where all is well.
        self.store.check().await?;
        let activity = self.activity_of(None).await?;
        let agents = self.busiest(10).await?;
        let mut store = self.store.read().await?;
        let mut unknown = self.operation_rows(&store.unconfirmed_operations(MAX_ROWS).await?);
        unknown.retain(|row| row.status == OperationStatus::Unknown.as_str());
        let mut overcharged = self.operation_rows(&store.overcharged_operations(MAX_ROWS).await?);
        overcharged.retain(|row| !row.returned);
        let disputes = self.open_disputes(&mut store).await?;
        Ok(Overview {
            closed: self.registry.rules().registry.is_closed,
            read_only: self.registry.rules().registry.read_only,
            overcharged,
            unknown,
            unreadable: store.unreadable_unconfirmed(MAX_ROWS).await?,
            disputes,
            activity,
            agents,
        })
    }

    /// Lists the tiers and the agents.
    pub async fn agents(&self) -> Result<AgentList, StaffError> {
        self.catch_up().await?;
        let mut agents = self.busiest(MAX_ROWS).await?;
        let rules = self.registry.rules();
        let rest = rules.registry.agents.keys().filter(|name| agents.iter().all(|row| row.name != **name));
        agents.extend(
            rest.map(|name| self.agent_row(name.clone(), None, ActivityCounts::default()))
                .collect::<Vec<_>>(),
        );
        let tier = |tier: Tier| TierRow {
            tier,
            configured: rules.agents.of(tier).clone(),
            terms: rules.registry.tiers.get(&tier).cloned().unwrap_or_default(),
        };
        Ok(AgentList {
            currency: self.registry.catalog().currency(),
            tiers: [Tier::Anonymous, Tier::Domain, Tier::Verified].map(tier).into(),
            agents,
        })
    }

    /// Describes an agent. This works for any name, so that staff can verify or block an agent before it first calls.
    pub async fn agent_details(&self, name: AgentName) -> Result<AgentDetails, StaffError> {
        let activity = self.activity_of(Some(&name)).await?;
        let mut counts = ActivityCounts::default();
        activity.days.values().for_each(|day| counts.add(*day));
        let grants = self.store.read().await?.grants_of_agent(&name, MAX_ROWS).await?;
        Ok(AgentDetails {
            row: self.agent_row(name, grants.first(), counts),
            activity,
            grants: grants.iter().map(|grant| self.grant_row(grant)).collect(),
        })
    }

    /// Saves this node's counts and reads the registry again, so that a view is up to date.
    async fn catch_up(&self) -> Result<(), StaffError> {
        self.activity.save().await;
        Ok(self.registry.refresh().await?)
    }

    async fn activity_of(&self, agent: Option<&AgentName>) -> Result<DailyActivity, StaffError> {
        self.catch_up().await?;
        let first = self.activity.first_day();
        let mut days: BTreeMap<_, _> =
            (0..DAYS).map(|day| (first.saturating_add(day.days()), ActivityCounts::default())).collect();
        days.extend(self.store.read().await?.activity_by_day(first, agent).await?);
        Ok(DailyActivity { currency: self.registry.catalog().currency(), days })
    }

    async fn busiest(&self, limit: u32) -> Result<Vec<AgentRow>, StaffError> {
        let mut store = self.store.read().await?;
        let mut rows = Vec::new();
        for (name, counts) in store.activity_by_agent(self.activity.first_day(), limit).await? {
            let latest = store.grants_of_agent(&name, 1).await?;
            rows.push(self.agent_row(name, latest.first(), counts));
        }
        Ok(rows)
    }

    fn agent_row(&self, name: AgentName, latest: Option<&Grant>, counts: ActivityCounts) -> AgentRow {
        let rules = self.registry.rules();
        let listing = rules.registry.agents.get(&name).cloned().unwrap_or_default();
        let claimed_name = latest.map(|grant| grant.agent.name.clone());
        AgentRow { tier: rules.tier_of(&name, self.clock.now()), claimed_name, listing, counts, name }
    }
}
