//! One connection from the sandbox: HTTP requests to pass on, and tunnels.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::sync::{Mutex, OwnedSemaphorePermit, watch};
use tokio_util::sync::DropGuard;
use tracing::debug;

use super::route::{Connection, Use, Way};
use super::rule::{self, Target};
use super::swap::{self, BoundSecret};
use super::{BUFFER_BYTES, Body, ConnectionOutcome, DIRECT_HEADER, MAX_SECRET_COPY_BYTES, Run};
use crate::{Masks, Stream};

const TLS_HANDSHAKE: u8 = 0x16;
/// The longest name that DNS has, with a final dot. Each host that is tried is recorded.
const MAX_HOST_BYTES: usize = 254;
const PER_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

/// One connection from the sandbox to the proxy.
pub(super) struct Client {
    run: Arc<Run>,
    /// Set inside a tunnel, where requests go nowhere else.
    fixed: Option<(Target, Use)>,
    upstream: Mutex<Option<Upstream>>,
    /// Held by all that comes of this connection.
    permit: Arc<OwnedSemaphorePermit>,
}

/// An HTTP connection from the proxy to a host, which is kept for the next request.
struct Upstream {
    to: (Target, Use),
    sender: SendRequest<Incoming>,
    way: Way,
    /// Closes the connection, which could otherwise stay blocked on a host that does not read.
    _open: DropGuard,
}

pub(super) fn pass(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed()
}

fn say(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Full::from(text).map_err(io::Error::other).boxed());
    *response.status_mut() = status;
    response
}

/// An upgrade is asked of the next hop too.
fn strip_per_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    let protocol = headers.get(header::UPGRADE).cloned();
    for name in PER_HOP {
        headers.remove(name);
    }
    if is_upgrade && let Some(protocol) = protocol {
        headers
            .extend([(header::UPGRADE, protocol), (header::CONNECTION, HeaderValue::from_static("Upgrade"))]);
    }
}

impl Client {
    pub(super) fn new(run: Arc<Run>, permit: OwnedSemaphorePermit) -> Self {
        Self { run, fixed: None, upstream: Mutex::default(), permit: permit.into() }
    }

