//! The query that asks a wallet for a credential, in OpenID4VP's Digital Credentials Query Language (DCQL).

use std::collections::BTreeMap;

use procura_formats::credential::Format;
use procura_formats::openid4vp::QueryId;
use serde_json::{Value, json};

use super::Catalog;
use super::requirement::{AssuranceClaim, CredentialIssuer, CredentialKind, ProofRequirement};
use crate::Name;

impl ProofRequirement {
    /// The query's `trusted_authorities`: the key ids of the accepted issuers' roots. They only help a wallet
    /// to choose a credential, so they are left out if there are too many to fit in an HTTP header.
    fn authorities(
        &self,
        kind: &CredentialKind,
        trusted: &BTreeMap<Name, CredentialIssuer>,
    ) -> Option<Value> {
        let key_ids: Option<Vec<_>> =
            self.issuers(kind, trusted).map(|(_, issuer)| issuer.roots.key_ids()).collect();
        let key_ids = key_ids?.concat();
        (1..=16).contains(&key_ids.len()).then(|| json!([{ "type": "aki", "values": key_ids }]))
    }

    /// The query that asks for any one of the accepted credentials, with only the claims that are needed
    /// (OpenID4VP section 6).
    pub(crate) fn query(
        &self,
        catalog: &Catalog,
        trusted: &BTreeMap<Name, CredentialIssuer>,
        nonce: &str,
    ) -> Value {
        let mut credentials = Vec::new();
        let mut options = Vec::new();
        for (index, kind) in catalog.kinds(self).enumerate() {
            let id = QueryId::write(kind.format, index, nonce);
            let members =
                [("id", json!(id)), ("format", json!(kind.format)), ("meta", kind.meta())].into_iter();
            credentials.push(Value::from_iter(
                members
                    .chain(self.authorities(kind, trusted).map(|listed| ("trusted_authorities", listed)))
                    .chain(kind.claims(self)),
            ));
            options.push([id]);
        }
        json!({ "credentials": credentials, "credential_sets": [{ "options": options }] })
    }
}

impl CredentialKind {
    /// The query's `meta` member, which names the credential's type in a different way for each format
    /// (OpenID4VP appendix B).
    fn meta(&self) -> Value {
        match self.format {
            Format::SdJwt => json!({ "vct_values": self.types.get() }),
            Format::Mdoc => json!({ "doctype_value": self.types.first() }),
            Format::JwtVc => {
                json!({ "type_values": self.types.iter().map(|name| [name]).collect::<Vec<_>>() })
            }
        }
    }

    /// The query's `claims` member. It comes with `claim_sets` if the wallet has a choice, either between
    /// names for the date of birth or of leaving out the document number.
    fn claims(&self, requirement: &ProofRequirement) -> Vec<(&'static str, Value)> {
        let mut claims = Vec::new();
        let mut ask = |name: &str, values: Option<Vec<&String>>| {
            let id = format!("c{}", claims.len());
            let path: Vec<&str> = self.under.as_deref().into_iter().chain([name]).collect();
            // The presentation is kept as evidence, and an mdoc's holder must be told so.
            let retained = (self.format == Format::Mdoc).then_some(("intent_to_retain", json!(true)));
            let members = [("id", json!(id)), ("path", json!(path))]
                .into_iter()
                .chain(values.map(|values| ("values", json!(values))));
            claims.push(Value::from_iter(members.chain(retained)));
            id
        };
        let mut always = vec![ask(&self.given_name, None), ask(&self.family_name, None)];
        if let Some(AssuranceClaim { claim, levels }) = &self.assurance {
            let high_enough = levels.iter().filter(|(_, level)| **level >= requirement.assurance);
            always.push(ask(claim, Some(high_enough.map(|(word, _)| word).collect())));
        }
        let mut sets: Vec<Vec<String>> =
            self.birth_date.iter().map(|name| [always.clone(), vec![ask(name, None)]].concat()).collect();
        if let Some(name) = self.document_number.as_ref().filter(|_| requirement.identification) {
            let number = ask(name, None);
            sets = sets
                .iter()
                .map(|set| [set.clone(), vec![number.clone()]].concat())
                .chain(sets.clone())
                .collect();
        }
        [("claims", claims.into())]
            .into_iter()
            .chain((sets.len() > 1).then(|| ("claim_sets", json!(sets))))
            .collect()
    }
}
