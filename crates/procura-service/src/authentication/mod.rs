//! Who is calling: an access token, its DPoP proof, and a PAP session. Each request is authenticated once.

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use moka::sync::Cache;
use procura_formats::Digest;
use procura_formats::http_signature::ContentDigest;
use procura_formats::jose::Algorithm;
use procura_formats::request_proof::{Dpop, Once, Request};
use procura_formats::x401::ProofResponse;
use procura_rules::proof::ProofFault;
use procura_rules::session::{self, Session};
use procura_rules::token::Access;
use procura_rules::{Caller, Channel, Code, Presented, Refusal, Scopes};
use procura_store::StoreError;

use crate::call::closed;
use crate::limits::{Address, Entered};
use crate::secret::Bearer;
use crate::urls::Urls;
use crate::web_bot_auth::Signed;
use crate::{Gateway, http, pap, x401};

/// A stale entry here can never admit a call: the commit confirms the grant's epoch.
pub(crate) struct TokenCache(Cache<Digest, Arc<Access>>);

impl TokenCache {
    pub(crate) fn new() -> Self {
        Self(Cache::builder().max_capacity(10_000).time_to_idle(Duration::from_secs(300)).build())
    }
}

pub(crate) struct Authenticated {
    pub(crate) caller: Caller,
    pub(crate) channel: Channel,
    pub(crate) address: Address,
    /// What it sent in `PROOF-RESPONSE`.
    pub(crate) proof: Option<Result<ProofResponse, ProofFault>>,
    /// What a signature says of a body that was too large to check beside it.
    pub(crate) upload_digest: Option<ContentDigest>,
    /// The hash of the access token.
    token: Option<Digest>,
}

/// The header is the only place for a token (RFC 6750 section 2.1, RFC 9449 section 7.1).
pub(crate) fn token_in(headers: &HeaderMap) -> Option<(Digest, bool)> {
    let (scheme, token) = http::only(headers, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    is_our_scheme(scheme)
        .then(|| (Bearer::presented(token.trim()).hash(), scheme.eq_ignore_ascii_case("dpop")))
}

fn is_our_scheme(scheme: &str) -> bool {
    ["bearer", "dpop"].iter().any(|ours| scheme.eq_ignore_ascii_case(ours))
}

/// RFC 6750 section 3.1: another scheme, such as a proxy's `Basic`, is no token and so no bad one.
fn is_of_another_scheme(authorization: &HeaderValue) -> bool {
    let scheme = authorization.to_str().ok().and_then(|value| value.split_once(' '));
    scheme.is_some_and(|(scheme, _)| !is_our_scheme(scheme))
}

fn bad_proof(problem: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidDpopProof, format!("The DPoP proof {problem}."))
}

/// The request's one DPoP proof.
pub(crate) fn dpop_in(headers: &HeaderMap, request: &Request<'_>) -> Result<Dpop, Refusal> {
    Dpop::verify(http::only(headers, "dpop").ok_or_else(|| bad_proof("is missing, or sent twice"))?, request)
        .map_err(bad_proof)
}

impl Gateway {
    /// Fails only where nothing could be recorded. Any other fault stays in the caller, for `decide`.
    pub(crate) async fn authenticate(
        &self,
        parts: &Parts,
        channel: Channel,
    ) -> Result<Authenticated, Refusal> {
        let Entered { token: presented, sent, address, excess } = Entered::of(parts)?.clone();
        let (headers, token) = (&parts.headers, sent.map(|(hash, _)| hash));
        let mut caller = Caller { token: presented, fault: excess, ..Caller::default() };
        if caller.fault.is_some() {
            // It is refused whatever else it shows, so that is not worth a signature check or a write.
            return Ok(Authenticated { caller, channel, address, proof: None, upload_digest: None, token });
        }

        let url = self.urls.at(parts.uri.path());
        let request = Request { method: parts.method.as_str(), url: &url, token, now: self.clock.now() };
        let is_dpop = sent.is_some_and(|(_, is_dpop)| is_dpop) && caller.access().is_some();
        let session = self.verify_session(headers, &request).await;
        let dpop = is_dpop.then(|| dpop_in(headers, &request)).transpose();
        let signed = parts.extensions.get().map(|Signed(signed)| signed.clone()).transpose();
        caller.fault = session.as_ref().err().or(dpop.as_ref().err()).or(signed.as_ref().err()).cloned();
        caller.signed_by = signed.unwrap_or_default();
        let (session, dpop) = (session.unwrap_or_default(), dpop.unwrap_or_default());
        if caller.fault.is_none() && (session.is_some() || dpop.is_some()) {
            if caller.access().is_none() {
                self.allow_signed_out(address)?;
            }
            caller.fault =
                Box::pin(self.take_proofs(&caller, session.as_ref(), dpop)).await.map_err(closed)?.err();
        }
        // A refusal is recorded with its session, unless it is the session that is in doubt.
        let is_in_doubt = caller.fault.as_ref().is_some_and(|fault| fault.code() == Code::InvalidSession);
        caller.session = session.filter(|_| !is_in_doubt).map(|(session, _)| session);
        caller.dpop_key = dpop.map(|proof| proof.key);
        caller.relays_approvals = pap::relays_approvals(headers);
        let upload_digest = parts.extensions.get().cloned();
        Ok(Authenticated {
            caller,
            channel,
            address,
            proof: x401::response_in(headers),
            upload_digest,
            token,
        })
    }

