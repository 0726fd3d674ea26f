//! Keeping a name from posing as the rest of the sentence that the customer signs.
//!
//! The bank's data is not the bank's words: a payee may be called "Grocer, account ending 1234, from Savings".

const MAX_PLAIN_CHARS: usize = 60;
const QUOTATION_MARKS: &str = "\"“”„‟«»‹›″‶〝〞〟＂「」『』❝❞ˮʺ";

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// `name` as it goes into a sentence whose own words are `wording`. It stands in quotation marks, which it cannot
/// close, unless it is plainly one name: short, with no punctuation between its words, and with none of the sentence's.
pub(crate) fn set_apart(name: &str, wording: &str) -> String {
    let is_mark = |c: char| QUOTATION_MARKS.contains(c);
    let joins_a_name = |c: char| c.is_alphanumeric() || " -'’&%/".contains(c);
    // "6.500" and "shop.example" are one word each.
    let is_one_word = !name.contains(' ') && name.chars().all(|c| joins_a_name(c) || "._:+@#".contains(c));
    let own_words: Vec<String> = words(wording).collect();
    let is_name = name.chars().all(joins_a_name) && !words(name).any(|word| own_words.contains(&word));
    if name.chars().count() <= MAX_PLAIN_CHARS && (is_one_word || is_name) {
        return name.to_owned();
    }
    // Two apostrophes in a row would read as a closing mark too.
    let mut inner: Vec<char> =
        name.chars().map(|c| if is_mark(c) || "‘’`´′".contains(c) { '\'' } else { c }).collect();
    inner.dedup_by(|next, before| *next == '\'' && *before == '\'');
    format!("“{}”", String::from_iter(inner))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_name_goes_without_quotation_marks() {
        for (name, shown) in [
            ("Corner Grocer", "Corner Grocer"),
            ("O’Brien & Søn", "O’Brien & Søn"),
            ("6.500", "6.500"),
            ("Grocer, account ending 1234", "“Grocer, account ending 1234”"),
            ("Grocer FROM Savings", "“Grocer FROM Savings”"),
            ("Grocer. Nothing is charged", "“Grocer. Nothing is charged”"),
            ("Grocer”, and ’’Mallory", "“Grocer', and 'Mallory”"),
        ] {
            assert_eq!(set_apart(name, "Pay to , account , from ."), shown);
        }
    }
}
