//! Money: integer minor units with a currency, and the ways that it is written.

mod schedule;

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

pub use self::schedule::{Frequency, Schedule};

/// The most digits in an amount. This keeps the sum of a month's payments far inside the range of an `i64`.
const MAX_DIGITS: usize = 14;

/// An ISO 4217 currency that has minor units defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
pub struct Currency {
    iso: iso_currency::Currency,
    decimals: u16,
}

impl Currency {
    /// The currency with this upper-case code, such as `USD`. A code with no minor units, such as gold's,
    /// gives `None`.
    pub fn parse(code: &str) -> Option<Self> {
        let iso = iso_currency::Currency::from_code(code)?;
        Some(Self { iso, decimals: iso.exponent()? })
    }

    /// The three-letter code, such as `USD`.
    pub fn code(self) -> &'static str {
        self.iso.code()
    }

    /// Whether `text` is this currency's code or its sign, as `usd`, `$` and `US$` are for `USD`.
    pub(crate) fn is_written_as(self, text: &str) -> bool {
        let country = text.strip_suffix(&self.iso.symbol().symbol);
        text.eq_ignore_ascii_case(self.code())
            || country.is_some_and(|country| country.is_empty() || Some(country) == self.code().get(..2))
    }
}

impl TryFrom<String> for Currency {
    type Error = &'static str;

    fn try_from(code: String) -> Result<Self, Self::Error> {
        Self::parse(&code).ok_or("this is not a currency. Use an ISO 4217 code in capitals, such as \"USD\"")
    }
}

impl From<Currency> for &'static str {
    fn from(currency: Currency) -> Self {
        currency.code()
    }
}

/// Why text is not an acceptable amount. Each message completes a sentence such as "The amount ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmountError {
    /// The text is not a plain decimal number.
    #[error("is not a plain decimal number, such as 1250.50")]
    Malformed,
    /// The amount is zero or negative.
    #[error("must be more than zero")]
    NotPositive,
    /// The amount has more decimal places than its currency, which has this many.
    #[error("has more than the {0} decimal places of its currency")]
    TooPrecise(u16),
    /// The amount has more than 14 digits, counting its decimal places.
    #[error("is too large")]
    TooLarge,
}

/// An exact amount of money: a whole number of minor units, such as cents, in one currency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Money {
    minor_units: i64,
    currency: Currency,
}

impl Money {
    /// An amount of this many minor units, which may be zero or negative.
    pub fn new(minor_units: i64, currency: Currency) -> Self {
        Self { minor_units, currency }
    }

    /// Parses an amount to pay, as an agent sends it. It must be above zero, because some APIs read a
    /// negative amount as a request to pull funds.
    pub fn positive(text: &str, currency: Currency) -> Result<Self, AmountError> {
        let money = Self::signed(text, currency)?;
        if money.minor_units > 0 { Ok(money) } else { Err(AmountError::NotPositive) }
    }

    /// Parses a positive amount as a person types it. Commas are accepted only where they can mean nothing
    /// but thousands.
    pub fn typed(text: &str, currency: Currency) -> Result<Self, AmountError> {
        let text = text.trim();
        let whole = text.split('.').next().unwrap_or_default();
        let mut groups = whole.split(',');
        let lead = groups.next().unwrap_or_default();
        let grouped = (1..=3).contains(&lead.len()) && !lead.starts_with('0') && groups.all(|g| g.len() == 3);
        let unambiguous = currency.decimals != 3 || whole != text;
        let commas = if grouped && unambiguous { whole.matches(',').count() } else { 0 };
        Self::positive(&text.replacen(',', "", commas), currency)
    }

    /// Parses a positive amount as a model or a form has it: as [`Self::typed`] does, and with the currency's own sign or code
    /// on either side. Another currency's makes it unreadable.
    pub fn written(text: &str, currency: Currency) -> Result<Self, AmountError> {
        let start = text.find(|c: char| c.is_ascii_digit() || ".-".contains(c)).unwrap_or_default();
        let end = text.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1);
        let (Some(before), Some(number), Some(after)) =
            (text.get(..start), text.get(start..end), text.get(end..))
        else {
            return Err(AmountError::Malformed);
        };
        if [before.trim(), after.trim()].iter().any(|unit| !unit.is_empty() && !currency.is_written_as(unit))
        {
            return Err(AmountError::Malformed);
        }
        match number.split_once('.') {
            // The point in "$.50" is a decimal point, but the one in "Rs.50" is not.
            Some(("", fraction)) if !before.ends_with(char::is_alphabetic) => {
                Self::positive(&format!("0.{fraction}"), currency)
            }
            // Zeros past the currency's places add nothing, unless there are three digits, which could be thousands.
            Some((whole, fraction)) if fraction.len() != 3 && !fraction.contains('.') => Self::typed(
                format!("{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.'),
                currency,
            ),
            _ => Self::typed(number, currency),
        }
    }

