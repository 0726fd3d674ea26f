//! A length of time in the configuration or the catalog.

use serde::Deserialize;

/// A length of time, written `"30s"`, `"5m"`, `"24h"` or `"90d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Period(pub jiff::SignedDuration);

impl TryFrom<String> for Period {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let span = text.parse::<jiff::Span>().ok();
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok())
            .filter(|length| length.is_positive() && length.as_hours() <= 24 * 366 * 100)
            .map(Self)
            .ok_or("this is not a length of time. Write it like \"30s\", \"5m\", \"24h\" or \"90d\"")
    }
}
