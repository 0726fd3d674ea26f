//! A passkey's public key, which arrives as a COSE key (RFC 9052, section 7).

use ciborium::Value;
use coset::iana::{self, Ec2KeyParameter as Ec2, OkpKeyParameter as Okp, RsaKeyParameter as Rsa};
use coset::{AsCborValue as _, CoseKey, KeyType, Label};

use crate::jose::{Algorithm, PublicKey};

/// Section 7.1, step 20: only the algorithms that we ask for, each on its own curve (section 5.8.5).
pub(super) fn read(value: Value) -> Option<(Algorithm, PublicKey)> {
    let key = CoseKey::from_cbor_value(value).ok()?;
    let (KeyType::Assigned(kind), Some(coset::Algorithm::Assigned(algorithm))) = (key.kty, key.alg) else {
        return None;
    };
    let member =
        |label: i64| key.params.iter().find(|(own, _)| *own == Label::Int(label)).map(|(_, value)| value);
    let bytes = |label: i64| member(label)?.as_bytes();
    let on = |label: i64, curve: iana::EllipticCurve| member(label) == Some(&Value::from(curve as i64));

    match (kind, algorithm) {
        (iana::KeyType::EC2, iana::Algorithm::ES256) if on(Ec2::Crv as i64, iana::EllipticCurve::P_256) => {
            Some((Algorithm::ES256, PublicKey::p256(bytes(Ec2::X as i64)?, bytes(Ec2::Y as i64)?).ok()?))
        }
        (iana::KeyType::RSA, iana::Algorithm::RS256) => {
            Some((Algorithm::RS256, PublicKey::rsa(bytes(Rsa::N as i64)?, bytes(Rsa::E as i64)?).ok()?))
        }
        (iana::KeyType::OKP, iana::Algorithm::EdDSA) if on(Okp::Crv as i64, iana::EllipticCurve::Ed25519) => {
            Some((Algorithm::EdDSA, PublicKey::ed25519(bytes(Okp::X as i64)?).ok()?))
        }
        _ => None,
    }
}
