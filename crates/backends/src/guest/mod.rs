//! What runs inside a remote sandbox: one guest for each run or cell, and a keeper as the sandbox's first process.

mod copies;
mod lease;
mod network;
mod run;
mod serve;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skillcell_sandbox::{Machine, Reader, Writer};
use tokio::net::unix::pipe;

use self::lease::Lease;
use self::serve::Guest;
use crate::name_for;
use crate::wire::{Hello, Link, VERSION};

/// With `keep`, it does nothing until the sandbox has been unused for that long. `is_numbered` says that its input comes
/// in numbered pieces.
pub fn main(keep: Option<Duration>, unused: Duration, is_numbered: bool) -> io::Result<()> {
    let home = std::env::temp_dir().join("skillcell-guest");
    std::fs::create_dir_all(&home)?;
    let threads = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = match keep {
        Some(idle) => threads.block_on(lease::keep(&home, idle, unused)),
        None => threads.block_on(serve(home, is_numbered)),
    };
    threads.shutdown_background();
    ended
}

async fn serve(home: PathBuf, is_numbered: bool) -> io::Result<()> {
    let lease = Lease::take(&home)?;
    let interpreters = Machine::here(|name| name.starts_with("python3") || ["bun", "node"].contains(&name));
    let interpreters = name_for(&(interpreters.architecture, interpreters.programs));
    let hello = Hello { version: VERSION.into(), is_busy: lease.is_none(), interpreters };
    writeln!(io::stdout(), "{}", serde_json::to_string(&hello)?)?;
    let Some(lease) = lease else { return Ok(()) };
    let (mut reader, writer) = standard_streams()?;
    if is_numbered {
        let (unpacked, sink) = tokio::io::duplex(1 << 20);
        tokio::spawn(crate::numbered::unpack(std::mem::replace(&mut reader, Box::new(unpacked)), sink));
    }
    Arc::new(Guest::new(home, Link::new(reader, writer, yamux::Mode::Server), lease)).serve().await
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
