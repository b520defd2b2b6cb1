//! The interface between the supervisor and a kind of sandbox.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Machine, Spec};

/// Any stream of bytes that can be read.
pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
/// Any stream of bytes that can be written.
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// A kind of sandbox that programs can be started in.
#[async_trait]
pub trait Backend: Send + Sync {
    /// What holds for every sandbox that [`Backend::start`] returns.
    fn guarantees(&self) -> &[Guarantee];

    /// Makes a whole trial launch, and says how each protection is enforced on this machine.
    async fn probe(&self) -> Result<Probe, Error>;

    async fn start(&self, spec: &Spec) -> Result<Process, Error>;

    /// A run with the limits, network and private paths of this spec may come soon. It returns at once.
    fn expect(&self, _like: &Spec) {}

    /// Removes what sandboxes of killed processes left behind.
    async fn sweep(&self);

    /// Where programs run; `None` if that is here, with this machine's files and network at hand.
    async fn machine(&self) -> Result<Option<Arc<Machine>>, Error> {
        Ok(None)
    }

    /// Gives up the idle sandboxes that are kept for this session, or for any.
    async fn release(&self, _session: Option<&str>) {}

    /// Keeps unused sandboxes ready for runs with these limits, until it is dropped. Most backends return at once.
    async fn keep_warm(&self, _limits: crate::Limits) {}
}

/// The means by which the launcher confines a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tier {
    Namespaces,
    /// Landlock and seccomp, with a tracer in place of namespaces.
    Landlock,
}

impl Tier {
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
        }
    }
}

/// A promise that the conformance suite checks from inside the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guarantee {
    /// Only the spec's mounts, variables and the system's programs are visible, with the access given.
    Files,
    Guards,
    Network,
    /// Host processes are out of reach, and no process outlives the run or its supervisor.
    ProcessTree,
    MemoryLimit,
    ProcessLimit,
    DiskLimit,
    CpuLimit,
}

impl Guarantee {
    pub const ALL: [Self; 8] = {
        use Guarantee::*;
        [Files, Guards, Network, ProcessTree, MemoryLimit, ProcessLimit, DiskLimit, CpuLimit]
    };
}

/// What a trial launch found out about a backend.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub isolation: String,
    /// Of the launcher, here or inside a remote sandbox.
    pub tier: Tier,
    pub findings: Vec<Finding>,
    /// Why a stronger kind of sandbox did not start.
    pub refusal: Option<Error>,
}

/// One protection, and whether it is enforced here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub name: String,
    pub enforced: bool,
    pub detail: String,
}

/// A program that is running in a sandbox, with its streams.
pub struct Process {
    /// The kind of boundary, for people and logs. Decisions use [`Backend::guarantees`].
    pub isolation: &'static str,
    pub stdin: Writer,
    pub stdout: Reader,
    pub stderr: Reader,
    /// There is one if the network is [`Proxied`](crate::Network::Proxied).
    pub gateway: Option<Box<dyn Gateway>>,
    pub control: Box<dyn Control>,
}

/// A stream that can be both read and written.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// One connection, of any kind.
pub type Stream = Box<dyn Duplex>;

/// A sandbox's loopback, as the proxy reaches it.
#[async_trait]
pub trait Gateway: Send + Sync {
    /// The next connection to the proxy's port.
    async fn accept(&self) -> std::io::Result<Stream>;

    /// A connection to a server that the program itself runs, if there is one on this port.
    async fn dial(&self, port: u16) -> Option<Stream>;

    /// Waits until the ports that the program listens on have changed. `None` once the sandbox has ended.
    async fn next_ports(&self) -> Option<Vec<u16>>;
}

/// The handle by which a running program is awaited or killed. Dropping this ends the whole process tree.
#[async_trait]
pub trait Control: Send {
    /// Returns once no process of the tree is left. Safe to cancel and call again.
    async fn wait(&mut self) -> Result<Exit, Error>;

    async fn kill(&mut self);

    /// It is known once [`Control::wait`] has returned.
    fn leftovers(&mut self) -> Leftovers;

    /// The last call, however the run ended. Once it returns, writable mounts hold what the program wrote,
    /// unless that passed a limit.
    async fn finish(self: Box<Self>) -> Result<Option<Limit>, Error> {
        Ok(None)
    }
}

/// Examples of what was thrown away with a sandbox. The program chose every text in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftovers {
    /// The names of the processes that were still running when the program exited.
    pub processes: Vec<String>,
    /// Files in the private home, from its top.
    pub home: Vec<String>,
    /// The same for `/tmp`.
    pub tmp: Vec<String>,
}

/// How a program ended, as its sandbox reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// As a shell reports it: 128 plus the number for a signal.
    Code(i32),
    Exceeded(Limit),
    /// It outlived [`Spec::lifetime`].
    Expired,
}

impl Exit {
    /// By SIGKILL, which is how a sandbox ends its program.
    pub const KILLED: Self = Self::Code(137);
}

/// A resource that a run can use too much of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Processes,
    Disk,
}

/// The sandbox could not be set up, or was lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: String,
    pub fix: String,
}

impl Error {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}