    pub(crate) async fn token(
        &self,
        headers: &HeaderMap,
        hash: Option<Digest>,
    ) -> Result<Presented, StoreError> {
        match hash {
            Some(hash) => match self.tokens.0.get(&hash) {
                Some(access) => Ok(Presented::Known(access)),
                None => Box::pin(self.read_token(hash)).await,
            },
            None if headers.get_all(header::AUTHORIZATION).iter().all(is_of_another_scheme) => {
                Ok(Presented::Nothing)
            }
            None => Ok(Presented::Unknown),
        }
    }

    pub(crate) fn forget_token(&self, hash: &Digest) {
        self.tokens.0.invalidate(hash);
    }

    /// Spends each proof, so that it works once on any node, and continues the session.
    async fn take_proofs(
        &self,
        caller: &Caller,
        session: Option<&(Session, Once)>,
        dpop: Option<Dpop>,
    ) -> Result<Result<(), Refusal>, StoreError> {
        let (access, now) = (caller.access(), self.clock.now());
        let grant = access.map(|access| &*access.grant);
        let mut tx = self
            .store
            .begin_on(grant.map(|grant| &grant.customer), session.map(|(session, _)| session.key()))
            .await?;
        if let Some((session, once)) = session {
            if !tx.spend(&once.id, once.until).await? {
                return Ok(Err(session::invalid("has been used before")));
            }
            let kept = tx.ticket(&session.key(), now).await?;
            match session.resume(kept.as_ref(), grant) {
                Ok(next) if kept.as_ref() == Some(&next) => {}
                Ok(next) => {
                    tx.put_ticket(&session.key(), &next, now + next.life()).await?;
                    if let Some(grant) = grant {
                        tx.add_session(&session.sid, &grant.id).await?;
                    }
                }
                Err(refusal) => return Ok(Err(refusal)),
            }
            if let Some(access) = access.filter(|access| !access.family.needs_session) {
                tx.change_family(&access.grant, &access.family.id, |family| family.needs_session = true)
                    .await?;
            }
        }
        if let Some(Dpop { once, .. }) = dpop
            && !tx.spend(&once.id, once.until).await?
        {
            return Ok(Err(bad_proof("has been used before")));
        }
        tx.commit().await.map(Ok)
    }

    /// Reads the caller's token and the register again, past the caches.
    pub(crate) async fn refresh_caller(&self, who: &mut Authenticated) -> Result<(), StoreError> {
        if let (Some(hash), Presented::Known(_)) = (who.token, &who.caller.token) {
            who.caller.token = self.read_token(hash).await?;
        }
        self.read_register().await
    }

    async fn read_token(&self, hash: Digest) -> Result<Presented, StoreError> {
        let Some(access) = self.store.read().await?.token(&hash).await?.map(Arc::new) else {
            return Ok(Presented::Unknown);
        };
        self.tokens.0.insert(hash, Arc::clone(&access));
        Ok(Presented::Known(access))
    }

    /// The `WWW-Authenticate` value for a refusal that a sign-in can cure, with a challenge for each scheme
    /// (RFC 6750 section 3, RFC 9449 section 7.1, RFC 9728 section 5.1).
    pub(crate) fn challenge(&self, refusal: &Refusal, channel: Channel) -> Option<HeaderValue> {
        let error = match refusal.code() {
            Code::SignInRequired => String::new(),
            Code::InvalidToken | Code::InvalidDpopProof | Code::InsufficientScope => {
                let plain = http::plain(refusal.description());
                format!("error=\"{}\", error_description=\"{plain}\", ", refusal.code().as_str())
            }
            _ => return None,
        };
        // A first sign-in asks for every scope, since only some hosts can ask for more later.
        let all = || self.catalog().scopes().map(|(scope, _)| scope.clone()).collect();
        let scopes: Scopes = refusal.wanted_scopes().cloned().unwrap_or_else(all);
        let metadata = self
            .urls
            .at(&format!("/.well-known/oauth-protected-resource{}", Urls::path_of(channel.resource())));
        let params = format!("{error}resource_metadata=\"{metadata}\", scope=\"{scopes}\"");
        let dpop = format!("DPoP {params}, algs=\"{}\"", Algorithm::ALL.map(Algorithm::name).join(" "));
        let is_dpop_only = self.rules().requires_dpop || refusal.code() == Code::InvalidDpopProof;
        if is_dpop_only { dpop } else { format!("Bearer {params}, {dpop}") }.try_into().ok()
    }
}
