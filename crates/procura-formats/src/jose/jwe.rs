//! Compact JWE by direct key agreement (RFC 7518, section 4.6), as wallets encrypt their responses.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, ECDH_P256, PrivateKey, UnparsedPublicKey};
use aws_lc_rs::encoding::{AsBigEndian, EcPrivateKeyBin};
use aws_lc_rs::kdf::{SskdfDigestAlgorithmId, get_sskdf_digest_algorithm, sskdf_digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{JoseError, PublicKey};
use crate::{KeyError, base64url, json, random};

const MAX_BYTES: usize = 256 * 1024;
const TAG_BYTES: usize = 16;

/// A P-256 private key for ECDH-ES.
#[derive(Clone)]
pub struct DecryptionKey {
    private: Arc<PrivateKey>,
    public: PublicKey,
}

impl DecryptionKey {
    pub fn generate() -> Result<Self, KeyError> {
        Self::new(PrivateKey::generate(&ECDH_P256).map_err(|_| KeyError::Library)?)
    }

    /// Reads what [`Self::to_text`] wrote.
    pub fn from_text(text: &str) -> Result<Self, KeyError> {
        let scalar = base64url::decode(text).ok_or(KeyError::Member("d"))?;
        Self::new(PrivateKey::from_private_key(&ECDH_P256, &scalar).map_err(|_| KeyError::Member("d"))?)
    }

    fn new(private: PrivateKey) -> Result<Self, KeyError> {
        let point = private.compute_public_key().map_err(|_| KeyError::Library)?;
        Ok(Self { private: Arc::new(private), public: PublicKey::from_point("P-256", point.as_ref())? })
    }

    /// The secret, as a JWK's `d`. Seal it before it is stored.
    pub fn to_text(&self) -> Result<String, KeyError> {
        let scalar: EcPrivateKeyBin<'_> = self.private.as_be_bytes().map_err(|_| KeyError::Library)?;
        Ok(base64url::encode(scalar.as_ref()))
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub fn decrypt(&self, compact: &str) -> Result<Vec<u8>, JoseError> {
        let (header, [protected, wrapped_key, iv, ciphertext, tag]) = split(compact)?;
        // RFC 7516, section 5.2, step 10: direct agreement wraps no key.
        if header.get("zip").is_some() || header.get("crit").is_some() || !wrapped_key.is_empty() {
            return Err(JoseError::UnsupportedEncryption);
        }
        let Header { alg: Management::Direct, enc, epk, apu, apv } =
            Header::deserialize(&header).map_err(|_| JoseError::UnsupportedEncryption)?;

        let decode = |part: &str| base64url::decode(part).ok_or(JoseError::NotJwe);
        let nonce = Nonce::try_assume_unique_for_key(&decode(iv)?).map_err(|_| JoseError::NotJwe)?;
        let tag: [u8; TAG_BYTES] = decode(tag)?.try_into().map_err(|_| JoseError::NotJwe)?;
        let mut sealed = decode(ciphertext)?;
        sealed.extend(tag);

        let key = self.agree(&epk, enc, &decode(&apu)?, &decode(&apv)?)?;
        let opened = key.open_in_place(nonce, Aad::from(protected), &mut sealed);
        opened.map(|plaintext| plaintext.to_vec()).map_err(|_| JoseError::Decryption)
    }

    /// RFC 7518, section 4.6.2.
    fn agree(&self, peer: &PublicKey, enc: Cipher, apu: &[u8], apv: &[u8]) -> Result<LessSafeKey, JoseError> {
        const FAILED: JoseError = JoseError::UnsupportedEncryption;
        let (name, cipher, key_bits) = match enc {
            Cipher::A128GCM => ("A128GCM", &aead::AES_128_GCM, 128_u32),
            Cipher::A256GCM => ("A256GCM", &aead::AES_256_GCM, 256),
        };
        let mut info = Vec::new();
        for part in [name.as_bytes(), apu, apv] {
            info.extend(u32::try_from(part.len()).map_err(|_| FAILED)?.to_be_bytes());
            info.extend(part);
        }
        info.extend(key_bits.to_be_bytes());

        let sha256 = get_sskdf_digest_algorithm(SskdfDigestAlgorithmId::Sha256).ok_or(FAILED)?;
        let peer = UnparsedPublicKey::new(&ECDH_P256, peer.p256_point().ok_or(FAILED)?);
        agreement::agree(&self.private, peer, FAILED, |secret| {
            let mut key = vec![0; cipher.key_len()];
            sskdf_digest(sha256, secret, &info, &mut key).map_err(|_| FAILED)?;
            UnboundKey::new(cipher, &key).map(LessSafeKey::new).map_err(|_| FAILED)
        })
    }
}

impl fmt::Debug for DecryptionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DecryptionKey").field("public", &self.public.thumbprint()).finish_non_exhaustive()
    }
}

/// The header's `kid`, for finding the key.
pub fn encrypted_to(compact: &str) -> Option<String> {
    Some(split(compact).ok()?.0.get("kid")?.as_str()?.to_owned())
}

/// With A128GCM, the default of OpenID4VP, section 8.3.
pub fn encrypt(to: &PublicKey, kid: &str, plaintext: &[u8]) -> Result<String, JoseError> {
    let ephemeral = DecryptionKey::generate().map_err(|_| JoseError::Encryption)?;
    let header = json!({ "alg": "ECDH-ES", "enc": "A128GCM", "kid": kid, "epk": ephemeral.public });
    seal(&ephemeral.agree(to, Cipher::A128GCM, &[], &[])?, &header, plaintext)
}

fn seal(key: &LessSafeKey, header: &Value, plaintext: &[u8]) -> Result<String, JoseError> {
    use base64url::encode;
    let protected = encode(header.to_string());
    let iv = random::bytes::<NONCE_LEN>();
    let mut ciphertext = plaintext.to_vec();
    let tag = key
        .seal_in_place_separate_tag(Nonce::assume_unique_for_key(iv), Aad::from(&protected), &mut ciphertext)
        .map_err(|_| JoseError::Encryption)?;
    Ok(format!("{protected}..{}.{}.{}", encode(iv), encode(ciphertext), encode(tag)))
}

/// The decoded header, and all five parts as they were sent.
fn split(compact: &str) -> Result<(Value, [&str; 5]), JoseError> {
    if compact.len() > MAX_BYTES {
        return Err(JoseError::NotJwe);
    }
    let parts: [&str; 5] =
        Vec::from_iter(compact.splitn(6, '.')).try_into().map_err(|_| JoseError::NotJwe)?;
    let header = base64url::decode(parts[0]).and_then(|bytes| json::strict(&bytes).ok());
    Ok((header.filter(Value::is_object).ok_or(JoseError::NotJwe)?, parts))
}

#[derive(Deserialize)]
struct Header {
    alg: Management,
    enc: Cipher,
    /// Reading it checks that the point is on its curve.
    epk: PublicKey,
    #[serde(default)]
    apu: String,
    #[serde(default)]
    apv: String,
}

#[derive(Deserialize)]
enum Management {
    #[serde(rename = "ECDH-ES")]
    Direct,
}

#[derive(Clone, Copy, Deserialize)]
enum Cipher {
    A128GCM,
    A256GCM,
}
