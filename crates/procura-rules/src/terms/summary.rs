//! Keeping a name from posing as the rest of the sentence that the customer signs.
//!
//! The bank's data is not the bank's words: a payee may be called "Grocer, account ending 1234, from Savings".

use icu_properties::props::{GeneralCategory, QuotationMark, Script};
use icu_properties::{CodePointMapData, CodePointSetData};
use unicode_normalization::UnicodeNormalization;

use super::Payment;

const MAX_PLAIN_CHARS: usize = 60;

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn category(c: char) -> GeneralCategory {
    CodePointMapData::<GeneralCategory>::new().get(c)
}

/// Japanese and Korean are each written in several of Unicode's scripts, which count here as one.
fn script(c: char) -> Script {
    match CodePointMapData::<Script>::new().get(c) {
        Script::Hiragana | Script::Katakana | Script::Hangul => Script::Han,
        other => other,
    }
}

/// Whether a reader could take `c` for a quotation mark, or for half of one.
fn is_like_quotation_mark(c: char) -> bool {
    let is_by_category = match category(c) {
        GeneralCategory::InitialPunctuation
        | GeneralCategory::FinalPunctuation
        | GeneralCategory::ModifierSymbol => true,
        // Most of these are small raised marks. Japanese has two that are a part of ordinary words.
        GeneralCategory::ModifierLetter => !"ー々".contains(c),
        _ => false,
    };
    is_by_category
        || CodePointSetData::new::<QuotationMark>().contains(c)
        || matches!(c,
            // Primes, ditto marks and ornaments.
            '\u{2032}'..='\u{2037}' | '\u{2057}' | '\u{3003}' | '\u{275B}'..='\u{2760}' | '\u{276E}' | '\u{276F}'
            | '\u{1F676}'..='\u{1F678}'
            // Armenian, Hebrew, Canadian and Latin signs that are drawn as such marks.
            | '\u{055A}'..='\u{055D}' | '\u{05F2}'..='\u{05F4}' | '\u{141E}'..='\u{142A}' | '\u{1CD3}' | '\u{A78B}' | '\u{A78C}')
}

/// Whether `c` is a letter, or a vowel sign, that looks like no punctuation.
fn is_plain_letter(c: char) -> bool {
    let is_letter = match category(c) {
        GeneralCategory::UppercaseLetter | GeneralCategory::LowercaseLetter => true,
        // Latin letters that have no case are drawn as bars, dots and exclamation marks.
        GeneralCategory::OtherLetter | GeneralCategory::NonspacingMark | GeneralCategory::SpacingMark => {
            script(c) != Script::Latin
        }
        _ => false,
    };
    is_letter && !matches!(script(c), Script::Common | Script::Inherited) && !is_like_quotation_mark(c)
}

/// Letters, with no more between them than "O’Brien-Lee" or "shop.example" has. Only a word that is all of a name may
/// have a full stop in it.
fn is_plain_word(word: &str, is_alone: bool) -> bool {
    let joins = |c: char| "-'’&/".contains(c) || is_alone && "._@".contains(c);
    let mut parts = word.strip_suffix(['\'', '’']).unwrap_or(word).split(joins);
    word == "&" || parts.all(|part| !part.is_empty() && part.chars().all(is_plain_letter))
}

/// Plain words in one script, none of which is one of the sentence's own.
fn is_plain_name(name: &str, wording: &str) -> bool {
    let name: String = name.nfc().collect();
    let own_words: Vec<String> = words(wording).collect();
    let mut scripts = name.chars().filter(|c| is_plain_letter(*c)).map(script);
    let first_script = scripts.next();
    name.split(' ').all(|word| is_plain_word(word, word == name))
        && scripts.all(|script| Some(script) == first_script)
        // Wide letters and ligatures read as the plain ones.
        && !words(&String::from_iter(name.nfkc())).any(|word| own_words.contains(&word))
}

/// A rate or a date, such as "6.500" or "2027-03-01". It has no room for a word.
fn is_figure(text: &str) -> bool {
    let mut parts = text.strip_suffix('%').unwrap_or(text).split(['.', '-']);
    parts.all(|part| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit()))
}

impl Payment {
    /// The payee's name as a heading shows it after the word "to", if the bank gave one.
    pub fn payee_heading(&self) -> Option<String> {
        self.payee_name.as_deref().map(|name| set_apart(name, "to"))
    }
}

/// `name` as it goes into a sentence whose own words are `wording`. It stands in quotation marks, which it cannot
/// close, unless it is short, and plainly one name or one figure.
pub(crate) fn set_apart(name: &str, wording: &str) -> String {
    if name.chars().count() <= MAX_PLAIN_CHARS && (is_figure(name) || is_plain_name(name, wording)) {
        return name.to_owned();
    }
    let mut inner = String::new();
    for c in name.chars().map(|c| if is_like_quotation_mark(c) { '\'' } else { c }) {
        let has_no_width = matches!(category(c), GeneralCategory::NonspacingMark | GeneralCategory::Format);
        // Two apostrophes in a row would read as a closing mark too, and so would an accent on a space.
        let is_left_out = match inner.chars().next_back() {
            Some('\'') => c == '\'' || has_no_width,
            None | Some(' ') => has_no_width,
            Some(_) => false,
        };
        if !is_left_out {
            inner.push(c);
        }
    }
    format!("“{inner}”")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_name_goes_without_quotation_marks() {
        for (name, shown) in [
            ("Corner Grocer", "Corner Grocer"),
            ("O’Brien & Søn", "O’Brien & Søn"),
            ("Zoë Müller-Lee", "Zoë Müller-Lee"),
            ("Farmers' Market", "Farmers' Market"),
            ("Иван Петров", "Иван Петров"),
            ("山田さくら", "山田さくら"),
            ("राम शर्मा", "राम शर्मा"),
            ("shop.example", "shop.example"),
            ("6.500", "6.500"),
            ("Grocer 1234", "“Grocer 1234”"),
            ("Grocer - ref", "“Grocer - ref”"),
            ("Grocer.from.Savings", "“Grocer.from.Savings”"),
            ("Grocer fr\u{43E}m Savings", "“Grocer fr\u{43E}m Savings”"),
            ("Grocer ｆｒｏｍ Savings", "“Grocer ｆｒｏｍ Savings”"),
            ("Grocer\u{1C3} Savings", "“Grocer\u{1C3} Savings”"),
            ("Grocer\u{A4F9} Savings\u{A4F8}", "“Grocer' Savings'”"),
            ("a\u{1F677}b\u{2DD}c\u{5F4}d’\u{200D}’e \u{30B}f", "“a'b'c'd'e f”"),
            ("Grocer, account ending 1234", "“Grocer, account ending 1234”"),
            ("Grocer FROM Savings", "“Grocer FROM Savings”"),
            ("Grocer. Nothing is charged", "“Grocer. Nothing is charged”"),
            ("Grocer”, and ’’Mallory", "“Grocer', and 'Mallory”"),
        ] {
            assert_eq!(set_apart(name, "Pay to , account , from ."), shown);
        }
    }
}
