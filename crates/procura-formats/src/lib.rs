//! The signed formats that Procura reads and writes. Nothing here does I/O or reads a clock.

#![warn(missing_docs)]

pub mod base64url;
pub mod credential;
mod digest;
pub mod http_signature;
pub mod intent;
pub mod jose;
pub mod json;
mod key_error;
pub mod log;
pub mod openid4vp;
pub mod pap;
pub mod random;
pub mod request_proof;
pub mod seal;
pub mod webauthn;
pub mod x401;
pub mod x509;

pub use digest::{Digest, ParseDigestError};
pub use key_error::KeyError;
