//! Turns a spec's mounts into a [`View`], with the root and the private folders in the scratch folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::super::Step;
use super::super::root::{DEVICE_LINKS, DEVICES, EMPTY, PRIVATE_FOLDERS};
use super::view::{Found, Kind, Last, Place, View, joined, pin};
use crate::local::launcher::system::System;
use crate::local::protocol::Failure;
use crate::{Access, Guard, Mount, Shield};

impl View {
    pub(super) fn build(system: &System, mounts: &[Mount], scratch: &Path) -> Result<Self, Failure> {
        let root = Place { guest: "/".into(), host: scratch.join("root"), kind: Kind::Own, is_guard: false };
        let mut builder = Builder { view: Self(vec![root]), scratch };
        builder.start().basic("make a private root")?;
        for mount in system.mounts.iter().chain(mounts) {
            let (result, path) = match mount {
                Mount::Bind { source, target, access, guards, is_exact } => {
                    let real = real_path(source, *is_exact);
                    (real.and_then(|real| builder.bind(real, target, *access, guards)), source)
                }
                Mount::Alias { of, target } => (builder.alias(of, target), target),
                Mount::Link { target, to } => (builder.link(target, to), target),
                Mount::File { target, content } => (builder.file(target, content), target),
                Mount::Graft { target, content } => (builder.graft(target, content), target),
            };
            result.step(format_args!("mount {}", path.display()))?;
            if let Mount::Bind { source, target, .. } = mount
                && source == target
                && target.parent() == Some(Path::new("/"))
            {
                for path in system.hidden.iter().filter(|path| path.starts_with(target)) {
                    builder.cover(path).step(format_args!("hide {}", path.display()))?;
                }
            }
        }
        Ok(builder.view)
    }
}

/// A [`View`] that is being built.
struct Builder<'a> {
    view: View,
    scratch: &'a Path,
}

