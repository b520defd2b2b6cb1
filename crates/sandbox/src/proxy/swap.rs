//! Puts secrets into a request in place of their placeholders, and takes them out of the reply.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use percent_encoding::percent_encode;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OwnedSemaphorePermit;

use super::{Body, HostRule};
use crate::Masks;
use crate::mask::{Masker, RESERVED};

/// The most that secrets can add to a request's head, and that a reply's head can grow to.
const MAX_SWAPPED_BYTES: usize = 256 << 10;
/// How much is masked at a time, as a placeholder can be fifty times as long as its secret.
const PIECE_BYTES: usize = 4096;

/// A secret that stays outside the sandbox.
pub struct BoundSecret {
    /// Made of letters, digits and dashes, so that no encoding changes it.
    pub(super) placeholder: String,
    pub(super) value: SecretString,
    pub(super) hosts: Vec<HostRule>,
    pub(super) is_only_to_read: bool,
}

impl BoundSecret {
    /// The sandbox sees `placeholder`, and requests to `hosts` get `value` in its place.
    pub fn new(placeholder: String, value: impl Into<SecretString>, hosts: Vec<HostRule>) -> Self {
        Self { placeholder, value: value.into(), hosts, is_only_to_read: false }
    }

    /// Only `GET` and `HEAD` requests get it.
    pub fn only_to_read(self) -> Self {
        Self { is_only_to_read: true, ..self }
    }
}

/// Adds to `masks` any new form that a secret takes. Fails if one cannot be in a header. Returns about how
/// many bytes were put in.
pub(super) fn into_request(
    request: &mut Parts,
    secrets: &[&BoundSecret],
    masks: &mut Masks,
) -> io::Result<usize> {
    let (mut plain, mut escaped) = (Masks::default(), Masks::default());
    for BoundSecret { placeholder, value, .. } in secrets {
        let value = value.expose_secret();
        plain.add_exactly(placeholder.as_bytes(), value.as_bytes());
        escaped.add_exactly(
            placeholder.as_bytes(),
            percent_encode(value.as_bytes(), RESERVED).to_string().as_bytes(),
        );
    }
    let mut added = 0;
    let mut count = |text: &[u8]| {
        let text = String::from_utf8_lossy(text);
        for secret in secrets {
            added += text.matches(&secret.placeholder).count() * secret.value.expose_secret().len();
        }
        if added > MAX_SWAPPED_BYTES {
            return Err(io::Error::other("the request's headers are too large to put so long a secret into"));
        }
        Ok(())
    };
    for value in request.headers.values_mut() {
        let basic = value
            .to_str()
            .ok()
            .and_then(|text| text.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let basic =
            basic.and_then(|(_, token)| Some((token.trim(), BASE64_STANDARD.decode(token.trim()).ok()?)));
        count(basic.as_ref().map_or(&[], |(_, pair)| pair))?;
        count(value.as_bytes())?;
        let swapped = match basic {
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
        count(query.as_bytes())?;
        request.uri =
            format!("{}?{}", request.uri.path(), escaped.text(query)).parse().map_err(io::Error::other)?;
    }
    Ok(added)
}

/// A reply in an encoding that we cannot read is refused, since it could hold a secret.
pub(super) fn out_of_reply(
    reply: Response<Incoming>,
    masks: &Masks,
    is_head: bool,
    copies: Option<OwnedSemaphorePermit>,
) -> io::Result<Response<Body>> {
    let (mut head, body) = reply.into_parts();
    head.extensions.remove::<hyper::ext::ReasonPhrase>();
    mask_headers(&mut head.headers, masks)?;
    if is_head
        || matches!(
            head.status,
            StatusCode::SWITCHING_PROTOCOLS | StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
        )
    {
        return Ok(Response::from_parts(head, super::forward::pass(body)));
    }
    head.headers.remove(header::CONTENT_LENGTH);
    let gzip = take_encoding(&mut head.headers)?;
    Ok(Response::from_parts(
        head,
        Masked {
            body,
            gzip,
            ahead: Bytes::new(),
            decoded: Bytes::new(),
            masker: Some(masks.stream()),
            _copies: copies,
        }
        .boxed(),
    ))
}

fn mask_headers(headers: &mut HeaderMap, masks: &Masks) -> io::Result<()> {
    let mut bytes = 0;
    for value in headers.values_mut() {
        *value = HeaderValue::from_bytes(&masks.bytes(value.as_bytes())).map_err(io::Error::other)?;
        bytes += value.len();
        if bytes > MAX_SWAPPED_BYTES {
            return Err(io::Error::other("its reply's headers are too large once the secrets are taken out"));
        }
    }
    Ok(())
}

/// Removes the `Content-Encoding` header, and returns the decoder that the body needs.
fn take_encoding(headers: &mut HeaderMap) -> io::Result<Option<MultiGzDecoder<Vec<u8>>>> {
    let encodings: Vec<_> = headers
        .get_all(header::CONTENT_ENCODING)
        .iter()
        .map(|name| name.as_bytes().to_ascii_lowercase())
        .collect();
    headers.remove(header::CONTENT_ENCODING);
    match &encodings.concat()[..] {
        b"" | b"identity" => Ok(None),
        b"gzip" => Ok(Some(MultiGzDecoder::new(Vec::new()))),
        _ => Err(io::Error::other("its reply is compressed in a way that cannot be searched for secrets")),
    }
}

/// A reply's body, with the secrets taken out as it streams.
struct Masked {
    body: Incoming,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// What has come and is not decoded yet.
    ahead: Bytes,
    /// What is not masked yet.
    decoded: Bytes,
    /// `None` after the end.
    masker: Option<Masker>,
    _copies: Option<OwnedSemaphorePermit>,
}

impl hyper::body::Body for Masked {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, gzip, ahead, decoded, masker: slot, .. } = self.get_mut();
        while let Some(masker) = slot {
            let masked = match gzip {
                _ if !decoded.is_empty() => {
                    masker.push(&decoded.split_to(decoded.len().min(PIECE_BYTES)), false)
                }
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
                    gzip.write_all(&ahead.split_to(ahead.len().min(64)))?;
                    gzip.flush()?;
                    *decoded = std::mem::take(gzip.get_mut()).into();
                    continue;
                }
                None => {
                    *decoded = std::mem::take(ahead);
                    continue;
                }
            };
            if !masked.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(masked.into()))));
            }
        }
        Poll::Ready(None)
    }
}
