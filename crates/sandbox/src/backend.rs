//! The interface between the supervisor and a kind of sandbox.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Guarding, Guards, Journals, Machine, Spec};

/// Any stream of bytes that can be read.
pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
/// Any stream of bytes that can be written.
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// A kind of sandbox that programs can be started in.
#[async_trait]
pub trait Backend: Send + Sync {
    /// What holds for every sandbox that [`Backend::open`] returns.
    fn guarantees(&self) -> &[Guarantee];

    /// Makes a whole trial launch, and says how each protection is enforced on this machine.
    async fn probe(&self) -> Result<Probe, Error>;

    /// Makes a sandbox with the spec's limits, network and mounts. It starts no program.
    async fn open(&self, spec: &Spec) -> Result<Box<dyn Sandbox>, Error>;

    /// A run with the limits, network and private paths of this spec may come soon. It does not wait for the sandbox.
    fn expect(&self, _like: &Spec) {}

    /// Whether it can start a program [ahead of its run](Spec::is_spare): in a sandbox that `lasts`, or in one of its own.
    fn has_spares(&self, _lasts: bool) -> bool {
        false
    }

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

/// One sandbox. Dropping it ends all its processes.
///
/// Unless its spec [lasts](Spec::lasting), it takes one program, with that same spec, and ends with it.
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// The kind of boundary, for people and logs. Decisions use [`Backend::guarantees`].
    fn isolation(&self) -> &'static str;

    /// There is one if the network is [`Proxied`](crate::Network::Proxied).
    fn gateway(&self) -> Option<Arc<dyn Gateway>>;

    /// Starts a program with the spec's arguments, variables and mounts. The limits and the network are the sandbox's.
    async fn spawn(&self, spec: &Spec) -> Result<Process, Error>;

    async fn status(&self) -> Result<Status, Error>;

    /// Changes the guards of watched binds, for every program. Only [`Guarding::Replace`] returns any journal.
    async fn guard(&self, guards: Guards, how: Guarding) -> Result<Journals, Error>;

    /// What is at this path from the top of the private `/tmp`. No link is followed. The inner error says why it is not.
    async fn read_tmp(&self, path: &str) -> Result<Result<TmpEntry, String>, Error>;

    /// Returns once it has ended, as it does by itself at a limit.
    async fn ended(&self) -> Result<Exit, Error>;

    /// Sends `SIGTERM`, and kills what is left after `grace`. Writable mounts then hold all that was written.
    async fn close(&self, grace: Duration) -> Result<(), Error>;
}

/// What goes on in a sandbox that lasts. Its programs chose every text in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The command line of each process, the oldest first.
    pub commands: Vec<String>,
    /// The latest that was written to the streams of programs that have exited.
    pub output: String,
}

/// A file or folder in a sandbox's `/tmp`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TmpEntry {
    File(Vec<u8>),
    /// The first files under it with their sizes, by their paths from it, and whether there may be more.
    Folder(Vec<(String, u64)>, bool),
}

/// A program that is running in a sandbox, with its streams. They end when it does, whatever it leaves running.
pub struct Process {
    pub stdin: Writer,
    pub stdout: Reader,
    pub stderr: Reader,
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

/// The handle by which a running program is awaited or killed. Dropping this before it has exited kills it.
#[async_trait]
pub trait Control: Send {
    /// Unless the sandbox lasts, no process is left once it returns. Safe to cancel and call again.
    async fn wait(&mut self) -> Result<Exit, Error>;

    /// Ends the program and all that it has started, and nothing else.
    async fn kill(&mut self);

    /// For a spare program in a sandbox of its own, once it is ready. Returns the bytes of memory that it holds. Until it is
    /// released, it is ended if it takes much more, and cannot write to its home either.
    async fn rest(&mut self) -> Option<u64> {
        None
    }

    /// Makes a spare program an ordinary one, with this much time. False if it has ended.
    async fn release(&mut self, _lifetime: Option<Duration>) -> bool {
        false
    }

    /// It is known once [`Control::wait`] has returned.
    fn leftovers(&mut self) -> Leftovers;

    /// The last call, however the run ended. Once it returns, writable mounts hold what the program wrote,
    /// unless that passed a limit.
    async fn finish(self: Box<Self>) -> Result<Option<Limit>, Error> {
        Ok(None)
    }
}

/// What a program has left: examples of what was thrown away with its sandbox, or what goes on in one that lasts. The
/// program chose every text in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftovers {
    /// The names of the processes that were still running when the program exited.
    pub processes: Vec<String>,
    /// Files in the private home, from its top. A sandbox that lasts has these too.
    pub home: Vec<String>,
    /// The same for `/tmp`.
    pub tmp: Vec<String>,
    /// In a sandbox that lasts, the ports that are listening.
    pub listening: Vec<u16>,
    /// There too, the part of [`Status::output`] that no earlier program's leftovers had.
    pub output: String,
    /// In a remote one, the first change of earlier programs that could not be made on the host.
    pub refused: Option<String>,
    /// When such a sandbox ends, what its journals still hold.
    pub journals: Journals,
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
