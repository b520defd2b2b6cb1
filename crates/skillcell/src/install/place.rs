//! A folder of installed skills with its lock, changed so that a kill at any point leaves each skill whole.
//!
//! A new skill is written to a work folder beside the skills, with a note of its entry. One rename then
//! swaps it in, and the lock follows. Whoever comes next finds the note, and finishes or discards the work.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};
use skillcell_format::{FileIndex, Tree, fold};
use skillcell_tree::{Folder, Kind, Walk, is_gone};

use super::lock::{self, Entry, Lock};
use super::source::is_safe_name;
use crate::cache::{read_record, write_record};
use crate::disk::{children, copy_tree, follow, remove_tree};
use crate::error::{At, Error, Result};
use crate::host::Host;
use crate::text::{hash, new_id};

const SKILLS: &str = ".agents/skills";
const WORK: &str = ".skillcell-work";
/// Outside the digest, and worth keeping across an update.
const USERS_OWN: [&str; 4] = [".env", ".git", ".venv", "node_modules"];

/// Where a project's skills and lock are, or the user's.
#[derive(Clone, Debug)]
pub(super) struct Site {
    /// Relative sources start here.
    pub top: PathBuf,
    pub lock_path: PathBuf,
    /// With no links in it.
    pub skills: PathBuf,
}

impl Site {
    pub fn at(host: &Host, top: &Path) -> Self {
        let is_home = host.home.as_deref() == Some(top);
        let lock_path = top.join(if is_home { ".agents" } else { "" }).join(lock::FILE_NAME);
        Self { top: top.into(), lock_path, skills: follow(&top.join(SKILLS)).end }
    }

    pub fn find(host: &Host, global: bool) -> Result<Self> {
        let project = host
            .project_folders()
            .find(|folder| folder.join(lock::FILE_NAME).exists())
            .or(host.project_folders().last());
        let top = if global { host.home.as_deref() } else { project };
        let site = Self::at(
            host,
            top.ok_or_else(|| Error::arguments("There is no home folder to install into.", "Set HOME."))?,
        );
        // Through such a link, a repository could put its skills among those that the user chose.
        if Some(&site.top) != host.home.as_ref()
            && (!site.skills.starts_with(&site.top) || site.skills == site.top)
        {
            let message = format!(
                "{} is a link to {}, which is not a folder inside the project.",
                site.top.join(SKILLS).display(),
                site.skills.display()
            );
            return Err(Error::arguments(message, "Remove the link, or use `--global`."));
        }
        Ok(site)
    }
}

/// Held by one process at a time.
pub(super) struct Place {
    pub site: Site,
    pub lock: Lock,
    state: PathBuf,
    _turn: File,
}

/// How an installed folder stands.
pub(super) enum Presence {
    Absent,
    /// `None` if it is a link, or cannot be digested.
    Present(Option<FileIndex>),
}

impl Place {
    pub fn take(host: &Host, site: Site) -> Result<Self> {
        let turn = File::open(&site.top).and_then(|folder| folder.lock().map(|()| folder)).at(&site.top)?;
        let mut place =
            Self { lock: Lock::read(&site.lock_path)?, site, state: host.state.clone(), _turn: turn };
        // A repository could ship a work folder, but not this mark.
        if place.mark().exists() {
            children(&place.work()).iter().try_for_each(|job| place.finish(job))?;
        }
        Ok(place)
    }

    fn work(&self) -> PathBuf {
        self.site.skills.with_file_name(WORK)
    }

    fn record(&self, name: &str) -> PathBuf {
        self.state.join("installed/v1").join(hash(self.folder(name).as_os_str().as_bytes()))
    }

    fn mark(&self) -> PathBuf {
        self.record(WORK)
    }

    pub fn folder(&self, name: &str) -> PathBuf {
        self.site.skills.join(name)
    }

    /// The lock's spelling of a name.
    pub fn key(&self, name: &str) -> Option<String> {
        self.lock.skills.keys().find(|key| fold(key) == fold(name)).cloned()
    }

    pub fn presence(&self, name: &str) -> Presence {
        match self.folder(name).symlink_metadata() {
            Ok(found) => Presence::Present(
                Tree::scan(&self.folder(name))
                    .ok()
                    .filter(|tree| {
                        found.is_dir()
                            && tree
                                .entries()
                                .all(|(_, entry)| !matches!(entry, skillcell_format::Entry::Unreadable(_)))
                    })
                    .and_then(|tree| FileIndex::of(&tree).ok()),
            ),
            Err(_) => Presence::Absent,
        }
    }

    /// What we last put there, by which an outdated skill is told from an edited one.
    pub fn last_installed(&self, name: &str) -> Option<FileIndex> {
        read_record(&self.record(name))
    }

