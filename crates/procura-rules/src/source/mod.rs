//! Reading a TOML file that a person wrote, and saying where it is wrong and how to fix it.

mod located;
mod period;

use std::fmt;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::DeTable;

pub use self::located::Located;
pub use self::period::Period;
use crate::text;

/// A TOML file that has been read into memory.
#[derive(Clone, Copy, Debug)]
pub struct SourceFile<'a> {
    /// The name by which errors refer to the file.
    pub name: &'a str,
    /// The file's contents.
    pub text: &'a str,
}

/// One thing that is wrong in a file. It never quotes the line, which could hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    /// The file's name.
    pub file: String,
    /// The number of the line, counted from 1.
    pub line: usize,
    /// What is wrong.
    pub problem: String,
    /// What to do about it.
    pub fix: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}\n  fix: {}", self.file, self.line, self.problem, self.fix)
    }
}

/// Everything found wrong, in the order of the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Mistakes(pub Vec<Mistake>);

impl<'a> SourceFile<'a> {
    /// Parses the file as a `T`. An error gives the line, the problem and how to fix it.
    pub fn parse<T: DeserializeOwned>(self) -> Result<T, Mistakes> {
        self.read(self.table()?)
    }

    /// The first half of [`Self::parse`]: its syntax alone.
    pub(crate) fn table(self) -> Result<Spanned<DeTable<'a>>, Mistakes> {
        DeTable::parse(self.text).map_err(|error| self.explained(&error))
    }

    /// The second half of [`Self::parse`]: turns the parsed `table` into a `T`.
    pub(crate) fn read<T: DeserializeOwned>(self, table: Spanned<DeTable<'a>>) -> Result<T, Mistakes> {
        T::deserialize(toml::de::Deserializer::from(table)).map_err(|error| self.explained(&error))
    }

    fn explained(self, error: &toml::de::Error) -> Mistakes {
        let (problem, fix) = explain(error.message().trim());
        Mistakes(vec![self.mistake(error.span().map_or(0, |span| span.start), problem, fix)])
    }

    fn mistake(self, offset: usize, problem: String, fix: String) -> Mistake {
        let line = 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        Mistake { file: self.name.to_owned(), line, problem, fix }
    }
}

/// The advice for a syntax error, which often comes from text pasted out of a word processor.
const RETYPE: &str =
    "Type this line again, with straight double quotes around text, plain spaces, and LF or CRLF at its end";

/// Splits a message into a problem and a fix. Our own types write "problem. Fix"; serde's messages
/// quote the names involved.
fn explain(message: &str) -> (String, String) {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let subject = quoted.next().unwrap_or_default();
    let known: Vec<&str> = quoted.collect();
    if message.starts_with("unknown field") {
        (format!("unknown key `{subject}`"), suggest_name(subject, known, "Remove it"))
    } else if message.starts_with("unknown variant") {
        (format!("unknown value `{subject}`"), suggest_name(subject, known, "Remove it"))
    } else if message.starts_with("missing field") {
        (format!("`{subject}` is missing"), format!("Add `{subject}` to this table"))
    } else if message.starts_with("duplicate key") {
        (message.to_owned(), "Keep one of the two".to_owned())
    } else if let Some((problem, expected)) = message.split_once(", expected ") {
        let fix = match expected {
            _ if !problem.starts_with("invalid") || expected.starts_with('`') || expected == "newline" => {
                RETYPE.to_owned()
            }
            "a string" => {
                "Put the value in double quotes. A length of time also needs its unit, like \"10s\""
                    .to_owned()
            }
            "u32" | "usize" => "Write a whole number".to_owned(),
            wanted if wanted.starts_with("a nonzero ") => "Write a whole number above zero".to_owned(),
            "a sequence" => "Write a list, in square brackets".to_owned(),
            _ => format!("Write {expected} here"),
        };
        (problem.to_owned(), fix)
    } else if let Some((problem, fix)) = message.split_once(". ") {
        (problem.to_owned(), fix.to_owned())
    } else {
        (message.to_owned(), "Correct this value; the manual gives its form".to_owned())
    }
}

/// Advice for a `typed` name that is not among the `known` ones: the nearest of them if it looks like a
/// typing mistake, and else the advice `otherwise` with a list of them.
pub fn suggest_name<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match text::nearest(typed, known.iter().copied()) {
        Some(meant) => format!("Did you mean `{meant}`?"),
        None if known.is_empty() => otherwise.to_owned(),
        None => format!("{otherwise}, or use one of `{}`", known.join("`, `")),
    }
}

/// Gathers the mistakes in one file, so that they are all reported at once.
pub struct MistakeCollector<'a> {
    source: SourceFile<'a>,
    mistakes: Vec<Mistake>,
}

impl<'a> MistakeCollector<'a> {
    /// Starts to collect the mistakes in `source`.
    pub fn of(source: SourceFile<'a>) -> Self {
        Self { source, mistakes: Vec::new() }
    }

    /// Notes a problem and its fix, on the line where the value `at` was written.
    pub fn report<T>(&mut self, at: &Located<T>, problem: impl Into<String>, fix: impl Into<String>) {
        self.report_at(at.offset, problem, fix);
    }

    pub(crate) fn report_at(&mut self, offset: usize, problem: impl Into<String>, fix: impl Into<String>) {
        let mistake = self.source.mistake(offset, problem.into(), fix.into());
        // Two rules may find the same thing, and it is said once.
        if !self.mistakes.contains(&mistake) {
            self.mistakes.push(mistake);
        }
    }

    /// Fails with the mistakes in order of line, if there were any.
    pub fn finish(mut self) -> Result<(), Mistakes> {
        self.mistakes.sort_by_key(|mistake| mistake.line);
        if self.mistakes.is_empty() { Ok(()) } else { Err(Mistakes(self.mistakes)) }
    }
}
