//! Values that the gateway hands out and takes back, unread and unchanged.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::{hkdf, hmac};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::digest::length_prefixed;
use crate::{KeyError, base64url, random};

const KEY_BYTES: usize = 32;

/// The secret key, shared by all nodes, that encrypts values for the gateway's own later use.
#[derive(Clone)]
pub struct SealKey(Arc<Subkeys>);

struct Subkeys {
    /// GCM-SIV, because one long-lived key takes random nonces on any number of nodes.
    cipher: LessSafeKey,
    mac: hmac::Key,
}

impl SealKey {
    /// The content of a new key file.
    pub fn generate_text() -> String {
        random::text::<KEY_BYTES>()
    }

    /// Reads a key file's content.
    pub fn from_text(text: &str) -> Result<Self, KeyError> {
        let secret = base64url::decode(text.trim())
            .filter(|secret| secret.len() == KEY_BYTES)
            .ok_or(KeyError::NotSealKey)?;
        Subkeys::expand(&secret).map(|keys| Self(Arc::new(keys))).map_err(|_| KeyError::Library)
    }

    /// Encrypts `value` so that it opens only under this key and the same `context`.
    ///
    /// # Panics
    /// If `T` has no JSON form, as a map whose keys are not text has none.
    #[expect(clippy::expect_used, reason = "only a type with no JSON form, or 64 GiB of it, can fail")]
    pub fn seal<T: Serialize>(&self, context: &[&str], value: &T) -> String {
        let nonce = random::bytes::<NONCE_LEN>();
        let mut body = serde_json::to_vec(value).expect("a sealed type has a JSON form");
        let context = Aad::from(length_prefixed(context));
        self.0
            .cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), context, &mut body)
            .expect("the value is within the cipher's limit");
        base64url::encode([nonce.as_slice(), &body].concat())
    }

    /// Decrypts what [`Self::seal`] made. Gives `None` if the key or context differs, or the text was changed.
    pub fn open<T: DeserializeOwned>(&self, context: &[&str], sealed: &str) -> Option<T> {
        let mut bytes = base64url::decode(sealed)?;
        let (nonce, body) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let context = Aad::from(length_prefixed(context));
        let plain = self.0.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), context, body).ok()?;
        serde_json::from_slice(plain).ok()
    }

    /// A secret that every holder of this key computes alike from `context`.
    pub fn derive(&self, context: &[&str]) -> String {
        base64url::encode(hmac::sign(&self.0.mac, &length_prefixed(context)))
    }
}

impl Subkeys {
    fn expand(secret: &[u8]) -> Result<Self, Unspecified> {
        let root = hkdf::Salt::new(hkdf::HKDF_SHA256, b"procura seal key 1").extract(secret);
        Ok(Self {
            cipher: LessSafeKey::new(UnboundKey::from(root.expand(&[b"seal"], &AES_256_GCM_SIV)?)),
            mac: root.expand(&[b"derive"], hmac::HMAC_SHA256)?.into(),
        })
    }
}

impl fmt::Debug for SealKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SealKey(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> SealKey {
        SealKey::from_text(&SealKey::generate_text()).unwrap()
    }

    #[test]
    fn opens_only_with_the_same_key_and_context() {
        let ours = key();
        let sealed = ours.seal(&["cursor", "g1"], &7);
        assert_ne!(sealed, ours.seal(&["cursor", "g1"], &7));
        assert_eq!(ours.open(&["cursor", "g1"], &sealed), Some(7));
        assert_eq!(ours.open::<u8>(&["cursor", "g2"], &sealed), None);
        assert_eq!(ours.open::<u8>(&["cursorg", "1"], &sealed), None);
        assert_eq!(key().open::<u8>(&["cursor", "g1"], &sealed), None);
    }

    #[test]
    fn a_changed_or_shortened_value_does_not_open() {
        let key = key();
        let bytes = base64url::decode(&key.seal(&[], &7)).unwrap();
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert_eq!(key.open::<u8>(&[], &base64url::encode(changed)), None);
            assert_eq!(key.open::<u8>(&[], &base64url::encode(&bytes[..at])), None);
        }
    }

    #[test]
    fn derived_secrets_follow_the_key_file_and_the_context() {
        let text = SealKey::generate_text();
        let one = SealKey::from_text(&text).unwrap();
        let two = SealKey::from_text(&format!(" {text}\n")).unwrap();
        assert_eq!(one.derive(&["a", "b"]), two.derive(&["a", "b"]));
        assert_ne!(one.derive(&["a", "b"]), one.derive(&["ab"]));
        assert_ne!(one.derive(&["a"]), key().derive(&["a"]));
    }

    #[test]
    fn a_key_of_another_size_is_refused() {
        for text in [String::new(), random::text::<31>(), random::text::<33>()] {
            assert_eq!(SealKey::from_text(&text).unwrap_err(), KeyError::NotSealKey);
        }
    }
}
