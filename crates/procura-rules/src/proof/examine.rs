//! From a wallet's presentation to a proof (x401, "Proof Validation", steps 2 to 6).

use jiff::Timestamp;
use procura_formats::Digest;
use procura_formats::credential::{
    Binding, Credential, CredentialError, Format, Presentation, StatusListEntry,
};
use procura_formats::openid4vp::QueryId;
use procura_formats::x509::Crl;
use serde::{Deserialize, Serialize};

use super::{Identification, Proof, ProofChallenge, ProofSubject, RevocationCheck};
use crate::catalog::{Assurance, CredentialIssuer, CredentialKind, ProofRequirement};
use crate::customer::CustomerProfile;
use crate::person::{NameMatch, PersonDetails};
use crate::refusal::ProofFault;
use crate::{GrantId, Name, OperationId, Rules, text};

/// How an identity was verified, in the words of the identification record.
const METHOD: &str = "A verifiable credential: its issuer's signature and certificate chain, its validity, and the holder's \
                      signature over the bank's nonce were checked";

/// A credential whose signatures are valid, and whose kind and issuer the requirement accepts. It could still
/// be revoked, or belong to somebody else.
pub struct ExaminedCredential<'r> {
    rules: &'r Rules,
    challenge: ProofChallenge,
    requirement: &'r ProofRequirement,
    kind: &'r CredentialKind,
    issuer: &'r CredentialIssuer,
    credential: Credential,
    assurance: Assurance,
    /// The presentation exactly as the wallet sent it.
    compact: String,
    asked: PresentationContext,
}

/// A credential that its status list does not mark as revoked. The certificates that it rests on still may be.
pub struct StatusCheckedCredential<'r> {
    examined: ExaminedCredential<'r>,
    revocation: RevocationCheck<'r>,
}

/// What a wallet's presentation was checked against. It is recorded so that the check can be repeated years
/// later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PresentationContext {
    /// The credential's format.
    pub format: Format,
    /// The configuration's name for the issuer whose roots verified the credential.
    pub issuer: Name,
    client_id: String,
    origin: String,
    nonce: String,
    encryption_key: Option<Digest>,
    /// The request's `encryptionInfo`, if it was made by `org-iso-mdoc`. It holds the nonce and a public key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encryption_info: Option<String>,
}

impl PresentationContext {
    /// The values that the holder's signature had to cover.
    pub fn binding(&self) -> Binding<'_> {
        let Self { client_id, origin, nonce, encryption_key, encryption_info, .. } = self;
        Binding {
            client_id,
            origin,
            nonce,
            encryption_key: *encryption_key,
            encryption_info: encryption_info.as_deref(),
        }
    }
}

/// An identity proof that has passed every check, with the presentation that it rests on.
#[derive(Clone, Debug)]
pub struct AcceptedProof {
    pub(crate) proof: Proof,
    pub(crate) grant: GrantId,
    /// The wallet's presentation, encrypted with the gateway's seal key.
    pub(crate) presentation: String,
    pub(crate) asked: PresentationContext,
}

/// The identity proof of somebody who is not a customer. It has passed every check, and says who they are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplicantProof {
    /// The application that it was asked for.
    pub application: OperationId,
    /// Whether the bank's own page asked for it, and not the agent.
    pub(crate) is_from_page: bool,
    pub(crate) proof: Proof,
    pub(crate) identification: Identification,
    /// The wallet's presentation, encrypted with the gateway's seal key.
    pub(crate) presentation: String,
    pub(crate) asked: PresentationContext,
}

/// What the two kinds of accepted proof share.
struct ConcludedProof {
    proof: Proof,
    identification: Identification,
    presentation: String,
    asked: PresentationContext,
}

impl AcceptedProof {
    /// The proof itself.
    pub fn proof(&self) -> &Proof {
        &self.proof
    }
}

impl ProofChallenge {
    /// Verifies a wallet's answer to this challenge: the signatures, the issuer, the type and the assurance
    /// level. `compact` is the presentation, and `query` says which of the requested credentials it claims to
    /// be. An answer by `org-iso-mdoc` has no query, and is known by its document's type.
    pub fn examine<'r>(
        self,
        rules: &'r Rules,
        query: Option<&QueryId>,
        compact: &str,
        binding: &Binding<'_>,
        now: Timestamp,
    ) -> Result<ExaminedCredential<'r>, ProofFault> {
        let requirement = rules.catalog.requirement(&self.requirement).ok_or(ProofFault::WrongRequirement)?;
        let presentation = Presentation::parse(query.map_or(Format::Mdoc, |query| query.format), compact)?;
        let is_answered = |(index, kind): &(usize, &CredentialKind)| match query {
            Some(query) => *index == query.index && kind.format == query.format,
            None => {
                kind.format == Format::Mdoc
                    && kind.types.first().map(String::as_str) == presentation.claimed_doc_type()
            }
        };
        let kinds: Vec<_> =
            rules.catalog.kinds(requirement).enumerate().filter(is_answered).map(|(_, kind)| kind).collect();
        if kinds.is_empty() {
            return Err(ProofFault::WrongType);
        }

        let mut results = kinds
            .into_iter()
            .flat_map(|kind| requirement.issuers(kind, &rules.issuers).map(move |named| (kind, named)))
            .map(|(kind, named)| (kind, named, presentation.verify(&named.1.roots, binding, now)));
        let found = results.find(|(.., result)| !matches!(result, Err(CredentialError::UntrustedIssuer)));
        let (kind, (issuer_name, issuer), credential) = found.ok_or(ProofFault::UntrustedIssuer)?;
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
            encryption_info: binding.encryption_info.map(str::to_owned),
        };
        Ok(ExaminedCredential {
            asked,
            rules,
            challenge: self,
            requirement,
            kind,
            issuer,
            credential,
            assurance,
            compact: compact.to_owned(),
        })
    }
}

