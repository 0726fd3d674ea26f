//! Token revocation (RFC 7009). A refresh token takes its family with it; an access or verification token goes alone.

use jiff::SignedDuration;
use procura_rules::proof::VerificationToken;
use procura_rules::token::{AccessToken, FamilyEnd, RefreshToken};

use super::error::OAuthError;
use super::token::Tokens;
use super::{EndpointRequest, required};
use crate::secret::BearerSecret;

/// A revoked verification token is dated back by this much, so that it has expired even on a node whose clock is
/// behind.
const SKEW: SignedDuration = SignedDuration::from_hours(1);

impl Tokens {
    /// Revokes a token. An unknown one is no error (section 2.2), but another client's is (section 2.1).
    pub async fn revoke(&self, sent: &EndpointRequest<'_>) -> Result<(), OAuthError> {
        let client = self.clients.authenticate(sent).await?;
        let secret = BearerSecret::presented(required(sent.params, "token")?);
        if let Some((tx, stored)) = self.lock::<RefreshToken>(&client, &secret).await? {
            if stored.family.ended.is_none() {
                self.end_family(tx, &stored, FamilyEnd::Revoked).await?;
            }
        } else if let Some((mut tx, stored)) = self.lock::<AccessToken>(&client, &secret).await? {
            tx.revoke_access(&secret.hash(), &stored).await?;
            tx.commit().await?;
        } else if let Some((mut tx, stored)) = self.lock::<VerificationToken>(&client, &secret).await? {
            let expired = VerificationToken { expires_at: self.clock.now() - SKEW, ..stored.token };
            tx.put_token(&secret.hash(), &stored.family.id, &expired).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}
