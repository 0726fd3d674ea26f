//! Checkpoints and inclusion proofs as text: C2SP's signed-note, tlog-checkpoint and tlog-proof.

use signed_note::{Note, Signature, Verifier, VerifierList, key_id};

use super::{LogError, MAX_SIZE, ProofPath, TreeHead, leaf_hash, to_digest, to_tlog_hash};
use crate::Digest;
use crate::jose::{Algorithm, PublicKey, SigningKey};

/// The signature type of Ed25519 (signed-note, "Signature types").
const ED25519: u8 = 1;
const PROOF_HEADER: &str = "c2sp.org/tlog-proof@v1\n";

/// A checkpoint whose signature is known to be good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    origin: String,
    head: TreeHead,
    note: String,
}

/// A proof that one entry is in the tree of a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inclusion {
    /// The entry's position in the log, counted from 0.
    pub index: u64,
    /// The hashes that lead from the entry to the root.
    pub path: ProofPath,
}

impl Checkpoint {
    /// Signs a checkpoint of the log called `origin`. The key goes by the same name, as tlog-checkpoint advises.
    pub fn sign(origin: &str, head: TreeHead, key: &SigningKey) -> Result<Self, LogError> {
        let note = || {
            let text =
                tlog_tiles::Checkpoint::new(origin, head.size, to_tlog_hash(head.root), "").ok()?.to_bytes();
            let id = key_id(origin, &typed_key_bytes(key.public())?);
            let signature = Signature::new(origin.to_owned(), id, key.sign_bytes(&text).ok()?).ok()?;
            String::from_utf8(Note::new(&text, &[signature]).ok()?.to_bytes()).ok()
        };
        Ok(Self { origin: origin.to_owned(), head, note: note().ok_or(LogError::Signing)? })
    }

    /// Reads a checkpoint that one of `keys` signed. Signatures by other keys, such as a witness's, are ignored.
    pub fn open(note: &str, keys: &[PublicKey]) -> Result<Self, LogError> {
        let UnverifiedCheckpoint { signed, origin, head } = parse(note)?;
        let named = |key: &PublicKey| -> Option<Box<dyn Verifier>> {
            Some(Box::new(NamedLogKey {
                id: key_id(&origin, &typed_key_bytes(key)?),
                name: origin.clone(),
                key: key.clone(),
            }))
        };
        signed
            .verify(&VerifierList::new(keys.iter().filter_map(named).collect()))
            .map_err(|_| LogError::NotSigned)?;
        Ok(Self { origin, head, note: note.to_owned() })
    }

    /// The log's name.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The size and root that were signed.
    pub fn head(&self) -> &TreeHead {
        &self.head
    }

    /// The whole checkpoint with its signatures, as text.
    pub fn note(&self) -> &str {
        &self.note
    }
}

impl TreeHead {
    /// Reads a checkpoint without checking its signature. It is for one that the caller has kept, and so trusts
    /// whatever became of the key.
    pub fn claimed(note: &str) -> Result<Self, LogError> {
        parse(note).map(|checkpoint| checkpoint.head)
    }
}

struct UnverifiedCheckpoint {
    signed: Note,
    origin: String,
    head: TreeHead,
}

fn parse(note: &str) -> Result<UnverifiedCheckpoint, LogError> {
    let signed = Note::from_bytes(note.as_bytes()).map_err(|_| LogError::Malformed)?;
    let text = tlog_tiles::Checkpoint::from_bytes(signed.text())
        .ok()
        .filter(|text| text.size() < MAX_SIZE)
        .ok_or(LogError::Malformed)?;
    let head = TreeHead { size: text.size(), root: to_digest(*text.hash()) };
    Ok(UnverifiedCheckpoint { signed, origin: text.origin().to_owned(), head })
}

impl Inclusion {
    /// A `.tlog-proof` file.
    pub fn text(&self, checkpoint: &Checkpoint) -> String {
        format!("{PROOF_HEADER}index {}\n{}\n{}", self.index, self.path.text(), checkpoint.note)
    }

    /// Reads a proof that ends in this very checkpoint, and returns the position of `entry` in the log.
    pub fn verify(text: &str, entry: &Digest, checkpoint: &Checkpoint) -> Result<u64, LogError> {
        let read = || {
            let (index, rest) = text.strip_prefix(PROOF_HEADER)?.strip_prefix("index ")?.split_once('\n')?;
            let path = ProofPath::parse(rest.strip_suffix(checkpoint.note())?.strip_suffix('\n')?).ok()?;
            Some(Self { index: index.parse().ok()?, path })
        };
        let proof = read().filter(|proof| proof.text(checkpoint) == text).ok_or(LogError::Malformed)?;
        checkpoint.head.check_inclusion(proof.index, leaf_hash(entry), &proof.path).map(|()| proof.index)
    }
}

fn typed_key_bytes(key: &PublicKey) -> Option<Vec<u8>> {
    Some([&[ED25519], key.ed25519_bytes()?].concat())
}

struct NamedLogKey {
    name: String,
    id: u32,
    key: PublicKey,
}

impl Verifier for NamedLogKey {
    fn name(&self) -> &str {
        &self.name
    }

    fn key_id(&self) -> u32 {
        self.id
    }

    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.key.verify(Algorithm::EdDSA, message, signature).is_ok()
    }
}
