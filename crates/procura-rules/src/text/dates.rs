//! Dates and times, as people read them on pages and in reports.

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

/// A time as a customer reads it, such as "5 Mar 2027, 14:30 UTC".
pub fn moment(time: Timestamp) -> String {
    time.strftime("%-d %b %Y, %H:%M UTC").to_string()
}

/// Rewrites an RFC 3339 time as [`moment`] does. Any other text is returned unchanged.
pub(crate) fn time(text: &str) -> String {
    text.parse().map_or_else(|_| text.to_owned(), moment)
}

/// A date as a customer reads it, such as "5 Mar 2027".
pub fn day(date: Date) -> String {
    date.strftime("%-d %b %Y").to_string()
}

/// The date of `time` in UTC.
pub fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

/// The last UTC date of a period that runs up to, but does not include, `end`.
pub(crate) fn last_day_before(end: Timestamp) -> Date {
    day_of(end.saturating_sub(SignedDuration::from_secs(1)).unwrap_or(end))
}
