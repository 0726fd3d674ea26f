//! Using a refresh token (RFC 6749 section 6). It takes one read and one commit, which also spends the client's
//! assertion and confirms that the bank has not blocked it.

use procura_formats::request_proof::{Dpop, ReplayMarker};
use procura_rules::limits::DAY;
use procura_rules::token::{RefreshToken, TokenWithGrant};
use procura_store::{OneTimeValue, Tx, retry_on_conflict};
use serde_json::Value;

use super::client_authentication::UnconfirmedClient;
use super::clients::check_allowed;
use super::error::OAuthError;
use super::request::known_scopes;
use super::token::{Issuance, Redemption, TokenRequest, Tokens, unknown_token};
use super::{EndpointRequest, required};
use crate::secret::BearerSecret;

/// How many rotations behind a refresh token may be, when it is presented again inside the grace period.
const MAX_ROTATIONS_BEHIND: usize = 32;

/// A transaction, and the token that it has read.
type TokenRead = (Tx, Option<TokenWithGrant<RefreshToken>>);

impl Tokens {
    pub(super) async fn refresh(
        &self,
        sent: &EndpointRequest<'_>,
        proof: Option<Result<Dpop, OAuthError>>,
    ) -> Result<Value, OAuthError> {
        let presented = required(sent.params, "refresh_token").map(BearerSecret::presented);
        // Finding the client may take a read too, so the two go side by side.
        let (client, first_read) = tokio::join!(self.clients.identify(sent), async {
            self.read_token(presented.as_ref().map_err(Clone::clone)?).await
        });
        let UnconfirmedClient { client, assertion } = client?;
        let request = &TokenRequest { client, params: sent.params, address: sent.address, proof };
        let presented = &presented?;
        let mut first_read = Some(first_read?);
        let rotated = retry_on_conflict(|_| {
            let read = first_read.take();
            async move {
                let read = match read {
                    Some(read) if check_allowed(&self.registry.rules(), &request.client.client).is_ok() => {
                        read
                    }
                    _ => {
                        self.registry.refresh().await?;
                        self.read_token(presented).await?
                    }
                };
                self.rotate(read, request, presented, assertion).await
            }
        })
        .await;
        // Nothing was committed, so the client is still to be confirmed. A replayed assertion must end no sign-in.
        match &rotated {
            Ok(Redemption::Issued(_)) => {}
            Err(error) if error.is_outage => {}
            _ => self.clients.confirm(&request.client, assertion).await?,
        }
        self.conclude(rotated?).await
    }

    async fn read_token(&self, presented: &BearerSecret) -> Result<TokenRead, OAuthError> {
        let mut tx = self.store.begin_optimistic().await?;
        let stored = tx.token(&presented.hash()).await?;
        Ok((tx, stored))
    }

    async fn rotate(
        &self,
        (mut tx, stored): TokenRead,
        request: &TokenRequest<'_>,
        presented: &BearerSecret,
        assertion: Option<ReplayMarker>,
    ) -> Result<Redemption, OAuthError> {
        let rules = self.registry.rules();
        check_allowed(&rules, &request.client.client)?;
        let stored = request.client.own(stored)?.ok_or_else(unknown_token)?;
        let key = request.key()?;
        let now = self.shared_clock.now();
        if let Err(error) = stored.redeem(key, rules.profile, now) {
            return Redemption::refused(&stored, error);
        }
        // A refresh may narrow the scopes (RFC 6749 sections 3.3 and 6). Some clients repeat all that they first asked
        // for, so scopes that were not granted are dropped and not refused.
        let family = &stored.family;
        let scopes = known_scopes(self.registry.catalog(), request.params)
            .map_or_else(|| family.scopes.clone(), |named| family.scopes_for(&named));
        if scopes.is_empty() {
            return Err(OAuthError::new(
                "invalid_scope",
                "A refresh cannot add a scope. Sign in again to ask for it.",
            ));
        }
        self.rates.allow_refresh(&family.id)?;

        tx.lock_at_commit(Some(&stored.grant.customer), None)?;
        tx.rely_on_registry(rules.registry.version);
        if let Some(assertion) = assertion {
            tx.spend(OneTimeValue::ClientAssertion, assertion);
        }
        let successor = presented.successor(&self.seal, stored.token.rotated_at.unwrap_or(now));
        let fresh = RefreshToken { issued_at: now, rotated_at: None };
        let next = if stored.token.rotated_at.is_some() {
            &self.current_token(&mut tx, successor).await?
        } else if family.rotates(key) {
            let rotated = RefreshToken { rotated_at: Some(now), ..stored.token };
            tx.put_token(&presented.hash(), &family.id, &rotated)?;
            tx.put_token(&successor.hash(), &family.id, &fresh)?;
            &successor
        } else {
            // The store sweeps a token by its age. A daily renewal prevents that, and spares most refreshes the write.
            if stored.token.issued_at + DAY < now {
                tx.put_token(&presented.hash(), &family.id, &fresh)?;
            }
            presented
        };
        self.issue(tx, &stored.grant, family, Issuance::Refresh(&scopes), request, next)
            .await
            .map(Redemption::Issued)
    }

    /// A repeat inside the grace period gets the family's current token. An older one would end the family when it was
    /// used.
    async fn current_token(&self, tx: &mut Tx, mut next: BearerSecret) -> Result<BearerSecret, OAuthError> {
        for _ in 0..MAX_ROTATIONS_BEHIND {
            match tx.token::<RefreshToken>(&next.hash()).await?.ok_or_else(unknown_token)?.token.rotated_at {
                None => return Ok(next),
                Some(rotated_at) => next = next.successor(&self.seal, rotated_at),
            }
        }
        Err(unknown_token())
    }
}
