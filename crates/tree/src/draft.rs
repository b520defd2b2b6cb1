//! A file that takes its place whole or not at all.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;

use crate::Folder;

/// A file that is being written. Where the file system can, it has no name until it is placed, so even a kill
/// leaves nothing of it. Dropping it discards it.
pub struct Draft {
    file: File,
    scratch: Folder,
    /// In `scratch`.
    name: Option<String>,
}

fn new_name() -> String {
    format!(".skillcell-{:016x}", RandomState::new().hash_one(()))
}

impl Draft {
    /// `scratch` is on the file system where it will be placed, and holds it whenever it needs a name.
    pub fn new(scratch: &Folder) -> io::Result<Self> {
        let scratch = scratch.try_clone()?;
        if let Some(file) = nameless_file(&scratch) {
            return Ok(Self { file, scratch, name: None });
        }
        let name = new_name();
        Ok(Self { file: scratch.make_file(&name)?, scratch, name: Some(name) })
    }

    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    /// Replaces any file of that name in one step.
    pub fn place(mut self, folder: &Folder, name: &OsStr) -> io::Result<()> {
        let own_name = match &self.name {
            Some(own_name) => own_name,
            None => self.name.insert(give_name(&self.file, &self.scratch)?),
        };
        self.scratch.rename(own_name, folder, name)?;
        self.name = None;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            _ = self.scratch.remove_file(name);
        }
    }
}

#[cfg(target_os = "linux")]
fn nameless_file(folder: &Folder) -> Option<File> {
    use rustix::fs::OFlags;
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    rustix::fs::openat(&folder.0, ".", flags, crate::folder::mode(0o666)).ok().map(File::from)
}

#[cfg(target_os = "linux")]
fn give_name(file: &File, folder: &Folder) -> io::Result<String> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let name = new_name();
    linkat(CWD, crate::folder::path_of(file), &folder.0, &name, AtFlags::SYMLINK_FOLLOW)?;
    Ok(name)
}

#[cfg(not(target_os = "linux"))]
fn nameless_file(_: &Folder) -> Option<File> {
    None
}

#[cfg(not(target_os = "linux"))]
fn give_name(_: &File, _: &Folder) -> io::Result<String> {
    Err(io::ErrorKind::Unsupported.into())
}
