//! Erasing what has been kept for long enough. The rules say what that is.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use procura_rules::CustomerId;
use procura_rules::record::{Chain, Event, Initiator, RecordKind};
use procura_rules::retention::{ErasureBatch, RetentionPolicy, RetentionScan};
use procura_rules::staff::StaffAction;
use procura_store::{Connection, Store, Tx};

use crate::agents::RegistryCache;
use crate::clock::Clock;
use crate::error::StaffError;
use crate::records::{PAGE_SIZE, RecordFilter, Records, TransparencyLog, read};

/// How many routine records are deleted in one transaction, and so share the record that tells of it.
const PRUNED_AT_ONCE: u64 = 5000;

/// What an erasure did.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErasureCounts {
    /// How many records were erased.
    pub erased: u64,
    /// How many records were kept, because they are too recent or other records rest on them.
    pub kept: u64,
    /// How many chains were left alone for a legal hold or an open dispute.
    pub held: u64,
    /// Whether a reader kept the erased bytes from being overwritten.
    lingers: bool,
}

impl ErasureCounts {
    /// A sentence to print after the counts if erased bytes are still on disk, or else an empty string.
    pub fn caution(&self) -> &'static str {
        if self.lingers {
            " Erased bytes are still in the store's files, because a backup or the like is reading them. Run this again afterwards."
        } else {
            ""
        }
    }
}

/// A chain, with whose it is and how many of its records were scanned.
struct ScannedChain<'a> {
    chain: &'a Chain,
    customer: Option<CustomerId>,
    /// The customer whose hold keeps it. An application's chain is nobody's, though its applicant may be a customer now.
    held_by: Option<CustomerId>,
    length: i64,
}

/// Erases records whose retention has passed, unless a hold or a dispute keeps them.
pub struct Eraser {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) records: Arc<Records>,
    pub(crate) log: Arc<TransparencyLog>,
    pub(crate) retention: RetentionPolicy,
}

impl Eraser {
    /// Erases those of one customer's records whose retention has passed. It is refused during a hold or an open
    /// dispute.
    pub async fn erase_customer(
        &self,
        who: &Initiator,
        customer: &CustomerId,
    ) -> Result<ErasureCounts, StaffError> {
        self.check_erasable(customer).await?;
        let mut count = ErasureCounts::default();
        for chain in self.records.chains_of(customer).await? {
            self.erase_chain(who, &chain, &mut count).await?;
        }
        Ok(ErasureCounts { lingers: !self.store.scrub().await?, ..count })
    }

    /// Checks that the customer has records, and that nothing keeps them all.
    pub(crate) async fn check_erasable(&self, customer: &CustomerId) -> Result<(), StaffError> {
        self.check_writable().await?;
        check_not_held(&mut self.store.read().await?, customer).await?;
        self.records.chains_of(customer).await.map(drop)
    }

    /// Erases every record whose retention has passed. Customers' own chains come last, since their keys go only after
    /// their grants.
    pub async fn prune(&self, who: &Initiator) -> Result<ErasureCounts, StaffError> {
        self.check_writable().await?;
        let mut count = ErasureCounts::default();
        for is_customers_turn in [false, true] {
            let mut after = String::new();
            loop {
                let page = self.store.read().await?.chain_names(&after, PAGE_SIZE).await?;
                let Some(last) = page.last() else { break };
                after.clone_from(last);
                let chains = page.into_iter().filter_map(|name| Chain::try_from(name).ok());
                for chain in chains.filter(|chain| matches!(chain, Chain::Customer(_)) == is_customers_turn) {
                    match self.erase_chain(who, &chain, &mut count).await {
                        Err(StaffError::Refused(_)) => count.held += 1,
                        done => done?,
                    }
                }
            }
        }
        if count.erased > 0 {
            self.store
                .record(
                    &who.record_of_staff_action(
                        StaffAction::Pruned { records: count.erased },
                        self.clock.now(),
                    ),
                )
                .await?;
            self.store.vacuum().await?;
        }
        Ok(ErasureCounts { lingers: !self.store.scrub().await?, ..count })
    }

