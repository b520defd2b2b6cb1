//! Hears of each name that is made, moved or removed in the folders that a cell's patrol has searched.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tokio::net::unix::pipe::Receiver;

use super::patrol::Changes;
use crate::error::{Error, ErrorCode, Result};
use crate::task::locked;

/// One inotify instance.
pub(super) struct Alarm {
    /// It is no pipe, but is waited for in the same way.
    instance: Receiver,
    /// For each watch, the roots under which its folder lies, with its path from each.
    folders: Mutex<HashMap<i32, HashMap<PathBuf, PathBuf>>>,
}

fn unwatchable(cause: impl Into<io::Error>) -> Error {
    Error::new(
        ErrorCode::SandboxUnavailable,
        format!("A cell must watch your folder for protected paths, and cannot: {}.", cause.into()),
        "Raise `fs.inotify.max_user_watches` and `fs.inotify.max_user_instances` with sysctl, or use a smaller folder or a session.",
    )
}

impl Alarm {
    pub fn new() -> Result<Self> {
        let instance = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(unwatchable)?;
        let instance = Receiver::from_owned_fd_unchecked(instance).map_err(unwatchable)?;
        Ok(Self { instance, folders: Mutex::default() })
    }

    /// Returns whether any is new, in which case something may have happened there unheard. Blocks.
    pub fn watch(&self, root: &Path, folders: impl Iterator<Item = PathBuf>) -> Result<bool> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO;
        let (flags, mut has_new) =
            (names | WatchFlags::MOVE_SELF | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW, false);
        for folder in folders {
            match inotify::add_watch(&self.instance, root.join(&folder), flags) {
                Ok(watch) => {
                    has_new |=
                        locked(&self.folders).entry(watch).or_default().insert(root.into(), folder).is_none()
                }
                // It has gone, which its parent tells, or a survey would hide or refuse what is in it.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS | Errno::NAMETOOLONG) => {}
                Err(errno) => return Err(unwatchable(errno)),
            }
        }
        Ok(has_new)
    }

    pub async fn rung(&self) {
        if self.instance.readable().await.is_err() {
            std::future::pending().await
        }
        // This makes the next call wait again.
        _ = self.instance.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }

    /// What has happened since the last call.
    pub fn changes(&self) -> Changes {
        let (mut buffer, mut changes, mut folders) =
            ([MaybeUninit::uninit(); 8192], Changes::default(), locked(&self.folders));
        let mut events = inotify::Reader::new(&self.instance, &mut buffer);
        while let Ok(event) = events.next() {
            changes.has_any = true;
            if event.events().contains(ReadFlags::IGNORED) {
                folders.remove(&event.wd());
            }
            let arrives = event.events().intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
            let Some(name) = event.file_name().filter(|_| arrives) else { continue };
            for (root, folder) in folders.get(&event.wd()).into_iter().flatten() {
                let path = folder.join(std::ffi::OsStr::from_bytes(name.to_bytes()));
                changes.arrivals.push((root.clone(), path, event.events().contains(ReadFlags::ISDIR)));
            }
        }
        changes
    }
}
