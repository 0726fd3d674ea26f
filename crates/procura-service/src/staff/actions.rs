//! Carrying out what staff have asked for, from a page, the API or the command line alike.

use std::sync::Arc;

use jiff::civil::Date;
use procura_rules::agent::{AgentName, RegistryChange, TermsTarget};
use procura_rules::dispute::{Amendment, Dispute, DisputeDecision, DisputeStep, ProvisionalCredit};
use procura_rules::money::Money;
use procura_rules::record::Initiator;
use procura_rules::regulation_e::Circumstances;
use procura_rules::staff::{
    self, AuthorizedRequest, GuardedChange, SecondPersonPolicy, StaffAction, StaffRequest, WaitingRequest,
};
use procura_rules::text::{self, day};
use procura_rules::{CustomerId, DisputeId, Rules, StaffRequestId};
use procura_store::{Store, Tx};
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::agents::{ActivityCounter, RegistryCache};
use crate::applications::Applications;
use crate::clock::Clock;
use crate::conversations::Conversations;
use crate::customer_keys::CustomerKeys;
use crate::disputes::{Disputes, disputed};
use crate::erasure::Eraser;
use crate::error::StaffError;
use crate::grants::Grants;
use crate::holds::LegalHolds;
use crate::operations::Operations;
use crate::records::Records;

/// What staff are told once their request has been carried out, or stored for a second person.
#[derive(Debug, Serialize)]
pub struct StaffActionOutcome {
    /// What was done, in a few sentences.
    pub message: String,
    /// The dispute that was opened or changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispute: Option<DisputeId>,
    /// The request that waits for a second person. If there is one, nothing has been done yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<StaffRequestId>,
}

impl StaffActionOutcome {
    pub(super) fn done(message: String) -> Self {
        Self { message, dispute: None, request: None }
    }

    pub(super) fn waiting(request: &WaitingRequest, rules: &Rules) -> Self {
        let WaitingRequest { id, change, lapses_at, .. } = request;
        let message = format!(
            "Nothing has changed yet. {id} waits for a second person until {}: {}.",
            rules.moment(*lapses_at),
            change.describe(&rules.time_zone)
        );
        Self { message, dispute: None, request: Some(id.clone()) }
    }
}

/// Carries out what staff ask for, once the rules have checked their role.
pub struct StaffActions {
    pub(crate) second_person: SecondPersonPolicy,
    pub(crate) applications: Applications,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) records: Arc<Records>,
    pub(crate) grants: Arc<Grants>,
    pub(crate) customer_keys: Arc<CustomerKeys>,
    pub(crate) operations: Arc<Operations>,
    pub(crate) disputes: Arc<Disputes>,
    pub(crate) holds: Arc<LegalHolds>,
    pub(crate) erasure: Arc<Eraser>,
    pub(crate) activity: Arc<ActivityCounter>,
}

