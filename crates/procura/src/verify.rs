//! `procura verify`: checking a dispute package, with no configuration and no network.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use procura_evidence::{MAX_ZIP_BYTES, PackageFiles, verify};

use crate::files::{read_keys, read_up_to};
use crate::output::{print_line, single_line};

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
    verified.lines().iter().for_each(|line| print_line(format_args!("{}", single_line(line))));
    Ok(())
}
