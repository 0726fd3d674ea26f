//! Keeping tokens, passwords and one-time codes out of conversations, in both directions.
//!
//! A conversation is read by models and staff, and kept for years. Nothing in it signs anybody in or approves anything,
//! so no secret has a reason to be there. A message is refused whole, since one that was edited would no longer be what
//! its author wrote.

use serde_json::{Map, Value};
use unicode_normalization::UnicodeNormalization;

use crate::text::SECRET_PREFIX;

/// Words that announce a secret, unless one of [`NOT_SECRET`] comes directly before.
const CUES: &[&str] = &[
    "code",
    "codes",
    "otp",
    "totp",
    "passcode",
    "pin",
    "password",
    "passphrase",
    "2fa",
    "mfa",
    "tan",
    "cvv",
    "cvc",
    "token",
    "authenticator",
];
const NOT_SECRET: &[&str] = &[
    "zip",
    "postal",
    "post",
    "area",
    "sort",
    "bank",
    "branch",
    "routing",
    "swift",
    "bic",
    "country",
    "currency",
    "error",
    "status",
    "reason",
    "return",
    "promo",
    "offer",
    "product",
    "merchant",
    "category",
    "tax",
    "reference",
];
/// Words that may stand between a cue and a short secret, as in "the code they sent me is 4821".
const FILLERS: &[&str] = &[
    "is", "was", "s", "it", "the", "my", "a", "number", "reads", "says", "they", "you", "sent", "texted",
    "me", "i", "got", "received", "here", "that", "just", "now",
];
/// Words that say that the number after them is something else.
const NAMES_A_NUMBER: &[&str] =
    &["account", "reference", "ref", "check", "cheque", "invoice", "case", "order", "loan"];
/// A member with one of these names is about whatever its parent is.
const SAYS_NOTHING: &[&str] = &["value", "new", "old", "current", "text", "number", "digits"];
/// How many words a number of six to eight digits may be from its cue.
const REACH: usize = 8;

const ADVICE: &str = "so it was not sent. Never put one in a conversation: signing in and approving happen on the \
                      bank's own pages.";

/// Refuses text that seems to hold a secret. The error does not quote it.
pub(super) fn check_text(text: &str) -> Result<(), String> {
    let text: String = text.nfkc().collect();
    if has_token(&text) {
        return Err(format!("The message has what looks like a token or a key, {ADVICE}"));
    }
    // Such a sign may stand between a cue and its code, as in `otp=1&pin#2`, or inside a password.
    if has_code(&words(&text)) || has_code(&words(&text.replace(['@', '!', '#', '%', '&', '*', '+'], ""))) {
        return Err(format!(
            "The message has what looks like a one-time code, a PIN or a password, {ADVICE} If the number is something \
             else, say what, as in \"reference 123456\"."
        ));
    }
    Ok(())
}

/// As [`check_text`], where each member's name is the cue for its value, and for the values nested in it.
pub(super) fn check_members(members: &Map<String, Value>) -> Result<(), String> {
    fn check(name: &str, value: &Value) -> Result<(), String> {
        match value {
            Value::Object(members) => {
                check_text(name)?;
                members.iter().try_for_each(|(inner, value)| {
                    let inner = split_at_capitals(inner);
                    check(if SAYS_NOTHING.contains(&inner.as_str()) { name } else { &inner }, value)
                })
            }
            Value::Array(items) => {
                check_text(name).and_then(|()| items.iter().try_for_each(|it| check(name, it)))
            }
            Value::String(text) => check_text(&format!("{name} is {text}")),
            other => check_text(&format!("{name} is {other}")),
        }
    }
    members.iter().try_for_each(|(name, value)| check(&split_at_capitals(name), value))
}

/// `smsCode` becomes `sms Code`. A name that is itself a token stays whole, so that it is seen.
fn split_at_capitals(name: &str) -> String {
    if has_token(name) {
        return name.to_owned();
    }
    let mut split = String::new();
    for c in name.chars() {
        if c.is_uppercase() && split.ends_with(char::is_lowercase) {
            split.push(' ');
        }
        split.push(c);
    }
    split
}

/// The gateway's own ids are 32 hexadecimal digits in lower case, and an IBAN has no lower case, so neither counts.
fn has_token(text: &str) -> bool {
    let is_random = |run: &str| {
        let has = |class: fn(&char) -> bool| run.chars().any(|c| class(&c));
        run.len() >= 24
            && has(char::is_ascii_uppercase)
            && has(char::is_ascii_lowercase)
            && has(char::is_ascii_digit)
            || run.len() >= 40 && run.chars().all(|c| c.is_ascii_hexdigit())
    };
    // Words and short ids are joined with these two, as in a link's path, so only a far longer run may have them.
    let mut long_runs = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let is_token = |run: &str| {
        run.split(['-', '_']).any(is_random)
            || run.len() >= 40 && run.matches(['-', '_']).count() <= 4 && is_random(run)
    };
    text.contains(SECRET_PREFIX) || long_runs.any(is_token)
}