    /// Reads a positive amount from the very digits of a JSON number, so that it never passes through a float.
    pub(crate) fn from_number(number: &Number, currency: Currency) -> Result<Self, AmountError> {
        Self::positive(&plain_number(number.as_str()).ok_or(AmountError::Malformed)?, currency)
    }

    /// Parses a plain decimal number, which may be zero or negative.
    fn signed(text: &str, currency: Currency) -> Result<Self, AmountError> {
        let (sign, digits) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (whole, fraction) = digits.split_once('.').map_or((digits, None), |(w, f)| (w, Some(f)));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        if !is_digits(whole) || fraction.is_some_and(|f| !is_digits(f)) {
            return Err(AmountError::Malformed);
        }
        let fraction = fraction.unwrap_or_default();
        let places = usize::from(currency.decimals);
        if fraction.len() > places {
            return Err(AmountError::TooPrecise(currency.decimals));
        }
        if whole.len() + places > MAX_DIGITS {
            return Err(AmountError::TooLarge);
        }
        let units: i64 = format!("{whole}{fraction:0<places$}").parse().map_err(|_| AmountError::TooLarge)?;
        Ok(Self::new(sign * units, currency))
    }

    /// The amount in minor units, such as cents.
    pub fn minor_units(self) -> i64 {
        self.minor_units
    }

    /// The amount's currency.
    pub fn currency(self) -> Currency {
        self.currency
    }

    /// The sum, or `None` if the currencies differ or the sum overflows.
    pub fn plus(self, other: Self) -> Option<Self> {
        let sum = self.minor_units.checked_add(other.minor_units)?;
        (self.currency == other.currency).then_some(Self::new(sum, self.currency))
    }

    /// The sum of them all, or `None` if there are none, their currencies differ or the sum overflows.
    pub fn total(amounts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut amounts = amounts.into_iter();
        let first = amounts.next()?;
        amounts.try_fold(first, Self::plus)
    }

    /// The product, or `None` if `count` is zero or the product has too many digits for an amount.
    pub(crate) fn times(self, count: u16) -> Option<Self> {
        let units = self.minor_units.checked_mul(count.into())?;
        (count > 0 && units.unsigned_abs().to_string().len() <= MAX_DIGITS)
            .then_some(Self::new(units, self.currency))
    }

    /// The amount as agents read and write it, such as `1250.50`.
    pub fn decimal(self) -> String {
        let DecimalParts { sign, whole, fraction } = self.parts();
        format!("{sign}{whole}{fraction}")
    }

    /// The amount as customers read it, such as `1,250.50`.
    pub fn grouped(self) -> String {
        let DecimalParts { sign, whole, fraction } = self.parts();
        let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        format!("{sign}{}{fraction}", groups.join(","))
    }

    fn parts(self) -> DecimalParts {
        let places = usize::from(self.currency.decimals);
        let mut whole = format!("{:0>width$}", self.minor_units.unsigned_abs(), width = places + 1);
        let fraction = whole.split_off(whole.len() - places);
        let sign = if self.minor_units < 0 { "-" } else { "" };
        let fraction = if places == 0 { fraction } else { format!(".{fraction}") };
        DecimalParts { sign, whole, fraction }
    }
}

/// An amount as text, in the pieces that each way of writing it is made from.
struct DecimalParts {
    /// A minus sign, or nothing.
    sign: &'static str,
    /// The digits before the decimal point.
    whole: String,
    /// The decimal point and the digits after it, or nothing for a currency such as JPY.
    fraction: String,
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.grouped(), self.currency.code())
    }
}

/// How the bank's API writes amounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AmountFormat {
    /// As a whole number of minor units: `125050`.
    MinorUnits,
    /// As a decimal in a string: `"1250.50"`.
    DecimalString,
    /// As a decimal JSON number: `1250.50`.
    Number,
}

impl AmountFormat {
    pub(crate) fn write(self, money: Money) -> Value {
        match self {
            Self::MinorUnits => money.minor_units.into(),
            Self::DecimalString => money.decimal().into(),
            // The digits are kept as they are: serde_json is built with `arbitrary_precision`.
            Self::Number => money.decimal().parse().map_or(Value::Null, Value::Number),
        }
    }

