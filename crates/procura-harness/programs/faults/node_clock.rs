//! A wall clock for each node, which the harness can set wrong. The database's clock, SQLite's too, stays right.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use tokio::process::Command;

use crate::database::run_checked;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/faults/shifted_clock.c");
const LIBRARY: &str = "shifted_clock.so";

/// The file from which `shifted_clock.c` reads one node's offset.
pub(crate) struct NodeClock(File);

impl NodeClock {
    pub(crate) async fn compile_library(directory: &Path) -> Result<()> {
        let mut command = Command::new("cc");
        command.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", SOURCE, "-ldl", "-o"]);
        run_checked(command.arg(directory.join(LIBRARY))).await
    }

    /// Gives the node that `serve` will start a clock of its own, which is right at first.
    pub(crate) fn install(serve: &mut Command, directory: &Path, node_number: u32) -> Result<Self> {
        let path = directory.join(format!("node-{node_number}.clock"));
        let clock = Self(File::create(&path)?);
        clock.set_offset(0)?;
        serve.env("LD_PRELOAD", directory.join(LIBRARY)).env("CLOCK_OFFSET_FILE", path);
        Ok(clock)
    }

    pub(crate) fn set_offset(&self, seconds: i8) -> Result<()> {
        Ok(self.0.write_all_at(&seconds.to_ne_bytes(), 0)?)
    }
}