/// The words in lower case. A number keeps the signs that make it an amount or a date, and one that is written in two
/// groups, as codes are, becomes one word.
fn words(text: &str) -> Vec<String> {
    let is_part = |c: char| c.is_alphanumeric() || "$€£.,/-".contains(c);
    let mut words: Vec<String> = Vec::new();
    for run in text.split(|c| !is_part(c)).map(|run| run.trim_matches(['.', ',', '/', '-'])) {
        let is_figure = !run.contains(char::is_alphabetic) && run.matches('-').count() != 1;
        let parts = run.split(|c| !is_figure && ".,/-".contains(c)).filter(|part| !part.is_empty());
        words.extend(parts.map(str::to_lowercase));
    }
    // A code is written in two halves, or digit by digit. A third group makes it a telephone number.
    let join = |groups: &[String]| match groups.iter().map(|group| digits(group)).collect::<Vec<_>>()[..] {
        [3, 3] | [4, 4] | [1, 1, 1, 1, ..] => vec![groups.concat()],
        _ => groups.to_vec(),
    };
    words
        .chunk_by(|one, next| matches!((digits(one), digits(next)), (1, 1) | (3.., 3..)))
        .flat_map(join)
        .collect()
}

fn digits(word: &str) -> usize {
    if word.chars().all(char::is_numeric) { word.chars().count() } else { 0 }
}

fn has_code(words: &[String]) -> bool {
    let word = |at: usize| words.get(at).map_or("", String::as_str);
    let before = |at: usize| at.checked_sub(1).map_or("", word);
    let is_long_code = |at: usize| {
        let is_named = [at, at.saturating_sub(1)].into_iter().any(|at| NAMES_A_NUMBER.contains(&before(at)));
        (6..=8).contains(&digits(word(at))) && !is_named
    };
    // What somebody types in answer to "enter the code".
    if words.len() == 1 && is_long_code(0) {
        return true;
    }
    let is_cue = |at: &usize| {
        CUES.contains(&word(*at)) && !NOT_SECRET.contains(&before(*at))
            || (before(*at), word(*at)) == ("verification", "number")
    };
    (0..words.len()).filter(is_cue).any(|cue| {
        let next = (cue + 1..=cue + REACH).map(word).find(|word| !FILLERS.contains(word)).unwrap_or_default();
        let least = if matches!(word(cue), "cvv" | "cvc") { 3 } else { 4 };
        let is_short_code = next.chars().count() >= least
            && next.chars().all(char::is_alphanumeric)
            && next.contains(char::is_numeric);
        is_short_code || (cue.saturating_sub(REACH)..=cue + REACH).any(is_long_code)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_looks_like_a_secret_is_refused() {
        for text in [
            "482913",
            " 482 913. ",
            "４８２９１３",
            "4 8 2 9 1 3",
            "The code is 482913",
            "The code they sent me is 4821.",
            "482-913 is your verification code",
            "Her one-time passcode, which arrived by text, was 48291300",
            "OTP:482913",
            "PIN 0042",
            "the CVV is 123",
            "my password is hunter2",
            "my password is P@ssw0rd123",
            "The verification number is 482913",
            "PIN#4821",
            "https://bank.example/v?u=al&otp=482913",
            "Your code is 482-913 (10 min)",
            "The sign-in code is K7QX9M",
            "Use procura_secret_abc",
            "Bearer eyJhbGciOiJFUzI1NiIsInR5cCI6IkpXVCJ9.e30.c2ln",
            "key sk_test_Zx81Kq0pLm3Vb7Nc5Rt9Wy2Hd",
            "https://bank.example/reset?t=0123456789abcdef0123456789abcdef01234567",
        ] {
            assert!(check_text(text).is_err(), "{text}");
        }
    }

    #[test]
    fn ordinary_numbers_and_ids_pass() {
        for text in [
            "reference 123456",
            "Why was $1,250.00 taken on 2027-01-04?",
            "My PIN stopped working in 2026",
            "I forgot my password on 04/01/2027, for account 12345678",
            "The zip code is 94107, and the sort code is 20-00-00",
            "It failed with error code 5001",
            "The code never arrived. The payment was $125000",
            "What became of op_0123456789abcdef0123456789abcdef?",
            "The IBAN is DE89370400440532013000, and the id 3f2504e0-4f89-41d3-9a0c-0305e82c3301",
            "See https://bank.example/help/How-To-Dispute-A-Card-Payment-In-2027-Or-Later",
            "1500",
            "Income verification for application 1234567 is complete.",
            "To reset your password call (212) 555 0100",
            "To reset your PIN, call 020 7946 0958.",
        ] {
            assert_eq!(check_text(text), Ok(()), "{text}");
        }
    }

    #[test]
    fn a_members_name_is_the_cue_for_its_value() {
        let check = |data: Value| check_members(data.as_object().unwrap()).is_ok();
        assert!(!check(json!({ "otp": 482913 })));
        assert!(!check(json!({ "login": { "smsCode": "4821" } })));
        assert!(!check(json!({ "otp": { "value": "482913" } })));
        assert!(!check(json!({ "password": { "new": "hunter2" } })));
        assert!(!check(json!({ "backup_codes": ["48291300"] })));
        assert!(!check(json!({ "procura_secret_abc": [] })));
        assert!(check(json!({ "token": { "expires_in": 3600 }, "pin": { "account": "12345678" } })));
        assert!(check(json!({ "zip_code": "94107", "amount": 125000, "year": 2027 })));
    }
}
