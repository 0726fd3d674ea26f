use crate::jose::JoseError;

/// Why a chain was refused or could not be made. No message quotes the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IntentError {
    #[error("in layer 1, {0}")]
    Layer1(LayerError),
    #[error("in layer 2, {0}")]
    Layer2(LayerError),
    #[error("in layer 3a, {0}")]
    Layer3a(LayerError),
    #[error("in layer 3b, {0}")]
    Layer3b(LayerError),
    /// Constraints, section 5.3: every violation, not only the first.
    #[error("layer 3 is outside layer 2's constraints: {}", list(.0))]
    Constraints(Vec<Violation>),
}

fn list(violations: &[Violation]) -> String {
    violations.iter().map(Violation::to_string).collect::<Vec<_>>().join("; ")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayerError {
    #[error(transparent)]
    Jose(#[from] JoseError),
    #[error("the SD-JWT must be a JWS and its disclosures, each followed by a tilde")]
    NotSdJwt,
    #[error("the SD-JWT is over 256 KiB, has over 128 disclosures, or nests them too deeply")]
    TooLarge,
    #[error("the header's `{0}` is not what this layer needs")]
    Header(&'static str),
    #[error("`{0}` is missing or malformed")]
    Claim(&'static str),
    #[error("`{0}` is not allowed")]
    Forbidden(&'static str),
    #[error("`{0}` is not the expected one")]
    Unexpected(&'static str),
    #[error("`exp` has passed")]
    Expired,
    #[error("`iat` is in the future")]
    Early,
    #[error("`exp` must follow `iat`, within layer 1's life for a delegation and within an hour for layer 3")]
    Lifetime,
    #[error("a disclosure is malformed, names a JSON member twice, or overwrites a claim")]
    Disclosure,
    #[error("a disclosure or its digest is repeated")]
    Repeated,
    #[error("a disclosure is not one that was signed")]
    Unreferenced,
    #[error("`sd_hash` is not the hash of the layer before, with the mandate that this one needs")]
    Binding,
    #[error("a mandate is missing, malformed, or of the wrong `vct` for this layer and mode")]
    Mandate,
    #[error(
        "the payment needs an instrument, a currency, an amount of zero or more, and a payee's name and website"
    )]
    Payment,
    #[error("each checkout mandate must have exactly one payment mandate")]
    Pairing,
    #[error("`checkout_hash` and `transaction_id` must both be the hash of `checkout_jwt`")]
    CheckoutHash,
    #[error("the signing key is not the one that the layer before names")]
    WrongKey,
    #[error("the mandates must all name one P-256 agent key, with one `kid`")]
    AgentKey,
    #[error("the payment instrument is not the one that the layer before names")]
    Instrument,
    #[error("a constraint is of an unknown type, or in the wrong mandate")]
    UnknownConstraint,
    #[error("the `{0}` constraint is required")]
    MissingConstraint(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("a constraint is of an unknown type")]
    Unknown,
    #[error("an allowlist is empty or wholly withheld")]
    Withheld,
    #[error("the checkout names no allowed merchant")]
    Merchant,
    #[error("the payee is not an allowed one")]
    Payee,
    #[error("the line items are missing or not the allowed ones")]
    Items,
    #[error("the currency is not the allowed one")]
    Currency,
    #[error("the amount is outside the range for one payment")]
    Amount,
    #[error("the amount is more than the budget has left")]
    Budget,
    #[error("the checkout's recurrence is not the allowed one")]
    Recurrence,
    #[error("today is outside the mandate's dates")]
    Dates,
    #[error("the mandate has no uses left")]
    Uses,
}
