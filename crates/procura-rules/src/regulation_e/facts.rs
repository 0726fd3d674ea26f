//! The facts of a dispute, as staff write them or as the records give them.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::calendar::{BankTimeZone, BusinessWeek, Calendar, Holidays, StatedTime};
use crate::money::{AmountError, Currency, Money};
use crate::text;

/// What is wrong with the facts, and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FactsError(String);

impl FactsError {
    pub(super) fn at(member: &str, problem: &str) -> Self {
        // The name of an unknown member comes from the file, so it is cleaned before it is shown.
        Self(format!("`{}`: {}", text::line(member, 80), text::line(problem, 800)))
    }
}

/// A disputed payment, as the gateway's records show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedTransfer {
    /// When the payment was sent.
    pub at: Timestamp,
    /// What the customer lost by it, including the fee.
    pub amount: Money,
    /// Whether it was a wire, which Regulation E does not cover.
    pub wire: bool,
}

/// The facts of a dispute that staff know and the gateway's records do not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Circumstances {
    /// When the customer learned that the access device was lost or stolen.
    pub learned: Option<Timestamp>,
    /// When the bank sent the first statement that shows a disputed transfer.
    pub statement_sent: Option<Date>,
    /// Whether the account is a business account, which Regulation E does not cover.
    pub business_account: bool,
    /// Whether a disputed transfer came within 30 days after the account's first deposit.
    pub new_account: bool,
}

/// Everything that the Regulation E analysis takes into account. docs/reference/regulation-e.md gives the
/// default for each fact that is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `access_device`, `notified` and `transfers`")]
pub struct DisputeFacts {
    /// Whether a card, code or other means of access was used.
    pub(super) access_device: bool,
    /// When the customer gave notice.
    pub(super) notified: StatedTime,
    /// When the customer learned that the access device was lost or stolen.
    pub(super) learned: Option<StatedTime>,
    /// When the bank sent the first statement that shows a disputed transfer.
    pub(super) statement_sent: Option<StatedTime>,
    pub(super) transfers: Vec<DisputedTransfer>,

    pub(super) time_zone: Option<BankTimeZone>,
    pub(super) business_days: Option<BusinessWeek>,
    pub(super) holidays: Option<Holidays>,

    pub(super) business_account: Option<bool>,
    /// Whether the bank made the required disclosures. This and the next two are the conditions of 1005.6(a).
    pub(super) disclosures_made: Option<bool>,
    pub(super) device_accepted: Option<bool>,
    pub(super) means_to_identify: Option<bool>,
    /// Whether the bank can show that timely notice would have stopped the later transfers.
    pub(super) preventable: Option<bool>,
    /// The last day of an extension for travel, a stay in hospital or the like (1005.6(b)(4)).
    pub(super) extended_to: Option<StatedTime>,
    /// A lower limit on the customer's share, from state law or the account agreement (1005.6(b)(6)).
    pub(super) liability_cap: Option<Dollars>,

    /// When the notice reached the bank.
    pub(super) notice_received: Option<StatedTime>,
    pub(super) written_confirmation: Option<WrittenConfirmation>,
    pub(super) new_account: Option<bool>,
    pub(super) first_deposit: Option<StatedTime>,
    /// Whether the account is a securities credit account.
    pub(super) regulation_t_account: Option<bool>,
    pub(super) provisionally_credited: Option<StatedTime>,
    /// When the bank decided whether there was an error.
    pub(super) determined: Option<StatedTime>,
    pub(super) error_found: Option<bool>,
    /// When the bank decided about some of the transfers, if it has yet to tell the customer and the rest are undecided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) earlier_determined: Option<StatedTime>,
    /// When it found an error in some of them that it has yet to correct.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) earlier_error_found: Option<StatedTime>,
    /// When the bank told the customer that it had taken back its provisional credit.
    pub(super) reversal_notified: Option<StatedTime>,
}

/// One transfer in [`DisputeFacts`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `date` and `amount`")]
pub(super) struct DisputedTransfer {
    pub(super) date: StatedTime,
    pub(super) amount: Dollars,
    pub(super) wire: Option<bool>,
    /// Whether it was a debit card purchase at a merchant.
    pub(super) point_of_sale: Option<bool>,
    /// Whether it began outside the United States.
    pub(super) foreign: Option<bool>,
    /// Overrides [`DisputeFacts::preventable`] for this transfer.
    pub(super) preventable: Option<bool>,
}

/// Whether the customer has confirmed a spoken notice in writing, where the bank requires that
/// (1005.11(b)(2)).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum WrittenConfirmation {
    Awaited,
    Received,
    NotReceived,
}