impl<'r> ExaminedCredential<'r> {
    /// The status list to fetch, to learn whether the credential is revoked. Its URL was signed by a trusted
    /// issuer.
    pub fn status(&self) -> Option<&StatusListEntry> {
        self.credential.status.as_ref()
    }

    /// Checks that the credential is not revoked. `status_list` is the list that [`Self::status`] named, or `None` if
    /// there is none or it could not be fetched.
    pub fn check_status(
        self,
        status_list: Option<&[u8]>,
        now: Timestamp,
    ) -> Result<StatusCheckedCredential<'r>, ProofFault> {
        let issuer = self.issuer;
        let status_list_signer = match (self.status(), status_list) {
            (Some(status), Some(list)) => status.check(list, &issuer.roots, now)?,
            (None, _) if !issuer.needs_status => None,
            _ => return Err(ProofFault::StatusUnavailable),
        };
        let credential_signer = self.credential.path.clone();
        let revocation = RevocationCheck { issuer, credential_signer, status_list_signer };
        Ok(StatusCheckedCredential { examined: self, revocation })
    }
}

impl StatusCheckedCredential<'_> {
    /// Says which CRLs to get for [`Self::conclude`].
    pub fn revocation(&self) -> &RevocationCheck<'_> {
        &self.revocation
    }

    /// Checks that none of the issuer's certificates is revoked and that the credential describes `customer`, and makes
    /// the proof.
    pub fn conclude(
        self,
        crls: &[Crl],
        customer: &CustomerProfile,
        now: Timestamp,
    ) -> Result<AcceptedProof, ProofFault> {
        let ProofSubject::Customer { grant, customer: id } = self.examined.challenge.subject.clone() else {
            return Err(ProofFault::WrongGrant);
        };
        let compare =
            |person: &PersonDetails| customer.person()?.matches(person).filter(|_| *customer.id() == id);
        let method = format!("{METHOD}, and its name and birth date held against the bank's own.");
        let ConcludedProof { proof, presentation, asked, .. } = self.finish(crls, compare, method, now)?;
        Ok(AcceptedProof { proof, grant, presentation, asked })
    }

    /// As [`Self::conclude`], for an applicant. The bank knows nothing of them to compare the credential with.
    pub fn conclude_for_applicant(self, crls: &[Crl], now: Timestamp) -> Result<ApplicantProof, ProofFault> {
        let challenge = &self.examined.challenge;
        let ProofSubject::Applicant { application } = challenge.subject.clone() else {
            return Err(ProofFault::WrongGrant);
        };
        let is_from_page = matches!(challenge.asked_by, super::ProofRequester::Page(_));
        let method = format!("{METHOD}. The applicant's name and birth date were taken from it.");
        let ConcludedProof { proof, identification, presentation, asked } =
            self.finish(crls, |_| Some(NameMatch::Same), method, now)?;
        Ok(ApplicantProof { application, is_from_page, proof, identification, presentation, asked })
    }

    fn finish(
        self,
        crls: &[Crl],
        compare: impl FnOnce(&PersonDetails) -> Option<NameMatch>,
        method: String,
        now: Timestamp,
    ) -> Result<ConcludedProof, ProofFault> {
        let ExaminedCredential {
            rules,
            challenge,
            requirement,
            kind,
            issuer,
            credential,
            assurance,
            compact,
            asked,
        } = self.examined;
        self.revocation.check(crls)?;
        let person: PersonDetails = kind.person(&credential.claims).ok_or(ProofFault::MissingClaim)?;
        let name_match =
            compare(&person).filter(|found| requirement.accepts(*found)).ok_or(ProofFault::OtherPerson)?;
        let result = if credential.status.is_some() {
            "Verified, and not revoked."
        } else {
            "Verified. It names no status list."
        };
        let mut sentences = vec![result];
        sentences.extend(self.revocation.remark(crls));
        sentences.extend(name_match.caveat());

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
            method,
            result: sentences.join(" "),
            verified_at: now,
        };
        let id = Digest::of(&compact);
        let sealed = rules.seal.seal(&["identification", &id.to_string()], &identification);
        Ok(ConcludedProof {
            asked,
            identification,
            proof: Proof {
                id,
                requirement: challenge.requirement,
                verified_at: now,
                assurance,
                name_match,
                identification: sealed,
            },
            presentation: rules.seal.seal(&["presentation", &id.to_string()], &compact),
        })
    }
}
