//! Parsers for the values of arguments.

use jiff::Timestamp;
use jiff::civil::Date;

/// An id on the command line.
pub(crate) fn id<T: TryFrom<String, Error = &'static str>>(text: &str) -> Result<T, &'static str> {
    text.trim().to_owned().try_into()
}

pub(crate) fn date(text: &str) -> Result<Date, &'static str> {
    text.trim().parse().map_err(|_| "write a date that exists, like 2027-03-01")
}

pub(crate) fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.trim().parse().map_err(|_| "write the time with its offset from UTC, like 2027-03-01T14:30-05:00")
}

/// One of a few words on the command line.
pub(crate) fn keyword<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.into())
}