    /// Reads an amount exactly, or not at all.
    pub(crate) fn read(self, value: &Value, currency: Currency) -> Option<Money> {
        let text = match (self, value) {
            (Self::DecimalString, Value::String(text)) => without_code(text, currency),
            (Self::MinorUnits | Self::Number, Value::Number(number)) => number.as_str(),
            _ => return None,
        };
        let plain = without_exponent(text)?;
        let exact =
            if plain.contains('.') { plain.trim_end_matches('0').trim_end_matches('.') } else { &plain };
        match self {
            Self::MinorUnits => exact.parse().ok().map(|units| Money::new(units, currency)),
            Self::DecimalString | Self::Number => Money::signed(exact, currency).ok(),
        }
    }
}

/// The number in `EUR:10.50`, `EUR 10.50` or `10.50 EUR`. Another currency's code stays, and so makes it unreadable.
fn without_code(text: &str, currency: Currency) -> &str {
    match text.split_once([':', ' ']) {
        Some((code, number)) | Some((number, code)) if code.eq_ignore_ascii_case(currency.code()) => number,
        _ => text,
    }
}

/// A decimal number with no exponent, and no zeros that add nothing. `None` if `text` is not a decimal number.
pub(crate) fn plain_number(text: &str) -> Option<String> {
    let with_exponent = if text.contains(['e', 'E']) { text.to_owned() } else { format!("{text}e0") };
    Some(without_exponent(&with_exponent)?.trim_end_matches('0').trim_end_matches('.').to_owned())
}

