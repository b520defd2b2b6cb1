//! What runs inside a remote sandbox: one guest for each run, and a keeper as the sandbox's first process.

mod copies;
mod lease;
mod run;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skillcell_sandbox::{Backend, LocalBackend, Machine, Reader, Stream, Writer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::lease::Lease;
use crate::wire::{Description, Hello, Kind, Link, Request, SILENCE, VERSION, Wire};
use crate::{blocking, name_for};

/// With `keep`, it does nothing until the sandbox has been unused for that long.
pub fn main(keep: Option<Duration>, unused: Duration) -> io::Result<()> {
    let home = std::env::temp_dir().join("skillcell-guest");
    std::fs::create_dir_all(&home)?;
    let threads = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = match keep {
        Some(idle) => threads.block_on(lease::keep(&home, idle, unused)),
        None => threads.block_on(serve(home)),
    };
    threads.shutdown_background();
    ended
}

async fn serve(home: PathBuf) -> io::Result<()> {
    let lease = Lease::take(&home)?;
    let interpreters = Machine::here(|name| name.starts_with("python3") || ["bun", "node"].contains(&name));
    let interpreters = name_for(&(interpreters.architecture, interpreters.programs));
    let hello = Hello { version: VERSION.into(), is_busy: lease.is_none(), interpreters };
    writeln!(io::stdout(), "{}", serde_json::to_string(&hello)?)?;
    let Some(lease) = lease else { return Ok(()) };
    let (reader, writer) = standard_streams()?;
    let link = Arc::new(Link::new(reader, writer, yamux::Mode::Server));

    let mut streams: [Option<Stream>; Kind::Connection as usize] = Default::default();
    while streams.iter().any(Option::is_none) {
        let (kind, stream) = timeout(SILENCE, link.accept()).await??;
        if let Some(place) = streams.get_mut(usize::from(kind)) {
            *place = Some(stream);
        }
    }
    let [Some(control), Some(stdin), Some(stdout), Some(stderr), Some(pulse)] = streams else {
        return Ok(());
    };
    let kill = CancellationToken::new();
    let work = async {
        let mut wire = Wire::over(control);
        let (mut wire, request) = blocking(move || wire.receive().map(|request| (wire, request))).await?;
        match request {
            Request::Run(spec, tier) => {
                let run = run::Run {
                    backend: LocalBackend::new(tier, Default::default()),
                    link: link.clone(),
                    kill: &kill,
                };
                wire = run.carry_out(wire, &home, *spec, [stdin, stdout, stderr]).await?;
                lease.release();
                wire.send(&())?;
            }
            Request::Describe(tier) => {
                let probe = LocalBackend::new(tier, Default::default()).probe().await;
                wire.send(&probe.map(|probe| Description { machine: Machine::here(|_| true), probe }))?;
            }
        }
        // Until the backend has had all of it.
        blocking(move || wire.flush().map(|()| _ = wire.receive_bytes())).await
    };
    tokio::select! {
        done = work => done,
        gone = echo(pulse, &lease, &kill) => gone,
    }
}

/// A pulse of 1 asks for the program to be killed. Returns once the backend is gone.
async fn echo(mut pulse: Stream, lease: &Lease, kill: &CancellationToken) -> io::Result<()> {
    while let Ok(byte) = timeout(SILENCE, pulse.read_u8()).await? {
        lease.renew();
        if byte == 1 {
            kill.cancel();
        }
        pulse.write_u8(byte).await?;
    }
    Ok(())
}

/// Most engines give pipes, which need no thread to wait on.
fn standard_streams() -> io::Result<(Reader, Writer)> {
    let reader: Reader = match pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?) {
        Ok(pipe) => Box::new(pipe),
        Err(_) => Box::new(tokio::io::stdin()),
    };
    let writer: Writer = match pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?) {
        Ok(pipe) => Box::new(pipe),
        Err(_) => Box::new(tokio::io::stdout()),
    };
    Ok((reader, writer))
}
