//! Gathers what the bank, the store, the logs and the binary's own verifiers show, once the load is over.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result};
use procura_formats::Digest;
use procura_formats::webauthn::RelyingParty;
use procura_rules::CustomerId;
use procura_rules::grant::Grant;
use procura_rules::operation::{OperationStatus, Payment, RevisionClaims};
use procura_rules::passkey::Passkey;
use procura_rules::record::{Actors, Chain, Event, RecordEntry};
use procura_store::Store;
use serde::Deserialize;

use crate::bank_proxy::ProxiedRequest;
use crate::client::READ;
use crate::cluster::{CUSTOMERS, Cluster};
use crate::database::run_checked;
use crate::history::{ClientHistory, GrantIndex};
use crate::leaks::LeakSearch;
use crate::mock_bank::{LedgerPayment, Reversal};
use crate::wait::{sleep_millis, wait_up_to};

/// How many packages and old checkpoints are tried.
const SAMPLES: usize = 8;

/// Everything that the auditor judges by.
#[derive(Clone)]
pub(crate) struct Evidence {
    pub(crate) history: ClientHistory,
    pub(crate) bank_requests: Vec<ProxiedRequest>,
    pub(crate) ledger: Vec<LedgerPayment>,
    pub(crate) records: RecordSummary,
    /// What the binary's own verifiers refused.
    pub(crate) unsound: Vec<String>,
    pub(crate) leaks: LeakSearch,
}

/// What the gateway's records say, arranged for the auditor.
#[derive(Clone, Default)]
pub(crate) struct RecordSummary {
    pub(crate) count: usize,
    pub(crate) calls_by_memo: HashMap<String, usize>,
    pub(crate) grants: BTreeMap<GrantIndex, GrantRecords>,
    pub(crate) operations: HashMap<String, OperationRecords>,
}

#[derive(Clone, Default)]
pub(crate) struct GrantRecords {
    pub(crate) id: String,
    /// Records of calls that name this customer and this agent, by action.
    pub(crate) calls: BTreeMap<String, usize>,
    pub(crate) reads_admitted: usize,
    pub(crate) has_ended: bool,
    pub(crate) admitted_after_end: usize,
}

#[derive(Clone, Default)]
pub(crate) struct OperationRecords {
    revisions: HashMap<Digest, RevisionClaims>,
    /// What was approved before its first attempt.
    pub(crate) approved: Option<ApprovedTerms>,
    pub(crate) attempts: Vec<Digest>,
    pub(crate) status: Option<OperationStatus>,
    pub(crate) has_receipt: bool,
    pub(crate) is_overcharged: bool,
}