impl Builder<'_> {
    fn start(&mut self) -> io::Result<()> {
        fs::create_dir(&self.view.0[0].host)?;
        fs::create_dir(self.view.loaders())?;
        self.make(Path::new(EMPTY), true)?;
        for folder in PRIVATE_FOLDERS {
            self.own_folder(Path::new(folder), Kind::Writable)?;
        }
        for device in DEVICES.iter().chain(&["/dev/ptmx"]).map(Path::new).filter(|device| device.exists()) {
            self.place(device.canonicalize()?, device, Kind::Device)?;
        }
        DEVICE_LINKS.iter().try_for_each(|(link, to)| self.link(Path::new(link), Path::new(to)))?;
        self.place("/proc".into(), Path::new("/proc"), Kind::Proc).map(drop)
    }

    fn fresh_name(&self) -> PathBuf {
        self.scratch.join(self.view.0.len().to_string())
    }

    fn own_folder(&mut self, target: &Path, kind: Kind) -> io::Result<()> {
        fs::create_dir(self.fresh_name())?;
        self.place(self.fresh_name(), target, kind).map(drop)
    }

    /// Returns `target` without links.
    fn place(&mut self, host: PathBuf, target: &Path, kind: Kind) -> io::Result<PathBuf> {
        let guest = self.make(target, host.is_dir())?;
        self.view.0.push(Place { guest: guest.clone(), host, kind, is_guard: false });
        Ok(guest)
    }

    /// Makes the folders above `path`.
    fn reach(&self, path: &Path, last: Last) -> io::Result<Found<'_>> {
        let resolve = || self.view.resolve(None, "/".into(), path, last);
        match (resolve(), path.parent()) {
            (Err(Errno::NOENT), Some(parent)) => Ok(self.make(parent, true).map(|_| resolve())??),
            (found, _) => Ok(found?),
        }
    }

    /// Finds `path`, or makes it as an empty folder or file.
    fn make(&self, path: &Path, folder: bool) -> io::Result<PathBuf> {
        let found = self.reach(path, Last::Follow)?;
        if !found.exists() {
            let (parent, name) = new_entry(&found)?;
            let made = if folder {
                rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))
            } else {
                rustix::fs::mknodat(parent, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0)
            };
            if made != Err(Errno::EXIST) {
                made?;
            }
        }
        Ok(found.guest)
    }

    fn bind(&mut self, source: PathBuf, target: &Path, access: Access, guards: &[Guard]) -> io::Result<()> {
        let kind = if access == Access::Writable { Kind::Writable } else { Kind::ReadOnly };
        let target = self.place(source.clone(), target, kind)?;
        for guard in guards {
            let path = Path::new(&guard.path);
            let is_folder = match pin(&joined(&source, path), OFlags::empty()) {
                Err(Errno::NOENT) => continue,
                pinned => FileType::from_raw_mode(rustix::fs::fstat(pinned?)?.st_mode).is_dir(),
            };
            let (host, kind) = match guard.shield {
                Shield::ReadOnly => (joined(&source, path), Kind::ReadOnly),
                Shield::Hidden if is_folder => (self.view.at(EMPTY.into()).host, Kind::ReadOnly),
                Shield::Hidden => ("/dev/null".into(), Kind::Shut),
            };
            self.view.0.push(Place { guest: joined(&target, path), host, kind, is_guard: true });
        }
        Ok(())
    }

    /// Hides a system path. Later mounts can still be placed below a hidden folder.
    fn cover(&mut self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            self.own_folder(path, Kind::Own)
        } else {
            self.place("/dev/null".into(), path, Kind::Shut).map(drop)
        }
    }

    fn alias(&mut self, of: &Path, target: &Path) -> io::Result<()> {
        let target = self.make(target, self.view.at(of.into()).host.is_dir())?;
        let copy = |place: &Place| {
            Some(Place { guest: joined(&target, place.guest.strip_prefix(of).ok()?), ..place.clone() })
        };
        let copies: Vec<Place> = self.view.0.iter().filter_map(copy).collect();
        self.view.0.extend(copies);
        Ok(())
    }

    fn link(&self, target: &Path, to: &Path) -> io::Result<()> {
        let made = self.reach(target, Last::Entry).and_then(|found| new_entry(&found));
        let made = made.and_then(|(parent, name)| Ok(rustix::fs::symlinkat(to, parent, name)?));
        made.or_else(super::super::root::unless_in_the_way)
    }

    fn file(&mut self, target: &Path, content: &[u8]) -> io::Result<()> {
        let found = self.reach(target, Last::Follow)?;
        let is_direct = found.place.kind == Kind::Own && !found.exists();
        let host = if is_direct { found.host } else { self.fresh_name() };
        File::options().write(true).create_new(true).mode(0o755).open(&host)?.write_all(content)?;
        if is_direct { Ok(()) } else { self.place(host, target, Kind::ReadOnly).map(drop) }
    }

    /// A place needs no entry in its folder, though a listing of that folder then leaves it out.
    fn graft(&mut self, target: &Path, content: &[u8]) -> io::Result<()> {
        let guest = match self.reach(target, Last::Entry) {
            Ok(found) => found.guest,
            Err(error) => return super::super::root::unless_in_the_way(error),
        };
        let host = self.fresh_name();
        File::options().write(true).create_new(true).mode(0o755).open(&host)?.write_all(content)?;
        self.view.0.push(Place { guest, host, kind: Kind::ReadOnly, is_guard: false });
        Ok(())
    }
}

/// It is never opened through a link later, so one look is enough.
fn real_path(source: &Path, is_exact: bool) -> io::Result<PathBuf> {
    let real = source.canonicalize()?;
    if is_exact && real != source { Err(Errno::LOOP.into()) } else { Ok(real) }
}

fn new_entry(found: &Found<'_>) -> io::Result<(std::os::fd::OwnedFd, std::ffi::OsString)> {
    Ok(if matches!(found.place.kind, Kind::Own | Kind::Writable) { found.entry() } else { Err(Errno::ROFS) }?)
}
