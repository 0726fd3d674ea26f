//! A request's body as it comes off its connection.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Frame, Incoming, SizeHint};

use super::connections::ClientConnection;

const MAX_DISCARDED_BYTES: usize = 1 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// A request's body. Its connection counts as waiting for the client until this is dropped.
pub(super) struct IncomingBody {
    /// `None` once it has ended.
    rest: Option<Incoming>,
    /// Whether the client holds it back until it is asked for (RFC 9110 section 10.1.1).
    expects_continue: bool,
    connection: Arc<ClientConnection>,
}

impl IncomingBody {
    pub(super) fn on(connection: &Arc<ClientConnection>, body: Incoming, expects_continue: bool) -> Body {
        connection.mark_waiting();
        if body.is_end_stream() {
            connection.mark_busy();
            return Body::empty();
        }
        Body::new(Self { rest: Some(body), expects_continue, connection: Arc::clone(connection) })
    }

    /// Whether its connection can serve another request even if this is refused unread.
    pub(super) fn can_be_discarded(body: &Incoming) -> bool {
        body.size_hint().upper().is_some_and(|bytes| bytes <= MAX_DISCARDED_BYTES as u64)
    }
}

impl HttpBody for IncomingBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.expects_continue = false;
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(rest).poll_frame(context));
        self.rest.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.rest.as_ref().map_or(SizeHint::with_exact(0), HttpBody::size_hint)
    }
}

/// Closing a connection with a body unread resets it, and the client may never see why it was refused
/// (RFC 9112 section 9.6).
impl Drop for IncomingBody {
    fn drop(&mut self) {
        self.connection.mark_busy();
        if let Some(rest) = self.rest.take().filter(|_| !self.expects_continue) {
            let mut rest = Limited::new(rest, MAX_DISCARDED_BYTES);
            let discard = async move { while let Some(Ok(_)) = rest.frame().await {} };
            tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, discard));
        }
    }
}