impl StaffActions {
    /// Carries out a request, or stores it if it needs a second person, and records who made it.
    pub async fn act(&self, allowed: AuthorizedRequest) -> Result<StaffActionOutcome, StaffError> {
        let why = allowed.reason().map(str::to_owned);
        let why = why.as_deref();
        let (caller, action) = allowed.into_parts();
        let who = caller.who.clone();
        let message = match action {
            StaffRequest::DisconnectCustomer { customer, reason } => {
                let staff_action = StaffAction::DisconnectedCustomer {
                    customer: customer.clone(),
                    reason: staff::reason(&reason)?,
                };
                let mut tx = self.begin_staff_action(&who, &customer, staff_action).await?;
                let count = self.grants.end_grants(&mut tx, &customer, &who, |_| true).await?;
                tx.commit().await?;
                disconnected(count, "a customer")
            }
            StaffRequest::DisconnectAccount { account, reason } => {
                let sharers = self.store.read().await?.customers_sharing(&account).await?;
                let mut count = 0;
                let staff_action = StaffAction::DisconnectedAccount {
                    account: account.clone(),
                    customers: sharers.clone(),
                    reason: staff::reason(&reason)?,
                };
                self.store.record(&who.record_of_staff_action(staff_action, self.clock.now())).await?;
                for customer in sharers {
                    let mut tx = self.store.begin_urgent(&customer).await?;
                    count += self
                        .grants
                        .end_grants(&mut tx, &customer, &who, |grant| grant.accounts.contains_key(&account))
                        .await?;
                    tx.commit().await?;
                }
                disconnected(count, "an account")
            }
            StaffRequest::Answer(answer) => match self.conversations.answer(&who, &answer).await? {
                true => "That is in the conversation.".to_owned(),
                false => "That was in the conversation already.".to_owned(),
            },
            StaffRequest::SettleApplication { application, outcome, customer, reason } => {
                let reason = staff::reason(&reason)?;
                let change = GuardedChange::SettleApplication {
                    application,
                    outcome,
                    customer,
                    reason: reason.clone(),
                };
                return self.change_or_ask(&who, change, Some(&reason)).await;
            }
            StaffRequest::ResetKeys { customer, reason } => {
                let staff_action =
                    StaffAction::ResetKeys { customer: customer.clone(), reason: staff::reason(&reason)? };
                self.records.chains_of(&customer).await?;
                let mut tx = self.begin_staff_action(&who, &customer, staff_action).await?;
                self.customer_keys.remove_all(&mut tx, &customer, &who, None).await?;
                tx.commit().await?;
                "The customer's keys are removed, and their mandates and waiting operations have ended."
                    .to_owned()
            }
            StaffRequest::Settle { operation, outcome, reference, reason } => {
                let customer = self.records.operation(&operation).await?.customer().clone();
                let reason = staff::reason(&reason)?;
                let reference = clean_reference(reference);
                let change =
                    GuardedChange::Settle { operation, customer, outcome, reference, reason: reason.clone() };
                return self.change_or_ask(&who, change, Some(&reason)).await;
            }
            StaffRequest::ReportStatus { operation, reference, status } => {
                let operation = self.subject_of_news(operation, reference.as_deref()).await?;
                let change = GuardedChange::ReportStatus {
                    operation: operation.id().clone(),
                    customer: operation.customer().clone(),
                    reference: clean_reference(reference),
                    status: status.trim().to_owned(),
                };
                return self.change_or_ask(&who, change, why).await;
            }
            StaffRequest::OpenDispute {
                operations,
                notified,
                learned,
                statement_sent,
                business_account,
                new_account,
            } => {
                let circumstances = Circumstances { learned, statement_sent, business_account, new_account };
                let dispute = self.disputes.open(&who, &operations, notified, circumstances).await?;
                let is_carried_over =
                    dispute.amendment.is_none() && dispute.notified < notified.unwrap_or(dispute.opened_at);
                let mut done = self.dispute_done(dispute).await?;
                if is_carried_over {
                    done.message.push_str(" The notice is carried over from the dispute that this agent's operations were taken out of.");
                }
                return Ok(done);
            }
            StaffRequest::AddToDispute { dispute, operations } => {
                return self
                    .dispute_done(self.disputes.add_operations(&who, &dispute, &operations).await?)
                    .await;
            }
            StaffRequest::CorrectDispute(correction) => {
                return self.dispute_done(self.disputes.correct(&who, &correction).await?).await;
            }
            StaffRequest::CreditDispute { dispute, amount, date } => {
                let amount = Money::written(&amount, self.registry.catalog().currency())
                    .map_err(|error| StaffError::Refused(format!("`amount`: the amount {error}.")))?;
                let step = DisputeStep::Credited(ProvisionalCredit {
                    on: date.unwrap_or_else(|| self.today()),
                    amount,
                });
                return self.dispute_done(self.disputes.record_step(&who, &dispute, step, None).await?).await;
            }
            StaffRequest::DecideDispute { dispute, outcome, date, reason } => {
                let step = DisputeStep::Decided(DisputeDecision {
                    on: date.unwrap_or_else(|| self.today()),
                    outcome,
                });
                return self
                    .dispute_done(self.disputes.record_step(&who, &dispute, step, Some(&reason)).await?)
                    .await;
            }
            StaffRequest::ReopenDispute { dispute, reason } => {
                let reopened =
                    self.disputes.record_step(&who, &dispute, DisputeStep::Reopened, Some(&reason)).await?;
                return self.dispute_done(reopened).await;
            }
            StaffRequest::CloseDispute { dispute } => {
                self.disputes.close(&who, &dispute).await.map(|()| format!("Closed {dispute}."))?
            }
            StaffRequest::Hold { customer, reason } => self
                .holds
                .place(&who, &customer, &reason)
                .await
                .map(|()| format!("Nothing of {customer} will be erased until the hold is released."))?,
            StaffRequest::Release { customer } => {
                return self.change_or_ask(&who, GuardedChange::Release { customer }, why).await;
            }
            StaffRequest::Erase { customer } => {
                return self.change_or_ask(&who, GuardedChange::Erase { customer }, why).await;
            }
            StaffRequest::ApproveRequest { request } => self.approve(&caller, &request).await?,
            StaffRequest::DeclineRequest { request, reason } => {
                self.decline(&caller, &request, &reason).await?
            }
            StaffRequest::WithdrawRequest { request } => self.withdraw(&caller, &request).await?,
            StaffRequest::Registry(request) => {
                let change = request
                    .change(&self.registry.rules(), &who, self.clock.now())
                    .map_err(StaffError::Refused)?;
                let caution = match &change {
                    RegistryChange::Block { agent, .. }
                    | RegistryChange::Terms { whom: TermsTarget::Agent(agent), .. } => {
                        self.check_name(agent).await?
                    }
                    _ => "",
                };
                let mut outcome = self.change_or_ask(&who, GuardedChange::Registry(change), why).await?;
                outcome.message.push_str(caution);
                return Ok(outcome);
            }
        };
        Ok(StaffActionOutcome::done(message))
    }

