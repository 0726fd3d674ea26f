//! Replaying a package's records: checking each chain against the log and each signature against its key, and working
//! out from them what happened to each operation.

mod chain;
mod customer_keys;
mod history;
mod identity;
mod reader;
mod sign_in;
mod story;

pub(crate) use self::chain::{Shown, SoundChain};
pub(crate) use self::customer_keys::CustomerKeys;
pub(crate) use self::history::History;
pub(crate) use self::identity::Identity;
pub(crate) use self::reader::Reader;
pub(crate) use self::sign_in::SignIn;
pub(crate) use self::story::{Authority, Story};
