//! Dates and times, as people read them on pages and in reports.

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

/// A time as a customer reads it.
pub fn moment(time: Timestamp) -> String {
    time.strftime("%-d %b %Y, %H:%M UTC").to_string()
}

/// The same for text that is an RFC 3339 time. Any other stays as it is.
pub(crate) fn time(text: &str) -> String {
    text.parse().map_or_else(|_| text.to_owned(), moment)
}

pub fn day(date: Date) -> String {
    date.strftime("%-d %b %Y").to_string()
}

/// Days are UTC's.
pub fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

pub(crate) fn last_day_before(end: Timestamp) -> Date {
    day_of(end.saturating_sub(SignedDuration::from_secs(1)).unwrap_or(end))
}
