//! A folder whose entries are listed, read and replaced on the word of someone who is not trusted. No link is ever
//! followed, and guarded entries are known by their inodes, so that no other spelling of a name reaches them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use skillcell_sandbox::{Guard, Shield};
use skillcell_tree::{Budget, Folder as Dir, Kind, Status, Trail, Walk, is_gone};

use super::{Entry, Listing, MAX_ENTRIES, Shape, Stamp};

/// Each entry goes by its whole path, so the work for one grows with its depth.
const MAX_DEPTH: usize = 201;
const MAX_PATHS_BYTES: usize = 48 << 20;

/// Fails as a budget does if an entry at this path is too deep to be kept in step.
pub fn check_depth(path: &Path) -> io::Result<()> {
    Budget::new(MAX_DEPTH, "it is over 200 folders deep").spend(path.iter().count())
}

/// A listing that is being made, with what is left of its limits.
struct Tally {
    listing: Listing,
    entries: Budget,
    bytes: Budget,
}

/// One side's folder of a sync, or its single file.
pub struct Folder {
    top: Arc<Dir>,
    /// If it stands for one file, that file's name.
    pub only: Option<OsString>,
    hidden: BTreeSet<PathBuf>,
    guarded: HashSet<(u64, u64)>,
    /// Give ourselves back the permissions that a program took away.
    pub opens_up: bool,
    /// With these, a file that has another stamp by now is neither replaced nor removed.
    pub known: Option<HashMap<OsString, Stamp>>,
    /// The folder that was last worked in.
    last: Option<(PathBuf, Arc<Dir>)>,
}

pub(super) fn is_out_of_reach(error: &io::Error) -> bool {
    is_gone(error) || matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
}