impl DisputeFacts {
    /// The size of the largest facts file that should be read.
    pub const MAX_BYTES: u32 = 4 << 20;

    /// Parses a facts file, which is JSON.
    pub fn parse(json: &str) -> Result<Self, FactsError> {
        let mut reader = serde_json::Deserializer::from_str(json.trim_start_matches('\u{FEFF}'));
        let not_json = |error| FactsError(format!("this is not JSON: {error}"));
        let facts = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
            let member = error.path().to_string();
            let error = error.into_inner();
            match member.as_str() {
                _ if !error.is_data() => not_json(error),
                "." => FactsError(text::line(&error.to_string(), 800)),
                member => FactsError::at(member, &error.to_string()),
            }
        })?;
        reader.end().map_err(not_json)?;
        Ok(facts)
    }

    /// Builds the facts of a dispute from the gateway's records. The agent's grant is taken to be an access
    /// device.
    pub fn of(
        calendar: &Calendar,
        notified: Timestamp,
        circumstances: &Circumstances,
        transfers: &[RecordedTransfer],
    ) -> Result<Self, FactsError> {
        let disputed = |(index, transfer): (usize, &RecordedTransfer)| {
            let refuse = |problem: &str| FactsError::at(&format!("transfers[{index}].amount"), problem);
            let code = transfer.amount.currency().code();
            if code != "USD" {
                return Err(refuse(&format!("this is in {code}, and Regulation E's limits are in USD")));
            }
            Ok(DisputedTransfer {
                date: StatedTime::Instant(transfer.at),
                amount: Dollars::parse(&transfer.amount.decimal()).map_err(|problem| refuse(&problem))?,
                wire: Some(transfer.wire),
                point_of_sale: None,
                foreign: None,
                preventable: None,
            })
        };
        Ok(Self {
            access_device: true,
            notified: StatedTime::Instant(notified),
            learned: circumstances.learned.map(StatedTime::Instant),
            statement_sent: circumstances.statement_sent.map(StatedTime::Day),
            transfers: transfers.iter().enumerate().map(disputed).collect::<Result<_, _>>()?,
            time_zone: Some(calendar.time_zone.clone()),
            business_days: Some(calendar.business_days.clone()),
            holidays: Some(calendar.holidays.clone()),
            business_account: Some(circumstances.business_account),
            disclosures_made: None,
            device_accepted: None,
            means_to_identify: None,
            preventable: None,
            extended_to: None,
            liability_cap: None,
            notice_received: None,
            written_confirmation: None,
            new_account: Some(circumstances.new_account),
            first_deposit: None,
            regulation_t_account: None,
            provisionally_credited: None,
            determined: None,
            error_found: None,
            earlier_determined: None,
            earlier_error_found: None,
            reversal_notified: None,
        })
    }

    /// Adds the first day of any decision about only some of the transfers, and of any such that found an error.
    pub(crate) fn with_earlier_decisions(self, decided: Option<Date>, error_found: Option<Date>) -> Self {
        Self {
            earlier_determined: decided.map(StatedTime::Day),
            earlier_error_found: error_found.map(StatedTime::Day),
            ..self
        }
    }

    /// Adds the day of the bank's provisional credit, and the day of its decision with whether it found an error.
    pub(crate) fn with_steps(self, credited: Option<Date>, decided: Option<(Date, bool)>) -> Self {
        Self {
            provisionally_credited: credited.map(StatedTime::Day),
            determined: decided.map(|(day, _)| StatedTime::Day(day)),
            error_found: decided.map(|(_, error_found)| error_found),
            ..self
        }
    }
}

/// Zero or more US dollars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub(super) struct Dollars(pub(super) Money);

impl Dollars {
    fn parse(text: &str) -> Result<Self, String> {
        let usd = Currency::try_from("USD".to_owned())?;
        match Money::typed(text.strip_prefix('$').unwrap_or(text), usd) {
            Ok(money) => Ok(Self(money)),
            // An agreement may cap the customer's share at nothing.
            Err(AmountError::NotPositive) if !text.contains('-') => Ok(Self(Money::new(0, usd))),
            Err(problem) => Err(format!("this amount {problem}. Write it like \"100.00\"")),
        }
    }
}

impl TryFrom<Value> for Dollars {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Self::parse(&text),
            // The digits as they were written: serde_json is built with `arbitrary_precision`.
            Value::Number(number) => Self::parse(number.as_str()),
            _ => Err("this is not an amount. Write it like \"100.00\"".to_owned()),
        }
    }
}

impl From<Dollars> for String {
    fn from(dollars: Dollars) -> Self {
        dollars.0.decimal()
    }
}
