//! A folder whose entries are listed, read and replaced on the word of someone who is not trusted. No link is ever
//! followed, and guarded entries are known by their inodes, so that no other spelling of a name reaches them.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions, Permissions, PermissionsExt};
use skillcell_sandbox::{Guard, Shield};

use super::{Entry, Listing, MAX_ENTRIES, Shape, Stamp};

const MAX_DEPTH: usize = 200;
const MAX_PATH_BYTES: usize = 4096;

pub struct Folder {
    top: Arc<Dir>,
    /// If it stands for one file, that file's name.
    pub only: Option<OsString>,
    hidden: BTreeSet<PathBuf>,
    guarded: HashSet<(u64, u64)>,
    /// Give ourselves back the permissions that a program took away.
    pub opens_up: bool,
    /// The folder that was last worked in.
    last: Option<(PathBuf, Arc<Dir>)>,
}

pub(super) fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::NotADirectory)
}

fn hashed(value: impl Hash) -> Stamp {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `None` for a socket, a pipe or a device.
fn entry(parent: &Dir, name: &OsStr, found: &Metadata) -> io::Result<Option<Entry>> {
    let mode = found.mode() & 0o777;
    let (shape, stamp) = if found.is_dir() {
        (Shape::Folder, hashed(mode))
    } else if found.is_symlink() {
        let to = parent.read_link_contents(name)?.into_os_string();
        (Shape::Link(to.clone()), hashed(to))
    } else if found.is_file() {
        // Unlike the modification time, the change time cannot be set back.
        let (size, modified) = (found.len(), (found.mtime(), found.mtime_nsec() as u32));
        (
            Shape::File { size, modified },
            hashed((found.ino(), size, mode, modified, found.ctime(), found.ctime_nsec())),
        )
    } else {
        return Ok(None);
    };
    Ok(Some(Entry { shape, mode, stamp }))
}

impl Folder {
    /// `path` may be a file.
    pub fn open(path: &Path, guards: &[Guard]) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let (top, only) = match path.parent().zip(path.file_name()).filter(|_| !path.is_dir()) {
            Some((parent, name)) => (parent, Some(name.to_owned())),
            None => (&*path, None),
        };
        let top = Dir::open_ambient_dir(top, cap_std::ambient_authority())?;
        let guarded = guards.iter().filter_map(|guard| top.symlink_metadata(&guard.path).ok());
        let guarded = guarded.map(|found| (found.dev(), found.ino())).collect();
        let hidden = guards
            .iter()
            .filter(|guard| guard.shield == Shield::Hidden)
            .map(|guard| guard.path.clone().into());
        Ok(Self { top: top.into(), only, hidden: hidden.collect(), guarded, opens_up: false, last: None })
    }

    pub fn list(&self) -> io::Result<Listing> {
        let mut listing = Listing::new();
        match &self.only {
            Some(name) => self.add(&self.top, Path::new(name), &mut listing),
            None => self.add_all(&self.top, Path::new(""), &mut listing),
        }
        .map(|()| listing)
    }

    fn add_all(&self, folder: &Dir, path: &Path, listing: &mut Listing) -> io::Result<()> {
        if path.iter().count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is over {MAX_DEPTH} folders deep")));
        }
        folder.entries()?.try_for_each(|item| {
            match self.add(folder, &path.join(item?.file_name()), listing) {
                Err(cause) if is_out_of_reach(&cause) => Ok(()),
                added => added,
            }
        })
    }

    fn add(&self, parent: &Dir, path: &Path, listing: &mut Listing) -> io::Result<()> {
        if listing.len() >= MAX_ENTRIES {
            return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")));
        }
        let name = path.file_name().unwrap_or_default();
        let mut found = parent.symlink_metadata(name)?;
        let needed = if found.is_dir() { 0o700 } else { 0o400 };
        if self.opens_up && !found.is_symlink() && found.mode() & needed != needed {
            parent.set_permissions(name, Permissions::from_mode(found.mode() | needed))?;
            found = parent.symlink_metadata(name)?;
        }
        if self.hidden.contains(path) {
            let shape = if found.is_dir() { Shape::Folder } else { Shape::Blank };
            listing.insert(path.into(), Entry { shape, mode: 0o700, stamp: found.is_dir().into() });
            return Ok(());
        }
        listing.extend(entry(parent, name, &found)?.map(|entry| (path.into(), entry)));
        if found.is_dir() { self.add_all(&parent.open_dir_nofollow(name)?, path, listing) } else { Ok(()) }
    }

    /// The folder that `path` is in, and its name there. For a change, nothing on the way may be guarded.
    fn locate<'a>(&mut self, path: &'a OsStr, is_change: bool) -> io::Result<(Arc<Dir>, &'a OsStr)> {
        let mut parts = path.as_bytes().split(|byte| *byte == b'/');
        let is_plain = path.len() <= MAX_PATH_BYTES && parts.all(|part| !matches!(part, b"" | b"." | b".."));
        let is_ours = self.only.as_ref().is_none_or(|only| only == path);
        let place = Path::new(path).parent().zip(Path::new(path).file_name()).filter(|_| is_plain && is_ours);
        let (above, name) = place.ok_or_else(|| io::Error::other("it is not a path in the folder"))?;
        let check = |parent: &Dir, name: &OsStr| match is_change && !self.guarded.is_empty() {
            true if parent
                .symlink_metadata(name)
                .is_ok_and(|found| self.guarded.contains(&(found.dev(), found.ino()))) =>
            {
                Err(io::Error::other("it is protected"))
            }
            _ => Ok(()),
        };
        let parent = match self.last.take().filter(|(last, _)| last == above) {
            Some((_, parent)) => parent,
            None => above.iter().try_fold(self.top.clone(), |parent, part| {
                check(&parent, part).and_then(|()| parent.open_dir_nofollow(part).map(Arc::new))
            })?,
        };
        // A way that was taken for reading has not been checked.
        self.last = (is_change || self.guarded.is_empty()).then(|| (above.into(), parent.clone()));
        check(&parent, name).map(|()| (parent, name))
    }

    pub fn read(&mut self, path: &OsStr) -> io::Result<File> {
        let (parent, name) = self.locate(path, false)?;
        let file = parent
            .open_with(name, OpenOptions::new().read(true).follow(FollowSymlinks::No).nonblock(true))?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::NotFound.into()) }
    }

    /// A folder stays if something has been put in it meanwhile.
    pub fn remove(&mut self, path: &OsStr) -> io::Result<()> {
        let removed = self.locate(path, true).and_then(|(parent, name)| {
            match parent.symlink_metadata(name)?.is_dir() {
                true => parent.remove_dir(name),
                false => parent.remove_file(name),
            }
        });
        removed.or_else(|cause| match cause.kind() {
            ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty => Ok(()),
            _ => Err(cause),
        })
    }

    pub fn draft(&mut self, path: &OsStr, entry: &Entry) -> io::Result<Draft> {
        let (parent, name) = self.locate(path, true)?;
        let mut draft = Draft { parent, name: name.into(), temporary: None, file: None };
        let temporary = format!(".skillcell-{}", uuid::Uuid::new_v4().simple());
        match &entry.shape {
            Shape::Folder => return Ok(draft),
            Shape::Link(to) => draft.parent.symlink_contents(to, &temporary)?,
            _ => {
                draft.file = Some(
                    draft
                        .parent
                        .open_with(&temporary, OpenOptions::new().write(true).create_new(true))?
                        .into_std(),
                )
            }
        }
        draft.temporary = Some(temporary);
        Ok(draft)
    }
}