    /// A restore forgets the latest holds and disputes, and leaves the gateway read-only until staff have made them again.
    async fn check_writable(&self) -> Result<(), StaffError> {
        self.registry.refresh().await?;
        if self.registry.rules().registry.read_only || self.store.read().await?.is_stopped().await? {
            return Err("Nothing is erased while the gateway is read-only, as it is after a restore.".into());
        }
        Ok(())
    }

    async fn erase_chain(
        &self,
        who: &Initiator,
        chain: &Chain,
        count: &mut ErasureCounts,
    ) -> Result<(), StaffError> {
        let mut store = self.store.read().await?;
        let length = store.head(chain).await?.length;
        let mut open = BTreeSet::new();
        let mut applicant = None;
        let (customer, ended) = match chain {
            Chain::Grant(id) => match store.grant(id).await? {
                Some((grant, _)) => (Some(grant.customer.clone()), grant.ends_at()),
                None => return Ok(()),
            },
            // Their keys vouch for what they signed, so they stay while any grant does.
            Chain::Customer(id) if store.grants(id).await?.is_empty() => (Some(id.clone()), Timestamp::MIN),
            Chain::Customer(id) => (Some(id.clone()), Timestamp::MAX),
            Chain::Application(id) => {
                let application = store.application(id).await?;
                open.extend(
                    application.as_ref().and_then(|application| application.due_at).map(|_| id.clone()),
                );
                applicant = application.and_then(|application| application.customer);
                (None, Timestamp::MIN)
            }
            Chain::Public | Chain::Feedback | Chain::Staff => (None, Timestamp::MAX),
        };
        if let Some(customer) = &customer {
            open.extend(
                store.open_operations(customer).await?.iter().map(|operation| operation.id().clone()),
            );
        }
        drop(store);

        let scanned = ScannedChain { chain, held_by: customer.clone().or(applicant), customer, length };
        self.prune_routine_records(who, &scanned, count).await?;
        let routine_records = self.store.read().await?.count_records(chain, 0, true).await?;
        let mut survey = RetentionScan::new(&self.retention, routine_records, self.clock.now());
        let mut pages = self.records.pages(chain, RecordFilter::Core, length);
        while let Some(records) = pages.next().await? {
            let mut calls = ErasureBatch::default();
            for record in &records {
                if let Some(entry) =
                    read(chain, record)?.filter(|entry| survey.add_record(record.number, entry))
                {
                    calls.numbers.insert(record.number);
                    if let Event::Staff(staff_action) = entry.event {
                        calls
                            .customers
                            .extend(staff_action.customers().iter().map(|id| (record.number, id.clone())));
                    }
                }
            }
            self.erase_batch(who, &scanned, calls, false, count).await?;
        }
        let plan = survey.plan(&open, ended);
        count.kept += plan.kept;
        for batch in plan.batches {
            self.erase_batch(who, &scanned, batch, false, count).await?;
        }
        match plan.final_batch.filter(|numbers| !numbers.is_empty()) {
            Some(numbers) => {
                self.erase_batch(
                    who,
                    &scanned,
                    ErasureBatch { numbers, ..ErasureBatch::default() },
                    true,
                    count,
                )
                .await?
            }
            None => count.kept += plan.authority_count,
        }
        Ok(())
    }

