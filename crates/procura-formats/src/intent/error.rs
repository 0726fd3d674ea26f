//! Why a chain of Verifiable Intent is refused.

use crate::jose::JoseError;

/// Why a chain was refused or could not be made. No message quotes the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IntentError {
    /// The fault is in the issuer's credential, which names the customer's key.
    #[error("in layer 1, {0}")]
    Layer1(LayerError),
    /// The fault is in the mandates that the customer's key signed.
    #[error("in layer 2, {0}")]
    Layer2(LayerError),
    /// The fault is in the payment that the agent signed.
    #[error("in layer 3a, {0}")]
    Layer3a(LayerError),
    /// The fault is in the checkout that the agent signed.
    #[error("in layer 3b, {0}")]
    Layer3b(LayerError),
    /// The layers are sound, but break these constraints. All are listed, as Constraints, section 5.3, asks.
    #[error("layer 3 is outside layer 2's constraints: {}", list(.0))]
    Constraints(Vec<Violation>),
}

fn list(violations: &[Violation]) -> String {
    violations.iter().map(Violation::to_string).collect::<Vec<_>>().join("; ")
}

/// What is wrong with one layer of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayerError {
    /// The layer's JWS is malformed, or its signature is wrong.
    #[error(transparent)]
    Jose(#[from] JoseError),
    /// The text is not an SD-JWT.
    #[error("the SD-JWT must be a JWS and its disclosures, each followed by a tilde")]
    NotSdJwt,
    /// The layer is past one of the bounds on its size.
    #[error("the SD-JWT is over 256 KiB, has over 128 disclosures, or nests them too deeply")]
    TooLarge,
    /// The named member of the header is wrong.
    #[error("the header's `{0}` is not what this layer needs")]
    Header(&'static str),
    /// The named claim is missing or malformed.
    #[error("`{0}` is missing or malformed")]
    Claim(&'static str),
    /// The named member must not be in this layer.
    #[error("`{0}` is not allowed")]
    Forbidden(&'static str),
    /// The named claim has another value than the verifier expects.
    #[error("`{0}` is not the expected one")]
    Unexpected(&'static str),
    /// The layer has expired.
    #[error("`exp` has passed")]
    Expired,
    /// The layer is dated in the future.
    #[error("`iat` is in the future")]
    Early,
    /// The layer lasts longer than it may, or ends before it starts.
    #[error("`exp` must follow `iat`, within layer 1's life for a delegation and within an hour for layer 3")]
    Lifetime,
    /// A disclosure cannot be applied.
    #[error("a disclosure is malformed, names a JSON member twice, or overwrites a claim")]
    Disclosure,
    /// A disclosure or a digest appears twice.
    #[error("a disclosure or its digest is repeated")]
    Repeated,
    /// A disclosure has no digest among those that were signed.
    #[error("a disclosure is not one that was signed")]
    Unreferenced,
    /// The layer is not tied to the layer before it.
    #[error("`sd_hash` is not the hash of the layer before, with the mandate that this one needs")]
    Binding,
    /// A mandate is missing, malformed or of the wrong kind.
    #[error("a mandate is missing, malformed, or of the wrong `vct` for this layer and mode")]
    Mandate,
    /// The payment lacks a required detail.
    #[error(
        "the payment needs an instrument, a currency, an amount of zero or more, and a payee's name and website"
    )]
    Payment,
    /// The checkout and payment mandates do not pair up.
    #[error("each checkout mandate must have exactly one payment mandate")]
    Pairing,
    /// The mandates do not name their checkout by its hash.
    #[error("`checkout_hash` and `transaction_id` must both be the hash of `checkout_jwt`")]
    CheckoutHash,
    /// The layer before does not name this signing key.
    #[error("the signing key is not the one that the layer before names")]
    WrongKey,
    /// The mandates do not agree on one usable key for the agent.
    #[error("the mandates must all name one P-256 agent key, with one `kid`")]
    AgentKey,
    /// The payment uses another instrument than was allowed.
    #[error("the payment instrument is not the one that the layer before names")]
    Instrument,
    /// A constraint is unknown, or does not belong in its mandate.
    #[error("a constraint is of an unknown type, or in the wrong mandate")]
    UnknownConstraint,
    /// The named constraint is required, and is not there.
    #[error("the `{0}` constraint is required")]
    MissingConstraint(&'static str),
}

/// How the agent's purchase breaks a constraint of the mandate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// The constraint is of an unknown type, so it cannot be met.
    #[error("a constraint is of an unknown type")]
    Unknown,
    /// An allowlist shows no element to match against.
    #[error("an allowlist is empty or wholly withheld")]
    Withheld,
    /// The merchant is not allowed.
    #[error("the checkout names no allowed merchant")]
    Merchant,
    /// The payee is not allowed.
    #[error("the payee is not an allowed one")]
    Payee,
    /// The items or their quantities are not allowed.
    #[error("the line items are missing or not the allowed ones")]
    Items,
    /// The payment is in another currency.
    #[error("the currency is not the allowed one")]
    Currency,
    /// The payment is too small or too large.
    #[error("the amount is outside the range for one payment")]
    Amount,
    /// The payment would pass the budget.
    #[error("the amount is more than the budget has left")]
    Budget,
    /// The subscription goes beyond the allowed terms.
    #[error("the checkout's recurrence is not the allowed one")]
    Recurrence,
    /// The mandate has not started, or has ended.
    #[error("today is outside the mandate's dates")]
    Dates,
    /// The mandate has been used as often as it may be.
    #[error("the mandate has no uses left")]
    Uses,
}
