//! Gets a connection to a target: checked and direct, through the company's proxy, or back into the sandbox.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use http_body_util::Empty;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{Instrument, debug, debug_span};

use super::rule::{self, Block, Target};
use super::{BUFFER_BYTES, ConnectionOutcome, Run};
use crate::{PROXY_PORT, Stream};

const PATIENCE: Duration = Duration::from_secs(30);
/// Behind a company proxy, the resolver may not answer for outside names at all.
const RESOLVER_PATIENCE: Duration = Duration::from_secs(2);
/// How long one address gets before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);
/// Of each family. Each that is tried holds a socket.
const MAX_ADDRESSES: usize = 4;

/// What a connection is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Tunnel,
    /// A tunnel for a direct connection, which has found no server in the sandbox.
    Direct,
    Https,
    Http,
}

/// An open connection towards a target.
pub(super) struct Connection {
    pub stream: Stream,
    pub way: Way,
}

/// The route that a connection takes.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Way {
    Direct {
        is_loopback: bool,
    },
    /// The stream ends at the target.
    Tunnelled,
    /// The stream ends at the company's proxy, which wants whole URLs and this credential.
    Relayed(Option<HeaderValue>),
    /// To a server that the script itself runs.
    Inside,
}

impl Way {
    /// For the log, which must not get the credential.
    fn name(&self) -> &'static str {
        match self {
            Self::Direct { .. } => "direct",
            Self::Tunnelled | Self::Relayed(_) => "through the company's proxy",
            Self::Inside => "back into the sandbox",
        }
    }
}

impl Run {
    /// Connects to `target` if that is allowed, and records what came of it.
    pub(super) async fn open(&self, target: &Target, purpose: Use) -> Result<Connection, ConnectionOutcome> {
        let span = debug_span!("connect", grant = self.proxy.grant_for(target), port = target.port, ?purpose);
        let opened = self.open_and_record(target, purpose).instrument(span.clone()).await;
        match &opened {
            Ok(Connection { way, .. }) => {
                debug!(parent: &span, outcome = "reached", way = way.name(), "the proxy decided")
            }
            Err(outcome) => debug!(parent: &span, outcome = outcome.summary(), "the proxy decided"),
        }
        opened
    }

    async fn open_and_record(&self, target: &Target, purpose: Use) -> Result<Connection, ConnectionOutcome> {
        if !self.proxy.has_room_for(target) {
            return Err(ConnectionOutcome::Failed(
                "this run has reached too many hosts to record another".into(),
            ));
        }
        let opened = match timeout(PATIENCE, self.route(target, purpose)).await {
            Ok(Err(outcome))
                if target.is_loopback()
                    && target.port != PROXY_PORT
                    && matches!(purpose, Use::Tunnel | Use::Http) =>
            {
                let inside = self.gateway.dial(target.port).await;
                inside.map(|stream| Connection { stream, way: Way::Inside }).ok_or(outcome)
            }
            Ok(opened) => opened,
            Err(_) => Err(ConnectionOutcome::Failed("it did not answer in time".into())),
        };
        match &opened {
            Ok(Connection { way: Way::Inside, .. }) => self.proxy.note_own_port(target.port),
            Ok(_) => self.proxy.record(target, ConnectionOutcome::Reached),
            Err(outcome) => self.proxy.record(target, outcome.clone()),
        }
        opened
    }

    async fn route(&self, target: &Target, purpose: Use) -> Result<Connection, ConnectionOutcome> {
        let scheme = if purpose == Use::Http { "http" } else { "https" };
        let company = match format!("{scheme}://{target}/").parse::<Uri>() {
            Ok(address) if !target.is_loopback() => self.proxy.company.intercept(&address),
            _ => None,
        };
        let addresses = self.resolve(target, company.is_some()).await?;
        let admitted =
            rule::admit(&self.proxy.hosts, target, &addresses).map_err(ConnectionOutcome::Blocked)?;
        let Connection { stream, way } = match company {
            Some(company) => self
                .through(&company, target, purpose)
                .await
                .map_err(|cause| ConnectionOutcome::Failed(format!("the company's proxy failed: {cause}")))?,
            None => {
                let stream = first_of(admitted).await?;
                let is_loopback = stream.peer_addr()?.ip().is_loopback();
                Connection { stream: Box::new(stream), way: Way::Direct { is_loopback } }
            }
        };
        let stream = if purpose == Use::Https {
            self.proxy.roots()?.connect(&target.name(), stream).await?
        } else {
            stream
        };
        Ok(Connection { stream, way })
    }

