//! Judges each change that a program makes to a watched bind, on either tier, and keeps the journal.
//!
//! It goes by paths and names, never by what a file is. So a guard holds when the host replaces its file.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::{Errno, Result};

use crate::{Guard, GuardedNames, Guarding, Guards, Journal, Journals, Shield};

/// Git and editors write a file's next version beside it, under its name and one of these.
const DRAFT_MARKS: [&str; 3] = [".lock", ".tmp", "~"];

/// What a call does at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    /// To what is there: its content, mode or times, or one more name for it.
    Content,
    /// The same, or it makes something if nothing is there.
    Create,
    Remove,
    /// It puts something else there.
    Replace,
}

/// The guards and journals of a sandbox's watched binds, by their sources.
#[derive(Default)]
pub(super) struct Custody {
    names: GuardedNames,
    folders: BTreeMap<PathBuf, Watched>,
}

/// One watched bind.
#[derive(Default)]
struct Watched {
    guards: BTreeMap<PathBuf, Shield>,
    /// The same in lower case, as some file systems ignore it.
    folded: HashMap<PathBuf, Shield>,
    /// The folders above those.
    pinned: HashSet<PathBuf>,
    journal: RefCell<Journal>,
}

/// What the rules on names say of a path.
enum Named {
    Free,
    Shielded(
        #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only the tracer reads it"))]
        Shield,
    ),
    /// It would be shielded if this much of it existed.
    Missing(PathBuf),
}

fn fold(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}

/// The name of the file that this would be a draft of.
fn drafted(name: &str) -> Option<&str> {
    DRAFT_MARKS.iter().find_map(|mark| Some(&name[..name.rfind(mark).filter(|at| *at > 0)?]))
}

impl Custody {
    pub fn new(names: GuardedNames) -> Self {
        Self { names, folders: BTreeMap::new() }
    }

    pub fn guard(&mut self, guards: Guards, how: Guarding) -> Journals {
        let mut journals = Journals::new();
        for (source, guards) in guards {
            let watched = self.folders.entry(source.clone()).or_default();
            if how == Guarding::Replace {
                journals.insert(source, std::mem::take(watched).journal.into_inner());
            }
            for guard in guards {
                watched.add(guard, &self.names);
            }
        }
        journals
    }

    pub fn journals(&self) -> Journals {
        self.folders
            .iter()
            .map(|(source, watched)| (source.clone(), watched.journal.borrow().clone()))
            .collect()
    }

    /// A folder comes before what is in it.
    pub fn guards(&self, source: &Path) -> impl Iterator<Item = (&Path, Shield)> {
        let guards = self.folders.get(source).into_iter().flat_map(|watched| &watched.guards);
        guards.map(|(path, shield)| (path.as_path(), *shield))
    }

    /// Whether a program may make this change at `path` in the bind of `source`.
    ///
    /// If it returns true, the name is guarded and free. The host may take it at any moment, so the call must replace
    /// nothing, and [`Custody::note_made`] must follow it.
    pub fn admit(&self, source: &Path, path: &Path, change: Change) -> Result<bool> {
        let (watched, folded) = (self.folders.get(source).ok_or(Errno::ROFS)?, fold(path));
        let is_fixed = watched.pinned.contains(&folded) || watched.folded.contains_key(&folded);
        if is_fixed && matches!(change, Change::Remove | Change::Replace) {
            return Err(Errno::BUSY);
        }
        if watched.is_guarded(source, path, &folded) {
            return Err(Errno::ROFS);
        }
        let is_there = source.join(path).symlink_metadata().is_ok();
        if !is_there {
            watched.journal.borrow_mut().disown(path);
        }
        let makes = matches!(change, Change::Create | Change::Replace);
        let is_free_name = match self.named(watched, source, path) {
            Named::Shielded(_) => return Err(Errno::ROFS),
            // The host could make it before the call is carried out.
            Named::Missing(part) if !makes || part != path => return Err(Errno::NOENT),
            Named::Missing(_) => true,
            Named::Free => false,
        };
        if change == Change::Replace || makes && !is_there {
            watched.journal.borrow_mut().note_try(path);
        }
        Ok(is_free_name)
    }

