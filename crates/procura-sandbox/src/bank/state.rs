//! Everything that the bank remembers, and its file.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::{fs, io};

use anyhow::Context as _;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    BankError, LedgerEntry, accounts, applications, appointments, customers, disputes, documents,
    idempotency, loans, locks, onboardings, openings, payees, payments, plans, quotes, rates, schedules,
    transactions, transfers,
};

/// The most rows of any one kind that callers can add.
pub(super) const MAX_ROWS: usize = 200_000;

/// All of the bank's data, in the form that its file has.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BankState {
    pub(super) customers: Vec<customers::BankCustomer>,
    pub(super) flagged_customers: BTreeSet<String>,
    pub(super) accounts: Vec<accounts::Account>,
    /// Oldest first.
    pub(super) transactions: Vec<transactions::Transaction>,
    pub(super) payees: Vec<payees::BankPayee>,
    pub(super) wire_fee: u32,
    pub(super) payments: Vec<payments::BankPayment>,
    pub(super) ledger: Vec<LedgerEntry>,
    pub(super) appointments: Vec<appointments::Appointment>,
    pub(super) notices: VecDeque<Value>,
    /// The first reply to each write, by its idempotency key.
    pub(super) replies: BTreeMap<String, idempotency::StoredReply>,
    pub(super) transfers: Vec<transfers::BankTransfer>,
    pub(super) plans: Vec<plans::PaymentPlan>,
    #[serde(default)]
    pub(super) schedules: Vec<schedules::ScheduledPayment>,
    pub(super) openings: Vec<openings::Opening>,
    #[serde(default)]
    pub(super) onboardings: Vec<onboardings::Onboarding>,
    pub(super) disputes: Vec<disputes::BankDispute>,
    pub(super) document_requests: Vec<documents::DocumentRequest>,
    pub(super) documents: Vec<documents::ReceivedDocument>,
    pub(super) loans: Vec<loans::Loan>,
    pub(super) credit_pulls: Vec<applications::CreditPull>,
    pub(super) applications: Vec<applications::Application>,
    pub(super) circumstances: Vec<applications::Circumstance>,
    pub(super) locks: Vec<locks::Lock>,
    pub(super) mortgage_rate: rates::Percent,
}

impl BankState {
    pub(super) fn seed(now: Timestamp) -> Self {
        Self {
            customers: customers::seed(),
            flagged_customers: BTreeSet::new(),
            accounts: accounts::seed(),
            transactions: transactions::seed(now),
            payees: payees::seed(),
            wire_fee: quotes::WIRE_FEE,
            payments: Vec::new(),
            ledger: Vec::new(),
            appointments: appointments::seed(now),
            notices: VecDeque::new(),
            replies: BTreeMap::new(),
            transfers: Vec::new(),
            plans: Vec::new(),
            schedules: Vec::new(),
            openings: Vec::new(),
            onboardings: Vec::new(),
            disputes: Vec::new(),
            document_requests: documents::seed(),
            documents: Vec::new(),
            loans: loans::seed(),
            credit_pulls: Vec::new(),
            applications: Vec::new(),
            circumstances: Vec::new(),
            locks: Vec::new(),
            mortgage_rate: rates::OPENING_RATE,
        }
    }

    pub(super) fn open(path: &Path, now: Timestamp) -> anyhow::Result<Self> {
        let name = path.display();
        match fs::read(path) {
            Ok(bytes) => serde_json::from_slice(&bytes)
                .with_context(|| format!("{name} is not the sandbox bank's file; remove it to start afresh")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let state = Self::seed(now);
                state.save(path).with_context(|| format!("cannot write {name}"))?;
                Ok(state)
            }
            Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
        }
    }

    /// Renames into place, so that a stopped process leaves the old file or the new one.
    pub(super) fn save(&self, path: &Path) -> io::Result<()> {
        let draft = path.with_added_extension("new");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, path)
    }
}

/// Refuses a write once a table is full. Dropping old rows is no option, since forgetting a payment's key could pay
/// twice.
pub(super) fn ensure_room(rows: usize) -> Result<(), BankError> {
    if rows >= MAX_ROWS {
        let message = "The sandbox bank is full. Start it afresh, with a new data directory.";
        return Err(BankError::new(StatusCode::INSUFFICIENT_STORAGE, "bank_full", message));
    }
    Ok(())
}
