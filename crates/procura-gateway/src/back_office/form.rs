//! A page's form: as the JSON that the API takes, and as it is shown again if that is refused.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use procura_service::error::StaffError;
use procura_service::params::Params;
use serde_json::{Map, Value};

/// A form that was refused, with all that was typed into it. The default is none.
#[derive(Default)]
pub(super) struct RefusedForm {
    pub(super) action: String,
    pub(super) form: Params,
    pub(super) why: String,
}

impl RefusedForm {
    /// A fault in one member starts with its name, as the API has it.
    fn member(&self) -> Option<(&str, &str)> {
        self.why.strip_prefix('`')?.split_once("`: ")
    }

    pub(super) fn sentence(&self) -> String {
        self.member().map_or_else(|| self.why.clone(), |(_, why)| format!("Check the marked field: {why}"))
    }

    pub(super) fn is_at(&self, action: &str, name: &str) -> bool {
        self.action == action && self.member().is_some_and(|(member, _)| member == name)
    }

    pub(super) fn typed(&self, action: &str, name: &str) -> &str {
        self.form.get(name).filter(|_| self.action == action).unwrap_or_default()
    }

    /// All that was sent but for a reason, so that it can be sent again with one.
    pub(super) fn fields_but_reason(&self) -> Vec<(&str, &str)> {
        self.form.pairs().filter(|(name, _)| *name != "reason").collect()
    }

    pub(super) fn has(&self, action: &str, name: &str, value: impl ToString) -> bool {
        self.action == action && self.form.all(name).any(|sent| sent == value.to_string())
    }
}

/// Whether a field is passed on even when it is blank. A browser accepts spaces in a required field, and the rules'
/// message for a blank value is clearer than that for a missing one.
fn is_required(name: &str) -> bool {
    ["reason", "name", "contact", "statement", "amount"].contains(&name)
}

/// A form as the JSON members that the API takes. Times are typed in the bank's time zone, which is `zone`.
pub(super) fn members(form: &Params, zone: &TimeZone) -> Result<Map<String, Value>, StaffError> {
    let mut members = Map::new();
    for (name, text) in form
        .pairs()
        .map(|(name, text)| (name, text.trim()))
        .filter(|(name, text)| !text.is_empty() || is_required(name))
    {
        let value = match name {
            "form_token" | "back" => continue,
            "operations" | "remove" | "clear" if members.contains_key(name) => continue,
            "operations" | "remove" | "clear" => form.all(name).collect(),
            // Taking either would act on an answer that nobody chose.
            _ if members.contains_key(name) => {
                return Err(StaffError::Refused(format!("`{name}`: choose one answer.")));
            }
            "on" | "close" | "business_account" | "new_account" => Value::Bool(text == "true"),
            "calls_a_minute" => {
                let calls: std::num::NonZeroU32 =
                    text.parse().map_err(|_| "Give the calls a minute as a whole number above zero.")?;
                calls.get().into()
            }
            "notified" | "learned" => {
                let local: DateTime =
                    text.parse().map_err(|_| "Give each time with its date, such as 2027-03-05T09:30.")?;
                // When the clocks go back an hour comes twice, and the earlier reading is in the customer's favour.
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
