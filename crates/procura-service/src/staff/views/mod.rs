//! What staff look at. A page shows one of these views, the API sends it as JSON, and the command line prints it.

mod agents;
mod applications;
mod conversations;
mod customers;
mod disputes;
mod find;
mod findings;
mod lists;
mod overview;
mod paging;
mod queue;
mod requests;
mod timeline;

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use procura_rules::agent::{AgentName, AgentTrust};
use procura_rules::grant::Grant;
use procura_rules::money::Money;
use procura_rules::operation::{ApprovedBy, Operation, OperationState};
use procura_rules::record::{Chain, Event, Initiator};
use procura_rules::regulation_e::Calendar;
use procura_rules::staff::StaffAction;
use procura_rules::{CustomerId, GrantId, OperationId};
use procura_store::Store;
use serde::Serialize;

pub use procura_store::{Attention, ConversationFilter, GrantFilter, GrantOrder, OperationOrder};

pub use self::agents::{AgentDetails, AgentList, AgentOrder, AgentQuery, AgentRow, DailyActivity, TierRow};
pub use self::applications::{ApplicationDetails, ApplicationList, ApplicationRow};
pub use self::conversations::{ConversationDetails, ConversationList, ConversationRow};
pub use self::customers::{CustomerDetails, CustomerTotals, GrantDetails, OperationDetails};
pub use self::disputes::DisputeDetails;
pub use self::find::{Search, SearchResults};
pub use self::findings::{FindingCount, OperationFinding};
pub use self::lists::{GrantList, GrantQuery, OperationList, OperationQuery};
pub use self::overview::{Overview, OverviewTotals};
pub use self::paging::{Page, PageRequest};
pub use self::queue::{DisputeList, DisputeOrder, DisputeQuery, DisputeRow, DisputeState, NextStep};
pub use self::requests::{RequestList, RequestRow};
pub use self::timeline::{Timeline, TimelineRow};
use crate::agents::{ActivityCounter, RegistryCache};
use crate::clock::Clock;
use crate::disputes::Disputes;
use crate::error::StaffError;
use crate::keys::Keys;
use crate::operations::Operations;
use crate::records::{Records, TransparencyLog};

/// The most rows in a page of a timeline, or of one kind in the results of a search.
pub(crate) const MAX_ROWS: u32 = 100;

/// An operation, as staff see it in a list.
#[derive(Clone, Debug, Serialize)]
pub struct OperationRow {
    /// The operation's id.
    pub id: OperationId,
    /// The customer that it is for.
    pub customer: CustomerId,
    /// The grant that it was asked for under.
    pub grant: GrantId,
    /// The domain or client id by which the bank knows the agent.
    pub agent: AgentName,
    /// What the agent calls itself, which nobody has checked.
    pub claimed_name: String,
    /// Its terms in one sentence, as the customer saw them.
    pub summary: String,
    /// Whose approval it was sent on. `None` until it has been sent.
    pub approved_by: Option<ApprovedBy>,
    /// Its status, in the word that agents get too.
    pub status: &'static str,
    /// When the agent asked for it.
    pub asked_at: Timestamp,
    /// When it was first sent to the bank's API.
    pub sent_at: Option<Timestamp>,
    /// The bank's own reference for it.
    pub reference: Option<String>,
    /// The latest status that the bank reported, once the bank has accepted it.
    pub bank_status: Option<String>,
    /// How far it has got at the bank, in the word that agents get too.
    pub settlement: Option<&'static str>,
    /// Whether the money of a payment that the bank accepted has come back.
    pub returned: bool,
    /// Whether its outcome is only what staff found.
    pub settled_by_staff: bool,
    /// Whether staff may settle it, or correct its outcome.
    #[serde(skip)]
    pub can_be_settled: bool,
    /// Set if the bank reports that it took more than was signed.
    pub overcharge: Option<OverchargeDetails>,
}

/// A payment for which the bank reports more than was signed, or another currency.
#[derive(Clone, Debug, Serialize)]
pub struct OverchargeDetails {
    /// What the customer agreed to be debited.
    pub signed: Money,
    /// What the bank took, as far as its figures can be read.
    pub taken: Money,
    /// The bank's own figures, in words.
    pub reported: String,
    /// Whether the only problem is a figure that cannot be read.
    pub unreadable: bool,
}