/// An entry that takes its place whole or not at all.
pub struct Draft {
    parent: Arc<Dir>,
    name: OsString,
    temporary: Option<String>,
    file: Option<std::fs::File>,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_mut().ok_or(ErrorKind::IsADirectory)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft {
    pub fn place(mut self, wanted: &Entry) -> io::Result<Stamp> {
        let (parent, name, mode) = (&self.parent, &self.name, wanted.mode & 0o777);
        if let Some(file) = &self.file {
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))?;
            // Python checks its bytecode against this.
            if let Shape::File { modified: (seconds @ 0.., nanoseconds @ ..1_000_000_000), .. } = wanted.shape
            {
                let time = UNIX_EPOCH.checked_add(Duration::new(seconds as u64, nanoseconds));
                time.map_or(Ok(()), |time| file.set_modified(time))?;
            }
        }
        let was_folder = parent.symlink_metadata(name).ok().map(|found| found.is_dir());
        if let Some(temporary) = &self.temporary {
            if was_folder == Some(true) {
                parent.remove_dir(name)?;
            }
            parent.rename(temporary, parent, name)?;
            self.temporary = None;
        } else {
            if was_folder == Some(false) {
                parent.remove_file(name)?;
            }
            if was_folder != Some(true) {
                parent.create_dir(name)?;
            }
            parent.open_dir_nofollow(name)?.set_permissions(".", Permissions::from_mode(mode | 0o700))?;
        }
        Ok(entry(parent, name, &parent.symlink_metadata(name)?)?.map_or(0, |entry| entry.stamp))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.temporary.iter().for_each(|temporary| _ = self.parent.remove_file(temporary));
    }
}
