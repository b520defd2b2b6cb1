//! Waits for the run. A spare sandbox holds a copy of the machine's mounts, so it gives up as soon as that is out of date.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Mount;
use crate::local::protocol::{self, Launch};

const PATIENCE: Timespec = Timespec { tv_sec: 600, tv_nsec: 0 };

pub(super) struct Orders<'a> {
    socket: BufReader<&'a UnixStream>,
    /// For a spare one: the machine's table of mounts, and which file each of the base's mounts shows or covers.
    table: Option<File>,
    shown: Vec<(PathBuf, Option<(u64, u64)>)>,
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

impl<'a> Orders<'a> {
    /// Also returns the base. Call it before leaving the machine's mount namespace.
    pub fn open(socket: &'a UnixStream, is_spare: bool) -> io::Result<(Launch, Self)> {
        let mut socket = BufReader::new(socket);
        let base: Launch = protocol::read(&mut socket)?;
        let table = is_spare.then(|| File::open("/proc/self/mounts")).transpose()?;
        let sources = base
            .spec
            .mounts
            .iter()
            .filter_map(|mount| if let Mount::Bind { source, .. } = mount { Some(source) } else { None });
        let shown = sources
            .chain(&base.hidden)
            .filter(|_| is_spare)
            .map(|path| (path.clone(), identity(path)))
            .collect();
        Ok((base, Self { socket, table, shown }))
    }

    /// `None` if the sandbox is stale.
    pub fn run(&mut self) -> io::Result<Option<Launch>> {
        if let Some(table) = &self.table {
            let mut events =
                [PollFd::new(self.socket.get_ref(), PollFlags::IN), PollFd::new(table, PollFlags::PRI)];
            let has_come = !self.socket.buffer().is_empty();
            let ready = rustix::io::retry_on_intr(|| {
                poll(&mut events, Some(&if has_come { Timespec::default() } else { PATIENCE }))
            })?;
            if ready == 0 && !has_come
                || !events[1].revents().is_empty()
                || self.shown.iter().any(|(path, was)| identity(path) != *was)
            {
                return Ok(None);
            }
        }
        protocol::read(&mut self.socket).map(Some)
    }
}
