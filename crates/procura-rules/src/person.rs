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

    /// Text that is the same for two sources that [match](Self::matches) exactly.
    pub(crate) fn folded(&self) -> String {
        format!("{} {} {}", fold(&self.given_name), fold(&self.family_name), self.birth_date)
    }

    /// How the person in a `credential` matches this one from the bank's profile, if they do. Names are
    /// compared without case, accents, spacing or punctuation.
    pub(crate) fn matches(&self, credential: &Self) -> Option<NameMatch> {
        if fold(&self.family_name) != fold(&credential.family_name)
            || self.birth_date != credential.birth_date
        {
            return None;
        }
        let known = fold(&self.given_name);
        if known == fold(&credential.given_name) {
            return Some(NameMatch::Same);
        }
        begins_with_names(&credential.given_name, &known).then_some(NameMatch::ExtraMiddleName)
    }
}

/// How the name in a credential matched the one in the bank's profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NameMatch {
    /// The given names and the family name are the same.
    #[default]
    Same,
    /// The credential has one or more further given names, after all of those that the bank has.
    ExtraMiddleName,
}

impl NameMatch {
    pub(crate) fn is_same(&self) -> bool {
        *self == Self::Same
    }

    /// What a record or a report must add, so that nobody takes the two names to have been the same.
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Same => None,
            Self::ExtraMiddleName => Some(
                "The credential has a middle name that the bank's profile lacks, which the bank's rules allowed.",
            ),
        }
    }
}

/// Whether the first one or more whole names of `given_names` are `folded`. A hyphen joins one name, so
/// neither "Anna" nor "Ann-Marie" begins with the name "Ann".
fn begins_with_names(given_names: &str, folded: &str) -> bool {
    let names = given_names.split(|c: char| c.is_whitespace() || c == ',').map(fold);
    let mut rest = folded;
    for name in names.filter(|name| !name.is_empty()) {
        match rest.strip_prefix(&name) {
            Some("") => return true,
            Some(after) => rest = after,
            None => return false,
        }
    }
    false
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
            assert_eq!(bank.matches(&credential), Some(NameMatch::Same), "{bank:?}");
        }
    }

    #[test]
    fn a_middle_name_is_extra_only_after_all_of_the_banks_names() {
        let extra = Some(NameMatch::ExtraMiddleName);
        for (bank, credential, expected) in [
            ("Ann|Amos", "ANN MARIE|AMOS", extra),
            ("Ann|Amos", "Ann,Marie,Zoë|Amos", extra),
            ("Ann-Marie|Amos", "ANN MARIE LOUISE|AMOS", extra),
            ("Ann Marie|Amos", "Ann|Amos", None),
            ("Ann Marie|Amos", "Ann Louise|Amos", None),
            ("Ann Marie|Amos", "Ann Louise Marie|Amos", None),
            ("Ann M.|Amos", "Ann Marie|Amos", None),
            ("Ann|Amos", "Anna Marie|Amos", None),
            ("Ann|Amos", "Ann-Marie|Amos", None),
            ("Ann|Amos", "Marie Ann|Amos", None),
            ("Ann|Amos", "Ann Marie|Amos Bell", None),
            ("|Amos", " Ann|Amos", None),
        ] {
            let [bank, credential] =
                [bank, credential].map(|name| person(&format!("{name}|1990-01-02")).unwrap());
            assert_eq!(bank.matches(&credential), expected, "{bank:?} {credential:?}");
        }
    }

    #[test]
    fn another_name_or_birth_date_does() {
        for (bank, credential) in [
            ("Ann|Amos|1990-01-02", "Anna|Mos|1990-01-02"),
            ("Ann|Amos|1990-01-02", "Amos|Ann|1990-01-02"),
            ("Ann|Amos|1990-01-02", "Ann|Amos|1990-02-01"),
            ("Ann|Amos|1990-01-02", "Ann Marie|Amos|1990-02-01"),
            ("Ann|Amos|1990-01-02", "Аnn|Amos|1990-01-02"),
            ("伟|王|1990-01-02", "薇|王|1990-01-02"),
            ("राम|शर्मा|1990-01-02", "रीमा|शर्मा|1990-01-02"),
        ] {
            assert_eq!(person(bank).unwrap().matches(&person(credential).unwrap()), None, "{credential}");
        }
        assert!(
            ["-| |1990-01-02", "Ann|Amos|01/02/1990", "Ann|Amos|1990"]
                .into_iter()
                .all(|text| person(text).is_none())
        );
    }
}
