//! What the parsers under test have in common: their signature, and helpers that split and check an input.

use std::fmt::Debug;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A parser's name, and the function that gives it an input.
pub(crate) type Parser = (&'static str, fn(&[u8]) -> Result<()>);

/// Splits an input into `N` parts. The last part takes the rest, and those that are missing are empty.
pub(crate) fn parts<const N: usize>(input: &[u8], separator: u8) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |byte| *byte == separator);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

pub(crate) fn lines<const N: usize>(input: &[u8]) -> Result<[&str; N]> {
    let mut lines = str::from_utf8(input)?.splitn(N, '\n');
    Ok(std::array::from_fn(|_| lines.next().unwrap_or_default()))
}

/// Asserts that an accepted value can be stored as JSON, and is the same when it is read back.
pub(crate) fn round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    let stored = serde_json::to_string(value).expect("it can be written");
    assert_eq!(&serde_json::from_str::<T>(&stored).expect("it can be read back"), value);
}
