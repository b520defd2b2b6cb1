//! The way out for every reply: it is redacted, and it counts against its tenant until its client has taken it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use hyper::body::{Frame, SizeHint};
use skillcell::internal::{Budget, Redactor, Reservation};

use super::admission::Admission;
use super::fault::Fault;

/// What one reply is subject to.
pub(super) struct Outgoing {
    /// `None` on a private server.
    pub redactor: Option<Arc<Redactor>>,
    /// `None` for a request that was no tenant's, or was refused.
    pub admission: Option<Arc<Admission>>,
}

/// Part of a reply, which is dropped once it has been written to the socket.
struct Unsent {
    bytes: Bytes,
    _held: (Arc<Admission>, Reservation),
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Outgoing {
    pub async fn send(mut self, response: Response) -> Response {
        let (mut head, body) = response.into_parts();
        let kind =
            head.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        if kind != "application/json" {
            if kind != "text/event-stream" {
                self.redactor = None;
            }
            return Response::from_parts(head, Body::new(Streamed { body, outgoing: self }));
        }
        // JSON is whole in memory already, so there is still time for a proper refusal.
        let whole = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        if whole.is_empty() {
            return Response::from_parts(head, Body::empty());
        }
        head.headers.remove(header::CONTENT_LENGTH);
        match self.pass(whole) {
            Ok(bytes) => Response::from_parts(head, bytes.into()),
            Err(error) => Fault::from(error).into_response(),
        }
    }

    /// Each event of a stream comes as one part.
    fn pass(&self, part: Bytes) -> skillcell::Result<Bytes> {
        let bytes =
            self.redactor.as_ref().and_then(|redactor| redactor.json(&part)).map_or(part, Bytes::from);
        let Some(admission) = self.admission.clone() else { return Ok(bytes) };
        let reservation = admission.share.try_reserve(Budget::Replies, bytes.len())?;
        Ok(Bytes::from_owner(Unsent { bytes, _held: (admission, reservation) }))
    }
}

/// A body that comes in parts. If the tenant has no room for one, the connection is closed.
struct Streamed {
    body: Body,
    outgoing: Outgoing,
}

impl HttpBody for Streamed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(frame.map(|frame| match frame?.into_data() {
            Ok(part) => self.outgoing.pass(part).map(Frame::data).map_err(axum::Error::new),
            Err(trailers) => Ok(trailers),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.outgoing.redactor.is_some() { SizeHint::default() } else { self.body.size_hint() }
    }
}
