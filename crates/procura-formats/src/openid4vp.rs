//! OpenID4VP 1.0 over the Digital Credentials API (its appendix A): the signed request, and the response.

use coset::iana::Algorithm::{ES256, ES384, ES512, ESP256, ESP384, ESP512, Ed25519, EdDSA};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::credential::Format;
use crate::jose::PublicKey;

/// The Digital Credentials API's name for a signed OpenID4VP request.
pub const PROTOCOL: &str = "openid4vp-v1-signed";
/// The `typ` of a signed request.
pub const REQUEST_TYPE: &str = "oauth-authz-req+jwt";

/// A request for one credential.
#[derive(Debug)]
pub struct PresentationRequest<'a> {
    /// The verifier's id.
    pub client_id: &'a str,
    /// The origin of the page that may make the request.
    pub origin: &'a str,
    /// The value that the holder must sign, so that the response cannot be replayed.
    pub nonce: &'a str,
    /// Which credential and claims are wanted, in DCQL.
    pub query: Value,
    /// What the wallet encrypts its response to. Its `kid` is the nonce.
    pub key: &'a PublicKey,
    /// Whether the wallet is asked to encrypt its response.
    pub asks_for_encryption: bool,
    /// When the request expires.
    pub expires_at: Timestamp,
}

impl PresentationRequest<'_> {
    /// All that a wallet needs is in here, since a relayed request comes with no origin (x401, "Composing a Request").
    pub fn claims(&self) -> Value {
        let mut key = json!(self.key);
        if let Some(members) = key.as_object_mut() {
            let more = [("kid", self.nonce), ("use", "enc"), ("alg", "ECDH-ES")];
            members.extend(more.map(|(name, value)| (name.to_owned(), value.into())));
        }
        // Appendix B.2.2. Unless told otherwise, a wallet may answer with a MAC to the key above.
        let device =
            [ES256, ES384, ES512, ESP256, ESP384, ESP512, EdDSA, Ed25519].map(|algorithm| algorithm as i64);
        json!({
            "client_id": self.client_id,
            "response_type": "vp_token",
            "response_mode": if self.asks_for_encryption { "dc_api.jwt" } else { "dc_api" },
            "expected_origins": [self.origin],
            "nonce": self.nonce,
            "exp": self.expires_at.as_second(),
            "dcql_query": self.query,
            "client_metadata": {
                "jwks": { "keys": [key] },
                "encrypted_response_enc_values_supported": ["A128GCM", "A256GCM"],
                // A wallet holds back a credential that a list of algorithms leaves out, so the JWTs have none.
                "vp_formats_supported": {
                    "dc+sd-jwt": {},
                    "mso_mdoc": { "deviceauth_alg_values": device },
                    "jwt_vc_json": {},
                },
            },
        })
    }
}

/// The id of one credential query. It says what a response is before its request is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryId {
    /// The format that the query asks for.
    pub format: Format,
    /// Which of the request's queries it is.
    pub index: usize,
    /// An mdoc signs its nonce without stating it, so there the id carries it.
    pub nonce: Option<String>,
}

const PREFIXES: [(Format, &str); 3] =
    [(Format::SdJwt, "sd_jwt_"), (Format::Mdoc, "mdoc_"), (Format::JwtVc, "jwt_vc_")];

impl QueryId {
    /// The id for the query at `index` in the request that has this nonce.
    pub fn write(format: Format, index: usize, nonce: &str) -> String {
        let prefix = PREFIXES.iter().find(|(known, _)| *known == format).map_or("", |(_, prefix)| prefix);
        if format == Format::Mdoc { format!("{prefix}{index}-{nonce}") } else { format!("{prefix}{index}") }
    }

    fn read(id: &str) -> Option<Self> {
        let (format, rest) =
            PREFIXES.iter().find_map(|(format, prefix)| Some((*format, id.strip_prefix(prefix)?)))?;
        let (index, nonce) =
            rest.split_once('-').map_or((rest, None), |(index, nonce)| (index, Some(nonce.to_owned())));
        Some(Self { format, index: index.parse().ok()?, nonce })
    }
}

/// What a wallet answered. It has no `Debug`, because it holds a credential.
pub enum PresentationResponse {
    /// A response that can be read as it is.
    Plain {
        /// The query that it answers.
        query: QueryId,
        /// The presentation, not yet parsed or verified.
        presentation: String,
    },
    /// A JWE, which holds what [`PresentationResponse::of_data`] reads.
    Encrypted(String),
}

impl PresentationResponse {
    /// Reads the `{ protocol, data }` that the Digital Credentials API returns.
    pub fn of_result(result: &Value) -> Option<Self> {
        result.get("protocol").filter(|protocol| *protocol == PROTOCOL)?;
        match result.get("data")? {
            Value::String(text) => Self::of_data(&crate::json::strict(text.as_bytes()).ok()?),
            data => Self::of_data(data),
        }
    }

    /// Reads a response's parameters (section 8.1). One credential was asked for, so there must be exactly one.
    pub fn of_data(data: &Value) -> Option<Self> {
        if let Some(jwe) = data.get("response") {
            return jwe.as_str().map(|jwe| Self::Encrypted(jwe.to_owned()));
        }
        let (id, presentations) =
            data.get("vp_token")?.as_object().filter(|token| token.len() == 1)?.iter().next()?;
        let [Value::String(presentation)] =
            presentations.as_array().map_or(std::slice::from_ref(presentations), Vec::as_slice)
        else {
            return None;
        };
        Some(Self::Plain { query: QueryId::read(id)?, presentation: presentation.clone() })
    }
}