    /// Waits until a failover could not lose what this process has done without a node noticing. A command calls it
    /// before it reports success.
    pub async fn wait_until_a_node_has_seen(&self) -> Result<(), StaffError> {
        Ok(self.store.wait_until_a_node_has_seen().await?)
    }

    /// Today's date at the bank.
    fn today(&self) -> Date {
        self.registry.rules().day_of(self.clock.now())
    }

    /// Describes a dispute as it now stands, since its facts may not be those that staff have just typed.
    async fn dispute_done(&self, dispute: Dispute) -> Result<StaffActionOutcome, StaffError> {
        let Dispute { id, circumstances, .. } = &dispute;
        let notified = self.registry.rules().moment(dispute.notified);
        let count = dispute.operations.len();
        let mut sentences = vec![match dispute.amendment {
            None => format!("Opened {id}, with notice given on {notified}. The agent is turned off."),
            Some(Amendment::Added) => format!(
                "Updated {id}, which is open. Operations in it: {count}. The agent is turned off. The earliest notice, \
                 of {notified}, stands until the dispute is corrected."
            ),
            Some(Amendment::Progressed(step)) => format!("Recorded that {id} {step}."),
            Some(Amendment::Corrected { .. }) => {
                format!("Corrected {id}, with notice given on {notified}. Operations in it: {count}.")
            }
        }];
        if !dispute.absorbed.is_empty() {
            let absorbed: Vec<_> = dispute.absorbed.iter().map(DisputeId::as_str).collect();
            sentences.push(format!(
                "These disputes have become part of it: {}. Its notice may be one of theirs, so check that it is right for every operation.",
                absorbed.join(", ")
            ));
        }
        sentences.extend(
            circumstances
                .learned
                .map(|at| format!("The customer learned of it on {}.", self.registry.rules().moment(at))),
        );
        sentences
            .extend(circumstances.statement_sent.map(|on| format!("The statement was sent on {}.", day(on))));
        let operations = disputed(&mut self.store.read().await?, &dispute).await?;
        sentences.extend(dispute.cautions(&operations, self.clock.now()).into_iter().map(str::to_owned));
        Ok(StaffActionOutcome { message: sentences.join(" "), dispute: Some(dispute.id), request: None })
    }

    /// Checks that a name can be an agent's, so that staff do not believe that they have stopped an agent when they
    /// have mistyped. Returns a warning to add to the message, or an empty string.
    async fn check_name(&self, name: &AgentName) -> Result<&'static str, StaffError> {
        let mut store = self.store.read().await?;
        if self.registry.rules().registry.agents.contains_key(name)
            || !store.grants_of_agent(name, 1).await?.is_empty()
        {
            return Ok("");
        }
        let could_exist = match name {
            AgentName::Domain(domain) => domain.as_str().contains('.') || domain.as_str() == "localhost",
            AgentName::Client(id) => id.host().is_some() || store.client::<IgnoredAny>(id).await?.is_some(),
        };
        if !could_exist {
            return Err(StaffError::NotFound(format!(
                "No agent has the domain or id {name}, and nothing was changed. Find gives those for the name that an agent calls itself."
            )));
        }
        Ok(" No customer has connected an agent of exactly that name, so check it.")
    }

    /// Begins a transaction under the customer's lock with the record of a staff action in it, so that the action and
    /// its record are committed together.
    async fn begin_staff_action(
        &self,
        who: &Initiator,
        customer: &CustomerId,
        staff_action: StaffAction,
    ) -> Result<Tx, StaffError> {
        let mut tx = self.store.begin_shared(Some(customer)).await?;
        tx.record(&who.record_of_staff_action(staff_action, self.clock.now()))?;
        Ok(tx)
    }
}

/// A reference as an operation would store it, so that a second person sees that very text.
fn clean_reference(typed: Option<String>) -> Option<String> {
    typed.map(|typed| text::line(&typed, 255)).filter(|reference| !reference.is_empty())
}

fn disconnected(count: usize, whose: &str) -> String {
    match count {
        0 => format!("No agent was connected for {whose} of exactly that id."),
        _ => format!("Agents disconnected: {count}."),
    }
}