/// Writes a number such as `1.05E7`, as Java prints a large one, with its point in its place.
fn without_exponent(text: &str) -> Option<Cow<'_, str>> {
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else { return Some(text.into()) };
    let exponent: i8 = exponent.parse().ok()?;
    let (sign, digits) = mantissa.strip_prefix('-').map_or(("", mantissa), |rest| ("-", rest));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|b| b.is_ascii_digit()) {
        return None;
    }
    let zeros = "0".repeat(exponent.unsigned_abs().into());
    let padded = format!("{zeros}{whole}{fraction}{zeros}");
    let point = (zeros.len() + whole.len()).checked_add_signed(exponent.into())?;
    let (whole, fraction) = padded.split_at_checked(point)?;
    Some(format!("{sign}{:0>1}.{fraction}0", whole.trim_start_matches('0')).into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn currency(code: &str) -> Currency {
        Currency::parse(code).unwrap()
    }

    #[test]
    fn an_agents_amount_is_positive_and_exact() {
        use AmountError::*;
        for (text, code, expected) in [
            ("800", "USD", Ok(80_000)),
            ("800.5", "USD", Ok(80_050)),
            ("0.01", "USD", Ok(1)),
            ("500", "JPY", Ok(500)),
            ("1.234", "KWD", Ok(1_234)),
            ("0", "USD", Err(NotPositive)),
            ("0.00", "USD", Err(NotPositive)),
            ("-5.00", "USD", Err(NotPositive)),
            ("1.234", "USD", Err(TooPrecise(2))),
            ("1.000", "USD", Err(TooPrecise(2))),
            ("5.0", "JPY", Err(TooPrecise(0))),
            ("9999999999999", "USD", Err(TooLarge)),
        ] {
            assert_eq!(Money::positive(text, currency(code)).map(Money::minor_units), expected, "{text}");
        }
        for text in
            ["", ".", "5.", ".5", "+5", "--5", "1e3", "1,000", " 5", "5 ", "0x10", "NaN", "٥", "1.2.3"]
        {
            assert_eq!(Money::positive(text, currency("USD")), Err(Malformed), "{text:?}");
        }
    }

    #[test]
    fn a_person_may_type_thousands_but_nothing_ambiguous() {
        let typed = |text, code| Money::typed(text, currency(code)).map(Money::minor_units).ok();
        assert_eq!(typed(" 2,000.00 ", "USD"), Some(200_000));
        assert_eq!(typed("1,234,567", "USD"), Some(123_456_700));
        assert_eq!(typed("1,234.000", "KWD"), Some(1_234_000));
        for text in ["2.000,00", "20,00", "0,500", "1.234", ",500", "1,000.0,0"] {
            assert_eq!(typed(text, "USD"), None, "{text}");
        }
        assert_eq!(typed("1,234", "KWD"), None);
    }

    #[test]
    fn a_model_may_add_the_currencys_own_sign() {
        let written = |text, code| Money::written(text, currency(code)).map(Money::minor_units).ok();
        for (text, code, units) in [
            ("1,250", "USD", Some(125_000)),
            ("US$ 1,250.5000", "USD", Some(125_050)),
            ("$60 USD", "USD", Some(6_000)),
            ("60 €", "EUR", Some(6_000)),
            ("¥500.00", "JPY", Some(500)),
            ("1.250", "KWD", Some(1_250)),
            ("1,250", "KWD", None),
            ("500.000", "JPY", None),
            ("US$60", "CAD", None),
            ("$60", "EUR", None),
            ("USD.50", "USD", None),
            ("-$60", "USD", None),
            ("($60)", "USD", None),
            ("60k", "USD", None),
            ("60¢", "USD", None),
            ("1.2.0", "USD", None),
            ("$", "USD", None),
        ] {
            assert_eq!(written(text, code), units, "{text} in {code}");
        }
    }

    #[test]
    fn amounts_are_written_as_the_bank_writes_them() {
        let money = Money::new(125_050, currency("USD"));
        assert_eq!(money.to_string(), "1,250.50 USD");
        assert_eq!(Money::new(-5, currency("USD")).decimal(), "-0.05");
        assert_eq!(AmountFormat::MinorUnits.write(money).to_string(), "125050");
        assert_eq!(AmountFormat::DecimalString.write(money).to_string(), "\"1250.50\"");
        assert_eq!(AmountFormat::Number.write(money).to_string(), "1250.50");
        assert_eq!(AmountFormat::DecimalString.read(&json!("1250.5000"), currency("USD")), Some(money));
        assert_eq!(AmountFormat::DecimalString.read(&json!("1250.505"), currency("USD")), None);
        assert_eq!(AmountFormat::MinorUnits.read(&json!("125050"), currency("USD")), None);
    }

    #[test]
    fn a_banks_amount_may_have_an_exponent_or_its_code() {
        use AmountFormat::*;
        for (format, written, units) in [
            (Number, "1.0E7", Some(1_000_000_000)),
            (Number, "-1.23456789e+6", Some(-123_456_789)),
            (Number, "125E-2", Some(125)),
            (Number, "1.0E-2", Some(1)),
            (Number, "0E-8", Some(0)),
            (Number, "1.0E-3", None),
            (Number, "1E13", None),
            (Number, "1E999999999", None),
            (MinorUnits, "1.0E7", Some(10_000_000)),
            (MinorUnits, "1250.0", Some(1250)),
            (MinorUnits, "1250.5", None),
            (DecimalString, r#""1.05E3""#, Some(105_000)),
            (DecimalString, r#""E3""#, None),
            (DecimalString, r#""USD:10.5""#, Some(1050)),
            (DecimalString, r#""10.50 usd""#, Some(1050)),
            (DecimalString, r#""EUR:10.5""#, None),
        ] {
            let read = format.read(&serde_json::from_str(written).unwrap(), currency("USD"));
            assert_eq!(read.map(Money::minor_units), units, "{written}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_format_round_trips(units in -99_999_999_999_999_i64..=99_999_999_999_999, code in "USD|JPY|KWD") {
            let money = Money::new(units, currency(&code));
            for format in [AmountFormat::MinorUnits, AmountFormat::DecimalString, AmountFormat::Number] {
                prop_assert_eq!(format.read(&format.write(money), money.currency()), Some(money));
            }
            if units > 0 {
                prop_assert_eq!(Money::typed(&money.grouped(), money.currency()), Ok(money));
            }
        }

        #[test]
        fn an_amount_is_taken_exactly_or_not_at_all(
            (sign, whole, fraction) in ("-?", "0|[1-9][0-9]{0,14}", "[0-9]{0,4}"),
            (code, places) in prop::sample::select(vec![("JPY", 0), ("USD", 2), ("KWD", 3)]),
        ) {
            let text = format!("{sign}{whole}.{fraction}");
            let units: i128 = format!("{sign}{whole}{fraction:0<places$}").parse().unwrap();
            let is_sound = fraction.len() <= places && (1..10_i128.pow(14)).contains(&units);
            let taken = Money::positive(text.trim_end_matches('.'), currency(code)).ok();
            prop_assert_eq!(taken.map(|money| i128::from(money.minor_units)), is_sound.then_some(units));
        }

        #[test]
        fn sums_and_multiples_are_exact_or_refused(
            (one, other, shift, count) in (any::<i64>(), any::<i64>(), 0..2_u32, any::<u16>()),
            code in "USD|EUR",
        ) {
            let one = one >> (shift * 30);
            let usd = currency("USD");
            let units = |money: Option<Money>| money.map(|money| i128::from(money.minor_units));
            let sum = i128::from(one) + i128::from(other);
            let product = i128::from(one) * i128::from(count);
            let added = Money::new(one, usd).plus(Money::new(other, currency(&code)));
            prop_assert_eq!(units(added), (code == "USD" && i64::try_from(sum).is_ok()).then_some(sum));
            let is_in_range = count > 0 && product.abs() < 10_i128.pow(14);
            prop_assert_eq!(units(Money::new(one, usd).times(count)), is_in_range.then_some(product));
        }
    }
}
