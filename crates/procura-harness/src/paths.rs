//! Where the programs find the `procura` binary and the repository's files, and where they keep large files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The script that starts and stops a throw-away PostgreSQL server.
pub const POSTGRES_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres");

/// The `procura` binary to run, as an absolute path: `chosen`, or else the one that was built with this program.
pub fn procura_binary(chosen: Option<&Path>) -> Result<PathBuf> {
    match chosen {
        Some(path) => Ok(std::path::absolute(path)?),
        None => Ok(profile_directory()?.join("procura")),
    }
}

/// A folder for large stores. It is beside the build, since the system's temporary folder may be in memory.
pub fn scratch_directory() -> Result<PathBuf> {
    let directory = profile_directory()?.with_file_name("tmp");
    std::fs::create_dir_all(&directory)?;
    Ok(directory)
}

/// The folder in which Cargo put this program's `examples` folder, such as `target/release`.
fn profile_directory() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    Ok(program.ancestors().nth(2).context("this program is not where Cargo built it")?.to_owned())
}
