//! Replaying a package's records: checking each chain against the log and each signature against its key, and working
//! out from them what happened to each operation.

mod application;
mod chain;
mod customer_keys;
mod history;
mod identity;
mod links;
mod operation;
mod reader;
mod sign_in;

pub(crate) use self::application::ApplicationHistory;
pub(crate) use self::chain::{DisclosedRecord, VerifiedChain};
pub(crate) use self::customer_keys::CustomerKeyHistory;
pub(crate) use self::history::GrantHistory;
pub(crate) use self::identity::CheckedIdentityProof;
pub(crate) use self::operation::{OperationHistory, RecordedApproval};
pub(crate) use self::reader::PackageReader;
pub(crate) use self::sign_in::RecordedSignIn;
