//! COSE_Sign1 (RFC 9052, section 4.2) and its keys. The message is read by [`cbor`], since coset would
//! parse a protected header outside our bound on nesting.

use ciborium::Value;
use coset::iana::{self, Ec2KeyParameter as Ec2, EllipticCurve, EnumI64 as _, HeaderParameter, KeyType};
use jiff::Timestamp;

use super::{CredentialError, cbor};
use crate::jose::{Algorithm, PublicKey};
use crate::x509::{IssuerSigner, Roots, SigningPurpose};

const SIGN1_TAG: u64 = iana::CborTag::CoseSign1 as u64;

pub(super) struct Sign1 {
    pub(super) protected: Value,
    protected_bytes: Vec<u8>,
    algorithm: Algorithm,
    chain: Vec<Vec<u8>>,
    payload: Option<Vec<u8>>,
    signature: Vec<u8>,
}

impl Sign1 {
    pub(super) fn read(message: &Value) -> Result<Self, CredentialError> {
        let message = match message {
            Value::Tag(SIGN1_TAG, inner) => inner,
            untagged => untagged,
        };
        let Some([Value::Bytes(protected_bytes), unprotected @ Value::Map(_), payload, signature]) =
            message.as_array().map(Vec::as_slice)
        else {
            return Err(CredentialError::Malformed);
        };
        let bytes_or_null = |value: &Value| match value {
            Value::Bytes(bytes) => Ok(Some(bytes.clone())),
            Value::Null => Ok(None),
            _ => Err(CredentialError::Malformed),
        };
        let signature = bytes_or_null(signature)?.filter(|bytes| !bytes.is_empty());
        let protected = cbor::decode(protected_bytes)?;
        // Section 3.1: a critical parameter that is not understood makes the message invalid.
        if cbor::get(&protected, HeaderParameter::Crit as i64).is_some() {
            return Err(CredentialError::Malformed);
        }
        // RFC 9360, section 2: in either header, as one certificate or an array of them.
        let x5chain = HeaderParameter::X5Chain as i64;
        let chain = match cbor::get(&protected, x5chain).or_else(|| cbor::get(unprotected, x5chain)) {
            None => Some(Vec::new()),
            Some(Value::Array(all)) => all.iter().map(|one| one.as_bytes().cloned()).collect(),
            Some(one) => one.as_bytes().map(|der| vec![der.clone()]),
        };
        Ok(Self {
            algorithm: algorithm(&protected).ok_or(CredentialError::Malformed)?,
            protected,
            protected_bytes: protected_bytes.clone(),
            chain: chain.ok_or(CredentialError::Malformed)?,
            payload: bytes_or_null(payload)?,
            signature: signature.ok_or(CredentialError::DetachedSignature)?,
        })
    }

    /// The signer's subject and the payload of a message whose `x5chain` leads to `roots`.
    pub(super) fn verify_issuer(
        &self,
        roots: &Roots,
        signing_purpose: SigningPurpose,
        now: Timestamp,
    ) -> Result<(IssuerSigner, Value), CredentialError> {
        let signer = roots.signer(&self.chain, signing_purpose, now)?;
        let payload = self.payload.as_deref().ok_or(CredentialError::Malformed)?;
        if !self.signs(payload, &signer.key) {
            return Err(CredentialError::BadSignature);
        }
        Ok((signer, cbor::decode(payload)?))
    }

    /// The payload, if `key` signed it.
    pub(super) fn verify_with(&self, key: &PublicKey) -> Option<Value> {
        cbor::decode(self.payload.as_deref().filter(|payload| self.signs(payload, key))?).ok()
    }

    /// Whether `key` signed this payload (section 4.4, with no external data).
    pub(super) fn signs(&self, payload: &[u8], key: &PublicKey) -> bool {
        let protected = self.protected_bytes.as_slice();
        let structure = vec!["Signature1".into(), protected.into(), Value::Bytes(Vec::new()), payload.into()];
        cbor::encode(&Value::Array(structure))
            .is_ok_and(|message| key.verify(self.algorithm, &message, &self.signature).is_ok())
    }
}

fn integer(map: &Value, label: i64) -> Option<i64> {
    cbor::get(map, label)?.as_integer()?.try_into().ok()
}

fn algorithm(protected: &Value) -> Option<Algorithm> {
    Some(match iana::Algorithm::from_i64(integer(protected, HeaderParameter::Alg as i64)?)? {
        iana::Algorithm::ES256 | iana::Algorithm::ESP256 => Algorithm::ES256,
        iana::Algorithm::ES384 | iana::Algorithm::ESP384 => Algorithm::ES384,
        iana::Algorithm::ES512 | iana::Algorithm::ESP512 => Algorithm::ES512,
        iana::Algorithm::EdDSA | iana::Algorithm::Ed25519 => Algorithm::EdDSA,
        iana::Algorithm::PS256 => Algorithm::PS256,
        iana::Algorithm::PS384 => Algorithm::PS384,
        iana::Algorithm::PS512 => Algorithm::PS512,
        iana::Algorithm::RS256 => Algorithm::RS256,
        iana::Algorithm::RS384 => Algorithm::RS384,
        iana::Algorithm::RS512 => Algorithm::RS512,
        _ => return None,
    })
}

/// Reads a COSE key (RFC 9053, section 7). The two key types give `crv` and `x` the same labels.
pub(super) fn public_key(key: &Value) -> Option<PublicKey> {
    let bytes = |label: Ec2| cbor::get(key, label as i64)?.as_bytes();
    let kind = KeyType::from_i64(integer(key, iana::KeyParameter::Kty as i64)?)?;
    let curve = match (kind, EllipticCurve::from_i64(integer(key, Ec2::Crv as i64)?)?) {
        (KeyType::EC2, EllipticCurve::P_256) => "P-256",
        (KeyType::EC2, EllipticCurve::P_384) => "P-384",
        (KeyType::EC2, EllipticCurve::P_521) => "P-521",
        (KeyType::OKP, EllipticCurve::Ed25519) => return PublicKey::ed25519(bytes(Ec2::X)?).ok(),
        _ => return None,
    };
    PublicKey::on_curve(curve, bytes(Ec2::X)?, bytes(Ec2::Y)?).ok()
}
