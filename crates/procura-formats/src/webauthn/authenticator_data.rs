//! What the authenticator says about the request (section 6.1).

use ciborium::Value;

use super::{WebAuthnError, take_cbor};
use crate::Digest;

const USER_PRESENT: u8 = 1 << 0;
const USER_VERIFIED: u8 = 1 << 2;
const BACKUP_ELIGIBLE: u8 = 1 << 3;
const BACKED_UP: u8 = 1 << 4;
const HAS_CREDENTIAL: u8 = 1 << 6;
const HAS_EXTENSIONS: u8 = 1 << 7;

/// The longest id that a credential may have (section 7.1, step 25).
const MAX_CREDENTIAL_ID_BYTES: usize = 1023;

pub(super) const MALFORMED: WebAuthnError = WebAuthnError::Malformed("authenticator data");

pub(super) struct AuthenticatorData<'a> {
    pub(super) backed_up: bool,
    pub(super) sign_count: u32,
    pub(super) credential: Option<AttestedCredential<'a>>,
}

pub(super) struct AttestedCredential<'a> {
    pub(super) id: &'a [u8],
    pub(super) key: Value,
}

impl<'a> AuthenticatorData<'a> {
    /// Parses the data, and checks its site and its flags (section 7.1, steps 14 to 17; section 7.2, steps 15 to 18).
    pub(super) fn check(mut bytes: &'a [u8], rp_id: &str) -> Result<Self, WebAuthnError> {
        let rp_id_hash = take::<32>(&mut bytes)?;
        let [flags] = take(&mut bytes)?;
        let sign_count = u32::from_be_bytes(take(&mut bytes)?);
        let has = |flag: u8| flags & flag != 0;

        if &rp_id_hash != Digest::of(rp_id).as_bytes() {
            return Err(WebAuthnError::WrongRelyingParty);
        }
        if !has(USER_PRESENT) {
            return Err(WebAuthnError::UserNotPresent);
        }
        if !has(USER_VERIFIED) {
            return Err(WebAuthnError::UserNotVerified);
        }
        if has(BACKED_UP) && !has(BACKUP_ELIGIBLE) {
            return Err(MALFORMED);
        }

        let credential = has(HAS_CREDENTIAL).then(|| AttestedCredential::take(&mut bytes)).transpose()?;
        // Browsers add extensions unasked, such as credProtect. They are read past and ignored.
        if has(HAS_EXTENSIONS) {
            take_cbor(&mut bytes).filter(Value::is_map).ok_or(MALFORMED)?;
        }
        if !bytes.is_empty() {
            return Err(MALFORMED);
        }
        Ok(Self { backed_up: has(BACKED_UP), sign_count, credential })
    }
}

impl<'a> AttestedCredential<'a> {
    /// Reads the new credential's id and key off the front of `bytes` (section 6.5.1).
    fn take(bytes: &mut &'a [u8]) -> Result<Self, WebAuthnError> {
        let _aaguid = take::<16>(bytes)?;
        let length = usize::from(u16::from_be_bytes(take(bytes)?));
        if length > MAX_CREDENTIAL_ID_BYTES {
            return Err(WebAuthnError::TooLarge("id"));
        }
        let id = bytes.split_off(..length).filter(|id| !id.is_empty()).ok_or(MALFORMED)?;
        Ok(Self { id, key: take_cbor(bytes).ok_or(MALFORMED)? })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], WebAuthnError> {
    bytes.split_off(..N).and_then(|front| front.try_into().ok()).ok_or(MALFORMED)
}
