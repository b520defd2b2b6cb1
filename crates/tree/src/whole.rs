//! Sizing, copying and removing a whole tree.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;

use crate::{Budget, Cursor, Entry, Folder, Kind, Status, Step, Trail, Walk, is_gone};

/// What an entry that takes no block counts as.
const LEAST_BYTES: u64 = 512;
/// A removal starts again this often if entries appear meanwhile.
const REMOVALS: usize = 4;

/// What all below `top` takes up on disk. Folders that a script has shut are opened. Each folder spends
/// [`Trail::memory`] of the budget.
pub fn size(top: Folder, memory: &Budget) -> io::Result<u64> {
    let mut bytes = 0;
    let walked = Walk::new(top, ()).visit(|trail, folder, ()| {
        let mut below = Vec::new();
        let folder = match folder {
            Err(error) if is_gone(&error) => return Ok(below),
            folder => folder?,
        };
        for entry in folder.entries()? {
            let name = entry?.name;
            let Some(status) = folder.status(&name)? else { continue };
            bytes += status.bytes_on_disk.max(LEAST_BYTES);
            if status.kind == Kind::Folder {
                unless_gone(folder.unlock(&name, &status, 0o500))?;
                let trail = trail.join(&name);
                memory.spend(trail.memory())?;
                below.push((trail, ()));
            }
        }
        Ok(below)
    });
    walked.map(|()| bytes)
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if is_gone(&error) => Ok(()),
        result => result,
    }
}

/// Removes an entry with all below it, whatever their permissions, and says how many bytes that freed. It succeeds
/// if there is no such entry. If it fails, it has still removed all that it could.
pub fn remove(parent: &Folder, name: &OsStr) -> io::Result<u64> {
    let mut removal = Removal::default();
    for _ in 0..REMOVALS {
        removal.failure = None;
        let mut walk = Walk::new(parent.try_clone()?, ());
        walk.step();
        let top = removal.take(&walk, name);
        walk.queue(top);
        removal.finish(walk);
        if parent.status(name)?.is_none() {
            return Ok(removal.freed);
        }
    }
    Err(removal.failure.unwrap_or(io::ErrorKind::DirectoryNotEmpty.into()))
}

#[derive(Default)]
struct Removal {
    freed: u64,
    /// The first, which is the cause of the others.
    failure: Option<io::Error>,
}

impl Removal {
    fn finish(&mut self, mut walk: Walk<()>) {
        while let Some(step) = walk.step() {
            let done = match step {
                Step::Entered(()) => self.empty(&walk).map(|below| walk.queue(below)),
                Step::Failed(_, (), error) => Err(error),
                Step::Left(trail) => walk.folder().remove_empty_folder(trail.name()),
            };
            self.note(done);
        }
    }

    /// Removes all but the folders, and returns those.
    fn empty(&mut self, walk: &Walk<()>) -> io::Result<Vec<(Trail, ())>> {
        let mut below = Vec::new();
        for entry in walk.folder().entries()? {
            below.extend(self.take(walk, &entry?.name));
        }
        Ok(below)
    }

    /// Removes an entry, or if it is a folder, unlocks and returns it.
    fn take(&mut self, walk: &Walk<()>, name: &OsStr) -> Option<(Trail, ())> {
        let folder = walk.folder();
        let status = self.note(folder.status(name))??;
        if status.kind == Kind::Folder {
            self.note(folder.unlock(name, &status, 0o700));
            return Some((walk.trail().join(name), ()));
        }
        if self.note(folder.remove_file(name)).is_some() && status.links == 1 {
            self.freed += status.bytes_on_disk;
        }
        None
    }

    fn note<T>(&mut self, result: io::Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(error) if is_gone(&error) => {}
            Err(error) => _ = self.failure.get_or_insert(error),
        }
        None
    }
}

/// Copies a file, a link or a whole folder. Sockets, pipes and devices are left out.
pub fn copy(from: &Folder, name: &OsStr, to: &Folder, new_name: &OsStr) -> io::Result<()> {
    let Status { kind, .. } = from.status(name)?.ok_or(io::ErrorKind::NotFound)?;
    if kind != Kind::Folder {
        return copy_entry(from, &Entry { name: name.into(), kind }, to, new_name);
    }
    let (walk, mut target) = (Walk::new(from.folder(name)?, ()), Cursor::new(to.make_folder(new_name)?));
    walk.visit(|trail, folder, ()| {
        let folder = folder?;
        follow(&mut target, trail)?;
        copy_entries(trail, folder, target.folder())
    })
}

/// Moves the cursor to the folder that a walk has just entered.
fn follow(cursor: &mut Cursor, trail: &Trail) -> io::Result<()> {
    if trail.depth() == 0 {
        return Ok(());
    }
    while cursor.depth() >= trail.depth() {
        cursor.leave()?;
    }
    cursor.enter(trail.name())
}

/// Returns the folders, which are made empty.
fn copy_entries(trail: &Trail, from: &Folder, to: &Folder) -> io::Result<Vec<(Trail, ())>> {
    let mut below = Vec::new();
    for entry in from.entries()? {
        let entry = entry?;
        copy_entry(from, &entry, to, &entry.name)?;
        if entry.kind == Kind::Folder {
            below.push((trail.join(&entry.name), ()));
        }
    }
    Ok(below)
}

fn copy_entry(from: &Folder, entry: &Entry, to: &Folder, new_name: &OsStr) -> io::Result<()> {
    match entry.kind {
        Kind::File => {
            let (mut original, mut copy) = (from.file(&entry.name)?, to.make_file(new_name)?);
            copy.set_permissions(Permissions::from_mode(original.metadata()?.permissions().mode() & 0o777))?;
            io::copy(&mut original, &mut copy).map(drop)
        }
        Kind::Folder => to.make_folder(new_name).map(drop),
        Kind::Link => to.make_link(new_name, &from.link(&entry.name)?),
        Kind::Other => Ok(()),
    }
}
