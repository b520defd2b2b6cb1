//! Serves each stream that the backend opens.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use skillcell_sandbox::{
    Access, Backend, Error, Gateway, Guards, LocalBackend, Machine, Sandbox, Status, Stream,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::copies::{self, Copy};
use super::lease::Lease;
use super::network;
use crate::blocking;
use crate::wire::{self, Description, Kind, Link, RUN_STREAMS, Request, SILENCE, Wire};

/// The guest's side of one connection.
pub(super) struct Guest {
    pub home: PathBuf,
    pub link: Arc<Link>,
    pub lease: Lease,
    /// It is opened with the first run's mounts.
    pub sandbox: SetOnce<Box<dyn Sandbox>>,
    /// Held while the copies are compared with the host's folders.
    pub syncing: Mutex<()>,
}

impl Guest {
    pub fn new(home: PathBuf, link: Link, lease: Lease) -> Self {
        Self { home, link: link.into(), lease, sandbox: SetOnce::new(), syncing: Mutex::default() }
    }

    /// Returns once the backend is gone.
    pub async fn serve(self: Arc<Self>) -> io::Result<()> {
        let mut arriving: HashMap<u32, [Option<Stream>; RUN_STREAMS]> = HashMap::new();
        while let Ok((kind, mut stream)) = self.link.accept().await {
            if kind != Kind::Run as u8 {
                tokio::spawn(self.clone().serve_stream(kind, stream));
                continue;
            }
            let (run, place) = (stream.read_u32().await?, usize::from(stream.read_u8().await?));
            let streams = arriving.entry(run).or_default();
            streams[place % RUN_STREAMS] = Some(stream);
            if streams.iter().all(Option::is_some) {
                let streams = Vec::from_iter(arriving.remove(&run).into_iter().flatten().flatten());
                tokio::spawn(self.clone().run(streams));
            }
        }
        Ok(())
    }

    async fn serve_stream(self: Arc<Self>, kind: u8, stream: Stream) -> io::Result<()> {
        if kind == Kind::Request as u8 {
            self.answer(stream).await.inspect_err(|cause| eprintln!("{cause}"))
        } else if kind == Kind::Pulse as u8 {
            _ = self.echo(stream).await;
            self.link.cut();
            Ok(())
        } else if kind == Kind::Ports as u8 {
            network::tell_ports(self.gateway().await?, stream).await
        } else {
            network::dial(self.gateway().await?, stream).await
        }
    }

    async fn gateway(&self) -> io::Result<Arc<dyn Gateway>> {
        self.sandbox.wait().await.gateway().ok_or(io::ErrorKind::NotConnected.into())
    }

    async fn echo(&self, mut pulse: Stream) -> io::Result<()> {
        loop {
            let byte = timeout(SILENCE, pulse.read_u8()).await??;
            self.lease.renew();
            pulse.write_u8(byte).await?;
        }
    }

    async fn answer(self: Arc<Self>, mut stream: Stream) -> io::Result<()> {
        let request = wire::receive(&mut stream).await?;
        match (request, self.sandbox.get()) {
            (Request::Describe(tier), _) => {
                let probe = LocalBackend::new(tier, Default::default()).probe().await;
                reply(stream, probe.map(|probe| Description { machine: Machine::here(|_| true), probe }))
                    .await
            }
            (Request::Collect(names), _) => self.collect(Wire::over(stream), names).await,
            (Request::Ended, _) => reply(stream, self.sandbox.wait().await.ended().await).await,
            (Request::Status, Some(sandbox)) => reply(stream, sandbox.status().await).await,
            (Request::Status, None) => reply(stream, Ok(Status::default())).await,
            (Request::Guard(guards, how), Some(sandbox)) => {
                reply(stream, sandbox.guard(self.by_own_paths(guards), how).await.map(drop)).await
            }
            (Request::ReadTmp(path), Some(sandbox)) => reply(stream, sandbox.read_tmp(&path).await).await,
            (Request::ReadTmp(_), None) => {
                reply::<()>(stream, Err(Error::new("nothing has run in it", "Run it again."))).await
            }
            (Request::Close(grace), Some(sandbox)) => reply(stream, sandbox.close(grace).await).await,
            (Request::Guard(..) | Request::Close(_), None) => reply(stream, Ok(())).await,
        }
    }

    fn by_own_paths(&self, guards: Guards) -> Guards {
        guards
            .into_iter()
            .map(|(name, guards)| (copies::place_of(&self.home, &name, Access::Writable).1, guards))
            .collect()
    }

    async fn collect(self: Arc<Self>, mut wire: Wire, names: Vec<PathBuf>) -> io::Result<()> {
        blocking(move || {
            let _alone = self.syncing.lock();
            copies::give_back(&mut wire, names.iter().map(|name| Copy::named(&self.home, name)).collect())?;
            wire.send(&()).and_then(|()| wire.flush())
        })
        .await
    }
}

async fn reply<T: Serialize>(mut stream: Stream, answer: Result<T, Error>) -> io::Result<()> {
    let bytes = wire::framed(&answer)?;
    // The backend may have stopped waiting.
    _ = stream.write_all(&bytes).await.and(stream.shutdown().await);
    Ok(())
}