/// The terms of a payment or a mandate, and what approved them.
#[derive(Clone)]
pub(crate) struct ApprovedTerms {
    pub(crate) by: ApprovalSource,
    pub(crate) payment: Option<Payment>,
    /// The lines that were in the bank's own words.
    pub(crate) shown: String,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum ApprovalSource {
    /// The signature verifies under the key in the customer's own authenticator.
    Passkey,
    Mandate(String),
}

impl Evidence {
    pub(crate) async fn gather(cluster: &Cluster, history: ClientHistory) -> Result<Self> {
        if let Err(error) = let_recovery_finish(cluster).await {
            println!("{error}");
        }
        let mut unsound = watch(cluster, &history).await?;
        cluster.stop_nodes().await?;

        let ledger = cluster.bank_proxy.ledger();
        unsound.extend(verify(cluster, &ledger).await?);
        let mut leaks = LeakSearch::new(cluster, &history)?;
        leaks.search_logs_and_backup(cluster).await?;
        // This comes last, since opening the store of an earlier release migrates it, and that release then refuses it.
        let store = Store::open(&cluster.database.address()?).await?;
        leaks.search_records(&store).await?;
        let records = RecordSummary::read(cluster, &store, &history).await?;
        Ok(Self {
            bank_requests: cluster.bank_proxy.take_requests(),
            history,
            ledger,
            records,
            unsound,
            leaks,
        })
    }
}

/// Waits until recovery has settled every operation that it can. A payment that the bank never made, or rejected, may
/// stay unknown, since nothing can show that it failed.
pub(crate) async fn let_recovery_finish(cluster: &Cluster) -> Result<()> {
    /// What every format's stored operation has.
    #[derive(Deserialize)]
    struct Stored {
        id: String,
        state: serde_json::Value,
    }
    // Recovery's pause doubles each time, so its next look-up may be as far off as the run was long.
    wait_up_to(std::time::Duration::from_mins(15), "recovery finished", async || {
        let sql = "SELECT body FROM operations WHERE due_at IS NOT NULL";
        let bodies = cluster.database.connect().await?.sql(sql).await?;
        let open: Vec<Stored> =
            bodies.iter().map(|body| serde_json::from_str(body)).collect::<Result<_, _>>()?;
        if open.iter().any(|operation| operation.state == "unknown") {
            // The bank may yet make a payment that it has stalled.
            sleep_millis(3500).await;
        }
        let ledger = cluster.bank_proxy.ledger();
        let made = ledger.iter().filter(|paid| paid.reversal != Some(Reversal::Rejected));
        let made: HashSet<_> = made.map(|paid| &paid.key).collect();
        Ok(open.iter().all(|operation| match operation.state.as_str() {
            Some("approved" | "performing") => false,
            Some("unknown") => !made.contains(&operation.id),
            _ => true,
        }))
    })
    .await
}

fn sample<T>(all: &[T]) -> impl Iterator<Item = &T> {
    all.iter().step_by(all.len().div_ceil(SAMPLES).max(1))
}

async fn refusal(cluster: &Cluster, args: &[&str]) -> Option<String> {
    run_checked(&mut cluster.procura(&[], args)).await.err().map(|error| error.to_string())
}

/// Runs `procura log watch` from some of the checkpoints that were seen, and returns its complaints.
async fn watch(cluster: &Cluster, history: &ClientHistory) -> Result<Vec<String>> {
    let mut unsound = Vec::new();
    for checkpoint in sample(&history.checkpoints) {
        std::fs::write(cluster.directory.join("seen"), checkpoint)?;
        unsound.extend(
            refusal(cluster, &["log", "watch", &cluster.sandbox.url, "--once", "--keep", "seen"]).await,
        );
    }
    Ok(unsound)
}

async fn verify(cluster: &Cluster, ledger: &[LedgerPayment]) -> Result<Vec<String>> {
    let mut unsound = Vec::from_iter(refusal(cluster, &["log", "verify"]).await);
    std::fs::write(
        cluster.directory.join("keys.json"),
        cluster.procura(&[], &["keys", "export"]).output().await?.stdout,
    )?;
    for (number, paid) in sample(ledger).enumerate() {
        let file = format!("{number}.zip");
        unsound.extend(refusal(cluster, &["dispute", "export", &paid.key, "--out", &file]).await);
        unsound.extend(refusal(cluster, &["verify", &file, "--keys", "keys.json"]).await);
    }
    Ok(unsound)
}

impl RecordSummary {
    async fn read(cluster: &Cluster, store: &Store, history: &ClientHistory) -> Result<Self> {
        let mut records = Self::default();
        let party = RelyingParty { id: "localhost".to_owned(), origin: cluster.sandbox.url.clone() };
        for number in CUSTOMERS {
            let customer = CustomerId::parse(&format!("cust-{number}")).context("no customer")?;
            let passkey =
                entries(store, &Chain::Customer(customer.clone())).await?.into_iter().find_map(|entry| {
                    match entry.event {
                        Event::KeyAdded(key) if history.passkeys.get(&number) == Some(&key.credential.id) => {
                            Some(*key)
                        }
                        _ => None,
                    }
                });
            // The history and the store list an agent's grants in the same order. A sign-in that a fault broke is not in the history.
            let mut grant_histories: Vec<_> =
                history.grant_histories.iter().filter(|(_, grant)| grant.customer == number).collect();
            let grants = store.read().await?.grants(&customer).await?;
            for grant in grants {
                let of_grant = records.read_grant(store, &grant, &party, passkey.as_ref()).await?;
                if let Some(position) =
                    grant_histories.iter().position(|(_, known)| known.client_id == grant.agent.id.as_str())
                {
                    records.grants.insert(*grant_histories.remove(position).0, of_grant);
                }
            }
        }
        Ok(records)
    }

