//! Identity proofs, checked again as of the moment at which they were shown.

use std::collections::BTreeSet;
use std::fmt::Display;

use procura_formats::Digest;
use procura_formats::credential::{Credential, CredentialError, Presentation};
use procura_rules::proof::Identification;
use procura_rules::record::Event;

use super::{PackageReader, VerifiedChain};
use crate::manifest::{self, DisclosedIdentity};
use crate::{BankKeys, PackageFault};

/// An identity proof that the package discloses, and that agrees with its record.
pub(crate) struct CheckedIdentityProof {
    pub(crate) id: Digest,
    pub(crate) identification: Identification,
    /// Whether the keys file has its issuer's root. The report must not depend on that.
    pub(crate) is_rooted: bool,
}

impl CheckedIdentityProof {
    /// The proofs that the package discloses from this chain. It must have those that are `needed`.
    pub(crate) fn read_all(
        chain: &VerifiedChain,
        needed: &BTreeSet<Digest>,
        keys: &BankKeys,
        reader: &mut PackageReader<'_>,
    ) -> Result<Vec<Self>, PackageFault> {
        let mut identities = Vec::new();
        for shown in &chain.disclosed {
            let Event::Proof { proof, asked, .. } = &shown.entry.event else { continue };
            let name = manifest::identity_name(&chain.chain, shown.number);
            if !needed.contains(&proof.id) && !reader.members.0.contains_key(&name) {
                continue;
            }
            let fault = |problem: &dyn Display| PackageFault::new(&name, problem);
            let DisclosedIdentity { presentation, identification } =
                serde_json::from_str(reader.text(&name)?).map_err(|error| fault(&error))?;
            if Digest::of(&presentation) != proof.id {
                return Err(fault(&"it is not the credential that was recorded"));
            }
            let parsed = Presentation::parse(asked.format, &presentation).map_err(|error| fault(&error))?;
            let is_rooted = match keys
                .issuers
                .get(&asked.issuer)
                .map(|roots| parsed.verify(roots, &asked.binding(), proof.verified_at))
            {
                Some(Ok(credential)) if says(&credential, &identification) => true,
                Some(Ok(_)) => {
                    return Err(fault(&"the credential is of another person, kind or issuer than it says"));
                }
                None | Some(Err(CredentialError::UntrustedIssuer)) => false,
                Some(Err(error)) => return Err(fault(&error)),
            };
            identities.push(Self { id: proof.id, identification, is_rooted });
        }
        Ok(identities)
    }
}

/// Issuers name their claims differently, so each fact is looked for among all of them.
fn says(credential: &Credential, read: &Identification) -> bool {
    let claims = credential.claims.to_string();
    let person = &read.person;
    [&person.given_name, &person.family_name]
        .iter()
        .all(|name| name.is_empty() || claims.contains(&serde_json::json!(name).to_string()))
        && claims.contains(&person.birth_date.to_string())
        && credential.types.contains(&read.document_type)
        && credential.signer == read.signer
        && credential.issued_at == read.issued_at
        && credential.expires_at == read.expires_at
}