fn hashed(value: impl Hash) -> Stamp {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `None` for a socket, a pipe or a device.
fn entry(parent: &Dir, name: &OsStr, found: &Status) -> io::Result<Option<Entry>> {
    let Status { inode, size, modified, changed, .. } = *found;
    let mode = found.mode & 0o777;
    let (shape, stamp) = match found.kind {
        Kind::Folder => (Shape::Folder, hashed(mode)),
        Kind::Link => parent.link(name).map(|to| (Shape::Link(to.clone()), hashed(to)))?,
        Kind::File => {
            // Unlike the modification time, the change time cannot be set back.
            let (seconds, nanoseconds) = ((changed / 1_000_000_000) as i64, (changed % 1_000_000_000) as i64);
            (Shape::File { size, modified }, hashed((inode, size, mode, modified, seconds, nanoseconds)))
        }
        Kind::Other => return Ok(None),
    };
    Ok(Some(Entry { shape, mode, stamp }))
}

fn status(parent: &Dir, name: &OsStr) -> io::Result<Status> {
    parent.status(name)?.ok_or(ErrorKind::NotFound.into())
}

/// The ids of those that exist.
fn ids(top: &Dir, guards: &[Guard]) -> io::Result<HashSet<(u64, u64)>> {
    let mut ids = HashSet::new();
    for guard in guards {
        match top.parent_of(guard.path.as_ref()).and_then(|(parent, name)| parent.status(name)) {
            Err(error) if is_gone(&error) => {}
            found => ids.extend(found?.map(|found| found.id())),
        }
    }
    Ok(ids)
}

impl Folder {
    /// `path` may be a file.
    pub fn open(path: &Path, guards: &[Guard]) -> io::Result<Self> {
        Self::open_exactly(&path.canonicalize()?, guards)
    }

    /// For an absolute path. A link in it is an error, even one that is put there meanwhile.
    pub fn open_exactly(path: &Path, guards: &[Guard]) -> io::Result<Self> {
        let (top, only) = match path.parent().zip(path.file_name()) {
            Some((parent, name)) if !path.is_dir() => (parent, Some(name.to_owned())),
            _ => (path, None),
        };
        let top = Dir::open(Path::new("/"))?.reach(top.strip_prefix("/").unwrap_or(top))?;
        let guarded = ids(&top, guards)?;
        let hidden = guards
            .iter()
            .filter(|guard| guard.shield == Shield::Hidden)
            .map(|guard| guard.path.clone().into());
        Ok(Self {
            top: top.into(),
            only,
            hidden: hidden.collect(),
            guarded,
            opens_up: false,
            known: None,
            last: None,
        })
    }

    /// Past 200 folders deep, 500,000 entries or 48 MiB of paths, it fails as a budget does.
    pub fn list(&self) -> io::Result<Listing> {
        let mut tally = Tally {
            listing: Listing::new(),
            entries: Budget::new(MAX_ENTRIES, "it has over 500,000 entries"),
            bytes: Budget::new(MAX_PATHS_BYTES, "its paths add up to over 48 MiB"),
        };
        if let Some(name) = &self.only {
            return self.add(&self.top, Path::new(name), &mut tally).map(|_| tally.listing);
        }
        Walk::new(self.top.try_clone()?, ()).visit(|trail, folder, ()| {
            match folder.and_then(|folder| self.add_all(trail, folder, &mut tally)) {
                Err(cause) if is_out_of_reach(&cause) && trail.depth() > 0 => Ok(Vec::new()),
                added => added,
            }
        })?;
        Ok(tally.listing)
    }

    /// Returns the folders to list too.
    fn add_all(&self, trail: &Trail, folder: &Dir, tally: &mut Tally) -> io::Result<Vec<(Trail, ())>> {
        let (path, mut below) = (trail.to_path(), Vec::new());
        for item in folder.entries()? {
            let name = item?.name;
            match self.add(folder, &path.join(&name), tally) {
                Ok(true) => below.push((trail.join(&name), ())),
                Err(cause) if !is_out_of_reach(&cause) => return Err(cause),
                _ => {}
            }
        }
        Ok(below)
    }

    /// Returns whether it is a folder to list too.
    fn add(&self, parent: &Dir, path: &Path, tally: &mut Tally) -> io::Result<bool> {
        check_depth(path)?;
        tally.entries.spend(1).and(tally.bytes.spend(path.as_os_str().len()))?;
        let name = path.file_name().unwrap_or_default();
        let mut found = status(parent, name)?;
        let is_folder = found.kind == Kind::Folder;
        let needed = if is_folder { 0o700 } else { 0o400 };
        if self.opens_up && found.mode & needed != needed {
            parent.unlock(name, &found, needed)?;
            found = status(parent, name)?;
        }
        if self.hidden.contains(path) {
            let shape = if is_folder { Shape::Folder } else { Shape::Blank };
            tally.listing.insert(path.into(), Entry { shape, mode: 0o700, stamp: is_folder.into() });
            return Ok(false);
        }
        tally.listing.extend(entry(parent, name, &found)?.map(|entry| (path.into(), entry)));
        Ok(is_folder)
    }

    /// The folder that `path` is in, and its name there. For a change, nothing on the way may be guarded.
    fn locate<'a>(&mut self, path: &'a OsStr, is_change: bool) -> io::Result<(Arc<Dir>, &'a OsStr)> {
        let mut parts = path.as_bytes().split(|byte| *byte == b'/');
        check_depth(path.as_ref())?;
        let is_plain = parts.all(|part| !matches!(part, b"" | b"." | b".."));
        let is_ours = self.only.as_ref().is_none_or(|only| only == path);
        let (above, name) = match Path::new(path).parent().zip(Path::new(path).file_name()) {
            Some(place) if is_plain && is_ours => place,
            _ => return Err(io::Error::other("it is not a path in the folder")),
        };
        let check = |parent: &Dir, name: &OsStr| {
            let may_be_guarded = is_change && !self.guarded.is_empty();
            if may_be_guarded && parent.status(name)?.is_some_and(|found| self.guarded.contains(&found.id()))
            {
                return Err(io::Error::other("it is protected"));
            }
            Ok(())
        };
        let parent = match self.last.take().filter(|(last, _)| last == above) {
            Some((_, parent)) => parent,
            None => above.iter().try_fold(self.top.clone(), |parent, part| {
                check(&parent, part).and_then(|()| parent.folder(part).map(Arc::new))
            })?,
        };
        // A way that was taken for reading has not been checked.
        self.last = (is_change || self.guarded.is_empty()).then(|| (above.into(), parent.clone()));
        check(&parent, name).map(|()| (parent, name))
    }

    pub fn read(&mut self, path: &OsStr) -> io::Result<File> {
        let (parent, name) = self.locate(path, false)?;
        parent.file(name).map_err(|cause| match status(&parent, name) {
            Ok(found) if found.kind == Kind::File => cause,
            _ => ErrorKind::NotFound.into(),
        })
    }

    /// Whether a file or link is there that the other side does not know as it is.
    pub fn is_newer(&mut self, path: &OsStr) -> bool {
        let Some(known) = self.known.as_ref().map(|known| known.get(path).copied()) else { return false };
        let found =
            self.locate(path, false).and_then(|(parent, name)| entry(&parent, name, &status(&parent, name)?));
        matches!(found, Ok(Some(found)) if found.shape != Shape::Folder && Some(found.stamp) != known)
    }

    /// A folder stays if something has been put in it meanwhile.
    pub fn remove(&mut self, path: &OsStr) -> io::Result<()> {
        let removed = self.locate(path, true).and_then(|(parent, name)| {
            if status(&parent, name)?.kind == Kind::Folder {
                parent.remove_empty_folder(name)
            } else {
                parent.remove_file(name)
            }
        });
        removed.or_else(|cause| match cause.kind() {
            ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty => Ok(()),
            _ => Err(cause),
        })
    }

    pub fn draft(&mut self, path: &OsStr, entry: &Entry) -> io::Result<Draft> {
        let (parent, name) = self.locate(path, true)?;
        let is_file = matches!(entry.shape, Shape::File { .. } | Shape::Blank);
        let file = is_file.then(|| skillcell_tree::Draft::new(&parent)).transpose()?;
        Ok(Draft { parent, name: name.into(), file })
    }
}

