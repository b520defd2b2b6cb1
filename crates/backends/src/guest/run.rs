//! One run, under the local launcher, with its streams and connections carried over the link.

use std::io;
use std::path::Path;
use std::sync::Arc;

use skillcell_sandbox::{
    Backend, Error, Exit, Gateway, Limit, LocalBackend, Process, Reader, Spec, Stream, Writer,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::copies;
use crate::blocking;
use crate::wire::{Kind, Link, Wire};

/// As many as the proxy serves at once. Further ones wait.
const MAX_CONNECTIONS: usize = 128;

/// The guest's side of one run.
pub(super) struct Run<'a> {
    pub backend: LocalBackend,
    pub link: Arc<Link>,
    pub kill: &'a CancellationToken,
}

impl Run<'_> {
    pub async fn carry_out(
        self,
        mut wire: Wire,
        home: &Path,
        mut spec: Spec,
        [stdin, stdout, stderr]: [Stream; 3],
    ) -> io::Result<Wire> {
        let home = home.to_owned();
        let (mut wire, spec, copies) =
            blocking(move || copies::fill(&mut wire, &home, &mut spec).map(|copies| (wire, spec, copies)))
                .await?;
        let kills = memory_kills();
        let started = async {
            let copies = copies.map_err(|cause| {
                Error::new(format!("could not store {cause}"), "Check the free space of the engine's disk.")
            })?;
            Ok::<_, Error>((copies, self.backend.start(&spec).await?))
        };
        let started = started.await;
        wire.send(&started.as_ref().map(drop))?;
        let mut wire = blocking(move || wire.flush().map(|()| wire)).await?;
        let Ok((copies, process)) = started else { return Ok(wire) };

        let Process { stdin: input, stdout: output, stderr: errors, gateway, mut control, .. } = process;
        // These go on while files are sent back, since the backend's reader may be slow.
        tokio::spawn(carry(Box::new(stdin), input));
        tokio::spawn(carry(output, Box::new(stdout)));
        tokio::spawn(carry(errors, Box::new(stderr)));
        if let Some(gateway) = gateway.map(Arc::<dyn Gateway>::from) {
            tokio::spawn(outwards(gateway.clone(), self.link.clone()));
            tokio::spawn(inwards(gateway, self.link.clone()));
        }
        let exit = match self.kill.run_until_cancelled(control.wait()).await {
            Some(exit) => exit,
            None => {
                control.kill().await;
                control.wait().await
            }
        };
        // A burst can reach the engine's limit between two of the launcher's samples.
        let exit = if memory_kills() > kills { Ok(Exit::Exceeded(Limit::Memory)) } else { exit };
        wire.send(&(exit, control.leftovers()))?;
        blocking(move || wire.flush().and_then(|()| copies::give_back(&mut wire, copies)).map(|()| wire))
            .await
    }
}

/// If either end fails, the other sees a closed pipe.
async fn carry(from: Reader, mut to: Writer) {
    _ = tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(64 << 10, from), &mut to).await;
    _ = to.shutdown().await;
}

async fn outwards(gateway: Arc<dyn Gateway>, link: Arc<Link>) -> io::Result<()> {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok(mut inside) = gateway.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            continue;
        };
        let mut outside = link.open(Kind::Connection).await?;
        tokio::spawn(async move { (copy_bidirectional(&mut inside, &mut outside).await, permit) });
    }
    Ok(())
}

async fn inwards(gateway: Arc<dyn Gateway>, link: Arc<Link>) {
    while let Ok((kind, outside)) = link.accept().await {
        if kind == Kind::Ports as u8 {
            tokio::spawn(tell_ports(gateway.clone(), outside));
        } else {
            tokio::spawn(dial(gateway.clone(), outside));
        }
    }
}

async fn dial(gateway: Arc<dyn Gateway>, mut outside: Stream) -> io::Result<()> {
    let mut inside = gateway.dial(outside.read_u16().await?).await.ok_or(io::ErrorKind::ConnectionRefused)?;
    outside.write_u8(0).await?;
    copy_bidirectional(&mut inside, &mut outside).await.map(drop)
}

async fn tell_ports(gateway: Arc<dyn Gateway>, mut outside: Stream) -> io::Result<()> {
    while let Some(ports) = gateway.next_ports().await {
        let numbers = ports.iter().flat_map(|port| port.to_be_bytes());
        outside.write_all(&Vec::from_iter([ports.len() as u8].into_iter().chain(numbers))).await?;
    }
    Ok(())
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
