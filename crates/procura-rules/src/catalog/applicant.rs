//! An action's `applicant` table, which offers the action to somebody who is not a customer yet.

use jsonschema::Validator;
use serde::Deserialize;
use serde_json::json;
use unicode_normalization::UnicodeNormalization;

use super::field::Field;
use crate::money::{Currency, Money};
use crate::source::Located;
use crate::{Name, text};

/// What the gateway takes from the credential, each as the slot `{applicant.NAME}`.
pub(super) const VERIFIED_CLAIMS: [&str; 7] =
    ["given_name", "family_name", "birth_date", "document_type", "document_number", "issuer", "assurance"];

/// The most characters that an applicant can type into one field.
pub const MAX_FIELD_CHARS: usize = 200;

/// What an applicant reads and types on the bank's page.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct ApplicantForm {
    /// The paragraphs that they read, and sign.
    pub(crate) terms: Located<Vec<String>>,
    /// What they type, in the order of the page.
    #[serde(default)]
    pub(crate) fields: Vec<ApplicantField>,
    /// Where the bank's reply has their id as a customer.
    pub(crate) customer: Option<Located<Field>>,
}

/// One thing that an applicant types, and that their agent never sees.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ApplicantField {
    /// Its name in the form, and in the slot `{applicant.NAME}`.
    pub name: Located<Name>,
    /// What the page calls it.
    pub label: String,
    /// What the page says of its form, such as "Nine digits".
    pub hint: Option<String>,
    /// What is typed.
    #[serde(default, rename = "type")]
    pub kind: FieldKind,
    /// Whether it may be left empty.
    #[serde(default)]
    pub optional: bool,
    /// The HTML `autocomplete` token by which a browser fills it in.
    pub autocomplete: Option<String>,
    pattern: Option<Pattern>,
}

/// What is typed into a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldKind {
    /// One line of text.
    #[default]
    Text,
    /// A number such as a tax number. The spaces and signs that people group its digits with are dropped.
    Digits,
    /// An amount of money.
    Amount,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Validator);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let options =
            jsonschema::draft202012::options().with_pattern_options(jsonschema::PatternOptions::regex());
        let built = options.build(&json!({ "pattern": pattern }));
        built.map(Self).map_err(|error| format!("{error}. Correct this regular expression"))
    }
}

/// A field's value, once it has passed its checks.
pub(crate) enum FieldValue {
    Text(String),
    Amount(Money),
}

impl ApplicantField {
    /// Reads what was typed. `None` for an optional field that is empty. The error is a sentence for the applicant.
    pub(crate) fn read(&self, typed: &str, currency: Currency) -> Result<Option<FieldValue>, String> {
        let mut typed = text::line(typed, usize::MAX);
        if typed.is_empty() {
            return if self.optional { Ok(None) } else { Err("Fill this in.".to_owned()) };
        }
        if typed.chars().count() > MAX_FIELD_CHARS {
            return Err(format!("Use at most {MAX_FIELD_CHARS} characters."));
        }
        match self.kind {
            FieldKind::Amount => {
                let amount = Money::written(&typed, currency)
                    .map_err(|_| "Write an amount above zero, such as 52,000.")?;
                return Ok(Some(FieldValue::Amount(amount)));
            }
            FieldKind::Digits => {
                typed = typed
                    .nfkc()
                    .filter(|c| !matches!(c, ' ' | '-' | '.' | '(' | ')' | '\u{2010}'..='\u{2015}'))
                    .collect();
                if typed.is_empty() || !typed.bytes().all(|b| b.is_ascii_digit()) {
                    return Err("Use only digits.".to_owned());
                }
            }
            FieldKind::Text => {}
        }
        if self.pattern.as_ref().is_some_and(|pattern| !pattern.0.is_valid(&json!(typed))) {
            return Err(format!(
                "This does not look right. {}.",
                self.hint.as_deref().unwrap_or_default().trim_end_matches('.')
            ));
        }
        Ok(Some(FieldValue::Text(typed)))
    }

    pub(super) fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }
}
