//! Mount operations on descriptors, so that no path can be swapped between a check and its use.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags as Attr, MoveMountFlags, OpenTreeFlags};

use super::check;

pub(super) const WRITABLE: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_NODEV);
pub(super) const READ_ONLY: Attr = WRITABLE.union(Attr::MOUNT_ATTR_RDONLY);
/// A device can still be written to; what is read-only is its owner and mode.
pub(super) const DEVICE: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_RDONLY);

/// A new file system, not yet attached.
pub(super) fn fresh(kind: &str, options: &[(&str, &str)], attributes: Attr) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (name, value) in options {
        mount::fsconfig_set_string(&context, *name, *value)?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// A copy of `path` in `folder`, or of `folder` itself if `path` is empty, with all mounts below it.
pub(super) fn copy(folder: impl AsFd, path: impl AsRef<Path>, attributes: Attr) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = mount::open_tree(folder, path.as_ref(), flags)?;
    restrict(tree.as_fd(), attributes, libc::AT_RECURSIVE)?;
    Ok(tree)
}

pub(super) fn restrict(tree: BorrowedFd<'_>, attributes: Attr, flags: i32) -> io::Result<()> {
    change(tree, attributes, Attr::empty(), flags)
}

/// Takes back what [`restrict`] has set on one mount.
pub(super) fn lift(tree: BorrowedFd<'_>, attributes: Attr) -> io::Result<()> {
    change(tree, Attr::empty(), attributes, 0)
}

fn change(tree: BorrowedFd<'_>, set: Attr, clear: Attr, flags: i32) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: set.bits().into(),
        attr_clr: clear.bits().into(),
        propagation: 0,
        userns_fd: 0,
    };
    let (tree, flags) = (tree.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
    // SAFETY: the path and the structure outlive the call, and the size is the structure's.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &change, size_of_val(&change))
    })
    .map(drop)
}

pub(super) fn attach(tree: &OwnedFd, onto: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", onto, "", flags)?)
}

pub(super) fn is_folder(file: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_dir())
}

/// A host path to be mounted. An exact one may have no link in it.
pub(super) fn open_source(path: &Path, is_exact: bool) -> io::Result<OwnedFd> {
    let resolve = if is_exact { ResolveFlags::NO_SYMLINKS } else { ResolveFlags::empty() };
    Ok(rustix::fs::openat2(rustix::fs::CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)?)
}

/// Finds `path` as the sandbox will, with `root` as `/`.
pub(super) fn find(root: &OwnedFd, path: &Path) -> io::Result<Option<OwnedFd>> {
    locate(root, path, OFlags::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS)
}

/// Finds `path` without following any link; if it is a link, that is the link itself.
pub(super) fn find_exactly(folder: &OwnedFd, path: &Path) -> io::Result<Option<OwnedFd>> {
    locate(folder, path, OFlags::NOFOLLOW, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
}

fn locate(from: &OwnedFd, path: &Path, flags: OFlags, resolve: ResolveFlags) -> io::Result<Option<OwnedFd>> {
    loop {
        match rustix::fs::openat2(from, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
        {
            // Something on the machine was renamed or mounted while a `..` was being resolved.
            Err(Errno::AGAIN) => {}
            Err(Errno::NOENT) => return Ok(None),
            found => return Ok(Some(found?)),
        }
    }
}

/// Makes the folders above `path`, and returns the last of them with the name of `path` in it.
pub(super) fn make_parent<'a>(root: &OwnedFd, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((make(root, parent, true)?, name))
}

/// Finds `path`, or makes it as an empty folder or file.
pub(super) fn make(root: &OwnedFd, path: &Path, folder: bool) -> io::Result<OwnedFd> {
    if let Some(found) = find(root, path)? {
        return Ok(found);
    }
    let (parent, name) = make_parent(root, path)?;
    let made = if folder {
        rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o755))
    } else {
        rustix::fs::mknodat(&parent, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0)
    };
    match made {
        Ok(()) | Err(Errno::EXIST) => Ok(find(root, path)?.ok_or(Errno::NOENT)?),
        Err(error) => Err(error.into()),
    }
}
