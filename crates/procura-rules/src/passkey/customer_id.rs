//! A check on the form of customer ids. Grants, passkeys and records are all stored under a customer's id, so
//! that id must never pass to another person.

use crate::CustomerId;

/// E.164 allows 15 digits, and no country's numbers have fewer than 7.
const PHONE_DIGITS: std::ops::RangeInclusive<usize> = 7..=15;

/// Whether `id` looks like an e-mail address or an international phone number. Either can later be given to
/// another person, so neither is safe as a customer id.
pub fn is_contact_address(id: &CustomerId) -> bool {
    let is_email = id.as_str().split_once('@').is_some_and(|(_, domain)| domain.contains('.'));
    let is_phone = id.as_str().strip_prefix('+').is_some_and(|number| {
        let digits = number.chars().filter(char::is_ascii_digit).count();
        PHONE_DIGITS.contains(&digits) && number.chars().all(|c| c.is_ascii_digit() || " -.()".contains(c))
    });
    is_email || is_phone
}
