//! Turns a spec's mounts into a [`View`], with the root in a folder of its own and the private folders beside that.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::super::Step;
use super::super::custody::Custody;
use super::super::root::{DEVICE_LINKS, DEVICES, EMPTY, PRIVATE_FOLDERS};
use super::view::{Found, Kind, Last, Place, View, joined, pin};
use crate::local::launcher::system::System;
use crate::local::protocol::Failure;
use crate::{Access, Mount, Shield};

impl View {
    pub(super) fn build(
        system: &System,
        mounts: &[Mount],
        scratch: &Path,
        custody: &Custody,
    ) -> Result<Self, Failure> {
        let mut builder =
            Builder { view: Self(vec![Place::new("/".into(), scratch.join("root"), Kind::Own)]), scratch };
        builder.start().basic("make a private root")?;
        for mount in system.mounts.iter().chain(mounts) {
            let (result, path) = match mount {
                Mount::Bind { source, target, access, is_exact, is_watched: true, .. } => {
                    let placed =
                        real_path(source, *is_exact).and_then(|real| builder.bind(real, target, *access));
                    (
                        placed.and_then(|bind| {
                            builder.view.add_watched(bind, source.as_path().into(), custody)
                        }),
                        source,
                    )
                }
                Mount::Bind { source, target, access, guards, is_exact, .. } => {
                    let guards = guards.iter().map(|guard| (Path::new(&guard.path), guard.shield));
                    let placed =
                        real_path(source, *is_exact).and_then(|real| builder.bind(real, target, *access));
                    (placed.and_then(|bind| builder.view.add_guarded(bind, guards)), source)
                }
                Mount::Alias { of, target } => (builder.alias(of, target), target),
                Mount::Link { target, to } => (builder.link(target, to), target),
                Mount::File { target, content } => (builder.file(target, content), target),
                Mount::Graft { target, content } => (builder.graft(target, content), target),
                Mount::StandIn { target, content, mode } => {
                    (builder.stand_in(target, content, *mode), target)
                }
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

    /// The host folder that the sandbox has as `/tmp`, unless a bind covers it.
    pub(super) fn private_tmp(&self) -> PathBuf {
        self.private_folder("/tmp")
    }

    /// All views of a sandbox have the same.
    fn private_folder(&self, name: &str) -> PathBuf {
        self.0[0].host.parent().unwrap_or(Path::new("")).with_file_name(name.replace('/', "_"))
    }

    /// Gives each watched bind the guards that it has now.
    pub(super) fn guard_anew(&mut self, custody: &Custody) -> io::Result<()> {
        let mut anew = Self(Vec::new());
        for place in self.0.iter().cloned() {
            match place.watched.clone() {
                Some(_) if place.is_guard => {}
                Some(source) => anew.add_watched(place, source, custody)?,
                None => anew.0.push(place),
            }
        }
        *self = anew;
        Ok(())
    }

    fn add_watched(&mut self, bind: Place, source: Rc<Path>, custody: &Custody) -> io::Result<()> {
        self.add_guarded(Place { watched: Some(source.clone()), ..bind }, custody.guards(&source))
    }

    fn add_guarded<'a>(
        &mut self,
        bind: Place,
        guards: impl Iterator<Item = (&'a Path, Shield)>,
    ) -> io::Result<()> {
        let empty = joined(&self.0[0].host, Path::new(EMPTY.trim_start_matches('/')));
        self.0.push(bind.clone());
        for (path, shield) in guards {
            let is_folder = match pin(&joined(&bind.host, path), OFlags::empty()) {
                Err(Errno::NOENT) => continue,
                // The host has put something else on its way since.
                Err(Errno::NOTDIR | Errno::LOOP) if bind.watched.is_some() => continue,
                pinned => FileType::from_raw_mode(rustix::fs::fstat(pinned?)?.st_mode).is_dir(),
            };
            let (host, kind) = match shield {
                Shield::ReadOnly => (joined(&bind.host, path), Kind::ReadOnly),
                Shield::Hidden if is_folder => (empty.clone(), Kind::ReadOnly),
                Shield::Hidden => ("/dev/null".into(), Kind::Shut),
            };
            self.0.push(Place {
                guest: joined(&bind.guest, path),
                host,
                kind,
                is_guard: true,
                watched: bind.watched.clone(),
            });
        }
        Ok(())
    }
}

/// A [`View`] that is being built.
struct Builder<'a> {
    view: View,
    scratch: &'a Path,
}

impl Builder<'_> {
    fn start(&mut self) -> io::Result<()> {
        fs::create_dir_all(&self.view.0[0].host)?;
        fs::create_dir(self.view.loaders())?;
        self.make(Path::new(EMPTY), true)?;
        for folder in PRIVATE_FOLDERS {
            let host = self.view.private_folder(folder);
            fs::DirBuilder::new().recursive(true).mode(0o755).create(&host)?;
            self.place(host, Path::new(folder), Kind::Writable)?;
        }
        for device in DEVICES.iter().chain(&["/dev/ptmx"]).map(Path::new).filter(|device| device.exists()) {
            self.place(device.canonicalize()?, device, Kind::Device)?;
        }
        DEVICE_LINKS.iter().try_for_each(|(link, to)| self.link(Path::new(link), Path::new(to)))?;
        self.place("/proc".into(), Path::new("/proc"), Kind::Proc)
    }

    fn fresh_name(&self) -> PathBuf {
        self.scratch.join(self.view.0.len().to_string())
    }

    fn place(&mut self, host: PathBuf, target: &Path, kind: Kind) -> io::Result<()> {
        let guest = self.make(target, host.is_dir())?;
        self.view.0.push(Place::new(guest, host, kind));
        Ok(())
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

    /// Makes its mount point, and returns the place to add.
    fn bind(&self, source: PathBuf, target: &Path, access: Access) -> io::Result<Place> {
        let kind = if access == Access::Writable { Kind::Writable } else { Kind::ReadOnly };
        Ok(Place::new(self.make(target, source.is_dir())?, source, kind))
    }

    /// Hides a system path. Later mounts can still be placed below a hidden folder.
    fn cover(&mut self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            fs::create_dir(self.fresh_name())?;
            self.place(self.fresh_name(), path, Kind::Own)
        } else {
            self.place("/dev/null".into(), path, Kind::Shut)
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
        if is_direct { Ok(()) } else { self.place(host, target, Kind::ReadOnly) }
    }

    fn stand_in(&mut self, target: &Path, content: &[u8], mode: u32) -> io::Result<()> {
        if self.view.at(target.into()).place.kind == Kind::Shut {
            let host = self.fresh_name();
            File::options().write(true).create_new(true).mode(mode).open(&host)?.write_all(content)?;
            self.view.0.push(Place::new(target.into(), host, Kind::ReadOnly));
        }
        Ok(())
    }

    /// A place needs no entry in its folder, though a listing of that folder then leaves it out.
    fn graft(&mut self, target: &Path, content: &[u8]) -> io::Result<()> {
        let guest = match self.reach(target, Last::Entry) {
            Ok(found) => found.guest,
            Err(error) => return super::super::root::unless_in_the_way(error),
        };
        let host = self.fresh_name();
        File::options().write(true).create_new(true).mode(0o755).open(&host)?.write_all(content)?;
        self.view.0.push(Place::new(guest, host, Kind::ReadOnly));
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
