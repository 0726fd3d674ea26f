//! Puts an SD-JWT's disclosures in the places of their digests (RFC 9901, section 7.1, steps 3 to 5).

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::Algorithm;
use serde_json::{Map, Value};

use super::{CredentialError, MAX_DEPTH};
use crate::{base64url, json};

/// The issuer's claims, with each disclosure put in the place of its digest.
pub(super) fn apply(
    signed: &Value,
    disclosures: &[String],
    hash: &'static Algorithm,
) -> Result<Value, CredentialError> {
    let mut walk = DisclosureWalk { unused: BTreeMap::new(), seen: BTreeSet::new() };
    for disclosure in disclosures {
        if walk.unused.insert(digest(hash, disclosure), disclosure).is_some() {
            return Err(CredentialError::RepeatedDisclosure);
        }
    }
    let mut claims = walk.object(signed.as_object().ok_or(CredentialError::Malformed)?, 1)?;
    // Step 5: every disclosure must have been referred to.
    if !walk.unused.is_empty() {
        return Err(CredentialError::UnreferencedDisclosure);
    }
    claims.remove("_sd_alg");
    Ok(claims.into())
}

/// Hashes a disclosure's text exactly as it was sent (section 4.2.3).
pub(super) fn digest(hash: &'static Algorithm, text: &str) -> String {
    base64url::encode(aws_lc_rs::digest::digest(hash, text.as_bytes()))
}

struct DisclosureWalk<'a> {
    unused: BTreeMap<String, &'a str>,
    seen: BTreeSet<String>,
}

impl DisclosureWalk<'_> {
    /// `depth` runs on through disclosures, each of which may nest as deep again.
    fn value(&mut self, value: &Value, depth: usize) -> Result<Value, CredentialError> {
        match value {
            Value::Object(_) | Value::Array(_) if depth >= MAX_DEPTH => Err(CredentialError::TooLarge),
            Value::Object(members) => self.object(members, depth + 1).map(Value::Object),
            Value::Array(items) => self.array(items, depth + 1).map(Value::Array),
            plain => Ok(plain.clone()),
        }
    }

    /// Adds to an object the claims that its `_sd` digests disclose (step 3.3.2).
    fn object(
        &mut self,
        members: &Map<String, Value>,
        depth: usize,
    ) -> Result<Map<String, Value>, CredentialError> {
        let mut claims = Map::new();
        for (name, value) in members.iter().filter(|(name, _)| *name != "_sd") {
            // Section 4.1: only an array's placeholder has this name.
            if name == "..." {
                return Err(CredentialError::Malformed);
            }
            claims.insert(name.clone(), self.value(value, depth)?);
        }
        let Some(digests) = members.get("_sd") else { return Ok(claims) };
        for digest in digests.as_array().ok_or(CredentialError::Malformed)? {
            let Some(disclosure) = self.take(digest)? else { continue };
            let [Value::String(_salt), Value::String(name), value] = disclosure.as_slice() else {
                return Err(CredentialError::Malformed);
            };
            if name == "_sd" || name == "..." || claims.contains_key(name) {
                return Err(CredentialError::OverwritingDisclosure);
            }
            claims.insert(name.clone(), self.value(value, depth)?);
        }
        Ok(claims)
    }

    /// Replaces an array's placeholders by their disclosures, and drops those that are withheld (steps 3.3.3 and 3.4).
    fn array(&mut self, items: &[Value], depth: usize) -> Result<Vec<Value>, CredentialError> {
        let mut kept = Vec::new();
        for item in items {
            let placeholder = item.as_object().filter(|members| members.len() == 1);
            let Some(digest) = placeholder.and_then(|members| members.get("...")) else {
                kept.push(self.value(item, depth)?);
                continue;
            };
            let Some(disclosure) = self.take(digest)? else { continue };
            let [Value::String(_salt), value] = disclosure.as_slice() else {
                return Err(CredentialError::Malformed);
            };
            kept.push(self.value(value, depth)?);
        }
        Ok(kept)
    }

    /// The contents of a digest's disclosure. `None` for one that is withheld, or a decoy.
    fn take(&mut self, digest: &Value) -> Result<Option<Vec<Value>>, CredentialError> {
        let digest = digest.as_str().ok_or(CredentialError::Malformed)?;
        // Step 4: no digest may appear twice.
        if !self.seen.insert(digest.to_owned()) {
            return Err(CredentialError::RepeatedDisclosure);
        }
        let Some(disclosure) = self.unused.remove(digest) else { return Ok(None) };
        match base64url::decode(disclosure).map(|bytes| json::strict(&bytes)) {
            Some(Ok(Value::Array(contents))) => Ok(Some(contents)),
            _ => Err(CredentialError::Malformed),
        }
    }
}
