//! A managed workspace's files in pages, in the order of their paths' bytes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use skillcell_tree::{Budget, Cursor, Folder, Kind, is_gone, is_over_budget};

use super::Workspace;
use super::names::open_up;
use super::scope::is_unlisted;
use crate::disk::WALK_MEMORY;
use crate::error::{Error, ErrorCode, Result};
use crate::records::FileInfo;

/// A page ends early once its paths add up to this.
const PAGE_BYTES: usize = 1 << 20;
/// A cursor has to fit in an address.
const MAX_CURSOR_BYTES: usize = 2048;
/// What a name takes in memory, besides its bytes.
const NAME_BYTES: usize = 64;

/// Where a page starts: at the files that come after a path, less the first few. That is how a long path is given by
/// its beginning.
#[derive(Default)]
struct Start {
    after: Vec<u8>,
    skipped: usize,
}

impl Start {
    fn parse(cursor: &str) -> Option<Self> {
        let (after, skipped) = cursor.split_once('.').unwrap_or((cursor, "0"));
        Some(Self { after: hex::decode(after).ok()?, skipped: skipped.parse::<u32>().ok()? as usize })
    }

    /// The cursor of the page after the one that has these paths.
    fn next(&self, paths: &[Vec<u8>]) -> Option<String> {
        let last = paths.last()?;
        let Some(after) = last.get(..MAX_CURSOR_BYTES) else { return Some(hex::encode(last)) };
        let given = paths.iter().filter(|path| path.as_slice() > after).count();
        let earlier = if self.after == after { self.skipped } else { 0 };
        Some(format!("{}.{}", hex::encode(after), earlier + given))
    }
}

/// Goes through the files in order. A folder's name has a slash at its end, which makes it sort as its files do.
struct SortedWalk<'a> {
    cursor: Cursor,
    after: &'a [u8],
    /// No more of one folder's files can be needed.
    most: usize,
    /// Of the folder that it is in, with a slash at its end.
    path: Vec<u8>,
    /// For each folder from the top down, the length of its path and the names that are still to come.
    levels: Vec<(usize, BTreeSet<Vec<u8>>)>,
    memory: Budget,
}

impl SortedWalk<'_> {
    /// A file's path and size.
    fn next(&mut self) -> io::Result<Option<(Vec<u8>, u64)>> {
        while let Some((length, names)) = self.levels.last_mut() {
            self.path.truncate(*length);
            let Some(name) = names.pop_first() else {
                self.levels.pop();
                self.cursor.leave()?;
                continue;
            };
            if let Some(folder) = name.strip_suffix(b"/") {
                self.enter(folder)?;
            } else if let Some(status) = self.cursor.folder().status(OsStr::from_bytes(&name))? {
                return Ok(Some(([&self.path[..], &name].concat(), status.size)));
            }
        }
        Ok(None)
    }

    fn enter(&mut self, name: &[u8]) -> io::Result<()> {
        match self.cursor.enter(OsStr::from_bytes(name)) {
            Err(error) if is_gone(&error) => return Ok(()),
            entered => entered?,
        }
        self.path.extend(name.iter().chain(b"/"));
        self.list()
    }

    /// Adds the level of the folder that it has entered.
    fn list(&mut self) -> io::Result<()> {
        let names = match self.names() {
            Err(error) if is_gone(&error) => BTreeSet::new(),
            names => names?,
        };
        self.levels.push((self.path.len(), names));
        Ok(())
    }

    fn names(&self) -> io::Result<BTreeSet<Vec<u8>>> {
        let after = self.after.strip_prefix(&self.path[..]).unwrap_or_default();
        let (mut folders, mut files) = (BTreeSet::new(), BTreeSet::new());
        open_up(self.cursor.folder())?;
        for entry in self.cursor.folder().entries()? {
            let entry = entry?;
            let (is_folder, is_unlisted) = (entry.kind == Kind::Folder, is_unlisted(&entry.name));
            let mut name = entry.name.into_vec();
            if is_folder {
                name.push(b'/');
            }
            let is_due = name.as_slice() > after || is_folder && after.starts_with(&name);
            if !is_due || is_folder && is_unlisted {
                continue;
            }
            self.memory.spend(NAME_BYTES + name.len())?;
            if is_folder { &mut folders } else { &mut files }.insert(name);
            if files.len() > self.most
                && let Some(last) = files.pop_last()
            {
                self.memory.refund(NAME_BYTES + last.len());
            }
        }
        folders.append(&mut files);
        Ok(folders)
    }
}

impl Workspace {
    /// Up to `limit` files of a managed workspace, and the cursor of the next page if there is one. It leaves out
    /// `.git` and `__pycache__`.
    pub fn page(&self, cursor: Option<&str>, limit: usize) -> Result<(Vec<FileInfo>, Option<String>)> {
        let start = cursor.map_or(Some(Start::default()), Start::parse).ok_or_else(|| {
            Error::arguments("The cursor is not one of ours.", "Give the `next_cursor` of the page before.")
        })?;
        self.read_page(&start, limit).map_err(|cause| {
            let (code, hint) = if is_over_budget(&cause) {
                (ErrorCode::TooLarge, "Delete the folders that you do not need.")
            } else {
                (ErrorCode::SessionBusy, "Try again when no script is changing them.")
            };
            Error::new(code, format!("The session's files cannot be listed: {cause}."), hint)
        })
    }

    fn read_page(&self, start: &Start, limit: usize) -> io::Result<(Vec<FileInfo>, Option<String>)> {
        let mut walk = SortedWalk {
            cursor: Cursor::new(Folder::open(&self.root)?),
            after: &start.after,
            most: start.skipped + limit + 1,
            path: Vec::new(),
            levels: Vec::new(),
            memory: Budget::new(WALK_MEMORY, "it has too many folders"),
        };
        walk.list()?;
        for _ in 0..start.skipped {
            if walk.next()?.is_none() {
                break;
            }
        }
        let (mut paths, mut files, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some((path, size)) = walk.next()? {
            if files.len() == limit || bytes >= PAGE_BYTES {
                return Ok((files, start.next(&paths)));
            }
            bytes += path.len();
            files.push(FileInfo { path: String::from_utf8_lossy(&path).into_owned(), size });
            paths.push(path);
        }
        Ok((files, None))
    }
}
