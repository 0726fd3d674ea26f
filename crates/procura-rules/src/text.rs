//! Text that somebody else wrote, made fit to show and to keep.

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

/// Every token and code that the gateway issues starts with this, so that one can be recognised
/// where it does not belong.
pub const SECRET_PREFIX: &str = "procura_secret_";

/// Whether a character can hide text or change the order of its neighbours on a page: controls, and Unicode's
/// default-ignorable code points but for the two joiners and two selectors that scripts and emoji need.
pub fn is_deceptive(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{00AD}' | '\u{034F}' | '\u{061C}' | '\u{115F}' | '\u{1160}' | '\u{17B4}' | '\u{17B5}' | '\u{180B}'..='\u{180F}'
            | '\u{200B}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2060}'..='\u{206F}' | '\u{3164}'
            | '\u{FE00}'..='\u{FE0D}' | '\u{FEFF}' | '\u{FFA0}' | '\u{FFF0}'..='\u{FFFB}' | '\u{1BCA0}'..='\u{1BCA3}'
            | '\u{1D173}'..='\u{1D17A}' | '\u{E0000}'..='\u{E0FFF}')
}

/// A time as a customer reads it.
pub fn moment(time: Timestamp) -> String {
    time.strftime("%-d %b %Y, %H:%M UTC").to_string()
}

/// The same for text that is an RFC 3339 time. Any other stays as it is.
pub(crate) fn time(text: &str) -> String {
    text.parse().map_or_else(|_| text.to_owned(), moment)
}

/// One line of at most `max_chars`, with nothing hidden in it and no token.
pub fn line(text: &str, max_chars: usize) -> String {
    let visible = text.replace(is_deceptive, " ");
    let words: Vec<&str> = visible.split_whitespace().filter(|word| !word.contains(SECRET_PREFIX)).collect();
    let joined = words.join(" ");
    if joined.chars().count() <= max_chars {
        return joined;
    }
    joined.chars().take(max_chars.saturating_sub(1)).chain(['…']).collect()
}

/// `payee_name` as a customer reads it: "Payee name".
pub fn label(name: &str) -> String {
    let mut chars = name.chars().map(|c| if c == '_' { ' ' } else { c });
    chars.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(chars).collect()
}

/// The one of `known` that `typed` was most likely meant to be.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distances =
        known.into_iter().map(|candidate| (strsim::damerau_levenshtein(typed, candidate), candidate));
    distances.min().filter(|(distance, _)| *distance <= 1 + typed.len() / 4).map(|(_, candidate)| candidate)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_hides_nothing() {
        assert_eq!(line("  Budget\u{202E}knab\r\n  Bot ", 40), "Budget knab Bot");
        assert_eq!(line("Zoë's 家計簿", 40), "Zoë's 家計簿");
        assert_eq!(line("a\u{3164}\u{AD}\u{E0100}b \u{2764}\u{FE0F}", 40), "a b \u{2764}\u{FE0F}");
        assert_eq!(line("abcdef", 4), "abc…");
        assert_eq!(line("use procura_secret_abc now", 40), "use now");
    }
}
