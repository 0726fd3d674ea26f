//! `procura verify`: checking a dispute package, with no configuration and no network.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use procura_evidence::{BankKeys, MAX_ZIP_BYTES, PackageFiles, verify};

use crate::{plain, read_up_to, say};

const MAX_KEYS_BYTES: u64 = 4 << 20;

pub(crate) fn print(package: &Path, keys: &Path) -> Result<()> {
    ensure!(!package.is_dir(), "{} is a folder. Give the zip itself, as the bank made it", package.display());
    let keys = read_keys(keys)?;
    let zip = read_up_to(package, MAX_ZIP_BYTES + 1);
    let zip = zip.with_context(|| format!("cannot read {}", package.display()))?;
    let verified =
        PackageFiles::unzip(&zip).and_then(|members| verify(&members, &keys)).map_err(|fault| {
            let verdict = if fault.is_too_new {
                "The package needs a later version"
            } else {
                "The package is NOT sound"
            };
            anyhow::Error::new(fault).context(verdict)
        })?;
    verified.lines().iter().for_each(|line| say(format_args!("{}", plain(line))));
    Ok(())
}

pub(crate) fn read_keys(path: &Path) -> Result<BankKeys> {
    let text = File::open(path).and_then(|file| std::io::read_to_string(file.take(MAX_KEYS_BYTES)));
    let text = text.with_context(|| format!("cannot read the keys file {}", path.display()))?;
    BankKeys::parse(&text).map_err(|problem| anyhow!("{}: {problem}", path.display()))
}
