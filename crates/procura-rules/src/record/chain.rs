//! How records are chained.

use std::fmt;

use procura_formats::{Digest, random};
use serde::{Deserialize, Serialize};

use super::RecordEntry;
use crate::{CustomerId, GrantId};

/// A numbered sequence of records.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Chain {
    Grant(GrantId),
    /// What concerns a customer but no one agent, such as their keys.
    Customer(CustomerId),
    /// Calls that are signed out or unverified.
    Public,
    /// What agents have reported that they could not do.
    Feedback,
    /// What staff did that is for no customer's eyes, such as a legal hold.
    Staff,
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grant(id) => id.fmt(f),
            Self::Customer(id) => write!(f, "customer:{id}"),
            Self::Public => f.write_str("public"),
            Self::Feedback => f.write_str("feedback"),
            Self::Staff => f.write_str("staff"),
        }
    }
}

impl From<Chain> for String {
    fn from(chain: Chain) -> Self {
        chain.to_string()
    }
}

impl TryFrom<String> for Chain {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        match (name.as_str(), name.strip_prefix("customer:")) {
            (_, Some(id)) => id.to_owned().try_into().map(Self::Customer),
            ("public", _) => Ok(Self::Public),
            ("feedback", _) => Ok(Self::Feedback),
            ("staff", _) => Ok(Self::Staff),
            _ => name.try_into().map(Self::Grant),
        }
    }
}

/// The end of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainHead {
    pub length: i64,
    pub hash: Digest,
}

impl ChainHead {
    pub const EMPTY: Self = Self { length: 0, hash: Digest::ZERO };

    /// The head after one more record. The body enters by a salted hash alone, so that it can be
    /// erased, with its salt, and leave the chain whole.
    pub fn extend(self, chain: &str, kind: &str, body_hash: &Digest) -> Self {
        let length = self.length.saturating_add(1);
        let previous = self.hash.as_bytes();
        let number = length.to_be_bytes();
        let parts: [&[u8]; 6] =
            [b"procura record 1", previous, chain.as_bytes(), &number, kind.as_bytes(), body_hash.as_bytes()];
        Self { length, hash: Digest::of_parts(&parts) }
    }

    /// The head after a stored record, if that is the one that comes next.
    pub fn follow(self, chain: &str, record: &Record) -> Option<Self> {
        let next = self.extend(chain, &record.kind, &record.body_hash);
        let is_next = next == Self { length: record.number, hash: record.hash };
        (is_next && record.body.as_ref().is_none_or(|body| body.hash() == record.body_hash)).then_some(next)
    }
}

/// A record as it is stored, and as a package holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// Counts from 1 in each chain.
    pub number: i64,
    pub kind: String,
    pub body_hash: Digest,
    pub hash: Digest,
    /// `None` once it is erased, or where a package withholds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<RecordBody>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordBody {
    pub salt: String,
    /// An [`RecordEntry`] as JSON: the very bytes that were hashed.
    pub text: String,
}

impl RecordBody {
    pub fn of(entry: &RecordEntry) -> serde_json::Result<Self> {
        Ok(Self { salt: random::text::<16>(), text: serde_json::to_string(entry)? })
    }

    pub fn hash(&self) -> Digest {
        Digest::of_parts(&[self.salt.as_bytes(), self.text.as_bytes()])
    }
}

impl Record {
    pub fn entry(&self) -> serde_json::Result<Option<RecordEntry>> {
        self.body.as_ref().map(|body| serde_json::from_str(&body.text)).transpose()
    }
}

/// Follows a chain from its start. Fails with the number of the first record that does not belong.
pub fn verify(chain: &Chain, records: &[Record]) -> Result<ChainHead, i64> {
    let chain = chain.to_string();
    records
        .iter()
        .try_fold(ChainHead::EMPTY, |head, record| head.follow(&chain, record).ok_or(head.length + 1))
}
