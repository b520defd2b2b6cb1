//! One run, under the local launcher, with its streams carried over the link.

use std::io;
use std::sync::Arc;

use skillcell_sandbox::{
    Backend, Control, Error, Exit, Limit, LocalBackend, Process, Reader, Spec, Stream, Tier, Writer,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::serve::Guest;
use super::{copies, network};
use crate::blocking;
use crate::wire::{Wire, malformed};

impl Guest {
    /// If the conversation fails, the guest says why and ends, since the two sides are out of step.
    pub(super) async fn run(self: Arc<Self>, streams: Vec<Stream>) {
        if let Err(cause) = self.clone().converse(streams).await {
            eprintln!("{cause}");
            self.link.cut();
        }
    }

    async fn converse(self: Arc<Self>, streams: Vec<Stream>) -> io::Result<()> {
        let [control, stdin, stdout, stderr, lifeline] =
            streams.try_into().map_err(|_| malformed("a stream is missing"))?;
        let (guest, mut wire) = (self.clone(), Wire::over(control));
        let fill = move || {
            let ((mut spec, tier), _alone) = (wire.receive::<(Spec, Option<Tier>)>()?, guest.syncing.lock());
            copies::fill(&mut wire, &guest.home, &mut spec).map(|copies| (wire, spec, tier, copies))
        };
        let ((mut wire, spec, tier, copies), kills) = (blocking(fill).await?, memory_kills());
        let started = match copies {
            Ok(copies) => self.start(&spec, tier).await.map(|process| (copies, process)),
            Err(cause) => Err(Error::new(
                format!("could not store {cause}"),
                "Check the free space of the engine's disk.",
            )),
        };
        wire.send(&started.as_ref().map(drop))?;
        let mut wire = blocking(move || wire.flush().map(|()| wire)).await?;
        let Ok((copies, mut process)) = started else { return Ok(()) };

        // These go on while files are sent back, since the backend's reader may be slow.
        tokio::spawn(carry(Box::new(stdin), process.stdin));
        tokio::spawn(carry(process.stdout, Box::new(stdout)));
        tokio::spawn(carry(process.stderr, Box::new(stderr)));
        let exit = wait(&mut *process.control, lifeline).await;
        // A burst can reach the engine's limit between two of the launcher's samples.
        let exit = if memory_kills() > kills { Ok(Exit::Exceeded(Limit::Memory)) } else { exit };
        wire.send(&(exit, process.control.leftovers()))?;
        blocking(move || {
            if spec.lasting.is_some() {
                // The backend may have given this run up, and still have use for the others.
                _ = wire.flush();
                return Ok(());
            }
            wire.flush().and_then(|()| copies::give_back(&mut wire, copies))?;
            self.lease.release();
            wire.send(&()).and_then(|()| wire.flush())
        })
        .await
    }

    /// The backend starts one run at a time.
    async fn start(&self, spec: &Spec, tier: Option<Tier>) -> Result<Process, Error> {
        if !self.sandbox.initialized() {
            let sandbox = LocalBackend::new(tier, Default::default()).open(spec).await?;
            if let Some(gateway) = sandbox.gateway() {
                tokio::spawn(network::outwards(gateway, self.link.clone()));
            }
            _ = self.sandbox.set(sandbox);
        }
        self.sandbox.wait().await.spawn(spec).await
    }
}

/// Kills the program if its `lifeline` ends first.
async fn wait(control: &mut dyn Control, mut lifeline: Stream) -> Result<Exit, Error> {
    tokio::select! {
        exit = control.wait() => return exit,
        _ = lifeline.read_u8() => control.kill().await,
    }
    control.wait().await
}

/// If either end fails, the other sees a closed pipe.
async fn carry(from: Reader, mut to: Writer) {
    _ = tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(64 << 10, from), &mut to).await;
    _ = to.shutdown().await;
}

/// How many processes the kernel has killed for the memory of our cgroup.
fn memory_kills() -> u64 {
    let texts = ["memory.events", "memory/memory.oom_control"]
        .into_iter()
        .filter_map(|file| std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok());
    texts
        .filter_map(|text| text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse::<u64>().ok()))
        .sum()
}
