//! Showing recorded text, which may be an agent's or the bank's, so that nothing in it hides or reorders the rest.
//!
//! Each such character becomes its JSON escape, such as `\u202e`. That is visible in a terminal or on a page, and
//! JSON that has been through here still parses to the same value.

use crate::text::is_deceptive;

/// For a page, where scripts and emoji need their joiners and selectors.
pub fn escape_deceptive(text: &str) -> String {
    escape(text, |c| is_deceptive(c) && c != '\r')
}

/// For JSON and for a terminal. It escapes those joiners and selectors too, since a run of them can carry hidden text.
pub fn escape_invisible(text: &str) -> String {
    escape(text, |c| is_deceptive(c) || matches!(c, '\u{200C}' | '\u{200D}' | '\u{FE0E}' | '\u{FE0F}'))
}

fn escape(text: &str, is_hidden: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hidden(c) && !matches!(c, '\n' | '\t') {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn json_keeps_its_value_and_shows_every_character() {
        let value = json!({ "a\u{200B}": ["\\\u{202E}b\u{7F}\n", "\u{E0041}\u{200D}é"] });
        let escaped = escape_invisible(&format!("{value:#}"));
        assert!(escaped.replace('é', "").is_ascii() && escaped.contains(r"\udb40\udc41\u200dé"), "{escaped}");
        assert_eq!(serde_json::from_str::<Value>(&escaped).unwrap(), value);
        assert_eq!(escape_deceptive("a\u{202E}\u{200D}\r\n"), "a\\u202e\u{200D}\r\n");
    }
}
