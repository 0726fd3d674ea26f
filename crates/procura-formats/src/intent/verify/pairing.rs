//! Groups layer 2's mandates into pairs (Format, section 8.2).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::check_card;
use crate::Digest;
use crate::intent::mandate::{IntentMandate, OpenCheckout, OpenPayment};
use crate::intent::token::LayerToken;
use crate::intent::{AgentKey, LayerError, SubjectProfile, VerifiedIntent, require};

/// A pair of open mandates from a verified layer 2.
#[derive(Clone, Debug)]
pub struct MandatePair<'a> {
    pub(super) layer2: Arc<LayerToken<'a>>,
    pub(super) profile: SubjectProfile,
    pub(super) open: OpenMandates,
}

/// Either mandate may be withheld, but not both.
#[derive(Clone, Debug)]
pub(in crate::intent) struct OpenMandates {
    pub(in crate::intent) agent: AgentKey,
    pub(in crate::intent) checkout: Option<(Digest, OpenCheckout)>,
    pub(in crate::intent) payment: Option<(Digest, OpenPayment)>,
}

impl MandatePair<'_> {
    /// The payment mandate's digest. With the issuer and the subject, it is the key to the pair's usage.
    pub fn mandate(&self) -> Option<Digest> {
        self.open.payment.as_ref().map(|(digest, _)| *digest)
    }
}

pub(super) fn final_pairs(
    layer2: &LayerToken<'_>,
    profile: &SubjectProfile,
) -> Result<Vec<VerifiedIntent>, LayerError> {
    let mut checkouts = BTreeSet::new();
    let mut payments = Vec::new();
    for (digest, value) in layer2.delegated()? {
        let Some(value) = value else { continue };
        match IntentMandate::read(&value)? {
            IntentMandate::Checkout(checkout) => {
                require(checkouts.insert(checkout.hash()), LayerError::Pairing)?
            }
            IntentMandate::Payment(paid) => payments.push((digest, paid)),
            _ => return Err(LayerError::Mandate),
        }
    }
    let mut pairs = Vec::new();
    for (mandate, paid) in payments {
        let checkout_hash = paid.transaction_id.parse().map_err(|_| LayerError::Pairing)?;
        require(checkouts.remove(&checkout_hash), LayerError::Pairing)?;
        check_card(profile, &paid.payment.payment_instrument)?;
        pairs.push(VerifiedIntent {
            checkout_hash,
            payment: paid.payment,
            profile: profile.clone(),
            mandate,
        });
    }
    require(checkouts.is_empty() && !pairs.is_empty(), LayerError::Pairing)?;
    Ok(pairs)
}

pub(super) fn verified_pairs<'a>(
    layer2: LayerToken<'a>,
    profile: &SubjectProfile,
) -> Result<Vec<MandatePair<'a>>, LayerError> {
    let layer2 = Arc::new(layer2);
    let pair = |open: OpenMandates| {
        if let Some((_, payment)) = &open.payment {
            check_card(profile, &payment.payment_instrument)?;
        }
        Ok(MandatePair { layer2: Arc::clone(&layer2), profile: profile.clone(), open })
    };
    open_pairs(&layer2)?.into_iter().map(pair).collect()
}

pub(in crate::intent) fn open_pairs(layer2: &LayerToken<'_>) -> Result<Vec<OpenMandates>, LayerError> {
    let mut checkouts = BTreeMap::new();
    let mut payments = Vec::new();
    let mut withheld = BTreeSet::new();
    for (digest, value) in layer2.delegated()? {
        match value.as_ref().map(IntentMandate::read).transpose()? {
            None => _ = withheld.insert(digest),
            Some(IntentMandate::OpenCheckout(checkout)) => _ = checkouts.insert(digest, checkout),
            Some(IntentMandate::OpenPayment(payment)) => payments.push((digest, payment)),
            Some(_) => return Err(LayerError::Mandate),
        }
    }
    // Format, section 4.6: all the mandates must name the same agent key.
    let mut keys =
        checkouts.values().map(|open| &open.cnf.jwk).chain(payments.iter().map(|(_, open)| &open.cnf.jwk));
    let agent = keys.next().ok_or(LayerError::Mandate)?.clone();
    require(keys.all(|key| *key == agent), LayerError::AgentKey)?;

    let mut pairs = Vec::new();
    for (digest, payment) in payments {
        let reference = payment.reference()?;
        let checkout = checkouts.remove_entry(&reference);
        require(checkout.is_some() || withheld.remove(&reference), LayerError::Pairing)?;
        pairs.push(OpenMandates { agent: agent.clone(), checkout, payment: Some((digest, payment)) });
    }
    // A checkout that is left is an orphan, unless its payment can be one of the withheld.
    require(checkouts.len() <= withheld.len(), LayerError::Pairing)?;
    let alone = |checkout| OpenMandates { agent: agent.clone(), checkout: Some(checkout), payment: None };
    pairs.extend(checkouts.into_iter().map(alone));
    Ok(pairs)
}
