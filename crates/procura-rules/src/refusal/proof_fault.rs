//! Why a proof was refused. Each reason has a code of its own, for `PROOF-RESULT` and the record.

use procura_formats::credential::CredentialError;
use serde::{Deserialize, Serialize};

macro_rules! faults {
    ($($variant:ident = $wire:literal, $text:literal;)*) => {
        /// Why an identity proof or a verification token was refused.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
        pub enum ProofFault {
            $(#[doc = $text] #[serde(rename = $wire)] #[error($text)] $variant,)*
        }

        impl ProofFault {
            /// The code that is sent in the `PROOF-RESULT` header and kept in the record.
            pub fn code(self) -> &'static str {
                match self { $(Self::$variant => $wire,)* }
            }
        }
    };
}

faults! {
    Malformed = "invalid_result", "The proof could not be read. It is malformed, or has JSON of over 32 levels or 2,000 values.";
    MultipleResponses = "multiple_responses", "There is more than one PROOF-RESPONSE.";
    TooLarge = "result_too_large", "The proof is over 48 KiB, 200 disclosures, 5 certificates or 32 levels.";
    UnknownReference = "unknown_reference", "The reference was not issued by this bank, has expired, or was used.";
    WrongAudience = "wrong_audience", "The proof was made for somebody other than this bank.";
    UnknownNonce = "unknown_nonce", "The proof answers no request that this bank made.";
    WrongGrant = "wrong_grant", "The proof was asked for under another connection, or one that has ended.";
    WrongApplication = "wrong_application", "The proof was asked for in another application, or one that has ended.";
    OtherApplicant = "other_applicant", "This application has been begun with another person's credential.";
    WrongRequirement = "wrong_requirement", "The proof was made for another requirement.";
    Replayed = "replayed", "The proof has been used before.";
    RequestExpired = "request_expired", "The request for the proof has expired.";
    DetachedSignature = "detached_signature", "The credential lacks a signature. Wallets that supply it separately are not supported.";
    UntrustedIssuer = "untrusted_issuer", "The bank does not accept this credential's issuer.";
    LeafMayNotSign = "signer_not_allowed", "The credential was signed with a certificate that may not sign.";
    BadSignature = "invalid_signature", "The issuer's signature is not valid.";
    Expired = "credential_expired", "The credential has expired.";
    NotYetValid = "credential_not_yet_valid", "The credential is not valid yet.";
    NoHolderBinding = "holder_binding_failed", "The wallet did not show that it holds this credential.";
    UnreferencedDisclosure = "unreferenced_disclosure", "The credential has a claim that its issuer did not sign.";
    RepeatedDisclosure = "repeated_disclosure", "The credential has a claim twice.";
    OverwritingDisclosure = "overwriting_disclosure", "The credential has a claim that replaces another.";
    WrongType = "wrong_credential_type", "The bank does not accept this kind of credential.";
    MissingClaim = "missing_claim", "The credential does not give a name and a date of birth.";
    LowAssurance = "insufficient_assurance", "The credential's level of assurance is too low.";
    Revoked = "credential_revoked", "The credential, or its issuer's certificate, has been revoked or suspended.";
    StatusUnavailable = "status_unavailable", "The bank could not find out whether the credential has been revoked: its status list or its issuer's CRL is out of reach, out of date, unsound, or over 4 MiB (16 MiB unpacked).";
    OtherPerson = "subject_mismatch", "The name or date of birth in the credential is not the customer's.";
    UnknownToken = "invalid_verification_token", "The verification token is not one that this bank issued.";
    TokenExpired = "verification_token_expired", "The verification token has expired.";
    TokenRevoked = "verification_token_revoked", "The verification token ended with its sign-in or connection.";
    TokenOfAnother = "verification_token_mismatch", "The verification token belongs to another agent, customer or session.";
}

impl From<CredentialError> for ProofFault {
    fn from(error: CredentialError) -> Self {
        match error {
            CredentialError::Malformed => Self::Malformed,
            CredentialError::TooLarge => Self::TooLarge,
            CredentialError::DetachedSignature => Self::DetachedSignature,
            CredentialError::UntrustedIssuer => Self::UntrustedIssuer,
            CredentialError::LeafMayNotSign => Self::LeafMayNotSign,
            CredentialError::BadSignature => Self::BadSignature,
            CredentialError::Expired => Self::Expired,
            CredentialError::NotYetValid => Self::NotYetValid,
            CredentialError::NoHolderBinding => Self::NoHolderBinding,
            CredentialError::WrongAudience => Self::WrongAudience,
            CredentialError::WrongNonce => Self::UnknownNonce,
            CredentialError::UnreferencedDisclosure => Self::UnreferencedDisclosure,
            CredentialError::RepeatedDisclosure => Self::RepeatedDisclosure,
            CredentialError::OverwritingDisclosure => Self::OverwritingDisclosure,
            CredentialError::Revoked => Self::Revoked,
            CredentialError::StatusUnavailable => Self::StatusUnavailable,
        }
    }
}