    async fn read_grant(
        &mut self,
        store: &Store,
        grant: &Grant,
        party: &RelyingParty,
        passkey: Option<&Passkey>,
    ) -> Result<GrantRecords> {
        let mut found = GrantRecords { id: grant.id.to_string(), ..GrantRecords::default() };
        for RecordEntry { actors, event, .. } in entries(store, &Chain::Grant(grant.id.clone())).await? {
            self.count += 1;
            let names_both = matches!(&actors, Actors::Grant { customer, agent, .. } if *customer == grant.customer && agent.id == grant.agent.id);
            let is_admission = matches!(&event, Event::Attempt { .. })
                || matches!(&event, Event::Call(call) if call.refused.is_none());
            found.admitted_after_end += usize::from(found.has_ended && is_admission);
            match &event {
                Event::Disconnect { .. } => found.has_ended = true,
                Event::Call(call) if names_both => {
                    let action = call.action.as_ref().map_or("", |action| action.as_str());
                    *found.calls.entry(action.to_owned()).or_default() += 1;
                    if let Some(memo) =
                        call.arguments.as_ref().and_then(|arguments| arguments.get("memo")?.as_str())
                    {
                        *self.calls_by_memo.entry(memo.to_owned()).or_default() += 1;
                    }
                    found.reads_admitted += usize::from(action == READ && is_admission);
                }
                _ => {}
            }
            if let Some(id) = event.operation() {
                self.operations.entry(id.to_string()).or_default().apply_event(event, party, passkey);
            }
        }
        Ok(found)
    }
}

impl OperationRecords {
    fn apply_event(&mut self, event: Event, party: &RelyingParty, passkey: Option<&Passkey>) {
        let mut approve = |revision: Digest, by: ApprovalSource| {
            if self.attempts.is_empty() {
                self.approved = self.revisions.get(&revision).map(|claims| {
                    let lines = claims.shown.iter().filter(|line| !line.by_agent);
                    let shown = lines.map(|line| line.text.as_str()).collect::<Vec<_>>().join("\n");
                    ApprovedTerms { by, payment: claims.payment.clone(), shown }
                });
                self.status = Some(OperationStatus::Approved);
            }
        };
        match event {
            Event::Approval { revision, assertion, .. }
                if passkey.is_some_and(|key| {
                    party.verify_assertion(&assertion, &key.credential, &revision).is_ok()
                }) =>
            {
                approve(revision, ApprovalSource::Passkey)
            }
            Event::Mandated { revision, mandate, .. } => {
                approve(revision, ApprovalSource::Mandate(mandate.to_string()))
            }
            Event::Revision { jws, .. } => {
                self.revisions
                    .extend(RevisionClaims::recorded(&jws).map(|claims| (Digest::of(&jws), claims)));
                // An approval of earlier terms is none of these.
                self.approved = None;
                self.status = Some(OperationStatus::Proposed);
            }
            Event::Attempt { request, number, .. } => {
                self.attempts.push(request);
                self.status =
                    Some(if number == 1 { OperationStatus::Performing } else { OperationStatus::Unknown });
            }
            Event::Outcome { state, .. } => self.status = Some(state.status()),
            Event::Receipt { .. } => self.has_receipt = true,
            Event::Overcharged { .. } => self.is_overcharged = true,
            _ => {}
        }
    }
}

async fn entries(store: &Store, chain: &Chain) -> Result<Vec<RecordEntry>> {
    let records = store.read().await?.records(chain, 0, u32::MAX).await?;
    records.iter().map(|record| record.entry()?.context("a record has no body")).collect()
}
