//! How records are chained.
//!
//! Each record's hash covers the record before it. A *core* record, which tells of authority or money, also covers a
//! digest of all the core records before it. So a package can skip any number of *routine* records, such as reads and
//! refusals, and still show that it skips no core record.

use std::fmt;

use procura_formats::{Digest, random};
use serde::{Deserialize, Serialize};

use super::{RecordEntry, RecordKind};
use crate::{Code, CustomerId, GrantId, OperationId, Refusal};

/// The bound that [`check_room`] enforces. A payment has five to seven core records.
pub const MAX_CORE_RECORDS: i64 = 50_000;

/// Refuses what an agent can ask for again and again, once its grant has so many core records that more would make its
/// package too large: an operation, a revision, a proof or a sign-in with a password. What is under way still ends.
pub fn check_room(core_records: i64) -> Result<(), Refusal> {
    if core_records < MAX_CORE_RECORDS {
        return Ok(());
    }
    let text = "This connection has made as many requests as the bank keeps under one. Ask the customer to disconnect \
                this agent, and to connect it again.";
    Err(Refusal::new(Code::OverLimit, text))
}

/// A numbered sequence of records.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Chain {
    /// All that is done under one grant.
    Grant(GrantId),
    /// What concerns a customer but no one agent, such as their keys.
    Customer(CustomerId),
    /// One application, from the moment at which it is signed.
    Application(OperationId),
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
            Self::Application(id) => id.fmt(f),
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
            _ => OperationId::parse(&name)
                .map_or_else(|| name.try_into().map(Self::Grant), |id| Ok(Self::Application(id))),
        }
    }
}

/// The end of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainHead {
    /// The number of the last record.
    pub length: i64,
    /// The hash of the last record, which covers every record before it.
    pub hash: Digest,
    /// The chain's core records.
    pub core: CoreRecords,
}

/// A running summary of a chain's core records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoreRecords {
    /// How many there are.
    pub count: i64,
    /// A hash over all their hashes, in order.
    pub digest: Digest,
}

impl CoreRecords {
    /// The summary after one more core record, which has this hash.
    pub fn with(self, hash: &Digest) -> Self {
        let digest = Digest::of_parts(&[b"procura core 1", self.digest.as_bytes(), hash.as_bytes()]);
        Self { count: self.count.saturating_add(1), digest }
    }
}

impl ChainHead {
    /// The head of a chain with no record.
    pub const EMPTY: Self =
        Self { length: 0, hash: Digest::ZERO, core: CoreRecords { count: 0, digest: Digest::ZERO } };

    /// Adds a record, and returns it without its body. The body enters by a salted hash alone, so that it can be
    /// erased, with its salt, and leave the chain whole.
    pub fn append(&mut self, chain: &str, kind: RecordKind, body_hash: Digest) -> Record {
        let mut record = Record {
            number: self.length.saturating_add(1),
            kind: kind.as_str().to_owned(),
            previous: None,
            core_before: kind.is_core().then_some(self.core.digest),
            body_hash,
            hash: Digest::ZERO,
            body: None,
        };
        record.hash = record.hash_after(chain, &self.hash);
        *self = self.moved_to(&record);
        record
    }

    /// The head after a stored record, if that can come next. It may skip routine records by naming the hash of the
    /// last of them. If it skips a core record too, the next core record does not follow.
    pub fn follow(self, chain: &str, record: &Record) -> Option<Self> {
        let previous = match record.previous {
            Some(skipped) if self.is_short_of(record) => skipped,
            None if record.number.checked_sub(1) == Some(self.length) => self.hash,
            _ => return None,
        };
        let has_every_core_record =
            record.core_before.is_none_or(|digest| record.is_core() && digest == self.core.digest);
        (has_every_core_record && record.follows(chain, &previous)).then(|| self.moved_to(record))
    }

    /// Whether other records lie between this head and `record`.
    pub fn is_short_of(self, record: &Record) -> bool {
        record.number > self.length.saturating_add(1)
    }

    /// The head after `record`, with nothing checked.
    pub fn moved_to(self, record: &Record) -> Self {
        let core = if record.is_core() { self.core.with(&record.hash) } else { self.core };
        Self { length: record.number, hash: record.hash, core }
    }
}

/// A record as it is stored, and as a package holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// The record's position in its chain, counting from 1.
    pub number: i64,
    /// The name of its [`RecordKind`], which can still be seen once the body is gone.
    pub kind: String,
    /// The hash of the record before it, where that record has been pruned or is left out of a package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Digest>,
    /// In a core record: the digest of the core records before it. Records of stored format 1 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub core_before: Option<Digest>,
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
    /// Whether it is of a kind that no package may skip.
    pub fn is_core(&self) -> bool {
        RecordKind::parse(&self.kind).is_some_and(RecordKind::is_core)
    }

    /// Whether its hashes are right for a record of `chain` that comes after one with the hash `previous`.
    pub fn follows(&self, chain: &str, previous: &Digest) -> bool {
        self.hash == self.hash_after(chain, previous)
            && self.body.as_ref().is_none_or(|body| body.hash() == self.body_hash)
    }

    fn hash_after(&self, chain: &str, previous: &Digest) -> Digest {
        let number = self.number.to_be_bytes();
        let mut parts: Vec<&[u8]> = vec![
            b"procura record 1",
            previous.as_bytes(),
            chain.as_bytes(),
            &number,
            self.kind.as_bytes(),
            self.body_hash.as_bytes(),
        ];
        parts.extend(self.core_before.as_ref().map(|digest| digest.as_bytes().as_slice()));
        Digest::of_parts(&parts)
    }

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
