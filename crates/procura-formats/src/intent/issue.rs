//! Signs each layer, with any number of pairs and any constraints.

use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::mandate::{
    FinalCheckout, FinalPayment, IntentMandate, KeyConfirmation, OpenCheckout, OpenPayment,
};
use super::token::{self, DELEGATING, LayerToken, ROOT, TERMINAL};
use super::verify::{LAYER1_CLAIMS, MAX_LAYER3_SECONDS};
use super::{
    AgentKey, AllowlistEntry, Constraint, Instrument, IntentError, IntentPayment, LayerError, PurchasedItem,
    SubjectProfile, require,
};
use crate::jose::{JoseError, PublicKey, SigningKey};
use crate::{Digest, base64url, random};

/// Whom a layer is for, and when.
#[derive(Clone, Debug)]
pub struct Envelope<'a> {
    /// The layer's `aud`.
    pub audience: &'a str,
    /// The layer's `iat` and `exp`.
    pub life: Range<Timestamp>,
}

/// A checkout mandate and its payment mandate. The reference between them is added when they are signed.
#[derive(Clone, Debug)]
pub struct OpenPair {
    /// The constraints on what may be bought, and from whom.
    pub checkout: Vec<Constraint>,
    /// The constraints on the payment.
    pub payment: Vec<Constraint>,
    /// What the agent may pay with.
    pub instrument: Instrument,
    /// What the customer asked for, in words.
    pub summary: Option<String>,
}

/// The disclosures of a layer that is being made.
#[derive(Clone, Debug, Default)]
pub struct Disclosures(Vec<String>);

impl Disclosures {
    /// Makes an allowlist's element a disclosure of its own (Format, section 9.2).
    pub fn conceal<T: Serialize>(&mut self, element: &T) -> Result<AllowlistEntry<T>, IntentError> {
        let digest = self.add(&(random::text::<16>(), element)).map_err(IntentError::Layer2)?;
        Ok(AllowlistEntry::Withheld { digest })
    }

    fn mandate(&mut self, mandate: &IntentMandate) -> Result<Digest, LayerError> {
        mandate.check()?;
        self.add(&(random::text::<16>(), mandate))
    }

    fn add(&mut self, contents: &impl Serialize) -> Result<Digest, LayerError> {
        let disclosure = base64url::encode(ascii_json(contents)?);
        let digest = Digest::of(&disclosure);
        self.0.push(disclosure);
        Ok(digest)
    }
}

/// Signs layer 1, in which the issuer names the holder's key. Each of `concealed` becomes a disclosure; the profile's
/// claims are always visible.
pub fn layer1(
    issuer: &SigningKey,
    holder: &PublicKey,
    profile: &SubjectProfile,
    concealed: &Map<String, Value>,
    life: Range<Timestamp>,
) -> Result<String, IntentError> {
    let make = || {
        for name in LAYER1_CLAIMS.into_iter().chain(["sd_hash"]) {
            let taken = profile.claims.contains_key(name) || concealed.contains_key(name);
            require(!taken, LayerError::Forbidden(name))?;
        }
        let mut disclosures = Disclosures::default();
        let conceal = |(name, value)| disclosures.add(&(random::text::<16>(), name, value));
        let mut digests = concealed.iter().map(conceal).collect::<Result<Vec<_>, _>>()?;
        // RFC 9901, section 4.2.4.1: the order must not give the names away.
        digests.sort();
        let claims = [
            ("iss", json!(profile.iss)),
            ("sub", json!(profile.sub)),
            ("vct", json!(profile.vct)),
            ("cnf", json!({ "jwk": holder })),
            ("_sd", json!(digests)),
        ];
        let own = profile.claims.iter().map(|(name, value)| (name.as_str(), value.clone()));
        sign(issuer, issuer.kid(), ROOT, own.chain(claims), &life, &disclosures)
    };
    make().map_err(IntentError::Layer1)
}

/// An immediate layer 2, with a pair for each checkout JWT and its payment.
pub fn final_layer2(
    holder: &SigningKey,
    layer1: &str,
    purchases: &[(&str, &IntentPayment)],
    envelope: &Envelope<'_>,
) -> Result<String, IntentError> {
    layer1_expiry(holder, layer1)?;
    let make = || {
        let mut disclosures = Disclosures::default();
        let mut digests = Vec::new();
        for (checkout_jwt, payment) in purchases {
            digests.push(disclosures.mandate(&final_checkout(checkout_jwt, &[]))?);
            digests.push(disclosures.mandate(&final_payment(Digest::of(checkout_jwt), payment))?);
        }
        sign(holder, holder.kid(), TERMINAL, bound(layer1, envelope, &digests)?, &envelope.life, &disclosures)
    };
    make().map_err(IntentError::Layer2)
}

/// An autonomous layer 2. `disclosures` holds the elements that the constraints conceal.
pub fn open_layer2(
    holder: &SigningKey,
    layer1: &str,
    agent: &AgentKey,
    pairs: Vec<OpenPair>,
    mut disclosures: Disclosures,
    envelope: &Envelope<'_>,
) -> Result<String, IntentError> {
    let last_second = layer1_expiry(holder, layer1)?;
    let make = || {
        // Format, section 7: a delegation must not outlive layer 1.
        require(envelope.life.end.as_second() <= last_second, LayerError::Lifetime)?;
        let mut digests = Vec::new();
        for OpenPair { checkout, mut payment, instrument, summary } in pairs {
            let cnf = KeyConfirmation { jwk: agent.clone() };
            let checkout = OpenCheckout { cnf: cnf.clone(), constraints: checkout, prompt_summary: summary };
            let checkout = disclosures.mandate(&IntentMandate::OpenCheckout(checkout))?;
            payment.push(Constraint::Reference { conditional_transaction_id: checkout.to_string() });
            let payment = OpenPayment { cnf, constraints: payment, payment_instrument: instrument };
            digests.extend([checkout, disclosures.mandate(&IntentMandate::OpenPayment(payment))?]);
        }
        sign(
            holder,
            holder.kid(),
            DELEGATING,
            bound(layer1, envelope, &digests)?,
            &envelope.life,
            &disclosures,
        )
    };
    make().map_err(IntentError::Layer2)
}