    /// A new work folder, whose `new` the caller fills.
    pub fn start(&self) -> Result<PathBuf> {
        if !self.mark().exists() {
            if self.work().symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                fs::remove_file(self.work()).at(self.work())?;
            }
            remove_tree(&self.work()).at(self.work())?;
            write_record(&self.mark(), &())?;
        }
        let job = self.work().join(new_id("job"));
        fs::create_dir_all(&job).at(&job).map(|()| job)
    }

    pub fn swap_in(&mut self, job: &Path, name: &str, entry: &Entry) -> Result<()> {
        let (new, folder) = (job.join("new"), self.folder(name));
        let beside_lock = self.site.lock_path.with_file_name("");
        rustix::fs::access(&beside_lock, rustix::fs::Access::WRITE_OK)
            .map_err(Into::into)
            .at(&beside_lock)?;
        write_record(&job.join("note.json"), &(name, entry))?;
        fs::create_dir_all(&self.site.skills).at(&self.site.skills)?;
        if rustix::fs::renameat_with(CWD, &new, CWD, &folder, RenameFlags::EXCHANGE).is_err() {
            // There is nothing to swap with, or the file system cannot swap.
            if folder.symlink_metadata().is_ok() {
                fs::rename(&folder, job.join("old")).at(&folder)?;
            }
            fs::rename(&new, &folder).at(&folder)?;
        }
        self.finish(job)
    }

    /// Brings the lock and the user's own files after a swap that has happened, and clears the job away.
    fn finish(&mut self, job: &Path) -> Result<()> {
        if let Some((name, entry)) =
            read_record::<(String, Entry)>(&job.join("note.json")).filter(|(name, _)| is_safe_name(name))
        {
            let folder = self.folder(&name);
            if job.join("old").exists() && !folder.exists() {
                fs::rename(job.join("old"), &folder).at(&folder)?;
            }
            if let Presence::Present(Some(files)) = self.presence(&name)
                && Some(files.digest().to_string()) == entry.digest
            {
                for old in ["new", "old"].map(|side| job.join(side)) {
                    for path in users_own(&old)
                        .at(&old)?
                        .into_iter()
                        .filter(|path| folder.join(path).symlink_metadata().is_err())
                    {
                        let to = folder.join(&path);
                        fs::create_dir_all(to.parent().unwrap_or(&folder))
                            .and_then(|()| fs::rename(old.join(path), &to))
                            .at(&to)?;
                    }
                }
                self.adopt(&name, entry, &files)?;
            }
        }
        // The note goes first, so that a half-removed job is never acted on.
        _ = fs::remove_file(job.join("note.json"));
        remove_tree(job).map(drop).at(job)
    }

    /// For a folder that holds `files` already.
    pub fn adopt(&mut self, name: &str, entry: Entry, files: &FileIndex) -> Result<()> {
        write_record(&self.record(name), files)?;
        if self.lock.skills.insert(name.into(), entry.clone()) == Some(entry) { Ok(()) } else { self.save() }
    }

    pub fn save(&self) -> Result<()> {
        self.lock.write(&self.site.lock_path, &self.start()?.join("lock"))
    }

    /// Copies an edited skill into the state folder before it is replaced, and returns where.
    pub fn keep(&self, name: &str) -> Result<PathBuf> {
        let kept = self.state.join("set-aside").join(new_id("edited"));
        crate::disk::make_private_folder(&kept)?;
        copy_tree(&self.folder(name), &kept.join(name)).at(&kept).map(|()| kept.join(name))
    }

    pub fn has_users_files(&self, name: &str) -> bool {
        let is_rebuilt = |path: &PathBuf| path.ends_with("node_modules") || path.ends_with(".venv");
        !users_own(&self.folder(name)).is_ok_and(|paths| paths.iter().all(is_rebuilt))
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        if self.folder(name).symlink_metadata().is_ok() {
            fs::rename(self.folder(name), self.start()?.join("old")).at(self.folder(name))?;
        }
        _ = fs::remove_file(self.record(name));
        self.lock.skills.remove(name).map_or(Ok(()), |_| self.save())
    }
}

impl Drop for Place {
    /// A job with a note has failed half way, and stays for the next command to finish.
    fn drop(&mut self) {
        if self.mark().exists()
            && children(&self.work()).iter().all(|job| !job.join("note.json").exists())
            && remove_tree(&self.work()).is_ok()
        {
            _ = fs::remove_file(self.mark());
            // Only if we made it for nothing.
            _ = self.work().parent().filter(|parent| parent.ends_with(".agents")).map(fs::remove_dir);
        }
    }
}

/// From the top of a skill's folder. There are none if that is missing, or a link.
fn users_own(top: &Path) -> io::Result<Vec<PathBuf>> {
    let top = match Folder::holding(top).and_then(|(parent, name)| parent.folder(name)) {
        Err(error) if is_gone(&error) => return Ok(Vec::new()),
        top => top?,
    };
    let mut found = Vec::new();
    let walked = Walk::new(top, ()).visit(|trail, folder, ()| {
        let mut below = Vec::new();
        let folder = folder?;
        for entry in folder.entries()? {
            let skillcell_tree::Entry { name, kind } = entry?;
            let is_environment =
                kind == Kind::Folder && skillcell_format::is_environment(&folder.folder(&name)?);
            if is_environment || name.to_str().is_none_or(|name| USERS_OWN.contains(&name)) {
                found.push(trail.join(&name).to_path());
            } else if kind == Kind::Folder {
                below.push((trail.join(&name), ()));
            }
        }
        Ok(below)
    });
    walked.map(|()| found)
}
