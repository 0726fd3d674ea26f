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
    /// All that is done under one grant.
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
    /// How many records the chain has.
    pub length: i64,
    /// The hash of the last record, which covers every record before it.
    pub hash: Digest,
}

impl ChainHead {
    /// The head of a chain with no record.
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
    /// The record's position in its chain, counting from 1.
    pub number: i64,
    /// The name of its [`super::RecordKind`], which can still be seen once the body is gone.
    pub kind: String,
    /// The salted hash of its body.
    pub body_hash: Digest,
    /// The hash that ties it to its position, and to the record before it.
    pub hash: Digest,
    /// What the record says. `None` once that is erased, or where a package withholds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<RecordBody>,
}

/// The part of a record that can be erased.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordBody {
    /// Random text, so that an erased body cannot be guessed from its hash.
    pub salt: String,
    /// A [`RecordEntry`] as JSON: the very bytes that were hashed.
    pub text: String,
}

impl RecordBody {
    /// Writes an entry as JSON, with a new salt.
    pub fn of(entry: &RecordEntry) -> serde_json::Result<Self> {
        Ok(Self { salt: random::text::<16>(), text: serde_json::to_string(entry)? })
    }

    /// The salted hash by which the body enters its chain.
    pub fn hash(&self) -> Digest {
        Digest::of_parts(&[self.salt.as_bytes(), self.text.as_bytes()])
    }
}

impl Record {
    /// Parses the body. `None` where the record has none.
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
