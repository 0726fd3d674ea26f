//! Printing. Some of what is printed comes from agents, so nothing invisible may reach the terminal as it is.

use std::io::Write;

use anyhow::Result;
use procura_rules::record::escape_invisible;
use procura_rules::text;
use serde::Serialize;

/// Prints a line and ignores a failure to do so. Commands use this when their real result is a change or an exit
/// status, which must not depend on whether a pipe is still being read.
pub(crate) fn print_line(line: std::fmt::Arguments<'_>) {
    drop(writeln!(EscapingWriter(std::io::stdout()), "{line}"));
}

/// A writer that replaces invisible characters with escapes. Each write must hold whole characters, as those from
/// `write!` do.
pub(crate) struct EscapingWriter<W>(pub(crate) W);

impl<W: Write> Write for EscapingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write_all(escape_invisible(&String::from_utf8_lossy(bytes)).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

/// Replaces line breaks and other deceptive characters with spaces, so that an agent's text cannot pass for a line of
/// the command's own.
pub(crate) fn single_line(line: &str) -> String {
    line.replace(text::is_deceptive, " ")
}

/// Prints `whole` as the JSON that the back office's API would send, or else prints `lines`.
pub(crate) fn print_json_or_lines(
    whole: &impl Serialize,
    as_json: bool,
    lines: &[String],
    out: &mut impl Write,
) -> Result<()> {
    if as_json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(whole)?)?);
    }
    Ok(lines.iter().try_for_each(|line| writeln!(out, "{}", single_line(line)))?)
}
