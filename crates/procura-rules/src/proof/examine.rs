//! From a wallet's presentation to a proof (x401, "Proof Validation", steps 2 to 6).

use jiff::Timestamp;
use procura_formats::Digest;
use procura_formats::credential::{
    Binding, Credential, CredentialError, Format, Presentation, StatusListEntry,
};
use procura_formats::openid4vp::QueryId;
use serde::{Deserialize, Serialize};

use super::{Identification, Proof, ProofChallenge};
use crate::catalog::{Assurance, CredentialIssuer, CredentialKind};
use crate::customer::CustomerProfile;
use crate::person::PersonDetails;
use crate::refusal::ProofFault;
use crate::{GrantId, Name, Rules, text};

const METHOD: &str = "A verifiable credential: its issuer's signature and certificate chain, its validity, and the holder's \
                      signature over the bank's nonce were checked, and its name and birth date held against the bank's own.";

/// A credential that is sound and of a kind that the requirement takes. It may be revoked, or a stranger's.
pub struct ExaminedCredential<'r> {
    rules: &'r Rules,
    challenge: ProofChallenge,
    kind: &'r CredentialKind,
    issuer: &'r CredentialIssuer,
    credential: Credential,
    assurance: Assurance,
    compact: String,
    asked: PresentationContext,
}

/// What it takes to check a presentation again, years later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PresentationContext {
    pub format: Format,
    pub issuer: Name,
    client_id: String,
    origin: String,
    nonce: String,
    encryption_key: Option<Digest>,
}

impl PresentationContext {
    pub fn binding(&self) -> Binding<'_> {
        let Self { client_id, origin, nonce, encryption_key, .. } = self;
        Binding { client_id, origin, nonce, encryption_key: *encryption_key }
    }
}

/// A proof, with the presentation that it rests on.
#[derive(Debug)]
pub struct AcceptedProof {
    pub(crate) proof: Proof,
    pub(crate) grant: GrantId,
    /// Sealed.
    pub(crate) presentation: String,
    pub(crate) asked: PresentationContext,
}

impl AcceptedProof {
    pub fn proof(&self) -> &Proof {
        &self.proof
    }
}

impl ProofChallenge {
    pub fn examine<'r>(
        self,
        rules: &'r Rules,
        query: &QueryId,
        compact: &str,
        binding: &Binding<'_>,
        now: Timestamp,
    ) -> Result<ExaminedCredential<'r>, ProofFault> {
        let requirement = rules.catalog.requirement(&self.requirement).ok_or(ProofFault::WrongRequirement)?;
        let kind =
            rules.catalog.kinds(requirement).nth(query.index).filter(|kind| kind.format == query.format);
        let kind = kind.ok_or(ProofFault::WrongType)?;
        let presentation = Presentation::parse(kind.format, compact)?;

        let mut results = requirement
            .issuers(kind, &rules.issuers)
            .map(|(name, issuer)| ((name, issuer), presentation.verify(&issuer.roots, binding, now)));
        let found = results.find(|(_, result)| !matches!(result, Err(CredentialError::UntrustedIssuer)));
        let ((issuer_name, issuer), credential) = found.ok_or(ProofFault::UntrustedIssuer)?;
        let credential = credential?;
        if !credential.types.iter().any(|held| kind.types.contains(held)) {
            return Err(ProofFault::WrongType);
        }
        let assurance = kind
            .assurance(&credential.claims, issuer.assurance)
            .filter(|level| *level >= requirement.assurance);
        let assurance = assurance.ok_or(ProofFault::LowAssurance)?;
        let asked = PresentationContext {
            format: kind.format,
            issuer: issuer_name.clone(),
            client_id: binding.client_id.to_owned(),
            origin: binding.origin.to_owned(),
            nonce: binding.nonce.to_owned(),
            encryption_key: binding.encryption_key,
        };
        Ok(ExaminedCredential {
            asked,
            rules,
            challenge: self,
            kind,
            issuer,
            credential,
            assurance,
            compact: compact.to_owned(),
        })
    }
}

impl ExaminedCredential<'_> {
    /// The list to fetch. A trusted issuer named it, and no stranger.
    pub fn status(&self) -> Option<&StatusListEntry> {
        self.credential.status.as_ref()
    }

    /// `status_list` is what was fetched, if anything could be. `customer` is the bank's view of the challenge's own.
    pub fn conclude(
        self,
        status_list: Option<&[u8]>,
        customer: &CustomerProfile,
        now: Timestamp,
    ) -> Result<AcceptedProof, ProofFault> {
        let Self { rules, challenge, kind, issuer, credential, assurance, compact, asked } = self;
        match (&credential.status, status_list) {
            (Some(status), Some(list)) => status.check(list, &issuer.roots, now)?,
            (None, _) if !issuer.needs_status => {}
            _ => return Err(ProofFault::StatusUnavailable),
        }
        let person: PersonDetails = kind.person(&credential.claims).ok_or(ProofFault::MissingClaim)?;
        if *customer.id() != challenge.customer || !customer.person().is_some_and(|known| known.is(&person)) {
            return Err(ProofFault::OtherPerson);
        }

        let identification = Identification {
            person,
            format: kind.format,
            document_type: credential
                .types
                .iter()
                .find(|held| kind.types.contains(held))
                .cloned()
                .unwrap_or_default(),
            document_number: kind.document_number(&credential.claims).map(|number| text::line(&number, 64)),
            issuer: asked.issuer.clone(),
            signer: credential.signer,
            issued_at: credential.issued_at,
            expires_at: credential.expires_at,
            documentary: issuer.government,
            method: METHOD.to_owned(),
            result: if credential.status.is_some() {
                "Verified, and not revoked."
            } else {
                "Verified. It names no status list."
            }
            .to_owned(),
            verified_at: now,
        };
        let id = Digest::of(&compact);
        let identification = rules.seal.seal(&["identification", &id.to_string()], &identification);
        Ok(AcceptedProof {
            asked,
            grant: challenge.grant,
            proof: Proof {
                id,
                requirement: challenge.requirement,
                verified_at: now,
                assurance,
                identification,
            },
            presentation: rules.seal.seal(&["presentation", &id.to_string()], &compact),
        })
    }
}