    async fn resolve(&self, target: &Target, has_company: bool) -> Result<Vec<IpAddr>, ConnectionOutcome> {
        if let Some(addresses) = target.known_addresses() {
            return Ok(addresses);
        }
        if !rule::may_resolve(&self.proxy.hosts, target) {
            return Err(ConnectionOutcome::Blocked(Block::Ungranted));
        }
        // Outside the resolver's time, or a script could make its lookups look unanswered and so go unchecked.
        let permit = self.lookups.clone().acquire_owned().await.map_err(io::Error::other)?;
        let lookup = look_up(target.name(), permit).instrument(debug_span!("resolve"));
        if has_company {
            return Ok(timeout(RESOLVER_PATIENCE, lookup)
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default());
        }
        Ok(lookup.await?)
    }

    /// It is given the name, by which such proxies filter, and so resolves it once more.
    async fn through(&self, company: &Intercept, target: &Target, purpose: Use) -> io::Result<Connection> {
        let is_secure = match company.uri().scheme_str() {
            Some("https") => true,
            Some("http") | None => false,
            Some(other) => {
                return Err(io::Error::other(format!("only http and https proxies work, not {other}")));
            }
        };
        let name = company.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let port = company.uri().port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let mut stream: Stream = Box::new(first_of(lookup_host((name, port)).await?.collect()).await?);
        if is_secure {
            stream = self.proxy.roots()?.connect(name, stream).await?;
        }
        let credential = company.basic_auth().cloned();
        if purpose == Use::Http {
            return Ok(Connection { stream, way: Way::Relayed(credential) });
        }
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        self.spawn(connection.with_upgrades());
        let mut request = Request::connect(target.to_string()).header(HOST, target.to_string());
        if let Some(credential) = credential {
            request = request.header(PROXY_AUTHORIZATION, credential);
        }
        let request = request.body(Empty::<bytes::Bytes>::new()).map_err(io::Error::other)?;
        let reply = sender.send_request(request).await.map_err(io::Error::other)?;
        if !reply.status().is_success() {
            return Err(io::Error::other(format!("it answered {}", reply.status())));
        }
        let tunnel = hyper::upgrade::on(reply).await.map_err(io::Error::other)?;
        Ok(Connection { stream: Box::new(TokioIo::new(tunnel)), way: Way::Tunnelled })
    }
}

/// A lookup cannot be cancelled, so it gets a thread of its own and none of those that all runs share.
async fn look_up(name: String, permit: OwnedSemaphorePermit) -> io::Result<Vec<IpAddr>> {
    let (sender, answer) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        _ = sender.send((name, 0).to_socket_addrs());
        drop(permit);
    })?;
    Ok(answer.await.map_err(io::Error::other)??.map(|place| place.ip()).collect())
}

/// The first address to answer, so that a broken route for one family costs little.
async fn first_of(mut addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut counts = [0; 2];
    addresses.retain(|address| {
        let count = &mut counts[usize::from(address.is_ipv6())];
        *count += 1;
        *count <= MAX_ADDRESSES
    });
    let (mut ahead, mut attempts) = (addresses.into_iter(), JoinSet::new());
    let mut failure = io::Error::other("its name has no address");
    loop {
        if let Some(address) = ahead.next() {
            attempts.spawn(TcpStream::connect(address));
        }
        tokio::select! {
            ended = attempts.join_next() => match ended {
                Some(Ok(Ok(stream))) => return stream.set_nodelay(true).map(|()| stream),
                Some(Ok(Err(cause))) => failure = cause,
                _ => return Err(failure),
            },
            () = sleep(HEAD_START), if ahead.len() > 0 => {}
        }
    }
}
