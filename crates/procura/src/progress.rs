//! The progress bar of the commands that go through every record. It is drawn only on a terminal.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A function that takes how many records are done and how many there are. The bar is cleared when it is dropped.
pub(crate) fn record_counter() -> Result<impl Fn(u64, u64) + Sync> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} records, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    Ok(move |done, all| {
        bar.update(|state| {
            state.set_len(all);
            state.set_pos(done);
        })
    })
}
