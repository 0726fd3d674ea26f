//! A private key for any algorithm, as a peer would hold.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self as lc, KeyPair as _};
use serde_json::{Value, json};

use super::Algorithm;
use crate::base64url::encode;

type Sign = Box<dyn Fn(&[u8]) -> Vec<u8>>;

pub(crate) struct TestKey {
    pub(crate) jwk: Value,
    pub(crate) sign: Sign,
}

impl TestKey {
    pub(crate) fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::ES256 => Self::ec("P-256", &lc::ECDSA_P256_SHA256_FIXED_SIGNING),
            Algorithm::ES384 => Self::ec("P-384", &lc::ECDSA_P384_SHA384_FIXED_SIGNING),
            Algorithm::ES512 => Self::ec("P-521", &lc::ECDSA_P521_SHA512_FIXED_SIGNING),
            Algorithm::RS256 => Self::rsa(&lc::RSA_PKCS1_SHA256),
            Algorithm::RS384 => Self::rsa(&lc::RSA_PKCS1_SHA384),
            Algorithm::RS512 => Self::rsa(&lc::RSA_PKCS1_SHA512),
            Algorithm::PS256 => Self::rsa(&lc::RSA_PSS_SHA256),
            Algorithm::PS384 => Self::rsa(&lc::RSA_PSS_SHA384),
            Algorithm::PS512 => Self::rsa(&lc::RSA_PSS_SHA512),
            Algorithm::EdDSA => {
                let pair = lc::Ed25519KeyPair::generate().unwrap();
                let jwk = json!({ "kty": "OKP", "crv": "Ed25519", "x": encode(pair.public_key()) });
                Self { jwk, sign: Box::new(move |message| pair.sign(message).as_ref().to_vec()) }
            }
        }
    }

    pub(crate) fn ec(curve: &str, algorithm: &'static lc::EcdsaSigningAlgorithm) -> Self {
        let pair = lc::EcdsaKeyPair::generate(algorithm).unwrap();
        let both = &pair.public_key().as_ref()[1..];
        let (x, y) = both.split_at(both.len() / 2);
        let jwk = json!({ "kty": "EC", "crv": curve, "x": encode(x), "y": encode(y) });
        let sign = move |message: &[u8]| pair.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec();
        Self { jwk, sign: Box::new(sign) }
    }

    fn rsa(padding: &'static dyn lc::RsaEncoding) -> Self {
        let pair = lc::RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
        let public = lc::RsaPublicKeyComponents::<Vec<u8>>::from(pair.public_key());
        let jwk = json!({ "kty": "RSA", "n": encode(public.n), "e": encode(public.e) });
        let sign = move |message: &[u8]| {
            let mut signature = vec![0; pair.public_modulus_len()];
            pair.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
            signature
        };
        Self { jwk, sign: Box::new(sign) }
    }
}