    /// Deletes a chain's oldest routine records, up to the first that must still be kept.
    async fn prune_routine_records(
        &self,
        who: &Initiator,
        scanned: &ScannedChain<'_>,
        count: &mut ErasureCounts,
    ) -> Result<(), StaffError> {
        let ScannedChain { chain, customer, length, .. } = scanned;
        let now = self.clock.now();
        let mut pages = self.records.pages(chain, RecordFilter::Routine, *length);
        let mut first = 1;
        let mut through = 0;
        let mut due = 0;
        let mut latest = None;
        let mut is_done = false;
        while !is_done {
            let records = pages.next().await?.unwrap_or_default();
            is_done = records.is_empty();
            for record in &records {
                let entry = read(chain, record)?;
                if !self.retention.lets_prune(entry.as_ref(), now) {
                    is_done = true;
                    break;
                }
                through = record.number;
                latest =
                    entry.filter(|it| it.event.kind() == RecordKind::Conversation).map(|it| it.at).or(latest);
                due += u64::from(record.kind != RecordKind::Pruned.as_str());
            }
            if due >= PRUNED_AT_ONCE || is_done && due > 0 {
                // All that will be left of them is their leaves, so they must have some.
                self.log.positions(chain, &[through]).await?;
                let mut tx = self.begin_unless_held(scanned).await?;
                if let (Chain::Grant(grant), Some(until)) = (chain, latest) {
                    tx.prune_conversation_events(grant, until);
                }
                count.erased += tx.prune(who, chain, customer.as_ref(), first..=through, now).await?;
                tx.commit().await?;
                first = through + 1;
                due = 0;
            }
        }
        Ok(())
    }

    /// Holds are read under the lock that placing one takes, so a new hold stops the very next batch.
    async fn begin_unless_held(&self, scanned: &ScannedChain<'_>) -> Result<Tx, StaffError> {
        let mut tx = match &scanned.customer {
            Some(customer) => self.store.begin(customer).await?,
            None => self.store.begin_shared(scanned.held_by.as_ref()).await?,
        };
        if let Some(customer) = &scanned.held_by {
            check_not_held(&mut tx, customer).await?;
        }
        Ok(tx)
    }

    /// Erases one batch in a transaction.
    async fn erase_batch(
        &self,
        who: &Initiator,
        scanned: &ScannedChain<'_>,
        mut batch: ErasureBatch,
        everything: bool,
        count: &mut ErasureCounts,
    ) -> Result<(), StaffError> {
        let customer = scanned.customer.as_ref();
        let size = batch.numbers.len() as u64;
        if batch.numbers.is_empty() {
            return Ok(());
        }
        let mut tx = self.begin_unless_held(scanned).await?;
        if !batch.customers.is_empty() {
            batch.exclude_held(&tx.held_customers().await?);
        }
        if batch.numbers.is_empty() || has_new_dependants(&mut tx, scanned, &batch, everything).await? {
            count.kept += size;
            return Ok(());
        }
        tx.erase(who, scanned.chain, customer, &batch, everything, self.clock.now()).await?;
        tx.commit().await?;
        count.erased += batch.numbers.len() as u64;
        count.kept += size - batch.numbers.len() as u64;
        Ok(())
    }
}

async fn check_not_held(store: &mut Connection, customer: &CustomerId) -> Result<(), StaffError> {
    if let Some(hold) = store.legal_hold(customer).await? {
        return Err(StaffError::Refused(format!(
            "A legal hold keeps all of this customer's records: {}",
            hold.reason
        )));
    }
    match store.disputes(customer).await?.iter().find(|dispute| dispute.closed_at.is_none()) {
        Some(open) => Err(StaffError::Refused(format!(
            "All of this customer's records are kept until {} is closed.",
            open.id
        ))),
        None => Ok(()),
    }
}

/// Whether anything that rests on this batch has been recorded since the scan.
async fn has_new_dependants(
    tx: &mut Tx,
    scanned: &ScannedChain<'_>,
    batch: &ErasureBatch,
    everything: bool,
) -> Result<bool, StaffError> {
    let ScannedChain { chain, length, .. } = *scanned;
    if everything {
        let has_grant =
            if let Chain::Customer(id) = chain { !tx.grants(id).await?.is_empty() } else { false };
        return Ok(has_grant || tx.count_records(chain, length, false).await? > 0);
    }
    if batch.operations.is_empty() {
        return Ok(false);
    }
    let mut after = length;
    loop {
        let later = tx.core_records(chain, after, PAGE_SIZE).await?;
        let Some(last) = later.last() else { return Ok(false) };
        after = last.number;
        let mut named = later.iter().filter_map(|record| record.entry().ok()??.event.operation());
        if named.any(|id| batch.operations.contains(&id)) {
            return Ok(true);
        }
    }
}
