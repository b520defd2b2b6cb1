//! Keeps a spare program from writing to the host until its run comes.
//!
//! The mounts are those that the run will have, and only their flag changes. A read-only copy on top would have to be
//! detached later, which takes the guards off that copy while the program may still hold it open.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{StatVfsMountFlags, fstatvfs, major, minor};
use rustix::mount::MountAttrFlags;

use super::mounting;
use crate::{Access, HOME, Mount};

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

/// The mounts that are read-only for now.
#[derive(Default)]
pub(super) struct Latch {
    closed: Vec<OwnedFd>,
    /// A home that outlasts the sandbox. Packages write their caches there as they load.
    home: Option<OwnedFd>,
}

impl Latch {
    /// Closes all but the home. Call it in the new root, before any program starts.
    pub fn close(mounts: &[Mount]) -> io::Result<Self> {
        let mut latch = Self::default();
        for mount in mounts {
            if let Mount::Bind { target, access: Access::Writable, .. } | Mount::Alias { target, .. } = mount
            {
                let tree = mounting::open_source(target, false)?;
                if target == Path::new(HOME) {
                    latch.home = Some(tree);
                } else {
                    latch.add(tree)?;
                }
            }
        }
        check_none_is_left().map(|()| latch)
    }

    /// It fails if the program has a file there open for writing.
    pub fn close_home(&mut self) -> io::Result<()> {
        self.home.take().map_or(Ok(()), |home| self.add(home))
    }

    fn add(&mut self, tree: OwnedFd) -> io::Result<()> {
        if !fstatvfs(&tree)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
            mounting::restrict(tree.as_fd(), READ_ONLY, 0)?;
            self.closed.push(tree);
        }
        Ok(())
    }

    pub fn open(self) -> io::Result<()> {
        self.closed.iter().try_for_each(|tree| mounting::lift(tree.as_fd(), READ_ONLY))
    }
}

/// The host may have another file system mounted inside a bind.
fn check_none_is_left() -> io::Result<()> {
    let root = fs::metadata("/")?.dev();
    let private = format!("{}:{}", major(root), minor(root));
    let is_open = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [_, _, device, _, place, options, ..] => {
            options.starts_with("rw") && device != private && ![HOME, "/dev/pts"].contains(&place)
        }
        _ => true,
    };
    if String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).lines().any(is_open) {
        return Err(io::Error::other("a mount is still writable"));
    }
    Ok(())
}