    /// Boxed, as a tunnel's requests are served by this too.
    pub(super) fn serve(self, stream: Stream) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let client = Arc::new(self);
        let service = service_fn(move |request| client.clone().answer(request));
        let mut server = hyper::server::conn::http1::Builder::new();
        server.half_close(true).preserve_header_case(true).auto_date_header(false).max_buf_size(BUFFER_BYTES);
        let connection = server.serve_connection(TokioIo::new(stream), service).with_upgrades();
        Box::pin(async { _ = connection.await })
    }

    /// An error closes the connection with no reply.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let authority =
            request.uri().authority().filter(|authority| authority.host().len() <= MAX_HOST_BYTES);
        let named = |port, purpose| Some((Target::of(authority?, port)?, purpose));
        let to = match (request.method() == Method::CONNECT, &self.fixed, request.uri().scheme_str()) {
            (true, None, _) => named(443, Use::Tunnel),
            (false, Some(fixed), _) => Some(fixed.clone()),
            (false, None, Some("http")) => named(80, Use::Http),
            (false, None, Some("https")) => named(443, Use::Https),
            _ => None,
        };
        let Some((target, purpose)) = to else {
            return Ok(say(
                StatusCode::BAD_REQUEST,
                "skillcell: the proxy takes an http or https URL with a name or a usual address.\n".into(),
            ));
        };
        let answered = match purpose {
            Use::Tunnel => self.clone().tunnel(request, target.clone()).await,
            _ => self.forward(request, (target.clone(), purpose)).await,
        };
        let is_open = self.run.proxy.was_reached(&target);
        answered.or_else(|outcome| match outcome {
            // To a script that waits for its own server to come up, any reply would look like that server's.
            ConnectionOutcome::Blocked(_) | ConnectionOutcome::Failed(_)
                if target.is_loopback() && !is_open && purpose != Use::Tunnel =>
            {
                Err(io::ErrorKind::ConnectionRefused.into())
            }
            ConnectionOutcome::Failed(cause) => {
                self.run.proxy.remark(&target, &cause);
                Ok(say(
                    StatusCode::BAD_GATEWAY,
                    format!("skillcell: {target} could not be reached: {cause}.\n"),
                ))
            }
            _ => Ok(say(StatusCode::FORBIDDEN, format!("skillcell: {target} is blocked.\n"))),
        })
    }

    async fn tunnel(
        self: Arc<Self>,
        request: Request<Incoming>,
        target: Target,
    ) -> Result<Response<Body>, ConnectionOutcome> {
        let (proxy, is_direct) = (&self.run.proxy, request.headers().contains_key(DIRECT_HEADER));
        let target = if is_direct { rule::as_granted(&proxy.hosts, target) } else { target };
        let sending = is_direct.then(|| proxy.sending.subscribe());
        let connection = self.run.open(&target, if is_direct { Use::Direct } else { Use::Tunnel }).await?;
        self.run.clone().spawn(async move {
            let inner = TokioIo::new(hyper::upgrade::on(request).await.map_err(io::Error::other)?);
            self.carry(Box::new(inner), connection, target, sending).await
        });
        Ok(say(StatusCode::OK, String::new()))
    }

    /// Only a tunnel to a host that a secret is bound to is looked into, and only if it holds TLS or HTTP.
    async fn carry(
        &self,
        inner: Stream,
        Connection { stream, way }: Connection,
        target: Target,
        sending: Option<watch::Receiver<()>>,
    ) -> io::Result<()> {
        let (mut inner, mut outer) = (BufReader::new(inner), BufReader::new(stream));
        let has_secrets = !self.secrets_for(&target, &way).is_empty();
        let authority = if has_secrets { self.run.proxy.authority.as_ref() } else { None };
        let purpose = tokio::select! {
            biased;
            () = async {}, if authority.is_none() => Use::Tunnel,
            start = inner.fill_buf() => match start? {
                [TLS_HANDSHAKE, ..] => Use::Https,
                start if start.split(|byte| *byte == b' ').nth(1).is_some_and(|path| path.starts_with(b"/")) => Use::Http,
                _ => Use::Tunnel,
            },
            _ = outer.fill_buf() => Use::Tunnel,
        };
        let (Some(authority), Use::Http | Use::Https) = (authority, purpose) else {
            return splice(inner, outer, sending).await;
        };
        drop(sending);
        let (mut inner, mut outer): (Stream, io::Result<Stream>) = (Box::new(inner), Ok(Box::new(outer)));
        if purpose == Use::Https {
            inner = authority.accept(target.name(), inner).await?;
            outer = self.run.proxy.roots()?.connect(&target.name(), outer?).await;
        }
        // If that failed, the first request tries again, and is told why.
        let to = (target, purpose);
        let upstream =
            async { self.start(Connection { stream: outer.ok()?, way }, to.clone()).await.ok() }.await;
        Self {
            run: self.run.clone(),
            fixed: Some(to),
            upstream: upstream.into(),
            permit: self.permit.clone(),
        }
        .serve(inner)
        .await;
        Ok(())
    }

    fn secrets_for(&self, target: &Target, way: &Way) -> Vec<&BoundSecret> {
        let is_bound = |secret: &&BoundSecret| {
            *way != Way::Inside && secret.hosts.iter().any(|rule| rule.matches(target))
        };
        self.run.proxy.secrets.iter().filter(is_bound).collect()
    }

    /// A request holds the secrets that were put into it, and may have its own copy of every mask.
    fn reserve_copies(&self, added: usize) -> io::Result<OwnedSemaphorePermit> {
        let masked: usize =
            self.run.proxy.secrets.iter().map(|secret| secret.value.expose_secret().len()).sum();
        // A mask has up to seven forms, some of them longer than its value.
        let bytes = u32::try_from((added + masked) * 8).unwrap_or(u32::MAX).min(MAX_SECRET_COPY_BYTES as u32);
        let reserved = self.run.secret_copies.clone().try_acquire_many_owned(bytes);
        reserved.map_err(|_| io::Error::other("too many requests with long secrets are under way"))
    }

    async fn start(&self, Connection { stream, way }: Connection, to: (Target, Use)) -> io::Result<Upstream> {
        let mut client = hyper::client::conn::http1::Builder::new();
        let (sender, connection) = client
            .preserve_header_case(true)
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        let closed = self.run.ended.child_token();
        tokio::spawn(closed.clone().run_until_cancelled_owned(connection.with_upgrades()));
        Ok(Upstream { to, sender, way, _open: closed.drop_guard() })
    }

    /// The last request's, if it is still open and goes to the same place.
    async fn upstream(&self, to: &(Target, Use)) -> Result<Upstream, ConnectionOutcome> {
        if let Some(mut upstream) = self.upstream.lock().await.take().filter(|upstream| upstream.to == *to)
            && upstream.sender.ready().await.is_ok()
        {
            return Ok(upstream);
        }
        Ok(self.start(self.run.open(&to.0, to.1).await?, to.clone()).await?)
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        to: (Target, Use),
    ) -> Result<Response<Body>, ConnectionOutcome> {
        let (mut upstream, (target, purpose)) = (self.upstream(&to).await?, to);
        let is_websocket = request
            .headers()
            .get(header::UPGRADE)
            .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let upgrade = is_websocket.then(|| hyper::upgrade::on(&mut request));
        let (mut head, body) = request.into_parts();
        strip_per_hop(&mut head.headers, is_websocket);
        let is_for_target = correct_host(&mut head.headers, &target, purpose)?;
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let path = format!("{}{query}", head.uri.path());
        head.uri = path.parse().map_err(io::Error::other)?;

        let secrets = self.secrets_for(&target, &upstream.way);
        let (mut masks, mut copies) = (self.run.proxy.masks.clone(), None);
        if !secrets.is_empty() {
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            if purpose == Use::Http && upstream.way != (Way::Direct { is_loopback: true }) {
                debug!("kept secrets out of a request that is not encrypted");
                self.run.proxy.remark(
                    &target,
                    "secrets were not put into its requests, because they were not encrypted; use https",
                );
            } else if is_for_target && head.method != Method::TRACE {
                let is_reading = matches!(head.method, Method::GET | Method::HEAD);
                let usable = Vec::from_iter(
                    secrets.iter().copied().filter(|secret| is_reading || !secret.is_only_to_read),
                );
                copies = Some(self.put_secrets_in(&mut head, &target, &usable, &mut masks)?);
            }
        }
        let is_relayed = matches!(upstream.way, Way::Relayed(_));
        if let Way::Relayed(credential) = &upstream.way {
            let url = format!("http://{}{path}", authority_of(&target, purpose));
            address_to_company(&mut head, &url, credential.as_ref(), &mut masks)?;
        }

        let is_head = head.method == Method::HEAD;
        let mut reply =
            upstream.sender.send_request(Request::from_parts(head, body)).await.map_err(io::Error::other)?;
        *self.upstream.lock().await = Some(upstream);
        if is_relayed && reply.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(ConnectionOutcome::Failed("the company's proxy refused your credentials".into()));
        }
        let is_masked = !secrets.is_empty() || is_relayed && reply.status().as_u16() >= 400;
        let is_upgraded = is_websocket && reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        strip_per_hop(reply.headers_mut(), is_upgraded);
        if is_upgraded && let Some(inner) = upgrade {
            self.join_upgraded(inner, hyper::upgrade::on(&mut reply));
        }
        Ok(if is_masked { swap::out_of_reply(reply, &masks, is_head, copies)? } else { reply.map(pass) })
    }

    /// Returns the request's share of the memory for copies of secrets.
    fn put_secrets_in(
        &self,
        head: &mut Parts,
        target: &Target,
        secrets: &[&BoundSecret],
        masks: &mut Masks,
    ) -> io::Result<OwnedSemaphorePermit> {
        let added = swap::into_request(head, secrets, masks)?;
        let copies = self.reserve_copies(added)?;
        debug!(has_placeholder = added > 0, "swapped placeholders for secrets");
        if secrets.iter().any(|secret| head.uri.path().contains(&secret.placeholder)) {
            self.run
                .proxy
                .remark(target, "a secret is not put into a URL's path, only into headers and the query");
        }
        Ok(copies)
    }

    /// Copies a WebSocket's bytes both ways, once both sides have switched to it.
    fn join_upgraded(&self, inner: OnUpgrade, outer: OnUpgrade) {
        let permit = self.permit.clone();
        self.run.spawn(async move {
            let _permit = permit;
            let (inner, outer) = tokio::try_join!(inner, outer).map_err(io::Error::other)?;
            copy_bidirectional(&mut TokioIo::new(inner), &mut TokioIo::new(outer)).await
        });
    }
}

