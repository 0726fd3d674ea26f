//! A verifier's signed OpenID4VP request, and what in it the wallet's credential answers.

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use procura_formats::jose::{Jws, NumericDate, PublicKey};
use procura_formats::x509;
use serde::Deserialize;
use serde_json::Value;

use super::issuer::{CLAIMS, VCT};

pub(super) const PROTOCOL: &str = "openid4vp-v1-signed";

#[derive(Deserialize)]
pub(super) struct VerifierRequest {
    pub(super) client_id: String,
    pub(super) nonce: String,
    pub(super) response_mode: String,
    #[serde(default)]
    pub(super) expected_origins: Vec<String>,
    exp: Option<NumericDate>,
    dcql_query: DcqlQuery,
    #[serde(default)]
    client_metadata: Value,
}

#[derive(Deserialize)]
struct DcqlQuery {
    credentials: Vec<CredentialQuery>,
}

#[derive(Deserialize)]
struct CredentialQuery {
    id: String,
    format: String,
    meta: QueryMeta,
    #[serde(default)]
    claims: Vec<ClaimQuery>,
    claim_sets: Option<Vec<Vec<String>>>,
}

#[derive(Deserialize)]
struct QueryMeta {
    #[serde(default)]
    vct_values: Vec<String>,
}

#[derive(Deserialize)]
struct ClaimQuery {
    id: Option<String>,
    path: Vec<Value>,
}

/// The credential query that the wallet answers, and the claims that it discloses.
pub(super) struct CredentialMatch<'a> {
    pub(super) query_id: &'a str,
    pub(super) claims: Vec<&'static str>,
}

impl VerifierRequest {
    /// Checks that the request is whole. The wallet has no list of verifiers, so it answers any.
    pub(super) fn read(credential_requirements: &Value, now: Timestamp) -> Result<Self> {
        let entries = credential_requirements.pointer("/digital/requests").and_then(Value::as_array);
        let signed = entries
            .into_iter()
            .flatten()
            .find(|entry| entry.get("protocol").and_then(Value::as_str) == Some(PROTOCOL))
            .and_then(|entry| entry.pointer("/data/request")?.as_str())
            .context("there is no signed request")?;
        let jws = Jws::parse(signed)?;
        let leaf = jws.header().member("x5c").and_then(|chain| STANDARD.decode(chain.get(0)?.as_str()?).ok());
        let key = leaf.and_then(|der| x509::key_of(&der)).context("the request has no certificate")?;
        let request: Self = jws.verify_with(&key).context("the request is not what its sender signed")?;
        ensure!(request.exp.is_none_or(|exp| now < exp.0), "the request has expired");
        Ok(request)
    }

    pub(super) fn choose(&self) -> Result<CredentialMatch<'_>> {
        let answer = self.dcql_query.credentials.iter().find_map(CredentialQuery::answer);
        answer.context("the wallet holds no credential that answers the request")
    }

    /// The verifier's key for the response, and its `kid`.
    pub(super) fn encryption_key(&self) -> Option<(PublicKey, &str)> {
        let jwk = self.client_metadata.pointer("/jwks/keys/0")?;
        Some((PublicKey::deserialize(jwk).ok()?, jwk.get("kid")?.as_str()?))
    }
}

impl CredentialQuery {
    /// OpenID4VP, section 6.4.1: every claim or, if there are claim sets, the first that can be met.
    fn answer(&self) -> Option<CredentialMatch<'_>> {
        if self.format != "dc+sd-jwt" || !self.meta.vct_values.iter().any(|vct| vct == VCT) {
            return None;
        }
        let by_id = |id: &String| self.claims.iter().find(|claim| claim.id.as_ref() == Some(id))?.held();
        let claims: Vec<&'static str> = match &self.claim_sets {
            Some(sets) => sets.iter().find_map(|set| set.iter().map(by_id).collect::<Option<_>>())?,
            None => self.claims.iter().map(ClaimQuery::held).collect::<Option<_>>()?,
        };
        Some(CredentialMatch { query_id: &self.id, claims })
    }
}

impl ClaimQuery {
    fn held(&self) -> Option<&'static str> {
        CLAIMS.into_iter().map(|(name, _)| name).find(|name| self.path == [*name])
    }
}
