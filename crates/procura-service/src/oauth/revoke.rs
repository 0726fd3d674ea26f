//! Token revocation (RFC 7009). A refresh token takes its family with it; an access or verification token goes alone.

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use jiff::SignedDuration;
use procura_rules::proof::VerificationToken;
use procura_rules::token::{AccessToken, FamilyEnd, RefreshToken};

use super::error::OAuthError;
use super::{form, required};
use crate::Gateway;
use crate::secret::Bearer;

/// So that it has expired on a node whose clock is behind, too.
const SKEW: SignedDuration = SignedDuration::from_hours(1);

/// An unknown token gets 200 too (section 2.2). Another client's is refused (section 2.1).
pub(super) async fn revoke(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    body: Body,
) -> Result<(), OAuthError> {
    let params = form(&headers, body).await?;
    let client = gateway.authenticate_client(&headers, &params).await?;
    let secret = Bearer::presented(required(&params, "token")?);
    if let Some((tx, held)) = gateway.hold::<RefreshToken>(&client, &secret).await? {
        if held.family.ended.is_none() {
            gateway.end_family(tx, &held, FamilyEnd::Revoked).await?;
        }
    } else if let Some((mut tx, held)) = gateway.hold::<AccessToken>(&client, &secret).await? {
        tx.revoke_access(&secret.hash(), &held).await?;
        tx.commit().await?;
    } else if let Some((mut tx, held)) = gateway.hold::<VerificationToken>(&client, &secret).await? {
        let expired = VerificationToken { expires_at: gateway.clock.now() - SKEW, ..held.token };
        tx.put_token(&secret.hash(), &held.family.id, &expired).await?;
        tx.commit().await?;
    }
    Ok(())
}