/// A grant, as staff see it in a list.
#[derive(Clone, Debug, Serialize)]
pub struct GrantRow {
    /// The grant's id.
    pub id: GrantId,
    /// The customer who gave it.
    pub customer: CustomerId,
    /// The domain or client id by which the bank knows the agent.
    pub agent: AgentName,
    /// What the agent calls itself, which nobody has checked.
    pub claimed_name: String,
    /// How far the bank trusts the agent now.
    #[serde(flatten)]
    pub trust: AgentTrust,
    /// When the customer first connected the agent under this grant.
    pub connected_at: Timestamp,
    /// When it ended, or will expire.
    pub ends_at: Timestamp,
    /// Whether the agent can still use it.
    pub is_live: bool,
    /// The `sid` of the session by which a search found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
}

/// Gathers what staff look at. Opening a customer's data is recorded before anything is shown.
pub struct StaffViews {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) records: Arc<Records>,
    pub(crate) operations: Arc<Operations>,
    pub(crate) disputes: Arc<Disputes>,
    pub(crate) activity: Arc<ActivityCounter>,
    pub(crate) log: Arc<TransparencyLog>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) calendar: Option<Calendar>,
}

impl StaffViews {
    /// The bank's own time zone, as far as the configuration says.
    pub fn zone(&self) -> TimeZone {
        self.registry.rules().time_zone.clone()
    }

    fn operation_rows<'a>(&self, operations: impl IntoIterator<Item = &'a Operation>) -> Vec<OperationRow> {
        operations.into_iter().map(|operation| self.operation_row(operation)).collect()
    }

    fn operation_row(&self, operation: &Operation) -> OperationRow {
        let receipt = match operation.stored_state() {
            OperationState::Performed(receipt) => Some(receipt),
            _ => None,
        };
        let paid = operation.revision().terms.payment.as_ref().zip(receipt);
        let overcharge = paid.and_then(|(payment, receipt)| {
            let charged = payment.reported(receipt);
            let reported = charged.in_words().filter(|_| payment.may_be_exceeded_by(charged))?;
            Some(OverchargeDetails {
                signed: payment.debit,
                taken: payment.taken(charged),
                reported,
                unreadable: !payment.is_exceeded_by(charged),
            })
        });
        OperationRow {
            id: operation.id().clone(),
            customer: operation.customer().clone(),
            grant: operation.grant().clone(),
            agent: operation.agent().registry_name(),
            claimed_name: operation.agent().name.clone(),
            approved_by: operation.sent_at().map(|_| operation.approved_by()),
            summary: operation.revision().terms.summary.clone(),
            status: operation.state(self.clock.now()).status().as_str(),
            asked_at: operation.created_at(),
            sent_at: operation.sent_at(),
            reference: operation.reference().map(str::to_owned),
            bank_status: receipt.and_then(|receipt| receipt.bank_status.clone()),
            settlement: operation.settlement().map(|stage| stage.as_str()),
            returned: paid.is_some_and(|(_, receipt)| receipt.is_returned()),
            settled_by_staff: operation.is_settled_by_staff(),
            can_be_settled: operation.can_be_settled(),
            overcharge,
        }
    }

    fn grant_row(&self, grant: &Grant) -> GrantRow {
        let now = self.clock.now();
        GrantRow {
            id: grant.id.clone(),
            customer: grant.customer.clone(),
            agent: grant.agent.registry_name(),
            claimed_name: grant.agent.name.clone(),
            trust: self.registry.rules().trust(&grant.agent, now),
            connected_at: grant.connected_at,
            ends_at: grant.ends_at(),
            is_live: grant.is_live(now),
            session: None,
        }
    }

    /// Records that staff have opened a customer's data. Call this before showing any. The staff's chain says who it
    /// was, and the customer's chain only that it happened.
    async fn viewed(&self, who: &Initiator, customer: &CustomerId) -> Result<(), StaffError> {
        let now = self.clock.now();
        let mut tx = self.store.begin_shared(Some(customer)).await?;
        tx.record(&who.record_of_staff_action(StaffAction::Viewed { customer: customer.clone() }, now))?;
        tx.record(&who.record_of(Event::Viewed, Chain::Customer(customer.clone()), Some(customer), now))?;
        Ok(tx.commit().await?)
    }
}
