//! The egress proxy: a sandbox's only way out. It serves one sandbox, in the supervisor's process, on a listener
//! that was made inside the sandbox, so nothing else on the machine can use it.

mod address;
mod forward;
mod route;
mod rule;
mod swap;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug};

use self::forward::Client;
use self::rule::Target;
#[cfg(target_os = "linux")]
pub(crate) use self::rule::is_host_name;
pub use self::rule::{Block, HostRule};
pub use self::swap::BoundSecret;
use self::tls::{Authority, Roots};
use crate::{Gateway, Masks};

/// The body of a reply to the sandbox.
type Body = http_body_util::combinators::BoxBody<bytes::Bytes, io::Error>;

/// Marks a `CONNECT` that stands for a direct connection of the program's.
pub(crate) const DIRECT_HEADER: &str = "skillcell-direct";
/// Further connections wait.
const MAX_CONNECTIONS: usize = 128;
/// For each side of a connection. It is also the most that the head of a request or a reply can have.
const BUFFER_BYTES: usize = 32 << 10;
/// Names that are being resolved at once. Further ones wait.
const MAX_LOOKUPS: usize = 32;
/// For all the copies of secrets that requests under way have needed.
const MAX_SECRET_COPY_BYTES: usize = 8 << 20;
/// How many hosts one run can reach. Each is recorded.
const MAX_REACHED: usize = 800;
/// How many others are recorded.
const MAX_MISSED: usize = 100;

/// How the user's own programs reach the network.
#[derive(Clone, Default)]
pub struct Outside {
    pub http_proxy: String,
    pub https_proxy: String,
    pub no_proxy: String,
    /// Certificates that are trusted besides the system's.
    pub certificate_files: Vec<PathBuf>,
}

/// What came of the attempts to reach one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConnectionOutcome {
    Reached,
    Blocked(Block),
    Failed(String),
}

impl ConnectionOutcome {
    /// As the audit trail has it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Reached => "reached",
            Self::Blocked(_) => "blocked",
            Self::Failed(_) => "failed",
        }
    }

    /// For the log. It leaves out the cause of a failure, which can quote the host's name.
    fn summary(&self) -> &'static str {
        match self {
            Self::Reached => "reached",
            Self::Blocked(Block::Ungranted) => "blocked: not granted",
            Self::Blocked(Block::Private(_)) => "blocked: leads to a private address",
            Self::Blocked(Block::Forbidden) => "blocked: can never be granted",
            Self::Failed(_) => "failed",
        }
    }
}

impl From<io::Error> for ConnectionOutcome {
    fn from(cause: io::Error) -> Self {
        Self::Failed(cause.to_string())
    }
}

/// The hosts that were tried, each with its outcome and any remark.
type Attempts = BTreeMap<Target, (ConnectionOutcome, Option<String>)>;

/// What a sandbox has tried to reach. Each host is written `host:port`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub connections: Vec<(String, ConnectionOutcome)>,
    /// What went wrong with hosts that were reached.
    pub remarks: Vec<(String, String)>,
}

/// One sandbox's proxy: what it may reach, its bound secrets, and the record of what it tried.
pub struct Proxy {
    hosts: Vec<HostRule>,
    secrets: Vec<BoundSecret>,
    /// From each secret back to its placeholder.
    masks: Masks,
    company: Matcher,
    certificate_files: Vec<PathBuf>,
    roots: OnceLock<Roots>,
    authority: Option<Arc<Authority>>,
    /// Each with what else is worth knowing.
    connections: Arc<Mutex<Attempts>>,
    /// The ports that the script has listened on.
    own_ports: Arc<Mutex<BTreeSet<u16>>>,
    /// Each direct connection has a receiver for as long as the script may have more to send on it.
    sending: watch::Sender<()>,
}

impl Proxy {
    pub fn new(hosts: Vec<HostRule>, secrets: Vec<BoundSecret>, outside: Outside) -> io::Result<Self> {
        let mut masks = Masks::default();
        for secret in &secrets {
            masks.add(secret.value.expose_secret(), &secret.placeholder);
        }
        Ok(Self {
            authority: (!secrets.is_empty())
                .then(Authority::new)
                .transpose()
                .map_err(io::Error::other)?
                .map(Arc::new),
            company: Matcher::builder()
                .http(outside.http_proxy)
                .https(outside.https_proxy)
                .no(outside.no_proxy)
                .build(),
            certificate_files: outside.certificate_files,
            roots: OnceLock::new(),
            connections: Arc::default(),
            own_ports: Arc::default(),
            sending: watch::Sender::default(),
            hosts,
            secrets,
            masks,
        })
    }

    /// Takes the place of `earlier`, with its record, and with the authority that running programs trust.
    #[must_use]
    pub fn after(self, earlier: &Self) -> Self {
        Self {
            authority: earlier.authority.clone().or(self.authority),
            connections: earlier.connections.clone(),
            own_ports: earlier.own_ports.clone(),
            sending: earlier.sending.clone(),
            ..self
        }
    }

