//! The interface to an engine: Docker or Podman, Kubernetes, or E2B.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use skillcell_sandbox::{Error, Limits, Reader, Writer};
use tokio::io::{BufReader, DuplexStream};
use tokio::sync::oneshot;

/// Where every image has this program.
pub(crate) const PROGRAM: &str = "/usr/local/bin/skillcell";
pub(crate) const REBUILD: &str = "Build the image with this skillcell: `skillcell image build`.";

/// The labels by which a sandbox is found again. Names and values are of lower-case letters, digits and hyphens.
pub type Labels = BTreeMap<String, String>;

/// A service that makes, lists and removes sandboxes, and starts the guest in one.
#[async_trait]
pub trait Engine: Send + Sync {
    /// As a result's `isolation` shows it.
    fn name(&self) -> &'static str;

    /// Stands for what a new sandbox would be made from, and how.
    async fn image(&self) -> Result<String, Error>;

    /// Whether [`Order::allows_namespaces`] changes anything.
    fn can_allow_namespaces(&self) -> bool {
        false
    }

    /// Returns its id once the guest can be started in it. If it fails, nothing is left.
    async fn create(&self, order: &Order) -> Result<String, Error>;

    /// Those that have all of these labels.
    async fn list(&self, labels: &Labels) -> Result<Vec<Listed>, Error>;

    /// Starts the guest, after resuming the sandbox if it is paused.
    async fn attach(&self, id: &str) -> Result<Attached, Fault>;

    /// Lets the lease end this long from now, where the engine keeps it and not the sandbox itself.
    async fn renew(&self, _id: &str, _lease: Duration) {}

    /// Keeps unused sandboxes ready for orders like this one, until it is dropped.
    async fn keep_warm(&self, _order: &Order) {}

    /// It is no fault if it is already gone.
    async fn remove(&self, id: &str) -> Result<(), Error>;
}

/// A request to an engine for a new sandbox.
#[derive(Clone, Debug)]
pub struct Order {
    pub labels: Labels,
    /// For the whole sandbox, with room for the guest.
    pub limits: Limits,
    /// How long it may go unused.
    pub lease: Duration,
    pub is_reused: bool,
    /// Lift the engine's own filters that keep the launcher from making namespaces.
    pub allows_namespaces: bool,
}

/// The label that says whose a sandbox is.
pub(crate) const OWNER: &str = "skillcell-owner";

/// One sandbox in an engine's listing.
#[derive(Clone, Debug)]
pub struct Listed {
    pub id: String,
    pub state: State,
}

/// Where a sandbox is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    /// It is starting for the warm pool, so no run waits for it.
    Warming,
    Running,
    /// It is running, and so near the end that its engine sets that it gets no further run.
    Retiring,
    Paused,
    /// Its lease has run out, or it has stopped.
    Ended,
}

/// The guest's standard streams.
pub struct Attached {
    pub input: Writer,
    pub output: Reader,
    /// Why the output ended, in the guest's or the engine's words.
    pub complaint: oneshot::Receiver<String>,
}

/// The engine's ends of an [`Attached`]. When `input` ends, the guest's must be closed.
pub struct Far {
    pub input: BufReader<DuplexStream>,
    pub output: DuplexStream,
    pub complain: oneshot::Sender<String>,
}

impl Attached {
    pub fn pair() -> (Self, Far) {
        const ROOM: usize = 1 << 20;
        let ((input, far_input), (output, far_output)) = (tokio::io::duplex(ROOM), tokio::io::duplex(ROOM));
        let (complain, complaint) = oneshot::channel();
        let far = Far { input: BufReader::with_capacity(ROOM, far_input), output: far_output, complain };
        (Self { input: Box::new(input), output: Box::new(output), complaint }, far)
    }
}

/// An error with all that led to it, since a client's own message seldom says what happened.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Why the guest could not be reached in a sandbox.
#[derive(Debug)]
pub enum Fault {
    /// The sandbox no longer exists, so another can take its place.
    Gone,
    /// It may work later, so the sandbox is kept.
    Passing(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Passing(error)
    }
}