    /// After a program has made what [`Custody::admit`] found free.
    pub fn note_made(&self, source: &Path, path: &Path) {
        self.with_journal(source, |journal| journal.note_named(path));
    }

    /// After a program has removed what was at this path.
    pub fn note_removed(&self, source: &Path, path: &Path) {
        self.with_journal(source, |journal| drop(journal.disown(path)));
    }

    /// After a program has moved one to the other, or swapped the two. What it owned in a folder goes along.
    pub fn note_renamed(&self, source: &Path, from: &Path, to: &Path, swaps: bool) {
        self.with_journal(source, |journal| {
            // Two names of one file both stay.
            if swaps || source.join(from).symlink_metadata().is_ok() {
                for path in [from, to] {
                    journal.disown(path);
                    journal.note_moved(path);
                }
                return;
            }
            for inside in journal.disown(from) {
                journal.note_named(&to.join(inside));
            }
            if !source.join(to).symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                journal.note_moved(to);
            }
        });
    }

    /// Whether a program has made what is at this path, under a guarded name.
    #[cfg(target_arch = "x86_64")]
    pub fn owns(&self, source: &Path, path: &Path) -> bool {
        self.folders.get(source).is_some_and(|watched| watched.journal.borrow().owns(path))
    }

    fn with_journal(&self, source: &Path, change: impl FnOnce(&mut Journal)) {
        if let Some(watched) = self.folders.get(source) {
            change(&mut watched.journal.borrow_mut());
        }
    }

    /// Whether a program may read it, as far as its names say.
    #[cfg(target_arch = "x86_64")]
    pub fn admit_reading(&self, source: &Path, path: &Path) -> Result<()> {
        match self.named(self.folders.get(source).ok_or(Errno::ACCESS)?, source, path) {
            Named::Shielded(Shield::Hidden) => Err(Errno::ACCESS),
            Named::Missing(_) => Err(Errno::NOENT),
            _ => Ok(()),
        }
    }

    fn named(&self, watched: &Watched, source: &Path, path: &Path) -> Named {
        let (mut part, mut parent, mut strongest) = (PathBuf::new(), String::new(), None);
        for name in path {
            part.push(name);
            let name = name.to_string_lossy().to_ascii_lowercase();
            let rule =
                self.names.rule_for(&parent, &name).or_else(|| self.names.rule_for(&parent, drafted(&name)?));
            if let Some(rule) = rule.filter(|rule| rule.shield.is_some())
                && !watched.journal.borrow().owns(&part)
            {
                match source.join(&part).symlink_metadata() {
                    Ok(found) if found.is_dir() && rule.spares_folders => {}
                    Err(error) if error.kind() == io::ErrorKind::NotFound && strongest.is_none() => {
                        return Named::Missing(part);
                    }
                    _ => strongest = strongest.max(rule.shield),
                }
            }
            if self.names.exempt_folders.contains(&std::mem::replace(&mut parent, name)) {
                break;
            }
        }
        strongest.map_or(Named::Free, Named::Shielded)
    }
}

impl Watched {
    /// What the programs have made stays theirs.
    fn add(&mut self, Guard { path, shield }: Guard, names: &GuardedNames) {
        let (folded, path, journal) = (fold(path.as_ref()), PathBuf::from(path), self.journal.get_mut());
        let is_theirs = if names.shields(&path) { journal.owns(&path) } else { journal.covers(&path) };
        if is_theirs {
            return;
        }
        self.pinned.extend(folded.ancestors().skip(1).map(Path::to_owned));
        for known in [self.folded.entry(folded).or_insert(shield), self.guards.entry(path).or_insert(shield)]
        {
            *known = shield.max(*known);
        }
    }

    /// A guarded file's draft counts too, since whoever had it open could write to the file that it becomes.
    fn is_guarded(&self, source: &Path, path: &Path, folded: &Path) -> bool {
        let is_draft_of = |name: &str| {
            self.folded.contains_key(&fold(&path.with_file_name(name)))
                && !source.join(path.with_file_name(name)).is_dir()
        };
        folded.ancestors().any(|above| self.folded.contains_key(above))
            || path.file_name().and_then(|name| drafted(name.to_str()?)).is_some_and(is_draft_of)
    }
}
