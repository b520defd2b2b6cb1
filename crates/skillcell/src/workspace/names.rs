//! What a survey needs to know of the names in one folder.

use std::ffi::OsStr;
use std::io;

use serde::{Deserialize, Serialize};
use skillcell_tree::{Budget, Entry, Folder, Kind};

use super::OUTPUT;
use super::protected::could_be_protected;

/// One folder's names, without those of its plain files.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Names {
    /// The folders. In a user's own folder, also links, sockets, pipes and whatever has a name that could be protected.
    pub notable: Vec<Entry>,
    /// How many entries there are in all.
    pub count: usize,
    /// Git takes any folder that has certain names for its own, whatever that folder is called.
    pub looks_like_git: bool,
    pub has_ignore_file: bool,
    /// Whether some folders are left out for lack of room, which happens only in a managed workspace.
    pub is_cut: bool,
}

impl Names {
    /// Each notable entry spends 1 of `budget`, and each of the others is handed to `plain`. In a user's own folder, a
    /// budget that runs out is an error.
    pub fn read(
        folder: &Folder,
        is_own: bool,
        budget: &Budget,
        mut plain: impl FnMut(Entry) -> io::Result<()>,
    ) -> io::Result<Self> {
        let (mut names, mut has) = (Self::default(), [false; 5]);
        for entry in folder.entries()? {
            let entry = entry?;
            names.count += 1;
            for (has, name) in has.iter_mut().zip(["HEAD", "commondir", "objects", "refs", ".gitignore"]) {
                *has |= entry.name.eq_ignore_ascii_case(name);
            }
            if entry.kind == Kind::Folder
                || is_own && (entry.kind != Kind::File || could_be_protected(&entry.name))
            {
                match budget.spend(1) {
                    Err(error) if is_own => return Err(error),
                    Err(_) if entry.name != OUTPUT => names.is_cut = true,
                    _ => names.notable.push(entry),
                }
            } else {
                plain(entry)?;
            }
        }
        let [head, commondir, objects, refs, has_ignore_file] = has;
        Ok(Self { looks_like_git: head && (commondir || objects && refs), has_ignore_file, ..names })
    }

    pub fn folders(&self) -> impl Iterator<Item = &OsStr> {
        self.notable.iter().filter(|entry| entry.kind == Kind::Folder).map(|entry| &*entry.name)
    }
}

/// Gives us back the right to list a folder, if a script has taken it away.
pub(super) fn open_up(folder: &Folder) -> io::Result<()> {
    match folder.entries() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            folder.set_own_mode(folder.own_status()?.mode | 0o500)
        }
        listed => listed.map(drop),
    }
}
