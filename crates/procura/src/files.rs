//! Reading the files that arguments name, each up to a limit on its size.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use procura_evidence::BankKeys;

const MAX_KEYS_BYTES: u64 = 4 << 20;

/// Reads at most `max_bytes` of a file. The buffer is sized first, since one that doubles as it fills would ask for
/// about four times the memory in all.
pub(crate) fn read_up_to(path: &Path, max_bytes: usize) -> std::io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::with_capacity(max_bytes.min(file.metadata()?.len().try_into().unwrap_or(max_bytes)));
    file.take(max_bytes as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads the bank's public keys from a file that `procura keys export` wrote.
pub(crate) fn read_keys(path: &Path) -> Result<BankKeys> {
    let text = File::open(path).and_then(|file| std::io::read_to_string(file.take(MAX_KEYS_BYTES)));
    let text = text.with_context(|| format!("cannot read the keys file {}", path.display()))?;
    BankKeys::parse(&text).map_err(|problem| anyhow!("{}: {problem}", path.display()))
}