/// Signs layer 3a, the agent's payment. `view` is layer 2 as the payment network will see it.
pub fn layer3a(
    agent: &SigningKey,
    kid: &str,
    view: &str,
    checkout_hash: Digest,
    payment: &IntentPayment,
    envelope: &Envelope<'_>,
) -> Result<String, IntentError> {
    layer3(agent, kid, view, &final_payment(checkout_hash, payment), envelope).map_err(IntentError::Layer3a)
}

/// Signs layer 3b, the agent's checkout. `view` is layer 2 as the merchant will see it.
pub fn layer3b(
    agent: &SigningKey,
    kid: &str,
    view: &str,
    checkout_jwt: &str,
    line_items: &[PurchasedItem],
    envelope: &Envelope<'_>,
) -> Result<String, IntentError> {
    layer3(agent, kid, view, &final_checkout(checkout_jwt, line_items), envelope)
        .map_err(IntentError::Layer3b)
}

fn layer3(
    agent: &SigningKey,
    kid: &str,
    view: &str,
    mandate: &IntentMandate,
    envelope: &Envelope<'_>,
) -> Result<String, LayerError> {
    let life = &envelope.life;
    require(life.end.as_second() - life.start.as_second() <= MAX_LAYER3_SECONDS, LayerError::Lifetime)?;
    let mut disclosures = Disclosures::default();
    let digest = disclosures.mandate(mandate)?;
    sign(agent, kid, TERMINAL, bound(view, envelope, &[digest])?, life, &disclosures)
}

/// Layer 1's `exp`, if it names this holder.
fn layer1_expiry(holder: &SigningKey, layer1: &str) -> Result<i64, IntentError> {
    let token = LayerToken::parse(layer1).map_err(IntentError::Layer1)?;
    let named: KeyConfirmation<PublicKey> = token.claim("cnf").map_err(IntentError::Layer1)?;
    require(named.jwk == *holder.public(), IntentError::Layer2(LayerError::WrongKey))?;
    token.claim("exp").map_err(IntentError::Layer1)
}

fn final_checkout(checkout_jwt: &str, line_items: &[PurchasedItem]) -> IntentMandate {
    IntentMandate::Checkout(FinalCheckout {
        checkout_jwt: checkout_jwt.to_owned(),
        checkout_hash: Digest::of(checkout_jwt).to_string(),
        line_items: line_items.to_vec(),
    })
}

fn final_payment(checkout_hash: Digest, payment: &IntentPayment) -> IntentMandate {
    IntentMandate::Payment(FinalPayment {
        payment: payment.clone(),
        transaction_id: checkout_hash.to_string(),
    })
}

/// The claims that tie a layer to the one `before`. `_sd` is empty, as RFC 9901 allows a digest only once.
fn bound(
    before: &str,
    envelope: &Envelope<'_>,
    mandates: &[Digest],
) -> Result<[(&'static str, Value); 5], LayerError> {
    require(!mandates.is_empty(), LayerError::Mandate)?;
    require(!envelope.audience.is_empty(), LayerError::Claim("aud"))?;
    Ok([
        ("nonce", json!(random::text::<16>())),
        ("aud", json!(envelope.audience)),
        ("sd_hash", json!(Digest::of(before))),
        ("delegate_payload", mandates.iter().map(|digest| json!({ "...": digest })).collect()),
        ("_sd", json!([])),
    ])
}

fn sign<'a>(
    key: &SigningKey,
    kid: &str,
    typ: &str,
    claims: impl IntoIterator<Item = (&'a str, Value)>,
    life: &Range<Timestamp>,
    disclosures: &Disclosures,
) -> Result<String, LayerError> {
    let iat = life.start.as_second();
    let exp = life.end.as_second();
    require(iat < exp, LayerError::Lifetime)?;
    let common = [("iat", json!(iat)), ("exp", json!(exp)), ("_sd_alg", json!("sha-256"))];
    let claims = ascii_json(&Value::from_iter(claims.into_iter().chain(common)))?;
    let claims = RawValue::from_string(claims).map_err(|_| JoseError::Claims)?;
    let jwt = key.sign_with([("typ", json!(typ)), ("kid", json!(kid))], &claims)?;
    let text = token::serialize(&jwt, &disclosures.0);
    // What no verifier of ours would read is not handed out.
    LayerToken::parse(&text)?.disclosed()?;
    Ok(text)
}

/// The reference verifier checks a signature over its own re-encoding, which is compact and escapes like this.
fn ascii_json(value: &impl Serialize) -> Result<String, LayerError> {
    let mut ascii = String::new();
    for character in serde_json::to_string(value).map_err(|_| JoseError::Claims)?.chars() {
        if character <= '~' {
            ascii.push(character);
        } else {
            ascii.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    Ok(ascii)
}