    /// What the sandbox should trust, as PEM; empty if it can reach nothing. Reads files.
    pub fn certificates(&self) -> io::Result<String> {
        Ok(if self.hosts.is_empty() {
            String::new()
        } else {
            self.roots()?.bundle(self.authority.as_deref())
        })
    }

    /// All that has been recorded. A script that waited for its own server has tried no host.
    pub fn traffic(&self) -> Traffic {
        let attempts = self.recorded().clone();
        self.sum_up(attempts)
    }

    /// The same, and the record starts anew.
    pub fn take_traffic(&self) -> Traffic {
        let attempts = std::mem::take(&mut *self.recorded());
        self.sum_up(attempts)
    }

    fn sum_up(&self, attempts: Attempts) -> Traffic {
        let (own_ports, mut traffic) = (crate::locked(&self.own_ports), Traffic::default());
        for (target, (outcome, remark)) in attempts {
            if outcome == ConnectionOutcome::Reached {
                traffic.remarks.extend(remark.map(|remark| (target.to_string(), remark)));
            } else if target.is_loopback() && own_ports.contains(&target.port) {
                continue;
            }
            traffic.connections.push((target.to_string(), outcome));
        }
        traffic
    }

    pub(crate) fn note_own_port(&self, port: u16) {
        crate::locked(&self.own_ports).insert(port);
    }

    /// Whether a request with a bound secret could go to this port of the user's loopback.
    pub(crate) fn may_bring_secret_to(&self, port: u16) -> bool {
        !self.secrets.is_empty() && rule::opens_loopback(&self.hosts, port)
    }

    /// Waits until all that the script wrote to its direct connections has been passed on, as a kernel would.
    pub(crate) async fn flushed(&self) {
        self.sending.closed().await;
    }

    /// Gives each connection to the proxy that is `current`. It never returns, and dropping it closes every connection.
    pub(crate) async fn serve(current: watch::Receiver<Arc<Self>>, gateway: Arc<dyn Gateway>) {
        let proxy = current.borrow().clone();
        debug!(
            granted_hosts = proxy.hosts.len(),
            bound_secrets = proxy.secrets.len(),
            "the proxy is serving"
        );
        let first = Run {
            proxy,
            gateway,
            lookups: Semaphore::new(MAX_LOOKUPS).into(),
            secret_copies: Semaphore::new(MAX_SECRET_COPY_BYTES).into(),
            ended: CancellationToken::new(),
        };
        let (_guard, permits) = (first.ended.clone().drop_guard(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            match first.gateway.accept().await {
                Ok(stream) => {
                    let run = Arc::new(Run { proxy: current.borrow().clone(), ..first.clone() });
                    run.spawn(Client::new(run.clone(), permit).serve(stream));
                }
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    fn roots(&self) -> io::Result<&Roots> {
        match self.roots.get() {
            Some(roots) => Ok(roots),
            None => Roots::load(&self.certificate_files).map(|roots| self.roots.get_or_init(|| roots)),
        }
    }

    fn recorded(&self) -> MutexGuard<'_, Attempts> {
        crate::locked(&self.connections)
    }

    /// The grant that covers `target`. The log shows this and never the name, in which a script can put a secret.
    fn grant_for(&self, target: &Target) -> String {
        self.hosts.iter().find(|rule| rule.matches(target)).map_or_else(|| "none".into(), ToString::to_string)
    }

    fn was_reached(&self, target: &Target) -> bool {
        matches!(self.recorded().get(target), Some((ConnectionOutcome::Reached, _)))
    }

    fn has_room_for(&self, target: &Target) -> bool {
        self.was_reached(target)
            || self.recorded().values().filter(|(outcome, _)| *outcome == ConnectionOutcome::Reached).count()
                < MAX_REACHED
    }

    /// Nothing that comes later can hide that a host was reached.
    fn record(&self, target: &Target, outcome: ConnectionOutcome) {
        let mut connections = self.recorded();
        let has_room = outcome == ConnectionOutcome::Reached
            || connections.values().filter(|(outcome, _)| *outcome != ConnectionOutcome::Reached).count()
                < MAX_MISSED;
        match connections.get_mut(target) {
            Some((ConnectionOutcome::Reached, _)) => {}
            Some((known, _)) => *known = outcome,
            None if has_room => _ = connections.insert(target.clone(), (outcome, None)),
            None => {}
        }
    }

    fn remark(&self, target: &Target, remark: &str) {
        self.recorded()
            .entry(target.clone())
            .and_modify(|(_, known)| _ = known.get_or_insert_with(|| remark.into()));
    }
}

/// What the connections of a proxy share while it is serving.
#[derive(Clone)]
struct Run {
    proxy: Arc<Proxy>,
    gateway: Arc<dyn Gateway>,
    lookups: Arc<Semaphore>,
    secret_copies: Arc<Semaphore>,
    ended: CancellationToken,
}

impl Run {
    /// A connection's failure is its client's to notice.
    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(work).in_current_span());
    }
}
