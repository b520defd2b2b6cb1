//! The backend's half of one run: files out, the program, files back.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use skillcell_sandbox::{Control, Error, Exit, Leftovers, Limit, Process, Spec, Stream};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;
use tracing::{Instrument, debug_span};

use super::binds;
use super::opened::{Returned, Shared};
use crate::blocking;
use crate::wire::{Kind, Wire};

pub(super) async fn start(shared: Arc<Shared>, spec: &Spec) -> Result<Process, Error> {
    let surveyed = shared.surveyed.lock().ok().and_then(|mut binds| binds.take());
    // A folder that programs have removed would otherwise be missing for what the host puts in it.
    let refused = match if shared.lasts { shared.collect().await? } else { Returned::Whole } {
        Returned::Whole => None,
        Returned::Without(cause) => Some(cause),
        Returned::TooMuch => {
            return Err(Error::new(
                "what its processes have written is over the limit on disk",
                "Stop the cell.",
            ));
        }
    };
    let mut lent = shared.lent.clone().lock_owned().await;
    let mut binds = match surveyed {
        Some(binds) => binds,
        None => binds::survey(spec).await?,
    };
    let order = (binds::spec_for_guest(spec, &binds), shared.tier);
    let set_up = async {
        let [control, stdin, stdout, stderr, lifeline] = streams(&shared).await?;
        let mut wire = Wire::over(control);
        blocking(move || {
            wire.send(&order).and_then(|()| binds::send(&mut wire, &mut binds))?;
            let started = wire.receive::<Result<(), Error>>()?;
            lent.add(binds);
            Ok(started.map(|()| (wire, [stdin, stdout, stderr, lifeline])))
        })
        .await
    };
    let (mut wire, [stdin, stdout, stderr, lifeline]) = match set_up
        .instrument(debug_span!("send_folders"))
        .await
    {
        Ok(started) => started?,
        Err(cause) => {
            let cause = shared.connection.explain(&cause).await;
            return Err(Error::new(format!("the sandbox failed before the run: {cause}"), "Run it again."));
        }
    };
    let waiting =
        tokio::task::spawn_blocking(move || wire.receive().map(|(exit, leftovers)| (wire, exit, leftovers)));
    let control = Box::new(Going { shared, lifeline, waiting, ended: None, refused });
    Ok(Process { stdin: Box::new(stdin), stdout: Box::new(stdout), stderr: Box::new(stderr), control })
}

async fn streams(shared: &Shared) -> io::Result<[Stream; crate::wire::RUN_STREAMS]> {
    let run = shared.next_run.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let open =
        async |place: u8| shared.connection.link.open_with(Kind::Run, &[&run[..], &[place]].concat()).await;
    tokio::try_join!(open(0), open(1), open(2), open(3), open(4)).map(Into::into)
}

/// The guest's report of the program's end, with the stream on which the files come back.
type Ended = io::Result<(Wire, Result<Exit, Error>, Leftovers)>;

/// The [`Control`] of a program that runs in a remote sandbox.
struct Going {
    shared: Arc<Shared>,
    /// The guest kills the program when this ends.
    lifeline: Stream,
    waiting: JoinHandle<Ended>,
    ended: Option<Ended>,
    /// For [`Leftovers::refused`].
    refused: Option<String>,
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
        _ = self.lifeline.shutdown().await;
    }

    fn leftovers(&mut self) -> Leftovers {
        if let Some(Ok((.., leftovers))) = &mut self.ended {
            Leftovers { refused: self.refused.take(), ..std::mem::take(leftovers) }
        } else {
            Leftovers::default()
        }
    }

    async fn finish(mut self: Box<Self>) -> Result<Option<Limit>, Error> {
        self.wait().await?;
        let Self { shared, ended, .. } = *self;
        let (wire, exit, _) = match ended.unwrap_or(Err(io::ErrorKind::NotConnected.into())) {
            Ok(ended) => ended,
            Err(cause) => return Err(shared.lost(&cause).await),
        };
        let returned = if shared.lasts {
            shared.collect().await?
        } else {
            shared.take_back(wire, shared.lent.clone().lock_owned().await).await?
        };
        let passed = returned.passed_limit()?;
        if passed.is_some() { Ok(passed) } else { exit.map(|_| None) }
    }
}
