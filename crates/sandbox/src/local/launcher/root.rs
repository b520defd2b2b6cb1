//! Builds the sandbox's root from nothing, and moves into it.
//!
//! The root is one tmpfs. It ends up read-only, except for the private folders, which are writable
//! binds of its own subfolders and so share its one size limit. In a sandbox that lasts, they come from another
//! tmpfs, which all its roots share.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountAttrFlags, MountPropagationFlags, UnmountFlags};

use super::Step;
use super::mounting::{self as mnt, DEVICE, READ_ONLY, WRITABLE};
use super::places::{Places, Watched};
use super::system::System;
use crate::local::protocol::Failure;
use crate::{Access, Guard, HOME, Mount, Shield};

pub(super) const PRIVATE_FOLDERS: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", HOME];
pub(super) const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
pub(super) const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// Files of `/proc` that tell of the host.
const HOST_FACTS: [&str; 2] = ["cmdline", "keys"];
/// The same for files that only real root can read, even without capabilities.
const ROOT_HOST_FACTS: [&str; 7] =
    ["kpagecgroup", "kpagecount", "kpageflags", "pagetypeinfo", "slabinfo", "timer_list", "vmallocinfo"];
/// What hidden folders are covered with.
pub(super) const EMPTY: &str = "/var/empty";

const GRAFTS: &str = "/run/skillcell/grafts";

/// For a link that could not be made. In a lasting home, an earlier run may have put anything in its way.
pub(super) fn unless_in_the_way(error: io::Error) -> io::Result<()> {
    let in_the_way = [Errno::EXIST, Errno::NOTDIR, Errno::NOENT, Errno::LOOP, Errno::ROFS];
    Errno::from_io_error(&error).filter(|errno| in_the_way.contains(errno)).map(drop).ok_or(error)
}

/// The sandbox's root file system, while it is being built.
pub(super) struct Root {
    top: OwnedFd,
    /// How many files have been made to go over others.
    stand_ins: usize,
    /// Covers with room for mount points, to make read-only at the end.
    covers: Vec<OwnedFd>,
    /// The system paths that are hidden.
    covered: Vec<PathBuf>,
    /// Read-only folders that get more files at the end. Those wait under [`GRAFTS`].
    grafted: BTreeSet<PathBuf>,
    places: Places,
}

/// A tmpfs that is a little larger than the limit, so that the watchdog sees that passed.
pub(super) fn private_file_system(disk_bytes: Option<u64>) -> io::Result<OwnedFd> {
    let size = disk_bytes.unwrap_or(1 << 32).saturating_add(4 << 20).min(1 << 50);
    let options = [("mode", "755"), ("size", &size.to_string()), ("nr_inodes", &(size / 4096).to_string())];
    let top = mnt::fresh("tmpfs", &options, WRITABLE)?;
    PRIVATE_FOLDERS.iter().try_for_each(|folder| mnt::make(&top, Path::new(folder), true).map(drop))?;
    Ok(top)
}

/// A writable mount of each private folder of such a file system, once that is attached.
pub(super) fn private_folders(top: &OwnedFd) -> io::Result<Vec<OwnedFd>> {
    PRIVATE_FOLDERS.iter().map(|folder| mnt::copy(top, folder.trim_start_matches('/'), WRITABLE)).collect()
}

/// An empty folder, or for anything else a device on a mount where devices cannot be opened.
pub(super) fn blank(root: &OwnedFd, like: &OwnedFd) -> io::Result<OwnedFd> {
    if mnt::is_folder(like)? {
        mnt::copy(root, EMPTY.trim_start_matches('/'), READ_ONLY)
    } else {
        mnt::copy(CWD, "/dev/null", READ_ONLY)
    }
}

impl Root {
    /// Unless it is given mounts of the `private` folders, it has its own.
    pub fn base(
        system: &System,
        disk_bytes: Option<u64>,
        private: Option<Vec<OwnedFd>>,
        real_root: bool,
    ) -> Result<Self, Failure> {
        let mut root = Self::new(disk_bytes, private).basic("mount a private root")?;
        root.add_devices().basic("set up /dev")?;
        root.add_proc(real_root).basic("mount a fresh /proc")?;
        root.add_all(&system.mounts, &system.hidden).map(|()| root)
    }

    pub fn enter(mut self, system: &System, mounts: &[Mount]) -> Result<Places, Failure> {
        self.add_all(mounts, &system.hidden)?;
        self.pivot().basic("move into the new root").map(|()| self.places)
    }

    fn add_all(&mut self, mounts: &[Mount], hidden: &[PathBuf]) -> Result<(), Failure> {
        for mount in mounts {
            self.add(mount)?;
            if let Mount::Bind { source, target, .. } = mount
                && source == target
                && target.parent() == Some(Path::new("/"))
            {
                for path in hidden.iter().filter(|path| path.starts_with(target)) {
                    self.cover(path).step(format_args!("hide {}", path.display()))?;
                }
            }
        }
        Ok(())
    }

