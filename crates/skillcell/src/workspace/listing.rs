//! What a survey needs of one folder.

use std::ffi::OsString;
use std::fs::{self, FileType, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags};
use skillcell_sandbox::Shield;

use super::protected::Protection;
use crate::stamp::Stamp;

#[derive(Debug, Default)]
pub(super) struct Listing {
    /// How many entries the folder has.
    pub count: usize,
    /// All but the regular files that their names do not protect.
    pub notable: Vec<Item>,
    /// All but the folders, if they were asked for.
    pub files: Vec<(OsString, Stamp)>,
    pub is_git: bool,
    pub has_ignore_file: bool,
    /// The folder's own. While it is the same, so are the names.
    stamp: Option<Stamp>,
}

#[derive(Debug)]
pub(super) struct Item {
    pub name: OsString,
    pub kind: FileType,
    /// By its name alone.
    pub shield: Option<Shield>,
}

pub(super) struct Wanted<'a> {
    pub folder: PathBuf,
    pub protection: Option<&'a Protection>,
    pub with_files: bool,
    /// Whether this is the walk after the run, and what the one before it found.
    pub is_after: bool,
    pub earlier: Option<&'a Arc<Listing>>,
}

impl Wanted<'_> {
    /// The earlier listing itself, if nothing has changed.
    pub fn read(&self) -> io::Result<Arc<Listing>> {
        let own = self.folder.symlink_metadata().ok().filter(Metadata::is_dir);
        let stamp = own.as_ref().map(Stamp::of).filter(Stamp::has_settled);
        if let Some(earlier) = self.earlier
            && stamp.is_some()
            && earlier.stamp == stamp
            && self.still_has(&earlier.files)
        {
            return Ok(earlier.clone());
        }
        let entries = fs::read_dir(&self.folder).or_else(|error| {
            // It could be listed before the run, or is new: the script has shut it.
            let mode = own.filter(|_| self.is_after).ok_or(error)?.mode();
            fs::set_permissions(&self.folder, fs::Permissions::from_mode(mode | 0o500))
                .and_then(|()| fs::read_dir(&self.folder))
        })?;
        let entries = entries.flatten().filter_map(|entry| {
            let kind = entry.file_type().ok()?;
            let file = (self.with_files && !kind.is_dir()).then(|| entry.metadata().ok()).flatten();
            Some((entry.file_name(), kind, file.as_ref().map(Stamp::of)))
        });
        Ok(Listing { stamp, ..self.sort_out(entries.collect()) }.into())
    }

    fn still_has(&self, files: &[(OsString, Stamp)]) -> bool {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        files.is_empty()
            || rustix::fs::open(&self.folder, flags, Mode::empty()).is_ok_and(|folder| {
                files.iter().all(|(name, was)| {
                    rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
                        .is_ok_and(|file| Stamp::of_stat(&file) == *was)
                })
            })
    }

    fn sort_out(&self, entries: Vec<(OsString, FileType, Option<Stamp>)>) -> Listing {
        let has = |wanted: &str| entries.iter().any(|(name, ..)| name == wanted);
        // Git takes any folder that looks like this for its own, whatever its name.
        let is_git = self.folder.ends_with(".git")
            || has("HEAD") && (has("commondir") || has("objects") && has("refs"));
        let mut listing = Listing {
            count: entries.len(),
            is_git,
            has_ignore_file: has(".gitignore"),
            ..Listing::default()
        };
        for (name, kind, stamp) in entries {
            let shield =
                self.protection.and_then(|protection| protection.shield(&name, kind.is_dir(), is_git));
            if shield.is_some() || !kind.is_file() {
                listing.notable.push(Item { name: name.clone(), kind, shield });
            }
            listing.files.extend(stamp.map(|stamp| (name, stamp)));
        }
        listing
    }
}
