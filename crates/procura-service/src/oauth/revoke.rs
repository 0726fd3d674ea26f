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
        let hash = secret.hash();
        let mut store = self.store.read().await?;
        // A token that is dead already takes no lock, so revoking it again and again holds up no disconnect.
        if let Some(stored) = client.own(store.token::<RefreshToken>(&hash).await?)? {
            if stored.family.ended.is_none() {
                self.end_family(&stored.grant, stored.family.id, FamilyEnd::Revoked).await?;
            }
        } else if let Some(stored) = client.own(store.token::<AccessToken>(&hash).await?)? {
            if !stored.token.revoked {
                let mut tx = self.store.begin_urgent(&stored.grant.customer).await?;
                tx.revoke_access(&hash, &stored)?;
                tx.commit().await?;
            }
        } else if let Some(stored) = client.own(store.token::<VerificationToken>(&hash).await?)? {
            let expires_at = self.clock.now() - SKEW;
            if stored.token.expires_at > expires_at {
                let mut tx = self.store.begin_urgent(&stored.grant.customer).await?;
                tx.put_token(&hash, &stored.family.id, &VerificationToken { expires_at, ..stored.token })?;
                tx.commit().await?;
            }
        }
        Ok(())
    }
}