/// Copies bytes both ways. It lets go of `sending` once the script's side has ended and all of it is passed on.
async fn splice(
    inner: BufReader<Stream>,
    outer: BufReader<Stream>,
    sending: Option<watch::Receiver<()>>,
) -> io::Result<()> {
    let ((mut from_inner, mut to_inner), (mut from_outer, mut to_outer)) =
        (tokio::io::split(inner), tokio::io::split(outer));
    let outwards = async move {
        let _sending = sending;
        tokio::io::copy(&mut from_inner, &mut to_outer).await?;
        to_outer.shutdown().await
    };
    let inwards = async move {
        tokio::io::copy(&mut from_outer, &mut to_inner).await?;
        to_inner.shutdown().await
    };
    tokio::try_join!(outwards, inwards).map(drop)
}

fn usual_port(purpose: Use) -> u16 {
    if purpose == Use::Https { 443 } else { 80 }
}

/// The target as a URL or a `Host` header has it.
fn authority_of(target: &Target, purpose: Use) -> String {
    target.to_string().trim_end_matches(&format!(":{}", usual_port(purpose))).to_owned()
}

/// Makes the `Host` header name the target, and returns whether the script had written it so.
fn correct_host(headers: &mut HeaderMap, target: &Target, purpose: Use) -> io::Result<bool> {
    let is_target = |host: &HeaderValue| {
        let named = host.as_bytes().try_into().ok().and_then(|host| Target::of(&host, usual_port(purpose)));
        named.as_ref() == Some(target) && !host.as_bytes().contains(&b'@')
    };
    let was_correct = matches!(Vec::from_iter(headers.get_all(header::HOST))[..], [host] if is_target(host));
    if !was_correct {
        headers.insert(header::HOST, authority_of(target, purpose).parse().map_err(io::Error::other)?);
    }
    Ok(was_correct)
}

/// Gives a request the whole URL and the credential that the company's proxy wants.
fn address_to_company(
    head: &mut Parts,
    url: &str,
    credential: Option<&HeaderValue>,
    masks: &mut Masks,
) -> Result<(), ConnectionOutcome> {
    // The company's proxy could repeat the request, with its credential, in its own reply.
    if head.method == Method::TRACE {
        return Err(ConnectionOutcome::Failed("TRACE is not passed to the company's proxy".into()));
    }
    if let Some(token) = credential.and_then(|value| value.to_str().ok()?.split(' ').nth(1)) {
        masks.add(token, "hidden");
    }
    head.uri = url.parse().map_err(io::Error::other)?;
    head.headers.extend(credential.map(|credential| (header::PROXY_AUTHORIZATION, credential.clone())));
    Ok(())
}