    fn new(disk_bytes: Option<u64>, private: Option<Vec<OwnedFd>>) -> io::Result<Self> {
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let top = private_file_system(disk_bytes)?;
        // On top of `/`, which leaves absolute paths resolving in the host's root until the pivot.
        mnt::attach(&top, &rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)?;
        mnt::make(&top, Path::new(EMPTY), true)?;
        for (folder, tree) in PRIVATE_FOLDERS.iter().zip(private.map_or_else(|| private_folders(&top), Ok)?) {
            mnt::attach(&tree, &mnt::make(&top, Path::new(folder), true)?)?;
        }
        let (covers, covered, grafted, places) = Default::default();
        Ok(Self { top, stand_ins: 0, covers, covered, grafted, places })
    }

    fn add_devices(&self) -> io::Result<()> {
        for device in DEVICES {
            self.place(&mnt::copy(CWD, device, DEVICE)?, Path::new(device))?;
        }
        let terminals =
            mnt::fresh("devpts", &[("ptmxmode", "666"), ("max", "64")], MountAttrFlags::MOUNT_ATTR_NOSUID)?;
        self.place(&terminals, Path::new("/dev/pts"))?;
        self.link(Path::new("/dev/ptmx"), Path::new("pts/ptmx"))?;
        DEVICE_LINKS.iter().try_for_each(|(link, to)| self.link(Path::new(link), Path::new(to)))
    }

