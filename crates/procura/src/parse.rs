//! Parsers for the values of arguments.

use jiff::Timestamp;
use jiff::civil::Date;

/// Parses any of the typed ids, ignoring space around it.
pub(crate) fn id<T: TryFrom<String, Error = &'static str>>(text: &str) -> Result<T, &'static str> {
    text.trim().to_owned().try_into()
}

/// Parses a calendar date.
pub(crate) fn date(text: &str) -> Result<Date, &'static str> {
    text.trim().parse().map_err(|_| "write a date that exists, like 2027-03-01")
}

/// Parses a moment. The offset is required, since deadlines are counted from such times.
pub(crate) fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.trim().parse().map_err(|_| "write the time with its offset from UTC, like 2027-03-01T14:30-05:00")
}

/// Parses an enum's variant by the name that it has in JSON, so that the command line and the API agree.
pub(crate) fn keyword<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.into())
}
