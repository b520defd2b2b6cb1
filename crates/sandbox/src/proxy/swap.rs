//! Puts secrets into a request in place of their placeholders, and takes them out of the reply.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use percent_encoding::percent_encode;

use super::{Body, HostRule};
use crate::Masks;
use crate::mask::{Masker, RESERVED};

/// The most that a request's head could grow to.
const MAX_SWAPPED_BYTES: usize = 2 << 20;

/// A secret that stays outside the sandbox.
pub struct BoundSecret {
    /// Made of letters, digits and dashes, so that no encoding changes it.
    pub placeholder: String,
    pub value: String,
    pub hosts: Vec<HostRule>,
}

/// Adds to `masks` any new form that a secret takes. Fails if one cannot be in a header.
pub(super) fn into_request(
    request: &mut Parts,
    secrets: &[&BoundSecret],
    masks: &mut Masks,
) -> io::Result<()> {
    let (mut plain, mut escaped) = (Masks::default(), Masks::default());
    for BoundSecret { placeholder, value, .. } in secrets {
        plain.add_exactly(placeholder.as_bytes(), value.as_bytes());
        escaped.add_exactly(
            placeholder.as_bytes(),
            percent_encode(value.as_bytes(), RESERVED).to_string().as_bytes(),
        );
    }
    let given = request.headers.values().map(HeaderValue::len).sum::<usize>()
        + request.uri.query().map_or(0, str::len);
    if secrets.iter().any(|secret| given / secret.placeholder.len() * secret.value.len() > MAX_SWAPPED_BYTES)
    {
        return Err(io::Error::other("the request's headers are too large to put so long a secret into"));
    }
    for value in request.headers.values_mut() {
        let basic = value
            .to_str()
            .ok()
            .and_then(|text| text.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let swapped = match basic
            .and_then(|(_, token)| Some((token.trim(), BASE64_STANDARD.decode(token.trim()).ok()?)))
        {
            Some((token, pair)) if plain.bytes(&pair) != pair => {
                let real = BASE64_STANDARD.encode(plain.bytes(&pair));
                masks.add(real.trim_end_matches('='), token.trim_end_matches('='));
                format!("Basic {real}").into_bytes()
            }
            _ => plain.bytes(value.as_bytes()),
        };
        *value = HeaderValue::from_bytes(&swapped)
            .map_err(|_| io::Error::other("a secret has a character that a header cannot hold"))?;
    }
    if let Some(query) = request.uri.query() {
        request.uri =
            format!("{}?{}", request.uri.path(), escaped.text(query)).parse().map_err(io::Error::other)?;
    }
    Ok(())
}

/// A reply in an encoding that we cannot read is refused, since it could hold a secret.
pub(super) fn out_of_reply(
    reply: Response<Incoming>,
    masks: &Masks,
    is_head: bool,
) -> io::Result<Response<Body>> {
    let (mut head, body) = reply.into_parts();
    head.extensions.remove::<hyper::ext::ReasonPhrase>();
    for value in head.headers.values_mut() {
        *value = HeaderValue::from_bytes(&masks.bytes(value.as_bytes())).map_err(io::Error::other)?;
    }
    if is_head
        || matches!(
            head.status,
            StatusCode::SWITCHING_PROTOCOLS | StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
        )
    {
        return Ok(Response::from_parts(head, super::forward::pass(body)));
    }
    head.headers.remove(header::CONTENT_LENGTH);
    let encodings: Vec<_> = head
        .headers
        .get_all(header::CONTENT_ENCODING)
        .iter()
        .map(|name| name.as_bytes().to_ascii_lowercase())
        .collect();
    head.headers.remove(header::CONTENT_ENCODING);
    let gzip = match &encodings.concat()[..] {
        b"" | b"identity" => None,
        b"gzip" => Some(MultiGzDecoder::new(Vec::new())),
        _ => {
            return Err(io::Error::other(
                "its reply is compressed in a way that cannot be searched for secrets",
            ));
        }
    };
    Ok(Response::from_parts(
        head,
        Masked { body, gzip, ahead: Bytes::new(), masker: Some(masks.stream()) }.boxed(),
    ))
}

struct Masked {
    body: Incoming,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// What has come and is not decoded yet.
    ahead: Bytes,
    /// `None` after the end.
    masker: Option<Masker>,
}

impl hyper::body::Body for Masked {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, gzip, ahead, masker: slot } = self.get_mut();
        while let Some(masker) = slot {
            let masked = match gzip {
                _ if ahead.is_empty() => match ready!(Pin::new(&mut *body).poll_frame(context)) {
                    // Trailers are dropped.
                    Some(frame) => {
                        *ahead = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
                        continue;
                    }
                    None => slot.take().map(|mut masker| masker.push(&[], true)).unwrap_or_default(),
                },
                // A little at a time, as it can grow a thousandfold.
                Some(gzip) => {
                    gzip.write_all(&ahead.split_to(ahead.len().min(1024)))?;
                    gzip.flush()?;
                    masker.push(&std::mem::take(gzip.get_mut()), false)
                }
                None => masker.push(&std::mem::take(ahead), false),
            };
            if !masked.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(masked.into()))));
            }
        }
        Poll::Ready(None)
    }
}
