//! Printing. Some of what is printed comes from agents, so nothing invisible may reach the terminal as it is.

use std::io::Write;

use anyhow::Result;
use procura_rules::record::escape_invisible;
use procura_rules::text;
use serde::Serialize;

/// For a command whose result is its exit status, or its deed. A reader that has gone is no reason to stop.
pub(crate) fn print_line(line: std::fmt::Arguments<'_>) {
    drop(writeln!(EscapingWriter(std::io::stdout()), "{line}"));
}

/// Every command prints through this, so that no invisible character goes out raw. Each write is whole characters,
/// since it comes from formatting a `str`.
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

/// Some of what is printed is an agent's text, which must not start a line of its own.
pub(crate) fn single_line(line: &str) -> String {
    line.replace(text::is_deceptive, " ")
}

/// What the back office's API would send, or else these lines.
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
