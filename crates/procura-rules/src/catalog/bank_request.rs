//! A request to the bank's API, once the catalog's templates are filled in.

use procura_formats::Digest;
use serde::{Deserialize, Serialize};

/// A request, down to its bytes. A second attempt sends the very same one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BankRequest {
    pub service: String,
    pub method: String,
    /// The path and query, already encoded.
    pub target: String,
    pub headers: Vec<(String, String)>,
    /// JSON.
    pub body: Option<String>,
}

impl BankRequest {
    /// The hash of its method, target and body, as an attempt's record has it.
    pub(crate) fn hash(&self) -> Digest {
        let body = self.body.as_deref().unwrap_or_default();
        Digest::of_parts(&[&self.method, &self.target, body].map(str::as_bytes))
    }

    /// The hash of all of it. Another service or header can make it another kind of payment.
    pub(crate) fn full_hash(&self) -> Digest {
        let headers = serde_json::json!(self.headers).to_string();
        Digest::of_parts(&[self.service.as_bytes(), headers.as_bytes(), self.hash().as_bytes()])
    }
}