/// An entry that takes its place whole or not at all.
pub struct Draft {
    parent: Arc<Dir>,
    name: OsString,
    file: Option<skillcell_tree::Draft>,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_mut().ok_or(ErrorKind::IsADirectory)?.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft {
    pub fn place(self, wanted: &Entry) -> io::Result<Stamp> {
        let Self { parent, name, file } = self;
        let was = parent.status(&name)?.map(|found| found.kind);
        if was == Some(Kind::Folder) && wanted.shape != Shape::Folder {
            parent.remove_empty_folder(&name)?;
        }
        match (file, &wanted.shape) {
            (Some(mut draft), _) => {
                set_mode_and_time(draft.file(), wanted)?;
                draft.place(&parent, &name)?;
            }
            (None, Shape::Link(to)) => {
                let temporary = format!(".skillcell-{}", uuid::Uuid::new_v4().simple());
                parent.make_link(&temporary, to)?;
                parent
                    .rename(&temporary, &parent, &name)
                    .inspect_err(|_| _ = parent.remove_file(&temporary))?;
            }
            (None, _) => {
                if was.is_some_and(|kind| kind != Kind::Folder) {
                    parent.remove_file(&name)?;
                }
                parent.make_folder(&name)?.set_own_mode(wanted.mode & 0o777 | 0o700)?;
            }
        }
        Ok(entry(&parent, &name, &status(&parent, &name)?)?.map_or(0, |entry| entry.stamp))
    }
}

fn set_mode_and_time(file: &File, wanted: &Entry) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(wanted.mode & 0o777))?;
    // Python checks its bytecode against this.
    if let Shape::File { modified: (seconds @ 0.., nanoseconds @ ..1_000_000_000), .. } = wanted.shape
        && let Some(time) = UNIX_EPOCH.checked_add(Duration::new(seconds as u64, nanoseconds))
    {
        file.set_modified(time)?;
    }
    Ok(())
}