    /// Read-only, since real root could otherwise write kernel settings by ownership alone.
    fn add_proc(&self, real_root: bool) -> io::Result<()> {
        let proc = mnt::fresh("proc", &[], READ_ONLY)?;
        self.place(&proc, Path::new("/proc"))?;
        let only_for_root = if real_root { &ROOT_HOST_FACTS[..] } else { &[] };
        for name in HOST_FACTS.iter().chain(only_for_root) {
            if let Some(file) = mnt::find_exactly(&proc, Path::new(name))? {
                mnt::attach(&mnt::copy(CWD, "/dev/null", DEVICE)?, &file)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, mount: &Mount) -> Result<(), Failure> {
        let (result, path) = match mount {
            Mount::Bind { source, target, access, is_exact, is_watched: true, .. } => {
                (self.bind_watched(source, *is_exact, target, *access), source)
            }
            Mount::Bind { source, target, access, guards, is_exact, .. } => {
                self.places.add(target, None);
                let opened = mnt::open_source(source, *is_exact);
                (opened.and_then(|opened| self.bind(&opened, target, *access, guards)), source)
            }
            Mount::Alias { of, target } => (self.alias(of, target), target),
            Mount::Link { target, to } => (self.link(target, to), target),
            Mount::File { target, content } => (self.file(target, content), target),
            Mount::Graft { target, content } => (self.graft(target, content), target),
            Mount::StandIn { target, content, mode } => (self.stand_in(target, content, *mode), target),
        };
        result.step(format_args!("mount {}", path.display()))
    }

    fn place(&self, tree: &OwnedFd, target: &Path) -> io::Result<()> {
        mnt::attach(tree, &mnt::make(&self.top, target, mnt::is_folder(tree)?)?)
    }

    fn bind(&self, source: &OwnedFd, target: &Path, access: Access, guards: &[Guard]) -> io::Result<()> {
        let attributes = if access == Access::Writable { WRITABLE } else { READ_ONLY };
        self.pin_parents(source, target, guards)?;
        let tree = mnt::copy(source, "", attributes)?;
        self.place(&tree, target)?;
        for guard in guards {
            let Some(spot) = mnt::find_exactly(&tree, Path::new(&guard.path))? else { continue };
            let shield = match guard.shield {
                Shield::ReadOnly => mnt::copy(&spot, "", READ_ONLY)?,
                Shield::Hidden => blank(&self.top, &spot)?,
            };
            mnt::attach(&shield, &spot)?;
        }
        Ok(())
    }

    /// Programs get it read-only, and the clerk changes it for them. What is to be hidden in it is covered later.
    fn bind_watched(
        &mut self,
        source: &Path,
        is_exact: bool,
        target: &Path,
        access: Access,
    ) -> io::Result<()> {
        let opened = mnt::open_source(source, is_exact)?;
        let twin = (access == Access::Writable).then(|| mnt::copy(&opened, "", WRITABLE)).transpose()?;
        let tree = mnt::copy(&opened, "", READ_ONLY)?;
        self.place(&tree, target)?;
        self.places.add(target, Some((Watched { source: source.into(), twin }, tree)));
        Ok(())
    }

    /// The kernel refuses to rename a folder that is a mount point anywhere in the namespace. So these
    /// mounts go on a copy that the real bind then covers: the folders stay put, yet are no mount
    /// boundary, and files can still be renamed into and out of them.
    fn pin_parents(&self, source: &OwnedFd, target: &Path, guards: &[Guard]) -> io::Result<()> {
        let parents = guards.iter().flat_map(|guard| Path::new(&guard.path).ancestors().skip(1));
        let parents: BTreeSet<&Path> = parents.filter(|parent| !parent.as_os_str().is_empty()).collect();
        if parents.is_empty() {
            return Ok(());
        }
        let covered = mnt::copy(source, "", READ_ONLY)?;
        self.place(&covered, target)?;
        for parent in parents.into_iter().rev() {
            if let Some(spot) = mnt::find_exactly(&covered, parent)? {
                mnt::attach(&blank(&self.top, &spot)?, &spot)?;
            }
        }
        Ok(())
    }

    /// Hides a system path. Later mounts can still be placed below a hidden folder.
    fn cover(&mut self, path: &Path) -> io::Result<()> {
        let Some(spot) = mnt::find(&self.top, path)? else { return Ok(()) };
        self.covered.push(path.into());
        if !mnt::is_folder(&spot)? {
            return mnt::attach(&blank(&self.top, &spot)?, &spot);
        }
        let cover = mnt::fresh("tmpfs", &[("mode", "755")], WRITABLE)?;
        mnt::attach(&cover, &spot)?;
        self.covers.push(cover);
        Ok(())
    }

    fn alias(&mut self, of: &Path, target: &Path) -> io::Result<()> {
        let original = mnt::find(&self.top, of)?.ok_or(Errno::NOENT)?;
        let copy = mnt::copy(&original, "", WRITABLE)?;
        self.place(&copy, target)?;
        self.places.add_alias(of, target, &copy)
    }

    fn link(&self, target: &Path, to: &Path) -> io::Result<()> {
        let made = mnt::make_parent(&self.top, target)
            .and_then(|(parent, name)| Ok(rustix::fs::symlinkat(to, &parent, name)?));
        made.or_else(unless_in_the_way)
    }

    fn file(&mut self, target: &Path, content: &[u8]) -> io::Result<()> {
        if mnt::find(&self.top, target)?.is_none() {
            return self.write(target, content, 0o755);
        }
        self.places.add(target, None);
        let file = self.detached_file(content, 0o755)?;
        self.place(&file, target)
    }

    fn write(&self, path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
        let (parent, name) = mnt::make_parent(&self.top, path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        File::from(rustix::fs::openat(&parent, name, flags, Mode::from_raw_mode(mode))?).write_all(content)
    }

    fn detached_file(&mut self, content: &[u8], mode: u32) -> io::Result<OwnedFd> {
        self.stand_ins += 1;
        let path = format!("run/skillcell/{}", self.stand_ins);
        self.write(&Path::new("/").join(&path), content, mode)?;
        mnt::copy(&self.top, path, READ_ONLY)
    }

    /// It is no place of its own, so that the file is covered again if the host replaces it.
    fn stand_in(&mut self, target: &Path, content: &[u8], mode: u32) -> io::Result<()> {
        let Ok(Some(spot)) = mnt::find_exactly(&self.top, target.strip_prefix("/").unwrap_or(target)) else {
            return Ok(());
        };
        let kind = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&spot)?.st_mode);
        if kind.is_dir() || kind.is_symlink() {
            return Ok(());
        }
        mnt::attach(&self.detached_file(content, mode)?, &spot)
    }

    fn graft(&mut self, target: &Path, content: &[u8]) -> io::Result<()> {
        if !crate::is_system_path(target) {
            return self.file(target, content).or_else(unless_in_the_way);
        }
        self.grafted.extend(target.parent().map(Path::to_owned));
        self.file(&waiting_place(target), content)
    }

    /// Shows the files that wait for a folder together with its own.
    fn overlay(&self, folder: &Path) -> io::Result<()> {
        let more = mnt::find(&self.top, &waiting_place(folder))?.ok_or(Errno::NOENT)?;
        let Some(own) = mnt::find(&self.top, folder)? else {
            return self.place(&mnt::copy(&more, "", READ_ONLY)?, folder);
        };
        let layers = format!("/proc/self/fd/{}:/proc/self/fd/{}", more.as_raw_fd(), own.as_raw_fd());
        mnt::attach(&mnt::fresh("overlay", &[("lowerdir", &layers)], READ_ONLY)?, &own)
    }

    fn pivot(&self) -> io::Result<()> {
        for folder in &self.grafted {
            // An overlay shows no mounts in the folder, and so would uncover what they hide.
            if !self.covered.iter().any(|path| path.starts_with(folder)) {
                _ = self.overlay(folder);
            }
        }
        for tree in self.covers.iter().chain([&self.top]) {
            mnt::restrict(tree.as_fd(), READ_ONLY, 0)?;
        }
        rustix::process::fchdir(&self.top)?;
        rustix::process::pivot_root(".", ".")?;
        mount::unmount(".", UnmountFlags::DETACH)?;
        Ok(rustix::process::chdir("/")?)
    }
}

fn waiting_place(path: &Path) -> PathBuf {
    Path::new(GRAFTS).join(path.strip_prefix("/").unwrap_or(path))
}
