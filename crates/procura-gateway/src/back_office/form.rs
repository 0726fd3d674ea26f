//! A page's form, as the JSON that the API takes.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use crate::OfficeError;
use crate::http::Params;

/// Whether staff type this member themselves. The page fills in the others, or offers a choice.
pub(super) fn is_typed(name: &str) -> bool {
    let chosen = ["operations", "operation", "dispute", "customer", "tier", "outcome", "on"];
    !chosen.contains(&name) && !["form_token", "back", "business_account", "new_account"].contains(&name)
}

/// Times are typed by the bank's own clock, which is `zone`.
pub(super) fn members(form: &Params, zone: &TimeZone) -> Result<Map<String, Value>, OfficeError> {
    let mut members = Map::new();
    for (name, text) in
        form.pairs().map(|(name, text)| (name, text.trim())).filter(|(_, text)| !text.is_empty())
    {
        let value = match name {
            "form_token" | "back" => continue,
            "operations" => form.all(name).collect(),
            "on" | "business_account" | "new_account" => Value::Bool(text == "true"),
            "calls_a_minute" => {
                text.parse::<u32>().map_err(|_| "Give the calls a minute as a whole number.")?.into()
            }
            "notified" | "learned" => {
                let local: DateTime =
                    text.parse().map_err(|_| "Give each time with its date, such as 2027-03-05T09:30.")?;
                // Of an hour that comes twice, the first is in the customer's favour.
                zone.to_ambiguous_timestamp(local)
                    .earlier()
                    .map_err(|_| "That time is out of range.")?
                    .to_string()
                    .into()
            }
            _ => text.into(),
        };
        members.insert(name.to_owned(), value);
    }
    Ok(members)
}
