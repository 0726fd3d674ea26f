//! Whether the person in a credential is the bank's customer.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

/// A person's name and date of birth, from either the bank's profile or an identity credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PersonDetails {
    /// The person's given names, as the source wrote them.
    pub given_name: String,
    /// The person's family name, as the source wrote it.
    pub family_name: String,
    /// The person's date of birth.
    pub birth_date: Date,
}

impl PersonDetails {
    /// Returns `None` unless there is at least one name and a valid date. The date must be in ISO 8601 form,
    /// because 01/02/1990 could mean either of two days.
    pub(crate) fn new(given_name: &str, family_name: &str, birth_date: &str) -> Option<Self> {
        let birth_date = birth_date.trim().split('T').next()?.parse().ok()?;
        let person =
            Self { given_name: given_name.to_owned(), family_name: family_name.to_owned(), birth_date };
        // Some people have one name only.
        (!fold(given_name).is_empty() || !fold(family_name).is_empty()).then_some(person)
    }

    /// Whether both describe the same person. Names are compared without case, accents, spacing or
    /// punctuation.
    pub(crate) fn is(&self, other: &Self) -> bool {
        fold(&self.given_name) == fold(&other.given_name)
            && fold(&self.family_name) == fold(&other.family_name)
            && self.birth_date == other.birth_date
    }
}

/// A name without its case, accents, spacing or punctuation. Only the accents of Latin, Greek and Cyrillic
/// are removed, because in other scripts a mark makes a different letter.
fn fold(name: &str) -> String {
    let is_ornament = |c: &char| {
        c.is_whitespace()
            || c.is_ascii_punctuation()
            || matches!(c, '\u{0300}'..='\u{036F}' | '\u{00AD}' | '\u{200B}'..='\u{200F}' | '\u{FEFF}' | '\u{02BB}' | '\u{02BC}' | '\u{2010}'..='\u{2019}' | '・')
    };
    let mut folded = String::new();
    for letter in name.nfkd().flat_map(char::to_lowercase).filter(|c| !is_ornament(c)) {
        // These letters have no Unicode decomposition, so they are spelt as identity documents spell them.
        match letter {
            'ß' => folded.push_str("ss"),
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            _ => folded.push(letter),
        }
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn person(text: &str) -> Option<PersonDetails> {
        let [given, family, born] = text.split('|').collect::<Vec<_>>()[..] else { panic!("{text}") };
        PersonDetails::new(given, family, born)
    }

    #[test]
    fn case_accents_and_spacing_do_not_count() {
        for (bank, credential) in [
            ("José María|O'Brien-Núñez", " JOSE  MARIA|O’BRIEN NUNEZ"),
            ("Zoe\u{308}|van der Berg", "ZOË|VanDerBerg"),
            ("Łukasz|Weiß", "LUKASZ|WEISS"),
            ("İpek|Işık", "IPEK|ISIK"),
            ("Νίκος|Παππάς", "ΝΙΚΟΣ|ΠΑΠΠΑΣ"),
            ("Ann\u{200B}|Ander\u{AD}son", "ANN|ANDERSON"),
            ("|Sukarno", "|SUKARNO"),
        ] {
            let [bank, credential] =
                [format!("{bank}|1990-01-02"), format!("{credential}|1990-01-02T00:00:00Z")]
                    .map(|text| person(&text).unwrap());
            assert!(bank.is(&credential), "{bank:?}");
        }
    }

    #[test]
    fn another_name_or_birth_date_does() {
        for (bank, credential) in [
            ("Ann|Amos|1990-01-02", "Anna|Mos|1990-01-02"),
            ("Ann|Amos|1990-01-02", "Amos|Ann|1990-01-02"),
            ("Ann|Amos|1990-01-02", "Ann|Amos|1990-02-01"),
            ("Ann|Amos|1990-01-02", "Аnn|Amos|1990-01-02"),
            ("伟|王|1990-01-02", "薇|王|1990-01-02"),
            ("राम|शर्मा|1990-01-02", "रीमा|शर्मा|1990-01-02"),
        ] {
            assert!(!person(bank).unwrap().is(&person(credential).unwrap()), "{credential}");
        }
        assert!(
            ["-| |1990-01-02", "Ann|Amos|01/02/1990", "Ann|Amos|1990"]
                .into_iter()
                .all(|text| person(text).is_none())
        );
    }
}
