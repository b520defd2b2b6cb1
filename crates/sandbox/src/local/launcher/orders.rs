//! Lets a launcher wait for the spec of its run. A spare sandbox holds a copy of the machine's mounts, so it gives up
//! as soon as that is out of date.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::system::System;
use crate::Spec;
use crate::local::protocol;

const PATIENCE: Timespec = Timespec { tv_sec: 600, tv_nsec: 0 };

/// The socket on which a launcher waits for its run.
pub(super) struct Orders<'a> {
    socket: &'a UnixStream,
    /// For a spare one, the machine's table of mounts.
    table: Option<File>,
}

impl<'a> Orders<'a> {
    /// Call it before leaving the machine's mount namespace.
    pub fn open(socket: &'a UnixStream, is_spare: bool) -> io::Result<Self> {
        Ok(Self { socket, table: is_spare.then(|| File::open("/proc/self/mounts")).transpose()? })
    }

    /// `None` if the sandbox is stale.
    pub fn run(self, system: &System) -> io::Result<Option<Spec>> {
        if let Some(table) = &self.table {
            let mut events = [PollFd::new(self.socket, PollFlags::IN), PollFd::new(table, PollFlags::PRI)];
            let ready = rustix::io::retry_on_intr(|| poll(&mut events, Some(&PATIENCE)))?;
            if ready == 0 || !events[1].revents().is_empty() || !system.is_current() {
                return Ok(None);
            }
        }
        protocol::read(self.socket).map(Some)
    }
}
