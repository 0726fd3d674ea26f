//! Unpredictable values from the system's generator.

use crate::base64url;

/// Gives `N` random bytes. Panics if the system's generator fails.
#[expect(clippy::expect_used, reason = "nothing can safely go on without randomness")]
pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random generator failed");
    bytes
}

/// `N` random bytes, in base64url.
pub fn text<const N: usize>() -> String {
    base64url::encode(bytes::<N>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_has_the_asked_size_and_differs_each_time() {
        assert_eq!(base64url::decode(&text::<20>()).unwrap().len(), 20);
        assert_ne!(text::<16>(), text::<16>());
    }
}
