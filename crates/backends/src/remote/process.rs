//! The backend's half of one run: files out, the program, files back.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use skillcell_sandbox::{
    Access, Control, Error, Exit, Gateway, Guard, Leftovers, Limit, Mount, Network, Process, Spec, Stream,
    Tier,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tracing::{Instrument, debug, debug_span};

use super::connection::Connection;
use super::sandbox::Sandbox;
use crate::sync::{self, Folder, Holdings, Listing};
use crate::wire::{Kind, Link, Request, Wire};
use crate::{blocking, name_for};

/// Of a folder that is not fixed.
const MAX_FOLDER_BYTES: u64 = 8 << 30;

/// A host folder that is to be copied into the sandbox.
pub(super) struct Bind {
    /// With no link in it.
    source: PathBuf,
    guards: Vec<Guard>,
    access: Access,
    /// What the guest knows it by.
    name: PathBuf,
    folder: Folder,
    /// A fixed folder is listed only if the guest lacks it.
    listing: Option<Listing>,
}

/// Looks at what would be sent, before a sandbox is made for it.
pub(super) async fn survey(spec: &Spec) -> Result<Vec<Bind>, Error> {
    let mounts = spec.mounts.clone();
    let binds = move || {
        let binds =
            mounts.into_iter().filter_map(|mount| {
                let Mount::Bind { source, target, access, guards, is_exact } = mount else { return None };
                let real = if is_exact { Ok(source.clone()) } else { source.canonicalize() };
                let bind = real.and_then(|real| Bind::new(real, &target, access, guards));
                Some(bind.map_err(|cause| {
                    io::Error::other(format!("could not send {}: {cause}", source.display()))
                }))
            });
        binds.collect()
    };
    let fix = "A remote sandbox gets a copy of the whole workspace. Use a smaller folder that you can read, or a session.";
    blocking(binds).await.map_err(|cause| Error::new(cause.to_string(), fix))
}

impl Bind {
    fn new(source: PathBuf, target: &Path, access: Access, guards: Vec<Guard>) -> io::Result<Self> {
        let (folder, top) = (Folder::open_exactly(&source, &guards)?, source.metadata()?);
        let listing = (access != Access::Fixed).then(|| folder.list()).transpose()?;
        if listing.as_ref().is_some_and(|listing| sync::bytes_in(listing) > MAX_FOLDER_BYTES) {
            return Err(io::Error::other(format!("it holds over {} GiB", MAX_FOLDER_BYTES >> 30)));
        }
        // A fixed folder's path holds its digest. An environment can be built anew under the same one.
        let build = listing.is_none().then(|| (top.ino(), top.mtime(), top.mtime_nsec()));
        let name =
            [name_for(&(&source, target, build)).into()].into_iter().chain(folder.only.clone()).collect();
        Ok(Self { source, guards, access, name, folder, listing })
    }
}

pub(super) async fn start(
    sandbox: Sandbox,
    mut connection: Connection,
    spec: &Spec,
    binds: Vec<Bind>,
    tier: Option<Tier>,
) -> Result<Process, Error> {
    let set_up = send_run(&mut connection, spec, binds, tier).instrument(debug_span!("send_folders"));
    let set_up = match set_up.await {
        Ok(set_up) => set_up,
        Err(cause) => Err(Error::new(
            format!("the sandbox failed before the run: {}", connection.explain(&cause).await),
            "Run it again.",
        )),
    };
    let (mut wire, [stdin, stdout, stderr], mut binds) = match set_up {
        Ok(parts) => parts,
        Err(error) => {
            drop(connection);
            sandbox.give_up().await;
            return Err(error);
        }
    };
    binds.retain(|bind| bind.access == Access::Writable);
    // A program may rewrite all that it was given, and add up to its limit.
    let given = binds.iter().flat_map(|bind| &bind.listing).map(sync::bytes_in).sum();
    let room = spec.limits.disk_bytes.unwrap_or(u64::MAX).saturating_add(given);
    let gateway = (spec.network == Network::Proxied).then(|| {
        Box::new(Tunnel { link: connection.link.clone(), ports: Mutex::default() }) as Box<dyn Gateway>
    });
    let isolation = sandbox.engine.name();
    let waiting =
        tokio::task::spawn_blocking(move || wire.receive().map(|(exit, leftovers)| (wire, exit, leftovers)));
    let binds = binds.into_iter().map(|bind| (bind.source, bind.guards)).collect();
    let control = Box::new(Going { sandbox, connection, waiting, ended: None, binds, room });
    Ok(Process {
        isolation,
        stdin: Box::new(stdin),
        stdout: Box::new(stdout),
        stderr: Box::new(stderr),
        gateway,
        control,
    })
}

/// Sends the spec and whatever the guest lacks of its folders. The inner error is the guest's.
async fn send_run(
    connection: &mut Connection,
    spec: &Spec,
    mut binds: Vec<Bind>,
    tier: Option<Tier>,
) -> io::Result<Result<(Wire, [Stream; 3], Vec<Bind>), Error>> {
    let request = Request::Run(spec_for_guest(spec, &binds).into(), tier);
    let (mut wire, streams) = connection.streams().await?;
    blocking(move || {
        wire.send(&request)?;
        for (bind, holdings) in binds.iter_mut().zip(wire.receive::<Vec<Option<Holdings>>>()?) {
            let Some(holdings) = holdings else { continue };
            let listing = bind.listing.take().map_or_else(|| bind.folder.list(), Ok)?;
            debug!(access = ?bind.access, entries = listing.len(), bytes = sync::bytes_in(&listing), entries_there = holdings.len(), "syncing a folder");
            sync::send(&mut wire, &mut bind.folder, bind.listing.insert(listing), &holdings)?;
        }
        Ok(wire.receive::<Result<(), Error>>()?.map(|()| (wire, streams, binds)))
    })
    .await
}

