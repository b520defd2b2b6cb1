//! Reads a living sandbox's `/tmp` from outside. Its programs can change it at any moment, so no link is followed.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use skillcell_tree::{Folder, Kind};

use crate::TmpEntry;

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 500;
/// How many entries a listing looks at.
const MAX_ENTRIES: usize = 5000;
const MAX_PATH_BYTES: usize = 1024;

pub(super) fn read(top: &Folder, path: &Path) -> io::Result<TmpEntry> {
    if let Ok(folder) = top.reach(path) {
        return Ok(list(&folder));
    }
    let (parent, name) = top.parent_of(path)?;
    let mut bytes = Vec::new();
    if parent.file(name)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(TmpEntry::File(bytes))
}

/// Those nearest the top come first.
fn list(top: &Folder) -> TmpEntry {
    let (mut files, mut ahead, mut looked_at) = (Vec::new(), VecDeque::from([PathBuf::new()]), 0);
    while let Some(above) = ahead.pop_front() {
        let Ok(folder) = top.reach(&above) else { continue };
        for entry in folder.entries().into_iter().flatten().flatten() {
            let path = above.join(&entry.name);
            looked_at += 1;
            if files.len() == MAX_FILES || looked_at > MAX_ENTRIES || path.as_os_str().len() > MAX_PATH_BYTES
            {
                return TmpEntry::Folder(files, true);
            }
            match folder.status(&entry.name) {
                Ok(Some(status)) if status.kind == Kind::Folder => ahead.push_back(path),
                Ok(Some(status)) if status.kind == Kind::File => {
                    files.push((path.to_string_lossy().into_owned(), status.size));
                }
                _ => {}
            }
        }
    }
    TmpEntry::Folder(files, false)
}
