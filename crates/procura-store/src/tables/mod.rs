//! The queries, one file for each subject.
//!
//! Reads are methods of [`crate::Connection`], and writes are methods of [`crate::Tx`]. A method of [`crate::Store`]
//! runs a whole transaction of its own. Most tables keep a value as JSON in the column `body`, and repeat in other
//! columns only what it is found or summed by.

mod activity;
mod agent_registry;
mod app_keys;
mod applications;
mod audit;
mod browser_sessions;
mod clients;
mod conversations;
mod cosignatures;
mod customer_tokens;
mod disputes;
mod erasure;
mod expiring_values;
mod export;
mod grants;
mod log;
mod login_histories;
mod mandates;
mod nodes;
mod operations;
mod outbox;
mod passkeys;
mod records;
mod restore;
mod seal_key;
mod search;
mod staff_lists;
mod staff_requests;
mod sweep;
mod tokens;

pub use self::activity::ActivityCounts;
pub use self::audit::{AuthorityTable, PrunedRun, RecordInContext};
pub use self::conversations::ConversationFilter;
pub use self::cosignatures::StoredCosignature;
pub use self::customer_tokens::{RefreshState, SealedTokens};
pub use self::export::LoggedRecord;
pub use self::log::LogBatch;
pub use self::operations::AttemptContext;
pub use self::outbox::{OutboxMessage, WebhookQueue};
pub use self::seal_key::SealFingerprints;
pub use self::staff_lists::{Attention, Counted, GrantFilter, GrantOrder, OperationFilter, OperationOrder};