/// The spec with the guest's name for each folder in place of the host's path.
fn spec_for_guest(spec: &Spec, binds: &[Bind]) -> Spec {
    let mut theirs = Spec { reuse: None, ..spec.clone() };
    let mut names = binds.iter().map(|bind| &bind.name);
    for mount in &mut theirs.mounts {
        if let Mount::Bind { source, is_exact, .. } = mount
            && let Some(name) = names.next()
        {
            (*source, *is_exact) = (name.clone(), false);
        }
    }
    theirs
}

/// The guest's report of the program's end, with the stream on which the files come back.
type Ended = io::Result<(Wire, Result<Exit, Error>, Leftovers)>;

/// The [`Control`] of a program that runs in a remote sandbox.
struct Going {
    sandbox: Sandbox,
    connection: Connection,
    waiting: JoinHandle<Ended>,
    ended: Option<Ended>,
    /// The writable ones.
    binds: Vec<(PathBuf, Vec<Guard>)>,
    room: u64,
}

#[async_trait]
impl Control for Going {
    /// A lost sandbox counts as killed here, and `finish` says why.
    async fn wait(&mut self) -> Result<Exit, Error> {
        if self.ended.is_none() {
            self.ended = Some((&mut self.waiting).await.unwrap_or_else(|cause| Err(cause.into())));
        }
        Ok(if let Some(Ok((_, Ok(exit), _))) = &self.ended { *exit } else { Exit::KILLED })
    }

    async fn kill(&mut self) {
        self.connection.kill.notify_one();
    }

    fn leftovers(&mut self) -> Leftovers {
        if let Some(Ok((.., leftovers))) = &mut self.ended {
            std::mem::take(leftovers)
        } else {
            Leftovers::default()
        }
    }

    async fn finish(mut self: Box<Self>) -> Result<Option<Limit>, Error> {
        self.wait().await?;
        let Self { sandbox, mut connection, ended, binds, room, .. } = *self;
        let finished = match ended.unwrap_or(Err(io::ErrorKind::NotConnected.into())) {
            Err(cause) => Err(Error::new(
                format!("it was lost during the run: {}", connection.explain(&cause).await),
                "The workspace is as it was before the run. Run it again, which makes a new sandbox if need be.",
            )),
            Ok((wire, exit, _)) => match blocking(move || take_back(wire, &binds, room))
                .instrument(debug_span!("receive_folders"))
                .await
            {
                Ok(None) => exit.map(|_| None),
                Err(cause) if cause.kind() == io::ErrorKind::QuotaExceeded => Ok(Some(Limit::Disk)),
                Ok(Some(cause)) => Err(incomplete(&cause)),
                Err(cause) => Err(incomplete(&connection.explain(&cause).await)),
            },
        };
        drop(connection);
        sandbox.give_up().await;
        finished
    }
}

fn incomplete(cause: &str) -> Error {
    Error::new(
        format!("the script ran, but not all of its files came back: {cause}"),
        "Look at the workspace, its permissions and its free space.",
    )
}

/// Returns the first change that could not be made. Guards are looked up anew, as their files may have been replaced.
fn take_back(mut wire: Wire, binds: &[(PathBuf, Vec<Guard>)], mut room: u64) -> io::Result<Option<String>> {
    let (mut stamps, mut failure) = (Vec::new(), None);
    for (source, guards) in binds {
        let received = sync::receive(&mut wire, &mut Folder::open_exactly(source, guards)?, &mut room)?;
        debug!(
            entries = received.pairs.len(),
            is_complete = received.failure.is_none(),
            "received a folder's changes"
        );
        stamps.push(received.pairs);
        failure = failure.or(received.failure);
    }
    // All has arrived. If this fails, some files are only sent once more.
    _ = wire.send(&stamps).and_then(|()| wire.receive::<()>());
    Ok(failure)
}

/// The [`Gateway`] of a remote sandbox, which carries connections over the link to its guest.
struct Tunnel {
    link: Arc<Link>,
    /// It is opened when it is first needed.
    ports: Mutex<Option<Stream>>,
}

#[async_trait]
impl Gateway for Tunnel {
    async fn accept(&self) -> io::Result<Stream> {
        Ok(self.link.accept().await?.1)
    }

    async fn dial(&self, port: u16) -> Option<Stream> {
        let mut stream = self.link.open(Kind::Connection).await.ok()?;
        stream.write_u16(port).await.ok()?;
        stream.read_u8().await.ok().map(|_| stream)
    }

    async fn next_ports(&self) -> Option<Vec<u16>> {
        let (mut opened, mut ports) = (self.ports.lock().await, Vec::new());
        let stream = match &mut *opened {
            Some(stream) => stream,
            None => opened.insert(self.link.open(Kind::Ports).await.ok()?),
        };
        for _ in 0..stream.read_u8().await.ok()? {
            ports.push(stream.read_u16().await.ok()?);
        }
        Some(ports)
    }
}
